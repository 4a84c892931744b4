//! Partial order sampling (Yuan, Yang and Gu, 2018): each op has a random priority, drawn anew when one
//! that conflicts with it is made. Some executions also hold every actor at one or two sites for as long
//! as another can go on, which finds a bug as soon among a hundred like actors as among two.

use fastrand::Rng;

use super::random::any_variant;
use crate::{Actor, Order, SiteId, StepId, Strategy, Turn};

pub struct Delay {
    rng: Rng,
    held: Vec<SiteId>,
    /// 0 stands for one that is still to be drawn.
    priorities: Vec<u32>,
    /// The steps after which nobody is held, since the others may be waiting for just that.
    patience: usize,
}

impl Delay {
    pub fn new(seed: u64) -> Delay {
        Delay { rng: Rng::with_seed(seed), held: Vec::new(), priorities: Vec::new(), patience: 0 }
    }
}

impl Strategy for Delay {
    fn begin(&mut self) -> bool {
        self.priorities.clear();
        true
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        self.priorities.resize(self.priorities.len().max(turn.offers.last()?.actor.index() + 1), 0);
        if turn.order.steps.len() > self.patience {
            self.held.clear();
        }
        let chosen = turn.offers.iter().max_by_key(|offer| {
            let priority = &mut self.priorities[offer.actor.index()];
            if *priority == 0 {
                *priority = self.rng.u32(1..);
            }
            (!self.held.contains(&offer.op.site), *priority)
        })?;
        for offer in
            turn.offers.iter().filter(|offer| offer.actor == chosen.actor || offer.op.conflicts(chosen.op))
        {
            self.priorities[offer.actor.index()] = 0;
        }
        Some(chosen.actor)
    }

    fn variant(&mut self, _step: StepId, count: u32) -> u32 {
        any_variant(&mut self.rng, count)
    }

    fn end(&mut self, order: &Order) {
        let touching = order.steps.iter().filter(|step| !step.op.touches.is_empty());
        let mut sites: Vec<SiteId> = touching.map(|step| step.op.site).collect();
        sites.sort_unstable();
        sites.dedup();
        self.held = (0..self.rng.u8(..3)).filter_map(|_| self.rng.choice(&sites).copied()).collect();
        self.patience = order.steps.len().min(self.patience + 1000);
    }
}
