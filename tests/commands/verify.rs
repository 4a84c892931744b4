//! `verify`: is a witness's finding still there in a new build?

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED, NOT_FOUND, UNDECIDED};
use racewit_tests::{Build, Fixture, Folder, Outcome};
use serde_json::Value;

use crate::recorded_counter;

const VERIFY: [&str; 4] = ["verify", "old.witness", "--format", "json"];

fn subject() -> Fixture {
    Fixture::load("scenarios/to_be_fixed.c")
}

/// The witness of the one finding in a folder's trace.
fn witness_of(folder: &Folder) -> Vec<u8> {
    folder.read(folder.confirm(&[]).exits(CONFIRMED).report().only(Verdict::Confirmed).witness())
}

fn witness(fixture: &Fixture, build: Build) -> Vec<u8> {
    let folder = Folder::with_app(fixture, build);
    folder.record(&[]);
    witness_of(&folder)
}

/// Builds in another folder, with every line moved.
fn verify(witness: &[u8], fixture: &Fixture, build: Build, macros: &[&str], arguments: &[&str]) -> Outcome {
    let folder = Folder::default();
    let moved = Fixture { source: format!("\n\n\n{}", fixture.source), ..fixture.clone() };
    folder.compile(&moved, build, &[macros, &["-o", "new"]].concat());
    folder.write("old.witness", witness);
    let outcome = folder.racewit(&[&VERIFY[..], &["--recordings", "3", "./new"], arguments].concat());
    assert!(!folder.path("witnesses").exists() && !folder.path("trace.bin").exists());
    outcome
}

#[track_caller]
fn fate(outcome: &Outcome) -> (i32, String) {
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
    (outcome.status, report["verification"]["fate"].as_str().unwrap().to_owned())
}

const STILL_THERE: (i32, &str) = (CONFIRMED, "still-there");
const FIXED: (i32, &str) = (0, "fixed");
const NOT_REACHED: (i32, &str) = (UNDECIDED, "not-reached");
const INCONCLUSIVE: (i32, &str) = (UNDECIDED, "undecided");

#[track_caller]
fn expect(outcome: Outcome, (status, expected): (i32, &str), case: impl std::fmt::Debug) {
    assert_eq!(fate(&outcome), (status, expected.to_owned()), "{case:?}\n{outcome}");
}

#[test]
fn fixes_are_told_from_failed_ones_and_from_runs_that_prove_nothing() {
    let witness = witness(&subject(), Build::Gcc(2));
    let cases: [(&[&str], &[&str], _); 10] = [
        (&[], &[], STILL_THERE),
        (&["-DHALF_ATOMIC"], &[], STILL_THERE),
        (&["-DLOCKED"], &[], FIXED),
        (&["-DATOMIC"], &[], FIXED),
        (&["-DEARLIER"], &[], FIXED),
        (&["-DATOMIC", "-DUNRELATED"], &[], FIXED),
        (&["-DCOPIED", "-DOTHER_READER"], &[], FIXED),
        (&[], &["idle"], NOT_REACHED),
        (&["-DATOMIC"], &["idle"], NOT_REACHED),
        (&["-DONE_THREAD"], &[], NOT_REACHED),
    ];
    // Each case gets two of the three builds.
    let builds = [Build::Gcc(0), Build::Gcc(2), Build::Clang(2)];
    for (index, (macros, arguments, expected)) in cases.into_iter().enumerate() {
        for build in [builds[index % 3], builds[(index + 1) % 3]] {
            expect(
                verify(&witness, &subject(), build, macros, arguments),
                expected,
                (build, macros, arguments),
            );
        }
    }
}

#[test]
fn renaming_hides_no_race() {
    let witness = witness(&subject(), Build::Gcc(0));
    let renamed = |from, to| Fixture { source: subject().source.replace(from, to), ..subject() };
    let file = Fixture { name: "other.c".into(), ..subject() };
    for (what, fixture) in
        [("file", file), ("function", renamed("worker", "reader")), ("variable", renamed("limit", "bound"))]
    {
        expect(verify(&witness, &fixture, Build::Gcc(2), &[], &[]), STILL_THERE, what);
        expect(verify(&witness, &fixture, Build::Gcc(2), &["-DLOCKED"], &[]), FIXED, what);
    }
}

#[test]
fn sites_inside_inlined_library_calls_are_found() {
    let fixture = Fixture::load("verdicts/vector_grown_under_lock_sized_without.cpp");
    let witness = witness(&fixture, Build::Gcc(0));
    for build in [Build::Gcc(2), Build::Clang(2)] {
        let outcome = verify(&witness, &fixture, build, &[], &[]).exits(CONFIRMED);
        assert!(outcome.stdout.contains("\"reached\": true"), "{outcome}");
    }
}

#[test]
fn what_cannot_be_verified_says_why() {
    let folder = recorded_counter("racy");
    folder.write("old.witness", witness_of(&folder));
    let other = folder.racewit(&["verify", "old.witness", "true"]).exits(UNDECIDED);
    assert!(other.stdout.contains("count_racy") && other.stdout.contains("right program"), "{other}");
    folder.racewit(&["verify", "old.witness", "./absent"]).exits(NOT_FOUND).complains_of(&["absent"]);
    folder.racewit(&["verify", "trace.bin", "./app"]).exits(BAD_INPUT).complains_of(&["not a witness"]);

    let again =
        folder.racewit(&["verify", "old.witness", "-o", "new", "./app", "racy", "0"]).exits(CONFIRMED);
    assert!(again.stdout.contains("racewit replay new/") && again.stderr == "ready\n", "{again}");
}

