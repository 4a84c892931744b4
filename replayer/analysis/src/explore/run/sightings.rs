//! What an execution comes across that may be a finding.

use std::hash::BuildHasher;
use std::ops::Range;

use racewit_detector::{Block, Owner};
use racewit_format::{Addr, Outcome, ThreadId};
use racewit_machine::{Access, overlap};
use racewit_replay::observe::{Action, Author, Site};
use racewit_replay::trace_files::unwind;
use racewit_search::{Actor, Clock, Rivalry, SiteId};
use racewit_symbols::{Origin, Stack};
use racewit_witness::witness::PANICKED;

use super::Run;
use super::thread::{Status, Thread};
use crate::explore::Ending;
use crate::explore::functions::Function;
use crate::explore::places::{Deed, Spot};

/// Tells one sighting from another, across executions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Race([SiteId; 2]),
    Freed(SiteId),
    Crash(Addr),
    Deadlock(u64),
    Panic(u64),
}

pub struct Sighting {
    pub key: Key,
    /// The steps that it needs, and the number that came before it.
    pub past: Clock,
    pub steps: usize,
    /// For a race: how the threads stood.
    pub meeting: Option<Scene>,
    /// The threads have not met, but nothing kept their accesses apart.
    pub foreseen: Option<Rivalry>,
}

impl Sighting {
    pub fn racers(&self) -> impl Iterator<Item = Actor> {
        self.meeting.iter().flat_map(Scene::stands).map(|stand| stand.actor)
    }
}

/// A thread that stands at an access.
#[derive(Clone)]
pub struct Stand {
    pub actor: Actor,
    pub thread: ThreadId,
    pub site: Site,
    pub access: Access,
    /// Unknown in a race that is only foreseen.
    pub stack: Option<Stack>,
}

#[derive(Clone)]
pub enum Scene {
    Race { stands: [Stand; 2], bytes: Range<Addr>, block: Option<Block> },
    Freed { stand: Stand, block: Range<Addr> },
    Crash,
    Deadlock,
    Panic,
}

impl Key {
    fn race(one: SiteId, other: SiteId) -> Key {
        Key::Race([one.min(other), one.max(other)])
    }
}

impl Scene {
    fn stands(&self) -> &[Stand] {
        match self {
            Scene::Race { stands, .. } => stands,
            Scene::Freed { stand, .. } => std::slice::from_ref(stand),
            Scene::Crash | Scene::Deadlock | Scene::Panic => &[],
        }
    }
}

impl Run<'_, '_> {
    pub(super) fn everything(&self) -> Clock {
        self.known.history.order.past(self.known.threads.iter().filter_map(|thread| thread.last_step))
    }

    fn is_wanted(&self, key: Key) -> bool {
        // A failure that needs a timeout that the recording never had may be impossible.
        let possible = matches!(key, Key::Race(_)) || !self.executor.has_assumed_timeout();
        possible
            && match self.goal {
                Some(goal) => goal.key == key && self.crash.is_none(),
                None => {
                    self.cut.wants_findings
                        && !self.known.settled.contains(&key)
                        && self.report.sightings.iter().all(|sighting| sighting.key != key)
                }
            }
    }

    pub(super) fn sight(&mut self, key: Key, past: Clock, scene: impl FnOnce(&mut Self) -> Option<Scene>) {
        if !self.is_wanted(key) {
            return;
        }
        let Some(scene) = scene(self) else { return };
        if self.goal.is_none() {
            let (steps, meeting) =
                (self.known.history.order.steps.len(), matches!(key, Key::Race(_)).then_some(scene));
            return self.report.sightings.push(Sighting { key, past, steps, meeting, foreseen: None });
        }
        for stand in scene.stands() {
            self.executor.mark_thread(&self.replay.guest, stand.thread);
        }
        (self.report.scene, self.ending) = (Some(scene), Some(Ending::Cut));
    }

    /// Takes the accesses that were no ops and that nothing ordered for races. So one execution shows
    /// them all, and the search need not bring about each meeting by itself.
    pub(super) fn foresee(&mut self) {
        for rivalry in std::mem::take(&mut self.known.history.lessons.rivalries) {
            let Rivalry { rivals, touch, ref past } = rivalry;
            let (key, bytes) = (Key::race(rivals[0].site, rivals[1].site), touch.start..touch.end());
            let stands = rivals.map(|rival| {
                let access = Access { range: bytes.clone(), reads: !rival.writes, writes: rival.writes };
                self.stand_at(rival.actor, rival.site, self.known.places.synchronises(rival.site), access)
            });
            if let ([Some(first), Some(second)], true) = (stands, self.is_wanted(key)) {
                let block = self.heap.holding(bytes.start).cloned();
                let meeting = Some(Scene::Race { stands: [first, second], bytes, block });
                let (past, steps) = (past.clone(), self.known.history.order.steps.len());
                self.report.sightings.push(Sighting { key, past, steps, meeting, foreseen: Some(rivalry) });
            }
        }
    }

    /// The foreseen race that is the goal, if the thread may now be making its access at this site.
    pub(super) fn awaited(&self, actor: Actor, site: SiteId) -> Option<&Rivalry> {
        let rivalry = self.goal?.foreseen.as_ref()?;
        let here = (actor, site, self.known.history.steps_made(actor));
        rivalry.rivals.iter().any(|rival| (rival.actor, rival.site, rival.after) == here).then_some(rivalry)
    }

