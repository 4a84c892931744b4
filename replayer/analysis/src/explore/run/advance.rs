//! Runs a thread from one op to the next.

use racewit_format::{Addr, Outcome, ThreadId};
use racewit_guest::{Notice, State, Stop};
use racewit_machine::{Access, Protection};
use racewit_search::{Actor, Nature, Op, StepId, Touch};
use racewit_symbols::Origin;
use smallvec::SmallVec;

use super::accesses::touch;
use super::thread::{Action, Status, Thread};
use super::{Key, MEMBARRIER, Run};
use crate::explore::functions::UNLOCKED;
use crate::explore::places::{Deed, Instruction, Kind};
use crate::explore::{Ending, MemoryModel};

/// After this many transfers with no op, other threads may go first. Within a library, where the thread
/// may hold a lock that the search knows nothing of, it takes far more.
const SLICE: u64 = 1 << 14;
const LIBRARY_SLICE: u64 = 1 << 22;

impl Run<'_, '_> {
    /// Actors are named by who started them and when, which does not depend on the schedule.
    pub(super) fn actor(&mut self, parent: Option<Actor>, number: u32) -> Actor {
        let next = Actor(self.known.actors.len() as u32);
        let actor = *self.known.actors.entry((parent, number)).or_insert(next);
        self.known.threads.resize_with(self.known.actors.len(), Thread::default);
        actor
    }

    pub(super) fn add_thread(&mut self, parent: Option<Actor>, id: ThreadId) -> Actor {
        let number = parent.map_or(id.0, |parent| {
            self.thread(parent).children += 1;
            self.thread(parent).children
        });
        let actor = self.actor(parent, number);
        let (cpu, memory) = (self.replay.guest.cpu(id), self.replay.guest.memory());
        let (handle, top) = (cpu.fs_base, cpu.stack_pointer());
        let extent = memory.region(top - 1).map_or(top..top, |(extent, _)| extent.clone());
        // glibc hands a dead thread's stack, and the thread-locals above it, to a new one.
        let guarded =
            memory.region(extent.start - 1).is_some_and(|(_, below)| below.protection == Protection::NONE);
        let stack = if guarded || id == ThreadId::MAIN { extent.start..extent.end } else { top..top };
        if parent.is_some() && !stack.is_empty() {
            self.renew(&(stack.start..stack.end.min(Addr(handle).max(top))));
        }
        let mut spin = std::mem::take(&mut self.thread(actor).spin);
        spin.reset();
        let stack_escapes = self.stack_escapes(actor, id);
        (self.lowest_stack, self.plain_page) = (self.lowest_stack.min(stack.start), Addr::NULL);
        *self.thread(actor) =
            Thread { id, status: Status::Blocked, handle, stack, stack_escapes, spin, ..Thread::default() };
        self.stirred.push(actor);
        actor
    }

    /// Runs the threads that have been started or woken to their first ops. In a witness, each does so only
    /// when its turn comes, which saves a switch.
    pub(super) fn settle_stirred(&mut self) {
        let next = self.script.get(self.known.history.order.steps.len()).map(|choice| choice.actor);
        while self.ending.is_none() && !self.stirred.is_empty() {
            let due = next.or_else(|| self.goal?.racers().find(|actor| self.stirred.contains(actor)));
            let is_ready = |due: Actor| {
                self.known.threads.get(due.index()).is_some_and(|thread| self.is_enabled(thread, false))
            };
            let index = match self.stirred.iter().position(|actor| Some(*actor) == due) {
                None if due.is_some_and(is_ready) => return,
                index => index.unwrap_or(0),
            };
            let actor = self.stirred.remove(index);
            self.thread(actor).spin.reset();
            self.advance(actor, Action::Nothing, 0);
        }
    }

    /// Does what the op of `step` takes, and runs the thread to its next.
    pub(super) fn advance(&mut self, actor: Actor, action: Action, step: StepId) {
        let id = self.thread(actor).id;
        self.executor.switch_thread(&mut self.replay.guest, id);
        self.thread(actor).status = Status::Ready;
        self.show_buffer(actor);
        let arrived = match action {
            Action::Sample => {
                self.sample(actor);
                self.stands_at_op(actor, true)
            }
            Action::Fence => {
                self.thread(actor).unfenced = false;
                self.replay.guest.process.call(id).is_none() && self.stands_at_op(actor, true)
            }
            Action::Store => {
                self.buffer_store(actor, step);
                false
            }
            Action::TimeOut => !self.time_out(actor),
            Action::Call => !self.make_call(actor, step),
            Action::Lock | Action::Free => {
                self.enter_call(actor);
                false
            }
            Action::EndOnce => {
                let control = self.thread(actor).last_object;
                self.onces.retain(|other| Some(*other) != control);
                self.stands_at_op(actor, false)
            }
            Action::Nothing | Action::Exit | Action::Membarrier | Action::Mark(_) => false,
        };
        if !arrived {
            self.run_to_op(actor);
        }
        if self.report.scene.is_none() {
            self.hide_buffer(actor);
            self.look_for_race(actor);
        }
    }

