//! Bounds the time and memory that a witness may take. Its code runs in the worker, so the parent
//! keeps the watch.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use crate::arguments::{budget, size};

/// A process can fill some tens of megabytes in this time.
const INTERVAL: Duration = Duration::from_millis(20);
const TIME: &str = "15s";
const MEMORY: &str = "2G";

#[derive(Clone, Copy, clap::Args)]
pub struct Limits {
    /// Stop a witness that runs for longer than this
    #[arg(long, value_name = "TIME", default_value = TIME, value_parser = budget)]
    time_limit: Duration,
    /// Stop a witness that takes more memory than this
    #[arg(long, value_name = "SIZE", default_value = MEMORY, value_parser = size)]
    memory_limit: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        let time_limit = budget(TIME).expect("it is a time");
        Limits { time_limit, memory_limit: size(MEMORY).expect("it is a size") }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Excess {
    #[error("stopped at the time limit of {}; if you trust it, raise --time-limit", humantime::format_duration(*.0))]
    Time(Duration),
    #[error("stopped at the memory limit of {} MB; if you trust it, raise --memory-limit", .0 / 1_000_000)]
    Memory(u64),
}

/// Kills a process that goes over its limits.
pub struct Watchdog {
    /// Starts the clock afresh, or stops it.
    clock: Sender<bool>,
    thread: JoinHandle<Option<Excess>>,
}

impl Watchdog {
    pub fn start(pid: Pid, Limits { time_limit, memory_limit }: Limits) -> Watchdog {
        let (clock, orders) = crossbeam_channel::unbounded();
        let watch = move || {
            let mut since = Some(Instant::now());
            let excess = loop {
                match orders.recv_timeout(INTERVAL) {
                    Ok(running) => since = bool::then(running, Instant::now),
                    Err(RecvTimeoutError::Disconnected) => return None,
                    Err(RecvTimeoutError::Timeout) => {}
                }
                if since.is_some_and(|since| since.elapsed() > time_limit) {
                    break Excess::Time(time_limit);
                }
                if memory(pid) > memory_limit {
                    break Excess::Memory(memory_limit);
                }
            };
            kill(pid, SIGKILL).ok();
            Some(excess)
        };
        Watchdog { clock, thread: std::thread::spawn(watch) }
    }

    pub fn set_clock(&self, running: bool) {
        self.clock.send(running).ok();
    }

    pub fn stop(self) -> Option<Excess> {
        drop(self.clock);
        self.thread.join().expect("a panic ends the process")
    }
}

/// With its page tables, which a guest can grow by reading alone.
fn memory(pid: Pid) -> u64 {
    let status = procfs::process::Process::new(pid.as_raw()).and_then(|process| process.status());
    1024 * status.iter().flat_map(|status| [status.vmrss, status.vmswap, status.vmpte]).flatten().sum::<u64>()
}
