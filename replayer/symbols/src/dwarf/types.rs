//! Types: their shapes, members and libraries.

use std::iter::successors;

use super::{Die, Variants};
use crate::demangle::stem;
use crate::origin::is_listed;

/// More typedefs and qualifiers on one type than this are a cycle.
const MAX_ALIASES: usize = 32;

const LOCKS: &str = "pthread_mutex_t pthread_rwlock_t pthread_spinlock_t pthread_cond_t pthread_barrier_t \
    pthread_once_t sem_t mtx_t cnd_t once_flag omp_lock_t omp_nest_lock_t";
const LIBRARY_LOCKS: &str = "mutex recursive_mutex timed_mutex recursive_timed_mutex shared_mutex \
    shared_timed_mutex condition_variable Mutex RwLock Condvar ReentrantLock Once Barrier";
const GUARDS: &str =
    "lock_guard unique_lock scoped_lock shared_lock MutexGuard RwLockReadGuard RwLockWriteGuard";
const LIBRARY_NAMESPACES: &str = "std __gnu_cxx core alloc hashbrown";

#[derive(Clone)]
pub struct Type(Die);

pub enum Shape {
    Scalar,
    /// `target` is absent for `void`. A reference is followed without being spelled.
    Pointer {
        target: Option<Type>,
        is_reference: bool,
    },
    /// The length of each dimension, if it is fixed.
    Array {
        element: Type,
        lengths: Vec<Option<u64>>,
    },
    Record,
}

#[derive(Clone)]
pub struct Member {
    /// Absent for a base class or an anonymous member.
    pub name: Option<String>,
    pub of: Type,
    pub offset: u64,
    /// For a bit field, the number of bytes that it touches.
    pub bit_field: Option<u64>,
    /// For a bit field, its lowest bit within them, and its width.
    pub bits: Option<(u64, u64)>,
}

impl From<Die> for Type {
    fn from(entry: Die) -> Type {
        Type(entry)
    }
}

impl Die {
    pub fn declared_type(&self) -> Option<Type> {
        self.origins().find_map(|die| die.reference(gimli::DW_AT_type)).map(Type)
    }
}

impl Type {
    /// This type, then each one that it renames or qualifies.
    pub(super) fn aliases(&self) -> impl Iterator<Item = Die> + use<> {
        let next = |die: &Die| match die.tag() {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => die.reference(gimli::DW_AT_type),
            _ => die.reference(gimli::DW_AT_signature),
        };
        successors(Some(self.0.clone()), next).take(MAX_ALIASES)
    }

    pub(super) fn underlying(&self) -> Die {
        self.aliases().last().unwrap_or_else(|| self.0.clone())
    }

    pub fn identity(&self) -> (usize, usize) {
        self.underlying().identity()
    }

    /// The name behind any typedefs.
    pub fn name(&self) -> String {
        self.underlying().name().unwrap_or_default()
    }

