//! Looks for a finding of one build in a trace of another. `verify` and the daemon both call a finding
//! fixed only if several traces pass [`TraceCheck::search`].

mod series;
mod stdin;

use std::path::Path;

use racewit_analysis::determinism;
use racewit_analysis::explore::{Options, StrategyName};
use racewit_findings::{Fate, Finding, Kind, Report};
use racewit_witness::site_coverage::{self, CoverageQuery, SiteCoverage, TraceCoverage};
use racewit_worker::{Confirmation, Job, Message};

use crate::failure::Failure;
use crate::proofs::Witnesses;
use crate::{crew, inquiry, pair, worker};
pub use series::{RecordingSeries, get_fate};

/// Schedules of a full directed search. A schedule that postpones the right one of four visits to the
/// right one of two sites, with the right priorities, has a probability of about 1/32, so 100 of them
/// miss it in 4% of the traces.
pub const DIRECTED_SCHEDULE_COUNT: u64 = 100;
/// A directed search that runs out of time before this many schedules is no evidence.
const MIN_DIRECTED_SCHEDULE_COUNT: u64 = 8;

pub fn read_finding(witness: &Path) -> Result<Finding, Failure> {
    let (mut shown, mut is_damaged) = (None, false);
    worker::run(Job::Verify, witness, |message| {
        match message {
            Message::Finding(finding) => shown = Some(finding),
            Message::Gap(_) => is_damaged = true,
            _ => {}
        }
        Ok(())
    })?;
    shown.ok_or_else(|| match is_damaged {
        true => Failure::of_file(witness)("not a whole witness; fetch it again, or make a new one"),
        false => Failure::of_file(witness)(racewit_format::Error::NotAWitness),
    })
}

/// Returns the modules of a trace or witness, and how it covers each of `findings`, which may be of any build.
pub fn measure_coverage(trace: &Path, findings: &[Finding]) -> Result<TraceCoverage, Failure> {
    let mut coverage = TraceCoverage::default();
    worker::run(Job::Reach(findings.iter().map(CoverageQuery::from_finding).collect()), trace, |message| {
        if let Message::Reached(answer) = message {
            coverage = answer;
        }
        Ok(())
    })?;
    coverage.findings.resize(findings.len(), SiteCoverage::default());
    Ok(coverage)
}

/// The checks of one trace of the new build.
pub struct TraceCheck<'a> {
    pub trace: &'a Path,
    pub witnesses: &'a Witnesses,
    /// Its budget applies to each check.
    pub options: Options,
}

impl TraceCheck<'_> {
    pub fn confirm(&self) -> Result<Report, Failure> {
        let task = Confirmation { budget: self.options.budget, effects: true, ..Confirmation::default() };
        pair::confirm(task, self.trace, self.witnesses)
    }

    /// Judges `old` by the report of [`TraceCheck::confirm`], and unless that shows it, by up to
    /// `schedule_count` schedules that are directed at its sites.
    pub fn search(
        &self,
        old: &Finding,
        coverage: &SiteCoverage,
        confirm_report: Report,
        schedule_count: u64,
    ) -> Result<Report, Failure> {
        let report = site_coverage::verify(old, confirm_report, coverage.reach.clone());
        if get_fate(&report) == Fate::StillThere || coverage.processes.is_empty() {
            return Ok(report);
        }
        let options = Options {
            strategy: StrategyName::Random,
            max_executions: Some(schedule_count),
            ..self.options.clone()
        };
        let job = Job::SearchSites(options, coverage.processes.clone());
        let mut searched = inquiry::gather(job, self.trace, self.witnesses)?;
        if coverage.reach.reached
            && searched.stats.executions < MIN_DIRECTED_SCHEDULE_COUNT.min(schedule_count)
        {
            searched
                .gaps
                .push("schedules at the sites, because the search ran out of time; raise --budget".into());
        }
        Ok(merge_reports(report, site_coverage::verify(old, searched, coverage.reach.clone())))
    }

    /// Judges `old` by `determinism` or `explore`, whichever finds its kind.
    fn explore(&self, old: &Finding, coverage: &SiteCoverage) -> Result<Report, Failure> {
        let judge = |report| site_coverage::verify(old, report, coverage.reach.clone());
        if old.kind == Kind::Nondeterminism {
            let task = determinism::Task {
                traces: vec![self.trace.into()],
                finding: None,
                options: self.options.clone(),
            };
            return inquiry::gather(Job::Determinism(task), self.trace, self.witnesses).map(judge);
        }
        let explore = |stop_on| {
            crew::explore(&Options { stop_on, ..self.options.clone() }, self.trace, self.witnesses).map(judge)
        };
        let report = explore(vec![old.kind])?;
        let has_stopped = report.stats.search.as_ref().is_some_and(|search| search.stopped);
        if has_stopped && get_fate(&report) != Fate::StillThere { explore(Vec::new()) } else { Ok(report) }
    }
}

/// Returns the report whose result is further from `fixed`, with the schedules of both counted. A report
/// that did not reach the sites says least, so any other replaces it.
fn merge_reports(earlier: Report, later: Report) -> Report {
    let rank = |report: &Report| match get_fate(report) {
        Fate::NotReached => 0,
        Fate::Fixed => 1,
        Fate::Undecided => 2,
        Fate::StillThere => 3,
    };
    let (mut kept, other) = if rank(&later) > rank(&earlier) { (later, earlier) } else { (earlier, later) };
    kept.stats.executions += other.stats.executions;
    kept.stats.abandoned += other.stats.abandoned;
    if let (Some(own), Some(other)) = (&mut kept.verification, other.verification) {
        own.other_findings = own.other_findings.max(other.other_findings);
    }
    kept
}
