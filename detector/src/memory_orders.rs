//! The order that atomics give when their memory orders are known: synchronises-with, with release
//! sequences and fences, as in RC11 (Lahav et al., 2017) and tsan11 (Lidbury and Donaldson, 2017).
//!
//! Where the standards differ it takes the side of more order: a relaxed store continues a release
//! sequence that its own thread has a part in, as it did before C++20. A write that has no mark counts
//! as a release, and a read that has none as an acquire.

use racewit_format::Addr;
use rustc_hash::FxHashMap;

use crate::clock::{Slot, Timestamp, VectorClock};
use crate::edges::{DynamicEdge, EdgeClocks, SyncSite};
use crate::threads::Thread;
use crate::{AccessKind, Link, Ordering, SiteId};

/// A thread's part in the order.
#[derive(Clone, Default)]
pub struct Fences {
    /// What it knew at its last release fence, which its relaxed writes pass on.
    released: VectorClock,
    /// What its relaxed reads were offered, which its next acquire fence takes, and the last of them.
    offered: VectorClock,
    offered_at: Addr,
    /// The object of its last marked read, which clang reads again without a mark, to no purpose.
    pub last_marked_read: Addr,
}

/// What an acquiring read of one object would learn now.
#[derive(Default)]
struct Sequence {
    clock: VectorClock,
    /// The threads whose releases it holds.
    heads: Vec<Slot>,
    /// The site of its last write.
    site: SyncSite,
}

#[derive(Default)]
pub struct ReleaseSequences {
    sequences: FxHashMap<Addr, Sequence>,
    /// The clocks of the marked writes that were read without acquiring them.
    relaxed_edges: EdgeClocks,
}

impl ReleaseSequences {
    /// Returns whether the read has advanced the thread's clock.
    pub fn apply_read(&self, thread: &mut Thread, site: SiteId, address: Addr, ordering: Ordering) -> bool {
        thread.fences.last_marked_read = address;
        if ordering.acquires {
            return self.acquire_sequence(thread, site, address);
        }
        if self.sequences.get(&address).is_some_and(|sequence| thread.fences.offered.join(&sequence.clock)) {
            thread.fences.offered_at = address;
        }
        false
    }

    pub fn acquire_sequence(&self, thread: &mut Thread, site: SiteId, address: Addr) -> bool {
        self.sequences.get(&address).is_some_and(|sequence| {
            let edge = DynamicEdge::new(Link::Memory(address), sequence.site, SyncSite::Access(site));
            thread.acquire_clock(&sequence.clock, None, edge)
        })
    }

    /// An update continues the object's release sequence, and any other write ends it.
    pub fn apply_write(&mut self, thread: &Thread, kind: AccessKind, address: Addr, ordering: Ordering) {
        let (sequence, is_update) = (self.sequences.entry(address).or_default(), kind.reads);
        let is_head = sequence.heads.contains(&thread.now.slot);
        if !is_update && (ordering.releases || !is_head) {
            *sequence = Sequence::default();
        }
        sequence.site = SyncSite::Access(kind.site);
        if ordering.releases {
            sequence.clock.join(&thread.clock);
            sequence.clock.raise(thread.now);
            sequence.heads.extend((!is_update || !is_head).then_some(thread.now.slot));
        } else {
            sequence.clock.join(&thread.fences.released);
        }
    }

    /// Makes the release sequence at `address` begin with a write that has no mark.
    pub fn add_unmarked_write(&mut self, address: Addr, clock: &VectorClock, write: Timestamp) {
        let sequence = self.sequences.entry(address).or_default();
        sequence.clock.join(clock);
        sequence.clock.raise(write);
    }

    /// Records that the marked write at `site` was read by a thread that is not ordered after it.
    pub fn add_relaxed_edge(&mut self, address: Addr, site: SiteId, clock: &VectorClock, write: Timestamp) {
        let edge = DynamicEdge::new(Link::Relaxed(address), SyncSite::Access(site), SyncSite::Unknown);
        self.relaxed_edges.record_acquire(edge, clock, Some(write));
    }

    /// Returns an atomic that was written after `access`, and read without synchronising.
    pub fn find_relaxed_link(&self, access: Timestamp) -> Option<Link> {
        self.relaxed_edges.find_edges(access).first().map(|edge| edge.link)
    }
}

pub fn apply_fence(thread: &mut Thread, site: SyncSite, ordering: Ordering) {
    if ordering.acquires {
        let offered = std::mem::take(&mut thread.fences.offered);
        let edge = DynamicEdge::new(Link::Memory(thread.fences.offered_at), SyncSite::Unknown, site);
        thread.acquire_clock(&offered, None, edge);
    }
    if ordering.releases {
        thread.fences.released = thread.clock.clone();
        thread.fences.released.raise(thread.now);
        thread.stretch += 1;
    }
}
