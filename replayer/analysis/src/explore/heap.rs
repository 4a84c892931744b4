//! The heap blocks that are in use, and those that an execution has freed.

use std::collections::BTreeMap;
use std::ops::Range;

use racewit_detector::{Block, Owner};
use racewit_format::Addr;

/// Blocks by their starts.
pub type Blocks = BTreeMap<Addr, Block>;

pub struct Heap<'a> {
    at_cut: &'a Blocks,
    /// `None` stands for a block of the cut's that has been freed.
    changes: BTreeMap<Addr, Option<Block>>,
    /// The user's blocks that are free and have not been used again, from start to end.
    freed: BTreeMap<Addr, Addr>,
}

impl<'a> Heap<'a> {
    pub fn new(at_cut: &'a Blocks) -> Heap<'a> {
        Heap { at_cut, changes: BTreeMap::new(), freed: BTreeMap::new() }
    }

    pub fn starting_at(&self, start: Addr) -> Option<&Block> {
        self.changes.get(&start).map_or_else(|| self.at_cut.get(&start), Option::as_ref)
    }

    pub fn holding(&self, address: Addr) -> Option<&Block> {
        let new = self.changes.range(..=address).rev().find_map(|(_, block)| block.as_ref());
        let old = || self.starting_at(*self.at_cut.range(..=address).next_back()?.0);
        let holds = |block: &&Block| block.range.contains(&address) || block.range.start == address;
        new.filter(holds).or_else(|| old().filter(holds))
    }

    pub fn allocate(&mut self, block: Block) {
        self.changes.insert(block.range.start, Some(block));
    }

    pub fn free(&mut self, start: Addr) {
        if let Some(Block { range, owner }) = self.starting_at(start).cloned() {
            self.freed
                .extend((owner == Owner::User && !range.is_empty()).then_some((range.start, range.end)));
            match self.at_cut.contains_key(&start) {
                true => self.changes.insert(start, None),
                false => self.changes.remove(&start),
            };
        }
    }

    /// The bytes have a new use. The allocator may hand out a little more than was asked for.
    pub fn renew(&mut self, range: &Range<Addr>) {
        while let Some(block) = self.freed_at(&(range.start..range.end + 1)) {
            self.freed.remove(&block.start);
        }
    }

    /// A freed block that has any of the bytes.
    #[inline]
    pub fn freed_at(&self, range: &Range<Addr>) -> Option<Range<Addr>> {
        let (start, end) = self.freed.range(..range.end).next_back()?;
        (*end > range.start).then_some(*start..*end)
    }
}
