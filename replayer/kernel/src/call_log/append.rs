//! Appends the inputs of a replay to the call log. Each function gets the model before the input.

use std::ops::Range;

use bytes::Bytes;
use racewit_format::{Answer, Object, Role, ThreadId};
use racewit_guest::calls::{Callee, Instruction};
use racewit_guest::{Call, Errno, SignalInfo};
use racewit_machine::host::NOT_STARTED;
use syscalls::Sysno;

use super::{
    CallLog, Entry, EntryIndex, Interval, Overlap, Payload, PendingCall, ResourceUses, get_readiness_digest,
};
use crate::accesses::get_sent_length;
use crate::call_digest::compute_digest;
use crate::clocks::get_clock;
use crate::commutation::get_dependencies;
use crate::dependencies::{Dependencies, Dependency, DependencyKind, Resource};
use crate::descriptors::{DescriptionKind, ObjectId, get_created_descriptors};
use crate::model::KernelModel;
use crate::polling::{PollCall, ReadinessSource, Watch};
use crate::request::Request;

/// An entry and its indices take about 300 bytes, so the log stays below 2.5 GB. Later calls count as unrecorded.
const MAX_ENTRY_COUNT: usize = 1 << 23;
/// The log keeps the outputs of a repeatable call up to this many bytes, which holds `struct utsname`.
const MAX_STORED_OUTPUT_SIZE: usize = 512;
/// The kernel's default limit on descriptor numbers (`fs.nr_open`).
const MAX_DESCRIPTOR_COUNT: i32 = 1 << 20;

fn is_interruption(answer: &Answer) -> bool {
    answer.result == Errno(libc::EINTR).result() || answer.result == NOT_STARTED
}

fn build_entry(model: &KernelModel, thread: ThreadId, digest: u64, payload: Payload) -> Entry {
    Entry {
        digest,
        input_index: model.input_count,
        thread,
        branch_count: 0,
        call: 0,
        result: 0,
        object: Object::None,
        file: None,
        payload,
        appended_length: None,
        target: None,
        dependencies: 0..0,
        overlaps: 0..0,
        expiry_index: 0,
        assumption: None,
        is_repeatable: false,
        is_complete_stream_write: false,
        timing: None,
    }
}

fn build_call_entry(model: &KernelModel, request: &Request, digest: u64, payload: Payload) -> Entry {
    let branch_count = request.guest.cpu(request.thread).count;
    Entry { branch_count, call: request.call.number(), ..build_entry(model, request.thread, digest, payload) }
}

impl CallLog {
    pub fn set_start(&mut self, input_index: u64) {
        self.next_input_index.get_or_insert(input_index);
    }

    pub fn is_next_input(&self, input_index: u64) -> bool {
        self.next_input_index == Some(input_index)
            && !self.is_complete
            && self.entries.len() < MAX_ENTRY_COUNT
    }

    pub fn count_input(&mut self) {
        self.next_input_index = self.next_input_index.map(|index| index + 1);
    }

    pub fn mark_complete(&mut self) {
        self.is_complete = true;
    }

    fn add_dependencies(&mut self, dependencies: &Dependencies) -> Range<u32> {
        let start = self.dependencies.len() as u32;
        for Dependency { resource, kind } in
            dependencies.iter().filter(|dependency| !dependency.resource.is_computed())
        {
            let index = *self.resource_indices.entry(resource).or_insert_with(|| {
                let (writers, readers, pending_writers) = Default::default();
                self.resources.push(ResourceUses { resource, writers, readers, pending_writers });
                self.resources.len() as u32 - 1
            });
            self.dependencies.push((index, kind));
        }
        start..self.dependencies.len() as u32
    }

    /// Lists the calls in progress that write what `entry` observes.
    fn add_overlaps(&mut self, entry: &Entry, observes_pending_inputs: bool) -> Range<u32> {
        let start = self.overlaps.len();
        for position in entry.dependencies.clone() {
            let (resource, kind) = self.dependencies[position as usize];
            let uses = &self.resources[resource as usize];
            for &pending_index in uses.pending_writers.iter().filter(|_| kind.observes()) {
                let is_indirect = matches!(uses.resource, Resource::Kernel | Resource::AllConnections);
                let is_assumed_independent = kind == DependencyKind::Assume
                    || is_indirect
                        && self.pending_calls[pending_index as usize].is_input
                        && !observes_pending_inputs;
                self.overlaps.push(Overlap { pending_index, is_assumed_independent });
            }
        }
        start as u32..self.overlaps.len() as u32
    }

