//! The state in which the recording of a process ends: where its threads are, and whom they wait for.

use racewit_findings::{Frame, list};
use racewit_format::{Addr, StreamId, ThreadId};
use racewit_guest::{Reason, State};
use racewit_replay::Error;
use racewit_replay::deadlock::cycles;
use racewit_replay::observe::Hook;
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::Library;

use super::lock_words::LockWords;
use super::words::place;
use super::{Scene, stuck};

/// The frames of the user's code that are shown for each thread.
const MAX_SHOWN_FRAMES: usize = 4;
/// More threads with one description are counted, not listed.
const MAX_LISTED_THREADS: usize = 4;

impl<'l> Scene<'l> {
    /// Replays every event that the trace has of `stream`.
    pub fn replay_to_end(library: &'l Library, stream: StreamId) -> Result<Scene<'l>, Error> {
        let mut scene = Scene::new(Replay::new(library, stream)?, []);
        let mut lock_words = LockWords::default();
        loop {
            match scene.step(&mut |_, _| {})? {
                Step::Ended => break,
                step => lock_words.follow_step(&mut scene.replay, &step),
            }
        }
        // A witness is described without `lock_words`, and can then show only that every thread waits.
        let process = &scene.replay.guest.process;
        if process.threads().all(|(id, _)| process.is_in_untimed_futex_wait(id)) {
            scene.lock_words = Some(lock_words);
        }
        if scene.replay.in_ancestor() {
            return Err(racewit_format::Error::Damaged("it ends before the fork of a process".into()).into());
        }
        Ok(scene)
    }

    /// Returns the threads on a cycle of untimed waits for locks and joins.
    pub fn find_wait_cycle(&self) -> Vec<ThreadId> {
        let process = &self.replay.guest.process;
        let waiters = process.threads().map(|(id, _)| id).filter(|id| process.is_in_untimed_futex_wait(*id));
        cycles(waiters.map(|waiter| (waiter, self.find_awaited_threads(waiter))).collect())
    }

    /// Returns the threads that must all continue before the wait of `waiter` can end.
    fn find_awaited_threads(&self, waiter: ThreadId) -> Vec<ThreadId> {
        if let Some((Hook::Join, [handle, _])) = self.observer.open_call(waiter) {
            return Vec::from_iter(self.observer.thread_of_handle(handle));
        }
        let Some((address, is_reader)) = self.get_awaited_lock(waiter) else { return Vec::new() };
        let process = &self.replay.guest.process;
        let is_rust_lock = matches!(self.observer.open_call(waiter), Some((Hook::RustLock { .. }, _)));
        // The writer of a `RwLock` waits on the lock's second word.
        let waits_on_first_word = matches!(process.wait(waiter).map(|wait| wait.reason), Some(Reason::Futex { address: word, .. }) if word == address);
        let lock_words = self.lock_words.as_ref().filter(|_| is_rust_lock);
        let blocks_waiter = |other: &ThreadId| {
            let mut locks = self.observer.locks(*other);
            // A reader waits for a waiting writer too, or the lock would have admitted it.
            locks.any(|lock| lock.address == address && !(lock.shared && is_reader))
                || lock_words
                    .is_some_and(|words| words.is_holder(*other, address, waits_on_first_word && !is_reader))
                || is_reader && self.get_awaited_lock(*other) == Some((address, false))
        };
        process.threads().map(|(id, _)| id).filter(blocks_waiter).collect()
    }

    /// Returns the lock that `thread` waits for, and whether it is to read.
    fn get_awaited_lock(&self, thread: ThreadId) -> Option<(Addr, bool)> {
        match (self.observer.open_call(thread)?, self.replay.guest.process.wait(thread)?.reason) {
            ((Hook::Lock { shared } | Hook::RustLock { shared, .. }, [lock, _]), _) => {
                Some((Addr(lock), shared))
            }
            // A thread that was signalled takes its mutex again within the wait for the condition.
            ((Hook::Wait, [_, mutex]), Reason::Futex { address, .. } | Reason::Lock { address })
                if address.0 == mutex =>
            {
                Some((address, false))
            }
            _ => None,
        }
    }

    /// Returns one sentence for each group of threads that do the same at the same source lines.
    pub fn describe_threads(&self) -> Vec<String> {
        let mut groups: Vec<(String, Vec<ThreadId>)> = Vec::new();
        for (id, thread) in self.replay.guest.process.threads() {
            let activity = match &thread.state {
                State::Runnable => "running".into(),
                State::Calling(call) => format!("in {call}"),
                State::Waiting(wait) => match wait.reason {
                    Reason::Sleep { .. } => "sleeping".into(),
                    Reason::Signals { .. } => "waiting for a signal".into(),
                    _ if wait.timeout.is_some() => {
                        format!("in a timed wait for {}", stuck::awaited(self, id))
                    }
                    _ => format!("waiting for {}", stuck::awaited(self, id)),
                },
            };
            let description = format!("{activity}, {}", describe_stack(&self.frames(id)));
            match groups.iter_mut().find(|(other, _)| *other == description) {
                Some((_, threads)) => threads.push(id),
                None => groups.push((description, vec![id])),
            }
        }
        let describe_group = |(description, threads): (String, Vec<ThreadId>)| {
            let subject = match &threads[..] {
                [thread] => format!("{thread} was"),
                few if few.len() <= MAX_LISTED_THREADS => format!("{} were", list(few)),
                many => format!("{} and {} other threads were", many[0], many.len() - 1),
            };
            format!("the rest of {}: at the timeout {subject} {description}", self.replay.program)
        };
        groups.into_iter().map(describe_group).collect()
    }
}

fn describe_stack(stack: &[Frame]) -> String {
    let user_frames = stack.chunks(1).filter(|frame| !frame[0].system).take(MAX_SHOWN_FRAMES);
    let locations: Vec<String> = user_frames.map(place).collect();
    if locations.is_empty() { place(stack) } else { locations.join(", called ") }
}
