//! The commands' promises: statuses, messages, files, and what survives damage.

mod bad_input;
mod cc;
mod confirm;
mod damage;
mod determinism;
mod forgery;
mod formats;
mod gdb;
mod identity;
mod inspect;
mod integration;
mod invariants;
mod privacy;
mod record;
mod reports;
mod run;
mod soak;
mod stalls;
mod stored;
mod suppressions;
mod verify;
mod witnesses;

use racewit_tests::{Build, Fixture, Folder};

fn counter() -> Fixture {
    Fixture::load("scenarios/counter.c")
}

fn with_counter() -> Folder {
    Folder::with_app(&counter(), Build::Gcc(0))
}

/// A folder with a trace of the counter, `locked` or `racy`.
fn recorded_counter(mode: &str) -> Folder {
    let folder = with_counter();
    folder.record(&[mode, "0"]).exits(0);
    folder
}

/// A folder with a trace of the example race.
fn recorded_example() -> Folder {
    let folder = Folder::with_app(&Fixture::load("example.c"), Build::Gcc(2));
    folder.record(&[]).exits(0);
    folder
}
