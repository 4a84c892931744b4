//! A thread as the scheduler sees it.

use std::collections::VecDeque;
use std::ops::Range;

use racewit_format::{Addr, ThreadId};
use racewit_machine::Access;
use racewit_replay::instrumented_atomics::Stub;
use racewit_search::{Actor, Op, StepId};
use smallvec::SmallVec;

use super::buffers::Buffered;
use crate::explore::functions::Function;
use crate::explore::spin::{Spin, Spinning};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Status {
    /// It has exited or crashed, or is not in this execution.
    #[default]
    Gone,
    /// It stands at its op, which may have a gate.
    Ready,
    Joining(Actor),
    /// It waits in the kernel.
    Blocked,
    /// With the number of changes that shared memory had seen by then.
    Spinning(Spinning, u64),
    /// It stands at the call that ends the process, which goes last.
    Ending,
    /// It is no thread, but this one's store buffer.
    Buffer(Actor),
}

/// What making the op takes, before the thread runs on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Nothing,
    Lock,
    Free,
    Store,
    Sample,
    Mark(Stub),
    /// A call of `pthread_once` has returned.
    EndOnce,
    /// The store buffer must be empty.
    Fence,
    /// The store buffers of all threads must be empty.
    Membarrier,
    /// The wait runs out, unless it has ended.
    TimeOut,
    Call,
    Exit,
}

/// A call whose return is awaited.
#[derive(Clone, Copy)]
pub struct OpenCall {
    pub function: Function,
    pub arguments: [u64; 3],
    pub stack: Addr,
    pub return_address: Addr,
}

#[derive(Default)]
pub struct Thread {
    pub id: ThreadId,
    pub status: Status,
    pub op: Op,
    pub action: Action,
    /// What the op does to memory in the user's terms, and whether it is known to be atomic.
    pub accesses: SmallVec<[Access; 2]>,
    pub atomic: bool,
    pub last_step: Option<StepId>,
    pub last_object: Option<Addr>,
    /// Its `pthread_t`, its stack, and the number of threads that it has started.
    pub handle: u64,
    pub stack: Range<Addr>,
    pub children: u32,
    /// Other threads access its stack.
    pub stack_escapes: bool,
    pub calls: SmallVec<[OpenCall; 2]>,
    /// The last call that the user's code made.
    pub caller: Addr,
    pub held: SmallVec<[Addr; 4]>,
    /// It has written more than its own stack since it took a lock.
    pub wrote_under_lock: bool,
    /// The mutex that it takes again when its wait for a condition ends, and whether it has waited.
    pub relock: Option<(Addr, bool)>,
    /// The object whose next locked instruction the last op stands for.
    pub covered: Option<Addr>,
    pub in_output: bool,
    /// It is reporting a failure, with a backtrace or a log.
    pub failing: bool,
    pub timeouts: u32,
    /// It is in `pthread_create`, and has not started the new thread yet.
    pub is_creating_thread: bool,
    pub spin: Spin,
    /// Its stores that have not reached memory, and whether it has made any since its last fence.
    pub buffer: VecDeque<Buffered>,
    pub unfenced: bool,
    pub last_flush: Option<StepId>,
}

impl Thread {
    /// An allocator may be compiled into the user's program.
    pub fn in_allocator(&self) -> bool {
        self.calls.last().is_some_and(|call| matches!(call.function, Function::Allocator(_)))
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.status, Status::Gone | Status::Buffer(_))
    }
}
