//! Everything that an instruction depends on and changes, for those who follow a guest one at a time.

use std::ops::Range;

use iced_x86::{Mnemonic, OpAccess, Register};
use racewit_format::Addr;
use smallvec::SmallVec;

use super::Machine;
use crate::cpu::{Cpu, Reg};
use crate::effects::Access;
use crate::memory::span;
use crate::translate::Probe;

/// How many elements a repeated comparison is taken to read, since it may stop at any of them.
const MOST_COMPARED: u64 = 256;

/// A set of general registers, and of the lower and upper halves of vector registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(pub u64);

impl RegisterSet {
    pub const GENERAL: RegisterSet = RegisterSet(0xffff);
    const LOWER: usize = 16;
    const UPPER: usize = 32;

    pub fn of(registers: &[Reg]) -> RegisterSet {
        RegisterSet(registers.iter().map(|register| 1 << *register as u32).sum())
    }

    fn covering(register: Register) -> u64 {
        let number = register.full_register().number();
        if register.is_gpr() {
            1 << number
        } else if register.is_vector_register() && number < 16 {
            1 << (Self::LOWER + number) | u64::from(!register.is_xmm()) << (Self::UPPER + number)
        } else {
            0
        }
    }

    /// Sets every byte of these registers to `byte`.
    pub fn fill(self, cpu: &mut Cpu, byte: u8) {
        for number in 0..16 {
            if self.0 >> number & 1 != 0 {
                cpu.general[number] = u64::from_le_bytes([byte; 8]);
            }
            for (first, half) in [(Self::LOWER, 0..16), (Self::UPPER, 16..32)] {
                if self.0 >> (first + number) & 1 != 0 {
                    cpu.ymm[number][half].fill(byte);
                }
            }
        }
    }
}

/// What may be read is counted as read, and only what is sure to be replaced as written. Saving and
/// restoring the vector registers counts as neither.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    pub code: Range<Addr>,
    /// With those of the stack, and without those that [`crate::Memory::take_notes`] tells of.
    pub accesses: SmallVec<[Access; 2]>,
    pub reads: RegisterSet,
    pub writes: RegisterSet,
}

impl Machine {
    /// Puts a probe on every instruction, or a watching one on each that has a memory operand.
    pub fn probe_everywhere(&mut self, probe: Option<Probe>) {
        if std::mem::replace(&mut self.instruments.everywhere, probe) != probe {
            self.cache = crate::cache::Cache::new(&mut self.arena);
        }
    }

    /// What the live thread's next instruction is about to use.
    pub fn uses(&mut self) -> Uses {
        use Mnemonic::*;
        let instruction = self.instruction();
        let code = span(Addr(instruction.ip()), instruction.len().max(1) as u64);
        let mut uses = Uses { code, ..Uses::default() };
        if instruction.is_string_instruction() {
            uses.accesses = self.effects().accesses;
        }
        let (cpu, info) = (&self.arena.context().cpu, self.info.info(&instruction));
        for used in info.used_registers() {
            let (register, set) = (used.register(), RegisterSet::covering(used.register()));
            match used.access() {
                OpAccess::Write if register.size() >= 4 => uses.writes.0 |= set,
                _ => uses.reads.0 |= set,
            }
        }
        match instruction.mnemonic() {
            Syscall => {
                use Reg::*;
                uses.reads.0 |= RegisterSet::of(&[Rax, Rdi, Rsi, Rdx, R10, R8, R9]).0;
            }
            // iced has it read the lower halves, which it only leaves alone.
            Vzeroupper => (uses.reads.0, uses.writes.0) = (0, 0xffff << RegisterSet::UPPER),
            Fxsave | Fxsave64 => return uses,
            _ => {}
        }
        if instruction.is_string_instruction() {
            let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
            if repeats && instruction.rflags_modified() != 0 {
                let elements = cpu[Reg::Rcx].min(MOST_COMPARED);
                for Access { range, .. } in &mut uses.accesses {
                    *range = span(range.start, (range.end - range.start) * elements);
                }
            }
            return uses;
        }
        let value = |register: Register, element: usize, size: usize| match register {
            Register::FS => Some(cpu.fs_base),
            _ if register.is_gpr() => Some(cpu.general[register.full_register().number()]),
            _ if register.is_vector_register() => {
                let mut bytes = [0; 8];
                let vector = cpu.ymm.get(register.number())?;
                bytes[..size].copy_from_slice(vector.get(element * size..(element + 1) * size)?);
                Some(u64::from_le_bytes(bytes))
            }
            _ => Some(0),
        };
        for used in info.used_memory().iter().filter(|used| used.access() != OpAccess::NoMemAccess) {
            let masked = instruction.op_mask() != Register::None
                || matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq)
                || matches!(instruction.mnemonic(), Maskmovq | Maskmovdqu | Vmaskmovdqu);
            let reads = used.access() != OpAccess::Write || masked;
            let writes = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            let elements = used.index().size().checked_div(used.vsib_size() as usize).unwrap_or(1);
            for start in (0..elements).filter_map(|element| used.try_virtual_address(element, value)) {
                let range = span(Addr(start), used.memory_size().size() as u64);
                uses.accesses.extend((!range.is_empty()).then_some(Access { range, reads, writes }));
            }
        }
        uses
    }
}
