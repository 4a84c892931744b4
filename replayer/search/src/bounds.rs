//! How hard a part of an execution is to schedule. No measure here falls when steps are added, so a part
//! that is over a bound belongs to no execution within it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::{Actor, Clock, Nature, Order, Step, StepId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    /// The loads that only a delayed store can explain.
    Delays(u32),
    /// The rounds of a round-robin scheduler (Marmanis and Vafeiadis, 2023).
    Rounds(u32),
    /// The switches away from an actor that could have gone on (Musuvathi and Qadeer, 2007).
    Preemptions(u32),
}

impl Bound {
    pub(crate) fn admits(self, order: &Order, part: &Clock) -> bool {
        let part = Part::new(order, part);
        match self {
            Bound::Delays(most) => part.delays() <= most,
            Bound::Rounds(most) => part.round_robin().1 <= most,
            Bound::Preemptions(most) => !matches!(part.schedule(most), Search::Impossible),
        }
    }
}

/// The steps of `part` in an order with as few preemptions as a bounded search finds.
pub fn fewest_preemptions(order: &Order, part: &Clock) -> Vec<StepId> {
    let part = Part::new(order, part);
    let runs = match part.schedule(u32::MAX) {
        Search::Found(runs) => runs,
        Search::Impossible | Search::GivenUp => part.round_robin().0,
    };
    runs.into_iter().flat_map(|run| &part.by_actor[run.actor.index()][run.steps]).copied().collect()
}

/// The search for a schedule may look at so many steps, which takes a few milliseconds, and at so many more
/// for each step of the part.
const LEAST_WORK: usize = 1 << 19;
const WORK_PER_STEP: usize = 8;

enum Search {
    Found(Vec<Run>),
    Impossible,
    GivenUp,
}

struct Part<'o> {
    steps: &'o [Step],
    members: &'o Clock,
    by_actor: Vec<Vec<StepId>>,
    /// How many steps have been looked at.
    work: Cell<usize>,
}

/// Some of one actor's steps in a row, counted among its own.
#[derive(Clone)]
struct Run {
    actor: Actor,
    steps: Range<usize>,
}

/// The runs of all drafts, each with the index of the one before it.
type Runs = Vec<(Run, Option<usize>)>;

/// A schedule in the making.
#[derive(Clone, Default)]
struct Draft {
    done: Clock,
    last_run: Option<usize>,
    preemptions: u32,
}

impl Draft {
    fn extend(&mut self, run: Run, runs: &mut Runs) {
        self.done.raise(run.actor, run.steps.end as u32);
        runs.push((run, self.last_run.replace(runs.len())));
    }

    fn runs(&self, all: &Runs) -> Vec<Run> {
        let indices = std::iter::successors(self.last_run, |index| all[*index].1);
        let mut runs: Vec<Run> = indices.map(|index| all[index].0.clone()).collect();
        runs.reverse();
        runs
    }
}

