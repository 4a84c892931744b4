//! `detect` and `dump`.

use racewit_tests::report::Verdict;
use racewit_tests::{Build, Fixture, Folder, Running, racewit_binary};

use crate::{counter, recorded_counter, recorded_example};

#[test]
fn detect_flags_a_candidate_and_proves_nothing() {
    let folder = recorded_example();
    let report = folder.racewit(&["detect", "trace.bin", "--format", "json"]).exits(0).report();
    let candidate = report.only(Verdict::Candidate);
    assert!(Fixture::load("example.c").is_marked_race(candidate), "{candidate:#?}");
    assert!(candidate.witness.is_none() && !folder.path("witnesses").exists());
    assert_eq!(candidate.id, folder.confirm(&[]).report().only(Verdict::Confirmed).id);

    let text = folder.racewit(&["detect", "trace.bin"]).exits(0);
    assert!(text.stdout.contains("possible data race on `config.timeout_ms`"), "{text}");
}

#[test]
fn detect_passes_over_what_a_lock_guards() {
    let report =
        recorded_counter("locked").racewit(&["detect", "trace.bin", "--format", "json"]).exits(0).report();
    assert!(report.with_verdict(Verdict::Candidate).is_empty(), "{report:#?}");
}

/// Whether one line of the dump names the thread, the object and the marked line of the counter.
fn has_event(dump: &str, thread: &str, object: &str, mark: &str) -> bool {
    let site = format!("counter.c:{}", counter().lines_marked(mark)[0]);
    dump.lines().filter(|event| event.contains(&site)).any(|event| {
        let rest = event.replace(&site, "");
        let words: Vec<&str> =
            rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
        words.contains(&thread) && words.contains(&object)
    })
}

#[test]
fn dump_lists_locks_and_accesses() {
    let dump = recorded_counter("locked").racewit(&["dump", "trace.bin"]).exits(0);
    for thread in ["T1", "T2"] {
        assert!(has_event(&dump.stdout, thread, "counter_lock", "LOCK"), "{thread} takes no lock\n{dump}");
        assert!(has_event(&dump.stdout, thread, "counter", "GUARDED"), "{thread} makes no access\n{dump}");
    }
}

#[test]
fn dump_reads_a_witness() {
    let folder = recorded_counter("racy");
    let report = folder.confirm(&[]).report();
    let dump = folder.racewit(&["dump", report.only(Verdict::Confirmed).witness()]).exits(0);
    assert!(["T1", "T2"].iter().any(|thread| has_event(&dump.stdout, thread, "counter", "RACE")), "{dump}");
}

/// Without AVX2, the C library's functions go through jump tables.
#[test]
fn string_functions_access_what_they_are_defined_to() {
    let (fixture, folder) = (Fixture::load("scenarios/string_calls.c"), Folder::default());
    folder.compile(&fixture, Build::Gcc(2), &["-fno-builtin", "-Wl,-z,now", "-o", "app"]);
    let calls = fixture.lines_marked("CALL");
    for tunables in ["", "glibc.cpu.hwcaps=-AVX2"] {
        let mut command = folder.command(racewit_binary());
        command.args(["record", "./app"]).env("GLIBC_TUNABLES", tunables);
        let expected = Running::start(&mut command).finish().exits(0).stdout;

        let dump = folder.racewit(&["dump", "trace.bin"]).exits(0).stdout;
        let is_call =
            |event: &&str| calls.iter().any(|line| event.ends_with(&format!("string_calls.c:{line}")));
        let access = |event: &str| Vec::from_iter(event.split_whitespace().skip(1).take(2)).join(" ") + "\n";
        assert_eq!(String::from_iter(dump.lines().filter(is_call).map(access)), expected, "{tunables}");
    }
}
