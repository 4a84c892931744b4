//! The orders in which a schedule brings threads to the accesses of its targets.

use racewit_format::ThreadId;
use racewit_replay::replay::Replay;

use super::threads::RandomWalk;
use super::{Arrival, RaceHandler, Schedule, ScheduleResult, TargetOutcome, Termination};
use crate::executor::TimeoutScope;

/// The parameters of random walks, which the seed chooses among. Short periods and slices interleave finely, and
/// long ones keep a thread suspended while another does many operations.
const SWITCH_PERIODS: [u32; 4] = [2, 4, 12, 48];
const MAX_SLICE_LENGTHS: [u64; 3] = [1 << 12, 1 << 16, 1 << 5];

/// The targets of all but `Random` have the same first thread, and are sorted by their first access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Postpones the first thread at the last of its accesses, and replays whatever does not depend on it.
    Postpone,
    /// Delays the first thread at the branch point, or at its `prefix_stop_count`th synchronisation operation from
    /// there, runs the second to its access, and then the first to its own.
    Reverse { prefix_stop_count: u32 },
    /// Like `Reverse`, but continues from each race to the next for as long as it finds them, so that races behind
    /// one long computation share it.
    Chain,
    /// Like `Reverse` for one target whose second access holds a lock that the first thread needs on its way. From
    /// `start_count` branches on, the second thread is stopped before it takes such a lock, and the first goes first.
    Interleave { start_count: u64 },
    /// Postpones the first thread at every execution of the first sites, which must be instructions, at any address.
    Sweep,
    /// A random walk that postpones any thread at any access.
    Random { seed: u64 },
}

