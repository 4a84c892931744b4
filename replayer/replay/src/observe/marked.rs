//! The atomic operations and fences of a program that `racewit cc` built.

use racewit_detector::{Ordering, Sync};
use racewit_format::Addr;
use racewit_symbols::AddressSpace;

use super::{Action, Author, Hook, Listener, Observer, Site};
use crate::instrumented_atomics::Stub;
use crate::replay::Replay;

impl<L: Listener> Observer<L> {
    /// The current thread stands at the entry of `stub`, whose own accesses are not reported.
    pub(super) fn mark(&mut self, replay: &Replay<'_>, stub: Stub) {
        let (cpu, memory) = (replay.guest.machine.cpu(), replay.guest.memory());
        let Ok(return_address) = memory.get(cpu.stack_pointer()).map(Addr) else { return };
        let mark = stub.decode(cpu, memory).resolved(memory);
        let ordering = Ordering { acquires: mark.order.acquires(), releases: mark.order.releases() };
        let Some(access) = mark.access() else { return self.sync(Sync::Fence(ordering)) };
        if self.watching && access.range.end <= racewit_machine::WINDOW.end {
            let (action, caller) = (Action::Hook(Hook::Mark(stub)), Some(return_address - 1));
            let site = Site { pc: cpu.pc, action, writes: access.writes, author: Author::Called, caller };
            let kind = self.sites.kind(site, access.reads);
            self.accesses += 1;
            self.sync(Sync::Marked { kind, bytes: access.range, ordering });
        }
    }

    /// Whether the plain accesses at `pc` go unreported. A stub's mark stands for them. The dynamic
    /// linker keeps counts and binds lazily without a lock, which would seem to order its callers.
    pub(super) fn is_left_to_marks(&self, space: &AddressSpace, pc: Addr) -> bool {
        self.has_marks && (space.is_mark_stub(pc) || space.is_loader(pc))
    }

    /// A locked instruction or a fence that has no mark, from a `__sync` built-in or inline assembly,
    /// is a full fence before and after its access.
    pub(super) fn fence_unmarked(&mut self, synchronises: bool, author: Author) {
        if self.has_marks && synchronises && author != Author::Runtime {
            self.emit_sync(Sync::Fence(Ordering { acquires: true, releases: true }));
        }
    }
}
