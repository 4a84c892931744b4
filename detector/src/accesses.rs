//! Passes each access through the cache, the conflict check and the shadow.

use std::ops::Range;

use racewit_format::Addr;

use crate::cache::ShadowCache;
use crate::conflicts::{CheckResult, Checker, GranuleAccess};
use crate::record::Record;
use crate::shadow::{GRANULE, LINE, WIDTH};
use crate::site_counters::SiteState;
use crate::{AccessKind, Detector, SiteId};

/// Freeing a block writes the lines of it that have been accessed, and this many bytes at its start. Writing
/// all of a large block would cost time and memory for bytes that the program never used.
const FREED_PREFIX_SIZE: u64 = 1024;
/// The longest access of an instruction, in bytes, without AVX-512.
const MAX_INSTRUCTION_ACCESS_SIZE: u64 = 32;

/// What may be done with the part of an access that lies in one granule.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    /// It is atomic or its site is not hot, so it is paired with every conflicting record.
    CheckAlways,
    /// An earlier check in the same context serves for it. It is not cached.
    ReuseCheck,
    /// The same, and it is cached if the bytes have been used before and no other thread's access conflicts.
    CacheIfPrivate,
    /// The same, whatever conflicts.
    CacheIfReused,
}

impl Policy {
    #[inline(always)]
    fn without_caching(self) -> Policy {
        if self == Policy::CheckAlways { self } else { Policy::ReuseCheck }
    }
}

/// What the records of a granule are to an access. The fields are of the records that overlap it.
#[derive(Default)]
struct GranuleSummary {
    has_conflict: bool,
    has_conflicting_reference: bool,
    /// The thread has accessed one of the bytes before, and has done so in the same direction.
    has_own_access: bool,
    has_own_access_in_direction: bool,
    is_racy: bool,
    /// Records of the same kind and context cover the bytes, and are later than all conflicting ones.
    is_checked: bool,
    /// Those records are all of the current epoch.
    is_recorded: bool,
}

impl GranuleSummary {
    #[inline(always)]
    fn new(records: &[Record], new: Record, checker: &Checker, cache: &ShadowCache) -> GranuleSummary {
        let mut summary = GranuleSummary::default();
        let (mut unchecked_bytes, mut first_own_epoch, mut last_conflict_epoch) = (new.bytes(), u32::MAX, 0);
        for &old in records.iter().filter(|old| old.overlaps(new)) {
            summary.is_racy |= old.is_racy();
            if Detector::is_own(checker, cache, old, new) {
                summary.has_own_access = true;
                summary.has_own_access_in_direction |= old.is_write() == new.is_write();
                if old.has_same_kind(new) && checker.has_current_locks(old, new) {
                    unchecked_bytes &= !old.bytes();
                    first_own_epoch = first_own_epoch.min(old.epoch().0);
                }
            } else if old.conflicts_with(new) {
                summary.has_conflict = true;
                summary.has_conflicting_reference |= old.is_reference();
                last_conflict_epoch = last_conflict_epoch.max(old.epoch().0);
            }
        }
        summary.is_checked = (unchecked_bytes == 0)
            & (first_own_epoch > last_conflict_epoch)
            & !summary.has_conflicting_reference
            & !summary.is_racy;
        summary.is_recorded = summary.is_checked & (first_own_epoch == new.epoch().0);
        summary
    }

    /// Racy bytes are never cached, so that every site that accesses them is reported.
    #[inline(always)]
    fn is_worth_caching(&self, policy: Policy, size_log2: u32) -> bool {
        match policy {
            Policy::CheckAlways | Policy::ReuseCheck => false,
            Policy::CacheIfPrivate => self.has_own_access && !self.has_conflict,
            // Narrow cells take more memory, so one pass over bytes that were just written does not get them.
            Policy::CacheIfReused => {
                self.has_conflicting_reference
                    || self.has_own_access_in_direction
                    || self.has_own_access && size_log2 >= 2
            }
        }
    }
}

/// Returns the bits of `length` bytes from `offset` in a granule.
#[inline(always)]
fn get_byte_mask(offset: u64, length: u64) -> u8 {
    (((1_u32 << length) - 1) << offset) as u8
}

impl Detector {
    /// Loads the records of these addresses, so that the processor waits for all of its cache misses at once.
    #[inline(always)]
    pub fn prefetch_records(&self, addresses: impl Iterator<Item = Addr>) {
        std::hint::black_box(
            addresses.fold(0, |sum, address| sum ^ self.shadow.peek_granule(address).bytes()),
        );
    }

