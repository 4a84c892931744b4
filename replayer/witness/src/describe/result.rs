//! One of two executions that give different results.

use racewit_findings::{Access, Execution, Finding, Frame, Kind, Op, Verdict};
use racewit_format::ThreadId;
use racewit_replay::Error;
use racewit_replay::replay::{Replay, Step};

use super::Scene;
use super::words::place;
use crate::finding_id;
use crate::output::schedule::{Parting, ResultClaim};

pub(super) fn describe(
    scene: &mut Scene<'_>,
    claim: &ResultClaim,
    output: &mut impl FnMut(&Replay<'_>, &Step),
) -> Result<Option<Finding>, Error> {
    let ResultClaim { difference, side, traces, parting } = claim;
    let mut sentence = match parting {
        Parting::At { .. } | Parting::Stale { .. } => None,
        Parting::OneRun => Some("both are executions of the block within one run".to_string()),
        Parting::TwoTraces => {
            Some("they are runs of different recordings or processes, so they part at the start".into())
        }
    };
    let marked = loop {
        match (scene.step(output)?, parting) {
            (Step::Ended, _) => break None,
            (Step::Marked(thread), _) => break Some(thread),
            (Step::Switched(from), Parting::At { event, next: [first, second] })
                if *side == 0 && scene.replay.done() == event + 1 =>
            {
                let other =
                    if *second == from { format!("{from} goes on") } else { format!("{second} does") };
                sentence =
                    Some(parts(scene, from, &format!("{first} runs next, and in execution 2 {other}")));
            }
            (Step::Stored(_), Parting::Stale { event }) if *side == 0 && scene.replay.done() == event + 1 => {
                let how = "a value is read from before another thread's write, and in execution 2 it is not";
                sentence = Some(parts(scene, scene.replay.current, how));
            }
            _ => {}
        }
    };
    if !claim.is_shown(&scene.replay.guest, marked) {
        return Ok(None);
    }
    let process = &scene.replay.guest.process;
    let crashed = process.fatal.map(|(thread, _)| thread).filter(|_| marked.is_none());
    let thread = marked.or(crashed).unwrap_or(scene.replay.current);
    let portrait = |thread| {
        let mut access =
            Access { op: if crashed.is_some() { Op::Crash } else { Op::Give }, ..scene.portrait(thread) };
        access.stack.retain(|frame| !is_annotation(frame));
        scene.place(access)
    };
    let execution = |side: usize| Execution {
        value: difference.values[side].clone(),
        trace: traces.as_ref().map(|names| names[side].clone()),
        witness: None,
    };
    Ok(Some(Finding {
        id: finding_id::of(scene.replay.library, &format!("nondeterminism of {}", difference.subject), []),
        kind: Kind::Nondeterminism,
        verdict: Verdict::Confirmed,
        description: Some(difference.headline()),
        variable: difference.variable.clone(),
        accesses: process.thread(thread).map(|_| portrait(thread)).into_iter().collect(),
        executions: [0, 1].map(execution).into(),
        parting: sentence,
        ..Finding::default()
    }))
}

fn is_annotation(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    matches!(name, "racewit_note" | "racewit_send_") || name.starts_with("racewit_determinism::")
}

fn parts(scene: &Scene<'_>, from: ThreadId, how: &str) -> String {
    let process = &scene.replay.guest.process;
    let stands = |thread| {
        let mut frames = scene.frames(thread);
        frames.retain(|frame| !is_annotation(frame));
        place(&frames)
    };
    let point = match process.thread(from) {
        None => format!("{from} has exited"),
        Some(_) => format!("{from} stands {}", stands(from)),
    };
    format!("the schedules part where {point}: in execution 1 {how}")
}
