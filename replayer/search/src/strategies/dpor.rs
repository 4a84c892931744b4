//! Optimal dynamic partial order reduction: one execution for each class of equivalent schedules.
//!
//! As in TruSt (Kokologiannakis et al., 2022), each class has exactly one parent, so nothing is
//! remembered of finished work, memory is polynomial, and subtrees can be searched apart. Which
//! reversal is the one is told as in POP (Abdulla et al., 2024), widened here to any footprints and to
//! ops that block.
//!
//! A reversal puts a *schedule* before a freely chosen step: the *head*, which raced with that step, and
//! what the head needs. A race is reversed only if
//!
//! 1. its first step was chosen freely;
//! 2. the second needs every head between the two, since the same schedule turns up without the others;
//! 3. heads that are independent of each other overtake one step in the order of their actors.
//!
//! With a bound, a reversal is dropped if the past of the heads is over it. That past is a part of every
//! class that the reversal leads to. The steps outside it are the slack that preemption bounding needs
//! (Marmanis et al., 2023), so some executions go over the bound, and none within it is lost.

use std::collections::VecDeque;

use super::{Script, Share};
use crate::order::Race;
use crate::{Actor, Bound, Choice, Clock, Covered, Order, StepId, Strategy, Turn};

/// Every share runs the same executions until this many subtrees wait, and then takes its own.
const SUBTREES_TO_SHARE: usize = 512;
/// The most that waiting executions may hold.
const MOST_BYTES: usize = 300 << 20;
/// A step at a gate can race with every earlier one, so the branches of a long execution need a limit.
const MOST_BRANCHES: usize = 1 << 20;
/// Each branch is held against the bounds with all the steps of its execution. Once the branches that were
/// dropped in a row have had this many, a tenth of a second's worth, the next is taken unchecked, so that
/// the driver can look at its clock.
const MOST_WEIGHED: usize = 1 << 23;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Free,
    Scheduled,
    Head {
        against: Actor,
    },
    /// Chosen freely, but not with its first outcome.
    Varied,
}

#[derive(Clone, Copy)]
enum Branch {
    Reverse(Race),
    Vary(StepId, u32),
}

/// An execution with branches left to take.
struct Frame {
    order: Order,
    marks: Vec<Mark>,
    branches: Vec<Branch>,
}

pub struct Dpor {
    bounds: Vec<Bound>,
    share: Share,
    /// The work has been divided.
    divided: bool,
    frames: VecDeque<Frame>,
    held_bytes: usize,
    started: bool,
    ended: bool,
    script: Script,
    marks: Vec<Mark>,
    /// The bound that has dropped a reversal, and whether anything else has.
    limited_by: Option<Bound>,
    lossy: bool,
}

impl Dpor {
    pub fn new(bounds: Vec<Bound>, share: Share) -> Dpor {
        Dpor {
            bounds,
            share,
            divided: share.count == 1,
            frames: VecDeque::new(),
            held_bytes: 0,
            started: false,
            ended: false,
            script: Script::default(),
            marks: Vec::new(),
            limited_by: None,
            lossy: false,
        }
    }

    fn divide(&mut self) {
        let mut number = 0;
        for frame in &mut self.frames {
            frame.branches.retain(|_| {
                number += 1;
                number % self.share.count == self.share.index
            });
        }
        self.divided = true;
    }

    /// Until the work is divided the search goes by breadth, which yields subtrees of like size.
    fn next_branch(&mut self) -> Option<(usize, Branch)> {
        if !self.divided
            && self.frames.iter().map(|frame| frame.branches.len()).sum::<usize>() >= SUBTREES_TO_SHARE
        {
            self.divide();
        }
        loop {
            let index = if self.divided { self.frames.len().checked_sub(1)? } else { 0 };
            match self.frames.get_mut(index)?.branches.pop() {
                Some(branch) => return Some((index, branch)),
                None => self.held_bytes -= self.frames.remove(index)?.size(),
            }
        }
    }

    fn branches(&self, order: &Order) -> Vec<Branch> {
        let marks = &self.marks;
        let heads: Vec<StepId> = heads(marks).collect();
        let last_is_new =
            matches!(marks.last(), Some(Mark::Head { .. })) && order.steps[marks.len() - 1].variant == 0;
        let mut branches = Vec::new();
        for second in marks.len() - usize::from(last_is_new)..order.attempts() {
            if branches.len() >= MOST_BRANCHES {
                break;
            }
            let step = order.attempt(second);
            branches.extend((1..step.variants).map(|variant| Branch::Vary(second, variant)));
            // A step at a gate has met all of its races at once, before it became a head.
            if second < marks.len() && step.op.gate.is_some() {
                continue;
            }
            order.races(second, |race, needs| {
                let mut between = heads.iter().rev().take_while(|head| **head > race.first);
                let parsimonious = between.all(|head| *head == second || needs.holds(&order.steps[*head]));
                let free = marks.get(race.first).is_none_or(|mark| *mark == Mark::Free);
                if parsimonious && free && overtakes_in_order(order, marks, race, needs) {
                    branches.push(Branch::Reverse(race));
                }
                parsimonious
            });
        }
        branches
    }
}

