//! The reads that make up one sample, with nothing left to look up.

use std::cell::RefCell;

use racewit_format::Addr;
use racewit_invariants::{Kind, Number, Value, Variable, float};

use super::location::{Contents, Held, Processor, Source, bytes_mask};
use crate::Memory;

/// The longest sequence that is read, and the most bytes that its elements may be spread over.
const MOST_ELEMENTS: u64 = 1024;
const MOST_BYTES: u64 = 1 << 17;
const LONGEST_TEXT: u64 = 128;

/// An offset from one of the plan's bases.
#[derive(Clone, Copy)]
pub struct Spot {
    pub base: usize,
    pub offset: u64,
}

impl Spot {
    pub fn plus(self, offset: u64) -> Spot {
        Spot { offset: self.offset.wrapping_add(offset), ..self }
    }
}

/// Each depends only on earlier ones.
pub enum Base {
    /// The held value with this index.
    Root(usize),
    /// Where the pointer at this spot leads.
    Target(Spot),
    /// The same as `within`, if a Rust enum has this variant.
    Variant { within: usize, tag: Tag, index: usize },
}

#[derive(Clone)]
pub struct Tag {
    pub spot: Spot,
    pub size: usize,
    /// For each variant. The one with no value takes all the others.
    pub values: Vec<Option<u64>>,
}

/// How the bytes of a scalar make a number.
#[derive(Clone, Copy)]
pub struct Format {
    pub size: usize,
    pub lowest_bit: u32,
    pub width: u32,
    pub is_signed: bool,
    pub is_float: bool,
}

impl Format {
    pub const WORD: Format = Format::whole(8, false, false);

    pub const fn whole(size: usize, is_signed: bool, is_float: bool) -> Format {
        Format { size, lowest_bit: 0, width: 8 * size as u32, is_signed, is_float }
    }

