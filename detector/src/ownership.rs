//! Moves accesses between the shadow and its cache.
//!
//! A cell is *owned* by a context exactly while its granule has a cache reference for it. An access of another
//! thread that conflicts with the reference first *evicts* the cell: it becomes an ordinary record again.

use std::ops::Range;

use racewit_format::Addr;

use crate::Detector;
use crate::cache::{ContextId, ShadowCache, list_cells};
use crate::conflicts::{Checker, GranuleAccess};
use crate::epochs::EpochId;
use crate::record::Record;
use crate::shadow::LINE;

/// The most owned cells for accesses of 1 and 2 bytes, which take 8 and 4 times the memory that they cover.
/// This many take 64 MB. Further accesses are checked in the shadow.
const MAX_NARROW_CELL_COUNT: usize = 1 << 23;
/// A reallocated block of at most this many bytes stays owned by the thread that allocates it. A larger one is
/// mostly copied and freed as a whole, which uniform lines make eight times cheaper.
const MAX_RECYCLED_BLOCK_SIZE: u64 = 256;

fn is_narrow(size_log2: u32) -> bool {
    size_log2 < 2
}

impl Detector {
    /// Returns whether `old`, an access or a cache reference, has the slot of the current thread's access `new`.
    #[inline(always)]
    pub(crate) fn is_own(checker: &Checker, cache: &ShadowCache, old: Record, new: Record) -> bool {
        if checker.are_tags_unique() || !old.is_reference() {
            checker.is_own_record(old, new)
        } else {
            cache.get_slot(old.context()) == checker.stamp.slot
        }
    }

    /// Evicts the other threads' cells that conflict with `access`.
    #[inline(never)]
    pub(crate) fn evict_conflicting_cells(&mut self, access: &GranuleAccess) {
        let new = access.record;
        while let Some(index) = self.shadow.get_granule(access.granule).iter().position(|&old| {
            old.is_reference()
                && old.conflicts_with(new)
                && !Self::is_own(&self.checker, &self.cache, old, new)
        }) {
            self.evict_cells(access.granule, index, new.bytes());
        }
    }

    /// Evicts the cells that overlap `bytes`, of the granule's cache reference at `index`.
    fn evict_cells(&mut self, granule: Addr, index: usize, bytes: u8) {
        let record = &mut self.shadow.get_granule(granule)[index];
        let reference = *record;
        *record = list_cells(reference, bytes).fold(reference, |rest, (_, bytes)| rest.without_bytes(bytes));
        for (offset, bytes) in list_cells(reference, bytes) {
            let cell = self.cache.get_referenced_cell(reference, granule + offset).take();
            self.narrow_cell_count -= usize::from(is_narrow(reference.size_log2()));
            let access = reference.resolve_reference(cell, bytes);
            if access.epoch() != EpochId(0) {
                self.checker.insert_record(&mut self.shadow, granule, access);
            }
        }
    }

    /// Evicts every cell, so that all context ids can be used again.
    pub(crate) fn evict_all_cells(&mut self) {
        let mut granules = Vec::new();
        self.shadow
            .visit_records(|granule, record| granules.extend(record.is_reference().then_some(granule)));
        for granule in granules {
            if let Some(index) =
                self.shadow.get_granule(granule).iter().position(|record| record.is_reference())
            {
                self.evict_cells(granule, index, u8::MAX);
            }
        }
        self.cache.clear_contexts();
    }

    /// Gives the current context an id. Returns whether it may own further cells of this size.
    #[inline]
    fn prepare_to_own_cells(&mut self, size_log2: u32) -> bool {
        if self.context == ContextId::NONE {
            self.context = self.cache.create_context(self.checker.stamp.slot, self.checker.stamp.locks);
        }
        self.context != ContextId::NONE
            && !(is_narrow(size_log2) && self.narrow_cell_count >= MAX_NARROW_CELL_COUNT)
    }

