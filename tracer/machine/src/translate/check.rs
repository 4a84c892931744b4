//! Accesses that check their shadow cell, and log only if it is not theirs. [`crate::shadow`] has the protocol.

use iced_x86::{Instruction, Register};
use smallvec::SmallVec;

use super::emit::{Condition, Rel32};
use super::log::{Holds, Segment};
use super::transfer::Stub;
use super::{Emitter, Line, LogSite, STATUS_FLAGS, Slot, Translator};

/// The code that logs an access whose check has failed.
pub struct Miss {
    segment: Segment,
    instruction: Instruction,
    site: LogSite,
    keeps_flags: bool,
    /// The jumps to it, other than the first.
    jumps: SmallVec<[Rel32; 4]>,
    resume: u32,
}

fn restore_flags(code: &mut Emitter) {
    code.flags_from_rax();
    code.load(Register::RAX, Slot::spill(2));
}

impl Translator<'_> {
    /// Returns the bits that `site` stores in its cell, if it is to be checked.
    pub(super) fn get_site_bits(&self, site: LogSite) -> Option<u64> {
        self.instruments
            .checked
            .get(&site)
            .copied()
            .filter(|_| site.size.is_power_of_two() && site.size <= 32)
    }

    /// `site` is that of the first of `lines`.
    pub(super) fn emit_check(&mut self, lines: &[Line], site: LogSite, site_bits: u64) {
        let (segment, instruction) = (self.segment_with(lines, Holds::Nothing), lines[0].instruction);
        let (cell, value) = (segment.scratch, segment.held);
        let size_log2 = site.size.min(8).ilog2() as usize;
        let cell_offsets = (0..i32::from(site.size)).step_by(8);
        let keeps_flags = !self.flags_are_dead(site.pc, STATUS_FLAGS);
        self.effective_address(cell, &instruction);
        let code = &mut self.code;
        if keeps_flags {
            code.store(Slot::spill(2), Register::RAX);
            code.flags_to_rax();
        }
        if site.thread_local {
            code.add_slot(cell, Slot::FS_BASE);
        }
        code.test_slot(cell, Slot::for_uncached_address_bits(size_log2));
        let first_jump = code.jump_if(Condition::NOT_ZERO);
        if size_log2 < 3 {
            code.shift_left(cell, 3 - size_log2 as u8);
        }
        code.add_slot(cell, Slot::for_plane(size_log2, site.writes));
        code.constant(value, site_bits);
        code.add_slot(value, Slot::CELL_VALUE);
        let compare_cell = |offset| {
            code.compare_u16_at(cell, offset, value);
            code.jump_if(Condition::NOT_ZERO)
        };
        let jumps = cell_offsets.clone().map(compare_cell).collect();
        cell_offsets.for_each(|offset| code.store_at(cell, offset, value));
        if keeps_flags {
            restore_flags(code);
        }
        let miss = Miss { segment, instruction, site, keeps_flags, jumps, resume: code.here() };
        self.stubs.push((first_jump, Stub::Miss(Box::new(miss))));
        self.segment = Some(segment);
    }

    pub(super) fn emit_miss(
        &mut self,
        Miss { mut segment, instruction, site, keeps_flags, jumps, resume }: Miss,
    ) {
        jumps.into_iter().for_each(|jump| self.code.aim(jump, self.code.here()));
        if keeps_flags {
            restore_flags(&mut self.code);
        }
        segment.load(&mut self.code, Holds::Cursor);
        self.write_entry(&mut segment, &instruction, site);
        segment.load(&mut self.code, Holds::Nothing);
        self.code.jump_to(resume);
    }
}
