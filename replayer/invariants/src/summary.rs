//! All that is kept of the samples at one point. Its size does not depend on their number.

use std::hash::BuildHasher;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::relations::{Pair, Triple};
use crate::spread::{FEW, Spread};
use crate::{Invariant, Kind, Number, Orders, Point, Value};

/// How many samples are remembered by their hashes, so that a repeat skips the relations.
const RECENT: usize = 2048;
/// Sums of three are sought among so many integers, which makes 2,024 triples.
const SUMMED: usize = 24;

/// What one variable has been.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// The samples in which it had a value.
    pub count: u64,
    pub unknown: bool,
    /// Of a scalar, or of the elements.
    pub spread: Spread,
    /// The first distinct values of a sequence, one more than "one of" allows, with their counts.
    pub contents: Vec<(Rc<[Number]>, u64)>,
    /// How neighbours in a sequence have compared, and the chance that distinct samples would all be sorted.
    pub orders: Orders,
    pub sorted_by_chance: Option<f64>,
}

/// What a sample has added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Novelty {
    Repeat,
    New,
    /// It rules out something that the earlier samples allowed.
    Surprise,
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub point: Rc<Point>,
    pub samples: u64,
    pub(crate) histories: Vec<History>,
    /// Those that may still be related, in the order of their variables.
    pub(crate) pairs: Vec<Pair>,
    pub(crate) triples: Vec<Triple>,
    pub(crate) first: Vec<Value>,
    /// The variables among which triples are formed, and those of them that have been constant so far. A triple
    /// is made when the first of its variables moves.
    summed: Vec<u8>,
    still: Vec<u8>,
    recent: FxHashSet<u64>,
    moves: Vec<Option<Number>>,
}

impl Summary {
    pub fn new(point: Rc<Point>) -> Summary {
        let variables = &point.variables;
        let pairs = (0..variables.len()).array_combinations().filter_map(|[x, y]| Pair::new(variables, x, y));
        Summary {
            samples: 0,
            histories: vec![History::default(); variables.len()],
            pairs: pairs.collect(),
            triples: Vec::new(),
            first: Vec::new(),
            summed: Vec::new(),
            still: Vec::new(),
            recent: FxHashSet::default(),
            moves: Vec::new(),
            point,
        }
    }

    pub fn add(&mut self, values: &[Value]) -> Novelty {
        if self.samples == 0 {
            self.begin(values);
        }
        self.samples += 1;
        if self.recent.len() == RECENT {
            self.recent.clear();
        }
        let is_new = self.recent.insert(FxBuildHasher.hash_one(values));
        let mut weakened = false;
        for (history, value) in self.histories.iter_mut().zip(values) {
            weakened |= history.add(value, is_new);
        }
        if !is_new {
            return Novelty::Repeat;
        }
        self.pairs.retain_mut(|pair| {
            let changed = pair.add(values);
            weakened |= changed;
            !changed || pair.is_alive()
        });
        self.moves.clear();
        self.moves
            .extend(values.iter().zip(&self.first).map(|(now, first)| Some(now.scalar()? - first.scalar()?)));
        self.form_triples();
        self.triples.retain_mut(|triple| {
            weakened |= triple.add(&self.moves);
            triple.steady != 0
        });
        if weakened { Novelty::Surprise } else { Novelty::New }
    }

    fn begin(&mut self, values: &[Value]) {
        self.first = values.to_vec();
        let variables = &self.point.variables;
        let is_integer = |x: &u8| {
            let x = usize::from(*x);
            x < values.len() && variables[x].kind.is_integer() && values[x].scalar().is_some()
        };
        // Each variable and its `orig` are in or out together, and parameters come first.
        let rank = |x: &u8| {
            let name = &variables[usize::from(*x)].name;
            variables.iter().position(|other| other.name == *name && !other.is_orig)
        };
        self.summed = (0..=u8::MAX).filter(is_integer).sorted_by_key(rank).take(SUMMED).sorted().collect();
        self.still.clone_from(&self.summed);
    }

    fn form_triples(&mut self) {
        while let Some(index) =
            self.still.iter().position(|x| self.moves[usize::from(*x)].is_some_and(|by| by != 0))
        {
            let moved = self.still.remove(index);
            for [y, z] in self.still.iter().copied().array_combinations() {
                let mut variables = [moved, y, z];
                variables.sort_unstable();
                if !self.point.variables[usize::from(variables[0])].is_orig {
                    self.triples.push(Triple { variables, steady: 0b1111 });
                }
            }
        }
    }

