//! The list of findings, which is the front page.

use axum::extract::{Query, State as Extract};
use axum::response::Response;
use maud::{Markup, html};
use racewit_report::html::sentence;
use racewit_report::printable;
use racewit_report::words::{count, file_name};

use super::overview::overview;
use super::{Tab, ago, badge, effect, layout, or_error};
use crate::store::{Entry, Listing, States};
use crate::web::api::Status;
use crate::web::query::{Findings, PAGE};
use crate::web::{Shared, read};
use crate::words::{places, plain_title};

const KINDS: [&str; 3] = ["data-race", "crash", "deadlock"];
const EFFECTS: [&str; 6] =
    ["crash", "deadlock", "output-differs", "lost-update", "invariant-broken", "none-seen"];

pub async fn findings(Extract(daemon): Shared, Query(query): Query<Findings>) -> Response {
    let page = read(daemon, move |store, daemon| {
        let query = Findings { limit: None, ..query };
        let (status, listing) = (Status::of(store, daemon)?, store.list(&query.filter()?)?);
        let States { regressed, new, accepted, fixed } = status.findings;
        let main = html! {
            (tiles(status.findings, &query))
            (overview(&status))
            (filters(&query))
            div #list.card data-live {
                @if listing.total > 0 {
                    (table(&listing, &query))
                } @else if regressed + new + accepted + fixed > 0 {
                    p.empty { "No finding matches. " a href="/" { "Show all" } }
                } @else {
                    p.empty { "No findings. To have a run checked:" br;
                        kbd { "racewit record -o " (printable(&daemon.folder().inbox().join("1.trace").to_string_lossy())) " ./app" }
                    }
                }
            }
        };
        Ok(layout(&format!("{} open", regressed + new), Some(Tab::Findings), main))
    });
    or_error(page.await)
}

fn tiles(states: States, query: &Findings) -> Markup {
    let tiles = [
        ("regressed", states.regressed, "came back after a fix"),
        ("new", states.new, "waiting for a decision"),
        ("accepted", states.accepted, "known, and not failing CI"),
        ("fixed", states.fixed, "reached cleanly by later builds"),
    ];
    html! {
        div #tiles data-live { @for (state, number, meaning) in tiles {
            @let chosen = query.state == state;
            @let toggled = Findings { state: if chosen { "" } else { state }.into(), offset: None, ..query.clone() };
            a.card.(state).none[number == 0] href=(toggled.link()) aria-current=[chosen.then_some("true")] {
                b { (number) } " " (state) span.aside { (meaning) }
            }
        } }
    }
}

fn filters(query: &Findings) -> Markup {
    let select = |name: &str, chosen: &str, default: &str, values: &[&str]| {
        html! {
            select name=(name) aria-label=(name) {
                option value="" { (default) }
                @for value in values {
                    option value=(value) selected[chosen == *value] {
                        @if name == "sort" { "by " } (value.replace('-', " ").replace(',', " or "))
                    }
                }
            }
        }
    };
    html! {
        form #filters.fields action="/" role="search" {
            input name="q" type="search" value=(query.q) aria-label="Search" placeholder="Search variables, functions, files, notes";
            input name="label" value=(query.label) aria-label="Label" placeholder="job=soak";
            (select("state", &query.state, "any state", &["regressed,new", "regressed", "new", "accepted", "fixed"]))
            (select("kind", &query.kind, "any kind", &KINDS))
            (select("effect", &query.effect, "any effect", &EFFECTS))
            (select("sort", &query.sort, "by urgency", &["count", "last-seen", "first-seen"]))
            button { "Filter" }
        }
    }
}

fn table(listing: &Listing, query: &Findings) -> Markup {
    let first = query.offset.unwrap_or_default();
    let last = u64::from(first) + listing.findings.len() as u64;
    let from = |offset: u32| Findings { offset: Some(offset), ..query.clone() }.link();
    html! {
        table.grid {
            thead { tr {
                th { "State" } th.wide { "Finding" } th { "Effect" } th.number { "Traces" }
                th.minor { "First seen" } th { "Last seen" }
            } }
            tbody { @for entry in &listing.findings { (row(entry)) } }
        }
        p.pager {
            span.aside { (u64::from(first) + 1) "–" (last) " of " (count(listing.total, "finding")) }
            @if first > 0 { a rel="prev" href=(from(first.saturating_sub(PAGE))) { "Previous" } }
            @if last < listing.total { a rel="next" href=(from(first.saturating_add(PAGE))) { "Next" } }
        }
    }
}

fn row(entry: &Entry) -> Markup {
    let finding = &entry.finding;
    html! {
        tr {
            td { (badge(entry.state)) }
            td.wide {
                a.title href={ "/findings/" (finding.id) } { (sentence(&plain_title(finding))) }
                p.aside {
                    b { (printable(file_name(&finding.program))) } " · " (printable(&places(finding))) " · " (finding.id)
                    @if let Some(note) = &entry.acceptance.note { " · " q { (printable(note)) } }
                }
            }
            td { (effect(finding)) }
            td.number { (entry.count) }
            td.minor { (ago(entry.first_seen)) }
            td { (ago(entry.last_seen)) }
        }
    }
}
