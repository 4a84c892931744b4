//! Hands out jobs and takes their outcomes. Waiting traces come first, then the question whether a
//! later build has fixed a race, and exploring last.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::daemon::Daemon;
use crate::job::{Outcome, Task};
use crate::store::{Store, TraceId, TraceRow};
use crate::{Error, Result, log, runner};

/// How long a trace is passed over after its job has failed.
const REST: Duration = Duration::from_secs(2);

/// The jobs under way. None of this needs to survive the process.
#[derive(Default)]
pub struct Board {
    running: HashMap<TraceId, (Activity, String, Instant)>,
    resting: HashMap<TraceId, Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    Confirming,
    CheckingFixes,
    Exploring,
}

#[derive(Serialize)]
pub struct Running {
    pub trace: String,
    pub activity: Activity,
    pub seconds: u64,
}

impl Board {
    pub fn running(&self) -> Vec<TraceId> {
        self.running.keys().copied().collect()
    }

    pub fn describe(&self) -> Vec<Running> {
        let mut jobs: Vec<_> = self.running.values().collect();
        jobs.sort_by_key(|(.., began)| *began);
        let describe = |(activity, name, began): &(Activity, String, Instant)| Running {
            trace: name.clone(),
            activity: *activity,
            seconds: began.elapsed().as_secs(),
        };
        jobs.into_iter().map(describe).collect()
    }

    fn unavailable(&mut self) -> Vec<TraceId> {
        self.resting.retain(|_, since| since.elapsed() < REST);
        self.running.keys().chain(self.resting.keys()).copied().collect()
    }
}

/// A job that is on the board until this is dropped.
pub struct Assignment<'d> {
    daemon: &'d Daemon,
    pub trace: TraceRow,
    pub task: Task,
}

impl Drop for Assignment<'_> {
    fn drop(&mut self) {
        self.daemon.board().running.remove(&self.trace.id);
    }
}

impl Daemon {
    pub fn assign(&self, store: &mut Store) -> Result<Option<Assignment<'_>>> {
        let mut board = self.board();
        let busy = board.unavailable();
        let is_exploring = board.running.values().any(|(activity, ..)| *activity == Activity::Exploring);
        let (activity, trace, task) = if let Some(trace) = store.next_queued(&busy)? {
            let known = store.known(&trace)?;
            (Activity::Confirming, trace, Task::Confirm { budget: self.settings.budget, known })
        } else if let Some((trace, task)) = store.next_probe(&busy, self.settings.budget)? {
            (Activity::CheckingFixes, trace, task)
        } else if !is_exploring
            && !self.settings.explore.is_zero()
            && let Some(trace) = store.next_unexplored(&busy)?
        {
            (Activity::Exploring, trace, Task::Explore { budget: self.settings.explore })
        } else {
            return Ok(None);
        };
        board.running.insert(trace.id, (activity, trace.name.clone(), Instant::now()));
        Ok(Some(Assignment { daemon: self, trace, task }))
    }

    pub fn workspace(&self) -> Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.folder().scratch()).map_err(Error::at(self.folder().path()))
    }

    fn has_backlog(&self) -> bool {
        let store = self.store();
        let busy = self.board().unavailable();
        store.next_queued(&busy).is_ok_and(|trace| trace.is_some())
    }
}

impl Assignment<'_> {
    /// Has the trace passed over for a while.
    pub fn rest(&self) {
        self.daemon.board().resting.insert(self.trace.id, Instant::now());
    }

    /// Stores the outcome, with the witnesses in `workspace`. If that fails, the job comes up again.
    pub fn finish(self, outcome: &Outcome, workspace: &Path) {
        let daemon = self.daemon;
        let stored = daemon.store().finish(&self.trace, &self.task, outcome, workspace);
        let trouble = match (stored, outcome) {
            (Err(error), _) => Some(format!("cannot store a result: {error}")),
            (_, Outcome::Postponed(reason)) => Some(format!("jobs are put off: {reason}")),
            (_, Outcome::Refused(reason) | Outcome::Failed(reason)) => {
                log(format_args!("{}: {reason}", self.trace.name));
                None
            }
            _ => None,
        };
        if trouble.is_some() || matches!(outcome, Outcome::Failed(_)) {
            self.rest();
            daemon.make_room(0).ok();
        }
        daemon.report("jobs", trouble);
        drop(self);
        daemon.wake();
    }
}

/// Runs jobs on this machine, one at a time, until the daemon stops.
pub fn work(daemon: &Daemon) {
    while !daemon.is_stopping() {
        let result = work_once(daemon);
        if result.is_err() {
            daemon.pause(REST);
        }
        daemon.report("scheduler", result.err());
    }
}

fn work_once(daemon: &Daemon) -> Result<()> {
    let mut store = daemon.store();
    let Some(job) = daemon.assign(&mut store)? else {
        if !daemon.is_stopping() {
            daemon.await_news(store);
        }
        return Ok(());
    };
    drop(store);
    let (workspace, trace) = (daemon.workspace()?, daemon.folder().traces().join(&job.trace.digest));
    let abandon = || daemon.is_stopping() || matches!(job.task, Task::Explore { .. }) && daemon.has_backlog();
    match runner::run(&job.task, &trace, workspace.path(), daemon.settings.limits, abandon) {
        // The signal that stops the daemon may have been sent to the job too.
        Some(outcome) if !daemon.is_stopping() => {
            job.finish(&outcome, workspace.path());
            if matches!(outcome, Outcome::Postponed(_)) {
                daemon.pause(REST);
            }
        }
        _ => {}
    }
    Ok(())
}
