//! Where samples are taken.

use std::num::NonZeroU32;

use racewit_findings::without_arguments;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// By default, the entry and exit of every function of the user's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// Names, with `*` for any text. Namespaces and template arguments may be left out.
    pub functions: Vec<String>,
    /// The length of the blocks into which each body is divided.
    pub block_lines: Option<NonZeroU32>,
}

impl Scope {
    pub fn includes(&self, function: &str) -> bool {
        let plain = without_arguments(function);
        let suffixes = |name: &str| {
            let starts = [0].into_iter().chain(name.match_indices("::").map(|(at, _)| at + 2));
            starts.map(|start| name[start..].to_owned()).collect::<Vec<_>>()
        };
        let matches = |pattern: &String| {
            let pattern = WildMatch::new(pattern);
            [function, &plain].into_iter().flat_map(suffixes).any(|name| pattern.matches(&name))
        };
        self.functions.is_empty() || self.functions.iter().any(matches)
    }
}
