//! Inference over many runs, which fall into two groups: passing and failing, or the orders of a race.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::sample::entry;
use crate::{Claims, Comparison, Invariant, Novelty, Point, PointReport, Sample, Summary, Value};

/// How many numbers of a run are held back until its group is known: 8 MB or so.
const HELD_BACK: usize = 1 << 18;
/// The entries and exits of two functions.
const MANY_POINTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    First,
    Second,
}

#[derive(Clone, Default)]
struct Summaries(Vec<Option<Summary>>);

impl Summaries {
    fn add(&mut self, Sample { point, values }: Sample) -> Novelty {
        entry(&mut self.0, point.id, || Summary::new(point.clone())).add(values)
    }

    fn at(&self, point: &Point) -> Option<&Summary> {
        self.0.get(point.id.0)?.as_ref()
    }
}

/// The samples of the present run, while its group is open.
#[derive(Clone)]
enum Pending {
    /// The run is the first, so its group will have what all runs have.
    First {
        is_shared: bool,
    },
    Held {
        points: Vec<Rc<Point>>,
        values: Vec<Value>,
        size: usize,
    },
    /// The run is long. This is what each group becomes if the run joins it.
    Forked([Summaries; 2]),
}

#[derive(Clone)]
pub struct Inference {
    all: Summaries,
    sides: [Summaries; 2],
    runs: [u64; 2],
    pending: Pending,
}

impl Default for Inference {
    fn default() -> Inference {
        Inference {
            all: Summaries::default(),
            sides: Default::default(),
            runs: [0; 2],
            pending: Pending::First { is_shared: false },
        }
    }
}

impl Inference {
    /// Adds a sample of the present run.
    pub fn add(&mut self, sample: Sample) -> Novelty {
        match &mut self.pending {
            Pending::First { .. } => {}
            Pending::Held { points, values, size } => {
                points.push(sample.point.clone());
                values.extend_from_slice(sample.values);
                *size += 1 + sample
                    .values
                    .iter()
                    .map(|value| value.numbers().map_or(1, <[_]>::len))
                    .sum::<usize>();
                if *size > HELD_BACK {
                    let mut sides = self.sides.clone();
                    sides.iter_mut().for_each(|side| release(points, values, side));
                    self.pending = Pending::Forked(sides);
                }
            }
            Pending::Forked(sides) => sides.iter_mut().for_each(|side| _ = side.add(sample)),
        }
        self.all.add(sample)
    }

    /// Says that the first run's samples so far are part of every run. Only the first call counts.
    pub fn share_beginning(&mut self) {
        if let Pending::First { is_shared: false } = self.pending {
            self.pending = Pending::First { is_shared: true };
            self.sides = [self.all.clone(), self.all.clone()];
        }
    }

    /// Ends the present run. One that was cut short belongs to neither group.
    pub fn end_run(&mut self, side: Option<Side>) {
        let next = Pending::Held { points: Vec::new(), values: Vec::new(), size: 0 };
        let (pending, Some(side)) = (std::mem::replace(&mut self.pending, next), side) else { return };
        self.runs[side as usize] += 1;
        let summaries = &mut self.sides[side as usize];
        match pending {
            Pending::First { .. } => *summaries = self.all.clone(),
            Pending::Held { points, values, .. } => release(&points, &values, summaries),
            Pending::Forked(mut sides) => *summaries = std::mem::take(&mut sides[side as usize]),
        }
    }

    /// How many runs each group has.
    pub fn runs(&self) -> [u64; 2] {
        self.runs
    }

    /// The invariants of all runs, for a [`Checker`](crate::Checker).
    pub fn claims(&self) -> impl Iterator<Item = Claims> {
        let claims = |summary: &Summary| Claims {
            place: summary.point.place.clone(),
            invariants: spelled(summary, None),
        };
        self.all.0.iter().flatten().map(claims)
    }

    /// What many points say of a global alone, and no point contradicts.
    pub fn everywhere(&self) -> Vec<String> {
        let mut globals: BTreeMap<&str, Vec<(&Summary, usize)>> = BTreeMap::new();
        let mut listings: FxHashMap<(&str, String), (Invariant, usize)> = FxHashMap::default();
        for summary in self.all.0.iter().flatten() {
            let variables = &summary.point.variables;
            for (x, variable) in variables.iter().enumerate().filter(|(_, variable)| !variable.is_orig) {
                globals.entry(&variable.name).or_default().push((summary, x));
            }
            for invariant in summary.invariants() {
                let subject = invariant.variables().exactly_one().ok();
                if let Some(x) = subject {
                    listings
                        .entry((&variables[x].name, invariant.spell(variables)))
                        .or_insert((invariant, 0))
                        .1 += 1;
                }
            }
        }
        let holds = |name: &str, invariant: &Invariant| {
            globals[name].iter().all(|(summary, x)| {
                summary.point.variables[*x].is_global
                    && !summary.unknown().contains(x)
                    && !summary.refutes(&invariant.clone().about(*x))
            })
        };
        let common = listings
            .into_iter()
            .filter(|((name, _), (invariant, count))| *count >= MANY_POINTS && holds(name, invariant));
        common.map(|((_, text), _)| text).sorted().collect()
    }

    /// Every point that was reached, in the order of the source. `compare` names the two groups' lists.
    pub fn points(&self, compare: impl Fn([Vec<String>; 2]) -> Comparison) -> Vec<PointReport> {
        let report = |summary: &Summary| {
            let point = &summary.point;
            let only = || match [0, 1].map(|side| self.sides[side].at(point)) {
                [Some(first), Some(second)] => [spelled(first, Some(second)), spelled(second, Some(first))],
                _ => Default::default(),
            };
            PointReport {
                place: point.place.clone(),
                samples: summary.samples,
                invariants: spelled(summary, None),
                comparison: (!self.runs.contains(&0)).then(|| compare(only())),
                missing: summary.unknown().map(|x| point.variables[x].name.clone()).unique().collect(),
            }
        };
        let mut points: Vec<PointReport> = self.all.0.iter().flatten().map(report).collect();
        points.sort_by_cached_key(|PointReport { place, .. }| {
            (place.file.clone(), place.line, place.function.clone(), place.at)
        });
        points
    }
}

fn release(points: &[Rc<Point>], mut values: &[Value], into: &mut Summaries) {
    for point in points {
        let (own, rest) = values.split_at(point.variables.len());
        into.add(Sample { point, values: own });
        values = rest;
    }
}

/// The invariants of a summary, or only those that another one refutes.
fn spelled(summary: &Summary, against: Option<&Summary>) -> Vec<String> {
    let invariants = summary.invariants().into_iter();
    let wanted = invariants.filter(|invariant| against.is_none_or(|other| other.refutes(invariant)));
    wanted.map(|invariant| invariant.spell(&summary.point.variables)).collect()
}
