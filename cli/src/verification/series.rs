//! Records the new build until a finding appears, or until its absence is more than luck.
//!
//! A search covers the schedules of one recording, but not its inputs: random numbers, clocks, signals and
//! the timing of other processes. Only further recordings sample those. After `n` recordings without the
//! finding, one that shows in more than `3 / n` of all recordings is excluded with 95% confidence.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use racewit_analysis::explore::Options;
use racewit_findings::{Fate, Finding, Kind, MIN_FIX_RECORDINGS, Report};
use racewit_format::Addr;
use racewit_witness::site_coverage::{ModuleDigest, SiteCoverage};

use super::stdin::RepeatableStdin;
use super::{
    DIRECTED_SCHEDULE_COUNT, MIN_DIRECTED_SCHEDULE_COUNT, TraceCheck, measure_coverage, merge_reports,
};
use crate::failure::{Failure, Status};
use crate::proofs::Witnesses;
use crate::recording::{RecordCommand, RecorderOptions, Recording};
use crate::worker;

/// By default, this many recordings must pass, however long that takes.
const REQUIRED_PASS_COUNT: u32 = 20;
/// By default, recording continues while the budget lasts, until this many have passed.
const MAX_PASS_COUNT: u32 = 100;
/// The budget for optional recordings is processor time, so that a loaded machine gives the same evidence.
/// For a program that mostly sleeps, this multiple of it limits the elapsed time.
const ELAPSED_TIME_FACTOR: u32 = 10;
/// Limits on the recordings that are made for each one that must pass, within the budget and after it.
const MAX_ATTEMPTS_PER_PASS: u32 = 10;
const MAX_LATE_ATTEMPTS_PER_PASS: u32 = 2;
/// Without `--timeout`, the first recording has this long. Each later one has a multiple of the first's
/// duration plus a margin, which allows for a loaded machine.
const FIRST_TIMEOUT: Duration = Duration::from_mins(5);
const TIMEOUT_FACTOR: u32 = 10;
const TIMEOUT_MARGIN: Duration = Duration::from_secs(30);

pub struct RecordingSeries<'a> {
    pub old: &'a Finding,
    /// The modules in the witness of `old`.
    pub old_modules: &'a [ModuleDigest],
    pub command: &'a [OsString],
    pub witnesses: &'a Witnesses,
    pub options: Options,
    pub timeout: Option<Duration>,
    /// The exact number of recordings that must pass.
    pub pass_count: Option<u32>,
}

#[derive(Default)]
struct Progress {
    attempt_count: u32,
    /// The recordings that reached the sites, and in which nothing showed the finding or was undecided.
    pass_count: u32,
    site_addresses: Vec<Addr>,
}

pub fn get_fate(report: &Report) -> Fate {
    report.verification.as_ref().map_or(Fate::Undecided, |verification| verification.fate)
}

/// Returns the processor time of the recorders and workers that have ended.
fn get_child_cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("the argument is valid");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs())
}

/// Adds `gap` to a report, which then no longer says `fixed`.
fn add_gap(report: &mut Report, gap: String) {
    if get_fate(report) != Fate::StillThere && !report.gaps.contains(&gap) {
        report.gaps.push(gap);
        report.stats.complete = false;
        report.verification.iter_mut().for_each(|verification| verification.fate = Fate::Undecided);
    }
}

