//! Annotated values, and the bridge predicates that relate two executions' (Burnim and Sen, 2009).

use std::collections::BTreeSet;

use racewit_format::Addr;

/// The most elements that a report spells out.
const MOST_SHOWN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Bytes,
    Signed,
    Unsigned,
    Float,
    Text,
}

impl From<racewit_symbols::Numeric> for Encoding {
    fn from(numeric: racewit_symbols::Numeric) -> Encoding {
        match numeric {
            racewit_symbols::Numeric::Signed => Encoding::Signed,
            racewit_symbols::Numeric::Unsigned => Encoding::Unsigned,
            racewit_symbols::Numeric::Float => Encoding::Float,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Equal,
    /// The bits of the tolerance.
    Within(u64),
    SameSet,
    /// The program's own function, and its last argument.
    Related {
        predicate: Addr,
        context: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub label: String,
    pub relation: Relation,
    pub encoding: Encoding,
    /// Never 0.
    pub element_size: usize,
    pub bytes: Vec<u8>,
}

enum Number {
    Signed(i128),
    Unsigned(u128),
    Float(f64),
}

fn number(encoding: Encoding, bytes: &[u8]) -> Option<Number> {
    let mut wide = [0; 16];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    let (bits, unused) = (u128::from_le_bytes(wide), 128 - 8 * bytes.len() as u32);
    Some(match (encoding, bytes.len()) {
        (Encoding::Bytes, _) | (_, 0) => return None,
        (Encoding::Signed | Encoding::Text, _) => Number::Signed((bits as i128) << unused >> unused),
        (Encoding::Unsigned, _) => Number::Unsigned(bits),
        (Encoding::Float, 4) => Number::Float(f32::from_bits(bits as u32).into()),
        (Encoding::Float, 8) => Number::Float(f64::from_bits(bits as u64)),
        // x87's format: a mantissa of 64 bits, then the exponent and the sign.
        (Encoding::Float, _) => {
            let size =
                bits as u64 as f64 * 2_f64.powi(-63) * 2_f64.powi((bits >> 64) as i32 % 0x8000 - 16383);
            Number::Float(if bits >> 79 & 1 == 1 { -size } else { size })
        }
    })
}

/// One element, as a program would print it.
pub fn spell_number(encoding: Encoding, bytes: &[u8]) -> String {
    match number(encoding, bytes) {
        Some(Number::Signed(value)) => value.to_string(),
        Some(Number::Unsigned(value)) => value.to_string(),
        Some(Number::Float(value)) if bytes.len() == 4 => format!("{:?}", value as f32),
        Some(Number::Float(value)) => format!("{value:?}"),
        None if bytes.len() <= 8 => {
            format!("{:#x}", bytes.iter().rev().fold(0_u64, |value, byte| value << 8 | u64::from(*byte)))
        }
        None => {
            let shown: Vec<String> = bytes.iter().take(32).map(|byte| format!("{byte:02x}")).collect();
            format!("bytes {}{}", shown.join(" "), if bytes.len() > 32 { " …" } else { "" })
        }
    }
}

/// The text around `at`, within its line, in quotes.
pub fn spell_text(text: &[u8], at: usize) -> String {
    const REACH: usize = 60;
    let at = at.min(text.len());
    let before = text[..at].iter().rev().take(REACH).take_while(|byte| **byte != b'\n').count();
    let after = text[at..].iter().take(REACH).position(|byte| *byte == b'\n');
    let end = after.map_or(text.len().min(at + REACH), |length| at + length + 1);
    let piece = &text[at - before..end];
    let quoted = str::from_utf8(piece)
        .map_or_else(|_| format!("\"{}\"", piece.escape_ascii()), |text| format!("{text:?}"));
    let dots = |cut: bool| if cut { "…" } else { "" };
    format!("{}{quoted}{}", dots(before == REACH), dots(after.is_none() && end < text.len()))
}

impl Value {
    pub fn count(&self) -> usize {
        self.bytes.len() / self.element_size
    }

    fn elements(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.chunks_exact(self.element_size)
    }

    /// Gives equal numbers equal bytes: zeros lose their sign, NaNs their payload and `long double` its padding.
    pub fn canonical(mut self) -> Value {
        if self.encoding == Encoding::Float && !matches!(self.relation, Relation::Related { .. }) {
            for element in self.bytes.chunks_exact_mut(self.element_size) {
                match number(Encoding::Float, element) {
                    _ if element.len() > 8 => element.iter_mut().skip(10).for_each(|byte| *byte = 0),
                    Some(Number::Float(0.0)) => element.fill(0),
                    Some(Number::Float(value)) if value.is_nan() => element.fill(0xff),
                    _ => {}
                }
            }
        }
        self
    }

    pub fn is_comparable(&self, other: &Value) -> bool {
        let shape =
            |value: &Value| (value.encoding, value.element_size, std::mem::discriminant(&value.relation));
        self.label == other.label && shape(self) == shape(other)
    }

    /// The index of the first element of `self` that breaks a built-in relation, or the shorter length.
    /// For the program's own predicate, of the first that differs at all.
    pub fn first_mismatch(&self, other: &Value) -> Option<usize> {
        if self.relation == Relation::SameSet {
            let theirs: BTreeSet<&[u8]> = other.elements().collect();
            let lacks_some = || self.elements().collect::<BTreeSet<_>>().len() < theirs.len();
            let extra = self.elements().position(|element| !theirs.contains(element));
            return extra.or_else(|| lacks_some().then(|| self.count()));
        }
        let differs = |(own, theirs): (&[u8], &[u8])| own != theirs && !self.tolerates(own, theirs);
        let shorter = (self.count() != other.count()).then(|| self.count().min(other.count()));
        self.elements().zip(other.elements()).position(differs).or(shorter)
    }

    fn tolerates(&self, one: &[u8], other: &[u8]) -> bool {
        let Relation::Within(tolerance) = self.relation else { return false };
        let distance = match (number(self.encoding, one), number(self.encoding, other)) {
            (Some(Number::Signed(a)), Some(Number::Signed(b))) => a.abs_diff(b) as f64,
            (Some(Number::Unsigned(a)), Some(Number::Unsigned(b))) => a.abs_diff(b) as f64,
            (Some(Number::Float(a)), Some(Number::Float(b))) => (a - b).abs(),
            _ => return false,
        };
        distance <= f64::from_bits(tolerance)
    }

    /// The value, or the part of it around the element `at`.
    pub fn spell(&self, at: usize) -> String {
        if self.encoding == Encoding::Text {
            return spell_text(&self.bytes, at);
        }
        let first = at.saturating_sub(MOST_SHOWN / 2).min(self.count().saturating_sub(MOST_SHOWN));
        let shown = self.elements().skip(first).take(MOST_SHOWN);
        let mut shown: Vec<String> = shown.map(|element| spell_number(self.encoding, element)).collect();
        if self.count() == 1 {
            return shown.concat();
        }
        shown.extend((first + MOST_SHOWN < self.count()).then(|| "…".into()));
        format!("[{}{}]", if first > 0 { "…, " } else { "" }, shown.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(relation: Relation, numbers: &[f64]) -> Value {
        let bytes = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        Value { label: "x".into(), relation, encoding: Encoding::Float, element_size: 8, bytes }.canonical()
    }

    /// Every pair of sequences of up to three of a few awkward numbers, against the definitions.
    #[test]
    fn built_in_relations_match_their_definitions() {
        let numbers = [0.0, -0.0, 0.5, 1.25, f64::INFINITY, f64::NAN];
        let mut sequences = vec![Vec::new()];
        for index in 0..1 + 6 + 36 {
            sequences.extend(numbers.map(|number| [&sequences[index][..], &[number]].concat()));
        }
        let same = |a: &f64, b: &f64| a == b || a.is_nan() && b.is_nan();
        let covers = |a: &[f64], b: &[f64]| a.iter().all(|x| b.iter().any(|y| same(x, y)));
        for a in &sequences {
            for b in &sequences {
                let holds = |relation| floats(relation, a).first_mismatch(&floats(relation, b)).is_none();
                let all = |test: &dyn Fn(&f64, &f64) -> bool| {
                    a.len() == b.len() && a.iter().zip(b).all(|(x, y)| test(x, y))
                };
                assert_eq!(holds(Relation::Equal), all(&same), "{a:?} {b:?}");
                let near = |x: &f64, y: &f64| same(x, y) || (x - y).abs() <= 0.75;
                assert_eq!(holds(Relation::Within(0.75_f64.to_bits())), all(&near), "{a:?} {b:?}");
                assert_eq!(holds(Relation::SameSet), covers(a, b) && covers(b, a), "{a:?} {b:?}");
            }
        }
    }

    #[test]
    fn spells_each_kind_of_number() {
        assert_eq!(spell_number(Encoding::Signed, &(-2_i16).to_le_bytes()), "-2");
        assert_eq!(spell_number(Encoding::Unsigned, &[254]), "254");
        assert_eq!(spell_number(Encoding::Float, &0.1_f32.to_le_bytes()), "0.1");
        assert_eq!(spell_number(Encoding::Float, &(0xbfff_c000_0000_0000_0000_u128).to_le_bytes()), "-1.5");
        assert_eq!(spell_number(Encoding::Bytes, &[0x10, 0x20]), "0x2010");
    }
}
