//! What a race does, and what differs between two schedules.

use serde::{Deserialize, Serialize};

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Crash,
    Deadlock,
    OutputDiffers,
    LostUpdate,
    InvariantBroken,
    NoneSeen,
}

/// One thing that was seen when the program ran on from a race.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consequence {
    pub effect: Effect,
    /// One sentence.
    pub evidence: String,
    /// What the race gave, and then what the other order did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// The path of a witness that runs on to the crash or the deadlock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<String>,
}

/// One of the two sides of a nondeterminism.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    pub value: String,
    /// The trace that it is a schedule of, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<String>,
}

/// What `determinism` compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compared {
    /// The executions whose results were compared, the recorded ones included.
    pub executions: u64,
    /// The assertions that those made. If there are none, it compared output and exit status.
    pub assertions: u64,
    /// The traces whose command line or input no other shares, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apart: Vec<String>,
}