    #[inline]
    fn number(&self, bits: u64) -> Number {
        let raised = bits >> self.lowest_bit << (64 - self.width);
        match (self.is_float, self.is_signed) {
            (true, _) if self.size == 4 => float(f32::from_bits(bits as u32).into()),
            (true, _) => float(f64::from_bits(bits)),
            (false, true) => (raised as i64 >> (64 - self.width)).into(),
            (false, false) => (raised >> (64 - self.width)).into(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Length {
    Fixed(u64),
    /// In a field or variable, and no more than the room there is.
    Counted {
        spot: Spot,
        format: Format,
        most: u64,
    },
    /// Between two pointers, at this stride.
    Between(Spot, Spot, u64),
    /// Up to a NUL, within so many bytes.
    Terminated(u64),
}

pub enum Leaf {
    Scalar(Spot, Format),
    Variant(Tag),
    Length(Length),
    Sequence { first: Spot, length: Length, stride: u64, format: Format },
}

#[derive(Default)]
pub struct Plan {
    pub variables: Vec<Variable>,
    pub(super) sources: Vec<Source>,
    /// How many of the held values come from the entry.
    pub(super) kept: usize,
    pub(super) bases: Vec<Base>,
    pub(super) leaves: Vec<Leaf>,
    origins: RefCell<Vec<Result<Origin, Gap>>>,
}

#[derive(Clone, Copy)]
enum Origin {
    Held(usize),
    Memory(u64),
}

/// Why there is no value.
#[derive(Clone, Copy)]
enum Gap {
    Absent,
    Unknown,
}

impl Plan {
    /// Appends a value for each variable. At an exit, `held` is what the entry left in it.
    pub fn read(
        &self,
        processor: Processor,
        memory: &dyn Memory,
        held: &mut Vec<Held>,
        values: &mut Vec<Value>,
    ) {
        held.truncate(self.kept);
        held.extend(self.sources.iter().map(|source| source.fetch(processor, memory)));
        let mut origins = self.origins.borrow_mut();
        origins.clear();
        for base in &self.bases {
            let origin = Reading { origins: &origins, held, memory }.origin(base);
            origins.push(origin);
        }
        let reading = Reading { origins: &origins, held, memory };
        values.extend(self.leaves.iter().zip(&self.variables).map(|(leaf, variable)| {
            match reading.value(leaf, &variable.kind) {
                Ok(value) => value,
                Err(Gap::Absent) => Value::Absent,
                Err(Gap::Unknown) => Value::Unknown,
            }
        }));
    }
}

struct Reading<'a> {
    origins: &'a [Result<Origin, Gap>],
    held: &'a [Held],
    memory: &'a dyn Memory,
}

impl Reading<'_> {
    #[inline]
    fn origin(&self, base: &Base) -> Result<Origin, Gap> {
        match base {
            Base::Root(index) => match self.held.get(*index).ok_or(Gap::Unknown)?.0 {
                Contents::At(address) => Ok(Origin::Memory(address)),
                Contents::Copy { .. } => Ok(Origin::Held(*index)),
            },
            Base::Target(pointer) => match self.bits(*pointer, 8)? {
                0 => Err(Gap::Absent),
                address => Ok(Origin::Memory(address)),
            },
            Base::Variant { within, tag, index } if self.variant(tag)? == *index => self.origins[*within],
            Base::Variant { .. } => Err(Gap::Absent),
        }
    }

    #[inline]
    fn bytes(&self, Spot { base, offset }: Spot, into: &mut [u8]) -> Result<(), Gap> {
        match self.origins[base]? {
            Origin::Memory(_) if into.is_empty() => Ok(()),
            Origin::Memory(start) => {
                self.memory.read(Addr(start.wrapping_add(offset)), into).then_some(()).ok_or(Gap::Absent)
            }
            Origin::Held(index) => {
                let Contents::Copy { bytes, known } = &self.held[index].0 else { return Err(Gap::Unknown) };
                let part = bytes
                    .get(offset as usize..)
                    .and_then(|rest| rest.get(..into.len()))
                    .ok_or(Gap::Unknown)?;
                into.copy_from_slice(part);
                let wanted = bytes_mask(into.len() as u64).checked_shl(offset as u32).unwrap_or(0);
                if known & wanted == wanted { Ok(()) } else { Err(Gap::Unknown) }
            }
        }
    }

    #[inline]
    fn bits(&self, spot: Spot, size: usize) -> Result<u64, Gap> {
        let mut bytes = [0; 8];
        self.bytes(spot, &mut bytes[..size])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn variant(&self, tag: &Tag) -> Result<usize, Gap> {
        let value = self.bits(tag.spot, tag.size)?;
        let with = |wanted| tag.values.iter().position(|each| *each == wanted);
        with(Some(value)).or_else(|| with(None)).ok_or(Gap::Absent)
    }

    fn length(&self, length: Length) -> Result<u64, Gap> {
        match length {
            Length::Fixed(count) | Length::Terminated(count) => Ok(count),
            Length::Counted { spot, format, most } => {
                let count = u64::try_from(format.number(self.bits(spot, format.size)?));
                count.ok().filter(|count| *count <= most).ok_or(Gap::Absent)
            }
            Length::Between(start, end, stride) => {
                Ok(self.bits(end, 8)?.checked_sub(self.bits(start, 8)?).ok_or(Gap::Absent)? / stride)
            }
        }
    }

    #[inline]
    fn value(&self, leaf: &Leaf, kind: &Kind) -> Result<Value, Gap> {
        Ok(match leaf {
            Leaf::Scalar(spot, format) => Value::Scalar(format.number(self.bits(*spot, format.size)?)),
            Leaf::Variant(tag) => Value::Scalar(self.variant(tag)? as Number),
            Leaf::Length(length) => Value::Scalar(self.length(*length)?.into()),
            Leaf::Sequence { first, length, .. } if *kind == Kind::Text => self.text(*first, *length)?,
            Leaf::Sequence { first, length, stride, format } => {
                let count = self.length(*length)?;
                if count == 0 {
                    return Ok(Value::Sequence([].into()));
                }
                if count > MOST_ELEMENTS || count.saturating_mul(*stride) > MOST_BYTES {
                    return Err(Gap::Unknown);
                }
                let stride = *stride as usize;
                let mut bytes = vec![0; (count as usize - 1) * stride + format.size];
                self.bytes(*first, &mut bytes)?;
                let element = |bytes: &[u8]| {
                    format.number(
                        bytes[..format.size].iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)),
                    )
                };
                Value::Sequence(bytes.chunks(stride).map(element).collect())
            }
        })
    }

    /// What is not printable is a buffer that holds no string, or not yet.
    fn text(&self, first: Spot, length: Length) -> Result<Value, Gap> {
        let most = self.length(length)?;
        let mut bytes = vec![0; most.min(LONGEST_TEXT) as usize];
        let mut is_whole = most <= LONGEST_TEXT;
        if let Length::Terminated(_) = length {
            for index in 0..bytes.len() {
                self.bytes(first.plus(index as u64), &mut bytes[index..=index])?;
                if bytes[index] == 0 {
                    bytes.truncate(index);
                    is_whole = true;
                    break;
                }
            }
        } else if is_whole {
            self.bytes(first, &mut bytes)?;
        }
        let is_printable =
            |text: &str| !text.contains(|each: char| each.is_control() && !each.is_whitespace());
        match is_whole && str::from_utf8(&bytes).is_ok_and(is_printable) {
            true => Ok(Value::Sequence(bytes.into_iter().map(Number::from).collect())),
            false => Err(Gap::Unknown),
        }
    }
}
