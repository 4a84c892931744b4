//! Serves a debugger: moves through a trace or a witness in either direction, and shows its state.

mod overtime;
pub mod protocol;
mod timeline;
mod travel;

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use racewit_format::{Addr, StreamId, ThreadId};
use racewit_guest::loader::Image;
use racewit_guest::{Reason, State};
use racewit_machine::host::signals;
use racewit_machine::{LEGACY_SIZE, PAGE, overlap};
use racewit_replay::Error;
use racewit_replay::trace_files::Library;
use racewit_witness::minimize::FILLER;

use crate::protocol::Message;
use overtime::Overtime;
use protocol::{Cause, Halt, Layout, LoadedModule, Order, Registers, Reply, Request};
use timeline::Timeline;
use travel::Hit;

struct Session<'l> {
    timeline: Timeline<'l>,
    /// The threads of a witness's finding. A trace has none, and no overtime.
    cast: Vec<ThreadId>,
    linker: Vec<u8>,
    at_end: bool,
    overtime: Overtime,
}

/// Starts at the end of a witness or at the entry of a trace's program, and answers `requests`, one
/// to a line, until there are no more.
pub fn serve(
    library: &Library,
    stream: StreamId,
    cast: Vec<ThreadId>,
    requests: impl Read,
) -> Result<(), Error> {
    let timeline = Timeline::new(library, stream)?;
    let program = library.file(library.trace().events(stream, None)?.0.executable)?.contents;
    let linker = Image::parse(&program)?.interpreter().unwrap_or_default().to_vec();
    let mut session = Session { timeline, cast, linker, at_end: false, overtime: Overtime::default() };
    let entry = session.entry().filter(|_| !library.is_witness());
    if library.is_witness() || !session.timeline.replay().restored {
        let order = Order { breakpoints: entry.into_iter().collect(), ..Order::default() };
        (_, session.at_end) = session.timeline.forwards(&order, false)?;
    }
    Message::Reply(Reply::Halted(session.halt(None, Cause::End))).send();
    for line in BufReader::new(requests).lines() {
        let request = serde_json::from_str(&line?).map_err(std::io::Error::from)?;
        let reply = match request {
            Request::Layout => Reply::Layout(session.layout()),
            Request::Registers(thread) => Reply::Registers(Box::new(session.registers(thread))),
            Request::Read(range) => Reply::Bytes(session.read(range)),
            Request::Go(order) => {
                while signals::take().is_some() {}
                Reply::Halted(match session.go(&order) {
                    Err(Error::Interrupted) => session.halt(None, Cause::Interrupted),
                    halt => halt?,
                })
            }
        };
        Message::Reply(reply).send();
    }
    Ok(())
}

