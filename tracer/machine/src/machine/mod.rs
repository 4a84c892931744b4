//! The dispatcher: finds or makes translations, and deals with the exits that concern only them.

mod emulate;
mod instruments;
mod uses;

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, RflagsBits};
use racewit_format::Addr;
use rustc_hash::FxHashMap;

pub use uses::{RegisterSet, Uses};

use crate::Error;
use crate::arena::{Arena, LOG_SLICE, Table};
use crate::cache::{Cache, Entry, ExitKind, FAULTED, MISSED_JUMP, MISSED_RETURN};
use crate::cpu::{Cpu, Reg};
use crate::effects::{self, Effects, Operand};
use crate::fault::{self, Fault, SEGV_ACCERR, SEGV_MAPERR};
use crate::memory::{Memory, Obstacle, Sharing, span, whole_pages};
use crate::translate::{Instruments, Rel32, STATUS_FLAGS, Translator, Trap, dead_flags, decode_one};
use crate::vector_accesses::{self, VectorRegisters};

/// Why the guest stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Nothing happened: the budget is used up, the log wants reading, or a step is done.
    Paused,
    /// The next instruction has a probe.
    Probe,
    /// `pc` is past the instruction.
    Trap(Trap),
    /// The next instruction faults.
    Fault(Fault),
    /// The next instruction accesses this address, in memory that another process shares.
    Shared(Addr),
}

/// What the dispatcher does after an exit from translated code.
enum Next {
    Stop(Exit),
    Continue,
    Link(Rel32),
    Missed(Table),
    /// The next instruction must run by itself: it writes a page of code, or its call cannot be measured.
    Step,
}

pub struct Machine {
    pub memory: Memory,
    arena: Arena,
    cache: Cache,
    instruments: Instruments,
    /// The most transfers that run between two readings of the access log.
    slice: u64,
    info: InstructionInfoFactory,
    decoded: FxHashMap<Addr, (Instruction, Option<Operand>)>,
}

impl Machine {
    /// # Panics
    /// If the process has a machine already.
    pub fn new() -> Result<Machine, Error> {
        let mut arena = Arena::new()?;
        fault::install();
        Ok(Machine {
            memory: Memory::new(),
            cache: Cache::new(&mut arena),
            arena,
            instruments: Instruments::default(),
            slice: LOG_SLICE,
            info: InstructionInfoFactory::new(),
            decoded: FxHashMap::default(),
        })
    }

    /// The live thread's registers. Its x87 and AVX-512 state needs [`Machine::save_cpu`].
    #[inline]
    pub fn cpu(&self) -> &Cpu {
        &self.arena.context().cpu
    }

    #[inline]
    pub fn cpu_mut(&mut self) -> &mut Cpu {
        &mut self.arena.context_mut().cpu
    }

    pub fn save_cpu(&self) -> Cpu {
        self.arena.save_cpu()
    }

    pub fn load_cpu(&mut self, cpu: &Cpu) {
        self.arena.load_cpu(cpu);
    }

    /// The live thread's next instruction.
    pub fn instruction(&mut self) -> Instruction {
        self.decode().0
    }

    fn decode(&mut self) -> &(Instruction, Option<Operand>) {
        self.drop_stale();
        let pc = self.cpu().pc;
        self.decoded.entry(pc).or_insert_with(|| {
            let (instruction, _) = decode_one(&self.memory, pc);
            (instruction, effects::operand(&instruction, self.info.info(&instruction)))
        })
    }

    /// What the live thread's next instruction does to memory.
    pub fn effects(&mut self) -> Effects {
        let &(instruction, operand) = self.decode();
        let mut effects = effects::effects(&instruction, operand, self.cpu());
        if vector_accesses::is_masked(&instruction) {
            let registers =
                VectorRegisters { cpu: &self.arena.context().cpu, wide_state: self.arena.get_wide_state() };
            effects.accesses = registers.list_accesses(&instruction, self.info.info(&instruction));
        }
        if let (Mnemonic::Cmpxchg, Some(access)) = (instruction.mnemonic(), effects.accesses.first()) {
            let size = access.range.end - access.range.start;
            let expected = &self.cpu()[Reg::Rax].to_le_bytes()[..size as usize];
            effects.fails = self.memory.slice(access.range.start, size).is_ok_and(|found| found != expected);
        }
        effects
    }

