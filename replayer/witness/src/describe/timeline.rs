//! Picks the events that explain a finding, and names them.

use std::collections::{BTreeMap, HashMap, HashSet};

use racewit_detector::{Instance, Link, Lock, Sighting};
use racewit_findings::{Act, Event, Evidence, Finding, Kind, Timeline};
use racewit_format::{Addr, ThreadId};
use serde::{Deserialize, Serialize};

use super::Scene;
use super::chronicle::{Deed, Entry, LOCKS_PER_LANE};
use super::words::{link_in_words, link_name, lock_name};

const MOST_LANES: usize = 4;

/// One side of a race, as the recorded run made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Precedent {
    /// Its index among the claim's sides.
    pub(crate) side: usize,
    pub(crate) thread: ThreadId,
    pub(crate) locks: Vec<(Addr, bool)>,
}

impl Precedent {
    /// `held` says which of the instance's accesses is the claim's first side.
    pub fn both(instance: &Instance, held: usize) -> Vec<Precedent> {
        vec![Precedent::new(held, &instance.first), Precedent::new(1 - held, &instance.second)]
    }

    fn new(side: usize, sighting: &Sighting) -> Precedent {
        let locks = sighting.locks.iter().take(LOCKS_PER_LANE).map(|lock| (lock.address, lock.shared));
        Precedent { side, thread: sighting.thread, locks: locks.collect() }
    }
}

impl Scene<'_> {
    /// The timeline of a finding at which the replay has stopped.
    pub(super) fn timeline(
        &self,
        finding: &Finding,
        precedents: &[Precedent],
        link: Option<Link>,
    ) -> Timeline {
        let threads: Vec<ThreadId> =
            finding.accesses.iter().take(MOST_LANES).map(|access| ThreadId(access.thread)).collect();
        let name = |address: Addr| {
            let mut living = threads.iter().filter(|id| self.replay.guest.process.thread(**id).is_some());
            let now = living.find_map(|thread| self.name(*thread, address, 0));
            now.or_else(|| self.chronicle.names.get(&address).cloned().flatten())
        };
        let recorded = match finding.evidence {
            Some(Evidence::Adjacent) => {
                let link = link.filter(|link| !matches!(link, Link::Relaxed(_)));
                let through = link.map(|link| link_in_words(&self.replay.space, link, name));
                recorded(finding, precedents, through, &name)
            }
            _ => Vec::new(),
        };
        let lanes = self.lanes(finding.kind, &threads, link);
        let mut events: Vec<_> =
            lanes.iter().flat_map(|(thread, lane)| self.events(*thread, lane, &name)).collect();
        events.sort_by_key(|(order, _)| *order);
        let mut witness: Vec<Event> = events.into_iter().map(|(_, event)| event).collect();
        if finding.evidence != Some(Evidence::Unordered) {
            self.add_accesses(finding.kind, &threads, &mut witness);
        }
        if finding.evidence == Some(Evidence::Adjacent) {
            witness.sort_by_key(|event| matches!(event.act, Act::Access { .. }));
        }
        Timeline { recorded, witness }
    }

    /// The entries worth showing, of the finding's threads and of another that played a part. A lock or
    /// other object plays one if two threads use it, an access holds it, or it ordered the recorded run.
    fn lanes(&self, kind: Kind, threads: &[ThreadId], link: Option<Link>) -> BTreeMap<ThreadId, Vec<&Entry>> {
        let mut lanes: BTreeMap<_, _> = threads.iter().map(|id| (*id, self.chronicle.entries(*id))).collect();
        let objects =
            |lane: &[&Entry]| -> HashSet<Addr> { lane.iter().filter_map(|entry| entry.object()).collect() };
        let passed: Vec<&Entry> = lanes.values().flatten().copied().collect();
        // In a race, that is a thread which has let one of the two go on since the other was held.
        let since = lanes.values().filter_map(|lane| lane.first()).map(|entry| entry.order).max();
        let lets_pass = |entry: &&Entry| {
            let follows = |later: &&Entry| later.order > entry.order && later.object() == entry.object();
            Some(entry.order) > since
                && matches!(entry.deed, Deed::Unlock(_) | Deed::Signal(_))
                && passed.iter().any(follows)
        };
        let others = self.chronicle.latest_threads().into_iter().filter(|id| !threads.contains(id));
        let other = others.map(|id| (id, self.chronicle.entries(id))).find(|(_, lane)| match kind {
            Kind::DataRace => lane.iter().any(lets_pass),
            Kind::Deadlock => false,
            Kind::Crash | Kind::Nondeterminism => true,
        });
        lanes.extend(other.filter(|_| threads.len() < MOST_LANES));

        let mut users: HashMap<Addr, usize> = HashMap::new();
        lanes
            .values()
            .flat_map(|lane| objects(lane))
            .for_each(|object| *users.entry(object).or_default() += 1);
        let held: HashSet<Addr> =
            threads.iter().flat_map(|id| self.observer.locks(*id)).map(|lock| lock.address).collect();
        let ordered = |object| matches!(link, Some(Link::Lock(at) | Link::Readers(at) | Link::Condition(at) | Link::Semaphore(at)) if at == object);
        // In a deadlock that the recorded run fell into, only the order of the locks matters.
        let preemptions = kind != Kind::Deadlock || self.chronicle.steered;
        let matters = |entry: &&Entry| match entry.object() {
            Some(object) => users[&object] > 1 || held.contains(&object) || ordered(object),
            None => preemptions || !matches!(entry.deed, Deed::Other(Act::Preempted)),
        };
        lanes.values_mut().for_each(|lane| lane.retain(matters));
        lanes
    }

    /// A lane's events and the gaps between them, each with its place in the order of all.
    fn events(
        &self,
        thread: ThreadId,
        lane: &[&Entry],
        name: &impl Fn(Addr) -> Option<String>,
    ) -> Vec<(u64, Event)> {
        let (mut events, mut next) = (Vec::new(), 0);
        for entry in lane {
            if entry.number > next {
                let act = Act::Skipped { events: entry.number - next };
                events.push((entry.order, Event { thread: thread.0, act, at: None }));
            }
            next = entry.number + 1;
            let stack = match entry.deed {
                Deed::Other(Act::Start { child }) => {
                    self.origins.get(&ThreadId(child)).map(|(_, stack)| stack)
                }
                Deed::Other(Act::Access { .. }) => None,
                _ => entry.stack.as_deref(),
            };
            let mut frames = stack.into_iter().flat_map(|stack| self.replay.space.symbolize(stack));
            let at = frames.find(|frame| !frame.system);
            events.push((entry.order, Event { thread: thread.0, act: act(&entry.deed, name), at }));
        }
        events
    }

    /// A thread that stands at its access got there when its last turn ended.
    fn add_accesses(&self, kind: Kind, threads: &[ThreadId], events: &mut Vec<Event>) {
        for (access, thread) in threads.iter().enumerate() {
            let event = |act| Event { thread: thread.0, act, at: None };
            let is_own = |event: &Event| event.thread == thread.0 && event.act != Act::Access { access };
            let stop = |index: &usize| matches!(events[*index].act, Act::Preempted | Act::Blocked);
            match (kind, events.iter().rposition(is_own).filter(stop)) {
                (Kind::DataRace, Some(index)) if access == 0 => events[index] = event(Act::Held { access }),
                _ if self.chronicle.has_access(access) => {}
                (Kind::Deadlock, Some(index)) => events[index] = event(Act::Access { access }),
                _ => events.push(event(Act::Access { access })),
            }
        }
    }
}

