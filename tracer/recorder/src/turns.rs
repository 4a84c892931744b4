//! Whose turn it is, for how long, and whose timed wait runs out next.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use racewit_format::ThreadId;
use racewit_guest::{Process, Timeout};
use rustc_hash::FxHashMap;

/// Turns are up to 2^19 transfers, or about a millisecond: long enough that switching and its
/// cache misses cost little, and short enough for a server to answer promptly.
const LONGEST_TURN: u32 = 19;
/// Turns begin this short, so that a brief program's threads still interleave as on many cores.
const FIRST_TURNS: u32 = 7;

/// A thread that spins on a core of its own reacts within a few transfers, as when it steals a task.
/// So the turn after a spin is this short, and the next few are as short as the first, until so many
/// have been that it would cost time.
const PROMPT_TURN: u64 = 4;
const PROMPT_TURNS_PER_SPIN: u32 = 8;
const MOST_PROMPT_TURNS: u32 = 1 << 15;

pub struct Turns {
    random: fastrand::Rng,
    /// Turns that ran to their end.
    used_up: u64,
    /// The prompt turns that are due, and those that have been taken.
    prompt_due: u32,
    prompt_taken: u32,
    /// What is left of the current thread's turn.
    pub budget: u64,
    deadlines: BTreeSet<(Instant, ThreadId)>,
    /// Each thread's last timed wait: when it ends, and its serial number.
    waits: FxHashMap<ThreadId, (Instant, u64)>,
}

impl Turns {
    pub fn new(random: fastrand::Rng) -> Turns {
        Turns {
            random,
            used_up: 0,
            prompt_due: 0,
            prompt_taken: 0,
            budget: 0,
            deadlines: BTreeSet::new(),
            waits: FxHashMap::default(),
        }
    }

    /// Starts the turn of a random runnable thread, other than `current` if possible, and never of `delayed`.
    pub fn next(
        &mut self,
        process: &Process,
        current: ThreadId,
        delayed: Option<ThreadId>,
    ) -> Option<ThreadId> {
        let mut runnable = Cow::from(process.runnable());
        if let Some(delayed) = delayed {
            runnable.to_mut().retain(|thread| *thread != delayed);
        }
        let index = self.random.usize(..runnable.len().max(1));
        let thread = *runnable.get(index)?;
        let thread = if thread == current { runnable[(index + 1) % runnable.len()] } else { thread };
        if self.prompt_due > 0 && self.prompt_taken < MOST_PROMPT_TURNS && runnable.len() > 1 {
            let longest = match self.prompt_due {
                PROMPT_TURNS_PER_SPIN => PROMPT_TURN,
                _ => 1 << (FIRST_TURNS - self.random.u32(..4)),
            };
            (self.prompt_due, self.prompt_taken) = (self.prompt_due - 1, self.prompt_taken + 1);
            self.budget = self.random.u64(1..=longest);
            return Some(thread);
        }
        self.used_up += u64::from(self.budget == 0 && runnable.len() > 1);
        let longest = if process.threads().len() == 1 {
            LONGEST_TURN
        } else {
            FIRST_TURNS + (self.used_up / 16 + 1).ilog2()
        };
        let scale = longest.min(LONGEST_TURN) - self.random.u32(..4);
        self.budget = self.random.u64(1..=1 << scale);
        Some(thread)
    }

    /// Notes that the current thread gives way because it spins.
    pub fn spun(&mut self) {
        self.prompt_due = PROMPT_TURNS_PER_SPIN;
    }

    /// Cuts the current turn short, now that another thread can run.
    pub fn shorten(&mut self) {
        let longest = (FIRST_TURNS + (self.used_up / 16 + 1).ilog2()).min(LONGEST_TURN);
        self.budget = self.budget.min(self.random.u64(1..=1 << longest));
    }

    /// Notes the deadline of the thread's wait, if it is in a timed one.
    pub fn track(&mut self, process: &Process, thread: ThreadId) {
        let Some((wait, timeout)) = process.wait(thread).and_then(|wait| Some((wait, wait.timeout?))) else {
            return;
        };
        // Far enough to stand for never, and near enough for the clock's arithmetic.
        let deadline = Instant::now() + remaining(timeout).min(Duration::from_secs(1 << 32));
        self.forget(thread);
        self.waits.insert(thread, (deadline, wait.serial));
        self.deadlines.insert((deadline, thread));
    }

    pub fn forget(&mut self, thread: ThreadId) {
        if let Some((deadline, _)) = self.waits.remove(&thread) {
            self.deadlines.remove(&(deadline, thread));
        }
    }

    /// The timed wait that ends first, and how long that is from now.
    pub fn first_deadline(&mut self, process: &Process) -> Option<(ThreadId, Duration)> {
        loop {
            let &(deadline, thread) = self.deadlines.first()?;
            if process.wait(thread).is_some_and(|wait| wait.serial == self.waits[&thread].1) {
                return Some((thread, deadline.saturating_duration_since(Instant::now())));
            }
            self.forget(thread);
        }
    }

    /// What was left of the thread's last timed wait.
    pub fn left_for(&self, thread: ThreadId) -> Option<Duration> {
        self.waits.get(&thread).map(|(deadline, _)| deadline.saturating_duration_since(Instant::now()))
    }
}

fn remaining(timeout: Timeout) -> Duration {
    let now = timeout.absolute.then(|| clock_gettime(ClockId::from_raw(timeout.clock)).ok()).flatten();
    timeout.time.saturating_sub(now.map_or(Duration::ZERO, Duration::from))
}