impl RecordingSeries<'_> {
    /// Returns the verification, or the status of `record` if the program could not be started.
    pub fn run(&self) -> Result<Result<Report, Status>, Failure> {
        let (start_time, stdin) = (Instant::now(), RepeatableStdin::new());
        let (mut progress, mut merged) = (Progress::default(), None);
        let mut timeout = self.timeout.unwrap_or(FIRST_TIMEOUT);
        loop {
            let recording_start = Instant::now();
            let recording = self.record(&progress, &stdin, timeout)?;
            let duration = recording_start.elapsed();
            let mut report = match recording.trace.as_deref() {
                Some(trace) => self.check_trace(trace, &mut progress)?,
                None if progress.attempt_count == 0 => return Ok(Err(recording.ended)),
                None => return Err(Failure::new(recording.ended, "the program could not be recorded again")),
            };
            if duration >= timeout {
                let timeout = humantime::format_duration(Duration::from_millis(timeout.as_millis() as u64));
                add_gap(&mut report, format!("a recording that took more than {timeout}; raise --timeout"));
            }
            let is_interrupted = recording.is_interrupted || worker::is_interrupted();
            if is_interrupted {
                add_gap(&mut report, "further recordings, because of a signal".into());
            }
            if progress.attempt_count == 0 && self.timeout.is_none() {
                timeout = duration * TIMEOUT_FACTOR + TIMEOUT_MARGIN;
            }
            progress.attempt_count += 1;
            progress.pass_count += u32::from(get_fate(&report) == Fate::Fixed);
            let report = match merged.take() {
                Some(earlier) => merge_reports(earlier, report),
                None => report,
            };
            let is_late = get_child_cpu_time() >= self.options.budget
                || start_time.elapsed() >= self.options.budget * ELAPSED_TIME_FACTOR;
            if is_interrupted
                || duration >= timeout
                || self.is_finished(get_fate(&report), &progress, is_late)
            {
                return Ok(Ok(self.conclude(report, &progress)));
            }
            merged = Some(report);
        }
    }

    fn get_required_pass_count(&self) -> u32 {
        self.pass_count.unwrap_or(REQUIRED_PASS_COUNT)
    }

    fn is_finished(&self, fate: Fate, progress: &Progress, is_late: bool) -> bool {
        let (required_count, attempt_count) = (self.get_required_pass_count(), progress.attempt_count);
        match fate {
            Fate::StillThere => true,
            // More recordings can only show that the finding is still there.
            Fate::Undecided => is_late || attempt_count >= required_count,
            Fate::NotReached => attempt_count >= required_count,
            Fate::Fixed if progress.pass_count < required_count => {
                let factor = if is_late { MAX_LATE_ATTEMPTS_PER_PASS } else { MAX_ATTEMPTS_PER_PASS };
                attempt_count >= required_count.saturating_mul(factor)
            }
            Fate::Fixed => is_late || self.pass_count.is_some() || progress.pass_count >= MAX_PASS_COUNT,
        }
    }

    fn conclude(&self, mut report: Report, &Progress { attempt_count, pass_count, .. }: &Progress) -> Report {
        let required_count = self.get_required_pass_count();
        if get_fate(&report) == Fate::Fixed && pass_count < required_count {
            let gap = format!(
                "only {pass_count} of {attempt_count} recordings reached the sites, and {required_count} must; give the program input that leads there"
            );
            add_gap(&mut report, gap);
        }
        report.verification.iter_mut().for_each(|verification| verification.recordings = pass_count);
        report
    }

    /// Only the first recording's output is shown. Every second recording delays threads at the sites.
    fn record(
        &self,
        progress: &Progress,
        stdin: &RepeatableStdin,
        timeout: Duration,
    ) -> Result<Recording, Failure> {
        let create_output = || if progress.attempt_count == 0 { io::stderr().into() } else { Stdio::null() };
        let (input, _feeder) = stdin.open().map_err(Failure::internal)?;
        let command = RecordCommand {
            command: self.command,
            options: RecorderOptions { timeout: Some(timeout), seed: None },
            delay_addresses: if progress.attempt_count % 2 == 1 { &progress.site_addresses } else { &[] },
            streams: [input, create_output(), create_output()],
        };
        command.record(None)
    }

    fn check_trace(&self, trace: &Path, progress: &mut Progress) -> Result<Report, Failure> {
        let mut trace_coverage = measure_coverage(trace, std::slice::from_ref(self.old))?;
        let coverage = trace_coverage.findings.pop().unwrap_or_default();
        if progress.site_addresses.is_empty() {
            progress.site_addresses = coverage.get_site_addresses();
        }
        let mut report = self.search_trace(trace, &coverage, progress)?;
        let is_loaded = |old: &ModuleDigest| trace_coverage.modules.iter().any(|new| old.is_copy_of(new));
        if !self.old_modules.is_empty() && self.old_modules.iter().all(is_loaded) {
            let gap =
                "a fix, because the program and its libraries are the same files that the witness holds";
            add_gap(&mut report, gap.into());
        }
        Ok(report)
    }

    /// The first traces get the full searches. Later ones are there to sample the inputs, and get short ones.
    fn search_trace(
        &self,
        trace: &Path,
        coverage: &SiteCoverage,
        progress: &Progress,
    ) -> Result<Report, Failure> {
        let seed = self.options.seed.wrapping_add(progress.attempt_count.into());
        let create_check = |budget| TraceCheck {
            trace,
            witnesses: self.witnesses,
            options: Options { budget, seed, ..self.options.clone() },
        };
        let (budget, is_first) = (self.options.budget, progress.attempt_count == 0);
        if self.old.kind == Kind::Nondeterminism {
            let budget = if is_first { budget } else { budget / self.get_required_pass_count() };
            return create_check(budget).explore(self.old, coverage);
        }
        let is_full = progress.pass_count < MIN_FIX_RECORDINGS;
        let schedule_count = if is_full { DIRECTED_SCHEDULE_COUNT } else { MIN_DIRECTED_SCHEDULE_COUNT };
        let confirm_report = create_check(budget).confirm()?;
        let report = create_check(budget / MIN_FIX_RECORDINGS).search(
            self.old,
            coverage,
            confirm_report,
            schedule_count,
        )?;
        let is_from_confirm = self.old.kind == Kind::DataRace && self.old.recorded_order.is_some();
        if is_from_confirm || !is_first || get_fate(&report) == Fate::StillThere {
            return Ok(report);
        }
        Ok(merge_reports(report, create_check(budget / 2).explore(self.old, coverage)?))
    }
}
