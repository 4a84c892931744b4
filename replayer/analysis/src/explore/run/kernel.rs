//! The ops that system calls and waits make.

use racewit_format::{Answer, Role, ThreadId};
use racewit_guest::calls::SYSCALL_LENGTH;
use racewit_guest::{Call, Guest, Reason};
use racewit_machine::Access;
use racewit_replay::replay::Replay;
use racewit_search::{Actor, Nature, Op, StepId, Touch};
use racewit_symbols::Origin;
use smallvec::smallvec;

use super::thread::{Action, Status};
use super::{KERNEL, OUTPUT, Run};
use crate::executor::{CallObserver, Executor, TimeoutScope};
use crate::explore::places::Deed;
use crate::explore::{Ending, Monitor};

/// A wait that ran out in the recording may do so at any moment this often, and then only as a last resort.
const EAGER_TIMEOUTS: u32 = 2;

impl Run<'_, '_> {
    /// The thread has begun to wait in the modelled kernel.
    pub(super) fn waits(&mut self, actor: Actor) {
        let id = self.thread(actor).id;
        let Some(wait) = self.replay.guest.process.wait(id).copied() else { return };
        let scope = self.executor.get_timeout_scope(self.replay, id);
        if let (Reason::Sleep { .. }, Some(_)) = (wait.reason, scope) {
            return self.pend(actor, Op { nature: Nature::Yield, ..Op::default() }, Action::TimeOut);
        }
        self.learn_futex_site();
        // The schedules in which such a wait expires early are not all run.
        self.report.bounded |= scope.is_some();
        let recorded = self.cut.summary.timeouts.get_expiry_count(id);
        let site = self.known.places.site(self.replay.guest.machine.cpu().pc, Deed::Instruction);
        let thread = self.thread(actor);
        thread.relock = thread.relock.map(|(mutex, _)| (mutex, true));
        let touches = thread.last_object.map(|object| Touch::write(object, 4)).into_iter().collect();
        let eager =
            scope == Some(TimeoutScope::Recorded) && thread.timeouts < recorded.clamp(1, EAGER_TIMEOUTS);
        self.pend(actor, Op { site, touches, nature: Nature::Wait, gate: None }, Action::TimeOut);
        if !eager {
            self.thread(actor).status = Status::Blocked;
        }
    }

    /// The live thread has waited or woken another by a system call. If that is in the user's own code,
    /// no function stands for it.
    pub(super) fn learn_futex_site(&mut self) {
        let pc = self.replay.guest.machine.cpu().pc - SYSCALL_LENGTH;
        if self.known.places.origin(&self.replay.space, pc) != Origin::Runtime {
            let site = self.known.places.site(pc, Deed::Instruction);
            self.known.history.lessons.shared.push(site);
        }
    }

    pub(super) fn stir_woken(&mut self, by: Option<Actor>) {
        for actor in self.actors() {
            let thread = &self.known.threads[actor.index()];
            if thread.status == Status::Blocked
                && self.replay.guest.process.is_runnable(thread.id)
                && !self.stirred.contains(&actor)
            {
                by.into_iter().for_each(|by| self.follow_last_step(actor, by));
                self.stirred.push(actor);
            }
        }
    }

    /// Expires the live thread's wait, unless it has ended. Returns whether the thread can go on.
    pub(super) fn time_out(&mut self, actor: Actor) -> bool {
        let (id, process) = (self.known.threads[actor.index()].id, &self.replay.guest.process);
        if process.is_runnable(id) {
            return true;
        }
        let is_sleep = process.wait(id).is_some_and(|wait| matches!(wait.reason, Reason::Sleep { .. }));
        self.thread(actor).timeouts += u32::from(!is_sleep);
        self.complete_wait(actor, |executor, replay, observer| {
            executor.try_expire_timeout(replay, id, TimeoutScope::Assumed, observer)
        })
    }

