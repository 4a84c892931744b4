//! Checks samples against invariants that were inferred before.

use rustc_hash::FxHashMap;

use crate::sample::entry;
use crate::{Check, Claims, Excuse, Invariant, Place, Point, Sample, Unchecked, Violation};

#[derive(Clone)]
struct Claim {
    place: Place,
    text: String,
    /// `None` once a sample has been checked.
    excuse: Option<Excuse>,
    violation: Option<Violation>,
}

#[derive(Clone)]
pub struct Checker {
    claims: Vec<Claim>,
    by_function: FxHashMap<String, Vec<usize>>,
    /// For each point, its claims and what they mean there.
    bound: Vec<Option<Vec<(usize, Invariant)>>>,
}

impl Checker {
    pub fn new(claims: impl IntoIterator<Item = Claims>) -> Checker {
        let mut checker =
            Checker { claims: Vec::new(), by_function: FxHashMap::default(), bound: Vec::new() };
        for Claims { place, invariants } in claims {
            for text in invariants {
                checker.by_function.entry(place.function.clone()).or_default().push(checker.claims.len());
                let excuse = Some(Excuse::NotReached);
                checker.claims.push(Claim { place: place.clone(), text, excuse, violation: None });
            }
        }
        checker
    }

    pub fn check(&mut self, Sample { point, values }: Sample) {
        let Checker { claims, by_function, bound } = self;
        let bind = || {
            let named = by_function.get(&point.place.function).into_iter().flatten();
            named.filter_map(|&index| Some((index, claims[index].bind(point)?))).collect()
        };
        for (index, invariant) in entry(bound, point.id, bind) {
            let Some(holds) = invariant.holds(&point.variables, values) else { continue };
            let claim = &mut claims[*index];
            claim.excuse = None;
            if !holds {
                let describe = || Violation {
                    place: point.place.clone(),
                    invariant: claim.text.clone(),
                    values: invariant
                        .variables()
                        .map(|x| point.variables[x].spell_value(&values[x]))
                        .collect(),
                    samples: 0,
                };
                claim.violation.get_or_insert_with(describe).samples += 1;
            }
        }
    }

    pub fn finish(self) -> Check {
        let mut check = Check::default();
        for Claim { place, text, excuse, violation } in self.claims {
            match (excuse, violation) {
                (Some(reason), _) => check.unchecked.push(Unchecked { place, invariant: text, reason }),
                (None, Some(violation)) => check.violations.push(violation),
                (None, None) => check.held += 1,
            }
        }
        check
    }
}

impl Claim {
    fn bind(&mut self, point: &Point) -> Option<Invariant> {
        if !self.place.means(&point.place) {
            return None;
        }
        let invariant = Invariant::parse(&self.text, &point.variables);
        let excuse = if invariant.is_some() { Excuse::NoValues } else { Excuse::NotUnderstood };
        self.excuse = self.excuse.map(|earlier| earlier.max(excuse));
        invariant
    }
}
