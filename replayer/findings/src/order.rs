//! What keeps the two accesses of an `ordered` finding apart.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OrderKind {
    Lock,
    ConditionVariable,
    Semaphore,
    Barrier,
    /// A futex wait that belongs to none of the above.
    Futex,
    /// The start or the join of another thread.
    ThreadLifetime,
    SpinWait,
    /// A sleep that is longer than any in the recording.
    Timeout,
    /// The thread reads another value, and takes a path without its access.
    Value,
    /// The kernel model has no result for a call until another thread has made one.
    SystemCall,
    /// The instructions can be adjacent, but one of them is no access of the source.
    BenignAccess,
}

impl OrderKind {
    /// Returns what follows "ordered by".
    pub fn get_noun(self) -> &'static str {
        match self {
            OrderKind::Lock => "a lock",
            OrderKind::ConditionVariable => "a condition variable",
            OrderKind::Semaphore => "a semaphore",
            OrderKind::Barrier => "a barrier",
            OrderKind::Futex => "a futex",
            OrderKind::ThreadLifetime => "a thread's start or join",
            OrderKind::SpinWait => "a polling loop",
            OrderKind::Timeout => "a long sleep",
            OrderKind::Value => "a value that selects the path",
            OrderKind::SystemCall => "a system call",
            OrderKind::BenignAccess => "an access that has no effect",
        }
    }
}
