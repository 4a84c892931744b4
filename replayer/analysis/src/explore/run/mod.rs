//! One execution. Every thread stands at an op; the strategy picks one, and that thread runs to its next.
//!
//! A thread that crashes, or is about to end the process, is only set aside, so that the others still
//! show what they would have done had they been first.

mod accesses;
mod advance;
mod buffers;
mod calls;
mod kernel;
mod sightings;
mod state;
mod stuck;
mod thread;
mod views;

use racewit_format::{Addr, Event, Outcome, ThreadId};
use racewit_guest::Call;
use racewit_machine::Memory;
use racewit_search::{Actor, Choice, Nature, Offer, Op, Strategy, Touch, Turn};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub use sightings::{Key, Scene, Sighting, Stand};
pub use state::Roots;
pub use thread::Thread;

use super::heap::Heap;
use super::stage::{Cut, Knowledge};
use super::{Ending, MemoryModel, Monitor};
use crate::executor::{Assumptions, Executor};
use racewit_replay::replay::Replay;
use thread::{Action, Status};

/// Objects that are not in memory have addresses below the guest's.
const KERNEL: Addr = Addr(0x100);
const OUTPUT: Addr = Addr(0x108);
const LIBRARY_STATE: Addr = Addr(0x110);
const ALLOCATOR: Addr = Addr(0x120);
const SEQUENTIAL: Addr = Addr(0x118);
const MEMBARRIER: Addr = Addr(0x128);
/// The most that the steps of one execution may take, which is about 400,000 of them.
const MOST_BYTES: usize = 64 << 20;
/// What a step, and the start of an execution, cost in transfers.
const STEP_COST: u64 = 64;
const START_COST: u64 = 1000;
/// How many steps the others get once a thread has crashed or is about to end the process.
const LAST_STEPS: usize = 2000;

pub struct Run<'r, 'l> {
    replay: &'r mut Replay<'l>,
    cut: &'r Cut<'r>,
    known: &'r mut Knowledge,
    monitor: &'r mut dyn Monitor,
    executor: Executor<'r>,
    heap: Heap<'r>,
    views: views::Views,
    unrooted: state::Unrooted,
    /// The threads that the present step has started or woken.
    stirred: Vec<Actor>,
    /// How often each shared object has changed, and all of them together.
    versions: FxHashMap<Addr, u32>,
    changes: u64,
    /// The controls of the calls of `pthread_once` that are under way.
    onces: FxHashSet<Addr>,
    /// Where the stacks begin, and a page above that is in none that is private.
    lowest_stack: Addr,
    plain_page: Addr,
    transfers: u64,
    step_limit: usize,
    /// Waits that were ended for want of anything else to do.
    last_resorts: u32,
    /// The actor whose blocked call has a result, possibly only ahead of earlier recorded calls.
    retried_actor: Option<Actor>,
    /// The first crash, and the events that replay it.
    crash: Option<(Outcome, Vec<Event>)>,
    panics: Vec<Key>,
    goal: Option<&'r Sighting>,
    /// The choices that are going to be made, as far as they are known.
    script: &'r [Choice],
    /// Some thread has stood at an access that is not known to be atomic.
    has_plain_ops: bool,
    ending: Option<Ending>,
    pub report: RunReport,
}

#[derive(Default)]
pub struct RunReport {
    pub sightings: Vec<Sighting>,
    /// The guest stands at the goal.
    pub scene: Option<Scene>,
    pub assumptions: Assumptions,
    /// Only the start of a long access was compared with those of other threads.
    pub has_unchecked_bytes: bool,
    /// How often a thread that could have gone on was stopped.
    pub preemptions: u32,
    /// A loop or a wait was cut short, so other schedules may lie beyond.
    pub bounded: bool,
    /// A load or store had no more weak choices left.
    pub weakly_bounded: bool,
    /// A stack has turned out to be shared.
    pub learnt: bool,
    /// The search's time ran out within the execution.
    pub late: bool,
    /// It had more steps than are kept.
    pub outgrown: bool,
    /// What it has cost, in transfers.
    pub effort: u64,
    pub accesses: u64,
    /// The calls that were never answered.
    pub unanswered: Vec<Call>,
}

