//! Gathers a report from a worker, and has its proofs checked meanwhile.

use std::path::Path;

use racewit_findings::{Finding, Report, Verdict};
use racewit_worker::{Job, Message};

use crate::failure::Failure;
use crate::proofs::Witnesses;
use crate::terminal::ProgressLine;
use crate::worker;

pub fn gather(job: Job, trace: &Path, witnesses: &Witnesses) -> Result<Report, Failure> {
    gather_among(job, &[trace], witnesses)
}

/// The job's proofs may be of any of the traces.
pub fn gather_among(job: Job, traces: &[&Path], witnesses: &Witnesses) -> Result<Report, Failure> {
    gather_from(traces, witnesses, |listen| {
        worker::run(job, traces[0], |message| {
            listen(message);
            Ok(())
        })
    })
}

/// `work` passes on what one or more workers say.
pub fn gather_from(
    traces: &[&Path],
    witnesses: &Witnesses,
    work: impl FnOnce(&mut (dyn FnMut(Message) + Send)) -> Result<(), Failure>,
) -> Result<Report, Failure> {
    let mut report = Report::default();
    let progress = ProgressLine::new();
    let (proofs, queue) = crossbeam_channel::unbounded();
    let proven = std::thread::scope(|scope| {
        let verifier = scope.spawn(|| witnesses.prove(&queue, traces));
        let searched = work(&mut |message| match message {
            Message::Progress(step) => progress.show(&step),
            Message::Finding(finding) => report.findings.push(finding),
            Message::Proof(proof) => _ = proofs.send(proof),
            Message::Gap(gap) if !report.gaps.contains(&gap) => report.gaps.push(gap),
            Message::Done { stats, program } => (report.stats, report.program) = (stats, program),
            _ => {}
        });
        drop(proofs);
        let proven = verifier.join().expect("a panic ends the process");
        searched.and(proven)
    })?;
    // Only a replayed witness confirms, whatever the worker has said.
    report.findings.retain(|finding| finding.verdict != Verdict::Confirmed);
    report.findings.splice(..0, proven.findings);
    report.gaps.extend(proven.gaps);
    report.findings.sort_by_key(Finding::rank);
    let mut seen = std::collections::HashSet::new();
    report.findings.retain(|finding| seen.insert(finding.id.clone()));
    report.stats.complete &= report.gaps.is_empty();
    Ok(report)
}
