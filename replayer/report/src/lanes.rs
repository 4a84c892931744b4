//! A timeline as a table, with a column for each thread and time running downwards.

use racewit_findings::{Act, Event, Evidence, Finding, Frame, Kind, blamed};

use crate::story::{is_on_descriptor, number};
use crate::words::{self, count};

/// A stretch of the bar that shows a lock being held.
#[derive(Clone, Copy)]
pub(crate) struct Rail {
    /// How many other locks the thread held when it took this one.
    pub depth: usize,
    /// The lock's number among those of the finding.
    pub lock: usize,
    pub opens: bool,
    pub closes: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Cell<'f> {
    pub event: Option<&'f Event>,
    pub rails: Vec<Rail>,
    /// The thread is kept standing at its access.
    pub held: bool,
}

pub(crate) enum Row<'f> {
    Cells(Vec<Cell<'f>>),
    /// What lies between the two accesses of the recorded run.
    Order(String),
}

pub(crate) struct Chart<'f> {
    pub is_witness: bool,
    pub threads: Vec<u32>,
    pub rows: Vec<Row<'f>>,
    pub conclusion: Option<&'static str>,
}

impl Chart<'_> {
    pub fn title(&self) -> &'static str {
        if self.is_witness { "In the witness" } else { "In the recorded run" }
    }
}

/// The recorded order, if it differs, and the witness's.
pub(crate) fn charts(finding: &Finding) -> Vec<Chart<'_>> {
    let Some(timeline) = &finding.timeline else { return Vec::new() };
    let mut locks = Vec::new();
    let mut recorded = chart(false, &timeline.recorded, false, &mut locks);
    let is_ordered = recorded.rows.iter().any(|row| matches!(row, Row::Order(_)));
    recorded.conclusion = Some(match is_ordered {
        true => "This order was luck: the witness does without it.",
        false => "Nothing ordered the two accesses.",
    });
    let adjacent = finding.evidence == Some(Evidence::Adjacent);
    let mut witness = chart(true, &timeline.witness, adjacent, &mut locks);
    witness.conclusion = match finding.evidence {
        Some(Evidence::Adjacent) => Some("Both threads stand at their accesses. Either can go first."),
        Some(Evidence::Unordered) => Some("Nothing orders the two accesses."),
        None => (finding.kind == Kind::Deadlock).then_some("No waiting thread can ever go on."),
    };
    [recorded, witness].into_iter().filter(|chart| !chart.rows.is_empty()).collect()
}

/// If the accesses are `adjacent`, they share a row.
fn chart<'f>(is_witness: bool, events: &'f [Event], adjacent: bool, locks: &mut Vec<&'f str>) -> Chart<'f> {
    let mut threads: Vec<u32> = events.iter().map(|event| event.thread).collect();
    threads.sort_unstable();
    threads.dedup();
    let mut number = |name: &'f str| {
        locks.iter().position(|known| *known == name).unwrap_or_else(|| {
            locks.push(name);
            locks.len() - 1
        })
    };
    let is_access = |event: &Event| matches!(event.act, Act::Access { .. });
    let (mut state, mut rows) = (vec![Cell::default(); threads.len()], Vec::new());
    for together in events.chunk_by(|a, b| adjacent && is_access(a) && is_access(b)) {
        if let Act::Ordered { through } = &together[0].act {
            rows.push(Row::Order(format!("the threads happen to synchronise, through {through}")));
            continue;
        }
        for event in together {
            let cell = &mut state[threads.partition_point(|thread| *thread < event.thread)];
            (cell.event, cell.held) = (Some(event), matches!(event.act, Act::Held { .. }));
            match &event.act {
                Act::Lock { lock } => {
                    let depth = (0..).find(|depth| cell.rails.iter().all(|rail| rail.depth != *depth));
                    cell.rails.push(Rail {
                        depth: depth.unwrap_or(0),
                        lock: number(lock),
                        opens: true,
                        closes: false,
                    });
                }
                Act::Unlock { lock } => {
                    let lock = number(lock);
                    cell.rails
                        .iter_mut()
                        .rfind(|rail| rail.lock == lock)
                        .into_iter()
                        .for_each(|rail| rail.closes = true);
                }
                _ => {}
            }
        }
        rows.push(Row::Cells(state.clone()));
        for cell in &mut state {
            cell.event = None;
            cell.rails.retain(|rail| !rail.closes);
            cell.rails.iter_mut().for_each(|rail| rail.opens = false);
        }
    }
    Chart { is_witness, threads, rows, conclusion: None }
}

/// What the thread does, without its name.
pub(crate) fn phrase(finding: &Finding, event: &Event) -> String {
    match &event.act {
        Act::Start { child } => format!("starts T{child}"),
        Act::Join { child } => format!("joins T{child}"),
        Act::Exit => "exits".to_owned(),
        Act::Lock { lock } => format!("takes {}", words::lock(lock)),
        Act::Unlock { lock } => format!("releases {}", words::lock(lock)),
        Act::Signal { object } => format!("signals {object}"),
        Act::Arrive { object } => format!("arrives at {object}"),
        Act::Pass { object } => format!("gets past {object}"),
        Act::Preempted => "is preempted".to_owned(),
        Act::Blocked => "waits".to_owned(),
        Act::Held { access } => format!("is preempted just before ({})", access + 1),
        Act::Access { access } => deed(finding, *access),
        Act::Ordered { through } => format!("synchronises through {through}"),
        Act::Skipped { events } => format!("… {}", count(*events, "event")),
    }
}

fn deed(finding: &Finding, index: usize) -> String {
    let Some(access) = finding.accesses.get(index) else { return String::new() };
    let object = finding.variable.as_ref().map(|name| format!("`{name}`"));
    format!("{}{}", number(finding, index), words::deed(access, is_on_descriptor(finding), object))
}

/// Where in the source it happens.
pub(crate) fn frame<'f>(finding: &'f Finding, event: &'f Event) -> Option<&'f Frame> {
    match event.act {
        Act::Access { access } | Act::Held { access } => blamed(&finding.accesses.get(access)?.stack),
        _ => event.at.as_ref(),
    }
}
