//! Feeds the samples of each run to the inference, and to the check and the export if those are wanted.

use std::ops::{ControlFlow, Range};
use std::time::Instant;

use racewit_format::{Addr, Outcome, StreamId, ThreadId};
use racewit_guest::Guest;
use racewit_invariants::daikon::Export;
use racewit_invariants::{Checker, Inference, Novelty, Sample, Side};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::sampling::{Calls, Sampler};
use racewit_symbols::AddressSpace;

use crate::context::{AnalysisEvent, AnalysisSink};
use crate::explore::{Ending, Execution, Monitor};

/// How much of an export is sent at a time.
const EXPORT_PIECE: usize = 1 << 20;

pub struct Uses {
    pub inference: Inference,
    pub checker: Option<Checker>,
    pub export: Option<Export>,
    /// The executions since a sample last ruled something out.
    pub quiet: u64,
    pub sink: AnalysisSink,
}

impl Uses {
    /// Schedules repeat most of their samples, and the export takes only the recording's repeats.
    pub fn take(&mut self, sample: Sample, is_recorded: bool) {
        let novelty = self.inference.add(sample);
        if novelty == Novelty::Surprise {
            self.quiet = 0;
        }
        self.checker.iter_mut().for_each(|checker| checker.check(sample));
        if let Some(export) = self.export.as_mut().filter(|_| is_recorded || novelty != Novelty::Repeat) {
            export.add(sample);
            if export.dtrace.len() >= EXPORT_PIECE {
                self.send_export();
            }
        }
    }

    pub fn send_export(&mut self) {
        if let Some(Export { decls, dtrace, .. }) = &mut self.export {
            (self.sink)(AnalysisEvent::Daikon {
                decls: std::mem::take(decls),
                dtrace: std::mem::take(dtrace),
            });
        }
    }
}

/// What is done on the way to a cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approach {
    /// The calls that are open when the second thread starts are followed. At a later cut, none is known.
    Skim,
    Follow,
    /// The way is sampled, as the beginning of every run.
    Sample,
}

pub struct Study {
    pub sampler: Sampler,
    pub uses: Uses,
    pub approach: Approach,
    /// The group of every execution, if that does not go by how it ends.
    pub side: Option<Side>,
    /// The search ends after so many executions in a row that rule nothing out.
    pub patience: Option<u64>,
    /// No search goes on past this, however long the ways to its cuts have taken.
    pub deadline: Option<Instant>,
    pub wants_findings: bool,
    /// The stream of the search's last cut, and whether any stream has had several.
    pub last_stream: Option<StreamId>,
    pub has_stretches: bool,
    at_cut: Calls,
    /// The replay is on its way to a later cut than the first.
    is_late: bool,
}

/// Passing runs are the first group, and failing ones the second.
pub fn side_of(outcome: &Outcome) -> Option<Side> {
    match outcome {
        Outcome::Exited(0) => Some(Side::First),
        Outcome::Exited(_) | Outcome::Crashed(_) | Outcome::Deadlocked => Some(Side::Second),
        _ => None,
    }
}

impl Study {
    pub fn new(sampler: Sampler, uses: Uses, wants_findings: bool) -> Study {
        Study {
            sampler,
            uses,
            approach: Approach::Skim,
            side: None,
            patience: None,
            deadline: None,
            last_stream: None,
            has_stretches: false,
            wants_findings,
            at_cut: Calls::default(),
            is_late: false,
        }
    }

    pub fn has_had_enough(&self) -> bool {
        self.patience.is_some_and(|most| self.uses.quiet >= most)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

impl Monitor for Study {
    fn wants_findings(&self) -> bool {
        self.wants_findings
    }

    fn replaying(&mut self, replay: &mut Replay<'_>) {
        self.is_late =
            self.approach == Approach::Skim && self.last_stream.replace(replay.stream) == Some(replay.stream);
        self.has_stretches |= self.is_late;
        if !self.is_late {
            self.sampler.attach(replay);
        }
    }

    fn recorded(&mut self, replay: &mut Replay<'_>, step: &Step) {
        if !self.is_late {
            let wanted = self.approach == Approach::Sample && !replay.in_ancestor();
            self.sampler.follow(replay, step, &mut |sample| _ = wanted.then(|| self.uses.take(sample, true)));
        }
    }

    fn stops(&mut self, replay: &Replay<'_>) -> Vec<Addr> {
        if self.approach == Approach::Sample {
            self.uses.inference.share_beginning();
            self.uses.inference.end_run(None);
            self.approach = Approach::Follow;
        }
        self.at_cut = if self.is_late { Calls::default() } else { self.sampler.calls.clone() };
        self.uses.quiet = 0;
        self.sampler.stops(&replay.space)
    }

    fn begin(&mut self) {
        self.sampler.calls.clone_from(&self.at_cut);
    }

    fn reads(&mut self, guest: &Guest, _: &AddressSpace, thread: ThreadId, into: &mut Vec<Range<Addr>>) {
        self.sampler.reads(guest, thread, into);
    }

    fn reached(&mut self, guest: &Guest, _: &AddressSpace, thread: ThreadId, more_stops: &mut Vec<Addr>) {
        more_stops.extend(self.sampler.reached(guest, thread, &mut |sample| self.uses.take(sample, false)));
    }

    fn end(&mut self, execution: &Execution<'_>) -> ControlFlow<()> {
        let by_outcome = if let Ending::Ended(outcome) = &execution.ending { side_of(outcome) } else { None };
        self.uses.inference.end_run(self.side.or(by_outcome));
        self.uses.quiet += 1;
        if self.has_had_enough() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}
