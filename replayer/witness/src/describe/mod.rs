//! Replays a witness, checks that it shows what it claims, and says what that is.

mod chronicle;
mod failure;
mod final_state;
mod lock_words;
mod race;
mod result;
mod stuck;
mod timeline;
mod turns;
mod words;

use std::collections::BTreeMap;
use std::rc::Rc;

use racewit_detector::{Block, Sync};
use racewit_findings::{Access, Excerpt, Finding, Frame, ThreadStart, blamed};
use racewit_format::{Addr, ThreadId};
use racewit_symbols::{Registers, Stack};
use rustc_hash::FxHashMap;

pub use stuck::lock_cycle;
pub use timeline::Precedent;
pub use words::{
    global_location, link_in_words, lock_name, place, recorded_order, signal_name, spell_signal,
};

use crate::finding_id;
use crate::witness::Claim;
use chronicle::Chronicle;
use lock_words::LockWords;
use racewit_replay::Error;
use racewit_replay::observe::{Hook, Observer};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::{Library, View, unwind};

/// The lines of source on each side of an access's own.
const CONTEXT: u32 = 3;

type Allocation = (Block, ThreadId, Stack);

/// A replay with what a report wants to know of its past.
pub struct Scene<'l> {
    replay: Replay<'l>,
    observer: Observer<Vec<Sync>>,
    /// Who started each living thread, and where.
    origins: FxHashMap<ThreadId, (ThreadId, Stack)>,
    /// The stacks of the threads that are in `pthread_create`. glibc's `clone` cannot be unwound.
    creating: FxHashMap<ThreadId, Stack>,
    /// For the subject of each claim that is to be described, the last allocation that held it.
    allocations: BTreeMap<Addr, Option<Rc<Allocation>>>,
    /// That of the claim at hand.
    subject: Option<Addr>,
    chronicle: Chronicle,
    /// Present only in a scene that looks for a cycle of waits.
    lock_words: Option<LockWords>,
    weak_memory: bool,
}

