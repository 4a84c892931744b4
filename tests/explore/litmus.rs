//! Each memory model gives exactly the outcomes that it allows.

use racewit_tests::{Build, Fixture, Folder};

use crate::{crash_lines, explore, search};

/// Each test, with the outcome that sequential consistency forbids.
const TESTS: [(&str, usize); 6] = [("SB", 0), ("MP", 2), ("LB", 3), ("2+2W", 0), ("CoRR", 2), ("IRIW", 3)];
const RELAXED: &str = "0";
const ACQ_REL: &str = "1";
const SEQ_CST: &str = "2";
const FENCED: &str = "3";

/// Each row is a strength of the atomics, and the tests whose forbidden outcome then appears.
fn check(model: &str, build: Build, rows: &[(&str, &[&str])]) {
    let mut fixture = Fixture::load("search/litmus.c");
    if model == "rc11" {
        fixture.source += "// needs: marked-atomics\n";
    }
    let (folder, lines) = (Folder::with_app(&fixture, build), fixture.lines_marked("OUTCOME"));
    for ((strength, weak), (test, forbidden)) in rows.iter().flat_map(|row| TESTS.map(|test| (row, test))) {
        folder.record(&[test, strength]);
        let outcome = explore(&folder, &["--strategy", "dpor", "--memory-model", model]);
        let allowed = (0..4).filter(|outcome| *outcome != forbidden || weak.contains(&test));
        let expected: Vec<u32> = allowed.map(|outcome| lines[outcome]).collect();
        assert_eq!(crash_lines(&outcome, &fixture), expected, "{test} at strength {strength}");
        assert_ne!(search(&outcome)["coverage"], "partial", "{test} at strength {strength}");
    }
}

#[test]
fn sequential_consistency_allows_no_weak_outcome() {
    check("sc", Build::Gcc(0), &[(RELAXED, &[])]);
}

#[test]
fn store_buffers_let_only_a_load_overtake_a_store() {
    check("tso", Build::Gcc(0), &[(RELAXED, &["SB"]), (SEQ_CST, &[])]);
}

#[test]
fn relaxed_atomics_allow_all_but_load_buffering_and_incoherence() {
    check("rc11", Build::Gcc(0), &[(RELAXED, &["SB", "MP", "2+2W", "IRIW"]), (FENCED, &[])]);
}

#[test]
fn release_and_acquire_pass_messages() {
    check("rc11", Build::Clang(0), &[(ACQ_REL, &["SB", "2+2W", "IRIW"]), (SEQ_CST, &[])]);
}
