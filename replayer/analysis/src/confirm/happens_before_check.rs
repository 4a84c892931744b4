//! Checks that nothing leads from one access of the recorded run to another. The detector saves time in many
//! ways, and a race that rests on its order alone is only believed once this has found the same. It takes
//! no short cut: whatever a *tainted* thread writes or releases taints whoever reads or acquires it.

use std::ops::Range;

use racewit_detector::{AccessKind, Link, Moment, Sync};
use racewit_format::{Addr, ThreadId};
use racewit_machine::{Probe, span};
use racewit_replay::Error;
use racewit_replay::observe::{Listener, Observer, Watch};
use racewit_replay::replay::{Replay, Step};
use rangemap::RangeSet;
use rustc_hash::FxHashSet;

#[derive(Default)]
struct Taint {
    /// When the two threads stand at their accesses.
    moments: [Moment; 2],
    current: ThreadId,
    threads: FxHashSet<ThreadId>,
    links: FxHashSet<Link>,
    bytes: RangeSet<Addr>,
    /// The locks that each thread holds for reading.
    read_locks: FxHashSet<(ThreadId, Addr)>,
    /// Whether the second thread had been reached when it came to its access.
    verdict: Option<bool>,
}

impl Taint {
    fn is_tainted(&self) -> bool {
        self.threads.contains(&self.current)
    }

    fn acquire(&mut self, link: Link) {
        self.threads.extend(self.links.contains(&link).then_some(self.current));
    }

    fn release(&mut self, link: Link) {
        self.links.extend(self.is_tainted().then_some(link));
    }

    fn touch(&mut self, kind: AccessKind, bytes: Range<Addr>) {
        if kind.reads && !self.is_tainted() && self.bytes.overlaps(&bytes) {
            self.threads.insert(self.current);
        }
        match (kind.writes && !bytes.is_empty(), self.is_tainted()) {
            (true, true) => self.bytes.insert(bytes),
            (true, false) => self.bytes.remove(bytes),
            (false, _) => {}
        }
    }
}

impl Listener for Taint {
    const WATCH: Watch = Watch::OnRequest;

    fn advance(&mut self, now: Moment, ran: bool) {
        if !ran && now == self.moments[0] {
            self.threads.insert(self.current);
        } else if !ran && now == self.moments[1] && !self.threads.is_empty() {
            self.verdict = self.verdict.or(Some(self.is_tainted()));
        }
    }

    fn switch(&mut self, thread: ThreadId) {
        self.current = thread;
    }

    fn access(&mut self, kind: AccessKind, start: Addr, length: u64) {
        self.touch(kind, span(start, length));
    }

    fn sync(&mut self, event: Sync) {
        match event {
            Sync::Lock { lock, .. } => {
                self.acquire(Link::Lock(lock.address));
                if lock.shared {
                    self.read_locks.insert((self.current, lock.address));
                } else {
                    self.acquire(Link::Readers(lock.address));
                }
            }
            Sync::Unlock(address) if self.read_locks.remove(&(self.current, address)) => {
                self.release(Link::Readers(address))
            }
            Sync::Unlock(address) => self.release(Link::Lock(address)),
            Sync::Release(link) => self.release(link),
            Sync::Acquire(link) => self.acquire(link),
            Sync::Marked { kind, bytes, .. } => self.touch(kind, bytes),
            Sync::Spawn(child) => self.threads.extend(self.is_tainted().then_some(child)),
            Sync::Join(thread) => self.threads.extend(self.threads.contains(&thread).then_some(self.current)),
            _ => {}
        }
    }
}

/// `replay` has just started, and `moments` are those at which the two threads stand at their accesses.
pub fn are_unordered(mut replay: Replay<'_>, moments: [Moment; 2]) -> Result<bool, Error> {
    let mut observer = Observer::new(&mut replay, Taint { moments, ..Taint::default() });
    while observer.listener.verdict.is_none() && replay.now().turn <= moments[1].turn {
        if replay.now().turn == moments[0].turn {
            observer.start_watching(&mut replay);
            moments.iter().for_each(|at| replay.guest.machine.set_probe(at.position.pc, Some(Probe::Always)));
        }
        match replay.step()? {
            Step::Ended => break,
            step => observer.follow(&mut replay, &step),
        }
    }
    Ok(observer.listener.verdict == Some(false))
}
