//! Gives results to the calls of one schedule that leaves the recorded order.

mod calls;
mod polls;
mod progress;
mod time;

use std::time::Duration;

use bytes::Bytes;
use racewit_format::{Answer, Event, Role, ThreadId};
use racewit_guest::{Errno, Guest, Journal, SignalInfo, Timeout};
use smallvec::{SmallVec, smallvec};
use zerocopy::IntoBytes;

use crate::call_log::{CallLog, EntryIndex, Payload};
use crate::call_wait::CallWait;
use crate::commutation::get_dependencies;
use crate::dependencies::Resource;
use crate::model::{CreatedIds, KernelModel};
use crate::polling::{PollCall, get_poll_timeout};
use crate::recorded_inputs::RecordedInputs;
use crate::request::Request;
use progress::{Obstacle, Ordering, Progress};
use time::TimeProgress;

/// Calls that the recording lacks are numbered from here, above the input index of any recorded call.
const FIRST_UNRECORDED_INDEX: u64 = 1 << 48;

/// One schedule's use of the recorded inputs.
#[derive(Clone)]
pub struct InputResolver<'r> {
    inputs: &'r RecordedInputs,
    /// The state of the kernel in this schedule.
    pub world: KernelModel,
    schedule: ScheduleProgress,
}

#[derive(Clone, Default)]
struct ScheduleProgress {
    entries: Progress,
    time: TimeProgress,
    /// The position in `CallLog::signals` of the next signal.
    signal_position: usize,
    /// Whether a signal has lost its cause, and so was not delivered.
    has_dropped_signal: bool,
    /// How many calls have had a result that was not recorded.
    unrecorded_count: u64,
}

/// An [`InputResolver`] without its inputs, so that the schedule can continue with a longer look-ahead.
#[derive(Clone)]
pub struct ResolverState {
    model: KernelModel,
    schedule: ScheduleProgress,
}

/// The search for the result of one call. It changes nothing.
struct Lookup<'a> {
    log: &'a CallLog,
    inputs: &'a RecordedInputs,
    model: &'a KernelModel,
    progress: &'a Progress,
    request: &'a Request<'a>,
    ordering: Ordering,
    random: fastrand::Rng,
}

/// A result, and what giving it does to the schedule's progress.
struct Resolution {
    answer: Answer,
    /// The entries that the call consumes or repeats.
    entries: SmallVec<[EntryIndex; 2]>,
    /// Whether the result comes from `entries`.
    is_recorded: bool,
    /// Whether the call leaves another state than `entries` did.
    diverges: bool,
    /// Whether a new descriptor has another number than in the recording.
    is_renumbered: bool,
}

impl Resolution {
    fn new(answer: Answer) -> Resolution {
        Resolution {
            answer,
            entries: SmallVec::new(),
            is_recorded: false,
            diverges: false,
            is_renumbered: false,
        }
    }

    fn from_entry(answer: Answer, index: EntryIndex) -> Resolution {
        Resolution { entries: smallvec![index], is_recorded: true, ..Resolution::new(answer) }
    }
}

impl Lookup<'_> {
    fn check_entry(&self, index: EntryIndex) -> Result<(), Obstacle> {
        let Request { guest, thread, .. } = *self.request;
        self.progress.check_entry(self.log, self.model, guest, Some(thread), index, self.ordering)
    }

    fn explain_obstacle(&self, obstacle: Obstacle) -> CallWait {
        self.progress.explain_obstacle(self.log, self.request.guest, self.request.thread, obstacle)
    }
}

