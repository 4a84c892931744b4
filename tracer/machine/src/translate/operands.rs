//! Instructions that run as they are, once their memory operand is rewritten.

use iced_x86::{
    Code, Instruction, InstructionInfo, MemoryOperand, Mnemonic, OpAccess, OpKind, Register, UsedRegister,
};

use super::{Line, Slot, Translator};
use crate::cache::Mark;

pub fn general(number: usize) -> Register {
    Register::RAX + number as u32
}

pub fn bit(register: Register) -> u16 {
    1 << register.number()
}

/// The general registers that an instruction uses, as a bit set.
pub fn registers(info: &InstructionInfo) -> u16 {
    set_of(info.used_registers().iter())
}

pub fn changed_registers(info: &InstructionInfo) -> u16 {
    set_of(
        info.used_registers()
            .iter()
            .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)),
    )
}

fn set_of<'u>(used: impl Iterator<Item = &'u UsedRegister>) -> u16 {
    let general = used.map(|used| used.register()).filter(|register| register.is_gpr());
    general.fold(0, |set, register| set | bit(register.full_register()))
}

/// Knows the commonest such instructions, which are about half of all.
fn never_faults(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_plain = |index| match instruction.op_kind(index) {
        OpKind::Register => instruction.op_register(index).is_gpr(),
        kind => kind != OpKind::Memory,
    };
    match instruction.mnemonic() {
        Lea => true,
        Mov | Movzx | Movsxd | Add | Sub | Cmp | Test | Xor | And | Or | Shl | Shr | Sar | Inc | Dec => {
            (0..instruction.op_count()).all(is_plain)
        }
        _ => false,
    }
}

impl Translator<'_> {
    pub(super) fn plain(&mut self, line: &Line, mark: Mark) {
        let instruction = &line.instruction;
        if instruction.mnemonic() == Mnemonic::Endbr64 || instruction.mnemonic() == Mnemonic::Nop {
            return;
        }
        if instruction.code() == Code::Lea_r64_m && instruction.is_ip_rel_memory_operand() {
            return self.code.constant(instruction.op0_register(), instruction.ip_rel_memory_address());
        }
        if instruction.is_ip_rel_memory_operand() || instruction.segment_prefix() == Register::FS {
            self.rewritten(*instruction, mark);
        } else {
            if !never_faults(instruction) {
                self.place(mark);
            }
            self.code.bytes(line.bytes);
        }
        if matches!(instruction.code(), Code::Fnstenv_m28byte | Code::Fnsave_m108byte) {
            // These store the host address of the last x87 instruction.
            let mut clear = Instruction::with2(Code::Mov_rm64_imm32, memory_operand(instruction), 0)
                .expect("the operands fit the opcode");
            clear.set_memory_displacement64(instruction.memory_displacement64().wrapping_add(12));
            clear.set_memory_displ_size(8);
            self.rewritten(clear, mark);
        }
    }

    /// Emits an instruction whose memory operand may be relative to the guest's RIP or FS.
    pub(super) fn rewritten(&mut self, mut instruction: Instruction, mut mark: Mark) {
        if instruction.segment_prefix() == Register::FS {
            instruction.set_segment_prefix(Register::GS);
        }
        if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            if i32::try_from(address).is_ok() {
                instruction.set_memory_base(Register::None);
                instruction.set_memory_displ_size(8);
            } else {
                let borrowed = mark.spills.iter().flatten().fold(0, |set, &number| set | 1 << number);
                let taken = registers(self.info.info(&instruction)) | borrowed | bit(Register::RSP);
                // The lowest free register needs no REX prefix, which AH to DH cannot stand beside.
                let base = general(taken.trailing_ones() as usize);
                self.code.store(Slot::spill(2), base);
                self.code.constant(base, address);
                instruction.set_memory_base(base);
                instruction.set_memory_displacement64(0);
                instruction.set_memory_displ_size(0);
                mark.spills[2] = Some(base.number() as u8);
                self.place(mark);
                self.code.encode(&instruction);
                return self.code.load(base, Slot::spill(2));
            }
        }
        self.place(mark);
        self.code.encode(&instruction);
    }

    /// Loads the address of the memory operand, less any segment base.
    pub(super) fn effective_address(&mut self, into: Register, instruction: &Instruction) {
        if instruction.memory_index() == Register::None
            && matches!(instruction.memory_base(), Register::None | Register::RIP)
        {
            return self.code.constant(into, instruction.memory_displacement64());
        }
        let operand = MemoryOperand { segment_prefix: Register::None, ..memory_operand(instruction) };
        self.code.with_memory(Code::Lea_r64_m, into, operand);
    }
}

pub fn memory_operand(instruction: &Instruction) -> MemoryOperand {
    MemoryOperand::new(
        instruction.memory_base(),
        instruction.memory_index(),
        instruction.memory_index_scale(),
        instruction.memory_displacement64() as i64,
        instruction.memory_displ_size(),
        false,
        instruction.segment_prefix(),
    )
}