fn heads(marks: &[Mark]) -> impl Iterator<Item = StepId> {
    (0..marks.len()).filter(|step| matches!(marks[*step], Mark::Head { .. } | Mark::Varied))
}

fn overtakes_in_order(order: &Order, marks: &[Mark], race: Race, needs: &Clock) -> bool {
    let (overtaken, second) = (order.steps[race.first].actor, order.attempt(race.second));
    for (head, mark) in order.steps.iter().zip(marks.get(..race.first).unwrap_or_default()).rev() {
        match *mark {
            Mark::Scheduled => {}
            Mark::Head { against }
                if against == overtaken && !needs.holds(head) && !head.op.conflicts(&second.op) =>
            {
                if head.actor > second.actor {
                    return false;
                }
            }
            _ => break,
        }
    }
    true
}

impl Frame {
    fn size(&self) -> usize {
        self.order.size() + self.branches.capacity() * size_of::<Branch>()
    }

    /// The steps that every class behind the branch has.
    fn commitments(&self, branch: Branch) -> Clock {
        let (Branch::Reverse(Race { second: step, .. }) | Branch::Vary(step, _)) = branch;
        let heads = heads(&self.marks).filter(|head| *head != step);
        self.order.past(heads.chain(self.order.attempt(step).causes.iter().copied()))
    }

    fn plan(&self, branch: Branch) -> (Script, Vec<Mark>) {
        let (Branch::Reverse(Race { first: step, .. }) | Branch::Vary(step, _)) = branch;
        let actor = self.order.steps[step].actor;
        let mut choices: Vec<Choice> = self.order.steps[..step].iter().map(|step| step.choice()).collect();
        let mut marks = self.marks.clone();
        marks.resize(step, Mark::Free);
        let last = match branch {
            Branch::Reverse(race) => {
                choices.extend(self.order.reversal(race, step));
                Mark::Head { against: actor }
            }
            Branch::Vary(_, variant) => {
                choices.push(Choice { actor, variant });
                self.marks.get(step).copied().unwrap_or(Mark::Varied)
            }
        };
        marks.resize(choices.len() - 1, Mark::Scheduled);
        marks.push(last);
        let then = if let Mark::Head { against } = last { Some(against) } else { None };
        (Script::new(choices, then), marks)
    }
}

impl Strategy for Dpor {
    fn begin(&mut self) -> bool {
        if !std::mem::replace(&mut self.started, true) {
            return true;
        }
        let mut weighed = 0;
        while let Some((index, branch)) = self.next_branch() {
            let frame = &self.frames[index];
            let bounds = if weighed < MOST_WEIGHED { &self.bounds[..] } else { &[] };
            weighed += frame.order.steps.len();
            match bounds.iter().find(|bound| !bound.admits(&frame.order, &frame.commitments(branch))) {
                Some(bound) => self.limited_by = self.limited_by.max(Some(*bound)),
                None => {
                    (self.script, self.marks) = frame.plan(branch);
                    return true;
                }
            }
        }
        self.ended = true;
        false
    }

    fn choose(&mut self, turn: &Turn<'_>) -> Option<Actor> {
        self.script.choose(turn)
    }

    fn favourite(&self, order: &Order) -> Option<Actor> {
        self.script.favourite(order)
    }

    fn variant(&mut self, step: StepId, count: u32) -> u32 {
        self.script.variant(step, count)
    }

    fn end(&mut self, order: &Order) {
        if self.script.strayed || order.horizon < self.marks.len() || self.held_bytes > MOST_BYTES {
            self.lossy = true;
            return;
        }
        let branches = self.branches(order);
        self.lossy |= branches.len() >= MOST_BRANCHES;
        if !branches.is_empty() {
            let frame = Frame { order: order.clone(), marks: std::mem::take(&mut self.marks), branches };
            self.held_bytes += frame.size();
            self.frames.push_back(frame);
        }
    }

    /// The other shares do not know what this one has learnt, so it takes over their work.
    fn restart(&mut self) {
        let share = if self.divided { Share::WHOLE } else { self.share };
        *self = Dpor::new(std::mem::take(&mut self.bounds), share);
    }

    fn is_systematic(&self) -> bool {
        true
    }

    fn is_repeat(&self) -> bool {
        !self.divided && self.share.index > 0
    }

    fn covered(&self) -> Covered {
        match self.limited_by {
            _ if self.lossy || !self.ended => Covered::Samples,
            Some(bound) => Covered::Within(bound),
            None => Covered::Everything,
        }
    }
}
