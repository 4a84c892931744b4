//! Checks an access against the records of other threads that conflict with it.

use std::ops::Range;

use racewit_format::Addr;

use crate::classes::{ClassTable, Conflict};
use crate::edges::{DynamicEdge, SyncSite};
use crate::epochs::{EpochId, Epochs, Stamp};
use crate::memory_orders::ReleaseSequences;
use crate::objects::ObjectMap;
use crate::record::{Record, TAG_COUNT};
use crate::site_counters::SiteCounters;
use crate::threads::Threads;
use crate::{AccessKind, HotSiteThresholds, Instance, Link, Moment, Sighting, SiteId};

/// Entries of [`Checker::reported_pairs`]: enough for the pairs of sites in one loop.
const REPORTED_PAIR_COUNT: usize = 64;

/// The detector's state apart from the shadow and its cache, so that they can be borrowed separately.
pub struct Checker {
    pub threads: Threads,
    pub epochs: Epochs,
    /// Of the current epoch.
    pub stamp: Stamp,
    /// The accesses being checked lie between these.
    pub window: Range<Moment>,
    /// Conflicts whose first access precedes this are not reported.
    pub report_start: Moment,
    pub objects: ObjectMap,
    pub classes: ClassTable,
    pub site_counters: SiteCounters,
    pub sequences: ReleaseSequences,
    /// The access being checked, if it is marked.
    pub marked_access: Option<AccessKind>,
    /// The writes that the access being checked reads from, and that it is yet to acquire.
    pub sources: Vec<(Record, Addr)>,
    /// Access keys of recent conflicts, each with a range in which another would add nothing to `classes`.
    reported_pairs: [([u64; 2], Range<Addr>); REPORTED_PAIR_COUNT],
}

/// The part of an access that lies in one granule, or in each granule of a uniform line.
#[derive(Clone, Copy)]
pub struct GranuleAccess {
    pub record: Record,
    pub granule: Addr,
    /// The first byte of the whole access.
    pub start: Addr,
    pub reads: bool,
}

#[derive(Clone, Copy, Default)]
pub struct CheckResult {
    /// A conflicting record remains that thread start and join do not order before the access.
    pub is_shared: bool,
    /// The bytes have had conflicting accesses that nothing ordered.
    pub is_racy: bool,
}

impl GranuleAccess {
    /// Programs and libraries lie below 2 GB. Many statements use each of their variables, and there are few of those,
    /// so the accesses of all cold sites are kept there, even before another thread has come.
    #[inline(always)]
    pub fn is_global(&self) -> bool {
        self.granule < Addr(1 << 31)
    }
}

impl Checker {
    pub fn new(thresholds: HotSiteThresholds) -> Checker {
        Checker {
            threads: Threads::default(),
            epochs: Epochs::new(),
            stamp: Stamp::default(),
            window: Range::default(),
            report_start: Moment::default(),
            objects: ObjectMap::default(),
            classes: ClassTable::default(),
            site_counters: SiteCounters::new(thresholds),
            sequences: ReleaseSequences::default(),
            marked_access: None,
            sources: Vec::new(),
            reported_pairs: std::array::from_fn(|_| Default::default()),
        }
    }

    /// Is due when epochs have been renumbered.
    pub fn clear_reported_pairs(&mut self) {
        self.reported_pairs.fill(Default::default());
    }

    /// Returns whether equal tags imply equal slots.
    #[inline(always)]
    pub fn are_tags_unique(&self) -> bool {
        self.threads.last_slot.0 < TAG_COUNT
    }

    /// Returns whether `old`, which is no cache reference, has the slot of the current thread's access `new`.
    #[inline(always)]
    pub fn is_own_record(&self, old: Record, new: Record) -> bool {
        old.has_same_tag(new)
            && (self.are_tags_unique() || self.epochs.get_stamp(old.epoch()).slot == self.stamp.slot)
    }

    /// Returns whether `old`, which has the kind of the current thread's access `new`, has the same locks.
    #[inline(always)]
    pub fn has_current_locks(&self, old: Record, new: Record) -> bool {
        !new.is_locked()
            || old.epoch() == new.epoch()
            || self.epochs.get_stamp(old.epoch()).locks == self.stamp.locks
    }

