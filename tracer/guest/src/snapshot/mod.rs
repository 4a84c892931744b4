//! A whole guest as events, from which a replay can start. [`v1`] defines the encoding of its state.

mod conversion;
#[cfg(test)]
mod tests;
mod v1;

use std::ops::Range;

use bytes::Bytes;
use racewit_format::{Addr, Event, FileId, ThreadId};
use racewit_machine::{Backing, Cpu, Exit, Machine, PAGE, Protection, Reg, Region, Sharing, WINDOW, span};

use crate::kernel::mapping::in_window;
use crate::loader::LoadError;
use crate::{Guest, Notice, Process, Sink};

/// The most pages in one event.
const RUN: u64 = 64;

struct SnapshotState {
    process: Process,
    current_thread: ThreadId,
    /// The registers of `current_thread`, if it has just exited.
    exited_thread_cpu: Option<Cpu>,
    mappings: Vec<Mapping>,
}

struct Mapping {
    range: Range<Addr>,
    protection: Protection,
    sharing: Sharing,
    /// The file, and the address at which its stored bytes would begin.
    backing: Option<(FileId, Addr)>,
}

impl Process {
    /// Where code has been mapped from files.
    pub fn code(&self) -> impl Iterator<Item = (Addr, FileId)> {
        self.code.iter().map(|(at, (file, _))| (*at, *file))
    }
}

impl Guest {
    /// Writes the state, and then the pages that are not as they were mapped. Shared memory is left
    /// out, since every read of it is an input.
    pub fn snapshot(&mut self, sink: &mut impl Sink) {
        let (files, state) = self.excerpt(|_| true, |_, _| ());
        sink.push(Event::Snapshot { files, state });
        let regions: Vec<(Range<Addr>, Region)> =
            self.memory().regions(WINDOW).map(|(range, region)| (range, region.clone())).collect();
        for (range, region) in
            regions.iter().filter(|(_, region)| region.sharing != Sharing::Shared && !region.is_pristine())
        {
            self.machine.memory.inspect(range, |contents| {
                let mut run: Range<usize> = 0..0;
                for (index, page) in contents.chunks(PAGE as usize).map(Some).chain([None]).enumerate() {
                    let offset = index * PAGE as usize;
                    let changed =
                        page.is_some_and(|page| !is_as_mapped(region, range.start + offset as u64, page));
                    if !run.is_empty() && (!changed || run.len() as u64 == RUN * PAGE) {
                        sink.push(Event::Pages(
                            range.start + run.start as u64,
                            Bytes::copy_from_slice(&contents[run.clone()]),
                        ));
                        run = 0..0;
                    }
                    if changed {
                        run = if run.is_empty() { offset } else { run.start }..offset + PAGE as usize;
                    }
                }
            });
        }
    }

    /// The files that the state names, and the state. Mappings of files that are not `kept` become
    /// anonymous, and each thread's registers pass through `scrub`.
    pub fn excerpt(
        &mut self,
        kept: impl Fn(FileId) -> bool,
        scrub: impl Fn(ThreadId, &mut Cpu),
    ) -> (Vec<FileId>, Bytes) {
        self.save_live();
        let mapping = |(range, region): (Range<Addr>, &Region)| Mapping {
            range,
            protection: region.protection,
            sharing: region.sharing,
            backing: region
                .backing
                .as_ref()
                .map(|backing| (backing.file, backing.base))
                .filter(|(file, _)| kept(*file)),
        };
        let mappings: Vec<Mapping> = self.memory().regions(WINDOW).map(mapping).collect();
        let mut process = self.process.clone();
        process.code.retain(|_, (file, _)| kept(*file));
        process.threads.iter_mut().for_each(|(id, thread)| scrub(*id, &mut thread.cpu));
        let backings = mappings.iter().filter_map(|mapping| mapping.backing).map(|(file, _)| file);
        let mut files: Vec<FileId> = backings.chain(process.code().map(|(_, file)| file)).collect();
        files.sort_unstable();
        files.dedup();
        let mut exited = process.thread(self.live).is_none().then(|| self.machine.save_cpu());
        exited.iter_mut().for_each(|cpu| scrub(self.live, cpu));
        let state = SnapshotState { process, current_thread: self.live, exited_thread_cpu: exited, mappings };
        (files, state.encode().into())
    }

