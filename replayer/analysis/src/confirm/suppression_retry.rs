//! Keeps a suppression from hiding more than it names.
//!
//! A race is a pair of statements and gets one witness, but a suppression matches any frame of a stack. So
//! when a witness is suppressed only through its callers, its proof is held back, and the recording gets a
//! second look in which the accesses with such callers do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use racewit_findings::Pardons;
use racewit_format::{Addr, StreamId};
use racewit_replay::Error;
use racewit_replay::observe::Screen;
use racewit_replay::trace_files::Library;
use racewit_witness::witness::Proof;

use crate::confirm;
use crate::context::{AnalysisContext, AnalysisEvent};
use crate::detect::{self, RaceCandidate};

/// What is owed a second look.
#[derive(Default)]
pub struct Pardoned {
    pub rules: Pardons,
    /// By id. Each is sent unless its race gets a proof that no rule covers.
    pub proofs: BTreeMap<String, Proof>,
    /// In the present process: the suspects' ids, and their sites.
    suspects: BTreeSet<String>,
    sites: BTreeSet<Addr>,
}

impl Pardoned {
    pub fn note(&mut self, suspect: &RaceCandidate) {
        self.suspects.insert(suspect.finding.id.clone());
        self.sites.extend(suspect.leads.iter().flat_map(|lead| lead.sites).map(|site| site.pc));
    }
}

/// Settles once more the suspects of this process whose proofs were held back.
pub fn look_again(
    library: &Library,
    stream: StreamId,
    budget: &mut Duration,
    context: &mut AnalysisContext,
) -> Result<(), Error> {
    let ids = std::mem::take(&mut context.pardoned.suspects);
    if ids.is_empty() {
        return Ok(());
    }
    let sites = std::mem::take(&mut context.pardoned.sites);
    library.screen.replace(Some(Screen::new(context.pardoned.rules.clone(), sites)));
    let counted = context.stats.clone();
    let result = detect::detect(library, stream, context).and_then(|mut detection| {
        context.stats = counted;
        detection.suspects.retain(|suspect| ids.contains(&suspect.finding.id));
        confirm::confirm(library, stream, detection.suspects, &detection.summary, budget, context)?;
        detection.failure.map_or(Ok(()), Err)
    });
    library.screen.take();
    result
}

/// Sends the proofs that nothing has replaced.
pub fn release(context: &mut AnalysisContext) {
    for (id, proof) in std::mem::take(&mut context.pardoned.proofs) {
        if !context.proven.contains(&id) {
            context.send(AnalysisEvent::Proof(proof));
        }
    }
}
