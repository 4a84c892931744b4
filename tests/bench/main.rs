//! Times racewit beside native code, ThreadSanitizer, Helgrind and DRD. Markdown goes to standard output and
//! progress to standard error. A wrong output or status fails the benchmark; a missed target does not.

mod arguments;
mod commands;
mod daemon;
mod explore;
mod figures;
mod memcached;
mod meter;
mod rounds;
mod soak;
mod tables;
mod targets;
mod tool;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use arguments::{Arguments, Part, Selection};
use rounds::{Measured, Plan};
use tool::Tool;

/// Start-up is short and noisy, so it gets more rounds than anything else.
const START_UP_ROUNDS: u32 = 21;

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if let Some(file) = &arguments.meter {
        return meter::serve(file, &arguments.command).map(|()| ExitCode::SUCCESS);
    }
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !arguments.bench {
        return Ok(ExitCode::SUCCESS);
    }
    let Selection { parts, workloads } = arguments.selection()?;
    let Arguments { scale, rounds, ref tools, .. } = arguments;
    let only = |among: &[Tool]| among.iter().copied().filter(|tool| tools.contains(tool)).collect::<Vec<_>>();
    let mut results = targets::Results::default();

    let has_valgrind = !only(&[Tool::Helgrind, Tool::Drd]).is_empty();
    let is_only_valgrind =
        has_valgrind && only(&[Tool::Tsan, Tool::Record, Tool::Replay, Tool::Detect]).is_empty();
    if parts.contains(&Part::Compare) && !is_only_valgrind {
        let tools = only(&[Tool::Tsan, Tool::Record, Tool::Replay, Tool::Detect, Tool::Run]);
        results.compared = Plan { tools, scale, rounds }.measure(&workloads)?;
        tables::comparison(&format!("Scale {scale}, median of {rounds}"), &results.compared);
    }
    if parts.contains(&Part::Compare) && has_valgrind {
        let (scale, rounds) = (scale.div_ceil(10), arguments.long_rounds);
        results.small = Plan { tools: only(&[Tool::Helgrind, Tool::Drd, Tool::Run]), scale, rounds }
            .measure(&workloads)?;
        tables::comparison(&format!("Scale {scale}, median of {rounds}"), &results.small);
    }
    if parts.contains(&Part::Startup) {
        let plan = Plan { tools: vec![Tool::Record], scale, rounds: START_UP_ROUNDS };
        results.start_up = plan.measure(&[&workload::TRUE])?;
        tables::comparison(&format!("Start-up, median of {START_UP_ROUNDS}"), &results.start_up);
    }
    if parts.contains(&Part::Length) {
        let steady: Vec<_> = workloads.iter().copied().filter(|workload| workload.is_steady()).collect();
        let plan = Plan { tools: only(&[Tool::Record, Tool::Run]), scale, rounds: arguments.long_rounds };
        results.short = plan.measure(&steady)?;
        results.long = Plan { scale: 10 * scale, ..plan }.measure(&steady)?;
        tables::lengths(&format!("Scale {} against {scale}", 10 * scale), &results.short, &results.long);
    }
    if parts.contains(&Part::Soak) {
        results.soak = Some(soak::run(arguments.soak_length, arguments.max_size())?);
    }
    if parts.contains(&Part::Commands) {
        commands::run()?;
    }
    if parts.contains(&Part::Explore) {
        explore::run(rounds)?;
    }
    if parts.contains(&Part::Daemon) {
        daemon::run();
    }
    targets::print(&results);

    let all = [&results.compared, &results.small, &results.start_up, &results.short, &results.long];
    let faults: Vec<_> = all.into_iter().flatten().flat_map(Measured::faults).collect();
    if faults.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    println!("## Failed checks\n");
    faults.iter().for_each(|fault| println!("- {fault}"));
    Ok(ExitCode::FAILURE)
}
