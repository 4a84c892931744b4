//! Crashes and deadlocks.

use racewit_findings::{Access, Finding, Kind, Op, Verdict, list};
use racewit_format::{Addr, Outcome, ThreadId};
use racewit_guest::{Guest, Reason};
use racewit_replay::deadlock::{cycles, waits_for_ever};
use racewit_replay::observe::{Hook, Listener, Observer};

use super::Scene;
use super::words::{signal_name, spell_signal};
use crate::finding_id;

/// The lock that a thread waits for without a timeout, and the threads that hold it.
fn awaited_lock<L: Listener>(
    guest: &Guest,
    observer: &Observer<L>,
    thread: ThreadId,
) -> Option<(Addr, Vec<ThreadId>)> {
    let (Hook::Lock { shared } | Hook::RustLock { shared, .. }, [address, _]) = observer.open_call(thread)?
    else {
        return None;
    };
    let holds = |other: &ThreadId| {
        observer.locks(*other).any(|lock| lock.address.0 == address && !(lock.shared && shared))
    };
    waits_for_ever(guest, thread)
        .then(|| (Addr(address), guest.process.threads().map(|(id, _)| id).filter(holds).collect()))
}

/// The threads that wait for each other's locks, if any do.
pub fn lock_cycle<L: Listener>(guest: &Guest, observer: &Observer<L>) -> Vec<ThreadId> {
    let waits =
        guest.process.threads().filter_map(|(id, _)| Some((id, awaited_lock(guest, observer, id)?.1)));
    cycles(waits.collect())
}

pub(super) fn crash(scene: &Scene<'_>) -> Option<Finding> {
    let process = &scene.replay.guest.process;
    let (Some(Outcome::Crashed(_)), Some((thread, info))) = (&process.ended, process.fatal) else {
        return None;
    };
    let name = signal_name(info.signal);
    let access = Access { op: Op::Crash, ..scene.portrait(thread) };
    Some(Finding {
        id: finding_id::of(scene.replay.library, &name, [&access.stack]),
        ..recorded(Kind::Crash, spell_signal(&info), vec![access])
    })
}

pub(super) fn deadlock(scene: &Scene<'_>) -> Option<Finding> {
    let (guest, observer) = (&scene.replay.guest, &scene.observer);
    let mut threads = lock_cycle(guest, observer);
    let description = match &threads[..] {
        [] if guest.process.threads().all(|(id, _)| waits_for_ever(guest, id)) => {
            threads = guest.process.threads().map(|(id, _)| id).collect();
            "every thread waits for ever".to_string()
        }
        [] => {
            threads = Some(scene.find_wait_cycle()).filter(|cycle| !cycle.is_empty())?;
            format!("{} wait for each other", list(&threads))
        }
        [thread] => format!("{thread} waits for a lock that it holds"),
        _ => format!("{} wait for each other's locks", list(&threads)),
    };
    let access =
        |thread| Access { op: Op::Wait, waits_for: Some(awaited(scene, thread)), ..scene.portrait(thread) };
    let accesses: Vec<Access> = threads.into_iter().map(access).collect();
    let id = finding_id::of(scene.replay.library, "deadlock", accesses.iter().map(|access| &access.stack));
    Some(Finding { id, ..recorded(Kind::Deadlock, description, accesses) })
}

pub(super) fn recorded(kind: Kind, description: String, accesses: Vec<Access>) -> Finding {
    let schedule = vec!["The run goes as recorded, to its end.".into()];
    Finding {
        kind,
        verdict: Verdict::Confirmed,
        description: Some(description),
        accesses,
        schedule,
        ..Finding::default()
    }
}

pub(super) fn awaited(scene: &Scene<'_>, thread: ThreadId) -> String {
    let (guest, observer) = (&scene.replay.guest, &scene.observer);
    let name = |address: Addr| scene.name(thread, address, 0).unwrap_or_else(|| format!("at {address}"));
    if let Some((lock, holders)) = awaited_lock(guest, observer, thread) {
        let holders = if holders.is_empty() { "no living thread".into() } else { list(&holders) };
        return format!("the lock {}, held by {holders}", name(lock));
    }
    match (observer.open_call(thread), guest.process.wait(thread).map(|wait| wait.reason)) {
        (Some((Hook::Wait, [object, _])), _) => format!("the condition variable {}", name(Addr(object))),
        (Some((Hook::Take, [object, _])), _) => format!("the semaphore {}", name(Addr(object))),
        (Some((Hook::Barrier, [object, _])), _) => format!("the barrier {}", name(Addr(object))),
        (Some((Hook::Join, [handle, _])), _) if let Some(other) = observer.thread_of_handle(handle) => {
            format!("{other} to exit")
        }
        (_, Some(Reason::Futex { address, .. } | Reason::Lock { address })) => {
            format!("the futex {}", name(address))
        }
        _ => "another thread".into(),
    }
}