fn word_at(memory: &Memory, onces: &FxHashSet<Addr>, op: &Op) -> u32 {
    let Some(object) = op.object() else { return 0 };
    let word = memory.get::<u32>(object).unwrap_or(0);
    if onces.is_empty() { word } else { word | u32::from(onces.contains(&object)) }
}

impl<'r, 'l> Run<'r, 'l> {
    /// With a goal, the execution ends where it first sees that, and is told the choices that lead there.
    pub fn new(
        replay: &'r mut Replay<'l>,
        cut: &'r Cut<'r>,
        known: &'r mut Knowledge,
        monitor: &'r mut dyn Monitor,
        goal: Option<(&'r Sighting, &'r [Choice])>,
    ) -> Run<'r, 'l> {
        known.history.clear();
        for thread in &mut known.threads {
            (thread.status, thread.action, thread.last_step, thread.handle) =
                (Status::Gone, Action::Nothing, None, 0);
        }
        Run {
            replay,
            cut,
            known,
            monitor,
            executor: cut.executor.clone(),
            heap: Heap::new(&cut.blocks),
            views: views::Views::default(),
            unrooted: state::Unrooted::default(),
            stirred: Vec::new(),
            versions: FxHashMap::default(),
            changes: 0,
            onces: FxHashSet::default(),
            lowest_stack: racewit_machine::WINDOW.end,
            plain_page: Addr::NULL,
            transfers: 0,
            step_limit: usize::MAX,
            last_resorts: 0,
            retried_actor: None,
            crash: None,
            panics: Vec::new(),
            goal: goal.map(|(sighting, _)| sighting),
            script: goal.map_or(&[], |(_, script)| script),
            has_plain_ops: false,
            ending: None,
            report: RunReport::default(),
        }
    }

