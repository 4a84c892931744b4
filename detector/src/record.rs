//! One recorded access to a granule, packed into a word.

use std::ops::Range;

use crate::cache::ContextId;
use crate::clock::Slot;
use crate::epochs::EpochId;
use crate::{AccessKind, SiteId};

pub const MAX_EPOCH_COUNT: usize = 1 << 25;
pub const MAX_SITE_COUNT: u32 = 1 << 21;
pub const TAG_COUNT: u32 = 1 << 5;

/// ```text
/// | epoch: 25 | site: 21 | tag: 5 | cached: 1 | locked: 1 | atomic: 1 | writes: 1 | racy: 1 | bytes: 8 |
/// ```
///
/// `bytes` has a bit for each accessed byte of the granule, so a record with none is empty. `tag` is the
/// thread's slot modulo [`TAG_COUNT`]. `racy` says that the bytes have had conflicting accesses that nothing ordered.
///
/// A `cached` record is a *cache reference*: the accesses to its bytes are in cells of the
/// [`crate::ShadowCache`]. It has a context in place of the epoch, and the base-2 logarithm of the access size in
/// place of the site.
///
/// An empty record is all zero, unless it says where its granule's records have spilled to:
///
/// ```text
/// | first index: 48 | base-2 logarithm of the count: 8 | 0: 8 |
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record(u64);

impl Record {
    pub const EMPTY: Record = Record(0);
    const BYTES: u64 = 0xff;
    const RACY: u64 = 1 << 8;
    const WRITES: u64 = 1 << 9;
    const ATOMIC: u64 = 1 << 10;
    const LOCKED: u64 = 1 << 11;
    const CACHED: u64 = 1 << 12;
    const TAG_SHIFT: u32 = 13;
    const TAG: u64 = (TAG_COUNT as u64 - 1) << Self::TAG_SHIFT;
    const KIND: u64 = Self::WRITES | Self::ATOMIC | Self::LOCKED | Self::CACHED | Self::TAG;
    pub const SITE_SHIFT: u32 = 18;
    pub const EPOCH_SHIFT: u32 = 39;

    /// Returns the part of a record that all accesses of one epoch share.
    pub fn for_epoch(epoch: EpochId, slot: Slot, is_locked: bool) -> Record {
        Record(u64::from(slot.0 % TAG_COUNT) << Self::TAG_SHIFT | if is_locked { Self::LOCKED } else { 0 })
            .with_epoch(epoch)
    }

    pub fn for_spill(indices: Range<usize>) -> Record {
        Record((indices.start as u64) << 16 | u64::from(indices.len().ilog2()) << 8)
    }

    #[inline(always)]
    pub fn get_spill(self) -> Option<Range<usize>> {
        let first = (self.0 >> 16) as usize;
        (self.0 != 0 && self.is_empty()).then(|| first..first + (1 << (self.0 >> 8) as u8))
    }

    #[inline(always)]
    pub fn get_spill_start_or(self, default: usize) -> usize {
        std::hint::select_unpredictable((self.0 != 0) & self.is_empty(), (self.0 >> 16) as usize, default)
    }

    /// Returns the cache reference for accesses of this record's kind and bytes.
    #[inline]
    pub fn to_reference(self, context: ContextId, size_log2: u32) -> Record {
        let fields = u64::from(context.0) << Self::EPOCH_SHIFT | u64::from(size_log2) << Self::SITE_SHIFT;
        Record(self.0 & (Self::KIND | Self::BYTES) | Self::CACHED | fields)
    }

    /// Returns the access of this reference's kind whose site and epoch are in a cache cell.
    #[inline]
    pub fn resolve_reference(self, cell: u64, bytes: u8) -> Record {
        Record(self.0 & Self::KIND & !Self::CACHED | cell >> Self::SITE_SHIFT << Self::SITE_SHIFT)
            .with_bytes(bytes)
    }

