//! Distils proofs into witnesses that are fit for a bug report.
//!
//! A witness keeps a few short stretches of the run, each opening with an excerpt: a snapshot with only
//! the bytes that the stretch reads before writing them, and those that a debugger shows as stacks and
//! variables. Pages would not do, since unrelated data shares them.
//!
//! The proofs of one process share two replays of its recording. Each branches off the first to be
//! described, which tells its stretches, and off the second to have them cut out.

mod check;
mod contents;
mod draft;
mod follow;
mod footprint;
mod plan;
mod select;
mod sight;
mod strings;

pub use check::check;
pub use contents::{Contents, HeldFile, HeldInput, contents};
pub use plan::History;

use std::io::Write;

use racewit_replay::Error;
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::Library;

use crate::describe::Scene;
use crate::witness::Proof;
use draft::Draft;
use plan::Planner;
use strings::Strings;

/// Stands for a byte that a witness does not hold. It is `?` as text.
pub const FILLER: u8 = 0x3f;

/// Writes the witness of each proof to `output`, and then calls `finish` with the index of the proof.
pub fn distil(
    library: &Library,
    proofs: &[Proof],
    history: History,
    output: impl Write + Copy,
    finish: impl Fn(usize, Result<(), &Error>),
) {
    let mut proofs: Vec<(usize, &Proof)> = proofs.iter().enumerate().collect();
    proofs.sort_by_key(|(_, proof)| (proof.origin(), proof.shared_past()));
    for group in proofs.chunk_by(|(_, one), (_, other)| one.origin() == other.origin()) {
        let distilled = describe(library, group, history, &finish)
            .and_then(|drafts| cut(library, drafts, history, output, &finish));
        if let Err(unstartable) = distilled {
            group.iter().for_each(|(number, _)| finish(*number, Err(&unstartable)));
        }
    }
}

fn describe<'p>(
    library: &Library,
    proofs: &[(usize, &'p Proof)],
    history: History,
    finish: &impl Fn(usize, Result<(), &Error>),
) -> Result<Vec<Draft<'p>>, Error> {
    let claims = proofs.iter().map(|(_, proof)| &proof.claim);
    let (mut scene, mut planner) = (Scene::new(proofs[0].1.replay(library)?, claims), Planner::default());
    let mut drafts = Vec::new();
    for &(number, proof) in proofs {
        let mut draft = || {
            scene.advance_to(proof.shared_past(), &mut |replay, step| planner.follow(replay, step))?;
            let mut planner = planner.clone();
            let mut report = scene.aside(|scene| {
                proof.steer(scene.replay());
                scene.describe(&proof.claim, &mut |replay, step| planner.follow(replay, step))
            })?;
            report.assumptions.extend_from_slice(&proof.assumptions);
            Ok(Draft::new(number, proof, report, planner.finish(history)))
        };
        drafts.extend(draft().inspect_err(|error| finish(number, Err(error))));
    }
    Ok(drafts)
}

fn cut(
    library: &Library,
    mut drafts: Vec<Draft<'_>>,
    history: History,
    output: impl Write + Copy,
    finish: &impl Fn(usize, Result<(), &Error>),
) -> Result<(), Error> {
    let Some(mut replay) = drafts.first().map(|draft| draft.proof.replay(library)).transpose()? else {
        return Ok(());
    };
    replay.forget_world();
    let mut strings = Strings::default();
    while let Some(index) = (0..drafts.len()).min_by_key(|&index| drafts[index].next_stretch().branches_at) {
        let draft = &mut drafts[index];
        let result = cut_stretch(&mut replay, draft, &mut strings, history);
        if result.is_err() || draft.is_whole() {
            let draft = drafts.swap_remove(index);
            let number = draft.number;
            finish(number, result.and_then(|()| draft.write(library, output)).as_ref().copied());
        }
    }
    Ok(())
}

fn cut_stretch(
    replay: &mut Replay<'_>,
    draft: &mut Draft<'_>,
    strings: &mut Strings,
    history: History,
) -> Result<(), Error> {
    draft.next_stretch().branches_at.approach(replay)?;
    if history == History::Recent {
        strings.find(replay);
    }
    replay.aside(|replay| draft.cut_next(replay, strings))
}
