//! Collects what the schedules of one process show of its candidates, and reports proofs and verdicts.

use std::ops::Range;

use racewit_findings::{Evidence, Verdict, blamed};
use racewit_guest::Checkpoint;
use racewit_kernel::RecordedInputs;
use racewit_machine::overlap;
use racewit_replay::ProgressSink;
use racewit_replay::observe::{Action, Author, Site};
use racewit_replay::replay::Replay;
use racewit_symbols::AddressSpace;
use racewit_witness::witness::{Claim, Proof};
use rustc_hash::FxHashSet;

use super::effects::{Effects, RaceContext, Seen};
use super::schedule::{self, Blocker, BlockerKind, RaceState, Schedule, ScheduleLimits, Strategy};
use super::tasks::{InstanceId, Task};
use super::verdicts::{CandidateState, InstanceState, decide_verdict};
use super::{reason, unordered};
use crate::context::{AnalysisContext, AnalysisEvent};
use crate::detect::RaceCandidate;
use crate::executor::RecordingSummary;
use crate::race::classification::{self, RaceClassification};
use crate::race::exclusion::classify_access_pair;
use crate::race::{CandidateInstance, PendingAccess};

/// A confirmed race whose effects are still being examined.
struct UnreportedRace {
    instance: InstanceId,
    finding_id: String,
    proof: Proof,
    /// A suppression matches only through the callers in its witness.
    is_suppressed: bool,
    /// `None` if its effects are not examined.
    effects: Option<Seen>,
}

pub struct RaceTable<'a> {
    pub context: &'a mut AnalysisContext,
    summary: &'a RecordingSummary,
    candidates: &'a [RaceCandidate],
    candidate_states: Vec<CandidateState>,
    /// For each candidate, whether it stays open after a race: a site in a system function that was not inlined
    /// stands for all of its callers.
    has_many_callers: Vec<bool>,
    /// The instances of all candidates, and the index of the candidate of each.
    pub instances: Vec<&'a CandidateInstance>,
    candidate_indices: Vec<usize>,
    pub instance_states: Vec<InstanceState>,
    /// For each instance, whether the recording itself may have to serve as its witness.
    may_need_recording: Vec<bool>,
    pub effects: Effects,
    unreported: Vec<UnreportedRace>,
}

/// Returns `instance` with the bytes of `accesses`, if a sweep has found them at another address.
fn move_instance(instance: &CandidateInstance, accesses: &[PendingAccess; 2]) -> Option<CandidateInstance> {
    let bytes = overlap(&accesses[0].access.range, &accesses[1].access.range)?;
    overlap(&bytes, &instance.instance.bytes).is_none().then(|| {
        let mut moved = instance.clone();
        moved.instance.block.take_if(|block| !block.range.contains(&bytes.start));
        moved.instance.bytes = bytes;
        moved
    })
}

impl<'a> RaceTable<'a> {
    pub fn new(
        candidates: &'a [RaceCandidate],
        summary: &'a RecordingSummary,
        context: &'a mut AnalysisContext,
    ) -> Self {
        let (candidate_indices, instances): (Vec<usize>, Vec<&CandidateInstance>) = candidates
            .iter()
            .enumerate()
            .flat_map(|(index, candidate)| candidate.leads.iter().map(move |instance| (index, instance)))
            .unzip();
        let has_many_callers = |candidate: &RaceCandidate| {
            candidate
                .finding
                .accesses
                .iter()
                .any(|access| blamed(&access.stack).is_some_and(|frame| frame.system))
        };
        RaceTable {
            effects: Effects::new(summary.branch_count, context.wants_effects),
            context,
            summary,
            candidates,
            candidate_states: candidates.iter().map(|_| CandidateState::default()).collect(),
            has_many_callers: candidates.iter().map(has_many_callers).collect(),
            instance_states: vec![InstanceState::default(); instances.len()],
            may_need_recording: instances
                .iter()
                .map(|instance| unordered::needs_weak_memory(instance))
                .collect(),
            instances,
            candidate_indices,
            unreported: Vec::new(),
        }
    }

    fn get_candidate_state(&self, id: InstanceId) -> &CandidateState {
        &self.candidate_states[self.candidate_indices[id]]
    }

    fn get_instance_ids(&self, candidate: usize) -> Range<InstanceId> {
        let start = self.candidate_indices.partition_point(|index| *index < candidate);
        start..start + self.candidates[candidate].leads.len()
    }

    /// Returns whether another schedule for the instance could change the report.
    pub fn is_open(&self, id: InstanceId) -> bool {
        let state = self.get_candidate_state(id);
        let has_equal_witness = state.undecided_proof.is_some() && self.instances[id].doubt.is_some();
        (!state.is_confirmed || self.has_many_callers[self.candidate_indices[id]])
            && !self.instance_states[id].is_settled
            && !has_equal_witness
    }

