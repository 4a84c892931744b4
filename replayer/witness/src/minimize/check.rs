//! Replays a distilled witness, and checks its stored report against what happens.

use racewit_findings::{Access, Finding, Frame, Kind, Op};
use racewit_format::{Outcome, ThreadId};
use racewit_machine::overlap;
use racewit_replay::Error;
use racewit_replay::deadlock::waits_for_ever;
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::{Library, unwind};

use crate::witness::Claim;

/// The kind of finding, and each thread's operation and stack, are the replay's. What the report says
/// of the time before the excerpts, such as the locks taken, cannot be checked. `output` is told of
/// every step.
pub fn check(
    library: &Library,
    claim: &Claim,
    report: &Finding,
    mut output: impl FnMut(&Replay<'_>, &Step),
) -> Result<(), Error> {
    let mut replay = Replay::new(library, library.trace().streams()[0].id)?;
    replay.forget_world();
    let accesses = report.accesses.iter().filter_map(|access| claim.access_of(ThreadId(access.thread)));
    let mut lookout = accesses.map(|(_, lookout)| lookout.clone()).next();
    let mut marks = Vec::new();
    loop {
        let step = replay.step()?;
        output(&replay, &step);
        match step {
            Step::Ended => break,
            Step::Answered(call, answer) => {
                lookout
                    .iter_mut()
                    .for_each(|lookout| lookout.answered(&replay.guest, replay.current, &call, &answer));
            }
            Step::Marked(thread) => {
                let reported =
                    report.accesses.get(marks.len()).filter(|reported| reported.thread == thread.0);
                let reported =
                    reported.filter(|reported| stands_at(&replay, reported)).ok_or_else(unfounded)?;
                let made = claim.access_of(thread).zip(lookout.as_ref()).and_then(|((site, _), lookout)| {
                    replay.as_thread(thread, |guest| lookout.access(guest, thread, site))
                });
                if let Claim::Result(claim) = claim {
                    return claim.is_shown(&replay.guest, Some(thread)).then_some(()).ok_or_else(unfounded);
                }
                marks.push(made.filter(|made| is_as_reported(made, reported)));
            }
            _ => {}
        }
    }
    let all = |test: fn(&Replay<'_>, &Access) -> bool| {
        let holds = |access| test(&replay, access) && stands_at(&replay, access);
        !report.accesses.is_empty() && report.accesses.iter().all(holds)
    };
    let holds = match (claim, report.kind, &marks[..], &report.accesses[..]) {
        (Claim::Race(_), Kind::DataRace, [Some(first), Some(second)], [one, other]) => {
            one.thread != other.thread
                && (first.writes || second.writes)
                && overlap(&first.range, &second.range).is_some()
        }
        (Claim::Freed(_), Kind::Crash, [Some(_)], _) | (Claim::Panic, Kind::Crash, [_], [_]) => true,
        (Claim::Crash, Kind::Crash, ..) => all(has_crashed),
        (Claim::Deadlock, Kind::Deadlock, ..) => {
            all(|replay, access| waits_for_ever(&replay.guest, ThreadId(access.thread)))
        }
        (Claim::Result(claim), Kind::Nondeterminism, ..) => claim.is_shown(&replay.guest, None),
        _ => false,
    };
    holds.then_some(()).ok_or_else(unfounded)
}

fn unfounded() -> Error {
    Error::Diverged("the witness does not show what it claims".into())
}

fn is_as_reported(made: &racewit_machine::Access, reported: &Access) -> bool {
    (if made.writes { Op::Write } else { Op::Read }, made.range.end - made.range.start)
        == (reported.op, reported.size)
}

fn has_crashed(replay: &Replay<'_>, access: &Access) -> bool {
    let process = &replay.guest.process;
    matches!((&process.ended, process.fatal), (Some(Outcome::Crashed(_)), Some((thread, _))) if thread.0 == access.thread)
}

/// Whether the thread's stack has the reported frames, in order.
fn stands_at(replay: &Replay<'_>, access: &Access) -> bool {
    let stack = unwind(&replay.space, &replay.guest, ThreadId(access.thread));
    let mut frames = replay.space.symbolize(&stack).into_iter();
    let get_key = |frame: &Frame| {
        let function = frame.function.as_deref().map(extract_base_name);
        (frame.module.clone(), frame.offset, function, frame.file.clone(), frame.line)
    };
    !access.stack.is_empty()
        && access.stack.iter().all(|reported| frames.any(|frame| get_key(&frame) == get_key(reported)))
}

/// Returns the last identifier of `function` outside brackets. The rest of a name depends on the demangler of the
/// release that wrote the witness: `<Queue>::push::{closure#0}` and `Queue::push::{{closure}}` both give `push`.
fn extract_base_name(function: &str) -> String {
    let mut depth = 0_u32;
    let mut outer_text = String::new();
    for character in function.replace("->", "").replace(".>", "").chars() {
        match character {
            '<' | '{' | '(' | '[' => depth += 1,
            '>' | '}' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => outer_text.push(character),
            _ => {}
        }
    }
    outer_text.rsplit(':').find(|part| !part.is_empty()).unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::extract_base_name;

    #[test]
    fn base_name_is_independent_of_the_mangling() {
        for function in [
            "push",
            "values::Queue<T>::push::{{closure}}",
            "<values::Queue<fn() -> u8>>::push::<[u8; 4]>::{closure#0}",
            "<values::Queue as values::Sink>::push::{shim:vtable#0}",
            "values::Sink::push{{vtable.shim}}",
            "(anonymous namespace)::Queue<int>::push",
        ] {
            assert_eq!(extract_base_name(function), "push", "{function}");
        }
    }
}
