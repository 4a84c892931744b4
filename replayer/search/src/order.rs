//! One execution as a partial order, a Mazurkiewicz trace: the steps, and which must precede which.

use smallvec::SmallVec;

use crate::{Actor, Choice, Nature, Op};

/// The index of a step in its execution.
pub type StepId = usize;

/// A set of steps, such as all that precede one: how many of each actor's first it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Clock(SmallVec<[u32; 8]>);

impl Clock {
    pub fn get(&self, actor: Actor) -> u32 {
        self.0.get(actor.index()).copied().unwrap_or(0)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|count| *count as usize).sum()
    }

    pub(crate) fn tick(&mut self, actor: Actor) -> u32 {
        self.widen(actor.index() + 1);
        self.0[actor.index()] += 1;
        self.0[actor.index()]
    }

    pub fn join(&mut self, other: &Clock) {
        self.widen(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(own, theirs)| *own = (*own).max(*theirs));
    }

    /// Takes in the actor's first `count` steps, but not what they need.
    pub(crate) fn raise(&mut self, actor: Actor, count: u32) {
        self.widen(actor.index() + 1);
        self.0[actor.index()] = self.0[actor.index()].max(count);
    }

    fn widen(&mut self, length: usize) {
        if self.0.len() < length {
            self.0.resize(length, 0);
        }
    }

    pub fn holds(&self, step: &Step) -> bool {
        self.get(step.actor) >= step.number
    }
}

/// An actor's past, as it was when it last gained a step of another's. All its steps until the next such
/// gain share one, so a run of many actors needs no clock for each step. The default is the empty past.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Snapshot(u32);

#[derive(Clone, Debug)]
pub struct Step {
    pub actor: Actor,
    /// Counts the actor's steps from 1.
    pub number: u32,
    pub op: Op,
    /// The first word of the op's object, before the step.
    pub word: u32,
    /// The outcome that it had, and how many it could have had.
    pub variant: u32,
    pub variants: u32,
    /// What it cannot do without: the actor's last step, and those that started or woke the actor.
    pub causes: SmallVec<[StepId; 2]>,
    /// The last steps whose ops conflict with it.
    pub conflicts: SmallVec<[StepId; 2]>,
    pub(crate) past: Snapshot,
}

impl Step {
    pub fn choice(&self) -> Choice {
        Choice { actor: self.actor, variant: self.variant }
    }
}

#[derive(Clone, Default)]
pub struct Order {
    pub steps: Vec<Step>,
    /// The number of steps before any actor that spun went on, or in all.
    pub horizon: usize,
    /// The ops that stood at closed gates then.
    pub blocked: Vec<Step>,
    /// The last step of an actor that is no store buffer, and how many of its steps came in a row.
    pub(crate) run: Option<(StepId, u32)>,
    snapshots: Vec<Clock>,
    snapshot_bytes: usize,
}

/// Two steps of which the later could have come first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Race {
    pub first: StepId,
    /// Counts on through [`Order::blocked`] from the horizon.
    pub second: StepId,
}

impl Order {
    pub fn last_run(&self) -> Option<(&Step, u32)> {
        self.run.map(|(step, length)| (&self.steps[step], length))
    }

    /// The actor that made the last step, unless it should give way.
    pub(crate) fn incumbent(&self) -> Option<Actor> {
        /// After this many steps in a row, an actor may be waiting for another without saying so.
        const LONGEST_RUN: u32 = 2000;
        let (last, run) = self.last_run()?;
        (last.op.nature != Nature::Yield && run < LONGEST_RUN).then_some(last.actor)
    }

    pub fn past(&self, steps: impl IntoIterator<Item = StepId>) -> Clock {
        let mut clock = Clock::default();
        steps.into_iter().for_each(|step| _ = self.add_past(&mut clock, step));
        clock
    }

