//! Guesses which header an `#include` means, since debug info does not record the search path.

use std::path::{Path, PathBuf};

use path_clean::PathClean;

use crate::paths;

/// Each costs a look-up for every `#include` of a system header.
const MAX_FOLDERS: usize = 48;

pub struct Include {
    name: PathBuf,
    quoted: bool,
}

impl Include {
    /// Parses the operand at the start of `text`.
    pub fn parse(text: &[u8]) -> Option<Include> {
        let (&open, rest) = text.split_first().filter(|(open, _)| b"\"<".contains(open))?;
        let name = rest.split(|byte| b"\">\n".contains(byte)).next()?;
        Some(Include { name: str::from_utf8(name).ok()?.into(), quoted: open == b'"' })
    }

    /// The paths to try, in order, for an `#include` in the file `from`.
    pub fn candidates<'a>(&self, from: &'a Path, folders: &'a [PathBuf]) -> impl Iterator<Item = PathBuf> {
        let beside = from.parent().filter(|_| self.quoted);
        let folders = beside.into_iter().chain(folders.iter().map(PathBuf::as_path));
        folders.map(|folder| folder.join(&self.name).clean()).filter(|path| paths::is_storable(path))
    }
}

pub fn includes(source: &[u8]) -> Vec<Include> {
    let parse = |line: &[u8]| {
        let rest = line.trim_ascii_start().strip_prefix(b"#")?.trim_ascii_start().strip_prefix(b"include")?;
        Include::parse(rest.trim_ascii_start())
    };
    source.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

/// Likely `-I` folders of a unit made of these files: theirs, those above, and any `include` in them.
/// The compiler's own come last.
pub fn list_search_directories(files: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    let installed = files.iter().filter_map(|file| paths::installed_in(file.as_ref()));
    let standard = ["/usr/local/include", "/usr/include/x86_64-linux-gnu", "/usr/include"].map(Path::new);
    let files =
        || files.iter().map(AsRef::as_ref).filter(|file| !paths::is_system(file) && !paths::is_rust(file));
    let mut folders = Vec::new();
    let above = (1..=3).flat_map(|level| files().filter_map(move |file| file.ancestors().nth(level)));
    for folder in above.flat_map(|folder| [folder.to_owned(), folder.join("include")]) {
        if folders.len() < MAX_FOLDERS && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    for folder in installed.chain(standard) {
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.into());
        }
    }
    folders
}
