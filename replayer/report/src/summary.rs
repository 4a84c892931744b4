//! The closing lines: the outcome, what was checked and what was not.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use racewit_findings::{
    Compared, Coverage, Fate, Kind, OrderKind, ProgramEnd, Report, Search, Stats, Verdict, Verification,
};

use crate::words::{count, list};

#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Bad,
    Doubtful,
    Good,
}

pub(crate) struct Summary {
    pub tone: Tone,
    pub outcome: String,
    pub gaps: Vec<String>,
    pub facts: Vec<String>,
}

impl Summary {
    pub fn of(report: &Report) -> Summary {
        let (tone, outcome) = report.verification.as_ref().map_or_else(|| outcome(report), fate);
        let unused = report.unused_suppressions.iter().map(|line| format!("unused suppression: {line}"));
        let facts = [
            report
                .stats
                .compared
                .as_ref()
                .map(compared)
                .or_else(|| report.stats.search.is_none().then(|| checked(&report.stats))),
            searched(&report.stats),
            count_ordered(report),
            set_aside(report),
            report.verification.as_ref().and_then(others),
            dropped(&report.stats),
            ending(report),
        ];
        Summary {
            tone,
            outcome,
            gaps: report.gaps.iter().map(|gap| format!("not checked: {gap}")).collect(),
            facts: facts.into_iter().flatten().chain(unused).collect(),
        }
    }
}

fn fate(Verification { id, fate, recordings, .. }: &Verification) -> (Tone, String) {
    match fate {
        Fate::StillThere => (Tone::Bad, format!("{id} is still there")),
        Fate::Fixed => (
            Tone::Good,
            format!(
                "{id} is fixed: {recordings} recordings reached its sites, and no schedule of them showed it"
            ),
        ),
        Fate::NotReached => (Tone::Doubtful, format!("inconclusive: no recording reached {id}")),
        Fate::Undecided => (Tone::Doubtful, format!("inconclusive: {id} may still be there")),
    }
}

fn others(verification: &Verification) -> Option<String> {
    let others = count(verification.other_findings as u64, "other finding");
    (verification.other_findings > 0)
        .then(|| format!("the new build has {others}; see `racewit run` or `explore`"))
}

fn outcome(report: &Report) -> (Tone, String) {
    let open = || report.findings.iter().filter(|finding| !finding.suppressed);
    let with = |verdict| open().filter(move |finding| finding.verdict == verdict);
    let confirmed = counted(
        [
            (Kind::DataRace, "data race"),
            (Kind::Deadlock, "deadlock"),
            (Kind::Crash, "crash"),
            (Kind::Nondeterminism, "violation"),
        ]
        .map(|(kind, noun)| {
            (with(Verdict::Confirmed).filter(|found| found.kind == kind).count() as u64, noun, "")
        }),
    );
    let mut doubts = counted([
        (with(Verdict::Undecided).count() as u64, "finding", " undecided"),
        (with(Verdict::Candidate).count() as u64, "candidate", " for `racewit confirm` to try"),
    ]);
    if !report.gaps.is_empty() {
        doubts.push("part of the run went unchecked".to_owned());
    }
    let suppressed =
        report.findings.iter().any(|found| found.suppressed && found.verdict != Verdict::Ordered);

    match (confirmed.is_empty(), doubts.is_empty()) {
        (false, true) => (Tone::Bad, format!("{} confirmed", list(&confirmed))),
        (false, false) => (Tone::Bad, format!("{} confirmed; {}", list(&confirmed), doubts.join("; "))),
        (true, false) => (Tone::Doubtful, format!("inconclusive: {}", doubts.join("; "))),
        (true, true) if report.findings.iter().any(|found| found.in_baseline) => {
            (Tone::Good, "no new findings".to_owned())
        }
        (true, true) if suppressed => (Tone::Good, "nothing found that is not suppressed".to_owned()),
        (true, true) if let Some(compared) = &report.stats.compared => {
            (Tone::Good, format!("no violation in {}", count(compared.executions, "execution")))
        }
        (true, true) if report.stats.search.is_some() => {
            (Tone::Good, "no race, crash or deadlock found".to_owned())
        }
        (true, true) => (Tone::Good, "no races found in this run".to_owned()),
    }
}

fn checked(stats: &Stats) -> String {
    format!(
        "checked {} and {} by {} in {}",
        count(stats.accesses, "memory access"),
        count(stats.sync_operations, "synchronisation operation"),
        count(stats.threads, "thread"),
        count(stats.processes, "process"),
    )
}

