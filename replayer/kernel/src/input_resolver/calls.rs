//! Finds the result of a call other than a poll or a clock reading. In order of preference, it is one that the
//! model computes, a recorded one that is available, or one that the kernel can give in any state.

use std::os::fd::RawFd;

use bytes::Bytes;
use racewit_format::{Answer, Role};
use racewit_guest::Errno;
use racewit_guest::calls::Callee;
use smallvec::SmallVec;
use syscalls::Sysno;

use super::progress::{Obstacle, Ordering};
use super::{Lookup, Resolution};
use crate::accesses::get_sent_length;
use crate::call_digest::compute_digest;
use crate::call_log::{Entry, EntryIndex, Payload};
use crate::call_wait::CallWait;
use crate::channels::Prediction;
use crate::dependencies::{DependencyKind, Resource};
use crate::descriptors::{DescriptionKind, ObjectId, get_created_descriptors};
use crate::files::add_to_size;

/// How many of its next recorded calls are searched for the call that a thread makes. A thread that keeps its
/// recorded path finds the first, and one that does not falls back on the index by digest.
const MAX_OWN_SCAN: usize = 16;
/// How many earlier results of a call are tried for one that is still valid.
const MAX_REPEAT_SCAN: usize = 4;

impl Lookup<'_> {
    /// With `is_timeout`, returns the result of the call once its `SO_RCVTIMEO` has expired.
    pub(super) fn resolve_call(&self, is_timeout: bool) -> Result<Resolution, CallWait> {
        let call = self.request.call;
        if matches!(call.role(), Role::Fork | Role::Exec) {
            return Err(CallWait::NotRecorded);
        }
        let digest = compute_digest(self.model, self.request);
        let blocking_object = match self.model.predict(self.request) {
            Prediction::Result(answer) if !self.is_recorded_as_unlisted(digest) => {
                return Ok(self.match_computed_result(digest, answer));
            }
            Prediction::Result(answer) if self.ordering == Ordering::Relaxed => {
                return Ok(self.match_computed_result(digest, answer));
            }
            Prediction::Blocked(_) if is_timeout => {
                return Ok(self.match_computed_result(digest, self.request.build_error(libc::EAGAIN)));
            }
            Prediction::Blocked(object) => Some(object),
            Prediction::Result(_) | Prediction::Unknown => None,
        };
        let resolution =
            self.resolve_uncomputed_call(digest).and_then(|resolution| self.allocate_descriptors(resolution));
        resolution.or_else(|wait| {
            let wait = match wait {
                // A listener takes connections in any order, but the recording has results for only one.
                CallWait::AwaitsRecordedCall { .. } if self.follows_other_connect(digest) => {
                    CallWait::NotRecorded
                }
                _ => blocking_object.map_or(wait, CallWait::BlockedInObject),
            };
            let is_blocking = matches!(wait, CallWait::BlockedInObject(_) | CallWait::BlockedInRecording)
                || self.log.was_interrupted(digest, self.inputs.input_range.start);
            self.interrupt_call(is_blocking).ok_or(wait)
        })
    }

    /// Whether the channel of the call was no longer exact at the call's next recorded instance, and that instance can still be
    /// consumed. A computed result would then pass unlisted calls, which would lose theirs.
    fn is_recorded_as_unlisted(&self, digest: u64) -> bool {
        let is_channel =
            self.request.call.descriptor().is_some_and(|number| self.model.is_exact_channel(number));
        is_channel
            && self.find_candidates(digest).into_iter().flatten().next().is_some_and(|index| {
                let dependencies = &self.log.get_entry(index).dependencies;
                let is_unlisted = |&(resource, kind): &(u32, DependencyKind)| {
                    kind.writes() && self.log.resources[resource as usize].resource == Resource::Kernel
                };
                self.log.get_dependencies(dependencies).iter().any(is_unlisted)
                    && !self.progress.has_diverged_dependency(self.log, dependencies)
            })
    }

    /// Whether the call is a `connect` to a local listener whose recorded result comes after a `connect` that another
    /// thread has not made yet.
    fn follows_other_connect(&self, digest: u64) -> bool {
        let is_other_connect =
            |call: u16, thread| call == self.request.call.number() && thread != self.request.thread;
        // `accept` can return while the `connect` that caused it is in progress.
        let has_other_connect = |index: EntryIndex| {
            let entry = self.log.get_entry(index);
            let overlaps = self.log.get_overlaps(entry).iter();
            let mut pending = overlaps.map(|overlap| &self.log.pending_calls[overlap.pending_index as usize]);
            !self.progress.is_consumed(index)
                && (is_other_connect(entry.call, entry.thread)
                    || pending.any(|call| is_other_connect(call.call, call.thread)))
        };
        let get_earlier_entries = || {
            let first = self.progress.get_next_writer(self.log, self.log.find_resource(Resource::Kernel)?)?;
            Some(first..self.find_candidates(digest).into_iter().flatten().next()?)
        };
        self.model.is_local_connect(self.request)
            && get_earlier_entries().is_some_and(|mut indices| indices.any(has_other_connect))
    }

    fn resolve_uncomputed_call(&self, digest: u64) -> Result<Resolution, CallWait> {
        let wait = match self.find_recorded_result(digest) {
            Ok(resolution) => return Ok(resolution),
            Err(wait) => wait,
        };
        if wait.is_ordering() && self.ordering == Ordering::Recorded {
            return Err(wait);
        }
        // Without its recorded result, a new description would lose the results of all later calls on it.
        let creates_description = self.request.call.role() == Role::Create && wait != CallWait::NotRecorded;
        let answer =
            self.model.synthesize(self.request, &mut self.random.clone()).filter(|_| !creates_description);
        match answer {
            Some(answer) => Ok(self.match_computed_result(digest, answer)),
            None if wait == CallWait::NotRecorded => self.replace_stream_write().unwrap_or(Err(wait)),
            None => Err(wait),
        }
    }

    /// Returns the caller's own next unconsumed entry for which `is_match` holds.
    fn find_own_entry(&self, is_match: impl Fn(EntryIndex, &Entry) -> bool) -> Option<EntryIndex> {
        let entries = self.progress.get_own_entries(self.log, self.request.thread).iter().take(MAX_OWN_SCAN);
        entries
            .copied()
            .find(|index| !self.progress.is_consumed(*index) && is_match(*index, self.log.get_entry(*index)))
    }

    /// Returns the caller's own next entry with `digest`, then the first of any thread. A result belongs to the
    /// call and the state, not to the thread that got it.
    fn find_candidates(&self, digest: u64) -> [Option<EntryIndex>; 2] {
        let first = self.progress.split_entries(self.log, digest).1.first().copied();
        match first.map(|first| self.log.get_entry(first).thread) {
            Some(thread) if thread != self.request.thread => [
                self.find_own_entry(|index, entry| {
                    entry.digest == digest && !self.progress.is_expired(self.log, index)
                }),
                first,
            ],
            _ => [first, None],
        }
    }

    /// Returns a repeatable result with `digest` that has been consumed and is still valid.
    pub(super) fn find_repeatable_entry(&self, digest: u64) -> Option<EntryIndex> {
        let mut earlier =
            self.progress.split_entries(self.log, digest).0.iter().rev().take(MAX_REPEAT_SCAN).copied();
        let valid = earlier
            .find(|index| !self.progress.is_expired(self.log, *index) && self.check_entry(*index).is_ok());
        valid.filter(|index| self.log.get_entry(*index).is_repeatable)
    }

    fn find_recorded_result(&self, digest: u64) -> Result<Resolution, CallWait> {
        let [own, other] = self.find_candidates(digest);
        let mut waits = SmallVec::<[CallWait; 2]>::new();
        for index in own.into_iter().chain(other) {
            match self.check_entry(index) {
                Ok(()) => {
                    return self.build_recorded_answer(index);
                }
                Err(obstacle) => waits.push(self.explain_obstacle(obstacle)),
            }
        }
        // A thread that polls for a change waits for its recorded result. Repeating the old one would not end.
        let awaits_own_result = own.is_some() && waits[0].is_ordering();
        if let Some(index) = self.find_repeatable_entry(digest).filter(|_| !awaits_own_result)
            && let Ok(resolution) = self.build_recorded_answer(index)
        {
            return Ok(resolution);
        }
        Err(waits
            .into_iter()
            .find(|wait| wait.is_ordering())
            .unwrap_or_else(|| self.explain_missing_entry(digest)))
    }

    fn explain_missing_entry(&self, digest: u64) -> CallWait {
        let has_same_state = |dependencies| !self.progress.has_diverged_dependency(self.log, dependencies);
        let has_blocked =
            self.log.find_unfinished_call(digest).is_some_and(|call| has_same_state(&call.dependencies))
                || self.log.was_interrupted(digest, self.inputs.input_range.start);
        if has_blocked { CallWait::BlockedInRecording } else { CallWait::NotRecorded }
    }

    fn build_recorded_answer(&self, index: EntryIndex) -> Result<Resolution, CallWait> {
        let entry = self.log.get_entry(index);
        let outputs = match &entry.payload {
            Payload::Outputs(outputs) => outputs.iter().cloned().collect(),
            Payload::InTrace => match self.inputs.get_answer(entry.input_index) {
                Some(answer) => answer.outputs.clone(),
                None if entry.input_index >= self.inputs.input_range.end && self.inputs.is_truncated => {
                    return Err(CallWait::BeyondLookAhead);
                }
                None => return Err(CallWait::NotRecorded),
            },
            _ => SmallVec::new(),
        };
        let mut answer = Answer {
            object: entry.object,
            file: entry.file,
            outputs,
            ..self.request.build_answer(entry.result)
        };
        if let Some((recorded_length, length)) =
            entry.appended_length.zip(self.model.get_appended_length(self.request, &answer))
        {
            add_to_size(&mut answer, length - recorded_length);
        }
        // `mprotect` and `munmap` are not recorded, so a buffer can have other permissions than it had.
        let has_effect = self.log.get_dependencies(&entry.dependencies).iter().any(|(_, kind)| kind.writes());
        match self.request.can_store_outputs(&answer) {
            _ if entry.result == Errno(libc::EFAULT).result() && self.request.can_access_buffers() => {
                Err(CallWait::NotRecorded)
            }
            true => Ok(Resolution::from_entry(answer, index)),
            false if !has_effect && !self.request.can_store_first_byte() => {
                Ok(Resolution::new(self.request.build_error(libc::EFAULT)))
            }
            false => Err(CallWait::NotRecorded),
        }
    }

    fn get_target(&self) -> Option<ObjectId> {
        Some(self.model.descriptors.get(self.request.call.descriptor()?)?.id)
    }

    /// Pairs a result that the model has computed with the recorded call that it stands for, if there is one.
    fn match_computed_result(&self, digest: u64, answer: Answer) -> Resolution {
        let same_call = self.find_candidates(digest).into_iter().flatten().next();
        let is_as_recorded = same_call.is_some_and(|index| {
            let is_available = matches!(self.check_entry(index), Ok(()) | Err(Obstacle::EarlierRead(_)));
            is_available && self.log.get_entry(index).result == answer.result
        });
        let (number, target) = (self.request.call.number(), self.get_target());
        let entry = same_call.or_else(|| {
            self.find_own_entry(|_, entry| (entry.call, entry.target) == (number, target) && target.is_some())
        });
        // A call that is repeated until it fails has yet to reach its recorded failure.
        let entry = entry.filter(|index| answer.result < 0 || self.log.get_entry(*index).result >= 0);
        Resolution {
            entries: entry.into_iter().collect(),
            is_recorded: false,
            diverges: !is_as_recorded,
            ..Resolution::new(answer)
        }
    }

    /// Lets a write to a socket or a pipe take the position of the caller's next recorded one, which had other
    /// bytes. The write succeeds as that one did, and all that the peer does afterwards is unknown.
    fn replace_stream_write(&self) -> Option<Result<Resolution, CallWait>> {
        let call = self.request.call;
        let description = self.model.descriptors.get(call.descriptor()?)?;
        let has_plain_arguments = match call.system_number()? {
            Sysno::write | Sysno::writev => true,
            Sysno::sendto => {
                call.arguments[4] == 0
                    && call.arguments[3] as i32 & !(libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT) == 0
            }
            Sysno::sendmsg => description.kind == DescriptionKind::Client,
            _ => false,
        };
        if !has_plain_arguments
            || !self.request.can_load_inputs()
            || matches!(description.kind, DescriptionKind::Channel(end) if self.model.channels.is_exact(end))
        {
            return None;
        }
        let index = self
            .find_own_entry(|_, entry| (entry.call, entry.target) == (call.number(), Some(description.id)))?;
        let (entry, length) =
            (self.log.get_entry(index), get_sent_length(call, self.request.memory()) as i64);
        // A stream that was writable takes `PIPE_BUF` bytes without blocking.
        if !entry.is_complete_stream_write
            || length > entry.result.max(libc::PIPE_BUF as i64)
            || self.progress.is_expired(self.log, index)
        {
            return None;
        }
        Some(match self.check_entry(index) {
            Ok(()) | Err(Obstacle::Diverged) => {
                let answer = Answer { object: entry.object, ..self.request.build_answer(length) };
                Ok(Resolution { diverges: true, ..Resolution::from_entry(answer, index) })
            }
            Err(obstacle) => Err(self.explain_obstacle(obstacle)),
        })
    }

    /// Ends a call without a result if the caller has a signal to handle. A call that may not block is
    /// restarted afterwards, as if the signal had come just before it.
    pub(super) fn interrupt_call(&self, is_blocking: bool) -> Option<Resolution> {
        let has_signal = matches!(self.request.call.callee, Callee::System(_))
            && self.request.guest.has_deliverable_signal(self.request.thread);
        has_signal.then(|| match is_blocking {
            true => Resolution::new(self.request.build_error(libc::EINTR)),
            false => Resolution::new(self.request.build_answer(racewit_machine::host::NOT_STARTED)),
        })
    }

    fn is_free_number(&self, number: RawFd) -> bool {
        match self.model.descriptors.has_inherited_state(number) {
            true => !self.log.was_initially_open(number).unwrap_or(number <= libc::STDERR_FILENO),
            false => self.model.descriptors.get(number).is_none(),
        }
    }

    /// Gives the descriptors that the call creates the lowest free numbers, as the kernel does.
    fn allocate_descriptors(&self, mut resolution: Resolution) -> Result<Resolution, CallWait> {
        let call = self.request.call;
        let recorded = get_created_descriptors(call, &resolution.answer);
        if recorded.is_empty() || matches!(call.system_number(), Some(Sysno::dup2 | Sysno::dup3)) {
            return Ok(resolution);
        }
        if self.model.has_untracked_descriptors {
            let is_valid =
                resolution.is_recorded && recorded.iter().all(|number| self.is_free_number(*number));
            return is_valid.then_some(resolution).ok_or(CallWait::NotRecorded);
        }
        let minimum = if call.system_number() == Some(Sysno::fcntl) { call.arguments[2] as RawFd } else { 0 };
        let free = (minimum..RawFd::MAX).filter(|number| self.is_free_number(*number));
        let numbers: SmallVec<[RawFd; 2]> = free.take(recorded.len()).collect();
        let limit = self.model.descriptor_limit.unwrap_or(u64::MAX);
        if numbers.len() < recorded.len() || numbers.iter().any(|number| *number as u64 >= limit) {
            let fails_without_effect =
                matches!(call.role(), Role::Create | Role::Duplicate | Role::Open { .. })
                    && (minimum as u64) < limit;
            return fails_without_effect
                .then(|| Resolution::new(self.request.build_error(libc::EMFILE)))
                .ok_or(CallWait::NotRecorded);
        }
        resolution.is_renumbered = numbers != recorded;
        match call.system_number() {
            _ if !resolution.is_renumbered => {}
            Some(Sysno::recvmsg) => return Err(CallWait::NotRecorded),
            Some(Sysno::pipe | Sysno::pipe2 | Sysno::socketpair) => {
                resolution.answer.outputs =
                    [Bytes::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()))].into();
            }
            _ => resolution.answer.result = numbers[0].into(),
        }
        Ok(resolution)
    }
}
