//! What happens when no thread has an op on offer: waits end as a last resort, or the execution does.

use std::hash::BuildHasher;

use racewit_format::{Addr, Outcome, ThreadId};
use racewit_guest::{Reason, Wait};
use racewit_replay::deadlock::{cycles, waits_for_ever};
use racewit_search::{Actor, Nature, Op};
use rustc_hash::FxBuildHasher;

use super::thread::{Action, Status, Thread};
use super::{Key, Run, Scene};
use crate::executor::TimeoutScope;
use crate::explore::Ending;
use crate::explore::spin::Spinning;

/// How often one execution lets a thread go on that nothing has released.
const MOST_LAST_RESORTS: u32 = 200;
const SECOND_CHANCES: u32 = 8;
/// A wait may run out this many times more than twice as often as it did in the recording.
const EXTRA_TIMEOUTS: u32 = 8;
/// The signals with which the outside is likely to wake a process that has handlers for them.
const WAKING_SIGNALS: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGCHLD];

impl Run<'_, '_> {
    fn find(&self, test: impl Fn(&Thread) -> bool) -> Option<Actor> {
        self.actors().find(|actor| test(&self.known.threads[actor.index()]))
    }

    pub(super) fn unstick(&mut self) {
        let changes = self.changes;
        let released =
            self.find(|thread| matches!(thread.status, Status::Spinning(_, since) if since < changes));
        if let Some(actor) = released {
            return self.resume(actor);
        }
        let cycle = self.lock_cycle();
        if !cycle.is_empty() && self.crash.is_none() {
            return self.deadlock(&cycle);
        }
        if self.crash.is_some() || self.find(|thread| thread.status == Status::Ending).is_some() {
            return self.finish();
        }
        if self.retry_blocked_call(false) {
            return;
        }
        let is_below_fallback_limit = self.last_resorts < MOST_LAST_RESORTS;
        self.last_resorts += u32::from(is_below_fallback_limit);
        if is_below_fallback_limit && (self.offer_timeout(TimeoutScope::Recorded) || self.send_signal()) {
            return;
        }
        if self.retry_blocked_call(true) {
            return;
        }
        // For as long as the recording ran, a loop that seems to count its tries may be doing its work.
        let counting = self.find(|thread| matches!(thread.status, Status::Spinning(Spinning::Likely, _)));
        if let Some(actor) =
            counting.filter(|_| is_below_fallback_limit || self.transfers < self.cut.extent.length)
        {
            return self.resume(actor);
        }
        let waiting: Vec<Actor> =
            self.actors().filter(|actor| self.known.threads[actor.index()].is_alive()).collect();
        if self.force(&waiting) || self.offer_timeout(TimeoutScope::Assumed) {
            return;
        }
        // Its state may lie where nothing has looked, as in a library.
        let spinning = self.find(|thread| matches!(thread.status, Status::Spinning(..)));
        if let Some(actor) = spinning.filter(|_| self.last_resorts < SECOND_CHANCES) {
            self.report.bounded = true;
            return self.resume(actor);
        }
        let process = &self.replay.guest.process;
        let handles = |signal: &i32| process.actions[*signal as usize - 1].is_handler();
        let may_be_woken = (!self.cut.extent.reaches_end || self.executor.get_inputs().withholds_input())
            && WAKING_SIGNALS.iter().any(handles);
        let is_stuck =
            |actor: &Actor| waits_for_ever(&self.replay.guest, self.known.threads[actor.index()].id);
        match waiting.iter().all(is_stuck) && !may_be_woken {
            true => self.deadlock(&waiting),
            false => {
                let guest = &self.replay.guest;
                let is_unrecorded =
                    |id: &ThreadId| !self.executor.explain_call_wait(guest, *id).is_ordering();
                let threads = || process.threads().map(|(id, _)| id);
                let calls = threads().filter(|id| process.call(*id).is_some()).filter(is_unrecorded);
                self.report.unanswered = calls.filter_map(|id| process.call(id)).copied().collect();
                // A wait that is not allowed to expire is a bound of the search, and no missing input.
                let is_bounded = threads().all(|id| process.call(id).is_none())
                    && threads().any(|id| self.executor.get_timeout(guest, id).is_some());
                self.report.bounded |= is_bounded;
                self.ending = Some(if is_bounded { Ending::Cut } else { Ending::Abandoned });
            }
        }
    }

    /// Enables a blocked call that has a result by now. One can get it without a step of another call, such
    /// as when a call that may have caused it begins.
    fn retry_blocked_call(&mut self, is_out_of_order: bool) -> bool {
        let can_complete = |thread: &Thread| {
            (thread.status, thread.action) == (Status::Blocked, Action::Call)
                && self.executor.get_inputs().has_result(&self.replay.guest, thread.id, is_out_of_order)
        };
        let Some(actor) = self.find(can_complete) else { return false };
        self.actors().for_each(|other| self.follow_last_step(actor, other));
        self.thread(actor).status = Status::Ready;
        self.retried_actor = Some(actor);
        true
    }

