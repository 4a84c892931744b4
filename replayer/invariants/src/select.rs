//! Reads the invariants off a summary: those that the samples justify, less those that others imply.
//!
//! Of variables that are always equal, the first speaks for all. A constant takes part in no relation,
//! and what holds of `orig(x)` alone belongs to the entry. So does what holds of variables that have not
//! changed, or that have always moved by the same step.

use itertools::Itertools;

use crate::relations::{Interest, Pair, WITNESSES};
use crate::spread::{CHANCE, ENOUGH, FEW, REPEATED};
use crate::{Invariant, Kind, Number, Orders, Property, Summary};

/// The longest array that is spelled out.
const SPELLED: usize = 16;

struct Selection<'s> {
    summary: &'s Summary,
    /// Whether each variable equals an earlier one, and whether it follows from one along a line.
    equal: Vec<bool>,
    derived: Vec<bool>,
    /// Whether each variable follows from its own `orig`.
    carried: Vec<bool>,
    /// The pairs that a line or an equality accounts for.
    tied: Vec<(usize, usize)>,
    invariants: Vec<Invariant>,
}

impl Summary {
    pub fn invariants(&self) -> Vec<Invariant> {
        let none = vec![false; self.histories.len()];
        let mut selection = Selection {
            summary: self,
            equal: none.clone(),
            derived: none.clone(),
            carried: none,
            tied: Vec::new(),
            invariants: Vec::new(),
        };
        let is_live = |x| self.is_usable(x) && self.varies(x);
        let pairs: Vec<&Pair> = (self.pairs.iter())
            .filter(|pair| pair.orders != Orders::default() && is_live(pair.x) && self.is_usable(pair.y))
            .filter(|pair| self.varies(pair.y) || pair.interest == Interest::Membership)
            .collect();
        selection.equalities(&pairs);
        selection.lines(&pairs);
        selection.sums();
        selection.orders(&pairs);
        selection.memberships(&pairs);
        (0..self.histories.len()).for_each(|x| selection.properties(x));
        let Selection { carried, equal, mut invariants, .. } = selection;
        let variables = &self.point.variables;
        let is_old = |x: usize| carried[x] || variables[x].is_orig;
        let is_step = |invariant: &Invariant| {
            invariant.variables().map(|x| &variables[x].name).all_equal()
                && invariant.variables().count() == 2
        };
        // What a variable that moves has become, in terms of the entry, is worth saying even if it follows.
        let is_result = |invariant: &Invariant| {
            let has_moved = |x: usize| {
                carried[x]
                    && !(x + 1..variables.len()).any(|y| equal[y] && variables[y].name == variables[x].name)
            };
            matches!(invariant, Invariant::Compare(x, Orders::EQUAL, y) if has_moved(*x) && variables[*y].is_orig)
        };
        invariants.retain(|invariant| {
            is_step(invariant) || is_result(invariant) || !invariant.variables().all(is_old)
        });
        invariants.sort_by_key(|invariant| invariant.variables().next());
        invariants
    }
}

