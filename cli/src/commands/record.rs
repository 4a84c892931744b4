//! `record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use racewit_format::Addr;
use racewit_recorder::{Error, Options, ProgramError};

use crate::failure::{Failure, Status};
use crate::recording::RecorderOptions;
use crate::{arguments, recording};

#[derive(Args)]
pub struct Record {
    /// Where to write the trace; a folder, or a path that ends in /, gets a new file for each run
    #[arg(short, long, value_name = "FILE", default_value = "trace.bin")]
    output: PathBuf,
    /// Keep only the newest part of the run that fits in this size, such as 200M
    #[arg(long, value_name = "SIZE", value_parser = max_size)]
    max_size: Option<u64>,
    #[command(flatten)]
    recorder: RecorderOptions,
    /// Addresses of instructions at which to delay threads, which `verify` passes
    #[arg(long, hide = true, value_delimiter = ',')]
    delay_at: Vec<u64>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns only if the program could not be started.
pub fn record(options: &Record) -> Result<Status, Failure> {
    let recorder_options = Options {
        companions: racewit_replay::trace_files::companions,
        has_wait_cycle: recording::has_wait_cycle,
        max_size: options.max_size,
        deadline: options.recorder.timeout.map(|timeout| Instant::now() + timeout),
        seed: options.recorder.seed,
        delay_addresses: options.delay_at.iter().copied().map(Addr).collect(),
    };
    let trace = recording::destination(&options.output, &options.command, "bin")?;
    let Err(error) = racewit_recorder::record(&options.command, &trace, recorder_options);
    let status = match &error {
        Error::Program(_, ProgramError::Missing | ProgramError::NotOnPath) => Status::NOT_FOUND,
        Error::Program(..) => Status::NOT_EXECUTABLE,
        Error::Trace(..) => Status::BAD_INPUT,
    };
    Err(Failure::new(status, error))
}

fn max_size(text: &str) -> Result<u64, &'static str> {
    const SMALLEST: u64 = 4_000_000;
    match arguments::size(text)? {
        size @ SMALLEST.. => Ok(size),
        _ => Err("a trace holds the program and its libraries, so it needs at least 4M"),
    }
}
