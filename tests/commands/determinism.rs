//! `racewit determinism`.

use nix::sys::signal::Signal;
use racewit_tests::report::{Finding, Kind, Verdict};
use racewit_tests::status::{BAD_INPUT, CONFIRMED, UNDECIDED, killed_by};
use racewit_tests::{Build, Fixture, Folder, Outcome};

fn annotated(name: &str, build: Build) -> Folder {
    let (folder, fixture) = (Folder::default(), Fixture::load(format!("scenarios/{name}")));
    folder.write("racewit.h", folder.racewit(&["determinism", "--print-header"]).exits(0).stdout);
    let mut flags = vec!["-o", "app"];
    if fixture.language() == "rs" {
        let library = concat!(env!("CARGO_MANIFEST_DIR"), "/../detector/annotations/src/lib.rs");
        let arguments =
            ["--edition=2021", "-g", "--crate-type=rlib", "--crate-name=racewit_determinism", library];
        folder.run("rustc", &arguments).exits(0);
    } else {
        flags.extend(["-Wall", "-Wextra", "-pedantic", "-Werror"]);
    }
    folder.compile(&fixture, build, &flags);
    folder
}

fn determinism(folder: &Folder, arguments: &[&str]) -> Outcome {
    folder.racewit(&[&["determinism"], arguments].concat())
}

/// The one violation, whose two witnesses replay.
#[track_caller]
fn violation(folder: &Folder, arguments: &[&str]) -> Finding {
    let mut report =
        determinism(folder, &[arguments, &["--format", "json"]].concat()).exits(CONFIRMED).report();
    let finding = report.only(Verdict::Confirmed);
    let [one, other] = &finding.executions[..] else { panic!("{finding:#?}") };
    assert_eq!(finding.kind, Kind::Nondeterminism);
    assert!(
        one.value != other.value && one.witness != other.witness && finding.parting.is_some(),
        "{finding:#?}"
    );
    for execution in [one, other] {
        folder.racewit(&["replay", execution.witness.as_deref().unwrap()]).exits(0);
    }
    report.findings.remove(0)
}

#[track_caller]
fn passes(folder: &Folder, arguments: &[&str]) -> String {
    let text = determinism(folder, &[arguments, &["--max-executions", "200"]].concat()).exits(0).stdout;
    assert!(text.contains("no violation in ") && !text.contains("deterministic"), "{text}");
    text
}

fn values(finding: &Finding) -> Vec<&str> {
    let mut values: Vec<&str> = finding.executions.iter().map(|execution| execution.value.as_str()).collect();
    values.sort();
    values
}

fn check_predicates(folder: &Folder, source: &str) {
    for mode in ["within", "benign", "set"] {
        folder.record(&[mode]).exits(0);
        passes(folder, &["trace.bin"]);
    }
    folder.record(&["equal"]).exits(0);
    let sum = violation(folder, &["trace.bin"]);
    assert_eq!(values(&sum), ["0.6", "0.6000000000000001"]);
    assert_eq!(sum.variable.as_deref(), Some("total"));
    assert!(sum.accesses[0].stack[0].file.as_ref().is_some_and(|file| file.ends_with(source)), "{sum:#?}");

    folder.record(&["atomicity"]).exits(0);
    let balance = violation(folder, &["trace.bin"]);
    assert!(values(&balance).iter().all(|value| ["10", "20", "30"].contains(value)), "{balance:#?}");
    folder.record(&["same-first"]).exits(0);
    violation(folder, &["trace.bin"]);
}

#[test]
fn predicates_in_c() {
    let folder = annotated("deterministic.c", Build::Gcc(2));
    check_predicates(&folder, "deterministic.c");
    folder.record(&["same-sum"]).exits(0);
    passes(&folder, &["trace.bin"]);
    folder.record(&["bad-predicate"]).exits(0);
    assert!(determinism(&folder, &["trace.bin"]).exits(UNDECIDED).stdout.contains("`arrivals` crashed"));
    folder.record(&["struct-within"]).exits(0);
    assert!(determinism(&folder, &["trace.bin"]).exits(UNDECIDED).stdout.contains("is no number"));
}

#[test]
fn predicates_in_cpp() {
    check_predicates(&annotated("deterministic.cpp", Build::Clang(2)), "deterministic.cpp");
}

