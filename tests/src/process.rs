//! Runs a command under a timeout, and leaves none of its processes behind if it hangs.

use std::fmt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use wait_timeout::ChildExt;

use crate::report::Report;

/// Only a hang should take this long: it is twice the search's default budget.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Running {
    command: String,
    child: Child,
    // Files, because a pipe would fill up, or stay open in a process that outlives the command.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.process_group(0).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Running { command: format!("{command:?}"), child, stdout, stderr }
    }

    #[track_caller]
    pub fn await_output(&mut self, text: &str) {
        self.await_text(Running::output, text);
    }

    #[track_caller]
    pub fn await_error(&mut self, text: &str) {
        self.await_text(Running::errors, text);
    }

    #[track_caller]
    fn await_text(&mut self, printed: fn(&Running) -> String, text: &str) {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let ended = self.child.wait_timeout(POLL_INTERVAL).unwrap().is_some();
            if printed(self).contains(text) {
                return;
            }
            let hopeless = ended || Instant::now() > deadline;
            assert!(!hopeless, "{} never printed {text:?}\n{}", self.command, contents(&self.stderr));
        }
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        contents(&self.stdout)
    }

    pub fn errors(&self) -> String {
        contents(&self.stderr)
    }

    pub fn id(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// The ids of the processes that it has started and not reaped.
    pub fn children(&self) -> Vec<i32> {
        let stats =
            procfs::process::all_processes().unwrap().flatten().filter_map(|process| process.stat().ok());
        stats.filter(|stat| stat.ppid == self.id()).map(|stat| stat.pid).collect()
    }

    /// Signals the command's own process, as `kill` would.
    pub fn signal(&mut self, signal: Signal) {
        if let Some(pid) = self.live_pid() {
            kill(pid, signal).unwrap();
        }
    }

    /// Signals every process of the command, as a terminal would.
    pub fn signal_group(&mut self, signal: Signal) {
        if let Some(pid) = self.live_pid() {
            killpg(pid, signal).unwrap();
        }
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let Some(end) = self.child.wait_timeout(TIMEOUT).unwrap() else {
            panic!("{} hangs\n{}", self.command, contents(&self.stderr));
        };
        Outcome {
            command: self.command.clone(),
            status: end.code().or(end.signal().map(|number| 128 + number)).unwrap(),
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
        }
    }

    /// Once the child is reaped, its id may be another process's.
    fn live_pid(&mut self) -> Option<Pid> {
        matches!(self.child.try_wait(), Ok(None)).then(|| Pid::from_raw(self.child.id().cast_signed()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(pid) = self.live_pid()
            && killpg(pid, Signal::SIGKILL).is_ok()
        {
            let _ = self.child.wait();
        }
    }
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

pub struct Outcome {
    command: String,
    /// As a shell gives it: 128 plus the number of a fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Outcome {
        self.exits_with_one_of(&[status])
    }

    #[track_caller]
    pub fn exits_with_one_of(self, statuses: &[i32]) -> Outcome {
        assert!(statuses.contains(&self.status), "expected a status in {statuses:?}\n{self}");
        assert!(!self.stderr.contains("racewit: internal error"), "{self}");
        self
    }

    /// Standard error is one line, which has each of `words` in either case.
    #[track_caller]
    pub fn complains_of(self, words: &[&str]) -> Outcome {
        assert_eq!(self.stderr.lines().count(), 1, "expected one line\n{self}");
        for word in words {
            assert!(self.stderr.to_lowercase().contains(&word.to_lowercase()), "expected {word:?}\n{self}");
        }
        self
    }

    /// The JSON report on standard output.
    #[track_caller]
    pub fn report(&self) -> Report {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("no report: {error}\n{self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Outcome { command, status, stdout, stderr } = self;
        write!(
            formatter,
            "{command}\nstatus {status}\n--- stdout\n{stdout:.6000}\n--- stderr\n{stderr:.6000}"
        )
    }
}
