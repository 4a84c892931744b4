//! The bytes and registers that a stretch reads before it writes them.

use std::ops::Range;

use racewit_format::Addr;
use racewit_machine::{Access, Reg, RegisterSet, Uses, overlap, span};
use rangemap::{RangeMap, RangeSet};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The stretch has written the bytes, or they are known to be needed.
    Settled,
    /// They are from the input with this number, or else from the memory that the stretch found, where
    /// they lay this much higher.
    From { input: Option<usize>, offset: u64 },
}

#[derive(Default)]
pub struct Footprint {
    /// Bytes that have no origin are as the stretch found them.
    origins: RangeMap<Addr, Origin>,
    /// Of those, the ones that have been read.
    pub needed: RangeSet<Addr>,
    /// And those that have been copied or counted, for which any bytes but zeros would do.
    pub handled: RangeSet<Addr>,
    /// For each input, the addresses at which it has been read.
    pub inputs: Vec<RangeSet<Addr>>,
}

impl Footprint {
    pub fn access(&mut self, access: &Access) {
        if access.reads {
            self.read(&access.range);
        } else {
            self.write(&access.range);
        }
    }

    pub fn read(&mut self, range: &Range<Addr>) {
        let settled =
            |(extent, origin): (&Range<Addr>, &Origin)| extent.end >= range.end && *origin == Origin::Settled;
        if range.is_empty() || self.origins.get_key_value(&range.start).is_some_and(settled) {
            return;
        }
        self.needed.extend(self.origins.gaps(range));
        for (extent, origin) in self.origins.overlapping(range) {
            if let (&Origin::From { input, offset }, Some(part)) = (origin, overlap(extent, range)) {
                input
                    .map_or(&mut self.needed, |number| &mut self.inputs[number])
                    .insert(part.start + offset..part.end + offset);
            }
        }
        self.write(range);
    }

    pub fn write(&mut self, range: &Range<Addr>) {
        if !range.is_empty() {
            self.origins.insert(range.clone(), Origin::Settled);
        }
    }

    /// Keeps what the stretch found there, even if it has been overwritten since.
    pub fn keep(&mut self, range: &Range<Addr>) {
        self.read(range);
        self.needed.extend(Some(range.clone()).filter(|range| !range.is_empty()));
    }

    /// Takes in an input that has just arrived.
    pub fn receive(&mut self, range: Range<Addr>) {
        self.origins.insert(range, Origin::From { input: Some(self.inputs.len()), offset: 0 });
        self.inputs.push(RangeSet::new());
    }

    /// Takes in that nothing but the length of these bytes is asked.
    pub fn count(&mut self, range: &Range<Addr>) {
        self.handled.extend(self.origins.gaps(range));
    }

    /// The bytes are needed only if their copy is.
    pub fn copy(&mut self, from: &Range<Addr>, to: Addr) {
        self.count(from);
        let found = self.origins.gaps(from).map(|gap| (gap, Origin::From { input: None, offset: 0 }));
        let known = self
            .origins
            .overlapping(from)
            .filter_map(|(extent, origin)| Some((overlap(extent, from)?, *origin)));
        let distance = from.start - to;
        for (part, mut origin) in found.chain(known).collect::<Vec<_>>() {
            if let Origin::From { offset, .. } = &mut origin {
                *offset = offset.wrapping_add(distance);
            }
            self.origins.insert(part.start - distance..part.end - distance, origin);
        }
    }

    /// Whether the stretch has read or written all of these bytes.
    pub fn has(&self, range: &Range<Addr>) -> bool {
        self.origins.gaps(range).next().is_none()
    }
}

/// The registers of one thread.
#[derive(Default)]
pub struct Registers {
    written: u64,
    ever_written: u64,
    needed: u64,
    /// The `xsave` area, filled before the stretch, that the vector registers were last loaded from.
    restored_from: Option<Addr>,
}

/// Where an `xsave` area has the lower and the upper halves of the vector registers.
pub const SAVED_VECTORS: [Range<u64>; 2] = [160..416, 576..832];

impl Registers {
    pub fn follow(&mut self, uses: &Uses, footprint: &mut Footprint) {
        let mut unwritten = uses.reads.0 & !self.written;
        if let Some(area) = self.restored_from {
            for half in (0..32).filter(|half| unwritten >> (16 + half) & 1 != 0) {
                footprint.keep(&span(area + SAVED_VECTORS[half as usize / 16].start + 16 * (half % 16), 16));
            }
            unwritten &= RegisterSet::GENERAL.0;
        }
        self.needed |= unwritten;
        self.written |= uses.writes.0;
        self.ever_written |= uses.writes.0;
    }

    /// The vector registers are loaded from memory, with values that may be as old as any.
    pub fn restore_vectors(&mut self, from: Option<Addr>) {
        self.written &= RegisterSet::GENERAL.0;
        self.restored_from = from;
    }

    /// The same for all registers, at the return from a signal handler.
    pub fn restore_all(&mut self) {
        (self.written, self.restored_from) = (0, None);
    }

    /// The general registers are copied to a new thread.
    pub fn copy_general(&mut self) {
        self.needed |= RegisterSet::GENERAL.0 & !self.written;
    }

    /// Those whose values at the start nothing depends on. The general registers of a thread whose
    /// variables are `shown` count as needed until they are overwritten.
    pub fn unused(&self, shown: bool) -> RegisterSet {
        let variables = if shown { RegisterSet::GENERAL.0 & !self.ever_written } else { 0 };
        RegisterSet(!(self.needed | variables | RegisterSet::of(&Reg::PRESERVED).0))
    }
}