    /// `start_time` is the recorded time at which the call began. If `delays_writers`, later writes wait for
    /// the entry so that it does not expire.
    fn add_entry(
        &mut self,
        model: &KernelModel,
        mut entry: Entry,
        dependencies: &Dependencies,
        start_time: Option<i64>,
        delays_writers: bool,
    ) -> EntryIndex {
        let (index, now) = (self.entries.len() as EntryIndex, model.clocks.get_elapsed());
        entry.dependencies = self.add_dependencies(dependencies);
        entry.overlaps = self.add_overlaps(&entry, dependencies.observes_pending_inputs);
        (entry.expiry_index, entry.assumption) = (index, dependencies.assumption);
        if dependencies.is_timed {
            if self.intervals.last().is_none_or(|interval| interval.end.is_some()) {
                self.intervals.push(Interval { start: now, end: None });
            }
            entry.timing = Some((self.intervals.len() as u32 - 1, start_time.unwrap_or(now)));
        }
        for position in entry.dependencies.clone() {
            let (resource, kind) = self.dependencies[position as usize];
            let uses = &mut self.resources[resource as usize];
            match kind {
                _ if kind.writes() && uses.writers.last() != Some(&index) => uses.writers.push(index),
                DependencyKind::Read if delays_writers => uses.readers.push(index),
                _ => {}
            }
        }
        self.entries_by_digest.entry(entry.digest).or_default().push(index);
        self.entries.push(entry);
        index
    }

    pub fn add_pending_call(&mut self, model: &KernelModel, request: &Request) {
        if self.open_calls.contains_key(&request.thread) {
            return;
        }
        let poll = PollCall::decode(model, request);
        let start_entry = poll.as_ref().and_then(|poll| {
            let entry = build_call_entry(
                model,
                request,
                poll.compute_recorded_digest()?,
                Payload::Readiness(Box::default()),
            );
            let mut dependencies = poll.get_dependencies(poll.get_recorded_watches());
            dependencies.is_timed = false;
            let index = self.add_entry(
                model,
                Entry { is_repeatable: true, result: -1, ..entry },
                &dependencies,
                None,
                false,
            );
            self.entries[index as usize].expiry_index = EntryIndex::MAX;
            Some(index)
        });
        let dependencies =
            if poll.is_some() { Dependencies::default() } else { get_dependencies(model, request, None) };
        let call = PendingCall {
            thread: request.thread,
            call: request.call.number(),
            digest: compute_digest(model, request),
            dependencies: self.add_dependencies(&dependencies),
            is_input: request.call.role() == Role::Input
                || matches!(request.call.system_number(), Some(Sysno::wait4 | Sysno::waitid)),
            start_time: model.clocks.get_elapsed(),
            start_entry,
            entry: None,
        };
        let index = self.pending_calls.len() as u32;
        for position in call.dependencies.clone() {
            let (resource, kind) = self.dependencies[position as usize];
            self.resources[resource as usize].pending_writers.extend(kind.writes().then_some(index));
        }
        self.pending_calls.push(call);
        self.open_calls.insert(request.thread, (index, dependencies));
    }

    /// Ends the pending call of `thread`, if it has one. Returns its index and its dependencies at its start.
    fn end_pending_call(&mut self, thread: ThreadId) -> Option<(usize, Dependencies)> {
        let (index, dependencies) = self.open_calls.remove(&thread)?;
        let call = &self.pending_calls[index as usize];
        for position in call.dependencies.clone() {
            self.resources[self.dependencies[position as usize].0 as usize]
                .pending_writers
                .retain(|other| *other != index);
        }
        if let Some(start_entry) = call.start_entry {
            self.entries[start_entry as usize].expiry_index = self.entries.len() as EntryIndex - 1;
        }
        Some((index as usize, dependencies))
    }

    pub fn cancel_pending_calls(&mut self) {
        for thread in self.open_calls.keys().copied().collect::<Vec<_>>() {
            self.end_pending_call(thread);
        }
    }

