//! The functions, inlined calls and blocks around an instruction.

use gimli::{AttributeValue, UnitOffset};
use rangemap::RangeMap;

use super::{DebugInfo, Die, Position, Unit};
use crate::demangle::{TypeParameter, demangle, demangle_v0};

/// Iterator chains in Rust inline a hundred deep; much more is damage.
const MAX_DEPTH: usize = 512;

/// One function that is active at an instruction, inlined or not.
pub struct Call {
    /// Absent if the unit has only a line table.
    pub function: Option<Die>,
    /// The blocks of the function that hold the instruction, outermost first.
    pub blocks: Vec<Die>,
    /// The instruction's position, or that of the inlined call which leads to it.
    pub position: Option<Position>,
}

impl DebugInfo {
    /// The calls at `pc`, innermost first. Empty if no unit describes it.
    pub fn calls(&self, pc: u64) -> Vec<Call> {
        let Some(unit) = self.unit_at(pc) else { return Vec::new() };
        let entries = self.entries_of(&unit);
        let function = entries.functions().get(&pc).and_then(|&offset| entries.die(offset));
        let mut calls = Vec::new();
        let mut current = Call { function: function.clone(), blocks: Vec::new(), position: None };
        let scopes = std::iter::successors(function, |scope| inner_scope(scope, pc, MAX_DEPTH));
        for scope in scopes.skip(1).take(MAX_DEPTH) {
            if scope.tag() == gimli::DW_TAG_inlined_subroutine {
                calls.push(Call { position: call_site(&scope, &unit), ..current });
                current = Call { function: Some(scope), blocks: Vec::new(), position: None };
            } else {
                current.blocks.push(scope);
            }
        }
        calls.push(Call { position: unit.position(pc), ..current });
        calls.reverse();
        calls
    }

    /// Every function that has code, once for each piece of it, with the unit of its line table.
    pub fn functions(&self) -> Vec<(Die, Unit)> {
        let within = |(code, unit): (std::ops::Range<u64>, Unit)| {
            let entries = self.entries_of(&unit);
            let offsets = entries.functions().overlapping(code);
            offsets.filter_map(|(_, &offset)| Some((entries.die(offset)?, unit.clone()))).collect::<Vec<_>>()
        };
        self.code_ranges().flat_map(within).collect()
    }
}

impl Unit {
    fn functions(&self) -> &RangeMap<u64, UnitOffset> {
        self.parsed.functions.get_or_init(|| {
            let mut functions = RangeMap::new();
            let _ = self.scan(|offset, _, abbreviation| {
                let has_code = || {
                    let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
                    names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges)
                };
                if abbreviation.tag() == gimli::DW_TAG_subprogram && has_code() {
                    let ranges = self.die(offset).map(|function| function.ranges());
                    functions.extend(ranges.into_iter().flatten().map(|range| (range, offset)));
                }
            });
            functions
        })
    }
}

fn is_scope(die: &Die) -> bool {
    matches!(die.tag(), gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_lexical_block)
}

fn inner_scope(scope: &Die, pc: u64, depth: usize) -> Option<Die> {
    scope.children().into_iter().filter(is_scope).find_map(|child| {
        let ranges = child.ranges();
        if ranges.is_empty() {
            // A block without addresses only groups its children.
            return inner_scope(&child, pc, depth.checked_sub(64)?);
        }
        ranges.iter().any(|range| range.contains(&pc)).then_some(child)
    })
}

fn file_attribute(die: &Die, name: gimli::DwAt, unit: &Unit) -> Option<std::rc::Rc<std::path::Path>> {
    let AttributeValue::FileIndex(index) = die.attribute(name)? else { return None };
    unit.files().get(index as usize).cloned()
}

pub(super) fn call_site(call: &Die, unit: &Unit) -> Option<Position> {
    Some(Position {
        file: file_attribute(call, gimli::DW_AT_call_file, unit)?,
        line: call.number(gimli::DW_AT_call_line).unwrap_or(0) as u32,
        column: call.number(gimli::DW_AT_call_column).unwrap_or(0) as u32,
    })
}

