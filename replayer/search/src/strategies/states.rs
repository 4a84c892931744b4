//! An explicit-state search, as Bogor's (Robby, Dwyer and Hatcliff, 2003): every op on offer is tried
//! from every state, and each state is visited once. It beats partial order reduction where many orders
//! lead to one state. States are kept as 64-bit hashes, so two can be mistaken for one.

use rustc_hash::FxHashSet;

use crate::{Actor, Choice, Covered, Nature, Order, StepId, Strategy, Turn};

/// About 600 MB.
const MOST_STATES: usize = 50_000_000;

struct Level {
    choice: Choice,
    variants: u32,
    untried: Vec<Actor>,
}

#[derive(Default)]
pub struct States {
    visited: FxHashSet<u64>,
    path: Vec<Level>,
    depth: usize,
    /// Once a known state is reached, each actor that can go on makes one more step, so that the driver
    /// compares the accesses within it with those on this path too.
    encore: Option<Vec<Actor>>,
    started: bool,
    ended: bool,
    lossy: bool,
}

impl Strategy for States {
    fn begin(&mut self) -> bool {
        (self.depth, self.encore) = (0, None);
        while let Some(level) = self.path.last_mut() {
            level.choice.variant += 1;
            if level.choice.variant < level.variants {
                return true;
            } else if let Some(actor) = level.untried.pop() {
                (level.choice, level.variants) = (Choice { actor, variant: 0 }, 1);
                return true;
            }
            self.path.pop();
        }
        self.ended = std::mem::replace(&mut self.started, true);
        !self.ended
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        if let Some(encore) = &mut self.encore {
            return std::iter::from_fn(|| encore.pop()).find(|actor| turn.is_offered(*actor));
        }
        if self.depth == self.path.len() {
            // An op that touches nothing commutes with every other.
            let local = turn
                .offers
                .iter()
                .find(|offer| offer.op.touches.is_empty() && offer.op.nature != Nature::Yield);
            self.lossy |= self.visited.len() == MOST_STATES;
            if self.lossy || local.is_none() && !self.visited.insert(turn.state?) {
                self.encore = Some(turn.offers.iter().map(|offer| offer.actor).collect());
                return self.choose(turn);
            }
            let actor = local.map_or_else(|| turn.calm(), |offer| offer.actor);
            let others = turn
                .offers
                .iter()
                .map(|offer| offer.actor)
                .filter(|other| *other != actor && local.is_none());
            self.path.push(Level {
                choice: Choice { actor, variant: 0 },
                variants: 1,
                untried: others.collect(),
            });
        }
        self.depth += 1;
        let actor = self.path[self.depth - 1].choice.actor;
        self.lossy |= !turn.is_offered(actor);
        (!self.lossy).then_some(actor)
    }

    fn variant(&mut self, _step: StepId, count: u32) -> u32 {
        let Some(level) = self.path[..self.depth].last_mut().filter(|_| self.encore.is_none()) else {
            return 0;
        };
        level.variants = count;
        level.choice.variant.min(count - 1)
    }

    fn end(&mut self, _order: &Order) {
        self.lossy |= self.depth < self.path.len();
        if self.lossy {
            self.path.clear();
        }
    }

    fn restart(&mut self) {
        *self = States::default();
    }

    fn wants_state(&self) -> bool {
        self.depth == self.path.len() && self.encore.is_none()
    }

    fn states(&self) -> u64 {
        self.visited.len() as u64
    }

    fn covered(&self) -> Covered {
        if self.ended && !self.lossy { Covered::Everything } else { Covered::Samples }
    }
}
