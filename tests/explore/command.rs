//! The counts, summaries and errors of the command.

use racewit_tests::Build;
use racewit_tests::report::{Kind, Verdict};
use racewit_tests::status::CONFIRMED;

use crate::{explore, recorded, search};

#[test]
fn threads_that_each_take_one_mutex_give_every_order_once() {
    for (fixture, build, threads, orders) in [
        ("search/one_mutex.cpp", Build::Gcc(2), "6", 720),
        ("search/one_mutex.cpp", Build::Clang(0), "3", 6),
        ("search/one_mutex.rs", Build::Gcc(2), "4", 24),
        ("search/one_mutex.rs", Build::Gcc(0), "4", 24),
    ] {
        let stats =
            explore(&recorded(fixture, build, &[threads]), &["--strategy", "dpor"]).exits(0).report().stats;
        assert_eq!((stats.executions, stats.complete), (orders, true), "{fixture} {build:?}");
    }
}

#[test]
fn every_strategy_finds_a_deadlock_and_says_who_holds_what() {
    let folder = recorded("verdicts/opposite_lock_order.c", Build::Gcc(2), &[]);
    for strategy in ["auto", "dpor", "pcb", "rounds", "hapset", "pct", "random", "states"] {
        let outcome =
            explore(&folder, &["--strategy", strategy, "--stop-on", "crash,deadlock"]).exits(CONFIRMED);
        assert_eq!(outcome.report().only(Verdict::Confirmed).kind, Kind::Deadlock, "{strategy}");
        assert!(outcome.stdout.contains("the lock savings.lock, held by T2"), "{outcome}");
    }
}

#[test]
fn a_bound_is_stated_and_a_witness_has_the_fewest_preemptions() {
    let folder = recorded("search/pool.c", Build::Gcc(2), &["3", "3"]);
    let bounded = explore(&folder, &["--strategy", "pcb", "--bound", "0"]).exits(0);
    assert!(bounded.report().stats.complete);
    let text = folder.racewit(&["explore", "trace.bin", "--strategy", "rounds", "--bound", "1"]).exits(0);
    assert!(text.stdout.contains("complete within 1 round"), "{text}");

    let folder = recorded("verdicts/pointer_cleared_between_check_and_use.c", Build::Gcc(2), &[]);
    let found = folder
        .racewit(&["explore", "trace.bin", "--strategy", "random", "--stop-on", "crash"])
        .exits(CONFIRMED);
    assert!(found.stdout.matches("is preempted").count() <= 2, "{found}");
}

#[test]
fn the_same_seed_and_count_give_the_same_report() {
    let folder = recorded("verdicts/two_samples_catch_two_phases.c", Build::Gcc(2), &[]);
    let run = |options: &[&str]| explore(&folder, &[options, &["--max-executions", "400"]].concat()).stdout;
    for options in
        [&["--strategy", "random"][..], &["--strategy", "pct", "--stop-on", "crash"], &["--seed", "7"]]
    {
        assert_eq!(run(options), run(options), "{options:?}");
    }
    let limited = explore(&folder, &["--strategy", "random", "--max-executions", "33"]).report().stats;
    assert_eq!((limited.executions, limited.complete), (33, false));
}

#[test]
fn each_reduction_spares_steps() {
    let folder = recorded("search/pool.c", Build::Gcc(2), &["2", "1"]);
    let steps = |options: &[&str]| {
        let outcome = explore(&folder, &[&["--strategy", "states"], options].concat()).exits(0);
        assert_eq!(search(&outcome)["coverage"], "complete", "{options:?}");
        search(&outcome)["steps"].as_u64().unwrap()
    };
    let reduced = steps(&[]);
    for reduction in ["thread-local", "read-only", "locked", "symmetry"] {
        assert!(steps(&["--without", reduction]) > reduced, "{reduction}");
    }
}

#[test]
fn options_that_cannot_work_are_refused() {
    let folder = recorded("verdicts/opposite_lock_order.c", Build::Gcc(2), &[]);
    let unmarked = explore(&folder, &["--memory-model", "rc11"]).exits(2);
    assert!(unmarked.stderr.contains("racewit cc"), "{unmarked}");
    assert!(explore(&folder, &["--strategy", "dpor", "--bound", "1"]).exits(2).stderr.contains("--bound"));
    assert!(explore(&folder, &["--stop-on", "bug"]).exits(2).stderr.contains("deadlock"));
}
