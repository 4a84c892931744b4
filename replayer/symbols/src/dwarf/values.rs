//! What the bytes of a type mean.

use gimli::AttributeValue;
use racewit_invariants::{Kind, Number};

use super::{Die, Member, Type, Unit};
use crate::origin::is_listed;

/// Integers and pointers that only stand for something of the C library's.
const HANDLES: &str = "pthread_t thrd_t pthread_key_t tss_t timer_t locale_t";

/// The variants of a Rust enum.
pub struct Variants {
    /// Absent if there is only one.
    pub tag: Option<Member>,
    /// Each with the tag that selects it. The one that has none takes every other.
    pub variants: Vec<(Option<u64>, Member)>,
}

impl Variants {
    pub(super) fn read(part: &Die) -> Option<Variants> {
        let tag = match part.reference(gimli::DW_AT_discr) {
            Some(tag) => Some(Member::read(&tag)?),
            None => None,
        };
        let variant = |die: &Die| {
            Some((die.number(gimli::DW_AT_discr_value), die.children().iter().find_map(Member::read)?))
        };
        let children = part.children();
        let variants = children.iter().filter(|die| die.tag() == gimli::DW_TAG_variant).filter_map(variant);
        Some(Variants { tag, variants: variants.collect() })
    }
}

impl Die {
    /// A constant, as the bits of an integer.
    pub fn constant(&self) -> Option<u64> {
        match self.attribute(gimli::DW_AT_const_value)? {
            AttributeValue::Sdata(value) => Some(value as u64),
            other => other.udata_value(),
        }
    }
}

impl Type {
    /// The kind of a number, character, truth value or plain enum, and whether it has a sign.
    pub fn scalar(&self) -> Option<(Kind, bool)> {
        let die = self.underlying();
        let size = self.size().filter(|size| (1..=8).contains(size))?;
        let encoding = |die: &Die| match die.attribute(gimli::DW_AT_encoding)? {
            AttributeValue::Encoding(encoding) => Some(encoding),
            _ => None,
        };
        let is_signed = |encoding| matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char);
        if die.tag() == gimli::DW_TAG_enumeration_type {
            let signed = encoding(&die)
                .or_else(|| encoding(&die.declared_type()?.underlying()))
                .is_some_and(is_signed);
            let unused = 64 - 8 * size;
            let value = |bits: u64| match signed {
                true => Number::from((bits << unused) as i64 >> unused),
                false => Number::from(bits << unused >> unused),
            };
            let enumerators = die.children();
            let names = enumerators.iter().filter_map(|each| Some((value(each.constant()?), each.name()?)));
            return Some((Kind::Enum(names.collect()), signed));
        }
        Some(match (encoding(&die)?, size) {
            (gimli::DW_ATE_boolean, _) => (Kind::Boolean, false),
            (gimli::DW_ATE_float, 4) => (Kind::Single, false),
            (gimli::DW_ATE_float, 8) => (Kind::Double, false),
            (gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF, _) => {
                (Kind::Unsigned, false)
            }
            (encoding, _) if is_signed(encoding) => (Kind::Signed, true),
            _ => return None,
        })
    }

    pub fn variants(&self) -> Option<Variants> {
        Variants::read(
            self.underlying().children().iter().find(|die| die.tag() == gimli::DW_TAG_variant_part)?,
        )
    }

    pub fn is_within(&self, namespace: &str) -> bool {
        self.underlying().ancestors().any(|outer| outer.name().is_some_and(|name| name == namespace))
    }

    /// Whether it is C's `char`, of which strings are made.
    pub fn is_character(&self) -> bool {
        !self.is_rust() && self.name() == "char"
    }

    /// Whether its contents are the C library's business. `lines` is the unit with the line table.
    pub fn is_opaque(&self, lines: &Unit) -> bool {
        let is_system =
            || self.underlying().definition(lines).is_some_and(|at| crate::paths::is_system(&at.file));
        self.aliases().any(|die| die.name().is_some_and(|name| is_listed(HANDLES, &name)))
            || matches!(self.shape(), super::Shape::Record)
                && !self.is_rust()
                && !self.is_library()
                && is_system()
    }
}
