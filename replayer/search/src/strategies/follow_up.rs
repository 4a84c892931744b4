//! Keeps a rare schedule from being lost. When one shows that more sites are shared, the search begins
//! again, and might never come back there. So that schedule is first run once more with the new ops, and
//! their races are reversed.

use super::{Hapset, Script};
use crate::{Actor, Choice, Covered, Order, SiteId, StepId, Strategy, Turn};

/// What the search has come to within this many executions, it will soon come to again.
const COMMON: u32 = 16;
const MOST_EXECUTIONS: u32 = 64;

pub struct FollowUp {
    search: Box<dyn Strategy>,
    detour: Option<Hapset>,
    /// Those of the detour, or else of the search since it last began.
    executions: u32,
}

impl FollowUp {
    pub fn new(search: Box<dyn Strategy>) -> FollowUp {
        FollowUp { search, detour: None, executions: 0 }
    }

    /// The execution with these choices has shown that `sites` are shared.
    pub fn repair(&mut self, choices: Vec<Choice>, sites: Vec<SiteId>) {
        let is_rare = self.executions > COMMON || self.is_on_detour();
        self.detour = is_rare.then(|| Hapset::around(Script::new(choices, None), sites));
        self.executions = 0;
        self.search.restart();
    }

    pub fn is_on_detour(&self) -> bool {
        self.detour.is_some()
    }

    fn active(&mut self) -> &mut dyn Strategy {
        match &mut self.detour {
            Some(detour) => detour,
            None => &mut *self.search,
        }
    }
}

impl Strategy for FollowUp {
    fn begin(&mut self) -> bool {
        if self.detour.take_if(|detour| self.executions == MOST_EXECUTIONS || !detour.begin()).is_some() {
            self.executions = 0;
        }
        self.executions = self.executions.saturating_add(1);
        self.is_on_detour() || self.search.begin()
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        self.active().choose(turn)
    }

    fn favourite(&self, order: &Order) -> Option<Actor> {
        self.detour.as_ref().map_or_else(|| self.search.favourite(order), |detour| detour.favourite(order))
    }

    fn variant(&mut self, step: StepId, count: u32) -> u32 {
        self.active().variant(step, count)
    }

    fn end(&mut self, order: &Order) {
        self.active().end(order);
    }

    fn is_systematic(&self) -> bool {
        !self.is_on_detour() && self.search.is_systematic()
    }

    fn wants_state(&self) -> bool {
        !self.is_on_detour() && self.search.wants_state()
    }

    fn is_repeat(&self) -> bool {
        self.search.is_repeat()
    }

    fn states(&self) -> u64 {
        self.search.states()
    }

    fn covered(&self) -> Covered {
        self.search.covered()
    }
}