    /// Returns one instance for each first thread and pair of instructions of the user's code.
    pub fn select_sweep_targets(&self) -> impl Iterator<Item = InstanceId> {
        let mut seen = FxHashSet::default();
        (0..self.instances.len()).filter(move |id| {
            let CandidateInstance { sites, instance, doubt } = self.instances[*id];
            let is_instruction = |site: &Site| {
                site.author == Author::User && matches!(site.action, Action::Instruction { .. })
            };
            doubt.is_none()
                && sites.iter().all(is_instruction)
                && seen.insert((instance.first.thread, *sites))
        })
    }

    pub fn has_witness(&self, id: InstanceId) -> bool {
        let state = self.get_candidate_state(id);
        state.is_confirmed || state.undecided_proof.is_some()
    }

    pub fn has_unreported_race(&self) -> bool {
        !self.unreported.is_empty()
    }

    pub fn add_pending_task(&mut self, task: &Task) {
        for id in &task.targets {
            self.instance_states[*id].pending_task_count += u32::from(task.is_mandatory);
        }
    }

    /// Keeps the targets of a `task` that was planned and not finished from being `ordered`, even if it is optional.
    pub fn add_skipped_task(&mut self, task: &Task) {
        task.targets.iter().for_each(|id| self.instance_states[*id].pending_task_count += 1);
    }

    pub fn add_blocker(&mut self, space: &AddressSpace, id: InstanceId, blocker: &Blocker) {
        self.may_need_recording[id] |= self.instances[id].instance.relaxed.is_none()
            && !matches!(blocker.kind, BlockerKind::Waiting | BlockerKind::NotStarted);
        // The first instance is the likeliest race. Its reversal comes after its postponement, and says more.
        let state = &mut self.candidate_states[self.candidate_indices[id]];
        if state.reason.as_ref().is_none_or(|(other, _)| id <= *other) {
            state.reason = Some((id, reason::explain_blocker(space, &self.instances[id].instance, blocker)));
        }
    }

    /// Stores why a mandatory schedule has shown nothing of the instance.
    pub fn add_failure(&mut self, id: InstanceId, cause: String) {
        self.may_need_recording[id] |= self.instances[id].instance.relaxed.is_none();
        self.instance_states[id].failure = Some(cause);
    }

    /// Returns whether nothing orders the instance in the recording, although no schedule made it adjacent.
    pub fn needs_recorded_witness(&self, id: InstanceId) -> bool {
        self.may_need_recording[id]
            && unordered::qualifies(self.instances[id])
            && self.is_open(id)
            && !self.get_candidate_state(id).is_confirmed
    }

    /// `classification` is `None` if the accesses are ordered in the recording after all.
    pub fn add_recorded_witness(&mut self, id: InstanceId, classification: Option<RaceClassification>) {
        self.may_need_recording[id] = false;
        if let Some(mut race) =
            classification.and_then(|classification| self.add_classification(id, classification))
        {
            race.effects = self.effects.is_requested(&race.finding_id).then(Seen::unexamined);
            self.report_race(race);
        }
    }

    /// The guest of `replay` is at `race`, and is there again afterwards.
    pub fn add_race(&mut self, replay: &mut Replay<'_>, id: InstanceId, race: RaceState, lookahead: u64) {
        let accesses = &race.accesses;
        let moved = move_instance(self.instances[id], accesses);
        let instance = moved.as_ref().unwrap_or(self.instances[id]);
        if moved.is_some()
            && classify_access_pair(&replay.space, &instance.sites, &instance.instance, false) != Ok(None)
        {
            return;
        }
        let stacks = accesses.each_ref().map(|access| classification::get_stack(replay, access));
        let is_benign = accesses.iter().any(|access| {
            let checkpoint = replay.guest.nest();
            let is_benign = classification::is_benign(replay, instance, access);
            replay.guest.unnest(checkpoint);
            is_benign
        });
        let classification = if is_benign && moved.is_some() {
            return;
        } else if is_benign {
            RaceClassification::Benign
        } else {
            let insertions = vec![(replay.done(), race.execution.events.clone())];
            let assumptions = race.execution.assumptions.clone();
            classification::classify_race(
                replay,
                instance,
                accesses,
                stacks,
                Evidence::Adjacent,
                insertions,
                assumptions,
            )
        };
        if let Some(mut unreported) = self.add_classification(id, classification) {
            if let (Some(_), Claim::Race(claim)) = (&moved, &mut unreported.proof.claim) {
                // Where the recording accessed these bytes is not known.
                claim.precedents.clear();
            }
            if self.effects.is_requested(&unreported.finding_id) {
                self.effects.prepare_sampler(&replay.space, self.instances.iter().copied());
                self.examine_effects(
                    replay,
                    instance,
                    &race,
                    lookahead,
                    unreported.effects.insert(Seen::default()),
                );
            }
            self.unreported.push(unreported);
        }
    }

