//! What the threads did on the way to a finding, in a few dozen events at most.

use serde::{Deserialize, Serialize};

use crate::Frame;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// The two accesses as the recorded run made them, with their locks and what ordered them. Empty
    /// if the witness is the recorded run, or the recorded run did not make them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded: Vec<Event>,
    /// The last events that play a part, and the taking of every lock that they mention.
    pub witness: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub thread: u32,
    #[serde(flatten)]
    pub act: Act,
    /// The innermost frame in the user's code. An access has its own stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Frame>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Act {
    Start {
        child: u32,
    },
    Join {
        child: u32,
    },
    Exit,
    Lock {
        lock: String,
    },
    Unlock {
        lock: String,
    },
    /// Signals or posts an object, whose name is a phrase such as ``the semaphore `ready` ``.
    Signal {
        object: String,
    },
    Arrive {
        object: String,
    },
    /// Ends a wait for an object.
    Pass {
        object: String,
    },
    /// The thread could go on, but another gets the turn.
    Preempted,
    Blocked,
    /// The thread has reached the finding's access of this index, and is kept from making it.
    Held {
        access: usize,
    },
    /// The finding's access of this index.
    Access {
        access: usize,
    },
    /// The thread comes to follow the access before it, through `the lock log_lock`.
    Ordered {
        through: String,
    },
    /// This many of the thread's events are left out.
    Skipped {
        events: u64,
    },
}
