//! A compilation unit, with what has been learnt about it so far.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, DwLang, Dwarf, DwoId, MacroEntry, UnitOffset, UnitRef};
use path_clean::PathClean;
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lines::LineTable;
use super::names::NameIndex;
use super::{Die, DwarfFile, Reader};

#[derive(Clone)]
pub struct Unit {
    pub(super) file: Rc<DwarfFile>,
    pub(super) parsed: Rc<Parsed>,
}

pub(super) struct Parsed {
    raw: gimli::Unit<Reader>,
    split: OnceCell<Option<Unit>>,
    language: OnceCell<Option<DwLang>>,
    pub variables: OnceCell<FxHashMap<String, UnitOffset>>,
    pub names: OnceCell<NameIndex>,
    pub lines: OnceCell<LineTable>,
    pub functions: OnceCell<RangeMap<u64, UnitOffset>>,
    pub nesting: OnceCell<Vec<Nest>>,
}

/// A namespace, type or function that holds other entries.
pub(super) struct Nest {
    pub entries: Range<usize>,
    /// The index of the one that holds this one.
    pub parent: Option<usize>,
}

impl Parsed {
    fn new(raw: gimli::Unit<Reader>) -> Rc<Parsed> {
        Rc::new(Parsed {
            raw,
            split: OnceCell::new(),
            language: OnceCell::new(),
            variables: OnceCell::new(),
            names: OnceCell::new(),
            lines: OnceCell::new(),
            functions: OnceCell::new(),
            nesting: OnceCell::new(),
        })
    }
}

impl DwarfFile {
    pub(super) fn unit(self: &Rc<Self>, index: usize) -> Option<Unit> {
        let parse = || self.dwarf.unit(self.headers[index].clone()).ok().map(Parsed::new);
        Some(Unit { file: self.clone(), parsed: self.units.get(index)?.get_or_init(parse).clone()? })
    }

    pub(super) fn die(self: &Rc<Self>, offset: DebugInfoOffset) -> Option<Die> {
        let unit = self.unit(self.index_of(offset.0)?)?;
        unit.die(offset.to_unit_offset(&unit.raw().header)?)
    }
}

impl Unit {
    pub fn raw(&self) -> UnitRef<'_, Reader> {
        self.parsed.raw.unit_ref(&self.file.dwarf)
    }

    /// Tells this unit from the module's others.
    pub fn id(&self) -> usize {
        Rc::as_ptr(&self.parsed) as usize
    }

    /// The path of the main source file.
    pub fn path(&self) -> PathBuf {
        let raw = self.raw();
        [&raw.comp_dir, &raw.name].into_iter().flatten().map(Reader::text).collect()
    }

    pub fn root(&self) -> Option<Die> {
        self.die(self.raw().header.root_offset())
    }

    fn language(&self) -> Option<DwLang> {
        *self.parsed.language.get_or_init(|| match self.root()?.attribute(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        })
    }

    pub fn is_rust(&self) -> bool {
        self.language() == Some(gimli::DW_LANG_Rust)
    }

    pub fn get_producer(&self) -> Option<String> {
        self.root()?.string(gimli::DW_AT_producer)
    }

    pub fn is_from_llvm(&self) -> bool {
        self.get_producer().is_some_and(|producer| !producer.starts_with("GNU"))
    }

    /// For example `DW_LANG_C11`, or empty.
    pub fn get_language_name(&self) -> &'static str {
        self.language().and_then(|language| language.static_string()).unwrap_or_default()
    }

    pub fn is_cpp(&self) -> bool {
        self.get_language_name().contains("C_plus_plus")
    }

    /// The full unit behind a skeleton, whose sections `load` finds.
    pub(super) fn split(&self, load: impl FnOnce(DwoId) -> Option<Dwarf<Reader>>) -> Option<Unit> {
        let id = self.raw().dwo_id?;
        let open = || {
            let file = DwarfFile::new(load(id)?, None);
            let mut units =
                file.headers.iter().map(|header| file.dwarf.unit(header.clone()).ok()).enumerate();
            let (index, mut raw) =
                units.find_map(|(index, raw)| Some((index, raw.filter(|raw| raw.dwo_id == Some(id))?)))?;
            raw.copy_relocated_attributes(&self.parsed.raw);
            let parsed = file.units[index].get_or_init(|| Some(Parsed::new(raw))).clone()?;
            Some(Unit { file, parsed })
        };
        self.parsed.split.get_or_init(open).clone()
    }

    /// Every `#define` that the compiler saw, less the keyword, if it recorded them (`-g3`).
    pub fn macro_definitions(&self) -> Vec<String> {
        let raw = self.raw();
        let Some(root) = self.root() else { return Vec::new() };
        let table = |name| root.raw().attr(name)?.offset_value();
        let mut pending: Vec<_> = [gimli::DW_AT_macros, gimli::DW_AT_GNU_macros]
            .into_iter()
            .filter_map(|name| raw.macros(gimli::DebugMacroOffset(table(name)?)).ok())
            .chain(
                table(gimli::DW_AT_macro_info).and_then(|at| raw.macinfo(gimli::DebugMacinfoOffset(at)).ok()),
            )
            .collect();
        let mut imported = FxHashSet::default();
        let mut definitions = Vec::new();
        while let Some(entries) = pending.pop() {
            for entry in entries.map_while(Result::ok) {
                match entry {
                    MacroEntry::Define { text, .. } => {
                        definitions.extend(text.string(raw).map(|text| text.text()))
                    }
                    MacroEntry::Import { offset } if imported.insert(offset.0) => {
                        pending.extend(raw.macros(offset))
                    }
                    _ => {}
                }
            }
        }
        definitions
    }
}

/// Where the `.dwo` file of a skeleton may be: where it was built, or beside the binary.
pub fn split_paths<R: gimli::Reader>(unit: UnitRef<R>, binary: &Path) -> Vec<PathBuf> {
    let name = unit.dwo_id.and_then(|_| unit.attr_string(unit.dwo_name().ok()??).ok());
    let Some(name) = name.as_ref().map(to_path) else { return Vec::new() };
    let built = unit.comp_dir.as_ref().map(to_path).unwrap_or_default().join(&name).clean();
    vec![built, binary.with_file_name(name.file_name().unwrap_or_default())]
}

pub(super) fn to_path<R: gimli::Reader>(text: &R) -> PathBuf {
    use std::os::unix::ffi::OsStrExt;
    std::ffi::OsStr::from_bytes(&text.to_slice().unwrap_or_default()).into()
}
