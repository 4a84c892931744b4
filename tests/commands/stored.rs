//! The files that each release wrote of `fixtures/stored/till.c` and `fixtures/stored/programs` still open, and say the same.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs;
use std::path::Path;

use racewit_tests::daemon::Daemon;
use racewit_tests::report::{Access, Finding, Report, Verdict};
use racewit_tests::status::{CONFIRMED, UNDECIDED};
use racewit_tests::{Build, Fixture, Folder};

/// A copy of each release's folder, and the id that it gave the race.
fn releases() -> Vec<(Folder, String)> {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/stored");
    assert!(stored.join(env!("CARGO_PKG_VERSION")).is_dir(), "run fixtures/stored/add for this release");
    let copy = |release: &Path| {
        let folder = Folder::default();
        folder.run("cp", &["-r", release.join(".").to_str().unwrap(), "."]).exits(0);
        let report: Report = serde_json::from_slice(&folder.read("report.json")).unwrap();
        (folder, report.only(Verdict::Confirmed).id.clone())
    };
    let paths = fs::read_dir(stored).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.join("report.json").is_file()).map(|path| copy(&path)).collect()
}

#[track_caller]
fn assert_is_the_race(finding: &Finding, id: &str) {
    assert!(Fixture::load("stored/till.c").is_marked_race(finding), "{finding:#?}");
    assert_eq!((finding.id.as_str(), finding.variable.as_deref()), (id, Some("till.takings")));
}

#[track_caller]
fn assert_shows(folder: &Folder, witness: &str, id: &str) {
    let report = folder.racewit(&["replay", witness, "--format", "json"]).exits(0).report();
    assert_is_the_race(report.only(Verdict::Confirmed), id);
}

#[test]
fn traces_replay_and_give_the_same_finding() {
    for (folder, id) in releases() {
        assert_eq!(folder.racewit(&["replay", "trace.bin"]).exits(0).stdout, "welcome\n7\n");
        for command in ["confirm", "explore"] {
            let report =
                folder.racewit(&[command, "trace.bin", "--format", "json"]).exits(CONFIRMED).report();
            assert!(report.gaps.is_empty(), "{report:#?}");
            assert_is_the_race(report.only(Verdict::Confirmed), &id);
            assert_shows(&folder, report.only(Verdict::Confirmed).witness(), &id);
        }
    }
}

#[test]
fn reports_serve_as_baselines() {
    for (folder, _) in releases() {
        let report = folder.confirm(&["--baseline", "report.json"]).exits(0).report();
        assert!(report.only(Verdict::Confirmed).suppressed);
    }
}

#[test]
fn witnesses_replay_and_show_their_finding() {
    for (folder, id) in releases() {
        for (witness, holds) in [("distilled.witness", "only what"), ("whole.witness", "the whole run")] {
            assert_shows(&folder, witness, &id);
            let shown = folder.racewit(&["show", witness]).exits(0);
            assert!(shown.stdout.contains("till.takings += 5;") && shown.stdout.contains(holds), "{shown}");
        }
    }
}

#[test]
fn a_daemon_carries_on_in_the_folder() {
    for (folder, id) in releases() {
        fs::rename(folder.path("daemon"), folder.path("state")).unwrap();
        let daemon = Daemon::start(&folder, &[]);
        let finding = daemon.json(&format!("/api/findings/{id}"));
        assert_is_the_race(&serde_json::from_value(finding.clone()).unwrap(), &id);
        assert_eq!([&finding["state"], &finding["note"]], ["accepted", "only one clerk"]);
        assert_eq!(finding["occurrences"][0]["labels"]["job"], "nightly");
        assert_eq!(finding["builds"][0]["program"], "till");
        assert_eq!(finding["history"][1]["event"], "new");
        folder.write("fetched.witness", daemon.get(&format!("/api/findings/{id}/witness")).body);
        assert_shows(&folder, "fetched.witness", &id);

        let again = folder.racewit(&["submit", "--dir", "state", "trace.bin"]).exits(0);
        assert!(again.stdout.contains("has it already"), "{again}");
        folder.compile(
            &Fixture::load("stored/till.c"),
            Build::Gcc(1),
            &["-static", "-nostdlib", "-o", "till"],
        );
        folder.racewit(&["record", "-o", "state/inbox/new.trace", "./till"]).exits(0);
        daemon.await_checked(2);
        let findings = daemon.drain();
        assert_eq!((findings.len(), &findings[0]["count"]), (1, &2.into()));
        let listed = folder.racewit(&["triage", "list", "--dir", "state", "--state", "accepted"]).exits(0);
        assert!(listed.stdout.contains(&id), "{listed}");
    }
}

