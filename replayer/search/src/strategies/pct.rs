//! Probabilistic concurrency testing (Burckhardt et al., 2010): the actor with the highest of some random
//! priorities runs, and at a few random steps it drops to the lowest. So does one that yields.

use fastrand::Rng;

use super::random::any_variant;
use crate::{Actor, Nature, Order, StepId, Strategy, Turn};

pub struct Pct {
    rng: Rng,
    /// The number of orderings that a bug may need, which is one more than the drops.
    depths: std::ops::RangeInclusive<u32>,
    /// The length of the last execution, over which the drops are spread.
    length: usize,
    drops: Vec<StepId>,
    priorities: Vec<i64>,
    lowest: i64,
}

impl Pct {
    pub fn new(seed: u64, depths: std::ops::RangeInclusive<u32>) -> Pct {
        Pct {
            rng: Rng::with_seed(seed),
            depths,
            length: 0,
            drops: Vec::new(),
            priorities: Vec::new(),
            lowest: 0,
        }
    }
}

impl Strategy for Pct {
    fn begin(&mut self) -> bool {
        let depth = self.rng.u32(self.depths.clone());
        self.drops = (1..depth).map(|_| self.rng.usize(..=self.length)).collect();
        self.priorities.clear();
        true
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        while self.priorities.len() <= turn.offers.last()?.actor.index() {
            self.priorities.push(self.rng.i64(1..));
        }
        let offer = turn.offers.iter().max_by_key(|offer| self.priorities[offer.actor.index()])?;
        let step = turn.order.steps.len();
        let overdue = step > 2 * self.length && turn.calm() != offer.actor && self.rng.u8(..) == 0;
        if offer.op.nature == Nature::Yield || self.drops.contains(&step) || overdue {
            self.lowest -= 1;
            self.priorities[offer.actor.index()] = self.lowest;
        }
        Some(offer.actor)
    }

    fn variant(&mut self, _step: StepId, count: u32) -> u32 {
        any_variant(&mut self.rng, count)
    }

    fn end(&mut self, order: &Order) {
        self.length = order.steps.len();
    }
}
