//! Stores the outcome of a job. Storing one a second time changes nothing.

use std::path::Path;

use racewit_findings::{Effect, Fate, Finding, Kind, Recurrence, Report, Verdict};
use rusqlite::params;

use super::traces::FindingId;
use super::{Json, State, Store, TraceRow, spelling};
use crate::builds::Host;
use crate::job::{self, Outcome, Task};
use crate::{Error, Result, folder, log};

/// A trace whose job has failed this often is set aside.
const MOST_FAILURES: u32 = 3;

impl Store {
    pub(crate) fn finish(
        &mut self,
        trace: &TraceRow,
        task: &Task,
        outcome: &Outcome,
        workspace: &Path,
    ) -> Result<()> {
        let transaction = self.begin()?;
        let mut news = Vec::new();
        if let Outcome::Failed(_) = outcome {
            let sql = "UPDATE trace SET failures = failures + 1 WHERE id = ? RETURNING failures";
            if self.one::<u32>(sql, [trace.id])? < MOST_FAILURES {
                return Ok(transaction.commit()?);
            }
        }
        for finding in outcome.confirmed() {
            let by_confirm = matches!(task, Task::Confirm { .. });
            news.extend(self.confirmed(trace, finding, &workspace.join(job::WITNESSES), by_confirm)?);
        }
        match (task, outcome) {
            (_, Outcome::Postponed(_)) => return Ok(()),
            (Task::Confirm { .. }, Outcome::Checked { report, recurrence }) => {
                self.recurred(trace, recurrence)?;
                self.checked(trace, report)?;
            }
            (Task::Confirm { .. }, Outcome::Refused(reason) | Outcome::Failed(reason)) => {
                self.run(
                    "UPDATE trace SET status = 'set-aside', reason = ?, updated = unixepoch()
                     WHERE id = ? AND status = 'queued'",
                    params![reason, trace.id],
                )?;
            }
            (Task::Confirm { .. }, Outcome::Verified { .. }) => {
                return Err(Error::Usage("a job answered another's question".into()));
            }
            (Task::Explore { .. }, _) => {
                let done = matches!(outcome, Outcome::Checked { .. }).then_some("done");
                let sql = "UPDATE trace SET explored = ? WHERE id = ? AND explored = 'due'";
                let changed = self.run(sql, params![done, trace.id])?;
                self.run(
                    "UPDATE build SET explored = explored + ? WHERE id = ?",
                    params![changed, trace.build],
                )?;
            }
            (Task::Verify { findings, .. }, _) => {
                let fates = if let Outcome::Verified { fates, .. } = outcome { &fates[..] } else { &[] };
                for (index, finding) in findings.iter().enumerate() {
                    let fate = fates.get(index).copied().unwrap_or(Fate::NotReached);
                    let change = self.store_fix_check(trace, self.finding_id(&finding.id)?, fate)?;
                    news.extend(change.map(|state| (state, finding)));
                }
            }
        }
        self.run("UPDATE build SET unsettled = 1 WHERE id = ?", [trace.build])?;
        transaction.commit()?;
        for (state, finding) in news.into_iter().filter(|(_, finding)| !self.is_suppressed(finding)) {
            log(format_args!("{}: {} {}", spelling(state), finding.id, racewit_report::title(finding)));
        }
        Ok(())
    }

    fn checked(&self, trace: &TraceRow, report: &Report) -> Result<()> {
        let undecided: Vec<&Finding> =
            report.findings.iter().filter(|finding| finding.verdict == Verdict::Undecided).collect();
        let open = Vec::from_iter(undecided.iter().filter(|finding| !self.is_suppressed(finding)));
        let doubt = open.first().map(|first| {
            format!("{} undecided: {}", open.len(), first.reason.as_deref().unwrap_or_default())
        });
        let ids: Vec<&str> = undecided.iter().map(|finding| finding.id.as_str()).collect();
        let is_threaded = report.stats.threads > report.stats.processes;
        let changed = self.run(
            "UPDATE trace SET status = 'done', updated = unixepoch(), failures = 0, reason = ?, whole = ?,
                 undecided = ?, explored = ?
             WHERE id = ? AND status = 'queued'",
            params![
                report.gaps.first().or(doubt.as_ref()),
                report.gaps.is_empty(),
                Json(ids),
                is_threaded.then_some("due"),
                trace.id
            ],
        )?;
        if changed > 0 {
            self.run("UPDATE build SET checked = checked + 1 WHERE id = ?", [trace.build])?;
            self.run(
                "UPDATE build SET unsettled = 1 WHERE waiting AND program = (SELECT program FROM build WHERE id = ?)",
                [trace.build],
            )?;
            self.tally(trace.recorded, "traces")?;
        }
        Ok(())
    }

