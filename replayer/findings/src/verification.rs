//! Whether a finding of one build is still there in another.

use serde::{Deserialize, Serialize};

use crate::Frame;

/// No finding is called fixed on fewer recordings that reach its sites.
pub const MIN_FIX_RECORDINGS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    /// The id that the finding had.
    pub id: String,
    pub fate: Fate,
    pub reach: Reach,
    /// The new build's confirmed findings that are not this one.
    pub other_findings: usize,
    /// The recordings that reached the sites, and showed neither the finding nor an undecided candidate for it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub recordings: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    StillThere,
    Fixed,
    NotReached,
    /// A candidate at the sites is undecided, or a gap in the report says what evidence is missing.
    Undecided,
}

/// How far a run got towards the sites of a finding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    /// One process ran every site and every remaining call that led to one, and the sites of a race in two
    /// different threads.
    pub reached: bool,
    /// One for each of the finding's accesses.
    pub sites: Vec<SiteReach>,
    /// A call on the finding's stacks that the build still has and no thread executed, although the sites ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed_caller: Option<Frame>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteReach {
    pub standing: Standing,
    pub ran: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub source_missing: bool,
}

/// What stands for a site in another build, the best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// The same statement.
    Unchanged,
    /// The likest statement of its function that names the variable, or the same one in another
    /// function or file.
    Edited,
    /// Its function, which no longer names the variable, or whose source is missing.
    Function,
    #[default]
    Missing,
}
