//! Likely invariants over the recorded run and the schedules around it.

mod job;
mod study;

pub use job::Request;
pub use job::infer;
