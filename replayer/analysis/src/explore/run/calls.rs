//! The ops that calls of the well-known functions make.

use racewit_detector::{Block, Owner};
use racewit_format::Addr;
use racewit_machine::{Access, Reg, span};
use racewit_replay::observe::Hook;
use racewit_search::{Actor, Gate, Nature, Op, SiteId, Touch};
use racewit_symbols::Origin;
use smallvec::{SmallVec, smallvec};

use super::accesses::touch;
use super::thread::{Action, OpenCall, Status};
use super::{ALLOCATOR, LIBRARY_STATE, MEMBARRIER, OUTPUT, Run};
use crate::explore::functions::{Function, UNLOCKED};
use crate::explore::places::Deed;
use crate::explore::{MemoryModel, Reduction};

/// Where glibc's mutex has the id of the thread that holds it.
const MUTEX_OWNER: u64 = 8;

fn on(site: SiteId, object: Addr) -> Op {
    Op { site, touches: smallvec![Touch::write(object, 4)], ..Op::default() }
}

impl Run<'_, '_> {
    /// The call at whose entry the live thread stands.
    fn open_call(&self, function: Function) -> Option<OpenCall> {
        let (cpu, memory) = (self.replay.guest.machine.cpu(), self.replay.guest.memory());
        let (stack, arguments) = (cpu.stack_pointer(), [0, 1, 2].map(|index| cpu.argument(index)));
        Some(OpenCall { function, arguments, stack, return_address: Addr(memory.get(stack).ok()?) })
    }

    fn is_direct(&mut self, call: &OpenCall) -> bool {
        self.known.places.origin(&self.replay.space, call.return_address - 1) != Origin::Runtime
    }

    pub(super) fn stands_at_call(&mut self, actor: Actor, function: Function) -> bool {
        let Some(call) = self.open_call(function) else { return false };
        let (object, direct) = (Addr(call.arguments[0]), self.is_direct(&call));
        match function {
            Function::Memory(_) | Function::Once | Function::Stateful if !direct => return false,
            Function::Sync(..) if !direct && self.replay.space.is_loader(object) => return false,
            Function::Output if self.thread(actor).in_output => return false,
            Function::Memory(_) | Function::Allocator(_) | Function::Panic | Function::Failure => {}
            _ if self.must_fence(actor) => return true,
            _ => {}
        }
        let pc = self.replay.guest.machine.cpu().pc;
        let site = self.known.places.site(pc, Deed::Call(call.return_address));
        match function {
            Function::Sync(hook, gate) => self.pend_sync(actor, site, hook, gate, &call),
            Function::Memory(hook) => {
                let accesses = hook.accesses(self.replay.guest.machine.cpu(), self.replay.guest.memory());
                if !self.is_shared(actor, site, &accesses, false) {
                    return false;
                } else if !self.must_fence(actor) {
                    let op = Op { site, touches: accesses.iter().map(touch).collect(), ..Op::default() };
                    self.pend_accesses(actor, op, Action::Nothing, accesses, false);
                }
            }
            Function::Allocator(hook) => return self.stands_at_allocator(actor, site, hook, call),
            Function::Mark(stub) => self.pend_mark(actor, site, stub),
            Function::Create => {
                self.thread(actor).is_creating_thread = true;
                self.pend(actor, Op { site, ..Op::default() }, Action::Nothing)
            }
            Function::Join => {
                // A new thread can get the handle of one that has been joined.
                let has_it = |other: &Actor| self.known.threads[other.index()].handle == object.0;

                let target =
                    self.actors().filter(has_it).max_by_key(|other| self.known.threads[other.index()].id);
                self.pend(actor, Op { site, nature: Nature::Wait, ..Op::default() }, Action::Nothing);
                self.thread(actor).status =
                    target.filter(|other| *other != actor).map_or(Status::Ready, Status::Joining);
            }
            Function::Once => {
                self.pend(actor, Op { gate: Some(Gate::AllClear(1)), ..on(site, object) }, Action::Lock)
            }
            Function::Syscall => return self.stands_at_futex(actor, site, 1),
            Function::Output => {
                self.thread(actor).in_output = true;
                self.pend(actor, on(site, OUTPUT), Action::Nothing);
            }
            Function::Failure => {
                self.thread(actor).failing = true;
                return false;
            }
            Function::Panic => {
                self.thread(actor).failing = false;
                self.note_panic(actor);
                return false;
            }
            Function::Stateful => self.pend(actor, on(site, LIBRARY_STATE), Action::Nothing),
            Function::Exit => {
                self.pend(actor, Op::default(), Action::Nothing);
                self.thread(actor).status = Status::Ending;
                self.wind_down();
            }
        }
        true
    }

