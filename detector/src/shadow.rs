//! The records of each *granule*, which is eight aligned bytes of memory.
//!
//! All records lie in one slab. A two-level table gives the index of those of each *line* of eight granules.

use std::ops::Range;

use racewit_format::Addr;

use crate::record::Record;

pub const GRANULE: u64 = 8;
/// The records that a granule has in its line. With more it *spills*: they move, and its first says where to.
pub const WIDTH: usize = 4;
const GRANULES_PER_LINE: usize = 8;
pub const LINE: u64 = GRANULE * GRANULES_PER_LINE as u64;
const RECORDS_PER_LINE: usize = WIDTH * GRANULES_PER_LINE;
const LINES_PER_TABLE: usize = 1 << 10;
/// The bytes of memory that one table covers.
const TABLE_SPAN: u64 = LINE * LINES_PER_TABLE as u64;
const ADDRESS_LIMIT: u64 = 1 << 40;

/// The index of a line's records, in units of [`WIDTH`], above a bit that is set if the line is *detailed*: each
/// granule has its own records. Otherwise it is *uniform*: one granule's records stand for all eight. 0 is a line that has not been accessed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Line(u32);

impl Line {
    const UNTOUCHED: Line = Line(0);

    #[inline]
    fn new(first_index: usize, is_detailed: bool) -> Line {
        Line(
            u32::try_from(first_index / WIDTH * 2).expect("the shadow is below 64 GB")
                | u32::from(is_detailed),
        )
    }

    #[inline(always)]
    fn first_index(self) -> usize {
        self.0 as usize / 2 * WIDTH
    }

    #[inline(always)]
    fn is_detailed(self) -> bool {
        self.0 % 2 == 1
    }

    #[inline]
    fn indices(self) -> Range<usize> {
        self.first_index()..self.first_index() + if self.is_detailed() { RECORDS_PER_LINE } else { WIDTH }
    }
}

struct Slab {
    /// From `origin` on, which lies at the start of a cache line. The first group is not used.
    records: Vec<Record>,
    origin: usize,
    /// Empty groups of records, by the base-2 logarithm of their size, in units of [`WIDTH`].
    free_lists: [Vec<u32>; 32],
}

impl Slab {
    fn new() -> Slab {
        // A block this large is mapped by itself, so it keeps its alignment as it grows.
        let mut records = Vec::<Record>::with_capacity(1 << 19);
        let origin = records.as_ptr().align_offset(64) % 8;
        records.resize(origin + 8, Record::EMPTY);
        Slab { records, origin, free_lists: Default::default() }
    }

    #[inline(always)]
    fn get_mut(&mut self, indices: Range<usize>) -> &mut [Record] {
        &mut self.records[self.origin + indices.start..self.origin + indices.end]
    }

    #[inline]
    fn allocate_group(&mut self, size: usize) -> usize {
        self.free_lists[size.ilog2() as usize].pop().map(|group| group as usize * WIDTH).unwrap_or_else(
            || {
                self.records.resize(self.records.len() + size, Record::EMPTY);
                self.records.len() - self.origin - size
            },
        )
    }

    /// The group must not refer to a spilled one.
    #[inline]
    fn free_group(&mut self, indices: Range<usize>) {
        self.get_mut(indices.clone()).fill(Record::EMPTY);
        self.free_lists[indices.len().ilog2() as usize].push((indices.start / WIDTH) as u32);
    }

    #[inline]
    fn clear_granule(&mut self, first_index: usize) {
        if let Some(spill) = self.records[self.origin + first_index].get_spill() {
            self.free_group(spill);
        }
        self.get_mut(first_index..first_index + WIDTH).fill(Record::EMPTY);
    }

    /// Returns the records of the granule that starts at `first_index`, wherever they are.
    #[inline(always)]
    fn get_granule(&mut self, first_index: usize) -> &mut [Record] {
        let spill = self.records[self.origin + first_index].get_spill();
        self.get_mut(spill.unwrap_or(first_index..first_index + WIDTH))
    }
}

