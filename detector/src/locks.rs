//! The locks that a thread holds, and numbers for sets of them.

use racewit_format::Addr;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Lock, Moment};

/// In the order taken. A recursive lock appears once for each time.
#[derive(Clone, Debug, Default)]
pub struct HeldLocks(SmallVec<[(Lock, Moment); 2]>);

impl HeldLocks {
    #[inline]
    pub fn add(&mut self, lock: Lock, asked: Moment) {
        self.0.push((lock, asked));
    }

    #[inline]
    pub fn remove(&mut self, address: Addr) -> Option<Lock> {
        if self.0.last().is_some_and(|(lock, _)| lock.address == address) {
            return self.0.pop().map(|(lock, _)| lock);
        }
        let index = self.0.iter().rposition(|(lock, _)| lock.address == address)?;
        Some(self.0.remove(index).0)
    }

    pub fn iter(&self) -> impl Iterator<Item = Lock> {
        self.0.iter().map(|(lock, _)| *lock)
    }

    /// When the thread asked for the outermost lock.
    pub fn since(&self) -> Option<Moment> {
        self.0.first().map(|(_, asked)| *asked)
    }
}

/// An index, above a bit that is set if the lockset has more than one lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LocksetId(u32);

impl LocksetId {
    #[inline(always)]
    fn has_several_locks(self) -> bool {
        self.0 % 2 == 1
    }
}

pub type Lockset = SmallVec<[Lock; 2]>;

pub struct Locksets {
    sets: Vec<Lockset>,
    numbers: FxHashMap<Lockset, LocksetId>,
}

impl Default for Locksets {
    fn default() -> Locksets {
        Locksets { sets: vec![Lockset::new()], numbers: FxHashMap::default() }
    }
}

impl Locksets {
    pub const EMPTY: LocksetId = LocksetId(0);

    pub fn intern(&mut self, locks: impl Iterator<Item = Lock>) -> LocksetId {
        let mut set: Lockset = locks.collect();
        if set.is_empty() {
            return Self::EMPTY;
        }
        set.sort_unstable();
        set.dedup();
        *self.numbers.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            LocksetId((self.sets.len() as u32 - 1) * 2 + u32::from(set.len() > 1))
        })
    }

    #[inline]
    pub fn get(&self, id: LocksetId) -> &Lockset {
        &self.sets[id.0 as usize / 2]
    }

    /// Whether holding the one set keeps out a thread that holds the other.
    #[inline]
    pub fn exclude(&self, a: LocksetId, b: LocksetId) -> bool {
        let excludes = |x: &Lock, y: &Lock| x.address == y.address && !(x.shared && y.shared);
        a != Self::EMPTY
            && b != Self::EMPTY
            && self.get(a).iter().any(|x| self.get(b).iter().any(|y| excludes(x, y)))
    }

    #[inline(always)]
    pub fn is_subset(&self, a: LocksetId, b: LocksetId) -> bool {
        a == Self::EMPTY
            || a == b
            || b.has_several_locks() && self.get(a).iter().all(|lock| self.get(b).contains(lock))
    }
}
