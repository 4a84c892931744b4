//! The trace's place in the file system, and the earlier trace that it replaces.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use racewit_format::Writer;
use racewit_machine::host;
use tempfile::NamedTempFile;

pub struct Destination {
    path: PathBuf,
    /// A mapping keeps the earlier trace alive without a name or a descriptor.
    earlier: Option<Bytes>,
}

impl Destination {
    /// Puts a new trace, readable by its owner only, at `path`. The file stays locked for as long
    /// as any recorded process has it.
    pub fn create(path: &Path, program: &Path) -> io::Result<(Destination, File)> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let identity = |path: &Path| path.metadata().map(|metadata| (metadata.dev(), metadata.ino())).ok();
        if identity(&path).is_some_and(|own| Some(own) == identity(program)) {
            return Err(io::Error::other("it is the program itself"));
        }
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            let device = OpenOptions::new().read(true).append(true).open(&path)?;
            Writer::create(device.try_clone()?)?;
            return Ok((Destination { path, earlier: None }, device));
        }
        let earlier = File::open(&path).and_then(host::map_file).ok();
        let new = beside(&path)?;
        new.as_file().lock_shared()?;
        Writer::create(new.as_file().try_clone()?)?;
        let file = new.persist(&path)?;
        Ok((Destination { path, earlier }, file))
    }

    /// Puts the earlier trace back, and says whether there was one.
    pub fn restore_earlier(&self) -> io::Result<bool> {
        let Some(earlier) = &self.earlier else { return Ok(false) };
        let mut file = beside(&self.path)?;
        file.write_all(earlier)?;
        file.persist(&self.path)?;
        Ok(true)
    }
}

fn beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    tempfile::Builder::new()
        .prefix(".racewit")
        .append(true)
        .tempfile_in(folder)
        // Its own message names a file that the user never asked for.
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
            kind => kind.into(),
        })
}
