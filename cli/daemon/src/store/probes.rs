//! Chooses the traces in which to look for a race that their build has not shown.
//!
//! A build is examined once its waiting traces have all been checked, one trace at a time, until
//! `MIN_FIX_RECORDINGS` traces have passed or one is undecided. So the cost of a fix does not grow with
//! the number of traces.

use std::collections::BTreeMap;
use std::time::Duration;

use racewit_findings::{Fate, MIN_FIX_RECORDINGS};
use rusqlite::params;

use super::traces::{BuildId, FindingId};
use super::{Json, State, Store, TraceId, TraceRow};
use crate::Result;
use crate::builds::{Host, Modules};
use crate::job::Task;

/// A race that is still there goes unseen in the traces that are required with at most this chance.
const CHANCE: f64 = 0.05;
/// Bounds the size of a job's question.
const MOST_AT_ONCE: usize = 256;

/// The results of `Task::Verify`, except for traces that did not reach the sites. Only the daemon reads it,
/// so it is added at start-up without a new schema version.
pub(super) const FIX_CHECK_SCHEMA: &str = "CREATE TABLE IF NOT EXISTS fix_check (
    finding INTEGER NOT NULL REFERENCES finding,
    build   INTEGER NOT NULL REFERENCES build,
    trace   INTEGER NOT NULL REFERENCES trace,
    passed  INTEGER NOT NULL,
    PRIMARY KEY (finding, build, trace)
) STRICT, WITHOUT ROWID";

/// How many traces without a race say more than luck, if it was in `raced` of `checked` before.
fn quiet_traces_needed(raced: u64, checked: u64) -> u64 {
    let missed = 1.0 - (raced as f64 / checked.max(1) as f64).min(1.0);
    ((CHANCE.ln() / missed.ln()).ceil() as u64).clamp(1, checked.max(1))
}

impl Store {
    pub(crate) fn next_probe(
        &mut self,
        busy: &[TraceId],
        budget: Duration,
    ) -> Result<Option<(TraceRow, Task)>> {
        let builds = self.all(
            "SELECT id, modules FROM build WHERE unsettled
             AND NOT EXISTS (SELECT 1 FROM trace WHERE trace.build = build.id AND status = 'queued')
             ORDER BY built, id",
            [],
            |row| <(BuildId, Json<Modules>)>::try_from(row),
        )?;
        for (build, Json(modules)) in builds {
            let transaction = self.begin()?;
            let next = self.questions(build, &modules)?.pop_first();
            transaction.commit()?;
            if let Some((trace, ids)) = next.filter(|(trace, _)| !busy.contains(trace)) {
                let report =
                    |id| Ok(self.one::<Json<_>>("SELECT json FROM report WHERE finding = ?", [id])?.0);
                let findings = ids.into_iter().take(MOST_AT_ONCE).map(report).collect::<Result<_>>()?;
                let present = self.all(
                    "SELECT json FROM evidence JOIN report USING (finding) WHERE build = ? AND raced",
                    [build],
                    |row| row.get(0).map(|Json(finding)| finding),
                )?;
                return Ok(Some((self.trace(trace)?, Task::Verify { budget, findings, present })));
            }
        }
        Ok(None)
    }

