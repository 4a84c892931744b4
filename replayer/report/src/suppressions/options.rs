//! The `TSAN_OPTIONS` environment variable.

use std::path::PathBuf;

const SEPARATORS: [char; 6] = [' ', ',', ':', '\n', '\t', '\r'];

/// The file that the last `suppressions=` names. Other options, well formed or not, are passed over.
pub fn path_from_tsan_options(options: &str) -> Option<PathBuf> {
    let mut path = None;
    let mut rest = options;
    while let Some((before, after)) = rest.split_once('=') {
        let value;
        (value, rest) = match after.chars().next() {
            Some(quote @ ('"' | '\'')) => after[1..].split_once(quote).unwrap_or((&after[1..], "")),
            _ => after.split_once(SEPARATORS).unwrap_or((after, "")),
        };
        if before.rsplit(SEPARATORS).next() == Some("suppressions") {
            path = Some(value);
        }
    }
    path.filter(|path| !path.is_empty()).map(PathBuf::from)
}
