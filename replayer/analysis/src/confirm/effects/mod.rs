//! Finds out what a race does, by running on from its meeting in both orders.
//!
//! Runs come in pairs that differ only in the order of the two accesses and then follow one policy, so
//! what tells them apart is the race's doing. There is a pair for each thread going on first. An
//! instruction that reads and writes without a lock is also run with the other write in its middle, as
//! two cores would run it.
//!
//! A short program runs to its end. Any other runs for a stretch, which is enough for a lost update and
//! for the crash or the output that follows soon. All of a recording's races share one allowance for
//! what goes beyond a stretch.

mod invariants;
mod trial;
mod verdict;

use racewit_findings::{Consequence, Effect};
use racewit_format::Addr;
use racewit_kernel::RecordedInputs;
use racewit_replay::observe::{Action, Site};
use racewit_replay::replay::Replay;
use racewit_replay::sampling::Sampler;
use racewit_symbols::AddressSpace;
use racewit_witness::output::schedule::Schedule;
use racewit_witness::output::{Difference, all_note_entries};
use racewit_witness::witness::{Claim, Proof};

use super::schedule::{RaceState, ScheduleLimits};
use crate::executor::RecordingSummary;
use crate::race::CandidateInstance;
use trial::Trial;

/// What the runs of a recording may cost beyond twice its length, in transfers: some tens of milliseconds.
const ALLOWANCE: u64 = 30_000_000;
/// How far a run goes that cannot go to the end, in transfers, and the recorded turns whose inputs it has.
const STRETCH: u64 = 100_000;
const STRETCH_TURNS: u64 = 64;
/// The runs from one meeting, at most.
const RUNS: u64 = 5;
/// The most other reads of the same statements that are tried in place of a site, and the most writes
/// that get a probe.
const OTHER_READS: usize = 2;
const OTHER_WRITES: usize = 8;

pub struct Effects {
    is_enabled: bool,
    /// The recording's, in transfers.
    length: u64,
    left: u64,
    notes: Option<Vec<Addr>>,
    sampler: Option<Sampler>,
    /// Set if the runs are requested instead of proofs: the id of the only race of interest, if there is
    /// one, and what has been seen.
    focus: Option<(Option<String>, Vec<Seen>)>,
}

/// A race whose effects are examined.
#[derive(Clone, Copy)]
pub struct RaceContext<'a> {
    pub summary: &'a RecordingSummary,
    pub lead: &'a CandidateInstance,
    pub race: &'a RaceState,
}

/// What the runs have shown.
#[derive(Default)]
pub struct Seen {
    /// The gravest first, and each effect once.
    pub consequences: Vec<Consequence>,
    /// What replays the first of them, if that is a crash or a deadlock.
    pub failure: Option<Schedule>,
    /// Each result that differs, and the two runs that show it.
    pub differences: Vec<(Difference, [Schedule; 2])>,
    pub runs: u64,
    /// Those of them that the bound or a missing input cut short.
    pub unfinished: u64,
    /// The transfers of the shortest of those.
    pub reach: Option<u64>,
    pub assertions: u64,
}

impl Effects {
    pub fn new(length: u64, is_enabled: bool) -> Effects {
        Effects { is_enabled, length, left: ALLOWANCE + 2 * length, notes: None, sampler: None, focus: None }
    }

    /// Keeps what is seen. Given an id, it runs that race to the end, whatever that costs, and no other.
    pub fn focus_on(&mut self, id: Option<&str>) {
        self.left = id.map_or(self.left, |_| u64::MAX);
        self.focus = Some((id.map(Into::into), Vec::new()));
    }

    pub fn into_focused(self) -> Vec<Seen> {
        self.focus.unwrap_or_default().1
    }

    /// Returns whether the effects of the race with this id are to be examined.
    pub fn is_requested(&self, id: &str) -> bool {
        self.focus.as_ref().map_or(self.is_enabled, |(only, _)| only.as_ref().is_none_or(|only| only == id))
    }