    fn pend_sync(&mut self, actor: Actor, site: SiteId, hook: Hook, gate: Option<Gate>, call: &OpenCall) {
        let (guest, id) = (&self.replay.guest, self.known.threads[actor.index()].id);
        let object = Addr(call.arguments[0]);
        let accesses = hook.accesses(guest.machine.cpu(), guest.memory());
        let owns = hook == Hook::Lock { shared: false }
            && gate == Some(UNLOCKED)
            && guest.memory().get(object + MUTEX_OWNER).ok()
                == guest.process.thread(id).map(|thread| thread.tid);
        let mut op = Op { gate: gate.filter(|_| !owns), ..on(site, object) };
        let thread = self.thread(actor);
        thread.relock = None;
        match hook {
            Hook::Wait => {
                // The mutex comes first, since a thread at its gate asks how this op found it.
                let mutex = Addr(call.arguments[1]);
                op.touches.insert(0, Touch::write(mutex, 4));
                thread.relock = Some((mutex, false));
            }
            Hook::RustLock { .. } => thread.covered = Some(object),
            _ => {}
        }
        let locks = matches!(hook, Hook::Lock { .. } | Hook::RustLock { .. });
        self.pend_accesses(actor, op, if locks { Action::Lock } else { Action::Nothing }, accesses, true);
    }

    /// `shift` is 1 at the C library's `syscall`, whose first argument is the number of the call.
    pub(super) fn stands_at_futex(&mut self, actor: Actor, site: SiteId, shift: usize) -> bool {
        let cpu = self.replay.guest.machine.cpu();
        let (number, word) = (if shift == 0 { cpu[Reg::Rax] } else { cpu.argument(0) }, cpu.argument(shift));
        let (object, action) = match number as i64 {
            libc::SYS_futex => (Addr(word), Action::Nothing),
            libc::SYS_membarrier if self.cut.options.memory_model == MemoryModel::Tso => {
                self.report.learnt |= !std::mem::replace(&mut self.known.uses_membarrier, true);
                (MEMBARRIER, Action::Membarrier)
            }
            _ => return false,
        };
        if !self.must_fence(actor) {
            self.pend(actor, on(site, object), action);
        }
        true
    }

    fn stands_at_allocator(&mut self, actor: Actor, site: SiteId, hook: Hook, call: OpenCall) -> bool {
        let frees = matches!(hook, Hook::Free | Hook::Reallocate);
        let block =
            self.heap.starting_at(Addr(call.arguments[0])).filter(|_| frees).map(|block| block.range.clone());
        // A store that is still buffered must not land in a block that has a new owner.
        if block.is_some() && self.must_fence(actor) {
            return true;
        }
        let accesses: SmallVec<[Access; 2]> =
            block.map(|range| Access { range, reads: false, writes: true }).into_iter().collect();
        if self.is_shared(actor, site, &accesses, true) {
            let touches = accesses
                .iter()
                .map(|access| Touch::write(access.range.start, access.range.end - access.range.start));
            self.pend_accesses(
                actor,
                Op { site, touches: touches.collect(), ..Op::default() },
                Action::Free,
                accesses,
                false,
            );
            return true;
        } else if !self.cut.options.uses(Reduction::Symmetry) && self.is_direct(&call) {
            self.pend(actor, on(site, ALLOCATOR), Action::Free);
            return true;
        }
        self.await_return(actor, call);
        false
    }

    /// The live thread goes into the function at whose entry it stands.
    pub(super) fn enter_call(&mut self, actor: Actor) {
        let (place, _) = self.known.places.here(&mut self.replay.guest, &self.replay.space);
        let awaited =
            place.function.filter(|function| matches!(function, Function::Once | Function::Allocator(_)));
        if let Some(call) = awaited.and_then(|function| self.open_call(function)) {
            self.onces.extend((call.function == Function::Once).then_some(Addr(call.arguments[0])));
            self.await_return(actor, call);
        }
    }

    fn await_return(&mut self, actor: Actor, call: OpenCall) {
        self.known.places.probe(&mut self.replay.guest, call.return_address).returns = true;
        self.thread(actor).calls.push(call);
    }

    /// Ends the call from which the live thread has returned, if it has. Says whether that is an op.
    pub(super) fn leave_call(&mut self, actor: Actor) -> bool {
        let cpu = self.replay.guest.machine.cpu();
        let (pc, stack, result) = (cpu.pc, cpu.stack_pointer(), cpu[Reg::Rax]);
        let calls = &mut self.known.threads[actor.index()].calls;
        let Some(index) = calls.iter().position(|call| call.return_address == pc && call.stack + 8 == stack)
        else {
            return false;
        };
        let call = calls[index];
        calls.truncate(index);
        let object = Addr(call.arguments[0]);
        let Function::Allocator(hook) = call.function else {
            let site = self.known.places.site(pc, Deed::Call(pc));
            self.pend(actor, on(site, object), Action::EndOnce);
            return true;
        };
        if hook == Hook::Free || hook == Hook::Reallocate && (result != 0 || call.arguments[1] == 0) {
            self.heap.free(object);
        }
        let allocated = match hook {
            Hook::UsableSize => {
                self.heap.renew(&span(object, result));
                None
            }
            _ => hook.allocated(call.arguments, result, self.replay.guest.memory()),
        };
        if let Some(range) = allocated {
            let owner = if self.is_direct(&call) { Owner::User } else { Owner::Runtime };
            self.renew(&range);
            self.heap.allocate(Block { range, owner });
        }
        false
    }
}