impl Session<'_> {
    fn go(&mut self, order: &Order) -> Result<Halt, Error> {
        let (hit, otherwise) = if order.backwards {
            (self.backwards(order)?, Cause::Beginning)
        } else if self.at_end && !self.cast.is_empty() && self.timeline.replay().guest.process.ended.is_none()
        {
            (self.overtime.forwards(&mut self.timeline, order, &self.cast)?, Cause::Lacking)
        } else if self.overtime.is_under_way() {
            (None, Cause::End)
        } else {
            let hit;
            (hit, self.at_end) = self.timeline.forwards(order, true)?;
            (hit, Cause::End)
        };
        Ok(match (hit, self.timeline.replay().guest.process.fatal) {
            (Some((thread, cause)), _) => self.halt(Some(thread), cause),
            (None, Some((thread, info))) => self.halt(Some(thread), Cause::Signal(info.signal as u8)),
            (None, None) => self.halt(order.only.or(order.step), otherwise),
        })
    }

    fn backwards(&mut self, order: &Order) -> Result<Option<Hit>, Error> {
        if self.overtime.is_under_way()
            && let Some(hit) = self.overtime.backwards(&mut self.timeline, order)
        {
            return Ok(Some(hit));
        }
        if std::mem::take(&mut self.at_end) {
            // Overtime may have left another thread's registers in the machine.
            let replay = self.timeline.replay_mut();
            if replay.guest.process.thread(replay.current).is_some() {
                replay.guest.switch_to(replay.current);
            }
        }
        self.timeline.backwards(order)
    }

    /// A debugger can only be told of a thread that is alive.
    fn halt(&self, thread: Option<ThreadId>, cause: Cause) -> Halt {
        let replay = self.timeline.replay();
        let process = &replay.guest.process;
        let doing = |state: &State| match state {
            State::Runnable => String::new(),
            State::Calling(call) => format!("in {call}"),
            State::Waiting(wait) if matches!(wait.reason, Reason::Sleep { .. }) => "sleeping".into(),
            State::Waiting(_) => "waiting".into(),
        };
        let mut threads: Vec<_> = process.threads().map(|(id, thread)| (id, doing(&thread.state))).collect();
        threads.extend(threads.is_empty().then(|| (replay.current, "exited".into())));
        let is_alive = |id: &ThreadId| threads.iter().any(|(other, _)| other == id);
        let cause = match cause {
            Cause::Stepped | Cause::Watchpoint(_) if !thread.as_ref().is_some_and(is_alive) => Cause::Mark,
            cause => cause,
        };
        let thread = thread.into_iter().chain([replay.current]).find(is_alive).unwrap_or(threads[0].0);
        Halt { thread, cause, threads }
    }

    fn entry(&self) -> Option<Addr> {
        let auxiliary = self.layout().auxiliary;
        let words: Vec<u64> = auxiliary.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        words.as_chunks().0.iter().find(|[kind, _]| *kind == libc::AT_ENTRY).map(|[_, entry]| Addr(*entry))
    }

    fn layout(&self) -> Layout {
        let replay = self.timeline.replay();
        let module = |(at, file)| {
            replay.guest.memory().region(at)?.1.backing.as_ref().filter(|backing| backing.file == file)?;
            let (module, bias) = replay.space.module_at(at)?;
            Some(LoadedModule { file, bias, dynamic: Addr(module.dynamic_section()?) + bias })
        };
        let mut modules: Vec<LoadedModule> = replay.guest.process.code().filter_map(module).collect();
        modules.dedup_by_key(|module| module.dynamic);
        Layout {
            auxiliary: self.read(replay.guest.process.auxiliary.clone()),
            linker: self.linker.clone(),
            modules,
        }
    }

    fn registers(&self, thread: ThreadId) -> Registers {
        let cpu = self.timeline.replay().guest.cpu(thread);
        let floating = cpu.vector_image()[..LEGACY_SIZE].to_vec();
        Registers { general: cpu.general, pc: cpu.pc, flags: cpu.flags, fs_base: cpu.fs_base, floating }
    }

    /// Data that is all withheld cannot be read. Withheld bytes among others are filled in, since a
    /// debugger shows a record whole or not at all.
    fn read(&self, range: Range<Addr>) -> Vec<u8> {
        let (memory, withheld) = (self.timeline.replay().guest.memory(), &self.timeline.withheld);
        let is_code = || memory.region(range.start).is_some_and(|(_, region)| region.protection.executable());
        if range.is_empty() || withheld.gaps(&range).next().is_none() && !is_code() {
            return Vec::new();
        }
        let (mut bytes, mut at) = (Vec::new(), range.start);
        while at < range.end {
            let mut page = vec![0; (range.end - at).min(PAGE - at.0 % PAGE) as usize];
            if memory.read(at, &mut page).is_err() {
                break;
            }
            at = at + page.len() as u64;
            bytes.extend(page);
        }
        for part in withheld.overlapping(&range).filter_map(|part| overlap(part, &(range.start..at))) {
            bytes[(part.start - range.start) as usize..(part.end - range.start) as usize].fill(FILLER);
        }
        bytes
    }
}