    /// The part of `past` that the actors cannot do without: their own steps, and whatever started or woke
    /// them. It leaves out those that only came before them at some object.
    pub fn essentials(&self, past: &Clock, actors: &[Actor]) -> Clock {
        let mut needed = Clock::default();
        actors.iter().for_each(|actor| needed.raise(*actor, past.get(*actor)));
        for step in self.steps.iter().rev() {
            if needed.holds(step) || step.number == past.get(step.actor) + 1 && actors.contains(&step.actor) {
                let causes = step.causes.iter().map(|cause| &self.steps[*cause]);
                causes
                    .filter(|cause| past.holds(cause))
                    .for_each(|cause| needed.raise(cause.actor, cause.number));
            }
        }
        needed
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        self.steps.len() * size_of::<Step>() + self.snapshot_bytes
    }

    pub(crate) fn clear(&mut self) {
        self.steps.clear();
        self.blocked.clear();
        self.snapshots.clear();
        (self.horizon, self.run, self.snapshot_bytes) = (0, None, 0);
    }

    /// Adds a step and its past to `clock`, and says whether that lacked it.
    pub(crate) fn add_past(&self, clock: &mut Clock, step: StepId) -> bool {
        let step = &self.steps[step];
        let is_new = !clock.holds(step);
        if is_new {
            self.add_snapshot(clock, step.past);
            clock.raise(step.actor, step.number);
        }
        is_new
    }

    pub(crate) fn add_snapshot(&self, clock: &mut Clock, Snapshot(number): Snapshot) {
        if let Some(index) = number.checked_sub(1) {
            clock.join(&self.snapshots[index as usize]);
        }
    }

    pub(crate) fn snapshot(&mut self, clock: &Clock) -> Snapshot {
        self.snapshots.push(clock.clone());
        self.snapshot_bytes += size_of::<Clock>() + size_of_val(&clock.0[..]);
        Snapshot(self.snapshots.len() as u32)
    }

    /// A step before the horizon, or one that was blocked there.
    pub(crate) fn attempt(&self, id: StepId) -> &Step {
        id.checked_sub(self.horizon).map_or_else(|| &self.steps[id], |index| &self.blocked[index])
    }

    pub(crate) fn attempts(&self) -> usize {
        self.horizon + self.blocked.len()
    }

    /// What the second step needs if it is to go before the first.
    pub(crate) fn needs(&self, race: Race) -> Clock {
        let second = self.attempt(race.second);
        let others =
            second.conflicts.iter().filter(|other| **other != race.first && second.op.gate.is_none());
        self.past(second.causes.iter().chain(others).copied())
    }

    /// Visits the races of which `second` is the later step, with their needs, until `visit` declines one.
    /// A step at a gate races with every earlier one that found the gate open, latest first.
    pub(crate) fn races(&self, second: StepId, mut visit: impl FnMut(Race, &Clock) -> bool) {
        let step = self.attempt(second);
        let Some(gate) = step.op.gate else {
            for &first in step.conflicts.iter().filter(|first| self.steps[**first].actor != step.actor) {
                let needs = self.needs(Race { first, second });
                if !needs.holds(&self.steps[first]) {
                    visit(Race { first, second }, &needs);
                }
            }
            return;
        };
        let needs = self.past(step.causes.iter().copied());
        let before = |later: &Step| {
            later.conflicts.iter().copied().filter(|other| self.steps[*other].op.conflicts(&step.op)).max()
        };
        for first in std::iter::successors(before(step), |later| before(&self.steps[*later])) {
            let other = &self.steps[first];
            let open = other.op.object() == step.op.object() && gate.admits(other.word);
            if needs.holds(other) || open && !visit(Race { first, second }, &needs) {
                return;
            }
        }
    }

    /// The choices that take the place of step `before`, to bring about the second step first. `before` is the
    /// first step, or an earlier one that the second does not need.
    pub(crate) fn reversal(&self, race: Race, before: StepId) -> impl Iterator<Item = Choice> {
        let needs = self.needs(race);
        let between = self.steps[before + 1..race.second.min(self.horizon)].iter();
        let head = Choice { actor: self.attempt(race.second).actor, variant: 0 };
        between.filter(move |step| needs.holds(step)).map(Step::choice).chain([head])
    }
}
