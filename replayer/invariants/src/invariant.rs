//! What can be claimed at a point, and whether a sample bears it out.

use std::cmp::Ordering;

use crate::{Number, Value, Variable};

/// A set of the outcomes of a comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders(u8);

impl Orders {
    pub const LESS: Orders = Orders(1);
    pub const EQUAL: Orders = Orders(2);
    pub const GREATER: Orders = Orders(4);
    pub const AT_MOST: Orders = Orders(3);
    pub const UNEQUAL: Orders = Orders(5);
    pub const AT_LEAST: Orders = Orders(6);
    pub const ANY: Orders = Orders(7);

    pub(crate) fn of(ordering: Ordering) -> Orders {
        Orders(1 << (ordering as i8 + 1))
    }

    /// How each element compares with the next.
    pub(crate) fn along(elements: &[Number]) -> Orders {
        elements.windows(2).fold(Orders::default(), |seen, pair| seen.with(Orders::of(pair[0].cmp(&pair[1]))))
    }

    pub(crate) fn with(self, other: Orders) -> Orders {
        Orders(self.0 | other.0)
    }

    pub fn includes(self, other: Orders) -> bool {
        self.with(other) == self
    }

    /// With the two sides swapped.
    pub(crate) fn reversed(self) -> Orders {
        Orders(self.0 & 2 | self.0 >> 2 | (self.0 & 1) << 2)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Property {
    /// In ascending order. One value makes a constant.
    OneOf(Vec<Number>),
    /// How it compares with a constant.
    Bound(Orders, Number),
    Modulus {
        modulus: Number,
        remainder: Number,
    },
}

impl Property {
    pub(crate) fn holds(&self, number: Number) -> bool {
        match self {
            Property::OneOf(values) => values.contains(&number),
            Property::Bound(orders, bound) => orders.includes(Orders::of(number.cmp(bound))),
            Property::Modulus { modulus, remainder } => number.rem_euclid(*modulus) == *remainder,
        }
    }
}

/// Variables go by their indices at the point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// Of a scalar, or of every element.
    Each(usize, Property),
    /// A sequence or string is one of these.
    Contents(usize, Vec<Vec<Number>>),
    Sorted(usize, Orders),
    Compare(usize, Orders, usize),
    /// The sum of the terms and the constant is 0. The first coefficient is positive.
    Linear {
        terms: Vec<(Number, usize)>,
        constant: Number,
    },
    /// The scalar is an element of the sequence.
    Member(usize, usize),
}

impl Invariant {
    pub fn variables(&self) -> impl Iterator<Item = usize> {
        let (named, terms) = match self {
            Invariant::Each(x, _) | Invariant::Contents(x, _) | Invariant::Sorted(x, _) => {
                ([Some(*x), None], &[][..])
            }
            Invariant::Compare(x, _, y) | Invariant::Member(x, y) => ([Some(*x), Some(*y)], &[][..]),
            Invariant::Linear { terms, .. } => ([None, None], &terms[..]),
        };
        named.into_iter().flatten().chain(terms.iter().map(|(_, x)| *x))
    }

    /// The same claim of one variable, made of another.
    pub(crate) fn about(mut self, subject: usize) -> Invariant {
        if let Invariant::Each(x, _) | Invariant::Contents(x, _) | Invariant::Sorted(x, _) = &mut self {
            *x = subject;
        }
        self
    }

    /// `None` if the sample lacks one of the values.
    pub fn holds(&self, variables: &[Variable], values: &[Value]) -> Option<bool> {
        let numbers = |x: &usize| values[*x].numbers();
        let holds = match self {
            Invariant::Each(x, property) => numbers(x)?.iter().all(|number| property.holds(*number)),
            Invariant::Contents(x, choices) => {
                let elements = numbers(x)?;
                choices.iter().any(|choice| choice == elements)
            }
            Invariant::Sorted(x, orders) => orders.includes(Orders::along(numbers(x)?)),
            Invariant::Compare(x, orders, y) => orders.includes(Orders::of(numbers(x)?.cmp(numbers(y)?))),
            Invariant::Linear { terms, constant } => {
                let mut sum = Some(*constant);
                for (coefficient, x) in terms {
                    let term = values[*x].scalar()?.checked_mul(*coefficient);
                    sum = sum.zip(term).and_then(|(sum, term)| sum.checked_add(term));
                }
                sum == Some(0)
            }
            Invariant::Member(x, sequence) => numbers(sequence)?.contains(&values[*x].scalar()?),
        };
        let has_nan = |x: usize| {
            let kind = &variables[x].kind;
            kind.is_float() && numbers(&x).unwrap_or_default().iter().any(|number| kind.is_nan(*number))
        };
        Some(holds && !self.variables().any(has_nan))
    }
}
