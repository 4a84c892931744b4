//! Runs the lockset pass over a replay, and groups what it flags by source line.

mod listener;

use std::collections::BTreeMap;

use racewit_detector::{Instance, Sighting};
use racewit_findings::{Access, Finding, Op, Pardons, Stats};
use racewit_format::{Addr, StreamId};
use racewit_replay::Error;
use racewit_replay::ProgressSink;
use racewit_replay::observe::{Observer, Site};
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::Library;
use racewit_symbols::AddressSpace;
use racewit_witness::describe;
use racewit_witness::finding_id;
use serde::{Deserialize, Serialize};

use crate::context::AnalysisContext;
use crate::executor::RecordingSummary;
use crate::race::CandidateInstance;
use crate::race::exclusion::{ExclusionReason, classify_access_pair};
use listener::DetectorListener;

/// The candidates between one pair of source lines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaceCandidate {
    pub finding: Finding,
    /// The likeliest first.
    pub leads: Vec<CandidateInstance>,
    /// A suppression covers every lead, whoever its callers are.
    pub pardoned: bool,
}

pub struct Detection {
    pub suspects: Vec<RaceCandidate>,
    /// The run ends with threads that wait for each other's locks.
    pub lock_cycle: bool,
    pub threads: u32,
    pub summary: RecordingSummary,
    /// What stopped the replay early.
    pub failure: Option<Error>,
}

impl Detection {
    /// Keeps only the suspect with this id, if there is one. A site in a system function gets the id of
    /// its caller only once it is confirmed.
    pub fn narrow_to(&mut self, id: &str) {
        if self.suspects.iter().any(|suspect| suspect.finding.id == id) {
            self.suspects.retain(|suspect| suspect.finding.id == id);
        }
    }
}

pub fn detect(
    library: &Library,
    stream: StreamId,
    context: &mut AnalysisContext,
) -> Result<Detection, Error> {
    let mut replay = Replay::new(library, stream)?;
    let mut observer = Observer::new(&mut replay, DetectorListener::new());
    library.screen.borrow().iter().for_each(|screen| observer.put_behind(screen.clone(), &mut replay));
    let (mut summary, mut steps) = (RecordingSummary::new(&replay), 0_u32);
    let failure = loop {
        match observer.lead(&mut replay) {
            Ok(Some(step)) => summary.observe_step(&replay, &step),
            Ok(None) => break None,
            Err(error) => break Some(error),
        }
        // What happens before a fork is checked with the parent.
        if replay.in_ancestor() {
            observer.listener.detector.discard_candidates_before(replay.now());
        }
        steps = steps.wrapping_add(1);
        if steps.is_multiple_of(64) {
            context.report_progress("checking accesses", || replay.fraction());
        }
    };
    summary.finish(&mut replay);
    let stats = &mut context.stats;
    stats.accesses += observer.accesses;
    stats.sync_operations += observer.sync_operations;

    let suspects = group(&replay, &observer, &context.pardoned.rules, stats);
    let lock_cycle = !describe::lock_cycle(&replay.guest, &observer).is_empty();
    Ok(Detection { suspects, lock_cycle, threads: replay.guest.process.created, summary, failure })
}

fn group(
    replay: &Replay<'_>,
    observer: &Observer<DetectorListener>,
    pardons: &Pardons,
    stats: &mut Stats,
) -> Vec<RaceCandidate> {
    let candidates = observer.listener.detector.collect_candidates(|id| {
        let site = observer.sites.get(id);
        site.caller.unwrap_or(site.pc)
    });
    let mut suspects: BTreeMap<String, RaceCandidate> = BTreeMap::new();
    for ((first, second), candidate) in candidates {
        let sites = [first, second].map(|id| observer.sites.get(id));
        let mut leads = Vec::new();
        let mut excuse = None;
        for instance in candidate.instances() {
            match classify_access_pair(
                &replay.space,
                &sites,
                instance,
                observer.is_sync_word(instance.bytes.start),
            ) {
                Ok(doubt) => leads.push(CandidateInstance { sites, instance: instance.clone(), doubt }),
                Err(reason) => excuse = Some(reason),
            }
        }
        let Some(lead) = leads.first() else {
            stats.atomic_pairs += u64::from(excuse == Some(ExclusionReason::Atomic));
            stats.library_pairs += u64::from(excuse == Some(ExclusionReason::Library));
            continue;
        };
        let stacks = sites.map(|site| site.frames(&replay.space));
        let id = finding_id::of_race(replay.library, &stacks);
        let pardoned = stacks.iter().any(|stack| pardons.cover(stack));
        let new = || RaceCandidate {
            finding: Finding { id: id.clone(), ..build_candidate_finding(replay, lead, stacks) },
            leads: Vec::new(),
            pardoned,
        };
        let suspect = suspects.entry(id.clone()).or_insert_with(new);
        suspect.pardoned &= pardoned;
        suspect.leads.append(&mut leads);
    }
    // Of those about equally far apart, the first is soonest reached, and the least comes between its accesses.
    let rank = |CandidateInstance { doubt, instance, .. }: &CandidateInstance| {
        let order_of_distance = (instance.distance() + 1).ilog(4);
        (doubt.is_some(), instance.ordered_by.is_some(), order_of_distance, instance.first.after.time)
    };
    let mut suspects: Vec<RaceCandidate> = suspects.into_values().collect();
    for suspect in &mut suspects {
        suspect.leads.sort_by_key(rank);
        let instance = &suspect.leads[0].instance;
        let order = instance.ordered_by.or(instance.relaxed);
        suspect.finding.recorded_order =
            Some(describe::recorded_order(&replay.space, order, &instance.bytes, |address| {
                global_name(&replay.space, address, 0)
            }));
    }
    suspects.sort_by_key(|suspect| rank(&suspect.leads[0]));
    suspects
}

fn global_name(space: &AddressSpace, address: Addr, size: u64) -> Option<String> {
    space.global(address, size).map(|global| global.name)
}

/// A finding from what the pass knows, with no stopped thread to look at.
fn build_candidate_finding(
    replay: &Replay<'_>,
    lead: &CandidateInstance,
    stacks: [Vec<racewit_findings::Frame>; 2],
) -> Finding {
    let Instance { first, second, bytes, .. } = &lead.instance;
    let size = bytes.end - bytes.start;
    let access = |((sighting, site), stack): ((&Sighting, Site), _)| Access {
        op: if site.writes { Op::Write } else { Op::Read },
        size,
        thread: sighting.thread.0,
        atomic: site.is_atomic(),
        frees: site.frees(),
        locks: sighting
            .locks
            .iter()
            .map(|lock| describe::lock_name(*lock, global_name(&replay.space, lock.address, 0)))
            .collect(),
        stack,
        ..Access::default()
    };
    Finding {
        program: replay.program.clone(),
        variable: global_name(&replay.space, bytes.start, size),
        location: describe::global_location(&replay.space, bytes),
        accesses: [first, second].into_iter().zip(lead.sites).zip(stacks).map(access).collect(),
        ..Finding::default()
    }
}
