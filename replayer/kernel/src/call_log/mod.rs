//! An index of all calls of one recording, with the digest and the dependencies that each had when it was made.
//!
//! A trace stores neither, and both need the guest's memory at the call. The first replay that passes a call
//! appends it, and all branch points share the log.

mod append;

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::ops::Range;
use std::os::fd::RawFd;
use std::rc::Rc;

use bytes::Bytes;
use racewit_format::{FileId, Object, ThreadId};
use racewit_guest::SignalInfo;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::dependencies::{Assumption, Dependencies, DependencyKind, Resource};
use crate::descriptors::ObjectId;

/// The position of an entry in the log. Entries are in the order in which their calls completed.
pub(crate) type EntryIndex = u32;
pub(crate) type ResourceIndex = u32;

/// A handle to the call log of one recording.
#[derive(Clone, Default)]
pub struct SharedCallLog(pub(crate) Rc<RefCell<CallLog>>);

pub(crate) enum Payload {
    /// The result is all that the call returned.
    Empty,
    /// The outputs must be read from the trace.
    InTrace,
    Outputs(Box<[Bytes]>),
    /// The events of the ready descriptions among those that a poll watched.
    Readiness(Box<[(ObjectId, i32)]>),
    Signal(Box<SignalInfo>),
}

pub(crate) struct Entry {
    pub digest: u64,
    /// The position among the recording's answers and signals.
    pub input_index: u64,
    pub thread: ThreadId,
    /// The thread's branch count at the call.
    pub branch_count: u64,
    pub call: u16,
    pub result: i64,
    pub object: Object,
    pub file: Option<FileId>,
    pub payload: Payload,
    /// See `KernelModel::get_appended_length`.
    pub appended_length: Option<i64>,
    /// The file that the call opened, or else the description that it used.
    pub target: Option<ObjectId>,
    /// Indices into `CallLog::dependencies` and `CallLog::overlaps`.
    pub dependencies: Range<u32>,
    pub overlaps: Range<u32>,
    /// A write with a higher index invalidates the result. It exceeds the entry's own index for the start
    /// of a poll, which stands for the whole time that the poll blocked.
    pub expiry_index: EntryIndex,
    pub assumption: Option<Assumption>,
    /// Whether the call changes nothing, so that its result can be given again.
    pub is_repeatable: bool,
    /// Whether the call sent all of its data to a socket or a pipe.
    pub is_complete_stream_write: bool,
    /// For a result that can imply that time has passed: an index into `CallLog::intervals`, and the last
    /// recorded time before the call began.
    pub timing: Option<(u32, i64)>,
}

/// A call that was in progress while something else happened. It can take effect at any time in between.
pub(crate) struct PendingCall {
    pub thread: ThreadId,
    pub call: u16,
    pub digest: u64,
    pub dependencies: Range<u32>,
    /// Whether the call only waits for input or for a child.
    is_input: bool,
    start_time: i64,
    /// For a poll, the entry that says that nothing was ready when it began.
    start_entry: Option<EntryIndex>,
    /// The entry of its completion.
    pub entry: Option<EntryIndex>,
}

/// A pending call that may have caused an entry's result.
#[derive(Clone, Copy)]
pub(crate) struct Overlap {
    pub pending_index: u32,
    /// Whether the entry's assumption rules that out.
    pub is_assumed_independent: bool,
}

pub(crate) struct ResourceUses {
    pub resource: Resource,
    pub writers: Vec<EntryIndex>,
    /// The entries with `DependencyKind::Read`.
    pub readers: Vec<EntryIndex>,
    pending_writers: SmallVec<[u32; 2]>,
}

/// The recorded times around some entries, as `Clocks::get_elapsed` counts them.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub start: i64,
    /// `None` if the recording reads no clock afterwards.
    pub end: Option<i64>,
}

#[derive(Default)]
pub(crate) struct CallLog {
    /// The index of the next input to append, once a model is attached.
    next_input_index: Option<u64>,
    pub is_complete: bool,
    pub entries: Vec<Entry>,
    dependencies: Vec<(ResourceIndex, DependencyKind)>,
    overlaps: Vec<Overlap>,
    pub resources: Vec<ResourceUses>,
    resource_indices: FxHashMap<Resource, ResourceIndex>,
    entries_by_digest: FxHashMap<u64, SmallVec<[EntryIndex; 4]>>,
    /// Without signals and readiness.
    entries_by_thread: FxHashMap<ThreadId, Vec<EntryIndex>>,
    pub signals: Vec<EntryIndex>,
    pub pending_calls: Vec<PendingCall>,
    /// The calls that are in progress at the end of the log, with their dependencies.
    open_calls: FxHashMap<ThreadId, (u32, Dependencies)>,
    /// For each digest, the last input index at which a signal interrupted the call.
    interruptions: FxHashMap<u64, u64>,
    pub intervals: Vec<Interval>,
    /// The first reading of each clock, in nanoseconds.
    first_readings: FxHashMap<i32, i64>,
    /// Whether each descriptor number that the recording reveals was open when the process started.
    initially_open: FxHashMap<RawFd, bool>,
    /// All numbers below this one are in `initially_open`, or were used before the log's start.
    allocation_limit: RawFd,
}

/// Returns the digest of the entries that say when the client or listener `id` was ready.
pub(crate) fn get_readiness_digest(id: ObjectId) -> u64 {
    FxBuildHasher.hash_one(("readiness", id))
}

impl CallLog {
    pub fn get_dependencies(&self, range: &Range<u32>) -> &[(ResourceIndex, DependencyKind)] {
        &self.dependencies[range.start as usize..range.end as usize]
    }

    pub fn get_overlaps(&self, entry: &Entry) -> &[Overlap] {
        &self.overlaps[entry.overlaps.start as usize..entry.overlaps.end as usize]
    }

    pub fn get_entry(&self, index: EntryIndex) -> &Entry {
        &self.entries[index as usize]
    }

    pub fn find_resource(&self, resource: Resource) -> Option<ResourceIndex> {
        self.resource_indices.get(&resource).copied()
    }

    pub fn get_entries_by_digest(&self, digest: u64) -> &[EntryIndex] {
        self.entries_by_digest.get(&digest).map_or(&[], |entries| entries)
    }

    pub fn get_entries_by_thread(&self, thread: ThreadId) -> &[EntryIndex] {
        self.entries_by_thread.get(&thread).map_or(&[], |entries| entries)
    }

    /// Returns a call with `digest` that never returned.
    pub fn find_unfinished_call(&self, digest: u64) -> Option<&PendingCall> {
        let mut calls = self.open_calls.values().map(|(index, _)| &self.pending_calls[*index as usize]);
        calls.find(|call| call.digest == digest).filter(|_| self.is_complete)
    }

    /// Whether a signal interrupted a call with `digest` at or after `input_index`.
    pub fn was_interrupted(&self, digest: u64, input_index: u64) -> bool {
        self.interruptions.get(&digest).is_some_and(|last| *last >= input_index)
    }

    pub fn get_first_reading(&self, clock: i32) -> Option<i64> {
        self.first_readings.get(&clock).copied()
    }

    /// Whether `number` was open when the process started, if the recording reveals that.
    pub fn was_initially_open(&self, number: RawFd) -> Option<bool> {
        self.initially_open.get(&number).copied()
    }
}
