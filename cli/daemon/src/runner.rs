//! Runs one job as a group of processes, under limits. The daemon and remote workers share this.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use indicatif::DecimalBytes;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::job::{self, Outcome, Task};
use crate::{Limits, folder};

/// Guests reserve a terabyte of address space, so no resource limit can bound them. Their memory is
/// measured instead, this often.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// A job that is out of time is interrupted, and has this long to report what it has found.
const GRACE: Duration = Duration::from_secs(10);

/// Gives `None` if `abandon` said so first. The job dies with the calling thread.
pub fn run(
    task: &Task,
    trace: &Path,
    workspace: &Path,
    limits: Limits,
    abandon: impl FnMut() -> bool,
) -> Option<Outcome> {
    let outcome = supervise(task, trace, workspace, limits, abandon)
        .unwrap_or_else(|error| Some(Outcome::Postponed(format!("cannot run a job: {error}"))))?;
    // A witness that could not be written leaves only a gap.
    let is_flawed = match &outcome {
        Outcome::Checked { report, .. } => !report.gaps.is_empty(),
        Outcome::Verified { fates, .. } => fates.contains(&racewit_findings::Fate::Undecided),
        _ => true,
    };
    let is_full = is_flawed && folder::spare_bytes(workspace).is_ok_and(|free| free == 0);
    Some(if is_full { Outcome::Postponed("the disk is full".into()) } else { outcome })
}

struct Group(Child);

impl Group {
    fn signal(&mut self, signal: Signal) {
        // Once the leader is reaped its id may be another's, and the rest have died with it.
        if let Ok(None) = self.0.try_wait() {
            killpg(Pid::from_raw(self.0.id().cast_signed()), signal).ok();
        }
    }

    /// With swap and page tables.
    fn resident_bytes(&self) -> u64 {
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        let members = processes
            .filter(|process| process.stat().is_ok_and(|stat| stat.pgrp == self.0.id().cast_signed()));
        let statuses = members.filter_map(|process| process.status().ok());
        1024 * statuses.flat_map(|status| [status.vmrss, status.vmswap, status.vmpte]).flatten().sum::<u64>()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        self.0.wait().ok();
    }
}

fn supervise(
    task: &Task,
    trace: &Path,
    workspace: &Path,
    limits: Limits,
    mut abandon: impl FnMut() -> bool,
) -> io::Result<Option<Outcome>> {
    fs::write(workspace.join(job::TASK), serde_json::to_vec(task)?)?;
    let complaints = workspace.join("stderr");
    let mut command = Command::new("/proc/self/exe");
    command.arg0("racewit").arg("job").arg(std::process::id().to_string()).arg(trace);
    // The environment may hold secrets, and the trace's code can read its worker's memory.
    command.current_dir(workspace).env_clear().process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&complaints)?);
    let mut group = Group(command.spawn()?);

    let began = Instant::now();
    let (mut watched, mut interrupted) = (began, false);
    let status = loop {
        if let Some(status) = group.0.try_wait()? {
            break status;
        }
        std::thread::sleep((began.elapsed() / 32).clamp(Duration::from_millis(2), WATCH_INTERVAL / 5));
        if watched.elapsed() < WATCH_INTERVAL {
            continue;
        }
        watched = Instant::now();
        if abandon() {
            return Ok(None);
        }
        if group.resident_bytes() > limits.memory {
            let reason =
                format!("it needs more than {} of memory; raise --job-memory", DecimalBytes(limits.memory));
            return Ok(Some(Outcome::Refused(reason)));
        }
        if began.elapsed() > limits.time + GRACE {
            return Ok(Some(out_of_time(limits)));
        }
        if began.elapsed() > limits.time && !std::mem::replace(&mut interrupted, true) {
            group.signal(Signal::SIGINT);
        }
    };
    let outcome = match status.success() {
        true => serde_json::from_slice(&fs::read(workspace.join(job::OUTCOME))?)?,
        false => died(status, &complaints)?,
    };
    // What was proven in time is kept.
    Ok(Some(if interrupted && outcome.confirmed().next().is_none() { out_of_time(limits) } else { outcome }))
}

fn out_of_time(limits: Limits) -> Outcome {
    Outcome::Refused(format!(
        "it takes longer than {}; raise --job-time",
        humantime::format_duration(limits.time)
    ))
}

fn died(status: ExitStatus, complaints: &Path) -> io::Result<Outcome> {
    let mut complaint = Vec::new();
    File::open(complaints)?.take(1024).read_to_end(&mut complaint)?;
    let reason = format!("the job ended with {status} {}", String::from_utf8_lossy(&complaint));
    Ok(Outcome::Failed(reason.trim().into()))
}
