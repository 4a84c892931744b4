//! What `racewit invariants --format json` prints.

use serde::Deserialize;

use crate::{Folder, Outcome};

#[derive(Debug, Deserialize)]
pub struct Invariants {
    pub points: Vec<Point>,
    pub stats: Stats,
    pub check: Option<Check>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Point {
    pub function: String,
    pub at: String,
    pub invariants: Vec<String>,
    pub passing_only: Vec<String>,
    pub failing_only: Vec<String>,
    pub first_order_only: Vec<String>,
    pub second_order_only: Vec<String>,
    pub missing: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Stats {
    pub executions: u64,
    pub abandoned: u64,
    pub search: Option<Search>,
}

#[derive(Debug, Deserialize)]
pub struct Search {
    pub coverage: String,
}

#[derive(Debug, Deserialize)]
pub struct Check {
    pub held: u64,
    pub violations: Vec<Violation>,
}

#[derive(Debug, Deserialize)]
pub struct Violation {
    pub function: String,
    pub at: String,
    pub invariant: String,
    pub values: Vec<String>,
}

impl Invariants {
    #[track_caller]
    pub fn at(&self, function: &str, at: &str) -> &Point {
        let point = self.points.iter().find(|point| point.function == function && point.at == at);
        point.unwrap_or_else(|| panic!("no {at} of {function} in {self:#?}"))
    }
}

impl Point {
    pub fn has(&self, invariant: &str) -> bool {
        self.invariants.iter().any(|each| each == invariant)
    }
}

impl Folder {
    /// Infers the invariants of `trace.bin`, in JSON.
    #[track_caller]
    pub fn infer(&self, options: &[&str]) -> Outcome {
        self.racewit(&[&["invariants", "trace.bin", "--format", "json"], options].concat())
    }
}

impl Outcome {
    #[track_caller]
    pub fn invariants(&self) -> Invariants {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("no invariants: {error}\n{self}"))
    }
}
