//! The traces, newest first.

use axum::extract::{Query, State};
use axum::response::Response;
use indicatif::DecimalBytes;
use maud::{Markup, html};
use racewit_report::{printable, spelling};

use super::overview::overview;
use super::{Tab, ago, labels, layout, or_error};
use crate::store::{TraceEntry, TraceStatus};
use crate::web::api::Status;
use crate::web::query::Traces;
use crate::web::{Shared, read};

pub async fn traces(State(daemon): Shared, Query(query): Query<Traces>) -> Response {
    let page = read(daemon, move |store, daemon| {
        let traces = store.traces(query.status, query.before, query.limit() + 1)?;
        let statuses =
            [None, Some(TraceStatus::Queued), Some(TraceStatus::Done), Some(TraceStatus::SetAside)];
        let main = html! {
            (overview(&Status::of(store, daemon)?))
            nav.fields { @for status in statuses {
                a.choice href=(Traces { status, ..Traces::default() }.link("/traces"))
                    aria-current=[(status == query.status).then_some("true")] {
                    (status.map_or("all".into(), |status| spelling(status).replace('-', " ")))
                }
            } }
            div #list.card data-live { (table(&traces, query, "/traces", "")) }
        };
        Ok(layout("Traces", Some(Tab::Traces), main))
    });
    or_error(page.await)
}

/// A trace beyond the query's limit only shows that there is another page, at `path` and `anchor`.
pub fn table(traces: &[TraceEntry], query: Traces, path: &str, anchor: &str) -> Markup {
    let (shown, more) = traces.split_at(traces.len().min(query.limit() as usize));
    let from = |before| Traces { before, limit: None, ..query }.link(path) + anchor;
    html! {
        @if shown.is_empty() { p.empty { "No traces." } } @else {
            table.grid {
                thead { tr {
                    th { "Recorded" } th.wide { "Trace" } th { "Status" } th.number { "Findings" } th.number.minor { "Size" }
                } }
                tbody { @for trace in shown { tr {
                    td { (ago(trace.recorded)) }
                    td.wide {
                        code title=[trace.file.as_deref()] { (printable(&trace.name)) } " " (labels(&trace.labels))
                        @if let Some(reason) = &trace.reason { p.doubtful { (printable(reason)) } }
                    }
                    td.doubtful[trace.status == TraceStatus::SetAside] { (spelling(trace.status).replace('-', " ")) }
                    td.number { (trace.findings) }
                    td.number.minor.aside { @if trace.file.is_some() { (DecimalBytes(trace.size)) } @else { "evicted" } }
                } } }
            }
        }
        @if query.before.is_some() || !more.is_empty() {
            p.pager {
                span {}
                @if query.before.is_some() { a href=(from(None)) { "Newest" } }
                @if !more.is_empty() { a rel="next" href=(from(shown.last().map(|trace| trace.number))) { "Older" } }
            }
        }
    }
}
