//! The top of a finding, laid out as a compiler error: its title, source lines and notes.

use annotate_snippets::{AnnotationKind, Element, Group, Level, Renderer, Snippet};
use racewit_findings::{Finding, Frame, Verdict, blamed};

use crate::printable::{printable, printable_with_tabs as shown};
use crate::stack;
use crate::story::{MOST_SOURCE_LINES, label, notes, title, underlined};

pub(super) fn render(finding: &Finding, colour: bool) -> String {
    let level = match finding.verdict {
        Verdict::Confirmed => Level::ERROR,
        Verdict::Undecided => Level::WARNING.with_name("undecided"),
        Verdict::Candidate => Level::WARNING.with_name("candidate"),
        Verdict::Ordered => Level::NOTE.with_name("ordered"),
    };
    let title = level.primary_title(escaped(&title(finding))).id(escaped(&finding.id));
    let mut group = Group::with_title(title);

    let mut without_source = Vec::new();
    for (index, access) in finding.accesses.iter().enumerate().take(MOST_SOURCE_LINES) {
        let label = label(finding, index, access);
        let frame = blamed(&access.stack);
        match frame.and_then(|frame| source_line(frame, finding.variable.as_deref(), &label)) {
            Some(snippet) => group = group.element(snippet),
            None => without_source.push(match frame {
                Some(frame) => format!("{label}, in {}", stack::describe(frame)),
                None => label,
            }),
        }
    }
    let group = group
        .elements(without_source.iter().map(|line| Level::NOTE.no_name().message(escaped(line))))
        .elements(notes(finding).iter().map(|note| Level::NOTE.message(escaped(note))));

    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group])
}

fn source_line(frame: &Frame, variable: Option<&str>, label: &str) -> Option<Element<'static>> {
    let source = frame.source.as_deref().map(str::trim_end).filter(|source| !source.is_empty())?;
    let line = frame.line.filter(|&line| line > 0)?;
    let span = underlined(source, frame, variable);

    // Escapes change lengths, so the span is measured again piece by piece. Tabs are the renderer's job.
    let span = shown(&source[..span.start]).len()..shown(&source[..span.end]).len();
    let snippet = Snippet::source(shown(source))
        .path(escaped(frame.file.as_deref()?))
        .line_start(line as usize)
        .annotation(AnnotationKind::Primary.span(span).label(escaped(label)));
    Some(snippet.into())
}

fn escaped(text: &str) -> String {
    printable(text).into_owned()
}
