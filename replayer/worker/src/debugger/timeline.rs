//! A replay that can be put at any moment, by replaying from an earlier one.

use std::ops::Range;

use racewit_detector::Moment;
use racewit_format::{Addr, StreamId};
use racewit_guest::{Notice, Stop};
use racewit_machine::{Access, Probe};
use racewit_replay::Error;
use racewit_replay::replay::{Bookmark, Replay, Step};
use racewit_replay::trace_files::Library;
use rangemap::RangeSet;

use super::protocol::Order;

/// In transfers. A bookmark this far back costs a millisecond to come forward from.
const NEAR: u64 = 200_000;

/// Where a replay stops, besides its calls and switches.
#[derive(Clone, Copy)]
pub enum Stops<'o> {
    Nowhere,
    /// At the order's breakpoints, and at the accesses that may touch its watchpoints.
    For(&'o Order),
    Everywhere,
}

pub struct Timeline<'l> {
    library: &'l Library,
    stream: StreamId,
    /// Absent only while it is replaced, since there can be one machine.
    replay: Option<Replay<'l>>,
    bookmark: Option<(Bookmark<'l>, RangeSet<Addr>)>,
    breakpoints: Vec<Addr>,
    /// The memory that a witness does not hold and that has not been written since.
    pub withheld: RangeSet<Addr>,
    /// What the instruction at this moment is about to write.
    writing: Option<(Moment, Vec<Range<Addr>>)>,
    /// What the model has read and written in the last step.
    pub notes: Vec<Access>,
}

impl<'l> Timeline<'l> {
    pub fn new(library: &'l Library, stream: StreamId) -> Result<Timeline<'l>, Error> {
        let (breakpoints, withheld, notes) = Default::default();
        let mut timeline = Timeline {
            library,
            stream,
            replay: None,
            bookmark: None,
            breakpoints,
            withheld,
            writing: None,
            notes,
        };
        timeline.restart()?;
        Ok(timeline)
    }

    pub fn replay(&self) -> &Replay<'l> {
        self.replay.as_ref().expect("a failure to restart ends the job")
    }

    pub fn replay_mut(&mut self) -> &mut Replay<'l> {
        self.replay.as_mut().expect("a failure to restart ends the job")
    }

    pub fn now(&self) -> Moment {
        self.replay().now()
    }

    fn restart(&mut self) -> Result<(), Error> {
        (self.replay, self.bookmark, self.writing) = (None, None, None);
        self.breakpoints.clear();
        let mut replay = Replay::new(self.library, self.stream)?;
        replay.forget_world();
        replay.guest.machine.memory.keep_notes(true);
        self.replay = Some(replay);
        // The loader's notices.
        self.step(1).map(drop)
    }

    /// Also makes the next instruction stop, if it is one of those.
    pub fn stop(&mut self, stops: Stops<'_>) {
        let (everywhere, breakpoints) = match stops {
            // Only so is it known which bytes have been written.
            _ if !self.withheld.is_empty() => (Some(Probe::Always), &[][..]),
            Stops::Nowhere => (None, &[][..]),
            Stops::For(order) if order.step.is_none() => {
                ((!order.watchpoints.is_empty()).then_some(Probe::Watching), &order.breakpoints[..])
            }
            _ => (Some(Probe::Always), &[][..]),
        };
        let old = std::mem::replace(&mut self.breakpoints, breakpoints.to_vec());
        let replay = self.replay_mut();
        let machine = &mut replay.guest.machine;
        machine.probe_everywhere(everywhere);
        old.iter().filter(|pc| !breakpoints.contains(pc)).for_each(|pc| machine.set_probe(*pc, None));
        breakpoints.iter().for_each(|pc| machine.set_probe(*pc, Some(Probe::Always)));
        if let Stops::For(order) = stops {
            let ranges = order.watchpoints.iter().map(|watchpoint| watchpoint.range.clone());
            let hull = ranges.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
            machine.watch(hull.unwrap_or_default());
        }
        machine.cpu_mut().forget_probe();
    }

    pub fn step(&mut self, most: u64) -> Result<Step, Error> {
        let replay = self.replay.as_mut().expect("a failure to restart ends the job");
        replay.guest.memory().take_notes();
        let step = replay.step_within(most)?;
        self.notes = replay.guest.memory().take_notes();
        if let Some(withheld) = replay.withheld.take() {
            self.withheld = withheld.into_iter().filter(|range| !range.is_empty()).collect();
            self.writing = None;
        } else if !self.withheld.is_empty() {
            let now = replay.now();
            let stored =
                self.writing.take_if(|(at, _)| *at != now).into_iter().flat_map(|(_, ranges)| ranges);
            let noted = self.notes.iter().filter(|note| note.writes).map(|note| note.range.clone());
            let renewed = replay.notices.iter().filter_map(|notice| match notice {
                Notice::Renewed(range) => Some(range.clone()),
                _ => None,
            });
            for range in stored.chain(noted).chain(renewed).filter(|range| !range.is_empty()) {
                self.withheld.remove(range);
            }
            if let Step::Ran(Stop::Probe) = step {
                let stores = replay.guest.machine.uses().accesses.into_iter().filter(|access| access.writes);
                self.writing = Some((now, stores.map(|access| access.range).collect()));
            }
        }
        Ok(step)
    }

    /// Goes to the first moment of this time, forwards or back.
    pub fn seek(&mut self, time: u64) -> Result<(), Error> {
        if self.now().time >= time {
            match self.bookmark.take().filter(|(bookmark, _)| bookmark.moment.time < time) {
                Some(bookmark) => self.go_back(bookmark),
                None => self.restart()?,
            }
        }
        self.stop(Stops::Nowhere);
        if self.bookmark.as_ref().is_none_or(|(bookmark, _)| time - bookmark.moment.time > 8 * NEAR) {
            self.bookmark = None;
            self.replay_mut().guest.machine.memory.commit();
            self.run_until(time.saturating_sub(NEAR))?;
            // An excerpt that follows would replace all that a bookmark saves.
            if self.withheld.is_empty() {
                self.bookmark();
            }
        }
        self.run_until(time)
    }

    fn run_until(&mut self, time: u64) -> Result<(), Error> {
        while self.now().time < time && !matches!(self.step(time - self.now().time)?, Step::Ended) {}
        Ok(())
    }

    /// Goes back to the instruction or mark at `moment`, or else to the first one after it.
    pub fn go_to(&mut self, moment: Moment) -> Result<(), Error> {
        self.seek(moment.time)?;
        self.stop(Stops::Everywhere);
        loop {
            match self.step(1)? {
                Step::Ended => return Ok(()),
                Step::Ran(Stop::Probe) | Step::Marked(_) if self.now() >= moment => return Ok(()),
                _ => {}
            }
        }
    }

    pub fn bookmark(&mut self) {
        self.bookmark = Some((self.replay_mut().bookmark(), self.withheld.clone()));
    }

    pub fn return_to_bookmark(&mut self) {
        if let Some(bookmark) = self.bookmark.take() {
            self.go_back(bookmark);
        }
    }

    fn go_back(&mut self, bookmark: (Bookmark<'l>, RangeSet<Addr>)) {
        self.replay_mut().rewind(&bookmark.0);
        (self.withheld, self.writing) = (bookmark.1.clone(), None);
        self.bookmark = Some(bookmark);
    }
}
