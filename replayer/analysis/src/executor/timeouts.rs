//! Decides which sleeps and timed waits may expire in a schedule that was not recorded.
//!
//! Time is virtual, and a sleep orders nothing. A timed wait may expire like a sleep if a wait with the same call
//! stack and a similar duration expired in the recording. Any other may expire only as an assumption, which the
//! finding lists. In each case a thread may wait at most [`MAX_UNRECORDED_WAIT`] longer than it did in the recording:
//! a longer timeout, or a longer series of short ones, is a safety net and orders what follows it.

use std::hash::BuildHasher;
use std::time::Duration;

use racewit_format::{Role, ThreadId};
use racewit_guest::{Errno, Guest, Reason, Stop, Timeout};
use racewit_kernel::{InputResolver, KernelModel};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::unwind;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// A loaded machine can delay a thread by seconds, so a program cannot rely on a shorter timeout.
const MAX_UNRECORDED_WAIT: Duration = Duration::from_secs(5);
/// The duration of an absolute timeout is measured from the last clock reading, so it can exceed the intended
/// one by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(50);

/// A thread that has read a clock this often in one schedule is taken to be polling it.
const MIN_POLLED_READINGS: u32 = 64;

/// Which waits may expire. The wider scope includes the narrower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeoutScope {
    /// Sleeps, waits of zero duration, and waits like one that expired in the recording.
    Recorded,
    /// Also the waits whose expiry is an assumption.
    Assumed,
}

/// A hash of the call stack of a wait, which is the same for all threads that run the same code.
type WaitSite = u64;

fn get_wait_site(replay: &Replay<'_>, thread: ThreadId) -> WaitSite {
    FxBuildHasher.hash_one(unwind(&replay.space, &replay.guest, thread).pcs())
}

#[derive(Clone, Copy, Debug)]
struct TimedWait {
    /// From the start of the wait.
    duration: Duration,
    is_sleep: bool,
}

fn get_timed_wait(guest: &Guest, model: &KernelModel, thread: ThreadId) -> Option<TimedWait> {
    let Some(wait) = guest.process.wait(thread) else {
        return InputResolver::timeout_of(guest, model, thread)
            .map(|duration| TimedWait { duration, is_sleep: false });
    };
    let duration = model.get_remaining_time(wait.timeout?);
    Some(TimedWait { duration, is_sleep: matches!(wait.reason, Reason::Sleep { .. }) })
}

/// The sleeps and timed waits that expired in the recording.
#[derive(Clone, Debug, Default)]
pub struct RecordedTimeouts {
    /// The longest timed wait that expired at each site.
    max_durations: FxHashMap<WaitSite, Duration>,
    /// For each thread, the sum of the durations that expired, and how many timed waits were among them.
    thread_totals: FxHashMap<ThreadId, (Duration, u32)>,
    open_waits: FxHashMap<ThreadId, TimedWait>,
}

impl RecordedTimeouts {
    /// Returns how many timed waits of `thread` expired, not counting sleeps.
    pub fn get_expiry_count(&self, thread: ThreadId) -> u32 {
        self.thread_totals.get(&thread).map_or(0, |(_, wait_count)| *wait_count)
    }