#[test]
fn predicates_in_rust() {
    check_predicates(&annotated("deterministic.rs", Build::Gcc(2)), "deterministic.rs");
}

#[test]
fn traces_are_compared_where_the_assumptions_hold() {
    let folder = annotated("deterministic.c", Build::Clang(0));
    for input in ["2", "4", "7", "6"] {
        folder.racewit(&["record", "-o", input, "./app", "parity", input]).exits(0);
    }
    passes(&folder, &["2", "4", "7"]);
    let finding = violation(&folder, &["2", "4", "7", "6"]);
    assert_eq!(values(&finding), ["1", "3"]);
    let traces: Vec<_> = finding.executions.iter().map(|execution| execution.trace.as_deref()).collect();
    assert_eq!(traces, [Some("2"), Some("6")]);
}

#[test]
fn without_annotations_output_files_and_status_count() {
    let folder = Folder::with_app(&Fixture::load("scenarios/writers.c"), Build::Gcc(2));
    let lines = ["\"left \\n\"", "\"right\\n\""];
    for (mode, what, shown) in [
        ("print", "standard output differs at line 2", lines),
        ("append", "the file `result.txt` differs at line 2", lines),
        ("status", "the way the program ends differs", ["exit status 0", "exit status 1"]),
        ("abort", "the way the program ends differs", ["SIGABRT", "exit status 0"]),
    ] {
        folder.record(&[mode]).exits_with_one_of(&[0, 1, killed_by(Signal::SIGABRT)]);
        let finding = violation(&folder, &["trace.bin"]);
        assert_eq!((finding.description.as_deref(), values(&finding)), (Some(what), shown.into()));
    }
    folder.record(&["count"]).exits(0);
    assert!(violation(&folder, &["trace.bin"]).parting.unwrap().contains("in count"));
    folder.record(&["offsets"]).exits(0);
    passes(&folder, &["trace.bin"]);

    for (trace, last) in [("a", "same"), ("b", "other"), ("c", "same")] {
        folder.racewit(&["record", "-o", trace, "./app", "pid", last]).exits(0);
    }
    assert!(passes(&folder, &["a", "b"]).contains("no other trace has the arguments and input of a or b"));
    violation(&folder, &["a", "b", "c"]);
    determinism(&folder, &["a", "missing"]).exits(BAD_INPUT).complains_of(&["missing"]);
}

#[test]
fn what_is_cut_off_a_file_does_not_count() {
    let folder = Folder::with_app(&Fixture::load("scenarios/writers.c"), Build::Gcc(2));
    for way in ["reopen", "cut"] {
        folder.record(&["append", way]).exits(0);
        passes(&folder, &["trace.bin"]);
    }
    folder.record(&["append", "overwrite"]).exits(0);
    violation(&folder, &["trace.bin"]);
}

#[test]
fn one_race_is_run_in_both_orders() {
    for (name, differs) in [("counter_printed.cpp", true), ("counter_never_read.c", false)] {
        let folder = Folder::with_app(&Fixture::load(format!("effects/{name}")), Build::Gcc(2));
        folder.record(&[]).exits(0);
        let report = folder.confirm(&[]).exits(CONFIRMED).report();
        let arguments = ["trace.bin", "--finding", &report.only(Verdict::Confirmed).id];
        if differs {
            assert!(values(&violation(&folder, &arguments)).contains(&"\"total 4\\n\""));
        } else {
            passes(&folder, &arguments);
            determinism(&folder, &["trace.bin", "--finding", "abc"])
                .exits(BAD_INPUT)
                .complains_of(&["no race"]);
        }
    }
}

#[test]
fn so_is_a_race_that_only_exploring_finds() {
    let folder = Folder::with_app(&Fixture::load("scenarios/race_in_rare_order.c"), Build::Gcc(0));
    folder.record(&["print"]).exits(0);
    let report = folder.racewit(&["explore", "trace.bin", "--format", "json"]).exits(CONFIRMED).report();
    let arguments = ["trace.bin", "--finding", &report.only(Verdict::Confirmed).id];
    assert_eq!(values(&violation(&folder, &arguments)), ["\"owner 1\\n\"", "\"owner 2\\n\""]);
    folder.record(&[]).exits(0);
    passes(&folder, &arguments);
}