    /// `file` is the file that the call has opened.
    pub fn add_call(
        &mut self,
        model: &KernelModel,
        request: &Request,
        answer: &Answer,
        dependencies: &Dependencies,
        file: Option<ObjectId>,
    ) {
        let call = request.call;
        let pending = self.end_pending_call(request.thread);
        if call.role() == Role::Clock {
            return;
        }
        let (mut digest, mut dependencies) =
            (compute_digest(model, request), std::borrow::Cow::Borrowed(dependencies));
        // Another thread has closed the descriptor, or changed a buffer, during the call.
        if let Some((index, initial_dependencies)) =
            pending.as_ref().filter(|(index, _)| self.pending_calls[*index].digest != digest)
        {
            digest = self.pending_calls[*index].digest;
            dependencies.to_mut().merge(initial_dependencies);
        }
        if is_interruption(answer) && call.system_number().is_some() {
            self.interruptions.insert(digest, model.input_count);
            return;
        }
        let created = get_created_descriptors(call, answer);
        self.note_initial_descriptors(model, call, answer, &created);
        let description = call.descriptor().and_then(|number| model.descriptors.get(number));
        let kind = description.map(|description| description.kind);
        let is_random = matches!(
            call.callee,
            Callee::System(Sysno::getrandom) | Callee::Instruction(Instruction::Random)
        ) || kind == Some(DescriptionKind::Inert { is_random: true });
        let is_repeatable = !is_random
            && call.role() != Role::Poll
            && !dependencies.iter().any(|dependency| dependency.kind.writes());
        let payload = match answer.outputs.iter().map(Bytes::len).sum() {
            0 => Payload::Empty,
            // A copy does not keep the trace's decompressed chunk in memory.
            ..=MAX_STORED_OUTPUT_SIZE if is_repeatable => {
                Payload::Outputs(answer.outputs.iter().map(|output| Bytes::copy_from_slice(output)).collect())
            }
            _ => Payload::InTrace,
        };
        let is_stream = matches!(kind, Some(DescriptionKind::Stream | DescriptionKind::Client))
            || matches!(kind, Some(DescriptionKind::Channel(end)) if !model.channels.is_counter(end));
        let entry = Entry {
            result: answer.result,
            object: answer.object,
            file: answer.file,
            appended_length: model.get_appended_length(request, answer),
            target: file.or(description.map(|description| description.id)),
            is_repeatable,
            is_complete_stream_write: is_stream
                && call.role() == Role::Output
                && answer.result == get_sent_length(call, request.memory()) as i64,
            ..build_call_entry(model, request, digest, payload)
        };
        let start_time = pending.as_ref().map(|(index, _)| self.pending_calls[*index].start_time);
        let index = self.add_entry(model, entry, &dependencies, start_time, true);
        self.entries_by_thread.entry(request.thread).or_default().push(index);
        pending.inspect(|(pending_index, _)| self.pending_calls[*pending_index].entry = Some(index));
    }

    /// The kernel allocates the lowest free number, so all lower numbers are open.
    fn note_initial_descriptors(
        &mut self,
        model: &KernelModel,
        call: &Call,
        answer: &Answer,
        created: &[i32],
    ) {
        let is_initial = |number: &i32| model.descriptors.has_inherited_state(*number);
        if let Some(number) = call.descriptor().filter(is_initial) {
            self.initially_open.insert(number, answer.result != Errno(libc::EBADF).result());
        }
        if matches!(call.system_number(), Some(Sysno::dup2 | Sysno::dup3 | Sysno::fcntl)) {
            return;
        }
        for &number in created {
            for lower in (self.allocation_limit..number.min(MAX_DESCRIPTOR_COUNT)).filter(is_initial) {
                self.initially_open.entry(lower).or_insert(true);
            }
            self.allocation_limit = self.allocation_limit.max(number);
            // A blocked `accept` reserves its number, which then seems inherited until `accept` returns.
            self.initially_open.extend(is_initial(&number).then_some((number, false)));
        }
    }

    pub fn add_poll(
        &mut self,
        model: &KernelModel,
        request: &Request,
        answer: &Answer,
        poll: &PollCall,
        ready: &[(Watch, i32)],
    ) {
        let start_time =
            self.end_pending_call(request.thread).map(|(index, _)| self.pending_calls[index].start_time);
        for (watch, events) in ready.iter().filter(|(watch, _)| watch.source == ReadinessSource::Client) {
            let payload = Payload::Readiness(Box::new([(watch.get_id(), *events)]));
            let entry = build_call_entry(model, request, get_readiness_digest(watch.get_id()), payload);
            let entry = Entry { is_repeatable: true, result: answer.result, ..entry };
            self.add_entry(model, entry, &poll.get_dependencies([watch].into_iter()), start_time, true);
        }
        if let Some(digest) = poll.compute_recorded_digest().filter(|_| answer.result >= 0) {
            let ready = ready.iter().filter(|(watch, _)| watch.source == ReadinessSource::Recorded);
            let is_repeatable = !ready.clone().any(|(watch, _)| watch.is_edge_triggered());
            let payload =
                Payload::Readiness(ready.map(|(watch, events)| (watch.get_id(), *events)).collect());
            let entry = Entry {
                is_repeatable,
                result: answer.result,
                ..build_call_entry(model, request, digest, payload)
            };
            self.add_entry(
                model,
                entry,
                &poll.get_dependencies(poll.get_recorded_watches()),
                start_time,
                true,
            );
        }
    }

    pub fn add_signal(&mut self, model: &KernelModel, info: SignalInfo, dependencies: &Dependencies) {
        let entry = build_entry(model, ThreadId::MAIN, 0, Payload::Signal(Box::new(info)));
        let index = self.add_entry(model, entry, dependencies, None, false);
        self.signals.push(index);
    }

    /// Gets the model after the reading.
    pub fn add_clock_reading(&mut self, model: &KernelModel, call: &Call) {
        let clock = get_clock(call);
        if let Some(time) = model.clocks.get_time(clock) {
            self.first_readings.entry(clock).or_insert(time);
        }
        if let Some(interval) = self.intervals.last_mut().filter(|_| crate::clocks::is_wall_clock(clock)) {
            interval.end.get_or_insert(model.clocks.get_elapsed());
        }
    }
}
