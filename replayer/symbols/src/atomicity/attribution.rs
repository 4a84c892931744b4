//! Decides whether an instruction is the atomic operation or a plain access that has the same position.
//!
//! A macro's whole expansion has one position, and gcc also gives the position of an operation to the loads of its
//! arguments. The instruction's operand is therefore matched against the source's objects: by its static variable, by
//! its size, and by its displacement. Plain accesses to the function's own variables are not considered.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::expressions::Expressions;
use super::instruction;
use super::lvalue::Lvalue;
use super::operations::{Certainty, Form, Operation};
use super::pointers::PointerAccess;
use super::{Atomicity, Doubt, Site};
use crate::dwarf::Position;
use crate::source::Token;

const AMBIGUOUS: Atomicity = Atomicity::Unknown(Doubt::AmbiguousPosition);

/// The accesses of the source that one instruction may be.
pub struct Candidates {
    /// The object of each atomic operation, or `None` if it could not be parsed.
    atomic: Vec<Option<Lvalue>>,
    plain: Vec<Lvalue>,
    /// Every plain access only computes the address of an atomic operation's object.
    is_address_computation: bool,
    /// Some operation is only possibly atomic.
    is_uncertain: bool,
}

impl Site<'_> {
    /// Collects the objects of `operations`, and the plain accesses of this site's direction within the source bytes
    /// `extent`.
    pub(super) fn collect_candidates(
        &self,
        tokens: &[Token],
        expressions: &Expressions,
        operations: &[&Operation],
        extent: &Range<u32>,
    ) -> Candidates {
        let accesses = expressions
            .accesses
            .iter()
            .filter(|access| if self.modifies_memory() { access.writes } else { access.reads });
        let mut plain: Vec<&Lvalue> = accesses.map(|access| &access.lvalue).collect();
        plain.retain(|lvalue| !lvalue.is_atomic() && overlaps(&tokens[lvalue.tokens.start].span, extent));
        let mut atomic = Vec::new();
        for operation in operations {
            let target = match operation.form {
                Form::Call { takes_lvalue } => {
                    self.parse_target(tokens, operation.object.clone(), takes_lvalue)
                }
                Form::Object { name_index, .. } => expressions.find_atomic_object(name_index).cloned(),
                Form::Cast | Form::Opaque => None,
            };
            match (&target, operation.form) {
                (Some(target), Form::Call { takes_lvalue: true } | Form::Object { .. }) => {
                    plain.retain(|lvalue| lvalue.tokens != target.tokens)
                }
                (Some(_), _) | (None, Form::Call { takes_lvalue: false }) => {}
                // Any access that involves the operand may be the atomic one.
                (None, _) => plain.retain(|lvalue| !overlaps(&lvalue.tokens, &operation.object)),
            }
            atomic.push(target);
        }
        let is_in_operand = |lvalue: &&&Lvalue| {
            let contains = |object: &Range<usize>| {
                object.start <= lvalue.tokens.start && lvalue.tokens.end <= object.end
            };
            operations.iter().any(|operation| contains(&operation.object))
        };
        Candidates {
            atomic,
            is_address_computation: plain
                .iter()
                .filter(|lvalue| lvalue.is_indirect())
                .all(|lvalue| is_in_operand(&lvalue)),
            plain: plain.into_iter().cloned().collect(),
            is_uncertain: (operations.iter()).any(|operation| {
                matches!(operation.form, Form::Object { certainty: Certainty::Possible, .. })
            }),
        }
    }

    /// `has_position` selects the other instructions that `candidates` account for.
    pub(super) fn attribute_instruction(
        &self,
        candidates: Candidates,
        has_position: &dyn Fn(&Position) -> bool,
    ) -> Atomicity {
        let is_uncertain = candidates.is_uncertain;
        let atomicity = if instruction::fixed_address(&self.instruction).is_some() {
            self.match_static_variable(&candidates)
        } else {
            self.match_pointer_access(candidates, has_position)
        };
        if atomicity == Atomicity::Atomic && is_uncertain { AMBIGUOUS } else { atomicity }
    }

    /// The optimiser can replace a pointer by the address of a static variable, so a field's name matches too.
    fn match_static_variable(&self, candidates: &Candidates) -> Atomicity {
        let Some(location) = &self.static_location else {
            // Without a symbol, the operand is a constant or a slot of the GOT.
            return Atomicity::Atomic;
        };
        let matches = |lvalue: &Lvalue| match &lvalue.variable {
            Some(name) => {
                let contains = |start: u64| {
                    location
                        .offset
                        .checked_sub(start)
                        .is_some_and(|distance| distance < lvalue.size().unwrap_or(1))
                };
                let is_same_part = match lvalue.has_computed_subscript {
                    true => lvalue.field.is_none() || lvalue.field == location.field,
                    false => lvalue.offset.is_none_or(contains),
                };
                *name == location.name && is_same_part
            }
            None => lvalue.field.is_some() && lvalue.field == location.field,
        };
        let is_unnamed = |lvalue: &Lvalue| lvalue.variable.is_none() && lvalue.field.is_none();
        let has_unnamed_atomic =
            candidates.atomic.iter().any(|target| target.as_ref().is_none_or(is_unnamed));
        match (candidates.atomic.iter().flatten().any(matches), candidates.plain.iter().any(matches)) {
            (false, true) if !has_unnamed_atomic => Atomicity::Plain,
            (_, true) => AMBIGUOUS,
            (false, false) if candidates.plain.iter().any(is_unnamed) => AMBIGUOUS,
            (_, false) => Atomicity::Atomic,
        }
    }

    fn match_pointer_access(
        &self,
        mut candidates: Candidates,
        has_position: &dyn Fn(&Position) -> bool,
    ) -> Atomicity {
        candidates.plain.retain(|lvalue| lvalue.is_indirect() || self.is_global(lvalue));
        if candidates.plain.is_empty() || instruction::is_frame_access(&self.instruction) {
            return Atomicity::Atomic;
        }
        let mut accesses = self.list_pointer_accesses(has_position);
        self.select_by_origin(&mut candidates, &mut accesses);
        if candidates.plain.is_empty() {
            return Atomicity::Atomic;
        }
        let size = self.instruction.memory_size().size() as u64;
        let has_other_size = |target: &Option<Lvalue>| {
            target.as_ref().and_then(Lvalue::size).is_some_and(|other| other != size)
        };
        if candidates.atomic.iter().all(has_other_size) {
            return Atomicity::Plain;
        }

        let Some(own) = accesses.iter().find(|access| access.pc == self.pc) else { return AMBIGUOUS };
        // Compilers narrow and merge plain accesses, but a changed access still starts at the offset of a field.
        let may_be_plain = |lvalue: &Lvalue| {
            lvalue.size().is_none_or(|other| other == size) || lvalue.offset == Some(own.offset)
        };
        if !candidates.plain.iter().any(may_be_plain) {
            return Atomicity::Atomic;
        }
        match_offsets(&candidates, own, &accesses).unwrap_or_else(|| {
            let is_last_load = !self.module.feeds_address(self.pc, &accesses);
            if candidates.is_address_computation && is_last_load { Atomicity::Atomic } else { AMBIGUOUS }
        })
    }

    fn is_global(&self, lvalue: &Lvalue) -> bool {
        lvalue.variable.as_ref().is_some_and(|name| self.unit.variable_named(name).is_some())
    }

    /// Keeps the candidates and `accesses` of one static variable, if this instruction's address is computed from it and
    /// other instructions account for the other atomic objects. Otherwise keeps only the indirect plain candidates.
    fn select_by_origin(&self, candidates: &mut Candidates, accesses: &mut Vec<PointerAccess>) {
        let origins: FxHashMap<u64, String> = (accesses.iter())
            .filter_map(|access| Some((access.pc, self.module.find_variable_name(access.origin?)?)))
            .collect();
        let own = origins.get(&self.pc);
        let is_in_own = |lvalue: &Lvalue| own.is_some() && lvalue.variable.as_ref() == own;
        let is_accounted_for = |target: &Option<Lvalue>| match target.as_ref().map(|target| &target.variable)
        {
            Some(Some(name)) => origins.values().any(|origin| origin == name),
            _ => accesses.iter().any(|access| !origins.contains_key(&access.pc)),
        };
        let is_named = candidates.plain.iter().chain(candidates.atomic.iter().flatten()).any(is_in_own);
        // An atomic scalar is addressed directly, unless the code is position-independent.
        let is_direct = |target: &Option<Lvalue>| target.as_ref().is_some_and(|target| !target.is_indirect());
        if is_named && candidates.atomic.iter().all(|target| is_direct(target) || is_accounted_for(target)) {
            candidates.plain.retain(is_in_own);
            candidates.atomic.retain(|target| target.as_ref().is_some_and(is_in_own));
            accesses.retain(|access| origins.get(&access.pc) == own);
        } else {
            candidates.plain.retain(Lvalue::is_indirect);
        }
    }

    /// Both halves of a read-modify-write instruction are matched against the source's writes.
    fn modifies_memory(&self) -> bool {
        self.writes || self.is_read_modify_write()
    }

    /// Returns the accesses of this direction and position, within this function or this inlined copy of it.
    fn list_pointer_accesses(&self, has_position: &dyn Fn(&Position) -> bool) -> Vec<PointerAccess> {
        let code =
            self.calls.first().and_then(|call| call.function.as_ref()).map(|function| function.ranges());
        let mut accesses: Vec<_> = code
            .into_iter()
            .flatten()
            .flat_map(|range| self.module.list_pointer_accesses(range, self.modifies_memory()))
            .collect();
        accesses
            .retain(|access| self.lines.position(access.pc).is_some_and(|position| has_position(&position)));
        accesses
    }
}