impl Selection<'_> {
    fn is_transition(&self, pair: &Pair) -> bool {
        let variables = &self.summary.point.variables;
        variables[pair.x].name == variables[pair.y].name
    }

    fn samples(&self, pair: &Pair) -> u64 {
        self.summary.histories[pair.x].count.min(self.summary.histories[pair.y].count)
    }

    fn equalities(&mut self, pairs: &[&Pair]) {
        let is_equal = |pair: &&&Pair| pair.orders == Orders::EQUAL && pair.interest != Interest::Membership;
        // That `x` is unchanged reads better than that some `y` equals `orig(x)`.
        let (transitions, others): (Vec<&Pair>, Vec<&Pair>) =
            pairs.iter().filter(is_equal).partition(|pair| self.is_transition(pair));
        for pair in transitions.into_iter().chain(others) {
            // Two flags agree by chance more easily than two numbers do.
            let justified = self.is_transition(pair)
                || pair.witnesses.len() == WITNESSES
                || pair.witnesses.len() != 1 && self.samples(pair) >= ENOUGH;
            if justified && !self.equal[pair.x] && !self.equal[pair.y] {
                self.invariants.push(Invariant::Compare(pair.x, Orders::EQUAL, pair.y));
                self.equal[pair.y] = !pair.lopsided;
                self.carried[pair.x] |= self.is_transition(pair) && !pair.lopsided;
            }
            self.tied.push((pair.x, pair.y));
        }
    }

    fn lines(&mut self, pairs: &[&Pair]) {
        let (transitions, others): (Vec<&Pair>, Vec<&Pair>) = pairs
            .iter()
            .filter(|pair| pair.orders != Orders::EQUAL)
            .partition(|pair| self.is_transition(pair));
        for pair in transitions.into_iter().chain(others) {
            let Some(line) = pair.line() else { continue };
            // With its slope given, two points bear out a line.
            let is_shift =
                matches!(&line, Invariant::Linear { terms, .. } if terms[0].0 == 1 && terms[1].0 == -1);
            let expected = self.is_transition(pair) || self.samples(pair) >= ENOUGH && self.overlap(pair);
            if pair.witnesses.len() < WITNESSES && !(is_shift && expected) {
                continue;
            }
            self.tied.push((pair.x, pair.y));
            let is_free = |x: usize| !self.equal[x] && !self.derived[x];
            if is_free(pair.x) && (is_free(pair.y) || self.is_transition(pair)) {
                self.invariants.push(line);
                self.derived[pair.y] = !pair.lopsided;
                self.carried[pair.x] |= self.is_transition(pair) && !pair.lopsided;
            }
        }
    }

    fn sums(&mut self) {
        let summary = self.summary;
        for triple in &summary.triples {
            let [x, y, z] = triple.variables.map(usize::from);
            let is_free =
                |x: usize| summary.is_usable(x) && summary.varies(x) && !self.equal[x] && !self.derived[x];
            let on_line = |(x, y)| summary.pair(x, y).is_some_and(|pair| pair.straight);
            let varied = [x, y, z].iter().any(|x| summary.histories[*x].spread.distinct() > FEW);
            if [x, y, z].into_iter().all(is_free)
                && varied
                && ![(x, y), (x, z), (y, z)].into_iter().any(on_line)
            {
                self.invariants.extend(triple.sums(&summary.first));
            }
        }
    }

    /// Where two ranges lie apart, their order says nothing about how the variables are related.
    fn overlap(&self, pair: &Pair) -> bool {
        let [x, y] = [pair.x, pair.y].map(|x| &self.summary.histories[x].spread);
        x.min() <= y.max() && y.min() <= x.max()
    }

    fn orders(&mut self, pairs: &[&Pair]) {
        let is_candidate = |pair: &&Pair| {
            let justified = match pair.interest {
                // Among many values, two differ by chance.
                Interest::Change if pair.orders == Orders::UNEQUAL => {
                    self.summary.histories[pair.x].spread.distinct() <= FEW
                }
                Interest::Change => true,
                Interest::Order => {
                    let [x, y] = [pair.x, pair.y].map(|x| &self.summary.histories[x].spread);
                    // If they only touch, `<=` follows from the ranges.
                    let touch =
                        pair.orders.includes(Orders::EQUAL) && (x.max() == y.min() || y.max() == x.min());
                    pair.witnesses.len() == WITNESSES && self.overlap(pair) && !touch && !self.equal[pair.y]
                }
                Interest::Equality | Interest::Membership => false,
            };
            justified
                && pair.keeps_order()
                && self.samples(pair) >= ENOUGH
                && !self.equal[pair.x]
                && !self.tied.contains(&(pair.x, pair.y))
        };
        let candidates: Vec<&Pair> = pairs.iter().copied().filter(is_candidate).collect();
        let between = |x: usize, y: usize| {
            let pair =
                candidates.iter().find(|pair| [pair.x, pair.y] == [x, y] || [pair.y, pair.x] == [x, y])?;
            let orders = if pair.x == x { pair.orders } else { pair.orders.reversed() };
            (!pair.lopsided).then_some(orders)
        };
        for pair in &candidates {
            let by_way_of = |middle: usize| {
                let (first, second) = (between(pair.x, middle)?, between(middle, pair.y)?);
                let strict = !first.includes(Orders::EQUAL) || !second.includes(Orders::EQUAL);
                let one_way = !first.with(second).with(pair.orders).includes(Orders::UNEQUAL);
                Some(one_way && (strict || pair.orders.includes(Orders::EQUAL)))
            };
            if self.is_transition(pair)
                || !(0..self.equal.len()).any(|middle| by_way_of(middle) == Some(true))
            {
                self.invariants.push(Invariant::Compare(pair.x, pair.orders, pair.y));
            }
        }
    }

    fn memberships(&mut self, pairs: &[&Pair]) {
        for pair in pairs.iter().filter(|pair| pair.interest == Interest::Membership) {
            let [member, elements] = [pair.x, pair.y].map(|x| &self.summary.histories[x].spread);
            // Any small number is among a few small numbers, or in a long array of them.
            let length = self.summary.histories[pair.y].contents.first().map_or(0, |(first, _)| first.len());
            let may_cover = length > SPELLED && elements.max() - elements.min() < length as Number;
            let justified = !may_cover
                && member.distinct() >= FEW
                && elements.distinct() > FEW
                && self.samples(pair) >= ENOUGH;
            if justified && !self.equal[pair.x] && !self.equal[pair.y] {
                self.invariants.push(Invariant::Member(pair.x, pair.y));
            }
        }
    }

    fn properties(&mut self, x: usize) {
        let summary = self.summary;
        let (variable, history) = (&summary.point.variables[x], &summary.histories[x]);
        if variable.is_orig || !summary.is_usable(x) || self.equal[x] || self.derived[x] {
            return;
        }
        let properties = history.spread.justified(&variable.kind);
        let is_uniform = matches!(&properties[..], [Property::OneOf(values)] if values.len() == 1);
        if variable.is_sequence {
            let contents = &history.contents;
            let is_spelled = match summary.is_text(x) {
                true => contents.len() <= FEW,
                false => {
                    variable.kind != Kind::Pointer
                        && !is_uniform
                        && contents.len() == 1
                        && contents[0].0.len() <= SPELLED
                }
            };
            if is_spelled && contents.iter().all(|(_, hits)| *hits >= REPEATED) {
                let mut choices: Vec<_> = contents.iter().map(|(elements, _)| elements.to_vec()).collect();
                choices.sort();
                self.invariants.push(Invariant::Contents(x, choices));
            }
            if variable.kind.is_ordered()
                && history.sorted_by_chance.is_some_and(|chance| chance < CHANCE)
                && !history.orders.includes(Orders::UNEQUAL)
            {
                self.invariants.push(Invariant::Sorted(x, history.orders));
            }
            if is_spelled || summary.is_text(x) {
                return;
            }
        }
        self.invariants.extend(properties.into_iter().map(|property| Invariant::Each(x, property)));
    }
}