impl<'o> Part<'o> {
    fn new(order: &'o Order, part: &'o Clock) -> Part<'o> {
        let mut by_actor: Vec<Vec<StepId>> = Vec::new();
        for (id, step) in order.steps.iter().enumerate().filter(|(_, step)| part.holds(step)) {
            by_actor.resize_with(by_actor.len().max(step.actor.index() + 1), Vec::new);
            by_actor[step.actor.index()].push(id);
        }
        Part { steps: &order.steps, members: part, by_actor, work: Cell::new(0) }
    }

    fn actors(&self) -> impl Iterator<Item = Actor> + use<> {
        (0..self.by_actor.len() as u32).map(Actor)
    }

    fn next(&self, done: &Clock, actor: Actor) -> Option<StepId> {
        self.by_actor[actor.index()].get(done.get(actor) as usize).copied()
    }

    /// Whether the step can be made once its own actor has come to it.
    fn is_ready(&self, done: &Clock, step: StepId) -> bool {
        let Step { actor, causes, conflicts, .. } = &self.steps[step];
        let mut needs = causes.iter().chain(conflicts).map(|other| &self.steps[*other]);
        needs.all(|other| other.actor == *actor || done.holds(other) || !self.members.holds(other))
    }

    fn is_finished(&self, done: &Clock) -> bool {
        self.actors().all(|actor| self.next(done, actor).is_none())
    }

    /// The steps that an actor can make now, if there are any.
    fn run(&self, done: &Clock, actor: Actor) -> Option<Run> {
        let from = done.get(actor) as usize;
        let left = &self.by_actor[actor.index()][from..];
        let length = left.iter().take_while(|step| self.is_ready(done, **step)).count();
        self.work.update(|work| work + length + 1);
        (length > 0).then_some(Run { actor, steps: from..from + length })
    }

    /// As many of those as can be followed by a switch that is no preemption. A step that can block is
    /// taken to do so, which errs towards fewer preemptions.
    fn free_run(&self, done: &Clock, actor: Actor) -> Option<Run> {
        let (own, ready) = (&self.by_actor[actor.index()], self.run(done, actor)?.steps);
        let may_wait = |next: &StepId| {
            let Step { op, causes, .. } = &self.steps[*next];
            op.gate.is_some() || op.nature == Nature::Wait || causes.len() > 1
        };
        let last = ready.clone().rfind(|index| {
            matches!(self.steps[own[*index]].op.nature, Nature::Yield | Nature::Flush)
                || own.get(index + 1).is_none_or(may_wait)
        })?;
        Some(Run { actor, steps: ready.start..last + 1 })
    }

    /// The schedule in which each actor in turn goes as far as it can, and its rounds.
    fn round_robin(&self) -> (Vec<Run>, u32) {
        let (mut done, mut runs, mut rounds) = (Clock::default(), Vec::new(), 0);
        while !self.is_finished(&done) {
            for actor in self.actors() {
                if let Some(run) = self.run(&done, actor) {
                    done.raise(actor, run.steps.end as u32);
                    runs.push(run);
                }
            }
            rounds += 1;
        }
        (runs, rounds)
    }

    /// Searches by breadth, so the first schedule has the fewest preemptions. The problem is NP-complete,
    /// so the search has a limit.
    fn schedule(&self, most: u32) -> Search {
        let limit = LEAST_WORK + WORK_PER_STEP * self.members.count();
        let (mut drafts, mut runs) = (VecDeque::from([Draft::default()]), Runs::new());
        let mut seen = FxHashSet::default();
        while let Some(mut draft) = drafts.pop_front() {
            // A run that ends in no preemption never makes the rest harder.
            while self.work.get() <= limit
                && let Some(run) = self.actors().find_map(|actor| self.free_run(&draft.done, actor))
            {
                draft.extend(run, &mut runs);
            }
            if self.is_finished(&draft.done) {
                return Search::Found(draft.runs(&runs));
            } else if self.work.get() > limit {
                return Search::GivenUp;
            } else if draft.preemptions == most || !seen.insert(draft.done.clone()) {
                continue;
            }
            for run in self.actors().filter_map(|actor| self.run(&draft.done, actor)) {
                let mut longer = Draft { preemptions: draft.preemptions + 1, ..draft.clone() };
                longer.extend(run, &mut runs);
                drafts.push_back(longer);
                self.work.update(|work| work + self.by_actor.len());
            }
        }
        Search::Impossible
    }

    /// Counts the loads that have to overtake a store of their own actor's, when every other store
    /// reaches memory at once.
    fn delays(&self) -> u32 {
        let flushes =
            self.by_actor.iter().flatten().filter(|step| self.steps[**step].op.nature == Nature::Flush);
        let stores =
            flushes.flat_map(|&flush| self.steps[flush].causes.iter().map(move |store| (*store, flush)));
        let flush_of: rustc_hash::FxHashMap<StepId, StepId> =
            stores.filter(|(store, _)| self.steps[*store].op.nature == Nature::Buffer).collect();
        let mut awaited: Vec<Option<StepId>> = vec![None; self.by_actor.len()];
        let (mut done, mut delays) = (Clock::default(), 0);
        loop {
            let ready = self.actors().filter_map(|actor| self.next(&done, actor));
            let overtakes = |step: &StepId| {
                let Step { actor, op, .. } = &self.steps[*step];
                !op.touches.is_empty()
                    && awaited[actor.index()].is_some_and(|flush| !done.holds(&self.steps[flush]))
            };
            let Some(step) = ready.filter(|step| self.is_ready(&done, *step)).min_by_key(overtakes) else {
                return delays;
            };
            delays += u32::from(overtakes(&step));
            let actor = self.steps[step].actor;
            awaited[actor.index()] = flush_of.get(&step).copied().or(awaited[actor.index()]);
            done.tick(actor);
        }
    }
}
