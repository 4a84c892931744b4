//! The daemon's promises. The benchmark runs the nights and the crowded database at full size.

mod access;
mod intake;
mod night;
mod page;
mod states;
mod trouble;

use racewit_tests::daemon::{Daemon, Service};
use racewit_tests::{Folder, Outcome};
use serde_json::Value;

#[track_caller]
fn triage(folder: &Folder, arguments: &[&str]) -> Outcome {
    folder.racewit(&[&["triage"], arguments, &["--dir", "state"]].concat())
}

#[track_caller]
fn submit(folder: &Folder, arguments: &[&str]) -> Outcome {
    folder.racewit(&[&["submit", "--dir", "state"], arguments].concat())
}

#[track_caller]
fn text<'v>(value: &'v Value, field: &str) -> &'v str {
    value[field].as_str().unwrap_or_else(|| panic!("no {field} in {value:#}"))
}

/// The one finding, once the queue has drained.
#[track_caller]
fn only(daemon: &Daemon) -> Value {
    match &daemon.drain()[..] {
        [finding] => finding.clone(),
        findings => panic!("expected one finding in {findings:#?}\n{}", daemon.process.errors()),
    }
}

/// A daemon that has checked `first.trace`, and the id of its finding.
fn with_finding(folder: &Folder, flags: &[&str]) -> (Daemon, String) {
    let daemon = Daemon::start(folder, flags);
    Service::racy(folder, "billing").record("first.trace", "busy");
    submit(folder, &["first.trace", "--label", "job=soak"]).exits(0);
    let id = text(&only(&daemon), "id").into();
    (daemon, id)
}
