//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked cannot be done.
    #[error("{0}")]
    Usage(String),
    #[error("there is no finding {0}; `racewit triage list` has the ids")]
    Unknown(String),
    /// Asking again later may succeed.
    #[error("{0}")]
    NotNow(String),
    #[error("{}: {}; check the path, its permissions and the free space", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error(
        "the daemon's racewit.db: {0}; check its permissions and the free space, or restore it if it is damaged"
    )]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Error {
        move |error| Error::File(path.into(), error.into())
    }
}
