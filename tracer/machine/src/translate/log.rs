//! The access log, which translated code fills without stopping.

use iced_x86::{Instruction, Register};
use racewit_format::Addr;

use super::operands::{bit, general};
use super::{Class, Emitter, Line, Slot, Translator};
use crate::effects::{self, Operand};
use crate::memory::{Sharing, WINDOW};

/// An instruction that writes to the log. A call is logged with a size of 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LogSite {
    pub pc: Addr,
    pub size: u16,
    pub reads: bool,
    pub writes: bool,
    /// The logged address is relative to the thread's FS base.
    pub thread_local: bool,
    /// It is the entry of a summarised function. The logged address is the one to return to, and the
    /// next three entries are the first two arguments and the [`super::Extent`] in bytes.
    pub summary: bool,
}

/// An address in the low 40 bits, and the index of a [`LogSite`] in the high 24.
#[derive(Clone, Copy)]
pub struct LogEntry(pub u64);

impl LogEntry {
    #[inline]
    pub fn site(self) -> usize {
        (self.0 >> 40) as usize
    }

    /// The address, with `base` added to what was logged.
    #[inline]
    pub fn address(self, base: u64) -> Addr {
        Addr(self.0.wrapping_add(base) & (WINDOW.end.0 - 1))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Cursor,
    /// A shadow check has overwritten the register.
    Nothing,
}

/// A run of instructions that leave two registers alone, which the log borrows meanwhile.
#[derive(Clone, Copy)]
pub struct Segment {
    pub held: Register,
    pub scratch: Register,
    holds: Holds,
    /// Entries written past the cursor, and how many of them are for instructions that have completed.
    written: u8,
    pub completed: u8,
}

impl Segment {
    fn store_cursor(&mut self, code: &mut Emitter) {
        if self.written > 0 {
            code.add(self.held, 8 * i32::from(self.written));
            code.store(Slot::LOG_CURSOR, self.held);
            (self.written, self.completed) = (0, 0);
        }
    }

    pub fn load(&mut self, code: &mut Emitter, holds: Holds) {
        self.store_cursor(code);
        if holds == Holds::Cursor {
            code.load(self.held, Slot::LOG_CURSOR);
        }
        self.holds = holds;
    }

    pub fn close(mut self, code: &mut Emitter) {
        self.store_cursor(code);
        code.load(self.held, Slot::spill(0));
        code.load(self.scratch, Slot::spill(1));
    }

    /// The offset from the cursor of one more entry.
    pub fn reserve(&mut self) -> i32 {
        self.written += 1;
        8 * i32::from(self.written - 1)
    }
}

/// Whether the line's translation leaves borrowed registers as they are.
fn keeps_segment(line: &Line) -> bool {
    let forward = line.instruction.is_jcc_short_or_near() && line.target() > line.pc();
    line.class == Class::Plain || forward
}

impl Translator<'_> {
    /// Says whether the instruction belongs to a silent function, and passes that on to those that
    /// can follow it without a call. The dispatcher does so for a jump through a register.
    pub(super) fn is_quiet(&mut self, instruction: &Instruction, class: Class) -> bool {
        let quiet = &mut self.instruments.quiet;
        if !quiet.contains(&Addr(instruction.ip())) {
            return false;
        }
        if matches!(class, Class::Plain | Class::Branch) {
            quiet.insert(Addr(instruction.next_ip()));
        }
        if matches!(class, Class::Jump | Class::Branch) {
            quiet.insert(Addr(instruction.near_branch_target()));
        }
        true
    }