impl Schedule<'_> {
    pub fn run(
        mut self,
        replay: &mut Replay<'_>,
        strategy: Strategy,
        handler: &mut RaceHandler<'_>,
    ) -> ScheduleResult {
        replay.guest.machine.pass_atomics(!matches!(strategy, Strategy::Random { .. }));
        let result = match strategy {
            Strategy::Postpone => self.run_postponement(replay, handler),
            Strategy::Reverse { prefix_stop_count } => self
                .run_prefix(replay, prefix_stop_count)
                .and_then(|()| self.run_reversal(replay, false, handler)),
            Strategy::Interleave { start_count } => self.run_interleaving(replay, start_count, handler),
            Strategy::Sweep => self.run_sweep(replay, handler),
            Strategy::Chain => self.run_reversal(replay, true, handler),
            Strategy::Random { seed } => self.run_random_walk(replay, seed, handler),
        };
        let unfinished = TargetOutcome::Unfinished(result.err().unwrap_or(Termination::Quiescent));
        let outcomes = self.outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|| unfinished.clone()));
        ScheduleResult {
            outcomes: outcomes.collect(),
            cost: self.threads.cost,
            prefix_stop_count: self.prefix_stop_count,
        }
    }

    /// Returns the targets of `arrival` that are open, and at whose access `side` its thread is.
    pub(super) fn select_targets(&self, arrival: &Arrival, side: usize) -> Vec<usize> {
        let accesses =
            arrival.accesses.iter().filter(|access| access.side == side && self.is_open(access.target));
        accesses.map(|access| access.target).collect()
    }

    fn run_postponement(
        &mut self,
        replay: &mut Replay<'_>,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        let last = &self.targets[self.targets.len() - 1].instance;
        let (first_thread, epoch_start) = (last.first.thread, last.first.after);
        self.threads.recorded_slices = self.limits.window.slices.clone();
        self.threads.prefer_thread(last.second.thread);
        // The accesses of earlier epochs lie before the branch point. Those of the last are in an unknown order.
        let mut awaited = self.get_open_targets();
        awaited.retain(|target| self.targets[*target].instance.first.after == epoch_start);
        while !awaited.is_empty() {
            let arrival = match self.run_to_arrival(replay) {
                Err(Termination::Quiescent) => return Err(self.explain_missed_access(replay, first_thread)),
                result => result?,
            };
            if arrival.thread == first_thread
                && replay.guest.cpu(first_thread).position() >= epoch_start.position
            {
                let reached = self.select_targets(&arrival, 0);
                awaited.retain(|target| !reached.contains(target));
            }
        }
        self.run_others(replay, first_thread, handler)
    }

    fn explain_missed_access(&mut self, replay: &mut Replay<'_>, thread: ThreadId) -> Termination {
        if self.targets.len() > 1 {
            for target in self.get_open_targets() {
                self.close_target(replay, target, TargetOutcome::NeedsOwnSchedule);
            }
        }
        let cause = self.find_blocker(replay, thread, None).err();
        cause
            .unwrap_or_else(|| Termination::Abandoned(format!("{thread} did not repeat its recorded access")))
    }

    /// Postpones `first_thread`, and runs the others until each open target has an outcome.
    pub(super) fn run_others(
        &mut self,
        replay: &mut Replay<'_>,
        first_thread: ThreadId,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        self.threads.postponed.push(first_thread);
        self.threads.reset_spins();
        self.run_until_quiescent(replay, first_thread, handler)?;
        let outcomes: Vec<_> = self
            .get_open_targets()
            .into_iter()
            .map(|target| {
                let instance = &self.targets[target].instance;
                let blocker = self.find_blocker(replay, instance.second.thread, Some(instance));
                (target, blocker.map_or_else(TargetOutcome::Unfinished, TargetOutcome::Blocked))
            })
            .collect();
        // A timeout that is only assumed can lead to a race, but where it leads otherwise says nothing of the order.
        self.threads.timeout_scope = TimeoutScope::Assumed;
        self.threads.expire_polled_deadlines(&replay.guest);
        match self.run_until_quiescent(replay, first_thread, handler) {
            Ok(()) | Err(Termination::Abandoned(_)) => {}
            Err(termination) => return Err(termination),
        }
        outcomes.into_iter().for_each(|(target, outcome)| self.close_target(replay, target, outcome));
        Ok(())
    }

    pub(super) fn run_until_quiescent(
        &mut self,
        replay: &mut Replay<'_>,
        first_thread: ThreadId,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        while self.open_count > 0 {
            let arrival = match self.run_to_arrival(replay) {
                Err(Termination::Quiescent) => break,
                result => result?,
            };
            for target in self.select_targets(&arrival, 1) {
                if self.is_open(target)
                    && !self.try_report_race(replay, target, [first_thread, arrival.thread], 1, handler)
                    && self.targets.len() > 1
                {
                    self.close_target(replay, target, TargetOutcome::NeedsOwnSchedule);
                }
            }
        }
        Ok(())
    }

    fn run_random_walk(
        &mut self,
        replay: &mut Replay<'_>,
        seed: u64,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        let mut generator = fastrand::Rng::with_seed(seed);
        self.threads.random_walk = Some(RandomWalk {
            generator: generator.fork(),
            switch_period: SWITCH_PERIODS[seed as usize % SWITCH_PERIODS.len()],
            max_slice_length: MAX_SLICE_LENGTHS[seed as usize % MAX_SLICE_LENGTHS.len()],
        });
        let mut postponed: Vec<Arrival> = Vec::new();
        while self.open_count > 0 {
            match self.run_to_arrival(replay) {
                Ok(arrival) => {
                    for (access, other) in arrival
                        .accesses
                        .iter()
                        .flat_map(|access| postponed.iter().map(move |other| (access, other)))
                    {
                        let mut threads = [other.thread; 2];
                        threads[access.side] = arrival.thread;
                        let is_counterpart = |own: &super::watcher::TargetAccess| {
                            own.target == access.target && own.side != access.side
                        };
                        if self.is_open(access.target) && other.accesses.iter().any(is_counterpart) {
                            self.try_report_race(replay, access.target, threads, access.side, handler);
                        }
                    }
                    // Passing an access lets the others see a later state of the thread.
                    postponed.extend(generator.bool().then_some(arrival));
                }
                Err(Termination::Quiescent) if !postponed.is_empty() => {
                    postponed.swap_remove(generator.usize(..postponed.len()));
                    self.threads.reset_spins();
                }
                Err(termination) => return Err(termination),
            }
            self.threads.postponed = postponed.iter().map(|arrival| arrival.thread).collect();
        }
        Ok(())
    }
}