    /// Reports the candidates that `access` forms with `records`, notes the writes that it reads from, and drops
    /// the conflicting records that it subsumes. No other thread's cache reference may conflict with it.
    #[inline(never)]
    pub fn check_conflicts(&mut self, records: &mut [Record], access: &GranuleAccess) -> CheckResult {
        let (new, mut result) = (access.record, CheckResult::default());
        // An earlier access of the same site and context has been paired with all records before its epoch.
        let mut checked_epoch = EpochId(0);
        for &old in records.iter().filter(|old| old.overlaps(new)) {
            result.is_racy |= old.is_racy();
            if old.site() == new.site()
                && old.has_same_kind(new)
                && old.covers(new)
                && self.is_own_record(old, new)
                && self.has_current_locks(old, new)
            {
                checked_epoch = checked_epoch.max(old.epoch());
            }
        }
        if access.reads {
            self.find_sources(records, access, checked_epoch, result.is_racy);
        }
        for record in records {
            let old = *record;
            if !old.conflicts_with(new) || old.is_reference() || self.is_own_record(old, new) {
                continue;
            }
            let (stamp, thread) = (self.epochs.get_stamp(old.epoch()), &self.threads.current);
            let mut is_subsumed = thread.fork_join_clock.includes(stamp.timestamp());
            let is_concurrent = !is_subsumed;
            if is_concurrent
                && old.epoch() >= checked_epoch
                && !self.epochs.locksets.exclude(self.stamp.locks, stamp.locks)
            {
                let is_ordered = thread.clock.includes(stamp.timestamp());
                result.is_racy |= !is_ordered;
                if !(old.is_atomic() && new.is_atomic()) {
                    self.report_conflict(old, access);
                    // A later access that races with `old` races with `new`, or is ordered after this candidate.
                    is_subsumed =
                        is_ordered && (!access.is_global() || self.are_sites_interchangeable(old, new));
                }
            }
            if is_subsumed
                && new.is_as_strong_as(old)
                && self.epochs.locksets.is_subset(self.stamp.locks, stamp.locks)
            {
                *record = old.without_bytes(new.bytes());
            } else {
                result.is_shared |= is_concurrent;
            }
        }
        result
    }

    /// Finds the last write of each byte that `access` reads, if another thread made it in `first_epoch` or later.
    #[inline]
    fn find_sources(
        &mut self,
        records: &[Record],
        access: &GranuleAccess,
        first_epoch: EpochId,
        is_racy: bool,
    ) {
        let writes = || records.iter().filter(|record| record.is_write());
        // A cache reference that overlaps is the thread's own, and is later than any other thread's write.
        let own_writes = writes().filter(|write| write.is_reference());
        let mut bytes = own_writes.fold(access.record.bytes(), |bytes, write| bytes & !write.bytes());
        while let Some(&write) =
            writes().filter(|write| write.bytes() & bytes != 0).max_by_key(|write| write.epoch())
        {
            if write.epoch() >= first_epoch && !self.is_own_record(write, access.record) {
                let address = access.granule + u64::from((write.bytes() & bytes).trailing_zeros());
                self.add_source(write, access.record, address, is_racy);
            }
            bytes &= !write.bytes();
        }
    }

