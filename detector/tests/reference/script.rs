//! Random steps, and the run that they make once those that could not happen are left out.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;
use racewit_detector::{AccessKind, Block, Link, Lock, Owner, SiteId, Sync};
use racewit_format::{Addr, ThreadId};

use crate::driver::get_moment;

/// The memory in use straddles a boundary between two tables of the shadow.
pub const BOUNDARY: Addr = Addr(1 << 16);
pub const MEMORY: Range<Addr> = Addr(BOUNDARY.0 - 1024)..Addr(BOUNDARY.0 + 1024);
const BLOCK_SIZE: u64 = 16;
const BLOCK_COUNT: u64 = 3;
const FIRST_LOCK: Addr = Addr(0x1000);
/// The guarantee holds for an access with up to this many locks.
const MAX_HELD_LOCK_COUNT: usize = 3;
pub const MAX_STEP_COUNT: usize = 120;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Read,
    Write,
    Update,
    AtomicRead,
    AtomicWrite,
    AtomicUpdate,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Access {
        operation: Operation,
        site: u32,
        offset: u64,
        length: u64,
    },
    /// To the live thread with this index, modulo their number.
    Switch(usize),
    Lock {
        index: u64,
        shared: bool,
    },
    Unlock(usize),
    Release(u64),
    Acquire(u64),
    Spawn,
    Exit,
    Join(usize),
    Detach(usize),
    Allocate(u64),
    Free(u64),
    CollectEpochs,
}

