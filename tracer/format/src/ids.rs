//! Names for places and moments in a guest.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// An address in the guest. Arithmetic wraps, as it does in the guest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Addr(pub u64);

impl Addr {
    pub const NULL: Addr = Addr(0);

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Rounds down to a multiple of `alignment`, a power of two.
    #[inline]
    pub fn align_down(self, alignment: u64) -> Addr {
        Addr(self.0 & !(alignment - 1))
    }

    /// Rounds up to a multiple of `alignment`, a power of two.
    #[inline]
    pub fn align_up(self, alignment: u64) -> Addr {
        (self + (alignment - 1)).align_down(alignment)
    }
}

impl Add<u64> for Addr {
    type Output = Addr;

    #[inline]
    fn add(self, bytes: u64) -> Addr {
        Addr(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for Addr {
    type Output = Addr;

    #[inline]
    fn sub(self, bytes: u64) -> Addr {
        Addr(self.0.wrapping_sub(bytes))
    }
}

impl Sub for Addr {
    type Output = u64;

    #[inline]
    fn sub(self, base: Addr) -> u64 {
        self.0.wrapping_sub(base.0)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A guest thread, numbered in order of creation. The main thread is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadId(pub u32);

impl ThreadId {
    pub const MAIN: ThreadId = ThreadId(0);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "T{}", self.0)
    }
}

/// One point in a thread's execution, whatever the instrumentation.
///
/// `count` rises at every backward or indirect transfer, so `pc` only rises while `count` stands
/// still, and the derived order is the order of execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub count: u64,
    pub pc: Addr,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} after {} transfers", self.pc, self.count)
    }
}

/// One process image: a process from its start, fork or exec to its exit or next exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

/// The contents of one file as it was at the time of recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub u64);
