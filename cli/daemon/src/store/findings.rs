//! Findings as users list, read and change them.

use racewit_findings::{Effect, Finding, Kind};
use rusqlite::{Row, named_params, params};
use serde::{Deserialize, Serialize};

use super::traces::FindingId;
use super::{Json, Named, Store, TraceEntry, spelling};
use crate::{Error, Result, Time, job};

const LONGEST_NOTE: usize = 4000;
/// How many of the newest occurrences, builds and events come with a finding.
const RECENT: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Regressed,
    New,
    Accepted,
    Fixed,
}

impl State {
    /// Those that someone has to act on.
    pub const OPEN: [State; 2] = [State::Regressed, State::New];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Sort {
    /// By state, then the worst effect, then count
    #[default]
    Urgency,
    Count,
    LastSeen,
    FirstSeen,
}

/// What is empty lets everything pass.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub states: Vec<State>,
    pub kind: Option<Kind>,
    pub effect: Option<Effect>,
    /// Words that all occur among the names, files and note.
    pub search: String,
    /// `KEY=VALUE`, on a trace in which the finding occurred.
    pub label: Option<String>,
    pub sort: Sort,
    pub offset: u32,
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub finding: Finding,
    pub state: State,
    /// The traces in which it occurred.
    pub count: u64,
    pub first_seen: Time,
    pub last_seen: Time,
    /// When it was found, fixed, or came back.
    pub changed: Time,
    pub witness_size: u64,
    #[serde(flatten)]
    pub acceptance: Acceptance,
    /// The line of the daemon's suppression file that makes it count as accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppression: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Acceptance {
    pub note: Option<String>,
    pub bug: Option<String>,
    pub expires: Option<Time>,
}

#[derive(Debug, Serialize)]
pub struct Listing {
    pub version: u32,
    pub findings: Vec<Entry>,
    /// How many pass the filter, on all pages.
    pub total: u64,
}

#[derive(Debug, Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub entry: Entry,
    pub builds: Vec<BuildRecord>,
    pub occurrences: Vec<TraceEntry>,
    pub history: Vec<Event>,
}

/// What a build has shown of a finding.
#[derive(Debug, Serialize)]
pub struct BuildRecord {
    pub program: String,
    pub code: String,
    pub commit: String,
    pub built: Time,
    pub traces: u64,
    pub raced: u64,
    /// A trace reached both sites without the race.
    pub clean: bool,
}

#[derive(Debug, Serialize)]
pub struct Event {
    pub time: Time,
    /// A state, or `reopened`.
    pub event: String,
    pub note: Option<String>,
}

impl Store {
    pub fn list(&self, filter: &Filter) -> Result<Listing> {
        let states: Vec<String> =
            filter.states.iter().map(|state| format!("'{}'", spelling(state))).collect();
        let words: Vec<String> = filter.search.split_whitespace().map(str::to_lowercase).collect();
        let order = match filter.sort {
            Sort::Urgency => "instr('regressed new accepted fixed', state), gravity, count DESC",
            Sort::Count => "count DESC",
            Sort::LastSeen => "last_seen DESC",
            Sort::FirstSeen => "first_seen DESC",
        };
        let sql = format!(
            "SELECT id, iif(:searches, words, ''), note, bug FROM listed WHERE {} AND (:kind IS NULL OR kind = :kind) AND (:effect IS NULL OR effect = :effect)
             AND (:label IS NULL OR id IN (SELECT finding FROM label WHERE label = :label))
             ORDER BY {order}, id",
            if states.is_empty() { "1".into() } else { format!("state IN ({})", states.join(", ")) },
        );
        let parameters = named_params! {
            ":kind": filter.kind.map(spelling), ":effect": filter.effect.map(spelling), ":label": filter.label,
            ":searches": !words.is_empty(),
        };
        // SQLite knows the case of ASCII letters only.
        let matching = |row: &Row| {
            let (id, names, note, bug): (FindingId, String, Option<String>, Option<String>) =
                row.try_into()?;
            let remarks = [note, bug].map(|text| text.unwrap_or_default().to_lowercase());
            let occurs = |word: &String| remarks.iter().chain([&names]).any(|text| text.contains(word));
            Ok(words.iter().all(occurs).then_some(id))
        };
        let ids: Vec<FindingId> = self.all(&sql, parameters, matching)?.into_iter().flatten().collect();
        let page = ids.iter().skip(filter.offset as usize).take(filter.limit.unwrap_or(u32::MAX) as usize);
        let findings = page.map(|id| self.entry(*id)).collect::<Result<_>>()?;
        Ok(Listing { version: racewit_findings::VERSION, findings, total: ids.len() as u64 })
    }

    pub(super) fn finding_id(&self, key: &str) -> Result<FindingId> {
        let id = self.first("SELECT id FROM finding WHERE key = ?", [key], |row| row.get(0))?;
        id.ok_or_else(|| Error::Unknown(key.into()))
    }

    pub fn find(&self, key: &str) -> Result<Entry> {
        self.entry(self.finding_id(key)?)
    }

