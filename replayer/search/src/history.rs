//! Builds the order of an execution as it runs, and checks the accesses that were no steps.
//!
//! Memory that is local to an actor for now, read-only, or guarded by a lock needs no scheduling point
//! (Dwyer et al., 2004). All three are one condition: the steps order every two accesses that conflict.
//! The driver assumes that of every site, and is told of those for which it fails.

use std::ops::Range;

use racewit_format::Addr;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::order::Snapshot;
use crate::shadow::{Entry, Shadow};
use crate::{Actor, Clock, Nature, Op, Order, SiteId, Step, StepId, Touch};

/// Which accesses of two actors to the same bytes make their sites scheduling points, besides those
/// that conflict and that nothing orders.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    pub ordered: bool,
    pub reads: bool,
}

/// One of two accesses that conflict and that no steps order.
#[derive(Clone, Copy, Debug)]
pub struct Rival {
    pub actor: Actor,
    /// How many steps the actor had made by then.
    pub after: u32,
    pub site: SiteId,
    pub writes: bool,
    pub is_op: bool,
}

/// Two such accesses, of which at least one was no op. The steps of `past` bring both actors to them.
#[derive(Clone, Debug)]
pub struct Rivalry {
    pub rivals: [Rival; 2],
    /// The later one's.
    pub touch: Touch,
    pub past: Clock,
}

impl Rivalry {
    /// Whether an access at the actor's site can take its part.
    pub fn is_made_by(&self, actor: Actor, touch: Touch) -> bool {
        let writes = self.rivals.iter().any(|rival| rival.actor != actor && rival.writes);
        touch.conflicts(Touch { writes, ..self.touch })
    }
}

/// What the accesses that were no ops have shown.
#[derive(Default)]
pub struct Lessons {
    /// The sites that must become scheduling points. The driver drains this.
    pub shared: Vec<SiteId>,
    /// The first of each pair of sites in this execution.
    pub rivalries: Vec<Rivalry>,
    pairs: FxHashSet<[SiteId; 2]>,
    sharing: Sharing,
}

#[derive(Clone, Default)]
struct Life {
    clock: Clock,
    snapshot: Snapshot,
    causes: SmallVec<[StepId; 2]>,
}

#[derive(Default)]
pub struct History {
    pub order: Order,
    pub lessons: Lessons,
    lives: Vec<Life>,
    shadow: Shadow,
    closed: bool,
}

impl Lessons {
    /// `touch` and `clock` are the newer access's.
    #[inline]
    fn compare(&mut self, [older, newer]: [&Entry; 2], touch: Touch, clock: &Clock, order: &Order) {
        if older.actor == newer.actor {
            return;
        }
        let conflicts = older.writes || touch.writes;
        let races = conflicts && clock.get(older.actor) < older.number;
        if races || if conflicts { self.sharing.ordered } else { self.sharing.reads } {
            for entry in [older, newer] {
                if entry.step.is_none() && !self.shared.contains(&entry.site) {
                    self.shared.push(entry.site);
                }
            }
        }
        if races && self.pairs.insert([older.site.min(newer.site), older.site.max(newer.site)]) {
            let rivals = [(older, older.writes), (newer, touch.writes)].map(|(entry, writes)| Rival {
                actor: entry.actor,
                after: entry.number - 1,
                site: entry.site,
                writes,
                is_op: entry.step.is_some(),
            });
            let mut past = Clock::default();
            for (entry, rival) in [older, newer].into_iter().zip(rivals) {
                order.add_snapshot(&mut past, entry.past);
                past.raise(rival.actor, rival.after);
            }
            self.rivalries.push(Rivalry { rivals, touch, past });
        }
    }
}

impl History {
    pub fn new(sharing: Sharing) -> History {
        History { lessons: Lessons { sharing, ..Lessons::default() }, ..History::default() }
    }

    /// Starts the next execution.
    pub fn clear(&mut self) {
        self.order.clear();
        self.lessons.rivalries.clear();
        self.lessons.pairs.clear();
        self.closed = false;
        self.lives.clear();
        self.shadow.clear();
    }

