//! What the command line decides.

use std::net::SocketAddr;
use std::time::Duration;

use procfs::Current;
use racewit_report::suppressions::Suppressions;

use crate::{Error, Folder, Result, nats};

pub struct Settings {
    pub folder: Folder,
    pub listen: SocketAddr,
    /// The names, beside `localhost` and plain addresses, by which clients may ask for the daemon.
    pub hosts: Vec<String>,
    pub limits: Limits,
    /// The time for trying schedules on a trace.
    pub budget: Duration,
    /// The time for exploring a trace when idle, or zero for never.
    pub explore: Duration,
    /// How long an unfinished trace has to lie unchanged in the inbox.
    pub settle: Duration,
    /// The most bytes of traces to keep.
    pub quota: u64,
    pub max_upload: u64,
    pub suppressions: Suppressions,
    pub webhook: Option<String>,
    pub nats: Option<nats::Address>,
}

/// What one machine gives to jobs.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many run at once.
    pub jobs: usize,
    pub time: Duration,
    /// Resident bytes, of all the processes of one job.
    pub memory: u64,
}

impl Limits {
    /// The defaults are a job for each core, and half of the memory among them.
    pub fn new(jobs: Option<usize>, time: Duration, memory: Option<u64>) -> Result<Limits> {
        let jobs = jobs.unwrap_or(std::thread::available_parallelism()?.get());
        let machine = procfs::Meminfo::current().map_err(|error| Error::Io(std::io::Error::other(error)))?;
        Ok(Limits { jobs, time, memory: memory.unwrap_or(machine.mem_total / 2 / jobs.max(1) as u64) })
    }
}