    fn examine_effects(
        &mut self,
        replay: &mut Replay<'_>,
        instance: &CandidateInstance,
        race: &RaceState,
        lookahead: u64,
        seen: &mut Seen,
    ) {
        let neighbours = self
            .instances
            .iter()
            .filter(|other| overlap(&other.instance.bytes, &instance.instance.bytes).is_some());
        let context = RaceContext { summary: self.summary, lead: instance, race };
        self.effects.examine(replay, context, lookahead, neighbours.flat_map(|other| other.sites), seen);
    }

    /// Returns the race, unless it is benign, undecided or reported already.
    fn add_classification(
        &mut self,
        id: InstanceId,
        classification: RaceClassification,
    ) -> Option<UnreportedRace> {
        let (candidate, state) = (
            &self.candidates[self.candidate_indices[id]],
            &mut self.candidate_states[self.candidate_indices[id]],
        );
        self.instance_states[id].is_settled = true;
        let RaceClassification::Race { id: finding_id, proof, stacks } = classification else {
            state.reason.get_or_insert_with(|| (id, reason::explain_benign_access()));
            return None;
        };
        if self.instances[id].doubt.is_some() {
            state.undecided_proof = Some(proof);
            return None;
        }
        state.is_confirmed = true;
        let AnalysisContext { proven, pardoned, .. } = &mut *self.context;
        let is_suppressed = !candidate.pardoned && stacks.iter().any(|stack| pardoned.rules.cover(stack));
        let is_new = if !is_suppressed {
            proven.insert(finding_id.clone())
        } else if proven.contains(&finding_id) {
            false
        } else {
            pardoned.note(candidate);
            !pardoned.proofs.contains_key(&finding_id)
        };
        is_new.then_some(UnreportedRace { instance: id, finding_id, proof, is_suppressed, effects: None })
    }

    /// Completes the effects of the races that the last schedule found, and reports them. The guest of `replay` is
    /// at the branch point, which has this checkpoint, these inputs and their look-ahead.
    pub fn report_races(
        &mut self,
        replay: &mut Replay<'_>,
        (checkpoint, inputs, lookahead): (&Checkpoint, &RecordedInputs, u64),
        strategy: Strategy,
        limits: ScheduleLimits,
    ) {
        let strategy = if matches!(strategy, Strategy::Postpone | Strategy::Reverse { .. }) {
            strategy
        } else {
            Strategy::Reverse { prefix_stop_count: 0 }
        };
        for mut race in std::mem::take(&mut self.unreported) {
            if let Some(seen) = &mut race.effects {
                let candidate = &self.candidates[self.candidate_indices[race.instance]];
                for variant in
                    &super::effects::make_read_variants(self.instances[race.instance], &candidate.leads)
                {
                    let targets = [variant];
                    let limits = self.effects.limit_variant(limits.clone());
                    let schedule = Schedule::new(replay, inputs, self.summary, &targets, limits);
                    let result = schedule.run(replay, strategy, &mut |replay, _, race| {
                        self.examine_effects(replay, variant, &race, lookahead, seen);
                        Vec::new()
                    });
                    self.effects.charge_cost(result.cost);
                    schedule::remove_probes(&mut replay.guest, &targets);
                    replay.guest.rollback(checkpoint);
                }
            }
            self.report_race(race);
        }
    }

    fn report_race(&mut self, race: UnreportedRace) {
        match self.effects.add_to_proof(race.proof, race.effects) {
            Some(proof) if race.is_suppressed => {
                _ = self.context.pardoned.proofs.insert(race.finding_id, proof)
            }
            Some(proof) => self.context.send(AnalysisEvent::Proof(proof)),
            None => {}
        }
    }

    /// Reports every candidate that is not confirmed.
    pub fn report_verdicts(mut self) {
        for id in 0..self.instances.len() {
            self.instance_states[id].pending_task_count += u32::from(self.needs_recorded_witness(id));
        }
        // The race that was confirmed may be suppressed, or in a baseline, while another caller's is not.
        let has_untried_caller = |id: InstanceId| {
            self.get_candidate_state(id).is_confirmed
                && self.is_open(id)
                && self.instance_states[id].pending_task_count > 0
        };
        if (0..self.instances.len()).any(has_untried_caller) {
            self.context
                .report_gap("time ran out before every caller of a racing library function was tried".into());
        }
        for (index, state) in std::mem::take(&mut self.candidate_states).into_iter().enumerate() {
            if state.is_confirmed {
                continue;
            }
            if let Some(proof) = state.undecided_proof {
                self.context.stats.complete = false;
                self.context.send(AnalysisEvent::Proof(proof));
                continue;
            }
            let (finding, reason) =
                (self.candidates[index].finding.clone(), state.reason.map(|(_, reason)| reason));
            let finding =
                decide_verdict(finding, reason, &self.instance_states[self.get_instance_ids(index)]);
            self.context.stats.complete &= finding.verdict == Verdict::Ordered;
            self.context.send(AnalysisEvent::Finding(Box::new(finding)));
        }
    }
}
