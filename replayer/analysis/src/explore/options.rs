//! What a search is asked to do.

use std::time::Duration;

use clap::ValueEnum;
use racewit_findings::Kind;
use racewit_search::strategies::{Deepening, Dpor, Hapset, Pct, Portfolio, Random, Share, States};
use racewit_search::{Bound, Strategy};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum StrategyName {
    /// A complete search on one core, and a mix of samplers on the others
    #[default]
    Auto,
    /// One schedule of each class of equivalent ones
    Dpor,
    /// dpor within a bound on preemptions
    Pcb,
    /// dpor within a bound on round-robin rounds
    Rounds,
    /// Each two conflicting sites in both orders
    Hapset,
    /// Random priorities, with a few changes
    Pct,
    /// A random thread at each step
    Random,
    /// Each state of the program once
    States,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum MemoryModel {
    /// Sequential consistency
    #[default]
    Sc,
    /// x86 store buffers
    Tso,
    /// The C and C++ model, for programs built with `racewit cc`
    Rc11,
}

/// Each can be turned off, to measure it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Reduction {
    ThreadLocal,
    ReadOnly,
    Locked,
    Symmetry,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub strategy: StrategyName,
    /// Preemptions for `Pcb`, rounds for `Rounds`, and depth for `Pct`.
    pub bound: Option<u32>,
    pub memory_model: MemoryModel,
    /// How many loads of one execution may read what sequential consistency forbids.
    pub weak_bound: u32,
    pub seed: u64,
    pub budget: Duration,
    pub max_executions: Option<u64>,
    pub stop_on: Vec<Kind>,
    pub without: Vec<Reduction>,
    /// This worker's index among those that share the search, and their number.
    pub share: Option<(u32, u32)>,
}

impl Options {
    /// The same search for each of several workers, or for one if it cannot be divided.
    pub fn divide(&self, workers: u32) -> Vec<Options> {
        let count =
            if matches!(self.strategy, StrategyName::Hapset | StrategyName::States) { 1 } else { workers };
        let own = |index: u32, most: u64| (most + u64::from(count - 1 - index)) / u64::from(count);
        let part = |index| Options {
            share: Some((index, count)),
            max_executions: self.max_executions.map(|most| own(index, most)),
            ..self.clone()
        };
        (0..count).map(part).collect()
    }

    pub(super) fn uses(&self, reduction: Reduction) -> bool {
        !self.without.contains(&reduction)
    }

    /// A state says nothing of how it was reached, so `auto` visits states only where findings are all that counts.
    pub(super) fn visits_states(&self, wants_findings: bool) -> bool {
        let proves = self.strategy == StrategyName::Auto && self.share.is_none_or(|(index, _)| index == 0);
        self.strategy == StrategyName::States
            || proves && wants_findings && self.memory_model == MemoryModel::Sc
    }

    pub(super) fn new_strategy(&self, visits_states: bool) -> Box<dyn Strategy> {
        let share = self.share.map_or(Share::WHOLE, |(index, count)| Share { index, count });
        let seed = self.seed.rotate_left(16) ^ u64::from(share.index);
        let weak =
            Vec::from_iter((self.memory_model == MemoryModel::Tso).then_some(Bound::Delays(self.weak_bound)));
        let dpor = |bound: Option<Bound>, share| {
            Box::new(Dpor::new(weak.iter().copied().chain(bound).collect(), share))
        };
        let provers = || {
            let mut provers: Vec<(Box<dyn Strategy>, u32)> =
                vec![(dpor(None, Share::WHOLE), 512), (Box::new(Deepening::new(weak.clone())), 256)];
            if visits_states {
                provers.push((Box::new(States::default()), 256));
            }
            provers
        };
        match self.strategy {
            StrategyName::Auto if share.index > 0 => Box::new(Portfolio::hunters(seed)),
            StrategyName::Auto if share.count > 1 => Box::new(Portfolio::new(provers())),
            StrategyName::Auto => {
                let hunters = (Box::new(Portfolio::hunters(seed)) as Box<dyn Strategy>, 1024);
                Box::new(Portfolio::new(provers().into_iter().chain([hunters])))
            }
            StrategyName::Dpor => dpor(None, share),
            StrategyName::Pcb => dpor(Some(Bound::Preemptions(self.bound.unwrap_or(2))), share),
            StrategyName::Rounds => dpor(Some(Bound::Rounds(self.bound.unwrap_or(3))), share),
            StrategyName::Hapset => Box::new(Hapset::default()),
            StrategyName::Pct => Box::new(Pct::new(seed, self.bound.unwrap_or(3)..=self.bound.unwrap_or(3))),
            StrategyName::Random => Box::new(Random::new(seed)),
            StrategyName::States => Box::new(States::default()),
        }
    }
}
