//! What a debugger will want to see of a stretch, beyond what replaying it needs.

use std::ops::Range;

use racewit_format::{Addr, ThreadId};
use racewit_machine::{Memory, span};
use racewit_replay::observe::{Action, Hook, Text};
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::{View, unwind};

use super::follow::Needs;
use crate::witness::Claim;

/// Every thread has its stack, and this many their variables too.
const MOST_WITH_VARIABLES: usize = 16;
/// The raced bytes are kept if they are no more than a number or two.
const LARGEST_RACED: u64 = 16;
/// So many printable bytes in a row are text. An address has two zero bytes in every eight.
const SHORTEST_TEXT: u64 = 12;

/// The stacks and variables of all threads, with what those of the `cast` point to.
pub fn all_threads(replay: &Replay<'_>, cast: &[ThreadId], needs: &mut Needs) {
    let process = &replay.guest.process;
    let others = process.threads().map(|(id, _)| id).filter(|id| !cast.contains(id));
    let living = cast.iter().copied().filter(|id| process.thread(*id).is_some());
    for (rank, thread) in living.chain(others).enumerate() {
        let stack = unwind(&replay.space, &replay.guest, thread);
        needs.code.extend(stack.pcs());
        stack.pcs().into_iter().for_each(|pc| needs.footprint.read(&span(pc, 1)));
        if rank < MOST_WITH_VARIABLES {
            replay.space.read_variables(&stack, &View(&replay.guest, None), cast.contains(&thread));
        }
    }
    // A debugger finds the program's load address there.
    needs.footprint.read(&process.auxiliary);
    take_shown(replay, needs);
}

/// What it takes to check a marked thread's access, and to print the variable by its name.
pub fn mark(replay: &mut Replay<'_>, claim: &Claim, thread: ThreadId, needs: &mut Needs) {
    if let Claim::Result(result) = claim {
        result.is_shown(&replay.guest, Some(thread));
        return take_reads(replay, needs);
    }
    let Some((site, lookout)) = claim.access_of(thread) else { return };
    replay.as_thread(thread, |guest| {
        needs.footprint.read(&guest.machine.uses().code);
        lookout.access(guest, thread, site)
    });
    take_reads(replay, needs);
    if let Action::Hook(hook) = site.action
        && hook != Hook::Text(Text::Copy)
    {
        let accesses = hook.accesses(replay.guest.cpu(thread), replay.guest.memory());
        accesses.iter().filter(|access| access.reads).for_each(|access| needs.footprint.read(&access.range));
    }
    let (bytes, stack) = (&lookout.bytes, unwind(&replay.space, &replay.guest, thread));
    let view = View(&replay.guest, lookout.block.clone());
    replay.space.variable(bytes.start, bytes.end - bytes.start, &stack, &view);
    replay.space.read_variables(&stack, &view, true);
    take_shown(replay, needs);
    if bytes.end - bytes.start <= LARGEST_RACED {
        needs.footprint.keep(bytes);
    }
}

/// Takes in what checking the claim has read.
fn take_reads(replay: &Replay<'_>, needs: &mut Needs) {
    replay.guest.memory().take_notes().iter().for_each(|access| needs.footprint.read(&access.range));
}

/// Takes in what showing variables has read. A static variable also keeps the value that it began with, for a watchpoint to show.
fn take_shown(replay: &Replay<'_>, needs: &mut Needs) {
    let memory = replay.guest.memory();
    for access in memory.take_notes().into_iter().filter(|access| !holds_text(memory, &access.range)) {
        match replay.space.module_at(access.range.start) {
            Some(_) => needs.footprint.keep(&access.range),
            None => needs.footprint.read(&access.range),
        }
    }
}

/// A variable that was never set has whatever lay there before. Numbers and pointers seldom look like text.
pub fn holds_text(memory: &Memory, range: &Range<Addr>) -> bool {
    let around = range.start - (SHORTEST_TEXT - 1)..range.end + (SHORTEST_TEXT - 1);
    let bytes = memory
        .slice(around.start, around.end - around.start)
        .or(memory.slice(range.start, range.end - range.start));
    let is_text =
        |window: &[u8]| window.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    bytes.is_ok_and(|bytes| bytes.windows(SHORTEST_TEXT as usize).any(is_text))
}
