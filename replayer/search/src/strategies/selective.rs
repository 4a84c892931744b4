//! A selectively uniform random walk (Zhao et al., 2025): the ops on one object, or on all, are
//! interleaved uniformly, by weighting each actor with how many of them it has left. The counts come from
//! the execution before.

use fastrand::Rng;
use racewit_format::Addr;

use super::random::any_variant;
use crate::{Actor, Op, Order, StepId, Strategy, Turn};

pub struct Selective {
    rng: Rng,
    object: Option<Addr>,
    left: Vec<u32>,
    /// The actor whose op on the object is to come next.
    intended: Option<Actor>,
}

impl Selective {
    pub fn new(seed: u64) -> Selective {
        Selective { rng: Rng::with_seed(seed), object: None, left: Vec::new(), intended: None }
    }

    fn is_selected(&self, op: &Op) -> bool {
        op.object().is_some_and(|object| self.object.is_none_or(|selected| selected == object))
    }

    fn draw(&mut self) -> Option<Actor> {
        let mut ticket = self.rng.u32(..=self.left.iter().sum::<u32>().checked_sub(1)?);
        let holder =
            self.left.iter().position(|left| ticket.checked_sub(*left).map(|rest| ticket = rest).is_none());
        holder.map(|index| Actor(index as u32))
    }
}

impl Strategy for Selective {
    fn begin(&mut self) -> bool {
        self.intended = self.draw();
        true
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        let may_go = |offer: &&crate::Offer<'_>| {
            !self.is_selected(offer.op) || self.intended.is_none_or(|intended| intended == offer.actor)
        };
        let allowed: smallvec::SmallVec<[_; 8]> = turn.offers.iter().filter(may_go).collect();
        // The intended actor may be waiting for one that is held.
        let offer = self.rng.choice(allowed).or_else(|| self.rng.choice(turn.offers))?;
        if self.is_selected(offer.op) || offer.op.nature == crate::Nature::Yield && self.rng.u8(..8) == 0 {
            self.left
                .get_mut(offer.actor.index())
                .into_iter()
                .for_each(|left| *left = left.saturating_sub(1));
            self.intended = self.draw();
        }
        Some(offer.actor)
    }

    fn variant(&mut self, _step: StepId, count: u32) -> u32 {
        any_variant(&mut self.rng, count)
    }

    fn end(&mut self, order: &Order) {
        let contended = order
            .steps
            .iter()
            .filter(|step| step.conflicts.iter().any(|other| order.steps[*other].actor != step.actor));
        let objects: Vec<Addr> = contended.filter_map(|step| step.op.object()).collect();
        self.object = self.rng.choice(objects).filter(|_| self.rng.u8(..4) != 0);
        self.left.clear();
        for step in &order.steps {
            self.left.resize(self.left.len().max(step.actor.index() + 1), 0);
            self.left[step.actor.index()] += u32::from(self.is_selected(&step.op));
        }
    }
}
