//! `racewit explore`: what each strategy and memory model covers, and what the command promises.

mod command;
mod litmus;
mod scale;
mod twin;

use racewit_tests::{Build, Fixture, Folder, Outcome};

fn recorded(fixture: &str, build: Build, arguments: &[&str]) -> Folder {
    let folder = Folder::with_app(&Fixture::load(fixture), build);
    folder.record(arguments).exits(0);
    folder
}

fn explore(folder: &Folder, options: &[&str]) -> Outcome {
    folder.racewit(&[&["explore", "trace.bin", "--format", "json"], options].concat())
}

/// `stats.search` of a report in JSON.
fn search(outcome: &Outcome) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&outcome.stdout).unwrap()["stats"]["search"].take()
}

/// The lines of the fixture at which the confirmed crashes happen.
fn crash_lines(outcome: &Outcome, fixture: &Fixture) -> Vec<u32> {
    let report = outcome.report();
    assert!(report.gaps.is_empty(), "{outcome}");
    let own = |finding: &racewit_tests::report::Finding| {
        let mut frames = finding.accesses[0].stack.iter();
        frames.find(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with(&fixture.name)))?.line
    };
    let mut lines: Vec<u32> = report.findings.iter().map(|finding| own(finding).unwrap()).collect();
    lines.sort_unstable();
    lines
}
