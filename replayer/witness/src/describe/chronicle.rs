//! Keeps the last few events of each thread while a witness replays.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;

use racewit_detector::{Link, Lock, Sync};
use racewit_findings::Act;
use racewit_format::{Addr, ThreadId};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::{View, unwind};
use racewit_symbols::Stack;
use rustc_hash::FxHashMap;

use super::unwind_call;

/// These keep a timeline on one screen.
const EVENTS_PER_LANE: usize = 6;
pub(super) const LOCKS_PER_LANE: usize = 4;
const EXITED_LANES: usize = 4;
/// Places and names cost a stack walk, so only this many events get them, from the start of the
/// witness and again from where it leaves the recording.
const PLACED_EVENTS: u32 = 4096;
const NAMED_OBJECTS: usize = 64;
const MOST_CLASSED_LOCKS: usize = 1 << 16;

#[derive(Clone)]
pub(super) enum Deed {
    Lock(Lock),
    Unlock(Rc<Entry>),
    Signal(Link),
    Pass(Link),
    Other(Act),
}

#[derive(Clone)]
pub(super) struct Entry {
    /// Its number among the events of all threads, and among its own thread's.
    pub order: u64,
    pub number: u64,
    pub deed: Deed,
    pub stack: Option<Rc<Stack>>,
}

#[derive(Clone, Default)]
struct Lane {
    events: u64,
    recent: VecDeque<Rc<Entry>>,
    /// The taking of each lock that the thread holds.
    held: Vec<Rc<Entry>>,
}

#[derive(Clone, Default)]
pub(super) struct Chronicle {
    lanes: FxHashMap<ThreadId, Lane>,
    /// These stay in sight however old they are.
    accesses: FxHashMap<usize, (ThreadId, Rc<Entry>)>,
    internal: FxHashMap<Addr, bool>,
    pub names: FxHashMap<Addr, Option<String>>,
    events: u64,
    placed: u32,
    named: usize,
    marks: usize,
    pub steered: bool,
    /// The finding has happened, and what follows is of no interest.
    pub closed: bool,
    exited: VecDeque<ThreadId>,
}

impl Chronicle {
    /// Takes in a step, and the synchronisation in it.
    pub fn follow(&mut self, replay: &Replay<'_>, step: &Step, events: &[Sync]) {
        if self.closed {
            return;
        }
        let steered_from = replay.steered_from();
        if replay.done() > steered_from && !std::mem::replace(&mut self.steered, true) {
            (self.placed, self.named) = (0, 0);
        }
        let (current, process) = (replay.current, &replay.guest.process);
        match *step {
            Step::Switched(thread) if thread != current && process.thread(thread).is_some() => {
                // The recorder's preemptions matter only if the witness has none of its own.
                if !process.is_runnable(thread) {
                    self.note(replay, thread, Deed::Other(Act::Blocked));
                } else if self.steered || steered_from == u64::MAX {
                    self.note(replay, thread, Deed::Other(Act::Preempted));
                }
            }
            Step::Marked(thread) => {
                self.mark(replay, thread, self.marks);
                self.marks += 1;
            }
            _ => {}
        }
        for event in events {
            match *event {
                Sync::Lock { lock, .. } if !self.is_internal(replay, lock.address) => {
                    let entry = self.note(replay, current, Deed::Lock(lock));
                    self.lanes.entry(current).or_default().held.push(entry);
                }
                Sync::Unlock(address) => {
                    let held = &mut self.lanes.entry(current).or_default().held;
                    if let Some(index) = held.iter().rposition(|entry| entry.object() == Some(address)) {
                        let taking = held.remove(index);
                        self.note(replay, current, Deed::Unlock(taking));
                    }
                }
                Sync::Release(link) if object_of(link).is_some() => {
                    self.note(replay, current, Deed::Signal(link));
                }
                Sync::Acquire(link) if object_of(link).is_some() => {
                    self.note(replay, current, Deed::Pass(link));
                }
                // A snapshot's threads were started before it.
                Sync::Spawn(child) if matches!(step, Step::Ran(_)) => {
                    self.note(replay, current, Deed::Other(Act::Start { child: child.0 }));
                }
                Sync::Join(child) => {
                    _ = self.note(replay, current, Deed::Other(Act::Join { child: child.0 }))
                }
                Sync::Exit(thread) => self.exit(replay, thread),
                _ => {}
            }
        }
    }

    /// Notes that the thread makes the finding's access of this index.
    pub fn mark(&mut self, replay: &Replay<'_>, thread: ThreadId, access: usize) {
        if !self.closed {
            let entry = self.note(replay, thread, Deed::Other(Act::Access { access }));
            self.accesses.insert(access, (thread, entry));
        }
    }

