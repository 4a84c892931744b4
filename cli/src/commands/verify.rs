//! `verify`: records a new build several times, and looks for a witness's finding in each recording.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use racewit_analysis::explore::{MemoryModel, StrategyName};
use racewit_findings::MIN_FIX_RECORDINGS;
use racewit_report::Format;

use crate::arguments::{Searching, budget, parse_timeout};
use crate::failure::{Failure, Status};
use crate::proofs::Witnesses;
use crate::verification::RecordingSeries;
use crate::{recording, terminal, verification, worker};

#[derive(Args)]
pub struct Verify {
    witness: PathBuf,
    /// Keep the new build's witnesses in this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The time limit of each search of schedules, and the processor time for optional recordings, such as 60s or 5m
    #[arg(long, default_value = "60s", value_parser = budget)]
    budget: Duration,
    /// How many recordings must reach the sites without the finding [default: 20, and up to 100 within the budget]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(i64::from(MIN_FIX_RECORDINGS)..))]
    recordings: Option<u32>,
    /// End a recording after this time, which rules out `fixed` [default: 5m, then 30s plus ten times the first's time]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten, next_help_heading = "Search, for what `explore` finds")]
    searching: Searching,
    /// The new build and its arguments; it really runs, many times, and the first run's output goes to standard error
    #[arg(value_name = "PROGRAM", help_heading = None, required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn verify(options: &Verify) -> Result<Status, Failure> {
    let old = verification::read_finding(&options.witness)?;
    let search = options.searching.options(StrategyName::Auto, options.budget)?;
    if matches!(&old.executions[..], [one, other] if one.trace != other.trace) {
        let advice = "it shows a difference between two recordings; record the new build with the input of each, and give both traces to `racewit determinism`";
        return Err(Failure::of_file(&options.witness)(advice));
    } else if old.weak_memory && search.memory_model == MemoryModel::Sc {
        let advice = "it needs a weak memory model; pass the --memory-model that `explore` had";
        return Err(Failure::of_file(&options.witness)(advice));
    }
    let old_modules = verification::measure_coverage(&options.witness, &[])?.modules;

    worker::outlive_interrupt()?;
    let scratch = recording::scratch()?;
    let folder = options.output.clone().unwrap_or_else(|| scratch.path().into());
    let series = RecordingSeries {
        old: &old,
        old_modules: &old_modules,
        command: &options.command,
        witnesses: &Witnesses { folder, ..Witnesses::default() },
        options: search,
        timeout: options.timeout,
        pass_count: options.recordings,
    };
    let mut report = match series.run()? {
        Ok(report) => report,
        Err(status) => return Ok(status),
    };
    if options.output.is_none() {
        report.findings.iter_mut().for_each(|finding| finding.witness = None);
    }
    drop(scratch);
    terminal::report(io::stdout(), &report, options.format)?;
    Ok(Status::of(&report))
}
