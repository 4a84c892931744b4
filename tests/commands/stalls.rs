//! What the recorder does when every thread waits, and what `--timeout` does.

use nix::sys::signal::Signal;
use racewit_tests::report::{Kind, Verdict};
use racewit_tests::status::{BAD_INPUT, CONFIRMED, UNDECIDED, killed_by};
use racewit_tests::{Build, Fixture, Folder};

const NOTICE: &str = "is waiting with no timeout";

fn build_app() -> Folder {
    Folder::with_app(&Fixture::load("scenarios/wait_cycles.c"), Build::Gcc(2))
}

#[track_caller]
fn assert_deadlock(directory: &Folder) {
    let report = directory.confirm(&[]).exits(CONFIRMED).report();
    let finding = report.only(Verdict::Confirmed);
    assert_eq!(finding.kind, Kind::Deadlock);
    directory.racewit(&["replay", finding.witness()]).exits(0);
}

#[test]
fn a_cycle_of_pthread_locks_and_joins_ends_the_program() {
    let directory = build_app();
    for mode in [
        "self",
        "self inherit",
        "inversion recursive idle",
        "inversion inherit",
        "join robust shared",
        "reader",
        "relock",
    ] {
        directory
            .record(&[mode])
            .exits(killed_by(Signal::SIGKILL))
            .complains_of(&["cycle of locks or joins"]);
        assert_deadlock(&directory);
    }
    directory.record(&["child join"]).exits(0);
    assert_deadlock(&directory);
}

#[test]
fn a_cycle_of_rust_locks_ends_the_program() {
    for build in [Build::Gcc(0), Build::Gcc(2)] {
        let directory = Folder::with_app(&Fixture::load("scenarios/wait_cycles.rs"), build);
        for mode in ["inversion", "join", "writer"] {
            directory.record(&[mode]).exits(killed_by(Signal::SIGKILL));
            assert_deadlock(&directory);
        }
    }
}

#[test]
fn a_stall_without_a_cycle_lasts_until_a_signal_and_is_no_deadlock() {
    let directory = build_app();
    let recorders = ["idle", "lookalike"]
        .map(|mode| (mode, directory.start_racewit(&["record", "-o", mode, "./app", mode])));
    for (trace, mut recorder) in recorders {
        recorder.await_error(NOTICE);
        recorder.signal(Signal::SIGTERM);
        recorder.finish().exits(killed_by(Signal::SIGTERM)).complains_of(&[NOTICE]);
        directory.racewit(&["confirm", trace]).exits(0);
    }
}

#[test]
fn a_signal_handler_can_still_run_after_a_lock_cycle() {
    let directory = build_app();
    let mut recorder = directory.start_racewit(&["record", "./app", "inversion handler"]);
    recorder.await_error(NOTICE);
    recorder.signal(Signal::SIGTERM);
    recorder.finish().exits(0);
}

#[test]
fn a_timeout_during_a_stall_is_a_deadlock_in_any_process() {
    for mode in ["idle", "child idle"] {
        let directory = build_app();
        directory.racewit(&["record", "--timeout", "2s", "./app", mode]).exits(killed_by(Signal::SIGKILL));
        assert_deadlock(&directory);
    }
}

#[test]
fn a_timeout_reports_where_the_threads_were_and_is_no_pass() {
    let directory = build_app();
    let arguments = ["run", "--timeout", "2s", "--trace", "trace.bin", "./app", "child idle pause"];
    let outcome = directory.racewit(&arguments).exits(killed_by(Signal::SIGKILL));
    for expected in ["the semaphore semaphore", "in wait_for_semaphore", "for a signal", "in wait4"] {
        assert!(outcome.stderr.contains(expected), "expected {expected:?}\n{outcome}");
    }
    assert!(directory.confirm(&[]).exits(UNDECIDED).report().with_verdict(Verdict::Confirmed).is_empty());
    directory.racewit(&["record", "--timeout", "0", "./app"]).exits(BAD_INPUT);
    directory.racewit(&["run", "--timeout", "10m", "true"]).exits(0);
}

#[test]
fn a_timeout_finds_a_join_cycle_beside_a_running_thread() {
    let directory = build_app();
    directory
        .racewit(&["record", "--timeout", "1s", "./app", "sleeper join"])
        .exits(killed_by(Signal::SIGKILL));
    assert_deadlock(&directory);
}
