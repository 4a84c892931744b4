//! The state that the analyses of one job share, and the events through which they report.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use racewit_findings::{Finding, Known, Recurrence, Stats};
use racewit_format::Trace;
use racewit_replay::ProgressSink;
use racewit_witness::witness::Proof;
use serde::{Deserialize, Serialize};

use crate::confirm::shard::CandidateShard;
use crate::confirm::suppression_retry::Pardoned;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub stage: String,
    pub fraction: f64,
}

pub enum AnalysisEvent {
    Progress(Progress),
    Finding(Box<Finding>),
    /// A finding that is valid only once its witness has been replayed.
    Proof(Proof),
    /// Candidates for another worker to confirm.
    CandidateShard(Box<CandidateShard>),
    /// The statistics of a search so far.
    Tally(Stats),
    Recurrence(Recurrence),
    Invariants(Box<racewit_invariants::Report>),
    /// The next part of each file of a Daikon export.
    Daikon {
        decls: String,
        dtrace: String,
    },
    /// Why a part of the run went unchecked.
    Gap(String),
}

/// Receives each event as it occurs.
pub type AnalysisSink = fn(AnalysisEvent);

/// The only race that a search is to find. Its proof is stored in `found`, and no finding is reported.
pub struct Sought {
    pub id: String,
    pub found: Rc<OnceCell<Proof>>,
}

pub struct AnalysisContext {
    pub stats: Stats,
    /// The ids of the races that have a proof.
    pub proven: HashSet<String>,
    pub known: Known,
    pub pardoned: Pardoned,
    pub sought: Option<Sought>,
    pub wants_effects: bool,
    pub sink: AnalysisSink,
    last_progress: Instant,
}

impl AnalysisContext {
    /// This must precede entering the sandbox.
    pub fn new(sink: AnalysisSink) -> AnalysisContext {
        AnalysisContext {
            stats: Stats { complete: true, ..Stats::default() },
            proven: HashSet::new(),
            known: Known::default(),
            pardoned: Pardoned::default(),
            sought: None,
            wants_effects: false,
            sink,
            last_progress: Instant::now(),
        }
    }

    pub fn send(&self, event: AnalysisEvent) {
        match (event, &self.sought) {
            // A race's id is added to `proven` just before its proof is sent.
            (AnalysisEvent::Proof(proof), Some(Sought { id, found })) if self.proven.contains(id) => {
                _ = found.set(proof)
            }
            (AnalysisEvent::Proof(_) | AnalysisEvent::Finding(_), Some(_)) => {}
            (event, _) => (self.sink)(event),
        }
    }

    /// Adds the processes and threads of `trace` to `stats`.
    pub fn count_trace(&mut self, trace: &Trace) {
        self.stats.dropped_bytes += trace.dropped();
        for stream in trace.streams().iter().filter(|stream| !stream.is_dropped()) {
            self.stats.processes += 1;
            self.stats.threads += stream.ending.as_ref().map_or(0, |ending| u64::from(ending.threads));
        }
    }
}

impl ProgressSink for AnalysisContext {
    fn report_progress(&mut self, stage: &str, fraction: impl FnOnce() -> f64) {
        if self.last_progress.elapsed() >= PROGRESS_INTERVAL {
            self.last_progress = Instant::now();
            self.send(AnalysisEvent::Progress(Progress { stage: stage.into(), fraction: fraction() }));
        }
    }

    fn report_gap(&self, reason: String) {
        self.send(AnalysisEvent::Gap(reason));
    }
}
