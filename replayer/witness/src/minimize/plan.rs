//! Chooses the stretches of a run that a witness keeps.

use racewit_format::{Position, ThreadId};
use racewit_guest::Notice;
use racewit_replay::Error;
use racewit_replay::replay::{Replay, Step};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// How much of the run before a finding a witness holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum History {
    /// The schedule that leads to it, and enough before that to step back through.
    Recent,
    /// Only each thread's arrival.
    Least,
}

/// In transfers, of about six instructions each: a few calls' worth before a thread's access.
const LEAD_IN: u64 = 500;
/// A failed assertion takes some thousands to print its message and abort.
const LEAD_IN_TO_END: u64 = 5_000;
/// Following this many, an instruction at a time, takes some tens of milliseconds.
const LONGEST: u64 = 20_000;

/// A place between two steps of a replay. Every field only rises, `position` within a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    time: u64,
    done: u64,
    position: Position,
}

impl Place {
    fn of(replay: &Replay<'_>) -> Place {
        let now = replay.now();
        Place { time: now.time, done: replay.done(), position: now.position }
    }

    /// Replays up to it.
    pub fn approach(self, replay: &mut Replay<'_>) -> Result<(), Error> {
        // The loader's notices come first.
        while Place::of(replay) < self || !replay.guest.notices.is_empty() {
            let most = self.time.saturating_sub(replay.now().time).max(1);
            if let Step::Ended = replay.step_within(most)? {
                break;
            }
        }
        Ok(())
    }

    fn at(time: u64) -> Place {
        Place { time, ..Place::default() }
    }
}

/// A place that a witness has to reach.
#[derive(Clone, Copy, Default)]
struct Anchor {
    place: Place,
    /// No stretch reaches back over the last change of the memory map that brought contents with it.
    barrier: Place,
    /// No lead-in reaches back over the first thread's start or the end of a sleep: what came before is
    /// long ago, however few instructions lie between.
    horizon: Place,
}

#[derive(Debug)]
pub struct Stretch {
    pub from: Place,
    /// `from`, or where the proof leaves the recording if that is earlier.
    pub branches_at: Place,
    /// How many events have taken effect at its end.
    pub until: u64,
}

/// Watches one replay of a proof.
#[derive(Clone, Default)]
pub struct Planner {
    now: Anchor,
    /// Where the last event that is the recording's has taken effect, and where the first other one is about to.
    branch: Option<Place>,
    steered: Option<Anchor>,
    /// Where each thread's last turn ended.
    turns: FxHashMap<ThreadId, Anchor>,
    woken: FxHashSet<ThreadId>,
    marked: Vec<Anchor>,
}

impl Planner {
    pub fn follow(&mut self, replay: &Replay<'_>, step: &Step) {
        let (before, place) = (self.now, Place::of(replay));
        if before.place.done >= replay.steered_from() {
            self.branch.get_or_insert(before.place);
        }
        if place < before.place {
            return;
        }
        self.now.place = place;
        if self.steered.is_none() && place.done > replay.steered_from() {
            self.steered = Some(before);
        }
        match step {
            Step::Switched(thread) => _ = self.turns.insert(*thread, self.now),
            Step::TimedOut(thread) => _ = self.woken.insert(*thread),
            Step::Ran(_) if self.woken.remove(&replay.current) => self.now.horizon = before.place,
            Step::Answered(_, answer) if answer.file.is_some() => self.now.barrier = place,
            Step::Marked(thread) => {
                self.marked.extend(self.turns.get(thread).filter(|_| *thread != replay.current));
                self.marked.push(self.now);
            }
            _ => {}
        }
        for notice in &replay.notices {
            match notice {
                Notice::Spawned(ThreadId(1)) => self.now.horizon = place,
                Notice::Moved { .. } => self.now.barrier = place,
                Notice::Renewed(range)
                    if replay
                        .guest
                        .memory()
                        .regions(range.clone())
                        .any(|(_, part)| part.backing.is_some()) =>
                {
                    self.now.barrier = place;
                }
                _ => {}
            }
        }
    }

    /// In order, and ending at the last mark or, if there is none, where the replay did.
    pub fn finish(mut self, history: History) -> Vec<Stretch> {
        let (lead_in, longest) = match history {
            History::Least => (1, 0),
            History::Recent if self.marked.is_empty() => (LEAD_IN_TO_END, LONGEST),
            History::Recent => (LEAD_IN, LONGEST),
        };
        self.marked.extend(self.marked.is_empty().then_some(self.now));
        self.marked.sort_by_key(|anchor| std::cmp::Reverse(anchor.place));
        let mut stretches: Vec<(Stretch, Anchor)> = Vec::new();
        let reaches = |last: &Anchor, anchor: &Anchor| {
            anchor.place >= last.barrier && last.place.time - anchor.place.time <= longest
        };
        for anchor in self.marked {
            let from = Place::at(anchor.place.time.saturating_sub(lead_in));
            let from = from.max(anchor.barrier).max(anchor.horizon);
            match stretches.last_mut() {
                Some((stretch, last)) if reaches(last, &anchor) || stretch.from <= anchor.place => {
                    stretch.from = stretch.from.min(from.max(last.barrier));
                }
                _ => stretches.push((Stretch { from, branches_at: from, until: anchor.place.done }, anchor)),
            }
        }
        if let (Some((first, last)), Some(steered)) = (stretches.last_mut(), self.steered)
            && steered.place <= last.place
            && reaches(last, &steered)
        {
            first.from = first.from.min(steered.place);
        }
        let branching = |(stretch, _): (Stretch, Anchor)| Stretch {
            branches_at: self.branch.map_or(stretch.from, |branch| branch.min(stretch.from)),
            ..stretch
        };
        stretches.into_iter().rev().map(branching).collect()
    }
}
