//! The real pages behind the memory that the guest shares with other processes.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use racewit_format::{Addr, Answer};
use racewit_guest::{Call, Errno, Guest, Notice};
use racewit_machine::host::{Request, SharedMapping};
use racewit_machine::{Access, Memory, PAGE, Sharing, WINDOW, overlap, span};
use rangemap::RangeMap;

use crate::session::{Failure, Session};

#[derive(Clone)]
struct View {
    mapping: Rc<RefCell<SharedMapping>>,
    /// The guest address of the mapping's first byte.
    base: Addr,
}

impl PartialEq for View {
    fn eq(&self, other: &View) -> bool {
        self.base == other.base && Rc::ptr_eq(&self.mapping, &other.mapping)
    }
}

impl Eq for View {}

#[derive(Default)]
pub struct SharedMemory(RangeMap<Addr, View>);

impl SharedMemory {
    pub fn add(&mut self, range: Range<Addr>, mapping: SharedMapping) {
        self.0.insert(range.clone(), View { mapping: Rc::new(RefCell::new(mapping)), base: range.start });
    }

    /// Gives real pages to the anonymous mappings that a fork is about to share.
    pub fn prepare_for_fork(&mut self, memory: &Memory) -> io::Result<()> {
        for (range, _) in memory.regions(WINDOW).filter(|(_, region)| region.sharing == Sharing::UntilFork) {
            let mapping = SharedMapping::new(-1, 0, range.end - range.start, true)?;
            let contents = memory.slice(range.start, range.end - range.start).unwrap_or_default();
            for (index, page) in
                (0..).zip(contents.chunks(PAGE as usize)).filter(|(_, page)| **page != [0; PAGE as usize])
            {
                mapping.write(index * PAGE, page);
            }
            self.add(range, mapping);
        }
        Ok(())
    }

    pub fn follow(&mut self, notice: &Notice, memory: &Memory) -> io::Result<()> {
        let is_shared =
            |address| memory.region(address).is_some_and(|(_, region)| region.sharing == Sharing::Shared);
        match notice {
            Notice::Unmapped(range) if !range.is_empty() => self.0.remove(range.clone()),
            Notice::Renewed(range) if !is_shared(range.start) => self.0.remove(range.clone()),
            Notice::Released(address) if is_shared(*address) => self.release(*address, memory),
            Notice::Moved { from, to } => {
                let Some(view) = self.0.get(&from.start).cloned() else { return Ok(()) };
                let base = view.base + (to.start - from.start);
                view.mapping.borrow_mut().grow(to.end - base)?;
                self.0.remove(from.clone());
                self.0.insert(to.clone(), View { base, ..view });
            }
            _ => {}
        }
        Ok(())
    }

    /// Marks the robust locks that the process still holds as it ends or execs.
    pub fn abandon_locks(&mut self, guest: &mut Guest) {
        if self.0.is_empty() {
            return;
        }
        for thread in guest.process.threads().map(|(id, _)| id).collect::<Vec<_>>() {
            guest.release_robust_futexes(thread);
        }
        for notice in std::mem::take(&mut guest.notices) {
            self.follow(&notice, guest.memory()).ok();
        }
    }

    /// Shows other processes a futex word that the model has written in this process's view.
    fn release(&self, address: Addr, memory: &Memory) {
        let Ok(view) = memory.get::<u32>(address) else { return };
        while let Ok(Ok(old)) = self.read(memory, address, 4).map(<[u8; 4]>::try_from) {
            let new = view | u32::from_le_bytes(old) & libc::FUTEX_WAITERS;
            if self.exchange(address, &old, &new.to_le_bytes()) {
                break;
            }
        }
        Request::new(libc::SYS_futex, [self.host_address(address), libc::FUTEX_WAKE as u64, 1, 0, 0, 0])
            .execute();
    }

