//! Finds candidate races in the events of one run. Pure: no I/O, and nothing of how events arise.
//!
//! The test is Eraser's (Savage et al., 1997): two accesses conflict and share no lock. It departs
//! from Eraser in keeping the accesses themselves, not a state per location, so that a candidate
//! names both, and a write followed by one unlocked read is not missed. Only thread start and join,
//! which order alike in every schedule, dismiss a candidate. Every other ordering, reads-from
//! included (Mathur et al., SHB, 2018), only classifies it.
//!
//! **Guarantee.** Take any two accesses to one byte that conflict, share no lock and are not ordered by thread
//! start and join. The detector reports a pair of accesses to that byte, or to the same field or array, of which
//! the same is true, and that no other ordering edge orders than those that order the two.
//!
//! The reported pair can be of other sites, because an access is dropped once a later one *subsumes* it: every
//! access that would form such a pair with the earlier one does so with the later one too. `retention` has the
//! rules and their one bound, and `classes` selects the instances.

mod accesses;
mod cache;
mod candidates;
mod classes;
mod clock;
mod conflicts;
mod detector;
mod edges;
mod epochs;
mod event;
mod locks;
mod memory_orders;
mod objects;
mod ownership;
mod record;
mod retention;
mod shadow;
mod site_counters;
mod threads;

pub use cache::{CacheContext, Plane, ShadowCache};
pub use candidates::{Candidate, Instance, Sighting};
pub use detector::Detector;
pub use edges::Edge;
pub use event::*;
pub use locks::HeldLocks;
pub use record::MAX_SITE_COUNT;
pub use site_counters::HotSiteThresholds;