/// Compares the displacement of `own` with the offsets of the candidates.
///
/// A pointer to an inner record can be folded into the displacements, which then all exceed the offsets by one unknown
/// shift. A shift is feasible if it maps each of `accesses` to a candidate, and some access to each atomic object.
/// Returns the class that all feasible shifts give to `own`.
fn match_offsets(
    candidates: &Candidates,
    own: &PointerAccess,
    accesses: &[PointerAccess],
) -> Option<Atomicity> {
    let atomic: Vec<u64> =
        candidates.atomic.iter().map(|target| target.as_ref()?.offset).collect::<Option<_>>()?;
    let plain: Vec<u64> = candidates.plain.iter().map(|lvalue| lvalue.offset).collect::<Option<_>>()?;
    let classify = |offset: u64| match (atomic.contains(&offset), plain.contains(&offset)) {
        (true, false) => Some(Atomicity::Atomic),
        (false, true) => Some(Atomicity::Plain),
        _ => None,
    };
    let has_one_base = accesses.iter().all(|access| access.base == own.base);
    let is_feasible = |shift: &u64| {
        let offsets: Vec<u64> = accesses.iter().map(|access| access.offset.wrapping_sub(*shift)).collect();
        (*shift == 0 || has_one_base)
            && offsets.iter().all(|offset| atomic.contains(offset) || plain.contains(offset))
            && atomic.iter().all(|offset| offsets.contains(offset))
    };
    let shifts =
        atomic.iter().chain(&plain).map(|offset| own.offset.wrapping_sub(*offset)).filter(is_feasible);
    let mut classes: Vec<_> = shifts.map(|shift| classify(own.offset.wrapping_sub(shift))).collect();
    classes.dedup();
    match (&classes[..], classify(own.offset)) {
        // The atomic operation may have been dead code, which leaves the plain access alone.
        ([Some(Atomicity::Atomic)], Some(Atomicity::Plain)) => None,
        ([class], _) => *class,
        (_, unshifted) => unshifted.filter(|class| *class == Atomicity::Atomic),
    }
}

pub fn overlaps<T: PartialOrd>(one: &Range<T>, other: &Range<T>) -> bool {
    one.start < other.end && other.start < one.end
}
