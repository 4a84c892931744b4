//! Continues an execution from a race, with the two accesses in a chosen order.

use std::ops::Range;

use racewit_format::{Addr, Answer, Event, Outcome, ThreadId};
use racewit_guest::{Call, Guest};
use racewit_kernel::RecordedInputs;
use racewit_machine::{Access, overlap};
use racewit_replay::deadlock::waits_for_ever;
use racewit_replay::observe::Action;
use racewit_replay::replay::Replay;
use racewit_witness::output::Results;

use super::RaceState;
use super::threads::{EXIT_COST, ThreadScheduler};
use crate::executor::{CallObserver, Executor, RecordingSummary};
use crate::race::CandidateInstance;
use crate::race::PendingAccess;

/// A thread is single-stepped for this many instructions, in case it writes where no probe is.
const MAX_SINGLE_STEPS: u32 = 48;
/// The cost of a single step, which is translated each time, in branches.
const SINGLE_STEP_COST: u64 = 15 * EXIT_COST;

/// How far the preferred thread runs at a time.
#[derive(Clone, Copy, PartialEq)]
enum Granularity {
    Instruction,
    Branch,
    Slice,
}

struct OutputCollector(Results);

impl CallObserver for OutputCollector {
    fn observe_result(
        &mut self,
        guest: &mut Guest,
        thread: ThreadId,
        call: &Call,
        answer: &Answer,
        is_internal: bool,
    ) {
        self.0.answered(guest, thread, call, answer, !is_internal);
    }

    /// A panic's backtrace makes calls that the recording lacks, and tolerates their failure.
    fn accepts_failure(&self, _thread: ThreadId, _call: &Call) -> bool {
        self.0.is_panicking()
    }
}

pub struct Continuation<'a, 'l> {
    replay: &'a mut Replay<'l>,
    threads: ThreadScheduler<'a>,
    lead: &'a CandidateInstance,
    pub accesses: [PendingAccess; 2],
    output: OutputCollector,
    /// The entry points of the annotations' function, which have probes.
    annotation_entries: &'a [Addr],
    /// Is called with each thread that has run.
    on_stop: &'a mut dyn FnMut(&mut Guest, ThreadId),
    max_cost: u64,
    has_ended: bool,
}

/// A finished [`Continuation`].
pub struct ContinuationResult {
    pub results: Results,
    /// The events that replay it from the branch point.
    pub events: Vec<Event>,
    pub branch_count: u64,
    pub cost: u64,
}

