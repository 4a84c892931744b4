//! `detect` and `confirm`.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use racewit_findings::Report;
use racewit_report::Format;
use racewit_worker::{Confirmation, Job};

use crate::arguments::Checking;
use crate::exemptions::Exemptions;
use crate::failure::{Failure, Status};
use crate::{inquiry, pair, terminal, worker};

#[derive(Args)]
pub struct Detect {
    trace: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Args)]
pub struct Confirm {
    trace: PathBuf,
    #[command(flatten)]
    confirming: Confirming,
}

#[derive(Args)]
pub struct Confirming {
    #[command(flatten)]
    pub checking: Checking,
    /// Do not look for what each race does
    #[arg(long)]
    no_effects: bool,
}

impl Confirming {
    pub fn settle(&self, trace: &Path, exemptions: &Exemptions) -> Result<Report, Failure> {
        let (budget, pardons) = (self.checking.budget, exemptions.pardons());
        let task = Confirmation { budget, effects: !self.no_effects, pardons, ..Confirmation::default() };
        pair::confirm(task, trace, &self.checking.witnesses)
    }
}

pub fn detect(Detect { trace, format }: &Detect) -> Result<Status, Failure> {
    worker::outlive_interrupt()?;
    let report = inquiry::gather(Job::Detect, trace, &Default::default())?;
    terminal::report(io::stdout(), &report, *format)?;
    Ok(Status::of(&report))
}

pub fn confirm(Confirm { trace, confirming }: &Confirm) -> Result<Status, Failure> {
    confirming.checking.report(|exemptions| confirming.settle(trace, exemptions))
}
