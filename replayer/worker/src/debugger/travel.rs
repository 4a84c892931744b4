//! Carries out an order within the recorded run.

use racewit_detector::Moment;
use racewit_format::{Addr, Event, Position, ThreadId};
use racewit_guest::Stop;
use racewit_guest::calls::SYSCALL_LENGTH;
use racewit_machine::{Access, overlap};
use racewit_replay::Error;
use racewit_replay::replay::Step;
use rustc_hash::FxHashMap;

use super::protocol::{Cause, Order};
use super::timeline::{Stops, Timeline};
use crate::protocol::send_program_output;

pub type Hit = (ThreadId, Cause);

impl Order {
    fn heeds(&self, thread: ThreadId) -> bool {
        self.only.is_none_or(|only| only == thread)
    }

    /// What stops a thread before its instruction at `pc`.
    pub(super) fn before(&self, thread: ThreadId, pc: Addr) -> Option<Hit> {
        (self.heeds(thread) && self.breakpoints.contains(&pc)).then_some((thread, Cause::Breakpoint))
    }

    /// What stops a thread once it has run an instruction with these accesses.
    pub(super) fn after(&self, thread: ThreadId, accesses: &[Access]) -> Option<Hit> {
        self.watches(thread, accesses).or((self.step == Some(thread)).then_some((thread, Cause::Stepped)))
    }

    fn watches(&self, thread: ThreadId, accesses: &[Access]) -> Option<Hit> {
        let mut watchpoints = self.watchpoints.iter().filter(|_| self.heeds(thread));
        let touched = watchpoints.find(|watchpoint| {
            accesses.iter().any(|access| {
                (access.reads && watchpoint.reads || access.writes && watchpoint.writes)
                    && overlap(&access.range, &watchpoint.range).is_some()
            })
        });
        touched.map(|watchpoint| (thread, Cause::Watchpoint(watchpoint.clone())))
    }
}

impl Timeline<'_> {
    /// The last marks are the end, where a replay stops anyway.
    fn is_early_mark(&self) -> bool {
        self.replay().remaining().any(|event| !matches!(event, Event::Mark(_)))
    }

    /// What stops the current thread once its next instruction has run.
    fn effect(&mut self, order: &Order) -> Option<Hit> {
        let replay = self.replay_mut();
        order.after(replay.current, &replay.guest.machine.uses().accesses)
    }

    /// What stops it for a call that has just written its memory.
    fn call_effect(&self, order: &Order) -> Option<Hit> {
        let writes: Vec<Access> = self.notes.iter().filter(|note| note.writes).cloned().collect();
        order.watches(self.replay().current, &writes)
    }

    /// `None` at the end. The program's output is sent to the parent if `sends_output`.
    pub fn forwards(&mut self, order: &Order, sends_output: bool) -> Result<(Option<Hit>, bool), Error> {
        self.stop(Stops::For(order));
        let (start, mut due) = (self.now(), None::<(Hit, Moment)>);
        loop {
            let step = self.step(u64::MAX)?;
            if sends_output {
                send_program_output(self.replay(), &step);
            }
            let (thread, now) = (self.replay().current, self.now());
            let cause = match step {
                Step::Ended => return Ok((due.map(|(hit, _)| hit), true)),
                Step::Ran(Stop::Probe) => {
                    let hit = match &due {
                        Some((hit, since)) => (*since != now).then(|| hit.clone()),
                        None => order.before(thread, now.position.pc),
                    };
                    if hit.is_some() {
                        return Ok((hit, false));
                    }
                    self.effect(order)
                }
                Step::Marked(marked) if due.is_none() && now != start && order.heeds(marked) => {
                    if sends_output && self.is_early_mark() {
                        return Ok((Some((marked, Cause::Mark)), false));
                    }
                    None
                }
                _ => self.call_effect(order),
            };
            if let (Some(hit), None) = (cause, &due) {
                let is_instruction = matches!(step, Step::Ran(Stop::Probe));
                due = Some((hit, if is_instruction { now } else { Moment::default() }));
                self.stop(Stops::Everywhere);
            }
        }
    }

    /// Searches ever longer stretches of the past for the last thing that stops the order. `None` at the
    /// beginning.
    pub fn backwards(&mut self, order: &Order) -> Result<Option<Hit>, Error> {
        let mut until = self.now();
        let mut length: u64 = if order.step.is_some() { 64 } else { 1 << 16 };
        loop {
            let time = until.time.saturating_sub(length);
            self.seek(time)?;
            let from = self.now();
            if let Some((moment, hit)) = self.last_hit(order, until)? {
                self.go_to(moment)?;
                return Ok(Some(hit));
            }
            if time == 0 {
                self.seek(0)?;
                return Ok(None);
            }
            (until, length) = (from, length.saturating_mul(8));
        }
    }

    fn last_hit(&mut self, order: &Order, until: Moment) -> Result<Option<(Moment, Hit)>, Error> {
        self.stop(Stops::For(order));
        // Each thread's last system call instruction.
        let mut calls: FxHashMap<ThreadId, Moment> = FxHashMap::default();
        let mut last = None;
        while self.now() <= until {
            let step = self.step((until.time - self.now().time).max(1))?;
            let (thread, now) = (self.replay().current, self.now());
            if let Step::Ran(Stop::Calling | Stop::Modelled) = step {
                let position = Position { pc: now.position.pc - SYSCALL_LENGTH, ..now.position };
                calls.insert(thread, Moment { position, ..now });
            }
            let found = match step {
                Step::Ended => break,
                Step::Ran(Stop::Probe) => {
                    self.effect(order).or_else(|| order.before(thread, now.position.pc)).map(|hit| (now, hit))
                }
                Step::Marked(marked) if order.heeds(marked) && self.is_early_mark() => {
                    Some((now, (marked, Cause::Mark)))
                }
                _ => self.call_effect(order).map(|hit| (calls.get(&thread).copied().unwrap_or(now), hit)),
            };
            last = found.filter(|(moment, _)| *moment < until).or(last);
        }
        Ok(last)
    }
}