pub struct Shadow {
    /// The index in `tables` of each table. Table 0 has only untouched lines.
    directory: Box<[u32; (ADDRESS_LIMIT / TABLE_SPAN) as usize]>,
    tables: Vec<[Line; LINES_PER_TABLE]>,
    /// The first address of each table.
    table_addresses: Vec<Addr>,
    slab: Slab,
}

impl Shadow {
    pub fn new() -> Shadow {
        Shadow {
            directory: vec![0; (ADDRESS_LIMIT / TABLE_SPAN) as usize].try_into().expect("it has that length"),
            tables: vec![[Line::UNTOUCHED; LINES_PER_TABLE]],
            table_addresses: vec![Addr::NULL],
            slab: Slab::new(),
        }
    }

    #[inline(always)]
    fn get_line(&self, address: Addr) -> Line {
        let table = self.directory[(address.0 % ADDRESS_LIMIT / TABLE_SPAN) as usize];
        self.tables[table as usize][(address.0 % TABLE_SPAN / LINE) as usize]
    }

    #[inline]
    fn set_line(&mut self, address: Addr, line: Line) -> Line {
        let table = &mut self.directory[(address.0 % ADDRESS_LIMIT / TABLE_SPAN) as usize];
        if *table == 0 {
            *table = self.tables.len() as u32;
            self.tables.resize(self.tables.len() + 1, [Line::UNTOUCHED; LINES_PER_TABLE]);
            self.table_addresses.push(Addr(address.0 % ADDRESS_LIMIT).align_down(TABLE_SPAN));
        }
        self.tables[*table as usize][(address.0 % TABLE_SPAN / LINE) as usize] = line;
        line
    }

    #[inline(always)]
    pub fn is_detailed(&self, address: Addr) -> bool {
        self.get_line(address).is_detailed()
    }

    /// Makes the line of `address` detailed, and returns the index of the granule's records in it.
    #[inline(always)]
    fn locate_granule(&mut self, address: Addr) -> usize {
        let line = self.get_line(address);
        let line = if line.is_detailed() { line } else { self.expand_line(address) };
        line.first_index() + (address.0 % LINE / GRANULE) as usize * WIDTH
    }

    #[inline(never)]
    fn expand_line(&mut self, address: Addr) -> Line {
        let (old, new) =
            (self.get_line(address), Line::new(self.slab.allocate_group(RECORDS_PER_LINE), true));
        if old != Line::UNTOUCHED {
            let records: [Record; WIDTH] =
                self.slab.get_mut(old.indices()).try_into().expect("it is uniform");
            self.slab.get_mut(new.indices()).as_chunks_mut().0.fill(records);
            self.slab.free_group(old.indices());
        }
        self.set_line(address, new)
    }

    /// Makes the detailed line of `address` uniform, if its granules have equal records.
    #[inline]
    pub fn try_merge_line(&mut self, address: Addr) {
        let old = self.get_line(address);
        let granules: &[[Record; WIDTH]] = self.slab.get_mut(old.indices()).as_chunks().0;
        let records = granules[0];
        if granules.iter().rev().all(|granule| *granule == records) && records[0].get_spill().is_none() {
            self.slab.free_group(old.indices());
            let new = Line::new(self.slab.allocate_group(WIDTH), false);
            self.slab.get_mut(new.indices()).copy_from_slice(&records);
            self.set_line(address, new);
        }
    }

    /// Returns the granule's records, empty ones included, in no order.
    #[inline(always)]
    pub fn get_granule(&mut self, address: Addr) -> &mut [Record] {
        let first_index = self.locate_granule(address);
        self.slab.get_granule(first_index)
    }

    /// Returns a record of the granule or near it, without branching on what it loads.
    #[inline(always)]
    pub fn peek_granule(&self, address: Addr) -> Record {
        let line = self.get_line(address);
        let index = line.first_index()
            + usize::from(line.is_detailed()) * (address.0 % LINE / GRANULE) as usize * WIDTH;
        let records = &self.slab.records[self.slab.origin..];
        records[records[index].get_spill_start_or(index)]
    }

