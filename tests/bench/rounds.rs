//! Paired rounds: each runs every tool once, back to back, so that all meet the same noise.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use racewit_tests::status::{CONFIRMED, UNDECIDED};

use crate::figures::median;
use crate::memcached;
use crate::meter::{MEGABYTE, Metered, Usage};
use crate::tool::{TRACE, Tool};
use crate::workload::{CACHE, Kind, Workload};

pub type Quantity = fn(&Usage) -> f64;
pub const WALL: Quantity = |usage| usage.wall;
pub const CPU: Quantity = |usage| usage.cpu;
pub const MEMORY: Quantity = |usage| usage.memory;

pub struct Plan {
    /// Beside the native run.
    pub tools: Vec<Tool>,
    pub scale: u32,
    pub rounds: u32,
}

pub struct Measured {
    pub workload: &'static Workload,
    pub tools: BTreeSet<Tool>,
    /// A run that went wrong has no figures, unless only its verdict was wrong.
    rounds: Vec<BTreeMap<Tool, Usage>>,
    trace_sizes: Vec<f64>,
    faults: Vec<String>,
}

impl Plan {
    pub fn measure(&self, workloads: &[&'static Workload]) -> Result<Vec<Measured>> {
        workloads.iter().map(|workload| self.measure_one(workload)).collect()
    }

    fn measure_one(&self, workload: &'static Workload) -> Result<Measured> {
        let mut tools: BTreeSet<Tool> = self.tools.iter().copied().chain([Tool::Native]).collect();
        if tools.iter().any(|tool| tool.reads_trace()) {
            tools.insert(Tool::Record);
        }
        tools.retain(|&tool| tool != Tool::Tsan || workload.has_tsan_build());
        // Under DRD, memcached takes minutes for even a tenth of its load.
        tools.retain(|&tool| tool != Tool::Drd || workload.kind != Kind::Server);
        tools.iter().try_for_each(|tool| workload.prepare(tool.build()))?;
        let mut measured = Measured { workload, tools, rounds: vec![], trace_sizes: vec![], faults: vec![] };
        for _ in 0..self.rounds {
            measured.add_round(self.scale)?;
        }
        Ok(measured)
    }
}

impl Measured {
    fn add_round(&mut self, scale: u32) -> Result<()> {
        let workload = self.workload;
        let mut folder = tempfile::Builder::new().prefix("round-").tempdir_in(CACHE)?;
        let (mut round, mut native_output) = (BTreeMap::new(), None);
        eprint!("{} at {scale}:", workload.name);
        for &tool in &self.tools {
            let outcome = run(folder.path(), workload, tool, scale).and_then(|(usage, output)| {
                eprint!(" {tool} {:.3} s", usage.wall);
                let (status, accepted) = (usage.status, tool.accepts(workload, usage.status));
                let same =
                    tool == Tool::Detect || *native_output.get_or_insert_with(|| output.clone()) == output;
                ensure!(same, "the output is not the native one (exit status {status})");
                if accepted || tool == Tool::Run && matches!(status, 0 | UNDECIDED | CONFIRMED) {
                    round.insert(tool, usage);
                }
                ensure!(accepted, "exit status {status}");
                Ok(())
            });
            if let Err(error) = outcome {
                eprint!(" {tool} FAILED");
                folder.disable_cleanup(true);
                let (name, kept) = (workload.name, folder.path().display());
                self.faults.push(format!("{tool} of {name} at scale {scale}: {error:#}; see {kept}"));
            }
        }
        eprintln!();
        if round.contains_key(&Tool::Record) {
            self.trace_sizes.push(fs::metadata(folder.path().join(TRACE))?.len() as f64 / MEGABYTE);
        }
        self.rounds.push(round);
        Ok(())
    }

    pub fn median(&self, tool: Tool, quantity: Quantity) -> Option<f64> {
        median(self.rounds.iter().filter_map(|round| round.get(&tool)).map(quantity))
    }

    /// The median of the ratios within each round.
    pub fn ratio(&self, tool: Tool, base: Tool, quantity: Quantity) -> Option<f64> {
        let within = |round: &BTreeMap<_, _>| Some(quantity(round.get(&tool)?) / quantity(round.get(&base)?));
        median(self.rounds.iter().filter_map(within))
    }

    /// In megabytes.
    pub fn trace_size(&self) -> Option<f64> {
        median(self.trace_sizes.iter().copied())
    }

    pub fn faults(&self) -> &[String] {
        &self.faults
    }

    /// Whether `run` exited 0, for each round that tried it.
    pub fn clean_runs(&self) -> impl Iterator<Item = bool> {
        let rounds = self.rounds.iter().filter(|_| self.tools.contains(&Tool::Run));
        rounds.map(|round| round.get(&Tool::Run).is_some_and(|usage| usage.status == 0))
    }
}

fn run(folder: &Path, workload: &Workload, tool: Tool, scale: u32) -> Result<(Usage, Vec<u8>)> {
    let mut command =
        Metered::start(folder, &tool.to_string(), &tool.command(workload, scale), workload.input())?;
    let mut served = Ok(());
    if workload.kind == Kind::Server && !tool.reads_trace() {
        let mut batches = 0..scale * memcached::BATCHES_PER_SCALE;
        served = memcached::drive(folder, &mut command, |client, _| batches.try_for_each(|_| client.batch()));
    }
    let outcome = command.finish()?;
    served.map(|()| outcome)
}
