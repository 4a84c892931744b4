//! Says what translated code is to observe, and hands over what it has.

use std::ops::Range;

use racewit_format::Addr;
use rustc_hash::FxHashMap;

use super::Machine;
use crate::arena::LOG_SLICE;
use crate::cache::Cache;
use crate::memory::{Memory, PAGE};
use crate::shadow::{Plane, count_cells};
use crate::translate::{Extent, LogEntry, LogSite, Observe, Probe};

impl Machine {
    pub fn observe(&mut self, observe: Observe) {
        if std::mem::replace(&mut self.instruments.observe, observe) != observe {
            self.cache = Cache::new(&mut self.arena);
        }
    }

    pub fn set_probe(&mut self, pc: Addr, probe: Option<Probe>) {
        let before = match probe {
            Some(probe) => self.instruments.probes.insert(pc, probe),
            None => self.instruments.probes.remove(&pc),
        };
        if before != probe {
            self.cache.invalidate_instruction(&mut self.arena, pc);
        }
    }

    pub fn probes(&self) -> FxHashMap<Addr, Probe> {
        self.instruments.probes.clone()
    }

    /// Lets locked instructions pass that have no probe of their own, with no need to translate them again.
    #[inline]
    pub fn pass_atomics(&mut self, pass: bool) {
        self.arena.context_mut().stops_at_atomics = u64::from(!pass);
    }

    /// Sets the range for which every [`Probe::Watching`] fires.
    pub fn watch(&mut self, range: Range<Addr>) {
        self.arena.context_mut().watched.fill([range.start.0, range.end.0]);
    }

    /// Makes a [`Probe::Watching`] at `pc` fire for `range` too. It may then also fire for other addresses.
    pub fn extend_watch(&mut self, pc: Addr, range: Range<Addr>) {
        let [start, end] = &mut self.arena.context_mut().watched[crate::arena::get_watch_index(pc)];
        *start = if start == end { range.start.0 } else { range.start.0.min(*start) };
        *end = range.end.0.max(*end);
    }

    /// Sets the shadow planes of checked instructions: those for reads and writes of 1, 2, 4 and 8 bytes. It does
    /// nothing unless each covers the guest's window.
    #[inline]
    pub fn set_planes(&mut self, planes: &[[Plane; 2]; 4]) {
        let is_whole = |(size_log2, pair): (u32, &[Plane; 2])| {
            pair.iter().all(|plane| plane.len() >= count_cells(1 << size_log2))
        };
        if (0..).zip(planes).all(is_whole) {
            self.arena.context_mut().planes = planes.map(|pair| pair.map(|plane| plane.as_ptr() as u64));
        }
    }

    /// Sets what a checked access compares the low 16 bits of its cell with, and then stores there.
    #[inline]
    pub fn set_cell_value(&mut self, value: u64) {
        self.arena.context_mut().cell_value = value;
    }

    /// Asks to read the log at least once in so many transfers, and returns what the machine will do.
    #[inline]
    pub fn set_slice(&mut self, transfers: u64) -> u64 {
        self.slice = transfers.clamp(1, LOG_SLICE);
        self.slice
    }

    /// Makes the instruction of `site` check its shadow cell before it logs. It adds `site_bits`, of which the low 16
    /// must be 0, to the value that it stores. This does nothing before the planes are set.
    pub fn check_inline(&mut self, site: LogSite, site_bits: u64) {
        if self.arena.context().planes[0][0] != 0
            && self.instruments.checked.insert(site, site_bits).is_none()
        {
            self.cache.invalidate_instruction(&mut self.arena, site.pc);
        }
    }

    /// While accesses are logged, the function at `entry` is not observed, up to any call that it makes.
    pub fn silence(&mut self, entry: Addr) {
        if self.instruments.quiet.insert(entry) {
            self.cache.invalidate_instruction(&mut self.arena, entry);
        }
    }

    /// Makes the function at `entry` log its arguments in place of its accesses.
    pub fn summarise(&mut self, entry: Addr, extent: Extent) {
        if self.instruments.summarised.insert(entry, extent).is_none() {
            self.instruments.quiet.insert(entry);
            // Any part of it may have been translated already.
            self.memory.stale.push(entry.align_down(PAGE) - PAGE..entry.align_down(PAGE) + 2 * PAGE);
        }
    }

    /// Forgets the checked instructions and the silent and summarised functions in code that is gone.
    pub fn forget_functions(&mut self, code: &Range<Addr>) {
        self.instruments.summarised.retain(|pc, _| !code.contains(pc));
        self.instruments.checked.retain(|site, _| !code.contains(&site.pc));
        self.instruments.quiet.retain(|pc| !code.contains(pc));
    }

    /// The accesses logged since the last call, and the sites that they index.
    pub fn take_log(&mut self) -> (impl ExactSizeIterator<Item = LogEntry>, &[LogSite]) {
        let (entries, sites, _) = self.take_log_beside_memory();
        (entries, sites)
    }

    #[inline]
    pub fn take_log_beside_memory(
        &mut self,
    ) -> (impl ExactSizeIterator<Item = LogEntry> + Clone, &[LogSite], &Memory) {
        (self.arena.take_log().iter().map(|&entry| LogEntry(entry)), &self.instruments.sites, &self.memory)
    }
}
