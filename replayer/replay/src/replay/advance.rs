//! Running the guest up to the recording's next event.

use std::sync::atomic::Ordering;

use racewit_detector::Moment;
use racewit_format::{Answer, Event, Position};
use racewit_guest::{Notice, Stop};
use racewit_machine::Probe;
use racewit_machine::host::signals;

use super::{Replay, Step};
use crate::Error;

/// The most transfers in one step, so that an interrupt is seen within a fraction of a second.
const LONGEST_STEP: u64 = 1 << 24;

impl Replay<'_> {
    pub fn step(&mut self) -> Result<Step, Error> {
        self.step_within(LONGEST_STEP)
    }

    pub fn step_within(&mut self, most: u64) -> Result<Step, Error> {
        if signals::PENDING.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        self.notices.clear();
        // The loader's notices come before any step.
        let step =
            if self.guest.notices.is_empty() { self.act(most.min(LONGEST_STEP))? } else { Step::Passed };
        self.collect_notices();
        Ok(step)
    }

    /// A much cheaper step after one that ended at a probe, for a caller that has only looked on. It
    /// declines if anything may be due other than running.
    #[inline(always)]
    pub fn run_on(&mut self) -> Result<Option<Stop>, Error> {
        let (Some(Event::Pause { position: Position { count, .. }, .. })
        | Some(Event::Answer(Answer { count, .. }))
        | Some(Event::End { count })) = self.next
        else {
            return Ok(None);
        };
        let before = self.guest.machine.cpu().count;
        if before >= count || signals::PENDING.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let stop = self.guest.run_on((count - before).min(LONGEST_STEP))?;
        self.time += self.guest.machine.cpu().count - before;
        self.collect_notices();
        Ok(Some(stop))
    }

    /// Replays up to the start of `moment`'s count, or of its turn if that is later.
    pub fn seek(&mut self, moment: Moment) -> Result<(), Error> {
        if !self.guest.notices.is_empty() {
            self.step()?;
        }
        loop {
            let now = self.now();
            if (now.turn, now.position.count) >= (moment.turn, moment.position.count) {
                return Ok(());
            }
            let most = if now.turn == moment.turn {
                moment.position.count - now.position.count
            } else {
                LONGEST_STEP
            };
            if let Step::Ended = self.step_within(most)? {
                return Ok(());
            }
        }
    }

    /// Takes these events in place of the recording's next ones, which stay to come. `before` is told of each as it
    /// is about to take effect, and `after` of each step.
    pub fn detour(
        &mut self,
        events: &[Event],
        mut before: impl FnMut(&Self, &Event),
        mut after: impl FnMut(&mut Self, &Step),
    ) -> Result<(), Error> {
        self.world.detach_call_log();
        let recorded = self.next.take();
        for event in events {
            self.next = Some(event.clone());
            while self.next.is_some() {
                if !matches!(event, Event::Answer(_)) || self.guest.process.call(self.current).is_some() {
                    before(self, event);
                }
                let step = self.step()?;
                after(self, &step);
            }
        }
        self.next = recorded;
        Ok(())
    }

    fn act(&mut self, most: u64) -> Result<Step, Error> {
        if self.next.is_none() {
            self.next = self.events.read()?;
        }
        let process = &self.guest.process;
        match self.next {
            None => {
                self.world.follow_pending_call(&self.guest, self.current);
                self.world.follow_end();
                return Ok(Step::Ended);
            }
            Some(Event::Pause { position, .. }) if position != self.now().position => {
                return self.run(position.count, Some(position), most);
            }
            Some(Event::Answer(Answer { count, .. })) if process.call(self.current).is_none() => {
                return self.run(count, None, most);
            }
            Some(Event::End { count }) if process.ended.is_none() => return self.run(count, None, most),
            _ => {}
        }
        let event = self.next.take().expect("it was matched above");
        self.apply(event)
    }

    /// Runs the current thread towards something that it is to meet at `count`.
    fn run(&mut self, count: u64, pause: Option<Position>, most: u64) -> Result<Step, Error> {
        let before = self.guest.cpu(self.current).count;
        if before > count || !self.guest.process.is_runnable(self.current) {
            return Err(self.diverged(&format!("it should go on to {count} transfers")));
        }
        // Only a pause between two transfers needs a probe. Set any earlier, it would stop every iteration of a loop.
        if let Some(position) = pause.filter(|_| before == count) {
            self.guest.machine.set_probe(position.pc, Some(Probe::Always));
        }
        let stop = self.guest.run(self.current, (count - before).clamp(1, most))?;
        let cpu = self.guest.machine.cpu_mut();
        self.time += cpu.count - before;
        if stop == Stop::Probe && pause == Some(cpu.position()) {
            // Other threads run first, so an observer is told when this one goes on.
            cpu.forget_probe();
            return Ok(Step::Ran(Stop::Paused));
        }
        Ok(Step::Ran(stop))
    }

    #[inline]
    fn collect_notices(&mut self) {
        if !self.guest.notices.is_empty() {
            std::mem::swap(&mut self.notices, &mut self.guest.notices);
            self.follow_modules();
        }
    }

    fn follow_modules(&mut self) {
        for notice in &self.notices {
            // A module stays after `dlclose`, until another takes its place, to name what it did.
            if let Notice::MappedCode { at, file, offset } = notice {
                self.library.module(*file).map(|module| self.space.add(module, *at, *offset));
            }
        }
    }
}