    /// Makes the current context own all cells of the uniform line of `access` for its size and direction, and stores
    /// `access` in its own. An array then costs one miss per line. Returns false unless no access by this context to
    /// the line would need a check.
    #[inline(never)]
    pub(crate) fn try_cache_line(&mut self, access: &GranuleAccess, size_log2: u32) -> bool {
        let (new, line) = (access.record.with_bytes(u8::MAX), access.granule.align_down(LINE));
        if !self.prepare_to_own_cells(size_log2) {
            return false;
        }
        let (checker, cache) = (&self.checker, &self.cache);
        let Some(records) = self.shadow.get_uniform_line(line) else { return false };
        let is_own = |old: &Record| !old.is_empty() && Self::is_own(checker, cache, *old, new);
        let precedes_thread = |old: &Record| {
            !old.is_reference()
                && checker
                    .threads
                    .current
                    .fork_join_clock
                    .includes(checker.epochs.get_stamp(old.epoch()).timestamp())
        };
        let needs_no_check = |old: &Record| {
            !old.is_racy() && (!old.conflicts_with(new) || is_own(old) || precedes_thread(old))
        };
        if !records.iter().all(needs_no_check) || is_narrow(size_log2) && !records.iter().any(is_own) {
            return false;
        }
        let Some(vacant) = records.iter_mut().find(|old| old.is_empty()) else { return false };
        let cells = cache.get_line_cells(new, size_log2, line);
        let Some(cells) = cells.filter(|cells| cells.iter().all(|cell| cell.get() == 0)) else {
            return false;
        };
        *vacant = new.to_reference(self.context, size_log2);
        cells.iter().for_each(|cell| cell.set(self.context.0.into()));
        let offset = access.granule - line + u64::from(access.record.bytes().trailing_zeros());
        cells[(offset >> size_log2) as usize].set(ShadowCache::encode_cell(self.context, new));
        self.narrow_cell_count += if is_narrow(size_log2) { cells.len() } else { 0 };
        true
    }

    /// A small block mostly has fields of several sizes, so its lines are not owned as a whole.
    pub(crate) fn split_small_block(&mut self, block: &Range<Addr>) {
        if block.end - block.start <= MAX_RECYCLED_BLOCK_SIZE {
            for line in (block.start.align_down(LINE).0..block.end.0).step_by(LINE as usize) {
                self.shadow.get_granule(Addr(line));
            }
        }
    }

    /// Stores `access`, which has been checked, in a cell for accesses of its size. Returns false if it cannot.
    #[inline(never)]
    pub(crate) fn try_cache_access(
        &mut self,
        access: &GranuleAccess,
        size_log2: u32,
        is_shared: bool,
    ) -> bool {
        let (new, granule) = (access.record, access.granule);
        let address = granule + u64::from(new.bytes().trailing_zeros());
        let Some(cell) = self.cache.get_cell(new, size_log2, address) else { return false };
        if !self.prepare_to_own_cells(size_log2) {
            return false;
        }
        for record in self.shadow.get_granule(granule) {
            if self.checker.can_replace(*record, new, is_shared) {
                *record = record.without_bytes(new.bytes());
            }
        }
        if let owner @ ContextId(1..) = ContextId(cell.get() as u16) {
            let refers_to_cell = |old: &Record| {
                old.is_reference()
                    && (old.context(), old.size_log2(), old.is_write()) == (owner, size_log2, new.is_write())
            };
            let index = self.shadow.get_granule(granule).iter().position(refers_to_cell);
            self.evict_cells(granule, index.expect("an owned cell has a reference"), new.bytes());
        }
        self.checker.insert_record(&mut self.shadow, granule, new.to_reference(self.context, size_log2));
        cell.set(ShadowCache::encode_cell(self.context, new));
        self.narrow_cell_count += usize::from(is_narrow(size_log2));
        true
    }

    /// Drops all accesses to `range`, whose memory begins a new lifetime.
    pub(crate) fn clear_range(&mut self, range: Range<Addr>) {
        let (cache, slot) = (&self.cache, self.checker.threads.current.now.slot);
        let is_recycled = range.end - range.start <= MAX_RECYCLED_BLOCK_SIZE;
        self.shadow.clear_range(range, |granule, reference| {
            let stays_owned = is_recycled && cache.get_slot(reference.context()) == slot;
            for (offset, _) in list_cells(reference, u8::MAX) {
                let cell = cache.get_referenced_cell(reference, granule + offset);
                cell.set(if stays_owned { reference.context().0.into() } else { 0 });
                self.narrow_cell_count -= usize::from(!stays_owned && is_narrow(reference.size_log2()));
            }
            stays_owned
        });
    }
}
