//! `--max-size` keeps the end of a long run, and that is enough to confirm a race there.

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED};
use racewit_tests::{Build, Fixture, Folder};

const LIMIT: usize = 8_000_000;

fn confirms_the_last_race(program: &[&str]) {
    let folder = Folder::with_app(&Fixture::load("scenarios/soak.c"), Build::Gcc(2));
    let recorded = folder.racewit(&[&["record", "--max-size", "8M", "--"], program].concat()).exits(0);
    assert!(folder.read("trace.bin").len() <= LIMIT);
    assert_eq!(folder.racewit(&["replay", "trace.bin"]).exits(0).stdout, recorded.stdout);

    let text = folder.racewit(&["confirm", "trace.bin"]).exits(CONFIRMED).stdout;
    assert!(text.contains("--max-size dropped") && !text.contains("not checked"), "{text}");
    let report = folder.confirm(&[]).exits(CONFIRMED).report();
    let witness = report.only(Verdict::Confirmed).witness();
    assert!(folder.read(witness).len() < LIMIT / 2, "the witness starts at the nearest snapshot");
    folder.racewit(&["replay", witness]).exits(0);
}

#[test]
fn a_race_after_the_dropped_part_is_confirmed() {
    confirms_the_last_race(&["./app"]);
}

#[test]
fn so_is_one_in_a_forked_process() {
    confirms_the_last_race(&["./app", "fork"]);
}

#[test]
fn so_is_one_at_the_end_of_a_script_that_runs_it_again_and_again() {
    confirms_the_last_race(&["sh", "-c", "./app >/dev/null; ./app fork >/dev/null; ./app"]);
}

#[test]
fn a_size_that_cannot_hold_a_program_is_refused() {
    Folder::default().racewit(&["record", "--max-size", "10K", "true"]).exits(BAD_INPUT);
}
