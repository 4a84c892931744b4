//! Runs a program against the real kernel and writes its trace.
//!
//! The recorder *becomes* the program: same process, descriptors, signals and exit status. Guest
//! threads take turns on the first kernel thread, calls that would block go to helper threads, and
//! one more thread compresses and writes.

mod cap;
mod clock;
mod deadline;
mod delays;
mod destination;
mod environment;
mod helpers;
mod log;
mod outside;
mod program;
mod session;
mod signals;
mod stall;
mod turns;

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use racewit_format::Addr;

pub use deadline::wait_for_writers;
pub use environment::{for_program, shield};
pub use outside::cpu_vendor;
pub use program::ProgramError;

use destination::Destination;
use program::Program;
use session::Session;

#[derive(Clone)]
pub struct Options {
    pub companions: log::Companions,
    pub has_wait_cycle: stall::WaitCycleCheck,
    /// The size past which the trace's oldest segments are dropped.
    pub max_size: Option<u64>,
    /// The time at which every recorded process is ended.
    pub deadline: Option<Instant>,
    /// Seeds the choice of threads and time slices. The default is a random seed.
    pub seed: Option<u64>,
    /// Instructions at which threads are delayed at random.
    pub delay_addresses: Vec<Addr>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {path}: {1}", path = .0.display())]
    Program(PathBuf, ProgramError),
    #[error("cannot write the trace {path}: {1}; name another place for it", path = .0.display())]
    Trace(PathBuf, std::io::Error),
}

/// Records `command`, which is not empty, and ends this process as the program ends.
pub fn record(command: &[OsString], trace: &Path, options: Options) -> Result<Infallible, Error> {
    let refused = |error| Error::Program(command[0].clone().into(), error);
    let arguments = command.iter().map(|argument| argument.as_bytes().to_vec()).collect();
    let environment = environment::for_program();
    let path = program::search_path(&command[0]).map_err(refused)?;
    let program = Program::open(path.as_os_str().as_bytes(), arguments).map_err(refused)?;
    let (ignored, blocked) = racewit_machine::host::signals::inherited();
    let (launch, guest) = program.launch(environment, ignored, blocked).map_err(refused)?;
    let unwritable = |error| Error::Trace(trace.into(), error);
    let (destination, file) = Destination::create(trace, &program.executable.path).map_err(unwritable)?;
    Session::new(guest, launch, program, file, destination, options).map_err(unwritable)?.run()
}
