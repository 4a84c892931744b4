//! The entry to a hooked function, and the return from it.

use racewit_detector::{AccessKind, Block, Link, Lock, Moment, Owner, Sync};
use racewit_format::Addr;
use racewit_machine::{Extent, Probe, Reg, WINDOW, span};

use super::hooks::Hook;
use super::{Action, Author, Listener, Observer, Site};
use crate::replay::Replay;

#[derive(Clone, Copy)]
pub struct Hooked {
    pub hook: Hook,
    /// The function is an IFUNC resolver, which returns the one to hook.
    pub resolves: bool,
    pub in_library: bool,
}

impl Hooked {
    /// If its arguments are logged, so that it needs no probe: how many bytes they are about.
    pub fn extent(self) -> Option<Extent> {
        match self.hook {
            Hook::Text(text) if !self.resolves => text.blocks().map(|(extent, _)| extent),
            _ => None,
        }
    }

    /// Whether nothing that it does within needs to be seen, whoever calls it.
    pub fn is_silent(self) -> bool {
        use Hook::*;
        self.in_library
            && !self.resolves
            && matches!(self.hook, Lock { .. } | Unlock | Signal | Allocate(_) | Free | Text(_))
    }
}

/// Which accesses within a call are its own business. The hook says what they amount to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mute {
    Nothing,
    /// The runtime's. A signal handler's still count.
    Runtime,
    /// The runtime's, and the call is over as soon as the user's code runs, so its return needs no probe.
    Leaf,
    /// An allocator may be compiled into the user's program.
    Everything,
}

#[derive(Clone)]
pub struct OpenCall {
    pub hook: Hook,
    pub resolves: bool,
    pub arguments: [u64; 3],
    pub mute: Mute,
    direct: bool,
    in_library: bool,
    stack: Addr,
    return_address: Addr,
    since: Moment,
    /// For a barrier: the parity of its round.
    round: bool,
}

/// What is known of an address that hooked functions return to.
#[derive(Clone, Copy)]
pub struct Return {
    caller: Author,
    probed: bool,
    /// The function that was last called from there, and its access to its object.
    object: Option<(Addr, AccessKind)>,
}

#[derive(Clone, Default)]
pub struct Barrier {
    parties: u64,
    arrivals: u64,
}

impl<L: Listener> Observer<L> {
    pub(super) fn enter_call(&mut self, replay: &mut Replay<'_>, hooked: Hooked) {
        let Hooked { hook, resolves, in_library } = hooked;
        if let Hook::Mark(stub) = hook {
            return self.mark(replay, stub);
        }
        let (cpu, memory) = (replay.guest.machine.cpu(), replay.guest.memory());
        let (pc, stack) = (cpu.pc, cpu.stack_pointer());
        let Ok(return_address) = memory.get(stack).map(Addr) else { return };
        let known = self.returns.get(&return_address).copied();
        let mut place = known.unwrap_or_else(|| Return {
            caller: replay.space.origin(return_address - 1).into(),
            probed: false,
            object: None,
        });
        let caller = place.caller;
        let direct = caller == Author::User;
        let nested = self.thread.calls.last().is_some_and(|outer| match outer.mute {
            _ if outer.stack == stack => true,
            Mute::Nothing => matches!((outer.hook, hook), (Hook::RustLock { .. }, Hook::RustLock { .. })),
            Mute::Everything => true,
            Mute::Runtime | Mute::Leaf => !(direct || hook.is_allocator() && outer.mute == Mute::Runtime),
        });
        if known.is_none() {
            self.returns.insert(return_address, place);
        }
        if nested && !resolves {
            return;
        }
        let arguments = [cpu.argument(0), cpu.argument(1), cpu.argument(2)];
        let mute = match hook {
            _ if resolves => Mute::Runtime,
            Hook::RustLock { .. } => Mute::Nothing,
            Hook::Text(_) | Hook::Unlock | Hook::Signal | Hook::Post | Hook::Reset
                if direct && self.watching =>
            {
                Mute::Leaf
            }
            Hook::Free if in_library && direct && self.watching => Mute::Leaf,
            _ if hook.is_allocator() => Mute::Everything,
            _ => Mute::Runtime,
        };
        let mut call = OpenCall {
            hook,
            resolves,
            arguments,
            mute,
            direct,
            in_library,
            stack,
            return_address,
            since: self.last,
            round: false,
        };
        if !resolves {
            if direct {
                self.called_directly(return_address);
            }
            let author = if direct { Author::Called } else { caller };
            if self.watching && direct && hook.only_reads_object() {
                let kind =
                    place.object.filter(|(entry, _)| *entry == pc).map(|(_, kind)| kind).unwrap_or_else(
                        || {
                            let site = Site {
                                pc,
                                action: Action::Hook(hook),
                                writes: false,
                                author,
                                caller: self.thread.caller,
                            };
                            let kind = self.sites.kind(site, true);
                            place.object = Some((pc, kind));
                            self.returns.insert(return_address, place);
                            kind
                        },
                    );
                if arguments[0] < WINDOW.end.0 {
                    self.report(kind, Addr(arguments[0]), 1);
                }
            } else if self.watching && !hook.is_allocator() {
                for access in &hook.accesses(cpu, memory) {
                    self.access(pc, Action::Hook(hook), author, access.clone());
                }
            }
            self.begin(
                &mut call,
                Site { pc, action: Action::Hook(hook), writes: true, author, caller: self.thread.caller },
            );
        }
        if mute != Mute::Leaf && !place.probed {
            self.returns.insert(return_address, Return { probed: true, ..place });
            replay.guest.machine.set_probe(return_address, Some(Probe::Always));
        }
        self.thread.calls.push(call);
    }

