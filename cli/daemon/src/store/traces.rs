//! Traces, from their arrival through the queue to their eviction.

use racewit_findings::{Known, Precedent};
use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::{Json, Named, Store, spelling};
use crate::builds::Build;
use crate::intake::Origin;
use crate::{Labels, Result, Time};

macro_rules! row_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(i64);

        impl ToSql for $name {
            fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                self.0.to_sql(to)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_i64().map($name)
            }
        }
    };
}

row_id!(
    /// Traces are numbered in the order of their arrival.
    TraceId
);
row_id!(BuildId);
row_id!(FindingId);

pub struct Arrival {
    pub digest: String,
    pub size: u64,
    pub origin: Origin,
    /// Or why the file is of no use.
    pub build: std::result::Result<Build, String>,
}

/// A trace that a job can be run on.
pub struct TraceRow {
    pub id: TraceId,
    pub digest: String,
    pub name: String,
    pub(super) labels: Labels,
    pub(super) recorded: Time,
    pub(super) build: BuildId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum TraceStatus {
    Queued,
    Done,
    SetAside,
}

/// A trace as users see it.
#[derive(Debug, Serialize)]
pub struct TraceEntry {
    pub number: TraceId,
    pub name: String,
    pub labels: Labels,
    pub size: u64,
    pub recorded: Time,
    pub status: TraceStatus,
    /// Why it was set aside, or not checked in full.
    pub reason: Option<String>,
    pub findings: u64,
    /// Absent once it has been evicted.
    pub file: Option<String>,
}

impl Store {
    /// A trace that was set aside does not count: sending it again is how to have it tried again.
    pub(crate) fn has_trace(&self, digest: &str) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM trace WHERE digest = ? AND status != 'set-aside')", [digest])
    }

    pub(crate) fn add_trace(&mut self, arrival: &Arrival) -> Result<()> {
        let Arrival { digest, size, origin: Origin { name: file, labels, recorded }, build } = arrival;
        let transaction = self.begin()?;
        let id = build.as_ref().ok().map(|build| self.add_build(build, labels)).transpose()?;
        let status = spelling(if build.is_ok() { TraceStatus::Queued } else { TraceStatus::SetAside });
        // A new row, because what has been asked of a build is kept as the number of its last trace.
        let sql = "DELETE FROM trace WHERE digest = ? RETURNING size * stored";
        let replaced: u64 = self.first(sql, [digest], |row| row.get(0))?.unwrap_or_default();
        self.run(
            "INSERT INTO trace (digest, name, labels, size, recorded, updated, build, status, reason)
             VALUES (?, ?, ?, ?, min(?, unixepoch()), unixepoch(), ?, ?, ?)",
            params![digest, file, Json(labels), size, recorded, id, status, build.as_ref().err()],
        )?;
        transaction.commit()?;
        self.stored.update(|bytes| Some(bytes?.saturating_sub(replaced) + size));
        Ok(())
    }

    fn add_build(&self, build: &Build, labels: &Labels) -> Result<BuildId> {
        self.one(
            "INSERT INTO build (code, built, revision, program, modules) VALUES (?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET code = code RETURNING id",
            params![build.modules.code(), build.built, labels.commit(), build.program, Json(&build.modules)],
        )
    }

    /// A build that no trace has been checked of is the likeliest to hold something new.
    pub(crate) fn next_queued(&self, busy: &[TraceId]) -> Result<Option<TraceRow>> {
        self.pick("status = 'queued'", "build.checked > 0, trace.id", busy)
    }

    /// Each build gets a turn before any gets another, and the newest goes first.
    pub(crate) fn next_unexplored(&self, busy: &[TraceId]) -> Result<Option<TraceRow>> {
        self.pick("trace.explored = 'due' AND stored", "build.explored, build.built DESC, trace.id", busy)
    }

    fn pick(&self, condition: &str, order: &str, busy: &[TraceId]) -> Result<Option<TraceRow>> {
        let sql = format!(
            "SELECT trace.id FROM trace CROSS JOIN build ON build.id = trace.build
             WHERE {condition} AND trace.id NOT IN (SELECT value FROM json_each(?)) ORDER BY {order} LIMIT 1"
        );
        self.first(&sql, [Json(busy)], |row| row.get(0))?.map(|id| self.trace(id)).transpose()
    }

    pub(super) fn trace(&self, id: TraceId) -> Result<TraceRow> {
        let read = |row: &Row| {
            let (digest, name, Json(labels), recorded, build) = row.try_into()?;
            Ok(TraceRow { id, digest, name, labels, recorded, build })
        };
        let sql = "SELECT digest, name, labels, recorded, build FROM trace WHERE id = ?";
        Ok(self.connection.prepare_cached(sql)?.query_row([id], read)?)
    }

    /// What a job on this trace need not prove again.
    pub(crate) fn known(&self, trace: &TraceRow) -> Result<Known> {
        let witnessed = self.all(
            "SELECT key FROM finding WHERE id IN (SELECT finding FROM evidence WHERE raced AND program IN
                 (SELECT module.key FROM build, json_each(build.modules) AS module WHERE build.id = ?))",
            [trace.build],
            |row| row.get(0),
        )?;
        // A build's first race is always proven, since it may be a race's return and need a witness.
        let precedents = self.all(
            "SELECT key, recorded_order FROM build JOIN precedent USING (code) JOIN finding USING (key)
             JOIN evidence ON evidence.finding = finding.id AND evidence.build = build.id
             WHERE build.id = ? AND raced",
            [trace.build],
            |row| Ok(Precedent { id: row.get(0)?, recorded_order: row.get(1)? }),
        )?;
        Ok(Known { witnessed: witnessed.into_iter().collect(), precedents: precedents.into_iter().collect() })
    }

    pub(crate) fn stored_bytes(&self) -> Result<u64> {
        let sql = "SELECT coalesce(sum(size), 0) FROM trace INDEXED BY trace_stored WHERE stored";
        self.stored.get().map_or_else(|| self.one(sql, []), Ok)
    }

    pub(crate) fn queued_bytes(&self) -> Result<u64> {
        self.one("SELECT coalesce(sum(size), 0) FROM trace WHERE stored AND status = 'queued'", [])
    }

    /// Traces that were set aside go last, since someone may want to look at them.
    pub(crate) fn oldest_evictable(&self, busy: &[TraceId]) -> Result<Option<String>> {
        self.first(
            "SELECT digest FROM trace WHERE stored AND status IN ('done', 'set-aside')
             AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY status, id LIMIT 1",
            [Json(busy)],
            |row| row.get(0),
        )
    }

    pub(crate) fn forget_file(&self, digest: &str) -> Result<()> {
        let size = self.one("SELECT size FROM trace WHERE digest = ?", [digest])?;
        if self.run("UPDATE trace SET stored = 0 WHERE digest = ? AND stored", [digest])? > 0 {
            self.stored.update(|bytes| Some(bytes?.saturating_sub(size)));
        }
        Ok(())
    }

    /// The newest traces, of those that came before one if it is given.
    pub fn traces(
        &self,
        status: Option<TraceStatus>,
        before: Option<TraceId>,
        limit: u64,
    ) -> Result<Vec<TraceEntry>> {
        self.all(
            "SELECT * FROM trace WHERE (?1 IS NULL OR status = ?1) AND id < ?2 ORDER BY id DESC LIMIT ?3",
            params![status.map(spelling), before.unwrap_or(TraceId(i64::MAX)), limit],
            |row| self.trace_entry(row),
        )
    }

    /// The same, of those in which a finding occurred.
    pub fn occurrences(&self, id: &str, before: Option<TraceId>, limit: u64) -> Result<Vec<TraceEntry>> {
        self.all(
            "SELECT trace.* FROM occurrence JOIN trace ON trace.id = occurrence.trace
             WHERE finding = ? AND occurrence.trace < ? ORDER BY occurrence.trace DESC LIMIT ?",
            params![self.finding_id(id)?, before.unwrap_or(TraceId(i64::MAX)), limit],
            |row| self.trace_entry(row),
        )
    }

    pub(super) fn trace_entry(&self, row: &Row) -> rusqlite::Result<TraceEntry> {
        let file = self.folder.traces().join(row.get::<_, String>("digest")?);
        Ok(TraceEntry {
            number: row.get("id")?,
            name: row.get("name")?,
            labels: row.get::<_, Json<_>>("labels")?.0,
            size: row.get("size")?,
            recorded: row.get("recorded")?,
            status: row.get::<_, Named<_>>("status")?.0,
            reason: row.get("reason")?,
            findings: row.get("findings")?,
            file: row.get::<_, bool>("stored")?.then(|| file.to_string_lossy().into()),
        })
    }
}
