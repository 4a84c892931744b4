//! The order and the lifetimes that the kernel brings about.

use std::hash::BuildHasher;

use racewit_detector::{Block, Link, Owner, Sync};
use racewit_format::{Addr, Answer, Role, ThreadId};
use racewit_guest::calls::SYSCALL_LENGTH;
use racewit_guest::{Call, Notice, ProcessState};
use racewit_kernel::{Dependencies, Resource};
use racewit_machine::{Access, Protection};
use racewit_symbols::Origin;
use rustc_hash::FxBuildHasher;

use super::calls::{Hooked, Mute};
use super::{Action, Author, Hook, Listener, Observer, Watch};
use crate::replay::Replay;

/// glibc's `struct pthread`, which lies at a thread's FS base, is smaller than this.
const CONTROL_BLOCK: u64 = 2400;
/// Resources share links beyond this many, which only adds happens-before edges.
const LINKS_PER_KIND: u64 = 1 << 12;
const KINDS: [&str; 5] = [
    "a pipe, socket pair or event descriptor",
    "the file system",
    "a peer outside the process",
    "standard input and output",
    "the kernel",
];

pub fn kernel_object_name(link: u64) -> &'static str {
    KINDS.get((link / LINKS_PER_KIND) as usize).unwrap_or(&"the kernel")
}

fn get_resource_link(resource: Resource) -> Link {
    use Resource::*;
    let kind = match resource {
        QueueHead(_) | QueueTail(_) | AllQueues | EpollInterests(_) => 0,
        Name(_) | File(_) | FileBase(_) | AppendedLengths | Offset(_) | AllNames | AllDataFiles
        | AllLogFiles => 1,
        Connection(_) | AllConnections | AllOutputs => 2,
        Console => 3,
        Kernel | ProcessSettings | ThreadSettings | Flags(_) | Timer(_) | AllDescriptors
        | DescriptorNumber(_) => 4,
    };
    Link::Kernel(kind * LINKS_PER_KIND + FxBuildHasher.hash_one(resource) % LINKS_PER_KIND)
}

fn get_state_link(state: ProcessState) -> Link {
    Link::Kernel(KINDS.len() as u64 * LINKS_PER_KIND + state as u64)
}

impl<L: Listener> Observer<L> {
    /// A call that blocks can take effect long before it returns.
    pub(super) fn begin_call(&mut self, replay: &Replay<'_>) {
        let Some(call) = replay.guest.process.call(self.current) else { return };
        if !L::ACCESSES || matches!(call.role(), Role::Clock | Role::Query) {
            return;
        }
        let pc = replay.guest.machine.cpu().pc - SYSCALL_LENGTH;
        if self.thread.mute() == Mute::Nothing {
            racewit_kernel::read_ranges(call, replay.guest.memory())
                .for_each(|access| self.access(pc, Action::Send, Author::Runtime, access));
            racewit_kernel::descriptor_uses(call)
                .for_each(|access| self.access(pc, Action::Descriptor, Author::Runtime, access));
        }
        if !replay.answer_is_next() {
            self.add_kernel_edges(&replay.world.get_pending_dependencies(&replay.guest, self.current));
        }
    }

    /// An allocator's changes to the memory map order nothing, since no other thread waits for them.
    fn add_state_edges(&mut self, state: ProcessState, writes: bool) {
        if state == ProcessState::MemoryMap && self.thread.mute() != Mute::Nothing {
            return;
        }
        if !writes || state == ProcessState::SignalActions {
            self.emit_sync(Sync::Acquire(get_state_link(state)));
        }
        if writes {
            self.emit_sync(Sync::Release(get_state_link(state)));
        }
    }

    /// Orders the current thread after the writes that `dependencies` observe, and publishes their own writes.
    fn add_kernel_edges(&mut self, dependencies: &Dependencies) {
        for dependency in dependencies.iter().filter(|dependency| dependency.kind.observes()) {
            self.emit_sync(Sync::Acquire(get_resource_link(dependency.resource)));
        }
        for dependency in dependencies.iter().filter(|dependency| dependency.kind.writes()) {
            self.emit_sync(Sync::Release(get_resource_link(dependency.resource)));
        }
    }

    pub(super) fn end_call(&mut self, replay: &Replay<'_>, call: &Call, answer: &Answer) {
        if !L::ACCESSES {
            return;
        }
        if answer.role != Role::Clock {
            self.follow_answer(replay, call, answer);
        }
        if self.thread.mute() == Mute::Nothing {
            let pc = replay.guest.machine.cpu().pc;
            racewit_kernel::received_ranges(call, answer, replay.guest.memory())
                .into_iter()
                .for_each(|access| self.access(pc, Action::Receive, Author::Runtime, access));
        }
    }

    fn follow_answer(&mut self, replay: &Replay<'_>, call: &Call, answer: &Answer) {
        for bytes in racewit_kernel::get_created_descriptors(call, answer)
            .into_iter()
            .filter_map(racewit_kernel::descriptor_bytes)
        {
            if !racewit_kernel::descriptor_uses(call).any(|used| used.range == bytes) {
                self.emit_sync(Sync::Renew(bytes));
            }
        }
        self.add_kernel_edges(replay.world.get_last_dependencies());
        // The call would have failed if its buffers had been inaccessible.
        if call.buffers(replay.guest.memory()).is_ok_and(|buffers| !buffers.is_empty()) {
            self.add_state_edges(ProcessState::MemoryMap, false);
        }
    }

