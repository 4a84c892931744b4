//! Spares the search the races that earlier traces have proven.

use std::time::Duration;

use racewit_findings::{Precedent, Recurrence};
use racewit_format::StreamId;
use racewit_replay::Error;
use racewit_replay::trace_files::Library;

use crate::confirm;
use crate::context::{AnalysisContext, AnalysisEvent};
use crate::detect::RaceCandidate;
use crate::executor::RecordingSummary;

/// Only a candidate whose accesses nothing ordered has a precedent. The detector names one of the operations that
/// order two accesses, so two traces can agree in that one while only one of them has another that cannot be reversed.
fn get_precedent(suspect: &RaceCandidate) -> Option<Precedent> {
    let first = &suspect.leads[0];
    let is_unordered = first.doubt.is_none() && first.instance.ordered_by.is_none();
    let recorded_order = suspect.finding.recorded_order.clone().filter(|_| is_unordered)?;
    Some(Precedent { id: suspect.finding.id.clone(), recorded_order })
}

/// Counts the suspects that have a precedent, and settles the rest, the unknown ones first.
pub fn settle(
    library: &Library,
    stream: StreamId,
    suspects: Vec<RaceCandidate>,
    summary: &RecordingSummary,
    budget: &mut Duration,
    context: &mut AnalysisContext,
) -> Result<(), Error> {
    let mut recurrence = Recurrence::default();
    let (mut unknown, mut witnessed) = (Vec::new(), Vec::new());
    for suspect in suspects {
        match get_precedent(&suspect) {
            Some(own) if context.known.precedents.contains(&own) => recurrence.counted.push(own.id),
            own => {
                recurrence.precedents.extend(own);
                let is_known = context.known.witnessed.contains(&suspect.finding.id);
                if is_known { witnessed.push(suspect) } else { unknown.push(suspect) }
            }
        }
    }
    // Only what this process image proves is a precedent for its candidates.
    recurrence.precedents.retain(|precedent| !context.proven.contains(&precedent.id));
    let mut groups = [unknown, witnessed].into_iter().filter(|group| !group.is_empty());
    let result =
        groups.try_for_each(|group| confirm::confirm(library, stream, group, summary, budget, context));
    recurrence.precedents.retain(|precedent| context.proven.contains(&precedent.id));
    context.send(AnalysisEvent::Recurrence(recurrence));
    result
}