impl<'r> InputResolver<'r> {
    /// `model` is that of the replay at the branch point of `inputs`.
    pub fn new(inputs: &'r RecordedInputs, mut model: KernelModel) -> InputResolver<'r> {
        model.detach_call_log();
        let schedule = ScheduleProgress {
            entries: Progress::new(inputs.first_entry),
            time: TimeProgress::new(&model),
            signal_position: inputs
                .log
                .0
                .borrow()
                .signals
                .partition_point(|index| *index < inputs.first_entry),
            ..ScheduleProgress::default()
        };
        InputResolver { inputs, world: model, schedule }
    }

    /// Returns the state from which `resume` continues.
    pub fn usage(&self) -> ResolverState {
        ResolverState { model: self.world.clone(), schedule: self.schedule.clone() }
    }

    /// `inputs` must have the same branch point as before.
    pub fn resume(inputs: &'r RecordedInputs, state: ResolverState) -> InputResolver<'r> {
        InputResolver { inputs, world: state.model, schedule: state.schedule }
    }

    fn resolve(
        &self,
        request: &Request,
        ordering: Ordering,
        is_timeout: bool,
    ) -> Result<Resolution, CallWait> {
        let lookup = Lookup {
            log: &self.inputs.log.0.borrow(),
            inputs: self.inputs,
            model: &self.world,
            progress: &self.schedule.entries,
            request,
            ordering,
            random: fastrand::Rng::with_seed(self.schedule.unrecorded_count),
        };
        match PollCall::decode(&self.world, request) {
            Some(poll) => lookup.resolve_poll(poll, is_timeout),
            None => lookup.resolve_call(is_timeout),
        }
    }

    /// Updates the progress and the model with `resolution`.
    fn commit(&mut self, request: &Request, resolution: Resolution) -> Answer {
        let Resolution { answer, entries, is_recorded, diverges, is_renumbered } = resolution;
        let (log, schedule) = (&*self.inputs.log.0.borrow(), &mut self.schedule);
        for &index in &entries {
            if is_recorded {
                schedule.entries.note_assumption(log, &self.world, request.guest, index);
                schedule.time.advance_to_entry(log, &mut self.world, Some(request.thread), index);
            }
            if !schedule.entries.is_consumed(index) {
                schedule.entries.note_caller(log, request.thread, index, is_recorded);
                schedule.entries.consume_entry(log, index);
            }
        }
        let dependencies =
            if diverges { get_dependencies(&self.world, request, Some(&answer)) } else { Default::default() };
        let written = dependencies
            .iter()
            .filter(|dependency| dependency.kind.writes())
            .map(|dependency| dependency.resource);
        for resource in written
            .chain(is_renumbered.then_some(Resource::AllDescriptors))
            .filter_map(|resource| log.find_resource(resource))
        {
            schedule.entries.mark_diverged(log, resource);
        }
        let ids = match entries.first().filter(|_| is_recorded).map(|index| log.get_entry(*index)) {
            Some(entry) => CreatedIds { input_index: entry.input_index, file: entry.target },
            None => {
                schedule.unrecorded_count += 1;
                CreatedIds { input_index: FIRST_UNRECORDED_INDEX + schedule.unrecorded_count, file: None }
            }
        };
        self.world.apply_answer(request, &answer, ids);
        answer
    }

    fn complete_call(&mut self, guest: &Guest, thread: ThreadId, ordering: Ordering) -> Option<Answer> {
        let request = Request::new(guest, thread)?;
        if request.call.role() == Role::Clock {
            return self.schedule.time.read_clock(self.inputs, &mut self.world, &request);
        }
        let resolution = self.resolve(&request, ordering, false).ok()?;
        Some(self.commit(&request, resolution))
    }

    /// Returns the result of the call of `thread`, unless it has to wait. The caller must give it to the guest.
    pub fn answer(&mut self, guest: &Guest, thread: ThreadId) -> Option<Answer> {
        self.complete_call(guest, thread, Ordering::Recorded)
    }

    /// Like `answer`, but also passes over earlier recorded calls that only observe what this call changes.
    /// Those calls lose their results, so this is for when no thread can run otherwise.
    pub fn answer_out_of_order(&mut self, guest: &Guest, thread: ThreadId) -> Option<Answer> {
        self.complete_call(guest, thread, Ordering::Relaxed)
    }

    /// Whether `answer`, or with `is_out_of_order` `answer_out_of_order`, has a result for a call that had to wait.
    pub fn has_result(&self, guest: &Guest, thread: ThreadId, is_out_of_order: bool) -> bool {
        let ordering = if is_out_of_order { Ordering::Relaxed } else { Ordering::Recorded };
        Request::new(guest, thread).is_some_and(|request| self.resolve(&request, ordering, false).is_ok())
    }

    /// Returns why `answer` has no result for the call of `thread`.
    pub fn explain_wait(&self, guest: &Guest, thread: ThreadId) -> CallWait {
        let request = Request::new(guest, thread).filter(|request| request.call.role() != Role::Clock);
        request
            .and_then(|request| self.resolve(&request, Ordering::Recorded, false).err())
            .unwrap_or(CallWait::NotRecorded)
    }

    /// Returns `ENOMEM`, with which any system call can fail, for a call that the recording lacks.
    pub fn refusal(&self, guest: &Guest, thread: ThreadId) -> Option<Answer> {
        let request = Request::new(guest, thread).filter(|request| request.call.system_number().is_some())?;
        let is_blocked = matches!(
            self.explain_wait(guest, thread),
            CallWait::BlockedInObject(_) | CallWait::BlockedInRecording
        );
        (!is_blocked && request.call.role() != Role::Poll).then(|| request.build_error(libc::ENOMEM))
    }

    /// Returns what the results so far assume of other processes, as sentences for a finding.
    pub fn get_assumptions(&self) -> Vec<String> {
        self.schedule.entries.get_assumptions().map(|assumption| assumption.describe().into()).collect()
    }

    /// Whether `thread` has consumed a result that it got in the recording after `branch_count` branches.
    pub fn has_consumed_after(&self, thread: ThreadId, branch_count: u64) -> bool {
        self.schedule.entries.get_max_branch_count(thread) > branch_count
    }

    /// Whether the recording has a signal, or a call that can cause one, that this schedule has not had.
    pub fn withholds_input(&self) -> bool {
        let log = &*self.inputs.log.0.borrow();
        let is_in_look_ahead =
            |index: EntryIndex| self.inputs.input_range.contains(&log.get_entry(index).input_index);
        let causes = [Resource::Kernel, Resource::AllConnections, Resource::AllNames].into_iter();
        let next_causes = causes
            .filter_map(|resource| self.schedule.entries.get_next_writer(log, log.find_resource(resource)?));
        self.schedule.has_dropped_signal
            || next_causes
                .chain(log.signals.get(self.schedule.signal_position).copied())
                .any(is_in_look_ahead)
    }

    /// Returns the timeout of the poll or the receive that `thread` is in, if it is in one that has a timeout.
    pub fn timeout_of(guest: &Guest, model: &KernelModel, thread: ThreadId) -> Option<Duration> {
        let request = Request::new(guest, thread)?;
        get_poll_timeout(&request).or_else(|| model.get_receive_timeout(request.call))
    }

    /// Returns the result of the call of `thread` at its timeout, unless the model cannot rule out an event.
    pub fn time_out(&mut self, guest: &Guest, thread: ThreadId) -> Option<Answer> {
        let (request, time) = (Request::new(guest, thread)?, Self::timeout_of(guest, &self.world, thread)?);
        let resolution = self.resolve(&request, Ordering::Recorded, true).ok()?;
        let expiry_result = if request.call.role() == Role::Poll { 0 } else { Errno(libc::EAGAIN).result() };
        if resolution.answer.result == expiry_result {
            self.world.expire_timeout(Timeout { clock: libc::CLOCK_MONOTONIC, absolute: false, time });
        }
        Some(self.commit(&request, resolution))
    }

    /// Consumes the next recorded signal from outside that the process handles or waits for, once all that
    /// may have caused it has happened. Any other signal would be ignored or would only end the process.
    pub fn take_signal(&mut self, guest: &Guest) -> Option<SignalInfo> {
        let (log, schedule, process) = (&*self.inputs.log.0.borrow(), &mut self.schedule, &guest.process);
        loop {
            let index = *log.signals.get(schedule.signal_position)?;
            let entry = Some(log.get_entry(index))
                .filter(|entry| self.inputs.input_range.contains(&entry.input_index))?;
            let Payload::Signal(info) = &entry.payload else { return None };
            let is_expired = schedule.entries.is_expired(log, index);
            if !is_expired {
                schedule.entries.check_entry(log, &self.world, guest, None, index, Ordering::Relaxed).ok()?;
            }
            schedule.signal_position += 1;
            schedule.has_dropped_signal |= is_expired;
            let is_expected = process.actions[info.signal as usize - 1].is_handler()
                || process
                    .threads()
                    .all(|(_, thread)| thread.mask & racewit_guest::signal_bit(info.signal) != 0)
                || process.threads().any(|(_, thread)| {
                    thread.awaited_signals() & racewit_guest::signal_bit(info.signal) != 0
                });
            if is_expected && !is_expired {
                schedule.time.advance_to_entry(log, &mut self.world, None, index);
                return Some(**info);
            }
        }
    }

    /// Delivers the signal that `take_signal` returns. Returns whether there was one.
    pub fn send_signal(&mut self, guest: &mut Guest, journal: &mut Journal<Vec<Event>>) -> bool {
        let Some(info) = self.take_signal(guest) else { return false };
        journal.note(guest, Event::Signal(Bytes::copy_from_slice(info.as_bytes())));
        guest.raise(info, journal.current());
        true
    }
}
