//! Decides which records a granule keeps.
//!
//! A later access *subsumes* an earlier one to the same bytes if it is at least as strong (a write for a write, a
//! plain access for a plain one), holds no lock that the earlier did not, and is of the same thread or is ordered
//! after it in every schedule. Only subsumed records are dropped, and a granule grows to hold all others.
//!
//! There is one bound. A thread that accesses a byte under ever new locks would add a record for each. So a
//! record is also dropped once [`DISJOINT_LOCKSET_COUNT`] later ones would subsume it but for their additional locks,
//! and no two of them have such a lock in common (a sunflower, Erdős and Rado, 1960). A later access can only share a lock with
//! all of those, and none with the dropped one, if it holds that many locks at once.

use racewit_format::Addr;
use smallvec::SmallVec;

use crate::conflicts::Checker;
use crate::record::Record;
use crate::shadow::Shadow;

/// See the module's documentation. Each costs a record for each direction, mostly in stack frames.
const DISJOINT_LOCKSET_COUNT: usize = 4;

impl Checker {
    /// Returns whether `old`, which has the kind of the current thread's access `new`, is of the same slot and
    /// has all of its locks.
    #[inline(always)]
    fn has_subsuming_context(&self, old: Record, new: Record) -> bool {
        if old.epoch() == new.epoch() || self.are_tags_unique() && !new.is_locked() {
            return true;
        }
        let stamp = self.epochs.get_stamp(old.epoch());
        stamp.slot == self.stamp.slot && self.epochs.locksets.is_subset(self.stamp.locks, stamp.locks)
    }

    /// Each site may be in a race of its own, so in shared memory only hot sites replace each other.
    #[inline(always)]
    pub fn are_sites_interchangeable(&self, old: Record, new: Record) -> bool {
        old.site() == new.site()
            || self.site_counters.is_hot(old.site()) && self.site_counters.is_hot(new.site())
    }

    /// Returns whether the current thread's access `new` replaces `old` in their common bytes.
    #[inline(always)]
    pub fn can_replace(&self, old: Record, new: Record, is_shared: bool) -> bool {
        old.has_same_kind(new)
            && old.overlaps(new)
            && (!is_shared || self.are_sites_interchangeable(old, new))
            && self.has_subsuming_context(old, new)
    }

    /// Stores the current thread's access `new`, which has been checked. Returns false if `records` are full.
    #[inline(always)]
    pub fn try_store_access(&self, records: &mut [Record], new: Record, is_shared: bool) -> bool {
        let (mut bytes, mut same_index, mut vacant_index) = (new.bytes(), None, None);
        for (index, record) in records.iter_mut().enumerate().rev() {
            let old = *record;
            if old.get_access_key() == new.get_access_key() {
                same_index = Some(index);
            } else if self.can_replace(old, new, is_shared) {
                // Within an epoch each access subsumes the other, so a wider record is not split.
                if old.epoch() == new.epoch() && !new.covers(old) {
                    bytes &= !old.bytes();
                } else {
                    *record = old.without_bytes(new.bytes());
                }
            }
            if record.is_empty() {
                vacant_index = Some(index);
            }
        }
        match (same_index, vacant_index) {
            _ if bytes == 0 => {}
            (Some(index), _) => {
                records[index] = records[index].with_bytes(bytes).with_racy_flag(new.is_racy())
            }
            (None, Some(index)) => records[index] = new.without_bytes(!bytes),
            (None, None) => return false,
        }
        true
    }

    /// Adds `new`, which may be any thread's access or a cache reference, to the granule's records.
    #[inline]
    pub fn insert_record(&self, shadow: &mut Shadow, granule: Addr, new: Record) {
        loop {
            let records = shadow.get_granule(granule);
            if let Some(same) = records.iter_mut().find(|old| old.get_access_key() == new.get_access_key()) {
                return *same = same.with_bytes(new.bytes());
            }
            if let Some(vacant) = records.iter_mut().find(|old| old.is_empty()) {
                return *vacant = new;
            }
            self.compact_granule(shadow, granule);
        }
    }

    /// Drops the granule's subsumed records, and resizes it so that it has room for another.
    #[inline(never)]
    pub fn compact_granule(&self, shadow: &mut Shadow, granule: Addr) {
        let mut records: SmallVec<[Record; 16]> =
            shadow.get_granule(granule).iter().copied().filter(|record| !record.is_empty()).collect();
        records.sort_unstable_by_key(|record| {
            std::cmp::Reverse((record.is_reference(), record.epoch(), record.site()))
        });
        let mut kept = SmallVec::<[Record; 16]>::new();
        // The kept accesses after which thread start and join order no other thread.
        let mut final_accesses = SmallVec::<[Record; 4]>::new();
        for old in records {
            if old.is_reference() {
                kept.push(old);
            } else if !self.is_subsumed(old, &kept, &final_accesses) {
                kept.push(old);
                if self.threads.has_no_fork_join_successor(self.epochs.get_stamp(old.epoch()).timestamp()) {
                    final_accesses.push(old);
                }
            }
        }
        shadow.replace_granule(granule, &kept);
    }

    /// No access in `later_records` or `final_accesses` is of an earlier epoch than `old`.
    fn is_subsumed(&self, old: Record, later_records: &[Record], final_accesses: &[Record]) -> bool {
        let (locksets, old_stamp) = (&self.epochs.locksets, self.epochs.get_stamp(old.epoch()));
        let is_substitute = |later: &&Record| {
            later.covers(old) && later.is_as_strong_as(old) && self.are_sites_interchangeable(old, **later)
        };
        let (mut additional_locks, mut disjoint_count) = (SmallVec::<[Addr; 8]>::new(), 0);
        let same_tag = later_records.iter().filter(|later| later.has_same_tag(old) && !later.is_reference());
        for stamp in same_tag.filter(is_substitute).map(|later| self.epochs.get_stamp(later.epoch())) {
            if stamp.slot != old_stamp.slot {
                continue;
            }
            let locks =
                locksets.get(stamp.locks).iter().filter(|lock| !locksets.get(old_stamp.locks).contains(lock));
            if locks.clone().all(|lock| !additional_locks.contains(&lock.address)) {
                disjoint_count += 1;
                if locks.clone().next().is_none() || disjoint_count == DISJOINT_LOCKSET_COUNT {
                    return true;
                }
                additional_locks.extend(locks.map(|lock| lock.address));
            }
        }
        final_accesses.iter().filter(is_substitute).any(|later| {
            self.epochs.get_details(later.epoch()).clock.includes(old_stamp.timestamp())
                && locksets.is_subset(self.epochs.get_stamp(later.epoch()).locks, old_stamp.locks)
        })
    }
}
