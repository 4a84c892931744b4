//! Runs that are too long or too regular for the random search.

use racewit_detector::{Instance, Link, Lock, Moment, Sync};
use racewit_format::{Addr, ThreadId};

use crate::driver::{ALWAYS_HOT, run_detector};
use crate::script::{BOUNDARY, Event, Operation, get_access_kind};

const MAIN: ThreadId = ThreadId::MAIN;
const WORKER: ThreadId = ThreadId(MAIN.0 + 1);
const LOCK: Addr = Addr(0x1000);

#[derive(Default)]
struct Run(Vec<Event>);

impl Run {
    fn sync(&mut self, event: Sync) -> &mut Run {
        self.0.push(Event::Sync(event));
        self
    }

    fn switch_to(&mut self, thread: ThreadId) -> &mut Run {
        self.0.push(Event::Switch(thread));
        self
    }

    fn lock(&mut self, address: Addr) -> &mut Run {
        self.sync(Sync::Lock { lock: Lock { address, shared: false }, asked: Moment::default() })
    }

    fn access_word(&mut self, operation: Operation, index: u64) -> &mut Run {
        self.0.push(Event::Access(
            get_access_kind(operation, 0),
            BOUNDARY + 8 * index..BOUNDARY + 8 * index + 8,
        ));
        self
    }

    fn write_under_lock(&mut self, address: Addr) -> &mut Run {
        self.lock(address).access_word(Operation::Write, 0).sync(Sync::Unlock(address))
    }

    fn detect(&self) -> Vec<Instance> {
        run_detector(&self.0, ALWAYS_HOT).instances
    }
}

#[test]
fn one_instance_that_only_a_lock_orders_is_kept_among_many_that_a_semaphore_orders() {
    let (full, empty) = (Link::Semaphore(Addr(1)), Link::Condition(Addr(2)));
    let mut run = Run::default();
    run.sync(Sync::Spawn(WORKER));
    for round in 0..1000 {
        run.switch_to(WORKER).sync(Sync::Acquire(empty)).access_word(Operation::Write, 0);
        run.lock(LOCK).sync(Sync::Unlock(LOCK));
        if round != 333 {
            run.sync(Sync::Release(full));
        }
        run.switch_to(MAIN).sync(Sync::Acquire(full));
        if round % 2 == 1 {
            run.lock(LOCK).sync(Sync::Unlock(LOCK));
        }
        run.access_word(Operation::Read, 0).sync(Sync::Release(empty));
    }
    let write_then_read = run.detect().into_iter().filter(|instance| instance.first.thread == WORKER);
    let links: Vec<Vec<Link>> =
        write_then_read.map(|instance| instance.edges.iter().map(|edge| edge.link).collect()).collect();
    assert_eq!(links, [[Link::Lock(LOCK)], [full]]);
}

#[test]
fn the_elements_of_an_array_share_a_class() {
    for (element_count, expected_instance_count) in [(3, 3), (100, 1)] {
        let mut run = Run::default();
        run.sync(Sync::Spawn(WORKER));
        (0..element_count).for_each(|index| _ = run.access_word(Operation::Write, index));
        run.sync(Sync::Release(Link::Kernel(0))).switch_to(WORKER).sync(Sync::Acquire(Link::Kernel(0)));
        (0..element_count).for_each(|index| _ = run.access_word(Operation::Read, index));
        assert_eq!(run.detect().len(), expected_instance_count);
    }
}

#[test]
fn the_one_unjoined_writer_among_many_is_kept() {
    let workers = (1..=300).map(|index| ThreadId(MAIN.0 + index));
    let mut run = Run::default();
    workers.clone().for_each(|worker| _ = run.sync(Sync::Spawn(worker)));
    workers
        .clone()
        .for_each(|worker| _ = run.switch_to(worker).write_under_lock(LOCK).sync(Sync::Exit(worker)));
    run.switch_to(MAIN);
    workers.skip(1).for_each(|worker| _ = run.sync(Sync::Join(worker)));
    let threads: Vec<_> =
        run.access_word(Operation::Read, 0).detect().iter().map(|instance| instance.first.thread).collect();
    assert_eq!(threads, [WORKER]);
}

/// There are more locksets than context ids, and each writes twice, so that it is cached.
#[test]
fn an_access_without_the_common_lock_is_kept_among_many_locksets() {
    for unprotected_index in [None, Some(5), Some(69_000)] {
        let mut run = Run::default();
        run.sync(Sync::Spawn(WORKER));
        for index in 0..120_000 {
            let outer_lock = LOCK + u64::from(unprotected_index == Some(index));
            run.lock(outer_lock)
                .lock(LOCK + 2 + index)
                .access_word(Operation::Write, 0)
                .access_word(Operation::Write, 0);
            run.sync(Sync::Unlock(LOCK + 2 + index)).sync(Sync::Unlock(outer_lock));
        }
        let instances = run.switch_to(WORKER).write_under_lock(LOCK).detect();
        let inner_locks: Vec<_> = instances.iter().map(|instance| instance.first.locks[1].address).collect();
        assert_eq!(inner_locks, Vec::from_iter(unprotected_index.map(|index| LOCK + 2 + index)));
    }
}
