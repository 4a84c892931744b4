//! What a job is asked and what it answers. A job is this binary again, run in a folder of its own.

use std::path::Path;
use std::time::Duration;

use racewit_findings::{Fate, Finding, Known, Recurrence, Report, Verdict};
use serde::{Deserialize, Serialize};

/// The names in a job's folder.
pub const TASK: &str = "task.json";
pub const OUTCOME: &str = "outcome.json";
pub const WITNESSES: &str = "witnesses";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Confirm {
        budget: Duration,
        known: Known,
    },
    Explore {
        budget: Duration,
    },
    /// Checks the trace for `findings` of earlier builds, as `verify` checks one recording. `present` are the
    /// findings of the trace's build, among which an old one may be under the id of an edited line.
    Verify {
        budget: Duration,
        findings: Vec<Finding>,
        present: Vec<Finding>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Checked {
        report: Box<Report>,
        recurrence: Recurrence,
    },
    Verified {
        /// The result of this trace alone for each finding of the task, in their order.
        fates: Vec<Fate>,
        /// Those that it shows again.
        findings: Vec<Finding>,
    },
    /// The trace is at fault, so trying again is of no use.
    Refused(String),
    /// It may be the trace's fault.
    Failed(String),
    /// The machine is at fault.
    Postponed(String),
}

impl Outcome {
    /// The findings that have a witness in the job's folder.
    pub(crate) fn confirmed(&self) -> impl Iterator<Item = &Finding> {
        let findings = match self {
            Outcome::Checked { report, .. } => &report.findings[..],
            Outcome::Verified { findings, .. } => findings,
            _ => &[],
        };
        findings.iter().filter(|finding| finding.verdict == Verdict::Confirmed && is_id(&finding.id))
    }

    pub(crate) fn witness_names(&self) -> Vec<String> {
        let names = self.confirmed().map(witness_names);
        names.flat_map(|(own, of_effect)| of_effect.into_iter().chain([own])).collect()
    }
}

/// Ids become the names of files.
fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The names of a finding's witness, and of one that runs on to its effect if it has that too.
pub(crate) fn witness_names(finding: &Finding) -> (String, Option<String>) {
    let has_effect = finding.consequences.first().is_some_and(|gravest| gravest.witness.is_some());
    (format!("{}.witness", finding.id), has_effect.then(|| format!("{}.effect.witness", finding.id)))
}

/// The finding, with its witnesses in `folder`.
pub(crate) fn relocated(finding: &Finding, folder: &Path) -> Finding {
    let (own, of_effect) = witness_names(finding);
    let path = |name: String| folder.join(name).to_string_lossy().into_owned();
    let mut finding = Finding { witness: Some(path(own)), ..finding.clone() };
    if let Some(gravest) = finding.consequences.first_mut() {
        gravest.witness = of_effect.map(path);
    }
    finding
}
