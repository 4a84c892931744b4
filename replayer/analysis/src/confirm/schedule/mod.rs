//! Runs one schedule from a branch point, and tests many candidate instances, its *targets*, with it.
//!
//! A thread that is about to make a target's access is postponed while the others run, as in RaceFuzzer (Sen, 2008).
//! If another thread arrives at the target's other access, that is a race. If none can, the state of the second
//! thread is the reason for the order.

mod blocker;
mod continuation;
mod progress;
mod reversal;
mod strategies;
mod sweep;
mod threads;
mod watcher;

use std::sync::atomic::Ordering;
use std::time::Instant;

use racewit_format::ThreadId;
use racewit_guest::Stop;
use racewit_kernel::RecordedInputs;
use racewit_machine::host::signals;
use racewit_replay::replay::Replay;

use crate::executor::{Execution, Executor, ExecutorState, RecordingSummary};
use crate::race::CandidateInstance;
use crate::race::PendingAccess;
pub use blocker::{Blocker, BlockerKind};
pub use continuation::{Continuation, ContinuationResult};
pub use strategies::Strategy;
use threads::ThreadScheduler;
pub use threads::{MIN_DETOUR_LENGTH, Window};
use watcher::{AccessWatcher, Arrival};
pub use watcher::{insert_probes, remove_probes};

/// The clock is read once in this many branches, which take about a millisecond.
const DEADLINE_CHECK_INTERVAL: u64 = 1 << 20;

/// Two threads that are stopped before conflicting accesses.
#[derive(Clone)]
pub struct RaceState {
    /// In order of arrival.
    pub accesses: [PendingAccess; 2],
    pub execution: Execution,
    pub executor: ExecutorState,
}

/// What a schedule has shown of one target.
#[derive(Clone)]
pub enum TargetOutcome {
    /// Its accesses were adjacent, or its candidate needs no more schedules.
    Settled,
    /// One of its threads cannot get to its access.
    Blocked(Blocker),
    /// The schedule was shared with other targets, and this one needs one of its own.
    NeedsOwnSchedule,
    /// The schedule ended before it had shown anything.
    Unfinished(Termination),
}

impl TargetOutcome {
    /// Treats the cost limit as the end of the schedule, which is then not repeated with a higher one.
    pub fn accept_cost_limit(&mut self) {
        if let TargetOutcome::Unfinished(termination @ Termination::CostLimit) = self {
            *termination = Termination::Quiescent;
        }
    }
}

/// Why a schedule has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Termination {
    /// No thread can run, or the process has ended.
    Quiescent,
    CostLimit,
    /// The budget has run out, or the user has interrupted.
    Deadline,
    /// A thread needs a recorded result that lies beyond the look-ahead.
    Lookahead,
    /// It cannot be continued, for this cause.
    Abandoned(String),
}

#[derive(Clone)]
pub struct ScheduleLimits {
    pub window: Window,
    /// In branches.
    pub max_cost: u64,
    pub deadline: Instant,
}

/// Is called at each race with the index of its target, and may run the guest under a nested checkpoint. Returns
/// the targets that need no more schedules, besides that one.
pub type RaceHandler<'h> = dyn FnMut(&mut Replay<'_>, usize, RaceState) -> Vec<usize> + 'h;

#[derive(Clone)]
pub struct Schedule<'a> {
    threads: ThreadScheduler<'a>,
    watcher: AccessWatcher<'a>,
    targets: &'a [&'a CandidateInstance],
    /// `None` while the target is open.
    outcomes: Vec<Option<TargetOutcome>>,
    open_count: usize,
    limits: ScheduleLimits,
    next_deadline_check: u64,
    prefix_stop_count: u32,
}

pub struct ScheduleResult {
    /// One for each target.
    pub outcomes: Vec<TargetOutcome>,
    /// In branches.
    pub cost: u64,
    /// The synchronisation operations at which the first thread of a reversal stopped before it was delayed.
    pub prefix_stop_count: u32,
}

