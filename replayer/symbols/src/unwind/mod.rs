//! Walks a thread's stack, keeping the registers that locate each frame's variables.

mod cfi;

use racewit_format::Addr;

pub(crate) use cfi::CallFrames;

use crate::{AddressSpace, Memory};

const MAX_FRAMES: usize = 128;
/// A frame pointer further than this above the stack pointer is some other value in `rbp`.
const MAX_FRAME_SIZE: u64 = 8 << 20;

/// DWARF's numbers for the registers that matter here.
pub(crate) const RBP: usize = 6;
pub(crate) const RSP: usize = 7;
const RETURN_ADDRESS: usize = 16;
const CALLEE_SAVED: [usize; 6] = [3, RBP, 12, 13, 14, 15];
/// The place in [`Registers::general`] of each DWARF register.
pub(crate) const FROM_DWARF: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    /// rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, then r8 to r15.
    pub general: [u64; 16],
    pub pc: Addr,
    pub fs_base: u64,
}

/// The values that are still known in a frame, by DWARF number. The last is the program counter.
type Values = [Option<u64>; 17];

#[derive(Clone, Debug, Default)]
pub struct Stack {
    pub(crate) frames: Vec<StackFrame>,
}

#[derive(Clone, Debug)]
pub(crate) struct StackFrame {
    /// An address within the instruction that the frame is executing.
    pub pc: Addr,
    pub cfa: Option<u64>,
    pub registers: Values,
}

impl Stack {
    /// The address to look up for each frame, innermost first: for a caller, its return address less one.
    pub fn pcs(&self) -> Vec<Addr> {
        self.frames.iter().map(|frame| frame.pc).collect()
    }

    /// Where the frames' return addresses lie.
    pub fn return_places(&self) -> impl Iterator<Item = Addr> {
        self.frames.iter().filter_map(|frame| Some(Addr(frame.cfa?.checked_sub(8)?)))
    }
}

/// What unwinding one frame reveals.
struct Caller {
    cfa: u64,
    registers: Values,
    /// A signal stopped it, so its program counter is not a return address.
    interrupted: bool,
}

impl AddressSpace {
    pub fn unwind(&self, registers: &Registers, memory: &dyn Memory) -> Stack {
        let mut values = [Some(registers.pc.0); 17];
        for (value, index) in values.iter_mut().zip(FROM_DWARF) {
            *value = Some(registers.general[index]);
        }
        let mut frames = Vec::with_capacity(8);
        let mut frame = StackFrame { pc: registers.pc, cfa: None, registers: values };
        loop {
            let caller = self.caller(&frame, frames.is_empty(), memory);
            let stack_pointer = frame.registers[RSP];
            frames.push(StackFrame { cfa: caller.as_ref().map(|caller| caller.cfa), ..frame });
            let Some(Caller { registers, interrupted, .. }) = caller else { break };
            let Some(resumes_at) = registers[RETURN_ADDRESS].filter(|&address| address != 0) else { break };
            // Only a signal can change stacks; otherwise a caller's frame lies higher.
            if frames.len() == MAX_FRAMES || !interrupted && registers[RSP] <= stack_pointer {
                break;
            }
            frame = StackFrame { pc: Addr(resumes_at) - u64::from(!interrupted), cfa: None, registers };
        }
        Stack { frames }
    }

    fn caller(&self, frame: &StackFrame, innermost: bool, memory: &dyn Memory) -> Option<Caller> {
        let located = self.locate(frame.pc);
        if let Some(row) = located.and_then(|(module, pc)| module.call_frames()?.row(module, pc)) {
            return row.apply(&frame.registers, memory);
        }
        let at_entry = match located {
            Some((module, pc)) => {
                module.ownership.is_stub(pc)
                    || module.symbols().function_at(pc).is_some_and(|each| each.address == pc)
            }
            // A call through a wild pointer.
            None => memory.integer(frame.pc.0, 1).is_none(),
        };
        if innermost && at_entry {
            return before_prologue(&frame.registers, memory);
        }
        by_frame_pointer(&frame.registers, memory)
    }
}

fn before_prologue(callee: &Values, memory: &dyn Memory) -> Option<Caller> {
    let cfa = callee[RSP]?.checked_add(8)?;
    let mut registers = *callee;
    registers[RSP] = Some(cfa);
    registers[RETURN_ADDRESS] = memory.integer(cfa - 8, 8);
    Some(Caller { cfa, registers, interrupted: false })
}

fn by_frame_pointer(callee: &Values, memory: &dyn Memory) -> Option<Caller> {
    let base = callee[RBP].filter(|base| base % 8 == 0)?;
    let cfa = base
        .checked_add(16)
        .filter(|_| callee[RSP].is_some_and(|top| base.wrapping_sub(top) < MAX_FRAME_SIZE))?;
    let mut registers = Values::default();
    registers[RBP] = memory.integer(base, 8);
    registers[RSP] = Some(cfa);
    registers[RETURN_ADDRESS] = memory.integer(base + 8, 8);
    Some(Caller { cfa, registers, interrupted: false })
}
