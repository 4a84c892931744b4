//! Runs `record` in a child process, for the commands that go on to check the trace.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{self, SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use racewit_format::{Addr, StreamId};
use racewit_worker::{Job, Message};
use tempfile::TempDir;

use crate::arguments;
use crate::failure::{Failure, Status};
use crate::worker::Worker;

/// In characters of up to four bytes, of the 255 that a file name may have.
const LONGEST_NAME: usize = 50;

/// The flags that `record` and `run` share.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct RecorderOptions {
    /// End the program and all its processes after this time, such as 30s or 5m; it is a deadlock if every thread is then waiting
    #[arg(long, value_name = "TIME", value_parser = arguments::parse_timeout)]
    pub timeout: Option<Duration>,
    /// Seed the recorder's choice of threads and time slices [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

/// One execution of `record`.
pub struct RecordCommand<'a> {
    pub command: &'a [OsString],
    pub options: RecorderOptions,
    /// Instructions at which the recorder delays threads.
    pub delay_addresses: &'a [Addr],
    /// The program's standard input, output and error.
    pub streams: [Stdio; 3],
}

pub struct Recording {
    /// Absent if the program could not be started, which `record` has then said.
    pub trace: Option<PathBuf>,
    pub ended: Status,
    /// This process received a signal that asks it to end while the program ran.
    pub is_interrupted: bool,
    /// A trace that is not to be kept has no name but this descriptor's. It holds every secret of the
    /// run, and must not be left behind however the command ends.
    _unnamed: Option<File>,
}

/// A private folder.
pub fn scratch() -> Result<TempDir, Failure> {
    TempDir::with_prefix("racewit").map_err(|error| {
        Failure::new(
            Status::BAD_INPUT,
            format_args!("{error}; set TMPDIR to a folder that can take the trace"),
        )
    })
}

impl<'a> RecordCommand<'a> {
    /// The program inherits the standard streams.
    pub fn new(command: &'a [OsString], options: RecorderOptions) -> RecordCommand<'a> {
        RecordCommand {
            command,
            options,
            delay_addresses: &[],
            streams: std::array::from_fn(|_| Stdio::inherit()),
        }
    }

    /// Writes the trace to `trace_path`, or else to a file that has no name afterwards.
    pub fn record(self, trace_path: Option<PathBuf>) -> Result<Recording, Failure> {
        let Some(trace) = trace_path else {
            let scratch = scratch()?;
            let recording = self.record(Some(scratch.path().join("trace.bin")))?;
            let file = recording.trace.as_ref().map(File::open).transpose().map_err(Failure::internal)?;
            let trace = file.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()).into());
            return Ok(Recording { trace, _unnamed: file, ..recording });
        };
        let identity = || trace.metadata().and_then(|metadata| metadata.modified()).ok();
        let earlier = identity();
        let (ended, is_interrupted) = supervise(self.build_command(&trace)).map_err(Failure::internal)?;
        let trace = (identity() != earlier).then_some(trace);
        trace.iter().flat_map(File::open).for_each(racewit_recorder::wait_for_writers);
        Ok(Recording { trace, ended, is_interrupted, _unnamed: None })
    }

    fn build_command(self, trace: &Path) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg("record").arg("-o").arg(trace);
        command.args(
            self.options.timeout.map(|timeout| format!("--timeout={}", humantime::format_duration(timeout))),
        );
        command.args(self.options.seed.map(|seed| format!("--seed={seed}")));
        command.args(self.delay_addresses.iter().map(|address| format!("--delay-at={}", address.0)));
        let [stdin, stdout, stderr] = self.streams;
        command.arg("--").args(self.command).stdin(stdin).stdout(stdout).stderr(stderr);
        command
    }
}

/// Replays `stream` in a sealed worker, and returns whether it ends in a cycle of lock waits and joins.
/// Returns `None` if the worker fails.
pub fn has_wait_cycle(trace: File, stream: StreamId) -> Option<bool> {
    let mut has_cycle = false;
    let result =
        Worker::start(Job::FindWaitCycle(stream), trace, Path::new("the trace"), None).and_then(|worker| {
            worker.finish(|message| {
                has_cycle |= matches!(message, Message::WaitCycle);
                Ok(())
            })
        });
    result.ok().map(|()| has_cycle)
}

/// `path`, or if it is a folder or ends in a slash, a new name in it that starts with the program's.
/// Runs that share the folder then never share a file.
pub fn destination(path: &Path, command: &[OsString], extension: &str) -> Result<PathBuf, Failure> {
    if !path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Ok(path.to_owned());
    }
    std::fs::create_dir_all(path).map_err(Failure::unwritable(path))?;
    let program = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
    let program: String = program.trim_start_matches('.').chars().take(LONGEST_NAME).collect();
    // Process ids repeat, across containers and within a long job.
    Ok(path.join(format!("{program}-{:016x}.{extension}", fastrand::u64(..))))
}

/// Runs `command`, and passes it the signals that are meant for it. Returns its status, and whether one of
/// the signals asked this process to end. Every other thread must block them.
fn supervise(mut command: Command) -> io::Result<(Status, bool)> {
    use Signal::*;
    let watched = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]);
    let mut child = command.spawn()?;
    // This closes the program's ends of any pipes.
    drop(command);
    let mut received = SigSet::empty();
    let mask = watched.thread_swap_mask(signal::SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::new(&watched)?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        let Some(info) = signals.read_signal()? else { continue };
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        received.add(signal);
        // What the terminal sends has reached the program already.
        if info.ssi_code <= 0 && info.ssi_pid != child.id() {
            signal::kill(Pid::from_raw(child.id() as i32), signal).ok();
        }
    };
    nix::fcntl::fcntl(&signals, nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
    while let Some(info) = signals.read_signal()? {
        received.add(Signal::try_from(info.ssi_signo as i32)?);
    }
    mask.thread_set_mask()?;
    Ok((status.into(), [SIGHUP, SIGINT, SIGQUIT, SIGTERM].iter().any(|signal| received.contains(*signal))))
}
