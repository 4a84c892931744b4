//! Tells the accesses that a suppression covers, by the stack of the thread that is about to make one.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use racewit_findings::Pardons;
use racewit_format::{Addr, ThreadId};
use racewit_guest::Guest;
use racewit_symbols::AddressSpace;
use rustc_hash::FxHashMap;

use crate::trace_files::unwind;

/// Past this many, what is known of stacks is forgotten.
const MOST_PLACES: usize = 1 << 12;
const STACKS_PER_PLACE: usize = 16;

pub struct Screen {
    rules: Pardons,
    /// The sites to look at.
    pub sites: BTreeSet<Addr>,
    /// By program counter and stack pointer, since a site can be passed millions of times.
    known: RefCell<FxHashMap<(Addr, Addr), Vec<Known>>>,
}

struct Known {
    /// Where each return address lies, and what it is.
    returns: Vec<(Addr, Option<u64>)>,
    is_covered: bool,
}

impl Screen {
    pub fn new(rules: Pardons, sites: BTreeSet<Addr>) -> Rc<Screen> {
        Rc::new(Screen { rules, sites, known: RefCell::default() })
    }

    pub fn covers(&self, space: &AddressSpace, guest: &Guest, thread: ThreadId) -> bool {
        let (cpu, mut known) = (guest.cpu(thread), self.known.borrow_mut());
        if known.len() > MOST_PLACES {
            known.clear();
        }
        let word = |place: Addr| (place, guest.memory().get(place).ok());
        let alike = known.entry((cpu.pc, cpu.stack_pointer())).or_default();
        if let Some(same) = alike.iter().find(|old| old.returns.iter().all(|old| word(old.0) == *old)) {
            return same.is_covered;
        }
        let stack = unwind(space, guest, thread);
        let is_covered = self.rules.cover(&space.symbolize(&stack));
        alike.truncate(STACKS_PER_PLACE - 1);
        alike.insert(0, Known { returns: stack.return_places().map(word).collect(), is_covered });
        is_covered
    }
}
