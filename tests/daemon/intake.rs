//! How traces get in, and how they leave.

use std::fs::{self, File};
use std::io::Write;

use nix::sys::signal::Signal;
use racewit_tests::daemon::{Daemon, Service, eventually};
use racewit_tests::{Build, Fixture, Folder, status};

use crate::{only, submit, text, triage, with_finding};

#[test]
fn a_trace_that_is_being_written_is_left_alone() {
    let folder = Folder::with_app(&Fixture::load("scenarios/counter.c"), Build::Gcc(0));
    let daemon = Daemon::start(&folder, &["--settle", "100ms"]);
    let mut recorder =
        folder.start_racewit(&["record", "-o", "state/inbox/live.trace", "./app", "racy", "wait"]);
    recorder.await_output("ready");
    submit(&folder, &["state/inbox/live.trace", "--retry", "0"])
        .exits(125)
        .complains_of(&["still being recorded"]);

    folder.record(&["racy", "0"]).exits(0);
    let bytes = folder.read("trace.bin");
    let (first, rest) = bytes.split_at(bytes.len() / 2);
    let mut copy = File::create(folder.path("state/inbox/copied.trace")).unwrap();
    copy.write_all(first).unwrap();
    folder.write("state/inbox/upload.part", &bytes);
    // The daemon has had a look at the older files by the time it has settled this one.
    folder.write("state/inbox/notes.txt", "no trace");
    eventually("the notes are set aside", || daemon.queue("set_aside") == 1 && daemon.queue("inbox") == 2);
    assert_eq!(daemon.queue("done") + daemon.queue("queued"), 0);

    copy.write_all(rest).unwrap();
    drop(copy);
    recorder.signal(Signal::SIGTERM);
    recorder.finish();
    assert_eq!((&only(&daemon)["count"], daemon.queue("set_aside")), (&2.into(), 1));
    assert!(folder.path("state/inbox/upload.part").exists());
}

#[test]
fn duplicates_count_once_and_bad_traces_block_nothing() {
    let folder = Folder::default();
    let (daemon, id) = with_finding(&folder, &["--settle", "100ms", "--max-upload", "20M"]);
    let trace = folder.read("first.trace");
    folder.write("state/inbox/again.trace", &trace);
    folder.write("state/inbox/empty.trace", "");
    folder.write("state/inbox/torn.trace", &trace[..trace.len() / 4]);
    folder.write("junk", "junk");
    File::create(folder.path("huge")).unwrap().set_len(20_000_001).unwrap();

    let witness = format!("state/witnesses/{id}.witness");
    let sent =
        submit(&folder, &["junk", "huge", "missing", &witness, "first.trace"]).exits(status::BAD_INPUT);
    for words in ["junk: set aside: not a racewit trace", "a witness, not a trace", "has it already"] {
        assert!(sent.stdout.contains(words), "{sent}");
    }
    assert!(sent.stderr.contains("--max-upload") && sent.stderr.contains("missing: No such file"), "{sent}");
    assert_eq!(only(&daemon)["count"], 1);
    let listed = triage(&folder, &["traces"]).exits(0).stdout;
    let line = |name| listed.lines().find(|line| line.contains(name)).unwrap_or_else(|| panic!("{listed}"));
    assert!(
        line("empty.trace").contains("not a racewit trace") && line("torn.trace").contains("cut short"),
        "{listed}"
    );
    submit(&folder, &["first.trace", "--label", "soak"]).exits(status::BAD_INPUT);
}

#[test]
fn the_quota_evicts_checked_traces_and_no_witness() {
    let folder = Folder::default();
    let service = Service::racy(&folder, "billing");
    (0..6).for_each(|number| service.record(&format!("state/inbox/{number}.trace"), "busy"));
    fs::copy(folder.path("state/inbox/0.trace"), folder.path("first.trace")).unwrap();
    let quota = folder.read("first.trace").len() as u64 * 5 / 2;
    let daemon = Daemon::start(&folder, &["--quota", &quota.to_string()]);

    let finding = only(&daemon);
    assert_eq!(finding["count"], 6);
    assert_eq!(fs::read_dir(folder.path("state/traces")).unwrap().count(), 2);
    assert!(daemon.queue("stored_bytes") <= quota);
    folder.racewit(&["replay", text(&finding, "witness")]).exits(0);
    assert!(submit(&folder, &["first.trace"]).exits(0).stdout.contains("has it already"));
}
