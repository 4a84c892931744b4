//! The entry of a summarised function logs its arguments, and how many bytes the call is about.

use iced_x86::{Code, Instruction, MemoryOperand, Register};
use racewit_format::Addr;

use super::emit::Condition;
use super::log::Holds;
use super::operands::bit;
use super::{LogSite, Mark, STATUS_FLAGS, Slot, Translator};

const FIRST: Register = Register::RDI;
const SECOND: Register = Register::RSI;
const THIRD: Register = Register::RDX;

/// How many bytes a call is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Its third argument says.
    Given,
    /// Through the terminator of the string that the first argument points to, and at most the second.
    String { bounded: bool },
    /// Through the terminator of the string that the second points to.
    SecondString,
    /// Through the first byte of two strings that differs or ends them, and at most the third argument.
    Common { bounded: bool },
    /// Through the first byte that is the second argument or ends a `string`, and at most the third.
    Sought { bounded: bool, string: bool },
}

impl Translator<'_> {
    pub(super) fn summary(&mut self, pc: Addr, extent: Extent) {
        // A call with a bad pointer must fault where it did in the recording, so then it counts for no bytes.
        let is_unreadable = std::mem::take(&mut self.instruments.cannot_measure);
        self.place(self.mark(pc));
        let mut segment = self.open_segment(bit(Register::RAX) | bit(Register::RCX), Holds::Cursor);
        let [returns_to, first, second, length] = std::array::from_fn(|_| segment.reserve());
        self.code.load_at(segment.scratch, Register::RSP, 0);
        self.code.store_at(segment.held, returns_to, segment.scratch);
        self.write_site(&segment, returns_to, LogSite { pc, summary: true, ..LogSite::default() });
        self.code.store_at(segment.held, first, FIRST);
        self.code.store_at(segment.held, second, SECOND);
        match extent {
            Extent::Given => self.code.store_at(segment.held, length, THIRD),
            _ if is_unreadable => {
                self.code.constant(segment.scratch, 0);
                self.code.store_at(segment.held, length, segment.scratch);
            }
            _ => {
                self.measure(pc, extent);
                self.code.load(segment.held, Slot::LOG_CURSOR);
                self.code.store_at(segment.held, length, segment.scratch);
            }
        }
        segment.close(&mut self.code);
    }

    /// Counts the bytes into RAX, with RCX to hold each. Both are spilled.
    fn measure(&mut self, pc: Addr, extent: Extent) {
        let (text, bound, ends_at_zero) = match extent {
            Extent::Given => unreachable!("it needs no measuring"),
            Extent::String { bounded } => (FIRST, bounded.then_some(SECOND), true),
            Extent::SecondString => (SECOND, None, true),
            Extent::Common { bounded } => (FIRST, bounded.then_some(THIRD), true),
            Extent::Sought { bounded, string } => (FIRST, bounded.then_some(THIRD), string),
        };
        let keeps_flags = !self.flags_are_dead(pc, STATUS_FLAGS);
        if keeps_flags {
            self.code.flags_to_rax();
            self.code.store(Slot::spill(2), Register::RAX);
        }
        let spills = [Some(Register::RCX), Some(Register::RAX), None];
        self.place(Mark {
            spills: spills.map(|r| Some(r?.number() as u8)),
            measuring: true,
            ..self.mark(pc)
        });

        let code = &mut self.code;
        let byte_of = |base| MemoryOperand::with_base_index_scale_displ_size(base, Register::RAX, 1, -1, 1);
        let between =
            |code, a: Register, b: Register| Instruction::with2(code, a, b).expect("the operands fit");
        let mut ends = Vec::new();
        code.constant(Register::RAX, 0);
        let next = code.here();
        if let Some(bound) = bound {
            code.encode(&between(Code::Cmp_r64_rm64, Register::RAX, bound));
            ends.push(code.short_jump_if(Condition::ZERO));
        }
        code.add(Register::RAX, 1);
        code.with_memory(Code::Movzx_r32_rm8, Register::ECX, byte_of(text));
        if let Extent::Common { .. } = extent {
            code.with_memory(Code::Cmp_r8_rm8, Register::CL, byte_of(SECOND));
            ends.push(code.short_jump_if(Condition::NOT_ZERO));
        } else if let Extent::Sought { .. } = extent {
            code.encode(&between(Code::Cmp_r8_rm8, Register::CL, Register::SIL));
            ends.push(code.short_jump_if(Condition::ZERO));
        }
        if ends_at_zero {
            code.encode(&between(Code::Test_rm32_r32, Register::ECX, Register::ECX));
            let again = code.jump_if(Condition::NOT_ZERO);
            code.aim(again, next);
        } else {
            code.jump_to(next);
        }
        ends.into_iter().for_each(|end| code.land(end));
        if keeps_flags {
            code.encode(&between(Code::Mov_r64_rm64, Register::RCX, Register::RAX));
            code.load(Register::RAX, Slot::spill(2));
            code.flags_from_rax();
            code.encode(&between(Code::Mov_r64_rm64, Register::RAX, Register::RCX));
        }
    }
}
