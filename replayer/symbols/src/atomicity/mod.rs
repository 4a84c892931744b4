//! Whether an access was written as an atomic one.
//!
//! On x86-64 an atomic load or a release store is an ordinary `mov`, so the answer has to come from the
//! debug info and the source. A wrong `Plain` leads to a false report, and a wrong `Atomic` hides a race, so each
//! needs evidence: `Plain` means that the source is the compiled one and that every name which could have made the
//! access was resolved. Anything else is `Unknown`. `docs/programs.md` lists what this can miss.

mod attribution;
mod expressions;
mod function;
mod instruction;
mod library;
mod lvalue;
mod operations;
mod pointers;
mod statement;
mod typing;
mod unresolved;

use std::cell::OnceCell;
use std::rc::Rc;

use iced_x86::{Instruction, InstructionInfoFactory, OpAccess};
use racewit_format::Addr;

pub(crate) use operations::ASSIGNMENTS;

use crate::demangle::demangle;
use crate::dwarf::{Call, Die, Position, Shape, Unit};
use crate::source::Context;
use crate::{AddressSpace, Module, Origin, elf, paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomicity {
    Plain,
    Atomic,
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Doubt {
    /// The code was built without `-g`, written in assembly or generated at run time.
    NoDebugInfo,
    /// The optimiser left the instruction without a line, in a function that also uses atomics.
    NoLine,
    /// The source file was not found.
    NoSource,
    /// The source file differs from the compiled one.
    StaleSource,
    /// The statement uses a macro whose definition is unknown, or has both atomic and plain alternatives.
    UnresolvedMacro,
    /// An atomic and a plain access have the same position, and the instruction could be either.
    AmbiguousPosition,
    /// The code is a runtime library's.
    Library,
}

impl Doubt {
    /// Returns the `reason` of an undecided race with this doubt, which includes the remedy.
    pub fn explain(self) -> String {
        let cause = match self {
            Doubt::NoSource => "the source that would tell is missing; record with the source in place",
            Doubt::StaleSource => {
                "the source that would tell has changed since the build; rebuild, and record with the source in place"
            }
            Doubt::UnresolvedMacro => "the definition of a macro in the statement is unknown; build with -g3",
            Doubt::AmbiguousPosition => {
                "an atomic and a plain access have the same line and column; move one to a statement outside any macro"
            }
            Doubt::NoLine => "the compiler gave one no line; build with -O1 or -O0 to tell",
            Doubt::NoDebugInfo | Doubt::Library => {
                return "the accesses race unless both are atomic, which only debug info can tell; build with -g".into();
            }
        };
        format!("the accesses race unless both are atomic, and {cause}")
    }
}

impl AddressSpace {
    /// Whether the read, or else the write, that the instruction at `pc` makes was written as an atomic.
    pub fn atomicity(&self, pc: Addr, writes: bool) -> Atomicity {
        let Some((module, pc)) = self.locate(pc) else { return Atomicity::Unknown(Doubt::NoDebugInfo) };
        module.atomicities.get((pc, writes), || module.atomicity(pc, writes))
    }
}

impl Module {
    fn atomicity(&self, pc: u64, writes: bool) -> Atomicity {
        if self.origin(pc) != Origin::User {
            return Atomicity::Unknown(Doubt::Library);
        }
        let instruction = self.instruction(pc).unwrap_or_default();
        let address = instruction::fixed_address(&instruction);
        let is_atomic_storage = |address| self.global(address, 1).is_some_and(|global| global.atomic);
        if instruction::is_locked(&instruction) || address.is_some_and(is_atomic_storage) {
            return Atomicity::Atomic;
        }
        let Some((info, unit)) = self.debug_info().and_then(|info| Some((info, info.unit_at(pc)?))) else {
            return Atomicity::Unknown(Doubt::NoDebugInfo);
        };
        let size = instruction.memory_size().size() as u64;
        let static_location = address.and_then(|address| self.locate_static(address, size));
        let calls = info.calls(pc);
        let defining =
            calls.first().and_then(|call| call.function.as_ref()?.origins().last()).map(|origin| origin.unit);
        let site = Site {
            module: self,
            context: self.sources.context(&unit, defining.as_ref().unwrap_or(&unit)),
            calls,
            unit: defining.unwrap_or_else(|| unit.clone()),
            lines: unit,
            pc,
            writes,
            instruction,
            static_location,
            local_variables: OnceCell::new(),
        };
        site.judge()
    }

    fn locate_static(&self, address: u64, size: u64) -> Option<StaticLocation> {
        let Some(found) = self.debug_info()?.static_at(address) else {
            let symbol = self.symbols().object_at(address)?;
            let (name, offset) = (get_variable_name(symbol.name()), address - symbol.address);
            return Some(StaticLocation { name, offset, field: None, is_pointer: false });
        };
        let path = self.global(address, size)?.name;
        let declared_type = found.variable.declared_type();
        Some(StaticLocation {
            name: found.variable.name()?,
            offset: found.offset,
            field: path.rsplit_once('.').and_then(|(_, last)| last.split('[').next()).map(str::to_owned),
            is_pointer: declared_type.is_some_and(|of| matches!(of.shape(), Shape::Pointer { .. })),
        })
    }

    /// Returns the name of the static variable at `address`, or of the one whose slot of the GOT is there.
    fn find_variable_name(&self, address: u64) -> Option<String> {
        let name = self.locate_static(address, 1).map(|location| location.name);
        name.or_else(|| elf::find_relocated_symbol(&elf::parse(&self.bytes)?, address).map(get_variable_name))
    }
}

/// Returns the unqualified name of the variable whose symbol is `symbol`.
fn get_variable_name(symbol: &str) -> String {
    demangle(symbol).rsplit("::").next().unwrap_or_default().to_owned()
}

/// One access, and what is known about its surroundings.
struct Site<'a> {
    module: &'a Module,
    /// The unit that declares the function. With split DWARF or link-time optimisation, it is not `lines`.
    unit: Unit,
    /// The unit whose line table describes the instruction.
    lines: Unit,
    context: Rc<Context>,
    /// Innermost first.
    calls: Vec<Call>,
    pc: u64,
    writes: bool,
    instruction: Instruction,
    static_location: Option<StaticLocation>,
    /// The variables in scope with their names, innermost first.
    local_variables: OnceCell<Vec<(String, Die)>>,
}

/// The part of a static variable that an instruction addresses without a register.
struct StaticLocation {
    name: String,
    offset: u64,
    /// The name of the innermost member at `offset`.
    field: Option<String>,
    is_pointer: bool,
}

impl Site<'_> {
    fn judge(&self) -> Atomicity {
        let Some(at) = self.calls.first().and_then(|call| call.position.as_ref()) else {
            return Atomicity::Unknown(Doubt::NoDebugInfo);
        };
        if paths::is_assembly(&at.file) {
            return Atomicity::Unknown(Doubt::NoDebugInfo);
        }
        if library::operation(&self.calls).is_some_and(|accesses| self.could_be(accesses))
            || self.is_openmp_update(at)
        {
            return Atomicity::Atomic;
        }
        let judged = if at.line == 0 { None } else { self.judge_line(at) };
        match judged.or_else(|| self.function_is_plain(&self.calls[0]).then_some(Atomicity::Plain)) {
            Some(Atomicity::Plain) if self.may_be_folded_load() => Atomicity::Unknown(Doubt::NoLine),
            judged => judged.unwrap_or(Atomicity::Unknown(Doubt::NoLine)),
        }
    }

    fn judge_line(&self, at: &Position) -> Option<Atomicity> {
        if paths::is_rust(&at.file) {
            // Rust has no atomic syntax: every atomic access lies in a frame of `core`.
            let line = self.module.find_source(&at.file).and_then(|file| file.line_text(at.line));
            return Some(if line.is_some_and(|line| line.contains("asm!")) {
                Atomicity::Atomic
            } else {
                Atomicity::Plain
            });
        }
        match self.module.sources.file(&at.file) {
            None if paths::is_toolchain(&at.file) => Some(Atomicity::Plain),
            None => Some(Atomicity::Unknown(Doubt::NoSource)),
            Some(_) if self.is_source_stale(at) => Some(Atomicity::Unknown(Doubt::StaleSource)),
            Some(file) => self.judge_statement(&file, at),
        }
    }

    fn is_source_stale(&self, position: &Position) -> bool {
        self.module.sources.compare(&self.lines, &self.unit, &position.file).is_stale_at(position.line)
    }

    /// gcc gives the first load of an OpenMP update or reduction no position of its own.
    fn is_openmp_update(&self, at: &Position) -> bool {
        let is_outlined = |name: &str| name.contains("._omp_fn") || name.contains("omp_outlined");
        let uses_openmp = || {
            self.module.symbols().function_at(self.pc).is_some_and(|symbol| is_outlined(symbol.name()))
                || self.context.mentions("omp atomic")
                || self.module.sources.file(&at.file).is_some_and(|file| file.text().contains("pragma omp"))
        };
        !self.writes && self.module.seeds_compare_and_swap(self.pc) && uses_openmp()
    }

    /// LLVM folds an atomic load of a floating-point value into the instruction that uses it, which can
    /// be on any line of the function.
    fn may_be_folded_load(&self) -> bool {
        let uses_vector_register =
            (0..self.instruction.op_count()).any(|index| self.instruction.op_register(index).is_xmm());
        !self.writes
            && uses_vector_register
            && self.instruction.memory_size().size() <= 8
            && self.unit.is_from_llvm()
            && !self.calls.last().is_some_and(|outermost| self.function_is_plain(outermost))
    }

    fn is_read_modify_write(&self) -> bool {
        let mut factory = InstructionInfoFactory::new();
        factory.info(&self.instruction).used_memory().iter().any(|used| used.access() == OpAccess::ReadWrite)
    }
}
