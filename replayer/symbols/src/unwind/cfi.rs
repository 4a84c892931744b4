//! Call frame information: `.eh_frame` and `.debug_frame`.

use std::cell::OnceCell;
use std::rc::Rc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Encoding, Expression,
    FrameDescriptionEntry, ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use object::{Object, ObjectSection};
use rangemap::RangeMap;

use super::{CALLEE_SAVED, Caller, RSP, Values};
use crate::dwarf::{Machine, Reader, evaluate};
use crate::module::Memo;
use crate::{Memory, Module, elf};

const ENCODING: Encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };

pub struct CallFrames {
    bases: BaseAddresses,
    header: Option<ParsedEhFrameHdr<Reader>>,
    eh_frame: EhFrame<Reader>,
    /// Stands in for the header's search table, which static binaries lack.
    eh_index: OnceCell<Index>,
    debug_frame: OnceCell<Option<(DebugFrame<Reader>, Index)>>,
    rows: Memo<u64, Option<Rc<Row>>>,
}

/// The offset of the entry for each piece of code.
type Index = RangeMap<u64, usize>;

impl CallFrames {
    pub fn new(module: &Module) -> Option<CallFrames> {
        let file = elf::parse(&module.bytes)?;
        let address = |name| file.section_by_name(name).map_or(0, |section| section.address());
        let contents = |name| Reader::new(elf::shared_section(&module.bytes, &file, name));
        let bases = BaseAddresses::default()
            .set_eh_frame_hdr(address(".eh_frame_hdr"))
            .set_eh_frame(address(".eh_frame"))
            .set_text(address(".text"))
            .set_got(address(".got"));
        Some(CallFrames {
            header: EhFrameHdr::from(contents(".eh_frame_hdr")).parse(&bases, 8).ok(),
            eh_frame: contents(".eh_frame").into(),
            bases,
            eh_index: OnceCell::new(),
            debug_frame: OnceCell::new(),
            rows: Memo::default(),
        })
    }

    /// The register and offset that give the canonical frame address at `pc`, unless it takes more.
    pub fn frame_address(&self, module: &Module, pc: u64) -> Option<(usize, i64)> {
        match self.row(module, pc)?.cfa {
            Rule::RegisterPlus(register, offset) => Some((register, offset)),
            _ => None,
        }
    }

    pub(super) fn row(&self, module: &Module, pc: u64) -> Option<Rc<Row>> {
        self.rows.get(pc, || self.eh_row(pc).or_else(|| self.debug_row(module, pc)).map(Rc::new))
    }

    fn eh_row(&self, pc: u64) -> Option<Row> {
        let entry = match self.header.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(table) => {
                table.fde_for_address(&self.eh_frame, &self.bases, pc, EhFrame::cie_from_offset).ok()?
            }
            None => {
                self.indexed(&self.eh_frame, self.eh_index.get_or_init(|| self.index(&self.eh_frame)), pc)?
            }
        };
        Row::read(&self.eh_frame, &self.bases, &entry, pc)
    }

    fn debug_row(&self, module: &Module, pc: u64) -> Option<Row> {
        let load = || {
            let mut sections = module
                .elf_files()
                .filter_map(|bytes| Some(elf::shared_section(bytes, &elf::parse(bytes)?, ".debug_frame")));
            let section = DebugFrame::from(Reader::new(sections.find(|section| !section.is_empty())?));
            let index = self.index(&section);
            Some((section, index))
        };
        let (section, index) = self.debug_frame.get_or_init(load).as_ref()?;
        Row::read(section, &self.bases, &self.indexed(section, index, pc)?, pc)
    }

    fn index<S: UnwindSection<Reader>>(&self, section: &S) -> Index {
        (section.entries(&self.bases).map_while(Result::ok))
            .filter_map(|entry| match entry {
                CieOrFde::Fde(partial) => partial.parse(S::cie_from_offset).ok(),
                CieOrFde::Cie(_) => None,
            })
            .map(|entry| (entry.initial_address()..entry.end_address(), entry.offset()))
            .filter(|(code, _)| code.start != 0 && !code.is_empty())
            .collect()
    }

    fn indexed<S: UnwindSection<Reader>>(
        &self,
        section: &S,
        index: &Index,
        pc: u64,
    ) -> Option<FrameDescriptionEntry<Reader>> {
        section.fde_from_offset(&self.bases, (*index.get(&pc)?).into(), S::cie_from_offset).ok()
    }
}

/// How to recover the caller's registers at one instruction.
pub(super) struct Row {
    cfa: Rule,
    registers: Vec<(usize, Rule)>,
    is_signal_frame: bool,
}

enum Rule {
    Lost,
    SavedAt(i64),
    CfaPlus(i64),
    RegisterPlus(usize, i64),
    SavedAtResult(Expression<Reader>),
    Result(Expression<Reader>),
}

impl Row {
    fn read(
        section: &impl UnwindSection<Reader>,
        bases: &BaseAddresses,
        entry: &FrameDescriptionEntry<Reader>,
        pc: u64,
    ) -> Option<Row> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, bases, &mut context, pc).ok()?;
        let computed = |expression: &UnwindExpression<usize>, rule: fn(Expression<Reader>) -> Rule| {
            expression.get(section).map_or(Rule::Lost, rule)
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Rule::RegisterPlus(register.0.into(), *offset),
            CfaRule::Expression(expression) => computed(expression, Rule::Result),
        };
        let registers = row.registers().map(|(register, rule)| {
            let rule = match rule {
                RegisterRule::SameValue => Rule::RegisterPlus(register.0.into(), 0),
                RegisterRule::Register(other) => Rule::RegisterPlus(other.0.into(), 0),
                RegisterRule::Offset(offset) => Rule::SavedAt(*offset),
                RegisterRule::ValOffset(offset) => Rule::CfaPlus(*offset),
                RegisterRule::Expression(expression) => computed(expression, Rule::SavedAtResult),
                RegisterRule::ValExpression(expression) => computed(expression, Rule::Result),
                _ => Rule::Lost,
            };
            (register.0.into(), rule)
        });
        Some(Row { cfa, registers: registers.collect(), is_signal_frame: entry.is_signal_trampoline() })
    }

    pub fn apply(&self, callee: &Values, memory: &dyn Memory) -> Option<Caller> {
        let cfa = self.cfa.value(callee, None, memory)?;
        let mut registers = Values::default();
        for number in CALLEE_SAVED {
            registers[number] = callee[number];
        }
        registers[RSP] = Some(cfa);
        for (number, rule) in &self.registers {
            if let Some(register) = registers.get_mut(*number) {
                *register = rule.value(callee, Some(cfa), memory);
            }
        }
        Some(Caller { cfa, registers, interrupted: self.is_signal_frame })
    }
}

impl Rule {
    fn value(&self, registers: &Values, cfa: Option<u64>, memory: &dyn Memory) -> Option<u64> {
        let run = |expression: &Expression<Reader>| {
            let machine = Machine { registers, memory: Some(memory), cfa, ..Machine::default() };
            evaluate(expression.clone(), ENCODING, None, machine, cfa)?.word()
        };
        match self {
            Rule::Lost => None,
            Rule::SavedAt(offset) => memory.integer(cfa?.wrapping_add_signed(*offset), 8),
            Rule::CfaPlus(offset) => Some(cfa?.wrapping_add_signed(*offset)),
            Rule::RegisterPlus(number, offset) => {
                Some((*registers.get(*number)?)?.wrapping_add_signed(*offset))
            }
            Rule::SavedAtResult(expression) => memory.integer(run(expression)?, 8),
            Rule::Result(expression) => run(expression),
        }
    }
}
