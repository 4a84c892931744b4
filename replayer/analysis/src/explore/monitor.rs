//! Lets a check watch the executions of a search.

use std::ops::{ControlFlow, Range};

use racewit_format::{Addr, Answer, Event, Outcome, StreamId, ThreadId};
use racewit_guest::{Call, Guest};
use racewit_replay::replay::Replay;
use racewit_search::Strategy;
use racewit_symbols::AddressSpace;
use racewit_witness::witness::{Claim, Proof};

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// The process exited, crashed or deadlocked.
    Ended(Outcome),
    /// A thread needed an input that was never recorded, or spun with nobody left to release it.
    Abandoned,
    /// It reached the end of the stretch that is searched.
    Cut,
    /// It came to a state that was visited before.
    Known,
}

pub struct Execution<'a> {
    pub ending: Ending,
    /// The guest stands at the end, or some way past a crash.
    pub replay: &'a Replay<'a>,
    /// What replays it from the cut.
    pub events: &'a [Event],
    /// The threads whose timeouts fired here and did not in the recording.
    pub assumed_timeouts: &'a [ThreadId],
}

impl Execution<'_> {
    pub fn proof(&self, claim: Claim) -> Proof {
        let Replay { stream, segment, .. } = *self.replay;
        Proof::new(stream, segment, vec![(self.replay.done(), self.events.to_vec())], claim)
    }
}

/// It hears nothing of what an execution does after a crash.
pub trait Monitor {
    /// Whether the search is to prove the races, crashes and deadlocks that it meets.
    fn wants_findings(&self) -> bool {
        false
    }

    /// Whether two threads' writes to standard output or error are to be tried in both orders.
    fn orders_output(&self) -> bool {
        false
    }

    fn searches_process(&self, _stream: StreamId) -> bool {
        true
    }

    /// Returns the branch counts at which the windows of a long run start, unless they are to be evenly spaced.
    fn get_window_starts(&self, _stream: StreamId) -> Option<Vec<u64>> {
        None
    }

    /// Returns a strategy to use in place of the one that the options name. It is called after `stops`.
    fn create_strategy(&self, _seed: u64) -> Option<Box<dyn Strategy>> {
        None
    }

    /// Whether every stop at which `reads` adds a range is a scheduling point from the first execution on.
    fn schedules_at_stops(&self) -> bool {
        false
    }

    /// A replay starts towards a cut.
    fn replaying(&mut self, _replay: &mut Replay<'_>) {}

    /// Is told of each step of the recording on the way to a cut.
    fn recorded(&mut self, _replay: &mut Replay<'_>, _step: &racewit_replay::replay::Step) {}

    /// The code addresses at which to be told of a thread. It is asked at each cut.
    fn stops(&mut self, _replay: &Replay<'_>) -> Vec<Addr> {
        Vec::new()
    }

    /// An execution starts from the cut.
    fn begin(&mut self) {}

    /// Adds the bytes that `reached` is going to read. Other threads may get in front of that.
    fn reads(
        &mut self,
        _guest: &Guest,
        _space: &AddressSpace,
        _thread: ThreadId,
        _into: &mut Vec<Range<Addr>>,
    ) {
    }

    /// The thread, which is the machine's live one, stands at one of the stops. This may add probes of
    /// its own through `more_stops`, and must leave the guest as it is.
    fn reached(
        &mut self,
        _guest: &Guest,
        _space: &AddressSpace,
        _thread: ThreadId,
        _more_stops: &mut Vec<Addr>,
    ) {
    }

    /// The thread's call is about to get this answer.
    fn answered(&mut self, _guest: &Guest, _thread: ThreadId, _call: &Call, _answer: &Answer) {}

    /// `Break` ends the search.
    fn end(&mut self, _execution: &Execution<'_>) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// Follows `end`, and may do anything to the guest, which is then rolled back.
    fn settle(&mut self, _guest: &mut Guest) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

/// Watches nothing, and wants the findings.
pub struct Findings;

impl Monitor for Findings {
    fn wants_findings(&self) -> bool {
        true
    }
}
