//! A witness is a trace that ends at a finding, with a claim of what it shows. Its schedule and
//! inputs are ordinary events, so replaying it needs no search and no model of the outside.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use racewit_detector::Link;
use racewit_findings::{Consequence, Evidence, Finding};
use racewit_format::{
    Addr, Ending, Error, Event, EventBuffer, Outcome, Segment, Start, StreamId, ThreadId, Trace, Writer,
};
use racewit_replay::observe::{Action, Lookout, Site};
use racewit_replay::replay::{Course, Insertions, Landmark, Replay};
use racewit_replay::trace_files::Library;
use serde::{Deserialize, Serialize};

use crate::claim::{decode_statement, encode_statement};
use crate::describe::Precedent;
use crate::output::schedule::ResultClaim;

/// What a witness says of itself. `claim/v1.rs` defines how it is stored.
#[derive(Clone, Debug)]
pub struct Statement {
    pub claim: Claim,
    /// The index of the first event that is not the recording's. From there on, a pause may lie at
    /// any instruction.
    pub steered_from: u64,
    /// The finding as the whole run showed it, if the witness holds only excerpts of that run.
    pub report: Option<Finding>,
    /// What the kernel model has assumed, one sentence each, unless `report` has that.
    pub assumptions: Vec<String>,
}

impl Statement {
    /// `None` for a trace.
    pub fn of(trace: &Trace) -> Result<Option<Statement>, Error> {
        // A recorded program has at least its name.
        let is_distilled =
            matches!(&trace.streams()[0].start, Start::Exec(launch) if launch.arguments.is_empty());
        let parse = |json: Vec<u8>| decode_statement(&json);
        let statement = trace.claim()?.map(parse).transpose();
        match statement.map_err(|_| Error::Damaged("its claim cannot be read".into()))? {
            None if trace.outcome() == Some(&Outcome::Shown) || is_distilled => {
                Err(Error::Damaged("the witness has lost its end; fetch it again, or make a new one".into()))
            }
            statement => Ok(statement),
        }
    }

    /// Ends a witness.
    pub fn write(&self, writer: &mut Writer<impl Write>) -> Result<(), Error> {
        writer.end(&Ending { outcome: Outcome::Shown, threads: 0, children: Vec::new() })?;
        Ok(writer.claim(&encode_statement(self).map_err(std::io::Error::from)?)?)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Claim {
    /// Each of two marks finds a thread at its side's access.
    Race(Box<RaceClaim>),
    /// The last event ends the process by a fault or an abort.
    Crash,
    /// After the last event, threads wait for each other.
    Deadlock,
    /// A mark finds a thread at an access to a heap block that has been freed.
    Freed(Box<FreedClaim>),
    /// A mark finds a thread at the start of a Rust panic, and the last event ends the process with [`PANICKED`].
    Panic,
    /// A mark finds a thread giving a value that another execution does not, or the process ends as it does not.
    Result(Box<ResultClaim>),
}

impl Claim {
    /// An address in the heap block that it is about, if it can be about one.
    pub fn subject(&self) -> Option<Addr> {
        match self {
            Claim::Race(race) => Some(race.bytes().start),
            Claim::Freed(freed) => freed.lookout.block.as_ref().map(|block| block.start),
            _ => None,
        }
    }

    /// The access that the thread is claimed to stand at, once it is marked.
    pub fn access_of(&self, thread: ThreadId) -> Option<(&Site, &Lookout)> {
        match self {
            Claim::Race(race) => {
                race.sides.iter().find(|side| side.0 == thread).map(|side| (&side.1, &race.lookout))
            }
            Claim::Freed(freed) => (freed.thread == thread).then_some((&freed.site, &freed.lookout)),
            _ => None,
        }
    }
}

/// The status with which a Rust program ends if its main thread panics, or a test fails.
pub const PANICKED: u8 = 101;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FreedClaim {
    pub thread: ThreadId,
    pub site: Site,
    pub lookout: Lookout,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaceClaim {
    pub sides: [(ThreadId, Site); 2],
    pub lookout: Lookout,
    /// The stack that holds the bytes, if one does.
    pub stack_of: Option<ThreadId>,
    pub evidence: Evidence,
    /// Why the race is undecided all the same.
    pub reason: Option<String>,
    pub ordered_by: Option<Link>,
    /// A search found it, so nothing is known of its accesses in the recorded run.
    pub explored: bool,
    /// The two accesses in the order of the recorded run, if it made them.
    pub precedents: Vec<Precedent>,
    /// The threads whose timeouts fire here and did not in the recording.
    pub assumed_timeouts: Vec<ThreadId>,
    /// The index of the first event that is not the recording's.
    pub steered_from: u64,
    /// What other runs from the same meeting have shown, the gravest first.
    pub consequences: Vec<Consequence>,
}

impl RaceClaim {
    pub fn bytes(&self) -> &Range<Addr> {
        &self.lookout.bytes
    }
}

/// How to make a witness from a trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub stream: StreamId,
    /// The segment to start at, if not at the beginning.
    pub segment: Option<Segment>,
    pub insertions: Insertions,
    pub claim: Claim,
    /// What the kernel model has assumed, one sentence each.
    pub assumptions: Vec<String>,
    /// The id of its race, where several workers may prove the same.
    pub id: Option<String>,
    /// The index of its trace among the job's.
    pub trace: usize,
    /// The finding's other witness: of the second execution, or of the crash that a race leads to.
    pub second: Option<Box<Proof>>,
}

impl Proof {
    pub fn new(stream: StreamId, segment: Option<Segment>, insertions: Insertions, claim: Claim) -> Proof {
        Proof {
            stream,
            segment,
            insertions,
            claim,
            assumptions: Vec::new(),
            id: None,
            trace: 0,
            second: None,
        }
    }

    /// Proofs of the same origin count their events from the same place.
    pub fn origin(&self) -> (StreamId, Option<Segment>) {
        (self.stream, self.segment)
    }

    /// A replay of the recording from its origin.
    pub fn replay<'l>(&self, library: &'l Library) -> Result<Replay<'l>, racewit_replay::Error> {
        Replay::start(library, self.stream, self.segment.map(Landmark::unseen).as_ref())
    }

