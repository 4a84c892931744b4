//! A race, and the schedule that leads to it.

use racewit_findings::{Access, Evidence, Finding, Location, Op, Verdict};
use racewit_format::ThreadId;
use racewit_machine::overlap;
use racewit_replay::Error;
use racewit_replay::observe::{Action, Author};
use racewit_replay::replay::{Replay, Step};
use racewit_symbols::Atomicity;

use super::Scene;
use super::turns::{Turn, Turns, tell};
use super::words::{global_location, place, recorded_order};
use crate::finding_id;
use crate::witness::RaceClaim;

pub(super) fn describe(
    scene: &mut Scene<'_>,
    claim: &RaceClaim,
    output: &mut impl FnMut(&Replay<'_>, &Step),
) -> Result<Option<Finding>, Error> {
    scene.replay.steer_from(claim.steered_from);
    let mut lookout = claim.lookout.clone();
    let mut finding = Finding {
        verdict: if claim.reason.is_some() { Verdict::Undecided } else { Verdict::Confirmed },
        evidence: Some(claim.evidence),
        reason: claim.reason.clone(),
        effect: claim.consequences.first().map(|seen| seen.effect),
        consequences: claim.consequences.clone(),
        ..Finding::default()
    };
    let (mut ranges, mut turns) = (Vec::new(), Turns::default());
    while ranges.len() < 2 {
        let step = scene.step(output)?;
        let current = scene.replay.current;
        if claim.evidence == Evidence::Adjacent {
            turns.follow(scene, &step);
        }
        match step {
            Step::Ended => return Ok(None),
            Step::Answered(call, answer) => lookout.answered(&scene.replay.guest, current, &call, &answer),
            Step::Marked(thread) => {
                let (claimed, site) = claim.sides[ranges.len()];
                let access = scene.replay.as_thread(thread, |guest| lookout.access(guest, thread, &site));
                let Some(access) = access.filter(|_| thread == claimed) else { return Ok(None) };
                let by_source =
                    site.author == Author::User && matches!(site.action, Action::Instruction { .. });
                finding.accesses.push(Access {
                    op: if access.writes { Op::Write } else { Op::Read },
                    size: access.range.end - access.range.start,
                    atomic: site.is_atomic()
                        || by_source
                            && scene.replay.space.atomicity(site.pc, site.writes) == Atomicity::Atomic,
                    frees: site.frees(),
                    ..scene.portrait(thread)
                });
                ranges.push(access);
                name_things(scene, claim, thread, &mut finding);
            }
            _ => {}
        }
    }
    let conflict =
        overlap(&ranges[0].range, &ranges[1].range).is_some() && ranges.iter().any(|access| access.writes);
    if !conflict || claim.sides[0].0 == claim.sides[1].0 {
        return Ok(None);
    }
    finding.id =
        finding_id::of_race(scene.replay.library, finding.accesses.iter().map(|access| &access.stack));
    finding.location = Some(location(scene, claim));
    finding.schedule = schedule(&finding, claim, turns);
    finding.assumptions = claim
        .assumed_timeouts
        .iter()
        .map(|thread| format!("a timed wait of {thread} runs out, which it did not in the recording"))
        .collect();
    Ok(Some(finding))
}

/// Fills in the names that this thread's variables give and the other's did not.
fn name_things(scene: &Scene<'_>, claim: &RaceClaim, thread: ThreadId, finding: &mut Finding) {
    let bytes = claim.bytes();
    if finding.variable.is_none() {
        finding.variable = scene.name(thread, bytes.start, bytes.end - bytes.start);
    }
    let name = |address| {
        scene.name(thread, address, 0).or_else(|| scene.chronicle.names.get(&address).cloned().flatten())
    };
    let sentence = recorded_order(&scene.replay.space, claim.ordered_by, bytes, name);
    if !claim.explored && finding.recorded_order.as_ref().is_none_or(|other| other.contains("0x")) {
        finding.recorded_order = Some(sentence);
    }
}

fn location(scene: &Scene<'_>, claim: &RaceClaim) -> Location {
    let (space, start) = (&scene.replay.space, claim.bytes().start);
    match (claim.stack_of, scene.allocation()) {
        (Some(thread), _) => Location::Stack { thread: thread.0 },
        (None, Some((block, thread, stack))) if claim.lookout.block.is_some() => Location::Heap {
            size: block.range.end - block.range.start,
            offset: start - block.range.start,
            thread: thread.0,
            allocated_at: space.symbolize(stack),
        },
        _ => global_location(space, claim.bytes()).unwrap_or(Location::Mapping { address: start.0 }),
    }
}

fn schedule(finding: &Finding, claim: &RaceClaim, mut turns: Turns) -> Vec<String> {
    let [first, second] = [0, 1].map(|index| {
        let access = &finding.accesses[index];
        format!(
            "its {} {}",
            if matches!(finding.location, Some(Location::Descriptor { .. })) {
                "call"
            } else if access.frees {
                "free"
            } else if access.op == Op::Write {
                "write"
            } else {
                "read"
            },
            place(&access.stack)
        )
    });
    let (held, partner) = (claim.sides[0].0, claim.sides[1].0);
    if claim.evidence == Evidence::Unordered {
        return vec![
            format!("The run goes as recorded, and {held} makes {first}."),
            format!("{partner} makes {second}, with no lock, message or system call between the two."),
        ];
    }
    let (last, mut steps, mut turns) = (turns.present(partner), turns.opening(), turns.past);
    let hold = turns.iter().rposition(|turn| turn.thread == held);
    let arrival = hold.map(|index| turns.remove(index));

    let (before, after) = turns.split_at(hold.unwrap_or(0));
    steps.extend(tell(before));
    steps.push(format!(
        "{held}{} reaches {first}, and is held there.",
        arrival.as_ref().map(Turn::taking).unwrap_or_default()
    ));
    steps.extend(tell(after));
    steps.push(format!("{partner}{} reaches {second}. Either access can now go first.", last.taking()));
    steps
}
