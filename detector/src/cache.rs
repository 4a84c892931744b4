//! A direct-mapped write-back cache of the shadow, simple enough for translated code to check.
//!
//! A *context* is a thread's slot with a lockset. Once an access has been checked, a later one of the same
//! context, size and direction to the same address needs no check, until another thread makes a conflicting
//! access. It subsumes the earlier one, so it only has to replace its site and epoch. The cache holds such
//! accesses, one in each *cell*:
//!
//! ```text
//! | epoch: 25 | site: 21 | 0: 2 | context: 16 |
//! ```
//!
//! An aligned access *hits* if its cell has its context. It then overwrites the cell, and is done. A cell with
//! context 0 is vacant, and one with epoch 0 is owned but has had no access. Accesses of 16 and 32 bytes use
//! two and four cells of 8 bytes.
//!
//! A *plane* has a cell for each address that is a multiple of its access size. There are separate planes for
//! reads and writes, for threads with odd and even slots, and for accesses with and without locks, so that
//! common pairs of contexts do not evict each other. `ownership` moves accesses in and out.

use std::cell::Cell;
use std::collections::hash_map::Entry;

use racewit_format::Addr;
use rustc_hash::FxHashMap;

use crate::SiteId;
use crate::clock::Slot;
use crate::epochs::EpochId;
use crate::locks::LocksetId;
use crate::record::Record;
use crate::shadow::{LINE, Shadow};

pub type Plane = &'static [Cell<u64>];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextId(pub u16);

impl ContextId {
    /// No cell has this context.
    pub const NONE: ContextId = ContextId(u16::MAX);
}

/// What translated code needs to check the current thread's accesses.
#[derive(Clone, Copy)]
pub struct CacheContext {
    /// A cell with the current context and epoch, and site 0.
    pub cell: u64,
    /// The argument of [`ShadowCache::get_planes`].
    pub plane_set: usize,
}

/// By the base-2 logarithm of the access size: reads, then writes.
type PlaneSet = [[Plane; 2]; 4];

pub struct ShadowCache {
    /// By [`get_plane_set`].
    plane_sets: [PlaneSet; 4],
    /// By id. The first entry is not used.
    contexts: Vec<(Slot, LocksetId)>,
    context_ids: FxHashMap<(Slot, LocksetId), ContextId>,
}

#[inline(always)]
pub fn get_plane_set(record: Record) -> usize {
    record.tag() % 2 * 2 + usize::from(record.is_locked())
}

/// Returns the offset in the granule and the byte mask of each cell of `reference` that overlaps `bytes`.
#[inline]
pub fn list_cells(reference: Record, bytes: u8) -> impl Iterator<Item = (u64, u8)> {
    let (size, mut remaining) = (1_u32 << reference.size_log2(), reference.bytes() & bytes);
    std::iter::from_fn(move || {
        let offset = (remaining != 0).then(|| remaining.trailing_zeros() & !(size - 1))?;
        let mask = (((1_u32 << size) - 1) << offset) as u8;
        remaining &= !mask;
        Some((offset.into(), mask))
    })
}

impl ShadowCache {
    /// A value whose context no cell has.
    pub const UNMATCHED_CELL: u64 = ContextId::NONE.0 as u64;

    /// `allocate_plane` returns zeroed cells for the given access size, or none if there is no room. Addresses
    /// beyond a plane's end are not cached.
    pub fn new(mut allocate_plane: impl FnMut(u64) -> Plane) -> ShadowCache {
        let mut plane_sets = <[PlaneSet; 4]>::default();
        for (size_log2, is_write) in (0..4).flat_map(|size_log2| [(size_log2, false), (size_log2, true)]) {
            // Only one thread can own bytes for writing. Planes for 1 and 2 bytes take the most address space,
            // and are not divided by locks.
            let distinguished_bits = usize::from(!is_write) * 2 + usize::from(size_log2 >= 2);
            for set in 0..4 {
                plane_sets[set][size_log2][usize::from(is_write)] = match set & distinguished_bits {
                    first if first < set => plane_sets[first][size_log2][usize::from(is_write)],
                    _ => allocate_plane(1 << size_log2),
                };
            }
        }
        ShadowCache { plane_sets, contexts: vec![Default::default()], context_ids: FxHashMap::default() }
    }

