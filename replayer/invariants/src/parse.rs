//! Reads an invariant back from its spelling, so that a saved report can be edited and checked.

use crate::spell::OPERATORS;
use crate::{Invariant, Kind, Number, Orders, Property, Variable, float};

fn operator(text: &str) -> Option<Orders> {
    OPERATORS.iter().find(|(each, _)| *each == text).map(|(_, orders)| *orders)
}

fn find(variables: &[Variable], name: &str) -> Option<usize> {
    variables.iter().position(|variable| variable.to_string() == name)
}

impl Kind {
    fn parse(&self, text: &str) -> Option<Number> {
        match (self, text.trim()) {
            (Kind::Boolean, "false") | (Kind::Pointer, "null") => Some(0),
            (Kind::Boolean, "true") => Some(1),
            (Kind::Single, text) => text.parse().ok().map(|value: f32| float(value.into())),
            (Kind::Double, text) => text.parse().ok().map(float),
            (Kind::Enum(names), text)
                if let Some((value, _)) = names.iter().find(|(_, name)| name == text) =>
            {
                Some(*value)
            }
            (_, text) => text.parse().ok(),
        }
    }

    fn parse_list(&self, text: &str) -> Option<Vec<Number>> {
        text.split_terminator(',').map(|element| self.parse(element)).collect()
    }
}

impl Invariant {
    /// `None` if the text is no invariant over these variables.
    pub fn parse(text: &str, variables: &[Variable]) -> Option<Invariant> {
        let (name, claim) = text.trim().split_once(' ')?;
        let about_first = find(variables, name).and_then(|x| about(x, claim.trim_start(), variables));
        about_first.or_else(|| linear(text, variables))
    }
}

fn about(x: usize, claim: &str, variables: &[Variable]) -> Option<Invariant> {
    let Variable { kind, is_sequence, .. } = &variables[x];
    let (verb, rest) = claim.split_once(' ')?;
    let other = find(variables, rest).filter(|y| variables[*y].kind.is_comparable(kind));
    match (verb, other) {
        ("in", Some(y)) => (!is_sequence && variables[y].is_sequence).then_some(Invariant::Member(x, y)),
        (_, Some(y)) if variables[y].is_sequence == *is_sequence => {
            Some(Invariant::Compare(x, operator(verb)?, y))
        }
        _ if !is_sequence => Some(Invariant::Each(x, property(claim, kind)?)),
        ("elements", _) => Some(Invariant::Each(x, property(rest, kind)?)),
        ("sorted", _) => Some(Invariant::Sorted(x, operator(rest.strip_prefix("by ")?)?)),
        _ if *kind == Kind::Text => {
            let texts: Vec<String> = serde_json::from_str(&format!("[{}]", choices(claim)?)).ok()?;
            Some(Invariant::Contents(
                x,
                texts.iter().map(|text| text.bytes().map(Number::from).collect()).collect(),
            ))
        }
        _ => {
            let elements = kind.parse_list(claim.strip_prefix("== [")?.strip_suffix(']')?)?;
            Some(Invariant::Contents(x, vec![elements]))
        }
    }
}

/// What follows `==`, or what stands in the braces of `one of`.
fn choices(claim: &str) -> Option<&str> {
    claim.strip_prefix("== ").or_else(|| claim.strip_prefix("one of {")?.strip_suffix('}'))
}

fn property(claim: &str, kind: &Kind) -> Option<Property> {
    let Some(choices) = choices(claim) else {
        let (verb, bound) = claim.split_once(' ')?;
        return Some(Property::Bound(operator(verb)?, kind.parse(bound)?));
    };
    let Some((remainder, modulus)) = choices.split_once("(mod ") else {
        return kind.parse_list(choices).map(Property::OneOf);
    };
    let modulus =
        modulus.strip_suffix(')')?.parse().ok().filter(|modulus| *modulus > 0 && kind.is_integer())?;
    Some(Property::Modulus { modulus, remainder: kind.parse(remainder)? })
}

fn linear(text: &str, variables: &[Variable]) -> Option<Invariant> {
    let (left, right) = text.split_once(" == ")?;
    let (mut terms, mut constant) = (Vec::new(), 0 as Number);
    for (side, sign) in [(left, 1), (right, -1)] {
        for term in side.replace(" - ", " + -").split(" + ").map(str::trim) {
            let (sign, term): (Number, _) = term.strip_prefix('-').map_or((sign, term), |term| (-sign, term));
            if let Ok(number) = term.parse::<Number>() {
                constant = constant.checked_add(number.checked_mul(sign)?)?;
                continue;
            }
            let (factor, name) = term.split_once(" * ").unwrap_or(("1", term));
            let x = find(variables, name)
                .filter(|x| variables[*x].kind.is_integer() && !variables[*x].is_sequence)?;
            terms.push((factor.parse::<Number>().ok()?.checked_mul(sign)?, x));
        }
    }
    (!terms.is_empty()).then_some(Invariant::Linear { terms, constant })
}
