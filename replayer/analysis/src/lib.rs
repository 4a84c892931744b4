//! The analyses of a trace: race detection, confirmation, schedule exploration, determinism checking and
//! invariant inference.

pub mod confirm;
pub mod context;
pub mod detect;
pub mod determinism;
pub mod executor;
pub mod explore;
pub mod invariants;
mod race;
