//! Checkpoints: pages are saved when first written, and put back in place.

use std::ops::Range;

use racewit_format::Addr;
use rangemap::{RangeMap, RangeSet};

use super::loose::Loose;
use super::pages::Parked;
use super::{Memory, PAGE, Protection, Region, Sharing, WINDOW, overlap, pages, span};

pub struct UndoLog {
    regions: RangeMap<Addr, Region>,
    /// Where a write needs no notice. It stays so after a rollback, since the next run is likely
    /// to write the same pages and copying a page costs far less than a fault.
    pub saved: RangeSet<Addr>,
    /// The saved pages that were all zero, and the others.
    zeros: RangeSet<Addr>,
    copies: Vec<(Addr, Box<[u8]>)>,
    /// Large ranges that were wiped, such as the stack of a thread that has exited.
    parked: Vec<Parked>,
    faults: u64,
    /// Where mappings or protections have changed since the last rollback.
    pub wiped: RangeSet<Addr>,
    pub reprotected: RangeSet<Addr>,
    /// `None` unless very many rollbacks are expected.
    pub loose: Option<Loose>,
}

/// The most memory that a new checkpoint copies at once to save itself faults.
const WARM_LIMIT: u64 = 2 << 20;
/// Zero pages in a range of up to this size are copied like any others, which beats faulting them in
/// again after every rollback.
const SMALL: u64 = 4 * PAGE;

impl UndoLog {
    /// Saves what the checkpoint has in `range`.
    ///
    /// # Safety
    /// Every part that is not pristine must be readable once `open` has been called for it.
    unsafe fn copy(&mut self, range: &Range<Addr>, open: impl Fn(&Range<Addr>)) {
        for (extent, region) in self.regions.overlapping(range) {
            let Some(part) = overlap(extent, range) else { continue };
            let sparse = part.end - part.start > SMALL;
            if region.pristine || sparse {
                self.zeros.insert(part.clone());
            }
            if region.pristine {
                continue;
            }
            open(&part);
            // SAFETY: the caller's promise.
            for (index, page) in (0..).zip(unsafe { pages::bytes(&part) }.chunks(PAGE as usize)) {
                if !(sparse && pages::is_zero(page)) {
                    self.zeros.remove(span(part.start + index * PAGE, PAGE));
                    self.copies.push((part.start + index * PAGE, page.into()));
                }
            }
        }
        self.saved.insert(range.clone());
    }
    /// What a rollback has to put back. Zero pages are dropped in bulk.
    pub fn pages(&self) -> u64 {
        let zeros = self.zeros.iter().map(|range| ((range.end - range.start) / PAGE).min(256));
        self.copies.len() as u64 + zeros.sum::<u64>()
    }

    /// Saves a range whose unsaved pages are known to be zero.
    pub fn save_zeros(&mut self, range: &Range<Addr>) {
        let mapped = self.regions.overlapping(range).filter_map(|(extent, _)| overlap(extent, range));
        self.zeros.extend(mapped.flat_map(|part| self.saved.gaps(&part).collect::<Vec<_>>()));
        self.saved.insert(range.clone());
    }

    /// The pages to save for a write to `address`: more as faults add up, which bounds both their
    /// cost and the number of mappings that the kernel must keep.
    pub fn batch_around(&self, address: Addr) -> Option<Range<Addr>> {
        // A page that is saved in vain is put back at every rollback.
        let early = if self.loose.is_some() { 0 } else { 4 };
        let size = PAGE << (self.faults / 64).min(early + self.faults / 2048).min(12);
        (!self.saved.contains(&address)).then(|| span(address.align_down(size), size))
    }
}

impl Memory {
    /// Starts an undo log, in place of any earlier one.
    pub fn checkpoint(&mut self) {
        self.tighten(&WINDOW);
        let warm = self.undo.take().map(|earlier| earlier.saved).filter(|saved| self.is_cheap_to_copy(saved));
        let mut undo = UndoLog {
            regions: self.regions.clone(),
            saved: RangeSet::new(),
            zeros: RangeSet::new(),
            copies: Vec::new(),
            parked: Vec::new(),
            faults: 0,
            wiped: RangeSet::new(),
            reprotected: RangeSet::new(),
            loose: None,
        };
        // The pages that were written lately will be again, and they are open to writing already.
        for range in warm.iter().flat_map(RangeSet::iter) {
            // SAFETY: whatever is not pristine there is readable, as checked above.
            unsafe { undo.copy(range, |_| ()) };
        }
        self.undo = Some(undo);
        if warm.is_none() {
            self.protect_writable();
        }
    }

    fn is_cheap_to_copy(&self, ranges: &RangeSet<Addr>) -> bool {
        let mut size = 0;
        let mut used = ranges
            .iter()
            .flat_map(|range| self.regions(range.clone()))
            .filter(|(_, region)| !region.pristine);
        used.all(|(part, region)| {
            size += part.end - part.start;
            size <= WARM_LIMIT && region.protection.readable() && region.sharing != Sharing::Shared
        })
    }

