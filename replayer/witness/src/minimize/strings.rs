//! Takes the C library's string functions for what they mean. Their instructions load whole vectors,
//! with the bytes around a string, and need none of the bytes that they merely move or count.

use racewit_format::{Addr, FileId, ThreadId};
use racewit_machine::{Access, Cpu, Memory, overlap, span};
use racewit_replay::observe::{Hook, Text};
use racewit_replay::replay::Replay;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::footprint::Footprint;

#[derive(Clone, Copy)]
enum Use {
    Looks,
    Counts,
    Moves,
    /// Counts, and moves what it has counted.
    MovesString,
}

#[derive(Clone, Default)]
pub struct Strings {
    /// The code that has been searched.
    code: Vec<(Addr, FileId)>,
    entries: FxHashMap<Addr, (Hook, Use)>,
    /// The call that each thread is in: the stack pointer at its entry, and what it accesses.
    calls: FxHashMap<ThreadId, (Addr, SmallVec<[Access; 2]>)>,
}

/// Whether the bytes are a file's, which no program writes.
pub fn is_constant(memory: &Memory, range: &std::ops::Range<Addr>) -> bool {
    let is_program = |backing: &racewit_machine::Backing| backing.contents.starts_with(b"\x7fELF");
    memory.all(range.clone(), |region| {
        !region.protection.writable() && region.backing.as_ref().is_some_and(is_program)
    })
}

impl Strings {
    /// Catches up with the code that is mapped. This must precede any checkpoint, as it uses one.
    pub fn find(&mut self, replay: &mut Replay<'_>) {
        let code: Vec<_> = replay.guest.process.code().collect();
        if code == self.code {
            return;
        }
        let mut found = FxHashMap::default();
        for &(within, _) in &code {
            replay.space.for_each_function(within, &mut |name, entry, resolves| {
                let Some(hook @ Hook::Text(text)) = Hook::for_symbol(name, || replay.space.origin(entry))
                else {
                    return;
                };
                let using = match text {
                    // Their hooks do not say exactly what they read.
                    Text::Set | Text::ScanBlock | Text::Wide { .. } => return,
                    Text::Copy => Use::Moves,
                    Text::CopyString { appends: false, .. } => Use::MovesString,
                    Text::Scan { .. } if name.ends_with("len") => Use::Counts,
                    _ => Use::Looks,
                };
                found.insert(entry, (resolves, (hook, using)));
            });
        }
        let resolve = |(entry, (resolves, function)): (Addr, (bool, _))| {
            Some((if resolves { Addr(replay.guest.evaluate(entry)?) } else { entry }, function))
        };
        (self.entries, self.code) = (found.into_iter().filter_map(resolve).collect(), code);
    }

    /// Takes in a whole call, if the thread stands at the entry of one.
    pub fn follow(&mut self, thread: ThreadId, cpu: &Cpu, memory: &Memory, footprint: &mut Footprint) {
        if self.calls.get(&thread).is_some_and(|(entry, _)| cpu.stack_pointer() > *entry) {
            self.calls.remove(&thread);
        }
        let Some(&(hook, using)) = self.entries.get(&cpu.pc).filter(|_| !self.calls.contains_key(&thread))
        else {
            return;
        };
        let accesses = hook.accesses(cpu, memory);
        let Some(Access { range: source, .. }) = accesses.first() else { return };
        let sources = accesses.iter().filter(|access| access.reads).map(|access| &access.range);
        for range in sources.filter(|range| matches!(using, Use::Looks) || is_constant(memory, range)) {
            footprint.read(range);
        }
        if let Use::Counts | Use::MovesString = using {
            footprint.read(&span(source.end - 1, 1));
            footprint.count(source);
        }
        let target = accesses.iter().find(|access| access.writes).map(|access| &access.range);
        match (using, target) {
            (Use::Moves | Use::MovesString, Some(target)) => {
                footprint.copy(source, target.start);
                footprint.write(&(target.start + (source.end - source.start)..target.end));
            }
            (_, target) => target.into_iter().for_each(|target| footprint.write(target)),
        }
        self.calls.insert(thread, (cpu.stack_pointer(), accesses));
    }

    /// Whether an instruction's access is part of a call that has been taken in.
    pub fn accounts_for(&self, thread: ThreadId, access: &Access, memory: &Memory) -> bool {
        let Some((_, meant)) = self.calls.get(&thread) else { return false };
        let is_vector_load = !access.writes && access.range.end - access.range.start >= 16;
        (is_vector_load || meant.iter().any(|meant| overlap(&meant.range, &access.range).is_some()))
            && !is_constant(memory, &access.range)
    }
}