    /// Anything that the process has done may have caused a signal from outside.
    pub(super) fn signalled(&mut self, thread: ThreadId) {
        if thread == self.current {
            self.follow_peers();
        } else {
            self.others.entry(thread).or_default().signalled = true;
        }
    }

    fn follow_peers(&mut self) {
        for resource in Resource::SIGNAL_CAUSES {
            self.emit_sync(Sync::Acquire(get_resource_link(resource)));
        }
    }

    pub(super) fn resumed(&mut self) {
        if std::mem::take(&mut self.thread.woken) {
            self.emit_sync(Sync::Acquire(Link::Wakeup(self.current)));
        }
        if std::mem::take(&mut self.thread.signalled) {
            self.follow_peers();
        }
    }

    pub(super) fn notices(&mut self, replay: &mut Replay<'_>) {
        for notice in std::mem::take(&mut replay.notices) {
            match notice {
                Notice::Spawned(child) => {
                    if L::WATCH == Watch::WhatCanRace {
                        self.start_watching(replay);
                    }
                    self.spawned(replay, child);
                }
                Notice::Exited(thread) => self.emit_sync(Sync::Exit(thread)),
                Notice::Released(address) => {
                    let pc = replay.guest.machine.cpu().pc - SYSCALL_LENGTH;
                    self.access(
                        pc,
                        Action::Instruction { locked: true },
                        Author::Runtime,
                        Access::write(address, 4),
                    );
                }
                Notice::Woke { thread, signalled } if thread != self.current => {
                    // A hook has said what a wake within it means, and an allocator's means nothing.
                    if signalled || self.thread.mute() == Mute::Nothing {
                        self.emit_sync(Sync::Release(Link::Wakeup(thread)));
                        self.others.entry(thread).or_default().woken = true;
                    }
                }
                Notice::Woke { .. } => {}
                Notice::Used { state, writes } => self.add_state_edges(state, writes),
                Notice::Renewed(range) if range == replay.guest.process.stack => {
                    self.emit_sync(Sync::Allocate(Block { range, owner: Owner::Stack(ThreadId::MAIN) }));
                }
                Notice::Renewed(range) => self.emit_sync(Sync::Renew(range)),
                Notice::Unmapped(range) | Notice::Moved { from: range, .. } => {
                    if self.code.contains(&range.start) || self.code.contains(&(range.end - 1)) {
                        self.hooks.retain(|entry, _| !range.contains(entry));
                        self.places.retain(|pc, _| !range.contains(pc));
                        self.returns.retain(|pc, _| !range.contains(pc));
                        self.log.forget_callers(&range);
                        replay.guest.machine.forget_functions(&range);
                    }
                    self.emit_sync(Sync::Renew(range));
                }
                Notice::MappedCode { at, .. } => self.hook_module(replay, at),
            }
        }
    }

    fn hook_module(&mut self, replay: &mut Replay<'_>, within: Addr) {
        self.code = self.code.start.min(within)..self.code.end.max(within + (1 << 28));
        self.listener.update_modules(&replay.space);
        let mut found = Vec::new();
        replay.space.for_each_function(within, &mut |name, entry, resolves| {
            found.extend(Hook::for_symbol(name, || replay.space.origin(entry)).map(|hook| {
                (entry, Hooked { hook, resolves, in_library: replay.space.origin(entry) != Origin::User })
            }));
        });
        for (entry, stub) in crate::instrumented_atomics::stubs(&replay.space, within) {
            found.push((entry, Hooked { hook: Hook::Mark(stub), resolves: false, in_library: false }));
            self.has_marks = true;
        }
        found.into_iter().for_each(|(entry, hooked)| self.add_hook(replay, entry, hooked));
    }

    /// glibc hands a dead thread's stack to a new one, so the stack and the thread-locals above it
    /// start a new life. A stack with no guard page below it is the user's own memory.
    fn spawned(&mut self, replay: &Replay<'_>, child: ThreadId) {
        let (cpu, memory) = (replay.guest.cpu(child), replay.guest.memory());
        let (top, control) = (cpu.stack_pointer(), Addr(cpu.fs_base));
        // A `pthread_t` is only reused once its thread cannot be joined.
        if let Some(previous) = self.handles.insert(cpu.fs_base, child) {
            self.emit_sync(Sync::Detach(previous));
        }
        if let Some((extent, _)) = memory.region(top - 1)
            && memory.region(extent.start - 1).is_some_and(|(guard, region)| {
                region.protection == Protection::NONE && guard.end - guard.start <= 1 << 20
            })
        {
            self.listener
                .sync(Sync::Allocate(Block { range: extent.start..top, owner: Owner::Stack(child) }));

            if (top..extent.end).contains(&control) {
                self.emit_sync(Sync::Allocate(Block {
                    range: top..extent.end.min(control + CONTROL_BLOCK),
                    owner: Owner::Runtime,
                }));
            }
        }
        self.sync(Sync::Spawn(child));
    }
}
