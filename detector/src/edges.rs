//! Ordering edges: the pairs of release and acquire sites through which a thread has learnt of the others.
//!
//! Each thread keeps one vector clock per static edge, the join of all clocks that it has acquired through
//! that edge, whether or not they advanced its own clock. An edge *orders* an earlier access if its clock
//! includes that access. Only the last hop of a happens-before path is recorded.

use std::mem::{Discriminant, discriminant};

use racewit_format::Addr;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::clock::{Timestamp, VectorClock};
use crate::{Link, SiteId};

/// One way in which the second thread of an instance has learnt of the first access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Edge {
    /// The object that most recently carried the edge.
    pub link: Link,
    /// A byte of the user's call instruction, or the address of the instruction that accesses memory.
    pub release_site: Option<Addr>,
    pub acquire_site: Option<Addr>,
}

impl Edge {
    pub fn is_lock_handover(&self) -> bool {
        matches!(self.link, Link::Lock(_) | Link::Readers(_))
    }
}

/// The code that releases or acquires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum SyncSite {
    #[default]
    Unknown,
    Call(Addr),
    Access(SiteId),
}

impl From<Option<Addr>> for SyncSite {
    fn from(address: Option<Addr>) -> SyncSite {
        address.map_or(SyncSite::Unknown, SyncSite::Call)
    }
}

/// An edge without the address of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StaticEdge {
    link_kind: Discriminant<Link>,
    release_site: SyncSite,
    acquire_site: SyncSite,
    /// The edge is a reads-from relation within a critical section. It distinguishes a lock hand-over that
    /// passes data from one that passes none, and is not reported as an [`Edge`].
    is_protected: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct DynamicEdge {
    pub key: StaticEdge,
    pub link: Link,
}

impl DynamicEdge {
    pub fn new(link: Link, release_site: SyncSite, acquire_site: SyncSite) -> DynamicEdge {
        let key =
            StaticEdge { link_kind: discriminant(&link), release_site, acquire_site, is_protected: false };
        DynamicEdge { key, link }
    }

    /// The edge of all reads-from relations in a critical section whose first one is at `read_site`.
    pub fn new_protected(address: Addr, read_site: SiteId) -> DynamicEdge {
        let edge = DynamicEdge::new(Link::Memory(address), SyncSite::Unknown, SyncSite::Access(read_site));
        DynamicEdge { key: StaticEdge { is_protected: true, ..edge.key }, ..edge }
    }

    pub fn is_protected(&self) -> bool {
        self.key.is_protected
    }

    /// Returns `None` for a protected edge. `locate_site` gives the code address of an access site.
    pub fn resolve_sites(&self, locate_site: &impl Fn(SiteId) -> Addr) -> Option<Edge> {
        let [release_site, acquire_site] =
            [self.key.release_site, self.key.acquire_site].map(|site| match site {
                SyncSite::Unknown => None,
                SyncSite::Call(address) => Some(address),
                SyncSite::Access(site) => Some(locate_site(site)),
            });
        (!self.key.is_protected).then_some(Edge { link: self.link, release_site, acquire_site })
    }
}

/// What one thread has acquired through each static edge.
#[derive(Clone, Default)]
pub struct EdgeClocks(FxHashMap<StaticEdge, (Link, VectorClock)>);

impl EdgeClocks {
    /// Records that the thread has acquired `clock` and `timestamp` through `edge`.
    pub fn record_acquire(&mut self, edge: DynamicEdge, clock: &VectorClock, timestamp: Option<Timestamp>) {
        let (link, known) = self.0.entry(edge.key).or_insert_with(|| (edge.link, VectorClock::default()));
        if known.join(clock) | timestamp.is_some_and(|timestamp| known.raise(timestamp)) {
            *link = edge.link;
        }
    }

    pub fn is_ordered_by(&self, edge: &StaticEdge, access: Timestamp) -> bool {
        self.0.get(edge).is_some_and(|(_, clock)| clock.includes(access))
    }

    /// Returns all edges that order `access`.
    pub fn find_edges(&self, access: Timestamp) -> Vec<DynamicEdge> {
        let ordering = self.0.iter().filter(|(_, (_, clock))| clock.includes(access));
        ordering.map(|(&key, &(link, _))| DynamicEdge { key, link }).collect()
    }
}
