//! The turns of a witness after it has left the recording, in words.

use racewit_detector::Sync;
use racewit_findings::list;
use racewit_format::{Addr, ThreadId};
use racewit_replay::replay::Step;

use super::Scene;
use super::words::place;

/// The most turns in a row that a report spells out.
const MOST_TOLD: usize = 8;

pub(super) struct Turn {
    pub thread: ThreadId,
    /// Where it ended: "exits", "waits in f (a.c:3)".
    end: String,
    /// The first few locks that it took.
    locks: Vec<(Addr, Option<String>)>,
}

#[derive(Default)]
pub(super) struct Turns {
    pub past: Vec<Turn>,
    locks: Vec<(Addr, Option<String>)>,
    /// A store has waited in a buffer, or a load has read an old value.
    pub weak: bool,
}

impl Turns {
    pub fn follow(&mut self, scene: &Scene<'_>, step: &Step) {
        if scene.replay.done() <= scene.replay.steered_from() {
            return;
        }
        for event in &scene.observer.listener {
            if let Sync::Lock { lock, .. } = event
                && self.locks.len() < 3
                && !self.locks.iter().any(|(address, _)| *address == lock.address)
            {
                let name = scene.name(scene.replay.current, lock.address, 0);
                // The libraries' own locks are no part of the story.
                if !scene.replay.space.is_loader(lock.address)
                    && !name.as_ref().is_some_and(|name| name.starts_with("std::"))
                {
                    self.locks.push((lock.address, name));
                }
            }
        }
        self.weak |= matches!(step, Step::Stored(_));
        if let Step::Switched(thread) = *step {
            // Naming a place costs a stack walk, so a long schedule's middle goes without.
            let end =
                if self.past.len() <= 4 * MOST_TOLD { end_of_turn(scene, thread) } else { String::new() };
            let turn = Turn { end, ..self.present(thread) };
            self.past.push(turn);
        }
    }

    /// The turn that is under way.
    pub fn present(&mut self, thread: ThreadId) -> Turn {
        Turn { thread, end: String::new(), locks: std::mem::take(&mut self.locks) }
    }

    pub fn opening(&self) -> Vec<String> {
        let weak = self.weak.then_some("Some stores reach other threads late, as the memory model allows.");
        ["The run begins as recorded."].into_iter().chain(weak).map(String::from).collect()
    }
}

impl Turn {
    pub fn taking(&self) -> String {
        let names: Vec<&String> = self.locks.iter().filter_map(|(_, name)| name.as_ref()).collect();
        if names.is_empty() { String::new() } else { format!(" takes {},", list(&names)) }
    }
}

pub(super) fn tell(turns: &[Turn]) -> Vec<String> {
    if turns.len() <= MOST_TOLD && turns.iter().all(|turn| !turn.end.is_empty()) {
        return turns
            .iter()
            .map(|turn| format!("{}{} runs on and {}.", turn.thread, turn.taking(), turn.end))
            .collect();
    }
    let mut threads: Vec<ThreadId> = turns.iter().map(|turn| turn.thread).collect();
    threads.sort();
    threads.dedup();
    vec![format!("{} run for {} turns.", list(&threads), turns.len())]
}

fn end_of_turn(scene: &Scene<'_>, thread: ThreadId) -> String {
    let process = &scene.replay.guest.process;
    match process.thread(thread) {
        None => "exits".into(),
        Some(_) if process.is_runnable(thread) => format!("is preempted {}", place(&scene.frames(thread))),
        Some(_) => format!("waits {}", place(&scene.frames(thread))),
    }
}