    fn life(lives: &mut Vec<Life>, actor: Actor) -> &mut Life {
        if lives.len() <= actor.index() {
            lives.resize_with(actor.index() + 1, Life::default);
        }
        &mut lives[actor.index()]
    }

    /// Whatever the actor does from here on needs that step.
    pub fn follow(&mut self, actor: Actor, cause: StepId) {
        let life = Self::life(&mut self.lives, actor);
        if self.order.add_past(&mut life.clock, cause) {
            life.snapshot = self.order.snapshot(&life.clock);
        }
        life.causes.push(cause);
    }

    pub fn steps_made(&self, actor: Actor) -> u32 {
        self.lives.get(actor.index()).map_or(0, |life| life.clock.get(actor))
    }

    /// The steps that the actor's next op needs.
    pub fn past(&self, actor: Actor) -> Clock {
        self.lives.get(actor.index()).map(|life| life.clock.clone()).unwrap_or_default()
    }

    /// Notes that an actor makes its op. An op that `frees` its bytes leaves no trace in them.
    pub fn step(&mut self, actor: Actor, op: Op, word: u32, frees: bool) -> StepId {
        let (id, life) = (self.order.steps.len(), Self::life(&mut self.lives, actor));
        let number = life.clock.tick(actor);
        let entry = Entry::new(actor, number, life.snapshot, op.site, Some(id as u32));
        let mut conflicts: SmallVec<[StepId; 2]> = SmallVec::new();
        for touch in &op.touches {
            let meet = |older: &Entry| match older.step.map(|step| step as usize) {
                Some(step) if (older.writes || touch.writes) && step != id && !conflicts.contains(&step) => {
                    conflicts.push(step)
                }
                Some(_) => {}
                None => self.lessons.compare([older, &entry], *touch, &life.clock, &self.order),
            };
            match frees {
                true => self.shadow.remove(&(touch.start..touch.end()), meet),
                false => self.shadow.add(*touch, entry, meet),
            }
        }
        if conflicts.iter().filter(|step| self.order.add_past(&mut life.clock, **step)).count() > 0 {
            life.snapshot = self.order.snapshot(&life.clock);
        }
        if op.nature != Nature::Flush {
            let before =
                self.order.last_run().filter(|(last, _)| last.actor == actor).map_or(0, |(_, run)| run);
            self.order.run = Some((id, before + 1));
        }
        let causes = std::mem::replace(&mut life.causes, smallvec::smallvec![id]);
        let past = life.snapshot;
        self.order.steps.push(Step {
            actor,
            number,
            op,
            word,
            variant: 0,
            variants: 1,
            causes,
            conflicts,
            past,
        });
        id
    }

    /// Notes an access that an actor makes between two of its steps.
    #[inline]
    pub fn access(&mut self, actor: Actor, site: SiteId, touch: Touch, frees: bool) {
        let Life { clock, snapshot, .. } = &*Self::life(&mut self.lives, actor);
        let entry = Entry::new(actor, clock.get(actor) + 1, *snapshot, site, None);
        let meet = |older: &Entry| self.lessons.compare([older, &entry], touch, clock, &self.order);
        match frees {
            true => self.shadow.remove(&(touch.start..touch.end()), meet),
            false => self.shadow.add(touch, entry, meet),
        }
    }

    /// The bytes belong to a new object.
    pub fn renew(&mut self, range: &Range<Addr>) {
        self.shadow.remove(range, |_| ());
    }

    /// Sets the horizon here, unless it is set, with the ops that wait at gates.
    pub fn close<'o>(&mut self, waiting: impl Iterator<Item = (Actor, &'o Op)>) {
        if std::mem::replace(&mut self.closed, true) {
            return;
        }
        let order = &mut self.order;
        order.horizon = order.steps.len();
        for (actor, op) in waiting.filter(|(_, op)| op.gate.is_some()) {
            let Life { mut clock, snapshot: past, causes } = Self::life(&mut self.lives, actor).clone();
            let conflicts = order.steps.iter().rposition(|step| step.op.conflicts(op)).into_iter().collect();
            let (number, op) = (clock.tick(actor), op.clone());
            order.blocked.push(Step {
                actor,
                number,
                op,
                word: 0,
                variant: 0,
                variants: 1,
                causes,
                conflicts,
                past,
            });
        }
    }
}
