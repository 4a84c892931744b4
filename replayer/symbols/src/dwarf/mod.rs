//! DWARF, read one compilation unit at a time.
//!
//! This sits directly on gimli, since addr2line keeps neither lexical scopes nor the entries behind
//! its frames, and naming a variable needs both.

mod die;
mod expression;
mod lines;
mod names;
mod reader;
mod scopes;
mod starts;
mod statics;
mod types;
mod unit;
mod values;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use gimli::{DebugTypeSignature, Dwarf, DwarfPackage, DwoId, SectionId, UnitHeader, UnitOffset, UnitType};
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};

pub use die::Die;
pub use expression::{Fragment, Machine, Storage, evaluate};
pub use lines::{Position, file_paths};
pub use names::Declaration;
pub use reader::Reader;
pub use scopes::Call;

pub use types::{Member, Shape, Type};
pub use unit::{Unit, split_paths};
pub use values::Variants;

use crate::{Files, elf};

/// The debug info of one module.
pub struct DebugInfo {
    main: Rc<DwarfFile>,
    binary: PathBuf,
    files: Rc<dyn Files>,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    /// The index of the unit that describes each piece of code.
    code: OnceCell<RangeMap<u64, usize>>,
    statics: OnceCell<statics::Index>,
    /// The index of the first unit with code whose line table names each file.
    source_units: OnceCell<FxHashMap<PathBuf, usize>>,
}

impl DebugInfo {
    /// `bytes`, found at `path`, is the file that holds the DWARF of `binary`.
    pub fn load(binary: &Path, path: &Path, bytes: &Bytes, files: Rc<dyn Files>) -> Option<DebugInfo> {
        let file = elf::parse(bytes).filter(elf::has_dwarf)?;
        let mut dwarf = read_sections(bytes, |id| Some(id.name()))?;
        let alt = elf::alt_file(path, &file, &*files).map(|(_, bytes)| bytes);
        let read_alt = || read_sections(alt.as_ref()?, |id| Some(id.name()));
        if let Some(alt) = read_alt() {
            dwarf.set_sup(alt);
        }
        Some(DebugInfo {
            main: DwarfFile::new(dwarf, read_alt().map(|alt| DwarfFile::new(alt, None))),
            binary: binary.to_owned(),
            files,
            package: OnceCell::new(),
            code: OnceCell::new(),
            statics: OnceCell::new(),
            source_units: OnceCell::new(),
        })
    }

    /// The unit that holds the line table for `pc`. With split DWARF, that is a skeleton.
    pub fn unit_at(&self, pc: u64) -> Option<Unit> {
        self.main.unit(*self.code().get(&pc)?)
    }

    pub fn code_ranges(&self) -> impl Iterator<Item = (Range<u64>, Unit)> {
        self.code().iter().filter_map(|(range, &index)| Some((range.clone(), self.main.unit(index)?)))
    }

    /// Returns the first unit with code whose line table names `path`, and the unit that holds its entries.
    pub fn find_units_by_source(&self, path: &Path) -> Option<(Unit, Unit)> {
        let source_units = self.source_units.get_or_init(|| {
            let indices: BTreeSet<usize> = self.code().iter().map(|(_, index)| *index).collect();
            let list_files = |index: usize| {
                let paths = self.main.unit(index).map(|unit| file_paths(unit.raw())).unwrap_or_default();
                paths.into_iter().map(move |path| (path, index))
            };
            // A later entry replaces an earlier one.
            indices.into_iter().rev().flat_map(list_files).collect()
        });
        let lines = self.main.unit(*source_units.get(path)?)?;
        Some((lines.clone(), self.entries_of(&lines)))
    }

