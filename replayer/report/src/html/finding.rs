//! One finding: its source, its timeline, and the rest.

use maud::{Markup, html};
use racewit_findings::{Access, Excerpt, Finding, Frame, blamed};

use super::{sentence, timeline};
use crate::printable::{printable, printable_with_tabs};
use crate::{effect, stack, story};

pub(super) fn article(finding: &Finding) -> Markup {
    let verdict = story::spelling(finding.verdict);
    html! {
        article.racewit.finding id=(printable(&finding.id)) {
            h2 {
                span class={ "verdict " (verdict) } { (verdict) } " "
                (sentence(&story::title(finding))) " "
                span.id { (printable(&finding.id)) }
            }
            div.sides {
                @for (index, access) in finding.accesses.iter().enumerate().take(story::MOST_SOURCE_LINES) {
                    (side(finding, index, access))
                }
            }
            (timeline::charts(finding))
            ul.notes {
                @for note in story::notes(finding) { li { (sentence(&note)) } }
                @for assumption in &finding.assumptions {
                    li { "Unlike the recorded run, it assumes that " (sentence(assumption)) }
                }
            }
            @if story::has_details(finding) { (details(finding)) }
        }
    }
}

fn side(finding: &Finding, index: usize, access: &Access) -> Markup {
    html! {
        section class={ "side access-" (index % 2) } {
            h3 { (sentence(&story::label(finding, index, access))) }
            @if let Some(frame) = blamed(&access.stack) {
                p.place title=(printable(&stack::describe(frame))) { (printable(&stack::briefly(frame))) }
                (source(frame, access.excerpt.as_ref(), finding.variable.as_deref()))
            }
        }
    }
}

fn source(frame: &Frame, excerpt: Option<&Excerpt>, variable: Option<&str>) -> Markup {
    let (Some(line), Some(text)) = (frame.line, &frame.source) else { return html! {} };
    let alone = Excerpt { first_line: line, lines: vec![text.clone()] };
    let Excerpt { first_line, lines } = excerpt.unwrap_or(&alone);
    html! {
        div.source { table { @for (number, text) in (u64::from(*first_line)..).zip(lines) {
            @if number == u64::from(line) {
                @let span = story::underlined(text, frame, variable);
                tr.blamed { th { (number) } td {
                    (printable_with_tabs(&text[..span.start]))
                    mark { (printable_with_tabs(&text[span.clone()])) }
                    (printable_with_tabs(&text[span.end..]))
                } }
            } @else {
                tr { th { (number) } td { (printable_with_tabs(text)) } }
            }
        } } }
    }
}

fn details(finding: &Finding) -> Markup {
    html! {
        details open {
            summary { "Stacks" }
            div.stacks { @for group in stack::sections(finding).chunk_by(|_, next| next.nested) {
                section { @for stack in group {
                    h3.nested[stack.nested] { (sentence(&stack.heading)) }
                    ol.stack { @for line in &stack.lines { li.aside[line.is_aside] { (printable(&line.text)) } } }
                } }
            } }
        }
        @if !finding.schedule.is_empty() {
            details {
                summary { "The schedule in words" }
                ol { @for step in &finding.schedule { li { (sentence(step)) } } }
            }
        }
        @if let Some(command) = story::replay_command(finding) {
            p.replay { "To replay it: " kbd { (command) } }
        }
        @for (heading, command) in effect::replays(finding) {
            p.replay { (heading) " " kbd { (command) } }
        }
    }
}