    /// Logs the first of `lines`, and leaves open only a segment that it can run within.
    pub(super) fn log(&mut self, lines: &[Line]) {
        let (line, pc) = (&lines[0], lines[0].pc());
        if !self.instruments.observe.accesses {
            return;
        }
        if line.quiet {
            self.close_segment();
            if let Some(&extent) = self.instruments.summarised.get(&pc) {
                self.summary(pc, extent);
            }
            return;
        }
        if let Some(segment) = &mut self.segment {
            segment.completed = segment.written;
            if line.uses & (bit(segment.held) | bit(segment.scratch)) != 0 {
                self.close_segment();
            }
        }
        match self.site(line) {
            Some(site) if let Some(site_bits) = self.get_site_bits(site) => {
                self.emit_check(lines, site, site_bits)
            }
            Some(site) => self.entry(lines, site),
            None => {}
        }
        if matches!(line.class, Class::Call | Class::IndirectCall) {
            self.entry(lines, LogSite { pc, ..LogSite::default() });
        }
        if !keeps_segment(line) {
            self.close_segment();
        }
    }

    /// The line's access, if that is to be logged.
    pub(super) fn site(&self, line: &Line) -> Option<LogSite> {
        let Operand { size, reads, writes, .. } =
            line.operand.filter(|_| self.may_be_shared(&line.instruction))?;
        let thread_local = line.instruction.segment_prefix() == Register::FS;
        Some(LogSite { pc: line.pc(), size, reads, writes, thread_local, summary: false })
    }

    /// False for constants, for the thread's own control block, and for what a probe reports.
    fn may_be_shared(&self, instruction: &Instruction) -> bool {
        let address = instruction.memory_displacement64();
        if effects::synchronises(instruction) {
            false
        } else if instruction.segment_prefix() == Register::FS {
            instruction.memory_base() != Register::None || (address as i64) < 0
        } else if instruction.is_ip_rel_memory_operand() {
            let region = self.memory.region(Addr(address)).map(|(_, region)| region);
            region.is_none_or(|r| {
                r.protection.writable() || r.backing.is_none() || r.sharing != Sharing::Private
            })
        } else {
            true
        }
    }

    fn entry(&mut self, lines: &[Line], site: LogSite) {
        let mut segment = self.segment_with(lines, Holds::Cursor);
        self.write_entry(&mut segment, &lines[0].instruction, site);
        self.segment = Some(segment);
    }

    pub(super) fn write_entry(&mut self, segment: &mut Segment, instruction: &Instruction, site: LogSite) {
        let offset = segment.reserve();
        if site.size != 0 {
            self.effective_address(segment.scratch, instruction);
            self.code.store_at(segment.held, offset, segment.scratch);
        }
        self.write_site(segment, offset, site);
    }

    /// The fourth byte falls into the next entry, which is written later.
    pub(super) fn write_site(&mut self, segment: &Segment, offset: i32, site: LogSite) {
        self.code.store_u32_at(segment.held, offset + 5, self.instruments.number(site));
    }

    /// The open segment, or else one that borrows the two registers that stay unused longest.
    pub(super) fn segment_with(&mut self, lines: &[Line], holds: Holds) -> Segment {
        if let Some(mut segment) = self.segment {
            if segment.holds != holds {
                segment.load(&mut self.code, holds);
            }
            return segment;
        }
        // A shadow check may need RAX for the flags.
        let mut free = !(bit(Register::RSP) | bit(Register::RAX) | lines[0].uses);
        for line in lines[1..].iter().take_while(|line| !line.start) {
            if (free & !line.uses).count_ones() < 2 {
                break;
            }
            free &= !line.uses;
        }
        self.open_segment(free, holds)
    }

    pub(super) fn open_segment(&mut self, free: u16, holds: Holds) -> Segment {
        let held = general(free.ilog2() as usize);
        let scratch = general((free & !bit(held)).ilog2() as usize);
        self.code.store(Slot::spill(0), held);
        self.code.store(Slot::spill(1), scratch);
        let mut segment = Segment { held, scratch, holds, written: 0, completed: 0 };
        segment.load(&mut self.code, holds);
        segment
    }

    pub(super) fn close_segment(&mut self) {
        if let Some(segment) = self.segment.take() {
            segment.close(&mut self.code);
        }
    }
}