    fn run_to_op(&mut self, actor: Actor) {
        let (id, began) = (self.thread(actor).id, self.transfers);
        while self.ending.is_none() {
            match self.replay.guest.process.thread(id).map(|thread| thread.state.clone()) {
                None => return self.pend(actor, Op::default(), Action::Exit),
                Some(State::Waiting(_)) => return self.waits(actor),
                Some(State::Calling(_)) if self.calls(actor) => return,
                Some(State::Calling(_)) => continue,
                Some(State::Runnable) => {}
            }
            let before = self.replay.guest.machine.cpu().count;
            // Slices end at the same points, however many probes lie within them.
            let thread = &self.known.threads[actor.index()];
            self.replay
                .guest
                .machine
                .memory
                .set_runtime_mapping(thread.in_allocator() || thread.is_creating_thread);
            let Some(stop) = self.executor.run_thread(
                &mut self.replay.guest,
                id,
                SLICE - (self.transfers - began) % SLICE,
            ) else {
                return self.ending = Some(Ending::Abandoned);
            };
            let (count, pc) = (self.replay.guest.machine.cpu().count, self.replay.guest.machine.cpu().pc);
            self.transfers += count - before;
            self.read_log(actor);
            if !self.replay.guest.notices.is_empty() {
                self.take_notices(actor);
            }
            if let Some(outcome) = self.replay.guest.process.ended.clone() {
                return self.process_ended(actor, outcome);
            }
            let ran = self.transfers - began;
            let gives_way = match stop {
                Stop::Probe if self.stands_at_op(actor, false) => return,
                Stop::Yielded => !self.thread(actor).in_allocator() || ran > SLICE,
                Stop::Paused if ran >= SLICE => {
                    let in_library =
                        self.replay.space.origin(pc) == Origin::Runtime || self.thread(actor).in_allocator();
                    !in_library || ran >= LIBRARY_SLICE
                }
                _ => {
                    ran >= LIBRARY_SLICE && stop != Stop::Calling && self.replay.guest.process.is_runnable(id)
                }
            };
            if gives_way {
                return self.pend(actor, Op { nature: Nature::Yield, ..Op::default() }, Action::Nothing);
            }
        }
    }

    pub(super) fn pend(&mut self, actor: Actor, op: Op, action: Action) {
        let thread = self.thread(actor);
        (thread.status, thread.op, thread.action) = (Status::Ready, op, action);
        thread.accesses.clear();
        thread.atomic = false;
    }

    /// Makes the thread stand at an op that accesses the user's memory.
    pub(super) fn pend_accesses(
        &mut self,
        actor: Actor,
        op: Op,
        action: Action,
        accesses: SmallVec<[Access; 2]>,
        atomic: bool,
    ) {
        self.pend(actor, op, action);
        self.has_plain_ops |= !atomic;
        (self.thread(actor).accesses, self.thread(actor).atomic) = (accesses, atomic);
    }

    fn process_ended(&mut self, actor: Actor, outcome: Outcome) {
        let guest = &mut self.replay.guest;
        if !matches!(outcome, Outcome::Crashed(_)) {
            self.blame_panic(&outcome);
            self.thread(actor).status = Status::Gone;
            self.report.bounded |= self.known.threads.iter().any(|thread| thread.status == Status::Ready);
            return self.ending = Some(Ending::Ended(outcome));
        }
        let pc = guest.machine.cpu().pc;
        let in_library = self.known.places.origin(&self.replay.space, pc) == Origin::Runtime;
        let key = Key::Crash(if in_library { self.thread(actor).caller } else { pc });
        self.sight(key, self.known.history.past(actor), |_| Some(super::Scene::Crash));
        self.crash.get_or_insert_with(|| {
            (outcome, self.executor.clone().finish_execution(&self.replay.guest).events)
        });
        (self.thread(actor).status, self.thread(actor).action) = (Status::Gone, Action::Nothing);
        if self.report.scene.is_none() {
            (self.replay.guest.process.ended, self.replay.guest.process.fatal) = (None, None);
            self.wind_down();
        }
    }

