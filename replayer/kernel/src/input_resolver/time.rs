//! Keeps a schedule's clock readings consistent with its recorded results.
//!
//! A result such as a timer's expiry implies that time has passed, by at most the distance between the recorded
//! readings around it. So virtual time after the result is the later of those readings plus a *delay*: the
//! largest amount by which a reading of this schedule has been ahead of the recording.

use racewit_format::{Answer, ThreadId};
use rustc_hash::FxHashMap;

use crate::call_log::{CallLog, EntryIndex};
use crate::clocks::{encode_reading, get_clock, get_default_reading};
use crate::model::KernelModel;
use crate::recorded_inputs::{ClockKey, RecordedInputs};
use crate::request::Request;

/// All times are in nanoseconds, as `Clocks::get_elapsed` counts them.
#[derive(Clone, Default)]
pub(super) struct TimeProgress {
    /// How many of its recorded readings each thread has taken.
    reading_counts: FxHashMap<ClockKey, usize>,
    last_reading: i64,
    last_thread_readings: FxHashMap<ThreadId, i64>,
    delay: i64,
}

impl TimeProgress {
    pub fn new(model: &KernelModel) -> TimeProgress {
        TimeProgress { last_reading: model.clocks.get_elapsed(), ..TimeProgress::default() }
    }

    /// Returns the thread's next recorded reading, unless the virtual time has passed it.
    pub fn read_clock(
        &mut self,
        inputs: &RecordedInputs,
        model: &mut KernelModel,
        request: &Request,
    ) -> Option<Answer> {
        let (blank, clock) = (request.build_answer(0), get_clock(request.call));
        let key = (request.thread, blank.call, blank.key);
        let count = self.reading_counts.entry(key).or_default();
        let recorded_time =
            inputs.clock_readings.get(&key).and_then(|readings| readings.get(*count)).copied();
        *count += 1;
        let get_initial_time =
            || inputs.log.0.borrow().get_first_reading(clock).or_else(|| get_default_reading(clock));
        let time = model.clocks.get_next_reading(clock, recorded_time).or_else(get_initial_time)?;
        let answer = encode_reading(request.call, time, blank)?;
        model.clocks.apply_reading(request.call, &answer);
        self.last_reading = model.clocks.get_elapsed();
        self.last_thread_readings.insert(request.thread, self.last_reading);
        Some(answer)
    }

    /// Advances the virtual time past the result of entry `index`, which `caller` receives.
    pub fn advance_to_entry(
        &mut self,
        log: &CallLog,
        model: &mut KernelModel,
        caller: Option<ThreadId>,
        index: EntryIndex,
    ) {
        let Some((interval, call_start)) = log.get_entry(index).timing else { return };
        let interval = log.intervals[interval as usize];
        let caller_reading = caller.and_then(|caller| self.last_thread_readings.get(&caller));
        let caller_delay = caller_reading.map_or(0, |reading| reading.saturating_sub(call_start));
        self.delay = self.delay.max(self.last_reading.saturating_sub(interval.start)).max(caller_delay);
        model.clocks.advance_to(interval.end.unwrap_or(interval.start).saturating_add(self.delay));
    }
}
