//! The flags that several commands share.

use std::time::Duration;

use clap::{Args, ValueEnum};
use racewit_analysis::explore::{MemoryModel, Options, Reduction, StrategyName};
use racewit_findings::{Kind, Report};
use racewit_report::Format;

use crate::exemptions::{ExemptionFiles, Exemptions};
use crate::failure::{Failure, Status};
use crate::proofs::Witnesses;
use crate::{terminal, worker};

/// For output that is not a report of findings.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PlainFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Checking {
    #[command(flatten)]
    pub witnesses: Witnesses,
    /// The most time to spend on trying schedules, such as 60s or 5m; reading the trace and writing witnesses are extra
    #[arg(long, default_value = "60s", value_parser = budget)]
    pub budget: Duration,
    #[command(flatten)]
    pub exemptions: ExemptionFiles,
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

impl Checking {
    /// Prints what `check` finds, less the exemptions.
    pub fn report(
        &self,
        check: impl FnOnce(&Exemptions) -> Result<Report, Failure>,
    ) -> Result<Status, Failure> {
        let exemptions = self.exemptions.load()?;
        worker::outlive_interrupt()?;
        let mut report = check(&exemptions)?;
        exemptions.apply(&mut report);
        terminal::report(std::io::stdout(), &report, self.format)?;
        Ok(Status::of(&report))
    }
}

#[derive(Args)]
pub struct Searching {
    /// How to pick schedules [default: auto, or hapset for invariants]
    #[arg(long, value_enum)]
    pub strategy: Option<StrategyName>,
    /// The most preemptions for pcb (2), the most rounds for rounds (3), or the depth for pct (3)
    #[arg(long, value_name = "K")]
    pub bound: Option<u32>,
    /// Run no more schedules than this; with it, the same seed gives the same result
    #[arg(long, value_name = "N")]
    pub max_executions: Option<u64>,
    /// Decides every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Which values a load may see
    #[arg(long, value_enum, default_value = "sc")]
    pub memory_model: MemoryModel,
    /// Under tso and rc11: the most loads and stores of one schedule that depart from sequential consistency
    #[arg(long, value_name = "K", default_value_t = 4)]
    pub weak_bound: u32,
    /// Turn these reductions off, to measure them
    #[arg(long, value_enum, value_name = "REDUCTION", value_delimiter = ',')]
    pub without: Vec<Reduction>,
}

impl Searching {
    pub fn options(&self, default: StrategyName, budget: Duration) -> Result<Options, Failure> {
        let Searching { bound, max_executions, seed, memory_model, weak_bound, .. } = *self;
        let strategy = self.strategy.unwrap_or(default);
        if bound.is_some()
            && !matches!(strategy, StrategyName::Pcb | StrategyName::Rounds | StrategyName::Pct)
        {
            return Err(Failure::new(Status::BAD_INPUT, "--bound needs --strategy pcb, rounds or pct"));
        } else if strategy == StrategyName::States && memory_model != MemoryModel::Sc {
            return Err(Failure::new(
                Status::BAD_INPUT,
                "--strategy states needs --memory-model sc; try dpor",
            ));
        }
        let without = self.without.clone();
        Ok(Options {
            strategy,
            bound,
            max_executions,
            seed,
            memory_model,
            weak_bound,
            without,
            budget,
            ..Options::default()
        })
    }
}

#[derive(Args)]
pub struct Stopping {
    /// End the search at the first finding of one of these kinds
    #[arg(long, value_enum, value_name = "KIND", value_delimiter = ',')]
    stop_on: Vec<FindingKind>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FindingKind {
    #[value(alias = "race")]
    DataRace,
    Crash,
    Deadlock,
}

impl Stopping {
    pub fn kinds(&self) -> Vec<Kind> {
        let kind = |kind: &FindingKind| match kind {
            FindingKind::DataRace => Kind::DataRace,
            FindingKind::Crash => Kind::Crash,
            FindingKind::Deadlock => Kind::Deadlock,
        };
        self.stop_on.iter().map(kind).collect()
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "give a size such as 200M or 2G")
}

/// A bare number is seconds. A year stands in for anything longer.
pub fn budget(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let time = time.map_err(|_| "give a time such as 90s, 5m or 1h")?;
    Ok(time.min(Duration::from_secs(365 * 24 * 3600)))
}

pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    Some(budget(text)?).filter(|time| !time.is_zero()).ok_or("give a time above zero, such as 30s")
}
