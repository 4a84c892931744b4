//! A private folder with a trace's programs and sources, which gdb takes for the target's root.

use std::path::{Component, Path, PathBuf};

use racewit_format::{FileId, Trace};
use tempfile::TempDir;

use crate::failure::Failure;
use crate::terminal;

pub struct Root {
    pub trace: Trace,
    folder: TempDir,
}

impl Root {
    /// Starts with the sources and debug info, so that gdb finds none newer than its program.
    pub fn new(trace: Trace) -> Result<Root, Failure> {
        let folder = TempDir::with_prefix("racewit-gdb-").map_err(Failure::of_file(&std::env::temp_dir()))?;
        let root = Root { trace, folder };
        for (id, _) in root.trace.files().filter(|(_, info)| info.companion) {
            root.unpack(id);
        }
        Ok(root)
    }

    /// Holds the root, and whatever else gdb is given.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join("root")
    }

    /// Writes a stored file unless it is there, and returns its path as the target has it.
    pub fn unpack(&self, id: FileId) -> Option<PathBuf> {
        self.unpack_as(id, &self.trace.file_info(id).ok()?.path)
    }

    /// The path is the trace's word, so it is kept within the root and free of control characters.
    pub fn unpack_as(&self, id: FileId, path: &[u8]) -> Option<PathBuf> {
        let text = racewit_report::printable(&String::from_utf8_lossy(path)).into_owned();
        let mut inner = PathBuf::new();
        for part in Path::new(&text).components() {
            match part {
                Component::Normal(name) => inner.push(name),
                Component::ParentDir => _ = inner.pop(),
                _ => {}
            }
        }
        let path = self.path().join(&inner);
        if !path.exists() {
            let contents = self.trace.contents(id).ok()?;
            std::fs::create_dir_all(path.parent()?).ok()?;
            match contents.starts_with(b"\x7fELF") {
                true => std::fs::write(&path, &contents).ok()?,
                // gdb lists source as it is, escape sequences and all.
                false => std::fs::write(&path, terminal::as_text(&contents)).ok()?,
            }
        }
        Some(Path::new("/").join(inner))
    }

    /// The names of the root's own folders that are safe to spell in a gdb command.
    pub fn top_folders(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.path()).into_iter().flatten().flatten();
        let is_plain =
            |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte));
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_plain).collect()
    }
}
