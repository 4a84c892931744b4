//! Totals: of findings, of the queue, and of each night.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::{Store, TraceEntry};
use crate::{Result, Time, inbox};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct States {
    pub regressed: u64,
    pub new: u64,
    pub accepted: u64,
    pub fixed: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Queue {
    /// Files that have not been taken up.
    pub inbox: u64,
    /// Traces that are waiting or being confirmed.
    pub queued: u64,
    pub done: u64,
    pub set_aside: u64,
    /// Builds that are still to be asked whether they have fixed a race.
    pub unsettled_builds: u64,
    pub stored_bytes: u64,
    /// When the latest trace to arrive was recorded.
    pub last_trace: Option<Time>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Night {
    /// That of its morning.
    pub date: String,
    pub traces: u64,
    /// The traces in which a finding occurred.
    pub racy: u64,
    pub new: u64,
    pub regressed: u64,
    pub fixed: u64,
}

impl Store {
    pub fn states(&self) -> Result<States> {
        let states = self.first(
            "SELECT count(*) FILTER (WHERE state = 'regressed'), count(*) FILTER (WHERE state = 'new'),
                    count(*) FILTER (WHERE state = 'accepted'), count(*) FILTER (WHERE state = 'fixed')
             FROM listed",
            [],
            |row| {
                Ok(States {
                    regressed: row.get(0)?,
                    new: row.get(1)?,
                    accepted: row.get(2)?,
                    fixed: row.get(3)?,
                })
            },
        )?;
        Ok(states.unwrap_or_default())
    }

    /// Work moves down this list, and it is read in that order, so none is missed on its way.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue {
            inbox: inbox::list(&self.folder.inbox()).len() as u64,
            queued: self.one("SELECT count(*) FROM trace WHERE status = 'queued'", [])?,
            unsettled_builds: self.one("SELECT count(*) FROM build WHERE unsettled", [])?,
            done: self.one("SELECT coalesce(sum(traces), 0) FROM night", [])?,
            set_aside: self.one("SELECT count(*) FROM trace WHERE status = 'set-aside'", [])?,
            stored_bytes: self.stored_bytes()?,
            last_trace: self
                .first("SELECT recorded FROM trace ORDER BY id DESC LIMIT 1", [], |row| row.get(0))?,
        })
    }

    /// Waits until only exploring can change a finding, or for as long as `patience`.
    pub fn await_drained(&self, patience: Duration) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < patience
            && self.queue().map(|queue| queue.inbox + queue.queued + queue.unsettled_builds > 0)?
        {
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// How many traces have been checked since then.
    pub(crate) fn checked_since(&self, since: Time) -> Result<u64> {
        self.one("SELECT count(*) FROM trace WHERE status = 'done' AND updated >= ?", [since])
    }

    /// The traces since then that were set aside or not checked in full.
    pub(crate) fn troubled_since(&self, since: Time) -> Result<Vec<TraceEntry>> {
        self.all(
            "SELECT * FROM trace WHERE status IN ('done', 'set-aside') AND updated >= ? AND reason IS NOT NULL
             ORDER BY id",
            [since],
            |row| self.trace_entry(row),
        )
    }

    /// The last nights, oldest first, with the one that is to come if it has begun.
    pub fn nights(&self, count: usize) -> Result<Vec<Night>> {
        self.all(
            "WITH RECURSIVE calendar (date) AS (
                 SELECT max(date('now', 'localtime'), coalesce(max(date), '')) FROM night
                 UNION ALL SELECT date(date, '-1 day') FROM calendar LIMIT ?)
             SELECT date, traces, racy, new, regressed, fixed FROM calendar LEFT JOIN night USING (date) ORDER BY date",
            [count],
            |row| {
                let number = |column| row.get::<_, Option<u64>>(column).map(Option::unwrap_or_default);
                Ok(Night {
                    date: row.get(0)?,
                    traces: number(1)?,
                    racy: number(2)?,
                    new: number(3)?,
                    regressed: number(4)?,
                    fixed: number(5)?,
                })
            },
        )
    }

    /// Adds one to a column of the night in which `time` lies.
    pub(super) fn tally(&self, time: Time, column: &str) -> Result<()> {
        let sql = format!(
            "INSERT INTO night (date, {column}) VALUES (date(?, 'unixepoch', 'localtime', '+12 hours'), 1)
             ON CONFLICT DO UPDATE SET {column} = {column} + 1"
        );
        self.run(&sql, [time]).map(drop)
    }
}
