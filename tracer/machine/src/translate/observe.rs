//! What is instrumented, and probes, which stop the guest before an instruction.

use iced_x86::{Instruction, Register};
use racewit_format::Addr;
use rustc_hash::{FxHashMap, FxHashSet};

use super::emit::Condition;
use super::{Emitter, Extent, Line, LogSite, Slot, Translator};
use crate::cache::ExitKind;
use crate::effects;

/// What translations observe, besides single probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observe {
    /// Probe every locked instruction and fence.
    pub atomics: bool,
    /// Log ordinary accesses and calls, and probe string instructions and masked vector accesses.
    pub accesses: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Always,
    /// Lets the instruction pass if its memory operand lies outside the watched range.
    Watching,
    /// Lets it pass while [`crate::Machine::pass_atomics`] says so.
    Atomic,
}

#[derive(Default)]
pub struct Instruments {
    pub observe: Observe,
    pub probes: FxHashMap<Addr, Probe>,
    /// For the instructions that have none of their own.
    pub everywhere: Option<Probe>,
    /// The instructions that check their shadow cell before they log, with the bits that they store in it.
    pub checked: FxHashMap<LogSite, u64>,
    /// The entries of summarised functions, and the instructions of silent ones that are known so far.
    pub summarised: FxHashMap<Addr, Extent>,
    pub quiet: FxHashSet<Addr>,
    /// The call that the thread stands at has faulted while it was being measured.
    pub cannot_measure: bool,
    pub sites: Vec<LogSite>,
    site_numbers: FxHashMap<LogSite, u32>,
}

impl Instruments {
    pub fn probe_for(&self, instruction: &Instruction, quiet: bool) -> Option<Probe> {
        let everywhere = || self.everywhere.filter(|probe| *probe == Probe::Always || accesses(instruction));
        let own = || self.probes.get(&Addr(instruction.ip())).copied().or_else(everywhere);
        if quiet {
            own()
        } else if self.observe.accesses && effects::has_computed_accesses(instruction) {
            Some(Probe::Always)
        } else if self.observe.atomics && effects::synchronises(instruction) {
            Some(own().map_or(Probe::Atomic, |_| Probe::Always))
        } else {
            own()
        }
    }

    pub fn number(&mut self, site: LogSite) -> u32 {
        *self.site_numbers.entry(site).or_insert_with(|| {
            assert!(self.sites.len() < 1 << 24, "the program has more than 16 million memory instructions");
            self.sites.push(site);
            self.sites.len() as u32 - 1
        })
    }
}

/// Whether the instruction accesses memory other than by pushing or popping.
fn accesses(instruction: &Instruction) -> bool {
    use iced_x86::{Mnemonic, OpKind};
    effects::has_computed_accesses(instruction)
        || instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
}

impl Translator<'_> {
    pub(super) fn probe(&mut self, line: &Line, probe: Probe) {
        if probe == Probe::Atomic {
            self.code.store(Slot::spill(0), Register::RCX);
            self.code.load(Register::RCX, Slot::STOPS_AT_ATOMICS);
            let passes = self.code.jump_if_rcx_zero();
            self.code.load(Register::RCX, Slot::spill(0));
            self.exit(line.pc(), ExitKind::Probe);
            self.code.land(passes);
            return self.code.load(Register::RCX, Slot::spill(0));
        }
        let operand = line.operand.filter(|_| line.instruction.segment_prefix() != Register::FS);
        let (Probe::Watching, Some(operand)) = (probe, operand) else {
            return self.exit(line.pc(), ExitKind::Probe);
        };
        let restore = |code: &mut Emitter| {
            code.flags_from_rax();
            code.load(Register::RAX, Slot::spill(0));
            code.load(Register::RCX, Slot::spill(1));
        };
        self.code.store(Slot::spill(0), Register::RAX);
        self.code.store(Slot::spill(1), Register::RCX);
        self.effective_address(Register::RCX, &line.instruction);
        self.code.flags_to_rax();
        let [start, end] = Slot::watched(crate::arena::get_watch_index(line.pc()));
        self.code.compare(Register::RCX, end);
        let above = self.code.short_jump_if(Condition::ABOVE_OR_EQUAL);
        self.code.add(Register::RCX, operand.size.into());
        self.code.compare(Register::RCX, start);
        let below = self.code.short_jump_if(Condition::BELOW_OR_EQUAL);
        restore(&mut self.code);
        self.exit(line.pc(), ExitKind::Probe);
        self.code.land(above);
        self.code.land(below);
        restore(&mut self.code);
    }
}
