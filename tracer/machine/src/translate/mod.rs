//! Translates a region: a run of guest code with one way in at each of its starts, which goes on
//! through conditional branches and calls.

mod check;
mod decode;
mod emit;
mod log;
mod observe;
mod operands;
mod summary;
mod transfer;

use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, Instruction, InstructionInfoFactory, OpKind, Register,
};
use racewit_format::Addr;
use smallvec::SmallVec;

pub use decode::{COUNTER_FLAGS, Class, STATUS_FLAGS, Trap, dead_flags, decode_one};
pub use emit::{Emitter, Rel32, Slot};
pub use log::{LogEntry, LogSite};
pub use observe::{Instruments, Observe, Probe};
pub use summary::Extent;
pub use transfer::Pad;

use crate::arena::{Arena, Table};
use crate::cache::{Cache, Entry, ExitKind, Mark, Translation};
use crate::effects::{self, Operand};
use crate::memory::{Memory, PAGE};
use log::Segment;
use transfer::Stub;

/// Longer regions mostly translate code that never runs.
const MOST_INSTRUCTIONS: usize = 96;

struct Line<'a> {
    instruction: Instruction,
    bytes: &'a [u8],
    class: Class,
    /// Other code may jump here, so no register is borrowed at this point.
    start: bool,
    probe: Option<Probe>,
    /// Filled in only when the translation observes.
    operand: Option<Operand>,
    /// The general registers that the instruction uses, and those that it changes, as bit sets, when
    /// accesses are logged.
    uses: u16,
    changes: u16,
    /// It belongs to a silent function, so it is not observed.
    quiet: bool,
}

impl Line<'_> {
    fn pc(&self) -> Addr {
        Addr(self.instruction.ip())
    }

    fn next(&self) -> Addr {
        Addr(self.instruction.next_ip())
    }

    fn target(&self) -> Addr {
        Addr(self.instruction.near_branch_target())
    }
}

pub struct Translator<'a> {
    memory: &'a Memory,
    cache: &'a mut Cache,
    instruments: &'a mut Instruments,
    info: &'a mut InstructionInfoFactory,
    tables: [i32; 2],
    code: Emitter,
    /// Jumps to guest addresses, resolved once the whole region is known.
    jumps: Vec<(Rel32, Addr)>,
    /// Code that follows the region's main line.
    stubs: Vec<(Rel32, Stub)>,
    segment: Option<Segment>,
    result: Translation,
}

