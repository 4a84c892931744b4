//! What the analyses are told.

use std::ops::Range;

use racewit_format::{Addr, Position, ThreadId};
use serde::{Deserialize, Serialize};

/// A place in the code that accesses memory in one way. The caller numbers them, below [`crate::MAX_SITE_COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessKind {
    pub site: SiteId,
    pub reads: bool,
    pub writes: bool,
    /// Known to be atomic from the instruction alone.
    pub atomic: bool,
}

/// A point in a run. The derived order is the order of execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    /// How many thread switches came before.
    pub turn: u64,
    /// Where the thread whose turn it is stands.
    pub position: Position,
    /// The transfers of all threads so far.
    pub time: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lock {
    pub address: Addr,
    /// Held for reading, beside other readers.
    pub shared: bool,
}

/// Something through which one thread's past can come before another's future.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Link {
    Lock(Addr),
    /// The readers of a lock, whom only a writer follows.
    Readers(Addr),
    Condition(Addr),
    Semaphore(Addr),
    /// With the parity of its round.
    Barrier(Addr, bool),
    /// A read saw another thread's write here.
    Memory(Addr),
    /// A marked read saw another thread's marked write here, with orders that do not synchronise.
    /// Only the processor orders through this; the language does not.
    Relaxed(Addr),
    /// A futex wake or a signal for this thread.
    Wakeup(ThreadId),
    /// A kernel object, by a number of the caller's.
    Kernel(u64),
    /// The start or the join of a thread.
    Lifetime,
}

/// A piece of memory with a lifetime of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub range: Range<Addr>,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// Allocated by the user's code.
    User,
    /// Allocated by a runtime library for itself.
    Runtime,
    Stack(ThreadId),
}

/// The memory order of an atomic operation or a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ordering {
    pub acquires: bool,
    pub releases: bool,
}

/// Everything that the current thread does, other than access memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sync {
    /// `asked` is when the thread began to take the lock.
    Lock {
        lock: Lock,
        asked: Moment,
    },
    Unlock(Addr),
    Release(Link),
    Acquire(Link),
    /// An atomic access whose memory order is known.
    Marked {
        kind: AccessKind,
        bytes: Range<Addr>,
        ordering: Ordering,
    },
    Fence(Ordering),
    Spawn(ThreadId),
    Exit(ThreadId),
    Join(ThreadId),
    /// The thread can no longer be joined.
    Detach(ThreadId),
    Allocate(Block),
    /// The block that starts here is larger than was asked for.
    Extend(Range<Addr>),
    /// Freeing a block counts as writing it, at this site.
    Free(Addr, SiteId),
    /// The memory is new, or gone.
    Renew(Range<Addr>),
}
