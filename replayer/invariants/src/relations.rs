//! What the values of two or three variables have had in common.

use num_integer::Integer;

use crate::{Invariant, Number, Orders, Value, Variable};

/// Two points make a line, and a third bears it out.
pub const WITNESSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    Equality,
    Order,
    /// `x` against `orig(x)`, where even `!=` says something.
    Change,
    /// Whether the first is an element of the second.
    Membership,
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub x: usize,
    pub y: usize,
    pub interest: Interest,
    /// For membership, equal stands for a member.
    pub orders: Orders,
    /// The first distinct values of two scalars.
    pub witnesses: Vec<[Number; 2]>,
    /// They are integers, and have all lain on one line.
    pub straight: bool,
    /// One has had a value when the other had none, so that neither can stand for the other.
    pub lopsided: bool,
}

impl Pair {
    /// `None` if no relation between the two is worth reporting. `x` comes before `y`.
    pub fn new(variables: &[Variable], x: usize, y: usize) -> Option<Pair> {
        let (first, second) = (&variables[x], &variables[y]);
        if first.is_orig || !first.kind.is_comparable(&second.kind) {
            return None;
        }
        let has_present = || variables.iter().any(|other| !other.is_orig && other.name == second.name);
        let (x, y, interest) = match (first.is_sequence, second.is_sequence) {
            (true, true) => (x, y, Interest::Equality),
            (false, false) if !first.kind.is_ordered() => (x, y, Interest::Equality),
            (false, false) if first.name == second.name => (x, y, Interest::Change),
            (false, false) if second.is_orig && has_present() => (x, y, Interest::Equality),
            (false, false) => (x, y, Interest::Order),
            // `*p` is the first element of `p[0..n-1]`.
            _ if [(first, second), (second, first)].iter().any(|(head, all)| {
                head.name.strip_prefix('*') == all.name.split_once('[').map(|(name, _)| name)
                    && head.name.starts_with('*')
            }) =>
            {
                return None;
            }
            (false, true) => (x, y, Interest::Membership),
            (true, false) => (y, x, Interest::Membership),
        };
        let straight = first.kind.is_integer() && !first.is_sequence && !second.is_sequence;
        Some(Pair {
            x,
            y,
            interest,
            orders: Orders::default(),
            witnesses: Vec::new(),
            straight,
            lopsided: false,
        })
    }

    /// Says whether the sample rules out something that the earlier ones allowed.
    #[inline]
    pub fn add(&mut self, values: &[Value]) -> bool {
        let before = (self.orders, self.straight);
        let ordering = match (&values[self.x], &values[self.y]) {
            (Value::Scalar(x), Value::Scalar(y)) => {
                self.add_point([*x, *y]);
                x.cmp(y)
            }
            (Value::Scalar(x), Value::Sequence(elements)) => elements.contains(x).cmp(&true),
            (Value::Sequence(x), Value::Sequence(y)) => x.cmp(y),
            (x, y) => {
                self.lopsided |= x != y;
                return false;
            }
        };
        self.orders = self.orders.with(Orders::of(ordering));
        before != (self.orders, self.straight)
    }

    #[inline]
    fn add_point(&mut self, point @ [x, y]: [Number; 2]) {
        if self.straight
            && let [[x0, y0], [x1, y1], ..] = self.witnesses[..]
        {
            // The product of two differences takes all 128 bits, and a sign.
            let product = |a: Number, b: Number| {
                (a.signum() * b.signum(), a.unsigned_abs().wrapping_mul(b.unsigned_abs()))
            };
            self.straight = product(x - x0, y1 - y0) == product(y - y0, x1 - x0);
        }
        if self.witnesses.len() < WITNESSES && !self.witnesses.contains(&point) {
            self.witnesses.push(point);
        }
    }

    /// Whether the order that they have kept is one to report.
    pub fn keeps_order(&self) -> bool {
        match self.interest {
            Interest::Equality | Interest::Membership => Orders::EQUAL.includes(self.orders),
            Interest::Order => !self.orders.includes(Orders::UNEQUAL),
            Interest::Change => self.orders != Orders::ANY,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.straight || self.keeps_order()
    }

    /// The line that they lie on, if both vary.
    pub fn line(&self) -> Option<Invariant> {
        let [[x0, y0], [x1, y1], ..] = self.witnesses[..] else { return None };
        let (dx, dy) = (x1 - x0, y1 - y0);
        if !self.straight || dx == 0 || dy == 0 {
            return None;
        }
        let divisor = dx.gcd(&dy) * dy.signum();
        let (a, b) = (dy / divisor, -dx / divisor);
        let constant = a.checked_mul(x0)?.checked_add(b.checked_mul(y0)?)?.checked_neg()?;
        // The one that is a whole multiple of the other goes on the left.
        Some(match b.abs() == 1 && a != 1 {
            true => Invariant::Linear { terms: vec![(1, self.y), (a * b, self.x)], constant: constant * b },
            false => Invariant::Linear { terms: vec![(a, self.x), (b, self.y)], constant },
        })
    }
}

/// The coefficients of the second and third variable in a sum of three, where the first has 1.
pub const SIGNS: [[Number; 2]; 4] = [[-1, -1], [-1, 1], [1, -1], [1, 1]];

/// Three integers, and which of their sums and differences have stayed as in the first sample.
#[derive(Clone, Copy, Debug)]
pub struct Triple {
    pub variables: [u8; 3],
    /// A bit for each of [`SIGNS`].
    pub steady: u8,
}

impl Triple {
    /// `moves` has how far each variable is from the first sample. Says whether a sum has ceased to hold.
    #[inline]
    pub fn add(&mut self, moves: &[Option<Number>]) -> bool {
        let [Some(x), Some(y), Some(z)] = self.variables.map(|index| moves[usize::from(index)]) else {
            return false;
        };
        let steady = [x == y + z, x + z == y, x + y == z, x + y == -z];
        let steady = steady.iter().rev().fold(0, |bits, holds| bits << 1 | u8::from(*holds));
        let before = self.steady;
        self.steady &= steady;
        self.steady != before
    }

    pub fn sums(self, first: &[Value]) -> impl Iterator<Item = Invariant> {
        let steady = SIGNS.into_iter().enumerate().filter(move |(bit, _)| self.steady & 1 << bit != 0);
        steady.map(move |(_, [b, c])| {
            let terms: Vec<_> = [1, b, c].into_iter().zip(self.variables.map(usize::from)).collect();
            let sum: Number = terms.iter().map(|(sign, x)| sign * first[*x].scalar().unwrap_or(0)).sum();
            Invariant::Linear { terms, constant: -sum }
        })
    }
}
