//! What one variable's values have been, and what that justifies.

use num_integer::Integer;

use crate::{Kind, Number, Orders, Property};

/// What has a greater chance of being a coincidence is not reported, as in Daikon.
pub const CHANCE: f64 = 0.01;
/// Daikon's limit for "one of".
pub const FEW: usize = 3;
/// So many distinct values justify even a modulus of 2: the chance of that is 2⁻⁷, below 1%.
const REMEMBERED: usize = 8;
/// A value that was seen once may be a coincidence.
pub const REPEATED: u64 = 2;
/// After so many samples, something with even odds has failed to happen with a chance below 1%.
pub const ENOUGH: u64 = 7;

/// The two most extreme values at one end, negated at the upper end, with how often each was seen.
#[derive(Clone, Copy, Debug)]
struct Edge([(Number, u64); 2]);

impl Default for Edge {
    fn default() -> Edge {
        Edge([(Number::MAX, 0); 2])
    }
}

impl Edge {
    /// Says whether the edge has moved.
    #[inline]
    fn add(&mut self, number: Number) -> bool {
        let [outer, inner] = &mut self.0;
        if number < outer.0 {
            *inner = std::mem::replace(outer, (number, 1));
            return true;
        } else if number == outer.0 {
            outer.1 += 1;
        } else if number < inner.0 {
            *inner = (number, 1);
        } else if number == inner.0 {
            inner.1 += 1;
        }
        false
    }
}

#[derive(Clone, Debug, Default)]
pub struct Spread {
    pub count: u64,
    /// The first distinct values, with how often each was seen.
    values: Vec<(Number, u64)>,
    low: Edge,
    high: Edge,
    /// The greatest common divisor of the differences.
    step: Number,
    has_zero: bool,
}

impl Spread {
    /// Says whether the value rules out something that the earlier ones allowed.
    #[inline]
    pub fn add(&mut self, number: Number) -> bool {
        self.count += 1;
        let mut weakened = self.low.add(number) | self.high.add(-number);
        if let Some((_, hits)) = self.values.iter_mut().find(|(value, _)| *value == number) {
            *hits += 1;
            return weakened;
        }
        weakened |= self.values.len() <= FEW || number == 0 && !self.has_zero;
        self.has_zero |= number == 0;
        if self.values.len() < REMEMBERED {
            self.values.push((number, 1));
        }
        if self.step != 1 {
            let step = self.step.gcd(&(number - self.values[0].0));
            weakened |= std::mem::replace(&mut self.step, step) != step;
        }
        weakened
    }

    /// Exact up to a small limit.
    pub fn distinct(&self) -> usize {
        self.values.len()
    }

    pub fn min(&self) -> Number {
        self.low.0[0].0
    }

    pub fn max(&self) -> Number {
        -self.high.0[0].0
    }

    pub fn justified(&self, kind: &Kind) -> Vec<Property> {
        if self.count < REPEATED || kind.is_nan(self.max()) {
            return Vec::new();
        }
        if *kind == Kind::Pointer {
            let null = (self.max() == 0).then(|| Property::OneOf(vec![0]));
            let never = self.count > REPEATED && !self.has_zero;
            return null.into_iter().chain(never.then_some(Property::Bound(Orders::UNEQUAL, 0))).collect();
        }
        if self.distinct() <= FEW {
            let possible = match kind {
                Kind::Boolean => 2,
                Kind::Enum(names) => names.len(),
                _ => usize::MAX,
            };
            let telling = self.distinct() < possible && self.values.iter().all(|(_, hits)| *hits >= REPEATED);
            let mut values: Vec<Number> = self.values.iter().map(|(value, _)| *value).collect();
            values.sort();
            return Vec::from_iter(telling.then_some(Property::OneOf(values)));
        }
        if !kind.is_ordered() {
            return Vec::new();
        }
        let lower = self.bound(&self.low, kind).filter(|bound| *bound != 0 || *kind != Kind::Unsigned);
        let upper = self.bound(&self.high, kind).map(|bound| -bound);
        let by_chance = (self.step as f64).powi(1 - self.distinct() as i32);
        let modulus = (kind.is_integer() && by_chance < CHANCE)
            .then(|| Property::Modulus { modulus: self.step, remainder: self.min().rem_euclid(self.step) });
        let lower = lower.map(|bound| Property::Bound(Orders::AT_LEAST, bound));
        [lower, upper.map(|bound| Property::Bound(Orders::AT_MOST, bound)), modulus]
            .into_iter()
            .flatten()
            .collect()
    }

    /// A bound is where values stop abruptly or pile up. Where they thin out, a rarer schedule or input
    /// is likely to go further, and only the sign is claimed.
    fn bound(&self, edge: &Edge, kind: &Kind) -> Option<Number> {
        let [(outer, hits), (inner, inner_hits)] = edge.0;
        let varied = self.distinct() == REMEMBERED;
        let is_cliff = kind.is_integer() && inner - outer == self.step && 2 * hits >= inner_hits;
        let is_pile = varied && 5 * hits >= self.count;
        if hits > REPEATED && (is_cliff || is_pile) {
            return Some(outer);
        }
        (outer >= 0 && self.count >= ENOUGH).then_some(0)
    }

    /// Whether some value is known to lack the property.
    pub fn refutes(&self, property: &Property) -> bool {
        let zero = self.has_zero.then_some(0);
        let known = self.values.iter().map(|(value, _)| *value).chain([self.min(), self.max()]).chain(zero);
        self.count > 0
            && (known.into_iter().any(|value| !property.holds(value))
                || matches!(property, Property::Modulus { modulus, .. } if self.step % modulus != 0))
    }
}