    /// Takes in the step that `replay` has just made.
    pub(super) fn observe_step(&mut self, replay: &Replay<'_>, step: &Step) {
        let thread = match step {
            Step::Ran(Stop::Modelled | Stop::Calling) => {
                match get_timed_wait(&replay.guest, &replay.world, replay.current) {
                    Some(wait) => self.open_waits.insert(replay.current, wait),
                    None => self.open_waits.remove(&replay.current),
                };
                return;
            }
            Step::TimedOut(thread) => *thread,
            Step::Answered(_, answer) if answer.role == Role::Poll && answer.result == 0 => replay.current,
            Step::Answered(_, answer) if answer.result == Errno(libc::EAGAIN).result() => replay.current,
            _ => return,
        };
        let Some(wait) = self.open_waits.remove(&thread).filter(|wait| !wait.duration.is_zero()) else {
            return;
        };
        let (total, wait_count) = self.thread_totals.entry(thread).or_default();
        *total = total.saturating_add(wait.duration);
        if !wait.is_sleep {
            *wait_count = wait_count.saturating_add(1);
            let max_duration = self.max_durations.entry(get_wait_site(replay, thread)).or_default();
            *max_duration = wait.duration.max(*max_duration);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct ThreadTimeouts {
    wait: Option<TimedWait>,
    /// The result of `get_scope` for `wait`, once it is known.
    scope: Option<Option<TimeoutScope>>,
    /// The sums of the durations that have expired in each scope.
    recorded_duration: Duration,
    assumed_duration: Duration,
    clock_reading_count: u32,
}

impl ThreadTimeouts {
    /// `max_site_duration` is the longest wait that expired at the site of `wait` in the recording, and
    /// `recorded_total` is the sum of this thread's durations there.
    fn compute_scope(
        &self,
        wait: TimedWait,
        max_site_duration: Option<Duration>,
        recorded_total: Duration,
    ) -> Option<TimeoutScope> {
        let fits = |used: Duration, limit: Duration| {
            used.saturating_add(wait.duration) <= limit.saturating_add(MAX_UNRECORDED_WAIT + CLOCK_TOLERANCE)
        };
        let is_like_recorded = max_site_duration
            .is_some_and(|max_duration| wait.duration <= max_duration.saturating_mul(2).max(CLOCK_TOLERANCE));
        if wait.duration.is_zero() {
            Some(TimeoutScope::Recorded)
        } else if wait.is_sleep || is_like_recorded {
            fits(self.recorded_duration, recorded_total).then_some(TimeoutScope::Recorded)
        } else {
            fits(self.assumed_duration, Duration::ZERO).then_some(TimeoutScope::Assumed)
        }
    }
}

/// The timeouts of one execution.
#[derive(Clone, Default)]
pub(super) struct TimeoutPolicy {
    threads: FxHashMap<ThreadId, ThreadTimeouts>,
    pub assumed_threads: Vec<ThreadId>,
}

impl TimeoutPolicy {
    /// Stores the duration of the wait that `thread` has just entered, before other threads advance the clock.
    pub fn begin_wait(&mut self, guest: &Guest, model: &KernelModel, thread: ThreadId) {
        match (get_timed_wait(guest, model, thread), self.threads.get_mut(&thread)) {
            (wait, Some(state)) => (state.wait, state.scope) = (wait, None),
            (None, None) => {}
            (wait, None) => _ = self.threads.insert(thread, ThreadTimeouts { wait, ..Default::default() }),
        }
    }

    pub fn get_duration(&self, guest: &Guest, thread: ThreadId) -> Option<Duration> {
        let is_waiting = guest.process.wait(thread).is_some() || guest.process.call(thread).is_some();
        self.threads.get(&thread)?.wait.filter(|_| is_waiting).map(|wait| wait.duration)
    }

    /// Whether `thread` is in a timed wait that is too short to be a safety net.
    pub fn has_short_timeout(&self, guest: &Guest, thread: ThreadId) -> bool {
        self.get_duration(guest, thread).is_some_and(|duration| duration <= MAX_UNRECORDED_WAIT)
    }

    pub fn get_scope(
        &mut self,
        replay: &Replay<'_>,
        recorded: &RecordedTimeouts,
        thread: ThreadId,
    ) -> Option<TimeoutScope> {
        self.get_duration(&replay.guest, thread)?;
        let state = self.threads.get_mut(&thread)?;
        if state.scope.is_none() {
            let wait = state.wait?;
            let needs_site = !wait.is_sleep && !wait.duration.is_zero() && !recorded.max_durations.is_empty();
            let site = needs_site.then(|| get_wait_site(replay, thread));
            let max_duration = site.and_then(|site| recorded.max_durations.get(&site)).copied();
            let (total, _) = recorded.thread_totals.get(&thread).copied().unwrap_or_default();
            state.scope = Some(state.compute_scope(wait, max_duration, total));
        }
        state.scope.flatten()
    }

    pub fn count_clock_reading(&mut self, thread: ThreadId) {
        self.threads.entry(thread).or_default().clock_reading_count += 1;
    }

    /// If `thread` has been polling a clock, returns the time that may pass as an assumed timeout of its loop. Time
    /// passes for all threads, so only one such timeout is allowed.
    pub fn take_polled_deadline(&mut self, thread: ThreadId) -> Option<Timeout> {
        let state =
            self.threads.get_mut(&thread).filter(|state| state.clock_reading_count >= MIN_POLLED_READINGS)?;
        let time = MAX_UNRECORDED_WAIT
            .checked_sub(state.recorded_duration)
            .filter(|_| self.assumed_threads.is_empty())?;
        state.assumed_duration += time;
        self.assumed_threads.push(thread);
        Some(Timeout { clock: libc::CLOCK_MONOTONIC, absolute: false, time })
    }

    /// Accounts for the expiry of the wait of `thread`, which `scope` allows.
    pub fn end_wait(&mut self, thread: ThreadId, scope: TimeoutScope) {
        let state = self.threads.entry(thread).or_default();
        let duration = state.wait.take().map_or(Duration::ZERO, |wait| wait.duration);
        match scope {
            TimeoutScope::Recorded => state.recorded_duration += duration,
            TimeoutScope::Assumed => {
                state.assumed_duration += duration;
                if !self.assumed_threads.contains(&thread) {
                    self.assumed_threads.push(thread);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn make_wait(duration: Duration, is_sleep: bool) -> TimedWait {
        TimedWait { duration, is_sleep }
    }

    #[test]
    fn unrecorded_timeout_is_assumed_up_to_five_seconds() {
        let scope = |duration| {
            ThreadTimeouts::default().compute_scope(make_wait(duration, false), None, seconds(9000))
        };
        assert_eq!(scope(Duration::ZERO), Some(TimeoutScope::Recorded));
        assert_eq!(scope(seconds(5)), Some(TimeoutScope::Assumed));
        assert_eq!(scope(seconds(6)), None);
    }

    #[test]
    fn short_recorded_timeout_does_not_cover_long_one_at_same_site() {
        let scope = |duration| {
            ThreadTimeouts::default().compute_scope(make_wait(duration, false), Some(seconds(1)), seconds(1))
        };
        assert_eq!(scope(seconds(2)), Some(TimeoutScope::Recorded));
        assert_eq!(scope(seconds(4)), Some(TimeoutScope::Assumed));
        assert_eq!(scope(seconds(3600)), None);
    }

    #[test]
    fn series_of_short_timeouts_is_a_safety_net() {
        let state = ThreadTimeouts {
            assumed_duration: seconds(5),
            recorded_duration: seconds(65),
            ..Default::default()
        };
        assert_eq!(state.compute_scope(make_wait(seconds(1), false), None, seconds(60)), None);
        assert_eq!(state.compute_scope(make_wait(seconds(1), true), None, seconds(60)), None);
        assert_eq!(
            state.compute_scope(make_wait(seconds(1), true), None, seconds(61)),
            Some(TimeoutScope::Recorded)
        );
    }
}