    /// Each shared part of a range: its place within the range, and its mapping and offset there.
    fn parts(
        &self,
        start: Addr,
        length: usize,
    ) -> impl Iterator<Item = (Range<usize>, &RefCell<SharedMapping>, u64)> {
        let range = span(start, length as u64);
        self.0.overlapping(range.clone()).filter_map(move |(extent, view)| {
            let part = overlap(extent, &range)?;
            Some((
                (part.start - start) as usize..(part.end - start) as usize,
                &*view.mapping,
                part.start - view.base,
            ))
        })
    }

    pub fn overlaps(&self, start: Addr, length: u64) -> bool {
        !self.0.is_empty() && self.parts(start, length as usize).next().is_some()
    }

    /// Whether the files behind a range reach to its end.
    pub fn is_backed(&self, start: Addr, length: u64) -> bool {
        length == 0
            || self
                .parts(start, length as usize)
                .all(|(part, mapping, offset)| mapping.borrow().is_backed(offset + part.len() as u64 - 1))
    }

    pub fn host_address(&self, address: Addr) -> u64 {
        self.parts(address, 1)
            .next()
            .map_or(address.0, |(_, mapping, offset)| mapping.borrow().address(offset))
    }

    /// Guest memory as it is now, the shared parts included.
    pub fn read(&self, memory: &Memory, start: Addr, length: u64) -> Result<Vec<u8>, Errno> {
        if let Ok(bytes) = memory.slice(start, length) {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; length as usize];
        memory.read(start, &mut bytes)?;
        self.parts(start, bytes.len())
            .for_each(|(part, mapping, offset)| mapping.borrow().read(offset, &mut bytes[part]));
        Ok(bytes)
    }

    /// Writes the shared parts of a range.
    pub fn write(&self, start: Addr, bytes: &[u8]) {
        if !self.0.is_empty() {
            self.parts(start, bytes.len())
                .for_each(|(part, mapping, offset)| mapping.borrow().write(offset, &bytes[part]));
        }
    }

    fn exchange(&self, start: Addr, old: &[u8], new: &[u8]) -> bool {
        self.parts(start, old.len())
            .all(|(part, mapping, offset)| mapping.borrow().exchange(offset, &old[part.clone()], &new[part]))
    }
}

impl Session {
    pub(super) fn access_shared(&mut self, call: &Call, mut answer: Answer) -> Result<(), Failure> {
        let accesses = self.guest.shared_accesses(self.journal.current());
        if !accesses.iter().all(|access| self.outside.shared.is_backed(access.range.start, length(access))) {
            return self.answer(Answer { result: Errno(libc::EFAULT).result(), ..answer }, None);
        }
        let atomic = self.guest.machine.effects().synchronises;
        loop {
            let inputs = accesses.iter().map(|access| match access.reads {
                true => self
                    .outside
                    .shared
                    .read(self.guest.memory(), access.range.start, length(access))
                    .unwrap_or_default()
                    .into(),
                false => Bytes::new(),
            });
            answer.outputs = inputs.collect();
            let ([access], true) = (&accesses[..], atomic) else { break };
            // A locked instruction is tried out, and counts only if its result can be swapped in.
            let cpu = self.guest.machine.save_cpu();
            self.guest.step_on_shared(Addr(call.arguments[0]), &answer.outputs);
            self.guest.machine.load_cpu(&cpu);
            if self.outside.shared.exchange(access.range.start, &answer.outputs[0], &self.own_view(access)) {
                return self.answer(answer, None);
            }
        }
        self.answer(answer, None)?;
        for access in accesses.iter().filter(|access| access.writes) {
            self.outside.shared.write(access.range.start, &self.own_view(access));
        }
        Ok(())
    }

    fn own_view(&self, access: &Access) -> Vec<u8> {
        let mut bytes = vec![0; length(access) as usize];
        self.guest.memory().read(access.range.start, &mut bytes).ok();
        bytes
    }
}

fn length(access: &Access) -> u64 {
    access.range.end - access.range.start
}