#[test]
fn what_explore_found_is_searched_for_again() {
    for (name, from, to) in [
        ("opposite_lock_order.c", "transfer(&savings, &current, 10)", "transfer(&current, &savings, -10)"),
        (
            "pointer_cleared_between_check_and_use.c",
            "        uplink->packets++;",
            "if (uplink) uplink->packets++;",
        ),
    ] {
        let fixture = Fixture::load(format!("verdicts/{name}"));
        let folder = Folder::with_app(&fixture, Build::Gcc(0));
        folder.record(&[]);
        let explored =
            folder.racewit(&["explore", "trace.bin", "--stop-on", "crash,deadlock", "--format", "json"]);
        let witness =
            folder.read(explored.exits(CONFIRMED).report().with_verdict(Verdict::Confirmed)[0].witness());
        expect(verify(&witness, &fixture, Build::Gcc(2), &[], &[]), STILL_THERE, name);
        let fixed = Fixture { source: fixture.source.replace(from, to), ..fixture };
        expect(verify(&witness, &fixed, Build::Gcc(2), &[], &[]), FIXED, name);
    }
}

#[test]
fn a_nondeterminism_is_searched_for_again() {
    let fixture = Fixture::load("scenarios/writers.c");
    let folder = Folder::with_app(&fixture, Build::Gcc(2));
    folder.record(&["print"]).exits(0);
    let report = folder.racewit(&["determinism", "trace.bin", "--format", "json"]).exits(CONFIRMED).report();
    let witness = folder.read(report.only(Verdict::Confirmed).witness());
    expect(verify(&witness, &fixture, Build::Gcc(2), &[], &["print"]), STILL_THERE, "unchanged");
    let fixed = Fixture { source: fixture.source.replace("fputs(line", "fputs(\"same\""), ..fixture };
    expect(verify(&witness, &fixed, Build::Gcc(2), &[], &["print"]), FIXED, "fixed");
    folder.racewit(&["verify", report.only(Verdict::Confirmed).witness(), "true"]).exits(UNDECIDED);
}

/// Builds a scenario as `app`, and finds its race with `arguments`, as `old.witness`.
fn prepare_witness(fixture: &Fixture, arguments: &[&str]) -> Folder {
    let directory = Folder::with_app(fixture, Build::Gcc(0));
    directory.record(arguments).exits(0);
    let mut outcome = directory.confirm(&[]);
    if outcome.status != CONFIRMED {
        outcome = directory.racewit(&["explore", "trace.bin", "--stop-on", "race", "--format", "json"]);
    }
    let report = outcome.exits(CONFIRMED).report();
    directory.write("old.witness", directory.read(report.with_verdict(Verdict::Confirmed)[0].witness()));
    directory
}

#[test]
fn a_race_that_needs_another_schedule_is_found_in_a_rebuild_and_each_fix_passes() {
    let fixture = Fixture::load("scenarios/overlapping_registration.c");
    let witness = prepare_witness(&fixture, &["0"]).read("old.witness");
    expect(verify(&witness, &fixture, Build::Gcc(2), &[], &["40000"]), STILL_THERE, "rebuild");
    for fix in ["-DFIX_LOCK", "-DFIX_ATOMIC", "-DFIX_SEMAPHORE", "-DFIX_THREAD_LOCAL"] {
        expect(verify(&witness, &fixture, Build::Gcc(2), &[fix], &[]), FIXED, fix);
    }
}

#[test]
fn a_rebuild_with_an_intermittent_race_is_not_fixed() {
    let fixture = Fixture::load("scenarios/intermittent_races.c");
    for (race, input, expected) in [
        ("signal", "countdown", STILL_THERE),
        ("check", "15", STILL_THERE),
        ("task", "countdown", STILL_THERE),
        ("caller", "1", NOT_REACHED),
    ] {
        let directory = prepare_witness(&fixture, &[race, "0"]);
        directory.compile(&fixture, Build::Gcc(2), &["-o", "new"]);
        expect(directory.racewit(&[&VERIFY[..], &["./new", race, input]].concat()), expected, race);
    }
}

#[test]
fn the_same_binary_a_missing_source_and_a_timeout_rule_out_fixed() {
    let fixture = Fixture::load("scenarios/intermittent_races.c");
    let directory = prepare_witness(&fixture, &["task", "0"]);
    let assert_undecided = |command: &[&str], expected_gap: &str| {
        let outcome = directory.racewit(&[&VERIFY[..], &["--recordings", "3"], command].concat());
        assert!(outcome.stdout.contains(expected_gap), "{outcome}");
        expect(outcome, INCONCLUSIVE, command);
    };
    directory.write_executable("copy", directory.read("app"));
    assert_undecided(&["./copy", "task", "1"], "the same files");

    directory.compile(&fixture, Build::Gcc(2), &["-o", "new"]);
    assert_undecided(&["--timeout", "2s", "sh", "-c", "./new task 1; sleep 100"], "--timeout");
    directory.remove(&fixture.name);
    assert_undecided(&["./new", "task", "1"], "source");
}

#[test]
fn every_recording_gets_the_same_standard_input() {
    let fixture = Fixture::load("scenarios/overlapping_registration.c");
    let directory = prepare_witness(&fixture, &["0"]);
    directory.compile(&fixture, Build::Gcc(0), &["-DFIX_LOCK", "-o", "new"]);
    directory.write("input", "0\n");
    let verify = r#""$0" verify old.witness --recordings 3 --format json sh -c 'read delay && ./new $delay'"#;
    for script in [format!("cat input | {verify}"), format!("{verify} < input")] {
        let racewit = racewit_tests::racewit_binary().to_str().unwrap();
        expect(directory.run("sh", &["-c", &script, racewit]), FIXED, script);
    }
}
