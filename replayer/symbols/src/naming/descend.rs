//! Narrows an object that holds an access down to the field or element accessed.

use racewit_invariants::Kind;

use super::path::{Path, is_vptr};
use super::{Numeric, Variable};
use crate::Memory;
use crate::dwarf::{Member, Shape, Type};

/// Types nest a few dozen deep in C++ and Rust; more is a cycle.
pub const MAX_NESTING: usize = 48;

/// The access to name.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub address: u64,
    /// 0 stands for a lock of unknown size.
    pub size: u64,
    pub memory: Option<&'a dyn Memory>,
    /// The source of the access, which tells apart members that share bytes.
    pub line: &'a str,
}

impl Target<'_> {
    /// Names the access, which lies `offset` bytes into an object of type `of`.
    pub fn within(&self, mut path: Path, mut of: Type, mut offset: u64) -> Variable {
        let mut vptr = false;
        let mut atomic = false;
        for _ in 0..MAX_NESTING {
            atomic = of.is_atomic();
            // A Rust lock holds the data that it guards, and a C one has nothing else inside.
            if atomic || of.is_lock() && (self.size == 0 && offset == 0 || !of.is_rust()) {
                break;
            }
            match of.shape() {
                Shape::Array { element, lengths } => {
                    let Some(within) = self.element(&mut path, &element, &lengths, offset) else { break };
                    (of, offset) = (element, within);
                }
                Shape::Record => {
                    let Some(member) = self.member(&of, offset) else { break };
                    vptr = member.name.as_deref().is_some_and(is_vptr);
                    path = path.member(&of, &member);
                    (of, offset) = (member.of, offset - member.offset);
                }
                _ => break,
            }
        }
        let scalar = of.scalar().filter(|_| offset == 0 && of.size() == Some(self.size));
        let number = scalar.map(|scalar| match scalar {
            (Kind::Single | Kind::Double, _) => Numeric::Float,
            (_, true) => Numeric::Signed,
            (_, false) => Numeric::Unsigned,
        });
        Variable { name: path.finish(), atomic, is_vptr: vptr, number }
    }

    /// Adds a subscript for each dimension of which the access touches one element only. Gives the offset
    /// within the element if that is all of them.
    fn element(
        &self,
        path: &mut Path,
        element: &Type,
        lengths: &[Option<u64>],
        mut offset: u64,
    ) -> Option<u64> {
        for dimension in 0..lengths.len() {
            let stride = (lengths[dimension + 1..].iter())
                .try_fold(element.size()?, |size, &length| size.checked_mul(length?))?;
            let within = offset.checked_rem(stride).filter(|within| self.size <= stride - within)?;
            *path = path.element(offset / stride);
            offset = within;
        }
        Some(offset)
    }

    fn member(&self, record: &Type, offset: u64) -> Option<Member> {
        let start = self.address.wrapping_sub(offset);
        let mut members = record.members(&|at, size| self.memory?.integer(start.wrapping_add(at), size));
        let end = offset.saturating_add(self.size.max(1));
        members.retain(|member| {
            let size = member.bit_field.or_else(|| member.of.size()).unwrap_or(u64::MAX);
            member.offset < end && offset < member.offset.saturating_add(size) && !is_empty(&member.of, 4)
        });
        if members.len() > 1 {
            let shares_bytes = record.is_union() || members.iter().any(|member| member.bit_field.is_some());
            let is_mentioned =
                |member: &Member| self.words().any(|word| member.name.as_deref() == Some(word));
            if shares_bytes && members.iter().filter(|member| is_mentioned(member)).count() == 1 {
                members.retain(is_mentioned);
            } else if record.is_union() && record.is_library() {
                members.truncate(1);
            } else if members[0].name.is_none() && !shares_bytes && members[1].offset <= offset {
                // A member may lie in the padding at the end of a base class.
                members.remove(0);
            }
        }
        let [member] = <[Member; 1]>::try_from(members).ok()?;
        match member.bit_field {
            Some(_) => Some(Member { offset, ..member }),
            None => (member.offset <= offset).then_some(member),
        }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.line.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
    }
}

/// An empty C++ class has size 1, but shares its byte with other members.
fn is_empty(of: &Type, depth: usize) -> bool {
    let has_no_data =
        || of.members(&|_, _| Some(0)).iter().all(|member| depth > 0 && is_empty(&member.of, depth - 1));
    of.size() == Some(1) && matches!(of.shape(), Shape::Record) && has_no_data()
}
