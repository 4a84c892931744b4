//! Looks for two executions that should agree and do not (Burnim and Sen, 2009).
//!
//! Each recording is one execution, and the search supplies the others. A process that makes assertions
//! is judged by them, and by whether it crashes or deadlocks. Any other is judged by all that it writes
//! and by how it ends. The search stops at the first execution that disagrees with an earlier one.

mod races;
mod recording;
mod watcher;

use std::collections::HashSet;
use std::ffi::OsString;
use std::rc::Rc;

use racewit_findings::{Compared, Coverage};
use racewit_guest::Guest;
use racewit_replay::Error;
use racewit_replay::trace_files::Library;
use racewit_witness::output::schedule::Schedule;
use racewit_witness::output::{Archive, Difference, Results, run_predicate, schedule};
use serde::{Deserialize, Serialize};

use crate::context::{AnalysisContext, AnalysisEvent};
use crate::explore::{self, Options};
use recording::{Recording, Setting};
use watcher::Watcher;

const LEFT_OUT: &str = "something was not compared: output past 256 MB, or a value that is over 64 MB, is \
                        unreadable, or has a tolerance and is no number (in C, use RACEWIT_ALL_WITHIN for an array)";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The first is the worker's standard input.
    pub traces: Vec<OsString>,
    /// Compare only the two orders of the race with this id.
    pub finding: Option<String>,
    pub options: Options,
}

/// An execution, as far as telling where a result came from needs.
#[derive(Clone)]
struct Source {
    setting: Setting,
    schedule: Rc<Schedule>,
}

/// What has been seen so far, over all traces.
#[derive(Default)]
struct Comparison {
    archive: Archive<Source>,
    compared: Compared,
    violations: Vec<(Difference, [Rc<Schedule>; 2])>,
    gaps: HashSet<String>,
}

pub fn check(libraries: &[Library], task: &Task, context: &mut AnalysisContext) -> Result<(), Error> {
    let mut comparison = Comparison::default();
    let result = match &task.finding {
        None => comparison.run(libraries, task, context),
        Some(id) => comparison.reorder_race(libraries, id, &task.options, context),
    };
    let names = (libraries.len() > 1).then_some(&task.traces[..]);
    for (difference, [one, other]) in comparison.violations {
        let proof = schedule::prove(libraries, names, difference, [&one, &other])?;
        context.send(AnalysisEvent::Proof(proof));
    }
    if comparison.archive.is_full() {
        comparison.gaps.insert("the assertions past the first 512 MB were compared only with those".into());
    }
    comparison.gaps.into_iter().for_each(|gap| context.send(AnalysisEvent::Gap(gap)));
    context.stats.compared = Some(comparison.compared);
    result
}

impl Comparison {
    fn run(
        &mut self,
        libraries: &[Library],
        task: &Task,
        context: &mut AnalysisContext,
    ) -> Result<(), Error> {
        let mut recordings: Vec<Recording> = Vec::new();
        for (trace, library) in libraries.iter().enumerate() {
            for stream in library.trace().streams().iter().filter(|stream| !stream.is_dropped()) {
                let recording = Recording::of(library, trace, stream, self, context)?;
                let is_twin = |other: &&Recording| other.source.setting == recording.source.setting;
                if let Some(twin) = recordings.iter().find(is_twin) {
                    let sources = [&twin.source, &recording.source];
                    self.compare_wholes([&twin.results, &recording.results], recording.is_annotated, sources);
                }
                recordings.push(recording);
            }
            self.compared.executions += 1;
        }
        for (trace, name) in task.traces.iter().enumerate().filter(|_| libraries.len() > 1) {
            let (own, others): (Vec<_>, Vec<_>) =
                recordings.iter().partition(|recording| recording.source.schedule.trace == trace);
            let is_related = |recording: &&Recording| {
                recording.is_annotated
                    || others.iter().any(|other| other.source.setting == recording.source.setting)
            };
            if !own.iter().any(is_related) {
                self.compared.apart.push(name.to_string_lossy().into());
            }
        }

        let (mut coverage, for_races) = (Coverage::Complete, task.options.budget / 4);
        for (trace, library) in libraries.iter().enumerate() {
            if !self.violations.is_empty() {
                coverage = Coverage::Partial;
                context.stats.search.get_or_insert_default().stopped = true;
                break;
            }
            let count = libraries.len() as u32;
            let own = |most: u64| (most * (trace as u64 + 1)).div_ceil(count.into());
            let max_executions = task.options.max_executions.map(|most| own(most.min(u32::MAX.into())));
            let options = Options {
                budget: (task.options.budget - for_races) / count,
                max_executions,
                ..task.options.clone()
            };
            let own = recordings.iter().filter(|recording| recording.source.schedule.trace == trace);
            explore::explore(library, &options, &mut Watcher::new(self, own.collect()), context)?;
            coverage = coverage.min(context.stats.search.get_or_insert_default().coverage);
        }
        context.stats.search.get_or_insert_default().coverage = coverage;
        context.stats.complete &= coverage != Coverage::Partial;
        let searched = context.stats.clone();
        if self.violations.is_empty()
            && task.options.max_executions.is_none_or(|most| searched.executions < most)
        {
            let result = self.reorder_races(libraries, None, for_races, context);
            context.stats = searched;
            context.stats.search.get_or_insert_default().stopped = !self.violations.is_empty();
            result?;
        }
        Ok(())
    }

    fn violate(&mut self, difference: Difference, schedules: [Rc<Schedule>; 2]) {
        if self.violations.iter().all(|(known, _)| known.subject != difference.subject) {
            self.violations.push((difference, schedules));
        }
    }

    fn compare_wholes(&mut self, [one, other]: [&Results; 2], is_annotated: bool, sources: [&Source; 2]) {
        one.against(other, is_annotated).into_iter().for_each(|difference| {
            self.violate(difference, sources.map(|source| Rc::clone(&source.schedule)))
        });
    }

    /// This may run the program's own predicates, after which the guest has to be rolled back.
    fn take_assertions(&mut self, results: &mut Results, source: &Source, guest: &mut Guest) {
        if results.overflowed() {
            self.gaps.insert(LEFT_OUT.into());
        }
        for assertion in std::mem::take(&mut results.assertions) {
            self.compared.assertions += 1;
            let counts =
                |earlier: &Source| earlier.setting == source.setting || !assertion.key.assumes_nothing();
            let mut predicate = |own: &_, other: &_| run_predicate(guest, own, other);
            match self.archive.add(&assertion, source.clone(), counts, &mut predicate) {
                Ok(Some((difference, earlier))) => {
                    self.violate(difference, [earlier.schedule, Rc::clone(&source.schedule)])
                }
                Ok(None) => {}
                Err(failure) => _ = self.gaps.insert(failure.to_string()),
            }
        }
    }
}
