//! The claim in a witness, in version 1 of the trace format.
//!
//! These types are used only for serialisation, and their JSON names must never change. A new field needs
//! `#[serde(default, skip_serializing_if = ...)]`, so that older witnesses stay readable. A change of the live types
//! belongs in `conversion.rs`. The types of `racewit_findings` are those of the JSON report, which is versioned too.

use std::ops::Range;

use racewit_findings::{Consequence, Evidence, Finding};
use racewit_format::{Addr, StreamId, ThreadId};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct WitnessMetadata {
    pub claim: Claim,
    #[serde(rename = "steered_from")]
    pub first_inserted_event: u64,
    pub report: Option<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assumptions: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Claim {
    Race(Box<RaceClaim>),
    Crash,
    Deadlock,
    Freed(FreedClaim),
    Panic,
    Result(Box<ResultClaim>),
}

#[derive(Serialize, Deserialize)]
pub struct RaceClaim {
    #[serde(rename = "sides")]
    pub accesses: [(ThreadId, Site); 2],
    #[serde(rename = "lookout")]
    pub memory: Memory,
    pub stack_of: Option<ThreadId>,
    pub evidence: Evidence,
    pub reason: Option<String>,
    pub ordered_by: Option<SyncObject>,
    pub explored: bool,
    #[serde(rename = "precedents")]
    pub recorded_accesses: Vec<RecordedAccess>,
    pub assumed_timeouts: Vec<ThreadId>,
    #[serde(rename = "steered_from")]
    pub first_inserted_event: u64,
    pub consequences: Vec<Consequence>,
}

#[derive(Serialize, Deserialize)]
pub struct FreedClaim {
    pub thread: ThreadId,
    pub site: Site,
    #[serde(rename = "lookout")]
    pub memory: Memory,
}

#[derive(Serialize, Deserialize)]
pub struct Memory {
    pub bytes: Range<Addr>,
    pub block: Option<Range<Addr>>,
}

#[derive(Serialize, Deserialize)]
pub struct RecordedAccess {
    #[serde(rename = "side")]
    pub access_index: usize,
    pub thread: ThreadId,
    pub locks: Vec<(Addr, bool)>,
}

#[derive(Serialize, Deserialize)]
pub enum SyncObject {
    Lock(Addr),
    Readers(Addr),
    Condition(Addr),
    Semaphore(Addr),
    Barrier(Addr, bool),
    Memory(Addr),
    Relaxed(Addr),
    Wakeup(ThreadId),
    Kernel(u64),
    Lifetime,
}

#[derive(Serialize, Deserialize)]
pub struct Site {
    pub pc: Addr,
    pub action: Action,
    pub writes: bool,
    #[serde(rename = "author")]
    pub origin: AccessOrigin,
    pub caller: Option<Addr>,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    Instruction { locked: bool },
    Hook(Interceptor),
    Send,
    Receive,
    Descriptor,
}

#[derive(Serialize, Deserialize)]
pub enum AccessOrigin {
    User,
    Called,
    Runtime,
    SyncLibrary,
}

#[derive(Serialize, Deserialize)]
pub enum Interceptor {
    Lock {
        shared: bool,
    },
    Unlock,
    RustLock {
        shared: bool,
        tries: bool,
    },
    Wait,
    Signal,
    Post,
    #[serde(rename = "Take")]
    SemaphoreWait,
    BarrierInit,
    Barrier,
    Reset,
    Create,
    Join,
    Allocate(SizeArgument),
    AllocateInto,
    Reallocate,
    Free,
    UsableSize,
    #[serde(rename = "Housekeeping")]
    AllocatorInternal,
    #[serde(rename = "Text")]
    StringFunction(StringFunction),
    #[serde(rename = "Mark")]
    InstrumentedAtomic(AtomicStub),
}

#[derive(Serialize, Deserialize)]
pub enum SizeArgument {
    First,
    Second,
    Product,
}

#[derive(Serialize, Deserialize)]
pub enum StringFunction {
    Copy,
    Set,
    SetWide,
    Compare { bounded: bool, string: bool, folds_case: bool },
    Find { bounded: bool, string: bool },
    Scan { bounded: bool },
    ScanBoth,
    ScanBlock,
    Span { accepts: bool },
    CopyString { bounded: bool, appends: bool },
    Wide { both: bool, copies: bool },
}

#[derive(Serialize, Deserialize)]
pub struct AtomicStub {
    pub operation: AtomicOperation,
    pub size: u8,
    pub order: u8,
    pub by_reference: bool,
}

#[derive(Serialize, Deserialize)]
pub enum AtomicOperation {
    Load,
    Store,
    Update,
    CompareExchange,
    Fence,
}

#[derive(Serialize, Deserialize)]
pub struct ResultClaim {
    pub difference: Difference,
    #[serde(rename = "side")]
    pub execution_index: usize,
    pub traces: Option<[String; 2]>,
    #[serde(rename = "parting")]
    pub divergence: DivergencePoint,
}

#[derive(Serialize, Deserialize)]
pub struct Difference {
    pub subject: String,
    pub variable: Option<String>,
    pub detail: String,
    pub values: [String; 2],
    #[serde(rename = "signs")]
    pub evidence: [OutputEvidence; 2],
}

#[derive(Serialize, Deserialize)]
pub enum OutputEvidence {
    Bytes(OutputLocation, Vec<u8>),
    End(Outcome),
}

#[derive(Serialize, Deserialize)]
pub struct OutputLocation {
    pub thread: ThreadId,
    pub position: Position,
    pub checksum: u32,
    pub in_call: bool,
    pub address: Addr,
}

#[derive(Serialize, Deserialize)]
pub struct Position {
    #[serde(rename = "count")]
    pub branch_count: u64,
    pub pc: Addr,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Exited(u8),
    Killed(u8),
    Crashed(u8),
    Deadlocked,
    Exec(StreamId),
    Failed(String),
    Shown,
    /// Only a recording ends in this way, so no claim holds it.
    TimedOut,
}

#[derive(Serialize, Deserialize)]
pub enum DivergencePoint {
    At { event: u64, next: [ThreadId; 2] },
    Stale { event: u64 },
    OneRun,
    TwoTraces,
}
