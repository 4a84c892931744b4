//! Tells a race from a pair of adjacent accesses that the source does not have.

use racewit_detector::{Block, Owner};
use racewit_findings::{Evidence, Frame};
use racewit_format::Event;
use racewit_machine::overlap;
use racewit_replay::observe::{Action, Author};
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::{View, unwind};
use racewit_symbols::Doubt;
use racewit_witness::describe::Precedent;
use racewit_witness::finding_id;
use racewit_witness::witness::{Claim, Proof, RaceClaim};

use super::PendingAccess;
use super::load_liveness;
use crate::executor::Assumptions;
use crate::race::CandidateInstance;

pub enum RaceClassification {
    Benign,
    Race { id: String, proof: Proof, stacks: [Vec<Frame>; 2] },
}

pub fn get_stack(replay: &Replay<'_>, side: &PendingAccess) -> Vec<Frame> {
    replay.space.symbolize(&unwind(&replay.space, &replay.guest, side.thread))
}

/// Whether the access is atomic by its type, loads bytes that are never used, or stores a vtable
/// pointer that is there already, as a destructor does. This runs the thread on.
pub fn is_benign(replay: &mut Replay<'_>, lead: &CandidateInstance, side: &PendingAccess) -> bool {
    let site = lead.sites[side.site];
    let Some(raced) = overlap(&side.access.range, &lead.instance.bytes) else { return false };
    if site.action != (Action::Instruction { locked: false }) || site.author != Author::User {
        return false;
    }
    let stack = unwind(&replay.space, &replay.guest, side.thread);
    let view = View(&replay.guest, lead.lookout().block);
    let variable = replay.space.variable(raced.start, raced.end - raced.start, &stack, &view);
    let instructions = lead.sites.iter().all(|site| matches!(site.action, Action::Instruction { .. }));
    if instructions && variable.as_ref().is_some_and(|variable| variable.atomic) {
        return true;
    }
    if !side.access.writes {
        return !load_liveness::is_used(&mut replay.guest, &replay.space, side.thread, &raced);
    }
    let before = replay.guest.memory().get::<u64>(raced.start.align_down(8));
    let is_vtable = |pointer| {
        replay.space.global(racewit_format::Addr(pointer), 1).is_some_and(|global| {
            global.symbol.starts_with("_ZTV") || global.symbol.starts_with("vtable for")
        })
    };
    (variable.is_some_and(|variable| variable.is_vptr) || before.is_ok_and(is_vtable))
        && replay.guest.step(side.thread).is_ok()
        && replay.guest.memory().get::<u64>(raced.start.align_down(8)) == before
}

pub fn classify_race(
    replay: &Replay<'_>,
    lead: &CandidateInstance,
    sides: &[PendingAccess; 2],
    stacks: [Vec<Frame>; 2],
    evidence: Evidence,
    insertions: Vec<(u64, Vec<Event>)>,
    assumptions: Assumptions,
) -> RaceClassification {
    let claim = RaceClaim {
        sides: sides.each_ref().map(|side| (side.thread, lead.sites[side.site])),
        lookout: lead.lookout(),
        stack_of: match lead.instance.block {
            Some(Block { owner: Owner::Stack(thread), .. }) => Some(thread),
            _ => None,
        },
        evidence,
        reason: lead.doubt.map(Doubt::explain),
        ordered_by: lead.instance.ordered_by.or(lead.instance.relaxed),
        precedents: Precedent::both(&lead.instance, sides[0].site),
        explored: false,
        assumed_timeouts: assumptions.timeout_threads,
        steered_from: insertions[0].0,
        consequences: Vec::new(),
    };
    let mut proof = Proof::new(replay.stream, replay.segment, insertions, Claim::Race(Box::new(claim)));
    proof.assumptions = assumptions.kernel;
    RaceClassification::Race { id: finding_id::of_race(replay.library, &stacks), proof, stacks }
}