    fn code(&self) -> &RangeMap<u64, usize> {
        self.code.get_or_init(|| {
            let mut code = RangeMap::new();
            // clang writes no `.debug_aranges`, so its units must be opened to learn their ranges.
            let mut listed = FxHashSet::default();
            for header in self.main.dwarf.debug_aranges.headers().map_while(Result::ok) {
                let Some(index) = self.main.index_of(header.debug_info_offset().0) else { continue };
                for range in header.entries().map_while(Result::ok).filter_map(|entry| live(entry.range())) {
                    listed.insert(index);
                    code.insert(range, index);
                }
            }
            for index in (0..self.main.headers.len()).filter(|index| !listed.contains(index)) {
                let ranges = self.main.unit(index).and_then(|unit| unit.root()).map(|root| root.ranges());
                code.extend(ranges.into_iter().flatten().map(|range| (range, index)));
            }
            code
        })
    }

    /// The unit that holds the entries of `unit`: itself, unless it is a skeleton.
    fn entries_of(&self, unit: &Unit) -> Unit {
        unit.split(|id| self.split_dwarf(unit, id)).unwrap_or_else(|| unit.clone())
    }

    fn split_dwarf(&self, skeleton: &Unit, id: DwoId) -> Option<Dwarf<Reader>> {
        let parent = &self.main.dwarf;
        let packaged = self.package().and_then(|package| package.find_cu(id, parent).ok()?);
        packaged.or_else(|| {
            let bytes =
                split_paths(skeleton.raw(), &self.binary).iter().find_map(|path| self.files.read(path))?;
            let mut dwarf = read_sections(&bytes, SectionId::dwo_name)?;
            dwarf.make_dwo(parent);
            Some(dwarf)
        })
    }

    fn package(&self) -> Option<&DwarfPackage<Reader>> {
        let load = || {
            let bytes = self.files.read(&elf::package_path(&self.binary))?;
            let file = elf::parse(&bytes)?;
            let section = |id: SectionId| Ok::<_, gimli::Error>(section(&bytes, &file, id.dwo_name()));
            DwarfPackage::load(section, Reader::default()).ok()
        };
        self.package.get_or_init(load).as_ref()
    }
}

/// Drops empty ranges, and those of code that the linker discarded.
fn live(range: gimli::Range) -> Option<Range<u64>> {
    (range.begin > 1 && range.begin < range.end).then_some(range.begin..range.end)
}

fn read_sections(bytes: &Bytes, name: fn(SectionId) -> Option<&'static str>) -> Option<Dwarf<Reader>> {
    let file = elf::parse(bytes)?;
    Dwarf::load(|id| Ok::<_, Infallible>(section(bytes, &file, name(id)))).ok()
}

fn section(bytes: &Bytes, file: &elf::Elf, name: Option<&str>) -> Reader {
    name.map(|name| Reader::new(elf::shared_section(bytes, file, name))).unwrap_or_default()
}

/// The units of one file: a binary, a dwz file or a split unit.
struct DwarfFile {
    dwarf: Dwarf<Reader>,
    alt: Option<Rc<DwarfFile>>,
    /// Those of `.debug_info` in order, then those of `.debug_types`.
    headers: Vec<UnitHeader<Reader>>,
    units: Vec<OnceCell<Option<Rc<unit::Parsed>>>>,
    signatures: FxHashMap<DebugTypeSignature, (usize, UnitOffset)>,
}

impl DwarfFile {
    fn new(dwarf: Dwarf<Reader>, alt: Option<Rc<DwarfFile>>) -> Rc<DwarfFile> {
        let headers: Vec<_> =
            dwarf.units().map_while(Result::ok).chain(dwarf.type_units().map_while(Result::ok)).collect();
        let signatures = (headers.iter().enumerate())
            .filter_map(|(index, header)| match header.type_() {
                UnitType::Type { type_signature, type_offset }
                | UnitType::SplitType { type_signature, type_offset } => {
                    Some((type_signature, (index, type_offset)))
                }
                _ => None,
            })
            .collect();
        Rc::new(DwarfFile { units: vec![OnceCell::new(); headers.len()], dwarf, alt, headers, signatures })
    }

    /// The index of the unit that holds this offset into `.debug_info`.
    fn index_of(&self, offset: usize) -> Option<usize> {
        let starts_before =
            |header: &UnitHeader<Reader>| header.debug_info_offset().is_some_and(|at| at.0 <= offset);
        self.headers.partition_point(starts_before).checked_sub(1)
    }
}
