//! Exact replay of a trace, and the observation of its accesses, locks and variables.

pub mod deadlock;
mod error;
pub mod instrumented_atomics;
pub mod observe;
mod progress;
pub mod replay;
pub mod sampling;
pub mod trace_files;

pub use error::Error;
pub use progress::ProgressSink;
