//! `run`: `record` in a child process, and then `confirm`.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use racewit_report::Format;

use super::confirm::Confirming;
use crate::failure::{Failure, Status};
use crate::recording::{self, RecordCommand, RecorderOptions};
use crate::{terminal, worker};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    confirming: Confirming,
    /// Write the report to this file, or to a new file in this folder if it ends in /
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Keep the trace in this file, or in a new file in this folder if it ends in /
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    recorder: RecorderOptions,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Opened before the program runs, so that a bad path costs no run. An earlier report stays until there
/// is a new one.
struct ReportFile<'p> {
    path: &'p Path,
    file: File,
    has_earlier: bool,
}

impl ReportFile<'_> {
    fn open(path: &Path) -> Result<ReportFile<'_>, Failure> {
        let file = File::options().append(true).create(true).open(path).map_err(Failure::unwritable(path))?;
        let has_earlier = file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
        Ok(ReportFile { path, file, has_earlier })
    }

    fn emptied(self) -> Result<File, Failure> {
        if self.has_earlier {
            self.file.set_len(0).map_err(Failure::unwritable(self.path))?;
        }
        Ok(self.file)
    }
}

pub fn run(options: &Run) -> Result<Status, Failure> {
    let format = options.confirming.checking.format;
    let exemptions = options.confirming.checking.exemptions.load()?;
    let place = |path: &Path, extension| recording::destination(path, &options.command, extension);
    let report_path = options.report.as_deref().map(|path| place(path, format.extension())).transpose()?;
    let report_file = report_path.as_deref().map(ReportFile::open).transpose()?;
    let keep = options.trace.as_deref().map(|path| place(path, "bin")).transpose()?;

    let recording = RecordCommand::new(&options.command, options.recorder).record(keep)?;
    let Some(trace) = &recording.trace else { return Ok(recording.ended) };
    worker::outlive_interrupt()?;
    let mut report = options.confirming.settle(trace, &exemptions)?;
    exemptions.apply(&mut report);
    let status = Status::of(&report);
    match report_file {
        Some(file) => terminal::report(file.emptied()?, &report, format)?,
        None => terminal::report(io::stderr(), &report, format)?,
    }
    // Under a test runner, a failed test's output should say why.
    if report_path != options.report && status != Status::CLEAN {
        terminal::report(io::stderr(), &report, Format::Text)?;
    }
    Ok(if status == Status::CONFIRMED || recording.ended == Status::CLEAN { status } else { recording.ended })
}
