//! The daemon's folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: &Path) -> Result<Folder> {
        Ok(Folder(std::path::absolute(path).map_err(Error::at(path))?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("racewit.db")
    }

    pub(crate) fn inbox(&self) -> PathBuf {
        self.0.join("inbox")
    }

    /// Holds each trace under the SHA-256 of its bytes.
    pub(crate) fn traces(&self) -> PathBuf {
        self.0.join("traces")
    }

    pub(crate) fn witnesses(&self) -> PathBuf {
        self.0.join(crate::job::WITNESSES)
    }

    /// For uploads and jobs under way.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    pub(crate) fn token_file(&self) -> PathBuf {
        self.0.join("token")
    }

    fn url_file(&self) -> PathBuf {
        self.0.join("url")
    }

    /// Makes the folder this process's own for as long as the result is open.
    pub(crate) fn take(&self) -> Result<File> {
        let create =
            |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::at(path));
        create(&self.0)?;
        let lock = self.lock()?.ok_or_else(|| {
            Error::Usage(format!(
                "another daemon is using {}; stop it, or pick another --dir",
                self.0.display()
            ))
        })?;
        // Its scratch files are cleared away, and that must never happen to someone else's.
        if !self.database().exists() {
            if let Some(path) = [self.traces(), self.scratch()].iter().find(|path| path.exists()) {
                let path = path.display();
                return Err(Error::Usage(format!(
                    "{path} is not a daemon's; move it, or pick another --dir"
                )));
            }
            // SQLite gives its other files the mode of this one.
            private_file(&self.database())?;
        }
        // A job of the daemon before may still be dying there.
        fs::remove_dir_all(self.scratch()).ok();
        let folders = [self.inbox(), self.traces(), self.witnesses(), self.scratch()];
        folders.iter().try_for_each(|path| create(path))?;
        Ok(lock)
    }

    fn lock(&self) -> Result<Option<File>> {
        let path = self.0.join("lock");
        let file = private_file(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::File(path, error)),
        }
    }

    /// The secret that clients present, which is made at the first start.
    pub(crate) fn token(&self) -> Result<String> {
        const SHORTEST: usize = 16;
        let path = self.token_file();
        if !path.exists() {
            self.write(&path, &crate::random_name())?;
        }
        match read_line(&path)? {
            token if token.len() >= SHORTEST && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(token)
            }
            _ => Err(Error::Usage(format!(
                "{}: a token is at least {SHORTEST} ASCII characters without a space; remove the file to get one",
                path.display()
            ))),
        }
    }

    /// Tells clients where the daemon listens, for as long as the result is open.
    pub(crate) fn publish_url(&self, url: &str) -> Result<File> {
        self.write(&self.url_file(), url)
    }

    /// Once the daemon has stopped, its port may be anyone's, and must get neither the token nor a trace.
    pub(crate) fn url(&self) -> Result<String> {
        let (path, start) = (self.url_file(), self.start_command());
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Error::Usage(format!("no daemon has run there; start `{start}` first")));
            }
            file => file.map_err(Error::at(&path))?,
        };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Ok(io::read_to_string(file)?.trim().into()),
            _ => Err(Error::NotNow(format!("the daemon has stopped, and `{start}` starts it"))),
        }
    }

    pub(crate) fn start_command(&self) -> String {
        format!("racewit daemon --dir {}", racewit_report::shell_path(&self.0.to_string_lossy()))
    }

    /// Replaces a file by one line, in one step. The result holds a lock on it.
    fn write(&self, path: &Path, line: &str) -> Result<File> {
        let mut draft = self.draft()?;
        draft.as_file().lock().and_then(|()| writeln!(draft, "{line}")).map_err(Error::at(path))?;
        install(draft.path(), path)?;
        Ok(draft.into_file())
    }

    pub(crate) fn draft(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.scratch()).map_err(Error::at(&self.0))
    }
}

fn private_file(path: &Path) -> Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path).map_err(Error::at(path))
}

/// The one line of a file, however an editor saved it.
pub fn read_line(path: &Path) -> Result<String> {
    Ok(racewit_report::saved::text(path).map_err(Error::at(path))?.trim().into())
}

/// Moves a finished file into place, so that it survives a loss of power.
pub(crate) fn install(draft: &Path, path: &Path) -> Result<()> {
    let steps = || {
        File::open(draft)?.sync_all()?;
        fs::rename(draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    steps().map_err(Error::at(path))
}

/// Succeeds if the file is gone already.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::File(path.into(), error)),
        _ => Ok(()),
    }
}

/// The bytes that can be written at `path` while leaving some for the database and for witnesses.
pub(crate) fn spare_bytes(path: &Path) -> Result<u64> {
    let disk = nix::sys::statvfs::statvfs(path).map_err(Error::at(path))?;
    let reserve = (disk.blocks() * disk.fragment_size() / 8).min(256 << 20);
    Ok((disk.blocks_available() * disk.fragment_size()).saturating_sub(reserve))
}
