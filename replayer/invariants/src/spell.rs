//! Invariants as Daikon spells them. Spaces separate all tokens, which [`Invariant::parse`] relies on.

use itertools::Itertools;

use crate::sample::float_of_rank;
use crate::{Invariant, Kind, Number, Orders, Property, Value, Variable};

pub(crate) const OPERATORS: [(&str, Orders); 6] = [
    ("<", Orders::LESS),
    ("==", Orders::EQUAL),
    (">", Orders::GREATER),
    ("<=", Orders::AT_MOST),
    ("!=", Orders::UNEQUAL),
    (">=", Orders::AT_LEAST),
];

fn operator(orders: Orders) -> &'static str {
    OPERATORS.iter().find(|(_, each)| *each == orders).map_or("?", |(text, _)| text)
}

impl Kind {
    pub(crate) fn spell(&self, number: Number) -> String {
        match self {
            Kind::Boolean if matches!(number, 0 | 1) => (number == 1).to_string(),
            Kind::Single => format!("{:?}", float_of_rank(number) as f32),
            Kind::Double => format!("{:?}", float_of_rank(number)),
            Kind::Pointer if number == 0 => "null".into(),
            Kind::Pointer => format!("{number:#x}"),
            Kind::Enum(names) => {
                let name = names.iter().find(|(value, _)| *value == number);
                name.map_or_else(|| number.to_string(), |(_, name)| name.clone())
            }
            _ => number.to_string(),
        }
    }

    pub(crate) fn spell_sequence(&self, elements: &[Number]) -> String {
        if *self == Kind::Text {
            let bytes: Vec<u8> = elements.iter().map(|byte| *byte as u8).collect();
            return serde_json::Value::from(String::from_utf8_lossy(&bytes)).to_string();
        }
        format!("[{}]", elements.iter().map(|element| self.spell(*element)).join(", "))
    }
}

impl Variable {
    /// `balance = 300`, with a long array cut short.
    pub fn spell_value(&self, value: &Value) -> String {
        const SHOWN: usize = 64;
        match value {
            Value::Scalar(number) => format!("{self} = {}", self.kind.spell(*number)),
            Value::Sequence(elements) if elements.len() > SHOWN => {
                format!(
                    "{self} = {} and {} more",
                    self.kind.spell_sequence(&elements[..SHOWN]),
                    elements.len() - SHOWN
                )
            }
            Value::Sequence(elements) => format!("{self} = {}", self.kind.spell_sequence(elements)),
            Value::Absent | Value::Unknown => format!("{self} is missing"),
        }
    }
}

fn one_of(choices: Vec<String>) -> String {
    match &choices[..] {
        [only] => format!("== {only}"),
        _ => format!("one of {{ {} }}", choices.join(", ")),
    }
}

/// `2 * x - y + 1`.
fn sum(terms: &[(Number, &Variable)], constant: Number) -> String {
    let term = |(coefficient, variable): &(Number, &Variable)| match coefficient.unsigned_abs() {
        1 => (*coefficient < 0, variable.to_string()),
        factor => (*coefficient < 0, format!("{factor} * {variable}")),
    };
    let constant =
        (constant != 0 || terms.is_empty()).then(|| (constant < 0, constant.unsigned_abs().to_string()));
    let mut text = String::new();
    for (negative, part) in terms.iter().map(term).sorted_by_key(|(negative, _)| *negative).chain(constant) {
        text += match (text.is_empty(), negative) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        };
        text += &part;
    }
    text
}

impl Invariant {
    pub fn spell(&self, variables: &[Variable]) -> String {
        match self {
            Invariant::Each(x, property) => {
                let variable @ Variable { kind, .. } = &variables[*x];
                let claim = match property {
                    Property::OneOf(values) => {
                        one_of(values.iter().map(|value| kind.spell(*value)).collect())
                    }
                    Property::Bound(orders, bound) => format!("{} {}", operator(*orders), kind.spell(*bound)),
                    Property::Modulus { modulus, remainder } => format!("== {remainder} (mod {modulus})"),
                };
                format!("{variable}{} {claim}", if variable.is_sequence { " elements" } else { "" })
            }
            Invariant::Contents(x, choices) => {
                let spelled = choices.iter().map(|choice| variables[*x].kind.spell_sequence(choice));
                format!("{} {}", variables[*x], one_of(spelled.collect()))
            }
            Invariant::Sorted(x, orders) => format!("{} sorted by {}", variables[*x], operator(*orders)),
            Invariant::Compare(x, orders, y) => {
                format!("{} {} {}", variables[*x], operator(*orders), variables[*y])
            }
            Invariant::Linear { terms, constant } => {
                let on_left =
                    if terms.iter().all(|(coefficient, _)| *coefficient > 0) { terms.len() } else { 1 };
                let side = |terms: &[(Number, usize)], sign: Number| -> Vec<_> {
                    terms.iter().map(|(coefficient, x)| (sign * coefficient, &variables[*x])).collect()
                };
                format!(
                    "{} == {}",
                    sum(&side(&terms[..on_left], 1), 0),
                    sum(&side(&terms[on_left..], -1), -constant)
                )
            }
            Invariant::Member(x, sequence) => format!("{} in {}", variables[*x], variables[*sequence]),
        }
    }
}
