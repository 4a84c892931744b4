//! Suppression files, by flag and by `TSAN_OPTIONS`.

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED};
use racewit_tests::{Build, Fixture, Folder, Running, racewit_binary};

use crate::{recorded_counter, with_counter};

#[test]
fn a_match_clears_the_status_and_the_rest_are_listed() {
    let folder = recorded_counter("racy");
    for rule in ["race:^count_racy$", "race_top:counter.c", "race:^counter$"] {
        folder.write("known.supp", format!("# known\r\n{rule}\r\n\r\nrace:long_gone\r\n"));
        let report = folder.confirm(&["--suppressions", "known.supp"]).exits(0).report();
        assert!(report.only(Verdict::Confirmed).suppressed, "{rule}");
        assert_eq!(report.unused_suppressions, ["race:long_gone"]);
    }
}

#[test]
fn files_are_read_however_they_were_saved() {
    let folder = recorded_counter("racy");
    let json = folder.confirm(&[]).exits(CONFIRMED);
    let ids = format!("# known\n{}\n", json.report().only(Verdict::Confirmed).id);
    folder.write("report.json", &json.stdout);
    for (flag, text) in
        [("--suppressions", "# known\nrace:count_racy\n"), ("--baseline", &ids), ("--baseline", &json.stdout)]
    {
        let wide = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [text.replace('\n', "\r").into_bytes(), wide] {
            folder.write("known", bytes);
            folder.racewit(&["report", "report.json", flag, "known"]).exits(0);
        }
    }
}

#[test]
fn a_suppression_in_one_run_excuses_no_other_in_a_merged_report() {
    let folder = recorded_counter("racy");
    folder.write("known.supp", "race:count_racy\n");
    folder.write("excused.json", folder.confirm(&["--suppressions", "known.supp"]).exits(0).stdout);
    folder.write("open.json", folder.confirm(&["--no-effects"]).exits(CONFIRMED).stdout);
    folder.racewit(&["report", "excused.json", "open.json"]).exits(CONFIRMED);
}

#[test]
fn other_races_are_still_reported() {
    let folder = recorded_counter("racy");
    folder.write("known.supp", "race:count_locked\ndeadlock:count_racy\n");
    folder.confirm(&["--suppressions", "known.supp"]).exits(CONFIRMED);
}

#[test]
fn a_suppressed_caller_hides_no_other_caller_of_a_helper() {
    for build in [Build::Gcc(0), Build::Gcc(2)] {
        let folder = Folder::with_app(&Fixture::load("scenarios/shared_helper.c"), build);
        folder.write("known.supp", "race:^statistics$\n");
        for helper in ["store", "copy"] {
            folder.record(&[helper, "alone"]).exits(0);
            let report = folder.confirm(&["--suppressions", "known.supp"]).exits(0).report();
            assert!(report.only(Verdict::Confirmed).suppressed, "{helper}");

            folder.record(&[helper, "billing"]).exits(0);
            let outcome = folder.confirm(&["--suppressions", "known.supp"]).exits(CONFIRMED);
            assert!(!outcome.report().only(Verdict::Confirmed).suppressed, "{helper}");
            assert!(outcome.stdout.contains("\"function\": \"billing\""), "{outcome}");
        }
    }
}

#[test]
fn tsan_options_name_the_file() {
    let folder = with_counter();
    folder.write("my known.supp", "race:count_racy\n");
    let mut command = folder.command(racewit_binary());
    command
        .args(["run", "./app", "racy", "0"])
        .env("TSAN_OPTIONS", "history_size=7:suppressions='my known.supp'");
    let outcome = Running::start(&mut command).finish().exits(0);
    assert!(outcome.stderr.contains("1 suppressed finding"), "{outcome}");
}

#[test]
fn a_bad_file_is_refused_before_the_program_runs() {
    let folder = with_counter();
    folder.write("bad.supp", "race:a\nrase:b\n");
    for (file, named) in [("bad.supp", "bad.supp:2"), ("absent.supp", "absent.supp")] {
        let outcome = folder.racewit(&["run", "--suppressions", file, "./app", "racy", "0"]);
        assert_eq!(outcome.exits(BAD_INPUT).complains_of(&[named]).stdout, "");
    }
}
