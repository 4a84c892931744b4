//! The bits of a thread's state that depend on a load.

use std::ops::Range;

use iced_x86::Register;
use racewit_format::Addr;
use racewit_machine::{Cpu, Reg};
use rustc_hash::FxHashMap;

const CALLER_SAVED: [Reg; 7] = [Reg::Rcx, Reg::Rsi, Reg::Rdi, Reg::R8, Reg::R9, Reg::R10, Reg::R11];

/// A set of bits within a value, lowest byte first.
pub type Bits = [u8; 32];

pub const NONE: Bits = [0; 32];

#[derive(Default)]
pub struct Taint {
    general: [[u8; 8]; 16],
    pub vector: [Bits; 16],
    pub flags: bool,
    /// At first the loaded bytes, and later those of registers that are saved on the stack.
    pub memory: FxHashMap<Addr, u8>,
    /// What `xsave` has saved.
    pub saved_vectors: [Bits; 16],
}

pub fn bytes_of(range: &Range<Addr>) -> impl Iterator<Item = Addr> + use<> {
    (range.start.0..range.end.0).map(Addr)
}

impl Taint {
    pub fn of_memory(range: &Range<Addr>) -> Taint {
        Taint { memory: bytes_of(range).map(|address| (address, 0xff)).collect(), ..Taint::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.flags
            && self.memory.is_empty()
            && self.general == [[0; 8]; 16]
            && self.vector == [NONE; 16]
            && self.saved_vectors == [NONE; 16]
    }

    /// The bits of a general or vector register. No other register holds any.
    pub fn register(&mut self, register: Register) -> Option<&mut [u8]> {
        let (number, size) = (register.full_register().number(), register.size());
        let offset = usize::from((Register::AH..=Register::BH).contains(&register));
        if register.is_gpr() {
            Some(&mut self.general[number][offset..offset + size])
        } else if register.is_vector_register() {
            Some(&mut self.vector.get_mut(number)?[..size.min(size_of::<Bits>())])
        } else {
            None
        }
    }

    pub fn in_register(&mut self, register: Register) -> Bits {
        let mut bits = NONE;
        if let Some(own) = self.register(register) {
            bits[..own.len()].copy_from_slice(own);
        }
        bits
    }

    pub fn in_memory(&self, range: &Range<Addr>) -> Bits {
        let mut bits = NONE;
        for (byte, address) in bits.iter_mut().zip(bytes_of(range)) {
            *byte = self.memory.get(&address).copied().unwrap_or(0);
        }
        bits
    }

    /// Inverts the tainted bits of the registers.
    pub fn invert(&self, cpu: &mut Cpu) {
        for (value, bits) in cpu.general.iter_mut().zip(self.general) {
            *value ^= u64::from_le_bytes(bits);
        }
        for (value, bits) in cpu.ymm.as_flattened_mut().iter_mut().zip(self.vector.as_flattened()) {
            *value ^= bits;
        }
    }

    /// Taints exactly the bits in which the registers of the two differ.
    pub fn set_to_difference(&mut self, one: &Cpu, other: &Cpu) {
        self.general = std::array::from_fn(|index| (one.general[index] ^ other.general[index]).to_le_bytes());
        self.vector = std::array::from_fn(|index| {
            std::array::from_fn(|byte| one.ymm[index][byte] ^ other.ymm[index][byte])
        });
    }

    /// Leaving the function that loaded the bits ends the life of its scratch registers.
    pub fn leave_function(&mut self, stack: Addr, is_loader: bool) {
        self.memory.retain(|address, _| *address > stack);
        self.flags = false;
        if is_loader {
            CALLER_SAVED.iter().for_each(|register| self.general[*register as usize] = [0; 8]);
            self.vector[2..].fill(NONE);
        }
    }

    pub fn outlives_system_call(&self) -> bool {
        use Reg::*;
        let kept = [Rdi, Rsi, Rdx, Rbx, Rbp, R12, R13, R14, R15];
        !self.memory.is_empty() || kept.iter().any(|register| self.general[*register as usize] != [0; 8])
    }
}
