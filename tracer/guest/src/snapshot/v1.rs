//! The state in a `Snapshot` or `Excerpt` event, in version 1 of the trace format.
//!
//! These types are used only for serialisation. postcard is positional, so the order and the types of their
//! fields and variants must never change. A change of the live types belongs in `conversion.rs`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use racewit_format::{Addr, FileId, Outcome, ThreadId};
use serde::{Deserialize, Serialize};
use serde_big_array::Array;
use zerocopy::{FromBytes, IntoBytes};

#[derive(Serialize, Deserialize)]
pub struct SnapshotState {
    pub process: Process,
    pub current_thread: ThreadId,
    pub exited_thread_cpu: Option<Cpu>,
    pub mappings: Vec<Mapping>,
}

#[derive(Serialize, Deserialize)]
pub struct Mapping {
    pub range: Range<Addr>,
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
    pub protection: u8,
    pub sharing: Sharing,
    pub backing: Option<(FileId, Addr)>,
}

#[derive(Serialize, Deserialize)]
pub enum Sharing {
    Private,
    UntilFork,
    Shared,
}

#[derive(Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub uid: u32,
    pub threads: BTreeMap<ThreadId, Thread>,
    pub runnable_threads: Vec<ThreadId>,
    pub created_thread_count: u32,
    pub signal_actions: Array<SignalAction, 64>,
    pub signal_change_count: u64,
    pub pending_signals: Vec<SignalInfo>,
    pub signalfd_signals: u64,
    pub timer_targets: BTreeMap<u32, ThreadId>,
    pub thread_timer_signals: u64,
    pub shared_memory_segments: BTreeMap<Addr, u64>,
    pub code_mappings: BTreeMap<Addr, (FileId, u64)>,
    pub futex_queues: BTreeMap<Addr, Vec<ThreadId>>,
    pub wait_count: u64,
    pub heap: Range<Addr>,
    pub stack: Range<Addr>,
    pub auxiliary_vector: Range<Addr>,
    pub outcome: Option<Outcome>,
    pub fatal_signal: Option<(ThreadId, SignalInfo)>,
}

#[derive(Serialize, Deserialize)]
pub struct Thread {
    pub cpu: Cpu,
    pub tid: u32,
    pub state: ThreadState,
    pub signal_mask: u64,
    pub saved_signal_mask: Option<u64>,
    pub pending_signals: Vec<SignalInfo>,
    pub alternate_stack: AlternateStack,
    pub restartable_call: Option<u64>,
    pub interrupted_cpus: Vec<(Addr, Cpu)>,
    pub clear_tid: Addr,
    pub robust_list: Addr,
}

#[derive(Serialize, Deserialize)]
pub struct Cpu {
    pub ymm: [[u8; 32]; 16],
    pub general: [u64; 16],
    pub flags: u64,
    pub pc: Addr,
    pub branch_count: u64,
    pub fs_base: u64,
    pub mxcsr: u32,
    pub x87: Array<u8, 160>,
    pub avx512: Option<Box<Array<u8, 2688>>>,
}

#[derive(Serialize, Deserialize)]
pub enum ThreadState {
    Runnable,
    Calling(Call),
    Waiting { reason: WaitReason, timeout: Option<Timeout>, serial: u64 },
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    System { number: u16, arguments: [u64; 6] },
    Instruction { instruction: Instruction, arguments: [u64; 2] },
}

#[derive(Serialize, Deserialize)]
pub enum Instruction {
    Cpuid,
    Timestamp,
    Random,
    SleepRemainder,
    SharedAccess,
}

#[derive(Serialize, Deserialize)]
pub enum WaitReason {
    Futex { address: Addr, bits: u32 },
    Lock { address: Addr },
    Sleep { remaining: Addr },
    Signals { set: u64, info: Addr },
}

#[derive(Serialize, Deserialize)]
pub struct Timeout {
    pub clock: i32,
    pub is_absolute: bool,
    pub time: Duration,
}

/// The kernel's `struct sigaction`.
#[derive(Serialize, Deserialize, FromBytes, IntoBytes)]
#[repr(C)]
pub struct SignalAction {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

/// `stack_t`.
#[derive(Serialize, Deserialize, FromBytes, IntoBytes)]
#[repr(C)]
pub struct AlternateStack {
    start: u64,
    flags: u64,
    size: u64,
}

/// `siginfo_t`.
#[derive(Serialize, Deserialize, FromBytes, IntoBytes)]
#[repr(C)]
pub struct SignalInfo {
    signal: i32,
    errno: i32,
    code: i32,
    padding: i32,
    fields: [u64; 14],
}
