//! A file that takes its place only once it is whole.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::failure::Failure;

pub struct Draft {
    path: PathBuf,
    file: NamedTempFile,
}

impl Draft {
    pub fn new(path: PathBuf, trace: &Path) -> Result<Draft, Failure> {
        let path = path.canonicalize().unwrap_or(path);
        if trace.canonicalize().is_ok_and(|trace| trace == path) {
            return Err(Failure::of_file(&path)("this is the trace; name another file"));
        } else if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(Failure::of_file(&path)("this is no regular file; name another"));
        }
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix(".racewit").permissions(PermissionsExt::from_mode(0o666));
        let file = builder
            .tempfile_in(path.parent().unwrap_or(&path))
            .map_err(|error| Failure::unwritable(&path)(error.kind().into()))?;
        Ok(Draft { path, file })
    }

    pub fn add(&mut self, text: &str) -> Result<(), Failure> {
        self.file.write_all(text.as_bytes()).map_err(Failure::unwritable(&self.path))
    }

    pub fn keep(self) -> Result<(), Failure> {
        self.file.persist(&self.path).map(drop).map_err(Failure::of_file(&self.path))
    }
}
