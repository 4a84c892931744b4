//! An object that an expression of the source designates.

use std::ops::Range;

use crate::dwarf::{Member, Shape, Type};

/// Limit on nested anonymous members and base classes.
const MAX_MEMBER_DEPTH: usize = 8;

#[derive(Clone, Default)]
pub struct Lvalue {
    pub tokens: Range<usize>,
    /// The variable that holds the object. `None` if a pointer leads to it.
    pub variable: Option<String>,
    pub has_computed_subscript: bool,
    /// The name of the last member in the expression.
    pub field: Option<String>,
    pub value_type: Option<Type>,
    /// In bytes from the start of the variable or of the last pointer's target. A computed subscript counts as 0.
    pub offset: Option<u64>,
}

impl Lvalue {
    /// Whether its address is computed at run time.
    pub fn is_indirect(&self) -> bool {
        self.variable.is_none() || self.has_computed_subscript
    }

    pub fn size(&self) -> Option<u64> {
        self.value_type.as_ref()?.size()
    }

    pub fn is_atomic(&self) -> bool {
        self.value_type.as_ref().is_some_and(Type::is_c_atomic)
    }
}

/// If `lvalue` is a C++ reference, returns the object that it refers to.
pub fn follow_reference(lvalue: Lvalue) -> Lvalue {
    match lvalue.value_type.as_ref().map(Type::shape) {
        Some(Shape::Pointer { target, is_reference: true }) => {
            Lvalue { variable: None, field: None, value_type: target, offset: Some(0), ..lvalue }
        }
        _ => lvalue,
    }
}

/// Returns the member of `record` called `name`, with its offset in `record`.
pub fn find_member(record: &Type, name: &str) -> Option<Member> {
    find_nested_member(record, name, MAX_MEMBER_DEPTH)
}

fn find_nested_member(record: &Type, name: &str, depth: usize) -> Option<Member> {
    record.members(&|_, _| None).into_iter().find_map(|member| match &member.name {
        Some(own) => (own == name).then_some(member),
        None => {
            let inner = find_nested_member(&member.of, name, depth.checked_sub(1)?)?;
            Some(Member { offset: member.offset.checked_add(inner.offset)?, ..inner })
        }
    })
}
