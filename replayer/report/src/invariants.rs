//! The document that `racewit invariants` prints and saves.

use std::path::Path;

use racewit_findings::Stats;
use racewit_invariants::{Claims, Report, Scope};
use serde::{Deserialize, Serialize};

use crate::saved;
pub use crate::text::invariants::text;

#[derive(Serialize)]
pub struct Document {
    pub version: u32,
    #[serde(flatten)]
    pub report: Report,
    pub scope: Scope,
    pub stats: Stats,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    /// Of the races, crashes and deadlocks that the search met, if they were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<String>,
}

/// As much of a document as a check needs, so that one can also be written by hand.
#[derive(Deserialize)]
pub struct Saved {
    pub points: Vec<Claims>,
    #[serde(default)]
    pub scope: Scope,
}

impl Saved {
    pub fn load(path: &Path) -> Result<Saved, String> {
        let text = saved::text(path).map_err(|error| format!("{error}; check the path"))?;
        let documents: Vec<Saved> = saved::documents(&text)
            .map_err(|error| format!("cannot be read as what `racewit invariants --save` writes: {error}"))?;
        let [saved] = <[Saved; 1]>::try_from(documents)
            .map_err(|_| "expected the one document that `racewit invariants --save` writes")?;
        match saved.points.iter().all(|claims| claims.invariants.is_empty()) {
            true => Err("it holds no invariant, so there is nothing to check".into()),
            false => Ok(saved),
        }
    }
}
