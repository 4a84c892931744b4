//! Whether a race is new, fixed or back. That follows from what each build has shown, in the order of
//! the builds, so a late trace of an old build changes nothing.

use std::collections::{BTreeMap, HashSet};

use rusqlite::params;

use super::traces::FindingId;
use super::{Json, Named, State, Store, TraceRow, spelling};
use crate::builds::{Host, Modules};
use crate::{Result, Time};

/// What one build has shown.
struct Showing {
    program: String,
    code: String,
    raced: bool,
}

/// `showings` are in the order of their builds.
fn course(showings: &[Showing], before: State) -> State {
    // Code that has raced once is not cleared by a run in which it did not.
    let racy: HashSet<&str> =
        showings.iter().filter(|showing| showing.raced).map(|showing| showing.code.as_str()).collect();
    let mut programs: BTreeMap<&str, State> = BTreeMap::new();
    for showing in showings.iter().filter(|showing| showing.raced || !racy.contains(showing.code.as_str())) {
        let state = match (programs.get(showing.program.as_str()), showing.raced) {
            (None, false) => continue,
            (Some(_), false) => State::Fixed,
            (None | Some(State::New), true) => State::New,
            (Some(_), true) => State::Regressed,
        };
        programs.insert(&showing.program, state);
    }
    if programs.values().all(|state| *state == State::Fixed) {
        State::Fixed
    } else if before != State::New || programs.values().any(|state| *state == State::Regressed) {
        State::Regressed
    } else {
        State::New
    }
}

impl Store {
    /// Notes that the trace's build has the race. Gives the finding's new state, if it has one.
    pub(super) fn raced(&self, trace: &TraceRow, id: FindingId, host: &Host) -> Result<Option<State>> {
        let Json::<Modules>(modules) = self.one("SELECT modules FROM build WHERE id = ?", [trace.build])?;
        let code = modules.code_of(host).unwrap_or_else(|| modules.code());
        let times: u64 = self.one(
            "INSERT INTO evidence (finding, build, program, host, code, raced) VALUES (?, ?, ?, ?, ?, 1)
             ON CONFLICT DO UPDATE SET raced = raced + 1, clean = 0 RETURNING raced",
            params![id, trace.build, host.program, Json(host), code],
        )?;
        if times > 1 {
            return Ok(None);
        }
        self.run(
            "UPDATE build SET unsettled = 1 WHERE (built, id) > (SELECT built, id FROM build WHERE id = ?)
             AND EXISTS (SELECT 1 FROM json_each(modules) WHERE key = ?)",
            params![trace.build, host.program],
        )?;
        self.reconsider(id, trace.recorded)
    }

    pub(super) fn reconsider(&self, id: FindingId, recorded: Time) -> Result<Option<State>> {
        // Two builds of one commit are no earlier and later version, but other settings, or namesakes.
        self.run(
            "UPDATE evidence SET clean = 0 WHERE finding = ?1 AND clean
             AND (program, (SELECT revision FROM build WHERE id = evidence.build)) IN
                 (SELECT program, revision FROM racy_commit WHERE finding = ?1)",
            [id],
        )?;
        let showings = self.all(
            "SELECT evidence.program, evidence.code, raced FROM evidence JOIN build ON build.id = evidence.build
             WHERE finding = ? AND (raced OR clean) ORDER BY built, build.id",
            [id],
            |row| Ok(Showing { program: row.get(0)?, code: row.get(1)?, raced: row.get(2)? }),
        )?;
        let Named(before) = self.one("SELECT course FROM finding WHERE id = ?", [id])?;
        let after = course(&showings, before);
        if after == before {
            return Ok(None);
        }
        // Whoever accepted the race did not accept its return.
        let last_seen = self.one(
            "UPDATE finding SET course = ?, changed = unixepoch(), accepted = 0, expires = NULL WHERE id = ?
             RETURNING last_seen",
            params![spelling(after), id],
        )?;
        self.note_course(id, after, if after == State::Fixed { recorded } else { last_seen })?;
        Ok(Some(after))
    }

    pub(super) fn note_course(&self, id: FindingId, course: State, recorded: Time) -> Result<()> {
        self.run(
            "INSERT INTO event (finding, time, kind, unsent) VALUES (?, unixepoch(), ?, ?)",
            params![id, spelling(course), course != State::Fixed],
        )?;
        self.tally(recorded, &spelling(course))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a build: its program, its code, and `!` if it raced.
    fn after(builds: &str, before: State) -> State {
        let showing = |word: &str| Showing {
            program: word[..1].into(),
            code: word[..2].into(),
            raced: word.ends_with('!'),
        };
        course(&builds.split(' ').map(showing).collect::<Vec<_>>(), before)
    }

    #[test]
    fn follows_the_order_of_builds() {
        assert_eq!(after("a1! a2!", State::New), State::New);
        assert_eq!(after("a1 a2!", State::New), State::New);
        assert_eq!(after("a1! a2", State::New), State::Fixed);
        assert_eq!(after("a1! a2 a3!", State::New), State::Regressed);
        assert_eq!(after("a1! a2 a1! a2", State::Regressed), State::Fixed);
    }

    #[test]
    fn code_that_has_raced_is_never_clean() {
        assert_eq!(after("a1! a1", State::New), State::New);
        assert_eq!(after("a1! a2!", State::Fixed), State::Regressed);
    }

    #[test]
    fn every_program_has_to_be_fixed() {
        assert_eq!(after("a1! b1! a2", State::New), State::New);
        assert_eq!(after("a1! b1! a2 b2", State::New), State::Fixed);
    }
}
