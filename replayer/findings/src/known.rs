//! What is known of a program's races from earlier traces, so that they need not be proven again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A candidate that has been proven a race. The same two lines of the same code can be ordered
/// soundly in another run, so it stands only for candidates that are ordered in the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Precedent {
    pub id: String,
    pub recorded_order: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Known {
    /// The ids of the races that have a witness, from whatever build. They are tried last.
    pub witnessed: BTreeSet<String>,
    /// From the trace's own build. A candidate that has one is counted, and not tried.
    pub precedents: BTreeSet<Precedent>,
}

/// What a trace adds to what is [`Known`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recurrence {
    /// The ids of the races that were counted without a search.
    pub counted: Vec<String>,
    pub precedents: Vec<Precedent>,
}