impl<'a, 'l> Continuation<'a, 'l> {
    /// The guest of `replay` is at `race`. The run may cost `max_cost` branches.
    pub fn new(
        replay: &'a mut Replay<'l>,
        (inputs, summary): (&'a RecordedInputs, &'a RecordingSummary),
        (lead, race): (&'a CandidateInstance, RaceState),
        annotation_entries: &'a [Addr],
        on_stop: &'a mut dyn FnMut(&mut Guest, ThreadId),
        max_cost: u64,
    ) -> Self {
        replay.guest.machine.pass_atomics(true);
        Continuation {
            replay,
            threads: ThreadScheduler::new(Executor::resume(race.executor, inputs, summary), summary, None),
            lead,
            accesses: race.accesses,
            output: OutputCollector(Results::midway()),
            annotation_entries,
            on_stop,
            max_cost,
            has_ended: false,
        }
    }

    /// Returns an empty vector if `bytes` cannot be read.
    pub fn read_memory(&self, bytes: &Range<Addr>) -> Vec<u8> {
        self.replay.guest.memory().slice(bytes.start, bytes.end - bytes.start).unwrap_or_default().to_vec()
    }

    /// Restores old contents, for a `side` whose instruction read them before they were last written.
    pub fn restore_memory(&mut self, side: usize, start: Addr, bytes: Vec<u8>) {
        self.threads.executor.switch_thread(&mut self.replay.guest, self.accesses[side].thread);
        self.threads.executor.store_memory(&mut self.replay.guest, start, bytes.into());
    }

    pub fn postpone_access(&mut self, side: usize) {
        self.threads.postponed.push(self.accesses[side].thread);
    }

    /// Lets `side` make its access, which may be a whole call.
    pub fn execute_access(&mut self, side: usize) {
        let PendingAccess { thread, site, .. } = self.accesses[side];
        self.threads.prefer_thread(thread);
        if matches!(self.lead.sites[site].action, Action::Instruction { .. }) {
            self.run_next(Granularity::Instruction);
            return;
        }
        let stack_pointer = self.replay.guest.cpu(thread).stack_pointer();
        let is_in_call = |guest: &Guest| {
            guest.process.thread(thread).is_some() && guest.cpu(thread).stack_pointer() <= stack_pointer
        };
        while is_in_call(&self.replay.guest) && self.run_next(Granularity::Branch).is_some() {}
    }

    /// Runs until `side` has written `bytes`, and returns what it wrote. It sees only the writes that follow at once
    /// or have a probe.
    pub fn run_to_next_write(&mut self, side: usize, bytes: &Range<Addr>) -> Option<Vec<u8>> {
        let (thread, mut remaining_steps) = (self.accesses[side].thread, MAX_SINGLE_STEPS);
        self.threads.prefer_thread(thread);
        loop {
            let guest = &mut self.replay.guest;
            guest.process.thread(thread)?;
            if self.threads.executor.get_current_thread() == thread && guest.process.is_runnable(thread) {
                let effects = guest.machine.effects();
                let writes = |access: &Access| access.writes && overlap(&access.range, bytes).is_some();
                if !effects.fails && effects.accesses.iter().any(writes) {
                    self.threads.prefer_thread(thread);
                    return self.run_next(Granularity::Instruction).map(|_| self.read_memory(bytes));
                }
            }
            let granularity = if remaining_steps > 0 { Granularity::Instruction } else { Granularity::Slice };
            remaining_steps =
                remaining_steps.saturating_sub(u32::from(self.run_next(granularity)? == thread));
        }
    }

    /// Runs to the end of the process or to `max_cost`, with the thread of `side` preferred.
    pub fn run_to_end(&mut self, side: usize) {
        self.threads.prefer_thread(self.accesses[side].thread);
        self.threads.next_thread = self.accesses[1 - side].thread;
        self.replay.guest.machine.watch(Range::default());
        while self.run_next(Granularity::Slice).is_some() {}
    }

    pub fn finish(self) -> ContinuationResult {
        let (guest, mut results) = (&self.replay.guest, self.output.0);
        let is_deadlocked = || guest.process.threads().all(|(thread, _)| waits_for_ever(guest, thread));
        let ending = guest.process.ended.clone().or_else(|| is_deadlocked().then_some(Outcome::Deadlocked));
        let ThreadScheduler { executor, branch_count, cost, .. } = self.threads;
        // A crash or a deadlock has no list of assumptions.
        results.ending = ending.filter(|_| !executor.has_assumed_timeout());
        ContinuationResult { results, events: executor.finish_execution(guest).events, branch_count, cost }
    }

    /// Runs the next thread, at `granularity` if it is the preferred one, and returns it.
    fn run_next(&mut self, granularity: Granularity) -> Option<ThreadId> {
        if std::mem::replace(&mut self.has_ended, true) || self.threads.cost >= self.max_cost {
            return None;
        }
        let (thread, slice_length) = self.threads.pick_thread(self.replay, &mut self.output)?;
        let guest = &mut self.replay.guest;
        match if thread == self.threads.preferred { granularity } else { Granularity::Slice } {
            Granularity::Instruction => {
                self.threads.cost += SINGLE_STEP_COST;
                self.threads.executor.step_thread(guest, thread)?
            }
            Granularity::Branch => self.threads.run_thread(guest, thread, 1)?,
            Granularity::Slice => self.threads.run_thread(guest, thread, slice_length)?,
        };
        self.has_ended = false;
        if self.annotation_entries.contains(&guest.cpu(thread).pc) {
            self.output.0.noted(guest, thread);
        }
        (self.on_stop)(guest, thread);
        Some(thread)
    }
}
