//! `record` passes the streams and signals through, and ends as the program ended.

use std::fs::File;

use nix::sys::signal::Signal;
use racewit_tests::report::{Kind, Verdict};
use racewit_tests::status::{BAD_INPUT, CONFIRMED, NOT_EXECUTABLE, UNDECIDED, killed_by};
use racewit_tests::{Build, Fixture, Folder, Running, racewit_binary};

use crate::with_counter;

#[test]
fn streams_arguments_and_environment_pass_through() {
    let folder = Folder::default();
    folder.write("input", "typed\n");
    let script = r#"read line; echo "$line $1 $COLOUR"; echo grumble >&2; exit 9"#;
    let mut command = folder.command(racewit_binary());
    command.args(["record", "-o", "other.bin", "sh", "-c", script, "sh", "--help"]).env("COLOUR", "red");
    let recorded = Running::start(command.stdin(File::open(folder.path("input")).unwrap())).finish().exits(9);
    assert_eq!(recorded.stdout, "typed --help red\n");
    assert!(recorded.stderr.contains("grumble\n"), "{recorded}");
    assert_eq!(folder.racewit(&["replay", "other.bin"]).exits(0).stdout, recorded.stdout);
}

#[test]
fn sigterm_reaches_the_handler() {
    let folder = with_counter();
    let mut recorder = folder.start_racewit(&["record", "./app", "locked", "trap"]);
    recorder.await_output("ready");
    recorder.signal(Signal::SIGTERM);
    assert_eq!(recorder.finish().exits(Signal::SIGTERM as i32).stdout, "ready\nterminated\n");
    assert_eq!(folder.racewit(&["replay", "trace.bin"]).exits(0).stdout, "ready\nterminated\n");
}

#[test]
fn sigterm_ends_the_program_and_leaves_a_whole_trace() {
    let folder = with_counter();
    let mut recorder = folder.start_racewit(&["record", "./app", "locked", "wait"]);
    recorder.await_output("ready");
    recorder.signal(Signal::SIGTERM);
    recorder.finish().exits(killed_by(Signal::SIGTERM));
    folder.confirm(&[]).exits(0);
}

#[test]
fn hung_program_can_be_stopped_and_explained() {
    let folder = Folder::with_app(&Fixture::load("scenarios/hangs_in_lock_cycle.c"), Build::Gcc(2));
    let mut recorder = folder.start_racewit(&["record", "./app"]);
    recorder.await_output("ready");
    recorder.signal_group(Signal::SIGTERM);
    recorder.finish();

    let report = folder.confirm(&[]).exits(CONFIRMED).report();
    let finding = report.only(Verdict::Confirmed);
    assert_eq!(finding.kind, Kind::Deadlock);
    folder.racewit(&["replay", finding.witness()]).exits(0);
}

#[test]
fn parked_child_may_be_ended_by_its_parent() {
    let folder = Folder::with_app(&Fixture::load("scenarios/parked.c"), Build::Gcc(2));
    folder.record(&["child"]).exits(0);
    folder.confirm(&[]).exits(0);
}

#[test]
fn preloaded_library_runs_only_in_the_program() {
    let folder = Folder::default();
    let library = Fixture::load("scenarios/preloaded_greeter.c");
    folder.compile(&library, Build::Gcc(2), &["-shared", "-fPIC", "-o", "greeter.so"]);
    let mut command = folder.command(racewit_binary());
    command.args(["record", "sleep", "1"]).env("LD_PRELOAD", folder.path("greeter.so"));
    assert_eq!(Running::start(&mut command).finish().exits(0).stdout, "in sleep\n");
}

#[test]
fn call_that_cannot_be_recorded_is_named() {
    Folder::default().racewit(&["record", "unshare", "--user", "true"]).exits(125).complains_of(&["unshare"]);
}

#[test]
fn program_outlives_a_trace_that_cannot_grow() {
    let folder = with_counter();
    let racewit = racewit_binary().to_str().unwrap();
    let limited = folder.run("prlimit", &["--fsize=20000", racewit, "record", "./app", "locked", "0"]);
    limited.exits(0).complains_of(&["cannot write the trace"]);
    folder.confirm(&[]).exits_with_one_of(&[BAD_INPUT, UNDECIDED]);
}

#[test]
fn sanitizer_runtime_is_refused_wherever_it_comes_from() {
    let (folder, fixture) = (with_counter(), Fixture::load("scenarios/counter.c"));
    let preloading = ["record", "env", "LD_PRELOAD=libasan.so.8", "./app", "locked", "0"];
    folder.racewit(&preloading).exits(125).complains_of(&["AddressSanitizer", "without -fsanitize"]);
    for linking in ["-shared-libgcc", "-static-libtsan"] {
        folder.compile(&fixture, Build::Gcc(0), &["-fsanitize=thread", linking, "-o", "app"]);
        folder.record(&[]).exits(NOT_EXECUTABLE).complains_of(&["ThreadSanitizer", "without -fsanitize"]);
    }
}

#[test]
fn a_seed_repeats_the_schedule() {
    let directory = Folder::with_app(&Fixture::load("scenarios/interleaving.c"), Build::Gcc(2));
    let [first, repeated, other] =
        ["1", "1", "2"].map(|seed| directory.racewit(&["record", "--seed", seed, "./app"]).exits(0).stdout);
    assert_eq!(first, repeated);
    assert_ne!(first, other);
}
