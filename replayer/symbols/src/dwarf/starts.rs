//! Where the inlined calls of a unit begin.

use super::{DebugInfo, Position, Unit};

impl DebugInfo {
    /// The first address of each piece of each inlined call, with the position of the call.
    pub fn inlined_call_starts(&self, unit: &Unit) -> Vec<(u64, Position)> {
        let entries = self.entries_of(unit);
        let mut starts = Vec::new();
        let _ = entries.scan(|offset, _, abbreviation| {
            if abbreviation.tag() == gimli::DW_TAG_inlined_subroutine
                && let Some(call) = entries.die(offset)
                && let Some(position) = super::scopes::call_site(&call, unit)
            {
                starts.extend(call.ranges().into_iter().map(|range| (range.start, position.clone())));
            }
        });
        starts
    }

    pub fn is_from_llvm(&self, unit: &Unit) -> bool {
        self.entries_of(unit).is_from_llvm()
    }
}
