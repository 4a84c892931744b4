//! Candidates: pairs of sites, each with the instances that represent its classes.

use std::ops::Range;

use racewit_format::{Addr, ThreadId};
use serde::{Deserialize, Serialize};

use crate::{Block, Edge, Link, Lock, Moment, SiteId};

/// One access of an instance. It is the thread's first at that site and address from `after` on,
/// or a later one in the same turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub site: SiteId,
    pub thread: ThreadId,
    pub after: Moment,
    /// The same for all of the thread's accesses between two of its synchronisations, atomic writes included.
    pub stretch: u64,
    pub locks: Vec<Lock>,
    /// When the thread asked for the outermost of them.
    pub locked_since: Option<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    pub first: Sighting,
    pub second: Sighting,
    /// A moment soon after the second access.
    pub seen: Moment,
    /// Bytes that both touch.
    pub bytes: Range<Addr>,
    pub block: Option<Block>,
    /// The edges that ordered the two in this run, with those other than lock hand-overs first.
    pub edges: Vec<Edge>,
    /// The link of the first edge.
    pub ordered_by: Option<Link>,
    /// If nothing did: a [`Link::Relaxed`] through which the processor may have.
    pub relaxed: Option<Link>,
}

impl Instance {
    /// Two threads that stand at their accesses, with no recorded past.
    pub fn between(threads: [ThreadId; 2], bytes: Range<Addr>, block: Option<Block>) -> Instance {
        let seen = Moment::default();
        let [first, second] = threads.map(|thread| Sighting {
            site: SiteId(0),
            thread,
            after: seen,
            stretch: 0,
            locks: Vec::new(),
            locked_since: None,
        });
        Instance { first, second, seen, bytes, block, edges: Vec::new(), ordered_by: None, relaxed: None }
    }
    /// The transfers that lie between the two accesses, at most.
    pub fn distance(&self) -> u64 {
        self.seen.time - self.first.after.time
    }
}

/// The instances in which one site came first and another second.
#[derive(Clone, Default)]
pub struct Candidate {
    pub(crate) instances: Vec<Instance>,
}

impl Candidate {
    /// Returns unordered instances first, then those that only lock hand-overs order, each by distance.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter()
    }
}
