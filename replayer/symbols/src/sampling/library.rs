//! What the types of the C++ and Rust standard libraries hold for their users.

use crate::demangle::stem;
use crate::dwarf::{Shape, Type};
use crate::naming::sequences::{Extent, Layout, MAX_DEPTH, find_field};
use crate::origin::is_listed;

/// Wrappers, and the fields that may hold their contents.
const WRAPPERS: [(&str, &[&str]); 9] = [
    ("atomic atomic_flag __atomic_base", &["_M_i", "_M_p", "_M_fp", "__a_value"]),
    ("array", &["_M_elems", "__elems_"]),
    ("queue stack priority_queue", &["c"]),
    ("Mutex RwLock ArcInner", &["data"]),
    ("Cell UnsafeCell SyncUnsafeCell RefCell RcInner RcBox ManuallyDrop", &["value"]),
    ("Arc Rc", &["ptr"]),
    ("NonNull Unique Pin", &["pointer", "__pointer"]),
    ("MutexGuard RwLockWriteGuard", &["lock"]),
    ("Wrapping Saturating Reverse Align1 Align2 Align4 Align8", &["__0"]),
];
const SMART_POINTERS: &str = "unique_ptr shared_ptr reference_wrapper";
/// Containers that are not laid out in a row, and the fields that may hold their sizes.
const CONTAINERS: [(&str, &[&str]); 5] = [
    ("map set multimap multiset", &["_M_node_count"]),
    ("unordered_map unordered_set unordered_multimap unordered_multiset", &["_M_element_count"]),
    ("list", &["_M_size"]),
    ("HashMap HashSet", &["items"]),
    ("VecDeque LinkedList BTreeMap BTreeSet BinaryHeap", &["len", "length"]),
];

pub enum Contents {
    /// One value, at this offset.
    Wrapped(u64, Type),
    /// Rust's `AtomicBool` holds a byte.
    Flag,
    Sequence(Layout),
    /// The offsets of the pointer to the bytes, and of their extent.
    Text(u64, Extent),
    /// Only the number of elements is known, at this offset.
    Counted(u64),
    Private,
}

/// `None` for a record of the user's, and for an enum such as `Option`.
pub fn contents(of: &Type) -> Option<Contents> {
    let name = of.name();
    if of.is_rust() && (name.starts_with(['&', '*']) || name.starts_with("alloc::boxed::Box<")) {
        // A wide pointer: to a slice, a `str`, a trait object, or a structure that ends in one.
        let target = ["&mut ", "&", "*const ", "*mut ", "alloc::boxed::Box<"]
            .iter()
            .find_map(|each| name.strip_prefix(each));
        return Some(match (target, Layout::of(of)) {
            (Some("str"), Some(layout)) => text(layout),
            (Some(target), Some(layout)) if target.starts_with('[') => Contents::Sequence(layout),
            _ => Contents::Private,
        });
    }
    if !of.is_library() || of.variants().is_some() {
        return None;
    }
    let field = |table: &[(&str, &[&str])]| {
        let (_, fields) = table.iter().find(|(types, _)| is_listed(types, stem(&name)))?;
        find_field(of, fields, MAX_DEPTH)
    };
    let wrapped = |(offset, of)| Contents::Wrapped(offset, of);
    let known = match stem(&name) {
        "pair" | "Range" => return None,
        _ if name == "AtomicBool" || name == "Atomic<bool>" => Some(Contents::Flag),
        stem if stem.starts_with("Atomic") => find_field(of, &["v"], 0).map(wrapped),
        "String" => find_field(of, &["vec"], 0).and_then(|(_, vector)| Layout::of(&vector)).map(text),
        // clang describes libstdc++'s string only in part, but its layout belongs to the ABI.
        "basic_string" if name.starts_with("basic_string<char,") => Layout::of(of)
            .map(text)
            .or_else(|| of.is_within("__cxx11").then_some(Contents::Text(0, Extent::Count(8)))),
        "basic_string" => None,
        stem if is_listed(SMART_POINTERS, stem) && !name.contains("[]") => {
            first_pointer(of, MAX_DEPTH).map(wrapped)
        }
        _ => {
            (Layout::of(of).map(Contents::Sequence)).or_else(|| field(&WRAPPERS).map(wrapped)).or_else(|| {
                field(&CONTAINERS)
                    .filter(|(_, count)| count.size() == Some(8))
                    .map(|(at, _)| Contents::Counted(at))
            })
        }
    };
    Some(known.unwrap_or(Contents::Private))
}

fn text(layout: Layout) -> Contents {
    Contents::Text(layout.start, layout.extent)
}

/// The pointer to the type's first parameter, beside which there may be one to a deleter.
fn first_pointer(of: &Type, depth: usize) -> Option<(u64, Type)> {
    fn search(record: &Type, wanted: &Type, depth: usize) -> Option<(u64, Type)> {
        record.members(&|_, _| None).into_iter().find_map(|member| match member.of.shape() {
            Shape::Pointer { target, .. } => target
                .filter(|target| target.identity() == wanted.identity())
                .map(|_| (member.offset, member.of)),
            _ => search(&member.of, wanted, depth.checked_sub(1)?).map(|(at, of)| (at + member.offset, of)),
        })
    }
    search(of, &of.first_type_parameter()?, depth)
}