    fn entry(&self, id: FindingId) -> Result<Entry> {
        let read = |row: &Row| {
            let (
                Json::<Finding>(finding),
                Named(state),
                count,
                first_seen,
                last_seen,
                changed,
                witness_size,
                note,
                bug,
                expires,
                suppression,
            ) = row.try_into()?;
            let finding = job::relocated(&finding, &self.folder.witnesses());
            let finding = Finding { suppressed: state == State::Accepted, ..finding };
            let acceptance = Acceptance { note, bug, expires };
            Ok(Entry {
                finding,
                state,
                count,
                first_seen,
                last_seen,
                changed,
                witness_size,
                acceptance,
                suppression,
            })
        };
        let sql =
            "SELECT json, state, count, first_seen, last_seen, changed, witness_size, note, bug, expires, suppression
                   FROM listed JOIN report ON report.finding = listed.id WHERE id = ?";
        Ok(self.connection.prepare_cached(sql)?.query_row([id], read)?)
    }

    pub fn detail(&self, key: &str) -> Result<Detail> {
        let id = self.finding_id(key)?;
        let builds = self.all(
            "SELECT evidence.program, build.code, revision, max(built, 0), checked, raced, clean
             FROM evidence JOIN build ON build.id = evidence.build WHERE finding = ?
             ORDER BY built DESC, build.id DESC LIMIT ?",
            params![id, RECENT],
            |row| {
                let (program, code, commit, built, traces, raced, clean) = row.try_into()?;
                Ok(BuildRecord { program, code, commit, built, traces, raced, clean })
            },
        )?;
        let history = self.all(
            "SELECT time, kind, note FROM event WHERE finding = ? ORDER BY id DESC LIMIT ?",
            params![id, RECENT],
            |row| Ok(Event { time: row.get(0)?, event: row.get(1)?, note: row.get(2)? }),
        )?;
        Ok(Detail {
            entry: self.entry(id)?,
            builds,
            occurrences: self.occurrences(key, None, RECENT)?,
            history,
        })
    }

    pub fn accept(&mut self, key: &str, acceptance: &Acceptance) -> Result<Entry> {
        let Acceptance { note, bug, expires } = acceptance;
        if [note, bug].into_iter().flatten().any(|text| text.len() > LONGEST_NOTE) {
            return Err(Error::Usage(format!("a note or link holds at most {LONGEST_NOTE} bytes")));
        }
        self.change(key, "accepted", note.as_deref(), |id| {
            let sql = "UPDATE finding SET accepted = 1, note = ?, bug = ?, expires = ? WHERE id = ?";
            self.run(sql, params![note, bug, expires, id])
        })
    }

    pub fn reopen(&mut self, key: &str) -> Result<Entry> {
        if let Some(line) = self.find(key)?.suppression {
            return Err(Error::Usage(format!(
                "{key} is suppressed by `{line}`; take that out of the daemon's --suppressions, and restart it"
            )));
        }
        self.change(key, "reopened", None, |id| {
            self.run("UPDATE finding SET accepted = 0, expires = NULL WHERE id = ? AND accepted", [id])
        })
    }

    /// The file may have changed since the findings were stored.
    pub(super) fn apply_suppressions(&self) -> Result<()> {
        let transaction = self.begin()?;
        self.run("UPDATE finding SET suppression = NULL WHERE suppression IS NOT NULL", [])?;
        if !self.suppressions.is_empty() {
            let matches = self.all("SELECT finding, json FROM report", [], |row| {
                let (id, Json(finding)): (FindingId, _) = row.try_into()?;
                Ok(self.suppressions.matching(&finding).map(|line| (line, id)))
            })?;
            for (line, id) in matches.into_iter().flatten() {
                self.run("UPDATE finding SET suppression = ? WHERE id = ?", params![line, id])?;
            }
        }
        Ok(transaction.commit()?)
    }

    fn change(
        &self,
        key: &str,
        event: &str,
        note: Option<&str>,
        update: impl FnOnce(FindingId) -> Result<usize>,
    ) -> Result<Entry> {
        let transaction = self.begin()?;
        let id = self.finding_id(key)?;
        if self.entry(id)?.state == State::Fixed {
            return Err(Error::Usage(format!("{key} is fixed; it opens again by itself if it comes back")));
        }
        if update(id)? > 0 {
            let sql =
                "INSERT INTO event (finding, time, kind, note, unsent) VALUES (?, unixepoch(), ?, ?, 0)";
            self.run(sql, params![id, event, note])?;
        }
        transaction.commit()?;
        self.entry(id)
    }

    /// The oldest event that the webhook has not heard of: its number, its name and its finding.
    pub(crate) fn next_unsent(&self) -> Result<Option<(i64, String, Entry)>> {
        let sql = "SELECT id, kind, finding FROM event WHERE unsent ORDER BY id LIMIT 1";
        let event = self.first(sql, [], |row| row.try_into())?;
        event.map(|(number, kind, id)| Ok((number, kind, self.entry(id)?))).transpose()
    }

    pub(crate) fn mark_sent(&self, event: i64) -> Result<()> {
        self.run("UPDATE event SET unsent = 0 WHERE id = ?", [event]).map(drop)
    }
}
