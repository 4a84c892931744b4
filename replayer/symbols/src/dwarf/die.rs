//! A debugging information entry that can follow its own references.

use std::iter::successors;
use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset};

use super::unit::Nest;
use super::{Reader, Unit};

/// An inlined copy of a method refers to its abstract form, and that to its declaration; link-time
/// optimisation adds a link or two. Anything much longer is a cycle.
const MAX_ORIGINS: usize = 8;

#[derive(Clone)]
pub struct Die {
    pub unit: Unit,
    entry: DebuggingInformationEntry<Reader>,
}

impl Unit {
    pub(super) fn die(&self, offset: UnitOffset) -> Option<Die> {
        Some(Die { unit: self.clone(), entry: self.raw().entry(offset).ok()? })
    }

    /// Visits the offset, depth and tag of every entry, without decoding attributes.
    pub(super) fn scan(
        &self,
        mut visit: impl FnMut(UnitOffset, isize, &gimli::Abbreviation),
    ) -> gimli::Result<()> {
        let raw = self.raw();
        let mut entries = raw.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            if let Some(abbreviation) = entries.read_abbreviation()? {
                visit(offset, depth, abbreviation);
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
        Ok(())
    }

    fn nesting(&self) -> &[Nest] {
        self.parsed.nesting.get_or_init(|| {
            let mut nests: Vec<Nest> = Vec::new();
            let mut open: Vec<(isize, usize)> = Vec::new();
            let _ = self.scan(|offset, depth, abbreviation| {
                while let Some((_, closed)) = open.pop_if(|(opened_at, _)| *opened_at >= depth) {
                    nests[closed].entries.end = offset.0;
                }
                if depth > 0 && abbreviation.has_children() {
                    let parent = open.last().map(|&(_, parent)| parent);
                    open.push((depth, nests.len()));
                    nests.push(Nest { entries: offset.0..usize::MAX, parent });
                }
            });
            nests
        })
    }
}

impl Die {
    pub fn raw(&self) -> &DebuggingInformationEntry<Reader> {
        &self.entry
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    /// Tells this entry from every other that is open.
    pub fn identity(&self) -> (usize, usize) {
        (self.unit.id(), self.entry.offset().0)
    }

    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.entry.attr_value(name)
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.entry.has_attr(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    pub fn string(&self, name: DwAt) -> Option<String> {
        Some(self.unit.raw().attr_string(self.attribute(name)?).ok()?.text())
    }

    pub fn reference(&self, name: DwAt) -> Option<Die> {
        let file = &self.unit.file;
        match self.attribute(name)? {
            AttributeValue::UnitRef(offset) => self.unit.die(offset),
            AttributeValue::DebugInfoRef(offset) => file.die(offset),
            AttributeValue::DebugInfoRefSup(offset) => file.alt.as_ref()?.die(offset),
            AttributeValue::DebugTypesRef(signature) => {
                let &(index, offset) = file.signatures.get(&signature)?;
                file.unit(index)?.die(offset)
            }
            _ => None,
        }
    }

    /// This entry, then those that it completes or is a copy of.
    pub fn origins(&self) -> impl Iterator<Item = Die> + use<> {
        let origin = |die: &Die| {
            die.reference(gimli::DW_AT_abstract_origin).or_else(|| die.reference(gimli::DW_AT_specification))
        };
        successors(Some(self.clone()), origin).take(MAX_ORIGINS)
    }

    pub fn name(&self) -> Option<String> {
        self.origins().find_map(|die| die.string(gimli::DW_AT_name))
    }

    pub fn linkage_name(&self) -> Option<String> {
        let name = |die: Die| {
            die.string(gimli::DW_AT_linkage_name).or_else(|| die.string(gimli::DW_AT_MIPS_linkage_name))
        };
        self.origins().find_map(name)
    }

    pub fn declared_line(&self) -> Option<u64> {
        self.origins().find_map(|die| die.number(gimli::DW_AT_decl_line))
    }

    pub fn children(&self) -> Vec<Die> {
        let mut children = Vec::new();
        let raw = self.unit.raw();
        let Ok(mut tree) = raw.entries_tree(Some(self.entry.offset())) else { return children };
        let Ok(root) = tree.root() else { return children };
        let mut nodes = root.children();
        while let Ok(Some(node)) = nodes.next() {
            children.push(Die { unit: self.unit.clone(), entry: node.entry().clone() });
        }
        children
    }

    /// The entries around this one, innermost first, without the unit's own.
    pub fn ancestors(&self) -> impl Iterator<Item = Die> {
        let offset = self.entry.offset().0;
        let nests = self.unit.nesting();
        let nearest = nests.partition_point(|nest| nest.entries.start < offset).checked_sub(1);
        successors(nearest, |&index| nests[index].parent)
            .filter(move |&index| nests[index].entries.contains(&offset))
            .filter_map(|index| self.unit.die(UnitOffset(nests[index].entries.start)))
    }

    /// The addresses of this entry's code.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let ranges = self.unit.raw().die_ranges(&self.entry).into_iter().flatten();
        ranges.map_while(Result::ok).filter_map(super::live).collect()
    }
}
