//! `report`: saved reports as one, in any format.

use std::io;
use std::path::PathBuf;

use clap::Args;
use racewit_report::{Format, merge};

use crate::exemptions::ExemptionFiles;
use crate::failure::{Failure, Status};
use crate::terminal;

#[derive(Args)]
pub struct Merge {
    /// Reports that `--format json` printed, or folders of them
    #[arg(value_name = "REPORT", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    exemptions: ExemptionFiles,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn report(options: &Merge) -> Result<Status, Failure> {
    let exemptions = options.exemptions.load()?;
    let mut report = merge::load(&options.paths).map_err(|error| Failure::new(Status::BAD_INPUT, error))?;
    exemptions.apply(&mut report);
    terminal::report(io::stdout(), &report, options.format)?;
    Ok(Status::of(&report))
}