    #[inline]
    pub fn with_kind(self, kind: AccessKind) -> Record {
        let flags = u64::from(kind.writes) * Self::WRITES + u64::from(kind.atomic) * Self::ATOMIC;
        Record(self.0 | u64::from(kind.site.0) << Self::SITE_SHIFT | flags)
    }

    /// Returns the record with `bytes` added.
    #[inline]
    pub fn with_bytes(self, bytes: u8) -> Record {
        Record(self.0 | u64::from(bytes))
    }

    #[inline]
    pub fn without_bytes(self, bytes: u8) -> Record {
        if self.bytes() & !bytes == 0 { Record::EMPTY } else { Record(self.0 & !u64::from(bytes)) }
    }

    #[inline]
    pub fn with_racy_flag(self, is_racy: bool) -> Record {
        Record(self.0 | (u64::from(is_racy) * Self::RACY))
    }

    #[inline]
    pub fn with_epoch(self, epoch: EpochId) -> Record {
        Record(self.0 & ((1 << Self::EPOCH_SHIFT) - 1) | u64::from(epoch.0) << Self::EPOCH_SHIFT)
    }

    #[inline]
    pub fn epoch(self) -> EpochId {
        EpochId((self.0 >> Self::EPOCH_SHIFT) as u32)
    }

    #[inline]
    pub fn site(self) -> SiteId {
        SiteId((self.0 >> Self::SITE_SHIFT) as u32 % MAX_SITE_COUNT)
    }

    /// Of a cache reference.
    #[inline]
    pub fn context(self) -> ContextId {
        ContextId(self.epoch().0 as u16)
    }

    /// Of a cache reference.
    #[inline]
    pub fn size_log2(self) -> u32 {
        self.site().0 % 4
    }

    #[inline]
    pub fn tag(self) -> usize {
        ((self.0 & Self::TAG) >> Self::TAG_SHIFT) as usize
    }

    #[inline]
    pub fn bytes(self) -> u8 {
        self.0 as u8
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.bytes() == 0
    }

    #[inline]
    pub fn is_write(self) -> bool {
        self.0 & Self::WRITES != 0
    }

    #[inline]
    pub fn is_atomic(self) -> bool {
        self.0 & Self::ATOMIC != 0
    }

    #[inline]
    pub fn is_locked(self) -> bool {
        self.0 & Self::LOCKED != 0
    }

    #[inline]
    pub fn is_racy(self) -> bool {
        self.0 & Self::RACY != 0
    }

    #[inline]
    pub fn is_reference(self) -> bool {
        self.0 & Self::CACHED != 0
    }

    #[inline]
    pub fn has_same_tag(self, other: Record) -> bool {
        (self.0 ^ other.0) & Self::TAG == 0
    }

    /// Compares the tag and all flags but `racy`.
    #[inline]
    pub fn has_same_kind(self, other: Record) -> bool {
        (self.0 ^ other.0) & Self::KIND == 0
    }

    /// Returns all fields but `racy` and `bytes`.
    #[inline]
    pub fn get_access_key(self) -> u64 {
        self.0 / Self::WRITES
    }

    #[inline]
    pub fn overlaps(self, other: Record) -> bool {
        self.0 & other.0 & Self::BYTES != 0
    }

    #[inline]
    pub fn covers(self, other: Record) -> bool {
        other.bytes() & !self.bytes() == 0
    }

    /// Returns whether the two share a byte and one of them writes.
    #[inline]
    pub fn conflicts_with(self, other: Record) -> bool {
        self.overlaps(other) & ((self.0 | other.0) & Self::WRITES != 0)
    }

    /// Returns whether every access that races with `other` on a common byte races with this one, locks aside.
    #[inline]
    pub fn is_as_strong_as(self, other: Record) -> bool {
        (self.is_write() || !other.is_write()) && (!self.is_atomic() || other.is_atomic())
    }
}
