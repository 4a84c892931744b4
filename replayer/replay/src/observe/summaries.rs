//! Calls to `memcpy` and its like, which the machine logs with their arguments and does not stop at.

use racewit_detector::AccessKind;
use racewit_format::Addr;
use racewit_machine::{Memory, span};
use racewit_symbols::AddressSpace;
use rustc_hash::FxHashMap;

use super::calls::Mute;
use super::{Action, Author, Hook, Listener, Observer, Site};

/// A longer range that is not mapped is a wild one, and the call is about to crash. A shorter one may
/// have been unmapped since.
const SURELY_SANE: u64 = 1 << 20;

/// By function and return address.
pub type Callers = FxHashMap<(Addr, Addr), Caller>;

#[derive(Clone, Copy)]
pub struct Caller {
    author: Author,
    /// The sites of the blocks that the first two arguments point to, if they do.
    kinds: [Option<AccessKind>; 2],
    /// The call by the user's code that they were made for.
    on_behalf_of: Option<Addr>,
}

impl<L: Listener> Observer<L> {
    #[inline(always)]
    pub(super) fn summary(
        &mut self,
        pc: Addr,
        return_address: Addr,
        [first, second, length]: [u64; 3],
        space: &AddressSpace,
        memory: &Memory,
    ) {
        let (author, [to, from]) = loop {
            if let Some(known) = self.log.callers.get(&(pc, return_address))
                && (known.author == Author::Called || known.on_behalf_of == self.thread.caller)
            {
                break (known.author, known.kinds);
            }
            if self.meet_caller(pc, return_address, space).is_none() {
                return;
            }
        };
        if author == Author::Called {
            self.thread.end_leaf_call();
            self.called_directly(return_address);
        } else if self.thread.mute() != Mute::Nothing {
            return;
        }
        // A summary takes four entries.
        self.log.miss_count += 4;
        let is_sane = |start: u64| {
            let range = span(Addr(start), length);
            range.end <= racewit_machine::WINDOW.end && (length <= SURELY_SANE || memory.all(range, |_| true))
        };
        if let Some(kind) = from.filter(|_| length > 0 && is_sane(second)) {
            self.report(kind, Addr(second), length);
        }
        if let Some(kind) = to.filter(|_| length > 0 && is_sane(first)) {
            self.report(kind, Addr(first), length);
        }
    }

    #[inline(never)]
    fn meet_caller(&mut self, pc: Addr, return_address: Addr, space: &AddressSpace) -> Option<()> {
        let known = self.log.callers.get(&(pc, return_address)).copied();
        let hook @ Hook::Text(text) = self.hooks.get(&pc)?.hook else { return None };
        let (author, on_behalf_of) =
            match known.map_or_else(|| space.origin(return_address - 1).into(), |known| known.author) {
                Author::User => (Author::Called, Some(return_address - 1)),
                author => (author, self.thread.caller),
            };
        let mut kinds = [None; 2];
        for &(index, writes) in text.blocks()?.1 {
            let site = Site { pc, action: Action::Hook(hook), writes, author, caller: on_behalf_of };
            kinds[index] = Some(self.sites.kind(site, !writes));
        }
        self.log.callers.insert((pc, return_address), Caller { author, kinds, on_behalf_of });
        Some(())
    }
}