    /// Counts an access of `site`, and returns `hot_policy` if the site is hot and mostly aligned.
    #[inline(always)]
    fn choose_policy(
        &mut self,
        site: SiteId,
        hot_policy: Policy,
        is_misaligned: impl FnOnce() -> bool,
    ) -> Policy {
        match self.checker.site_counters.get_state(site) {
            SiteState::Hot => hot_policy,
            SiteState::HotMisaligned => hot_policy.without_caching(),
            SiteState::Cold => {
                self.checker.site_counters.count_access(site, is_misaligned());
                Policy::CheckAlways
            }
        }
    }

    /// Checks and records an access of the current thread. Returns whether it hit in the cache.
    #[inline(always)]
    pub fn check_access(&mut self, kind: AccessKind, start: Addr, length: u64) -> bool {
        let record = self.get_epoch().with_kind(kind);
        let hot_policy = match length {
            _ if kind.atomic => Policy::CheckAlways,
            ..=MAX_INSTRUCTION_ACCESS_SIZE => Policy::CacheIfReused,
            _ => Policy::CacheIfPrivate,
        };
        let offset = start.0 % GRANULE;
        let is_misaligned = || {
            length <= MAX_INSTRUCTION_ACCESS_SIZE
                && (length | offset) & length.min(GRANULE).wrapping_sub(1) != 0
        };
        let policy = self.choose_policy(kind.site, hot_policy, is_misaligned);
        let is_hit = if length.wrapping_sub(1) < GRANULE - offset {
            let record = record.with_bytes(get_byte_mask(offset, length));
            let access = GranuleAccess { record, granule: start - offset, start, reads: kind.reads };
            if kind.atomic && self.try_repeat_access(&access) {
                false
            } else if policy != Policy::CacheIfReused || is_misaligned() {
                self.check_granule(&access, policy.without_caching(), 0);
                false
            } else if self.try_hit_cell(record, length.ilog2(), start) {
                return true;
            } else {
                self.check_granule(&access, policy, length.ilog2());
                false
            }
        } else {
            // An instruction that is not aligned never hits inline, so it does not take cells from those that do.
            let is_cached = offset == 0 || length > MAX_INSTRUCTION_ACCESS_SIZE;
            self.check_range(
                record,
                start..start + length,
                kind.reads,
                if is_cached { policy } else { policy.without_caching() },
            )
        };
        if !self.checker.sources.is_empty() && self.checker.acquire_sources(kind.site) {
            // Later accesses of this window may have hit in the cache already, with this epoch.
            self.checker.epochs.set_clock(record.epoch(), self.checker.threads.current.clock.clone());
            self.is_epoch_outdated = true;
        }
        if kind.atomic && kind.writes {
            self.checker.threads.current.stretch += 1;
            self.epoch = None;
        }
        is_hit
    }

    pub(crate) fn free_block(&mut self, start: Addr, site: SiteId) {
        let Some(end) = self.checker.objects.get_block_end(start) else { return };
        let record =
            self.get_epoch().with_kind(AccessKind { site, reads: false, writes: true, atomic: false });
        let policy = self.choose_policy(site, Policy::ReuseCheck, || false);
        let mut range = start..end.min(start + FREED_PREFIX_SIZE);
        loop {
            self.check_range(record, range.clone(), false, policy);
            let Some(touched) = self.shadow.find_touched_line(range.end..end) else { return };
            range = touched..end.min(touched.align_down(LINE) + LINE);
        }
    }

    /// If the thread has made the same access with the same locks in this turn, it needs no check, and only the epoch of
    /// its record changes. That record moves to the front, since a lock or an atomic variable has one for each thread.
    #[inline(never)]
    fn try_repeat_access(&mut self, access: &GranuleAccess) -> bool {
        let (new, records) = (access.record, self.shadow.get_granule(access.granule));
        let is_same_access = |&old: &Record| {
            old.with_epoch(new.epoch()).get_access_key() == new.get_access_key()
                && old.bytes() == new.bytes()
                && old.epoch() >= self.first_epoch_of_turn
                && self.checker.has_current_locks(old, new)
        };
        let Some(index) = records.iter().position(is_same_access) else { return false };
        records[index] = records[index].with_epoch(new.epoch());
        if index >= WIDTH {
            records[..=index].rotate_right(1);
        }
        true
    }

    #[inline(always)]
    fn try_hit_cell(&self, record: Record, size_log2: u32, address: Addr) -> bool {
        let cell = self
            .cache
            .get_cell(record, size_log2, address)
            .filter(|cell| cell.get() as u16 == self.context.0);
        cell.map(|cell| cell.set(ShadowCache::encode_cell(self.context, record))).is_some()
    }