    /// Returns the planes for reads and for writes of 1, 2, 4 and 8 bytes.
    pub fn get_planes(&self, plane_set: usize) -> &[[Plane; 2]; 4] {
        &self.plane_sets[plane_set]
    }

    /// Returns the part of a cell that names `site`.
    pub fn encode_site(site: SiteId) -> u64 {
        u64::from(site.0) << Record::SITE_SHIFT
    }

    #[inline(always)]
    pub(crate) fn encode_cell(context: ContextId, access: Record) -> u64 {
        u64::from(context.0)
            | Self::encode_site(access.site())
            | u64::from(access.epoch().0) << Record::EPOCH_SHIFT
    }

    /// Returns the plane for accesses with the thread, direction and lock flag of `record`.
    #[inline(always)]
    fn get_plane(&self, record: Record, size_log2: u32) -> Plane {
        self.plane_sets[get_plane_set(record)][size_log2 as usize % 4][usize::from(record.is_write())]
    }

    #[inline(always)]
    pub(crate) fn get_cell(
        &self,
        record: Record,
        size_log2: u32,
        address: Addr,
    ) -> Option<&'static Cell<u64>> {
        self.get_plane(record, size_log2).get((address.0 >> size_log2) as usize)
    }

    #[inline]
    pub(crate) fn get_line_cells(&self, record: Record, size_log2: u32, line: Addr) -> Option<Plane> {
        self.get_plane(record, size_log2)
            .get((line.0 >> size_log2) as usize..((line.0 + LINE) >> size_log2) as usize)
    }

    #[inline]
    pub(crate) fn get_referenced_cell(&self, reference: Record, address: Addr) -> &'static Cell<u64> {
        self.get_cell(reference, reference.size_log2(), address).expect("a referenced cell exists")
    }

    #[inline]
    pub(crate) fn find_context(&self, slot: Slot, locks: LocksetId) -> ContextId {
        self.context_ids.get(&(slot, locks)).copied().unwrap_or(ContextId::NONE)
    }

    /// Returns [`ContextId::NONE`] if all ids are in use.
    pub(crate) fn create_context(&mut self, slot: Slot, locks: LocksetId) -> ContextId {
        let is_full = self.are_contexts_exhausted();
        match self.context_ids.entry((slot, locks)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(_) if is_full => ContextId::NONE,
            Entry::Vacant(entry) => {
                self.contexts.push((slot, locks));
                *entry.insert(ContextId(self.contexts.len() as u16 - 1))
            }
        }
    }

    pub(crate) fn are_contexts_exhausted(&self) -> bool {
        self.contexts.len() == usize::from(ContextId::NONE.0)
    }

    /// All cells must be vacant.
    pub(crate) fn clear_contexts(&mut self) {
        self.contexts.truncate(1);
        self.context_ids.clear();
    }

    #[inline]
    pub(crate) fn get_slot(&self, context: ContextId) -> Slot {
        self.contexts[usize::from(context.0)].0
    }

    pub(crate) fn map_locksets(&mut self, mut map: impl FnMut(LocksetId) -> LocksetId) {
        self.context_ids.clear();
        for (id, context) in self.contexts.iter_mut().enumerate().skip(1) {
            context.1 = map(context.1);
            self.context_ids.insert(*context, ContextId(id as u16));
        }
    }

    /// Replaces the epoch of every access in `shadow` and in the cache.
    pub(crate) fn map_epochs(&self, shadow: &mut Shadow, mut map: impl FnMut(EpochId) -> EpochId) {
        shadow.visit_records(|granule, record| {
            if !record.is_reference() {
                return *record = record.with_epoch(map(record.epoch()));
            }
            for (offset, bytes) in list_cells(*record, u8::MAX) {
                let cell = self.get_referenced_cell(*record, granule + offset);
                let access = record.resolve_reference(cell.get(), bytes);
                cell.set(Self::encode_cell(record.context(), access.with_epoch(map(access.epoch()))));
            }
        });
    }
}