#[derive(Clone, Debug)]
pub enum Event {
    Switch(ThreadId),
    Access(AccessKind, Range<Addr>),
    Sync(Sync),
    CollectEpochs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sites {
    /// Each access has its own, as in straight-line code.
    Distinct,
    /// A few for each operation, as in a loop.
    Repeated,
}

#[derive(Clone, Copy)]
pub struct Variant {
    pub sites: Sites,
    /// The unit of offsets and lengths, in bytes.
    pub scale: u64,
    /// Threads that start first and never run.
    pub idle_thread_count: u32,
}

/// Runs differ in how often they lock, switch and use atomics or unaligned accesses, so that some have no race
/// for long enough to fill the cache.
pub fn generate_steps() -> impl Strategy<Value = Vec<Step>> {
    use Operation::*;
    let weights =
        (select(&[1, 12]), select(&[2, 9]), select(&[1, 12]), select(&[1, 12]), select(&[2_u64, 7]));
    weights.prop_flat_map(|(lock_weight, switch_weight, atomic_weight, unaligned_weight, lock_count)| {
        let operation = prop_oneof![
            30 => select(&[Read, Read, Write, Write, Update]),
            atomic_weight => select(&[AtomicRead, AtomicWrite, AtomicUpdate]),
        ];
        let extent = prop_oneof![
            20 => select(&[(16, 8), (16, 8), (16, 4), (20, 4), (8, 8), (8, 16), (22, 2), (23, 1), (0, 4)]),
            unaligned_weight => (0..BLOCK_SIZE * BLOCK_COUNT, select(&[1, 2, 4, 8, 16, 21, 32])),
        ];
        let access = (operation, 0..3_u32, extent)
            .prop_map(|(operation, site, (offset, length))| Step::Access { operation, site, offset, length });
        let step = prop_oneof![
            30 => access,
            switch_weight => (0..6_usize).prop_map(Step::Switch),
            lock_weight => (0..lock_count, prop::bool::weighted(0.2)).prop_map(|(index, shared)| Step::Lock { index, shared }),
            lock_weight => (0..3_usize).prop_map(Step::Unlock),
            3 => (0..2_u64).prop_map(Step::Release),
            3 => (0..2_u64).prop_map(Step::Acquire),
            3 => Just(Step::Spawn),
            2 => Just(Step::Exit),
            2 => prop_oneof![(0..2_usize).prop_map(Step::Join), (0..2_usize).prop_map(Step::Detach)],
            2 => prop_oneof![(0..BLOCK_COUNT).prop_map(Step::Allocate), (0..BLOCK_COUNT).prop_map(Step::Free), Just(Step::CollectEpochs)],
        ];
        prop::collection::vec(step, 0..MAX_STEP_COUNT)
    })
}

fn get_link(index: u64) -> Link {
    if index == 0 { Link::Semaphore(FIRST_LOCK) } else { Link::Kernel(index) }
}

pub fn get_access_kind(operation: Operation, site: u32) -> AccessKind {
    use Operation::*;
    AccessKind {
        site: SiteId(10 * site + operation as u32),
        reads: !matches!(operation, Write | AtomicWrite),
        writes: !matches!(operation, Read | AtomicRead),
        atomic: matches!(operation, AtomicRead | AtomicWrite | AtomicUpdate),
    }
}

pub fn are_locks_exclusive(a: Lock, b: Lock) -> bool {
    a.address == b.address && !(a.shared && b.shared)
}

pub fn build_events(steps: &[Step], Variant { sites, scale, idle_thread_count }: Variant) -> Vec<Event> {
    let get_address = |offset: u64| BOUNDARY - BLOCK_SIZE * scale + offset * scale;
    let (mut current, mut newest) = (ThreadId::MAIN, ThreadId(ThreadId::MAIN.0 + idle_thread_count));
    let (mut live, mut exited) = (vec![current], Vec::new());
    let mut held: Vec<(ThreadId, Lock)> = Vec::new();
    let mut is_allocated = [false; BLOCK_COUNT as usize];
    let mut events: Vec<Event> =
        (current.0 + 1..=newest.0).map(|id| Event::Sync(Sync::Spawn(ThreadId(id)))).collect();
    for &step in steps {
        let time = events.len();
        let choose_site = |repeated| if sites == Sites::Repeated { repeated } else { time as u32 };
        let own_locks: Vec<usize> = (0..held.len()).filter(|&index| held[index].0 == current).collect();
        let sync = match step {
            Step::Access { operation, site, offset, length } => {
                let bytes = get_address(offset)..get_address(offset + length);
                events.push(Event::Access(get_access_kind(operation, choose_site(site)), bytes));
                continue;
            }
            Step::CollectEpochs => {
                events.push(Event::CollectEpochs);
                continue;
            }
            Step::Switch(index) => {
                current = live[index % live.len()];
                events.push(Event::Switch(current));
                continue;
            }
            Step::Exit if current != ThreadId::MAIN && own_locks.is_empty() => {
                live.retain(|&thread| thread != current);
                exited.push(current);
                events.extend([Event::Sync(Sync::Exit(current)), Event::Switch(ThreadId::MAIN)]);
                current = ThreadId::MAIN;
                continue;
            }
            Step::Lock { index, shared } => {
                let lock = Lock { address: FIRST_LOCK + index, shared };
                if own_locks.len() == MAX_HELD_LOCK_COUNT
                    || held.iter().any(|(_, other)| are_locks_exclusive(lock, *other))
                {
                    continue;
                }
                held.push((current, lock));
                Sync::Lock { lock, asked: get_moment(time) }
            }
            Step::Unlock(index) if !own_locks.is_empty() => {
                Sync::Unlock(held.remove(own_locks[index % own_locks.len()]).1.address)
            }
            Step::Release(index) => Sync::Release(get_link(index)),
            Step::Acquire(index) => Sync::Acquire(get_link(index)),
            Step::Spawn => {
                newest.0 += 1;
                live.push(newest);
                Sync::Spawn(newest)
            }
            Step::Join(index) if !exited.is_empty() => Sync::Join(exited.remove(index % exited.len())),
            Step::Detach(index) if !exited.is_empty() => Sync::Detach(exited.remove(index % exited.len())),
            Step::Allocate(index) => {
                is_allocated[index as usize] = true;
                let range = get_address(index * BLOCK_SIZE)..get_address((index + 1) * BLOCK_SIZE);
                Sync::Allocate(Block { range, owner: Owner::User })
            }
            Step::Free(index) if std::mem::take(&mut is_allocated[index as usize]) => Sync::Free(
                get_address(index * BLOCK_SIZE),
                get_access_kind(Operation::Write, choose_site(3)).site,
            ),
            Step::Exit | Step::Unlock(_) | Step::Join(_) | Step::Detach(_) | Step::Free(_) => continue,
        };
        events.push(Event::Sync(sync));
    }
    events
}