    /// The findings that the build may have fixed, by the trace to ask next. Notes whether there are any.
    fn questions(&self, build: BuildId, modules: &Modules) -> Result<BTreeMap<TraceId, Vec<FindingId>>> {
        // For each finding and each of the build's programs, the last earlier build that has spoken.
        let latest = self.all(
            "SELECT finding, host, build FROM (
                 SELECT finding, host, build, raced,
                     row_number() OVER (PARTITION BY finding, evidence.program ORDER BY built DESC, build DESC) AS age
                 FROM evidence JOIN build AS earlier ON earlier.id = evidence.build
                 WHERE (raced OR clean) AND (built, earlier.id) < (SELECT built, id FROM build WHERE id = ?1)
                 AND evidence.program IN (SELECT key FROM json_each(?2)))
             WHERE age = 1 AND raced",
            params![build, Json(modules)],
            |row| <(FindingId, Json<Host>, BuildId)>::try_from(row),
        )?;
        let mut questions: BTreeMap<TraceId, Vec<FindingId>> = BTreeMap::new();
        let mut is_waiting = false;
        for (id, Json(host), earlier) in latest {
            let Some(code) = modules.code_of(&host) else { continue };
            let is_answered: bool = self.one(
                "SELECT EXISTS (SELECT 1 FROM evidence WHERE finding = ?1
                     AND (raced AND code = ?2 OR build = ?3 AND (raced OR clean)))
                 OR EXISTS (SELECT 1 FROM racy_commit WHERE finding = ?1 AND program = ?4
                     AND revision = (SELECT revision FROM build WHERE id = ?3))
                 OR EXISTS (SELECT 1 FROM fix_check WHERE finding = ?1 AND build = ?3 AND NOT passed)
                 OR EXISTS (SELECT 1 FROM trace, json_each(trace.undecided) WHERE build = ?3
                     AND value = (SELECT finding.key FROM finding WHERE finding.id = ?1))",
                params![id, code, build, host.program],
            )?;
            if is_answered {
                continue;
            }
            self.run(
                "INSERT OR IGNORE INTO evidence (finding, build, program, host, code) VALUES (?, ?, ?, ?, ?)",
                params![id, build, host.program, Json(&host), code],
            )?;
            let trace: Option<TraceId> = self.first(
                "SELECT trace.id FROM evidence JOIN finding ON finding.id = evidence.finding
                 JOIN trace ON trace.build = evidence.build AND status = 'done' AND trace.id > probed
                 WHERE finding = ? AND evidence.build = ? AND whole AND stored
                 AND (explored = 'done' OR NOT needs_exploring)
                 ORDER BY trace.id LIMIT 1",
                params![id, build],
                |row| row.get(0),
            )?;
            match trace {
                Some(trace) if self.has_been_quiet(id, &host, earlier, build)? => {
                    questions.entry(trace).or_default().push(id)
                }
                other => is_waiting |= other.is_some(),
            }
        }
        let sql = "UPDATE build SET unsettled = ?1, waiting = ?2 WHERE id = ?3 AND (unsettled, waiting) != (?1, ?2)";
        self.run(sql, params![!questions.is_empty(), is_waiting, build])?;
        Ok(questions)
    }

    /// Whether enough traces have gone by without the race, from after the build `since` to `until`.
    fn has_been_quiet(&self, id: FindingId, host: &Host, since: BuildId, until: BuildId) -> Result<bool> {
        let rate = self.first(
            "SELECT total(raced), total(checked) FROM build
             LEFT JOIN evidence ON evidence.build = build.id AND finding = ?1
             WHERE build.code IN (SELECT build.code FROM evidence JOIN build ON build.id = evidence.build
                                  WHERE finding = ?1 AND evidence.program = ?2 AND raced)",
            params![id, host.program],
            |row| <(f64, f64)>::try_from(row),
        )?;
        let (raced, checked) = rate.unwrap_or_default();
        let quiet: u64 = self.one(
            "SELECT coalesce(sum(checked), 0) FROM build WHERE program = (SELECT program FROM build WHERE id = ?2)
             AND (built, id) > (SELECT built, id FROM build WHERE id = ?1)
             AND (built, id) <= (SELECT built, id FROM build WHERE id = ?2)",
            [since, until],
        )?;
        Ok(quiet >= quiet_traces_needed(raced as u64, checked as u64))
    }

    /// Stores the result of one trace for a finding. Returns the finding's new state, if it has one.
    pub(super) fn store_fix_check(
        &self,
        trace: &TraceRow,
        id: FindingId,
        fate: Fate,
    ) -> Result<Option<State>> {
        if fate != Fate::NotReached {
            let sql = "INSERT OR IGNORE INTO fix_check VALUES (?, ?, ?, ?)";
            self.run(sql, params![id, trace.build, trace.id, fate == Fate::Fixed])?;
        }
        let is_clean =
            fate == Fate::Fixed && self.count_passed_traces(id, trace.build)? >= MIN_FIX_RECORDINGS;
        self.run(
            "UPDATE evidence SET probed = max(probed, ?), clean = clean OR ?
             WHERE finding = ? AND build = ? AND NOT raced",
            params![trace.id, is_clean, id, trace.build],
        )?;
        self.reconsider(id, trace.recorded)
    }

    /// Counts the passed traces of `build` and of its program's earlier builds, back to the last build that
    /// raced or failed a check. A program that has one trace for each build can thus be fixed too.
    fn count_passed_traces(&self, id: FindingId, build: BuildId) -> Result<u32> {
        self.one(
            "WITH result AS (
                 SELECT built, build.id, raced, passed FROM evidence JOIN build ON build.id = evidence.build
                 LEFT JOIN fix_check USING (finding, build)
                 WHERE finding = ?1 AND (built, build.id) <= (SELECT built, id FROM build WHERE id = ?2)
                 AND evidence.program = (SELECT program FROM evidence WHERE finding = ?1 AND build = ?2))
             SELECT count(*) FROM result WHERE passed AND NOT EXISTS (
                 SELECT 1 FROM result AS later
                 WHERE (later.raced OR NOT later.passed) AND (later.built, later.id) >= (result.built, result.id))",
            params![id, build],
        )
    }
}

#[test]
fn a_rarer_race_needs_more_quiet_traces() {
    let needed = [(100, 100), (50, 100), (10, 100), (1, 100), (1, 2)];
    assert_eq!(needed.map(|(raced, checked)| quiet_traces_needed(raced, checked)), [1, 5, 29, 100, 2]);
}
