//! Names memory as the source would.

mod descend;
mod path;
mod search;
pub(crate) mod sequences;
mod shown;
mod spelling;

use racewit_format::Addr;

use self::descend::Target;
use self::path::Path;
use self::search::{Object, Search};
use crate::demangle::demangle;
use crate::dwarf::{Call, Die, Machine, Storage};
use crate::unwind::StackFrame;
use crate::{AddressSpace, Memory, Module, Origin, Stack, paths};

/// The user's frames to search, inlined ones included. A name from further out would only confuse.
const MAX_CALLS: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    /// Its type is `_Atomic`, a `std::atomic` or one of Rust's atomics.
    pub atomic: bool,
    /// It is a C++ object's pointer to its virtual table.
    pub is_vptr: bool,
    /// What the bytes are, if they are one whole number.
    pub number: Option<Numeric>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numeric {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    /// The variable, down to the field or element.
    pub name: String,
    /// The whole variable.
    pub symbol: String,
    pub module: String,
    /// It has an atomic type, guards a function's static, or is a slot of the GOT.
    pub atomic: bool,
    /// It belongs to a runtime library, wherever the linker put it.
    pub runtime: bool,
    /// It is a slot of the GOT, which the dynamic linker fills in.
    pub is_link_slot: bool,
}

/// One of the user's calls on a stack.
struct Scope<'a> {
    module: &'a Module,
    frame: &'a StackFrame,
    /// As the module's file gives it.
    pc: u64,
    call: Call,
    /// The function that the call is part of, once inlined.
    outermost: Option<Die>,
    /// The thread stands at this call's own instruction.
    is_innermost: bool,
}

impl AddressSpace {
    /// The static storage that holds `address`, if any.
    pub fn global(&self, address: Addr, size: u64) -> Option<Global> {
        let (module, address) = self.locate(address)?;
        module.global(address, size)
    }

    /// Names the `size` bytes at `address` for a thread that is stopped with this stack. A size of 0 asks
    /// for the outermost lock that starts there.
    pub fn variable(&self, address: Addr, size: u64, stack: &Stack, memory: &dyn Memory) -> Option<Variable> {
        let scopes = self.scopes(stack);
        let line = scopes.first().and_then(Scope::line).unwrap_or_default();
        let target = Target { address: address.0, size, memory: Some(memory), line: &line };
        let home = self.locate(address);
        let untyped = |name| Variable { name, atomic: false, is_vptr: false, number: None };
        let by_symbol = || {
            let (module, address) = home?;
            let global =
                module.global(address, size).filter(|_| module.symbols().object_at(address).is_some())?;
            Some(Variable { atomic: global.atomic, ..untyped(global.name) })
        };
        home.and_then(|(module, address)| module.typed_static(address, target))
            .map(|(_, variable)| variable)
            .or_else(by_symbol)
            .or_else(|| scopes.iter().find_map(|scope| Search::run(target, scope.locals(memory))))
            .or_else(|| Search::run(target, scopes.first()?.statics()))
            .or_else(|| scopes.first()?.spelled(size).map(untyped))
    }

    fn scopes<'a>(&'a self, stack: &'a Stack) -> Vec<Scope<'a>> {
        let scopes = stack.frames.iter().enumerate().filter_map(|(depth, frame)| {
            let (module, pc) =
                self.locate(frame.pc).filter(|(module, pc)| module.origin(*pc) == Origin::User)?;
            let calls = module.calls(pc);
            let outermost = calls.last()?.function.clone();
            Some(calls.into_iter().enumerate().map(move |(inlined, call)| Scope {
                module,
                frame,
                pc,
                call,
                outermost: outermost.clone(),
                is_innermost: depth + inlined == 0,
            }))
        });
        let is_users =
            |scope: &Scope| !scope.call.position.as_ref().is_some_and(|at| paths::is_system(&at.file));
        scopes.flatten().filter(is_users).take(MAX_CALLS).collect()
    }
}

