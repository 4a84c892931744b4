//! The findings that a project already knows, so that only new ones fail a run.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use racewit_findings::{Report, Verdict};
use serde::Deserialize;

use crate::saved;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the baseline {}: {cause}; `--format json` prints one, and an empty file will do", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} cannot be read as racewit's JSON or SARIF: {cause}; `--format json` prints a baseline", path.display())]
    BadReport { path: PathBuf, cause: serde_json::Error },
    #[error("{}:{line}: expected a finding's id; a baseline is one id a line, or a report in JSON or SARIF", path.display())]
    BadLine { path: PathBuf, line: usize },
}

/// Each known id, with the gravest verdict that it had.
#[derive(Debug, Default)]
pub struct Baseline(HashMap<String, Verdict>);

/// As much of a report as a baseline needs.
#[derive(Deserialize)]
struct Document {
    findings: Option<Vec<Entry>>,
    runs: Option<Vec<Run>>,
}

#[derive(Deserialize)]
struct Entry {
    id: String,
    verdict: Verdict,
}

#[derive(Deserialize)]
struct Run {
    results: Vec<SarifResult>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SarifResult {
    partial_fingerprints: Fingerprints,
    properties: Properties,
}

#[derive(Deserialize)]
struct Fingerprints {
    #[serde(rename = "racewit/v1")]
    id: String,
}

#[derive(Deserialize)]
struct Properties {
    verdict: Verdict,
}

impl Baseline {
    /// Reads reports in JSON or SARIF, one after another, or else one id a line.
    pub fn load(path: &Path) -> Result<Baseline, Error> {
        let text = &saved::text(path).map_err(|cause| Error::Unreadable { path: path.to_owned(), cause })?;
        let entries = match text.trim_start().starts_with('{') {
            true => reports(text).map_err(|cause| Error::BadReport { path: path.to_owned(), cause })?,
            false => ids(text).map_err(|line| Error::BadLine { path: path.to_owned(), line })?,
        };
        let mut known = HashMap::new();
        for Entry { id, verdict } in entries {
            known.entry(id).and_modify(|other| *other = verdict.min(*other)).or_insert(verdict);
        }
        Ok(Baseline(known))
    }

    /// Suppresses the known findings. One whose verdict has become graver is new.
    pub fn apply(&self, report: &mut Report) {
        for finding in report.findings.iter_mut().filter(|finding| finding.verdict != Verdict::Ordered) {
            if !finding.suppressed && self.0.get(&finding.id).is_some_and(|known| *known <= finding.verdict) {
                (finding.suppressed, finding.in_baseline) = (true, true);
            }
        }
    }
}

fn reports(text: &str) -> Result<Vec<Entry>, serde_json::Error> {
    let mut entries = Vec::new();
    for document in saved::documents(text)? {
        match document {
            Document { findings: Some(findings), .. } => entries.extend(findings),
            Document { runs: Some(runs), .. } => {
                let entry = |found: SarifResult| Entry {
                    id: found.partial_fingerprints.id,
                    verdict: found.properties.verdict,
                };
                entries.extend(runs.into_iter().flat_map(|run| run.results).map(entry));
            }
            _ => return Err(serde::de::Error::missing_field("findings")),
        }
    }
    Ok(entries)
}

/// Whatever follows an id on its line is a comment. Fails with the number of a bad line.
fn ids(text: &str) -> Result<Vec<Entry>, usize> {
    let words = (1..)
        .zip(text.lines())
        .filter_map(|(number, line)| Some((number, line.split('#').next()?.split_whitespace().next()?)));
    let entry = |(number, word): (usize, &str)| match word.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(Entry { id: word.to_ascii_lowercase(), verdict: Verdict::Confirmed }),
        false => Err(number),
    };
    words.map(entry).collect()
}