/// `output` is told of every step, to show what the program wrote.
pub fn describe(
    library: &Library,
    claim: &Claim,
    mut output: impl FnMut(&Replay<'_>, &Step),
) -> Result<Finding, Error> {
    let replay = Replay::new(library, library.trace().streams()[0].id)?;
    Scene::new(replay, [claim]).describe(claim, &mut output)
}

/// The stack of a thread that stands after a call, whose line is that of the byte before.
fn unwind_call(replay: &Replay<'_>, thread: ThreadId) -> Stack {
    let cpu = replay.guest.cpu(thread);
    let registers = Registers { general: cpu.general, pc: cpu.pc - 1, fs_base: cpu.fs_base };
    replay.space.unwind(&registers, &View(&replay.guest, None))
}

fn excerpt(library: &Library, frame: &Frame) -> Option<Excerpt> {
    let (outline, line) = (library.outline(frame.file.as_ref()?.as_ref())?, frame.line?);
    let first_line = line.saturating_sub(CONTEXT).max(1);
    let lines: Vec<String> =
        (first_line..=line.saturating_add(CONTEXT)).map_while(|line| outline.line_text(line)).collect();
    (lines.len() as u32 > line - first_line).then_some(Excerpt { first_line, lines })
}

impl<'l> Scene<'l> {
    /// `replay` has not begun.
    pub fn new<'c>(mut replay: Replay<'l>, claims: impl IntoIterator<Item = &'c Claim>) -> Scene<'l> {
        Scene {
            observer: Observer::new(&mut replay, Vec::new()),
            replay,
            origins: FxHashMap::default(),
            creating: FxHashMap::default(),
            allocations: claims.into_iter().filter_map(Claim::subject).map(|at| (at, None)).collect(),
            subject: None,
            chronicle: Chronicle::default(),
            lock_words: None,
            weak_memory: false,
        }
    }

    pub fn replay(&mut self) -> &mut Replay<'l> {
        &mut self.replay
    }

    /// Replays the recording until so many events have taken effect, for a claim that is steered later.
    pub fn advance_to(
        &mut self,
        done: u64,
        output: &mut impl FnMut(&Replay<'_>, &Step),
    ) -> Result<(), Error> {
        self.replay.steer_from(u64::MAX - 1);
        while self.replay.done() < done || !self.replay.guest.notices.is_empty() {
            if let Step::Ended = self.step(output)? {
                break;
            }
        }
        Ok(())
    }

    /// Lets `go` replay on, and then undoes that.
    pub fn aside<T>(&mut self, go: impl FnOnce(&mut Self) -> T) -> T {
        let threads = (self.observer.clone(), self.origins.clone(), self.creating.clone());
        let past = (self.allocations.clone(), self.chronicle.clone(), self.weak_memory);
        let excursion = self.replay.depart();
        let result = go(self);
        self.replay.come_back(excursion);
        (self.observer, self.origins, self.creating) = threads;
        (self.allocations, self.chronicle, self.weak_memory) = past;
        result
    }

    /// Replays on to what `claim` says, which the scene was made for.
    pub fn describe(
        &mut self,
        claim: &Claim,
        output: &mut impl FnMut(&Replay<'_>, &Step),
    ) -> Result<Finding, Error> {
        self.subject = claim.subject();
        let finding = match claim {
            Claim::Race(claim) => race::describe(self, claim, output)?,
            Claim::Result(claim) => result::describe(self, claim, output)?,
            _ => failure::describe(self, claim, output)?,
        };
        let finding =
            finding.ok_or_else(|| Error::Diverged("the witness does not show what it claims".into()))?;
        let timeline = Some(match claim {
            Claim::Race(claim) => self.timeline(
                &finding,
                &claim.precedents,
                words::synchronisation(claim.ordered_by, claim.bytes()),
            ),
            _ => self.timeline(&finding, &[], None),
        });
        Ok(Finding {
            program: self.replay.program.clone(),
            timeline,
            weak_memory: self.weak_memory,
            ..finding
        })
    }

    fn allocation(&self) -> Option<&Allocation> {
        self.allocations.get(&self.subject?)?.as_deref()
    }

    fn step(&mut self, output: &mut impl FnMut(&Replay<'_>, &Step)) -> Result<Step, Error> {
        self.observer.listener.clear();
        let step = self.replay.step()?;
        output(&self.replay, &step);
        self.observer.follow(&mut self.replay, &step);
        self.weak_memory |= matches!(step, Step::Stored(_));
        self.chronicle.follow(&self.replay, &step, &self.observer.listener);
        let Replay { guest, space, current, .. } = &self.replay;
        if let Some((Hook::Create, _)) = self.observer.open_call(*current) {
            self.creating.entry(*current).or_insert_with(|| unwind(space, guest, *current));
        } else if !self.creating.is_empty() && self.observer.open_call(*current).is_none() {
            self.creating.remove(current);
        }
        for event in &self.observer.listener {
            match event {
                // A snapshot does not say where its threads began.
                Sync::Spawn(child) if matches!(step, Step::Ran(_)) => {
                    let stack =
                        self.creating.get(current).cloned().unwrap_or_else(|| unwind(space, guest, *current));
                    self.origins.insert(*child, (*current, stack));
                }
                Sync::Exit(thread) => _ = self.origins.remove(thread),
                Sync::Allocate(block) => {
                    let mut allocation = None;
                    let new = || Rc::new((block.clone(), *current, unwind_call(&self.replay, *current)));
                    for (_, last) in self
                        .allocations
                        .range_mut(block.range.start..)
                        .take_while(|(at, _)| **at < block.range.end)
                    {
                        *last = Some(allocation.get_or_insert_with(new).clone());
                    }
                }
                _ => {}
            }
        }
        Ok(step)
    }

    fn unwind(&self, thread: ThreadId) -> Stack {
        unwind(&self.replay.space, &self.replay.guest, thread)
    }

    fn frames(&self, thread: ThreadId) -> Vec<Frame> {
        self.replay.space.symbolize(&self.unwind(thread))
    }

    /// The name of some bytes as the thread sees them. A size of 0 asks for a whole lock.
    fn name(&self, thread: ThreadId, address: Addr, size: u64) -> Option<String> {
        let block = self.allocation().map(|(block, ..)| block.range.clone());
        let variable =
            self.replay.space.variable(address, size, &self.unwind(thread), &View(&self.replay.guest, block));
        variable.map(|variable| variable.name)
    }

    /// A thread as it stands, with its operation still to be filled in.
    fn portrait(&self, thread: ThreadId) -> Access {
        let started = |(by, stack): &(ThreadId, Stack)| ThreadStart {
            by: by.0,
            stack: self.replay.space.symbolize(stack),
        };
        self.place(Access {
            thread: thread.0,
            locks: self
                .observer
                .locks(thread)
                .map(|lock| lock_name(lock, self.name(thread, lock.address, 0)))
                .collect(),
            stack: self.frames(thread),
            started: self.origins.get(&thread).map(started),
            ..Access::default()
        })
    }

    /// Fills in what follows from the stack.
    fn place(&self, access: Access) -> Access {
        let (library, stack) = (self.replay.library, &access.stack);
        let excerpt = blamed(stack).and_then(|frame| excerpt(library, frame));
        Access { site: Some(finding_id::site(library, stack)), excerpt, ..access }
    }
}
