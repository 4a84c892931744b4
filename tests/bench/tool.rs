//! The ways of running a workload.

use std::ffi::OsString;
use std::fmt;

use clap::ValueEnum;
use racewit_tests::{racewit_binary, status};

use crate::workload::{Build, Workload};

pub const TRACE: &str = "trace.bin";

/// In the order in which a round runs them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Tool {
    Native,
    Tsan,
    Helgrind,
    Drd,
    Record,
    Replay,
    Detect,
    Run,
}

impl Tool {
    /// Whether it works on `record`'s trace, and starts no program.
    pub fn reads_trace(self) -> bool {
        matches!(self, Tool::Replay | Tool::Detect)
    }

    pub fn build(self) -> Build {
        if self == Tool::Tsan { Build::Tsan } else { Build::Native }
    }

    pub fn command(self, workload: &Workload, scale: u32) -> Vec<OsString> {
        let mut command = match self {
            Tool::Native | Tool::Tsan => Vec::new(),
            Tool::Helgrind => valgrind("--tool=helgrind"),
            Tool::Drd => valgrind("--tool=drd"),
            Tool::Record => racewit(&["record", "-o", TRACE, "--"]),
            Tool::Replay => return racewit(&["replay", TRACE]),
            Tool::Detect => return racewit(&["detect", TRACE]),
            Tool::Run => racewit(&["run", "--"]),
        };
        command.extend(workload.command(self.build(), scale));
        command
    }

    pub fn accepts(self, workload: &Workload, found: i32) -> bool {
        match self {
            Tool::Run if !workload.is_race_free() => found == status::CONFIRMED,
            // ThreadSanitizer sees a race only in a lucky schedule.
            Tool::Tsan if !workload.is_race_free() => found == 0 || found == status::CONFIRMED,
            _ => found == 0,
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Tool::Native => "native",
            Tool::Tsan => "TSan",
            Tool::Helgrind => "Helgrind",
            Tool::Drd => "DRD",
            Tool::Record => "record",
            Tool::Replay => "replay",
            Tool::Detect => "detect",
            Tool::Run => "run",
        })
    }
}

/// Without fair scheduling, a busy thread can keep the others from ever running.
fn valgrind(tool: &str) -> Vec<OsString> {
    ["valgrind", tool, "--quiet", "--fair-sched=yes"].map(Into::into).into()
}

pub fn racewit(arguments: &[&str]) -> Vec<OsString> {
    [racewit_binary().into()].into_iter().chain(arguments.iter().map(Into::into)).collect()
}
