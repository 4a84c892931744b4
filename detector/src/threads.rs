//! The threads' vector clocks, and the synchronisation events that advance them.

use racewit_format::ThreadId;
use rustc_hash::FxHashMap;

use crate::clock::{Slot, Timestamp, VectorClock};
use crate::edges::{DynamicEdge, EdgeClocks, SyncSite};
use crate::memory_orders::Fences;
use crate::{HeldLocks, Link, SiteId, Sync};

#[derive(Default)]
pub struct Thread {
    pub id: ThreadId,
    /// The timestamp of its latest epoch, which its clocks need not include.
    pub now: Timestamp,
    /// What happens before it in this run.
    pub clock: VectorClock,
    /// What happens before it through thread start and join alone, and so in every schedule.
    pub fork_join_clock: VectorClock,
    pub edges: EdgeClocks,
    /// The site of its first protected reads-from relation since it last acquired a lock.
    pub first_protected_read: Option<SiteId>,
    /// How often it has synchronised, other than by reading memory.
    pub stretch: u64,
    pub held: HeldLocks,
    pub fences: Fences,
    /// The slots of the threads that it has joined, which its children reuse.
    free_slots: Vec<Slot>,
    /// Its time when it started or last started a child.
    last_fork_time: u64,
    has_exited: bool,
}

impl Thread {
    /// Acquires `clock` and `timestamp` through `edge`. Returns whether that has advanced the thread's clock.
    pub fn acquire_clock(
        &mut self,
        clock: &VectorClock,
        timestamp: Option<Timestamp>,
        edge: DynamicEdge,
    ) -> bool {
        self.edges.record_acquire(edge, clock, timestamp);
        self.clock.join(clock) | timestamp.is_some_and(|timestamp| self.clock.raise(timestamp))
    }

    /// Orders the thread after everything that `other` has done, in every schedule.
    fn succeed_thread(&mut self, other: &Thread, release_site: SyncSite, acquire_site: SyncSite) {
        let edge = DynamicEdge::new(Link::Lifetime, release_site, acquire_site);
        self.acquire_clock(&other.clock, Some(other.now), edge);
        self.fork_join_clock.join(&other.fork_join_clock);
        self.fork_join_clock.raise(other.now);
    }
}

/// What has been released through a link: `clock` and `timestamp`, which is that of the last release.
struct Released {
    clock: VectorClock,
    timestamp: Timestamp,
    site: SyncSite,
    /// A thread that has acquired every other thread's release.
    acquired_by: Option<ThreadId>,
}

#[derive(Default)]
pub struct Threads {
    pub current: Box<Thread>,
    /// The other threads, and those that have exited and may yet be joined.
    others: FxHashMap<ThreadId, Box<Thread>>,
    /// The highest slot in use.
    pub last_slot: Slot,
    /// Times are drawn from one counter, so they increase within a slot, whichever thread has it.
    last_time: u64,
    /// For the slots of detached threads that have exited: the time after which no other thread is ever
    /// ordered by thread start and join.
    final_fork_times: FxHashMap<Slot, u64>,
    links: FxHashMap<Link, Released>,
    has_read_locks: bool,
}

impl Threads {
    pub fn switch_to(&mut self, thread: ThreadId) {
        if let Some(next) = self.others.remove(&thread) {
            let mut previous = std::mem::replace(&mut self.current, next);
            if previous.has_exited {
                previous.edges = EdgeClocks::default();
            }
            self.others.insert(previous.id, previous);
        }
    }

    /// Gives the current thread a new time.
    pub fn advance_time(&mut self) {
        self.last_time += 1;
        self.current.now.time = self.last_time;
    }

    /// Returns whether it is certain that thread start and join order no other thread after `access`.
    pub fn has_no_fork_join_successor(&self, access: Timestamp) -> bool {
        self.final_fork_times.get(&access.slot).is_some_and(|time| access.time > *time)
    }

    /// Applies an event that orders threads. Returns whether the current thread's epoch ends with it.
    pub fn apply_event(&mut self, event: &Sync, site: SyncSite) -> bool {
        match *event {
            Sync::Lock { lock, asked } => {
                self.current.held.add(lock, asked);
                self.current.first_protected_read = None;
                self.acquire_link(Link::Lock(lock.address), site);
                if !lock.shared && self.has_read_locks {
                    self.acquire_link(Link::Readers(lock.address), site);
                }
            }
            Sync::Unlock(address) => {
                let is_shared = self.current.held.remove(address).is_some_and(|lock| lock.shared);
                self.has_read_locks |= is_shared;
                self.release_link(if is_shared { Link::Readers(address) } else { Link::Lock(address) }, site);
            }
            Sync::Release(link) => self.release_link(link, site),
            Sync::Acquire(link) if self.acquire_link(link, site) => {}
            Sync::Spawn(child) => self.spawn_thread(child, site),
            Sync::Exit(thread) => self.exit_thread(thread),
            Sync::Join(thread) => self.join_thread(thread, site),
            Sync::Detach(thread) => self.detach_thread(thread),
            _ => return false,
        }
        self.current.stretch += 1;
        true
    }

    fn release_link(&mut self, link: Link, site: SyncSite) {
        let thread = &self.current;
        let own = || Released {
            clock: thread.clock.clone(),
            timestamp: thread.now,
            site,
            acquired_by: Some(thread.id),
        };
        let released = self.links.entry(link).or_insert_with(own);
        if released.acquired_by == Some(thread.id) {
            *released = own();
        } else {
            released.clock.join(&thread.clock);
            released.clock.raise(released.timestamp);
            (released.timestamp, released.site, released.acquired_by) = (thread.now, site, None);
        }
    }

    fn acquire_link(&mut self, link: Link, site: SyncSite) -> bool {
        let Some(released) = self.links.get_mut(&link) else { return false };
        let edge = DynamicEdge::new(link, released.site, site);
        released.acquired_by.replace(self.current.id) != Some(self.current.id)
            && self.current.acquire_clock(&released.clock, Some(released.timestamp), edge)
    }

    fn spawn_thread(&mut self, id: ThreadId, site: SyncSite) {
        let slot = self.current.free_slots.pop().unwrap_or_else(|| {
            self.last_slot.0 += 1;
            self.last_slot
        });
        self.last_time += 1;
        let now = Timestamp { slot, time: self.last_time };
        let mut child = Box::new(Thread { id, now, last_fork_time: now.time, ..Thread::default() });
        child.succeed_thread(&self.current, site, SyncSite::Unknown);
        self.current.last_fork_time = self.current.now.time;
        self.others.insert(id, child);
    }

    fn exit_thread(&mut self, id: ThreadId) {
        self.links.remove(&Link::Wakeup(id));
        if id == self.current.id {
            self.current.has_exited = true;
        } else if let Some(thread) = self.others.get_mut(&id) {
            thread.has_exited = true;
        }
    }

    fn join_thread(&mut self, id: ThreadId, site: SyncSite) {
        if let Some(mut exited) = self.others.remove(&id) {
            self.current.succeed_thread(&exited, SyncSite::Unknown, site);
            self.current.free_slots.append(&mut exited.free_slots);
            self.current.free_slots.push(exited.now.slot);
        }
    }

    fn detach_thread(&mut self, id: ThreadId) {
        if let Some(thread) = self.others.get(&id).filter(|thread| thread.has_exited) {
            self.final_fork_times.insert(thread.now.slot, thread.last_fork_time);
            self.others.remove(&id);
        }
    }
}