    /// Returns the records that stand for every granule of the line, unless it is detailed.
    #[inline]
    pub fn get_uniform_line(&mut self, address: Addr) -> Option<&mut [Record]> {
        let mut line = self.get_line(address);
        if line == Line::UNTOUCHED {
            line = Line::new(self.slab.allocate_group(WIDTH), false);
            self.set_line(address, line);
        }
        (!line.is_detailed()).then(|| self.slab.get_mut(line.indices()))
    }

    /// Replaces the granule's records, and leaves room for a quarter as many more, and at least one.
    pub fn replace_granule(&mut self, address: Addr, records: &[Record]) {
        let first_index = self.locate_granule(address);
        let capacity = (records.len() + records.len() / 4 + 1).next_power_of_two().max(WIDTH);
        self.slab.clear_granule(first_index);
        if capacity > WIDTH {
            let spill_index = self.slab.allocate_group(capacity);
            self.slab.get_granule(first_index)[0] = Record::for_spill(spill_index..spill_index + capacity);
        }
        self.slab.get_granule(first_index)[..records.len()].copy_from_slice(records);
    }

    /// Returns the first address in `range` whose line has records.
    #[inline]
    pub fn find_touched_line(&self, range: Range<Addr>) -> Option<Addr> {
        let mut address = range.start;
        while address < range.end.min(Addr(ADDRESS_LIMIT)) {
            let step = match self.directory[(address.0 / TABLE_SPAN) as usize] {
                0 => TABLE_SPAN,
                _ if self.get_line(address) == Line::UNTOUCHED => LINE,
                _ => return Some(address),
            };
            address = address.align_down(step) + step;
        }
        None
    }

    /// Drops the records of every granule that `range` overlaps, except the cache references for which
    /// `keep_reference` returns true. It is called with the granule's address.
    #[inline]
    pub fn clear_range(
        &mut self,
        mut range: Range<Addr>,
        mut keep_reference: impl FnMut(Addr, Record) -> bool,
    ) {
        while let Some(start) = self.find_touched_line(range.clone()) {
            let end = range.end.min(start.align_down(LINE) + LINE);
            let mut is_line_empty = end - start == LINE;
            let line = self.get_line(start);
            if !is_line_empty
                || line.is_detailed()
                || self.slab.get_mut(line.indices()).iter().any(|record| record.is_reference())
            {
                for granule in (start.align_down(GRANULE).0..end.0).step_by(GRANULE as usize).map(Addr) {
                    let (first_index, mut has_references) = (self.locate_granule(granule), false);
                    for record in self.slab.get_granule(first_index) {
                        if record.is_reference() && keep_reference(granule, *record) {
                            has_references = true;
                        } else {
                            *record = Record::EMPTY;
                        }
                    }
                    if !has_references {
                        self.slab.clear_granule(first_index);
                    }
                    is_line_empty &= !has_references;
                }
            }
            if is_line_empty {
                self.slab.free_group(self.get_line(start).indices());
                self.set_line(start, Line::UNTOUCHED);
            }
            range.start = end;
        }
    }

    /// Calls `visit` with each record that is not empty, and the address of its granule. An access in a uniform line
    /// is visited once, and a cache reference once for each granule.
    #[inline]
    pub fn visit_records(&mut self, mut visit: impl FnMut(Addr, &mut Record)) {
        for (table, &table_address) in self.tables.iter().zip(&self.table_addresses) {
            for (line_index, line) in (0..).zip(table).filter(|(_, line)| **line != Line::UNTOUCHED) {
                for (granule_index, first_index) in (0..).zip(line.indices().step_by(WIDTH)) {
                    let granule = table_address + line_index * LINE + granule_index * GRANULE;
                    for record in
                        self.slab.get_granule(first_index).iter_mut().filter(|record| !record.is_empty())
                    {
                        let span = if record.is_reference() && !line.is_detailed() { LINE } else { GRANULE };
                        (0..span)
                            .step_by(GRANULE as usize)
                            .for_each(|offset| visit(granule + offset, record));
                    }
                }
            }
        }
    }
}