    /// The user's code has called a hooked function.
    #[inline]
    pub(super) fn called_directly(&mut self, return_address: Addr) {
        self.unsettled_threads -= usize::from(std::mem::take(&mut self.thread.unsettled));
        self.thread.caller = Some(return_address - 1);
    }

    fn begin(&mut self, call: &mut OpenCall, site: Site) {
        let object = Addr(call.arguments[0]);
        match call.hook {
            Hook::Unlock => self.unlock(object),
            Hook::Wait => self.unlock(Addr(call.arguments[1])),
            Hook::Signal => self.sync(Sync::Release(Link::Condition(object))),
            Hook::Post => self.sync(Sync::Release(Link::Semaphore(object))),
            Hook::BarrierInit => {
                _ = self
                    .barriers
                    .insert(object, Barrier { parties: call.arguments[2] & 0xffff_ffff, arrivals: 0 })
            }
            Hook::Barrier => {
                let barrier = self.barriers.entry(object).or_default();
                call.round =
                    barrier.arrivals.checked_div(barrier.parties).is_some_and(|round| round % 2 == 1);
                barrier.arrivals += 1;
                self.sync(Sync::Release(Link::Barrier(object, call.round)));
            }
            // glibc frees blocks that it got by no hooked call, at the address of any earlier one.
            Hook::Free | Hook::Reallocate
                if (self.live_blocks.remove(&object) || call.direct && !object.is_null())
                    && self.screened.is_none() =>
            {
                let site = self.sites.kind(site, false).site;
                self.emit_sync(Sync::Free(object, site));
            }
            _ => {}
        }
    }

    /// Ends the innermost call, if the thread stands at its return.
    pub(super) fn leave_call(&mut self, replay: &mut Replay<'_>) {
        let cpu = replay.guest.machine.cpu();
        let returned =
            |call: &mut OpenCall| call.return_address == cpu.pc && call.stack + 8 == cpu.stack_pointer();
        let Some(call) = self.thread.calls.pop_if(returned) else { return };
        let (result, [first, ..]) = (cpu[Reg::Rax], call.arguments);
        let (object, status) = (Addr(first), result as i32);
        let owner = if call.direct { Owner::User } else { Owner::Runtime };
        if let Some(range) =
            call.hook.allocated(call.arguments, result, replay.guest.memory()).filter(|_| !call.resolves)
        {
            self.live_blocks.insert(range.start);
            self.emit_sync(Sync::Allocate(Block { range, owner }));
        }
        match call.hook {
            hook if call.resolves => self.add_hook(
                replay,
                Addr(result),
                Hooked { hook, resolves: false, in_library: call.in_library },
            ),
            Hook::UsableSize => self.emit_sync(Sync::Extend(span(object, result))),
            Hook::Lock { shared } if matches!(status, 0 | libc::EOWNERDEAD) => {
                self.lock(Lock { address: object, shared }, call.since)
            }
            Hook::RustLock { shared, tries } if !tries || result & 1 != 0 => {
                self.lock(Lock { address: object, shared }, call.since)
            }
            Hook::Wait => self.end_wait(&call),
            Hook::Take if status == 0 => self.sync(Sync::Acquire(Link::Semaphore(object))),
            Hook::Barrier => self.sync(Sync::Acquire(Link::Barrier(object, call.round))),
            Hook::Join if status == 0 => {
                if let Some(thread) = self.handles.remove(&first) {
                    self.sync(Sync::Join(thread));
                }
            }
            _ => {}
        }
    }

    fn end_wait(&mut self, call: &OpenCall) {
        self.lock(Lock { address: Addr(call.arguments[1]), shared: false }, call.since);
        self.emit_sync(Sync::Acquire(Link::Condition(Addr(call.arguments[0]))));
    }

    /// Ends the calls that an exception, a `longjmp` or a cancellation has unwound.
    pub(super) fn leave_abandoned_calls(&mut self, replay: &Replay<'_>) {
        /// Farther than this, the thread is on another stack, in a signal handler.
        const SAME_STACK: u64 = 1 << 20;
        let cpu = replay.guest.machine.cpu();
        let unwound = |call: &mut OpenCall| {
            call.mute != Mute::Leaf
                && call.return_address != cpu.pc
                && (1..SAME_STACK).contains(&(cpu.stack_pointer() - call.stack))
        };
        while let Some(call) = self.thread.calls.pop_if(unwound) {
            if call.hook == Hook::Wait {
                self.end_wait(&call);
            }
        }
    }
}
