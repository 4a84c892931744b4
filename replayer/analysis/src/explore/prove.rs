//! Turns a sighting into a proof: brings it about again with as few preemptions as can be found, and
//! judges what it shows.

use std::ops::{ControlFlow, Range};

use racewit_detector::{Block, Instance};
use racewit_findings::{Evidence, Kind};
use racewit_format::{Addr, Event};
use racewit_replay::observe::{Action, Lookout};
use racewit_search::strategies::Script;
use racewit_search::{Actor, Choice, Order, Step, fewest_preemptions};
use racewit_witness::finding_id;
use racewit_witness::witness::{Claim, FreedClaim, Proof};
use rustc_hash::FxHashMap;

use super::run::{Key, RunReport, Scene, Sighting, Stand};
use super::{Ending, Execution, Limits, Stage};
use crate::context::{AnalysisContext, AnalysisEvent};
use crate::race::classification::{self, RaceClassification};
use crate::race::{CandidateInstance, PendingAccess, exclusion, load_liveness};

/// The most executions spent on making one schedule simpler.
const MOST_TRIES: usize = 48;
/// A sighting that could not be brought about again this often is given up.
const MOST_MISSES: u32 = 4;

/// What may be spent on simpler schedules beyond what the search itself has cost, in transfers. It takes a
/// few tenths of a second.
const FIRST_ALLOWANCE: u64 = 1 << 24;
/// In steps.
const LONG_PAST: usize = 256;
const OUT_OF_TIME: &str = "time ran out before every race that was seen had a witness; raise --budget";

pub struct Proving {
    /// How often each sighting that is still unproven could not be brought about again.
    misses: FxHashMap<Key, u32>,
    has_skipped: bool,
    /// What is left to spend on simpler schedules, in transfers.
    allowance: u64,
}

impl Default for Proving {
    fn default() -> Proving {
        Proving { misses: FxHashMap::default(), has_skipped: false, allowance: FIRST_ALLOWANCE }
    }
}

impl Proving {
    pub fn earn(&mut self, effort: u64) {
        self.allowance += effort;
    }

    /// Whether something was seen that may be a finding, and was never judged.
    pub fn has_lost_any(&self) -> bool {
        self.has_skipped || !self.misses.is_empty()
    }
}

/// An execution that ended at its goal.
struct Shown {
    choices: Vec<Choice>,
    events: Vec<Event>,
    report: RunReport,
}

impl Shown {
    /// The steps before which another actor takes over.
    fn switches(&self) -> impl Iterator<Item = usize> {
        (1..self.choices.len()).filter(|step| self.choices[step - 1].actor != self.choices[*step].actor)
    }

    fn cost(&self) -> (u32, usize) {
        (self.report.preemptions, self.switches().count())
    }
}

