//! Turns a stream of traces into one finding for each race. `docs/daemon.md` describes it for users.
//!
//! ```text
//! inbox, uploads → intake → store → scheduler → runner (here, or across NATS) → store → web, triage
//! ```
//!
//! SQLite holds the only truth. A file is durable before the row that names it, a job's result is
//! stored in one transaction, and storing it twice changes nothing. So whatever was under way when the
//! process died is simply done again.

mod builds;
pub mod client;
mod daemon;
pub mod digest;
mod error;
mod folder;
mod inbox;
mod intake;
pub mod job;
mod labels;
pub mod nats;
mod runner;
mod scheduler;
mod settings;
pub mod store;
mod time;
mod web;
mod webhook;
pub mod words;

pub use daemon::serve;
pub use error::{Error, Result};
pub use folder::{Folder, read_line};
pub use labels::{Label, Labels};
pub use settings::{Limits, Settings};
pub use time::Time;

/// Writes a line to the log, which is standard error. A full disk there must not stop the work.
fn log(message: impl std::fmt::Display) {
    use std::io::Write;
    writeln!(std::io::stderr(), "racewit: {}", racewit_report::printable(&message.to_string())).ok();
}

/// Random hex digits, fit for a secret.
fn random_name() -> String {
    let bytes = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    hex::encode(bytes.expect("the kernel gives random bytes").expose())
}
