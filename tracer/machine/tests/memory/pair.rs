//! A machine and its twin, taken through the same steps.

use std::ops::Range;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use racewit_format::Addr;
use racewit_machine::{
    Backing, Cpu, Exit, Machine, OuterLog, PAGE, Protection, Reg, Region, Sharing, Trap, span,
};

use crate::steps::{PAGES, Step, Writer, routine};
use crate::twin::Twin;

const BASE: Addr = Addr(0x100_0000);
const CODE: Addr = Addr(0x10_0000);
const SCATTERED: Addr = Addr(0x200_0000);
const SCATTERED_PAGES: u64 = 130;

/// `mov [rdi], rax`, `mov rax, [rdi]` and `rep stosb`, each followed by `syscall`.
const PROGRAM: &[u8] = b"\x48\x89\x07\x0f\x05\x48\x8b\x07\x0f\x05\xf3\xaa\x0f\x05";
const STORE: Addr = CODE;
const LOAD: Addr = Addr(CODE.0 + 5);
const FILL: Addr = Addr(CODE.0 + 10);

pub struct Pair {
    machine: Machine,
    twin: Twin,
    checkpoint: Option<Twin>,
    /// An access that the guest may not make can succeed.
    loose: bool,
    /// The outer checkpoint, while there is an inner one.
    outer: Option<(OuterLog, Option<Twin>)>,
}

fn addresses(pages: &Range<u64>) -> Range<Addr> {
    BASE + pages.start * PAGE..BASE + pages.end * PAGE
}

fn private(protection: Protection, backing: Option<Backing>) -> Region {
    Region::new(protection, Sharing::Private, backing)
}

impl Pair {
    pub fn new() -> Pair {
        let mut machine = Machine::new().unwrap();
        let program =
            Backing { file: racewit_format::FileId(0), contents: Bytes::from_static(PROGRAM), base: CODE };
        machine.memory.map(span(CODE, PAGE), private(Protection(5), Some(program)));
        machine.memory.map(span(SCATTERED, SCATTERED_PAGES * PAGE), private(Protection::DATA, None));
        Pair { machine, twin: Twin::default(), checkpoint: None, loose: false, outer: None }
    }

    /// Runs the guest from `pc`, and gives its RAX unless it faults.
    fn run(&mut self, pc: Addr, at: u64, rax: u64, rcx: u64) -> Option<u64> {
        let mut cpu = Cpu::default();
        (cpu.pc, cpu[Reg::Rdi], cpu[Reg::Rax], cpu[Reg::Rcx]) = (pc, BASE.0 + at, rax, rcx);
        self.machine.load_cpu(&cpu);
        match self.machine.run(1000) {
            Exit::Trap(Trap::Syscall) => Some(self.machine.cpu()[Reg::Rax]),
            Exit::Fault(fault) if fault.signal == libc::SIGSEGV && self.machine.cpu().pc == pc => None,
            exit => panic!("unexpected {exit:?}"),
        }
    }

