//! Virtual time. All wall clocks advance together, never run backwards, and jump to the end of any wait.

use std::time::Duration;

use bytes::Bytes;
use racewit_format::Answer;
use racewit_guest::{Call, Timeout};
use smallvec::SmallVec;
use syscalls::Sysno;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The clock id of the timestamp counter, which is taken to tick once a nanosecond.
const TIMESTAMP_COUNTER: i32 = i32::MAX;
/// The duration of an unrecorded reading, in nanoseconds, so that a loop that polls a clock ends.
const READING_DURATION: i64 = 1000;

/// Returns the id of the precise clock that `clock` shows.
fn get_base_clock(clock: i32) -> i32 {
    match clock {
        libc::CLOCK_REALTIME_COARSE | libc::CLOCK_REALTIME_ALARM => libc::CLOCK_REALTIME,
        libc::CLOCK_MONOTONIC_COARSE => libc::CLOCK_MONOTONIC,
        libc::CLOCK_BOOTTIME_ALARM => libc::CLOCK_BOOTTIME,
        _ => clock,
    }
}

fn is_cpu_clock(clock: i32) -> bool {
    clock < 0 || matches!(clock, libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Whether `clock` measures the passage of time in nanoseconds.
pub(crate) fn is_wall_clock(clock: i32) -> bool {
    clock != TIMESTAMP_COUNTER && !is_cpu_clock(clock)
}

/// Returns the id of the clock that `call` reads.
pub(crate) fn get_clock(call: &Call) -> i32 {
    match call.system_number() {
        Some(Sysno::clock_gettime) => get_base_clock(call.arguments[0] as i32),
        Some(_) => libc::CLOCK_REALTIME,
        None => TIMESTAMP_COUNTER,
    }
}

/// Returns a value for a clock that the recording never reads, in nanoseconds: a date in 2027, or 1 s.
pub(crate) fn get_default_reading(clock: i32) -> Option<i64> {
    match clock {
        libc::CLOCK_REALTIME => Some(1_800_000_000 * NANOS_PER_SECOND),
        libc::CLOCK_MONOTONIC => Some(NANOS_PER_SECOND),
        _ => None,
    }
}

/// Returns the time in the answer to a call that reads a clock, in nanoseconds.
pub(crate) fn parse_reading(answer: &Answer) -> Option<i64> {
    let parse_pair = |unit: i64| match answer.outputs.first().filter(|_| answer.result == 0)?.as_chunks().0 {
        [seconds, fraction] => i64::from_le_bytes(*seconds)
            .checked_mul(NANOS_PER_SECOND)?
            .checked_add(i64::from_le_bytes(*fraction).checked_mul(unit)?),
        _ => None,
    };
    match Sysno::new(answer.call.into()) {
        Some(Sysno::clock_gettime) => parse_pair(1),
        Some(Sysno::gettimeofday) => parse_pair(1000),
        Some(_) => answer.result.checked_mul(NANOS_PER_SECOND),
        None => Some(answer.result),
    }
}

/// Stores `time`, in nanoseconds, in `answer`. Returns `None` for a call that asks only for the time zone.
pub(crate) fn encode_reading(call: &Call, time: i64, mut answer: Answer) -> Option<Answer> {
    let encode = |words: &[i64]| Bytes::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let (seconds, nanos) = (time / NANOS_PER_SECOND, time % NANOS_PER_SECOND);
    match call.system_number() {
        Some(Sysno::clock_gettime) => answer.outputs.push(encode(&[seconds, nanos])),
        Some(Sysno::gettimeofday) if call.arguments[0] == 0 => return None,
        Some(Sysno::gettimeofday) => answer.outputs.extend([encode(&[seconds, nanos / 1000]), encode(&[0])]),
        Some(_) => {
            answer.result = seconds;
            answer.outputs.push(encode(&[seconds]));
        }
        None => answer.result = time,
    }
    Some(answer)
}

fn convert_to_nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

#[derive(Clone, Default)]
pub(crate) struct Clocks {
    /// Nanoseconds since the first reading of any wall clock.
    elapsed: i64,
    /// For each clock that has been read: its value minus `elapsed`, or for a CPU clock its value.
    offsets: SmallVec<[(i32, i64); 3]>,
}

impl Clocks {
    pub fn get_elapsed(&self) -> i64 {
        self.elapsed
    }

    /// Returns the present value of `clock` in nanoseconds, unless it has never been read.
    pub fn get_time(&self, clock: i32) -> Option<i64> {
        let (_, offset) = self.offsets.iter().find(|(id, _)| *id == clock)?;
        Some(offset.saturating_add(if is_cpu_clock(clock) { 0 } else { self.elapsed }))
    }

    fn set_time(&mut self, clock: i32, time: i64) {
        let offset = time.saturating_sub(if is_cpu_clock(clock) { 0 } else { self.elapsed });
        match self.offsets.iter_mut().find(|(id, _)| *id == clock) {
            Some(entry) => entry.1 = offset,
            None => self.offsets.push((clock, offset)),
        }
    }

    pub fn advance_to(&mut self, elapsed: i64) {
        self.elapsed = self.elapsed.max(elapsed);
    }

    pub fn apply_reading(&mut self, call: &Call, answer: &Answer) {
        let Some(time) = parse_reading(answer) else { return };
        let clock = get_clock(call);
        let previous = self.get_time(clock).unwrap_or(time);
        if is_wall_clock(clock) {
            self.advance_to(self.elapsed.saturating_add(time.saturating_sub(previous)));
        }
        // A rounded reading can lie before an earlier precise one.
        let is_precise =
            call.system_number() == Some(Sysno::clock_gettime) && call.arguments[0] as i32 == clock;
        self.set_time(clock, if is_precise { time } else { time.max(previous) });
    }

    /// Returns the next reading of `clock`: `recorded_time` unless that lies in the past.
    pub fn get_next_reading(&self, clock: i32, recorded_time: Option<i64>) -> Option<i64> {
        let time = self.get_time(clock);
        let recorded_time = recorded_time.filter(|recorded_time| Some(*recorded_time) >= time);
        recorded_time.or(time.map(|time| time.saturating_add(READING_DURATION)))
    }

    /// `get_initial_time` gives the value of a clock that has not been read.
    pub fn get_remaining_time(
        &self,
        timeout: Timeout,
        get_initial_time: impl FnOnce(i32) -> Option<i64>,
    ) -> Duration {
        let clock = get_base_clock(timeout.clock);
        let start =
            if timeout.absolute { self.get_time(clock).or_else(|| get_initial_time(clock)) } else { None };
        timeout.time.saturating_sub(Duration::from_nanos(start.unwrap_or(0).max(0) as u64))
    }

    /// Advances the time until `timeout` expires.
    pub fn expire_timeout(&mut self, timeout: Timeout) {
        let (clock, time) = (get_base_clock(timeout.clock), convert_to_nanos(timeout.time));
        let start = self.get_time(clock);
        let end = if timeout.absolute { Some(time) } else { start.map(|start| start.saturating_add(time)) };
        let duration = if timeout.absolute { time.saturating_sub(start.unwrap_or(time)) } else { time };
        self.advance_to(self.elapsed.saturating_add(duration));
        end.max(start).into_iter().for_each(|end| self.set_time(clock, end));
    }
}

#[test]
fn absolute_timeout_advances_every_wall_clock() {
    let mut clocks = Clocks::default();
    clocks.set_time(libc::CLOCK_REALTIME, 100 * NANOS_PER_SECOND);
    clocks.set_time(libc::CLOCK_MONOTONIC, NANOS_PER_SECOND);
    clocks.set_time(libc::CLOCK_PROCESS_CPUTIME_ID, 7);
    let timeout = Timeout { clock: libc::CLOCK_REALTIME, absolute: true, time: Duration::from_secs(103) };
    assert_eq!(clocks.get_remaining_time(timeout, |_| None), Duration::from_secs(3));
    clocks.expire_timeout(timeout);
    assert_eq!(clocks.get_remaining_time(timeout, |_| None), Duration::ZERO);
    assert_eq!(clocks.get_time(libc::CLOCK_MONOTONIC), Some(4 * NANOS_PER_SECOND));
    assert_eq!(clocks.get_time(libc::CLOCK_PROCESS_CPUTIME_ID), Some(7));
}
