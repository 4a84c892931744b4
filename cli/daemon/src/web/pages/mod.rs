//! The pages. maud escapes every value, and `printable` what could reorder the text around it.

mod finding;
mod findings;
mod overview;
mod traces;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use racewit_findings::Finding;
use racewit_report::{printable, spelling};

use super::query;
use crate::store::State;
use crate::{Labels, Result, Time};
pub use finding::finding;
pub use findings::findings;
pub use traces::traces;

#[derive(Clone, Copy, PartialEq)]
enum Tab {
    Findings,
    Traces,
}

fn layout(title: &str, tab: Option<Tab>, main: Markup) -> Html<String> {
    let link = |own: Tab, path: &str, name: &str| {
        html! {
            a href=(path) aria-current=[(tab == Some(own)).then_some("page")] { (name) }
        }
    };
    let page = html! {
        (DOCTYPE)
        html.racewit lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · racewit" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/report.css";
                link rel="stylesheet" href="/assets/page.css";
                script src="/assets/page.js" defer {}
            }
            body {
                nav #top {
                    a #brand href="/" { img src="/assets/icon.svg" alt="" width="20" height="20"; "racewit" }
                    (link(Tab::Findings, "/", "Findings"))
                    (link(Tab::Traces, "/traces", "Traces"))
                }
                p #alert.trouble role="alert" hidden {}
                main { (main) }
            }
        }
    };
    Html(page.into_string())
}

/// An error becomes a page too, with the status that the API would give.
fn or_error(page: Result<Html<String>>) -> Response {
    page.map(IntoResponse::into_response).unwrap_or_else(|error| {
        let page = layout("Error", None, html! { p.trouble { (printable(&error.to_string())) } });
        let status: StatusCode = error.into_response().status();
        (status, page).into_response()
    })
}

pub fn locked() -> Html<String> {
    let main = html! {
        noscript { p.trouble { "This page needs JavaScript, to send the token." } }
        form #unlock.card hidden {
            h2 { "Enter the token" }
            p.aside { "It is the file " code { "token" } " in the daemon's folder. This browser will remember it." }
            div.fields {
                input name="token" type="password" aria-label="Token" autocomplete="current-password" required;
                button.primary { "Open" }
            }
        }
    };
    layout("Locked", None, main)
}

fn badge(state: State) -> Markup {
    let state = spelling(state);
    html! { span class={ "badge " (state) } { (state) } }
}

/// `3 h ago`, with the exact time on hover.
fn ago(time: Time) -> Markup {
    const HOUR: u64 = 3600;
    const DAY: u64 = 24 * HOUR;
    let text = match time.elapsed().as_secs() {
        ..60 => "just now".into(),
        seconds @ ..HOUR => format!("{} min ago", seconds / 60),
        seconds if seconds < 2 * DAY => format!("{} h ago", seconds / HOUR),
        seconds if seconds < 30 * DAY => format!("{} days ago", seconds / DAY),
        _ => time.date(),
    };
    html! { time datetime=(time) title=(time) { (text) } }
}

/// Each leads to the findings that were seen under it.
fn labels(labels: &Labels) -> Markup {
    html! { @for label in labels.iter() {
        a.label href=(query::Findings { label: label.clone(), ..Default::default() }.link()) { (printable(&label)) } " "
    } }
}

fn effect(finding: &Finding) -> Markup {
    html! { @if let Some(effect) = finding.effect.map(spelling) {
        span class={ "effect " (effect) } { (effect.replace('-', " ")) }
    } }
}
