//! Compares each execution of a search with what came before.

use std::ops::ControlFlow;
use std::rc::Rc;

use racewit_format::{Addr, Answer, StreamId, ThreadId};
use racewit_guest::{Call, Guest};
use racewit_replay::replay::{Replay, Step};
use racewit_symbols::AddressSpace;
use racewit_witness::output::Results;

use super::recording::{Collector, Recording};
use super::{Comparison, Schedule, Source};
use crate::explore::{Ending, Execution, Monitor};

pub(super) struct Watcher<'a> {
    comparison: &'a mut Comparison,
    /// One for each stream of the trace, and the one that is being searched.
    recordings: Vec<&'a Recording>,
    recording: Option<&'a Recording>,
    /// What the recording gives on the way to the next cut, and what it gave up to the present one.
    approach: Option<(StreamId, Collector)>,
    at_cut: Results,
    results: Results,
    /// The execution that has just ended, unless it does not count.
    source: Option<Source>,
    /// The last one that ran to the end. It agrees with the recording, and is likely to part from the
    /// next much later, where the difference arises.
    previous: Option<(Results, Source)>,
    /// The executions are the orders of one race, which are compared only with each other.
    is_pair: bool,
    /// How many have run to the end.
    pub finished: u64,
}

impl<'a> Watcher<'a> {
    pub fn new(comparison: &'a mut Comparison, recordings: Vec<&'a Recording>) -> Watcher<'a> {
        let (at_cut, results) = Default::default();
        Watcher {
            comparison,
            recordings,
            recording: None,
            approach: None,
            at_cut,
            results,
            source: None,
            previous: None,
            is_pair: false,
            finished: 0,
        }
    }

    pub fn between_orders(comparison: &'a mut Comparison, recording: &'a Recording) -> Watcher<'a> {
        Watcher { is_pair: true, ..Watcher::new(comparison, vec![recording]) }
    }
}

impl Monitor for Watcher<'_> {
    fn orders_output(&self) -> bool {
        self.recording.is_some_and(|recording| !recording.is_annotated)
    }

    fn recorded(&mut self, replay: &mut Replay<'_>, step: &Step) {
        if self.approach.as_ref().is_none_or(|(stream, _)| *stream != replay.stream) {
            let is_its = |recording: &&Recording| recording.source.schedule.stream == replay.stream;
            self.recording = self.recordings.iter().copied().find(is_its);
            self.approach = None;
        }
        self.approach.get_or_insert_with(|| (replay.stream, Collector::default())).1.follow(replay, step);
    }

    fn stops(&mut self, _replay: &Replay<'_>) -> Vec<Addr> {
        let Collector { results, notes } =
            self.approach.take().map(|(_, collector)| collector).unwrap_or_default();
        self.at_cut = results.sequel();
        self.previous.take_if(|_| !self.is_pair);
        notes
    }

    fn begin(&mut self) {
        self.results.clone_from(&self.at_cut);
    }

    fn reached(
        &mut self,
        guest: &Guest,
        _space: &AddressSpace,
        thread: ThreadId,
        _more_stops: &mut Vec<Addr>,
    ) {
        self.results.noted(guest, thread);
    }

    fn answered(&mut self, guest: &Guest, thread: ThreadId, call: &Call, answer: &Answer) {
        self.results.answered(guest, thread, call, answer, false);
    }

    fn end(&mut self, execution: &Execution<'_>) -> ControlFlow<()> {
        // What follows from a timeout that the recording lacks is no fault of the schedule's.
        let recording = self.recording.filter(|_| execution.assumed_timeouts.is_empty());
        self.source = recording.map(|Recording { source, .. }| {
            let mut schedule = Schedule::from_cut(execution.replay, execution.events.to_vec());
            schedule.trace = source.schedule.trace;
            Source { setting: source.setting, schedule: Rc::new(schedule) }
        });
        if let Ending::Ended(outcome) = &execution.ending {
            self.results.ending = Some(outcome.clone());
        }
        ControlFlow::Continue(())
    }

    fn settle(&mut self, guest: &mut Guest) -> ControlFlow<()> {
        if let (Some(source), Some(recording)) = (self.source.take(), self.recording) {
            let earlier = self.previous.as_ref().map(|(results, source)| (results, source));
            let earlier = earlier.or((!self.is_pair).then_some((&recording.results, &recording.source)));
            let comparison = &mut *self.comparison;
            comparison.compared.executions += 1;
            if let Some((earlier, its_source)) = earlier {
                comparison.compare_wholes(
                    [earlier, &self.results],
                    recording.is_annotated,
                    [its_source, &source],
                );
            }
            comparison.take_assertions(&mut self.results, &source, guest);
            if self.results.ending.is_some() {
                self.finished += 1;
                self.previous = Some((std::mem::take(&mut self.results), source));
            }
        }
        if self.comparison.violations.is_empty() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