impl<'a> Translator<'a> {
    pub fn new(
        arena: &Arena,
        memory: &'a Memory,
        cache: &'a mut Cache,
        instruments: &'a mut Instruments,
        info: &'a mut InstructionInfoFactory,
    ) -> Translator<'a> {
        Translator {
            code: Emitter::new(cache.cursor()),
            memory,
            cache,
            instruments,
            info,
            tables: [Table::Jumps, Table::Returns].map(|table| arena.table_from_fs(table)),
            jumps: Vec::new(),
            stubs: Vec::new(),
            segment: None,
            result: Translation::default(),
        }
    }

    pub fn region(mut self, pc: Addr) -> (Emitter, Translation) {
        let lines = self.read(pc, MOST_INSTRUCTIONS);
        self.lines(&lines);
        self.finish(true)
    }

    /// One instruction, with no probe before it, after which the code exits.
    pub fn single(mut self, pc: Addr) -> (Emitter, Translation) {
        let mut lines = self.read(pc, 1);
        lines[0].probe = None;
        self.lines(&lines);
        self.finish(false)
    }

    fn read(&mut self, pc: Addr, limit: usize) -> Vec<Line<'a>> {
        let bytes = self.memory.fetch(pc, limit as u64 * decode::LONGEST_INSTRUCTION);
        let mut decoder = Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE);
        let mut lines: Vec<Line> = Vec::with_capacity(32);
        loop {
            let offset = decoder.position();
            let (instruction, class) = decode::next(&mut decoder);
            let bytes = &bytes[offset..decoder.position()];
            let quiet = self.instruments.observe.accesses && self.is_quiet(&instruction, class);
            let probe = self.instruments.probe_for(&instruction, quiet);
            // A call is translated once, so that its return has one landing to be predicted for.
            let start =
                lines.is_empty() || probe.is_some() || matches!(class, Class::Call | Class::IndirectCall);
            let mut line =
                Line { instruction, bytes, class, start, probe, operand: None, uses: 0, changes: 0, quiet };
            if self.instruments.observe.accesses || probe == Some(Probe::Watching) {
                let info = self.info.info(&instruction);
                (line.operand, line.uses) = (effects::operand(&instruction, info), operands::registers(info));
                line.changes = operands::changed_registers(info);
            }
            self.result.depend_on(&instruction);
            self.result.wide |= uses_wide_state(&instruction);
            let next = line.next();
            lines.push(line);
            if !class.falls_through() || lines.len() == limit || self.cache.entry(next).is_some() {
                self.result.extent = pc..next.max(pc + 1);
                break;
            }
        }
        let branches = lines.iter().filter(|line| matches!(line.class, Class::Branch | Class::Jump));
        for target in branches.map(Line::target).collect::<SmallVec<[Addr; 16]>>() {
            if let Ok(index) = lines.binary_search_by_key(&target, Line::pc) {
                lines[index].start = true;
            }
        }
        lines
    }

    fn lines(&mut self, lines: &[Line]) {
        for (index, line) in lines.iter().enumerate() {
            if line.start {
                self.close_segment();
                let code = self.code.here();
                if let Some(probe) = line.probe {
                    self.probe(line, probe);
                }
                self.result.entries.push((line.pc(), Entry::new(code, self.code.here())));
            }
            self.log(&lines[index..]);
            let mark = self.mark(line.pc());
            match line.class {
                Class::Plain | Class::Faults => self.plain(line, mark),
                Class::Trap(trap) => self.exit(line.pc(), ExitKind::Trap(trap, line.instruction.len() as u8)),
                Class::Emulated | Class::Invalid | Class::Truncated => {
                    self.exit(line.pc(), ExitKind::Emulate)
                }
                Class::IndirectJump if line.quiet && line.instruction.op0_kind() == OpKind::Register => {
                    self.exit(line.pc(), ExitKind::QuietJump(line.instruction.op0_register().number() as u8))
                }
                _ => self.transfer(line, mark),
            }
        }
        self.close_segment();
        if let Some(last) =
            lines.last().filter(|last| last.class.falls_through() || last.class == Class::Faults)
        {
            self.jump_to_guest(last.next());
        }
    }

    /// Starts the mark of a guest instruction. The faulting access is not counted as logged.
    fn mark(&self, pc: Addr) -> Mark {
        let mut mark = Mark { code: 0, pc, spills: [None; 3], logged: 0, popped: false, measuring: false };
        if let Some(segment) = &self.segment {
            mark.spills[..2]
                .copy_from_slice(&[segment.held, segment.scratch].map(|r| Some(r.number() as u8)));
            mark.logged = segment.completed;
        }
        mark
    }

    /// Says how to get the guest's state back after a fault in the code that follows.
    fn place(&mut self, mark: Mark) {
        self.cache.add_mark(Mark { code: self.code.here(), ..mark });
    }

    fn exit(&mut self, pc: Addr, kind: ExitKind) {
        self.cache.emit_exit(&mut self.code, pc, kind);
    }

    fn jump_to_guest(&mut self, target: Addr) {
        let jump = self.code.jump();
        self.jumps.push((jump, target));
    }

    fn finish(mut self, link: bool) -> (Emitter, Translation) {
        while let Some((jump, stub)) = self.stubs.pop() {
            self.code.aim(jump, self.code.here());
            self.stub(stub);
        }
        for (jump, target) in std::mem::take(&mut self.jumps) {
            let own = self.result.entries.binary_search_by_key(&target, |(pc, _)| *pc);
            match (own, self.cache.entry(target)) {
                (Ok(index), _) if link => self.code.aim(jump, self.result.entries[index].1.code),
                (_, Some(entry)) if link => {
                    self.code.aim(jump, entry.code);
                    self.cache.note_link(entry, jump, target);
                }
                _ => {
                    self.code.aim(jump, self.code.here());
                    self.exit(target, ExitKind::Link(jump));
                }
            }
        }
        (self.code, self.result)
    }
}

impl Translation {
    fn depend_on(&mut self, instruction: &Instruction) {
        let last = Addr(instruction.ip()) + (instruction.len() as u64).saturating_sub(1);
        for page in [Addr(instruction.ip()), last].map(|byte| byte.align_down(PAGE)) {
            if !self.pages.contains(&page) {
                self.pages.push(page);
            }
        }
    }
}

fn uses_wide_state(instruction: &Instruction) -> bool {
    let mask = |register: Register| register.is_k();
    instruction.encoding() == EncodingKind::EVEX
        || mask(instruction.op0_register())
        || mask(instruction.op1_register())
}
