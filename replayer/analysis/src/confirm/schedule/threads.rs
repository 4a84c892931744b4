//! Chooses the next thread of a schedule, and runs it for one time slice. It knows nothing of races.

use std::ops::Range;

use racewit_format::{Role, ThreadId};
use racewit_guest::{Guest, Stop};
use racewit_replay::replay::Replay;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::progress::{RecordedProgress, ThreadProgress, hash_registers};
use crate::executor::{CallObserver, Executor, RecordingSummary, TimeoutScope};

/// The branches that a thread runs before others are considered: a few microseconds.
const SLICE_LENGTH: u64 = 4096;
/// The delayed thread starts with slices of this many branches, so that it stops soon after it releases a spin
/// lock. Each later slice is longer by as much.
const DELAYED_SLICE_LENGTH: u64 = 4;
/// The cost of an exit from translated code, in branches.
pub const EXIT_COST: u64 = 40;
/// The cost of checking whether a thread can run, in branches.
const THREAD_CHECK_COST: u64 = 8;
/// The spins, mostly clock readings, that a thread may need to leave a loop once its deadline has passed.
const SPINS_AFTER_DEADLINE: u64 = 256;
/// After this many spins in a row, the preferred thread lets another run.
const MAX_CONSECUTIVE_SPINS: u32 = 3;
/// After this many recorded slices in a row whose threads cannot run, it is checked whether any thread can.
const MAX_SKIPPED_SLICES: u32 = 64;

/// The shortest detour of a schedule that gives a reason, in branches: enough for an error path with formatted output.
/// All threads but the preferred one share a detour of this length.
pub const MIN_DETOUR_LENGTH: u64 = 1 << 17;

/// The part of the recording that a schedule departs from, which bounds how far its threads run.
#[derive(Clone)]
pub struct Window {
    /// The indices of its time slices.
    pub slices: Range<u64>,
    /// How many branches the preferred thread may run beyond twice its recorded distance.
    pub detour_length: u64,
}

/// The parameters of a random walk.
#[derive(Clone)]
pub struct RandomWalk {
    pub generator: fastrand::Rng,
    /// The mean number of stops between two thread switches.
    pub switch_period: u32,
    pub max_slice_length: u64,
}

#[derive(Clone)]
pub struct ThreadScheduler<'a> {
    pub executor: Executor<'a>,
    summary: &'a RecordingSummary,
    /// `None` if threads run without a bound.
    window: Option<Window>,
    /// The recorded slices that are followed before any priority applies.
    pub recorded_slices: Range<u64>,
    /// The thread that runs whenever it can.
    pub preferred: ThreadId,
    /// The first of the other threads to be tried, in round-robin order.
    pub next_thread: ThreadId,
    /// The thread that runs only when no other can.
    pub delayed: Option<ThreadId>,
    /// The threads that do not run.
    pub postponed: SmallVec<[ThreadId; 4]>,
    /// If present, it chooses the preferred thread.
    pub random_walk: Option<RandomWalk>,
    pub timeout_scope: TimeoutScope,
    progress: FxHashMap<ThreadId, ThreadProgress>,
    delayed_slice_count: u64,
    /// The preferred thread has not been extended yet, and others have run since it last did.
    may_extend_preferred: Option<bool>,
    pub branch_count: u64,
    /// In branches, with exits at [`EXIT_COST`].
    pub cost: u64,
}

impl<'a> ThreadScheduler<'a> {
    pub fn new(executor: Executor<'a>, summary: &'a RecordingSummary, window: Option<Window>) -> Self {
        ThreadScheduler {
            preferred: executor.get_current_thread(),
            executor,
            summary,
            window,
            recorded_slices: 0..0,
            next_thread: ThreadId::MAIN,
            delayed: None,
            postponed: SmallVec::new(),
            random_walk: None,
            timeout_scope: TimeoutScope::Recorded,
            progress: FxHashMap::default(),
            delayed_slice_count: 0,
            may_extend_preferred: Some(false),
            branch_count: 0,
            cost: 0,
        }
    }

    pub fn prefer_thread(&mut self, thread: ThreadId) {
        self.preferred = thread;
        self.progress.entry(thread).and_modify(|progress| progress.consecutive_spins = 0);
    }

    /// Lets the delayed `thread` run at most twice as far as to the end of the recorded slice `last_slice`.
    pub fn limit_delayed_thread(&mut self, guest: &Guest, thread: ThreadId, last_slice: u64) {
        let end_count =
            self.summary.find_slice_before(thread, last_slice + 1).map_or(0, |slice| slice.end_count);
        let max_count = (2 * end_count).saturating_sub(guest.cpu(thread).count) + 4 * SLICE_LENGTH;
        self.get_progress(guest, thread).limit(max_count);
    }

