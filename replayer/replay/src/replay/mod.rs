//! Exact replay of one stream, a step at a time, so that a caller can watch or stop it anywhere.

mod advance;
mod apply;
mod course;
mod forks;
mod start;

use std::ops::Range;

use racewit_detector::Moment;
use racewit_format::{Addr, Answer, Event, Segment, StreamId, ThreadId};
use racewit_guest::{Call, Guest, Notice, Stop};
use racewit_kernel::KernelModel;
use racewit_symbols::AddressSpace;

use crate::trace_files::Library;
pub use course::{Course, Insertions};
pub use forks::Forks;
pub use start::{Bookmark, Landmark};

#[derive(Debug)]
pub enum Step {
    Ran(Stop),
    /// The turn has passed from this thread to the current one.
    Switched(ThreadId),
    Answered(Call, Answer),
    /// A signal from outside has arrived for this thread.
    Signalled(ThreadId),
    TimedOut(ThreadId),
    Marked(ThreadId),
    /// A weak memory model has changed these bytes.
    Stored(Range<Addr>),
    /// The current thread is about to fork this stream.
    Forking(StreamId),
    /// Nothing that an observer needs.
    Passed,
    Ended,
}

pub struct Replay<'l> {
    pub library: &'l Library,
    pub guest: Guest,
    pub space: AddressSpace,
    pub world: KernelModel,
    pub stream: StreamId,
    pub program: String,
    pub current: ThreadId,
    /// What the model did in the last step.
    pub notices: Vec<Notice>,
    /// The segment that it was asked to start at, and whether it started at any snapshot.
    pub segment: Option<Segment>,
    pub restored: bool,
    /// The snapshots that it has passed.
    pub landmarks: Vec<Landmark>,
    /// What the last excerpt lacks, until someone takes it.
    pub withheld: Option<Vec<Range<Addr>>>,
    /// Whether it has started at an excerpt.
    excerpted: bool,
    follows_world: bool,
    steered_from: u64,
    events: Course<'l>,
    /// The event being worked towards.
    next: Option<Event>,
    turn: u64,
    time: u64,
}

impl<'l> Replay<'l> {
    /// Marks the events from `index` on as steered rather than recorded.
    pub fn steer_from(&mut self, index: u64) {
        self.steered_from = index;
    }

    /// Leaves the recording as `insertions` say. None of them may lie in the past.
    pub fn branch(&mut self, insertions: &Insertions) {
        self.world.detach_call_log();
        self.events.branch(insertions, self.next.take());
    }

    pub fn steered_from(&self) -> u64 {
        self.steered_from
    }

    /// Stops keeping up [`Replay::world`], which reads what the guest sends.
    pub fn forget_world(&mut self) {
        self.follows_world = false;
        self.world.detach_call_log();
    }

    /// Calls `look` with a living thread's registers in the machine.
    pub fn as_thread<T>(&mut self, thread: ThreadId, look: impl FnOnce(&mut Guest) -> T) -> T {
        self.guest.switch_to(thread);
        let seen = look(&mut self.guest);
        if self.guest.process.thread(self.current).is_some() {
            self.guest.switch_to(self.current);
        }
        seen
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment { turn: self.turn, position: self.guest.cpu(self.current).position(), time: self.time }
    }

    /// How many events have taken effect.
    pub fn done(&self) -> u64 {
        self.events.consumed() - u64::from(self.next.is_some())
    }

    /// How much of the stream has been replayed, from 0 to 1, by the size of its events.
    pub fn fraction(&self) -> f64 {
        self.events.recorded.fraction()
    }

    /// Whether the current thread's call is answered before anything else happens.
    pub fn answer_is_next(&self) -> bool {
        matches!(self.next, Some(Event::Answer(_)))
    }

    pub fn is_threaded(&self) -> bool {
        self.guest.process.threads().len() > 1 && !self.in_ancestor()
    }

    pub fn in_ancestor(&self) -> bool {
        self.events.recorded.in_ancestor()
    }

    /// The events that have not taken effect, as far as they are sound.
    pub fn remaining(&self) -> impl Iterator<Item = Event> + use<'l> {
        let mut events = self.events.clone();
        self.next.clone().into_iter().chain(std::iter::from_fn(move || events.read().ok().flatten()))
    }
}
