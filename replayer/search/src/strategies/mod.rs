//! The policies, and the mixes of them that `auto` runs.

mod auto;
mod delay;
mod dpor;
mod follow_up;
mod hapset;
mod novelty;
mod pct;
mod postponing;
mod random;
mod script;
mod selective;
mod states;

pub use auto::{Deepening, Portfolio};
pub use dpor::Dpor;
pub use follow_up::FollowUp;
pub use hapset::Hapset;
pub use novelty::Novelty;
pub use pct::Pct;
pub use postponing::Postponing;
pub use random::Random;
pub use script::Script;
pub use states::States;

/// One of several searches that divide the same work without talking to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub index: u32,
    pub count: u32,
}

impl Share {
    pub const WHOLE: Share = Share { index: 0, count: 1 };
}
