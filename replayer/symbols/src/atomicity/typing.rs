//! Whether a name in the source stands for an `_Atomic` object.

use super::Site;
use super::expressions::Expressions;
use super::operations::Certainty;
use crate::dwarf::{Die, Shape, Type};
use crate::source::{Token, is_atomic_builtin, is_keyword};

/// Limit on the levels of pointers and arrays above an atomic type.
const MAX_DEPTH: usize = 8;

impl Site<'_> {
    /// Returns the local or global variable called `name`.
    pub(super) fn find_variable(&self, name: &str) -> Option<Die> {
        let locals = self.local_variables.get_or_init(|| {
            let variables = self.calls.iter().take(1).flat_map(|call| call.variables());
            variables.filter_map(|variable| Some((variable.name()?, variable))).collect()
        });
        let local = locals.iter().find(|(other, _)| other == name).map(|(_, variable)| variable.clone());
        local.or_else(|| self.unit.variable_named(name))
    }

    /// Whether the unit's types show `_Atomic`, which DWARF 4 cannot express.
    pub(super) fn has_atomic_types(&self) -> bool {
        self.unit.raw().header.version() >= 5
    }

    /// Returns `None` unless the word at `index` may name an `_Atomic` object, or a pointer to or an array of them.
    ///
    /// The type decides where the debug info gives one. Elsewhere a declaration of that name does, and leaves a doubt
    /// if several records have such a member.
    pub(super) fn classify_name(
        &self,
        tokens: &[Token],
        expressions: &Expressions,
        index: usize,
    ) -> Option<Certainty> {
        let name = &tokens[index].text;
        // The macros of gcc's <stdatomic.h> keep their operands in variables named like builtins.
        if is_keyword(name) || is_atomic_builtin(name) {
            return None;
        }
        match expressions.types.get(&index).map(leads_to_atomic) {
            Some(true) => return Some(Certainty::Certain),
            Some(false) if self.has_atomic_types() => return None,
            _ => {}
        }
        let is_member = index > 0 && tokens[index - 1].is_any(&[".", "->"]);
        let members = if is_member { self.unit.find_members(name) } else { Vec::new() };
        let atomic_count = members.iter().filter(|member| leads_to_atomic(&member.of)).count();
        let is_declared_atomic = (members.is_empty() || !self.has_atomic_types())
            && self.context.declares_c_atomic(name, self.unit.is_cpp());
        let is_certain = members.len() <= atomic_count.max(1);
        (atomic_count > 0 || is_declared_atomic).then_some(if is_certain {
            Certainty::Certain
        } else {
            Certainty::Possible
        })
    }
}

fn leads_to_atomic(outer: &Type) -> bool {
    let get_inner = |layer: &Type| match layer.shape() {
        Shape::Pointer { target, .. } => target,
        Shape::Array { element, .. } => Some(element),
        _ => None,
    };
    let mut layers = std::iter::successors(Some(outer.clone()), get_inner).take(MAX_DEPTH);
    layers.any(|layer| layer.is_c_atomic() && !layer.is_library())
}
