//! Says what the difference between two runs amounts to.

use racewit_findings::{Consequence, Effect};
use racewit_format::Outcome;
use racewit_guest::Guest;
use racewit_replay::observe::{Action, Hook};
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::unwind;
use racewit_witness::describe::{place, spell_signal};
use racewit_witness::output::{Archive, Difference, Encoding, Results, run_predicate, spell_number};

use super::Seen;
use super::invariants::{self, Samples};
use super::trial::{Cast, Order, Run, Values};

impl Seen {
    /// Says whether it is the gravest so far.
    fn add(&mut self, effect: Effect, evidence: String, values: Vec<String>) -> bool {
        let Err(index) = self.consequences.binary_search_by_key(&effect, |seen| seen.effect) else {
            return false;
        };
        self.consequences.insert(index, Consequence { effect, evidence, values, witness: None });
        index == 0
    }

    pub(super) fn concluded(mut self) -> Seen {
        let evidence = match (self.runs, self.reach) {
            _ if !self.consequences.is_empty() => return self,
            (runs, None) => format!("{runs} runs in both orders agree to the end of the program"),
            (runs, Some(reach)) => format!(
                "{runs} runs in both orders agree as far as they went, which is at least {reach} jumps and calls"
            ),
        };
        self.add(Effect::NoneSeen, evidence, Vec::new());
        self
    }

    /// For a race whose accesses were never adjacent.
    pub fn unexamined() -> Seen {
        let mut seen = Seen::default();
        let evidence = "the accesses could not be brought together, so no other order was run";
        seen.add(Effect::NoneSeen, evidence.into(), Vec::new());
        seen
    }
}

/// `SIGSEGV at address 0x0 in f (a.c:3)`, if the process has crashed.
pub fn crash(replay: &Replay<'_>) -> String {
    let Some((thread, info)) = replay.guest.process.fatal else { return String::new() };
    let stack = replay.space.symbolize(&unwind(&replay.space, &replay.guest, thread));
    format!("{thread} gets {} {}", spell_signal(&info), place(&stack))
}

impl Cast {
    /// "T1's read".
    fn deed(&self, side: usize) -> String {
        let access = &self.sides[side].access;
        let deed = match (access.reads, access.writes) {
            _ if self.sites[side].frees() => "free",
            (true, true) => "update",
            (_, true) => "write",
            (_, false) => "read",
        };
        format!("{}'s {deed}", self.sides[side].thread)
    }

    /// "T1's read comes first".
    fn condition(&self, side: usize, order: Order) -> String {
        match order {
            Order::Around => format!("{} falls within {}", self.deed(1 - side), self.deed(side)),
            Order::After => format!("{} comes first", self.deed(1 - side)),
            Order::Before | Order::Alone => format!("{} comes first", self.deed(side)),
        }
    }
}

/// Whether the side that goes on first leaves another value if it has seen the other's write.
pub fn is_changed_by_order(raced: &Values, after: &Values) -> bool {
    let in_turn = after.own.as_ref().unwrap_or(&after.theirs);
    raced.theirs != raced.old && raced.own.as_ref().is_some_and(|own| own != in_turn && !own.is_empty())
}

/// `alone` is what the side writes if the other never does. If it writes that all the same, it has
/// overwritten an update that would have mattered to it.
pub fn of_values(
    cast: &Cast,
    side: usize,
    raced: &Values,
    after: &Values,
    alone: Option<Vec<u8>>,
    seen: &mut Seen,
) {
    let (Some(own), Some(alone), true) = (&raced.own, &alone, is_changed_by_order(raced, after)) else {
        return;
    };
    let in_turn = after.own.as_ref().unwrap_or(&after.theirs);
    let is_negative = |value: &Vec<u8>| {
        matches!(cast.encoding, Encoding::Signed | Encoding::Float)
            && value.last().is_some_and(|top| *top >= 0x80)
    };
    let turns_negative =
        is_negative(own) && ![&raced.old, &raced.theirs, in_turn, alone].into_iter().any(is_negative);
    let [old, theirs, written, in_turn] =
        [&raced.old, &raced.theirs, own, in_turn].map(|value| spell_number(cast.encoding, value));
    let (name, reader, writer) = (&cast.name, cast.sides[side].thread, cast.sides[1 - side].thread);
    let story = format!("{reader} reads {old}, {writer} writes {theirs}, and {reader} then writes {written}");
    if own == alone {
        let evidence = format!("{story}; one after the other, they leave {name} at {in_turn}");
        seen.add(Effect::LostUpdate, evidence, vec![written, in_turn]);
    } else if turns_negative {
        let evidence =
            format!("{name} turns negative: {story}; one after the other, they leave it at {in_turn}");
        seen.add(Effect::InvariantBroken, evidence, vec![written, in_turn]);
    }
}