fn act(deed: &Deed, name: &impl Fn(Addr) -> Option<String>) -> Act {
    match deed {
        Deed::Lock(lock) => Act::Lock { lock: lock_name(*lock, name(lock.address)) },
        Deed::Unlock(taking) => match act(&taking.deed, name) {
            Act::Lock { lock } => Act::Unlock { lock },
            other => other,
        },
        Deed::Signal(link @ Link::Barrier(..)) => Act::Arrive { object: link_name(*link, name) },
        Deed::Signal(link) => Act::Signal { object: link_name(*link, name) },
        Deed::Pass(link) => Act::Pass { object: link_name(*link, name) },
        Deed::Other(act) => act.clone(),
    }
}

fn recorded(
    finding: &Finding,
    precedents: &[Precedent],
    through: Option<String>,
    name: &impl Fn(Addr) -> Option<String>,
) -> Vec<Event> {
    let mut events = Vec::new();
    for (index, Precedent { side, thread, locks }) in precedents.iter().enumerate() {
        let locks = locks.iter().map(|&(address, shared)| lock_name(Lock { address, shared }, name(address)));
        let mut locks: Vec<String> = locks.collect();
        // The detector keeps locks by address, and the witness knows in which order they are taken.
        let taken = finding.accesses.get(*side).map_or(&[][..], |access| &access.locks);
        locks.sort_by_key(|lock| taken.iter().position(|other| other == lock));
        let ordered = through.clone().filter(|_| index > 0).map(|through| Act::Ordered { through });
        let acts = (ordered.into_iter())
            .chain(locks.iter().map(|lock| Act::Lock { lock: lock.clone() }))
            .chain([Act::Access { access: *side }])
            .chain(locks.iter().rev().map(|lock| Act::Unlock { lock: lock.clone() }));
        events.extend(acts.map(|act| Event { thread: thread.0, act, at: None }));
    }
    events
}
