//! Divides a search among one worker for each core, and makes one account of what they say.
//!
//! The workers do not talk to each other. One *decides* the search when it meets a finding to stop on, or
//! under `auto` when it has covered everything, and the others are then ended. With `--max-executions` the
//! result must not depend on which is faster, so they are first let run as many executions as the one that
//! decided, and what they find later is left out.

use std::path::Path;

use racewit_analysis::explore::{Options, StrategyName};
use racewit_findings::{Coverage, ProgramEnd, Report, Stats};
use racewit_worker::{Job, Message, Proof};

use crate::failure::Failure;
use crate::proofs::Witnesses;
use crate::{inquiry, worker};

/// The number of workers when the result must be the same on every machine.
const REPEATABLE_CREW: u32 = 2;
const LARGEST_CREW: usize = 16;

#[derive(Default)]
struct Member {
    /// Its stats as it has told them, oldest first.
    tallies: Vec<Stats>,
    /// Each with the number of executions until it.
    proofs: Vec<(u64, Proof)>,
    done: bool,
}

impl Member {
    fn executions(&self) -> u64 {
        self.tallies.last().map_or(0, |stats| stats.executions)
    }

    fn decides(&self, options: &Options) -> bool {
        let settles = |stats: &Stats| options.strategy == StrategyName::Auto && stats.complete;
        self.done
            && self.tallies.last().is_some_and(|stats| {
                settles(stats) || stats.search.as_ref().is_some_and(|search| search.stopped)
            })
    }
}

pub fn explore(options: &Options, trace: &Path, witnesses: &Witnesses) -> Result<Report, Failure> {
    inquiry::gather_from(&[trace], witnesses, |listen| search(options, trace, listen))
}

fn search(options: &Options, trace: &Path, listen: &mut dyn FnMut(Message)) -> Result<(), Failure> {
    let repeatable = options.max_executions.is_some();
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(LARGEST_CREW) as u32;
    let shares = options.divide(if repeatable { REPEATABLE_CREW } else { cores });
    let mut crew: Vec<Member> = shares.iter().map(|_| Member::default()).collect();
    let mut program: Option<ProgramEnd> = None;
    let decider = |crew: &[Member]| {
        (0..crew.len())
            .filter(|index| crew[*index].decides(options))
            .min_by_key(|index| crew[*index].executions())
    };
    worker::run_together(shares.into_iter().map(Job::Explore), trace, |index, message| {
        let member = &mut crew[index];
        match message {
            Message::Tally(stats) => {
                member.tallies.truncate(if repeatable { usize::MAX } else { 0 });
                member.tallies.push(stats);
            }
            Message::Done { stats, program: end } => {
                (member.done, program) = (true, end);
                member.tallies.push(stats);
            }
            Message::Proof(proof) if repeatable => member.proofs.push((member.executions(), proof)),
            Message::Progress(_) if crew[..index].iter().any(|earlier| !earlier.done) => {}
            other => listen(other),
        }
        let count = decider(&crew).map(|index| crew[index].executions());
        let is_past = |member: &Member| count.is_some_and(|count| !repeatable || member.executions() > count);
        crew.iter().all(|member| member.done || is_past(member))
    })?;

    let decider = decider(&crew);
    let last = decider.filter(|_| repeatable).map_or(u64::MAX, |index| crew[index].executions());
    let tallies =
        crew.iter().map(|member| member.tallies.iter().rfind(|stats| stats.executions <= last).cloned());
    let stats = add_up(tallies.map(Option::unwrap_or_default).collect(), decider, options.strategy);
    let mut proofs: Vec<(u64, Proof)> = crew.into_iter().flat_map(|member| member.proofs).collect();
    proofs.sort_by_key(|(executions, _)| *executions);
    proofs
        .into_iter()
        .filter(|(executions, _)| *executions <= last)
        .for_each(|(_, proof)| listen(Message::Proof(proof)));
    listen(Message::Done { stats, program });
    Ok(())
}

fn add_up(tallies: Vec<Stats>, decider: Option<usize>, strategy: StrategyName) -> Stats {
    let mut total = tallies[decider.unwrap_or(0)].clone();
    let search = total.search.get_or_insert_default();
    for (_, other) in tallies.iter().enumerate().filter(|(index, _)| *index != decider.unwrap_or(0)) {
        let theirs = other.search.clone().unwrap_or_default();
        total.executions += other.executions;
        total.abandoned += other.abandoned;
        total.accesses += other.accesses;
        search.steps += theirs.steps;
        search.states += theirs.states;
        search.unanswered.extend(theirs.unanswered);
        search.repairs = search.repairs.max(theirs.repairs);
        // Under `auto` the others only sample what the first covers.
        if strategy != StrategyName::Auto {
            search.distinct += theirs.distinct;
            search.coverage = search.coverage.min(theirs.coverage);
            total.complete &= other.complete;
        }
    }
    if search.stopped {
        search.coverage = Coverage::Partial;
    }
    total
}
