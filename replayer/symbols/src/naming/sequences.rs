//! Where the elements of a vector, string, slice or heap array lie.

use racewit_format::Addr;

use crate::Memory;
use crate::demangle::stem;
use crate::dwarf::{Shape, Storage, Type};

pub const MAX_DEPTH: usize = 8;

pub struct Sequence {
    pub start: u64,
    pub bytes: u64,
    pub element: Type,
}

/// The offsets within a library sequence of the fields that say where its elements are.
pub struct Layout {
    pub start: u64,
    pub extent: Extent,
    pub element: Type,
}

#[derive(Clone, Copy)]
pub enum Extent {
    End(u64),
    Count(u64),
}

impl Layout {
    pub fn of(of: &Type) -> Option<Layout> {
        let field = |names: &[&str]| Some(find_field(of, names, MAX_DEPTH)?.0);
        let pointer =
            |names: &[&str]| match find_field(of, names, MAX_DEPTH).map(|(at, of)| (at, of.shape()))? {
                (at, Shape::Pointer { target, .. }) => Some((at, target?)),
                _ => None,
            };
        let name = of.name();
        let ((start, element), extent) = match stem(&name) {
            "vector" if of.is_library() && !name.starts_with("vector<bool") => {
                (pointer(&["_M_start", "__begin_"])?, Extent::End(field(&["_M_finish", "__end_"])?))
            }
            "basic_string" if of.is_library() => {
                (pointer(&["_M_p"])?, Extent::Count(field(&["_M_string_length"])?))
            }
            // A `Vec` keeps its pointer untyped.
            "Vec" if of.is_library() => {
                ((field(&["pointer"])?, of.first_type_parameter()?), Extent::Count(field(&["len"])?))
            }
            _ if of.is_rust() && (name.contains('[') || name.ends_with("str")) => {
                find_field(of, &["data_ptr"], 0)?;
                (pointer(&["data_ptr"])?, Extent::Count(field(&["length"])?))
            }
            _ => return None,
        };
        Some(Layout { start, extent, element })
    }
}

impl Sequence {
    /// The elements of the library sequence at `offset` in `storage`, if `of` is one.
    pub fn of(of: &Type, storage: &Storage, offset: u64, memory: &dyn Memory) -> Option<Sequence> {
        let Layout { start, extent, element } = Layout::of(of)?;
        let field = |at: u64| storage.integer(offset.wrapping_add(at), 8, memory);
        let start = field(start)?;
        let bytes = match extent {
            Extent::End(at) => field(at)?.checked_sub(start)?,
            Extent::Count(at) => field(at)?.checked_mul(element.size()?)?,
        };
        Some(Sequence { start, bytes, element })
    }

    /// The array that fills the heap block which starts at `start`, if one does.
    pub fn on_heap(start: u64, element: &Type, memory: &dyn Memory) -> Option<Sequence> {
        let size = element.size().filter(|&size| size > 0)?;
        let bytes = match memory.block(Addr(start)) {
            Some(block) => {
                Some(block.end - block.start).filter(|bytes| block.start.0 == start && bytes % size == 0)?
            }
            None => chunk_size(start, memory).map(|usable| usable - usable % size)?,
        };
        Some(Sequence { start, bytes, element: element.clone() })
    }
}

/// The offset and type of the first field with one of these names, at any depth.
pub fn find_field(record: &Type, names: &[&str], depth: usize) -> Option<(u64, Type)> {
    let members = record.members(&|_, _| None);
    let own = members.iter().find(|member| member.name.as_deref().is_some_and(|name| names.contains(&name)));
    own.map(|member| (member.offset, member.of.clone())).or_else(|| {
        members.iter().take(4).find_map(|member| {
            let (offset, of) = find_field(&member.of, names, depth.checked_sub(1)?)?;
            Some((offset.wrapping_add(member.offset), of))
        })
    })
}

/// The usable size of the glibc chunk whose data starts here, if its header and its neighbour's agree.
fn chunk_size(start: u64, memory: &dyn Memory) -> Option<u64> {
    const PREVIOUS_IN_USE: u64 = 1;
    const MAPPED: u64 = 2;
    let header = memory.integer(start.checked_sub(8).filter(|_| start.is_multiple_of(16))?, 8)?;
    let size = Some(header & !7).filter(|size| size % 16 == 0 && (32..1 << 40).contains(size))?;
    if header & MAPPED != 0 {
        return (start % 4096 == 16 && size % 4096 == 0).then_some(size - 16);
    }
    let next = memory.integer(start.checked_add(size - 8)?, 8)?;
    (next & PREVIOUS_IN_USE != 0 && next & 8 == 0 && (16..1 << 40).contains(&next)).then_some(size - 8)
}