    pub fn shape(&self) -> Shape {
        let die = self.underlying();
        match die.tag() {
            gimli::DW_TAG_pointer_type => Shape::Pointer { target: die.declared_type(), is_reference: false },
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                Shape::Pointer { target: die.declared_type(), is_reference: true }
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                Shape::Record
            }
            gimli::DW_TAG_array_type => {
                let length = |range: &Die| {
                    range
                        .number(gimli::DW_AT_count)
                        .or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
                };
                let lengths =
                    die.children().iter().map(length).map(|length| length.filter(|&n| n > 0)).collect();
                die.declared_type().map_or(Shape::Scalar, |element| Shape::Array { element, lengths })
            }
            _ => Shape::Scalar,
        }
    }

    /// Absent for an incomplete type or an array of unknown length.
    pub fn size(&self) -> Option<u64> {
        let mut count = 1u64;
        let mut current = self.clone();
        for _ in 0..MAX_ALIASES {
            if let Some(size) = current.underlying().number(gimli::DW_AT_byte_size) {
                return count.checked_mul(size);
            }
            match current.shape() {
                Shape::Pointer { .. } => return count.checked_mul(8),
                Shape::Array { element, lengths } => {
                    count =
                        lengths.into_iter().try_fold(count, |count, length| count.checked_mul(length?))?;
                    current = element;
                }
                _ => return None,
            }
        }
        None
    }

    /// The fields and bases of a record. Of a Rust enum, those of the variant in use, which `read`
    /// decides by giving the integer of some size at some offset.
    pub fn members(&self, read: &dyn Fn(u64, usize) -> Option<u64>) -> Vec<Member> {
        let member = |die: &Die| match die.tag() {
            gimli::DW_TAG_variant_part => active_variant(die, read),
            _ => Member::read(die),
        };
        self.underlying().children().iter().filter_map(member).collect()
    }

    pub fn first_type_parameter(&self) -> Option<Type> {
        let children = self.underlying().children();
        children.iter().find(|child| child.tag() == gimli::DW_TAG_template_type_parameter)?.declared_type()
    }

    /// Whether an object may be longer than the type: it ends in a flexible array, or may be the base of
    /// a derived class.
    pub fn is_open_ended(&self) -> bool {
        let members = self.members(&|_, _| None);
        let ends_in_array = members.last().is_some_and(|last| {
            matches!(last.of.shape(), Shape::Array { lengths, .. } if matches!(lengths[..], [None | Some(1)]))
        });
        ends_in_array || self.underlying().has(gimli::DW_AT_containing_type)
    }

    pub fn is_rust_reference(&self) -> bool {
        self.is_rust() && !self.name().starts_with('*')
    }

    pub fn is_union(&self) -> bool {
        self.underlying().tag() == gimli::DW_TAG_union_type
    }

    pub fn is_rust(&self) -> bool {
        self.0.unit.is_rust()
    }

    /// Whether the C++ or Rust standard library declares it.
    pub fn is_library(&self) -> bool {
        let die = self.underlying();
        let declaration = die.origins().last().unwrap_or(die);
        let outermost = declaration.ancestors().last().filter(|outer| outer.tag() == gimli::DW_TAG_namespace);
        outermost.and_then(|outer| outer.name()).is_some_and(|name| is_listed(LIBRARY_NAMESPACES, &name))
    }

    /// Whether it is one of C's atomic types. DWARF 4 leaves only the typedefs of `<stdatomic.h>`.
    pub fn is_c_atomic(&self) -> bool {
        let is_standard = |name: String| crate::source::is_atomic_typedef(&name);
        self.aliases().any(|die| {
            let lacks_atomic_tag = || die.unit.raw().header.version() < 5;
            die.tag() == gimli::DW_TAG_atomic_type
                || die.tag() == gimli::DW_TAG_typedef
                    && lacks_atomic_tag()
                    && die.name().is_some_and(is_standard)
        })
    }

    pub fn is_atomic(&self) -> bool {
        let name = self.name();
        let sounds_atomic =
            name.starts_with("Atomic") || is_listed("atomic atomic_flag __atomic_base", stem(&name));
        self.is_c_atomic() || sounds_atomic && self.is_library()
    }

    /// Whether it holds a lock for the length of a scope.
    pub fn is_guard(&self) -> bool {
        is_listed(GUARDS, stem(&self.name())) && self.is_library()
    }

    pub fn is_lock(&self) -> bool {
        self.aliases().any(|die| die.name().is_some_and(|name| is_listed(LOCKS, &name)))
            || is_listed(LIBRARY_LOCKS, stem(&self.name())) && self.is_library()
    }
}

impl Member {
    pub(super) fn read(die: &Die) -> Option<Member> {
        if !matches!(die.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
            || die.has(gimli::DW_AT_declaration)
        {
            return None;
        }
        let of = die.declared_type()?;
        // The place of a virtual base is an expression, and is left out.
        let offset = if die.has(gimli::DW_AT_data_member_location) {
            die.number(gimli::DW_AT_data_member_location)?
        } else {
            0
        };
        let Some(bits) = die.number(gimli::DW_AT_bit_size) else {
            return Some(Member { name: die.name(), of, offset, bit_field: None, bits: None });
        };
        let first = die.number(gimli::DW_AT_data_bit_offset).or_else(|| {
            // The older form counts from the most significant bit of the storage unit.
            let unit_end =
                offset.checked_add(die.number(gimli::DW_AT_byte_size).or(of.size())?)?.checked_mul(8)?;
            unit_end.checked_sub(die.number(gimli::DW_AT_bit_offset)?.checked_add(bits)?)
        })?;
        let bit_field = Some((first % 8).saturating_add(bits).div_ceil(8));
        Some(Member { name: die.name(), of, offset: first / 8, bit_field, bits: Some((first % 8, bits)) })
    }
}

fn active_variant(part: &Die, read: &dyn Fn(u64, usize) -> Option<u64>) -> Option<Member> {
    let Variants { tag, variants } = Variants::read(part)?;
    let chosen = match tag {
        Some(tag) => {
            let value = read(tag.offset, tag.of.size()? as usize)?;
            let with = |wanted| variants.iter().find(|(value, _)| *value == wanted);
            with(Some(value)).or_else(|| with(None))
        }
        None => variants.first(),
    };
    Some(Member { name: None, ..chosen?.1.clone() })
}
