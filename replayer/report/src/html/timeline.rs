//! Swim lanes as a table, so that names wrap, can be searched and are read aloud.

use maud::{Markup, html};
use racewit_findings::{Act, Event, Finding, Frame};

use super::sentence;
use crate::lanes::{self, Cell, Chart, Row};
use crate::printable::printable;
use crate::stack;

/// As many as the stylesheet has colours and offsets for.
const RAIL_STYLES: usize = 4;

pub(super) fn charts(finding: &Finding) -> Markup {
    let charts = lanes::charts(finding);
    html! { @if !charts.is_empty() { div.timeline { @for chart in &charts { (figure(finding, chart)) } } } }
}

fn figure(finding: &Finding, chart: &Chart<'_>) -> Markup {
    html! {
        figure class=(if chart.is_witness { "witness" } else { "recorded" }) {
            figcaption { (chart.title()) }
            table.lanes {
                thead { tr { @for thread in &chart.threads {
                    th scope="col" { "T" (thread) @if *thread == 0 { " " span { "main thread" } } }
                } } }
                tbody { @for row in &chart.rows {
                    @match row {
                        Row::Cells(cells) => tr { @for lane in cells { (cell(finding, lane)) } },
                        Row::Order(text) => tr { td.order colspan=(chart.threads.len()) { (sentence(text)) } },
                    }
                } }
            }
            @if let Some(conclusion) = chart.conclusion { p.conclusion { (conclusion) } }
        }
    }
}

fn cell(finding: &Finding, cell: &Cell<'_>) -> Markup {
    html! {
        td.held[cell.held] {
            @for rail in &cell.rails {
                i class={
                    "rail depth-" (rail.depth.min(RAIL_STYLES - 1)) " lock-" (rail.lock % RAIL_STYLES)
                    @if rail.opens { " opens" } @if rail.closes { " closes" }
                } {}
            }
            @if let Some(event) = cell.event {
                div class={ "event " (class(event)) } {
                    (sentence(&lanes::phrase(finding, event)))
                    @if let Some(frame) = lanes::frame(finding, event) {
                        " " span.place title=(printable(&stack::describe(frame))) { (printable(&place(frame))) }
                    }
                }
            }
        }
    }
}

/// A lane is narrow, so the file is left to the tooltip.
fn place(frame: &Frame) -> String {
    match (&frame.function, frame.line) {
        (Some(function), Some(line)) => format!("{function}:{line}"),
        _ => stack::briefly(frame),
    }
}

fn class(event: &Event) -> String {
    match event.act {
        Act::Access { access } => format!("access access-{}", access % 2),
        Act::Held { .. } => "preempted decisive".to_owned(),
        Act::Preempted => "preempted".to_owned(),
        Act::Skipped { .. } | Act::Blocked | Act::Exit => "aside".to_owned(),
        _ => "sync".to_owned(),
    }
}
