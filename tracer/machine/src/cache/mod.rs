//! The book-keeping of translated code: where it is, how it is linked, and when it goes stale.

mod mark;

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::Register;
use racewit_format::Addr;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::arena::{Arena, CODE, LOG, Table};
use crate::memory::PAGE;
use crate::translate::{Emitter, Pad, Rel32, Slot, Trap};
pub use mark::Mark;
use mark::Marks;

/// The values of the context's `exit` that name no [`ExitSite`].
pub const MISSED_JUMP: u32 = u32::MAX;
pub const MISSED_RETURN: u32 = u32::MAX - 1;
pub const FAULTED: u32 = u32::MAX - 2;

/// Offsets are from the start of the arena.
#[derive(Clone, Copy)]
pub struct Entry {
    pub code: u32,
    /// The length of its probe, above the number of its region.
    rest: u32,
}

impl Entry {
    /// Regions are aligned to 16 bytes, and the cache is emptied when half of the code area is used.
    const REGIONS: u32 = 1 << 24;

    pub fn new(code: u32, after_probe: u32) -> Entry {
        Entry { code, rest: (after_probe - code).checked_mul(Self::REGIONS).expect("a probe is short") }
    }

    #[inline]
    pub fn after_probe(self) -> u32 {
        self.code + self.rest / Self::REGIONS
    }

    fn region(self) -> usize {
        (self.rest % Self::REGIONS) as usize
    }
}

#[derive(Clone, Copy)]
pub enum ExitKind {
    /// The target is not translated yet, or was not when this jump was made.
    Link(Rel32),
    OutOfBudget,
    Probe,
    /// With the instruction's length.
    Trap(Trap, u8),
    Emulate,
    /// A silent function jumps through the register of this number, to more of its own code.
    QuietJump(u8),
}

#[derive(Clone, Copy)]
pub struct ExitSite {
    pub pc: Addr,
    pub kind: ExitKind,
}

/// What the translator made, besides code.
#[derive(Default)]
pub struct Translation {
    pub extent: Range<Addr>,
    /// The guest pages that it read.
    pub pages: SmallVec<[Addr; 2]>,
    /// In ascending order.
    pub entries: Vec<(Addr, Entry)>,
    pub pads: Vec<(Addr, Pad)>,
    /// The code uses AVX-512 registers.
    pub wide: bool,
}

/// A large program has hundreds of thousands, so their lists lie in vectors that all share.
#[derive(Default)]
struct Region {
    start: Addr,
    length: u32,
    /// The last of the jumps from other regions that are linked to this one, plus one.
    incoming: u32,
    starts: Range<u32>,
    landings: Range<u32>,
}

struct Link {
    jump: Rel32,
    /// From the start of the region.
    target: u16,
    /// As [`Region::incoming`].
    earlier: u32,
}

/// The pad that follows a call.
struct Landing {
    pad: Pad,
    /// From the start of the region.
    return_address: u16,
    /// A return has needed it in the table.
    is_chained: bool,
}

fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

pub struct Cache {
    cursor: u32,
    leave: u32,
    misses: [u32; 2],
    entries: FxHashMap<Addr, Entry>,
    /// Each region's entries, from its start.
    starts: Vec<u16>,
    landings: Vec<Landing>,
    links: Vec<Link>,
    regions: Vec<Region>,
    by_page: BTreeMap<Addr, Vec<u32>>,
    exits: Vec<ExitSite>,
    marks: Marks,
}

/// The cache's size, to go back to after throw-away code.
#[derive(Clone, Copy)]
pub struct Size {
    exits: usize,
    marks: usize,
}

impl Cache {
    /// Starts afresh, with the stubs that all translations share.
    pub fn new(arena: &mut Arena) -> Cache {
        let mut code = Emitter::new(CODE as u32);
        let enter = code.here();
        code.load(Register::RAX, Slot::RAX);
        code.jump_through(Slot::HOST_PC);
        let leave = code.here();
        code.store(Slot::RAX, Register::RAX);
        code.address_of(Register::RAX, Slot::BASE);
        code.jump_through(Slot::LEAVE);
        let base = arena.base();
        let misses = [(Table::Jumps, MISSED_JUMP), (Table::Returns, MISSED_RETURN)].map(|(table, exit)| {
            let miss = code.here();
            if table == Table::Returns {
                code.load(Register::RCX, Slot::TARGET);
                code.store_at(Register::RSP, -8, Register::RCX);
            }
            code.load(Register::RCX, Slot::spill(0));
            code.store_u32(Slot::EXIT, exit);
            code.jump_to(leave);
            arena.table(table).fill(base + u64::from(miss));
            miss
        });
        arena.context_mut().enter_stub = base + u64::from(enter);
        arena.context_mut().leave_stub = base + u64::from(leave);
        let mut cache = Cache {
            cursor: 0,
            leave,
            misses,
            entries: FxHashMap::default(),
            starts: Vec::new(),
            landings: Vec::new(),
            links: Vec::new(),
            regions: Vec::new(),
            by_page: BTreeMap::new(),
            exits: Vec::new(),
            marks: Marks::default(),
        };
        cache.place(arena, &code);
        cache
    }

    pub fn cursor(&self) -> u32 {
        self.cursor
    }

