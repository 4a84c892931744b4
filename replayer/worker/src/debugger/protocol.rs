//! What a debugger asks of a worker, and what it is told. gdb's own protocol lets a target run commands
//! and write files, so only the parent speaks it.

use std::ops::Range;

use racewit_format::{Addr, FileId, ThreadId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Layout,
    Registers(ThreadId),
    Read(Range<Addr>),
    Go(Order),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Layout(Layout),
    Registers(Box<Registers>),
    /// As much from the start of the range as can be read.
    Bytes(Vec<u8>),
    /// The answer to [`Request::Go`], and a worker's first word.
    Halted(Halt),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    pub backwards: bool,
    /// Stop after one instruction of this thread.
    pub step: Option<ThreadId>,
    /// Other threads go on as they did, but stop nothing.
    pub only: Option<ThreadId>,
    pub breakpoints: Vec<Addr>,
    pub watchpoints: Vec<Watchpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watchpoint {
    pub range: Range<Addr>,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    pub thread: ThreadId,
    pub cause: Cause,
    /// Every living thread, and what it is doing.
    pub threads: Vec<(ThreadId, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Stepped,
    Breakpoint,
    Watchpoint(Watchpoint),
    /// The thread stands at the first of two accesses that the witness shows apart.
    Mark,
    Interrupted,
    /// The process has died of this signal.
    Signal(u8),
    Beginning,
    End,
    /// Past the end of a witness, going on would take memory or an input that it does not hold.
    Lacking,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    pub auxiliary: Vec<u8>,
    /// The name by which the program asks for its dynamic linker.
    pub linker: Vec<u8>,
    pub modules: Vec<LoadedModule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedModule {
    pub file: FileId,
    pub bias: u64,
    /// The address of its dynamic section.
    pub dynamic: Addr,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registers {
    /// In the order of their encoding.
    pub general: [u64; 16],
    pub pc: Addr,
    pub flags: u64,
    pub fs_base: u64,
    /// As `fxsave` stores them.
    pub floating: Vec<u8>,
}
