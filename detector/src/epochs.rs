//! Epochs: parts of one thread's turn in which it releases nothing and its locks stay the same.

use racewit_format::ThreadId;

use crate::Moment;
use crate::cache::ShadowCache;
use crate::clock::{Slot, Timestamp, VectorClock};
use crate::locks::{LocksetId, Locksets};
use crate::record::MAX_EPOCH_COUNT;
use crate::shadow::Shadow;

/// Epochs are numbered in execution order from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EpochId(pub u32);

/// The part of an epoch that every comparison of two accesses needs.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub time: u64,
    pub slot: Slot,
    pub locks: LocksetId,
}

impl Stamp {
    #[inline]
    pub fn timestamp(self) -> Timestamp {
        Timestamp { slot: self.slot, time: self.time }
    }
}

#[derive(Default)]
pub struct Epoch {
    pub thread: ThreadId,
    pub start: Moment,
    pub stretch: u64,
    pub locked_since: Option<Moment>,
    /// The thread's clock, with what it has acquired by reading memory within the epoch.
    pub clock: VectorClock,
    /// The epoch holds one marked write, and nothing else.
    pub is_marked: bool,
}

pub struct Epochs {
    stamps: Vec<Stamp>,
    details: Vec<Epoch>,
    pub locksets: Locksets,
    /// The number of epochs at which the unused ones are dropped.
    collection_threshold: usize,
}

impl Epochs {
    /// New epochs between two collections, at least. This many take 4 MB.
    const MIN_COLLECTION_INTERVAL: usize = 1 << 15;

    pub fn new() -> Epochs {
        Epochs {
            stamps: vec![Stamp::default()],
            details: vec![Epoch::default()],
            locksets: Locksets::default(),
            collection_threshold: Self::MIN_COLLECTION_INTERVAL,
        }
    }

    #[inline]
    pub fn get_stamp(&self, id: EpochId) -> Stamp {
        self.stamps[id.0 as usize]
    }

    #[inline]
    pub fn get_details(&self, id: EpochId) -> &Epoch {
        &self.details[id.0 as usize]
    }

    pub fn set_clock(&mut self, id: EpochId, clock: VectorClock) {
        self.details[id.0 as usize].clock = clock;
    }

    #[inline]
    pub fn add_epoch(&mut self, stamp: Stamp, epoch: Epoch) -> EpochId {
        self.stamps.push(stamp);
        self.details.push(epoch);
        EpochId(self.details.len() as u32 - 1)
    }

    pub fn get_next_id(&self) -> EpochId {
        EpochId(self.details.len() as u32)
    }

    #[inline]
    pub fn is_collection_due(&self) -> bool {
        self.details.len() >= self.collection_threshold
    }

    /// Drops the epochs and locksets that no access refers to, and renumbers the others.
    ///
    /// # Panics
    /// If so many epochs are in use that a record could not number the next ones.
    pub fn collect_unused(&mut self, shadow: &mut Shadow, cache: &mut ShadowCache) {
        let mut new_ids = vec![0_u32; self.details.len()];
        let mut record_count = 0;
        cache.map_epochs(shadow, |epoch| {
            new_ids[epoch.0 as usize] = 1;
            record_count += 1;
            epoch
        });
        new_ids[0] = 0;
        let old_locksets = std::mem::take(&mut self.locksets);
        let mut renumber_lockset = |id| self.locksets.intern(old_locksets.get(id).iter().copied());
        let mut kept_count = 1;
        for (old_id, new_id) in new_ids.iter_mut().enumerate().filter(|(_, is_used)| **is_used != 0) {
            let stamp = self.stamps[old_id];
            self.stamps[kept_count] = Stamp { locks: renumber_lockset(stamp.locks), ..stamp };
            self.details.swap(kept_count, old_id);
            *new_id = kept_count as u32;
            kept_count += 1;
        }
        cache.map_locksets(renumber_lockset);
        self.stamps.truncate(kept_count);
        self.details.truncate(kept_count);
        cache.map_epochs(shadow, |epoch| EpochId(new_ids[epoch.0 as usize]));

        let limit = MAX_EPOCH_COUNT / 8 * 7;
        assert!(
            kept_count < limit,
            "the recorded accesses lie in more than {limit} synchronisation intervals"
        );
        // The interval grows with the cost of a collection, so that the cost per epoch is constant.
        let interval = kept_count / 2 + record_count / 4 + Self::MIN_COLLECTION_INTERVAL;
        self.collection_threshold = (kept_count + interval).min(MAX_EPOCH_COUNT - 1);
    }
}
