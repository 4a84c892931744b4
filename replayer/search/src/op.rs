//! What an actor is about to do.

use racewit_format::Addr;
use smallvec::SmallVec;

/// A thread, or a thread's store buffer. Its number is the same in every execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Actor(pub u32);

impl Actor {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A place in the program. The driver numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub actor: Actor,
    pub variant: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    pub start: Addr,
    pub length: u64,
    pub writes: bool,
}

impl Touch {
    pub fn read(start: Addr, length: u64) -> Touch {
        Touch { start, length, writes: false }
    }

    pub fn write(start: Addr, length: u64) -> Touch {
        Touch { start, length, writes: true }
    }

    pub fn end(self) -> Addr {
        Addr(self.start.0.saturating_add(self.length))
    }

    pub fn conflicts(self, other: Touch) -> bool {
        (self.writes || other.writes) && self.start < other.end() && other.start < self.end()
    }
}

/// Says from the first word of an object, such as a lock, whether an op on it can go ahead. Every op on
/// such an object must write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    AllClear(u32),
    Positive,
}

impl Gate {
    pub fn admits(self, word: u32) -> bool {
        match self {
            Gate::AllClear(bits) => word & bits == 0,
            Gate::Positive => word as i32 > 0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nature {
    #[default]
    Plain,
    /// The actor invites the others to run.
    Yield,
    /// It may have to wait for another actor.
    Wait,
    /// A store enters the actor's buffer.
    Buffer,
    /// The actor is a store buffer, and its oldest store reaches memory.
    Flush,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Op {
    pub site: SiteId,
    /// The first is the op's object.
    pub touches: SmallVec<[Touch; 2]>,
    pub gate: Option<Gate>,
    pub nature: Nature,
}

impl Op {
    pub fn object(&self) -> Option<Addr> {
        self.touches.first().map(|touch| touch.start)
    }

    pub fn conflicts(&self, other: &Op) -> bool {
        self.touches.iter().any(|own| other.touches.iter().any(|theirs| own.conflicts(*theirs)))
    }
}
