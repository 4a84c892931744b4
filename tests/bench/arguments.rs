//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Parser, ValueEnum, value_parser};

use crate::tool::Tool;
use crate::workload::{WORKLOADS, Workload};

/// Times racewit beside native code, ThreadSanitizer, Helgrind and DRD
#[derive(Parser)]
#[command(bin_name = "cargo bench -p racewit-tests --")]
pub struct Arguments {
    /// Parts (compare, startup, length, soak, commands, explore, daemon) and workloads. Workloads alone mean compare;
    /// nothing means the first three parts, on every workload that is not held out
    names: Vec<String>,
    /// Add the workloads that are held out from tuning
    #[arg(long)]
    held_out: bool,
    /// What to time beside the native run
    #[arg(long, value_delimiter = ',', default_value = "tsan,helgrind,drd,record,replay,detect,run")]
    pub tools: Vec<Tool>,
    /// Rounds of the comparison
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Rounds of Helgrind and DRD, and of the length check
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub long_rounds: u32,
    /// The length of each workload, in percent of the usual one; Helgrind and DRD get a tenth of it
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
    pub scale: u32,
    /// How long the soak lasts
    #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
    pub soak_length: Duration,
    /// The soak's cap on the trace, or none
    #[arg(long, default_value = "200M")]
    max_size: String,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    pub bench: bool,
    /// Runs `command` and writes what it used to this file.
    #[arg(long, hide = true)]
    pub meter: Option<PathBuf>,
    #[arg(last = true, hide = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Compare,
    Startup,
    Length,
    Soak,
    Commands,
    Explore,
    Daemon,
}

pub struct Selection {
    pub parts: Vec<Part>,
    pub workloads: Vec<&'static Workload>,
}

impl Arguments {
    pub fn selection(&self) -> Result<Selection> {
        let (mut parts, mut named) = (Vec::new(), Vec::new());
        for name in &self.names {
            if let Ok(part) = Part::from_str(name, false) {
                parts.push(part);
            } else if WORKLOADS.iter().any(|workload| workload.name == name) {
                named.push(name.as_str());
            } else {
                let known = WORKLOADS.map(|workload| workload.name).join(", ");
                bail!("{name} is neither a part nor a workload ({known})");
            }
        }
        if self.names.is_empty() {
            parts = vec![Part::Compare, Part::Startup, Part::Length];
        } else if parts.is_empty() {
            parts = vec![Part::Compare];
        }
        let wanted = |workload: &&Workload| {
            named.contains(&workload.name) || if workload.held_out { self.held_out } else { named.is_empty() }
        };
        Ok(Selection { parts, workloads: WORKLOADS.into_iter().filter(wanted).collect() })
    }

    pub fn max_size(&self) -> Option<&str> {
        Some(self.max_size.as_str()).filter(|size| *size != "none")
    }
}
