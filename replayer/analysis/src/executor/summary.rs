//! What one replay of a recording tells the schedulers about the whole of it.

use racewit_detector::Moment;
use racewit_format::{Position, Role, StreamId, ThreadId};
use racewit_guest::Stop;
use racewit_replay::Error;
use racewit_replay::replay::{Landmark, Replay, Step};
use racewit_replay::trace_files::Library;
use rustc_hash::FxHashMap;

use super::timeouts::RecordedTimeouts;

/// One time slice of the recording, in which only `thread` ran.
#[derive(Clone, Copy, Debug)]
pub struct TimeSlice {
    pub thread: ThreadId,
    /// The branch count of all threads at its start.
    pub start_time: u64,
    /// The branch count of `thread` at its start and at its end.
    pub start_count: u64,
    pub end_count: u64,
    /// How often `thread` has yielded, read a clock, timed out or got no data, from its start to the end of this slice.
    pub yield_count: u64,
}

#[derive(Default)]
pub struct RecordingSummary {
    /// The branch count of all threads.
    pub branch_count: u64,
    /// The first moment at which the process had a second thread of its own.
    pub first_spawn: Option<Moment>,
    /// The snapshots at which a replay can start.
    pub seek_points: Vec<Landmark>,
    pub timeouts: RecordedTimeouts,
    /// The `Moment::turn` of the first element of `slices`.
    first_slice_index: u64,
    slices: Vec<TimeSlice>,
    /// For each thread, the indices of its elements in `slices`.
    slices_by_thread: FxHashMap<ThreadId, Vec<u32>>,
    yield_counts: FxHashMap<ThreadId, u64>,
}

impl RecordingSummary {
    /// Replays `stream` for its summary. A damaged stream is summarised as far as it goes.
    pub fn from_stream(library: &Library, stream: StreamId) -> Result<Self, Error> {
        let mut replay = Replay::new(library, stream)?;
        let mut summary = RecordingSummary::new(&replay);
        loop {
            match replay.step() {
                // The report has a gap for the damage.
                Ok(Step::Ended) | Err(Error::Trace(_)) => break,
                step => summary.observe_step(&replay, &step?),
            }
        }
        summary.finish(&mut replay);
        Ok(summary)
    }

    /// Starts a summary at the present state of `replay`.
    pub fn new(replay: &Replay<'_>) -> Self {
        let mut summary = RecordingSummary { first_slice_index: replay.now().turn, ..Default::default() };
        summary.begin_slice(replay.current, replay.now());
        summary
    }

    /// Takes in the step that `replay` has just made. Steps that end at a probe may be left out.
    pub fn observe_step(&mut self, replay: &Replay<'_>, step: &Step) {
        self.timeouts.observe_step(replay, step);
        match step {
            Step::Switched(_) => self.begin_slice(replay.current, replay.now()),
            Step::Ran(Stop::Yielded) => *self.yield_counts.entry(replay.current).or_default() += 1,
            Step::TimedOut(thread) => *self.yield_counts.entry(*thread).or_default() += 1,
            Step::Answered(_, answer) if answer.result <= 0 || answer.role == Role::Clock => {
                *self.yield_counts.entry(replay.current).or_default() += 1
            }
            _ => {}
        }
        if self.first_spawn.is_none() && replay.is_threaded() {
            self.first_spawn = Some(replay.now());
        }
    }

    /// Completes the summary once `replay` has ended.
    pub fn finish(&mut self, replay: &mut Replay<'_>) {
        self.branch_count = replay.now().time;
        self.seek_points = std::mem::take(&mut replay.landmarks);
        self.end_slice(self.branch_count);
    }

    pub(crate) fn begin_slice(&mut self, thread: ThreadId, now: Moment) {
        self.end_slice(now.time);
        let count = now.position.count;
        self.slices_by_thread.entry(thread).or_default().push(self.slices.len() as u32);
        self.slices.push(TimeSlice {
            thread,
            start_time: now.time,
            start_count: count,
            end_count: count,
            yield_count: 0,
        });
    }

    fn end_slice(&mut self, time: u64) {
        if let Some(slice) = self.slices.last_mut() {
            slice.end_count = slice.start_count + (time - slice.start_time);
            slice.yield_count = self.yield_counts.get(&slice.thread).copied().unwrap_or(0);
        }
    }

    /// Returns the slice whose `Moment::turn` is `slice_index`.
    pub fn get_slice(&self, slice_index: u64) -> Option<&TimeSlice> {
        self.slices.get(slice_index.checked_sub(self.first_slice_index)? as usize)
    }

    pub fn get_last_slice_index(&self) -> u64 {
        self.first_slice_index + self.get_slice_count() - 1
    }

    pub fn get_slice_count(&self) -> u64 {
        self.slices.len() as u64
    }

    fn get_thread_slices(&self, thread: ThreadId) -> &[u32] {
        self.slices_by_thread.get(&thread).map_or(&[], Vec::as_slice)
    }

    /// Returns the last slice of `thread` before `end_index`.
    pub fn find_slice_before(&self, thread: ThreadId, end_index: u64) -> Option<&TimeSlice> {
        let indices = self.get_thread_slices(thread);
        let count = indices.partition_point(|index| self.first_slice_index + u64::from(*index) < end_index);
        indices[..count].last().map(|index| &self.slices[*index as usize])
    }

    /// Returns the moment at which `thread` reached `count` branches, or its first moment if that is later. The
    /// result is not before `first_spawn`.
    pub fn find_thread_moment(&self, thread: ThreadId, count: u64) -> Moment {
        let indices = self.get_thread_slices(thread);
        let passed = indices.partition_point(|index| self.slices[*index as usize].end_count < count);
        let index = indices.get(passed).or(indices.last()).map_or(0, |index| *index as usize);
        self.make_moment(index, count)
    }

    /// Returns the moment at which all threads together reached `time` branches, or `first_spawn` if that is later.
    pub fn find_moment(&self, time: u64) -> Moment {
        let index = self.slices.partition_point(|slice| slice.start_time < time).saturating_sub(1);
        let slice = &self.slices[index];
        self.make_moment(index, slice.start_count + time.saturating_sub(slice.start_time))
    }

    fn make_moment(&self, index: usize, count: u64) -> Moment {
        let slice = &self.slices[index];
        let count = count.clamp(slice.start_count, slice.end_count);
        let moment = Moment {
            turn: self.first_slice_index + index as u64,
            position: Position { count, ..Position::default() },
            time: slice.start_time + (count - slice.start_count),
        };
        moment.max(self.first_spawn.unwrap_or_default())
    }

    /// Returns the seek points before `moment`, the nearest last.
    pub fn get_seek_points_before(&self, moment: Moment) -> &[Landmark] {
        let get_key = |moment: Moment| (moment.turn, moment.position.count);
        &self.seek_points[..self.seek_points.partition_point(|point| get_key(point.moment) < get_key(moment))]
    }
}
