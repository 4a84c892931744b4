//! The guest's address space: a fixed window at the bottom of the host's own.
//!
//! A guest address is the host address of the same byte. The host's protection of a page is the
//! guest's, less write access where a write must be noticed: in pages that hold translated code,
//! and in pages that the undo log has not saved yet.

mod contents;
mod loose;
pub mod nest;
mod pages;
mod undo;

use std::cell::{Cell, RefCell};
use std::ops::Range;

use bytes::Bytes;
use racewit_format::{Addr, FileId};
use rangemap::{RangeMap, RangeSet};

use undo::UndoLog;

pub const PAGE: u64 = 4096;
/// Less of a file than this is copied at once, which costs less than faulting it in.
const LEAST_BORROWED: usize = 1 << 18;
const KNOWN_PAGES: usize = 256;
/// The kernel places the host's own mappings far above this.
pub const WINDOW: Range<Addr> = Addr(0x1_0000)..Addr(1 << 40);

/// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protection(pub u8);

impl Protection {
    pub const NONE: Protection = Protection(0);
    pub const DATA: Protection = Protection(3);

    pub fn readable(self) -> bool {
        self.0 != 0
    }

    pub fn writable(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn executable(self) -> bool {
        self.0 & 4 != 0
    }
}

/// The initial contents of a file mapping.
#[derive(Clone, Debug)]
pub struct Backing {
    pub file: FileId,
    pub contents: Bytes,
    /// The address at which the first byte of `contents` would lie.
    pub base: Addr,
}

impl PartialEq for Backing {
    fn eq(&self, other: &Backing) -> bool {
        self.base == other.base && std::ptr::eq(&*self.contents, &*other.contents)
    }
}

impl Eq for Backing {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Private,
    /// Anonymous `MAP_SHARED` memory that no other process has yet.
    UntilFork,
    /// Another process may write it, so every access stops the guest.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub protection: Protection,
    pub sharing: Sharing,
    pub backing: Option<Backing>,
    /// Anonymous and never accessible, so all zero.
    pristine: bool,
}

impl Region {
    pub fn new(protection: Protection, sharing: Sharing, backing: Option<Backing>) -> Region {
        Region { pristine: !protection.readable() && backing.is_none(), protection, sharing, backing }
    }

    pub fn is_pristine(&self) -> bool {
        self.pristine
    }

    /// Lets [`Memory::overwrite`] write it although it has never been accessible.
    pub fn mark_used(&mut self) {
        self.pristine = false;
    }
}

/// The guest may not access the memory in that way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadAddress;

/// What a write that the host refused has run into.
pub(crate) enum Obstacle {
    UndoLog,
    Code,
}

pub struct Memory {
    regions: RangeMap<Addr, Region>,
    /// The pages that translations were made from.
    code: RangeSet<Addr>,
    /// Pages whose translations are out of date.
    pub(crate) stale: Vec<Range<Addr>>,
    undo: Option<UndoLog>,
    /// The numbers of some pages that `slice` has found readable since the map last changed.
    readable: Box<[Cell<u64>; KNOWN_PAGES]>,
    /// What has been read and written on the guest's behalf, if anyone wants to know.
    notes: Option<RefCell<Vec<crate::Access>>>,
}

#[inline]
pub fn span(start: Addr, length: u64) -> Range<Addr> {
    start..Addr(start.0.saturating_add(length))
}

#[inline]
pub fn overlap(a: &Range<Addr>, b: &Range<Addr>) -> Option<Range<Addr>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|common| !common.is_empty())
}

pub(crate) fn whole_pages(range: &Range<Addr>) -> Range<Addr> {
    range.start.align_down(PAGE)..range.end.align_up(PAGE)
}

impl Memory {
    /// Only the machine makes one, and there is one machine, so the window has one owner.
    pub(crate) fn new() -> Memory {
        Memory {
            regions: RangeMap::new(),
            code: RangeSet::new(),
            stale: Vec::new(),
            undo: None,
            notes: None,
            readable: Box::new([const { Cell::new(u64::MAX) }; KNOWN_PAGES]),
        }
    }

    pub fn region(&self, address: Addr) -> Option<(&Range<Addr>, &Region)> {
        self.regions.get_key_value(&address)
    }

