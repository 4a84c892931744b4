//! Tells that a thread is only waiting for another.

use std::hash::BuildHasher;
use std::ops::Range;

use racewit_format::Addr;
use racewit_machine::{Cpu, Memory};
use racewit_search::Fingerprint;
use rustc_hash::FxBuildHasher;

/// The longest loop, in ops, that is recognised exactly.
const LONGEST_LOOP: usize = 32;
/// A loop that counts its tries is taken to wait after this many yields, or ops, with nothing new seen.
const IDLE_YIELDS: u32 = 6;
const IDLE_OPS: u32 = 400;

/// The part of a stack that is compared whole, return addresses and the red zone included.
pub fn near_frames(stack_pointer: Addr) -> Range<Addr> {
    stack_pointer - 128..stack_pointer + 1024
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spinning {
    /// It is back in a state that it was in, so another round would change nothing.
    Exactly,
    Likely,
}

#[derive(PartialEq, Eq, Hash)]
enum Cell {
    Written(Addr),
    Seen(Addr),
}

/// What a thread has written beyond its near frames, and the version of each shared object that it has seen.
#[derive(Default)]
pub struct Spin {
    cells: Fingerprint<Cell>,
    /// Its last states, each with the number of changes that shared memory had seen.
    recent: Vec<(u64, u64)>,
    idle_ops: u32,
    idle_yields: u32,
    looked: bool,
}

impl Spin {
    /// The thread has got on in some way that its cells do not show.
    pub fn reset(&mut self) {
        self.cells.clear();
        self.recent.clear();
        (self.idle_ops, self.idle_yields) = (0, 0);
    }

    pub fn wrote(&mut self, address: Addr, value: u64) {
        self.cells.set(Cell::Written(address), (Cell::Written(address), value));
    }

    pub fn saw(&mut self, object: Addr, version: u32) {
        self.looked = true;
        if self.cells.set(Cell::Seen(object), (Cell::Seen(object), version)) {
            (self.idle_ops, self.idle_yields) = (0, 0);
        }
    }

    pub fn yielded(&mut self) {
        self.idle_yields += u32::from(std::mem::take(&mut self.looked));
    }

    /// The thread stands at an op, after `changes` to shared memory.
    /// If it spins, any change after the number returned may release it.
    pub fn arrive(&mut self, cpu: &Cpu, memory: &Memory, changes: u64) -> Option<(Spinning, u64)> {
        let near = near_frames(cpu.stack_pointer());
        let frames = memory
            .slice(near.start, near.end - near.start)
            .unwrap_or_else(|_| memory.tail(near.start, near.end - near.start));
        let state =
            self.cells.get() ^ FxBuildHasher.hash_one((cpu.checksum(), frames, cpu.ymm.as_flattened()));
        self.idle_ops += u32::from(self.looked);
        let before = self.recent.iter().rfind(|(earlier, _)| *earlier == state).map(|(_, changes)| *changes);
        if self.recent.len() == 2 * LONGEST_LOOP {
            self.recent.drain(..LONGEST_LOOP);
        }
        self.recent.push((state, changes));
        let idle = self.idle_yields >= IDLE_YIELDS || self.idle_ops >= IDLE_OPS;
        before.map(|changes| (Spinning::Exactly, changes)).or(idle.then_some((Spinning::Likely, changes)))
    }

    /// The thread is let go on.
    pub fn resume(&mut self) {
        (self.idle_ops, self.idle_yields) = (0, 0);
        self.recent.clear();
    }
}
