//! Program points, their variables, and the values that those take.

use std::fmt;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

/// Any scalar. It holds every 64-bit integer, signed or not, and a float as its [`float`] rank.
pub type Number = i128;

const NAN: Number = 1 << 63;

/// The rank of a float, by which floats compare as they do themselves. NaN ranks above all.
pub fn float(value: f64) -> Number {
    match Number::from(value.abs().to_bits()) {
        _ if value.is_nan() => NAN,
        magnitude if value < 0.0 => -magnitude,
        magnitude => magnitude,
    }
}

pub(crate) fn float_of_rank(rank: Number) -> f64 {
    match f64::from_bits(rank.unsigned_abs() as u64) {
        _ if rank == NAN => f64::NAN,
        magnitude if rank < 0 => -magnitude,
        magnitude => magnitude,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Signed,
    Unsigned,
    Boolean,
    Single,
    Double,
    Pointer,
    Enum(Rc<[(Number, String)]>),
    /// The bytes of a string.
    Text,
}

impl Kind {
    pub fn is_integer(&self) -> bool {
        matches!(self, Kind::Signed | Kind::Unsigned)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Kind::Single | Kind::Double)
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.is_integer() || self.is_float()
    }

    pub(crate) fn is_comparable(&self, other: &Kind) -> bool {
        self == other || self.is_integer() && other.is_integer() || self.is_float() && other.is_float()
    }

    pub(crate) fn is_nan(&self, number: Number) -> bool {
        self.is_float() && number == NAN
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// An expression without spaces: `queue->items[]`.
    pub name: String,
    /// Of the variable, or of each element.
    pub kind: Kind,
    pub is_sequence: bool,
    /// The value is the one from the start of the function or block.
    pub is_orig: bool,
    /// The name means the same at every point.
    pub is_global: bool,
}

impl fmt::Display for Variable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.is_orig { write!(formatter, "orig({})", self.name) } else { formatter.write_str(&self.name) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// There is no such value, as behind a null pointer. Invariants speak of the samples that have one.
    Absent,
    /// There is a value, but it cannot be read. Nothing is then claimed of the variable at this point.
    Unknown,
    Scalar(Number),
    Sequence(Rc<[Number]>),
}

impl Value {
    pub fn scalar(&self) -> Option<Number> {
        if let Value::Scalar(number) = self { Some(*number) } else { None }
    }

    /// The scalar, or the elements.
    pub fn numbers(&self) -> Option<&[Number]> {
        match self {
            Value::Scalar(number) => Some(std::slice::from_ref(number)),
            Value::Sequence(elements) => Some(elements),
            Value::Absent | Value::Unknown => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum At {
    Entry,
    /// On leaving the block of these lines, both included.
    Lines(u32, u32),
    Exit,
}

impl fmt::Display for At {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            At::Entry => formatter.write_str("entry"),
            At::Lines(first, last) => write!(formatter, "lines {first}-{last}"),
            At::Exit => formatter.write_str("exit"),
        }
    }
}

impl From<At> for String {
    fn from(at: At) -> String {
        at.to_string()
    }
}

impl TryFrom<String> for At {
    type Error = String;

    fn try_from(text: String) -> Result<At, String> {
        let lines = || {
            let (first, last) = text.strip_prefix("lines ")?.split_once('-')?;
            let (first, last) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some(At::Lines(first, last))
        };
        match text.as_str() {
            "entry" => Ok(At::Entry),
            "exit" => Ok(At::Exit),
            _ => lines().ok_or_else(|| format!("`{text}` is not `entry`, `exit` or `lines FIRST-LAST`")),
        }
    }
}

/// Where samples are taken. The copies that a compiler makes of a function share their places.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub function: String,
    pub at: At,
    /// With the names of the parameters, this tells apart functions of one name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Vec<String>>,
    /// Where even those agree, as among the closures of one function: which it is, of how many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namesake: Option<[usize; 2]>,
}

impl Place {
    /// Whether this place, perhaps from another build in another folder, means `other`.
    pub(crate) fn means(&self, other: &Place) -> bool {
        fn file_name(place: &Place) -> Option<&str> {
            place.file.as_ref()?.rsplit('/').next()
        }
        (&self.function, self.at) == (&other.function, other.at)
            && (self.file.is_none() || file_name(self) == file_name(other))
            && (self.parameters.is_none()
                || (&self.parameters, self.namesake) == (&other.parameters, other.namesake))
    }
}

/// Points are numbered densely, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PointId(pub usize);

#[derive(Debug)]
pub struct Point {
    pub id: PointId,
    pub place: Place,
    /// Those of the present come before every `orig`.
    pub variables: Vec<Variable>,
}

/// One value for each of the point's variables.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub point: &'a Rc<Point>,
    pub values: &'a [Value],
}

/// The entry of a table of points, made if need be.
pub(crate) fn entry<T>(table: &mut Vec<Option<T>>, id: PointId, make: impl FnOnce() -> T) -> &mut T {
    if table.len() <= id.0 {
        table.resize_with(id.0 + 1, || None);
    }
    table[id.0].get_or_insert_with(make)
}