    /// The execution is as long as it may be.
    pub(super) fn run_out(&mut self) {
        self.report.bounded = true;
        match self.find(|thread| thread.status == Status::Ending).filter(|_| !self.report.late) {
            Some(_) => self.finish(),
            None => self.ending = Some(Ending::Cut),
        }
    }

    fn finish(&mut self) {
        self.close_order();
        if let Some(actor) =
            self.find(|thread| thread.status == Status::Ending).filter(|_| self.crash.is_none())
        {
            let bounded = self.report.bounded;
            self.advance(actor, Action::Nothing, 0);
            self.report.bounded = bounded;
        }
        self.ending.get_or_insert(Ending::Abandoned);
    }

    fn resume(&mut self, actor: Actor) {
        match self.thread(actor).status {
            Status::Spinning(Spinning::Exactly, _) => self.close_order(),
            _ => self.go_last(actor),
        }
        self.thread(actor).status = Status::Ready;
        self.thread(actor).spin.resume();
    }

    /// The actor's next op is on offer only because everything else has been done.
    fn go_last(&mut self, actor: Actor) {
        self.report.bounded = true;
        self.actors().for_each(|other| self.follow_last_step(actor, other));
    }

    /// Offers the timeout of a blocked thread whose wait has this `scope`.
    fn offer_timeout(&mut self, scope: TimeoutScope) -> bool {
        let actors = self.actors();
        let may_expire = |actor: &Actor| {
            let Thread { id, status, timeouts, .. } = self.known.threads[actor.index()];
            status == Status::Blocked
                && timeouts < 2 * self.cut.summary.timeouts.get_expiry_count(id) + EXTRA_TIMEOUTS
                && self.executor.get_timeout_scope(self.replay, id) == Some(scope)
        };
        let chosen = actors.filter(may_expire).min_by_key(|actor| self.known.threads[actor.index()].timeouts);
        let Some(actor) = chosen else { return false };
        self.go_last(actor);
        self.pend(actor, Op { nature: Nature::Wait, ..Op::default() }, Action::TimeOut);
        true
    }

    fn send_signal(&mut self) -> bool {
        if !self.executor.try_deliver_signal(&mut self.replay.guest) {
            return false;
        }
        self.stir_woken(None);
        self.stirred.clone().into_iter().for_each(|actor| self.go_last(actor));
        self.settle_stirred();
        true
    }

    /// Lets the threads that are held at a gate or a join go in and block for real. Says whether one got
    /// through, which a signal or a wrong gate can bring about.
    fn force(&mut self, actors: &[Actor]) -> bool {
        self.close_order();
        self.script = &[];
        for &actor in actors {
            if matches!(self.thread(actor).status, Status::Ready | Status::Joining(_))
                && self.ending.is_none()
            {
                self.advance(actor, Action::Nothing, 0);
                self.settle_stirred();
                if self.thread(actor).status != Status::Blocked {
                    self.last_resorts += 1;
                    self.report.bounded = true;
                    return true;
                }
            }
        }
        self.ending.is_some()
    }

    /// The threads that wait for locks that others of them hold.
    fn lock_cycle(&self) -> Vec<Actor> {
        let threads = &self.known.threads;
        let waits = |actor: Actor| {
            let Thread { id, status, op, action, .. } = &threads[actor.index()];
            let word = match (*status, self.replay.guest.process.wait(*id)) {
                (Status::Ready, _) => op.object().filter(|_| *action == Action::Lock && op.gate.is_some())?,
                // Rust's locks spin before they wait, so a thread that was let past its gate ends up here.
                (
                    Status::Blocked,
                    Some(Wait { reason: Reason::Futex { address, .. }, timeout: None, .. }),
                ) => *address,
                _ => return None,
            };
            // The writers of a Rust `RwLock` wait on the word after its state.
            let is_awaited = |lock: &Addr| *lock == word || *status == Status::Blocked && *lock + 4 == word;
            let holds = |other: &Actor| *other != actor && threads[other.index()].held.iter().any(is_awaited);
            Some((actor, self.actors().filter(holds).collect()))
        };
        cycles(self.actors().filter_map(waits).collect())
    }

    fn deadlock(&mut self, actors: &[Actor]) {
        let mut callers: Vec<_> =
            actors.iter().map(|actor| self.known.threads[actor.index()].caller).collect();
        callers.sort_unstable();
        callers.dedup();
        if !self.force(actors) {
            self.sight(Key::Deadlock(FxBuildHasher.hash_one(callers)), self.everything(), |_| {
                Some(Scene::Deadlock)
            });
            self.ending = Some(Ending::Ended(Outcome::Deadlocked));
        } else if self.last_resorts > MOST_LAST_RESORTS {
            self.ending = Some(Ending::Abandoned);
        }
    }
}
