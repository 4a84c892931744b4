//! Compares the two orders of races, as `confirm` runs them for their effects. Unlike the search, these
//! runs reach races anywhere in a long recording, and can divide an instruction that reads and writes.

use std::rc::Rc;
use std::time::Duration;

use racewit_replay::Error;
use racewit_replay::trace_files::Library;

use super::Comparison;
use super::recording::Recording;
use super::watcher::Watcher;
use crate::confirm::{self, Seen};
use crate::context::AnalysisContext;
use crate::detect;
use crate::explore;
use crate::explore::{Meeting, Options, StrategyName};

const UNFINISHED: &str = "some orders of the race could not be run to the end of the program";

impl Comparison {
    /// Runs one race to the end in both orders, whichever of `confirm` and `explore` has given it its id.
    pub(super) fn reorder_race(
        &mut self,
        libraries: &[Library],
        id: &str,
        options: &Options,
        context: &mut AnalysisContext,
    ) -> Result<(), Error> {
        if self.reorder_races(libraries, Some(id), options.budget, context)? {
            return Ok(());
        }
        let share = Options { budget: options.budget / libraries.len() as u32, ..options.clone() };
        for (trace, library) in libraries.iter().enumerate() {
            if let Some(meeting) = Meeting::search(library, id, &share, context)? {
                return self.run_on(library, trace, &meeting, options, context);
            }
        }
        Err(Error::NoSuchRace(id.into()))
    }

    /// The first schedule of `dpor` preempts nobody, so the two runs follow one policy.
    fn run_on(
        &mut self,
        library: &Library,
        trace: usize,
        meeting: &Meeting,
        options: &Options,
        context: &mut AnalysisContext,
    ) -> Result<(), Error> {
        let stream = library.trace().stream(meeting.stream())?;
        let recording = Recording::of(library, trace, stream, &mut Comparison::default(), context)?;
        let mut watcher = Watcher::between_orders(self, &recording);
        for sides in [[0, 1], [1, 0]] {
            let max_executions = Some(context.stats.executions + 1);
            let once = Options { strategy: StrategyName::Dpor, max_executions, ..options.clone() };
            meeting.explore(library, &sides, &once, &mut watcher, context)?;
        }
        if watcher.finished < 2 {
            self.gaps.insert(UNFINISHED.into());
        }
        context.stats.search = None;
        Ok(())
    }

    /// Runs the race with this id to the end, or else every race within the usual bounds. Says whether
    /// it has met any.
    pub(super) fn reorder_races(
        &mut self,
        libraries: &[Library],
        id: Option<&str>,
        mut budget: Duration,
        context: &mut AnalysisContext,
    ) -> Result<bool, Error> {
        let mut has_met = false;
        for (trace, library) in libraries.iter().enumerate() {
            for stream in library.trace().streams().iter().filter(|stream| explore::has_threads(stream)) {
                let mut detection = detect::detect(library, stream.id, context)?;
                id.inspect(|id| detection.narrow_to(id));
                context.proven.clear();
                for seen in confirm::both_orders(library, stream.id, detection, id, &mut budget, context)? {
                    if id.is_some() && (seen.runs == 0 || seen.unfinished > 0) {
                        self.gaps.insert(UNFINISHED.into());
                    }
                    self.take_in(trace, seen);
                    has_met = true;
                }
            }
        }
        Ok(has_met)
    }

    fn take_in(&mut self, trace: usize, seen: Seen) {
        self.compared.executions += seen.runs;
        self.compared.assertions += seen.assertions;
        for (difference, mut schedules) in seen.differences {
            schedules.iter_mut().for_each(|schedule| schedule.trace = trace);
            self.violate(difference, schedules.map(Rc::new));
        }
    }
}
