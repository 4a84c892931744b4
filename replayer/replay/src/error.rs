//! Why a replay, or an analysis of one, has failed.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] racewit_format::Error),
    #[error("cannot load the recorded program: {0}")]
    Load(#[from] racewit_guest::loader::LoadError),
    #[error("the replay diverged from the recording: {0}")]
    Diverged(String),
    #[error(transparent)]
    Unsupported(#[from] racewit_guest::Unsupported),
    #[error("cannot seal the replay with seccomp: {0}")]
    Seal(String),
    #[error("{0}")]
    Unsuitable(String),
    #[error("no race has the id {0}; `racewit confirm` and `racewit explore` list the ids")]
    NoSuchRace(String),
    #[error("interrupted")]
    Interrupted,
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::Trace(error.into())
    }
}