    /// Ends the undo log and keeps the present contents.
    pub fn commit(&mut self) {
        self.tighten(&WINDOW);
        if self.undo.take().is_some() {
            self.protect_writable();
        }
    }

    pub(super) fn protect_writable(&self) {
        for (extent, _) in self.regions(WINDOW).filter(|(_, region)| region.protection.writable()) {
            self.apply_protection(&extent);
        }
    }

    pub(super) fn save(&mut self, range: &Range<Addr>) {
        let Some(undo) = &mut self.undo else { return };
        let gaps: Vec<_> = undo.saved.gaps(range).collect();
        for gap in &gaps {
            // SAFETY: unsaved pages are still mapped as at the checkpoint, and are made accessible.
            unsafe { undo.copy(gap, |part| pages::protect(part, Protection::DATA)) };
            undo.faults += 1;
        }
        gaps.iter().for_each(|gap| self.apply_protection(gap));
    }

    /// Saves the large parts of a range that is about to be wiped, without reading them.
    pub(super) fn park(&mut self, range: &Range<Addr>) {
        let Some(undo) = &mut self.undo else { return };
        let parts = undo.saved.gaps(range).flat_map(|gap| {
            let used = undo.regions.overlapping(gap.clone()).filter(|(_, region)| !region.pristine);
            used.filter_map(move |(extent, _)| overlap(extent, &gap))
        });
        for part in parts.filter(|part| part.end - part.start > 4 * SMALL).collect::<Vec<_>>() {
            // SAFETY: `self` is borrowed mutably.
            if let Some(parked) = unsafe { Parked::new(&part) } {
                undo.saved.insert(part);
                undo.parked.push(parked);
            }
        }
    }

    /// Returns to the checkpoint, which stays in force.
    pub fn rollback(&mut self) {
        let loose =
            self.undo.as_ref().and_then(|undo| Some(undo.loose.as_ref()?.ranges.clone())).unwrap_or_default();
        loose.iter().for_each(|range| self.clear_saved(range));
        let Some(mut undo) = self.undo.take() else { return };
        let remapped = undo.loose.as_mut().is_some_and(|loose| std::mem::take(&mut loose.remapped));
        let wiped = std::mem::take(&mut undo.wiped);
        let mut changed = std::mem::take(&mut undo.reprotected);
        changed.extend(wiped.iter().cloned());
        if remapped || !changed.is_empty() {
            *self.regions_mut() = undo.regions.clone();
        }
        for range in wiped.iter() {
            pages::unmap(range);
            self.regions(range.clone()).for_each(|(part, _)| pages::fresh(&part, false));
        }
        for parked in undo.parked.drain(..) {
            undo.saved.remove(parked.home.clone());
            // SAFETY: `self` is borrowed mutably.
            unsafe { parked.bring_home() };
        }
        for range in &undo.saved.iter().flat_map(|saved| loose.gaps(saved)).collect::<Vec<_>>() {
            let closed = |region: &Region| !region.protection.writable() || region.sharing == Sharing::Shared;
            changed.extend(
                self.regions(range.clone()).filter(|(_, region)| closed(region)).map(|(part, _)| part),
            );
            changed.extend(self.code.overlapping(range).filter_map(|code| overlap(code, range)));
        }
        for range in changed.iter() {
            self.forget_code(range);
            self.regions(range.clone()).for_each(|(part, _)| pages::protect(&part, Protection::DATA));
        }
        undo.zeros.iter().flat_map(|zeros| loose.gaps(zeros)).for_each(|zeros| pages::discard(&zeros));
        for (address, page) in &undo.copies {
            // SAFETY: the page was mapped at the checkpoint, and is so again. Saved pages are
            // writable unless they are in `changed`, which was made writable above.
            unsafe { pages::write(*address, page) };
        }
        self.undo = Some(undo);
        changed.iter().for_each(|range| self.apply_protection(range));
    }

    /// The runs of bytes that differ from the checkpoint, in memory that was mapped then.
    pub fn changes(&self) -> Vec<(Addr, Vec<u8>)> {
        let Some(undo) = &self.undo else { return Vec::new() };
        let zero = [0; PAGE as usize];
        let zeros = undo.zeros.iter().flat_map(|range| (range.start.0..range.end.0).step_by(PAGE as usize));
        let before = undo.copies.iter().map(|(address, page)| (*address, &**page));
        let mut changes: Vec<(Addr, Vec<u8>)> = Vec::new();
        for (start, old) in before.chain(zeros.map(|page| (Addr(page), &zero[..]))) {
            let new = self.slice(start, PAGE).unwrap_or(old);
            for (offset, (_, &byte)) in (0..).zip(old.iter().zip(new)).filter(|(_, (old, new))| old != new) {
                match changes.last_mut() {
                    Some((run, bytes)) if *run + bytes.len() as u64 == start + offset => bytes.push(byte),
                    _ => changes.push((start + offset, vec![byte])),
                }
            }
        }
        changes
    }
}
