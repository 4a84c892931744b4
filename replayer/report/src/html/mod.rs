//! The report as one page that needs no other file, and runs no script.

mod finding;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use racewit_findings::{Finding, Report, blamed};

use crate::printable::printable;
use crate::stack;
use crate::story::{self, Span};
use crate::summary::{Summary, Tone};

/// Styles the fragments, in light and dark. It touches nothing outside the class `racewit`, and the
/// fragments have no inline style.
pub const STYLESHEET: &str = include_str!("style.css");

/// One finding, whatever its verdict, as an `article` for a page that has the [`STYLESHEET`].
pub fn finding(finding: &Finding) -> String {
    finding::article(finding).into_string()
}

pub(crate) fn page(report: &Report) -> String {
    let Summary { tone, outcome, gaps, facts } = Summary::of(report);
    let tone = match tone {
        Tone::Bad => "bad",
        Tone::Doubtful => "doubtful",
        Tone::Good => "good",
    };
    let findings = story::open_findings(report);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (head(&format!("racewit: {outcome}")))
            body.racewit.page {
                header {
                    h1 { "racewit: " span class=(tone) { (sentence(&outcome)) } }
                    @for gap in &gaps { p.doubtful { (sentence(gap)) } }
                }
                @if findings.len() > 1 {
                    nav { ul { @for found in &findings {
                        li { a href={ "#" (printable(&found.id)) } { (sentence(&story::title(found))) }
                            span.place { " " (printable(&places(found))) }
                        }
                    } } }
                }
                main { @for found in findings { (finding::article(found)) } }
                footer { ul { @for fact in &facts { li { (sentence(fact)) } } } }
            }
        }
    };
    page.into_string() + "\n"
}

fn places(finding: &Finding) -> String {
    let frames = finding.accesses.iter().take(2).filter_map(|access| blamed(&access.stack));
    frames.map(stack::briefly).collect::<Vec<_>>().join(" and ")
}

/// The head of a page that needs no other file.
pub fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { (title) }
            style { (PreEscaped(STYLESHEET)) }
        }
    }
}

/// A sentence, with what stands between backticks as code.
pub fn sentence(text: &str) -> Markup {
    html! {
        @for span in story::spans(text) {
            @match span {
                Span::Prose(prose) => (prose),
                Span::Name(name) => code { (name) },
            }
        }
    }
}