/// Freed memory seldom faults at once, so its use counts as a crash by itself.
pub fn of_free(cast: &Cast, seen: &mut Seen) {
    if let Some(side) = cast.sites.iter().position(|site| site.action == Action::Hook(Hook::Free)) {
        let evidence =
            format!("if {}, {} is of freed memory", cast.condition(side, Order::Before), cast.deed(1 - side));
        if seen.add(Effect::Crash, evidence, Vec::new()) {
            seen.failure = None;
        }
    }
}

/// Each run comes with the side whose access was first.
pub fn of_samples(cast: &Cast, runs: &[(usize, Samples)], seen: &mut Seen) {
    let with_first = |side| runs.iter().filter(move |(first, _)| *first == side).map(|(_, samples)| samples);
    for side in [0, 1] {
        if let Some((invariant, values)) = invariants::broken(with_first(1 - side), with_first(side)) {
            let [breaks, keeps] = [Order::Before, Order::After].map(|order| cast.condition(side, order));
            let with = if values.is_empty() { String::new() } else { format!(" with {}", values.join(", ")) };
            let evidence = format!("{invariant} holds if {keeps}, and fails{with} if {breaks}");
            seen.add(Effect::InvariantBroken, evidence, values);
        }
    }
}

/// This may run the program's own predicates, after which the guest has to be rolled back.
pub fn of_results(
    guest: &mut Guest,
    cast: &Cast,
    side: usize,
    runs: [&Run; 2],
    has_notes: bool,
    seen: &mut Seen,
) {
    let conditions = runs.map(|run| cast.condition(side, run.order));
    let [one, other] = runs.map(|run| &run.results);
    for (run, condition) in runs.iter().zip(&conditions).filter(|_| one.ending != other.ending) {
        let (effect, what) = match run.results.ending {
            Some(Outcome::Crashed(_)) => (Effect::Crash, run.crash.clone()),
            Some(Outcome::Deadlocked) => (Effect::Deadlock, "every thread ends up waiting for ever".into()),
            _ if let Some(place) = run.results.panic() => {
                (Effect::Crash, format!("the program panics at {place}"))
            }
            _ => continue,
        };
        if seen.add(effect, format!("if {condition}, {what}"), Vec::new()) {
            seen.failure = run.results.has_failed().then(|| run.schedule.clone());
        }
    }
    let failed = [one, other].iter().any(|results| results.has_failed() || results.panic().is_some());
    for difference in differences(guest, one, other, has_notes) {
        let (subject, headline, values) = (&difference.subject, difference.headline(), difference.unquoted());
        let [first, second] = &conditions;
        let evidence = match &values {
            Some([one, other]) => format!("{headline}: {one} if {first}, and {other} if {second}"),
            None => format!("{headline}, depending on whether {first}; `racewit determinism` quotes both"),
        };
        // A failure's last words are no effect of their own.
        if !failed {
            seen.add(Effect::OutputDiffers, evidence, values.into_iter().flatten().collect());
        }
        if seen.differences.iter().all(|(known, _)| known.subject != *subject) {
            seen.differences.push((difference, runs.map(|run| run.schedule.clone())));
        }
    }
}

/// Annotations, where there are any, say which differences count. A run that is cut short may not have
/// come to them yet.
fn differences(guest: &mut Guest, one: &Results, other: &Results, has_notes: bool) -> Vec<Difference> {
    let asserts = |results: &Results| results.asserts() || has_notes && results.ending.is_none();
    let mut found = one.against(other, asserts(one) || asserts(other));
    let mut archive = Archive::default();
    let mut predicate = |own: &_, other: &_| run_predicate(guest, own, other);
    for (run, results) in [one, other].into_iter().enumerate() {
        for assertion in &results.assertions {
            let violation = archive.add(assertion, run, |earlier| *earlier != run, &mut predicate);
            found.extend(violation.ok().flatten().map(|(difference, _)| difference));
        }
    }
    found
}
