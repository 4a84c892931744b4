//! The C and C++ memory model, for programs that `racewit cc` built: RC11 (Lahav et al., 2017) as a
//! machine of views (Kang et al., 2017) that makes no promises, so a load never reads a later store.
//!
//! Each atomic object has its stores in modification order, and memory holds the last. A load may read
//! any that its thread's view allows, and a store may take any place after that view. These choices are
//! the variants of the step. It errs towards the stronger: an update always reads the last store, and a
//! sequentially consistent load sees all that the threads of earlier such operations had seen.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use racewit_format::Addr;
use racewit_guest::Stop;
use racewit_replay::instrumented_atomics::{Mark, MemoryOrder, Operation, Stub};
use racewit_search::{Actor, Op, SiteId, StepId, Strategy, Touch};
use rustc_hash::FxHashMap;

use super::thread::Action;
use super::{Run, SEQUENTIAL};
use crate::explore::places::Deed;

/// The distance between the times of two stores, which leaves room for others between them.
const GAP: u64 = 1 << 20;
/// How many of an object's last stores are kept.
const MOST_STORES: usize = 16;

/// For each object, the time of the last store that has been seen.
#[derive(Clone, Default)]
struct View(FxHashMap<Addr, u64>);

impl View {
    fn get(&self, object: Addr) -> u64 {
        self.0.get(&object).copied().unwrap_or(0)
    }

    fn see(&mut self, object: Addr, time: u64) {
        self.0.entry(object).and_modify(|seen| *seen = time.max(*seen)).or_insert(time);
    }

    fn join(&mut self, other: &View) {
        other.0.iter().for_each(|(object, time)| self.see(*object, *time));
    }
}

struct Store {
    time: u64,
    bytes: Bytes,
    /// What a load that acquires it comes to see.
    view: View,
    /// It is an update, so nothing comes between it and the store before.
    updates: bool,
}

#[derive(Clone, Default)]
struct Sight {
    now: View,
    /// What the next acquire fence brings, and what the last release fence has to give.
    acquirable: View,
    released: View,
}

#[derive(Default)]
pub struct Views {
    objects: BTreeMap<Addr, Vec<Store>>,
    threads: FxHashMap<Actor, Sight>,
    /// What each step's thread had seen after it.
    steps: Vec<View>,
    sequential: View,
    clock: u64,
    weak_choices: u32,
}

impl Views {
    pub fn renew(&mut self, range: &Range<Addr>) {
        self.objects.extract_if(range.clone(), |_, _| true).count();
    }

    /// `held` is what memory holds. If no store of the model's put it there, a plain one has.
    fn stores(&mut self, object: Addr, held: &Bytes) -> &mut Vec<Store> {
        let stores = self.objects.entry(object).or_default();
        if stores.last().is_none_or(|last| last.bytes != held) {
            self.clock += GAP;
            *stores =
                vec![Store { time: self.clock, bytes: held.clone(), view: View::default(), updates: false }];
        }
        stores
    }

    /// The stores that the operation may read or follow, last first.
    fn choices(&mut self, actor: Actor, mark: Mark, held: &Bytes) -> Vec<usize> {
        let mut floor = self.threads.entry(actor).or_default().now.get(mark.address);
        if mark.order == MemoryOrder::SeqCst {
            floor = floor.max(self.sequential.get(mark.address));
        }
        let stores = self.stores(mark.address, held);
        let allowed = |index: &usize| match (stores.get(index + 1), mark.operation) {
            (None, _) => true,
            (Some(_), _) if stores[*index].time < floor => false,
            (Some(_), Operation::Load) => true,
            (Some(next), Operation::Store) => !next.updates && next.time - stores[*index].time > 1,
            _ => false,
        };
        (0..stores.len()).rev().filter(allowed).collect()
    }

    /// The operation has read or followed the store at `index`, and left `bytes`.
    fn access(&mut self, actor: Actor, mark: Mark, index: usize, bytes: Bytes) {
        let Some(stores) = self.objects.get_mut(&mark.address) else { return };
        let (sight, before) = (self.threads.entry(actor).or_default(), &stores[index]);
        sight.now.see(mark.address, before.time);
        if mark.operation != Operation::Store {
            (if mark.order.acquires() { &mut sight.now } else { &mut sight.acquirable }).join(&before.view);
        }
        if mark.operation != Operation::Load {
            self.clock += GAP;
            let time = stores.get(index + 1).map_or(self.clock, |next| before.time.midpoint(next.time));
            sight.now.see(mark.address, time);
            let mut view = (if mark.order.releases() { &sight.now } else { &sight.released }).clone();
            let updates = mark.operation == Operation::Update;
            if updates {
                view.join(&before.view);
            }
            stores.insert(index + 1, Store { time, bytes, view, updates });
            stores.drain(..stores.len().saturating_sub(MOST_STORES));
        }
        if mark.order == MemoryOrder::SeqCst {
            self.sequential.join(&sight.now);
        }
    }

