//! The documented part of the JSON, declared apart from racewit's own types so that renaming a
//! field there fails the tests.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub version: u32,
    pub findings: Vec<Finding>,
    pub stats: Stats,
    #[serde(default)]
    pub gaps: Vec<String>,
    #[serde(default)]
    pub unused_suppressions: Vec<String>,
}

impl Report {
    pub fn with_verdict(&self, verdict: Verdict) -> Vec<&Finding> {
        self.findings.iter().filter(|finding| finding.verdict == verdict).collect()
    }

    /// The one finding that has this verdict.
    #[track_caller]
    pub fn only(&self, verdict: Verdict) -> &Finding {
        match self.with_verdict(verdict)[..] {
            [finding] => finding,
            _ => panic!("expected one {verdict:?} finding in {self:#?}"),
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Stats {
    pub executions: u64,
    pub abandoned: u64,
    pub complete: bool,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub id: String,
    pub kind: Kind,
    pub verdict: Verdict,
    pub evidence: Option<String>,
    pub reason: Option<String>,
    pub suppressed: bool,
    pub variable: Option<String>,
    pub description: Option<String>,
    pub accesses: Vec<Access>,
    pub witness: Option<String>,
    pub effect: Option<String>,
    #[serde(default)]
    pub consequences: Vec<Consequence>,
    #[serde(default)]
    pub executions: Vec<Execution>,
    pub parting: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Consequence {
    pub effect: String,
    pub evidence: String,
    pub witness: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Execution {
    pub value: String,
    pub trace: Option<String>,
    pub witness: Option<String>,
}

impl Finding {
    #[track_caller]
    pub fn witness(&self) -> &str {
        self.witness.as_deref().unwrap_or_else(|| panic!("no witness for {self:#?}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    DataRace,
    Deadlock,
    Crash,
    Nondeterminism,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Confirmed,
    Ordered,
    Undecided,
    Candidate,
}

#[derive(Debug, Deserialize)]
pub struct Access {
    pub op: String,
    pub size: u64,
    pub thread: u32,
    pub locks: Vec<String>,
    pub stack: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}
