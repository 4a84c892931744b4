//! What `confirm` says about a race.

use racewit_tests::report::{Kind, Verdict};
use racewit_tests::status::{CONFIRMED, UNDECIDED};
use racewit_tests::{Build, Fixture, Folder};

use crate::{counter, recorded_counter, recorded_example};

#[test]
fn json_describes_both_accesses() {
    let report = recorded_example().confirm(&["-o", "proofs"]).exits(CONFIRMED).report();
    let finding = report.only(Verdict::Confirmed);
    assert_eq!((report.version, finding.kind, finding.suppressed), (1, Kind::DataRace, false));
    assert_eq!(finding.variable.as_deref(), Some("config.timeout_ms"));
    assert_eq!(finding.evidence.as_deref(), Some("adjacent"));
    assert_eq!(finding.witness(), format!("proofs/{}.witness", finding.id));
    assert!(finding.id.len() == 12 && u64::from_str_radix(&finding.id, 16).is_ok(), "{}", finding.id);

    let mut sides: Vec<_> = (finding.accesses.iter())
        .map(|side| {
            (side.thread, side.op.as_str(), side.size, side.locks.len(), side.stack[0].function.as_deref())
        })
        .collect();
    sides.sort();
    assert_eq!(sides, [(0, "write", 4, 0, Some("main")), (1, "read", 4, 0, Some("worker"))]);
}

#[test]
fn text_explains_the_race() {
    let outcome = recorded_example().racewit(&["confirm", "trace.bin"]).exits(CONFIRMED);
    for part in [
        "data race on `config.timeout_ms`",
        "config.timeout_ms = 250 * argc;",
        "T1 was started by T0",
        "log_lock",
        "The schedule that shows it",
        "racewit replay witnesses/",
    ] {
        assert!(outcome.stdout.contains(part), "expected {part:?}\n{outcome}");
    }
    assert!(!outcome.stdout.contains('\x1b'), "colour in a file\n{outcome}");
}

#[test]
fn clean_run_says_what_was_checked() {
    let outcome = recorded_counter("locked").racewit(&["confirm", "trace.bin"]).exits(0);
    assert!(outcome.stdout.contains("no races") && outcome.stdout.contains("3 threads"), "{outcome}");
}

#[test]
fn one_line_racing_with_itself_is_one_finding() {
    let report = recorded_counter("racy").confirm(&[]).exits(CONFIRMED).report();
    assert!(counter().is_marked_race(report.only(Verdict::Confirmed)), "{report:#?}");
}

#[test]
fn ids_survive_rebuilds_and_moved_lines() {
    let id = |folder: Folder| folder.confirm(&[]).report().only(Verdict::Confirmed).id.clone();
    let original = id(recorded_example());
    let mut moved = Fixture::load("example.c");
    moved.source.insert_str(0, "char padding[4096] = {1};\n\nint unrelated(void) { return padding[7]; }\n\n");
    for build in [Build::Gcc(0), Build::Gcc(2), Build::Clang(2)] {
        let folder = Folder::with_app(&moved, build);
        folder.record(&[]).exits(0);
        assert_eq!(id(folder), original, "{build:?}");
    }
    assert_ne!(id(recorded_counter("racy")), original);
}

#[test]
fn without_debug_info_a_race_is_undecided() {
    let folder = Folder::default();
    folder.compile(&Fixture::load("example.c"), Build::Gcc(2), &["-g0", "-o", "app"]);
    folder.record(&[]).exits(0);

    let report = folder.confirm(&[]).exits(UNDECIDED).report();
    let finding = report.only(Verdict::Undecided);
    assert!(finding.reason.as_ref().is_some_and(|reason| reason.contains("-g")), "{finding:#?}");
    folder.racewit(&["replay", finding.witness()]).exits(0);

    let text = folder.racewit(&["confirm", "trace.bin"]).exits(UNDECIDED);
    assert!(text.stdout.contains("worker (app+0x"), "{text}");
}

#[test]
fn the_runtime_s_own_synchronisation_is_told_in_words() {
    let folder = Folder::with_app(&Fixture::load("scenarios/ordered_by_runtime.c"), Build::Gcc(2));
    folder.record(&[]).exits(0);
    for (command, format, status) in
        [("confirm", "text", CONFIRMED), ("confirm", "json", CONFIRMED), ("detect", "text", 0)]
    {
        let report = folder.racewit(&[command, "trace.bin", "--format", format]).exits(status).stdout;
        assert!(report.contains("dynamic linker") && !report.contains("_rtld"), "{report}");
    }
}
