//! The reasons for which a call has no result in a new schedule.

use racewit_format::ThreadId;

/// Why [`InputResolver::answer`](crate::InputResolver::answer) has no result for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallWait {
    /// The call blocks in an exactly modelled object, which the text describes, such as "an empty pipe".
    BlockedInObject(&'static str),
    /// The recorded result comes after a call of `thread` that has not been made.
    AwaitsRecordedCall { thread: ThreadId, call_name: &'static str },
    /// The call also blocked in the recording, until its end or until a signal.
    BlockedInRecording,
    /// The result may lie beyond the look-ahead of the `RecordedInputs`.
    BeyondLookAhead,
    /// The recording has no result for this call in this state.
    NotRecorded,
}

impl CallWait {
    /// Whether the wait is evidence that the kernel orders the thread after another.
    pub fn is_ordering(self) -> bool {
        !matches!(self, CallWait::BeyondLookAhead | CallWait::NotRecorded)
    }
}
