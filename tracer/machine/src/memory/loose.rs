//! Spares a search the kernel. Each of its executions maps, wipes and unmaps the same stacks and arenas,
//! which would cost more than all else together.
//!
//! A *loose* range is anonymous memory that stays mapped in the host whatever the guest does. Its saved
//! pages are always writable, and all its other pages are zero, so wiping it means clearing those few.
//! An access to it succeeds even where the guest has no access, so only the allocator and `pthread_create` may make
//! a loose range inaccessible: the program has no pointers into what they reserve, and freed blocks are tracked.

use std::ops::Range;

use racewit_format::Addr;
use rangemap::RangeSet;

use super::{Memory, PAGE, Protection, Region, Sharing, overlap, pages, span};

/// The most memory in use that is searched for contents at once, and the most saved memory that is taken over.
const MOST_SEARCHED: u64 = 64 << 20;
const MOST_SAVED: u64 = 1 << 20;

#[derive(Default)]
pub struct Loose {
    pub ranges: RangeSet<Addr>,
    /// The parts that the host can read.
    opened: RangeSet<Addr>,
    /// The guest's map has changed there since the last rollback.
    pub remapped: bool,
    /// The allocator or `pthread_create` is running.
    is_runtime_mapping: bool,
}

impl Region {
    fn can_be_loose(&self) -> bool {
        self.backing.is_none()
            && self.sharing == Sharing::Private
            && (self.pristine || self.protection == Protection::DATA)
    }
}

fn parts<'s>(set: &'s RangeSet<Addr>, range: &'s Range<Addr>) -> impl Iterator<Item = Range<Addr>> + 's {
    set.overlapping(range).filter_map(|part| overlap(part, range))
}

fn size(parts: impl Iterator<Item = Range<Addr>>) -> u64 {
    parts.map(|part| part.end - part.start).sum()
}

impl Memory {
    /// Says that the present checkpoint will be returned to very many times.
    pub fn expect_repeats(&mut self) {
        self.undo.iter_mut().for_each(|undo| _ = undo.loose.get_or_insert_default());
    }

    /// Says whether the mappings that follow are made by the allocator or by `pthread_create`.
    #[inline]
    pub fn set_runtime_mapping(&mut self, is_runtime: bool) {
        if let Some(loose) = self.undo.as_mut().and_then(|undo| undo.loose.as_mut()) {
            loose.is_runtime_mapping = is_runtime;
        }
    }

    /// Clears `range` and gives it this region, or none, if that can be done without the host.
    pub(super) fn wipe_loosely(&mut self, range: &Range<Addr>, region: Option<&Region>) -> bool {
        let is_accessible = region.is_some_and(|region| region.protection == Protection::DATA);
        let is_allowed = is_accessible || self.loose().is_some_and(|loose| loose.is_runtime_mapping);
        if !is_allowed || !region.is_none_or(Region::can_be_loose) || !self.loosen(range) {
            return false;
        }
        self.clear_saved(range);
        self.remap_loosely(range, region);
        true
    }

    /// Gives a loose range this region, or none, and keeps its contents.
    pub(super) fn remap_loosely(&mut self, range: &Range<Addr>, region: Option<&Region>) {
        match region {
            Some(region) => self.regions_mut().insert(range.clone(), region.clone()),
            None => self.regions_mut().remove(range.clone()),
        }
        let Some(undo) = &mut self.undo else { return };
        let Some(loose) = &mut undo.loose else { return };
        loose.remapped = true;
        if region.is_some_and(|region| region.protection.readable())
            && loose.opened.gaps(range).next().is_some()
        {
            for gap in loose.opened.gaps(range) {
                undo.saved.gaps(&gap).for_each(|unsaved| pages::protect(&unsaved, Protection(1)));
            }
            loose.opened.insert(range.clone());
        }
    }

    pub(super) fn is_loose(&self, range: &Range<Addr>) -> bool {
        self.loose().is_some_and(|loose| loose.ranges.gaps(range).next().is_none())
    }

    fn loose(&self) -> Option<&Loose> {
        self.undo.as_ref()?.loose.as_ref()
    }

    fn loosen(&mut self, range: &Range<Addr>) -> bool {
        let (Some(undo), Some(loose)) = (&self.undo, self.loose()) else { return false };
        let gaps: Vec<Range<Addr>> = loose.ranges.gaps(range).collect();
        let in_use = |gap: &Range<Addr>| -> Vec<Range<Addr>> {
            self.regions(gap.clone()).filter(|(_, region)| !region.pristine).map(|(part, _)| part).collect()
        };
        let is_plain = |gap: &Range<Addr>| {
            !(undo.wiped.overlaps(gap) || undo.reprotected.overlaps(gap))
                && self.regions(gap.clone()).all(|(_, region)| region.can_be_loose())
                && size(in_use(gap).into_iter()) <= MOST_SEARCHED
                && size(parts(&undo.saved, gap)) <= MOST_SAVED
        };
        if self.code.overlaps(range) || !gaps.iter().all(is_plain) {
            return false;
        }
        for (gap, used) in gaps.iter().map(|gap| (gap, in_use(gap))).collect::<Vec<_>>() {
            self.regions.gaps(gap).for_each(|unmapped| pages::fresh(&unmapped, false));
            for page in used.iter().flat_map(|part| (part.start.0..part.end.0).step_by(PAGE as usize)) {
                if self.slice(Addr(page), PAGE).is_ok_and(|bytes| !pages::is_zero(bytes)) {
                    self.save(&span(Addr(page), PAGE));
                }
            }
            let Some(undo) = &mut self.undo else { break };
            parts(&undo.saved, gap).for_each(|saved| pages::protect(&saved, Protection::DATA));
            let loose = undo.loose.get_or_insert_default();
            loose.ranges.insert(gap.clone());
            loose.opened.extend(used);
        }
        true
    }

    pub(super) fn clear_saved(&mut self, range: &Range<Addr>) {
        for saved in self.undo.iter().flat_map(|undo| parts(&undo.saved, range)) {
            // SAFETY: the range is loose, so its saved pages are writable, and `self` is borrowed mutably.
            unsafe { pages::clear(&saved) };
        }
    }

    /// Makes the host's map follow the guest's again, before a change that a loose range cannot have.
    pub(super) fn tighten(&mut self, range: &Range<Addr>) {
        for part in
            self.loose().map(|loose| parts(&loose.ranges, range).collect::<Vec<_>>()).unwrap_or_default()
        {
            let Some(undo) = &mut self.undo else { return };
            undo.loose.iter_mut().for_each(|loose| {
                [&mut loose.ranges, &mut loose.opened].into_iter().for_each(|set| set.remove(part.clone()))
            });
            undo.save_zeros(&part);
            undo.wiped.insert(part.clone());
            self.regions.gaps(&part).for_each(|unmapped| pages::unmap(&unmapped));
            self.apply_protection(&part);
        }
    }
}
