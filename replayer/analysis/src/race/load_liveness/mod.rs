//! Whether the bytes that a load reads are ever used. Compilers load early and load wide: they turn
//! `if (locked) r = g;` into a load and a `cmov`, test one field by loading its neighbours too, and
//! vectorise a loop over one field by loading whole elements and shuffling.
//!
//! The bits are followed through registers, one instruction at a time. They are used once they are
//! stored, branched on or made part of an address, and when in doubt.

mod flow;
mod taint;

use std::ops::Range;

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic};
use racewit_format::{Addr, ThreadId};
use racewit_guest::{Guest, Stop};
use racewit_symbols::{AddressSpace, Origin};

use flow::Flow;
use taint::Taint;

/// A value that is loaded before a loop stays in its register for as long as the loop runs.
const MOST_STEPS: usize = 50_000;

struct Used;

pub fn is_used(guest: &mut Guest, space: &AddressSpace, thread: ThreadId, raced: &Range<Addr>) -> bool {
    guest.switch_to(thread);
    follow(guest, space, thread, raced).is_err()
}

fn follow(
    guest: &mut Guest,
    space: &AddressSpace,
    thread: ThreadId,
    raced: &Range<Addr>,
) -> Result<(), Used> {
    let mut taint = Taint::of_memory(raced);
    let mut factory = InstructionInfoFactory::new();
    // No optimiser emits a load that is dead on every path. If nothing selects among the bits and no
    // branch passes their use by, the source asked for them, as it does with `volatile`.
    let mut speculative = false;
    let mut depth = 0_u32;
    for step in 0..MOST_STEPS {
        let instruction = guest.machine.instruction();
        if instruction.mnemonic() == Mnemonic::Syscall {
            return if speculative && !taint.outlives_system_call() { Ok(()) } else { Err(Used) };
        }
        let flow = Flow::new(&instruction, factory.info(&instruction), guest.machine.cpu());
        if flow.is_fed(&mut taint) {
            let saves = flow.saves_register(space.origin(Addr(instruction.ip())) == Origin::User);
            speculative |= if step == 0 { !flow.copies_all(raced) } else { depth == 0 && !saves };
            flow.carry(&mut guest.machine, &mut taint, saves)?;
        } else {
            flow.overwrite(&mut taint);
        }
        if step == 0 {
            taint.memory.clear();
        }
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => speculative |= depth == 0,
            FlowControl::Call | FlowControl::IndirectCall => (depth, taint.flags) = (depth + 1, false),
            FlowControl::Return if depth == 0 && !speculative => return Err(Used),
            FlowControl::Return => {
                taint.leave_function(guest.machine.cpu().stack_pointer(), depth == 0);
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
        if taint.is_empty() {
            return if speculative { Ok(()) } else { Err(Used) };
        }
        if !matches!(guest.step(thread), Ok(Stop::Paused | Stop::Yielded))
            || !guest.process.is_runnable(thread)
        {
            break;
        }
    }
    Err(Used)
}