/// Returns each stored program with a copy of one release's files for it, and the findings that have a witness.
fn list_stored_programs() -> Vec<(Fixture, Folder, Vec<Finding>)> {
    let mut programs = Vec::new();
    for (release, _) in releases() {
        for fixture in Fixture::all_in("stored/programs") {
            let source = release.path("programs").join(&fixture.name);
            let directory = Folder::default();
            directory.run("cp", &["-r", source.join(".").to_str().unwrap(), "."]).exits(0);
            let mut report: Report = serde_json::from_slice(&directory.read("report.json")).unwrap();
            report.findings.retain(|finding| finding.witness.is_some());
            assert!(!report.findings.is_empty(), "{} has no stored witness", fixture.name);
            programs.push((fixture, directory, report.findings));
        }
    }
    programs
}

/// Returns what must be equal in a stored finding and in the same finding today.
fn summarize_finding(finding: &Finding) -> impl PartialEq + Debug + use<> {
    let list_frames = |access: &Access| -> Vec<_> {
        access.stack.iter().map(|frame| (frame.function.clone(), frame.file.clone(), frame.line)).collect()
    };
    let mut stacks: Vec<_> = finding.accesses.iter().map(list_frames).collect();
    stacks.sort();
    (
        finding.id.clone(),
        finding.kind,
        finding.verdict,
        finding.variable.clone(),
        finding.description.clone(),
        stacks,
    )
}

#[test]
fn witnesses_of_every_kind_replay() {
    for (fixture, directory, findings) in list_stored_programs() {
        for form in ["distilled", "whole"] {
            let mut replayed_ids = BTreeSet::new();
            for entry in fs::read_dir(directory.path(form)).unwrap() {
                let path = entry.unwrap().path();
                let report = directory
                    .racewit(&["replay", path.to_str().unwrap(), "--format", "json"])
                    .exits(0)
                    .report();
                let actual = &report.findings[0];
                let expected = findings.iter().find(|finding| finding.id == actual.id);
                assert_eq!(
                    Some(summarize_finding(actual)),
                    expected.map(summarize_finding),
                    "{}",
                    fixture.name
                );
                replayed_ids.insert(actual.id.clone());
            }
            assert_eq!(replayed_ids.len(), findings.len(), "{form} witnesses of {}", fixture.name);
        }
    }
}

#[test]
fn traces_of_every_kind_give_the_same_ids() {
    for (fixture, directory, findings) in list_stored_programs() {
        let arguments = [&fixture.words("command")[..], &["trace.bin", "--format", "json"]].concat();
        let is_confirmed = findings.iter().any(|finding| finding.verdict == Verdict::Confirmed);
        let report =
            directory.racewit(&arguments).exits(if is_confirmed { CONFIRMED } else { UNDECIDED }).report();
        assert!(report.gaps.is_empty(), "{report:#?}");
        for expected in findings {
            let is_same = |actual: &Finding| (&actual.id, actual.verdict) == (&expected.id, expected.verdict);
            assert!(
                report.findings.iter().any(is_same),
                "{} of {} is not in {report:#?}",
                expected.id,
                fixture.name
            );
        }
    }
}
