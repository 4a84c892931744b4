//! What a search of schedules covered.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    #[serde(flatten)]
    pub coverage: Coverage,
    /// A finding of a kind to stop on has ended it.
    pub stopped: bool,
    /// How often it learnt that a site touches shared memory, and began again.
    pub repairs: u64,
    /// The executions since it last did. Under `dpor` no two of them are equivalent.
    pub distinct: u64,
    /// The scheduling points of all executions.
    pub steps: u64,
    /// The states that the strategy `states` has visited.
    pub states: u64,
    /// The system calls for want of whose answers schedules were abandoned.
    pub unanswered: BTreeSet<String>,
}

/// From least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "coverage", content = "bound", rename_all = "kebab-case")]
pub enum Coverage {
    #[default]
    Partial,
    /// Both orders of each pair of conflicting sites that was seen.
    Pairs,
    WithinRounds(u32),
    WithinPreemptions(u32),
    WithinWeakLoads(u32),
    /// A loop that waits, or a timed wait, was followed only so far.
    WithinLoopBounds,
    Complete,
}
