//! What the end-to-end tests share. They know racewit only as its users do: by its commands, exit
//! statuses and JSON. A failed expectation panics with the command and everything that it printed.
//!
//! The tests build racewit themselves, unless the environment variable `RACEWIT` names a binary.

mod binary;
mod browser;
pub mod daemon;
mod fixture;
mod folder;
pub mod generate;
pub mod invariants;
mod process;
pub mod report;

pub use binary::racewit_binary;
pub use browser::Browser;
pub use fixture::{Build, Fixture};
pub use folder::Folder;
pub use process::{Outcome, Running};

/// racewit's exit statuses.
pub mod status {
    pub const BAD_INPUT: i32 = 2;
    pub const UNDECIDED: i32 = 3;
    pub const CONFIRMED: i32 = 66;
    pub const NOT_EXECUTABLE: i32 = 126;
    pub const NOT_FOUND: i32 = 127;

    /// What a shell reports for a process that `signal` killed.
    pub const fn killed_by(signal: nix::sys::signal::Signal) -> i32 {
        128 + signal as i32
    }
}