    /// Advances the clock for the threads that have used their allowance while they kept reading it, since they may
    /// be polling until a deadline, and lets them go on.
    pub fn expire_polled_deadlines(&mut self, guest: &Guest) {
        let Some(detour_length) = self.window.as_ref().map(|window| window.detour_length) else { return };
        for (thread, _) in guest.process.threads() {
            let count = guest.cpu(thread).count;
            if !self.get_progress(guest, thread).has_allowance(count)
                && self.executor.try_expire_deadline(thread)
            {
                let progress = self.get_progress(guest, thread);
                progress.extend(count, detour_length);
                progress.allow_spins(SPINS_AFTER_DEADLINE);
            }
        }
    }

    /// Lets every thread spin and run some more, since it has to block and wake far more often than it did.
    pub fn renew_allowances(&mut self, guest: &Guest) {
        for (thread, progress) in &mut self.progress {
            progress.extend(guest.cpu(*thread).count, SLICE_LENGTH);
            progress.allow_retry();
        }
    }

    /// Gives every thread its whole allowance of spins again.
    pub fn reset_spins(&mut self) {
        self.progress.values_mut().for_each(ThreadProgress::reset_spins);
    }

    pub fn get_progress(&mut self, guest: &Guest, thread: ThreadId) -> &mut ThreadProgress {
        self.progress.entry(thread).or_insert_with(|| {
            let Some(Window { slices, detour_length }) = &self.window else {
                return ThreadProgress::new(RecordedProgress::default(), u64::MAX);
            };
            let [before, last] =
                [slices.start, slices.end].map(|index| self.summary.find_slice_before(thread, index));
            let recorded = RecordedProgress {
                start_count: guest.cpu(thread).count,
                end_count: last.map_or(0, |slice| slice.end_count),
                yield_count: last.map_or(0, |slice| slice.yield_count)
                    - before.map_or(0, |slice| slice.yield_count),
            };
            let share = MIN_DETOUR_LENGTH.min(*detour_length) / guest.process.threads().len() as u64;
            ThreadProgress::new(
                recorded,
                if thread == self.preferred { *detour_length } else { share.max(SLICE_LENGTH) },
            )
        })
    }

    /// Returns the next thread to run, made runnable, and its slice length. `None` says that no thread can run.
    pub fn pick_thread(
        &mut self,
        replay: &mut Replay<'_>,
        observer: &mut impl CallObserver,
    ) -> Option<(ThreadId, u64)> {
        if let Some(choice) = self.follow_recording(replay, observer) {
            return Some(choice);
        }
        let slice_length = self.walk_randomly(&replay.guest).unwrap_or(SLICE_LENGTH);
        loop {
            if let Some(thread) = self.pick_undelayed(replay, TimeoutScope::Recorded, observer) {
                return Some((thread, slice_length));
            }
            if let Some(thread) = self.delayed
                && self.try_enable(replay, thread, Some(TimeoutScope::Recorded), observer)
            {
                self.delayed_slice_count += 1;
                self.progress.values_mut().for_each(ThreadProgress::allow_retry);
                return Some((thread, DELAYED_SLICE_LENGTH * self.delayed_slice_count));
            }
            if !self.executor.try_deliver_signal(&mut replay.guest)
                && !self.extend_preferred(&replay.guest)
                && !self.complete_call_early(replay, observer)
            {
                break;
            }
        }
        let may_assume = self.timeout_scope == TimeoutScope::Assumed;
        let thread = may_assume.then(|| self.pick_undelayed(replay, TimeoutScope::Assumed, observer))??;
        Some((thread, slice_length))
    }

    /// Runs the `thread` that was picked until its next stop. Returns `None` if the executor has failed.
    pub fn run_thread(&mut self, guest: &mut Guest, thread: ThreadId, slice_length: u64) -> Option<Stop> {
        let start_count = guest.cpu(thread).count;
        let stop = self.executor.run_thread(guest, thread, slice_length)?;
        guest.notices.clear();
        let cpu = guest.cpu(thread);
        let branch_count = cpu.count - start_count;
        self.branch_count += branch_count;
        self.cost += branch_count + EXIT_COST;
        let progress = self.get_progress(guest, thread);
        let spin_count = progress.consecutive_spins;
        match stop {
            Stop::Yielded => progress.add_yield(),
            _ => progress.add_run(hash_registers(cpu), branch_count, cpu.count),
        }
        let has_spun = progress.consecutive_spins > spin_count;
        if thread != self.preferred {
            self.prefer_thread(self.preferred);
            self.next_thread = ThreadId(thread.0 + u32::from(has_spun || stop == Stop::Paused));
        }
        self.may_extend_preferred = self.may_extend_preferred.map(|_| thread != self.preferred);
        Some(stop)
    }

    fn follow_recording(
        &mut self,
        replay: &mut Replay<'_>,
        observer: &mut impl CallObserver,
    ) -> Option<(ThreadId, u64)> {
        let mut skipped_count = 0_u32;
        while let Some(&slice) =
            self.recorded_slices.clone().next().and_then(|index| self.summary.get_slice(index))
        {
            if replay.guest.process.thread(slice.thread).is_some()
                && let Some(remaining) = slice.end_count.checked_sub(replay.guest.cpu(slice.thread).count)
                // A wait at the end of a slice expires in the thread's next slice.
                && self.try_enable(replay, slice.thread, (remaining > 0).then_some(TimeoutScope::Recorded), observer)
            {
                return Some((slice.thread, remaining.clamp(1, 256 * SLICE_LENGTH)));
            }
            self.recorded_slices.start += 1;
            skipped_count += 1;
            if skipped_count.is_multiple_of(MAX_SKIPPED_SLICES) {
                let threads: Vec<ThreadId> =
                    replay.guest.process.threads().map(|(thread, _)| thread).collect();
                let scope = Some(TimeoutScope::Recorded);
                if !threads.into_iter().any(|thread| self.try_enable(replay, thread, scope, observer)) {
                    break;
                }
            }
        }
        self.recorded_slices = 0..0;
        None
    }

