//! Typed values at the entry, the exit and the statements of the user's functions.
//!
//! Debug info is read once for each place, into a [`Plan`] of offsets and sizes. A value that the debug
//! info does not vouch for is unknown: one that was optimised out, a stack slot that may not have been
//! written yet, or the result of a function whose signature the optimiser has changed.

mod code;
mod expand;
mod globals;
mod library;
mod location;
mod plan;

use std::cell::OnceCell;
use std::rc::Rc;

use racewit_format::Addr;
use rustc_hash::FxHashSet;

pub use location::{Held, Processor, StackRule};
pub use plan::Plan;

use crate::dwarf::{Die, Position, Shape, Type, Unit};
use crate::space::Loaded;
use crate::{AddressSpace, Memory, Origin, paths};
use code::Code;
use expand::{Expansion, Root};
use globals::References;
use location::{Location, Source};

/// How many values a place has, shared among its structures and pointers, and the least that each gets.
const VALUES: usize = 64;
const LEAST_VALUES: usize = 6;

/// One compiled copy of a function.
pub struct Routine {
    pub name: String,
    pub line: u32,
    pub parameters: Vec<String>,
    pub start: Addr,
    /// Where the parameters are in place, and nothing else has happened.
    pub entry: Addr,
    pub entry_rule: StackRule,
    /// A loop leads back to `entry`.
    pub entry_repeats: bool,
    pub returns: Vec<Addr>,
    /// It may jump to a function that returns for it.
    pub has_tail_calls: bool,
    definition: Position,
    loaded: Loaded,
    die: Die,
    lines: Unit,
    references: Rc<References>,
    code: OnceCell<Code>,
    globals: OnceCell<Vec<Die>>,
}

/// An executable or library at one address.
#[derive(Clone, PartialEq, Eq)]
pub struct Image(Loaded);

impl AddressSpace {
    pub fn images(&self) -> Vec<Image> {
        let mut images: Vec<Image> = self.loaded().cloned().map(Image).collect();
        images.dedup();
        images
    }
}

impl Image {
    /// The wanted ones among the user's functions. A call that was inlined has none.
    pub fn routines(&self, wanted: impl Fn(&str) -> bool) -> Vec<Routine> {
        let (references, mut seen) = (Rc::new(References::default()), FxHashSet::default());
        let functions = self.0.module.debug_info().map(|info| info.functions()).unwrap_or_default();
        let functions = functions.into_iter().filter(|(die, _)| seen.insert(die.identity()));
        functions.filter_map(|(die, lines)| Routine::new(&self.0, die, lines, &references, &wanted)).collect()
    }
}

impl Routine {
    fn new(
        loaded: &Loaded,
        die: Die,
        lines: Unit,
        references: &Rc<References>,
        wanted: impl Fn(&str) -> bool,
    ) -> Option<Routine> {
        let Loaded { module, bias } = loaded;
        let definition = die.definition(&lines).filter(|at| paths::is_users(&at.file))?;
        let start = die.ranges().first()?.start;
        // gcc moves the rest of a function that it inlines in part into a function of its own.
        let is_part =
            module.symbols().function_at(start).is_some_and(|symbol| symbol.name().contains(".part."));
        let is_generated = die.origins().any(|each| each.has(gimli::DW_AT_artificial)) && !die.is_lambda();
        if is_part || is_generated || module.origin(start) != Origin::User {
            return None;
        }
        let name = die.qualified_name().filter(|name| wanted(name))?;
        let (code, parameters) = (Code::decode(module, &die), parameters(&die));
        let entry = code.entry(module, &die, &parameters);
        Some(Routine {
            name,
            line: definition.line,
            parameters: parameters.iter().filter_map(Die::name).collect(),
            start: Addr(start) + *bias,
            entry: Addr(entry) + *bias,
            entry_rule: StackRule::at(module, entry).filter(|_| entry != start).unwrap_or(StackRule::AT_CALL),
            entry_repeats: code.is_target(entry),
            returns: code.returns().map(|pc| Addr(pc) + *bias).collect(),
            has_tail_calls: code.has_tail_calls(module),
            definition,
            loaded: loaded.clone(),
            die,
            lines,
            references: references.clone(),
            code: OnceCell::new(),
            globals: OnceCell::new(),
        })
    }

    pub fn file(&self) -> String {
        self.definition.file.to_string_lossy().into_owned()
    }

    /// The rows of the line table that belong to the body. Those of inlined calls are left out.
    fn rows(&self) -> impl Iterator<Item = (u64, u32, bool)> {
        let inlined: Vec<_> = self.die.inlined_calls().iter().flat_map(Die::ranges).collect();
        let rows = self
            .die
            .ranges()
            .into_iter()
            .flat_map(|code| self.lines.rows_within(code, &self.definition.file));
        rows.filter(move |(pc, line, _)| *line > self.line && !inlined.iter().any(|code| code.contains(pc)))
    }

    pub fn last_line(&self) -> u32 {
        self.rows().map(|(_, line, _)| line).max().unwrap_or(self.line)
    }

