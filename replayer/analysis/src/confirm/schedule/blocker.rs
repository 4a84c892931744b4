//! Finds out why a thread cannot get to its access, once no thread of a schedule can run.

use racewit_detector::{Instance, Link};
use racewit_format::ThreadId;
use racewit_kernel::CallWait;
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::unwind;
use racewit_symbols::Stack;

use super::{Schedule, Termination};

/// The state of a thread that cannot get to its access while the other is postponed at its own.
#[derive(Clone)]
pub struct Blocker {
    pub thread: ThreadId,
    pub kind: BlockerKind,
    /// `None` if the thread does not exist.
    pub stack: Option<Stack>,
    /// If `thread` is the first of its target: the branch count at which the second is stopped before its access.
    pub second_count: Option<u64>,
}

#[derive(Clone)]
pub enum BlockerKind {
    /// The thread that would create it cannot.
    NotStarted,
    /// It waits in a futex, a sleep or for a signal.
    Waiting,
    Spinning,
    /// It has exited, or run well past the position of its recorded access.
    OtherPath,
    /// Its system call has no result, as this clause says.
    Call(String),
}

/// Returns whether more than the hand-over of a lock leads from the first access to the second.
fn has_dependency(instance: &Instance) -> bool {
    instance.ordered_by.is_some_and(|link| !matches!(link, Link::Lock(_) | Link::Readers(_)))
}

impl Schedule<'_> {
    /// `instance` is the target, if `thread` made its second access. An error says that the schedule shows nothing.
    pub(super) fn find_blocker(
        &mut self,
        replay: &Replay<'_>,
        thread: ThreadId,
        instance: Option<&Instance>,
    ) -> Result<Blocker, Termination> {
        let kind = self.classify_thread(replay, thread, instance)?;
        let guest = &replay.guest;
        // The thread may be waiting for a third one, which only lacks a recorded result.
        if !matches!(kind, BlockerKind::OtherPath) {
            for (other, _) in guest.process.threads().filter(|(other, _)| *other != thread) {
                let count = guest.cpu(other).count;
                if guest.process.call(other).is_some()
                    && !self.threads.postponed.contains(&other)
                    && self.threads.get_progress(guest, other).is_behind_recording(count)
                {
                    match self.explain_call(replay, other) {
                        Err(Termination::Abandoned(_)) if instance.is_some_and(has_dependency) => {}
                        result => _ = result?,
                    }
                }
            }
        }
        let stack = guest.process.thread(thread).map(|_| unwind(&replay.space, guest, thread));
        Ok(Blocker { thread, kind, stack, second_count: None })
    }

    fn classify_thread(
        &mut self,
        replay: &Replay<'_>,
        thread: ThreadId,
        instance: Option<&Instance>,
    ) -> Result<BlockerKind, Termination> {
        let (guest, process) = (&replay.guest, &replay.guest.process);
        if process.thread(thread).is_none() {
            return Ok(if thread.0 < process.created {
                BlockerKind::OtherPath
            } else {
                BlockerKind::NotStarted
            });
        }
        let count = guest.cpu(thread).count;
        let progress = self.threads.get_progress(guest, thread);
        if progress.is_spinning() {
            return Ok(BlockerKind::Spinning);
        }
        if !progress.has_allowance(count) {
            return Ok(BlockerKind::OtherPath);
        }
        if process.wait(thread).is_some() {
            return Ok(BlockerKind::Waiting);
        }
        if process.call(thread).is_none() {
            return match thread == self.threads.executor.get_current_thread() {
                true => Ok(BlockerKind::OtherPath),
                false => {
                    Err(Termination::Abandoned(format!("the process ended while {thread} was still running")))
                }
            };
        }
        let inputs = self.threads.executor.get_inputs();
        let has_passed_access =
            instance.is_some_and(|instance| inputs.has_consumed_after(thread, instance.seen.position.count));
        if has_passed_access {
            Ok(BlockerKind::OtherPath)
        } else {
            self.explain_call(replay, thread).map(BlockerKind::Call)
        }
    }

    fn explain_call(&self, replay: &Replay<'_>, thread: ThreadId) -> Result<String, Termination> {
        let call = replay.guest.process.call(thread).expect("the thread is in a call");
        match self.threads.executor.explain_call_wait(&replay.guest, thread) {
            CallWait::BlockedInObject(object) => Ok(format!("blocks in {call} on {object}")),
            CallWait::AwaitsRecordedCall { thread, call_name } => Ok(format!(
                "waits in {call}, which the kernel model keeps after {thread}'s call of {call_name}"
            )),
            CallWait::BlockedInRecording => {
                Ok(format!("blocks in {call}, which did not return in the recording either"))
            }
            CallWait::BeyondLookAhead => Err(Termination::Lookahead),
            CallWait::NotRecorded => Err(Termination::Abandoned(format!(
                "{thread} calls {call}, for which the recording has no result"
            ))),
        }
    }
}
