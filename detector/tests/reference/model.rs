//! The reference model: keeps every access with the set of all those before it, and compares every pair.

use std::collections::{BTreeSet, HashMap};
use std::ops::{BitOrAssign, Range};

use racewit_detector::{AccessKind, Link, Lock, Sync};
use racewit_format::{Addr, ThreadId};

use crate::script::{Event, MAX_STEP_COUNT, are_locks_exclusive};

/// Bit i stands for access i.
type AccessSet = u128;
const _: () = assert!(MAX_STEP_COUNT <= AccessSet::BITS as usize);

#[derive(Clone, Copy, Default)]
struct Predecessors {
    /// Through thread start and join alone.
    fork_join: AccessSet,
    /// Happens-before, reads-from included.
    exact: AccessSet,
    /// The same, but a read of a plain write also follows what the writer did next, up to its next
    /// release or the end of its turn. The detector's clocks do not advance in between.
    by_epoch: AccessSet,
}

impl BitOrAssign for Predecessors {
    fn bitor_assign(&mut self, other: Predecessors) {
        self.fork_join |= other.fork_join;
        self.exact |= other.exact;
        self.by_epoch |= other.by_epoch;
    }
}

#[derive(Clone, Default)]
struct Thread {
    predecessors: Predecessors,
    /// What it, its ancestors and the threads that it has joined have acquired through each link.
    acquired: HashMap<Link, AccessSet>,
    locks: Vec<Lock>,
}

pub struct Access {
    pub time: u64,
    pub thread: ThreadId,
    pub kind: AccessKind,
    pub locks: BTreeSet<Lock>,
    /// Each with the number of times that it had been allocated.
    bytes: BTreeSet<(Addr, u32)>,
    /// Without what the access itself reads, which cannot order it (Mathur et al., SHB, 2018).
    before: Thread,
    /// What a reader of it is ordered after.
    published: Predecessors,
}

/// Two accesses that conflict, and that no lock excludes and no start or join orders.
pub struct Pair<'a> {
    pub first: &'a Access,
    pub second: &'a Access,
    pub bytes: Vec<Addr>,
    pub is_ordered: bool,
    pub is_ordered_by_epoch: bool,
    /// The links through which the second thread has learnt of the first access.
    pub links: Vec<Link>,
}

#[derive(Default)]
pub struct Model {
    accesses: Vec<Access>,
    current: ThreadId,
    threads: HashMap<ThreadId, Thread>,
    links: HashMap<Link, Predecessors>,
    blocks: HashMap<Addr, Range<Addr>>,
    allocation_counts: HashMap<Addr, u32>,
    /// The index of the first access since the last release or switch.
    epoch_start: usize,
}

impl Model {
    pub fn new(events: &[Event]) -> Model {
        let mut model = Model::default();
        for (time, event) in (0..).zip(events) {
            match event {
                Event::Switch(thread) => (model.current, model.epoch_start) = (*thread, model.accesses.len()),
                Event::Access(kind, bytes) => model.add_access(time, *kind, bytes.clone()),
                Event::Sync(sync) => model.apply_event(time, sync),
                Event::CollectEpochs => {}
            }
        }
        model
    }

    fn get_thread(&mut self) -> &mut Thread {
        self.threads.entry(self.current).or_default()
    }

    fn release_link(&mut self, link: Link) {
        let released = Predecessors { fork_join: 0, ..self.get_thread().predecessors };
        *self.links.entry(link).or_default() |= released;
        self.epoch_start = self.accesses.len();
    }

    fn acquire_link(&mut self, link: Link) {
        let released = self.links.get(&link).copied().unwrap_or_default();
        self.get_thread().predecessors |= released;
        *self.get_thread().acquired.entry(link).or_default() |= released.by_epoch;
    }

