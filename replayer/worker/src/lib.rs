//! The sandboxed worker process, which runs one [`Job`] on a trace, and its protocol.

mod debugger;
mod dispatch;
mod dump;
mod playback;
mod protocol;

pub use debugger::protocol as debugging;
pub use dispatch::{Confirmation, Job, serve};
pub use dump::Line;
pub use protocol::Message;
pub use racewit_analysis::confirm::shard::{CandidateShard, ShardAssignment};
pub use racewit_analysis::context::Progress;
pub use racewit_witness::minimize::{Contents, HeldFile, HeldInput, History};
pub use racewit_witness::witness::Proof;
