//! `job`, which the daemon and its workers start: does the task in the current folder on one trace.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use racewit_analysis::explore::Options;
use racewit_daemon::job::{OUTCOME, Outcome, TASK, Task, WITNESSES};
use racewit_findings::{Fate, Finding, Recurrence};
use racewit_worker::{Confirmation, Job, Message};

use crate::failure::{Failure, Status};
use crate::proofs::Witnesses;
use crate::verification::{DIRECTED_SCHEDULE_COUNT, TraceCheck};
use crate::{crew, inquiry, verification, worker};

#[derive(Args)]
pub struct Assigned {
    parent: u32,
    trace: PathBuf,
}

pub fn job(Assigned { parent, trace }: &Assigned) -> Result<Status, Failure> {
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).map_err(Failure::internal)?;
    if std::os::unix::process::parent_id() != *parent {
        return Err(Failure::internal("the job's parent is gone"));
    }
    worker::outlive_interrupt()?;
    let task = fs::read(TASK).map_err(Failure::of_file(TASK.as_ref()))?;
    let outcome = perform(serde_json::from_slice(&task).map_err(Failure::internal)?, trace);
    let outcome = outcome.unwrap_or_else(|Failure { status, message }| {
        match message.strip_prefix(&format!("{}: ", trace.display())) {
            Some(reason) => Outcome::Refused(reason.into()),
            // Some other file is at fault.
            None if status == Status::BAD_INPUT => Outcome::Postponed(message),
            None => Outcome::Failed(message),
        }
    });
    let json = serde_json::to_vec(&outcome).map_err(Failure::internal)?;
    fs::write(OUTCOME, json).map_err(Failure::of_file(OUTCOME.as_ref())).map(|()| Status::CLEAN)
}

fn perform(task: Task, trace: &Path) -> Result<Outcome, Failure> {
    let witnesses = &Witnesses { folder: WITNESSES.into(), keep_all: false };
    let mut recurrence = Recurrence::default();
    let report = match task {
        Task::Confirm { budget, known } => inquiry::gather_from(&[trace], witnesses, |listen| {
            worker::run(
                Job::Confirm(Confirmation { budget, effects: true, known, ..Confirmation::default() }),
                trace,
                |message| {
                    match message {
                        Message::Recurrence(Recurrence { counted, precedents }) => {
                            recurrence.counted.extend(counted);
                            recurrence.precedents.extend(precedents);
                        }
                        other => listen(other),
                    }
                    Ok(())
                },
            )
        })?,
        Task::Explore { budget } => {
            crew::explore(&Options { budget, ..Options::default() }, trace, witnesses)?
        }
        Task::Verify { budget, findings, present } => {
            let check = TraceCheck { trace, witnesses, options: Options { budget, ..Options::default() } };
            return verify_findings(&check, &findings, &present);
        }
    };
    Ok(Outcome::Checked { report: Box::new(report), recurrence })
}

fn verify_findings(
    check: &TraceCheck<'_>,
    findings: &[Finding],
    present: &[Finding],
) -> Result<Outcome, Failure> {
    let coverages = verification::measure_coverage(check.trace, findings)?.findings;
    let mut fates = vec![Fate::NotReached; findings.len()];
    let mut confirmed = Vec::new();
    if coverages.iter().any(|coverage| coverage.reach.reached) {
        let mut confirm_report = check.confirm()?;
        confirm_report.findings.extend_from_slice(present);
        for ((old, coverage), fate) in findings.iter().zip(&coverages).zip(&mut fates) {
            let report = check.search(old, coverage, confirm_report.clone(), DIRECTED_SCHEDULE_COUNT)?;
            *fate = verification::get_fate(&report);
            confirmed.extend(report.findings.into_iter().filter(|finding| !present.contains(finding)));
        }
    }
    Ok(Outcome::Verified { fates, findings: confirmed })
}
