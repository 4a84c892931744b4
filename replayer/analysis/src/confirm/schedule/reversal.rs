//! The schedules in which the second thread of a target goes first.

use racewit_format::ThreadId;
use racewit_guest::Stop;
use racewit_machine::Access;
use racewit_replay::replay::Replay;

use super::{Blocker, RaceHandler, Schedule, TargetOutcome, Termination};

/// How often a reversal tries to bring the first thread to one target. The second try finds a race with the next
/// iteration of a loop whose first iteration the first thread must wait for.
const MAX_REVERSAL_ATTEMPTS: u32 = 2;
/// How many operations of the second thread on its locks an interleaving tries.
const MAX_INTERLEAVING_ATTEMPTS: u32 = 8;

impl Schedule<'_> {
    /// Follows the recording until the first thread has stopped before `stop_count` synchronisation operations. It
    /// fails if the thread passes its last first access before that.
    pub(super) fn run_prefix(&mut self, replay: &mut Replay<'_>, stop_count: u32) -> Result<(), Termination> {
        let last = &self.targets[self.targets.len() - 1].instance.first;
        self.threads.recorded_slices = self.limits.window.slices.clone();
        while self.prefix_stop_count < stop_count {
            self.check_limits()?;
            let (thread, length) = self.threads.pick_thread(replay, &mut ()).ok_or(Termination::Quiescent)?;
            let is_first = thread == last.thread;
            replay.guest.machine.pass_atomics(!is_first);
            let remaining = (last.after.position.count + 1).saturating_sub(replay.guest.cpu(thread).count);
            let length = if is_first { length.min(remaining.max(1)) } else { length };
            let stop =
                self.threads.run_thread(&mut replay.guest, thread, length).ok_or(Termination::Quiescent)?;
            if is_first && replay.guest.cpu(thread).count > last.after.position.count {
                return Err(Termination::Quiescent);
            }
            self.prefix_stop_count += u32::from(is_first && stop != Stop::Paused);
        }
        replay.guest.machine.pass_atomics(true);
        self.threads.recorded_slices = 0..0;
        Ok(())
    }

    pub(super) fn run_reversal(
        &mut self,
        replay: &mut Replay<'_>,
        is_chain: bool,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        let first_thread = self.targets[0].instance.first.thread;
        let max_cost_per_race = self.limits.max_cost;
        self.delay_first_thread(replay);
        let mut failed_attempts = vec![None; self.targets.len()];
        let mut attempt_counts = vec![0; self.targets.len()];
        let mut is_passed = vec![false; self.targets.len()];
        while self.open_count > 0 {
            let arrival = match self.run_to_arrival(replay) {
                Err(Termination::Quiescent) => break,
                result => result?,
            };
            if arrival.thread == first_thread {
                let count = replay.guest.cpu(first_thread).count;
                for target in self.select_targets(&arrival, 0) {
                    is_passed[target] |= count >= self.targets[target].instance.first.after.position.count;
                }
                if self.get_open_targets().iter().all(|target| is_passed[*target]) {
                    break;
                }
                continue;
            }
            for target in self.select_targets(&arrival, 1) {
                if !self.is_open(target) {
                    continue;
                }
                // Running the first thread on loses no other target if they all lie after this one.
                let is_next = (0..target).all(|earlier| is_passed[earlier] || !self.is_open(earlier));
                let blocker = match is_chain && is_next {
                    true => self.run_first_thread(replay, target, arrival.thread, handler)?,
                    false => self.run_nested(replay, |nested, replay| {
                        nested.run_first_thread(replay, target, arrival.thread, handler)
                    })?,
                };
                attempt_counts[target] += 1;
                match blocker {
                    None if is_chain => {
                        self.limits.max_cost = self.threads.cost.saturating_add(max_cost_per_race)
                    }
                    Some(outcome) if attempt_counts[target] == MAX_REVERSAL_ATTEMPTS => {
                        self.close_target(replay, target, outcome)
                    }
                    outcome => failed_attempts[target] = outcome,
                }
            }
        }
        self.threads.delayed = None;
        if !is_chain {
            self.run_others(replay, first_thread, handler)?;
        }
        // The second thread has been at these accesses, so its state now does not explain the order.
        for (outcome, attempt) in self.outcomes.iter_mut().zip(failed_attempts) {
            if matches!(outcome, Some(TargetOutcome::Blocked(_))) && attempt.is_some() {
                *outcome = attempt;
            }
        }
        Ok(())
    }

    fn delay_first_thread(&mut self, replay: &Replay<'_>) {
        let last = &self.targets[self.targets.len() - 1].instance.first;
        self.threads.prefer_thread(self.targets[0].instance.second.thread);
        self.threads.delayed = Some(last.thread);
        // After other threads have gone first, it can take a path without its access, or access other memory.
        self.threads.limit_delayed_thread(&replay.guest, last.thread, last.after.turn);
    }

    pub(super) fn run_interleaving(
        &mut self,
        replay: &mut Replay<'_>,
        start_count: u64,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        let second = &self.targets[0].instance.second;
        self.delay_first_thread(replay);
        let mut attempt_count = 0;
        while self.open_count > 0 && attempt_count < MAX_INTERLEAVING_ATTEMPTS {
            self.check_limits()?;
            let (thread, length) = self.threads.pick_thread(replay, &mut ()).ok_or(Termination::Quiescent)?;
            let is_near = thread == second.thread && replay.guest.cpu(thread).count + length >= start_count;
            replay.guest.machine.pass_atomics(!is_near);
            let stop =
                self.threads.run_thread(&mut replay.guest, thread, length).ok_or(Termination::Quiescent)?;
            let is_lock =
                |access: &Access| second.locks.iter().any(|lock| lock.address == access.range.start);
            if is_near
                && stop == Stop::Probe
                && replay.guest.cpu(thread).count >= start_count
                && replay.guest.machine.effects().accesses.iter().any(is_lock)
            {
                attempt_count += 1;
                replay.guest.machine.pass_atomics(true);
                self.run_nested(replay, |nested, replay| nested.run_first_then_second(replay, handler))?;
            }
        }
        Ok(())
    }

    /// Runs the first thread of the only target to its access while the second is postponed, and then the second.
    fn run_first_then_second(
        &mut self,
        replay: &mut Replay<'_>,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        let (first_thread, second_thread) =
            (self.targets[0].instance.first.thread, self.targets[0].instance.second.thread);
        self.threads.postponed.push(second_thread);
        self.threads.delayed = None;
        self.threads.prefer_thread(first_thread);
        loop {
            match self.run_to_arrival(replay) {
                Ok(arrival)
                    if arrival.thread == first_thread && !self.select_targets(&arrival, 0).is_empty() =>
                {
                    break;
                }
                Ok(_) => {}
                Err(Termination::Quiescent) => return Ok(()),
                Err(termination) => return Err(termination),
            }
        }
        self.threads.postponed = [first_thread].into_iter().collect();
        self.threads.prefer_thread(second_thread);
        self.run_until_quiescent(replay, first_thread, handler)
    }

    /// Postpones `second_thread` at the second access of `target`, and runs the first thread to the other. Returns
    /// `None` after a race, and otherwise what stopped the first thread.
    fn run_first_thread(
        &mut self,
        replay: &mut Replay<'_>,
        target: usize,
        second_thread: ThreadId,
        handler: &mut RaceHandler<'_>,
    ) -> Result<Option<TargetOutcome>, Termination> {
        let first_thread = self.targets[target].instance.first.thread;
        let (preferred, delayed) = (self.threads.preferred, self.threads.delayed.take());
        self.threads.postponed.push(second_thread);
        self.threads.prefer_thread(first_thread);
        let mut thread = Some(first_thread);
        let outcome = loop {
            if thread.is_some_and(|thread| {
                self.try_report_race(replay, target, [thread, second_thread], 0, handler)
            }) {
                break None;
            }
            thread = match self.run_to_arrival(replay) {
                Ok(arrival) => self.select_targets(&arrival, 0).contains(&target).then_some(arrival.thread),
                Err(Termination::Quiescent) => {
                    let second_count = Some(replay.guest.cpu(second_thread).count);
                    let blocker = self
                        .find_blocker(replay, first_thread, None)
                        .map(|blocker| Blocker { second_count, ..blocker });
                    break Some(blocker.map_or_else(TargetOutcome::Unfinished, TargetOutcome::Blocked));
                }
                Err(termination) => return Err(termination),
            };
        };
        self.threads.postponed.pop();
        self.threads.delayed = delayed;
        self.threads.prefer_thread(preferred);
        Ok(outcome)
    }

    /// Calls `run` with a copy of the schedule, and then rolls back all but its cost and the races that it found.
    fn run_nested<T>(
        &mut self,
        replay: &mut Replay<'_>,
        run: impl FnOnce(&mut Self, &mut Replay<'_>) -> T,
    ) -> T {
        let (checkpoint, mut nested) = (replay.guest.nest(), self.clone());
        let result = run(&mut nested, replay);
        replay.guest.unnest(checkpoint);
        (self.threads.cost, self.limits.deadline) = (nested.threads.cost, nested.limits.deadline);
        for target in (0..self.targets.len()).filter(|target| !nested.is_open(*target)) {
            self.close_target(replay, target, TargetOutcome::Settled);
        }
        result
    }
}
