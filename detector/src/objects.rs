//! Maps an address to the object that contains it: a global variable, a heap block or a stack.

use std::collections::BTreeMap;
use std::ops::Range;

use racewit_format::Addr;

use crate::shadow::LINE;
use crate::{Block, Owner};

/// The static identity of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectId {
    /// By start address.
    Global(Addr),
    /// By allocation site.
    Heap(Option<Addr>),
    Stack,
    /// Memory without a block or a symbol.
    Unknown,
}

pub struct Object<'a> {
    pub id: ObjectId,
    /// The address from which field offsets are measured.
    pub base: Addr,
    /// Bytes around the address that belong to the same object.
    pub range: Range<Addr>,
    pub block: Option<&'a Block>,
}

/// Returns the bytes of the global variable that contains an address.
pub type GlobalResolver = Box<dyn Fn(Addr) -> Option<Range<Addr>>>;

#[derive(Default)]
pub struct ObjectMap {
    /// Blocks and their allocation sites, by start address. A freed block stays until its memory is reused.
    blocks: BTreeMap<Addr, (Block, Option<Addr>)>,
    pub global_resolver: Option<GlobalResolver>,
}

impl ObjectMap {
    pub fn insert_block(&mut self, block: &Block, allocation_site: Option<Addr>) {
        // An allocator mostly returns a block that it has returned before.
        match self.blocks.get_mut(&block.range.start) {
            Some(old) if block.range.end <= old.0.range.end => *old = (block.clone(), allocation_site),
            _ => {
                self.remove_blocks(block.range.clone());
                self.blocks.insert(block.range.start, (block.clone(), allocation_site));
            }
        }
    }

    /// Removes the blocks that start in `range`.
    pub fn remove_blocks(&mut self, range: Range<Addr>) {
        if !range.is_empty() {
            self.blocks.extract_if(range, |_, _| true).count();
        }
    }

    /// Extends the block at `range.start` to `range.end`. Returns its previous end, if that was lower.
    pub fn extend_block(&mut self, range: &Range<Addr>) -> Option<Addr> {
        let (block, _) =
            self.blocks.get_mut(&range.start).filter(|(block, _)| block.range.end < range.end)?;
        Some(std::mem::replace(&mut block.range.end, range.end))
    }

    pub fn get_block_end(&self, start: Addr) -> Option<Addr> {
        self.blocks.get(&start).map(|(block, _)| block.range.end)
    }

    pub fn find_object(&self, address: Addr) -> Object<'_> {
        let preceding = self.blocks.range(..=address).next_back().map(|(_, entry)| entry);
        if let Some((block, allocation_site)) = preceding.filter(|(block, _)| address < block.range.end) {
            let (id, base) = match block.owner {
                Owner::Stack(_) => (ObjectId::Stack, block.range.end),
                Owner::User | Owner::Runtime => (ObjectId::Heap(*allocation_site), block.range.start),
            };
            return Object { id, base, range: block.range.clone(), block: Some(block) };
        }
        match self.global_resolver.as_ref().and_then(|resolve| resolve(address)) {
            Some(global) => {
                Object { id: ObjectId::Global(global.start), base: global.start, range: global, block: None }
            }
            None => {
                let start = address.align_down(LINE);
                Object { id: ObjectId::Unknown, base: Addr::NULL, range: start..start + LINE, block: None }
            }
        }
    }
}
