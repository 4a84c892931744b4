//! The trace and witness file format. `docs/trace-format.md` describes the bytes.
//!
//! A file is a header and then checksummed, compressed chunks. Each chunk is appended with one
//! write, so the processes of a tree share the file, and a killed recorder leaves a readable one.

mod chunk;
mod code;
mod event;
mod ids;
mod lineage;
mod reader;
mod trim;
mod writer;

pub use event::*;
pub use ids::*;
pub use lineage::{Events, Segment};
pub use reader::{Stream, Trace};
pub use trim::trim;
pub use writer::{EventBuffer, Writer};

/// The format version that this release writes.
pub const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a racewit trace or witness; `racewit record PROGRAM` makes a trace")]
    NotATrace,
    #[error("a pipe, and a trace or witness is not read in order; save it to a file first")]
    Pipe,
    #[error("written in format version {0}, and this racewit reads version {VERSION}; upgrade racewit")]
    Version(u32),
    #[error("a witness, not a trace; show it with `racewit replay`")]
    Witness,
    #[error("a trace, not a witness; `racewit confirm` makes witnesses of it")]
    NotAWitness,
    #[error("damaged or cut short: {0}")]
    Damaged(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The section that holds the stubs through which a build by `racewit cc` makes its atomic operations.
pub const MARK_SECTION: &str = "racewit_marks";
