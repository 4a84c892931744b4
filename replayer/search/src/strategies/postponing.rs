//! Directs a search at given program locations, after RaceFuzzer (Sen, PLDI 2008). Each execution
//! postpones an actor at a target, or a few operations after it, until no other actor can continue.
//! Random priorities or a random walk schedule everything else.
//!
//! It samples, so it proves nothing. It misses schedules that need several specific preemptions away
//! from the targets.

use fastrand::Rng;
use racewit_format::Addr;

use super::{Pct, Portfolio, Random};
use crate::{Actor, Offer, Order, StepId, Strategy, Turn};

/// An actor is postponed at most this many operations after its target. Three cover an unlock, and the
/// lock and unlock of the next critical section.
const MAX_OPERATION_OFFSET: u32 = 3;
/// Half of the executions postpone one of this many first visits, since initialisation races are common.
const EARLY_VISIT_COUNT: usize = 4;
/// A postponement ends after this many steps, or the length of the previous execution if that is larger,
/// because the other actors may be polling for the postponed one.
const MIN_POSTPONEMENT_STEPS: usize = 1024;

pub struct Postponing {
    rng: Rng,
    /// An operation whose object is one of these addresses is a visit to a target.
    targets: Vec<Addr>,
    scheduler: Portfolio,
    /// The visits to each target and the steps in the previous execution.
    visit_counts: Vec<usize>,
    step_count: usize,
    plan: Plan,
}

#[derive(Default)]
struct Plan {
    target: Option<Addr>,
    /// The visits that pass before one is postponed.
    skipped_visit_count: usize,
    /// The operations that the visitor executes before it is postponed. The first is the visit.
    operation_offset: u32,
    visitor: Option<Actor>,
    remaining_step_count: usize,
}

impl Postponing {
    pub fn new(seed: u64, targets: Vec<Addr>) -> Postponing {
        let mut rng = Rng::with_seed(seed);
        let scheduler = Portfolio::new([
            (Box::new(Pct::new(rng.u64(..), 1..=3)) as Box<dyn Strategy>, 3),
            (Box::new(Random::new(rng.u64(..))), 1),
        ]);
        let visit_counts = vec![0; targets.len()];
        Postponing { rng, targets, scheduler, visit_counts, step_count: 0, plan: Plan::default() }
    }
}

impl Plan {
    fn get_postponed_actor(&self) -> Option<Actor> {
        self.visitor.filter(|_| self.operation_offset == 0 && self.remaining_step_count > 0)
    }

    fn is_visit(&self, offer: &Offer<'_>) -> bool {
        self.target.is_some() && offer.op.object() == self.target
    }
}

impl Strategy for Postponing {
    fn begin(&mut self) -> bool {
        let index = self.rng.usize(..self.targets.len().max(1));
        let visit_count = self.visit_counts.get(index).map_or(1, |count| (*count).max(1));
        let visit_count = if self.rng.bool() { visit_count.min(EARLY_VISIT_COUNT) } else { visit_count };
        self.plan = Plan {
            target: self.targets.get(index).copied(),
            skipped_visit_count: self.rng.usize(..visit_count),
            operation_offset: if self.rng.bool() { 0 } else { self.rng.u32(1..=MAX_OPERATION_OFFSET) },
            visitor: None,
            remaining_step_count: self.step_count.max(MIN_POSTPONEMENT_STEPS),
        };
        self.scheduler.begin()
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        let plan = &mut self.plan;
        if plan.visitor.is_none() && plan.skipped_visit_count == 0 {
            plan.visitor = turn.offers.iter().find(|offer| plan.is_visit(offer)).map(|offer| offer.actor);
        }
        if let Some(postponed) = plan.get_postponed_actor() {
            let offers: Vec<_> =
                turn.offers.iter().filter(|offer| offer.actor != postponed).copied().collect();
            if !offers.is_empty() {
                plan.remaining_step_count -= 1;
                return self.scheduler.choose(&Turn { offers: &offers, ..*turn });
            }
            plan.remaining_step_count = 0;
        }
        let actor = self.scheduler.choose(turn)?;
        if plan.visitor == Some(actor) {
            plan.operation_offset = plan.operation_offset.saturating_sub(1);
        } else if turn.offers.iter().any(|offer| offer.actor == actor && plan.is_visit(offer)) {
            plan.skipped_visit_count = plan.skipped_visit_count.saturating_sub(1);
        }
        Some(actor)
    }

    fn variant(&mut self, step: StepId, count: u32) -> u32 {
        self.scheduler.variant(step, count)
    }

    fn end(&mut self, order: &Order) {
        self.step_count = order.steps.len();
        for (target, count) in self.targets.iter().zip(&mut self.visit_counts) {
            *count = order.steps.iter().filter(|step| step.op.object() == Some(*target)).count();
        }
        self.scheduler.end(order);
    }
}
