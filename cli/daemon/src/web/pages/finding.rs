//! One finding: its report, what to do with it, and where it was seen.

use axum::extract::{Path, Query, State as Extract};
use axum::response::Response;
use indicatif::DecimalBytes;
use maud::{Markup, PreEscaped, html};
use racewit_report::words::{count, file_name};
use racewit_report::{printable, title};

use super::{Tab, ago, badge, effect, layout, or_error, traces};
use crate::job;
use crate::store::{Acceptance, BuildRecord, Entry, Event, State};
use crate::web::query::Traces;
use crate::web::{Shared, read};
use crate::words::{bug_text, build_name, build_verdict, suppressed_by};

const OCCURRENCES: u32 = 10;

pub async fn finding(
    Extract(daemon): Shared,
    Path(id): Path<String>,
    Query(query): Query<Traces>,
) -> Response {
    let page = read(daemon, move |store, _| {
        let detail = store.detail(&id)?;
        let (entry, query) = (&detail.entry, Traces { limit: Some(OCCURRENCES), ..query });
        let occurrences = store.occurrences(&id, query.before, query.limit() + 1)?;
        let shown = job::relocated(&entry.finding, "".as_ref());
        let main = html! {
            (summary(entry))
            div.card { (PreEscaped(racewit_report::html::finding(&shown))) }
            div.columns {
                section #builds.card { h3 { "Builds" } (builds(&detail.builds)) }
                section #history.card { h3 { "History" } (history(&detail.history)) }
            }
            section #occurrences.card {
                h3 { "Occurrences" }
                (traces::table(&occurrences, query, &format!("/findings/{id}"), "#occurrences"))
            }
            details.card {
                summary { "Bug text" }
                textarea #bug readonly rows="20" aria-label="Bug text" { (bug_text(entry)) }
            }
        };
        Ok(layout(&title(&entry.finding), Some(Tab::Findings), main))
    });
    or_error(page.await)
}

fn summary(entry: &Entry) -> Markup {
    let (id, Acceptance { note, bug, expires }) = (&entry.finding.id, &entry.acceptance);
    let (witness, of_effect) = job::witness_names(&entry.finding);
    let api = format!("/api/findings/{id}");
    html! {
        section #summary.card {
            div.fields {
                p #facts {
                    (badge(entry.state)) (effect(&entry.finding))
                    span {
                        b title=(printable(&entry.finding.program)) { (printable(file_name(&entry.finding.program))) }
                        " · " (count(entry.count, "trace")) " · first " (ago(entry.first_seen)) " · last " (ago(entry.last_seen))
                    }
                }
                button #download.primary data-url={ (api) "/witness" } data-name=(witness) {
                    "Download witness (" (DecimalBytes(entry.witness_size)) ")"
                }
                @if let Some(name) = of_effect {
                    button data-url={ (api) "/effect-witness" } data-name=(name) { "Witness of the effect" }
                }
                button #copy { "Copy bug text" }
            }
            @if matches!(entry.state, State::New | State::Regressed) {
                form #accept.fields data-post={ (api) "/accept" } {
                    input name="note" value=[note] aria-label="Note" placeholder="Why this can wait";
                    input name="bug" value=[bug] aria-label="Bug link" placeholder="Bug link";
                    select name="expires" aria-label="Expiry" {
                        option value="" { "until fixed" }
                        @for days in [7, 30, 90] { option value={ (days) "d" } { "for " (days) " days" } }
                    }
                    button { "Accept" }
                }
            } @else if entry.state == State::Accepted || note.is_some() || bug.is_some() {
                form #reopen.fields data-post={ (api) "/reopen" } {
                    p {
                        @if let Some(note) = note { q { (printable(note)) } }
                        @if let Some(bug) = bug { (bug_link(bug)) }
                        @if let Some(time) = expires { span.aside { "until " (time.date()) } }
                        @if let Some(words) = suppressed_by(entry) { span.aside { (racewit_report::html::sentence(&words)) } }
                    }
                    @if entry.state == State::Accepted && entry.suppression.is_none() { button { "Reopen" } }
                }
            }
        }
    }
}

/// Any other scheme, such as `javascript:`, stays text.
fn bug_link(bug: &str) -> Markup {
    match crate::client::parse_url(bug) {
        Ok(_) => html! { a href=(bug) rel="noreferrer" { (printable(bug)) } },
        Err(_) => html! { span { (printable(bug)) } },
    }
}

fn builds(builds: &[BuildRecord]) -> Markup {
    html! { table.grid { tbody { @for build in builds { tr {
        td { (printable(&build.program)) " " code.clipped { (printable(build_name(build))) } }
        td.aside { "built " (ago(build.built)) }
        td.wide.bad[build.raced > 0].good[build.clean] { (build_verdict(build)) }
    } } } } }
}

fn history(events: &[Event]) -> Markup {
    html! { table.grid { tbody { @for event in events { tr {
        td { span class={ "badge " (event.event) } { (event.event) } }
        td.aside { (ago(event.time)) }
        td.wide { @if let Some(note) = &event.note { q { (printable(note)) } } }
    } } } } }
}