    /// Clears the status flags that are dead, which counting or a shadow check may have left in any state.
    pub fn settle_flags(&mut self) {
        use RflagsBits as Iced;
        let dead = dead_flags(&self.memory, self.cpu().pc, STATUS_FLAGS, |_| ());
        for (flag, bit) in
            [(Iced::CF, 0), (Iced::PF, 2), (Iced::AF, 4), (Iced::ZF, 6), (Iced::SF, 7), (Iced::OF, 11)]
        {
            if dead & flag != 0 {
                self.cpu_mut().flags &= !(1 << bit);
            }
        }
    }

    /// Runs the live thread for at most `budget` counted transfers, which must not be 0.
    #[inline(always)]
    pub fn run(&mut self, budget: u64) -> Exit {
        let budget = if self.instruments.observe.accesses { budget.min(self.slice) } else { budget };
        let limit = self.cpu().count.saturating_add(budget);
        let mut link = None;
        while self.cpu().count < limit {
            let code = self.find_code(link.take());
            match self.execute(code, limit - self.cpu().count) {
                Next::Stop(exit) => return exit,
                Next::Continue => {}
                Next::Link(jump) => link = Some(jump),
                Next::Missed(table) => self.add_pad(table),
                Next::Step => match self.step() {
                    Exit::Paused => {}
                    exit => return exit,
                },
            }
        }
        Exit::Paused
    }

    /// Where the live thread goes on. `link` is a jump that has led it here.
    #[inline]
    fn find_code(&mut self, mut link: Option<Rel32>) -> u32 {
        self.drop_stale();
        if self.cache.is_full() {
            (self.cache, link) = (Cache::new(&mut self.arena), None);
        }
        let pc = self.cpu().pc;
        let entry = self.cache.entry(pc).unwrap_or_else(|| self.translate(pc));
        if let Some(jump) = link {
            self.cache.note_link(entry, jump, pc);
            self.arena.write_code(jump.0, &jump.bytes_for(entry.code));
        }
        let reported = self.cpu().probed == Some(self.cpu().position());
        if reported { entry.after_probe() } else { entry.code }
    }

    /// Runs one instruction, ignoring any probe on it.
    pub fn step(&mut self) -> Exit {
        loop {
            self.drop_stale();
            let (size, pc) = (self.cache.size(), self.cpu().pc);
            let (code, translation) = self.translator().single(pc);
            self.arena.context_mut().wide_in_use |= translation.wide;
            self.arena.write_code(code.origin, &code.code);
            let next = self.execute(code.origin, 1);
            self.cache.shrink(size);
            match next {
                Next::Stop(exit) => return exit,
                Next::Step => {}
                _ => return Exit::Paused,
            }
        }
    }

    /// Runs one instruction on this process's view of the shared memory in `ranges`.
    pub fn step_shared(&mut self, ranges: &[Range<Addr>]) -> Exit {
        ranges.iter().for_each(|range| self.memory.expose(&whole_pages(range)));
        let exit = self.step();
        ranges.iter().for_each(|range| self.memory.apply_protection(&whole_pages(range)));
        exit
    }

