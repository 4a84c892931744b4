//! Executes schedules that were not recorded, for `confirm` and `explore`.
//!
//! A scheduler only chooses threads. The [`Executor`] alone completes their calls, expires their timeouts and
//! appends to the journal, so no execution contains a result or a timeout without the assumption that it needs.

mod summary;
mod timeouts;

use std::time::Duration;

use bytes::Bytes;
use racewit_format::{Addr, Answer, Event, Role, ThreadId};
use racewit_guest::{Call, Guest, Journal, Stop, Unsupported};
use racewit_kernel::{CallWait, InputResolver, RecordedInputs, ResolverState};
use racewit_replay::Error;
use racewit_replay::replay::{Replay, Step};
use rustc_hash::FxHashMap;

pub use summary::{RecordingSummary, TimeSlice};
pub use timeouts::TimeoutScope;
use timeouts::{RecordedTimeouts, TimeoutPolicy};

/// Lets a scheduler see the calls that the executor completes.
pub trait CallObserver {
    /// Is called before the guest receives `answer`. `is_internal` says that the call is on a channel
    /// whose ends are all in this process.
    fn observe_result(
        &mut self,
        _guest: &mut Guest,
        _thread: ThreadId,
        _call: &Call,
        _answer: &Answer,
        _is_internal: bool,
    ) {
    }

    /// Is called after the guest has received `answer`.
    fn observe_completion(
        &mut self,
        _replay: &mut Replay<'_>,
        _thread: ThreadId,
        _call: &Call,
        _answer: &Answer,
    ) {
    }

    /// Returns whether `call` may fail with `ENOMEM` if the recording has no result for it.
    fn accepts_failure(&self, _thread: ThreadId, _call: &Call) -> bool {
        false
    }
}

impl CallObserver for () {}

/// What an execution needs that the recording does not show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assumptions {
    /// The threads for which a timeout expires that did not expire in the recording.
    pub timeout_threads: Vec<ThreadId>,
    /// One sentence for each assumption of the kernel model.
    pub kernel: Vec<String>,
}

/// An execution so far: the events that replay it from the branch point, and its assumptions.
#[derive(Clone, Default)]
pub struct Execution {
    pub events: Vec<Event>,
    pub assumptions: Assumptions,
}

/// An [`Executor`] without its recorded inputs, so that it can continue with a longer look-ahead.
#[derive(Clone)]
pub struct ExecutorState {
    journal: Journal<Vec<Event>>,
    resolver: ResolverState,
    timeouts: TimeoutPolicy,
}

#[derive(Clone)]
pub struct Executor<'a> {
    inputs: InputResolver<'a>,
    journal: Journal<Vec<Event>>,
    recorded_timeouts: &'a RecordedTimeouts,
    timeouts: TimeoutPolicy,
    /// Counts the events that can make a result available.
    change_count: u64,
    /// For each thread, the `change_count` at which its call last had no result.
    failed_attempts: FxHashMap<ThreadId, u64>,
    /// Set once the guest has met something that racewit does not support. The execution cannot continue.
    failure: Option<String>,
}

impl<'a> Executor<'a> {
    /// Starts an execution at the present state of `replay`, which is the branch point of `inputs`.
    pub fn new(replay: &mut Replay<'_>, inputs: &'a RecordedInputs, summary: &'a RecordingSummary) -> Self {
        // The probe at which the current thread last stopped may have been replaced since.
        replay.guest.machine.cpu_mut().forget_probe();
        let mut executor = Executor {
            inputs: InputResolver::new(inputs, replay.world.clone()),
            journal: Journal::new(Vec::new(), replay.current),
            recorded_timeouts: &summary.timeouts,
            timeouts: TimeoutPolicy::default(),
            change_count: 0,
            failed_attempts: FxHashMap::default(),
            failure: None,
        };
        executor.journal.pause(&replay.guest);
        executor.begin_waits(&replay.guest);
        executor
    }

    /// Starts an execution with the `events` of an earlier one from the same branch point. `on_step` sees each step.
    pub fn from_events(
        replay: &mut Replay<'_>,
        inputs: &'a RecordedInputs,
        summary: &'a RecordingSummary,
        events: Vec<Event>,
        on_step: impl FnMut(&mut Replay<'_>, &Step),
    ) -> Result<Self, Error> {
        let mut executor = Executor::new(replay, inputs, summary);
        let resolver = &mut executor.inputs;
        let consume_input = |Replay { guest, current, .. }: &Replay<'_>, event: &Event| match event {
            Event::Answer(_) => {
                _ = resolver
                    .answer_out_of_order(guest, *current)
                    .or_else(|| resolver.time_out(guest, *current))
            }
            Event::Signal(_) => _ = resolver.take_signal(guest),
            Event::Timeout(thread)
                if let Some(timeout) = guest.process.wait(*thread).and_then(|wait| wait.timeout) =>
            {
                resolver.world.expire_timeout(timeout)
            }
            _ => {}
        };
        replay.detour(&events, consume_input, on_step)?;
        executor.journal = Journal::new(events, replay.current);
        executor.begin_waits(&replay.guest);
        Ok(executor)
    }