    pub fn take(&mut self, step: &Step) -> TestCaseResult {
        let (memory, twin) = (&mut self.machine.memory, &mut self.twin);
        match *step {
            Step::Map { ref pages, protection, file } => {
                let contents: Bytes = (0..file.unwrap_or(0)).map(|offset| (offset % 251) as u8).collect();
                twin.map(pages.clone(), protection, contents.get(PAGE as usize..).unwrap_or_default());
                let backing = file.map(|_| Backing {
                    file: racewit_format::FileId(0),
                    contents,
                    base: addresses(pages).start - PAGE,
                });
                memory.map(addresses(pages), private(protection, backing));
            }
            Step::Unmap(ref pages) => {
                twin.0.retain(|number, _| !pages.contains(number));
                memory.unmap(addresses(pages));
            }
            Step::Protect(ref pages, protection) => {
                twin.each(pages.clone(), |page| page.protection = protection);
                memory.update(addresses(pages), |region| region.protection = protection);
            }
            Step::Discard(ref pages) => {
                twin.each(pages.clone(), |page| page.bytes = page.initial.clone());
                memory.discard(addresses(pages));
            }
            Step::Relocate { ref from, to } => self.relocate(from.clone(), to),
            Step::Write { by: Writer::Guest, at, .. }
                if self.loose && !twin.allows(at, 8, Protection::writable) => {}
            Step::Load(at) if self.loose && !twin.allows(at, 8, Protection::readable) => {}
            Step::Write { by, at, value } => self.write(by, at, routine(value))?,
            // How far a string instruction gets before a fault is up to the processor.
            Step::Fill { at, length, value } if twin.allows(at, length, Protection::writable) => {
                twin.write(at, &vec![value; length as usize]);
                prop_assert!(self.run(FILL, at, value.into(), length).is_some());
            }
            Step::Fill { .. } => {}
            Step::Load(at) => {
                let expected = twin.allows(at, 8, Protection::readable).then(|| twin.word(at));
                prop_assert_eq!(self.run(LOAD, at, 0, 0).map(u64::to_le_bytes), expected);
            }
            Step::Call(page) => {
                let at = page * PAGE;
                let word = twin.allows(at, 8, Protection::executable).then(|| twin.word(at));
                if word.is_none_or(|word| word == routine(word[1])) {
                    prop_assert_eq!(self.run(BASE + at, 0, 0, 0), word.map(|word| word[1].into()));
                }
            }
            Step::Scatter => {
                (0..SCATTERED_PAGES).for_each(|page| memory.put(SCATTERED + page * PAGE, &0_u8).unwrap())
            }
            Step::Checkpoint | Step::ExpectRepeats | Step::Commit if self.outer.is_some() => {}
            Step::Nest => match self.outer.take() {
                None => self.outer = Some((memory.nest(), self.checkpoint.replace(twin.clone()))),
                Some((log, checkpoint)) => {
                    *twin = std::mem::replace(&mut self.checkpoint, checkpoint).unwrap();
                    memory.rollback();
                    memory.unnest(log);
                }
            },
            Step::Checkpoint => {
                (self.checkpoint, self.loose) = (Some(twin.clone()), false);
                memory.checkpoint();
            }
            Step::ExpectRepeats => {
                self.loose = true;
                memory.expect_repeats();
            }
            Step::Rollback => {
                self.checkpoint.iter().for_each(|checkpoint| twin.clone_from(checkpoint));
                memory.rollback();
            }
            Step::Commit => {
                (self.checkpoint, self.loose) = (None, false);
                memory.commit();
            }
        }
        self.compare()
    }

    fn relocate(&mut self, from: Range<u64>, to: u64) {
        let target = to..to + (from.end - from.start);
        let apart = target.end <= from.start || from.end <= target.start;
        if apart && target.end <= PAGES && from.clone().all(|number| self.twin.0.contains_key(&number)) {
            self.machine.memory.unmap(addresses(&target));
            self.machine.memory.relocate(addresses(&from), addresses(&target).start);
            for (old, new) in from.zip(target) {
                let page = self.twin.0.remove(&old).unwrap();
                self.twin.0.insert(new, page);
            }
        }
    }

    fn write(&mut self, by: Writer, at: u64, bytes: [u8; 8]) -> TestCaseResult {
        let allows = |test: fn(Protection) -> bool| self.twin.allows(at, 8, test);
        let (mapped, readable, writable) =
            (allows(|_| true), allows(Protection::readable), allows(Protection::writable));
        let (written, expected) = match by {
            Writer::Guest => (self.run(STORE, at, u64::from_le_bytes(bytes), 0).is_some(), writable),
            Writer::Put => (self.machine.memory.put(BASE + at, &bytes).is_ok(), writable),
            Writer::Overwrite => {
                // It may refuse memory that has never been accessible.
                let written = self.machine.memory.overwrite(BASE + at, &bytes).is_ok();
                (written, readable || mapped && written)
            }
        };
        prop_assert_eq!(written, expected);
        if written {
            self.twin.write(at, &bytes);
        }
        Ok(())
    }

    fn compare(&self) -> TestCaseResult {
        let memory = &self.machine.memory;
        for number in 0..PAGES {
            let (address, page) = (BASE + number * PAGE, self.twin.0.get(&number));
            let protection = memory.region(address).map(|(_, region)| region.protection);
            prop_assert_eq!(protection, page.map(|page| page.protection), "page {}", number);
            let expected = page.filter(|page| page.protection.readable()).map(|page| &page.bytes[..]);
            prop_assert!(memory.slice(address, PAGE).ok() == expected, "page {number} differs");
        }
        Ok(())
    }

    /// Checks that the reported changes lead from the checkpoint to the present.
    pub fn compare_changes(&self) -> TestCaseResult {
        let Some(mut patched) = self.checkpoint.clone() else { return Ok(()) };
        self.machine
            .memory
            .changes()
            .iter()
            .for_each(|(address, bytes)| patched.write(*address - BASE, bytes));
        for (number, page) in self.twin.0.iter().filter(|(_, page)| page.protection.readable()) {
            prop_assert!(
                patched.0.get(number).is_none_or(|old| old.bytes == page.bytes),
                "page {number} differs"
            );
        }
        Ok(())
    }
}