    /// Returns how it ended, and the events that replay it.
    pub fn perform(mut self, strategy: &mut dyn Strategy) -> (Ending, Vec<Event>, RunReport) {
        let ids: SmallVec<[ThreadId; 8]> = self.replay.guest.process.threads().map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| _ = self.add_thread(None, id));
        self.settle_stirred();
        while self.ending.is_none() {
            if self.is_over() {
                self.run_out();
            } else if let Some(actor) = self.choose(strategy) {
                self.step(actor, strategy);
                self.settle_stirred();
            }
        }
        self.close_order();
        if self.cut.wants_findings && self.goal.is_none() {
            self.foresee();
        }
        self.report.effort =
            START_COST + self.transfers + STEP_COST * self.known.history.order.steps.len() as u64;
        let execution = self.executor.finish_execution(&self.replay.guest);
        self.report.assumptions = execution.assumptions;
        match (self.crash, self.ending) {
            (Some((outcome, events)), _) => (Ending::Ended(outcome), events, self.report),
            (None, ending) => (ending.unwrap_or(Ending::Cut), execution.events, self.report),
        }
    }

    /// The clock is read only in an execution that takes long.
    fn is_over(&mut self) -> bool {
        const LONG: u64 = 1 << 18;
        const MANY_STEPS: usize = 1 << 10;
        let (order, limits) = (&self.known.history.order, self.known.limits);
        let steps = order.steps.len();
        let is_long = self.transfers > LONG || steps > MANY_STEPS;
        self.report.late = is_long && limits.is_some_and(|limits| limits.is_over());
        self.report.outgrown = order.size() > MOST_BYTES;
        let has_missed = steps >= self.script.len() && self.goal.is_some_and(|goal| goal.foreseen.is_some());
        has_missed
            || steps >= self.step_limit
            || self.transfers > self.cut.extent.horizon
            || self.report.late
            || self.report.outgrown
    }

    fn thread(&mut self, actor: Actor) -> &mut Thread {
        &mut self.known.threads[actor.index()]
    }

    fn actors(&self) -> impl Iterator<Item = Actor> + use<> {
        (0..self.known.threads.len() as u32).map(Actor)
    }

    fn is_enabled(&self, thread: &Thread, systematic: bool) -> bool {
        let (threads, memory) = (&self.known.threads, self.replay.guest.memory());
        let stands = match thread.status {
            Status::Ready if thread.action == Action::Membarrier => {
                threads.iter().all(|other| other.buffer.is_empty())
            }
            Status::Ready => {
                !matches!(thread.action, Action::Fence | Action::Exit) || thread.buffer.is_empty()
            }
            Status::Joining(other) => threads[other.index()].status == Status::Gone && self.has_exited(other),
            Status::Spinning(_, since) => !systematic && since < self.changes,
            Status::Buffer(owner) => !threads[owner.index()].buffer.is_empty(),
            Status::Gone | Status::Blocked | Status::Ending => false,
        };
        stands && thread.op.gate.is_none_or(|gate| gate.admits(word_at(memory, &self.onces, &thread.op)))
    }

    fn has_exited(&self, actor: Actor) -> bool {
        self.known.threads[actor.index()].action == Action::Exit
    }

    /// If the strategy's favourite can go on, only that and the actor which it may preempt are of interest.
    fn offers(&self, strategy: &dyn Strategy) -> SmallVec<[Offer<'_>; 16]> {
        let systematic = strategy.is_systematic();
        let offer = |actor: Actor| {
            let thread = self.known.threads.get(actor.index())?;
            self.is_enabled(thread, systematic).then_some(Offer { actor, op: &thread.op })
        };
        let order = &self.known.history.order;
        let favourite =
            strategy.favourite(order).filter(|_| self.cut.options.memory_model != MemoryModel::Tso);
        let Some(due) = favourite.and_then(offer) else {
            return self.actors().filter_map(offer).collect();
        };
        let last = order.last_run().map(|(last, _)| last.actor).filter(|last| *last != due.actor);
        let mut offers: SmallVec<_> = last.and_then(offer).into_iter().chain([due]).collect();
        offers.sort_unstable_by_key(|offer: &Offer<'_>| offer.actor);
        offers
    }

    fn choose(&mut self, strategy: &mut dyn Strategy) -> Option<Actor> {
        let state = strategy.wants_state().then(|| self.state());
        let offers = self.offers(strategy);
        if offers.is_empty() {
            drop(offers);
            self.unstick();
            return None;
        }
        let turn = Turn { offers: &offers, order: &self.known.history.order, state };
        let chosen = strategy.choose(&turn);
        let preempts = |(last, _): (&racewit_search::Step, u32)| {
            chosen != Some(last.actor) && last.op.nature != Nature::Yield && turn.is_offered(last.actor)
        };
        let preempts = turn.order.last_run().is_some_and(preempts);
        drop(offers);
        self.report.preemptions += u32::from(preempts);
        self.ending = chosen.is_none().then_some(Ending::Known);
        chosen
    }

    fn step(&mut self, actor: Actor, strategy: &mut dyn Strategy) {
        let Thread { status, action, last_flush, .. } = *self.thread(actor);
        match status {
            Status::Buffer(owner) => return self.flush(actor, owner),
            Status::Spinning(..) => self.thread(actor).spin.resume(),
            Status::Joining(other) => self.follow_last_step(actor, other),
            _ => {}
        }
        self.look_for_freed(actor);
        if self.ending.is_some() {
            return;
        }
        if let (Action::Fence | Action::Exit, Some(flush)) = (action, last_flush) {
            self.known.history.follow(actor, flush);
        }
        let op = std::mem::take(&mut self.thread(actor).op);
        let word = word_at(self.replay.guest.memory(), &self.onces, &op);
        let before: SmallVec<[Option<u64>; 2]> =
            op.touches.iter().map(|touch| self.contents(touch)).collect();
        let (touches, yields) = (op.touches.clone(), op.nature == Nature::Yield);
        let step = self.known.history.step(actor, op, word, action == Action::Free);
        if self.cut.options.memory_model == MemoryModel::Rc11 {
            self.follow_views(actor, action, step, strategy);
        }
        let thread = self.thread(actor);
        (thread.status, thread.last_step) = (Status::Ready, Some(step));
        thread.last_object = touches.first().map(|touch| touch.start);
        if action == Action::Exit {
            thread.status = Status::Gone;
            return;
        } else if yields {
            thread.spin.yielded();
        }
        let wrote_under_lock = thread.wrote_under_lock;
        self.advance(actor, action, step);
        for (touch, before) in touches.iter().zip(before) {
            let changed = touch.writes && (before.is_none() || before != self.contents(touch));
            self.note_touch(actor, touch, changed, action == Action::Lock, wrote_under_lock);
        }
        self.look_for_spin(actor);
    }

    /// The bytes belong to a new object.
    fn renew(&mut self, range: &std::ops::Range<Addr>) {
        self.known.history.renew(range);
        self.heap.renew(range);
        self.views.renew(range);
    }

    fn follow_last_step(&mut self, actor: Actor, other: Actor) {
        if let Some(step) = self.thread(other).last_step {
            self.known.history.follow(actor, step);
        }
    }

    /// `None` if they are too many to compare, or not in memory.
    fn contents(&self, touch: &Touch) -> Option<u64> {
        let mut word = [0; 8];
        let bytes = self.replay.guest.memory().slice(touch.start, touch.length).ok()?;
        word.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(u64::from_le_bytes(word))
    }

    /// Taking a lock and giving it back is no change unless something was written in between.
    fn note_touch(
        &mut self,
        actor: Actor,
        touch: &Touch,
        changed: bool,
        locks: bool,
        wrote_under_lock: bool,
    ) {
        self.reach(actor, *touch);
        let thread = &mut self.known.threads[actor.index()];
        let held = thread.held.iter().position(|lock| *lock == touch.start);
        let counts = match held {
            _ if !changed => false,
            _ if locks => {
                thread.held.push(touch.start);
                false
            }
            Some(index) => {
                thread.held.remove(index);
                wrote_under_lock
            }
            None => true,
        };
        thread.wrote_under_lock &= !thread.held.is_empty();
        let version = self.versions.entry(touch.start).or_default();
        *version += u32::from(counts);
        self.changes += u64::from(counts);
        thread.spin.saw(touch.start, *version);
    }

    fn look_for_spin(&mut self, actor: Actor) {
        let thread = &mut self.known.threads[actor.index()];
        // A thread that polls under a lock is stopped once it has let go of that.
        let may_stop =
            thread.held.is_empty() || thread.op.gate.is_none() && thread.op.nature == Nature::Yield;
        if thread.status == Status::Ready
            && !matches!(thread.action, Action::Exit | Action::Fence | Action::Sample)
            && let Some((how, since)) =
                thread.spin.arrive(self.replay.guest.cpu(thread.id), self.replay.guest.memory(), self.changes)
            && (may_stop || how == super::spin::Spinning::Likely)
        {
            thread.status = Status::Spinning(how, since);
        }
    }

    fn close_order(&mut self) {
        let waiting =
            self.actors().zip(&self.known.threads).filter(|(_, thread)| thread.status == Status::Ready);
        self.known.history.close(waiting.map(|(actor, thread)| (actor, &thread.op)));
    }

    /// A thread has crashed or is about to end the process.
    fn wind_down(&mut self) {
        let steps = self.known.history.order.steps.len();
        self.step_limit = self.step_limit.min(2 * steps + LAST_STEPS);
    }
}
