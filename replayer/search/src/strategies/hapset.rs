//! History-aware predecessor sets (Wang, Said and Gupta, 2011): a race is reversed only if its sites
//! have never been seen in the other order. Here a site also tells the first few actors apart, and the
//! first few times that an actor passes it. It misses what needs two particular reversals at once.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Script;
use crate::order::Race;
use crate::{Actor, Choice, Covered, Order, SiteId, StepId, Strategy, Turn};

const DISTINCT: u32 = 3;
/// How many steps before a race are searched for others that its second step could overtake.
const REACH: usize = 128;
/// The most that waiting executions may hold.
const MOST_BYTES: usize = 150 << 20;

/// A site, an actor, and how often that has been there.
type Context = (SiteId, u32, u32);

/// What takes the place of a step.
enum Change {
    Reverse(Race),
    Vary(u32),
}

#[derive(Default)]
pub struct Hapset {
    started: bool,
    ended: bool,
    seen: FxHashSet<(Context, Context)>,
    waiting: VecDeque<(Rc<Order>, StepId, Change)>,
    held_bytes: usize,
    script: Script,
    lossy: bool,
    /// If there are any, only their races are reversed.
    focus: Vec<SiteId>,
    /// The script was made when they were no ops.
    predates_focus: bool,
}

impl Hapset {
    pub(super) fn around(script: Script, focus: Vec<SiteId>) -> Hapset {
        Hapset { script, focus, predates_focus: true, ..Hapset::default() }
    }
}

impl Strategy for Hapset {
    fn begin(&mut self) -> bool {
        let Some((order, step, change)) = self.waiting.pop_front() else {
            self.ended = std::mem::replace(&mut self.started, true);
            return !self.ended;
        };
        let before = order.steps[..step].iter().map(|step| step.choice());
        self.script = match change {
            Change::Vary(variant) => {
                Script::new(before.chain([Choice { actor: order.steps[step].actor, variant }]), None)
            }
            // The overtaking actor goes on, which shows more than handing back at once.
            Change::Reverse(race) => Script::new(before.chain(order.reversal(race, step)), None),
        };
        self.held_bytes -= Rc::into_inner(order).map_or(0, |order| order.size());
        true
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        let new = turn.offers.iter().find(|offer| self.predates_focus && self.focus.contains(&offer.op.site));
        new.map(|offer| offer.actor).or_else(|| self.script.choose(turn))
    }

    fn favourite(&self, order: &Order) -> Option<Actor> {
        self.script.favourite(order).filter(|_| !self.predates_focus)
    }

    fn variant(&mut self, step: StepId, count: u32) -> u32 {
        self.script.variant(step, count)
    }

    fn end(&mut self, order: &Order) {
        let mut passes: FxHashMap<(Actor, SiteId), u32> = FxHashMap::default();
        let context = |step| {
            let step = order.attempt(step);
            let passed = passes.entry((step.actor, step.op.site)).or_default();
            *passed += 1;
            (step.op.site, step.actor.0.min(DISTINCT + 1), (*passed).min(DISTINCT))
        };
        let contexts: Vec<Context> = (0..order.attempts()).map(context).collect();
        let mut fresh = Vec::new();
        self.predates_focus = false;
        for (second, &own) in contexts.iter().enumerate() {
            if !self.focus.is_empty() && !self.focus.contains(&own.0) {
                continue;
            }
            let mut left = DISTINCT;
            order.races(second, |race, needs| {
                let op = &order.attempt(second).op;
                let reach = if op.gate.is_some() { 0 } else { REACH };
                let overtaken =
                    |step: &StepId| !needs.holds(&order.steps[*step]) && order.steps[*step].op.conflicts(op);
                for first in (race.first.saturating_sub(reach)..=race.first).rev().filter(overtaken) {
                    self.seen.insert((contexts[first], own));
                    if self.seen.insert((own, contexts[first])) {
                        fresh.push((first, Change::Reverse(race)));
                    }
                }
                left = left.saturating_sub(1);
                left > 0
            });
            for variant in 1..order.attempt(second).variants {
                if self.seen.insert((own, (own.0, u32::MAX, variant))) {
                    fresh.push((second, Change::Vary(variant)));
                }
            }
        }
        if self.held_bytes > MOST_BYTES {
            self.lossy |= !fresh.is_empty();
        } else if !fresh.is_empty() {
            self.held_bytes += order.size();
            let order = Rc::new(order.clone());
            self.waiting.extend(fresh.into_iter().map(|(step, change)| (order.clone(), step, change)));
        }
    }

    fn restart(&mut self) {
        *self = Hapset::default();
    }

    fn covered(&self) -> Covered {
        if self.ended && !self.lossy { Covered::Pairs } else { Covered::Samples }
    }
}