    /// Lets the random walk, if there is one, change the preferred thread, and returns its slice length.
    fn walk_randomly(&mut self, guest: &Guest) -> Option<u64> {
        let RandomWalk { generator, switch_period, max_slice_length } = self.random_walk.as_mut()?;
        let current = self.executor.get_current_thread();
        let thread_count = guest.process.threads().len().max(1);
        let chosen =
            guest.process.threads().nth(generator.usize(..thread_count)).map_or(current, |(id, _)| id);
        self.preferred = if generator.u32(..*switch_period) == 0 { chosen } else { current };
        self.next_thread = chosen;
        Some(generator.u64(1..=*max_slice_length))
    }

    fn pick_undelayed(
        &mut self,
        replay: &mut Replay<'_>,
        scope: TimeoutScope,
        observer: &mut impl CallObserver,
    ) -> Option<ThreadId> {
        let (preferred, delayed) = (self.preferred, self.delayed);
        let is_spinning = self
            .progress
            .get(&preferred)
            .is_some_and(|progress| progress.consecutive_spins >= MAX_CONSECUTIVE_SPINS);
        if !is_spinning && self.try_enable(replay, preferred, Some(scope), observer) {
            return Some(preferred);
        }
        let is_other = |thread: &ThreadId| *thread != preferred && Some(*thread) != delayed;
        if is_other(&self.next_thread) && self.try_enable(replay, self.next_thread, None, observer) {
            return Some(self.next_thread);
        }
        let others: SmallVec<[ThreadId; 16]> =
            replay.guest.process.threads().map(|(thread, _)| thread).filter(is_other).collect();
        self.cost += THREAD_CHECK_COST * others.len() as u64;
        let (before, after) = others.split_at(others.partition_point(|thread| *thread < self.next_thread));
        let mut threads = after.iter().chain(before).chain([&preferred]).copied();
        threads.find(|thread| self.try_enable(replay, *thread, Some(scope), observer))
    }

    fn complete_call_early(&mut self, replay: &mut Replay<'_>, observer: &mut impl CallObserver) -> bool {
        let others = replay
            .guest
            .process
            .threads()
            .map(|(thread, _)| thread)
            .filter(|thread| *thread != self.preferred);
        let threads: Vec<ThreadId> = [self.preferred].into_iter().chain(others).collect();
        threads.into_iter().any(|thread| {
            self.may_run(&replay.guest, thread)
                && self.executor.try_complete_call_early(replay, thread, observer)
        })
    }

    fn may_run(&mut self, guest: &Guest, thread: ThreadId) -> bool {
        !self.postponed.contains(&thread)
            && guest.process.thread(thread).is_some()
            && guest.process.ended.is_none()
            && self.executor.get_failure().is_none()
            && self.get_progress(guest, thread).has_allowance(guest.cpu(thread).count)
    }

    /// The preferred thread may have used its allowance in a loop that was not recognised as spinning, while it
    /// waited for what other threads have done since. This gives it one more detour, once.
    fn extend_preferred(&mut self, guest: &Guest) -> bool {
        let (thread, Some(window)) = (self.preferred, &self.window) else { return false };
        if self.may_extend_preferred != Some(true) || !guest.process.is_runnable(thread) {
            return false;
        }
        self.may_extend_preferred = None;
        let detour_length = window.detour_length;
        let progress = self.get_progress(guest, thread);
        progress.extend(guest.cpu(thread).count, detour_length);
        progress.allow_retry();
        true
    }

    /// Returns whether `thread` may run, after completing its call or expiring its wait within `scope`.
    fn try_enable(
        &mut self,
        replay: &mut Replay<'_>,
        thread: ThreadId,
        scope: Option<TimeoutScope>,
        observer: &mut impl CallObserver,
    ) -> bool {
        let guest = &replay.guest;
        if !self.may_run(guest, thread) {
            return false;
        }
        // Every reading advances the clock, so a loop that polls it must end before a distant deadline.
        if guest.process.call(thread).is_some_and(|call| call.role() == Role::Clock) {
            self.get_progress(guest, thread).add_yield();
        }
        if !guest.process.is_runnable(thread) && !self.executor.try_complete_call(replay, thread, observer) {
            if !scope.is_some_and(|scope| self.executor.try_expire_timeout(replay, thread, scope, observer)) {
                return false;
            }
            self.get_progress(&replay.guest, thread).add_yield();
        }
        replay.guest.process.is_runnable(thread)
    }
}
