//! Gives each candidate a verdict, by looking for a schedule in which both threads are at its accesses (Shacham,
//! Sagiv and Schuster, 2005).
//!
//! [`tasks`] plans schedules for every instance, [`queue`] orders them, [`schedule`] runs one, and [`verdicts`] draws
//! the conclusion. Apart from the budget, every bound counts branches, so verdicts repeat.
//!
//! It can miss a race that needs another order of events long before the first access, or that the second thread
//! reaches only on a path that is much longer than its recorded one.

pub mod cache;
mod confirmer;
mod effects;
mod happens_before_check;
mod queue;
mod races;
mod reason;
mod schedule;
pub mod shard;
pub mod suppression_retry;
mod tasks;
mod unordered;
mod verdicts;

use std::time::Duration;

use racewit_format::StreamId;
use racewit_replay::Error;
use racewit_replay::trace_files::Library;

use crate::context::AnalysisContext;
use crate::detect::{Detection, RaceCandidate};
use crate::executor::RecordingSummary;
use confirmer::Confirmer;
pub use effects::Seen;

/// Reports a verdict for each of `candidates`, and subtracts the time that its schedules took from `budget`.
pub fn confirm(
    library: &Library,
    stream: StreamId,
    candidates: Vec<RaceCandidate>,
    summary: &RecordingSummary,
    budget: &mut Duration,
    context: &mut AnalysisContext,
) -> Result<(), Error> {
    let mut confirmer = Confirmer::new(library, stream, &candidates, summary, *budget, context);
    let result = confirmer.run_tasks();
    *budget = confirmer.get_remaining_budget();
    confirmer.races.report_verdicts();
    // Every candidate that lacks a schedule is undecided.
    result.or_else(|error| if matches!(error, Error::Interrupted) { Ok(()) } else { Err(error) })
}

/// Runs the confirmed races in both orders, or only the one with this `id`, and reports nothing.
pub fn both_orders(
    library: &Library,
    stream: StreamId,
    detection: Detection,
    id: Option<&str>,
    budget: &mut Duration,
    context: &mut AnalysisContext,
) -> Result<Vec<Seen>, Error> {
    let mut confirmer =
        Confirmer::new(library, stream, &detection.suspects, &detection.summary, *budget, context);
    confirmer.races.effects.focus_on(id);
    let result = confirmer.run_tasks();
    *budget = confirmer.get_remaining_budget();
    if id.is_some() || !budget.is_zero() {
        result?;
    }
    Ok(confirmer.races.effects.into_focused())
}