    /// Where the statements of the body start, with their lines.
    pub fn statements(&self) -> Vec<(Addr, u32, StackRule)> {
        let prologue = self.in_file(self.start)..self.in_file(self.entry);
        let mut statements: Vec<_> = self
            .rows()
            .filter(|(pc, _, is_statement)| *is_statement && !prologue.contains(pc))
            .filter_map(|(pc, line, _)| {
                Some((Addr(pc) + self.loaded.bias, line, StackRule::at(&self.loaded.module, pc)?))
            })
            .collect();
        // Of several at one address, the last has the code.
        statements.reverse();
        statements.dedup_by_key(|(pc, ..)| *pc);
        statements
    }

    /// The parameters and globals, and what lies behind them.
    pub fn entry_plan(&self, memory: &dyn Memory) -> Plan {
        self.plan(self.parameter_roots(), None, memory)
    }

    /// The globals, the result, and what lies behind the parameters that the entry's plan has held.
    pub fn exit_plan(&self, memory: &dyn Memory) -> Plan {
        let kept = |root: Root| Root { source: None, ..root };
        let result =
            self.die.declared_type().filter(|of| matches!(of.shape(), Shape::Scalar | Shape::Pointer { .. }));
        let result = result.map(|of| Root { name: "return".into(), source: Some(self.result(&of)), of });
        self.plan(self.parameter_roots().into_iter().map(kept).collect(), result, memory)
    }

    /// The globals, and the variables in scope at a statement. With none, the frame is gone.
    pub fn statement_plan(&self, pc: Option<Addr>, memory: &dyn Memory) -> Plan {
        let roots = pc.map(|pc| {
            let pc = self.in_file(pc);
            let mut variables: Vec<Die> =
                self.loaded.module.calls(pc).last().into_iter().flat_map(|call| call.variables()).collect();
            variables.retain(|variable| !variable.origins().any(|each| each.has(gimli::DW_AT_declaration)));
            let roots = variables.iter().filter_map(|variable| self.root(variable, pc, false));
            roots.filter(|root| root.source.as_ref().is_some_and(Source::has_begun)).collect()
        });
        self.plan(roots.unwrap_or_default(), None, memory)
    }

    fn in_file(&self, pc: Addr) -> u64 {
        pc.0.wrapping_sub(self.loaded.bias)
    }

    fn parameter_roots(&self) -> Vec<Root> {
        let root = |parameter: &Die| self.root(parameter, self.in_file(self.entry), true);
        parameters(&self.die).iter().filter_map(root).collect()
    }

    fn root(&self, variable: &Die, pc: u64, at_entry: bool) -> Option<Root> {
        let (name, of) = (variable.name()?, variable.declared_type()?);
        let module = &self.loaded.module;
        let code = self.code.get_or_init(|| Code::decode(module, &self.die));
        let source = Source::of(&self.loaded, &self.die, code, variable, of.size()?, pc, at_entry);
        Some(Root { name, of, source: Some(source) })
    }

    /// The ABI's register, unless the optimiser was free to return something else or nothing.
    fn result(&self, of: &Type) -> Source {
        const RAX: usize = 0;
        const XMM0: usize = 17;
        let symbol = self.loaded.module.symbols().function_at(self.in_file(self.start));
        let is_clone = symbol
            .is_some_and(|symbol| [".isra", ".constprop"].iter().any(|part| symbol.name().contains(part)));
        let is_changed = self.die.origins().any(|each| {
            let convention = each.attribute(gimli::DW_AT_calling_convention);
            matches!(convention, Some(gimli::AttributeValue::CallingConvention(gimli::DW_CC_nocall)))
        });
        let register = if of.scalar().is_some_and(|(kind, _)| kind.is_float()) { XMM0 } else { RAX };
        Source::word(if is_clone || is_changed { Location::Missing } else { Location::Register(register) })
    }

    fn plan(&self, mut roots: Vec<Root>, result: Option<Root>, memory: &dyn Memory) -> Plan {
        let locals = roots.len();
        let globals = self
            .globals
            .get_or_init(|| self.references.globals(&self.loaded, self.in_file(self.start), memory));
        for variable in globals {
            let (Some(name), Some(of)) = (variable.name(), variable.declared_type()) else { continue };
            let source = Source::of_static(&self.loaded, variable, of.size().unwrap_or(0));
            let is_listed = roots
                .iter()
                .any(|root| root.name == name && root.source.as_ref().is_some_and(Source::is_static));
            let is_shadowed = roots[..locals].iter().any(|root| root.name == name);
            if !is_listed {
                roots.push(Root {
                    name: if is_shadowed { format!("::{name}") } else { name },
                    of,
                    source: Some(source),
                });
            }
        }
        let composite = roots.iter().filter(|root| !matches!(root.of.shape(), Shape::Scalar)).count();
        roots.extend(result);
        Expansion::new(&self.lines, (VALUES / composite.max(1)).max(LEAST_VALUES)).run(roots, locals)
    }
}

/// rustc describes what a closure captures as variables outside any block.
fn parameters(function: &Die) -> Vec<Die> {
    let is_closure =
        function.unit.is_rust() && function.name().is_some_and(|name| name.starts_with("{closure"));
    let mut children = function.children();
    children.retain(|die| {
        die.tag() == gimli::DW_TAG_formal_parameter || is_closure && die.tag() == gimli::DW_TAG_variable
    });
    // An optimised copy may list them in another order.
    children.sort_by_key(|die| die.origins().last().map(|declared| declared.identity().1));
    children
}