    /// Whether it is a lock that a runtime library keeps for itself.
    fn is_internal(&mut self, replay: &Replay<'_>, lock: Addr) -> bool {
        if self.internal.len() > MOST_CLASSED_LOCKS {
            self.internal.clear();
        }
        *self.internal.entry(lock).or_insert_with(|| {
            replay
                .space
                .global(lock, 0)
                .is_some_and(|global| global.runtime || global.symbol.starts_with("std::"))
        })
    }

    pub fn has_access(&self, access: usize) -> bool {
        self.accesses.contains_key(&access)
    }

    /// The threads by their last event, the latest first.
    pub fn latest_threads(&self) -> Vec<ThreadId> {
        let mut threads: Vec<ThreadId> = self.lanes.keys().copied().collect();
        threads.sort_by_key(|thread| Reverse(self.lanes[thread].recent.back().map(|entry| entry.order)));
        threads
    }

    /// A thread's last events and its accesses, with the taking of every lock among them or still held.
    pub fn entries(&self, thread: ThreadId) -> Vec<&Entry> {
        let Some(lane) = self.lanes.get(&thread) else { return Vec::new() };
        let takings = lane.recent.iter().filter_map(|entry| match &entry.deed {
            Deed::Unlock(taking) => Some(taking),
            _ => None,
        });
        let held = lane.held.iter().rev().take(LOCKS_PER_LANE);
        let accesses = self.accesses.values().filter(|(by, _)| *by == thread).map(|(_, entry)| entry);
        let recent =
            lane.recent.iter().filter(|entry| !matches!(entry.deed, Deed::Other(Act::Access { .. })));
        let mut entries: Vec<&Entry> =
            recent.chain(takings).chain(held).chain(accesses).map(Rc::as_ref).collect();
        entries.sort_by_key(|entry| entry.number);
        entries.dedup_by_key(|entry| entry.number);
        entries
    }

    fn exit(&mut self, replay: &Replay<'_>, thread: ThreadId) {
        self.note(replay, thread, Deed::Other(Act::Exit));
        if self.accesses.values().all(|(other, _)| *other != thread) {
            self.exited.push_back(thread);
        }
        if self.exited.len() > EXITED_LANES {
            self.exited.pop_front().map(|oldest| self.lanes.remove(&oldest));
        }
    }

    fn note(&mut self, replay: &Replay<'_>, thread: ThreadId, deed: Deed) -> Rc<Entry> {
        let lane = self.lanes.entry(thread).or_default();
        // Of several turns that end with nothing in between, the last says it all.
        if deed.ends_turn() && lane.recent.pop_back_if(|last| last.deed.ends_turn()).is_some() {
            lane.events -= 1;
        }
        let lives = replay.guest.process.thread(thread).is_some();
        let stack = (lives && self.placed < PLACED_EVENTS).then(|| match deed {
            Deed::Lock(_) | Deed::Pass(_) | Deed::Other(Act::Join { .. }) => unwind_call(replay, thread),
            _ => unwind(&replay.space, &replay.guest, thread),
        });
        let entry =
            Rc::new(Entry { order: self.events, number: lane.events, deed, stack: stack.map(Rc::new) });
        (self.events, self.placed) = (self.events + 1, self.placed.saturating_add(1));
        if let (Some(address), Some(stack)) = (entry.object(), &entry.stack)
            && self.named < NAMED_OBJECTS
            && !self.names.contains_key(&address)
        {
            let variable = replay.space.variable(address, 0, stack, &View(&replay.guest, None));
            self.names.insert(address, variable.map(|variable| variable.name));
            self.named += 1;
        }
        lane.events += 1;
        lane.recent.push_back(entry.clone());
        if lane.recent.len() > EVENTS_PER_LANE {
            lane.recent.pop_front();
        }
        entry
    }
}

impl Deed {
    fn ends_turn(&self) -> bool {
        matches!(self, Deed::Other(Act::Preempted | Act::Blocked))
    }
}

impl Entry {
    pub fn object(&self) -> Option<Addr> {
        match &self.deed {
            Deed::Lock(lock) => Some(lock.address),
            Deed::Signal(link) | Deed::Pass(link) => object_of(*link),
            Deed::Unlock(taking) => taking.object(),
            Deed::Other(_) => None,
        }
    }
}

fn object_of(link: Link) -> Option<Addr> {
    match link {
        Link::Condition(address) | Link::Semaphore(address) | Link::Barrier(address, _) => Some(address),
        _ => None,
    }
}
