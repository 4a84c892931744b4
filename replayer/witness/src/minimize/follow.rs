//! Follows one stretch an instruction at a time, to learn what it needs.

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic};
use racewit_format::{Addr, Answer, Event, Object, Role, ThreadId};
use racewit_guest::{Call, Notice, Stop};
use racewit_machine::{Access, Probe, Reg, XSAVE_SIZE, span};
use racewit_replay::Error;
use racewit_replay::replay::{Replay, Step};
use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::footprint::{Footprint, Registers, SAVED_VECTORS};
use super::strings::{Strings, is_constant};
use super::{FILLER, sight};
use crate::witness::Claim;

/// After the end, each thread of the finding can be stepped this far, or up to a call or return.
const EPILOGUE: usize = 32;

/// What a stretch depends on, and its events with no more than that in them.
#[derive(Default)]
pub struct Needs {
    pub footprint: Footprint,
    pub registers: FxHashMap<ThreadId, Registers>,
    /// The instructions that it runs, and those that its threads will return to.
    pub code: FxHashSet<Addr>,
    pub events: Vec<Event>,
}

pub struct Follower<'a, 'l> {
    replay: &'a mut Replay<'l>,
    claim: &'a Claim,
    /// The threads that the finding is about.
    cast: &'a [ThreadId],
    strings: Strings,
    /// The last instruction loads the vector registers from an `xsave` area.
    restoring: bool,
    /// For each input: its event, its place among that event's outputs, and its address.
    inputs: Vec<(usize, usize, Addr)>,
    needs: Needs,
}

impl<'a, 'l> Follower<'a, 'l> {
    pub fn new(
        replay: &'a mut Replay<'l>,
        claim: &'a Claim,
        cast: &'a [ThreadId],
        strings: Strings,
    ) -> Follower<'a, 'l> {
        let (inputs, needs) = Default::default();
        Follower { replay, claim, cast, strings, restoring: false, inputs, needs }
    }

    /// Goes on until `until` events have taken effect, and leaves the guest in no useful state.
    pub fn run(mut self, until: u64) -> Result<Needs, Error> {
        self.replay.guest.machine.probe_everywhere(Some(Probe::Always));
        self.replay.guest.machine.memory.keep_notes(true);
        let followed = self.follow(until);
        self.replay.guest.machine.memory.keep_notes(false);
        self.replay.guest.machine.probe_everywhere(None);
        followed?;
        self.blank_inputs();
        self.needs.events.retain(|event| !matches!(event, Event::Snapshot { .. } | Event::Pages(..)));
        Ok(self.needs)
    }

    fn follow(&mut self, until: u64) -> Result<(), Error> {
        let first = self.replay.done();
        self.needs.events = self.replay.remaining().take(until.saturating_sub(first) as usize).collect();
        let threads: Vec<ThreadId> = self.replay.guest.process.threads().map(|(id, _)| id).collect();
        threads.iter().for_each(|thread| self.replay.guest.cpu_mut(*thread).forget_probe());
        sight::all_threads(self.replay, self.cast, &mut self.needs);
        while self.replay.done() < until {
            let index = (self.replay.done() - first) as usize;
            let checksum = self.replay.guest.cpu(self.replay.current).preserved_checksum();
            let step = self.replay.step()?;
            match &step {
                Step::Answered(call, answer) => self.answered(index, call, answer),
                _ => self.take_notes(),
            }
            if let Some(
                Event::Pause { checksum: stored, .. } | Event::Answer(Answer { checksum: stored, .. }),
            ) = self.needs.events.get_mut(index)
            {
                *stored = checksum;
            }
            match step {
                Step::Ended => break,
                Step::Ran(Stop::Probe) => self.instruction(self.replay.current),
                Step::Marked(thread) => sight::mark(self.replay, self.claim, thread, &mut self.needs),
                _ => {}
            }
            for notice in &self.replay.notices {
                match notice {
                    Notice::Renewed(range) => self.needs.footprint.write(range),
                    Notice::Spawned(_) => {
                        self.needs.registers.entry(self.replay.current).or_default().copy_general()
                    }
                    _ => {}
                }
            }
        }
        sight::all_threads(self.replay, self.cast, &mut self.needs);
        self.cast.iter().for_each(|thread| self.epilogue(*thread));
        Ok(())
    }