    /// Gives the finding's new state, if it has one.
    fn confirmed<'f>(
        &self,
        trace: &TraceRow,
        finding: &'f Finding,
        witnesses: &Path,
        by_confirm: bool,
    ) -> Result<Option<(State, &'f Finding)>> {
        let is_new = 0 < self.run(
            "INSERT OR IGNORE INTO finding (key, kind, course, changed, first_seen, last_seen)
             VALUES (?1, ?2, 'new', unixepoch(), ?3, ?3)",
            params![finding.id, spelling(finding.kind), trace.recorded],
        )?;
        let id = self.finding_id(&finding.id)?;
        if is_new {
            self.note_course(id, State::New, trace.recorded)?;
        }
        if by_confirm && finding.kind == Kind::DataRace {
            self.run("UPDATE finding SET needs_exploring = 0 WHERE id = ?", [id])?;
        }
        let change = match self.occurred(trace, id)? {
            true => self.raced(trace, id, &Host::of(finding))?,
            false => None,
        };
        self.keep_witness(id, finding, witnesses, is_new || change == Some(State::Regressed))?;
        Ok(change.or(is_new.then_some(State::New)).map(|state| (state, finding)))
    }

    fn recurred(&self, trace: &TraceRow, recurrence: &Recurrence) -> Result<()> {
        for precedent in &recurrence.precedents {
            self.run(
                "INSERT OR IGNORE INTO precedent SELECT code, ?, ? FROM build WHERE id = ?",
                params![precedent.id, precedent.recorded_order, trace.build],
            )?;
        }
        for key in &recurrence.counted {
            let id = self.finding_id(key)?;
            if self.occurred(trace, id)? {
                let sql = "UPDATE evidence SET raced = raced + 1 WHERE finding = ? AND build = ?";
                self.run(sql, params![id, trace.build])?;
            }
        }
        Ok(())
    }

    /// Counts the trace, and says whether it had not been counted.
    fn occurred(&self, trace: &TraceRow, id: FindingId) -> Result<bool> {
        if self.run("INSERT OR IGNORE INTO occurrence VALUES (?, ?)", params![id, trace.id])? == 0 {
            return Ok(false);
        }
        self.run(
            "UPDATE finding SET count = count + 1, first_seen = min(first_seen, ?1), last_seen = max(last_seen, ?1)
             WHERE id = ?2",
            params![trace.recorded, id],
        )?;
        for label in trace.labels.iter() {
            self.run("INSERT OR IGNORE INTO label VALUES (?, ?)", params![label, id])?;
        }
        let sql = "UPDATE trace SET findings = findings + 1 WHERE id = ? RETURNING findings";
        if self.one::<u64>(sql, [trace.id])? == 1 {
            self.tally(trace.recorded, "racy")?;
        }
        Ok(true)
    }

    fn is_suppressed(&self, finding: &Finding) -> bool {
        self.suppressions.matching(finding).is_some()
    }

    /// Keeps the worst effect, and the smallest witness of those that no suppression matches, or else of all.
    /// A race that comes back starts afresh, since its old witness shows code that is gone.
    fn keep_witness(&self, id: FindingId, finding: &Finding, witnesses: &Path, afresh: bool) -> Result<()> {
        let install =
            |name: &str| folder::install(&witnesses.join(name), &self.folder.witnesses().join(name));
        let (own, of_effect) = job::witness_names(finding);
        let size = witnesses.join(&own).metadata().map_err(Error::at(witnesses))?.len();
        let sql =
            "SELECT json, witness_size FROM report JOIN finding ON finding.id = report.finding WHERE id = ?";
        let earlier = self.first(sql, [id], |row| <(Json<Finding>, u64)>::try_from(row))?;
        let earlier = earlier.filter(|_| !afresh && self.folder.witnesses().join(&own).exists());
        let (shown, size) = match &earlier {
            Some((Json(earlier), smallest))
                if (self.is_suppressed(earlier), *smallest) <= (self.is_suppressed(finding), size) =>
            {
                (earlier, *smallest)
            }
            _ => install(&own).map(|()| (finding, size))?,
        };
        let Finding { effect, consequences, .. } = match &earlier {
            Some((Json(earlier), _)) if gravity(earlier) <= gravity(finding) => earlier,
            _ => of_effect.as_deref().map(install).transpose().map(|_| finding)?,
        };
        let kept = Finding { effect: *effect, consequences: consequences.clone(), ..shown.clone() };
        self.run("INSERT OR REPLACE INTO report VALUES (?, ?)", params![id, Json(&kept)])?;
        self.run(
            "UPDATE finding SET witness_size = ?, words = ?, effect = ?, gravity = ?, suppression = ? WHERE id = ?",
            params![size, words(&kept), effect.map(spelling), gravity(&kept), self.suppressions.matching(&kept), id],
        )?;
        Ok(())
    }
}

/// The lowest is the worst.
fn gravity(finding: &Finding) -> u8 {
    match finding.kind {
        Kind::Crash => Effect::Crash as u8,
        Kind::Deadlock => Effect::Deadlock as u8,
        _ => finding.effect.map_or(u8::MAX, |effect| effect as u8),
    }
}

/// What a search for the finding may use.
fn words(finding: &Finding) -> String {
    let frames = finding.accesses.iter().flat_map(|access| &access.stack).filter(|frame| !frame.system);
    let places = frames.flat_map(|frame| {
        let place = frame.file.as_ref().map(|file| format!("{file}:{}", frame.line.unwrap_or_default()));
        frame.function.clone().into_iter().chain(place)
    });
    let names = [finding.id.clone(), racewit_report::title(finding), finding.program.clone()];
    let words: std::collections::BTreeSet<String> = places.chain(names).collect();
    Vec::from_iter(words).join("\n").to_lowercase()
}
