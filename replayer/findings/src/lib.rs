//! The report as a plain value. Its serde form is the JSON that `--format json` prints, and every
//! other format is rendered from it.
//!
//! All text in it may come from the program under test, so renderers must treat it as untrusted.

mod effect;
mod known;
mod order;
mod pattern;
mod search;
mod site;
mod timeline;
mod verification;
mod words;

use serde::{Deserialize, Serialize};

pub use effect::{Compared, Consequence, Effect, Execution};
pub use known::{Known, Precedent, Recurrence};
pub use order::OrderKind;
pub use pattern::{Pardons, Pattern};
pub use search::{Coverage, Search};
pub use site::{Excerpt, Site, Spot, without_arguments};
pub use timeline::{Act, Event, Timeline};
pub use verification::{Fate, MIN_FIX_RECORDINGS, Reach, SiteReach, Standing, Verification};
pub use words::{file_name, list};

/// The `version` of the JSON. It changes only when a field changes its meaning or goes away.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub findings: Vec<Finding>,
    pub stats: Stats,
    /// Why part of the run went unchecked: the trace is cut short or damaged, or time ran out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    /// How the recorded program ended, if the trace says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramEnd>,
    /// Lines of the suppression file that matched nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused_suppressions: Vec<String>,
    /// What `verify` concludes. The findings are then only those that are the witness's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
}

impl Default for Report {
    fn default() -> Report {
        Report {
            version: VERSION,
            findings: Vec::new(),
            stats: Stats { complete: true, ..Stats::default() },
            gaps: Vec::new(),
            program: None,
            unused_suppressions: Vec::new(),
            verification: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProgramEnd {
    Status(i32),
    /// Killed by the signal of this name, such as `SIGSEGV`.
    Signal(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// Schedules run to their end.
    pub executions: u64,
    /// Schedules in which a thread needed an input that was never recorded.
    pub abandoned: u64,
    /// No candidate of `confirm` is undecided, or the search of `explore` ended by itself and abandoned nothing.
    pub complete: bool,
    /// Process images checked: one for each start, fork and exec.
    pub processes: u64,
    pub threads: u64,
    /// Memory accesses checked.
    pub accesses: u64,
    /// Lock, semaphore, barrier and atomic operations seen.
    pub sync_operations: u64,
    /// Pairs of sites set aside because both accesses are atomic.
    pub atomic_pairs: u64,
    /// Pairs of sites set aside because both are a runtime library's own business.
    pub library_pairs: u64,
    /// How much of the run's oldest events `--max-size` dropped from the trace, so that they went unchecked.
    pub dropped_bytes: u64,
    /// Only `explore` and the checks that build on it have this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared: Option<Compared>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Crash,
    Deadlock,
    #[default]
    DataRace,
    Nondeterminism,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Confirmed,
    Undecided,
    /// Flagged by the lockset pass and not yet tried.
    #[default]
    Candidate,
    Ordered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// Both threads stand at the accesses.
    Adjacent,
    /// Nothing orders the accesses in the recorded run.
    Unordered,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Twelve hex digits, stable across runs, rebuilds and moved lines.
    pub id: String,
    pub kind: Kind,
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// Why the verdict is `undecided`, or the edge that makes it `ordered`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The kind of that edge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ordered_by: Option<OrderKind>,
    /// A suppression or the baseline keeps it from failing the run.
    pub suppressed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_baseline: bool,
    /// The path of the program in whose process this happened.
    pub program: String,
    /// What happened, for a crash or deadlock: `SIGSEGV at address 0x0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The memory as the source would spell it: `coder->progress_in`.
    pub variable: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    /// The two sides of a race, the thread that crashed, or every thread in a deadlock.
    pub accesses: Vec<Access>,
    /// The gravest of the consequences. Every race that `confirm` confirms has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consequences: Vec<Consequence>,
    /// The two sides of a nondeterminism, and one sentence on where their schedules part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub executions: Vec<Execution>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parting: Option<String>,
    /// One sentence on what ordered the accesses in the recorded run, or that nothing did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded_order: Option<String>,
    /// The witness's schedule, one sentence a step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedule: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    /// The witness departs from sequential consistency.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub weak_memory: bool,
    /// What the witness needs that the recording does not show, such as a timeout that expires.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assumptions: Vec<String>,
    /// The path of the witness file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<String>,
}

impl Finding {
    /// Sorts the gravest first.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.verdict, self.kind, self.effect.unwrap_or(Effect::NoneSeen))
    }
}

/// Where the memory of a race lives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Location {
    Global {
        symbol: String,
        module: String,
    },
    Heap {
        size: u64,
        offset: u64,
        thread: u32,
        allocated_at: Vec<Frame>,
    },
    Stack {
        thread: u32,
    },
    Mapping {
        address: u64,
    },
    /// No memory, but a file descriptor. Closing it counts as writing it.
    Descriptor {
        number: i32,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    #[default]
    Read,
    Write,
    /// The thread is blocked, in a deadlock.
    Wait,
    /// The thread got a fatal signal.
    Crash,
    /// The thread gives a result that another execution gives differently.
    Give,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub op: Op,
    pub size: u64,
    /// Threads are numbered in order of creation, and the main thread is 0.
    pub thread: u32,
    pub atomic: bool,
    /// The write is the freeing of the memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frees: bool,
    /// The locks that the thread holds, by name.
    pub locks: Vec<String>,
    /// What a blocked thread waits for: `the mutex savings.lock, which T2 holds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// Innermost first, inlined frames included.
    pub stack: Vec<Frame>,
    /// What the id is made from. Only a finding with a witness has it, and the excerpt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
    /// Absent for the main thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<ThreadStart>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadStart {
    /// The thread that created this one.
    pub by: u32,
    pub stack: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// The line on which the function is declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function_line: Option<u32>,
    /// The path of the executable or library, empty for generated code.
    pub module: String,
    /// The address as the module's file gives it.
    pub offset: u64,
    /// This frame was inlined into the next one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    /// The code is a runtime library's, or comes from a system header or Rust's standard library.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub system: bool,
    /// The text of the source line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// The frame to show a user first: the innermost one in their own code.
pub fn blamed(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| !frame.system).or(stack.first())
}