    /// The other half of the code area is kept for the stubs that unlinking makes.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.cursor as usize > CODE + (LOG - CODE) / 2
    }

    pub fn miss(&self, table: Table) -> u32 {
        self.misses[table as usize]
    }

    #[inline]
    pub fn entry(&self, pc: Addr) -> Option<Entry> {
        self.entries.get(&pc).copied()
    }

    #[inline]
    pub fn exit(&self, number: u32) -> ExitSite {
        self.exits[number as usize]
    }

    pub fn emit_exit(&mut self, code: &mut Emitter, pc: Addr, kind: ExitKind) {
        code.store_u32(Slot::EXIT, self.exits.len() as u32);
        code.jump_to(self.leave);
        self.exits.push(ExitSite { pc, kind });
    }

    pub fn add_mark(&mut self, mark: Mark) {
        self.marks.push(mark);
    }

    pub fn mark_at(&self, code: u32) -> Mark {
        self.marks.at(code)
    }

    pub fn size(&self) -> Size {
        Size { exits: self.exits.len(), marks: self.marks.len() }
    }

    pub fn shrink(&mut self, size: Size) {
        self.exits.truncate(size.exits);
        self.marks.truncate(size.marks);
    }

    pub fn place(&mut self, arena: &mut Arena, code: &Emitter) {
        arena.write_code(code.origin, &code.code);
        self.cursor = code.here().next_multiple_of(16);
    }

    pub fn add_region(&mut self, Translation { extent, pages, entries, pads, .. }: Translation) {
        let (number, offset) = (self.regions.len() as u32, |pc: Addr| (pc - extent.start) as u16);
        let (starts, landings) = (self.starts.len() as u32, self.landings.len() as u32);
        self.entries
            .extend(entries.iter().map(|&(pc, entry)| (pc, Entry { rest: entry.rest + number, ..entry })));
        self.starts.extend(entries.iter().map(|(pc, _)| offset(*pc)));
        let landing =
            |&(pc, pad): &(Addr, Pad)| Landing { pad, return_address: offset(pc), is_chained: false };
        self.landings.extend(pads.iter().map(landing));
        pages.iter().for_each(|&page| self.by_page.entry(page).or_default().push(number));
        self.regions.push(Region {
            start: extent.start,
            length: (extent.end - extent.start) as u32,
            incoming: 0,
            starts: starts..self.starts.len() as u32,
            landings: landings..self.landings.len() as u32,
        });
    }

    pub fn note_link(&mut self, entry: Entry, jump: Rel32, target: Addr) {
        let region = &mut self.regions[entry.region()];
        self.links.push(Link { jump, target: (target - region.start) as u16, earlier: region.incoming });
        region.incoming = self.links.len() as u32;
    }

    /// The newest pad that follows a call with this return address, unless it is in the table already.
    pub fn take_landing(&mut self, return_address: Addr) -> Option<Pad> {
        let regions = self.by_page.get(&(return_address - 1).align_down(PAGE))?.iter().rev();
        let mut regions = regions.map(|number| &self.regions[*number as usize]);
        let index = regions.find_map(|region| {
            let offset =
                Some(return_address - region.start).filter(|offset| *offset <= region.length.into())?;
            indices(&region.landings).find(|index| u64::from(self.landings[*index].return_address) == offset)
        })?;
        let landing = &mut self.landings[index];
        (!std::mem::replace(&mut landing.is_chained, true)).then_some(landing.pad)
    }

    /// Puts a pad at the head of its slot's chain.
    pub fn chain(arena: &mut Arena, table: Table, target: Addr, pad: Pad) {
        let base = arena.base();
        let slot = &mut arena.table(table)[target.0 as u16 as usize];
        let next = std::mem::replace(slot, base + u64::from(pad.code)) - base;
        arena.write_code(pad.next.0, &pad.next.bytes_for(next as u32));
    }

    /// Retires every translation that was made from these pages.
    pub fn invalidate_pages(&mut self, arena: &mut Arena, pages: Range<Addr>) {
        let stale: Vec<Addr> = self.by_page.range(pages).map(|(page, _)| *page).collect();
        for page in stale {
            for region in self.by_page.remove(&page).unwrap_or_default() {
                self.retire(arena, region);
            }
        }
    }

    /// Retires every translation of the instruction at `pc`.
    pub fn invalidate_instruction(&mut self, arena: &mut Arena, pc: Addr) {
        let Some(regions) = self.by_page.get_mut(&pc.align_down(PAGE)) else { return };
        let holds = |number: &mut u32| {
            let region = &self.regions[*number as usize];
            pc - region.start < region.length.into()
        };
        for region in regions.extract_if(.., holds).collect::<Vec<_>>() {
            self.retire(arena, region);
        }
    }

    fn retire(&mut self, arena: &mut Arena, number: u32) {
        let Region { start, mut incoming, starts, landings, .. } =
            std::mem::take(&mut self.regions[number as usize]);
        for pc in self.starts[indices(&starts)].iter().map(|offset| start + u64::from(*offset)) {
            if self.entries.get(&pc).is_some_and(|entry| entry.region() == number as usize) {
                self.entries.remove(&pc);
            }
        }
        self.landings[indices(&landings)]
            .iter()
            .for_each(|landing| arena.write_code(landing.pad.switch, &[0]));
        let mut code = Emitter::new(self.cursor);
        while let Some(&Link { jump, target, earlier }) = self.links.get((incoming as usize).wrapping_sub(1))
        {
            arena.write_code(jump.0, &jump.bytes_for(code.here()));
            self.emit_exit(&mut code, start + u64::from(target), ExitKind::Link(jump));
            incoming = earlier;
        }
        self.place(arena, &code);
    }
}
