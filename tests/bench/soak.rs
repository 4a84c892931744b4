//! Records memcached for a long time under a size cap, then confirms a race from the very end.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use racewit_tests::report::{Finding, Report, Verdict};
use racewit_tests::status::CONFIRMED;

use crate::figures::{figure, print_table};
use crate::memcached::{self, Client};
use crate::meter::{MEGABYTE, Metered, Usage};
use crate::tool::{TRACE, racewit};
use crate::workload::{Build, CACHE, MEMCACHED};

const SAMPLES: u32 = 20;
const LAST_MINUTE: Duration = Duration::from_secs(60);
/// Only the last minute's load calls this, so a race in it can be from no earlier.
const LATE_FUNCTION: &str = "process_verbosity_command";

pub struct Soak {
    /// The greatest sample of the last quarter over that of the second; the first is warm-up.
    pub memory_growth: Option<f64>,
    pub late_races: usize,
    /// In seconds, for a late race if there is one.
    pub replay_time: f64,
}

struct Sample {
    time: Duration,
    batches: u64,
    memory: f64,
    trace_size: f64,
}

pub fn run(length: Duration, max_size: Option<&str>) -> Result<Soak> {
    MEMCACHED.prepare(Build::Native)?;
    // A soak takes too long to repeat for a second look, so its files stay until the next one.
    let folder = Path::new(CACHE).join("soak");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    run_in(&folder, length, max_size).with_context(|| format!("the soak failed; see {}", folder.display()))
}

fn run_in(folder: &Path, length: Duration, max_size: Option<&str>) -> Result<Soak> {
    let mut command = racewit(&["record", "-o", TRACE]);
    command.extend(max_size.map(|size| format!("--max-size={size}").into()));
    command.push("--".into());
    command.extend(MEMCACHED.command(Build::Native, 1));
    let mut recorder = Metered::start(folder, "record", &command, None)?;
    let samples =
        memcached::drive(folder, &mut recorder, |client, recorder| load(folder, client, recorder, length));
    let (recording, _) = recorder.finish()?;
    let samples = samples?;

    println!("## Soak\n");
    print_table(&["Time", "batches", "memory", "trace"], samples.iter().map(Sample::row));
    ensure!(recording.status == 0, "record exited {}", recording.status);

    let step = |name, arguments: &[&str]| Metered::start(folder, name, &racewit(arguments), None)?.finish();
    let (confirming, report) = step("confirm", &["confirm", TRACE, "--format", "json"])?;
    ensure!(confirming.status == CONFIRMED, "confirm exited {}", confirming.status);
    let report: Report = serde_json::from_slice(&report)?;
    let confirmed = report.with_verdict(Verdict::Confirmed);
    let late: Vec<_> = confirmed.iter().filter(|finding| is_late(finding)).collect();
    let finding = late.first().copied().or(confirmed.first()).context("no confirmed finding")?;
    let (replaying, _) = step("replay", &["replay", finding.witness()])?;

    let row = |(name, usage): (&str, Usage)| {
        let figures = [(usage.wall, " s"), (usage.cpu, " s"), (usage.memory, " MB")];
        [name.into()].into_iter().chain(figures.map(|(value, unit)| figure(Some(value), unit))).collect()
    };
    let steps = [("record", recording), ("confirm", confirming), ("replay of a witness", replaying)];
    print_table(&["", "wall time", "CPU time", "peak memory"], steps.map(row));
    ensure!(replaying.status == 0, "replay exited {}", replaying.status);

    let peak = |quarter| {
        samples.chunks(SAMPLES as usize / 4).nth(quarter)?.iter().map(|sample| sample.memory).reduce(f64::max)
    };
    Ok(Soak {
        memory_growth: peak(3).zip(peak(1)).map(|(late, early)| late / early),
        late_races: late.len(),
        replay_time: replaying.wall,
    })
}

fn load(folder: &Path, client: &mut Client, recorder: &Metered, length: Duration) -> Result<Vec<Sample>> {
    let (start, mut batches, mut samples) = (Instant::now(), 0, Vec::new());
    for number in 1..=SAMPLES {
        while start.elapsed() < length * number / SAMPLES {
            if start.elapsed() + LAST_MINUTE > length {
                client.set_verbosity()?;
            }
            client.batch()?;
            batches += 1;
        }
        let trace_size = fs::metadata(folder.join(TRACE))?.len() as f64 / MEGABYTE;
        let sample = Sample { time: start.elapsed(), batches, memory: recorder.memory()?, trace_size };
        eprintln!("soak: {}", sample.row().join(", "));
        samples.push(sample);
    }
    Ok(samples)
}

fn is_late(finding: &Finding) -> bool {
    let mut frames = finding.accesses.iter().flat_map(|access| &access.stack);
    frames.any(|frame| frame.function.as_deref() == Some(LATE_FUNCTION))
}

impl Sample {
    fn row(&self) -> Vec<String> {
        vec![
            figure(Some(self.time.as_secs_f64()), " s"),
            self.batches.to_string(),
            figure(Some(self.memory), " MB"),
            figure(Some(self.trace_size), " MB"),
        ]
    }
}
