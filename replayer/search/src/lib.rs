//! Searches the schedules of a concurrent program, and knows nothing of how one is run.
//!
//! A program is a set of *actors*, each of which stands at an [`Op`]. A driver offers the ops that can
//! go ahead, a [`Strategy`] picks one, and the driver notes it in a [`History`].

mod bounds;
mod fingerprint;
mod history;
mod op;
mod order;
mod shadow;
pub mod strategies;

pub use bounds::{Bound, fewest_preemptions};
pub use fingerprint::Fingerprint;
pub use history::{History, Lessons, Rival, Rivalry, Sharing};
pub use op::{Actor, Choice, Gate, Nature, Op, SiteId, Touch};
pub use order::{Clock, Order, Step, StepId};

/// An op that can go ahead.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub actor: Actor,
    pub op: &'a Op,
}

/// The moment at which a strategy chooses.
pub struct Turn<'a> {
    /// Never empty, and sorted by actor.
    pub offers: &'a [Offer<'a>],
    pub order: &'a Order,
    /// A hash of the program's state, if the strategy has asked for one.
    pub state: Option<u64>,
}

/// What a search has shown so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Covered {
    #[default]
    Samples,
    /// Both orders of each pair of conflicting sites that was seen.
    Pairs,
    Within(Bound),
    Everything,
}

pub trait Strategy {
    /// Prepares the next execution, or says that none is left.
    fn begin(&mut self) -> bool;

    /// Picks one of the offers, or `None` to end an execution that has nothing new to show.
    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor>;

    /// The actor that `choose` is going to pick if it is on offer and no store buffer is. The driver need then
    /// not look at the others, which may be hundreds.
    fn favourite(&self, _order: &Order) -> Option<Actor> {
        None
    }

    /// Picks one of several outcomes of the op just chosen, which is step `step`. 0 is the outcome under
    /// sequential consistency.
    fn variant(&mut self, _step: StepId, _count: u32) -> u32 {
        0
    }

    fn end(&mut self, _order: &Order) {}

    /// The program has turned out to have more ops than were offered, so what was covered is void.
    fn restart(&mut self) {}

    /// Whether the present execution belongs to a complete search. An actor that spins then waits until
    /// no other can go on, since each other order of its reads has an execution of its own.
    fn is_systematic(&self) -> bool {
        false
    }

    /// Whether the next turn must come with the program's state.
    fn wants_state(&self) -> bool {
        false
    }

    /// Whether another share of the same search counts the present execution.
    fn is_repeat(&self) -> bool {
        false
    }

    /// How many different states it has seen, if it looks at them.
    fn states(&self) -> u64 {
        0
    }

    /// An execution that has begun and not ended adds nothing to this.
    fn covered(&self) -> Covered {
        Covered::Samples
    }
}

impl Turn<'_> {
    pub fn is_offered(&self, actor: Actor) -> bool {
        self.offers.iter().any(|offer| offer.actor == actor)
    }

    /// The choice that preempts nobody, delays no store, and starves no actor.
    pub fn calm(&self) -> Actor {
        if let Some(flush) = self.offers.iter().find(|offer| offer.op.nature == Nature::Flush) {
            return flush.actor;
        }
        let Some((last, _)) = self.order.last_run() else { return self.offers[0].actor };
        let stays = self.order.incumbent();
        let next = self.offers.iter().find(|offer| offer.actor > last.actor || Some(offer.actor) == stays);
        next.unwrap_or(&self.offers[0]).actor
    }
}