    /// Returns whether all of `range` hit in the cache.
    #[inline(never)]
    fn check_range(&mut self, record: Record, range: Range<Addr>, reads: bool, policy: Policy) -> bool {
        let (mut address, mut is_hit) = (range.start, true);
        while address < range.end {
            let granule = address.align_down(GRANULE);
            let bytes = get_byte_mask(address - granule, range.end.min(granule + GRANULE) - address);
            let access =
                GranuleAccess { record: record.with_bytes(bytes), granule, start: range.start, reads };
            if address.0.is_multiple_of(LINE)
                && range.end - address >= LINE
                && self.try_check_uniform_line(&access)
            {
                (address, is_hit) = (address + LINE, false);
                continue;
            }
            let is_whole = bytes == u8::MAX;
            if !(is_whole
                && matches!(policy, Policy::CacheIfPrivate | Policy::CacheIfReused)
                && self.try_hit_cell(record, GRANULE.ilog2(), granule))
            {
                self.check_granule(
                    &access,
                    if is_whole { policy } else { policy.without_caching() },
                    GRANULE.ilog2(),
                );
                is_hit = false;
            }
            address = granule + GRANULE;
        }
        is_hit
    }

    /// Returns false if the line is detailed, has no room for the access, or has cells to evict.
    #[inline]
    fn try_check_uniform_line(&mut self, access: &GranuleAccess) -> bool {
        let (checker, new) = (&mut self.checker, access.record);
        let Some(records) = self.shadow.get_uniform_line(access.granule) else { return false };
        let summary = GranuleSummary::new(records, new, checker, &self.cache);
        let result = match summary.has_conflict {
            true if summary.has_conflicting_reference => return false,
            true => checker.check_conflicts(records, access),
            false => CheckResult { is_shared: false, is_racy: summary.is_racy },
        };
        checker.try_store_access(
            records,
            new.with_racy_flag(result.is_racy),
            result.is_shared || access.is_global(),
        )
    }

    /// Checks an access that has missed in the cache. `size_log2` is that of the cell that it may get.
    #[inline(never)]
    fn check_granule(&mut self, access: &GranuleAccess, policy: Policy, size_log2: u32) {
        if policy == Policy::CacheIfReused
            && !self.shadow.is_detailed(access.granule)
            && self.try_cache_line(access, size_log2)
        {
            return;
        }
        self.check_detailed_granule(access, policy, size_log2);
        if access.granule.0 % LINE == LINE - GRANULE && access.record.bytes() >= 0x80 {
            // A sequential pass has reached the end of the line.
            self.shadow.try_merge_line(access.granule);
        }
    }

    #[inline(always)]
    fn check_detailed_granule(&mut self, access: &GranuleAccess, policy: Policy, size_log2: u32) {
        let (new, granule) = (access.record, access.granule);
        let mut records = self.shadow.get_granule(granule);
        let summary = match <&[Record; WIDTH]>::try_from(&*records) {
            Ok(records) => GranuleSummary::new(records, new, &self.checker, &self.cache),
            Err(_) => GranuleSummary::new(records, new, &self.checker, &self.cache),
        };
        let mut result = CheckResult { is_shared: summary.has_conflict, is_racy: summary.is_racy };
        if summary.has_conflict && (policy == Policy::CheckAlways || !summary.is_checked) {
            if summary.has_conflicting_reference {
                self.evict_conflicting_cells(access);
                records = self.shadow.get_granule(granule);
            }
            result = self.checker.check_conflicts(records, access);
        }
        if !result.is_racy && summary.is_worth_caching(policy, size_log2) {
            if self.try_cache_access(access, size_log2, result.is_shared) {
                return;
            }
            records = self.shadow.get_granule(granule);
        }
        if summary.is_recorded && policy != Policy::CheckAlways {
            return;
        }
        result.is_shared |= access.is_global();
        let new = new.with_racy_flag(result.is_racy);
        let is_stored = match <&mut [Record; WIDTH]>::try_from(&mut *records) {
            Ok(records) => self.checker.try_store_access(records, new, result.is_shared),
            Err(_) => self.checker.try_store_access(records, new, result.is_shared),
        };
        if !is_stored {
            self.checker.insert_record(&mut self.shadow, granule, new);
        } else if records.len() > WIDTH
            && new.bytes() == u8::MAX
            && new.is_write()
            && records.iter().filter(|old| !old.is_empty()).count() < WIDTH
        {
            self.checker.compact_granule(&mut self.shadow, granule);
        }
    }
}
