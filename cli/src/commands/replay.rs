//! `replay`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use racewit_findings::{Finding, Report};
use racewit_report::{Format, text};
use racewit_worker::{Job, Message};

use crate::failure::{Failure, Status};
use crate::limits::Limits;
use crate::worker::Worker;
use crate::{gdb, terminal};

#[derive(clap::Args)]
pub struct Replay {
    pub file: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
    /// Open it in gdb: a witness at its finding, a trace at the program's entry
    #[arg(long, conflicts_with = "format")]
    pub gdb: bool,
    /// Which of a trace's processes to open in gdb [default: the one with the most threads]
    #[arg(long, value_name = "NUMBER", requires = "gdb")]
    pub process: Option<usize>,
    #[command(flatten)]
    pub limits: Limits,
    /// More arguments for gdb, such as `-batch -ex bt`
    #[arg(last = true, requires = "gdb")]
    pub gdb_arguments: Vec<OsString>,
}

/// In any format but text, standard output is the report's, and the program's goes to standard error.
pub fn replay(options: &Replay) -> Result<Status, Failure> {
    if options.gdb {
        return gdb::debug(&options.file, options.process, &options.gdb_arguments, options.limits);
    }
    let mut report = Report::default();
    let worker = Worker::open(Job::Replay, &options.file, options.limits)?;
    let is_witness = worker.is_limited();
    worker.finish(|message| {
        match message {
            Message::Output(1, bytes) if options.format == Format::Text => {
                terminal::program_output(io::stdout(), &bytes, is_witness)?
            }
            Message::Output(_, bytes) => terminal::program_output(io::stderr(), &bytes, is_witness)?,
            Message::Finding(finding) => report
                .findings
                .push(Finding { witness: Some(options.file.to_string_lossy().into()), ..finding }),
            Message::Gap(gap) => report.gaps.push(gap),
            Message::Done { stats, program } => (report.stats, report.program) = (stats, program),
            _ => {}
        }
        Ok(())
    })?;
    match (options.format, report.findings.first()) {
        (Format::Text, Some(finding)) => {
            let text = text::finding(finding, terminal::wants_colour(&io::stderr()));
            terminal::write(
                io::stderr(),
                format!("{text}\nracewit: the witness reproduced its finding\n").as_bytes(),
            )?;
        }
        (Format::Text, None) if report.gaps.is_empty() => terminal::tell("the trace replayed exactly"),
        (Format::Text, None) => {}
        (format, _) => terminal::report(io::stdout(), &report, format)?,
    }
    Ok(terminal::warn_of(&report.gaps))
}