    /// The thread stands at its op.
    fn stand(&self, actor: Actor, access: Access) -> Option<Stand> {
        let thread = &self.known.threads[actor.index()];
        let stand = self.stand_at(actor, thread.op.site, thread.atomic, access)?;
        Some(Stand { stack: Some(unwind(&self.replay.space, &self.replay.guest, thread.id)), ..stand })
    }

    fn stand_at(&self, actor: Actor, site: SiteId, atomic: bool, access: Access) -> Option<Stand> {
        let Thread { id: thread, caller, .. } = self.known.threads[actor.index()];
        let Spot { pc, deed, .. } = self.known.places.spot(site);
        let (action, author, caller) = match (deed, self.known.places.function(pc)) {
            (
                Deed::Call(back),
                Some(Function::Sync(hook, _) | Function::Memory(hook) | Function::Allocator(hook)),
            ) => match self.replay.space.origin(back - 1) {
                Origin::User => (Action::Hook(hook), Author::Called, Some(back - 1)),
                origin => (Action::Hook(hook), origin.into(), Some(caller)),
            },
            (Deed::Instruction, _) => {
                (Action::Instruction { locked: atomic }, self.replay.space.origin(pc).into(), None)
            }
            _ => return None,
        };
        Some(Stand {
            actor,
            thread,
            site: Site { pc, action, writes: access.writes, author, caller },
            access,
            stack: None,
        })
    }

    /// Compares the op at which a thread has just arrived with those at which the others stand.
    pub(super) fn look_for_race(&mut self, actor: Actor) {
        let stands = |thread: &Thread| {
            matches!(thread.status, Status::Ready | Status::Spinning(..)) && !thread.accesses.is_empty()
        };
        let own = &self.known.threads[actor.index()];
        let is_sought =
            |goal: &Sighting| matches!(goal.key, Key::Race(sites) if sites.contains(&own.op.site));
        if !self.has_plain_ops || !stands(own) || !self.cut.wants_findings || !self.goal.is_none_or(is_sought)
        {
            return;
        }
        for other in self.actors().filter(|other| *other != actor) {
            let [theirs, own] = [other, actor].map(|actor| &self.known.threads[actor.index()]);
            if !stands(theirs) || own.atomic && theirs.atomic || self.ending.is_some() {
                continue;
            }
            let mut pairs = theirs
                .accesses
                .iter()
                .flat_map(|first| own.accesses.iter().map(move |second| [first, second]));
            let conflict = pairs.find_map(|[first, second]| {
                let bytes = overlap(&first.range, &second.range).filter(|_| first.writes || second.writes)?;
                Some(([first.clone(), second.clone()], bytes))
            });
            let key = Key::race(own.op.site, theirs.op.site);
            let Some(([first, second], bytes)) = conflict.filter(|_| self.is_wanted(key)) else { continue };
            let mut past = self.known.history.past(actor);
            past.join(&self.known.history.past(other));
            self.sight(key, past, |run| {
                let mut threads = run.known.threads.iter().filter(|thread| thread.is_alive());
                let stack = threads.find(|thread| {
                    thread.stack.contains(&bytes.start)
                        && bytes.start >= run.replay.guest.cpu(thread.id).stack_pointer() - 128
                });
                let stack =
                    stack.map(|thread| Block { range: thread.stack.clone(), owner: Owner::Stack(thread.id) });
                let block = run.heap.holding(bytes.start).cloned().or(stack);
                Some(Scene::Race {
                    stands: [run.stand(other, first)?, run.stand(actor, second)?],
                    bytes,
                    block,
                })
            });
        }
    }

    pub(super) fn note_panic(&mut self, actor: Actor) {
        let (id, replay) = (self.known.threads[actor.index()].id, &*self.replay);
        let frames = replay.space.symbolize(&unwind(&replay.space, &replay.guest, id));
        let key = Key::Panic(
            rustc_hash::FxBuildHasher.hash_one(racewit_findings::blamed(&frames).map(|frame| frame.offset)),
        );
        if self.goal.is_some_and(|goal| goal.key == key) && !self.panics.contains(&key) {
            self.executor.mark_thread(&replay.guest, id);
        }
        self.panics.push(key);
    }

    /// A program that ends well has expected its panics. One that ends as Rust does after a panic has failed
    /// at the first that it did not expect.
    pub(super) fn blame_panic(&mut self, outcome: &Outcome) {
        if *outcome != Outcome::Exited(PANICKED) {
            self.known
                .expected_panics
                .extend(self.panics.drain(..).filter(|_| *outcome == Outcome::Exited(0)));
        } else if let Some(&key) = self.panics.iter().find(|key| !self.known.expected_panics.contains(key)) {
            self.sight(key, self.everything(), |_| Some(Scene::Panic));
        }
    }

    /// The thread is about to make its op.
    pub(super) fn look_for_freed(&mut self, actor: Actor) {
        let thread = &self.known.threads[actor.index()];
        let freed = thread
            .accesses
            .iter()
            .find_map(|access| Some((access.clone(), self.heap.freed_at(&access.range)?)));
        if let Some((access, block)) = freed {
            self.sight(Key::Freed(thread.op.site), self.everything(), |run| {
                Some(Scene::Freed { stand: run.stand(actor, access)?, block })
            });
        }
    }
}