    /// The mapped parts of `range`.
    pub fn regions(&self, range: Range<Addr>) -> impl Iterator<Item = (Range<Addr>, &Region)> {
        let parts = self.regions.overlapping(range.clone());
        parts.filter_map(move |(extent, region)| Some((overlap(extent, &range)?, region)))
    }

    /// The lowest free place for `length` bytes within `zone`.
    pub fn find_free(&self, length: u64, zone: Range<Addr>) -> Option<Addr> {
        self.regions.gaps(&zone).find(|gap| gap.end - gap.start >= length).map(|gap| gap.start)
    }

    /// Whether all of `range` is mapped, in regions that pass `test`.
    pub fn all(&self, range: Range<Addr>, test: impl Fn(&Region) -> bool) -> bool {
        let mut next = range.start;
        while next < range.end {
            match self.region(next) {
                Some((extent, region)) if test(region) => next = extent.end,
                _ => return false,
            }
        }
        true
    }

    /// Replaces whatever lies in `range`, which is page-aligned and within the window.
    pub fn map(&mut self, range: Range<Addr>, region: Region) {
        if self.wipe_loosely(&range, Some(&region)) {
            return;
        }
        self.before_wipe(&range);
        pages::fresh(&range, region.backing.is_some());
        if let Some(backing) = &region.backing {
            let contents = backing.contents.get((range.start - backing.base) as usize..).unwrap_or_default();
            let length = contents.len().min((range.end - range.start) as usize);
            if length < LEAST_BORROWED || !pages::borrow(&contents[..length], range.start) {
                // A refusal to borrow may have unmapped the range.
                if length >= LEAST_BORROWED {
                    pages::fresh(&range, true);
                }
                pages::populate(&whole_pages(&span(range.start, length as u64)));
                // SAFETY: `fresh` has just made the range writable.
                unsafe { pages::write(range.start, &contents[..length]) };
            }
        }
        self.regions_mut().insert(range.clone(), region);
        self.apply_protection(&range);
    }

    pub fn unmap(&mut self, range: Range<Addr>) {
        if let Some(range) = overlap(&range, &WINDOW).filter(|range| !self.wipe_loosely(range, None)) {
            self.before_wipe(&range);
            pages::unmap(&range);
            self.regions_mut().remove(range);
        }
    }

    /// Returns the mapped parts of `range` to their initial contents, as `MADV_DONTNEED` does.
    pub fn discard(&mut self, range: Range<Addr>) {
        let private = self.regions(range).filter(|(_, region)| region.sharing == Sharing::Private);
        for (part, region) in private.map(|(part, region)| (part, region.clone())).collect::<Vec<_>>() {
            match region.backing {
                Some(_) => self.map(part, region),
                None if self.wipe_loosely(&part, Some(&region)) => {}
                None => {
                    let watched = self.undo.is_some() || self.code.overlaps(&part);
                    self.before_wipe(&part);
                    pages::discard(&part);
                    if watched {
                        self.apply_protection(&part);
                    }
                }
            }
        }
    }

    /// Changes the regions within `range` and keeps their contents.
    pub fn update(&mut self, range: Range<Addr>, change: impl Fn(&mut Region)) {
        for (part, mut region) in self.regions(range).map(|(part, r)| (part, r.clone())).collect::<Vec<_>>() {
            let before = region.clone();
            change(&mut region);
            if region == before {
                continue;
            }
            region.pristine &= !region.protection.readable();
            if region.protection == Protection::DATA
                && region.sharing == Sharing::Private
                && self.is_loose(&part)
            {
                self.remap_loosely(&part, Some(&region));
                continue;
            }
            self.tighten(&part);
            self.forget_code(&part);
            if let Some(undo) = &mut self.undo {
                undo.reprotected.insert(part.clone());
            }
            self.regions_mut().insert(part.clone(), region);
            self.apply_protection(&part);
        }
    }