    pub(super) fn take_notices(&mut self, actor: Actor) {
        let mut woke = false;
        for notice in std::mem::take(&mut self.replay.guest.notices) {
            match notice {
                Notice::Spawned(id) => {
                    self.thread(actor).is_creating_thread = false;
                    let child = self.add_thread(Some(actor), id);
                    self.follow_last_step(child, actor);
                }
                Notice::Woke { .. } => woke = true,
                Notice::Renewed(range) | Notice::Unmapped(range) | Notice::Moved { to: range, .. } => {
                    self.renew(&range)
                }
                Notice::MappedCode { at, file, offset } if self.known.modules.insert((at, file)) => {
                    let racewit_replay::replay::Replay { guest, space, library, .. } = &mut *self.replay;
                    library.module(file).map(|module| space.add(module, at, offset));
                    self.known.places.hook_module(guest, space, at, false);
                }
                _ => {}
            }
        }
        if woke {
            self.thread(actor).spin.reset();
            self.learn_futex_site();
            self.stir_woken(Some(actor));
        }
    }

    /// Says whether the thread, which has stopped at a probe, stands at an op. With `again`, the monitor
    /// has had its turn here.
    fn stands_at_op(&mut self, actor: Actor, again: bool) -> bool {
        let (place, instruction) = self.known.places.here(&mut self.replay.guest, &self.replay.space);
        if place.returns && self.leave_call(actor) {
            return true;
        }
        if self.thread(actor).in_allocator() {
            return instruction.kind.is_locked() && self.must_fence(actor);
        }
        if place.sampled && !again && self.stands_at_sample(actor) {
            return true;
        }
        place.function.is_some_and(|function| self.stands_at_call(actor, function))
            || self.stands_at_instruction(actor, instruction)
    }

    fn stands_at_sample(&mut self, actor: Actor) -> bool {
        let (id, mut ranges) = (self.thread(actor).id, Vec::new());
        self.monitor.reads(&self.replay.guest, &self.replay.space, id, &mut ranges);
        let reads: SmallVec<[Access; 8]> =
            ranges.iter().map(|range| Access::read(range.start, range.end - range.start)).collect();
        let site = self.known.places.site(self.replay.guest.machine.cpu().pc, Deed::Sample);
        let shared = self.is_shared(actor, site, &reads, false);
        match shared {
            true => self.pend(
                actor,
                Op { site, touches: reads.iter().map(touch).collect(), ..Op::default() },
                Action::Sample,
            ),
            false => self.sample(actor),
        }
        shared
    }

    fn sample(&mut self, actor: Actor) {
        let (id, mut more) = (self.thread(actor).id, Vec::new());
        if self.crash.is_none() && self.goal.is_none() {
            self.monitor.reached(&self.replay.guest, &self.replay.space, id, &mut more);
        }
        more.into_iter().for_each(|pc| self.known.places.probe(&mut self.replay.guest, pc).sampled = true);
    }

    fn stands_at_instruction(
        &mut self,
        actor: Actor,
        Instruction { site, origin, kind }: Instruction,
    ) -> bool {
        let locked = kind.is_locked();
        if locked && self.must_fence(actor) {
            return true;
        }
        let relock = self.thread(actor).relock.filter(|(_, waited)| *waited && locked);
        match kind {
            Kind::Logged if self.awaited(actor, site).is_some() => {}
            Kind::Logged | Kind::Syscall if !self.known.places.spot(site).shared => return false,
            Kind::Syscall => return self.stands_at_futex(actor, site, 0),
            _ if origin == Origin::Runtime && relock.is_none() => return false,
            _ => {}
        }
        let accesses = self.replay.guest.machine.effects().accesses;
        let object = accesses.first().map(|access| access.range.start);
        let relocks = relock.is_some_and(|(mutex, _)| object == Some(mutex));
        let thread = self.thread(actor);
        if locked && thread.covered.take_if(|covered| object == Some(*covered)).is_some()
            || origin == Origin::Runtime && !relocks
            || !locked && !self.is_shared(actor, site, &accesses, false)
            || accesses.is_empty()
        {
            return false;
        }
        let caller = self.thread(actor).caller;
        let takes = kind == Kind::TakesMutex
            || kind == Kind::MayTakeMutex
                && self.known.places.calls_to_take_mutex(&self.replay.space, caller);
        let gate = (relocks || takes).then_some(UNLOCKED);
        let mut op = Op { site, touches: accesses.iter().map(touch).collect(), gate, ..Op::default() };
        let mut action = if gate.is_some() { Action::Lock } else { Action::Nothing };
        if self.cut.options.memory_model == MemoryModel::Tso
            && !locked
            && accesses.iter().any(|access| access.writes)
        {
            if kind == Kind::Logged {
                op.touches = accesses
                    .iter()
                    .filter(|access| access.reads)
                    .map(|access| Touch { writes: false, ..touch(access) })
                    .collect();
                op.touches.extend(self.known.uses_membarrier.then(|| Touch::read(MEMBARRIER, 4)));
                (op.nature, action) = (Nature::Buffer, Action::Store);
            } else if self.must_fence(actor) {
                return true;
            }
        }
        self.thread(actor).relock = None;
        self.pend_accesses(actor, op, action, if relocks { SmallVec::new() } else { accesses }, locked);
        true
    }
}