    fn fence(&mut self, actor: Actor, order: MemoryOrder) {
        let sight = self.threads.entry(actor).or_default();
        if order.acquires() {
            sight.now.join(&sight.acquirable);
        }
        if order == MemoryOrder::SeqCst {
            sight.now.join(&self.sequential);
            self.sequential = sight.now.clone();
        }
        if order.releases() {
            sight.released = sight.now.clone();
        }
    }
}

impl Run<'_, '_> {
    pub(super) fn pend_mark(&mut self, actor: Actor, site: SiteId, stub: Stub) {
        let mark = stub.decode(self.replay.guest.machine.cpu(), self.replay.guest.memory());
        let sequential = [mark.order, mark.failure_order]
            .contains(&MemoryOrder::SeqCst)
            .then(|| Touch::write(SEQUENTIAL, 1));
        let touches = mark
            .access()
            .map(|access| super::accesses::touch(&access))
            .into_iter()
            .chain(sequential)
            .collect();
        self.pend(actor, Op { site, touches, ..Op::default() }, Action::Mark(stub));
    }

    /// Passes views on along whatever else synchronises, and makes the step's marked operation, if it has one.
    pub(super) fn follow_views(
        &mut self,
        actor: Actor,
        action: Action,
        step: StepId,
        strategy: &mut dyn Strategy,
    ) {
        let made = &self.known.history.order.steps[step];
        let is_plain = || {
            !self.known.threads[actor.index()].atomic
                && self.known.places.spot(made.op.site).deed == Deed::Instruction
        };
        let synchronises =
            !matches!(action, Action::Mark(_) | Action::Sample) && !made.op.touches.is_empty() && !is_plain();
        let sight = self.views.threads.entry(actor).or_default();
        for earlier in made.causes.iter().chain(made.conflicts.iter().filter(|_| synchronises)) {
            sight.now.join(&self.views.steps[*earlier]);
        }
        if let Action::Mark(stub) = action {
            let id = self.thread(actor).id;
            self.executor.switch_thread(&mut self.replay.guest, id);
            self.make_mark(actor, stub, step, strategy);
        }
        self.views.steps.push(self.views.threads[&actor].now.clone());
    }

    fn make_mark(&mut self, actor: Actor, stub: Stub, step: StepId, strategy: &mut dyn Strategy) {
        let memory = self.replay.guest.memory();
        let asked = stub.decode(self.replay.guest.machine.cpu(), memory);
        let mark = asked.resolved(memory);
        if mark.operation == Operation::Fence {
            return self.views.fence(actor, mark.order);
        }
        let held = |run: &Self| {
            run.replay.guest.memory().slice(mark.address, mark.size.into()).ok().map(Bytes::copy_from_slice)
        };
        let Some(last) = held(self) else { return };
        let mut choices = self.views.choices(actor, mark, &last);
        let spent = self.views.weak_choices >= self.cut.options.weak_bound;
        self.report.weakly_bounded |= spent && choices.len() > 1;
        if spent || asked.operation == Operation::CompareExchange {
            choices.truncate(1);
        }
        let count = choices.len() as u32;
        let variant = if count > 1 { strategy.variant(step, count) } else { 0 };
        let made = &mut self.known.history.order.steps[step];
        (made.variant, made.variants) = (variant, count);
        let index = choices[variant as usize];
        if variant > 0 {
            self.views.weak_choices += 1;
            self.thread(actor).spin.reset();
            self.exchange(mark.address, self.views.objects[&mark.address][index].bytes.clone());
        }
        if variant > 0 || mark.operation != Operation::Load {
            self.finish_stub(actor);
        }
        let left = if variant > 0 { self.exchange(mark.address, last) } else { held(self).unwrap_or(last) };
        self.views.access(actor, mark, index, left);
    }

    /// Runs the live thread to the return of the stub at whose entry it stands.
    fn finish_stub(&mut self, actor: Actor) {
        let (id, guest) = (self.known.threads[actor.index()].id, &mut self.replay.guest);
        let cpu = guest.machine.cpu();
        let Ok(back) = guest.memory().get(cpu.stack_pointer()).map(Addr) else { return };
        self.known.places.probe(guest, back).returns = true;
        while guest.machine.cpu().pc != back
            && guest.process.is_runnable(id)
            && matches!(guest.run(id, 16), Ok(Stop::Probe))
        {}
        guest.machine.cpu_mut().forget_probe();
    }
}