fn compared(compared: &Compared) -> String {
    let what = match compared.assertions {
        0 => "the output, written files and exit status".to_owned(),
        assertions => count(assertions, "assertion"),
    };
    let apart = match &compared.apart[..] {
        [] => String::new(),
        traces => format!("; no other trace has the arguments and input of {}", traces.join(" or ")),
    };
    format!("compared {what} of {}{apart}", count(compared.executions, "execution"))
}

pub(crate) fn searched(stats: &Stats) -> Option<String> {
    let ran = format!("ran {}", count(stats.executions, "schedule"));
    let abandoned = format!("abandoned {} that needed input that was never recorded", stats.abandoned);
    match stats.abandoned {
        0 if let Some(search) = &stats.search => Some(format!("{ran}; {}", covered(search))),
        _ if let Some(search) = &stats.search => {
            let calls: Vec<String> = search.unanswered.iter().cloned().collect();
            let calls = if calls.is_empty() { String::new() } else { format!(" ({})", list(&calls)) };
            Some(format!("{ran}, and {abandoned}{calls}; {}", covered(search)))
        }
        0 if stats.executions == 0 => None,
        0 => Some(ran),
        _ => Some(format!("{ran}, and {abandoned}")),
    }
}

fn covered(search: &Search) -> String {
    let within = |bound: u32, noun| format!("the search is complete within {}", count(bound.into(), noun));
    match search.coverage {
        _ if search.stopped => "the search stopped at a finding".into(),
        Coverage::Partial => "the search is not complete, so other schedules may fail".into(),
        Coverage::Pairs => {
            "every two conflicting sites ran in both orders, but not every schedule ran".into()
        }
        Coverage::WithinRounds(bound) => within(bound, "round"),
        Coverage::WithinPreemptions(bound) => within(bound, "preemption"),
        Coverage::WithinWeakLoads(bound) => within(bound, "weak memory access"),
        Coverage::WithinLoopBounds => {
            "the search is complete within its bounds on waiting loops and timeouts".into()
        }
        Coverage::Complete => "the search is complete for the recorded inputs".into(),
    }
}

/// Returns "5 candidates are ordered: 3 by a semaphore and 2 by a barrier".
fn count_ordered(report: &Report) -> Option<String> {
    let ordered = report.findings.iter().filter(|found| found.verdict == Verdict::Ordered);
    let mut counts = BTreeMap::new();
    ordered.clone().for_each(|found| *counts.entry(found.ordered_by).or_insert(0_u64) += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let describe = |(kind, number): &(Option<OrderKind>, u64)| {
        format!("{number} by {}", kind.map_or("synchronisation", OrderKind::get_noun))
    };
    let parts: Vec<String> = counts.iter().map(describe).collect();
    (!parts.is_empty())
        .then(|| format!("{} ordered: {}", count(ordered.count() as u64, "candidate"), list(&parts)))
}

fn set_aside(report: &Report) -> Option<String> {
    let suppressed =
        report.findings.iter().filter(|found| found.suppressed && found.verdict != Verdict::Ordered).count();
    let known = report.findings.iter().filter(|found| found.in_baseline).count();
    let parts = counted([
        (suppressed.saturating_sub(known) as u64, "suppressed finding", ""),
        (known as u64, "finding", " that the baseline has"),
        (report.stats.atomic_pairs, "pair", " of atomic accesses"),
        (report.stats.library_pairs, "pair", " inside runtime libraries"),
    ]);
    (!parts.is_empty()).then(|| format!("set aside {}", list(&parts)))
}

fn dropped(stats: &Stats) -> Option<String> {
    let size = indicatif::DecimalBytes(stats.dropped_bytes);
    (stats.dropped_bytes > 0).then(|| {
        format!("--max-size dropped the oldest {size} of events, so only the end of the run was checked")
    })
}

fn ending(report: &Report) -> Option<String> {
    match report.program.as_ref()? {
        ProgramEnd::Status(0) => None,
        ProgramEnd::Status(status) => Some(format!("the program exited with status {status}")),
        ProgramEnd::Signal(signal) => Some(format!("the program was killed by {signal}")),
    }
}

/// A phrase for each (number, noun, what follows the noun) whose number is not zero.
fn counted<const N: usize>(tallies: [(u64, &str, &str); N]) -> Vec<String> {
    tallies
        .into_iter()
        .filter(|tally| tally.0 > 0)
        .map(|(number, noun, rest)| count(number, noun) + rest)
        .collect()
}
