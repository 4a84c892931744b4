//! Measures one command. The kernel keeps one running peak for all of a process's children, so each
//! command gets a fresh parent: this program again, with `--meter`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;
use nix::sys::{prctl, wait};
use serde::{Deserialize, Serialize};

use crate::memcached;

pub const MEGABYTE: f64 = 1e6;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    /// As a shell gives it.
    pub status: i32,
    /// In seconds, as is `cpu`.
    pub wall: f64,
    pub cpu: f64,
    /// The peak resident megabytes of the largest process.
    pub memory: f64,
}

/// A command under way. Its output goes to `NAME.out` and `NAME.err` in the folder where it runs.
pub struct Metered {
    meter: Child,
    stem: PathBuf,
}

impl Metered {
    pub fn start(folder: &Path, name: &str, command: &[OsString], input: Option<PathBuf>) -> Result<Metered> {
        let stem = folder.join(name);
        let meter = Command::new(std::env::current_exe()?)
            .arg("--meter")
            .arg(stem.with_extension("json"))
            .arg("--")
            .args(command)
            .current_dir(folder)
            .envs([memcached::PORT_FILE])
            // By default ThreadSanitizer idles for a second if threads are alive at exit.
            .env("TSAN_OPTIONS", "atexit_sleep_ms=0")
            .stdin(input.map(File::open).transpose()?.map_or_else(Stdio::null, Stdio::from))
            .stdout(File::create(stem.with_extension("out"))?)
            .stderr(File::create(stem.with_extension("err"))?)
            .spawn()?;
        Ok(Metered { meter, stem })
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.meter.try_wait()?.is_some())
    }

    /// The resident megabytes of the largest process at present.
    pub fn memory(&self) -> Result<f64> {
        let all: Vec<_> =
            procfs::process::all_processes()?.filter_map(|entry| entry.ok()?.stat().ok()).collect();
        let (mut parents, mut pages) = (vec![self.meter.id().cast_signed()], 0);
        while let Some(parent) = parents.pop() {
            for child in all.iter().filter(|process| process.ppid == parent) {
                pages = pages.max(child.rss);
                parents.push(child.pid);
            }
        }
        Ok((pages * procfs::page_size()) as f64 / MEGABYTE)
    }

    /// What the command used, and its standard output.
    pub fn finish(mut self) -> Result<(Usage, Vec<u8>)> {
        let read = |extension| fs::read(self.stem.with_extension(extension));
        ensure!(self.meter.wait()?.success(), "{}", String::from_utf8_lossy(&read("err")?).trim_end());
        Ok((serde_json::from_slice(&read("json")?)?, read("out")?))
    }
}

/// The meter's side.
pub fn serve(file: &Path, command: &[OsString]) -> Result<()> {
    // A process that outlives its parent would otherwise go uncounted.
    prctl::set_child_subreaper(true)?;
    // Under Valgrind, memcached may ask only for the limit that it already has.
    setrlimit(Resource::RLIMIT_NOFILE, 1024, getrlimit(Resource::RLIMIT_NOFILE)?.1)?;
    let (program, arguments) = command.split_first().context("no command")?;
    let start = Instant::now();
    let end = Command::new(program).args(arguments).status();
    let wall = start.elapsed().as_secs_f64();
    let end = end.with_context(|| format!("cannot start {}", program.display()))?;
    while wait::wait().is_ok() {}
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let usage = Usage {
        status: end.code().or(end.signal().map(|number| 128 + number)).context("no status")?,
        wall,
        cpu: (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6,
        memory: used.max_rss() as f64 * 1024.0 / MEGABYTE,
    };
    Ok(fs::write(file, serde_json::to_vec(&usage)?)?)
}
