//! What a worker says to its parent. It speaks in frames on standard output: a length, and a
//! [`Message`] as JSON, or output of the program's.

use std::io::{self, Read, Write};

use racewit_analysis::context::{AnalysisEvent, Progress};
use racewit_findings::{Finding, ProgramEnd, Recurrence, Stats};
use racewit_format::{Object, Role};
use racewit_machine::host;
use racewit_replay::replay::{Replay, Step};
use racewit_witness::witness::Proof;
use serde::{Deserialize, Serialize};

use crate::dump::Line;

/// Far above any real message, and a bound on what a worker can make its parent allocate.
const LARGEST_FRAME: u64 = 1 << 30;
const WITNESS_FRAME: u8 = 3;

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "each is written as soon as it is made")]
pub enum Message {
    /// What the program wrote to its standard output (1) or error (2).
    #[serde(skip)]
    Output(u8, Vec<u8>),
    /// The next bytes of a distilled witness.
    #[serde(skip)]
    Witness(Vec<u8>),
    /// The proof of this number is done with: the bytes since the last such message are its witness,
    /// unless it has failed.
    Distilled {
        proof: usize,
        failure: Option<String>,
    },
    Contents(crate::Contents),
    Reply(crate::debugging::Reply),
    /// The lines that follow are this program's.
    Process(String),
    Lines(Vec<Line>),
    Progress(Progress),
    Finding(Finding),
    /// A finding that is not to be believed until its witness has been replayed.
    Proof(Proof),
    /// Suspects for another worker to settle.
    CandidateShard(Box<crate::CandidateShard>),
    /// How far a search has got.
    Tally(Stats),
    /// How far the run got towards each finding that was asked about.
    Reached(racewit_witness::site_coverage::TraceCoverage),
    /// The process is in a cycle of lock waits and joins.
    WaitCycle,
    Recurrence(Recurrence),
    Invariants(Box<racewit_invariants::Report>),
    /// The next part of each file of an export.
    Daikon {
        decls: String,
        dtrace: String,
    },
    /// Why part of the run went unchecked.
    Gap(String),
    Done {
        stats: Stats,
        program: Option<ProgramEnd>,
    },
    /// The file cannot be used.
    Refused(String),
    /// racewit itself has failed.
    Failed(String),
}

impl Message {
    pub fn read(mut from: impl Read) -> io::Result<Option<Message>> {
        let mut header = [0; 5];
        match from.read_exact(&mut header) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            result => result?,
        }
        let [kind, length @ ..] = header;
        let mut body = Vec::new();
        from.take(u64::from(u32::from_le_bytes(length)).min(LARGEST_FRAME)).read_to_end(&mut body)?;
        Ok(Some(match kind {
            0 => serde_json::from_slice(&body)?,
            WITNESS_FRAME => Message::Witness(body),
            descriptor => Message::Output(descriptor, body),
        }))
    }

    pub(crate) fn send(&self) {
        if self.write(io::stdout().lock()).is_err() {
            // The parent is gone.
            host::exit(1);
        }
    }

    fn write(&self, mut to: impl Write) -> io::Result<()> {
        let (kind, body) = match self {
            Message::Output(descriptor, bytes) => (*descriptor, bytes),
            Message::Witness(bytes) => (WITNESS_FRAME, bytes),
            _ => (0, &serde_json::to_vec(self)?),
        };
        to.write_all(&[&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat())?;
        to.flush()
    }
}

impl From<AnalysisEvent> for Message {
    fn from(event: AnalysisEvent) -> Message {
        match event {
            AnalysisEvent::Progress(progress) => Message::Progress(progress),
            AnalysisEvent::Finding(finding) => Message::Finding(*finding),
            AnalysisEvent::Proof(proof) => Message::Proof(proof),
            AnalysisEvent::CandidateShard(docket) => Message::CandidateShard(docket),
            AnalysisEvent::Tally(stats) => Message::Tally(stats),
            AnalysisEvent::Recurrence(recurrence) => Message::Recurrence(recurrence),
            AnalysisEvent::Invariants(report) => Message::Invariants(report),
            AnalysisEvent::Daikon { decls, dtrace } => Message::Daikon { decls, dtrace },
            AnalysisEvent::Gap(reason) => Message::Gap(reason),
        }
    }
}

/// Sends what `step` has written to the program's standard output or error, if anything.
pub(crate) fn send_program_output(replay: &Replay<'_>, step: &Step) {
    if let Step::Answered(call, answer) = step
        && let (Role::Output, Object::Standard(descriptor @ (1 | 2)), 1..) =
            (answer.role, answer.object, answer.result)
    {
        let bytes = racewit_kernel::sent_bytes(call, replay.guest.memory(), answer.result as usize);
        Message::Output(descriptor, bytes).send();
    }
}

/// Sends the bytes written to it as [`Message::Witness`].
#[derive(Clone, Copy)]
pub(crate) struct WitnessWriter;

impl Write for WitnessWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Message::Witness(bytes.to_vec()).send();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
