//! A random walk: each actor that can go on is as likely as any other.

use fastrand::Rng;

use crate::{Actor, StepId, Strategy, Turn};

pub struct Random(Rng);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(Rng::with_seed(seed))
    }
}

/// Half of the time, the outcome under sequential consistency.
pub(super) fn any_variant(rng: &mut Rng, count: u32) -> u32 {
    if rng.bool() { 0 } else { rng.u32(..count) }
}

impl Strategy for Random {
    fn begin(&mut self) -> bool {
        true
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        self.0.choice(turn.offers).map(|offer| offer.actor)
    }

    fn variant(&mut self, _step: StepId, count: u32) -> u32 {
        any_variant(&mut self.0, count)
    }
}
