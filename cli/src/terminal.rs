//! Writing to whatever the standard streams are.

use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use racewit_findings::Report;
use racewit_report::{Format, printable, printable_with_tabs, render};
use racewit_worker::Progress;

use crate::failure::{Failure, Status};

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// A reader that has gone away ends the command quietly, as SIGPIPE would.
pub fn write(mut stream: impl Write, bytes: &[u8]) -> Result<(), Failure> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            std::process::exit(128 + nix::libc::SIGPIPE)
        }
        result => result.map_err(|error| {
            Failure::new(Status::BAD_INPUT, format_args!("cannot write the output: {error}"))
        }),
    }
}

/// One line on standard error, if anyone still reads that.
pub fn tell(message: &str) {
    writeln!(io::stderr(), "racewit: {}", printable(message)).ok();
}

/// Tells of each gap, and gives the status that they leave.
pub fn warn_of(gaps: &[String]) -> Status {
    gaps.iter().for_each(|gap| tell(gap));
    if gaps.is_empty() { Status::CLEAN } else { Status::UNDECIDED }
}

pub fn report(stream: impl Write + IsTerminal, report: &Report, format: Format) -> Result<(), Failure> {
    let text = render(report, format, wants_colour(&stream));
    write(stream, text.as_bytes())
}

/// A replayed program's output keeps only its text on a terminal, and anywhere if it may be a `stranger`'s.
pub fn program_output(stream: impl Write + IsTerminal, bytes: &[u8], stranger: bool) -> Result<(), Failure> {
    if stranger || stream.is_terminal() {
        write(stream, as_text(bytes).as_bytes())
    } else {
        write(stream, bytes)
    }
}

/// With every control character but tabs and the ends of lines spelled as an escape.
pub fn as_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    text.split('\n').map(printable_with_tabs).collect::<Vec<_>>().join("\n")
}

/// Shown on standard error if that is a terminal, and cleared when dropped.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    const STEPS: u64 = 1000;

    pub fn new() -> ProgressLine {
        let style = ProgressStyle::with_template("{msg} {bar:30} {percent}%, {eta} left")
            .expect("the template is valid");
        ProgressLine(ProgressBar::new(Self::STEPS).with_style(style))
    }

    pub fn show(&self, progress: &Progress) {
        let stage = printable(&progress.stage);
        if self.0.message() != stage {
            self.0.reset();
            self.0.set_message(stage.into_owned());
        }
        self.0.set_position((progress.fraction * Self::STEPS as f64) as u64);
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
