//! `explore`: its schedules a second beside native restarts, its strategies, and its reductions.

use std::ffi::OsString;

use anyhow::Result;
use racewit_tests::{Build, Fixture, Folder, racewit_binary};
use serde_json::Value;

use crate::figures::{figure, geometric_mean, median, print_table};
use crate::meter::{Metered, Usage};

/// Programs that do not sleep, so that a native restart is as quick as it can be.
const SMALL_PROGRAMS: [(&str, &[&str]); 5] = [
    ("verdicts/lock_inversion_behind_gate.c", &[]),
    ("verdicts/peterson_with_fences.c", &[]),
    ("search/pool.c", &["3", "2"]),
    ("search/one_mutex.cpp", &["4"]),
    ("verdicts/channel_and_caught_panic.rs", &[]),
];
const RESTARTS: u32 = 1000;
const SCHEDULES: u32 = 30_000;
const STRATEGIES: [&str; 8] = ["auto", "dpor", "pcb", "rounds", "hapset", "pct", "random", "states"];

fn recorded(fixture: &Fixture, arguments: &[&str]) -> Folder {
    let folder = Folder::with_app(fixture, Build::Gcc(2));
    folder.record(arguments);
    folder
}

fn explore(folder: &Folder, options: &[&str]) -> Result<(Usage, Value)> {
    let words = ["explore", "trace.bin", "--format", "json"].iter().chain(options).map(OsString::from);
    let command: Vec<OsString> = [racewit_binary().into()].into_iter().chain(words).collect();
    let (usage, output) = Metered::start(&folder.path(""), "explore", &command, None)?.finish()?;
    Ok((usage, serde_json::from_slice(&output)?))
}

fn number(report: &Value, pointer: &str) -> f64 {
    report.pointer(pointer).and_then(Value::as_f64).unwrap_or(0.0)
}

pub fn run(rounds: u32) -> Result<()> {
    rates(rounds)?;
    strategies()?;
    reductions()
}

fn rates(rounds: u32) -> Result<()> {
    println!("## Schedules a second, median of {rounds}\n");
    let (mut rows, mut ratios) = (Vec::new(), Vec::new());
    for (path, arguments) in SMALL_PROGRAMS {
        let fixture = Fixture::load(path);
        let folder = recorded(&fixture, arguments);
        let script = format!("for i in $(seq {RESTARTS}); do ./app {}; done", arguments.join(" "));
        let sample =
            |count: u32| explore(&folder, &["--strategy", "random", "--max-executions", &count.to_string()]);
        let mut pairs = Vec::new();
        for _ in 0..rounds {
            let command = ["sh", "-c", &script].map(OsString::from);
            let (native, _) = Metered::start(&folder.path(""), "native", &command, None)?.finish()?;
            pairs.push((f64::from(RESTARTS) / native.wall, sample(SCHEDULES)?.0));
        }
        let rate = |usage: &Usage| f64::from(SCHEDULES) / usage.wall;
        let ratio = median(pairs.iter().map(|(native, usage)| rate(usage) / native));
        ratios.extend(ratio);
        rows.push(vec![
            fixture.name,
            figure(median(pairs.iter().map(|(native, _)| *native)), ""),
            figure(median(pairs.iter().map(|(_, usage)| rate(usage))), ""),
            figure(ratio, "x"),
            format!(
                "{} and {}",
                figure(Some(sample(SCHEDULES / 10)?.0.memory), ""),
                figure(Some(pairs[0].1.memory), " MB")
            ),
        ]);
    }
    let mean = figure(geometric_mean(ratios.into_iter()), "x");
    rows.push(vec!["geometric mean".into(), String::new(), String::new(), mean, String::new()]);
    print_table(
        &["Program", "Shell loop", "`explore`", "Ratio", "Memory at a tenth of the schedules, and at all"],
        rows,
    );
    Ok(())
}

/// Each strategy has two seconds to find the bug that each fixture states.
fn strategies() -> Result<()> {
    let is_buggy = |fixture: &Fixture| {
        (fixture.directive("command"), fixture.directive("needs")) == (Some("explore"), None)
            && fixture.directive("expect") != Some("clean")
    };
    let folders: Vec<Folder> = Fixture::all_in("verdicts")
        .iter()
        .filter(|one| is_buggy(one))
        .map(|one| recorded(one, &[]))
        .collect();
    println!("## Strategies on {} fixtures with a bug\n", folders.len());
    let mut rows = Vec::new();
    for strategy in STRATEGIES {
        let options = [
            "--strategy",
            strategy,
            "--budget",
            "2s",
            "--max-executions",
            "1000000",
            "--stop-on",
            "data-race,crash,deadlock",
        ];
        let mut runs = folders.iter().map(|folder| explore(folder, &options)).collect::<Result<Vec<_>>>()?;
        runs.retain(|(usage, _)| usage.status == racewit_tests::status::CONFIRMED);
        let executions = median(runs.iter().map(|(_, report)| number(report, "/stats/executions")));
        let time = median(runs.iter().map(|(usage, _)| usage.wall));
        rows.push(vec![
            format!("`{strategy}`"),
            runs.len().to_string(),
            figure(executions, ""),
            figure(time, " s"),
        ]);
    }
    print_table(&["Strategy", "Bugs found", "Median executions", "Median time"], rows);
    Ok(())
}

fn reductions() -> Result<()> {
    println!("## Reductions on pool.c with two workers and two rounds\n");
    let folder = recorded(&Fixture::load("search/pool.c"), &["2", "2"]);
    let mut rows = Vec::new();
    for without in
        ["none", "locked", "read-only", "symmetry", "thread-local", "locked,read-only,symmetry,thread-local"]
    {
        let flag = if without == "none" { &[][..] } else { &["--without", without] };
        let (usage, report) =
            explore(&folder, &[&["--strategy", "states", "--budget", "20s"], flag].concat())?;
        let least = if report["stats"]["complete"] == true { "" } else { "over " };
        let count = |pointer| format!("{least}{}", number(&report, pointer));
        rows.push(vec![
            without.into(),
            count("/stats/search/states"),
            count("/stats/search/distinct"),
            figure(Some(usage.wall), " s"),
        ]);
    }
    print_table(&["Turned off", "States", "Executions", "Time"], rows);
    Ok(())
}
