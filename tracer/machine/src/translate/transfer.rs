//! Jumps, calls and returns, and the counting of them.
//!
//! An indirect transfer saves RCX, puts its target in the context and jumps through a table indexed
//! by the target's low 16 bits. It arrives at a *pad*, which checks that it is the one meant and
//! otherwise passes on to the next pad of the same slot, and finally to an exit.
//!
//! Calls are real calls and returns real returns, so that the processor predicts them: the pad of a
//! return address directly follows the call.

use iced_x86::{Code, Instruction, OpKind, Register};
use racewit_format::Addr;

use super::check::Miss;
use super::emit::{Condition, Rel32};
use super::log::Segment;
use super::{COUNTER_FLAGS, Class, Emitter, Line, Slot, Translator, dead_flags, operands};
use crate::arena::Table;
use crate::cache::{ExitKind, Mark, Translation};

const SAVED_RCX: Slot = Slot::spill(0);

#[derive(Clone, Copy)]
pub struct Pad {
    pub code: u32,
    /// The jump to the next pad.
    pub next: Rel32,
    /// The displacement of the jump taken on a match. Zeroing it retires the pad.
    pub switch: u32,
}

pub enum Stub {
    OutOfBudget(Addr),
    /// Closes the log segment on the taken side of a forward branch.
    Branch(Segment, Addr),
    Miss(Box<Miss>),
    Call {
        return_address: Addr,
        target: Addr,
        counted: bool,
    },
    IndirectCall {
        return_address: Addr,
    },
}

