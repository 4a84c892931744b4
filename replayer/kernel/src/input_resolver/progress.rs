//! Tracks which entries of the call log a schedule has consumed, and decides which are available.

use racewit_format::ThreadId;
use racewit_guest::Guest;
use rustc_hash::FxHashMap;
use syscalls::Sysno;

use crate::call_digest::compute_digest;
use crate::call_log::{CallLog, Entry, EntryIndex, PendingCall, ResourceIndex};
use crate::call_wait::CallWait;
use crate::dependencies::{Assumption, DependencyKind};
use crate::model::KernelModel;
use crate::request::Request;

/// A write looks at this many earlier readers of a resource for one to wait for. The bound only limits
/// the time per call: a reader that is passed over loses its result.
const MAX_READER_SCAN: usize = 64;

#[derive(Clone, Copy)]
struct ResourceProgress {
    /// The positions of the first entries in `ResourceUses` that are neither consumed nor expired.
    writer_position: usize,
    reader_position: usize,
    /// The highest consumed writer.
    last_writer: Option<EntryIndex>,
    /// Whether the resource has had a write that the recording lacks, or writes in another order.
    has_diverged: bool,
}

#[derive(Clone, Copy, Default)]
struct ThreadProgress {
    /// The last of its own recorded calls that the thread has made.
    last_own_entry: Option<EntryIndex>,
    /// The highest recorded branch count among its own recorded results that it has received.
    max_branch_count: u64,
    /// The thread that has made this thread's last recorded call, if that is another one.
    substitute: Option<ThreadId>,
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// A bit for each entry from `first_entry` on.
    consumed: Vec<u64>,
    first_entry: EntryIndex,
    resources: FxHashMap<ResourceIndex, ResourceProgress>,
    /// For each digest, the position of its first entry that is neither consumed nor expired.
    digest_positions: FxHashMap<u64, usize>,
    threads: FxHashMap<ThreadId, ThreadProgress>,
    /// A flag for each of `Assumption::ALL`.
    assumptions: [bool; Assumption::ALL.len()],
}

/// Why an entry is not available.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    /// An earlier entry that it depends on is not consumed.
    EarlierWrite(EntryIndex),
    /// The pending call with this index, which may have caused the result, has not begun.
    PendingCall(u32),
    /// An earlier entry would expire.
    EarlierRead(EntryIndex),
    Diverged,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ordering {
    /// A write waits for the earlier reads.
    Recorded,
    /// A write passes them, and they expire.
    Relaxed,
}

impl Progress {
    pub fn new(first_entry: EntryIndex) -> Progress {
        Progress { first_entry, ..Progress::default() }
    }

    pub fn is_consumed(&self, index: EntryIndex) -> bool {
        let Some(offset) = index.checked_sub(self.first_entry) else { return true };
        self.consumed.get(offset as usize / 64).is_some_and(|word| word >> (offset % 64) & 1 != 0)
    }

    fn get_resource(&self, log: &CallLog, resource: ResourceIndex) -> ResourceProgress {
        self.resources.get(&resource).copied().unwrap_or_else(|| {
            let uses = &log.resources[resource as usize];
            let writer_position = uses.writers.partition_point(|index| *index < self.first_entry);
            ResourceProgress {
                writer_position,
                reader_position: uses.readers.partition_point(|index| *index < self.first_entry),
                last_writer: uses.writers[..writer_position].last().copied(),
                has_diverged: false,
            }
        })
    }

    pub fn has_diverged(&self, log: &CallLog, resource: ResourceIndex) -> bool {
        self.get_resource(log, resource).has_diverged
    }

    /// Returns the first write of `resource` that has not been made.
    pub fn get_next_writer(&self, log: &CallLog, resource: ResourceIndex) -> Option<EntryIndex> {
        log.resources[resource as usize]
            .writers
            .get(self.get_resource(log, resource).writer_position)
            .copied()
    }

    /// Whether a later write has made the entry unavailable for good.
    pub fn is_expired(&self, log: &CallLog, index: EntryIndex) -> bool {
        let entry = log.get_entry(index);
        let mut dependencies = log.get_dependencies(&entry.dependencies).iter();
        dependencies.any(|&(resource, kind)| {
            kind.expires() && self.get_resource(log, resource).last_writer > Some(entry.expiry_index)
        })
    }

    fn is_pending(&self, log: &CallLog, index: EntryIndex) -> bool {
        !self.is_consumed(index) && !self.is_expired(log, index)
    }