    /// Handles the reads-from relation between another thread's `write` and `read` at `address`.
    fn add_source(&mut self, write: Record, read: Record, address: Addr, is_racy: bool) {
        let (stamp, thread) = (self.epochs.get_stamp(write.epoch()), &mut self.threads.current);
        if thread.fork_join_clock.includes(stamp.timestamp()) {
            return;
        }
        if thread.clock.includes(stamp.timestamp()) {
            if self.epochs.locksets.exclude(self.stamp.locks, stamp.locks) {
                let edge = DynamicEdge::new_protected(
                    address,
                    *thread.first_protected_read.get_or_insert(read.site()),
                );
                if !thread.edges.is_ordered_by(&edge.key, stamp.timestamp()) {
                    thread.edges.record_acquire(
                        edge,
                        &self.epochs.get_details(write.epoch()).clock,
                        Some(stamp.timestamp()),
                    );
                }
                return;
            }
            // Data that has been handed over is no edge of its own. A flag or an atomic variable is.
            if !write.is_atomic() && !is_racy {
                return;
            }
        }
        let epoch = self.epochs.get_details(write.epoch());
        let repeats_marked_read =
            epoch.is_marked && !read.is_atomic() && address == thread.fences.last_marked_read;
        if self.marked_access.is_some() || repeats_marked_read {
            if epoch.is_marked {
                if !thread.clock.includes(stamp.timestamp()) {
                    self.sequences.add_relaxed_edge(address, write.site(), &epoch.clock, stamp.timestamp());
                }
                return;
            }
            self.sequences.add_unmarked_write(address, &epoch.clock, stamp.timestamp());
        }
        if self.sources.last().is_none_or(|(last, _)| last.epoch() != write.epoch()) {
            self.sources.push((write, address));
        }
    }

    /// Orders the thread after the writes in `sources`. Returns whether that has advanced its clock.
    pub fn acquire_sources(&mut self, read_site: SiteId) -> bool {
        let (thread, mut has_advanced) = (&mut *self.threads.current, false);
        for (write, address) in self.sources.drain(..) {
            let (stamp, epoch) =
                (self.epochs.get_stamp(write.epoch()), self.epochs.get_details(write.epoch()));
            let edge = DynamicEdge::new(
                Link::Memory(address),
                SyncSite::Access(write.site()),
                SyncSite::Access(read_site),
            );
            has_advanced |= thread.acquire_clock(&epoch.clock, Some(stamp.timestamp()), edge);
            if epoch.is_marked {
                has_advanced |= self.sequences.acquire_sequence(thread, read_site, address);
            }
        }
        has_advanced
    }

    #[inline]
    fn report_conflict(&mut self, old: Record, access: &GranuleAccess) {
        let keys = [old.get_access_key(), access.record.get_access_key()];
        let index = (old.site().0 * 7 + access.record.site().0) as usize % REPORTED_PAIR_COUNT;
        let (reported_keys, range) = &self.reported_pairs[index];
        if *reported_keys != keys || !range.contains(&access.granule) {
            self.reported_pairs[index] = (keys, self.classify_conflict(old, access));
        }
    }

    /// Adds the conflict to its class. Returns the bytes in which other conflicts have the same field.
    #[inline(never)]
    fn classify_conflict(&mut self, old: Record, access: &GranuleAccess) -> Range<Addr> {
        let (new, first_start) = (access.record, self.epochs.get_details(old.epoch()).start);
        if first_start < self.report_start {
            return Range::default();
        }
        let common_bytes = old.bytes() & new.bytes();
        let start = access.granule + u64::from(common_bytes.trailing_zeros());
        let object = self.objects.find_object(start);
        let first_timestamp = self.epochs.get_stamp(old.epoch()).timestamp();
        let conflict = Conflict {
            sites: (old.site(), new.site()),
            object: object.id,
            field_offset: access.start.0.wrapping_sub(object.base.0),
            timestamps: [first_timestamp, self.stamp.timestamp()],
            distance: self.window.end.time - first_start.time,
        };
        let describe_access = |record: Record, after: Moment| {
            let epoch = self.epochs.get_details(record.epoch());
            Sighting {
                site: record.site(),
                thread: epoch.thread,
                after,
                stretch: epoch.stretch,
                locks: self.epochs.locksets.get(self.epochs.get_stamp(record.epoch()).locks).to_vec(),
                locked_since: epoch.locked_since,
            }
        };
        let is_array = self.classes.add_conflict(&conflict, &self.threads.current.edges, || Instance {
            first: describe_access(old, first_start),
            second: describe_access(new, self.epochs.get_details(new.epoch()).start),
            seen: self.window.end,
            bytes: start..start + u64::from((common_bytes >> common_bytes.trailing_zeros()).trailing_ones()),
            block: object.block.cloned(),
            edges: Vec::new(),
            ordered_by: None,
            relaxed: self.sequences.find_relaxed_link(first_timestamp),
        });
        if is_array { object.range } else { Range::default() }
    }
}