impl<'a> Schedule<'a> {
    /// `replay` is at the branch point of `inputs`. The caller removes the probes of `targets` and rolls back.
    pub fn new(
        replay: &mut Replay<'_>,
        inputs: &'a RecordedInputs,
        summary: &'a RecordingSummary,
        targets: &'a [&'a CandidateInstance],
        limits: ScheduleLimits,
    ) -> Self {
        insert_probes(&mut replay.guest, targets);
        let executor = Executor::new(replay, inputs, summary);
        Schedule {
            threads: ThreadScheduler::new(executor, summary, Some(limits.window.clone())),
            watcher: AccessWatcher::new(targets),
            targets,
            outcomes: vec![None; targets.len()],
            open_count: targets.len(),
            limits,
            next_deadline_check: 0,
            prefix_stop_count: 0,
        }
    }

    /// Runs threads until one arrives at an access of an open target.
    fn run_to_arrival(&mut self, replay: &mut Replay<'_>) -> Result<Arrival, Termination> {
        loop {
            self.check_limits()?;
            if let Some(arrival) = self.watcher.pending_arrivals.pop() {
                return Ok(arrival);
            }
            let choice = self.threads.pick_thread(replay, &mut self.watcher);
            let stop = match choice {
                _ if !self.watcher.pending_arrivals.is_empty() => continue,
                Some((thread, length)) => {
                    self.threads.run_thread(&mut replay.guest, thread, length).zip(Some(thread))
                }
                None => None,
            };
            match (stop, self.threads.executor.get_failure()) {
                (_, Some(cause)) => {
                    return Err(Termination::Abandoned(format!("racewit cannot run {cause}")));
                }
                (None, _) => return Err(Termination::Quiescent),
                (Some((Stop::Probe, thread)), _)
                    if let Some(arrival) = self.watcher.find_arrival(replay, thread, true) =>
                {
                    return Ok(arrival);
                }
                _ => {}
            }
        }
    }

    fn check_limits(&mut self) -> Result<(), Termination> {
        if self.threads.cost >= self.next_deadline_check {
            self.next_deadline_check = self.threads.cost + DEADLINE_CHECK_INTERVAL;
            if Instant::now() >= self.limits.deadline || signals::PENDING.load(Ordering::Relaxed) {
                return Err(Termination::Deadline);
            }
        }
        if self.threads.cost > self.limits.max_cost { Err(Termination::CostLimit) } else { Ok(()) }
    }

    fn is_open(&self, target: usize) -> bool {
        self.outcomes[target].is_none()
    }

    fn get_open_targets(&self) -> Vec<usize> {
        (0..self.targets.len()).filter(|target| self.is_open(*target)).collect()
    }

    fn close_target(&mut self, replay: &mut Replay<'_>, target: usize, outcome: TargetOutcome) {
        if self.is_open(target) {
            self.outcomes[target] = Some(outcome);
            self.open_count -= 1;
            self.watcher.remove_target(&mut replay.guest, target);
        }
    }

    /// Reports a race and returns `true`, if `threads[side]` is stopped before each side of `target`. `last` is the
    /// side whose thread arrived last.
    fn try_report_race(
        &mut self,
        replay: &mut Replay<'_>,
        target: usize,
        threads: [ThreadId; 2],
        last: usize,
        handler: &mut RaceHandler<'_>,
    ) -> bool {
        let executor = &self.threads.executor;
        let current = executor.get_current_thread();
        let Some(mut accesses) = self.watcher.find_conflict(&mut replay.guest, target, threads, current)
        else {
            return false;
        };
        accesses.swap(last, 1);
        let execution =
            executor.get_marked_execution(&replay.guest, &accesses.each_ref().map(|access| access.thread));
        let start = Instant::now();
        let settled =
            handler(replay, target, RaceState { accesses, execution, executor: executor.save_state() });
        self.limits.deadline += start.elapsed();
        for target in settled.into_iter().chain([target]) {
            self.close_target(replay, target, TargetOutcome::Settled);
        }
        self.restore_probes(replay);
        true
    }

    fn restore_probes(&self, replay: &mut Replay<'_>) {
        let open: Vec<&CandidateInstance> =
            self.get_open_targets().into_iter().map(|target| self.targets[target]).collect();
        insert_probes(&mut replay.guest, &open);
        replay.guest.machine.pass_atomics(self.threads.random_walk.is_none());
    }
}
