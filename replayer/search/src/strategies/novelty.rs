//! Goes back to rare situations and on from there at random, as Go-Explore does in games (Ecoffet et al.,
//! 2021). A bug that needs many preemptions is reached through a chain of odd states, and each link then
//! has to be found only once.
//!
//! A situation is what the shared objects were last seen to hold, and what each actor last did, whichever
//! actor it is.

use std::rc::Rc;

use fastrand::Rng;
use racewit_format::Addr;
use rustc_hash::FxHashMap;

use super::Script;
use super::random::any_variant;
use crate::{Actor, Choice, Fingerprint, Nature, Order, Step, StepId, Strategy, Turn};

/// These bound its memory to about 100 MB.
const MOST_SITUATIONS: usize = 1 << 19;
const MOST_CHOICES: usize = 1 << 23;
/// The rarest of this many situations is the one to go back to.
const TOURNAMENT: usize = 16;

struct Situation {
    /// So many of these choices lead there.
    choices: Rc<[Choice]>,
    length: usize,
    visits: u32,
}

#[derive(PartialEq, Eq, Hash)]
enum Part {
    Object(Addr),
    Actor(Actor),
}

pub struct Novelty {
    rng: Rng,
    numbers: FxHashMap<u64, usize>,
    situations: Vec<Situation>,
    held_choices: usize,
    script: Script,
    /// The step from which choices are random, and how many come between two switches on average.
    from: StepId,
    calm: u32,
}

impl Novelty {
    pub fn new(seed: u64) -> Novelty {
        let (numbers, situations, script) = Default::default();
        Novelty { rng: Rng::with_seed(seed), numbers, situations, held_choices: 0, script, from: 0, calm: 1 }
    }
}

impl Strategy for Novelty {
    fn begin(&mut self) -> bool {
        let drawn = (0..TOURNAMENT).filter_map(|_| self.rng.choice(0..self.situations.len()));
        let rarest = drawn.min_by_key(|index| self.situations[*index].visits);
        let choices = rarest.map_or(&[][..], |index| {
            let situation = &mut self.situations[index];
            situation.visits += 1;
            &situation.choices[..situation.length]
        });
        (self.script, self.from) = (Script::new(choices.iter().copied(), None), choices.len());
        self.calm = 1 << self.rng.u8(..4);
        true
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        let yielded = turn.order.last_run().is_some_and(|(last, _)| last.op.nature == Nature::Yield);
        match self.script.is_finished() && (yielded || self.rng.u32(..self.calm) == 0) {
            true => self.rng.choice(turn.offers).map(|offer| offer.actor),
            false => self.script.choose(turn),
        }
    }

    fn variant(&mut self, step: StepId, count: u32) -> u32 {
        if step < self.from { self.script.variant(step, count) } else { any_variant(&mut self.rng, count) }
    }

    fn end(&mut self, order: &Order) {
        if self.situations.len() > MOST_SITUATIONS || self.held_choices > MOST_CHOICES {
            *self = Novelty::new(self.rng.u64(..));
            return;
        }
        let (mut state, mut choices) = (Fingerprint::default(), None);
        for (index, step) in order.steps.iter().enumerate() {
            let Some(object) = step.op.object() else { continue };
            state.set(Part::Object(object), (object, step.word));
            state.set(Part::Actor(step.actor), (step.op.site, object, step.word));
            if index < self.from {
                continue;
            }
            let number = *self.numbers.entry(state.get()).or_insert(self.situations.len());
            // The shortest way there leaves the most of the program to come.
            if self.situations.get(number).is_none_or(|known| known.length > index + 1) {
                let choices: &Rc<[Choice]> =
                    choices.get_or_insert_with(|| order.steps.iter().map(Step::choice).collect());
                let visits = self.situations.get(number).map_or(0, |known| known.visits / 2);
                let situation = Situation { choices: choices.clone(), length: index + 1, visits };
                if number == self.situations.len() {
                    self.situations.push(situation)
                } else {
                    self.situations[number] = situation
                }
            }
            self.situations[number].visits += 1;
        }
        self.held_choices += choices.map_or(0, |choices| choices.len());
    }

    fn restart(&mut self) {
        *self = Novelty::new(self.rng.u64(..));
    }
}