    /// Moves the mapped range `from` to the free place `to`, as `mremap` does.
    pub fn relocate(&mut self, from: Range<Addr>, to: Addr) {
        for (part, mut region) in self.regions(from.clone()).map(|(p, r)| (p, r.clone())).collect::<Vec<_>>()
        {
            let target = span(to + (part.start - from.start), part.end - part.start);
            self.before_wipe(&target);
            self.before_move(&part);
            pages::protect(&part, Protection::DATA);
            // SAFETY: the part is mapped and now accessible.
            unsafe { pages::relocate(&part, target.start) };
            if let Some(backing) = &mut region.backing {
                backing.base = backing.base + (to - from.start);
            }
            self.regions_mut().remove(part);
            self.regions_mut().insert(target.clone(), region);
            self.apply_protection(&target);
        }
    }

    /// Gives the guest its own protection of the shared pages in `range`, until `apply_protection`.
    pub(crate) fn expose(&mut self, range: &Range<Addr>) {
        self.before_write(range);
        for (part, region) in self.regions(range.clone()) {
            pages::protect(&part, region.protection);
        }
    }

    /// Up to `limit` bytes of executable memory at `pc`.
    pub(crate) fn fetch(&self, pc: Addr, limit: u64) -> &[u8] {
        let mut end = pc;
        while end - pc < limit {
            match self.region(end) {
                Some((extent, region)) if region.protection.executable() => end = extent.end,
                _ => break,
            }
        }
        self.slice(pc, limit.min(end - pc)).unwrap_or_default()
    }

    /// Notes that a translation depends on `page`, so that a write to it is noticed.
    pub(crate) fn note_code(&mut self, page: Addr) {
        if !self.code.contains(&page) {
            self.tighten(&span(page, PAGE));
            self.code.insert(span(page, PAGE));
            if self.region(page).is_some_and(|(_, region)| region.protection.writable()) {
                self.apply_protection(&span(page, PAGE));
            }
        }
    }

    /// Lets a write to `address` through, if the guest may make it and only we stood in the way.
    pub(crate) fn allow_write(&mut self, address: Addr) -> Option<Obstacle> {
        let (extent, region) = self.region(address)?;
        if !region.protection.writable() || region.sharing == Sharing::Shared {
            return None;
        }
        let (extent, page) = (extent.clone(), span(address.align_down(PAGE), PAGE));
        if self.code.contains(&address) {
            self.before_write(&page);
            return Some(Obstacle::Code);
        }
        let batch = overlap(&self.undo.as_ref()?.batch_around(address)?, &extent)?;
        self.save(&batch);
        Some(Obstacle::UndoLog)
    }

    fn before_write(&mut self, pages: &Range<Addr>) {
        self.save(pages);
        if self.forget_code(pages) {
            self.apply_protection(pages);
        }
    }

    fn before_wipe(&mut self, pages: &Range<Addr>) {
        self.tighten(pages);
        self.park(pages);
        self.before_move(pages);
    }

    /// The pages keep their contents, for now.
    fn before_move(&mut self, pages: &Range<Addr>) {
        assert!(WINDOW.start <= pages.start && pages.end <= WINDOW.end && *pages == whole_pages(pages));
        self.tighten(pages);
        self.save(pages);
        self.forget_code(pages);
        if let Some(undo) = &mut self.undo {
            undo.wiped.insert(pages.clone());
        }
    }

    /// The map, to be changed.
    fn regions_mut(&mut self) -> &mut RangeMap<Addr, Region> {
        self.readable.iter().for_each(|known| known.set(u64::MAX));
        &mut self.regions
    }

    fn forget_code(&mut self, pages: &Range<Addr>) -> bool {
        let found = self.code.overlaps(pages);
        if found {
            self.code.remove(pages.clone());
            self.stale.push(pages.clone());
        }
        found
    }

    pub(crate) fn apply_protection(&self, pages: &Range<Addr>) {
        for (part, region) in self.regions(pages.clone()) {
            if region.sharing == Sharing::Shared {
                pages::protect(&part, Protection::NONE);
                continue;
            }
            pages::protect(&part, region.protection);
            if region.protection.writable() {
                let code = self.code.overlapping(&part).filter_map(|code| overlap(code, &part));
                let unsaved = self.undo.iter().flat_map(|undo| undo.saved.gaps(&part));
                code.chain(unsaved).for_each(|watched| pages::protect(&watched, Protection(1)));
            }
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        pages::unmap(&WINDOW);
    }
}
