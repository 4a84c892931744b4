//! Variables of static storage, by address.

use std::collections::BTreeMap;

use gimli::{AttributeValue, UnitOffset};

use super::expression::Fragment;
use super::{DebugInfo, Die, Machine, Storage, Unit};

/// Each piece of static storage by its address: the variable, and which part of it.
pub(super) type Index = BTreeMap<u64, (Unit, UnitOffset, Option<std::ops::Range<u64>>)>;

pub struct Static {
    pub variable: Die,
    /// Of the byte asked for, within the variable.
    pub offset: u64,
}

impl DebugInfo {
    pub fn static_at(&self, address: u64) -> Option<Static> {
        let (start, (unit, entry, part)) = self.statics().range(..=address).next_back()?;
        let variable = unit.die(*entry)?;
        // A variable without a type, as `-g1` leaves it, is known only at its first byte.
        let whole = || 0..variable.declared_type().and_then(|declared| declared.size()).unwrap_or(1);
        let part = part.clone().unwrap_or_else(whole);
        let offset = part.start.checked_add(address - start).filter(|offset| part.contains(offset))?;
        Some(Static { variable, offset })
    }

    /// The static variables of the unit that describes `pc`, with their addresses.
    pub fn statics_near(&self, pc: u64) -> Vec<(u64, Die)> {
        let mut index = Index::new();
        if let Some(unit) = self.unit_at(pc) {
            add_unit(&mut index, &self.entries_of(&unit));
        }
        let whole = index.into_iter().filter(|(_, (_, _, part))| part.is_none());
        whole.filter_map(|(address, (unit, entry, _))| Some((address, unit.die(entry)?))).collect()
    }

    fn statics(&self) -> &Index {
        self.statics.get_or_init(|| {
            let mut index = Index::new();
            for unit in (0..self.main.headers.len()).filter_map(|position| self.main.unit(position)) {
                add_unit(&mut index, &self.entries_of(&unit));
            }
            index
        })
    }
}

impl Unit {
    /// The variable of this name that is declared outside any function or namespace.
    pub fn variable_named(&self, name: &str) -> Option<Die> {
        let variables = self.parsed.variables.get_or_init(|| {
            let entries = self.root().map(|root| root.children()).unwrap_or_default();
            let variables = entries.iter().filter(|entry| entry.tag() == gimli::DW_TAG_variable);
            variables.filter_map(|variable| Some((variable.name()?, variable.raw().offset()))).collect()
        });
        self.die(*variables.get(name)?)
    }
}

fn add_unit(index: &mut Index, unit: &Unit) {
    let _ = unit.scan(|entry, _, abbreviation| {
        let is_located = |attribute: &gimli::AttributeSpecification| {
            attribute.name() == gimli::DW_AT_location
                && matches!(attribute.form(), gimli::DW_FORM_exprloc | gimli::DW_FORM_block1)
        };
        if abbreviation.tag() != gimli::DW_TAG_variable || !abbreviation.attributes().iter().any(is_located) {
            return;
        }
        let Some(variable) = unit.die(entry) else { return };
        match variable.location(gimli::DW_AT_location, 0, Machine::default()) {
            Some(Storage::Memory(address)) if address != 0 => {
                index.insert(address, (unit.clone(), entry, None));
            }
            // LLVM splits a static aggregate into its fields.
            Some(Storage::Scattered(pieces)) => {
                for (offset, fragment) in pieces {
                    if let Fragment::Memory { address, size } = fragment {
                        index.insert(
                            address,
                            (unit.clone(), entry, Some(offset..offset.saturating_add(size))),
                        );
                    }
                }
            }
            _ => {
                if let Some(address) = narrowed(&variable) {
                    index.insert(address, (unit.clone(), entry, Some(0..1)));
                }
            }
        }
    });
}

/// LLVM stores a static that takes only two values as one byte, and describes how to compute the value
/// from it.
fn narrowed(variable: &Die) -> Option<u64> {
    let AttributeValue::Exprloc(expression) = variable.attribute(gimli::DW_AT_location)? else { return None };
    let unit = variable.unit.raw();
    let mut operations = expression.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        gimli::Operation::Address { address } => address,
        gimli::Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    let reads_byte = matches!(operations.next().ok()??, gimli::Operation::Deref { size: 1, .. });
    (reads_byte && variable.ancestors().all(|outer| outer.tag() != gimli::DW_TAG_lexical_block))
        .then_some(address)
}