impl Translator<'_> {
    /// A pad that stands alone, and jumps on to the translation of `target`.
    pub fn lone_pad(mut self, table: Table, target: Addr) -> (Emitter, Translation) {
        let pad = self.check(table, target);
        self.count_with_rcx(target);
        self.result.pads.push((target, pad));
        self.finish(true)
    }

    pub(super) fn transfer(&mut self, line: &Line, mark: Mark) {
        let (instruction, return_address) = (&line.instruction, line.next());
        let backward = line.target() <= line.pc();
        match line.class {
            Class::Jump => self.go(line.target(), backward),
            Class::Branch if instruction.is_jcc_short_or_near() => {
                let condition = Condition(instruction.condition_code() as u8 - 1);
                if backward {
                    let skip = self.code.short_jump_if(condition.inverse());
                    self.go(line.target(), true);
                    self.code.land(skip);
                } else {
                    let jump = self.code.jump_if(condition);
                    match self.segment {
                        Some(segment) => self.stubs.push((jump, Stub::Branch(segment, line.target()))),
                        None => self.jumps.push((jump, line.target())),
                    }
                }
            }
            // `loop` and `jrcxz` have only a short form.
            Class::Branch => {
                let taken = self.code.short(&line.bytes[..instruction.len() - 1]);
                let skip = self.code.short_jump();
                self.code.land(taken);
                self.go(line.target(), backward);
                self.code.land(skip);
            }
            Class::Call => {
                self.place(mark);
                self.call(
                    Stub::Call { return_address, target: line.target(), counted: backward },
                    return_address,
                );
            }
            Class::IndirectCall => {
                let mark = self.load_target(instruction, mark);
                self.place(mark);
                self.call(Stub::IndirectCall { return_address }, return_address);
            }
            Class::IndirectJump => {
                self.load_target(instruction, mark);
                self.through_table(Table::Jumps);
            }
            _ => self.ret(instruction, mark),
        }
    }

    fn ret(&mut self, instruction: &Instruction, mark: Mark) {
        self.code.store(SAVED_RCX, Register::RCX);
        self.place(mark);
        self.code.bytes(&[0x59]); // pop rcx
        self.code.store(Slot::TARGET, Register::RCX);
        if instruction.code() == Code::Retnq_imm16 {
            self.code.add(Register::RSP, instruction.immediate16().into());
            return self.through_table(Table::Jumps);
        }
        self.place(Mark { popped: true, ..with_rcx_saved(mark) });
        self.through_table(Table::Returns);
    }

    fn load_target(&mut self, instruction: &Instruction, mark: Mark) -> Mark {
        let load = match instruction.op0_kind() {
            OpKind::Register => {
                Instruction::with2(Code::Mov_r64_rm64, Register::RCX, instruction.op0_register())
            }
            _ => Instruction::with2(Code::Mov_r64_rm64, Register::RCX, operands::memory_operand(instruction)),
        };
        self.code.store(SAVED_RCX, Register::RCX);
        self.rewritten(load.expect("the operands fit the opcode"), with_rcx_saved(mark));
        self.code.store(Slot::TARGET, Register::RCX);
        with_rcx_saved(mark)
    }

    fn through_table(&mut self, table: Table) {
        self.code.bytes(&[0x0f, 0xb7, 0xc9]); // movzx ecx, cx
        // jmp or push fs:[rcx * 8 + table]
        self.code.bytes(&[0x64, 0xff, if table == Table::Jumps { 0x24 } else { 0x34 }, 0xcd]);
        self.code.bytes(&self.tables[table as usize].to_le_bytes());
        if table == Table::Returns {
            self.code.bytes(&[0xc3]); // ret
        }
    }

    fn call(&mut self, stub: Stub, return_address: Addr) {
        let call = self.code.call();
        self.stubs.push((call, stub));
        let pad = self.check(Table::Returns, return_address);
        self.result.pads.push((return_address, pad));
        if self.flags_are_dead(return_address, COUNTER_FLAGS) {
            self.code.load(Register::RCX, SAVED_RCX);
            self.code.decrement(Slot::BUDGET);
            let stop = self.code.jump_if(Condition::ZERO);
            self.stubs.push((stop, Stub::OutOfBudget(return_address)));
        } else {
            let stop = self.decrement_with_rcx();
            let go_on = self.code.short_jump();
            self.stop_with_rcx(stop, return_address);
            self.code.land(go_on);
        }
    }

    fn check(&mut self, table: Table, target: Addr) -> Pad {
        let code = self.code.here();
        self.code.load(Register::RCX, Slot::TARGET);
        match i32::try_from(target.0) {
            Ok(low) => self.code.add(Register::RCX, -low),
            // lea rcx, [rcx + rax]
            Err(_) => {
                self.code.with_constant(target.0.wrapping_neg(), |code| code.bytes(&[0x48, 0x8d, 0x0c, 0x01]))
            }
        }
        let matched = self.code.jump_if_rcx_zero();
        let next = self.code.jump();
        self.code.aim(next, self.cache.miss(table));
        self.code.land(matched);
        if table == Table::Returns {
            // The return has just left a host address there.
            self.code.store_on_stack(-8, target.0);
        }
        Pad { code, next, switch: matched.0 }
    }

    pub(super) fn flags_are_dead(&mut self, pc: Addr, flags: u32) -> bool {
        dead_flags(self.memory, pc, flags, |read| self.result.depend_on(read)) == flags
    }

    fn go(&mut self, target: Addr, counted: bool) {
        if !counted {
            self.jump_to_guest(target);
        } else if self.flags_are_dead(target, COUNTER_FLAGS) {
            self.code.decrement(Slot::BUDGET);
            let jump = self.code.jump_if(Condition::NOT_ZERO);
            self.jumps.push((jump, target));
            let stop = self.code.jump();
            self.stubs.push((stop, Stub::OutOfBudget(target)));
        } else {
            self.code.store(SAVED_RCX, Register::RCX);
            self.count_with_rcx(target);
        }
    }

    /// Counts without touching the flags, and jumps. RCX is saved.
    fn count_with_rcx(&mut self, target: Addr) {
        let stop = self.decrement_with_rcx();
        self.jump_to_guest(target);
        self.stop_with_rcx(stop, target);
    }

    fn decrement_with_rcx(&mut self) -> super::emit::Rel8 {
        self.code.load(Register::RCX, Slot::BUDGET);
        self.code.add(Register::RCX, -1);
        self.code.store(Slot::BUDGET, Register::RCX);
        let stop = self.code.jump_if_rcx_zero();
        self.code.load(Register::RCX, SAVED_RCX);
        stop
    }

    fn stop_with_rcx(&mut self, stop: super::emit::Rel8, target: Addr) {
        self.code.land(stop);
        self.code.load(Register::RCX, SAVED_RCX);
        self.exit(target, ExitKind::OutOfBudget);
    }

    pub(super) fn stub(&mut self, stub: Stub) {
        match stub {
            Stub::OutOfBudget(target) => self.exit(target, ExitKind::OutOfBudget),
            Stub::Branch(segment, target) => {
                segment.close(&mut self.code);
                self.jump_to_guest(target);
            }
            Stub::Miss(miss) => self.emit_miss(*miss),
            Stub::Call { return_address, target, counted } => {
                self.code.store_on_stack(0, return_address.0);
                self.go(target, counted);
            }
            Stub::IndirectCall { return_address } => {
                self.code.store_on_stack(0, return_address.0);
                self.through_table(Table::Jumps);
            }
        }
    }
}

fn with_rcx_saved(mark: Mark) -> Mark {
    Mark { spills: [Some(Register::RCX.number() as u8), None, None], ..mark }
}
