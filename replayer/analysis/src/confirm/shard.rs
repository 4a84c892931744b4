//! Half of a process's suspects, for a second worker to settle on another core.
//!
//! What is handed over depends only on the trace, so verdicts do not depend on the machine.

use std::time::Duration;

use racewit_format::StreamId;
use racewit_replay::Error;
use racewit_replay::trace_files::Library;
use serde::{Deserialize, Serialize};

use crate::confirm;
use crate::confirm::suppression_retry;
use crate::context::AnalysisContext;
use crate::detect::{Detection, RaceCandidate};
use crate::executor::RecordingSummary;

/// A second worker takes some tens of milliseconds to start. So many suspects take longer, and so do any
/// of a run of so many transfers.
const MANY_SUSPECTS: usize = 32;
const LONG_RUN: u64 = 10_000_000;

/// What a worker is to settle.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum ShardAssignment {
    #[default]
    All,
    /// All but the dockets that it sends.
    Rest,
    CandidateShard(Box<CandidateShard>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CandidateShard {
    stream: StreamId,
    suspects: Vec<RaceCandidate>,
    budget: Duration,
}

impl CandidateShard {
    /// Takes the suspects whose best leads lie later. Those that could share a trial mostly stay together.
    pub fn take_from(
        detection: &mut Detection,
        stream: StreamId,
        budget: Duration,
    ) -> Option<CandidateShard> {
        let Detection { suspects, summary, failure, .. } = detection;
        let is_worth_it = suspects.len() >= if summary.branch_count > LONG_RUN { 2 } else { MANY_SUSPECTS };
        // Only this worker knows how to start at the snapshots that it has passed.
        if !is_worth_it || failure.is_some() || !summary.seek_points.is_empty() {
            return None;
        }
        let place = |suspect: &RaceCandidate| {
            (suspect.leads[0].instance.first.after.time, suspect.finding.id.clone())
        };
        let mut places: Vec<_> = suspects.iter().map(place).collect();
        let (_, middle, _) = places.select_nth_unstable(suspects.len() / 2);
        let later = suspects.extract_if(.., |suspect| place(suspect) >= *middle).collect();
        Some(CandidateShard { stream, suspects: later, budget })
    }

    pub fn settle(self, library: &Library, context: &mut AnalysisContext) -> Result<(), Error> {
        let CandidateShard { stream, suspects, mut budget } = self;
        // This replay also fills the call log, from which schedules take their results.
        let summary = RecordingSummary::from_stream(library, stream)?;
        confirm::confirm(library, stream, suspects, &summary, &mut budget, context)?;
        suppression_retry::look_again(library, stream, &mut budget, context)
    }
}