    fn steered_from(&self) -> u64 {
        self.insertions.first().map_or(u64::MAX, |(index, _)| *index)
    }

    /// Makes such a replay take the proof's course.
    pub fn steer(&self, replay: &mut Replay<'_>) {
        replay.branch(&self.insertions);
        replay.steer_from(self.steered_from());
    }

    /// How many recorded events can go by before anyone looks out for the claim.
    pub fn shared_past(&self) -> u64 {
        match &self.claim {
            _ if self.insertions.is_empty() => 0,
            // What a call has received, a block's freeing and a parting may all precede the steering.
            Claim::Race(race) if race.sides.iter().any(|side| side.1.action == Action::Receive) => 0,
            Claim::Freed(_) | Claim::Result(_) => 0,
            Claim::Race(_) | Claim::Crash | Claim::Deadlock | Claim::Panic => self.steered_from(),
        }
    }

    /// Writes a witness that holds the whole run to an empty file.
    pub fn write(&self, trace: &Trace, file: File) -> Result<(), Error> {
        let (launch, recorded) = trace.events(self.stream, self.segment)?;
        let mut writer = Writer::create(file)?;
        writer.start(self.stream, &Start::Exec(Box::new(launch.clone())))?;
        let companions = trace.files().filter(|(_, info)| info.companion).map(|(id, _)| id);
        companions
            .chain([launch.executable])
            .chain(launch.interpreter)
            .try_for_each(|id| writer.copy_file(trace, id))?;

        let (mut course, mut buffer) = (Course::new(recorded, 0), EventBuffer::default());
        course.branch(&self.insertions, None);
        while let Some(event) = course.read()? {
            let files = match &event {
                Event::Answer(answer) => answer.file.as_slice(),
                Event::Snapshot { files, .. } => files,
                _ => &[],
            };
            files.iter().try_for_each(|id| writer.copy_file(trace, *id))?;
            buffer.push(&event);
            if buffer.is_full() {
                writer.events(&std::mem::take(&mut buffer))?;
            }
        }
        writer.events(&buffer)?;
        Statement {
            claim: self.claim.clone(),
            steered_from: self.steered_from(),
            report: None,
            assumptions: self.assumptions.clone(),
        }
        .write(&mut writer)
    }
}
