//! What `confirm` and `explore` both need to tell a race from a conflict that the source does not have.

pub mod classification;
pub mod exclusion;
pub mod load_liveness;

use racewit_detector::{Instance, Owner};
use racewit_format::ThreadId;
use racewit_machine::Access;
use racewit_replay::observe::{Lookout, Site};
use racewit_symbols::Doubt;
use serde::{Deserialize, Serialize};

/// One instance of a candidate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CandidateInstance {
    pub sites: [Site; 2],
    pub instance: Instance,
    /// Why it cannot be confirmed even if it happens.
    pub doubt: Option<Doubt>,
}

impl CandidateInstance {
    pub fn lookout(&self) -> Lookout {
        let heap = self.instance.block.as_ref().filter(|block| !matches!(block.owner, Owner::Stack(_)));
        Lookout::new(self.instance.bytes.clone(), heap.map(|block| block.range.clone()))
    }
}

/// A thread that is stopped before one of the two sites of a [`CandidateInstance`].
#[derive(Clone)]
pub struct PendingAccess {
    pub thread: ThreadId,
    /// The index in `sites`.
    pub site: usize,
    pub access: Access,
}
