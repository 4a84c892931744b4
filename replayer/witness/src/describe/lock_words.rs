//! Finds the holders of Rust's locks from the changes that atomic instructions make to the lock words.
//!
//! In an unoptimised build a lock is taken by a general atomic function, which the observer cannot tell
//! from any other use. A word is known to be a lock only once a thread waits for it, so every 32-bit word is
//! tracked while it is not zero. Guards cannot be sent, so the thread that takes a lock also releases it.

use racewit_format::{Addr, ThreadId};
use racewit_guest::Stop;
use racewit_replay::replay::{Replay, Step};
use rustc_hash::FxHashMap;

/// The bits of a `RwLock`'s state that count readers. A writer sets all of them, and the other two mark waiters.
const HOLDER_MASK: u32 = (1 << 30) - 1;

#[derive(Default)]
pub(super) struct LockWords {
    words: FxHashMap<Addr, WordHistory>,
    /// The thread that is stopped before an atomic instruction, its word, and the word's masked value.
    pending: Option<(ThreadId, Addr, u32)>,
}

/// The changes to a word since it was last zero.
struct WordHistory {
    first_writer: ThreadId,
    net_changes: FxHashMap<ThreadId, i64>,
}

impl LockWords {
    /// Follows a step of a replay that stops before every atomic instruction.
    pub fn follow_step(&mut self, replay: &mut Replay<'_>, step: &Step) {
        let Step::Ran(stop) = step else { return };
        let read_word = |replay: &Replay<'_>, address| {
            Some(replay.guest.memory().get::<u32>(address).ok()? & HOLDER_MASK)
        };
        if let Some((thread, address, old_value)) = self.pending.take() {
            self.record_change(thread, address, old_value, read_word(replay, address).unwrap_or(0));
        }
        if *stop == Stop::Probe
            && let effects = replay.guest.machine.effects()
            && let (true, [access]) = (effects.synchronises, &effects.accesses[..])
            && access.range.end - access.range.start == 4
        {
            let address = access.range.start;
            self.pending = read_word(replay, address).map(|value| (replay.current, address, value));
        }
    }

    fn record_change(&mut self, thread: ThreadId, address: Addr, old_value: u32, new_value: u32) {
        if new_value == 0 {
            self.words.remove(&address);
            return;
        }
        if old_value == 0 {
            self.words
                .insert(address, WordHistory { first_writer: thread, net_changes: FxHashMap::default() });
        }
        if let Some(history) = self.words.get_mut(&address) {
            *history.net_changes.entry(thread).or_default() += i64::from(new_value) - i64::from(old_value);
        }
    }

    /// Returns whether `thread` holds the `Mutex`, or unless `is_mutex` the `RwLock`, at `address`.
    pub fn is_holder(&self, thread: ThreadId, address: Addr, is_mutex: bool) -> bool {
        self.words.get(&address).is_some_and(|history| match is_mutex {
            true => history.first_writer == thread,
            false => history.net_changes.get(&thread).is_some_and(|change| *change > 0),
        })
    }
}