impl Scope<'_> {
    fn bias(&self) -> u64 {
        self.frame.pc.0.wrapping_sub(self.pc)
    }

    fn line(&self) -> Option<String> {
        let at = self.call.position.as_ref()?;
        self.module.find_source(&at.file)?.line_text(at.line)
    }

    /// The variables in scope, those that the line mentions first.
    fn locals(&self, memory: &dyn Memory) -> Vec<Object> {
        let mut machine = Machine {
            registers: &self.frame.registers,
            memory: Some(memory),
            cfa: self.frame.cfa,
            frame_base: None,
            bias: self.bias(),
        };
        let frame_base =
            |function: &Die| function.location(gimli::DW_AT_frame_base, self.pc, machine)?.word();
        machine.frame_base = self.outermost.as_ref().and_then(frame_base);
        let line = self.call.position.as_ref().map(|at| u64::from(at.line)).filter(|&line| line != 0);
        let is_lambda = self.call.function.as_ref().is_some_and(Die::is_lambda);
        let object = |variable: Die| {
            // An unoptimised function has room for a variable before it holds anything.
            let comes_later =
                variable.tag() == gimli::DW_TAG_variable && line.is_some() && variable.declared_line() > line;
            let name = match variable.name().filter(|_| !comes_later)? {
                // The closure has no name in the source: its captures go by their own.
                name if name == "__closure"
                    || name == "this" && is_lambda && variable.tag() != gimli::DW_TAG_variable =>
                {
                    String::new()
                }
                name if name.starts_with('.') || name.starts_with("__") => return None,
                name => name,
            };
            let storage = variable.location(gimli::DW_AT_location, self.pc, machine)?;
            Some((
                name.clone(),
                Object {
                    path: Path::new(name, variable.unit.is_rust()),
                    of: variable.declared_type()?,
                    storage,
                },
            ))
        };
        self.by_mention(self.call.variables().filter_map(object).collect())
    }

    /// The static variables of this compilation unit.
    fn statics(&self) -> Vec<Object> {
        let object = |(address, variable): (u64, Die)| {
            let name = variable.name()?;
            let path = Path::new(name.clone(), variable.unit.is_rust());
            let storage = Storage::Memory(address.wrapping_add(self.bias()));
            Some((name, Object { path, of: variable.declared_type()?, storage }))
        };
        let statics = self.module.debug_info().map(|info| info.statics_near(self.pc)).unwrap_or_default();
        self.by_mention(statics.into_iter().filter_map(object).collect())
    }

    fn by_mention(&self, mut objects: Vec<(String, Object)>) -> Vec<Object> {
        let line = self.line().unwrap_or_default();
        let words: Vec<_> = line.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
        objects.sort_by_key(|(name, _)| name.is_empty() || !words.contains(&name.as_str()));
        objects.into_iter().map(|(_, object)| object).collect()
    }

    fn spelled(&self, size: u64) -> Option<String> {
        let at = self.call.position.as_ref()?;
        if self.is_innermost {
            return self.module.spelled_access(self.pc, at).filter(|_| size != 0);
        }
        self.module.spelled_lock(at)
    }
}

impl Module {
    pub(crate) fn global(&self, address: u64, size: u64) -> Option<Global> {
        let module = self.path.to_string_lossy().into_owned();
        let symbol = self.symbols().object_at(address);
        let mangled = symbol.map_or("", |symbol| symbol.name());
        if let Some((whole, variable)) =
            self.typed_static(address, Target { address, size, memory: None, line: "" })
        {
            let runtime = self.is_runtime_data(mangled, true);
            return Some(Global {
                name: variable.name,
                symbol: whole,
                module,
                atomic: variable.atomic,
                runtime,
                is_link_slot: false,
            });
        }
        let in_got = self.got.iter().any(|table| table.contains(&address));
        let (whole, offset) = match symbol {
            Some(symbol) => (demangle(mangled), address - symbol.address),
            // The page that a segment ends in may hold the start of the heap.
            None if self.segments.iter().any(|segment| segment.addresses.contains(&address)) => {
                (format!("{}+{address:#x}", self.path.file_name()?.to_string_lossy()), 0)
            }
            None => return None,
        };
        Some(Global {
            name: if offset == 0 { whole.clone() } else { format!("{whole}+{offset}") },
            symbol: whole,
            module,
            atomic: in_got || mangled.starts_with("_ZGV"),
            runtime: self.is_runtime_data(mangled, false),
            is_link_slot: in_got,
        })
    }

    /// The name of the static variable at `address`, and of the part of it that is accessed.
    fn typed_static(&self, address: u64, target: Target) -> Option<(String, Variable)> {
        let found = self.debug_info()?.static_at(address)?;
        let name = found.variable.name()?;
        let path = Path::new(name.clone(), found.variable.unit.is_rust());
        Some(match found.variable.declared_type() {
            Some(of) => (name, target.within(path, of, found.offset)),
            None => (name.clone(), Variable { name, atomic: false, is_vptr: false, number: None }),
        })
    }
}
