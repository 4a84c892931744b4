//! Follows a list of choices, and goes on calmly from its end.

use crate::{Actor, Choice, Order, StepId, Strategy, Turn};

#[derive(Default)]
pub struct Script {
    choices: Vec<Choice>,
    /// The actor to go next after them, if it can.
    then: Option<Actor>,
    position: usize,
    variant: u32,
    /// A choice was not on offer, and was left out.
    pub strayed: bool,
}

impl Script {
    pub fn new(choices: impl IntoIterator<Item = Choice>, then: Option<Actor>) -> Script {
        Script { choices: choices.into_iter().collect(), then, ..Script::default() }
    }

    pub fn is_finished(&self) -> bool {
        self.position == self.choices.len()
    }

    pub(super) fn next(&mut self, turn: &Turn<'_>) -> Actor {
        while let Some(&Choice { actor, variant }) = self.choices.get(self.position) {
            self.position += 1;
            if turn.is_offered(actor) {
                self.variant = variant;
                return actor;
            }
            self.strayed = true;
        }
        self.variant = 0;
        self.then.take().filter(|actor| turn.is_offered(*actor)).unwrap_or_else(|| turn.calm())
    }
}

impl Strategy for Script {
    fn begin(&mut self) -> bool {
        self.position == 0
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        Some(self.next(turn))
    }

    fn favourite(&self, order: &Order) -> Option<Actor> {
        self.choices.get(self.position).map(|choice| choice.actor).or(self.then).or_else(|| order.incumbent())
    }

    fn variant(&mut self, _step: StepId, count: u32) -> u32 {
        self.strayed |= self.variant >= count;
        self.variant.min(count - 1)
    }
}
