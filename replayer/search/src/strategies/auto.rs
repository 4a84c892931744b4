//! The two halves of `auto`: one tries to prove that nothing is left, and the other hunts.

use super::delay::Delay;
use super::selective::Selective;
use super::{Dpor, Hapset, Novelty, Pct, Random, Share};
use crate::{Actor, Bound, Covered, Order, StepId, Strategy, Turn};

/// Runs several strategies by turns. It ends when one of them has covered everything, or all have ended.
pub struct Portfolio {
    members: Vec<Member>,
    current: usize,
    /// How many executions the current member has had in a row.
    streak: u32,
}

struct Member {
    strategy: Box<dyn Strategy>,
    /// How many executions it gets in a row.
    weight: u32,
    ended: bool,
}

impl Portfolio {
    pub fn new(members: impl IntoIterator<Item = (Box<dyn Strategy>, u32)>) -> Portfolio {
        let members = members.into_iter().map(|(strategy, weight)| Member { strategy, weight, ended: false });
        Portfolio { members: members.collect(), current: 0, streak: 0 }
    }

    /// The samplers. Each finds some kind of bug far sooner than the others.
    pub fn hunters(seed: u64) -> Portfolio {
        let mut seeds = fastrand::Rng::with_seed(seed);
        Portfolio::new([
            (Box::new(Hapset::default()) as Box<dyn Strategy>, 4),
            (Box::new(Delay::new(seeds.u64(..))), 4),
            (Box::new(Selective::new(seeds.u64(..))), 4),
            (Box::new(Novelty::new(seeds.u64(..))), 8),
            (Box::new(Pct::new(seeds.u64(..), 1..=6)), 2),
            (Box::new(Random::new(seeds.u64(..))), 1),
        ])
    }

    fn member(&self) -> &dyn Strategy {
        &*self.members[self.current].strategy
    }

    fn member_mut(&mut self) -> &mut dyn Strategy {
        &mut *self.members[self.current].strategy
    }
}

impl Strategy for Portfolio {
    fn begin(&mut self) -> bool {
        while self.members.iter().any(|member| !member.ended) {
            let member = &mut self.members[self.current];
            if !member.ended && self.streak < member.weight {
                self.streak += 1;
                if member.strategy.begin() {
                    return true;
                }
                member.ended = true;
                if matches!(
                    member.strategy.covered(),
                    Covered::Everything | Covered::Within(Bound::Delays(_))
                ) {
                    break;
                }
            }
            (self.current, self.streak) = ((self.current + 1) % self.members.len(), 0);
        }
        false
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        self.member_mut().choose(turn)
    }

    fn favourite(&self, order: &Order) -> Option<Actor> {
        self.member().favourite(order)
    }

    fn variant(&mut self, step: StepId, count: u32) -> u32 {
        self.member_mut().variant(step, count)
    }

    fn end(&mut self, order: &Order) {
        self.member_mut().end(order);
    }

    fn restart(&mut self) {
        for member in &mut self.members {
            member.strategy.restart();
            member.ended = false;
        }
        (self.current, self.streak) = (0, 0);
    }

    fn is_systematic(&self) -> bool {
        self.member().is_systematic()
    }

    fn wants_state(&self) -> bool {
        self.member().wants_state()
    }

    fn states(&self) -> u64 {
        self.members.iter().map(|member| member.strategy.states()).sum()
    }

    fn covered(&self) -> Covered {
        let rank = |covered: &Covered| {
            (matches!(covered, Covered::Everything | Covered::Within(Bound::Delays(_))), *covered)
        };
        self.members.iter().map(|member| member.strategy.covered()).max_by_key(rank).unwrap_or_default()
    }
}

/// Searches within one preemption, then two, and so on (Musuvathi and Qadeer, 2007).
pub struct Deepening {
    others: Vec<Bound>,
    preemptions: u32,
    search: Dpor,
    covered: Covered,
}

impl Deepening {
    pub fn new(others: Vec<Bound>) -> Deepening {
        Deepening { search: Self::search(&others, 0), others, preemptions: 0, covered: Covered::Samples }
    }

    fn search(others: &[Bound], preemptions: u32) -> Dpor {
        Dpor::new([others, &[Bound::Preemptions(preemptions)]].concat(), Share::WHOLE)
    }
}

impl Strategy for Deepening {
    fn begin(&mut self) -> bool {
        while !self.search.begin() {
            let covered = self.search.covered();
            self.covered = if covered == Covered::Samples { self.covered } else { covered };
            if !matches!(covered, Covered::Within(Bound::Preemptions(_))) {
                return false;
            }
            self.preemptions += 1;
            self.search = Self::search(&self.others, self.preemptions);
        }
        true
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        self.search.choose(turn)
    }

    fn favourite(&self, order: &Order) -> Option<Actor> {
        self.search.favourite(order)
    }

    fn variant(&mut self, step: StepId, count: u32) -> u32 {
        self.search.variant(step, count)
    }

    fn end(&mut self, order: &Order) {
        self.search.end(order);
    }

    fn restart(&mut self) {
        *self = Deepening::new(std::mem::take(&mut self.others));
    }

    fn is_systematic(&self) -> bool {
        true
    }

    fn covered(&self) -> Covered {
        self.covered
    }
}
