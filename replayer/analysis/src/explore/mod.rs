//! The model checker: searches the schedules of a recorded program for what its one run did not show.
//!
//! A short run is searched whole, from the start of its second thread. A long one is searched in
//! stretches, from cuts that are spread over it.

mod directed;
mod extent;
mod functions;
mod heap;
mod limits;
mod meeting;
mod monitor;
mod options;
mod places;
mod prove;
mod run;
mod spin;
mod stage;
mod survey;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use racewit_findings::Coverage;
use racewit_format::Stream;

pub use directed::DirectedSearch;
pub use meeting::Meeting;
pub use monitor::{Ending, Execution, Findings, Monitor};
pub use options::{MemoryModel, Options, Reduction, StrategyName};

use crate::context::AnalysisContext;
use crate::executor::{Executor, RecordingSummary};
use extent::{Extent, LONGEST_WHOLE, STRETCH};
use limits::Limits;
use racewit_kernel::RecordedInputs;
use racewit_replay::Error;
use racewit_replay::trace_files::Library;
use stage::{Cut, Stage};

const MAX_WINDOW_COUNT: u64 = 16;

/// Searches every process of the trace that has threads, and notes in the context's stats what that covered.
pub fn explore(
    library: &Library,
    options: &Options,
    monitor: &mut dyn Monitor,
    context: &mut AnalysisContext,
) -> Result<(), Error> {
    let streams: Vec<&Stream> = library
        .trace()
        .streams()
        .iter()
        .filter(|stream| has_threads(stream) && monitor.searches_process(stream.id))
        .collect();
    let mut limits = Limits::of(options);
    let mut coverage = ControlFlow::Continue(Coverage::Complete);
    for (left, stream) in (1..=streams.len() as u64).rev().zip(streams) {
        let ControlFlow::Continue(so_far) = coverage else { break };
        let own = limits.part(left, context);
        let mut search =
            StreamSearch { library, stream, options, limits: own, leeway: Duration::ZERO, monitor, context };
        coverage = search.run()?.map_continue(|own| own.min(so_far));
        limits.postpone(search.limits.deadline - own.deadline);
    }
    let search = stage::search_of(context);
    (search.coverage, search.stopped) = (coverage.continue_value().unwrap_or_default(), coverage.is_break());
    context.stats.complete &= search.coverage != Coverage::Partial;
    Ok(())
}

pub fn has_threads(stream: &Stream) -> bool {
    !stream.is_dropped() && stream.ending.as_ref().is_none_or(|ending| ending.threads > 1)
}

/// What the last search has covered.
pub fn coverage(context: &AnalysisContext) -> Coverage {
    context.stats.search.as_ref().map(|search| search.coverage).unwrap_or_default()
}

/// Says what several searches have covered together.
pub fn set_coverage(context: &mut AnalysisContext, coverage: Coverage) {
    stage::search_of(context).coverage = coverage;
    context.stats.complete = coverage != Coverage::Partial;
}

/// The search of one process. Reading the trace takes what it takes, and the budget is for the schedules.
struct StreamSearch<'a> {
    library: &'a Library,
    stream: &'a Stream,
    options: &'a Options,
    limits: Limits,
    /// How much longer the replays to its cuts may take before they count against the budget too.
    leeway: Duration,
    monitor: &'a mut dyn Monitor,
    context: &'a mut AnalysisContext,
}

impl StreamSearch<'_> {
    fn run(&mut self) -> Result<ControlFlow<(), Coverage>, Error> {
        if self.limits.executions_left(self.context) == 0 {
            return Ok(ControlFlow::Continue(Coverage::Partial));
        }
        let since = Instant::now();
        let summary = RecordingSummary::from_stream(self.library, self.stream.id)?;
        self.limits.postpone(since.elapsed());
        // Enough for the first cut, which takes longer to reach than to survey.
        self.leeway = self.options.budget + 4 * since.elapsed();
        let Some(start) = summary.first_spawn.map(|moment| moment.time) else {
            return Ok(ControlFlow::Continue(Coverage::Complete));
        };
        let length = summary.branch_count - start;
        if length <= LONGEST_WHOLE {
            let extent = Extent { is_divisible: true, ..Extent::whole(self.stream, length) };
            if let Some(flow) = self.search_from(start, extent, 1, &summary)? {
                let is_all = self.library.trace().dropped() == 0;
                return Ok(flow.map_continue(|covered| if is_all { covered } else { Coverage::Partial }));
            }
        }
        let stretches =
            (length / STRETCH).clamp(1, MAX_WINDOW_COUNT).min(self.limits.executions_left(self.context));
        let spacing = length / stretches.max(1);
        let even_starts = || (0..stretches).map(|index| start + index * spacing).collect();
        let starts = self.monitor.get_window_starts(self.stream.id).unwrap_or_else(even_starts);
        for (remaining_count, time) in (1..=starts.len() as u64).rev().zip(starts) {
            // The openings overlap, for the races whose accesses lie on either side of a cut.
            let extent = Extent::stretch(self.monitor.wants_findings().then_some(spacing + spacing / 4));
            let flow = self.search_from(time, extent, remaining_count, &summary)?;
            if let Some(stopped @ ControlFlow::Break(())) = flow {
                return Ok(stopped);
            } else if self.limits.is_over() {
                break;
            }
        }
        Ok(ControlFlow::Continue(Coverage::Partial))
    }

    /// Searches from the cut at `time`, with the first of so many `parts` of the limits. `None` if there is
    /// no such cut, or the extent has to be divided.
    fn search_from(
        &mut self,
        time: u64,
        extent: Extent,
        parts: u64,
        summary: &RecordingSummary,
    ) -> Result<Option<ControlFlow<(), Coverage>>, Error> {
        let since = Instant::now();
        let Some((mut replay, blocks)) = survey::reach(self.library, self.stream.id, time, self.monitor)?
        else {
            return Ok(None);
        };
        if self.options.memory_model == MemoryModel::Rc11 && !is_marked(&replay) {
            return Err(Error::Unsuitable(
                "the memory orders of this program are not known, so rc11 cannot be checked; build it with `racewit cc` and record it again, or use --memory-model tso".into(),
            ));
        }
        let future = RecordedInputs::new(replay.remaining(), replay.current, extent.turns, &replay.world);
        let cut =
            Cut::new(self.options, summary, Executor::new(&mut replay, &future, summary), extent, blocks);
        let mut stage = Stage::new(&mut replay, cut, self.monitor);
        let spared = since.elapsed().min(self.leeway);
        self.limits.postpone(spared);
        self.leeway -= spared;
        let flow = stage.search(self.limits.part(parts, self.context), self.context);
        Ok((flow.is_break() || !stage.must_divide).then_some(flow))
    }
}

fn is_marked(replay: &racewit_replay::replay::Replay<'_>) -> bool {
    let mut regions = replay.guest.memory().regions(racewit_machine::WINDOW);
    regions.any(|(range, _)| replay.space.mark_stubs(range.start).is_some())
}
