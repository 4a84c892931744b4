//! Ids that survive reruns, rebuilds, optimisation levels and moved lines.
//!
//! A finding is its kind and its sites. Nothing that the compiler, the layout of the source or the
//! schedule decides goes into a site, unless the source is missing.

use std::path::{Path, PathBuf};

pub use racewit_findings::without_arguments;
use racewit_findings::{Frame, Site, Spot, blamed};
use racewit_symbols::Statement;

use racewit_replay::trace_files::Library;

/// Twelve hex digits: among 10,000 findings, two collide by chance once in five million projects.
const ID_BITS: u32 = 48;

pub fn site(library: &Library, stack: &[Frame]) -> Site {
    let Some(frame) = blamed(stack) else { return Site::default() };
    let function = frame.function.as_deref().map(without_arguments).unwrap_or_default();
    let (Some(file), Some(line)) = (frame.file.as_deref().map(Path::new), frame.line) else {
        let function = if function.is_empty() { format!("{:#x}", frame.offset) } else { function };
        return Site { file: tail(Path::new(&frame.module), 1), function, spot: Spot::Function };
    };
    let outline = library.outline(file);
    match outline.as_ref().and_then(|outline| outline.at(line, frame.column)) {
        Some(statement) => Site {
            file: distinct_name(library, file, statement),
            function: statement.function.clone(),
            spot: Spot::Text {
                text: statement.text.clone(),
                twins: statement.twins,
                copies: statement.copies,
                guard: statement.guard(frame.column.unwrap_or(0)),
            },
        },
        None => {
            let below = i64::from(line) - i64::from(frame.function_line.unwrap_or(0));
            Site { file: tail(file, 1), function, spot: Spot::Line { below } }
        }
    }
}

/// Folders differ from one checkout to the next, so they count only if a namesake of the file has
/// the same statement in a function of the same name.
fn distinct_name(library: &Library, file: &Path, statement: &Statement) -> String {
    let has_twin =
        |other: &&Path| library.outline(other).is_some_and(|outline| outline.has_twin_of(statement));
    let name = format!("/{}", tail(file, 1));
    let is_namesake =
        |other: &&Path| other.as_os_str().as_encoded_bytes().ends_with(name.as_bytes()) && *other != file;
    let namesakes = library.companion_paths().filter(is_namesake);
    let shared = |other: &Path| file.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count();
    tail(file, namesakes.filter(has_twin).map(shared).max().unwrap_or(0) + 1)
}

fn tail(path: &Path, parts: usize) -> String {
    let skipped = path.iter().count().saturating_sub(parts);
    path.iter().skip(skipped).collect::<PathBuf>().to_string_lossy().into_owned()
}

/// What of a site goes into an id.
pub fn name(Site { file, function, spot }: &Site) -> String {
    match spot {
        Spot::Text { text, twins, .. } => format!("{file}\0{function}\0{text}\0{twins}"),
        Spot::Line { below } => format!("{file}\0{function}\0{below}"),
        Spot::Function => format!("{file}\0{function}"),
    }
}

/// The id of a finding of this kind among these stacks, in any order.
pub fn of<'s>(library: &Library, kind: &str, stacks: impl IntoIterator<Item = &'s Vec<Frame>>) -> String {
    let mut names: Vec<String> = stacks.into_iter().map(|stack| name(&site(library, stack))).collect();
    names.sort();
    names.dedup();
    let hash = twox_hash::XxHash64::oneshot(0, format!("{kind}\n{}", names.join("\n")).as_bytes());
    format!("{:012x}", hash >> (u64::BITS - ID_BITS))
}

pub fn of_race<'s>(library: &Library, stacks: impl IntoIterator<Item = &'s Vec<Frame>>) -> String {
    of(library, "data-race", stacks)
}
