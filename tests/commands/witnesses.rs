//! Witnesses always replay, stand alone and touch nothing.

use std::io::ErrorKind;
use std::os::unix::net::UnixDatagram;

use racewit_tests::report::Verdict;
use racewit_tests::status::CONFIRMED;
use racewit_tests::{Build, Fixture, Folder};

use crate::recorded_example;

#[test]
fn a_witness_replays_100_times_of_100_with_nothing_beside_it() {
    let recorded = recorded_example();
    let report = recorded.confirm(&[]).exits(CONFIRMED).report();
    let elsewhere = Folder::default();
    elsewhere.write("mailed.witness", recorded.read(report.only(Verdict::Confirmed).witness()));
    drop(recorded);

    let first = elsewhere.racewit(&["replay", "mailed.witness"]).exits(0);
    for _ in 1..100 {
        assert_eq!(elsewhere.racewit(&["replay", "mailed.witness"]).exits(0).stdout, first.stdout);
    }
}

#[test]
fn confirm_and_replay_need_nothing_and_touch_nothing() {
    let fixture = Fixture::load("scenarios/side_effects.c");
    let folder = Folder::with_app(&fixture, Build::Gcc(2));
    let sink = UnixDatagram::bind(folder.path("sink")).unwrap();
    sink.set_nonblocking(true).unwrap();
    folder.write("input", "42");
    folder.write("victim", "");

    let recorded = folder.record(&[]).exits(0);
    assert_eq!((folder.read("log"), datagrams(&sink)), (b"xx".to_vec(), 2));
    assert!(!folder.path("victim").exists());
    folder.write("victim", "spared");
    for name in ["app", "input", &fixture.name] {
        folder.remove(name);
    }

    let text = folder.racewit(&["confirm", "trace.bin"]).exits(CONFIRMED);
    assert!(text.stdout.contains("setting = atoi(text);"), "the source line is lost\n{text}");
    let report = folder.confirm(&[]).exits(CONFIRMED).report();
    let finding = report.only(Verdict::Confirmed);
    assert!(fixture.is_marked_race(finding), "{finding:#?}");
    folder.racewit(&["replay", finding.witness()]).exits(0);
    assert_eq!(folder.racewit(&["replay", "trace.bin"]).exits(0).stdout, recorded.stdout);

    assert_eq!((folder.read("log"), datagrams(&sink)), (b"xx".to_vec(), 0));
    assert_eq!(folder.read("victim"), b"spared");
}

/// Takes the datagrams that have arrived, and counts them.
fn datagrams(sink: &UnixDatagram) -> usize {
    let receive = || match sink.recv(&mut [0; 8]) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        received => Some(received.unwrap()),
    };
    std::iter::from_fn(receive).count()
}

/// With `--keep-all`, each finding is described by a replay of its own.
#[test]
fn findings_that_share_a_replay_are_described_as_if_alone() {
    let folder = Folder::with_app(&Fixture::load("scenarios/many_races.c"), Build::Gcc(2));
    folder.record(&[]).exits(0);
    let [shared, alone] = [&[][..], &["--keep-all"]].map(|flags| {
        let outcome = folder.confirm(flags).exits(CONFIRMED);
        assert_eq!(outcome.report().with_verdict(Verdict::Confirmed).len(), 4, "{outcome}");
        serde_json::from_str::<serde_json::Value>(&outcome.stdout).unwrap()["findings"].take()
    });
    assert_eq!(shared, alone);
}

#[test]
fn a_large_program_s_unused_bulk_is_left_out() {
    let folder = Folder::default();
    let mut random = fastrand::Rng::with_seed(1);
    folder.write("bulk", Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(17 << 20)));
    folder.write("bulk.s", ".section .note.GNU-stack\n.section .rodata\n.incbin \"bulk\"\n");
    folder.compile(&Fixture::load("example.c"), Build::Gcc(2), &["bulk.s", "-o", "app"]);
    folder.record(&[]).exits(0);
    let report = folder.confirm(&[]).exits(CONFIRMED).report();
    assert!(folder.read(report.only(Verdict::Confirmed).witness()).len() < 1 << 20);
}