    fn add_access(&mut self, time: u64, kind: AccessKind, range: Range<Addr>) {
        let add_allocation_count = |byte| (byte, self.allocation_counts.get(&byte).copied().unwrap_or(0));
        let bytes: BTreeSet<_> = (range.start.0..range.end.0).map(Addr).map(add_allocation_count).collect();
        let (before, this) = (self.get_thread().clone(), 1 << self.accesses.len());
        let mut after = before.predecessors;
        after |= Predecessors { fork_join: this, exact: this, by_epoch: this };
        for byte in bytes.iter().filter(|_| kind.reads) {
            if let Some(source) =
                self.accesses.iter().rfind(|old| old.kind.writes && old.bytes.contains(byte))
            {
                after |= source.published;
            }
        }
        self.get_thread().predecessors = after;
        let (locks, published) =
            (before.locks.iter().copied().collect(), Predecessors { fork_join: 0, ..after });
        self.accesses.push(Access { time, thread: self.current, kind, locks, bytes, before, published });
        self.accesses[self.epoch_start..]
            .iter_mut()
            .for_each(|access| access.published.by_epoch = after.by_epoch);
        if kind.atomic && kind.writes {
            self.epoch_start = self.accesses.len();
        }
    }

    fn apply_event(&mut self, time: u64, event: &Sync) {
        match *event {
            Sync::Lock { lock, .. } => {
                self.get_thread().locks.push(lock);
                self.acquire_link(Link::Lock(lock.address));
                if !lock.shared {
                    self.acquire_link(Link::Readers(lock.address));
                }
            }
            Sync::Unlock(address) => {
                let locks = &mut self.get_thread().locks;
                let lock = locks.remove(locks.iter().position(|lock| lock.address == address).unwrap());
                self.release_link(if lock.shared { Link::Readers(address) } else { Link::Lock(address) });
            }
            Sync::Release(link) => self.release_link(link),
            Sync::Acquire(link) => self.acquire_link(link),
            Sync::Spawn(child) => {
                let thread = Thread { locks: Vec::new(), ..self.get_thread().clone() };
                self.threads.insert(child, thread);
                self.epoch_start = self.accesses.len();
            }
            Sync::Exit(_) | Sync::Detach(_) => {}
            Sync::Join(thread) => {
                let (exited, thread) = (self.threads[&thread].clone(), self.get_thread());
                thread.predecessors |= exited.predecessors;
                exited
                    .acquired
                    .into_iter()
                    .for_each(|(link, set)| *thread.acquired.entry(link).or_default() |= set);
            }
            Sync::Allocate(ref block) => {
                let bytes = block.range.start.0..block.range.end.0;
                bytes.for_each(|byte| *self.allocation_counts.entry(Addr(byte)).or_default() += 1);
                self.blocks.insert(block.range.start, block.range.clone());
            }
            Sync::Free(start, site) => {
                let kind = AccessKind { site, reads: false, writes: true, atomic: false };
                self.add_access(time, kind, self.blocks[&start].clone());
            }
            _ => unreachable!("no script has {event:?}"),
        }
    }

    pub fn find_pairs(&self) -> Vec<Pair<'_>> {
        let mut pairs = Vec::new();
        for (second_index, second) in self.accesses.iter().enumerate() {
            for (first_index, first) in self.accesses[..second_index].iter().enumerate() {
                let has_first = |set: AccessSet| set >> first_index & 1 != 0;
                let bytes: Vec<_> = first.bytes.intersection(&second.bytes).map(|&(byte, _)| byte).collect();
                let is_conflict =
                    (first.kind.writes || second.kind.writes) && !(first.kind.atomic && second.kind.atomic);
                let is_excluded =
                    first.locks.iter().any(|&a| second.locks.iter().any(|&b| are_locks_exclusive(a, b)));
                let Thread { predecessors, acquired, .. } = &second.before;
                if is_conflict && !bytes.is_empty() && !is_excluded && !has_first(predecessors.fork_join) {
                    pairs.push(Pair {
                        first,
                        second,
                        bytes,
                        is_ordered: has_first(predecessors.exact),
                        is_ordered_by_epoch: has_first(predecessors.by_epoch),
                        links: acquired
                            .iter()
                            .filter(|(_, set)| has_first(**set))
                            .map(|(link, _)| *link)
                            .collect(),
                    });
                }
            }
        }
        pairs
    }
}
