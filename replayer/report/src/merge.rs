//! Makes one report of those that many runs have saved.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use racewit_findings::{Finding, ProgramEnd, Report, Stats};

use crate::{saved, story};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}; name reports that `--format json` printed, or folders of them", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} cannot be read as a report: {cause}; save one with `--format json`", path.display())]
    NotJson { path: PathBuf, cause: serde_json::Error },
    #[error("{} holds no report; write some there with `racewit run --format json --report`", path.display())]
    Empty { path: PathBuf },
}

/// Reads files of JSON reports, and the `.json` files in folders. A path without a report is an
/// error, so that a job whose tests never ran does not pass.
pub fn load(paths: &[PathBuf]) -> Result<Report, Error> {
    let mut reports = Vec::new();
    for path in paths {
        let files = files(path).map_err(|cause| Error::Unreadable { path: path.clone(), cause })?;
        if files.is_empty() {
            return Err(Error::Empty { path: path.clone() });
        }
        for file in files {
            reports.extend(read(file)?);
        }
    }
    Ok(merge(reports))
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    Ok(files)
}

fn read(path: PathBuf) -> Result<Vec<Report>, Error> {
    let text = saved::text(&path).map_err(|cause| Error::Unreadable { path: path.clone(), cause })?;
    match saved::documents(&text) {
        Ok(reports) if reports.is_empty() => Err(Error::Empty { path }),
        result => result.map_err(|cause| Error::NotJson { path, cause }),
    }
}

/// Each id appears once, with its gravest verdict. A suppression in one run excuses no other.
fn merge(reports: Vec<Report>) -> Report {
    let mut reports = reports.into_iter();
    let mut all = reports.next().unwrap_or_default();
    for report in reports {
        all.findings.extend(report.findings);
        all.gaps.extend(report.gaps);
        add(&mut all.stats, &report.stats);
        all.unused_suppressions.retain(|line| report.unused_suppressions.contains(line));
        all.program = all.program.filter(|end| *end != ProgramEnd::Status(0)).or(report.program);
    }
    all.findings.sort_by_key(|finding| (!story::is_open(finding), finding.rank()));
    let (mut ids, mut gaps) = (HashSet::new(), HashSet::new());
    all.findings.retain(|finding| ids.insert(finding.id.clone()));
    all.findings.sort_by_key(Finding::rank);
    all.gaps.retain(|gap| gaps.insert(gap.clone()));
    all
}

fn add(sum: &mut Stats, more: &Stats) {
    sum.complete &= more.complete;
    for (sum, more) in [
        (&mut sum.executions, more.executions),
        (&mut sum.abandoned, more.abandoned),
        (&mut sum.processes, more.processes),
        (&mut sum.threads, more.threads),
        (&mut sum.accesses, more.accesses),
        (&mut sum.sync_operations, more.sync_operations),
        (&mut sum.atomic_pairs, more.atomic_pairs),
        (&mut sum.library_pairs, more.library_pairs),
        (&mut sum.dropped_bytes, more.dropped_bytes),
    ] {
        *sum = sum.saturating_add(more);
    }
}
