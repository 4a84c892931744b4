//! Exit statuses, and the errors that end a command.

use std::fmt::Display;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use racewit_findings::{Report, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    pub const CLEAN: Status = Status(0);
    pub const BAD_INPUT: Status = Status(2);
    pub const UNDECIDED: Status = Status(3);
    /// ThreadSanitizer's status for a race.
    pub const CONFIRMED: Status = Status(66);
    pub const FAILED: Status = Status(125);
    pub const NOT_EXECUTABLE: Status = Status(126);
    pub const NOT_FOUND: Status = Status(127);

    pub fn of(report: &Report) -> Status {
        let any =
            |verdict| report.findings.iter().any(|finding| finding.verdict == verdict && !finding.suppressed);
        if any(Verdict::Confirmed) {
            Status::CONFIRMED
        } else if any(Verdict::Undecided) || !report.gaps.is_empty() {
            Status::UNDECIDED
        } else {
            Status::CLEAN
        }
    }
}

/// As a shell gives it.
impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Status {
        Status(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Display) -> Failure {
        Failure { status, message: message.to_string() }
    }

    /// Makes an error about a file that the user named into a failure.
    pub fn of_file<E: Display>(path: &Path) -> impl Fn(E) -> Failure {
        move |error| Failure::new(Status::BAD_INPUT, format_args!("{}: {error}", path.display()))
    }

    pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> Failure {
        move |error| {
            let advice = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    "only its owner can read a trace or witness, so ask for a copy"
                }
                _ => "check the path",
            };
            Failure::of_file(path)(format!("{error}; {advice}"))
        }
    }

    pub fn unwritable(path: &Path) -> impl Fn(io::Error) -> Failure {
        move |error| Failure::of_file(path)(format!("{error}; name a place that you can write to"))
    }

    pub fn internal(error: impl Display) -> Failure {
        Failure::new(Status::FAILED, error)
    }
}
