//! Programs with many threads and races, and runs that are too long to search whole.

use std::collections::BTreeSet;

use racewit_tests::report::Verdict;
use racewit_tests::status::CONFIRMED;
use racewit_tests::{Build, Fixture, Folder};

use crate::{explore, search};

const LOCKING: &str = "pthread_mutex_lock(&lock); total++; pthread_mutex_unlock(&lock);";
const COMPUTING: &str = "for (register int turn = 0; turn < 1000; turn++) {}";

/// The main thread does `work` so many times, and then opens a gate. For each race, two threads pass that
/// and write a global of their own.
fn recorded_races(races: usize, rounds: usize, work: &str) -> Folder {
    let mut source = "#include <pthread.h>\npthread_mutex_t lock, gate;\nlong total;\n".to_owned();
    let mut starts = String::new();
    for race in 0..races {
        source += &format!(
            "long global_{race};\nvoid *racer_{race}(void *arg) {{\npthread_mutex_lock(&gate);\n\
             pthread_mutex_unlock(&gate);\nglobal_{race} = 1;\nreturn arg;\n}}\n"
        );
        starts += &format!("pthread_create(next++, 0, racer_{race}, 0);\n").repeat(2);
    }
    source += &format!(
        "int main(void) {{\npthread_t threads[2 * {races}], *next = threads;\npthread_mutex_lock(&gate);\n{starts}\
         for (long round = 0, own = 0; round < {rounds}; round++) {{ {work} }}\npthread_mutex_unlock(&gate);\n\
         while (next > threads) pthread_join(*--next, 0);\n}}\n"
    );
    let folder = Folder::with_app(&Fixture { name: "races.c".into(), source }, Build::Gcc(0));
    folder.record(&[]).exits(0);
    folder
}

#[track_caller]
fn assert_finds(folder: &Folder, executions: &str, races: usize) {
    let outcome = explore(folder, &["--max-executions", executions]).exits(CONFIRMED);
    let report = outcome.report();
    let found =
        report.with_verdict(Verdict::Confirmed).into_iter().map(|race| race.variable.clone().unwrap());
    assert_eq!(BTreeSet::from_iter(found), (0..races).map(|race| format!("global_{race}")).collect());
    assert!(report.gaps.is_empty() && !report.stats.complete, "{outcome}");
    assert_eq!(search(&outcome)["coverage"], "partial");
}

#[test]
fn one_execution_shows_every_race_that_nothing_orders() {
    assert_finds(&recorded_races(30, 20, LOCKING), "1", 30);
}

#[test]
fn the_stretches_of_a_long_run_show_the_races_between_them() {
    assert_finds(&recorded_races(2, 24_000, COMPUTING), "4", 2);
}

#[test]
fn a_run_with_too_many_steps_is_searched_in_stretches() {
    assert_finds(&recorded_races(2, 270_000, LOCKING), "8", 2);
}

#[test]
fn a_long_loop_over_a_lock_is_not_taken_for_a_wait() {
    let only_locking = "pthread_mutex_lock(&lock); own += total; pthread_mutex_unlock(&lock);";
    for work in [LOCKING, only_locking] {
        let outcome = explore(&recorded_races(1, 60_000, work), &["--max-executions", "1"]);
        assert_eq!(outcome.report().stats.abandoned, 0, "{outcome}");
    }
}

#[test]
fn a_search_that_is_stopped_early_claims_nothing() {
    let folder = crate::recorded("verdicts/pointer_cleared_between_check_and_use.c", Build::Gcc(2), &[]);
    let all = explore(&folder, &[]).exits(CONFIRMED);
    assert_eq!(search(&all)["coverage"], "complete");
    for executions in 1..6 {
        let some = explore(&folder, &["--max-executions", &executions.to_string()]);
        let has_all = some.report().findings.len() == all.report().findings.len();
        assert!(has_all || search(&some)["coverage"] == "partial", "{some}");
    }
}