impl Call {
    /// The parameters and variables in scope, innermost block first.
    pub fn variables(&self) -> impl Iterator<Item = Die> {
        let scopes = self.blocks.iter().rev().chain(&self.function);
        scopes
            .flat_map(Die::children)
            .filter(|die| matches!(die.tag(), gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable))
    }
}

impl Die {
    /// The name of a function with its namespaces and classes.
    pub fn qualified_name(&self) -> Option<String> {
        let mangled = self.linkage_name().filter(|name| name.starts_with("_Z") || name.starts_with("_R"));
        let demangled = mangled.map(|symbol| {
            let rust_name =
                symbol.starts_with("_R").then(|| demangle_v0(&symbol, &self.list_type_parameters()));
            rust_name.flatten().unwrap_or_else(|| demangle(&symbol))
        });
        if let Some(name) = demangled.filter(|name| !name.starts_with("_Z")) {
            return Some(name);
        }
        // gcc gives no linkage name to lambdas and to functions of internal linkage.
        let declaration = self.origins().last()?;
        let mut parts = vec![self.name()?];
        for outer in declaration.ancestors() {
            match outer.tag() {
                gimli::DW_TAG_namespace => parts.push(outer.name().unwrap_or("(anonymous namespace)".into())),
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                    parts.push(
                        outer.name().filter(|name| !name.starts_with("<lambda")).unwrap_or("{lambda}".into()),
                    );
                }
                gimli::DW_TAG_subprogram if parts.len() > 1 => parts.extend(outer.name()),
                _ => {}
            }
        }
        parts.reverse();
        Some(parts.join("::"))
    }

    /// Returns the type parameters of a Rust function, which its declaration or its definition may list.
    fn list_type_parameters(&self) -> Vec<TypeParameter> {
        let list_own = |function: Die| {
            let children = function.children().into_iter();
            let parameters = children.filter(|child| child.tag() == gimli::DW_TAG_template_type_parameter);
            let convert = |parameter: Die| TypeParameter {
                name: parameter.name().unwrap_or_default(),
                type_name: parameter.declared_type().map(|argument| argument.name()).unwrap_or_default(),
            };
            parameters.map(convert).collect::<Vec<_>>()
        };
        let functions = self.origins().filter(|origin| origin.tag() == gimli::DW_TAG_subprogram);
        functions.map(list_own).find(|parameters| !parameters.is_empty()).unwrap_or_default()
    }

    /// Whether this function is the body of a C++ lambda.
    pub fn is_lambda(&self) -> bool {
        let class = || self.origins().last()?.ancestors().next();
        self.name().is_some_and(|name| name.starts_with("operator()"))
            && class().is_some_and(|class| class.name().is_none_or(|name| name.starts_with("<lambda")))
    }

    /// Where a function is defined. `lines` is the unit with the line table, for split DWARF.
    pub fn definition(&self, lines: &Unit) -> Option<Position> {
        let file = self.origins().find_map(|die| {
            let unit = if die.unit.raw().dwo_id.is_some() { lines } else { &die.unit };
            file_attribute(&die, gimli::DW_AT_decl_file, unit)
        })?;
        Some(Position { file, line: self.declared_line()? as u32, column: 0 })
    }

    /// Every call that was inlined into this function, at any depth.
    pub fn inlined_calls(&self) -> Vec<Die> {
        let mut calls = Vec::new();
        let raw = self.unit.raw();
        let Ok(mut entries) = raw.entries_at_offset(self.raw().offset()) else { return calls };
        let _ = entries.next_dfs();
        while let Some(entry) = entries.next_dfs().ok().flatten().filter(|entry| entry.depth() > 0) {
            if entry.tag() == gimli::DW_TAG_inlined_subroutine {
                calls.extend(self.unit.die(entry.offset()));
            }
        }
        calls
    }
}
