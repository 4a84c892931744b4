//! Samples the racing functions in the calls that follow a meeting, and checks the runs of each order
//! against what the others keep.
//!
//! A few runs justify little, and any value that depends on the order would break a constant or a range.
//! So only relations between variables count, and signs.

use std::collections::BTreeMap;
use std::rc::Rc;

use racewit_format::{Addr, Position, ThreadId};
use racewit_guest::Guest;
use racewit_invariants::{Invariant, Orders, Point, Property, Sample, Scope, Summary, Value};
use racewit_machine::Probe;
use racewit_replay::sampling::{Calls, Sampler};
use racewit_symbols::AddressSpace;
use rustc_hash::FxHashMap;

use crate::race::CandidateInstance;

/// The samples of one run, at most, and the fewest from which an invariant is believed.
const MOST_SAMPLES: usize = 400;
const FEWEST_SAMPLES: u64 = 16;

pub type Samples = Vec<(Rc<Point>, Vec<Value>)>;

fn function_at(space: &AddressSpace, pc: Addr) -> Option<String> {
    space.frames(pc).pop()?.function
}

fn functions<'a>(
    space: &'a AddressSpace,
    lead: &CandidateInstance,
) -> impl Iterator<Item = String> + use<'a> {
    lead.sites.into_iter().filter_map(|site| function_at(space, site.caller.unwrap_or(site.pc)))
}

/// A sampler for the functions of all these leads, since finding any takes a pass over the debug info.
pub fn sampler<'l>(space: &AddressSpace, leads: impl Iterator<Item = &'l CandidateInstance>) -> Sampler {
    let mut functions: Vec<String> = leads.flat_map(|lead| functions(space, lead)).collect();
    // No names at all would stand for every function.
    functions.push(String::new());
    functions.sort();
    functions.dedup();
    Sampler::new(Scope { functions, ..Scope::default() })
}

/// Takes the samples of one run after another.
pub struct Watch<'a> {
    sampler: &'a mut Sampler,
    stops: Vec<Addr>,
    /// Where each thread was last sampled. One that is preempted there arrives twice.
    last: FxHashMap<ThreadId, Position>,
    samples: Samples,
}

impl<'a> Watch<'a> {
    pub fn new(sampler: &'a mut Sampler, space: &AddressSpace, lead: &CandidateInstance) -> Watch<'a> {
        let (own, mut stops): (Vec<String>, _) = (functions(space, lead).collect(), sampler.stops(space));
        stops.retain(|pc| function_at(space, *pc).is_some_and(|function| own.contains(&function)));
        Watch { sampler, stops, last: FxHashMap::default(), samples: Vec::new() }
    }

    pub fn begin(&mut self, guest: &mut Guest) {
        self.sampler.calls = Calls::default();
        self.last.clear();
        self.set_probes(guest, Some(Probe::Always));
    }

    fn set_probes(&self, guest: &mut Guest, probe: Option<Probe>) {
        self.stops.iter().for_each(|pc| guest.machine.set_probe(*pc, probe));
    }

    /// The thread has just run.
    pub fn follow(&mut self, guest: &mut Guest, thread: ThreadId) {
        let position = guest.cpu(thread).position();
        if self.samples.len() < MOST_SAMPLES
            && self.stops.contains(&position.pc)
            && self.last.insert(thread, position) != Some(position)
        {
            let mut keep =
                |Sample { point, values }: Sample| self.samples.push((Rc::clone(point), values.to_vec()));
            self.sampler.reached(guest, thread, &mut keep);
            if self.samples.len() >= MOST_SAMPLES {
                self.set_probes(guest, None);
            }
        }
    }

    /// This may take away the probes of the lead's own sites.
    pub fn end(&mut self, guest: &mut Guest) -> Samples {
        self.set_probes(guest, None);
        std::mem::take(&mut self.samples)
    }
}

fn is_telling(invariant: &Invariant, point: &Point) -> bool {
    match invariant {
        Invariant::Each(_, property) => matches!(property, Property::Bound(_, 0)),
        Invariant::Contents(..) => false,
        // That a call leaves a variable alone says only which way it branched.
        Invariant::Compare(x, Orders::EQUAL, y) => point.variables[*x].name != point.variables[*y].name,
        _ => true,
    }
}

/// An invariant of the `kept` samples that one of the others breaks: how it is spelled with its place, and
/// the numbers that break it. Arrays and strings may hold input, and are left out.
pub fn broken<'s>(
    kept: impl Iterator<Item = &'s Samples>,
    others: impl Iterator<Item = &'s Samples>,
) -> Option<(String, Vec<String>)> {
    let mut summaries = BTreeMap::new();
    for (point, values) in kept.flatten() {
        summaries.entry(point.id.0).or_insert_with(|| Summary::new(Rc::clone(point))).add(values);
    }
    let mut invariants = BTreeMap::new();
    others.flatten().find_map(|(point, values)| {
        let summary = summaries.get(&point.id.0).filter(|summary| summary.samples >= FEWEST_SAMPLES)?;
        let mut invariants = invariants.entry(point.id.0).or_insert_with(|| summary.invariants()).iter();
        let variables = &point.variables;
        let invariant = invariants.find(|invariant| {
            is_telling(invariant, point) && invariant.holds(variables, values) == Some(false)
        })?;
        let place = format!(
            "`{}` at the {} of `{}`",
            invariant.spell(variables),
            point.place.at,
            point.place.function
        );
        Some((
            place,
            invariant
                .variables()
                .filter(|x| values[*x].scalar().is_some())
                .map(|x| variables[x].spell_value(&values[x]))
                .collect(),
        ))
    })
}
