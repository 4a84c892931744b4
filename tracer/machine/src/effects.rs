//! Which memory an instruction reads and writes.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};
use racewit_format::Addr;
use smallvec::SmallVec;

use crate::cpu::{Cpu, Reg};
use crate::memory::span;
use crate::vector_accesses::is_masked;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub range: Range<Addr>,
    pub reads: bool,
    pub writes: bool,
}

impl Access {
    pub fn read(start: Addr, length: u64) -> Access {
        Access { range: span(start, length), reads: true, writes: false }
    }

    pub fn write(start: Addr, length: u64) -> Access {
        Access { range: span(start, length), reads: false, writes: true }
    }
}

/// What the next instruction is about to do. Pushes and pops of the stack are left out.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub accesses: SmallVec<[Access; 2]>,
    /// A locked instruction or a fence.
    pub synchronises: bool,
    /// The instruction is a `cmpxchg` that is going to fail.
    pub fails: bool,
}

/// An explicit memory operand.
#[derive(Clone, Copy)]
pub struct Operand {
    pub index: u32,
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
}

/// `None` also for masked moves and gathers, whose bytes depend on a vector register, and for a
/// locked no-op on the stack, which compilers use as a fence.
pub fn operand(instruction: &Instruction, info: &InstructionInfo) -> Option<Operand> {
    let index = (0..instruction.op_count()).find(|&index| instruction.op_kind(index) == OpKind::Memory)?;
    let (reads, writes) = match info.op_access(index) {
        OpAccess::Read => (true, false),
        OpAccess::Write => (false, true),
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
        _ => return None,
    };
    let masked = is_masked(instruction);
    let fence = instruction.has_lock_prefix()
        && instruction.memory_base() == Register::RSP
        && instruction.try_immediate(1).is_ok_and(|value| value == 0)
        && matches!(instruction.mnemonic(), Mnemonic::Or | Mnemonic::Add);
    let size = instruction.memory_size().size() as u16;
    (size > 0 && !masked && !fence).then_some(Operand { index, size, reads, writes })
}

/// Returns whether the bytes that the instruction accesses depend on more than an address, so that only
/// [`crate::Machine::effects`] reports them, and the access log does not.
pub fn has_computed_accesses(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() || is_masked(instruction)
}

pub fn synchronises(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Mfence => true,
        Mnemonic::Xchg => instruction.op_kinds().any(|kind| kind == OpKind::Memory),
        _ => instruction.has_lock_prefix(),
    }
}

pub fn address(instruction: &Instruction, index: u32, cpu: &Cpu) -> Option<Addr> {
    let value = |register: Register, _, _| match register {
        Register::FS => Some(cpu.fs_base),
        _ if register.is_gpr() => Some(cpu.general[register.full_register().number()]),
        _ => Some(0),
    };
    instruction.virtual_address(index, 0, value).map(Addr)
}

pub fn effects(instruction: &Instruction, operand: Option<Operand>, cpu: &Cpu) -> Effects {
    let mut effects = Effects { synchronises: synchronises(instruction), ..Effects::default() };
    if instruction.is_string_instruction() {
        effects.accesses = string_accesses(instruction, cpu);
    } else if let Some(Operand { index, size, reads, writes }) = operand {
        let range = address(instruction, index, cpu).map(|start| span(start, size.into()));
        effects.accesses.extend(range.map(|range| Access { range, reads, writes }));
    }
    effects
}

/// A repeated comparison may stop early, so only its first element counts.
fn string_accesses(instruction: &Instruction, cpu: &Cpu) -> SmallVec<[Access; 2]> {
    const DIRECTION_FLAG: u64 = 0x400;
    let size = instruction.memory_size().size() as u64;
    let compares = instruction.rflags_modified() != 0;
    let elements = match instruction.has_rep_prefix() || instruction.has_repne_prefix() {
        true if compares => cpu[Reg::Rcx].min(1),
        true => cpu[Reg::Rcx],
        false => 1,
    };
    let length = elements.saturating_mul(size);
    let back = if cpu.flags & DIRECTION_FLAG != 0 { length.saturating_sub(size) } else { 0 };
    let accesses = instruction.op_kinds().filter_map(|kind| match kind {
        OpKind::MemorySegRSI => Some(Access::read(Addr(cpu[Reg::Rsi]) - back, length)),
        OpKind::MemoryESRDI if compares => Some(Access::read(Addr(cpu[Reg::Rdi]) - back, length)),
        OpKind::MemoryESRDI => Some(Access::write(Addr(cpu[Reg::Rdi]) - back, length)),
        _ => None,
    });
    accesses.filter(|_| length > 0).collect()
}
