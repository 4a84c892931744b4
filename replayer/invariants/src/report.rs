//! What `racewit invariants` says, as a plain value. Its serde form is the JSON, and a saved file.

use serde::{Deserialize, Serialize};

use crate::Place;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub points: Vec<PointReport>,
    /// What is listed at several points of a global alone, and was broken at none.
    pub everywhere: Vec<String>,
    /// The two groups of runs, which the points compare if both have any.
    pub groups: Vec<Group>,
    /// How the saved invariants fared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// `in passing runs`, or which access of a race went first.
    pub name: String,
    pub runs: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PointReport {
    #[serde(flatten)]
    pub place: Place,
    #[serde(default)]
    pub samples: u64,
    /// What held in every run.
    pub invariants: Vec<String>,
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    /// The variables that were optimised out or too long to read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

/// What held in every run of one group, and was broken in the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Comparison {
    Outcomes { passing_only: Vec<String>, failing_only: Vec<String> },
    Orders { first_order_only: Vec<String>, second_order_only: Vec<String> },
}

impl Comparison {
    pub fn lists(&self) -> [&[String]; 2] {
        match self {
            Comparison::Outcomes { passing_only: first, failing_only: second }
            | Comparison::Orders { first_order_only: first, second_order_only: second } => [first, second],
        }
    }
}

/// Invariants to check at a place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    #[serde(flatten)]
    pub place: Place,
    pub invariants: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// How many invariants held in every sample that had their values.
    pub held: u64,
    pub violations: Vec<Violation>,
    pub unchecked: Vec<Unchecked>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    #[serde(flatten)]
    pub place: Place,
    pub invariant: String,
    /// The first sample that broke it: `balance = 300`.
    pub values: Vec<String>,
    /// How many samples broke it.
    pub samples: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unchecked {
    #[serde(flatten)]
    pub place: Place,
    pub invariant: String,
    pub reason: Excuse,
}

/// In the order of how far a check gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    NotReached,
    /// It is no invariant over the variables at the point.
    NotUnderstood,
    NoValues,
}
