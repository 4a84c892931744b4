//! `determinism`.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use racewit_analysis::determinism::Task;
use racewit_analysis::explore::StrategyName;
use racewit_worker::Job;

use crate::arguments::{Checking, Searching, Stopping};
use crate::failure::{Failure, Status};
use crate::{inquiry, proofs, terminal};

#[derive(Args)]
#[command(mut_arg("stop_on", |flag| flag.hide(true)))]
pub struct Determinism {
    #[arg(value_name = "TRACE", required_unless_present = "print_header")]
    traces: Vec<PathBuf>,
    /// Compare only the two orders of the race that `confirm` or `explore` reported under this id
    #[arg(long, value_name = "ID")]
    finding: Option<String>,
    /// Print racewit.h, with which C and C++ programs say what must agree
    #[arg(long, exclusive = true)]
    print_header: bool,
    #[command(flatten)]
    checking: Checking,
    #[command(flatten)]
    searching: Searching,
    // Taken with the rest of explore's flags. This search ends at its first finding in any case.
    #[command(flatten)]
    _stopping: Stopping,
}

pub fn determinism(arguments: &Determinism) -> Result<Status, Failure> {
    let Determinism { traces, finding, print_header, checking, searching, .. } = arguments;
    if *print_header {
        terminal::write(io::stdout(), racewit_determinism::C_HEADER.as_bytes())?;
        return Ok(Status::CLEAN);
    }
    let task = Task {
        traces: traces.iter().map(Into::into).collect(),
        finding: finding.as_deref().map(str::to_lowercase),
        options: searching.options(StrategyName::Auto, checking.budget)?,
    };
    let paths: Vec<&Path> = traces.iter().map(PathBuf::as_path).collect();
    for path in &paths {
        if proofs::open_trace(path)?.has_claim() {
            return Err(Failure::of_file(path)(racewit_format::Error::Witness));
        }
    }
    checking.report(|_| inquiry::gather_among(Job::Determinism(task), &paths, &checking.witnesses))
}