impl Stage<'_, '_> {
    /// `Break` says that one of the findings is of a kind to stop on.
    pub(super) fn prove_all(
        &mut self,
        sightings: Vec<Sighting>,
        limits: Limits,
        context: &mut AnalysisContext,
    ) -> ControlFlow<()> {
        let sightings: Vec<Sighting> =
            sightings.into_iter().filter(|sighting| self.may_be_finding(sighting)).collect();
        let Some(order) = (!sightings.is_empty()).then(|| self.known.history.order.clone()) else {
            return ControlFlow::Continue(());
        };
        for sighting in sightings {
            if self.race_id(&sighting).is_some_and(|id| context.proven.contains(&id)) {
                self.proving.misses.remove(&sighting.key);
                self.known.settled.insert(sighting.key);
                continue;
            }
            if sighting.meeting.is_some() && limits.is_all_over() && !context.proven.is_empty() {
                if !std::mem::replace(&mut self.proving.has_skipped, true) {
                    context.send(AnalysisEvent::Gap(OUT_OF_TIME.into()));
                }
                continue;
            }
            self.watch_rivals(&sighting, true);
            let shown = self.simplest(&order, &sighting, limits);
            self.watch_rivals(&sighting, false);
            let Some(shown) = shown else {
                self.miss(&sighting);
                continue;
            };
            self.proving.misses.remove(&sighting.key);
            self.known.settled.insert(sighting.key);
            if let Some((kind, proof)) = self.judge(shown, context) {
                context.send(AnalysisEvent::Tally(context.stats.clone()));
                context.send(AnalysisEvent::Proof(proof));
                if kind.is_some_and(|kind| self.cut.options.stop_on.contains(&kind)) {
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Several pairs of instructions can make one race.
    fn race_id(&self, sighting: &Sighting) -> Option<String> {
        let Some(Scene::Race { stands: [one, other], .. }) = &sighting.meeting else { return None };
        let stacks =
            [one.stack.as_ref()?, other.stack.as_ref()?].map(|stack| self.replay.space.symbolize(stack));
        Some(finding_id::of_race(self.replay.library, &stacks))
    }

    /// A race that was only foreseen may be none, and is left to the search.
    fn miss(&mut self, sighting: &Sighting) {
        if sighting.foreseen.is_none() {
            let misses = self.proving.misses.entry(sighting.key).or_default();
            *misses += 1;
            self.known.settled.extend((*misses == MOST_MISSES).then_some(sighting.key));
        }
    }

    fn watch_rivals(&mut self, sighting: &Sighting, watches: bool) {
        for rival in sighting.foreseen.iter().flat_map(|rivalry| rivalry.rivals).filter(|rival| !rival.is_op)
        {
            self.known.places.watch(&mut self.replay.guest, rival.site, watches);
        }
    }

    fn may_be_finding(&mut self, sighting: &Sighting) -> bool {
        let Some(Scene::Race { stands, bytes, block }) = &sighting.meeting else { return true };
        let excused = self.lead(stands, bytes, block).is_none();
        self.known.settled.extend((excused && sighting.foreseen.is_none()).then_some(sighting.key));
        !excused
    }

    fn lead(
        &self,
        stands: &[Stand; 2],
        bytes: &Range<Addr>,
        block: &Option<Block>,
    ) -> Option<CandidateInstance> {
        let sites = stands.each_ref().map(|stand| stand.site);
        let instance =
            Instance::between(stands.each_ref().map(|stand| stand.thread), bytes.clone(), block.clone());
        let doubt = exclusion::classify_access_pair(&self.replay.space, &sites, &instance, false).ok()?;
        Some(CandidateInstance { sites, instance, doubt })
    }

    /// Returns the effort too.
    fn show(&mut self, sighting: &Sighting, choices: &[Choice]) -> (Option<Shown>, u64) {
        let (_, events, report) =
            self.run(&mut Script::new(choices.to_vec(), None), Some((sighting, choices)));
        let (choices, effort) =
            (self.known.history.order.steps.iter().map(Step::choice).collect(), report.effort);
        (report.scene.is_some().then_some(Shown { choices, events, report }), effort)
    }

    /// Tries the steps that the sighting needs, and then all that came before it. Two threads with a long
    /// past often meet without most of it, so that is tried first.
    fn first_shown(&mut self, order: &Order, sighting: &Sighting) -> Option<Shown> {
        let racers: Vec<Actor> = sighting.racers().collect();
        let is_long = !racers.is_empty() && sighting.past.count() > LONG_PAST;
        let essentials = is_long.then(|| order.essentials(&sighting.past, &racers));
        let essentials = essentials.filter(|part| 2 * part.count() < sighting.past.count());
        let parts = essentials.iter().chain([&sighting.past]).map(|part| fewest_preemptions(order, part));
        let all = std::iter::once_with(|| (0..sighting.steps).collect());
        parts.chain(all.take(sighting.foreseen.is_none().into())).find_map(|steps| {
            self.show(sighting, &Vec::from_iter(steps.iter().map(|step| order.steps[*step].choice()))).0
        })
    }

    /// Leaves the guest at the goal. One sighting may spend half of the allowance, and once time is up, the
    /// first schedule that shows it has to do.
    fn simplest(&mut self, order: &Order, sighting: &Sighting, limits: Limits) -> Option<Shown> {
        let mut best = self.first_shown(order, sighting)?;
        let reserve = self.proving.allowance / 2;
        let (mut next, mut stands_at_best) = (0, true);
        for _ in 0..MOST_TRIES {
            let can_afford = self.proving.allowance >= reserve + 2 * best.report.effort && !limits.is_over();
            let switch = best.switches().nth(next).filter(|_| can_afford);
            let Some(choices) = switch.and_then(|step| without_switch(&best.choices, step)) else { break };
            let (simpler, effort) = self.show(sighting, &choices);
            self.proving.allowance = self.proving.allowance.saturating_sub(effort);
            match simpler.filter(|other| other.cost() < best.cost()) {
                Some(simpler) => (best, next, stands_at_best) = (simpler, next.saturating_sub(1), true),
                None => (next, stands_at_best) = (next + 1, false),
            }
        }
        if stands_at_best { Some(best) } else { self.show(sighting, &best.choices).0 }
    }

    /// The proof, and its kind unless it leaves the finding undecided.
    fn judge(
        &mut self,
        Shown { events, report, .. }: Shown,
        context: &mut AnalysisContext,
    ) -> Option<(Option<Kind>, Proof)> {
        let (kind, claim) = match report.scene? {
            Scene::Crash => (Kind::Crash, Claim::Crash),
            Scene::Panic => (Kind::Crash, Claim::Panic),
            Scene::Deadlock => (Kind::Deadlock, Claim::Deadlock),
            Scene::Freed { stand: Stand { thread, site, access, .. }, block } => {
                let loads = site.action == (Action::Instruction { locked: false }) && !access.writes;
                if loads
                    && !load_liveness::is_used(
                        &mut self.replay.guest,
                        &self.replay.space,
                        thread,
                        &access.range,
                    )
                {
                    return None;
                }
                (
                    Kind::Crash,
                    Claim::Freed(Box::new(FreedClaim {
                        thread,
                        site,
                        lookout: Lookout::new(access.range, Some(block)),
                    })),
                )
            }
            Scene::Race { stands, bytes, block } => {
                let lead = self.lead(&stands, &bytes, &block)?;
                let mut index = 0..;
                let sides = stands.map(|Stand { thread, access, .. }| PendingAccess {
                    thread,
                    site: index.next().unwrap_or(0),
                    access,
                });
                let stacks = sides.each_ref().map(|side| classification::get_stack(self.replay, side));
                if sides.iter().any(|side| classification::is_benign(self.replay, &lead, side)) {
                    return None;
                }
                let insertions = vec![(self.replay.done(), events)];
                let judgement = classification::classify_race(
                    self.replay,
                    &lead,
                    &sides,
                    stacks,
                    Evidence::Adjacent,
                    insertions,
                    report.assumptions,
                );
                let RaceClassification::Race { id, mut proof, .. } = judgement else { return None };
                if let Claim::Race(race) = &mut proof.claim {
                    race.explored = true;
                    race.precedents.clear();
                }
                proof.id = lead.doubt.is_none().then(|| id.clone());
                let new = lead.doubt.is_some() || context.proven.insert(id);
                return new.then(|| (lead.doubt.is_none().then_some(Kind::DataRace), proof));
            }
        };
        let execution =
            Execution { ending: Ending::Cut, replay: self.replay, events: &events, assumed_timeouts: &[] };
        let mut proof = execution.proof(claim);
        proof.assumptions = report.assumptions.kernel;
        Some((Some(kind), proof))
    }
}

/// The same choices, except that the actor that was stopped before `step` makes its next run first.
fn without_switch(choices: &[Choice], step: usize) -> Option<Vec<Choice>> {
    let actor = choices.get(step.checked_sub(1)?)?.actor;
    let mut moved = choices.to_vec();
    match choices[step..].iter().position(|choice| choice.actor == actor) {
        Some(distance) => {
            let length = choices[step + distance..].iter().take_while(|choice| choice.actor == actor).count();
            moved[step..step + distance + length].rotate_right(length);
        }
        // It never went on, so it may not have needed to start.
        None => {
            _ = moved.drain(
                choices[..step].iter().rposition(|choice| choice.actor != actor).map_or(0, |last| last + 1)
                    ..step,
            )
        }
    }
    Some(moved)
}