    fn begin_waits(&mut self, guest: &Guest) {
        guest
            .process
            .threads()
            .for_each(|(thread, _)| self.timeouts.begin_wait(guest, &self.inputs.world, thread));
    }

    /// Continues from `state`. `inputs` must have the same branch point as before, and no less look-ahead.
    pub fn resume(state: ExecutorState, inputs: &'a RecordedInputs, summary: &'a RecordingSummary) -> Self {
        Executor {
            inputs: InputResolver::resume(inputs, state.resolver),
            journal: state.journal,
            recorded_timeouts: &summary.timeouts,
            timeouts: state.timeouts,
            change_count: 0,
            failed_attempts: FxHashMap::default(),
            failure: None,
        }
    }

    pub fn save_state(&self) -> ExecutorState {
        ExecutorState {
            journal: self.journal.clone(),
            resolver: self.inputs.usage(),
            timeouts: self.timeouts.clone(),
        }
    }

    pub fn get_inputs(&self) -> &InputResolver<'a> {
        &self.inputs
    }

    pub fn get_current_thread(&self) -> ThreadId {
        self.journal.current()
    }

    pub fn get_failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn has_assumed_timeout(&self) -> bool {
        !self.timeouts.assumed_threads.is_empty()
    }

    /// Makes `thread` the current thread, in the machine and in the journal.
    pub fn switch_thread(&mut self, guest: &mut Guest, thread: ThreadId) {
        self.journal.switch(guest, thread);
    }

    /// Runs the runnable `thread` for at most `max_branch_count` branches, which must not be 0.
    #[inline]
    pub fn run_thread(&mut self, guest: &mut Guest, thread: ThreadId, max_branch_count: u64) -> Option<Stop> {
        self.journal.switch(guest, thread);
        let result = guest.run(thread, max_branch_count);
        self.process_stop(guest, thread, result)
    }

    /// Runs one instruction of the runnable `thread`.
    pub fn step_thread(&mut self, guest: &mut Guest, thread: ThreadId) -> Option<Stop> {
        self.journal.switch(guest, thread);
        let result = guest.step(thread);
        self.process_stop(guest, thread, result)
    }

    #[inline]
    fn process_stop(
        &mut self,
        guest: &Guest,
        thread: ThreadId,
        result: Result<Stop, Unsupported>,
    ) -> Option<Stop> {
        let stop = result.inspect_err(|error| self.failure = Some(error.0.clone())).ok()?;
        if matches!(stop, Stop::Modelled | Stop::Calling) {
            self.timeouts.begin_wait(guest, &self.inputs.world, thread);
        }
        self.change_count += u64::from(!matches!(stop, Stop::Probe | Stop::Yielded));
        Some(stop)
    }

    /// Completes the call of `thread`, if it is in one and the kernel model has a result for it.
    pub fn try_complete_call(
        &mut self,
        replay: &mut Replay<'_>,
        thread: ThreadId,
        observer: &mut impl CallObserver,
    ) -> bool {
        let Some(call) = replay.guest.process.call(thread) else { return false };
        let has_changed = self.failed_attempts.insert(thread, self.change_count) != Some(self.change_count);
        let answer = has_changed.then(|| self.inputs.answer(&replay.guest, thread)).flatten().or_else(|| {
            observer.accepts_failure(thread, call).then(|| self.inputs.refusal(&replay.guest, thread))?
        });
        answer.is_some_and(|answer| self.complete_call(replay, thread, answer, observer))
    }

    /// Completes the call of `thread` although recorded calls that only observe its effect have not been made. They
    /// lose their results, so this is for when no thread can run otherwise.
    pub fn try_complete_call_early(
        &mut self,
        replay: &mut Replay<'_>,
        thread: ThreadId,
        observer: &mut impl CallObserver,
    ) -> bool {
        let answer = replay
            .guest
            .process
            .call(thread)
            .and_then(|_| self.inputs.answer_out_of_order(&replay.guest, thread));
        answer.is_some_and(|answer| self.complete_call(replay, thread, answer, observer))
    }

    /// Returns why the call of `thread` has no result.
    pub fn explain_call_wait(&self, guest: &Guest, thread: ThreadId) -> CallWait {
        let is_poll = guest.process.call(thread).is_some_and(|call| call.role() == Role::Poll);
        match self.inputs.explain_wait(guest, thread) {
            // The receive could time out, but the model does not know that its socket is empty.
            CallWait::AwaitsRecordedCall { .. }
                if !is_poll && self.timeouts.has_short_timeout(guest, thread) =>
            {
                CallWait::NotRecorded
            }
            wait => wait,
        }
    }

    /// Returns the duration of the timed wait that `thread` is in, if it is in one.
    pub fn get_timeout(&self, guest: &Guest, thread: ThreadId) -> Option<Duration> {
        self.timeouts.get_duration(guest, thread)
    }

    /// Returns the narrowest scope in which the wait of `thread` can expire, if there is one.
    pub fn get_timeout_scope(&mut self, replay: &Replay<'_>, thread: ThreadId) -> Option<TimeoutScope> {
        self.timeouts.get_scope(replay, self.recorded_timeouts, thread)
    }

    /// Expires the sleep or timed wait of `thread`, if `scope` includes it.
    pub fn try_expire_timeout(
        &mut self,
        replay: &mut Replay<'_>,
        thread: ThreadId,
        scope: TimeoutScope,
        observer: &mut impl CallObserver,
    ) -> bool {
        let Some(needed) = self.get_timeout_scope(replay, thread).filter(|needed| *needed <= scope) else {
            return false;
        };
        if let Some(timeout) = replay.guest.process.wait(thread).and_then(|wait| wait.timeout) {
            self.timeouts.end_wait(thread, needed);
            self.inputs.world.expire_timeout(timeout);
            self.journal.time_out(&mut replay.guest, thread);
            self.change_count += 1;
            return true;
        }
        self.inputs.time_out(&replay.guest, thread).is_some_and(|answer| {
            self.timeouts.end_wait(thread, needed);
            self.complete_call(replay, thread, answer, observer)
        })
    }

    /// Advances the clock by the longest timeout that may be assumed, if `thread` has been polling it.
    pub fn try_expire_deadline(&mut self, thread: ThreadId) -> bool {
        let timeout = self.timeouts.take_polled_deadline(thread);
        timeout.inspect(|timeout| self.inputs.world.expire_timeout(*timeout)).is_some()
    }

    /// Delivers the next recorded signal from outside the process, if the kernel model allows it now.
    pub fn try_deliver_signal(&mut self, guest: &mut Guest) -> bool {
        let is_delivered = self.inputs.send_signal(guest, &mut self.journal);
        self.change_count += u64::from(is_delivered);
        is_delivered
    }

    /// Writes `bytes` at `address` as a store of the current thread that becomes visible now.
    pub fn store_memory(&mut self, guest: &mut Guest, address: Addr, bytes: Bytes) {
        if guest.machine.memory.put(address, &bytes[..]).is_ok() {
            self.journal.note(guest, Event::Store(address, bytes));
        }
    }

    /// Notes that `thread` is at one of a finding's accesses.
    pub fn mark_thread(&mut self, guest: &Guest, thread: ThreadId) {
        self.journal.note(guest, Event::Mark(thread));
    }

    pub fn get_assumptions(&self) -> Assumptions {
        Assumptions {
            timeout_threads: self.timeouts.assumed_threads.clone(),
            kernel: self.inputs.get_assumptions(),
        }
    }

    /// Returns the execution so far, followed by a mark for each of `threads`, which are at a finding's accesses.
    pub fn get_marked_execution(&self, guest: &Guest, threads: &[ThreadId]) -> Execution {
        let mut journal = self.journal.clone();
        threads.iter().for_each(|thread| journal.note(guest, Event::Mark(*thread)));
        Execution { events: journal.sink, assumptions: self.get_assumptions() }
    }

    /// Ends the journal at the present state of `guest`.
    pub fn finish_execution(mut self, guest: &Guest) -> Execution {
        if guest.process.ended.is_some() {
            self.journal.sink.push(Event::End { count: guest.cpu(self.journal.current()).count });
        } else {
            self.journal.pause(guest);
        }
        Execution { assumptions: self.get_assumptions(), events: self.journal.sink }
    }

    fn complete_call(
        &mut self,
        replay: &mut Replay<'_>,
        thread: ThreadId,
        answer: Answer,
        observer: &mut impl CallObserver,
    ) -> bool {
        let call = *replay.guest.process.call(thread).expect("the thread is in a call");
        self.change_count += 1;
        self.journal.switch(&mut replay.guest, thread);
        if answer.role == Role::Clock {
            self.timeouts.count_clock_reading(thread);
        }
        let is_internal = answer.descriptor.is_some_and(|number| self.inputs.world.is_exact_channel(number));
        observer.observe_result(&mut replay.guest, thread, &call, &answer, is_internal);
        let file =
            answer.file.map(|id| replay.library.file(id)).transpose().map_err(|error| error.to_string());
        let result = file.and_then(|file| {
            self.journal.answer(&mut replay.guest, answer.clone(), file.as_ref()).map_err(|error| error.0)
        });
        match result {
            Ok(()) => observer.observe_completion(replay, thread, &call, &answer),
            Err(cause) => self.failure = Some(cause),
        }
        self.failure.is_none()
    }
}
