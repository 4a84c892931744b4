//! What every format says about a finding. Names stand between backticks.

use std::borrow::Cow;
use std::ops::Range;

use racewit_findings::{Access, Evidence, Finding, Frame, Kind, Location, Report, Verdict, blamed};

use crate::printable::{is_hazard, printable};
use crate::words::{action, count, file_name};
use crate::{effect, stack};

/// A deadlock can hold a thousand threads. Those past this many appear only among the stacks.
pub(crate) const MOST_SOURCE_LINES: usize = 6;

pub(crate) fn is_open(finding: &Finding) -> bool {
    !finding.suppressed && finding.verdict != Verdict::Ordered
}

/// The findings that need attention, the gravest first.
pub(crate) fn open_findings(report: &Report) -> Vec<&Finding> {
    let mut open: Vec<&Finding> = report.findings.iter().filter(|found| is_open(found)).collect();
    open.sort_by_key(|found| found.rank());
    open
}

/// A kind or a verdict as the JSON spells it.
pub fn spelling(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

/// An untried finding has no stacks or schedule: the source lines say all that is known.
pub(crate) fn has_details(finding: &Finding) -> bool {
    finding.verdict == Verdict::Confirmed || finding.witness.is_some()
}

pub(crate) enum Span<'a> {
    Prose(Cow<'a, str>),
    Name(Cow<'a, str>),
}

/// A sentence as printable prose and names.
pub(crate) fn spans(sentence: &str) -> Vec<Span<'_>> {
    if !sentence.matches('`').count().is_multiple_of(2) {
        return vec![Span::Prose(printable(sentence))];
    }
    let pieces = sentence.split('`').map(printable).enumerate().filter(|(_, piece)| !piece.is_empty());
    pieces.map(|(index, piece)| if index % 2 == 0 { Span::Prose(piece) } else { Span::Name(piece) }).collect()
}

/// What a thread does, with the number that ties its source line to its stack.
pub(crate) fn label(finding: &Finding, index: usize, access: &Access) -> String {
    number(finding, index) + &action(access, is_on_descriptor(finding))
}

pub(crate) fn number(finding: &Finding, index: usize) -> String {
    if finding.accesses.len() == 1 { String::new() } else { format!("({}) ", index + 1) }
}

pub(crate) fn is_on_descriptor(finding: &Finding) -> bool {
    matches!(finding.location, Some(Location::Descriptor { .. }))
}

pub fn title(finding: &Finding) -> String {
    let doubt = if finding.verdict == Verdict::Confirmed { "" } else { "possible " };
    let descriptor = match finding.location {
        Some(Location::Descriptor { number }) => Some(format!(" on file descriptor {number}")),
        _ => None,
    };
    let (kind, subject) = match finding.kind {
        Kind::DataRace if descriptor.is_some() => ("race", descriptor),
        Kind::DataRace => ("data race", finding.variable.as_ref().map(|name| format!(" on `{name}`"))),
        Kind::Nondeterminism => {
            ("nondeterminism", finding.description.as_ref().map(|what| format!(": {what}")))
        }
        Kind::Crash => ("crash", finding.description.as_ref().map(|what| format!(": {what}"))),
        Kind::Deadlock => ("deadlock", finding.description.as_ref().map(|what| format!(": {what}"))),
    };
    let effect = finding.effect.map(|effect| format!(" ({})", effect::tag(effect)));
    format!("{doubt}{kind}{}{}", subject.unwrap_or_default(), effect.unwrap_or_default())
}

pub(crate) fn notes(finding: &Finding) -> Vec<String> {
    let unordered = finding.evidence == Some(Evidence::Unordered);
    let facts = [
        finding.location.as_ref().map(|location| whereabouts(finding, location)),
        finding.recorded_order.clone(),
        unordered.then(|| "the witness is a run in which nothing orders the two accesses".to_owned()),
        finding.reason.clone(),
        finding.suppressed.then(|| excuse(finding).to_owned()),
    ];
    effect::notes(finding).chain(facts.into_iter().flatten()).collect()
}

/// Why a suppressed finding fails no run.
pub(crate) fn excuse(finding: &Finding) -> &'static str {
    if finding.in_baseline { "the baseline has this finding" } else { "a suppression matches this finding" }
}

fn whereabouts(finding: &Finding, location: &Location) -> String {
    let subject = finding.variable.as_ref().map_or("the memory".to_owned(), |name| format!("`{name}`"));
    match location {
        Location::Global { symbol, module } if finding.variable.as_ref() == Some(symbol) => {
            format!("{subject} is a global of {}", file_name(module))
        }
        Location::Global { symbol, module } => {
            format!("{subject} is in the global `{symbol}` of {}", file_name(module))
        }
        Location::Heap { size, offset, thread, allocated_at } => {
            let site = blamed(allocated_at).map(|frame| format!(" in {}", stack::describe(frame)));
            format!(
                "{subject} is at offset {offset} of a heap block of {}, allocated by T{thread}{}",
                count(*size, "byte"),
                site.unwrap_or_default()
            )
        }
        Location::Descriptor { .. } => {
            "once it is closed, the next file or socket to be opened may get its number".to_owned()
        }
        Location::Stack { thread } => format!("{subject} is on the stack of T{thread}"),
        Location::Mapping { address } => format!("{subject} is in mapped memory, at {address:#x}"),
    }
}

/// The part of a source line to underline: the variable, or else the statement.
pub(crate) fn underlined(source: &str, frame: &Frame, variable: Option<&str>) -> Range<usize> {
    variable.and_then(|name| mention(source, name, frame.column)).unwrap_or_else(|| statement(source))
}

/// Where the line spells `name` as a whole word, nearest to the column of the access.
fn mention(source: &str, name: &str, column: Option<u32>) -> Option<Range<usize>> {
    let in_word = |character: char| character.is_alphanumeric() || character == '_';
    let code = &source[..statement(source).end];
    let column = column.unwrap_or(0) as usize;
    code.match_indices(name)
        .map(|(start, _)| start..start + name.len())
        .filter(|span| !span.is_empty())
        .filter(|span| !code[..span.start].ends_with(in_word) && !code[span.end..].starts_with(in_word))
        .min_by_key(|span| column.abs_diff(column.clamp(span.start, span.end)))
}

/// The line without its indentation and trailing comment.
fn statement(source: &str) -> Range<usize> {
    let start = source.len() - source.trim_start().len();
    let rest = &source[start..];
    let comment =
        rest.match_indices(" //").find(|(at, _)| rest[..*at].matches('"').count().is_multiple_of(2));
    start..start + comment.map_or(rest, |(at, _)| &rest[..at]).trim_end().len()
}

pub(crate) fn replay_command(finding: &Finding) -> Option<String> {
    finding.witness.as_deref().map(replay_of)
}

pub(crate) fn replay_of(witness: &str) -> String {
    format!("racewit replay {}", shell_path(witness))
}

/// `path` as one shell word that no command takes for an option.
pub fn shell_path(path: &str) -> String {
    let path = if path.starts_with('-') { format!("./{path}") } else { path.to_owned() };
    match shlex::try_quote(&path) {
        Ok(word) if !path.contains(is_hazard) => word.into_owned(),
        // Only this form of quoting can spell a control character without printing one.
        _ => format!("$'{}'", path.as_bytes().escape_ascii()),
    }
}
