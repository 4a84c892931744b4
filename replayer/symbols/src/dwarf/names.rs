//! An index of the names that a unit declares.

use std::path::Path;

use gimli::{AttributeValue, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Member, Type, Unit};
use crate::demangle::stem;
use crate::origin::is_listed;

/// Namespaces whose classes and functions are not searched, since no unqualified name refers into them.
const LIBRARY_NAMESPACES: &str = "std __gnu_cxx __pstl core alloc";

/// An entry that the source spells by its name.
pub struct Declaration {
    pub name: String,
    pub line: u32,
    /// 0 if unknown.
    pub column: u32,
    pub is_function: bool,
}

#[derive(Default)]
pub struct NameIndex {
    /// Each name, and whether a function or a type has it.
    names: FxHashMap<String, bool>,
    members: FxHashMap<String, Vec<UnitOffset>>,
    /// Typedefs and the definitions of records.
    types: FxHashMap<String, Vec<UnitOffset>>,
    /// By index into the line table's files.
    declarations: FxHashMap<u64, Vec<Declaration>>,
}

impl Unit {
    pub fn names(&self) -> &NameIndex {
        self.parsed.names.get_or_init(|| NameIndex::new(self))
    }

    /// Returns the typedef or record called `name`, unless that name has several meanings.
    pub fn find_type(&self, name: &str) -> Option<Type> {
        let mut types =
            self.names().types.get(name)?.iter().filter_map(|offset| self.die(*offset)).map(Type::from);
        let first = types.next()?;
        types
            .all(|other| (other.identity(), other.is_c_atomic()) == (first.identity(), first.is_c_atomic()))
            .then_some(first)
    }

    /// Returns the data members called `name`, of all the records outside the standard library.
    pub fn find_members(&self, name: &str) -> Vec<Member> {
        let offsets = self.names().members.get(name).into_iter().flatten();
        offsets.filter_map(|offset| Member::read(&self.die(*offset)?)).collect()
    }
}

impl NameIndex {
    fn new(unit: &Unit) -> NameIndex {
        let mut index = NameIndex::default();
        // The depth of the outermost open library namespace, and of the entry in it whose children are skipped.
        let (mut library_depth, mut skipped_depth) = (None, None);
        let _ = unit.scan(|offset, depth, abbreviation| {
            skipped_depth = skipped_depth.filter(|skipped| depth > *skipped);
            library_depth = library_depth.filter(|library| depth > *library);
            let is_namespace = abbreviation.tag() == gimli::DW_TAG_namespace;
            if skipped_depth.is_some() || depth == 0 {
                return;
            }
            if library_depth.is_some() && !is_namespace {
                skipped_depth = Some(depth);
            }
            let has_name = abbreviation.attributes().iter().any(|each| each.name() == gimli::DW_AT_name);
            let name = has_name.then(|| index.add_entry(unit, offset)).flatten();
            if is_namespace && depth == 1 && name.is_some_and(|name| is_listed(LIBRARY_NAMESPACES, &name)) {
                library_depth = Some(depth);
            }
        });
        index
    }

    /// Returns the entry's name.
    fn add_entry(&mut self, unit: &Unit, offset: UnitOffset) -> Option<String> {
        let entry = unit.die(offset)?;
        let name = stem(&entry.string(gimli::DW_AT_name)?).to_owned();
        let tag = entry.tag();
        let is_object =
            matches!(tag, gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter | gimli::DW_TAG_member);
        let is_value = is_object || matches!(tag, gimli::DW_TAG_enumerator | gimli::DW_TAG_label);
        *self.names.entry(name.clone()).or_default() |= !is_value;
        if tag == gimli::DW_TAG_member {
            self.members.entry(name.clone()).or_default().push(offset);
        }
        let is_type = matches!(
            tag,
            gimli::DW_TAG_typedef
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type
        );
        if is_type && !entry.has(gimli::DW_AT_declaration) {
            self.types.entry(name.clone()).or_default().push(offset);
        }

        // Compilers give reserved names to the objects that they generate, and do not mark all of those.
        let is_function = tag == gimli::DW_TAG_subprogram;
        let is_spelled = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !name.is_empty()
            && !name.starts_with('_')
            && !matches!(&*name, "this" | "operator")
            && !entry.has(gimli::DW_AT_artificial);
        if (is_object || is_function)
            && is_spelled
            && let Some(AttributeValue::FileIndex(file)) = entry.attribute(gimli::DW_AT_decl_file)
            && let Some(line) = entry.number(gimli::DW_AT_decl_line).filter(|line| *line != 0)
        {
            let column = entry.number(gimli::DW_AT_decl_column).unwrap_or(0) as u32;
            let declaration = Declaration { name: name.clone(), line: line as u32, column, is_function };
            self.declarations.entry(file).or_default().push(declaration);
        }
        Some(name)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// Whether `name` is that of a function or a type.
    pub fn is_callable(&self, name: &str) -> bool {
        self.names.get(name) == Some(&true)
    }

    /// Returns the declarations in the file at `path`. `unit` is the indexed unit. If it is a split unit, its
    /// file indices refer to the line table of `lines`.
    pub fn list_declarations(
        &self,
        path: &Path,
        lines: &Unit,
        unit: &Unit,
    ) -> impl Iterator<Item = &Declaration> {
        let files = if unit.raw().dwo_id.is_some() { lines.files() } else { unit.files() };
        let indices: FxHashSet<u64> =
            (0..).zip(files).filter(|(_, file)| ***file == *path).map(|(index, _)| index).collect();
        indices.into_iter().filter_map(|index| self.declarations.get(&index)).flatten()
    }
}