    /// Takes in what the model has read and written.
    fn take_notes(&mut self) {
        let Needs { footprint, registers, .. } = &mut self.needs;
        for access in self.replay.guest.memory().take_notes() {
            if !std::mem::take(&mut self.restoring) {
                footprint.access(&access);
                continue;
            }
            // The dynamic linker saves and restores the vectors around each symbol that it binds.
            let area = access.range.start;
            let [lower, upper] = SAVED_VECTORS;
            let is_old = !footprint.has(&span(area + lower.start, 1));
            registers.entry(self.replay.current).or_default().restore_vectors(is_old.then_some(area));
            footprint.read(&span(area, lower.start));
            footprint.read(&(area + (XSAVE_SIZE as u64 - 320)..area + upper.start));
        }
    }

    /// Takes in the instruction that the live thread is about to run.
    fn instruction(&mut self, thread: ThreadId) {
        let machine = &mut self.replay.guest.machine;
        let (uses, mnemonic) = (machine.uses(), machine.instruction().mnemonic());
        let Needs { footprint, registers, code, .. } = &mut self.needs;
        if code.insert(uses.code.start) {
            footprint.read(&uses.code);
        }
        let (cpu, memory) = (machine.cpu(), &machine.memory);
        self.strings.follow(thread, cpu, memory, footprint);
        let accesses =
            uses.accesses.iter().filter(|access| !self.strings.accounts_for(thread, access, memory));
        for access @ Access { range, writes, .. } in accesses {
            // A watchpoint shows the number that a static variable had before.
            let is_static =
                || range.end - range.start <= 8 && self.replay.space.module_at(range.start).is_some();
            if *writes && is_static() && !sight::holds_text(memory, range) {
                footprint.read(range);
            }
            footprint.access(access);
        }
        let registers = registers.entry(thread).or_default();
        registers.follow(&uses, footprint);
        self.restoring = matches!(mnemonic, Mnemonic::Xrstor | Mnemonic::Xrstor64);
        if mnemonic == Mnemonic::Syscall && cpu[Reg::Rax] == libc::SYS_rt_sigreturn as u64 {
            registers.restore_all();
        }
        memory.take_notes();
    }

    fn answered(&mut self, index: usize, call: &Call, answer: &Answer) {
        let (memory, footprint) = (self.replay.guest.memory(), &mut self.needs.footprint);
        // The model writes a system call's outputs in order.
        let is_written = call.system_number().is_some() && answer.role != Role::Fork;
        let mut outputs = answer
            .outputs
            .iter()
            .enumerate()
            .filter(|(_, output)| is_written && !output.is_empty())
            .peekable();
        for access in memory.take_notes() {
            let Range { start, end } = access.range;
            match outputs.next_if(|(_, output)| access.writes && output.len() as u64 == end - start) {
                Some((place, _)) => {
                    footprint.receive(start..end);
                    self.inputs.push((index, place, start));
                }
                None => footprint.access(&access),
            }
        }
        if let (Role::Output, Object::Standard(_)) = (answer.role, answer.object) {
            let sent: Vec<Range<Addr>> =
                racewit_kernel::sent_ranges(call, memory).map(|sent| sent.range).collect();
            sent.iter().filter(|range| is_constant(memory, range)).for_each(|range| footprint.read(range));
            // Printing is no reason to keep what the stretch has not otherwise touched.
            if !sent.iter().all(|range| range.is_empty() || footprint.has(range))
                && let Event::Answer(answer) = &mut self.needs.events[index]
            {
                answer.object = Object::None;
            }
        }
        self.take_notes();
    }

    fn epilogue(&mut self, thread: ThreadId) {
        for _ in 0..EPILOGUE {
            if !self.replay.guest.process.is_runnable(thread) {
                return;
            }
            self.replay.guest.switch_to(thread);
            self.instruction(thread);
            let flow = self.replay.guest.machine.instruction().flow_control();
            let stays = matches!(
                flow,
                FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
            );
            if !stays || !matches!(self.replay.guest.step(thread), Ok(Stop::Paused)) {
                return;
            }
        }
    }

    fn blank_inputs(&mut self) {
        let Needs { footprint, events, .. } = &mut self.needs;
        for (&(index, place, start), read) in self.inputs.iter().zip(&footprint.inputs) {
            if let Event::Answer(answer) = &mut events[index] {
                answer.outputs[place] = only(&answer.outputs[place], start, read).into();
            }
        }
    }
}

/// `bytes`, which lie at `start`, with all but the `kept` ones filled in.
fn only(bytes: &[u8], start: Addr, kept: &RangeSet<Addr>) -> Vec<u8> {
    let mut blanked = vec![FILLER; bytes.len()];
    for range in kept.iter().map(|range| (range.start - start) as usize..(range.end - start) as usize) {
        blanked[range.clone()].copy_from_slice(&bytes[range]);
    }
    blanked
}
