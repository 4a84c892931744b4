//! The findings that one thread's failure or a standstill makes: crashes, deadlocks, uses after free and
//! Rust's panics.

use racewit_detector::Sync;
use racewit_findings::{Access, Finding, Frame, Kind, Location, Op};
use racewit_format::{Outcome, ThreadId};
use racewit_machine::overlap;
use racewit_replay::Error;
use racewit_replay::replay::{Replay, Step};

use super::turns::{Turns, tell};
use super::words::place;
use super::{Scene, stuck};
use crate::finding_id;
use crate::witness::{Claim, FreedClaim, PANICKED};

pub(super) fn describe(
    scene: &mut Scene<'_>,
    claim: &Claim,
    output: &mut impl FnMut(&Replay<'_>, &Step),
) -> Result<Option<Finding>, Error> {
    let block = if let Claim::Freed(freed) = claim { freed.lookout.block.clone() } else { None };
    let (mut turns, mut marked, mut freeing) = (Turns::default(), None, None);
    loop {
        let step = scene.step(output)?;
        if marked.is_none() {
            turns.follow(scene, &step);
        }
        for event in &scene.observer.listener {
            match event {
                Sync::Free(start, _) if Some(*start) == scene.subject => {
                    scene.chronicle.mark(&scene.replay, scene.replay.current, 1);
                    freeing =
                        Some(Access { op: Op::Write, frees: true, ..scene.portrait(scene.replay.current) });
                }
                Sync::Allocate(new)
                    if block.as_ref().is_some_and(|block| overlap(block, &new.range).is_some()) =>
                {
                    freeing = None;
                }
                _ => {}
            }
        }
        match (step, claim) {
            (Step::Ended, _) => break,
            (Step::Marked(_), Claim::Freed(freed)) => {
                marked = freeing.take().and_then(|freeing| use_after_free(scene, freed, freeing))
            }
            (Step::Marked(thread), Claim::Panic) => marked = Some(panic(scene, thread)),
            _ => {}
        }
        scene.chronicle.closed = marked.is_some();
    }
    let finding = match claim {
        Claim::Crash => stuck::crash(scene),
        Claim::Deadlock => stuck::deadlock(scene),
        Claim::Panic => {
            marked.filter(|_| scene.replay.guest.process.ended == Some(Outcome::Exited(PANICKED)))
        }
        _ => marked,
    };
    let steered = scene.replay.steered_from() != u64::MAX;
    Ok(finding.map(|finding| match steered {
        true => Finding { schedule: schedule(&finding, turns), ..finding },
        false => finding,
    }))
}

fn schedule(finding: &Finding, mut turns: Turns) -> Vec<String> {
    let Some(Access { thread, stack, .. }) = finding.accesses.first() else { return Vec::new() };
    let last = turns.present(ThreadId(*thread));
    let end = match finding.kind {
        Kind::Deadlock => "No thread that waits can go on.".into(),
        _ => format!("{}{} runs on and fails {}.", last.thread, last.taking(), place(stack)),
    };
    [turns.opening(), tell(&turns.past), vec![end]].concat()
}

fn crash(scene: &Scene<'_>, kind: &str, description: String, accesses: Vec<Access>) -> Finding {
    let id = finding_id::of(scene.replay.library, kind, accesses.iter().map(|access| &access.stack));
    Finding { id, ..stuck::recorded(Kind::Crash, description, accesses) }
}

fn panic(scene: &Scene<'_>, thread: ThreadId) -> Finding {
    let access = Access { op: Op::Crash, ..scene.portrait(thread) };
    crash(scene, "panic", format!("a panic, which ends the program with status {PANICKED}"), vec![access])
}

fn use_after_free(scene: &mut Scene<'_>, claim: &FreedClaim, freeing: Access) -> Option<Finding> {
    let (thread, block) = (claim.thread, claim.lookout.block.clone()?);
    let access = scene.replay.as_thread(thread, |guest| claim.lookout.access(guest, thread, &claim.site))?;
    let (bytes, size) = (overlap(&access.range, &block)?, block.end - block.start);
    let op = if access.writes { Op::Write } else { Op::Read };
    let using = Access { op, size: access.range.end - access.range.start, ..scene.portrait(thread) };
    let allocated = |(_, by, stack): &(_, ThreadId, _)| {
        let allocated_at: Vec<Frame> = scene.replay.space.symbolize(stack);
        Location::Heap { size, offset: bytes.start - block.start, thread: by.0, allocated_at }
    };
    Some(Finding {
        variable: scene.name(thread, bytes.start, bytes.end - bytes.start),
        location: scene.allocation().map(allocated),
        ..crash(scene, "use after free", "a use after free".into(), vec![using, Access { size, ..freeing }])
    })
}