    /// Says whether the live thread's call is an op, or has blocked. Any other is answered here.
    pub(super) fn calls(&mut self, actor: Actor) -> bool {
        let id = self.thread(actor).id;
        let Some(&call) = self.replay.guest.process.call(id) else { return false };
        if call.role() != Role::Clock && self.must_fence(actor) {
            return true;
        }
        let console = matches!(call.descriptor(), Some(1 | 2));
        let object = match call.role() {
            _ if self.thread(actor).in_allocator() || self.thread(actor).failing => None,
            Role::Output if console => {
                (self.cut.orders_output && !self.thread(actor).in_output).then_some(OUTPUT)
            }
            Role::Clock | Role::Query => None,
            _ => (!console).then_some(KERNEL),
        };
        let (pc, caller) = (self.replay.guest.machine.cpu().pc, self.thread(actor).caller);
        let site = self.known.places.site(pc, Deed::Call(caller));
        let op = Op {
            site,
            touches: smallvec![Touch::write(object.unwrap_or(KERNEL), 4)],
            nature: Nature::Wait,
            gate: None,
        };
        self.pend(actor, op, Action::Call);
        object.is_some() || !self.try_call(actor)
    }

    /// Makes the live thread's call as the op of `step`, and says whether the thread can go on.
    pub(super) fn make_call(&mut self, actor: Actor, step: StepId) -> bool {
        let id = self.thread(actor).id;
        if !self.try_call(actor) {
            let op = self.known.history.order.steps[step].op.clone();
            if self.executor.get_timeout(&self.replay.guest, id).is_some_and(|time| time.is_zero()) {
                self.pend(actor, Op { nature: Nature::Yield, ..op }, Action::TimeOut);
            } else {
                self.report.bounded |= self.executor.get_timeout_scope(self.replay, id).is_some();
                self.thread(actor).op = op;
            }
            return false;
        }
        for other in self.actors() {
            let thread = self.thread(other);
            if (thread.status, thread.action) == (Status::Blocked, Action::Call) {
                thread.status = Status::Ready;
                self.known.history.follow(other, step);
            }
        }
        true
    }

    fn try_call(&mut self, actor: Actor) -> bool {
        let id = self.thread(actor).id;
        let is_retried = self.retried_actor.take_if(|retried| *retried == actor).is_some();
        // A signal may have ended the call.
        self.replay.guest.process.call(id).is_none()
            || self.complete_wait(actor, |executor, replay, observer| {
                executor.try_complete_call(replay, id, observer)
                    || is_retried && executor.try_complete_call_early(replay, id, observer)
            })
    }

    /// Lets `complete` end the thread's wait or call, and follows its effects. If it fails, the thread is blocked.
    pub(super) fn complete_wait(
        &mut self,
        actor: Actor,
        complete: impl FnOnce(&mut Executor<'_>, &mut Replay<'_>, &mut ResultObserver<'_>) -> bool,
    ) -> bool {
        let thread = &self.known.threads[actor.index()];
        let mut observer = ResultObserver {
            monitor: (self.crash.is_none() && self.goal.is_none()).then_some(&mut *self.monitor),
            accepts_any_failure: thread.failing || thread.in_allocator(),
            received: Vec::new(),
            is_progress: false,
        };
        if !complete(&mut self.executor, self.replay, &mut observer) {
            self.ending = self.ending.take().or(self.executor.get_failure().map(|_| Ending::Abandoned));
            self.thread(actor).status = Status::Blocked;
            return false;
        }
        let ResultObserver { received, is_progress, .. } = observer;
        if is_progress {
            self.thread(actor).spin.reset();
        }
        for access in received {
            let value = self.contents(&Touch::read(access.range.end - 8, 8));
            self.thread(actor).spin.wrote(access.range.start, value.unwrap_or(0));
        }
        self.take_notices(actor);
        true
    }
}

pub(super) struct ResultObserver<'m> {
    monitor: Option<&'m mut dyn Monitor>,
    accepts_any_failure: bool,
    /// The memory that the call has written.
    received: Vec<Access>,
    /// The call is no clock read and no poll that has timed out.
    is_progress: bool,
}

impl CallObserver for ResultObserver<'_> {
    fn observe_result(
        &mut self,
        guest: &mut Guest,
        thread: ThreadId,
        call: &Call,
        answer: &Answer,
        _is_internal: bool,
    ) {
        if let Some(monitor) = &mut self.monitor {
            monitor.answered(guest, thread, call, answer);
        }
        self.received = racewit_kernel::received_ranges(call, answer, guest.memory());
        self.is_progress = answer.role != Role::Clock && (answer.role != Role::Poll || answer.result != 0);
    }

    /// A call that was never recorded fails, as any may, where that changes only what is printed or how fast
    /// it goes: in the report of a failure, in an allocator, and when a stream looks at the console.
    fn accepts_failure(&self, _thread: ThreadId, call: &Call) -> bool {
        self.accepts_any_failure || call.role() == Role::Inspect && matches!(call.descriptor(), Some(1 | 2))
    }
}
