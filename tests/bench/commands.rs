//! Every command and format, on a generated program and on one with ten times its code, races and length.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use racewit_tests::report::{Report, Verdict};
use racewit_tests::status::{CONFIRMED, UNDECIDED};

use crate::figures::{figure, print_table};
use crate::meter::{Metered, Usage};
use crate::tool::racewit;
use crate::workload::CACHE;

const RACES: [usize; 2] = [20, 200];

/// In the order in which they make what the later ones need. `WITNESS` stands for one of `confirm`'s.
const COMMANDS: [&str; 19] = [
    "cc gcc -g -O1 -pthread app.c -o marked",
    "record ./app",
    "replay trace.bin",
    "dump trace.bin",
    "detect trace.bin",
    "confirm trace.bin --format json",
    "run ./app",
    "replay WITNESS",
    "show WITNESS",
    "verify WITNESS -- ./app",
    "report report.json --format text",
    "report report.json --format json",
    "report report.json --format markdown",
    "report report.json --format html",
    "report report.json --format sarif",
    "report report.json --format junit",
    "explore trace.bin --max-executions 10",
    "determinism trace.bin --max-executions 10",
    "invariants trace.bin --max-executions 10",
];

pub fn run() -> Result<()> {
    let [small, large] = [measure(RACES[0])?, measure(RACES[1])?];
    let cell = |usage: &Usage| {
        let figures = [(usage.wall, " s"), (usage.cpu, " s"), (usage.memory, " MB")];
        figures.map(|(value, unit)| figure(Some(value), unit)).join(", ")
    };
    let row = |(command, (small, large))| vec![format!("`{command}`"), cell(small), cell(large)];
    println!("## Commands\n\nWall time, CPU time and peak memory.\n");
    let [few, many] = RACES.map(|races| format!("{races} races"));
    print_table(&["", &few, &many], COMMANDS.into_iter().zip(small.iter().zip(&large)).map(row));
    Ok(())
}

/// Four threads go through the same stages. Each stage works under a lock, and then counts without it.
fn program(races: usize) -> String {
    let stage = |number| {
        format!(
            "static long table_{number}[64], count_{number};\n\
             __attribute__((noinline)) static void stage_{number}(long seed) {{\n\
             for (int round = 0; round < 50; round++) {{\n\
             pthread_mutex_lock(&lock);\n\
             for (int at = 0; at < 64; at++) table_{number}[at] += seed * at + round;\n\
             pthread_mutex_unlock(&lock);\n\
             }}\n\
             count_{number}++;\n\
             }}\n"
        )
    };
    let stages = String::from_iter((0..races).map(stage));
    let calls = String::from_iter((0..races).map(|number| format!("stage_{number}((long)seed);\n")));
    let sum = String::from_iter((0..races).map(|number| format!(" + count_{number}")));
    format!(
        "#include <pthread.h>\n#include <stdio.h>\nstatic pthread_mutex_t lock;\n{stages}\
         static void *work(void *seed) {{\n{calls}return 0;\n}}\n\
         int main(void) {{\n\
         pthread_t threads[4];\n\
         for (long i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, (void *)i);\n\
         for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);\n\
         printf(\"%ld\\n\", 0{sum});\n\
         }}\n"
    )
}

fn measure(races: usize) -> Result<Vec<Usage>> {
    fs::create_dir_all(CACHE)?;
    let folder = tempfile::Builder::new().prefix("commands-").tempdir_in(CACHE)?;
    let folder: &Path = folder.path();
    fs::write(folder.join("app.c"), program(races))?;
    let build = ["gcc", "-g", "-O1", "-pthread", "app.c", "-o", "app"].map(Into::into);
    ensure!(Metered::start(folder, "gcc", &build, None)?.finish()?.0.status == 0, "cannot build the program");

    let (mut usages, mut witness) = (Vec::new(), String::new());
    for command in COMMANDS {
        let words =
            Vec::from_iter(command.split(' ').map(|word| if word == "WITNESS" { &witness } else { word }));
        let (usage, output) = Metered::start(folder, "command", &racewit(&words), None)?.finish()?;
        eprintln!("{command}, with {races} races: {:.3} s", usage.wall);
        ensure!(matches!(usage.status, 0 | UNDECIDED | CONFIRMED), "`{command}` exited {}", usage.status);
        if command.starts_with("confirm") {
            let report: Report = serde_json::from_slice(&output)?;
            let confirmed = report.with_verdict(Verdict::Confirmed);
            ensure!(confirmed.len() == races, "{} of {races} races were confirmed", confirmed.len());
            witness = confirmed.last().context("no finding")?.witness().into();
            fs::write(folder.join("report.json"), output)?;
        }
        usages.push(usage);
    }
    Ok(usages)
}
