//! x86-64's registers, in the order that gdb assumes of a Linux target which does not describe them.

use gdbstub::arch::{Arch, Registers};
use racewit_worker::debugging;

pub enum Amd64 {}

impl Arch for Amd64 {
    type Usize = u64;
    type Registers = Packet;
    type BreakpointKind = usize;
    type RegId = ();
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packet {
    pc: u64,
    bytes: Vec<u8>,
}

impl From<&debugging::Registers> for Packet {
    fn from(registers: &debugging::Registers) -> Packet {
        /// rax, rbx, rcx, rdx, rsi, rdi, rbp and rsp, by their encoding.
        const ORDER: [usize; 16] = [0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];
        /// cs, ss, ds, es, fs and gs, as Linux sets them.
        const SEGMENTS: [u32; 6] = [0x33, 0x2b, 0, 0, 0, 0];
        let mut saved = registers.floating.clone();
        saved.resize(512, 0);
        let short = |at: usize| u32::from(u16::from_le_bytes([saved[at], saved[at + 1]]));
        // `fxsave` has a bit for each x87 register that is in use, and gdb two that are set if it is not.
        let tags =
            (0..8).filter(|register| saved[4] >> register & 1 == 0).map(|register| 3 << (2 * register)).sum();
        let mut bytes = Vec::new();
        bytes.extend(ORDER.iter().flat_map(|&number| registers.general[number].to_le_bytes()));
        bytes.extend(registers.pc.0.to_le_bytes());
        bytes.extend([registers.flags as u32].iter().chain(&SEGMENTS).flat_map(|word| word.to_le_bytes()));
        bytes.extend(saved[32..160].chunks(16).flat_map(|x87| &x87[..10]));
        bytes.extend([short(0), short(2), tags, 0, 0, 0, 0, 0].iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(saved[160..416].iter().chain(&saved[24..28]));
        // orig_rax, fs_base and gs_base.
        bytes.extend([u64::MAX, registers.fs_base, 0].iter().flat_map(|word| word.to_le_bytes()));
        Packet { pc: registers.pc.0, bytes }
    }
}

impl Registers for Packet {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.pc
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.bytes.iter().copied().map(Some).for_each(write_byte);
    }

    /// The target refuses to be changed, whatever the bytes.
    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}
