//! Call stacks, without the runtime's frames that are the same in every report.

use racewit_findings::{Finding, Frame, Location};

use crate::story::label;
use crate::words::{count, file_name};

/// Runaway recursion would fill the screen. The JSON keeps every frame.
const MOST_LINES: usize = 24;

/// `dial at net.c:32`, or `dial (app+0x11c9)` without debug info.
pub(crate) fn describe(frame: &Frame) -> String {
    let module = if frame.module.is_empty() { "<generated code>" } else { file_name(&frame.module) };
    let address = format!("{module}+{:#x}", frame.offset);
    let line = frame.line.filter(|&line| line > 0);
    match (frame.function.as_deref(), frame.file.as_deref().zip(line)) {
        (Some(function), Some((file, line))) => format!("{function} at {file}:{line}"),
        (None, Some((file, line))) => format!("{address} at {file}:{line}"),
        (Some(function), None) => format!("{function} ({address})"),
        (None, None) => address,
    }
}

/// The same without folders, for where there is little room.
pub(crate) fn briefly(frame: &Frame) -> String {
    describe(&Frame { file: frame.file.as_deref().map(|file| file_name(file).to_owned()), ..frame.clone() })
}

pub(crate) struct StackLine {
    pub text: String,
    /// The eye should skip it.
    pub is_aside: bool,
}

/// A stack under a heading. One that is `nested` belongs to the one before it.
pub(crate) struct Section {
    pub heading: String,
    pub lines: Vec<StackLine>,
    pub nested: bool,
}

/// Every stack of a finding: the accesses, where their threads began, and where the memory did.
pub(crate) fn sections(finding: &Finding) -> Vec<Section> {
    let section = |heading, stack, nested| Section { heading, lines: lines(stack), nested };
    let mut sections = Vec::new();
    for (index, access) in finding.accesses.iter().enumerate() {
        sections.push(section(label(finding, index, access), &access.stack, false));
        sections.extend(access.started.iter().map(|start| {
            section(format!("T{} was started by T{}", access.thread, start.by), &start.stack, true)
        }));
    }
    if let Some(Location::Heap { thread, allocated_at, .. }) = &finding.location
        && !allocated_at.is_empty()
    {
        sections.push(section(format!("The block was allocated by T{thread}"), allocated_at, false));
    }
    sections
}

fn lines(stack: &[Frame]) -> Vec<StackLine> {
    let mut lines = Vec::new();
    for run in without_start_up(stack).chunk_by(|inner, outer| is_runtime(inner) == is_runtime(outer)) {
        match run {
            [first, hidden @ .., last] if is_runtime(first) && hidden.len() > 1 => {
                lines.extend([Line::Frame(first), Line::Folded(hidden.len()), Line::Frame(last)]);
            }
            _ => lines.extend(run.iter().map(Line::Frame)),
        }
    }

    let left_out: usize = lines.iter().skip(MOST_LINES).map(Line::frames).sum();
    let aside = |text: String| StackLine { text, is_aside: true };
    let shown = lines.iter().take(MOST_LINES).map(|line| match line {
        Line::Frame(frame) => StackLine {
            text: describe(frame) + if frame.inlined { " (inlined)" } else { "" },
            is_aside: frame.system,
        },
        Line::Folded(frames) => aside(format!("... {}", count(*frames as u64, "library frame"))),
    });
    let rest = (left_out > 0).then(|| format!("... {}", count(left_out as u64, "more frame")));
    shown.chain(rest.or(stack.is_empty().then(|| "(no stack)".to_owned())).map(aside)).collect()
}

/// Whatever called the user's outermost function is process or thread start-up. So is the `main`
/// that rustc generates, which has no source line and reaches the user's through the library.
fn without_start_up(stack: &[Frame]) -> &[Frame] {
    let end = stack.iter().rposition(|frame| !is_runtime(frame)).map_or(stack.len(), |last| last + 1);
    match &stack[..end] {
        [inner @ .., main] if main.function.as_deref() == Some("main") && main.line.is_none() => {
            let is_rust =
                |frame: &Frame| frame.function.as_ref().is_some_and(|name| name.contains("lang_start"));
            if inner.iter().any(is_rust) { without_start_up(inner) } else { &stack[..end] }
        }
        kept => kept,
    }
}

enum Line<'a> {
    Frame(&'a Frame),
    Folded(usize),
}

impl Line<'_> {
    fn frames(&self) -> usize {
        match self {
            Line::Frame(_) => 1,
            Line::Folded(frames) => *frames,
        }
    }
}

/// The entry point is linked into the executable, so it may not be marked as the system's.
fn is_runtime(frame: &Frame) -> bool {
    frame.system || frame.function.as_deref() == Some("_start")
}