    /// Splits the entries with `digest` before the first that is neither consumed nor expired.
    pub fn split_entries<'l>(&self, log: &'l CallLog, digest: u64) -> (&'l [EntryIndex], &'l [EntryIndex]) {
        let entries = log.get_entries_by_digest(digest);
        let start = self.digest_positions.get(&digest).copied();
        let start = start.unwrap_or_else(|| entries.partition_point(|index| *index < self.first_entry));
        entries.split_at(
            start + entries[start..].iter().take_while(|index| !self.is_pending(log, **index)).count(),
        )
    }

    /// Returns the recorded calls of `thread` after the last one that it has made.
    pub fn get_own_entries<'l>(&self, log: &'l CallLog, thread: ThreadId) -> &'l [EntryIndex] {
        let start = self
            .threads
            .get(&thread)
            .and_then(|progress| progress.last_own_entry)
            .map_or(self.first_entry, |last| last + 1);
        let entries = log.get_entries_by_thread(thread);
        &entries[entries.partition_point(|index| *index < start)..]
    }

    pub fn get_max_branch_count(&self, thread: ThreadId) -> u64 {
        self.threads.get(&thread).map_or(0, |progress| progress.max_branch_count)
    }

    pub fn get_assumptions(&self) -> impl Iterator<Item = Assumption> {
        Assumption::ALL
            .into_iter()
            .zip(self.assumptions)
            .filter_map(|(assumption, is_made)| is_made.then_some(assumption))
    }

    /// Returns the first unconsumed write before `limit` that one of `dependencies` requires.
    fn find_earlier_write(
        &self,
        log: &CallLog,
        dependencies: &std::ops::Range<u32>,
        limit: EntryIndex,
    ) -> Option<EntryIndex> {
        let required =
            log.get_dependencies(dependencies).iter().filter(|(_, kind)| kind.requires_earlier_writes());
        required
            .filter_map(|(resource, _)| self.get_next_writer(log, *resource))
            .filter(|writer| *writer < limit)
            .min()
    }

    pub fn has_diverged_dependency(&self, log: &CallLog, dependencies: &std::ops::Range<u32>) -> bool {
        use DependencyKind::*;
        let mut dependencies = log.get_dependencies(dependencies).iter();
        dependencies.any(|&(resource, kind)| {
            matches!(kind, Read | Update | Follow) && self.has_diverged(log, resource)
        })
    }

    /// Whether `call` has completed, or a thread other than `caller` is in it.
    fn has_begun(
        &self,
        call: &PendingCall,
        model: &KernelModel,
        guest: &Guest,
        caller: Option<ThreadId>,
    ) -> bool {
        let is_in_call = |thread: ThreadId| {
            let request = Request::new(guest, thread)
                .filter(|request| Some(thread) != caller && request.call.number() == call.call);
            request.is_some_and(|request| compute_digest(model, &request) == call.digest)
        };
        call.entry.is_some_and(|entry| self.is_consumed(entry))
            || is_in_call(call.thread)
            || guest.process.threads().any(|(thread, _)| thread != call.thread && is_in_call(thread))
    }

    /// Checks an entry that has not expired. `caller` is `None` for a signal.
    pub fn check_entry(
        &self,
        log: &CallLog,
        model: &KernelModel,
        guest: &Guest,
        caller: Option<ThreadId>,
        index: EntryIndex,
        ordering: Ordering,
    ) -> Result<(), Obstacle> {
        let entry = log.get_entry(index);
        if let Some(writer) = self.find_earlier_write(log, &entry.dependencies, index) {
            return Err(Obstacle::EarlierWrite(writer));
        }
        if self.has_diverged_dependency(log, &entry.dependencies) {
            return Err(Obstacle::Diverged);
        }
        // An entry from before the branch point has had its causes.
        for overlap in log
            .get_overlaps(entry)
            .iter()
            .filter(|overlap| !overlap.is_assumed_independent && !self.is_consumed(index))
        {
            let call = &log.pending_calls[overlap.pending_index as usize];
            if !self.has_begun(call, model, guest, caller) {
                return Err(Obstacle::PendingCall(overlap.pending_index));
            }
            if let Some(writer) = self.find_earlier_write(log, &call.dependencies, index) {
                return Err(Obstacle::EarlierWrite(writer));
            }
        }
        match caller
            .filter(|_| ordering == Ordering::Recorded)
            .and_then(|caller| self.find_earlier_read(log, guest, caller, index))
        {
            Some(reader) => Err(Obstacle::EarlierRead(reader)),
            None => Ok(()),
        }
    }

    /// Returns an earlier entry that the writes of entry `index` would expire, and that can still be consumed.
    fn find_earlier_read(
        &self,
        log: &CallLog,
        guest: &Guest,
        caller: ThreadId,
        index: EntryIndex,
    ) -> Option<EntryIndex> {
        let written =
            log.get_dependencies(&log.get_entry(index).dependencies).iter().filter(|(_, kind)| kind.writes());
        let mut readers = written.flat_map(|&(resource, _)| {
            let readers =
                &log.resources[resource as usize].readers[self.get_resource(log, resource).reader_position..];
            readers.iter().take(MAX_READER_SCAN).take_while(|reader| **reader < index)
        });
        let can_be_consumed = |reader: EntryIndex| {
            let entry = log.get_entry(reader);
            self.is_pending(log, reader)
                && !self.has_diverged_dependency(log, &entry.dependencies)
                && self.find_awaited_thread(guest, caller, entry.thread, Some(reader)).is_some()
        };
        readers.find(|reader| can_be_consumed(**reader)).copied()
    }

    /// Returns the thread other than `caller` that can still make a call that `recorded_thread` made at `index`.
    fn find_awaited_thread(
        &self,
        guest: &Guest,
        caller: ThreadId,
        recorded_thread: ThreadId,
        index: Option<EntryIndex>,
    ) -> Option<ThreadId> {
        let progress = self.threads.get(&recorded_thread).copied().unwrap_or_default();
        let has_passed = index.is_some() && progress.last_own_entry > index;
        let can_run =
            |thread: &ThreadId| guest.process.thread(*thread).is_some() || thread.0 >= guest.process.created;
        let mut threads = (!has_passed).then_some(recorded_thread).into_iter().chain(progress.substitute);
        threads.find(|thread| *thread != caller && can_run(thread))
    }

    pub fn explain_obstacle(
        &self,
        log: &CallLog,
        guest: &Guest,
        caller: ThreadId,
        obstacle: Obstacle,
    ) -> CallWait {
        let (thread, call, index) = match obstacle {
            Obstacle::Diverged => return CallWait::NotRecorded,
            Obstacle::EarlierWrite(index) | Obstacle::EarlierRead(index) => {
                let Entry { thread, call, .. } = *log.get_entry(index);
                (thread, call, Some(index))
            }
            Obstacle::PendingCall(pending_index) => {
                let PendingCall { thread, call, entry, .. } = log.pending_calls[pending_index as usize];
                (thread, call, entry)
            }
        };
        let call_name = Sysno::new(call.into()).map_or("an access to shared memory", |number| number.name());
        let thread = self.find_awaited_thread(guest, caller, thread, index);
        thread.map_or(CallWait::NotRecorded, |thread| CallWait::AwaitsRecordedCall { thread, call_name })
    }

    /// Lists the assumption of entry `index` if the schedule has left the order that the assumption stands for.
    pub fn note_assumption(&mut self, log: &CallLog, model: &KernelModel, guest: &Guest, index: EntryIndex) {
        let entry = log.get_entry(index);
        let Some(assumption) = entry.assumption.filter(|assumption| !self.assumptions[*assumption as usize])
        else {
            return;
        };
        let mut assumed = log
            .get_dependencies(&entry.dependencies)
            .iter()
            .filter(|(_, kind)| *kind == DependencyKind::Assume);
        let mut overlaps = log.get_overlaps(entry).iter().filter(|overlap| overlap.is_assumed_independent);
        self.assumptions[assumption as usize] = index >= self.first_entry
            && (assumed.any(|&(resource, _)| {
                self.has_diverged(log, resource)
                    || self.get_next_writer(log, resource).is_some_and(|writer| writer < index)
            }) || overlaps.any(|overlap| {
                !self.has_begun(&log.pending_calls[overlap.pending_index as usize], model, guest, None)
            }));
    }

    /// Notes that `caller` has made the recorded call at `index`. `has_received_result` is false if the model
    /// has computed the result.
    pub fn note_caller(
        &mut self,
        log: &CallLog,
        caller: ThreadId,
        index: EntryIndex,
        has_received_result: bool,
    ) {
        let entry = log.get_entry(index);
        let progress = self.threads.entry(entry.thread).or_default();
        progress.substitute = Some(caller).filter(|caller| *caller != entry.thread);
        if entry.thread == caller {
            progress.last_own_entry = Some(index);
            progress.max_branch_count =
                progress.max_branch_count.max(if has_received_result { entry.branch_count } else { 0 });
        }
    }

    pub fn consume_entry(&mut self, log: &CallLog, index: EntryIndex) {
        if self.is_consumed(index) {
            return;
        }
        let entry = log.get_entry(index);
        let dependencies = log.get_dependencies(&entry.dependencies);
        let is_reordered = dependencies.iter().any(|&(resource, kind)| {
            kind.writes()
                && log.resources[resource as usize].resource.is_order_sensitive()
                && self.get_next_writer(log, resource) != Some(index)
        });
        let offset = (index - self.first_entry) as usize;
        self.consumed.resize(self.consumed.len().max(offset / 64 + 1), 0);
        self.consumed[offset / 64] |= 1 << (offset % 64);
        for &(resource, kind) in dependencies {
            let (uses, mut progress) = (&log.resources[resource as usize], self.get_resource(log, resource));
            if kind.writes() {
                progress.last_writer = progress.last_writer.max(Some(index));
                progress.has_diverged |= is_reordered;
                progress.writer_position += uses.writers[progress.writer_position..]
                    .iter()
                    .take_while(|writer| self.is_consumed(**writer))
                    .count();
            }
            let is_finished =
                |reader: &&EntryIndex| Some(**reader) < progress.last_writer || self.is_consumed(**reader);
            progress.reader_position +=
                uses.readers[progress.reader_position..].iter().take_while(is_finished).count();
            self.resources.insert(resource, progress);
        }
        if log.get_entries_by_digest(entry.digest).len() > 1 {
            self.digest_positions.insert(entry.digest, self.split_entries(log, entry.digest).0.len());
        }
    }

    pub fn mark_diverged(&mut self, log: &CallLog, resource: ResourceIndex) {
        let progress = ResourceProgress { has_diverged: true, ..self.get_resource(log, resource) };
        self.resources.insert(resource, progress);
    }
}