    /// Makes the guest that a snapshot's state describes, and says which thread was running. Its
    /// notices tell of every module and thread, and its pages are still to be written.
    pub fn from_snapshot(
        state: &[u8],
        file: impl Fn(FileId) -> Option<Bytes>,
    ) -> Result<(Guest, ThreadId), LoadError> {
        let (machine, process) = (Machine::new()?, Process::new(0, 0));
        let mut guest = Guest { machine, process, notices: Vec::new(), live: ThreadId::MAIN };
        let live = guest.load_snapshot(state, file)?;
        Ok((guest, live))
    }

    /// The same, in place of this guest.
    pub fn load_snapshot(
        &mut self,
        state: &[u8],
        file: impl Fn(FileId) -> Option<Bytes>,
    ) -> Result<ThreadId, LoadError> {
        let SnapshotState { process, current_thread: live, exited_thread_cpu: exited, mappings } =
            SnapshotState::decode(state).map_err(|_| LoadError::Malformed)?;
        let machine = &mut self.machine;
        let mapped: Vec<Range<Addr>> = machine.memory.regions(WINDOW).map(|(range, _)| range).collect();
        mapped.into_iter().for_each(|range| machine.memory.unmap(range));
        machine.load_cpu(
            process.thread(live).map(|thread| &thread.cpu).or(exited.as_ref()).ok_or(LoadError::Malformed)?,
        );
        for Mapping { range, protection, sharing, backing } in mappings {
            if !in_window(&range) || !(range.start.0 | range.end.0).is_multiple_of(PAGE) {
                return Err(LoadError::Malformed);
            }
            let backing = backing.map(|(id, base)| {
                file(id).map(|contents| Backing { file: id, contents, base }).ok_or(LoadError::Malformed)
            });
            machine.memory.map(range, Region::new(protection, sharing, backing.transpose()?));
        }
        let code = process.code.iter().map(|(&at, &(file, offset))| Notice::MappedCode { at, file, offset });
        let threads =
            process.threads().map(|(id, _)| id).filter(|id| *id != ThreadId::MAIN).map(Notice::Spawned);
        self.notices = code.chain([Notice::Renewed(process.stack.clone())]).chain(threads).collect();
        (self.process, self.live) = (process, live);
        Ok(live)
    }

    pub fn restore_pages(&mut self, address: Addr, pages: &[u8]) -> Result<(), LoadError> {
        let range = span(address, pages.len() as u64);
        self.machine.memory.update(range, Region::mark_used);
        Ok(self.machine.memory.overwrite(address, pages)?)
    }

    /// Calls a function that takes nothing and does nothing but return a value, such as an IFUNC
    /// resolver, and leaves no trace of that.
    pub fn evaluate(&mut self, function: Addr) -> Option<u64> {
        const STEPS: usize = 100;
        let checkpoint = self.checkpoint();
        let cpu = self.machine.cpu_mut();
        let stack = (cpu.stack_pointer() - 256).align_down(16) - 8;
        (cpu.pc, cpu[Reg::Rsp]) = (function, stack.0);
        let exits = self.machine.memory.put(stack, &0_u64).ok().and_then(|()| {
            (0..STEPS)
                .map(|_| self.machine.run(1000))
                .find(|exit| !matches!(exit, Exit::Paused | Exit::Probe))
        });
        let result = exits.filter(|_| self.machine.cpu().pc.is_null()).map(|_| self.machine.cpu()[Reg::Rax]);
        self.restore(checkpoint);
        result
    }
}

fn is_as_mapped(region: &Region, address: Addr, page: &[u8]) -> bool {
    let stored =
        region.backing.as_ref().and_then(|backing| backing.contents.get((address - backing.base) as usize..));
    let stored = stored.unwrap_or_default();
    let (mapped, rest) = page.split_at(stored.len().min(page.len()));
    stored.starts_with(mapped) && *rest == [0; PAGE as usize][..rest.len()]
}
