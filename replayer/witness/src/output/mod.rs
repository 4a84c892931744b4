//! What an execution gives: its output, how it ends, and the values that its annotations assert.

mod archive;
mod blocks;
mod note;
mod outputs;
pub mod schedule;
mod value;

use racewit_format::{Addr, Answer, Outcome, Position, ThreadId};
use racewit_guest::{Call, Guest};
use serde::{Deserialize, Serialize};

pub use archive::Archive;
pub use blocks::{Assertion, Key};
pub use note::{PredicateFailure, all_note_entries, note_entries, run_predicate};
pub use value::{Encoding, Relation, Value, spell_number};

use crate::describe::signal_name;
use crate::witness::PANICKED;
use blocks::Blocks;
use outputs::Outputs;

/// The moment at which a thread gave some bytes, and where they lay.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spot {
    pub thread: ThreadId,
    pub position: Position,
    pub checksum: u32,
    /// The thread gave them to a system call, and not to an annotation.
    pub in_call: bool,
    pub address: Addr,
}

impl Spot {
    fn of(guest: &Guest, thread: ThreadId, address: Addr, in_call: bool) -> Spot {
        let cpu = guest.cpu(thread);
        Spot { thread, position: cpu.position(), checksum: cpu.checksum(), in_call, address }
    }
}

/// What a replay can check of one execution's side in a difference.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sign {
    Bytes(Spot, Vec<u8>),
    End(Outcome),
}

/// Something that two executions gave differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    /// What it is, in words that do not depend on the executions: `standard output`.
    pub subject: String,
    /// The asserted expression.
    pub variable: Option<String>,
    /// Where in it they first differ, and how: `at line 3`.
    pub detail: String,
    pub values: [String; 2],
    pub signs: [Sign; 2],
}

impl Difference {
    pub fn headline(&self) -> String {
        format!("{} differs {}", self.subject, self.detail).trim_end().into()
    }

    /// The values without any quoted text, which may echo the program's input. Of text, only a short
    /// number in which the two first differ is left.
    pub fn unquoted(&self) -> Option<[String; 2]> {
        const LONGEST_NUMBER: usize = 10;
        let [one, other] = &self.values;
        if !one.contains('"') && !other.contains('"') {
            return Some(self.values.clone());
        }
        let in_word = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
        let (at, _) = one.char_indices().zip(other.chars()).find(|((_, a), b)| a != b)?.0;
        let start = one[..at].trim_end_matches(in_word).len();
        let number = |text: &str| {
            let word = text[start..].split(|letter| !in_word(letter)).next()?.trim_end_matches('.');
            (word.len() <= LONGEST_NUMBER && word.parse::<f64>().is_ok()).then(|| word.to_owned())
        };
        Some([number(one)?, number(other)?]).filter(|[one, other]| one != other)
    }
}

#[derive(Clone, Default)]
pub struct Results {
    outputs: Outputs,
    blocks: Blocks,
    pub assertions: Vec<Assertion>,
    /// Absent if the execution was not followed to the end of the process.
    pub ending: Option<Outcome>,
}

impl Results {
    /// For an execution whose earlier results were not followed.
    pub fn midway() -> Results {
        let mut results = Results::default();
        results.outputs.is_midway = true;
        results
    }

    /// For an execution that goes on from here, and is compared only with others that do.
    pub fn sequel(&self) -> Results {
        Results { outputs: self.outputs.sequel(), blocks: self.blocks.clone(), ..Results::default() }
    }

    /// `to_peers` says that what the call sends counts even if it goes to a socket or a pipe.
    pub fn answered(
        &mut self,
        guest: &Guest,
        thread: ThreadId,
        call: &Call,
        answer: &Answer,
        to_peers: bool,
    ) {
        self.outputs.answered(guest, thread, call, answer, to_peers);
    }

    /// The thread stands at one of the [`note_entries`].
    pub fn noted(&mut self, guest: &Guest, thread: ThreadId) {
        if self.blocks.is_news(thread, guest.cpu(thread).count)
            && let Some(note) = note::read(guest, thread)
        {
            self.assertions.extend(self.blocks.follow(thread, note));
        }
    }

    /// Whether the execution has made an assertion, even one whose value was left out.
    pub fn asserts(&self) -> bool {
        !self.assertions.is_empty() || self.blocks.overflowed
    }

    /// Whether some output or value was too large to keep.
    pub fn overflowed(&self) -> bool {
        self.outputs.overflowed() || self.blocks.overflowed
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.ending, Some(Outcome::Crashed(_) | Outcome::Deadlocked))
    }

    /// Whether a Rust program has begun to report a panic.
    pub fn is_panicking(&self) -> bool {
        self.outputs
            .standard_error()
            .is_some_and(|complaints| memchr::memmem::find(complaints, b"panicked at ").is_some())
    }

    /// Where a Rust program has panicked, if it has ended by that.
    pub fn panic(&self) -> Option<String> {
        let complaints =
            self.outputs.standard_error().filter(|_| self.ending == Some(Outcome::Exited(PANICKED)))?;
        let (_, rest) = str::from_utf8(complaints).ok()?.split_once("panicked at ")?;
        Some(rest.lines().next()?.trim_end_matches(':').chars().take(200).collect())
    }

    /// The difference in how the two end, if both do.
    fn end_against(&self, other: &Results) -> Option<Difference> {
        let endings = [self.ending.clone()?, other.ending.clone()?];
        (endings[0] != endings[1]).then(|| Difference {
            subject: "the way the program ends".into(),
            variable: None,
            detail: String::new(),
            values: endings.each_ref().map(spell_ending),
            signs: endings.map(Sign::End),
        })
    }

    /// The differences in how they end and, unless annotations say what counts, in what they write. A
    /// crash or a deadlock always counts, and is all that is said of it.
    pub fn against(&self, other: &Results, is_annotated: bool) -> Vec<Difference> {
        match self.end_against(other) {
            Some(end) if self.has_failed() || other.has_failed() => vec![end],
            _ if is_annotated => Vec::new(),
            end => {
                let endings =
                    [self, other].map(|results| results.ending.as_ref().filter(|_| !results.has_failed()));
                self.outputs.against(&other.outputs, endings).into_iter().chain(end).collect()
            }
        }
    }
}

fn spell_ending(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Exited(status) => format!("exit status {status}"),
        Outcome::Killed(signal) | Outcome::Crashed(signal) => signal_name((*signal).into()),
        Outcome::Deadlocked => "deadlock".into(),
        Outcome::Exec(_) | Outcome::Failed(_) | Outcome::Shown | Outcome::TimedOut => "no end".into(),
    }
}
