//! Hashes the program's state, so that one that was visited before is known again.
//!
//! As in Bogor, heap blocks count in the order in which a walk from the roots finds them, so neither
//! their addresses nor garbage tell two states apart. The roots are the registers, the live parts of the
//! stacks, the user's thread-locals and globals, and whatever else the user's code has written. Machine
//! code has no types, so any aligned word that points into a block is taken for a pointer. The runtime
//! libraries' own memory is left out.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher};
use std::ops::Range;

use racewit_format::Addr;
use racewit_guest::Guest;
use racewit_machine::{WINDOW, span};
use racewit_search::{Actor, Touch};
use racewit_symbols::{AddressSpace, Origin};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::thread::{Action, Status};
use super::{Run, Thread};
use crate::explore::Reduction;
use crate::explore::heap::Heap;

/// The bytes below the stack pointer that a leaf function may use.
const RED_ZONE: u64 = 128;
/// Static thread-locals lie within this distance below the thread's handle.
const THREAD_LOCALS: u64 = 1024;

/// The writable data of the user's modules.
#[derive(Default)]
pub struct Roots(Vec<Range<Addr>>);

impl Roots {
    pub fn at(guest: &Guest, space: &AddressSpace) -> Roots {
        let writable = guest.memory().regions(WINDOW).filter(|(_, region)| region.protection.writable());
        Roots(
            writable
                .map(|(range, _)| range)
                .filter(|range| space.holds(range.start) && space.origin(range.start) != Origin::Runtime)
                .collect(),
        )
    }
}

/// What the roots do not lead to: memory that the user's code has written elsewhere, such as in mappings
/// of its own, and the order of the ops on objects that are not in memory.
#[derive(Default)]
pub struct Unrooted {
    written: BTreeMap<Addr, u64>,
    order: u64,
}

impl Unrooted {
    pub fn note(&mut self, actor: Actor, touch: Touch, roots: &Roots, heap: &Heap<'_>) {
        if touch.start < WINDOW.start {
            // The addresses of the blocks show the allocator's order.
            if touch.start != super::ALLOCATOR {
                self.order = FxBuildHasher.hash_one((self.order, actor));
            }
        } else if !roots.0.iter().any(|root| root.contains(&touch.start))
            && heap.holding(touch.start).is_none()
        {
            self.written.insert(touch.start, touch.length);
        }
    }
}

struct Walk<'w, 'r, 'l> {
    run: &'w Run<'r, 'l>,
    hasher: DefaultHasher,
    numbers: FxHashMap<Addr, usize>,
    found: Vec<Range<Addr>>,
}

impl Walk<'_, '_, '_> {
    fn word(&mut self, word: u64) {
        let could_point = (1 << 32..WINDOW.end.0).contains(&word);
        let Some(block) = could_point.then(|| self.run.heap.holding(Addr(word))).flatten() else {
            return self.hasher.write_u64(word);
        };
        let number = *self.numbers.entry(block.range.start).or_insert_with(|| {
            self.found.push(block.range.clone());
            self.found.len()
        });
        let name =
            if self.run.cut.options.uses(Reduction::Symmetry) { number as u64 } else { block.range.start.0 };
        (u64::MAX, name, Addr(word) - block.range.start).hash(&mut self.hasher);
    }

    fn range(&mut self, range: &Range<Addr>) {
        let run = self.run;
        let bytes = run.replay.guest.memory().tail(range.start, range.end - range.start);
        let (words, rest) = bytes.as_chunks::<8>();
        // Most memory is zero.
        for (index, word) in
            words.iter().map(|word| u64::from_le_bytes(*word)).enumerate().filter(|(_, word)| *word != 0)
        {
            self.hasher.write_usize(index);
            self.word(word);
        }
        (words.len(), rest).hash(&mut self.hasher);
    }

    fn thread(&mut self, thread: &Thread) {
        let guest = &self.run.replay.guest;
        let spinning = matches!(thread.status, Status::Spinning(_, since) if since == self.run.changes);
        (thread.is_alive(), thread.status == Status::Blocked, spinning).hash(&mut self.hasher);
        if !thread.is_alive() || thread.action == Action::Exit {
            return;
        }
        let cpu = guest.cpu(thread.id);
        (cpu.pc, std::mem::discriminant(&thread.action), thread.timeouts).hash(&mut self.hasher);
        cpu.general.into_iter().for_each(|value| self.word(value));
        cpu.ymm.iter().for_each(|vector| self.hasher.write(vector));
        let (bottom, handle) = (cpu.stack_pointer().align_down(8) - RED_ZONE, Addr(thread.handle));
        match thread.stack.contains(&handle) {
            true => self.range(&(bottom..handle)),
            false => [bottom..thread.stack.end.max(bottom), span(handle - THREAD_LOCALS, THREAD_LOCALS)]
                .iter()
                .for_each(|range| self.range(range)),
        }
    }
}

impl Run<'_, '_> {
    pub(super) fn state(&self) -> u64 {
        let mut walk = Walk {
            run: self,
            hasher: DefaultHasher::new(),
            numbers: FxHashMap::default(),
            found: Vec::new(),
        };
        self.cut.roots.0.iter().for_each(|range| walk.range(range));
        self.known.threads.iter().for_each(|thread| walk.thread(thread));
        self.unrooted.written.iter().for_each(|(start, length)| walk.range(&span(*start, *length)));
        walk.hasher.write_u64(self.unrooted.order);
        let mut next = 0;
        while let Some(block) = walk.found.get(next).cloned() {
            walk.range(&block);
            next += 1;
        }
        walk.hasher.finish()
    }
}