    /// This must precede [`Effects::examine`]. `instances` are those of all candidates.
    pub fn prepare_sampler<'i>(
        &mut self,
        space: &AddressSpace,
        instances: impl Iterator<Item = &'i CandidateInstance>,
    ) {
        self.sampler.get_or_insert_with(|| invariants::sampler(space, instances));
    }

    /// Returns `proof` with the effects that were `seen`, unless there is a focus.
    pub fn add_to_proof(&mut self, mut proof: Proof, seen: Option<Seen>) -> Option<Proof> {
        let seen = seen.map(Seen::concluded);
        if let Some((_, focused)) = &mut self.focus {
            focused.extend(seen);
            return None;
        }
        if let (Some(seen), Claim::Race(race)) = (seen, &mut proof.claim) {
            let claim =
                if seen.consequences[0].effect == Effect::Crash { Claim::Crash } else { Claim::Deadlock };
            proof.second = seen.failure.map(|schedule| Box::new(schedule.proof(claim)));
            race.consequences = seen.consequences;
        }
        Some(proof)
    }

    /// Runs both orders from the race at which the guest of `replay` is. `lookahead` is that of the race's inputs,
    /// and `neighbours` are the sites that are known to access the same bytes.
    pub fn examine(
        &mut self,
        replay: &mut Replay<'_>,
        context: RaceContext<'_>,
        lookahead: u64,
        neighbours: impl Iterator<Item = Site>,
        seen: &mut Seen,
    ) {
        let rest = self.length.saturating_sub(context.lead.instance.first.after.time);
        let (lookahead, bound) = match RUNS * rest <= self.left / 3 {
            true => (u64::MAX, 4 * rest + 10 * STRETCH),
            false => (lookahead + STRETCH_TURNS, STRETCH),
        };
        let inputs = RecordedInputs::new(replay.remaining(), replay.current, lookahead, &replay.world);
        let notes = self.notes.get_or_insert_with(|| all_note_entries(replay));
        let writes = select_other_sites(context.lead, neighbours, true, OTHER_WRITES);
        let sampler = self.sampler.as_mut().expect("the caller has prepared it");
        let cost = Trial::run_all(replay, (context, &inputs), &writes, notes, sampler, bound, seen);
        self.charge_cost(cost);
    }

    /// Lowers `limits` to what a schedule for one of [`make_read_variants`] may cost.
    pub fn limit_variant(&self, limits: ScheduleLimits) -> ScheduleLimits {
        ScheduleLimits { max_cost: self.left / 16, ..limits }
    }

    pub fn charge_cost(&mut self, branch_count: u64) {
        self.left = self.left.saturating_sub(branch_count);
    }
}

/// Returns up to `max_count` instructions among `sites` that write, or else read, and are not those of `instance`.
fn select_other_sites(
    instance: &CandidateInstance,
    sites: impl Iterator<Item = Site>,
    writes: bool,
    max_count: usize,
) -> Vec<Site> {
    let mut found: Vec<Site> = Vec::new();
    for site in
        sites.filter(|site| site.writes == writes && matches!(site.action, Action::Instruction { .. }))
    {
        let is_new = instance.sites.iter().chain(&found).all(|known| known.pc != site.pc);
        found.extend((is_new && found.len() < max_count).then_some(site));
    }
    found
}

/// Returns `instance` with one site replaced by each other read among `siblings`, the instances of the same
/// statements. Two stores are adjacent too late to show anything if each thread has loaded the old value already.
pub fn make_read_variants(
    instance: &CandidateInstance,
    siblings: &[CandidateInstance],
) -> Vec<CandidateInstance> {
    let reads =
        select_other_sites(instance, siblings.iter().flat_map(|sibling| sibling.sites), false, OTHER_READS);
    let make_variant = |read| {
        let mut variant = instance.clone();
        variant.sites[usize::from(!instance.sites[1].writes)] = read;
        variant
    };
    reads.into_iter().map(make_variant).collect()
}