    fn translator(&mut self) -> Translator<'_> {
        Translator::new(&self.arena, &self.memory, &mut self.cache, &mut self.instruments, &mut self.info)
    }

    #[cold]
    fn translate(&mut self, pc: Addr) -> Entry {
        let (code, translation) = self.translator().region(pc);
        self.cache.place(&mut self.arena, &code);
        self.arena.context_mut().wide_in_use |= translation.wide;
        let pages = translation.pages.iter().filter(|page| **page < crate::WINDOW.end);
        pages.for_each(|&page| self.memory.note_code(page));
        self.cache.add_region(translation);
        self.cache.entry(pc).expect("a region starts where it was asked to")
    }

    fn add_pad(&mut self, table: Table) {
        let target = self.cpu().pc;
        let landing = (table == Table::Returns).then(|| self.cache.take_landing(target)).flatten();
        let pad = landing.unwrap_or_else(|| {
            let (code, translation) = self.translator().lone_pad(table, target);
            self.cache.place(&mut self.arena, &code);
            translation.pads[0].1
        });
        Cache::chain(&mut self.arena, table, target, pad);
    }

    #[inline]
    fn drop_stale(&mut self) {
        while let Some(pages) = self.memory.stale.pop() {
            self.cache.invalidate_pages(&mut self.arena, pages);
            self.decoded.clear();
        }
    }

    #[inline(always)]
    fn execute(&mut self, code: u32, budget: u64) -> Next {
        self.arena.context_mut().budget = budget;
        self.arena.enter(self.arena.base() + u64::from(code));
        self.after_exit(budget)
    }

    #[inline]
    fn after_exit(&mut self, budget: u64) -> Next {
        let mut obstacle = None;
        while self.arena.context().exit == FAULTED {
            const WRITE: u64 = 2;
            let context = self.arena.context();
            let (raw, host_pc) = (context.fault, context.host_pc);
            let refused_write =
                raw.signal == libc::SIGSEGV && raw.code == SEGV_ACCERR && raw.error & WRITE != 0;
            obstacle = refused_write.then(|| self.memory.allow_write(Addr(raw.address))).flatten();
            match obstacle {
                Some(Obstacle::UndoLog) => self.arena.enter(host_pc),
                _ => break,
            }
        }
        let context = self.arena.context_mut();
        context.cpu.count += budget - context.budget;
        match context.exit {
            FAULTED => {
                self.recover();
                if self.instruments.cannot_measure || matches!(obstacle, Some(Obstacle::Code)) {
                    Next::Step
                } else {
                    Next::Stop(self.describe_fault())
                }
            }
            exit @ (MISSED_JUMP | MISSED_RETURN) => {
                (context.cpu.pc, context.cpu.count) = (Addr(context.target), context.cpu.count + 1);
                Next::Missed(if exit == MISSED_JUMP { Table::Jumps } else { Table::Returns })
            }
            number => {
                let site = self.cache.exit(number);
                context.cpu.pc = site.pc;
                match site.kind {
                    ExitKind::Link(jump) => Next::Link(jump),
                    ExitKind::OutOfBudget => Next::Stop(Exit::Paused),
                    ExitKind::Probe => {
                        context.cpu.probed = Some(context.cpu.position());
                        Next::Stop(Exit::Probe)
                    }
                    ExitKind::Trap(trap, length) => {
                        context.cpu.pc = site.pc + length.into();
                        Next::Stop(Exit::Trap(trap))
                    }
                    ExitKind::Emulate => {
                        self.emulate().map_or_else(|f| Next::Stop(Exit::Fault(f)), |()| Next::Continue)
                    }
                    ExitKind::QuietJump(register) => {
                        let target = Addr(context.cpu.general[usize::from(register)]);
                        (context.cpu.pc, context.cpu.count) = (target, context.cpu.count + 1);
                        self.silence(target);
                        Next::Continue
                    }
                }
            }
        }
    }

    /// Makes the registers those of the guest before the faulting instruction.
    fn recover(&mut self) {
        let base = self.arena.base();
        let context = self.arena.context_mut();
        let mark = self.cache.mark_at((context.host_pc - base) as u32);
        for (register, value) in mark.spills.into_iter().zip(context.spills) {
            if let Some(register) = register {
                context.cpu.general[usize::from(register)] = value;
            }
        }
        context.cpu[Reg::Rsp] -= if mark.popped { 8 } else { 0 };
        context.log_cursor += 8 * u64::from(mark.logged);
        context.cpu.pc = mark.pc;
        self.instruments.cannot_measure = mark.measuring;
        // The instruction has passed its probe, if it has one.
        context.cpu.probed = Some(context.cpu.position());
    }

    fn describe_fault(&self) -> Exit {
        const PRESENT: u64 = 1;
        let raw = self.arena.context().fault;
        let (address, error) = (Addr(raw.address), raw.error & !PRESENT);
        if raw.signal != libc::SIGSEGV || !matches!(raw.code, SEGV_MAPERR | SEGV_ACCERR) {
            let address = if raw.code == libc::SI_KERNEL { Addr::NULL } else { self.cpu().pc };
            return Exit::Fault(Fault { signal: raw.signal, code: raw.code, address, error: 0 });
        }
        match self.memory.region(address) {
            Some((_, region))
                if region.sharing == Sharing::Shared
                    && region.protection.readable()
                    && (region.protection.writable() || error & 2 == 0) =>
            {
                Exit::Shared(address)
            }
            _ => Exit::Fault(Fault { error, ..self.segmentation_fault(address) }),
        }
    }

    fn segmentation_fault(&self, address: Addr) -> Fault {
        let code = if self.memory.all(span(address, 1), |_| true) { SEGV_ACCERR } else { SEGV_MAPERR };
        Fault { signal: libc::SIGSEGV, code, address, error: 0 }
    }
}
