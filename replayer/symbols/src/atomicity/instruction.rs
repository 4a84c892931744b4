//! What the machine code around an access reveals.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::Module;

/// A compare-and-swap loop computes its new value in a few instructions; unoptimised, in a few dozen.
const LOOP_REACH: usize = 32;

impl Module {
    pub(super) fn instructions(&self, pc: u64) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(64, self.contents(pc).unwrap_or_default(), pc, DecoderOptions::NONE).into_iter()
    }

    pub(crate) fn instruction(&self, pc: u64) -> Option<Instruction> {
        self.instructions(pc).next().filter(|instruction| !instruction.is_invalid())
    }

    /// Whether the first locked instruction on the way from `pc` is something other than a
    /// compare-and-swap. If so, the operation that it belongs to loads nothing beforehand.
    pub(super) fn leads_to_single_update(&self, pc: u64) -> bool {
        self.straight_on(pc).find(is_locked).is_some_and(|locked| !is_compare_and_swap(&locked))
    }

    /// Whether the load at `pc` fetches the first guess of a compare-and-swap loop: its value is copied
    /// into `rax` for the next locked instruction.
    pub(super) fn seeds_compare_and_swap(&self, pc: u64) -> bool {
        let mut copies = Vec::new();
        for instruction in self.straight_on(pc) {
            if is_locked(&instruction) {
                return is_compare_and_swap(&instruction)
                    && copies.contains(&Operand::Register(Register::RAX));
            }
            if matches!(
                instruction.mnemonic(),
                Mnemonic::Mov
                    | Mnemonic::Movzx
                    | Mnemonic::Movd
                    | Mnemonic::Movq
                    | Mnemonic::Movss
                    | Mnemonic::Movsd
            ) {
                let is_copy = instruction.ip() == pc || copies.contains(&Operand::of(&instruction, 1));
                let destination = Operand::of(&instruction, 0);
                copies.retain(|copy| *copy != destination);
                copies.extend(is_copy.then_some(destination));
            }
        }
        false
    }

    /// The instructions from `pc` on, while no branch is taken.
    pub(super) fn straight_on(&self, pc: u64) -> impl Iterator<Item = Instruction> {
        let goes_on = |each: &Instruction| {
            matches!(each.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        };
        self.instructions(pc).take(LOOP_REACH).take_while(goes_on)
    }
}

#[derive(PartialEq, Eq, Hash)]
pub enum Operand {
    Register(Register),
    Memory { base: Register, displacement: u64 },
    Constant,
}

impl Operand {
    pub(super) fn of(instruction: &Instruction, index: u32) -> Operand {
        match instruction.op_kind(index) {
            OpKind::Register => Operand::Register(instruction.op_register(index).full_register()),
            OpKind::Memory => Operand::Memory {
                base: instruction.memory_base(),
                displacement: instruction.memory_displacement64(),
            },
            _ => Operand::Constant,
        }
    }
}

/// Whether the operand is a local variable: at `rsp`, or below `rbp`.
pub fn is_frame_access(instruction: &Instruction) -> bool {
    let is_below = (instruction.memory_displacement64() as i64) < 0;
    instruction.memory_base() == Register::RSP || instruction.memory_base() == Register::RBP && is_below
}

pub fn is_locked(instruction: &Instruction) -> bool {
    let has_memory = || instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg && has_memory()
}

fn is_compare_and_swap(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Cmpxchg | Mnemonic::Cmpxchg8b | Mnemonic::Cmpxchg16b)
}

/// The address that the instruction names outright, if it does.
pub fn fixed_address(instruction: &Instruction) -> Option<u64> {
    let is_fixed = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.memory_index() == Register::None
        && !matches!(instruction.memory_segment(), Register::FS | Register::GS);
    is_fixed.then(|| instruction.memory_displacement64())
}
