//! Starts a sealed worker, which is this binary again, and listens to it.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SIGINT, SIGKILL, SigSet, SigmaskHow, kill};
use nix::unistd::Pid;
use racewit_worker::{Job, Message};

use crate::failure::{Failure, Status};
use crate::limits::{Limits, Watchdog};

/// The worker's side.
pub fn serve() -> Result<Status, Failure> {
    nix::sys::prctl::set_pdeathsig(SIGKILL).map_err(Failure::internal)?;
    racewit_worker::serve(&racewit_recorder::cpu_vendor())
}

/// The workers that a first Ctrl-C cuts short.
static SEARCHING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn searching() -> MutexGuard<'static, Vec<Pid>> {
    SEARCHING.lock().expect("a panic ends the process")
}

/// Ctrl-C reaches the worker too, which then reports what it has. A second one ends the command.
pub fn outlive_interrupt() -> Result<(), Failure> {
    let handler = || match INTERRUPTED.swap(true, Ordering::Relaxed) {
        true => std::process::exit(128 + nix::libc::SIGINT),
        false => interrupt_searches(),
    };
    with_signals_blocked(|| ctrlc::set_handler(handler)).map_err(Failure::internal)
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// A thread that `body` starts takes no signal, which leaves them to the thread that supervises a recording.
pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the arguments are valid");
    let result = body();
    mask.thread_set_mask().expect("the arguments are valid");
    result
}

fn interrupt_searches() {
    searching().iter().for_each(|pid| _ = kill(*pid, SIGINT));
}

pub struct Worker {
    child: Child,
    channel: BufReader<UnixStream>,
    /// What to call its file in a message.
    name: PathBuf,
    /// It goes before the child is reaped, while the pid is still the child's.
    watchdog: Option<Watchdog>,
}

impl Worker {
    pub fn start(job: Job, file: File, name: &Path, limits: Option<Limits>) -> Result<Worker, Failure> {
        let cannot_start =
            |error| Failure::internal(format_args!("cannot start /proc/self/exe as a worker: {error}"));
        let order = job.to_bytes().map_err(Failure::internal)?;
        let (mut ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
        let mut command = Command::new("/proc/self/exe");
        command.arg("sealed");
        // The detector's shadow memory is read at random, which huge pages make much cheaper.
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        command.stdin(file).stdout(OwnedFd::from(theirs)).stderr(Stdio::piped());
        let child = command.spawn().map_err(cannot_start)?;
        // This closes the worker's end here. If the worker is gone, `receive` says why.
        drop(command);
        ours.write_all(&order).ok();
        if matches!(
            job,
            Job::Detect
                | Job::Confirm(_)
                | Job::Explore(_)
                | Job::SearchSites(..)
                | Job::Invariants(_)
                | Job::Determinism(_)
        ) {
            searching().push(Pid::from_raw(child.id() as i32));
        }
        let watchdog = limits.map(|limits| Watchdog::start(Pid::from_raw(child.id() as i32), limits));
        Ok(Worker { child, channel: BufReader::new(ours), name: name.into(), watchdog })
    }

    /// A witness may be anyone's, so it runs within `limits`.
    pub fn open(job: Job, path: &Path, limits: Limits) -> Result<Worker, Failure> {
        let file = File::open(path).map_err(Failure::unreadable(path))?;
        let limits = is_witness(path, &file).then_some(limits);
        Worker::start(job, file, path, limits)
    }

    pub fn is_limited(&self) -> bool {
        self.watchdog.is_some()
    }

    /// Gives it a request, with the whole time limit for it. If it is gone, [`Worker::receive`] says why.
    pub fn send(&mut self, request: &str) {
        self.watchdog.iter().for_each(|watchdog| watchdog.set_clock(true));
        self.channel.get_mut().write_all(request.as_bytes()).ok();
    }

    /// The time until the next request is not the worker's.
    pub fn rest(&self) {
        self.watchdog.iter().for_each(|watchdog| watchdog.set_clock(false));
    }

    pub fn interrupt(&self) {
        kill(Pid::from_raw(self.child.id() as i32), SIGINT).ok();
    }

    /// Waits until it or `other` has something to read, and says whether that is the worker alone.
    pub fn speaks_before(&self, other: &UnixStream) -> bool {
        let mut both =
            [other, self.channel.get_ref()].map(|stream| PollFd::new(stream.as_fd(), PollFlags::POLLIN));
        let timeout = if self.channel.buffer().is_empty() { PollTimeout::NONE } else { PollTimeout::ZERO };
        while poll(&mut both, timeout) == Err(nix::Error::EINTR) {}
        both[0].any() == Some(false)
    }

    /// The next message, unless it is one of failure.
    pub fn receive(&mut self) -> Result<Message, Failure> {
        let unread = match Message::read(&mut self.channel) {
            Ok(Some(Message::Refused(reason))) => return Err(Failure::of_file(&self.name)(reason)),
            Ok(Some(Message::Failed(reason))) => return Err(Failure::internal(reason)),
            Ok(Some(message)) => return Ok(message),
            result => result.err(),
        };
        if let Some(excess) = self.watchdog.take().and_then(Watchdog::stop) {
            return Err(Failure::of_file(&self.name)(excess));
        }
        // A worker can close its end only by exiting.
        if let Some(error) = unread {
            return Err(Failure::internal(error));
        }
        let mut complaint = String::new();
        self.child.stderr.take().map(|stderr| stderr.take(4096).read_to_string(&mut complaint));
        let status = self.child.wait().map_err(Failure::internal)?;
        Err(Failure::internal(format_args!(
            "the replay ended unexpectedly ({status}): {}",
            complaint.trim().replace('\n', " ")
        )))
    }

    /// Passes on every message but those of failure, to the last.
    pub fn finish(mut self, mut listen: impl FnMut(Message) -> Result<(), Failure>) -> Result<(), Failure> {
        loop {
            match self.receive()? {
                done @ Message::Done { .. } => return listen(done),
                message => listen(message)?,
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        searching().retain(|pid| pid.as_raw() != self.child.id() as i32);
        self.watchdog.take().and_then(Watchdog::stop);
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Whether the file is a witness, or was sent as one.
fn is_witness(path: &Path, file: &File) -> bool {
    let opened = || racewit_format::Trace::open(file.try_clone().ok()?).ok();
    path.extension().is_some_and(|extension| extension == "witness")
        || opened().is_some_and(|trace| trace.has_claim())
}

/// Runs a job on a file, and passes on every message but those of failure.
pub fn run(job: Job, path: &Path, listen: impl FnMut(Message) -> Result<(), Failure>) -> Result<(), Failure> {
    Worker::open(job, path, Limits::default())?.finish(listen)
}

/// Runs several jobs on a file at once, until `listen` says that it has heard enough.
pub fn run_together(
    jobs: impl Iterator<Item = Job>,
    path: &Path,
    mut listen: impl FnMut(usize, Message) -> bool,
) -> Result<(), Failure> {
    std::thread::scope(|scope| {
        let (sender, messages) = crossbeam_channel::bounded(64);
        for (index, job) in jobs.enumerate() {
            let sender = sender.clone();
            scope.spawn(move || {
                let pass_on = |message| sender.send(Ok((index, message))).map_err(Failure::internal);
                run(job, path, pass_on).err().map(|failure| sender.send(Err(failure)).is_ok())
            });
        }
        drop(sender);
        let mut heard =
            messages.into_iter().map(|message| message.map(|(index, message)| listen(index, message)));
        let result = heard.find(|enough| !matches!(enough, Ok(false))).transpose().map(drop);
        interrupt_searches();
        result
    })
}
