//! Says in words why two accesses cannot be adjacent.

use racewit_detector::{Instance, Link};
use racewit_findings::{Frame, OrderKind};
use racewit_symbols::AddressSpace;
use racewit_witness::describe;

use super::schedule::{Blocker, BlockerKind};

/// Parts of the names of the functions that a thread waits in, by what it then waits for. The first match counts.
const WAIT_FUNCTIONS: [(&str, OrderKind); 11] = [
    ("barrier", OrderKind::Barrier),
    ("pthread_cond_", OrderKind::ConditionVariable),
    ("condvar", OrderKind::ConditionVariable),
    ("sem_", OrderKind::Semaphore),
    ("semaphore", OrderKind::Semaphore),
    ("mutex", OrderKind::Lock),
    ("rwlock", OrderKind::Lock),
    ("join", OrderKind::ThreadLifetime),
    ("sleep", OrderKind::Timeout),
    ("sigwait", OrderKind::SystemCall),
    ("pause", OrderKind::SystemCall),
];

#[derive(Clone, Debug, PartialEq)]
pub struct OrderReason {
    pub kind: OrderKind,
    pub sentence: String,
}

/// The C library has no symbols for some of those functions, so `link`, the edge of the recording, is the fallback.
fn classify_wait(stack: &[Frame], link: Option<Link>) -> OrderKind {
    let system_frames = stack.iter().take_while(|frame| frame.system);
    let names: Vec<String> =
        system_frames.filter_map(|frame| Some(frame.function.as_ref()?.to_lowercase())).collect();
    let entry = WAIT_FUNCTIONS.iter().find(|(part, _)| names.iter().any(|name| name.contains(part)));
    match (entry, link) {
        (Some((_, kind)), _) => *kind,
        (None, Some(Link::Semaphore(_))) => OrderKind::Semaphore,
        (None, Some(Link::Condition(_))) => OrderKind::ConditionVariable,
        (None, Some(Link::Barrier(..))) => OrderKind::Barrier,
        (None, _) => OrderKind::Futex,
    }
}

/// Returns "the semaphore `ready`, released in f (a.c:3) and acquired in g (a.c:9)".
fn describe_edge(space: &AddressSpace, instance: &Instance) -> Option<String> {
    let edge = instance.edges.first()?;
    let object = describe::link_in_words(space, edge.link, |address| Some(space.global(address, 0)?.name));
    let verbs = if let Link::Memory(_) = edge.link { ["written", "read"] } else { ["released", "acquired"] };
    let sites = verbs.into_iter().zip([edge.release_site, edge.acquire_site]);
    let sites: Vec<String> = sites
        .filter_map(|(verb, site)| Some(format!("{verb} {}", describe::place(&space.frames(site?)))))
        .collect();
    Some(if sites.is_empty() { object } else { format!("{object}, {}", sites.join(" and ")) })
}

pub fn explain_blocker(space: &AddressSpace, instance: &Instance, blocker: &Blocker) -> OrderReason {
    let stack = blocker.stack.as_ref().map(|stack| space.symbolize(stack)).unwrap_or_default();
    let location = describe::place(&stack);
    let (kind, state) = match &blocker.kind {
        BlockerKind::NotStarted => (OrderKind::ThreadLifetime, "is not started".to_owned()),
        BlockerKind::Waiting => {
            let kind = classify_wait(&stack, instance.ordered_by);
            (kind, format!("blocks on {} {location}", kind.get_noun()))
        }
        BlockerKind::Spinning => (OrderKind::SpinWait, format!("keeps polling {location}")),
        BlockerKind::OtherPath => (OrderKind::Value, "reads another value and takes another path".to_owned()),
        BlockerKind::Call(clause) => (OrderKind::SystemCall, format!("{clause}, {location}")),
    };
    let (first, second) = (instance.first.thread, instance.second.thread);
    let postponed = if blocker.thread == first { second } else { first };
    let edge = describe_edge(space, instance)
        .map(|edge| format!("; in the recording, {second} follows {first} through {edge}"));
    let sentence = format!(
        "while {postponed} is stopped at its access, {} {state}{}",
        blocker.thread,
        edge.unwrap_or_default()
    );
    OrderReason { kind, sentence }
}

pub fn explain_benign_access() -> OrderReason {
    OrderReason {
        kind: OrderKind::BenignAccess,
        sentence: "the instructions can be adjacent, but the source has no such race: one loads bytes that it never \
                   uses, stores a vtable pointer that is there already, or accesses an object of atomic type"
            .into(),
    }
}
