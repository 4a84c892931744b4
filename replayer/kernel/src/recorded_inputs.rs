//! The part of a recording after a branch point. The call log has the calls' order and dependencies for the
//! whole recording, so this only reads their outputs, as far as a given look-ahead.

use racewit_format::{Answer, Event, Role, ThreadId};
use rustc_hash::FxHashMap;

use crate::call_log::{EntryIndex, SharedCallLog};
use crate::clocks::parse_reading;
use crate::model::KernelModel;

/// The look-ahead ends once its outputs take this many bytes.
const MAX_OUTPUT_SIZE: usize = 256 << 20;

/// Identifies a thread's readings of one clock: the thread, `Answer::call` and `Answer::key`.
pub(crate) type ClockKey = (ThreadId, u16, u32);

#[derive(Default)]
pub struct RecordedInputs {
    pub(crate) log: SharedCallLog,
    /// The first entry of `log` after the branch point.
    pub(crate) first_entry: EntryIndex,
    /// The input indices that the look-ahead covers.
    pub(crate) input_range: std::ops::Range<u64>,
    /// Whether the recording goes on after the look-ahead.
    pub(crate) is_truncated: bool,
    /// The answers that have outputs, with their input indices, in ascending order.
    answers: Vec<(u64, Answer)>,
    /// In nanoseconds.
    pub(crate) clock_readings: FxHashMap<ClockKey, Vec<i64>>,
    /// How many of each thread's sleeps and timed waits expired.
    pub timeouts: FxHashMap<ThreadId, u32>,
    /// The time slices from the current one on: the thread, and the branch count that it reached.
    pub turns: Vec<(ThreadId, u64)>,
}

impl RecordedInputs {
    /// Reads `events` for `slice_count` time slices after the current one, which belongs to `thread`. `model`
    /// is that of the replay at the branch point.
    pub fn new(
        events: impl Iterator<Item = Event>,
        mut thread: ThreadId,
        slice_count: u64,
        model: &KernelModel,
    ) -> RecordedInputs {
        let log = SharedCallLog(model.call_log.clone().unwrap_or_default());
        let first_entry =
            log.0.borrow().entries.partition_point(|entry| entry.input_index < model.input_count);
        let mut inputs = RecordedInputs {
            log,
            first_entry: first_entry as EntryIndex,
            input_range: model.input_count..model.input_count,
            turns: vec![(thread, 0)],
            ..RecordedInputs::default()
        };
        let mut output_size = 0;
        for event in events {
            let is_after_last_slice =
                matches!(event, Event::Run { .. }) && inputs.turns.len() as u64 > slice_count;
            if is_after_last_slice || output_size > MAX_OUTPUT_SIZE {
                inputs.is_truncated = true;
                break;
            }
            match event {
                Event::Run { thread: next, .. } => {
                    thread = next;
                    inputs.turns.push((thread, 0));
                }
                Event::Pause { position, .. } => inputs.extend_slice(position.count),
                Event::End { count } => inputs.extend_slice(count),
                Event::Timeout(thread) => *inputs.timeouts.entry(thread).or_default() += 1,
                Event::Signal(_) => inputs.input_range.end += 1,
                Event::Answer(answer) => {
                    inputs.extend_slice(answer.count);
                    output_size += inputs.add_answer(thread, answer);
                    inputs.input_range.end += 1;
                }
                _ => {}
            }
        }
        inputs
    }

    fn extend_slice(&mut self, branch_count: u64) {
        self.turns.last_mut().into_iter().for_each(|slice| slice.1 = branch_count);
    }

    /// Returns the number of bytes that `answer` takes.
    fn add_answer(&mut self, thread: ThreadId, answer: Answer) -> usize {
        let output_size: usize = answer.outputs.iter().map(|output| output.len()).sum();
        if answer.role == Role::Poll && answer.result == 0 {
            *self.timeouts.entry(thread).or_default() += 1;
        }
        if answer.role == Role::Clock {
            self.clock_readings
                .entry((thread, answer.call, answer.key))
                .or_default()
                .extend(parse_reading(&answer));
            size_of::<i64>()
        } else if output_size > 0 {
            self.answers.push((self.input_range.end, answer));
            size_of::<Answer>() + output_size
        } else {
            0
        }
    }

    /// Returns the answer with `input_index`, if it has outputs and lies within the look-ahead.
    pub(crate) fn get_answer(&self, input_index: u64) -> Option<&Answer> {
        let position = self.answers.binary_search_by_key(&input_index, |(index, _)| *index).ok()?;
        Some(&self.answers[position].1)
    }
}
