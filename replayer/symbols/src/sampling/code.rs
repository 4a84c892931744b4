//! What a function's instructions say: where it starts and ends, and which stack slots it has written.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use super::location::{HELD, Slot, StackRule, bytes_mask, first_slot};
use crate::Module;
use crate::dwarf::Die;
use crate::unwind::{RBP, RSP};

/// A prologue that stores sixteen parameters in several steps each is shorter than this.
const LONGEST_PROLOGUE: usize = 128;

pub struct Code {
    ranges: Vec<Range<u64>>,
    /// In the order of the ranges, so the first is where calls arrive.
    pub instructions: Vec<Instruction>,
}

fn branch_target(instruction: &Instruction) -> Option<u64> {
    matches!(instruction.flow_control(), FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch)
        .then(|| instruction.near_branch_target())
}

impl Code {
    pub fn decode(module: &Module, function: &Die) -> Code {
        Code::within(module, function.ranges())
    }

    pub fn within(module: &Module, ranges: Vec<Range<u64>>) -> Code {
        let decode = |range: &Range<u64>| {
            let bytes = module.contents(range.start).unwrap_or_default();
            let length = bytes.len().min((range.end - range.start) as usize);
            Decoder::with_ip(64, &bytes[..length], range.start, DecoderOptions::NONE)
        };
        Code { instructions: ranges.iter().flat_map(decode).collect(), ranges }
    }

    pub fn contains(&self, pc: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&pc))
    }

    pub fn returns(&self) -> impl Iterator<Item = u64> {
        self.instructions
            .iter()
            .filter(|each| each.flow_control() == FlowControl::Return)
            .map(Instruction::ip)
    }

    pub fn is_target(&self, pc: u64) -> bool {
        self.instructions.iter().any(|each| branch_target(each) == Some(pc))
    }

    pub fn has_tail_calls(&self, module: &Module) -> bool {
        self.instructions.iter().any(|each| match each.flow_control() {
            FlowControl::IndirectBranch => {
                StackRule::at(module, each.ip()).is_none_or(|rule| rule == StackRule::AT_CALL)
            }
            _ => branch_target(each).is_some_and(|target| !self.contains(target)),
        })
    }

    /// Unoptimised code has its parameters in stack slots, which the prologue fills.
    pub fn entry(&self, module: &Module, function: &Die, parameters: &[Die]) -> u64 {
        let start = self.ranges.first().map_or(0, |range| range.start);
        let mut slots: Vec<_> =
            parameters.iter().filter_map(|each| Some((first_slot(function, each)?, 0))).collect();
        if slots.is_empty() {
            return start;
        }
        let mut factory = InstructionInfoFactory::new();
        let mut entry = start;
        for instruction in self.instructions.iter().take(LONGEST_PROLOGUE) {
            let info = factory.info(instruction);
            let writes_elsewhere = info.used_memory().iter().any(|used| {
                used.access() != OpAccess::Read && !matches!(used.base(), Register::RSP | Register::RBP)
            });
            if instruction.flow_control() != FlowControl::Next || writes_elsewhere {
                break;
            }
            let builds_frame = instruction.mnemonic() == Mnemonic::Mov
                && instruction.op1_register() == Register::RSP
                || instruction.mnemonic() == Mnemonic::Sub && instruction.op0_register() == Register::RSP;
            let mut is_needed = builds_frame;
            for (((slot, size), from), filled) in &mut slots {
                let written = written(module, instruction, &mut factory, *slot, *size);
                is_needed |= written & !*filled != 0 || *from == Some(instruction.next_ip());
                *filled |= written;
            }
            if is_needed && StackRule::at(module, instruction.next_ip()).is_some() {
                entry = instruction.next_ip();
            }
        }
        entry
    }

    /// The bytes of a slot that every path to `pc` has written, or has handed out the address of.
    pub fn assigned(&self, module: &Module, slot: Slot, size: u64, pc: u64) -> u64 {
        let mut order: Vec<usize> = (0..self.instructions.len()).collect();
        order.sort_by_key(|index| self.instructions[*index].ip());
        let index_of = |pc: u64| {
            order.binary_search_by_key(&pc, |index| self.instructions[*index].ip()).ok().map(|at| order[at])
        };
        let goes_on = |each: &Instruction| {
            !matches!(
                each.flow_control(),
                FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
            )
        };
        // The cases of a `switch` are among the instructions that nothing falls into.
        let cases: Vec<usize> =
            (1..order.len()).filter(|index| !goes_on(&self.instructions[index - 1])).collect();
        let mut factory = InstructionInfoFactory::new();
        let mut before: Vec<Option<u64>> = vec![None; order.len()];
        let mut pending = vec![(0, 0)];
        while let Some((index, arriving)) = pending.pop() {
            let Some(known) = before.get_mut(index) else { continue };
            let met = known.unwrap_or(u64::MAX) & arriving;
            if known.replace(met) == Some(met) {
                continue;
            }
            let instruction = &self.instructions[index];
            let after = met | written(module, instruction, &mut factory, slot, size);
            let next = goes_on(instruction).then(|| instruction.next_ip());
            pending.extend(
                next.into_iter()
                    .chain(branch_target(instruction))
                    .filter_map(|pc| Some((index_of(pc)?, after))),
            );
            if instruction.flow_control() == FlowControl::IndirectBranch {
                pending.extend(cases.iter().map(|case| (*case, after)));
            }
        }
        index_of(pc).and_then(|index| before[index]).unwrap_or(0)
    }
}

/// The bytes of the slot that an instruction writes. Taking its address counts for all of them.
fn written(
    module: &Module,
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
    slot: Slot,
    size: u64,
) -> u64 {
    let base = match instruction.memory_base() {
        Register::RBP => RBP,
        Register::RSP => RSP,
        _ => return 0,
    };
    let Some(rule) = slot.at(module, instruction.ip()).filter(|rule| rule.register == base) else { return 0 };
    let offset = (instruction.memory_displacement64() as i64).wrapping_sub(rule.offset);
    if instruction.mnemonic() == Mnemonic::Lea {
        return if offset == 0 { u64::MAX } else { 0 };
    }
    let writes = factory.info(instruction).used_memory().iter().any(|used| used.access() == OpAccess::Write);
    if !writes || instruction.memory_index() != Register::None || instruction.is_stack_instruction() {
        return 0;
    }
    let clamp = |at: i64| at.clamp(0, size.min(HELD as u64) as i64) as u64;
    bytes_mask(clamp(offset.saturating_add(instruction.memory_size().size() as i64)))
        & !bytes_mask(clamp(offset))
}
