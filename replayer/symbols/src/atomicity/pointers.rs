//! Follows addresses through registers and frame slots, to tell which field or variable an instruction accesses.
//!
//! Instructions are read in address order without regard to branches, which is exact only within a basic block.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::instruction::{Operand, fixed_address, is_frame_access};
use crate::Module;

/// An access through a register that does not address the stack frame.
pub struct PointerAccess {
    pub pc: u64,
    pub base: Register,
    /// The displacement, plus the constants that the instructions before it added to `base`.
    pub offset: u64,
    /// The static address, or the slot of the GOT, from which the address was computed.
    pub origin: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Pointer {
    origin: Option<u64>,
    addend: u64,
}

impl Module {
    /// Returns the reads, or else the writes, through pointers in `code`.
    pub(super) fn list_pointer_accesses(&self, code: Range<u64>, writes: bool) -> Vec<PointerAccess> {
        let mut factory = InstructionInfoFactory::new();
        let mut pointers: FxHashMap<Operand, Pointer> = FxHashMap::default();
        let mut accesses = Vec::new();
        for instruction in self.instructions(code.start).take_while(|each| each.ip() < code.end) {
            let info = factory.info(&instruction);
            let base = instruction.memory_base();
            let has_direction = info.used_memory().iter().any(|used| {
                used.base() == base && if writes { is_write(used.access()) } else { is_read(used.access()) }
            });
            let is_indirect = fixed_address(&instruction).is_none() && !is_frame_access(&instruction);
            if has_memory_operand(&instruction) && has_direction && is_indirect {
                let Pointer { origin, addend } = self.compute_address(&instruction, &pointers);
                accesses.push(PointerAccess { pc: instruction.ip(), base, offset: addend, origin });
            }
            let result = self.compute_result(&instruction, &pointers);
            for used in info.used_registers().iter().filter(|used| is_write(used.access())) {
                pointers.remove(&Operand::Register(used.register().full_register()));
            }
            pointers.extend(result.map(|pointer| (Operand::of(&instruction, 0), pointer)));
        }
        accesses
    }

    fn compute_address(&self, instruction: &Instruction, pointers: &FxHashMap<Operand, Pointer>) -> Pointer {
        let displacement = instruction.memory_displacement64();
        if fixed_address(instruction).is_some() {
            return Pointer { origin: Some(displacement), addend: 0 };
        }
        // Position-dependent code has the address of an array in its displacement.
        let is_position_dependent = self.segments.first().is_some_and(|segment| segment.addresses.start != 0);
        if is_position_dependent && let Some(array) = self.symbols().object_at(displacement) {
            return Pointer { origin: Some(array.address), addend: displacement - array.address };
        }
        let [base, index] = [instruction.memory_base(), instruction.memory_index()]
            .map(|register| pointers.get(&Operand::Register(register)).copied().unwrap_or_default());
        Pointer { origin: base.origin.or(index.origin), addend: base.addend.wrapping_add(displacement) }
    }

    /// Returns what `instruction` leaves in its first operand, if that can be a pointer with known parts.
    fn compute_result(
        &self,
        instruction: &Instruction,
        pointers: &FxHashMap<Operand, Pointer>,
    ) -> Option<Pointer> {
        let get_operand = |index| pointers.get(&Operand::of(instruction, index)).copied().unwrap_or_default();
        let got_slot =
            fixed_address(instruction).filter(|address| self.got.iter().any(|table| table.contains(address)));
        let has_memory = has_memory_operand(instruction);
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Lea, _) => Some(self.compute_address(instruction, pointers)),
            (Mnemonic::Mov | Mnemonic::Add, _) if got_slot.is_some() => {
                Some(Pointer { origin: got_slot, addend: 0 })
            }
            // Unoptimised code passes an address through a slot of the frame.
            (Mnemonic::Mov, _) if !has_memory || is_frame_access(instruction) => Some(get_operand(1)),
            (Mnemonic::Add, OpKind::Immediate8to64 | OpKind::Immediate32to64) if !has_memory => {
                let pointer = get_operand(0);
                Some(Pointer { addend: pointer.addend.wrapping_add(instruction.immediate(1)), ..pointer })
            }
            (Mnemonic::Add, OpKind::Register) if !has_memory => {
                [get_operand(0), get_operand(1)].into_iter().find(|pointer| pointer.origin.is_some())
            }
            _ => None,
        }
    }

    /// Whether the value that the instruction at `pc` loads goes into the address of one of `accesses` soon after it.
    pub(super) fn feeds_address(&self, pc: u64, accesses: &[PointerAccess]) -> bool {
        let mut factory = InstructionInfoFactory::new();
        let mut dependent: FxHashSet<Operand> = FxHashSet::default();
        for instruction in self.straight_on(pc) {
            let is_dependent =
                |register: Register| dependent.contains(&Operand::Register(register.full_register()));
            let is_listed = accesses.iter().any(|access| access.pc == instruction.ip());
            if is_listed
                && [instruction.memory_base(), instruction.memory_index()].into_iter().any(is_dependent)
            {
                return true;
            }
            let used_registers = factory.info(&instruction).used_registers();
            let propagates = instruction.ip() == pc
                || used_registers.iter().any(|used| is_read(used.access()) && is_dependent(used.register()))
                || dependent.contains(&Operand::of(&instruction, 1));
            let written = used_registers.iter().filter(|used| is_write(used.access()));
            let spill = (instruction.op0_kind() == OpKind::Memory).then(|| Operand::of(&instruction, 0));
            for destination in
                written.map(|used| Operand::Register(used.register().full_register())).chain(spill)
            {
                if propagates {
                    dependent.insert(destination)
                } else {
                    dependent.remove(&destination)
                };
            }
        }
        false
    }
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}
