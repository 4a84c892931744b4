//! A Linux process on the machine: its loading, threads, signals, futexes and memory map.
//!
//! All of that is modelled, and so is the same when recording, replaying and searching. Whoever
//! drives a [`Guest`] makes the two choices that are left: which thread runs next, and what the
//! outside answers to each [`Call`] that the model cannot.

pub mod calls;
mod guest;
mod journal;
mod kernel;
pub mod loader;
mod process;
mod snapshot;

pub use calls::Call;
pub use guest::{Checkpoint, Guest, Notice, ProcessState, Stop};
pub use journal::{Journal, Sink};
pub use kernel::mapping::{MappedAs, StoredFile};
pub use kernel::signals::{Action, DefaultAction, SignalInfo, default_action, signal_bit};
pub use process::{Process, Reason, State, Thread, Timeout, Wait};

/// The guest did something that racewit has no model of.
#[derive(Clone, Debug, thiserror::Error)]
#[error("racewit cannot record {0}")]
pub struct Unsupported(pub String);

/// A failed system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    /// As the call returns it.
    pub fn result(self) -> i64 {
        -i64::from(self.0)
    }
}

impl From<racewit_machine::BadAddress> for Errno {
    fn from(_: racewit_machine::BadAddress) -> Errno {
        Errno(libc::EFAULT)
    }
}