    pub(crate) fn pair(&self, x: usize, y: usize) -> Option<&Pair> {
        let key = |x: usize, y: usize| (x.min(y), x.max(y));
        let index = self.pairs.binary_search_by_key(&key(x, y), |pair| key(pair.x, pair.y)).ok()?;
        Some(&self.pairs[index])
    }

    /// Whether some sample has broken an invariant that other samples of this point justify.
    pub fn refutes(&self, invariant: &Invariant) -> bool {
        let variables = &self.point.variables;
        if invariant.variables().any(|x| variables[x].kind.is_nan(self.histories[x].spread.max())) {
            return true;
        }
        match invariant {
            Invariant::Each(x, property) => self.histories[*x].spread.refutes(property),
            Invariant::Contents(x, choices) => {
                let mut seen = self.histories[*x].contents.iter();
                seen.any(|(contents, _)| !choices.iter().any(|choice| choice[..] == contents[..]))
            }
            Invariant::Sorted(x, orders) => !orders.includes(self.histories[*x].orders),
            Invariant::Compare(x, orders, y) => self.pair(*x, *y).is_none_or(|pair| {
                !orders.includes(if pair.x == *x { pair.orders } else { pair.orders.reversed() })
            }),
            Invariant::Member(x, y) => self.pair(*x, *y).is_none(),
            Invariant::Linear { terms, .. } => match terms[..] {
                [(_, x), (_, y)] => self.pair(x, y).filter(|pair| pair.straight).is_none_or(|pair| {
                    let mut values = vec![Value::Absent; variables.len()];
                    pair.witnesses.iter().any(|[x, y]| {
                        (values[pair.x], values[pair.y]) = (Value::Scalar(*x), Value::Scalar(*y));
                        invariant.holds(variables, &values) == Some(false)
                    })
                }),
                _ if invariant.variables().all(|x| self.still.contains(&(x as u8))) => {
                    invariant.holds(variables, &self.first) == Some(false)
                }
                _ => {
                    invariant.variables().all(|x| self.summed.contains(&(x as u8)))
                        && !self
                            .triples
                            .iter()
                            .flat_map(|triple| triple.sums(&self.first))
                            .contains(invariant)
                }
            },
        }
    }

    /// The variables that could not be read in some sample.
    pub fn unknown(&self) -> impl Iterator<Item = usize> {
        self.histories.iter().positions(|history| history.unknown)
    }

    /// Whether anything can be claimed of the variable.
    pub(crate) fn is_usable(&self, x: usize) -> bool {
        let history = &self.histories[x];
        history.count > 0 && !history.unknown && !self.point.variables[x].kind.is_nan(history.spread.max())
    }

    pub(crate) fn varies(&self, x: usize) -> bool {
        let history = &self.histories[x];
        history.contents.len() > 1 || history.contents.is_empty() && history.spread.distinct() > 1
    }

    pub(crate) fn is_text(&self, x: usize) -> bool {
        self.point.variables[x].kind == Kind::Text
    }
}

impl History {
    #[inline]
    fn add(&mut self, value: &Value, is_new: bool) -> bool {
        match value {
            Value::Absent => false,
            Value::Unknown => !std::mem::replace(&mut self.unknown, true),
            Value::Scalar(number) => {
                self.count += 1;
                self.spread.add(*number)
            }
            Value::Sequence(elements) => {
                self.count += 1;
                self.add_sequence(elements, is_new)
            }
        }
    }

    fn add_sequence(&mut self, elements: &Rc<[Number]>, is_new: bool) -> bool {
        let mut weakened = false;
        let seen = self.contents.iter().position(|(contents, _)| contents == elements);
        match seen {
            Some(index) => self.contents[index].1 += 1,
            None if self.contents.len() <= FEW => {
                self.contents.push((elements.clone(), 1));
                weakened = true;
            }
            None => {}
        }
        if seen.is_none() && is_new {
            let orders = self.orders.with(Orders::along(elements));
            weakened |= std::mem::replace(&mut self.orders, orders) != orders;
            // So many distinct elements have the factorial of that many orders.
            let distinct = elements.iter().dedup().take(8).count();
            *self.sorted_by_chance.get_or_insert(1.0) /= (1..=distinct).product::<usize>() as f64;
        }
        // A repeat tells only that its values were no coincidence.
        if seen.map_or(is_new, |index| self.contents[index].1 <= FEW as u64) {
            elements.iter().for_each(|element| weakened |= self.spread.add(*element));
        }
        weakened
    }
}
