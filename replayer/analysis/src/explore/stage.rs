//! Runs execution after execution from one cut, and rolls each back in place.

use std::ops::ControlFlow;

use racewit_findings::{Coverage, Search};
use racewit_format::{Addr, Event, FileId};
use racewit_guest::{Call, Checkpoint};
use racewit_machine::{Observe, WINDOW};
use racewit_replay::ProgressSink;
use racewit_replay::replay::Replay;
use racewit_search::strategies::FollowUp;
use racewit_search::{Actor, Bound, Choice, Covered, History, Sharing, SiteId, Step, Strategy, Touch};
use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::Blocks;
use super::places::{Deed, Places};
use super::prove::Proving;
use super::run::{Key, Roots, Run, RunReport, Sighting, Thread};
use super::{Ending, Execution, Extent, Limits, MemoryModel, Monitor, Options, Reduction};
use crate::context::{AnalysisContext, AnalysisEvent};
use crate::executor::{Executor, RecordingSummary};

/// Where every execution starts, apart from the guest.
pub struct Cut<'a> {
    pub options: &'a Options,
    pub summary: &'a RecordingSummary,
    /// With the events since the replay's last that have led here.
    pub executor: Executor<'a>,
    pub extent: Extent,
    pub blocks: Blocks,
    pub(super) roots: Roots,
    pub(super) wants_findings: bool,
    pub(super) orders_output: bool,
    pub(super) hashes_states: bool,
}

impl<'a> Cut<'a> {
    pub fn new(
        options: &'a Options,
        summary: &'a RecordingSummary,
        executor: Executor<'a>,
        extent: Extent,
        blocks: Blocks,
    ) -> Cut<'a> {
        Cut {
            options,
            summary,
            executor,
            extent,
            blocks,
            roots: Roots::default(),
            wants_findings: false,
            orders_output: false,
            hashes_states: false,
        }
    }
}

/// What outlasts an execution.
#[derive(Default)]
pub(super) struct Knowledge {
    pub places: Places,
    pub modules: FxHashSet<(Addr, FileId)>,
    /// By who started each, and which of that one's it is.
    pub actors: FxHashMap<(Option<Actor>, u32), Actor>,
    /// The sightings that need no second look.
    pub settled: FxHashSet<Key>,
    pub expected_panics: FxHashSet<Key>,
    /// When the execution under way is to be cut short.
    pub limits: Option<Limits>,
    pub escaping_stacks: FxHashSet<Actor>,
    /// The program calls `membarrier`, so a buffered store conflicts with that.
    pub uses_membarrier: bool,
    /// Room for the accesses that are being checked.
    pub batch: Vec<(SiteId, Touch)>,
    /// These two are those of the last execution.
    pub history: History,
    pub threads: Vec<Thread>,
}

/// How the executions since the search last began have fallen short of what the strategy takes them for.
#[derive(Default)]
struct Lapses {
    inexact: bool,
    bounded: bool,
    weakly_bounded: bool,
}

pub struct Stage<'s, 'l> {
    pub(super) replay: &'s mut Replay<'l>,
    pub(super) cut: Cut<'s>,
    pub(super) known: Knowledge,
    pub(super) monitor: &'s mut dyn Monitor,
    checkpoint: Checkpoint,
    pub(super) proving: Proving,
    /// The search has given up for the extent to be divided.
    pub must_divide: bool,
}

impl<'s, 'l> Stage<'s, 'l> {
    pub fn new(replay: &'s mut Replay<'l>, mut cut: Cut<'s>, monitor: &'s mut dyn Monitor) -> Stage<'s, 'l> {
        let uses = |reduction| cut.options.uses(reduction);
        let history =
            History::new(Sharing { ordered: !uses(Reduction::Locked), reads: !uses(Reduction::ReadOnly) });
        let mut known = Knowledge { history, ..Knowledge::default() };
        (cut.wants_findings, cut.orders_output) = (monitor.wants_findings(), monitor.orders_output());
        cut.hashes_states = cut.options.visits_states(cut.wants_findings);
        known.places.orders_output = cut.orders_output;
        known.places.follows_marks = cut.options.memory_model == MemoryModel::Rc11;
        let stops = monitor.stops(replay);
        let Replay { guest, space, .. } = replay;
        cut.roots = Roots::at(guest, space);
        let code = guest.memory().regions(WINDOW).filter(|(_, region)| region.protection.executable());
        for start in code.map(|(range, _)| range.start).collect::<Vec<_>>() {
            known.places.hook_module(guest, space, start, true);
        }
        for pc in stops {
            known.places.probe(guest, pc).sampled = true;
            if monitor.schedules_at_stops() {
                let site = known.places.site(pc, Deed::Sample);
                known.places.share(guest, site);
            }
        }
        guest.machine.observe(Observe { atomics: true, accesses: true });
        guest.machine.take_log().0.count();
        guest.notices.clear();
        for thread in guest.process.threads().map(|(id, _)| id).collect::<Vec<_>>() {
            guest.cpu_mut(thread).forget_probe();
        }
        let checkpoint = guest.checkpoint();
        guest.machine.memory.expect_repeats();
        Stage { replay, cut, known, monitor, checkpoint, proving: Proving::default(), must_divide: false }
    }

    /// Runs one execution, and leaves the guest at its end.
    pub(super) fn run(
        &mut self,
        strategy: &mut dyn Strategy,
        goal: Option<(&Sighting, &[Choice])>,
    ) -> (Ending, Vec<Event>, RunReport) {
        self.replay.guest.rollback(&self.checkpoint);
        Run::new(self.replay, &self.cut, &mut self.known, self.monitor, goal).perform(strategy)
    }

    /// Searches within the limits, and leaves the guest at the cut. `Break` says that a finding or the
    /// monitor has ended the search.
    pub fn search(&mut self, limits: Limits, context: &mut AnalysisContext) -> ControlFlow<(), Coverage> {
        let strategy = self.monitor.create_strategy(self.cut.options.seed);
        let mut strategy =
            FollowUp::new(strategy.unwrap_or_else(|| self.cut.options.new_strategy(self.cut.hashes_states)));
        let (mut lapses, mut finished, mut flow) = (Lapses::default(), false, ControlFlow::Continue(()));
        let usual = self.cut.extent;
        self.cut.extent.horizon = usual.opening.unwrap_or(usual.horizon);
        search_of(context).distinct = 0;
        while flow.is_continue() && !self.must_divide {
            finished = !strategy.begin();
            if finished || limits.is_over() || limits.executions_left(context) == 0 {
                break;
            }
            flow = self.execute(&mut strategy, &mut lapses, limits, context);
            self.cut.extent = Extent { opening: None, is_divisible: false, ..usual };
            self.tell_progress(limits, context);
        }
        self.replay.guest.rollback(&self.checkpoint);
        search_of(context).states += strategy.states();
        let exact = !lapses.inexact && !self.proving.has_lost_any();
        context.stats.complete &= finished && exact && strategy.covered() != Covered::Samples;
        flow?;
        ControlFlow::Continue(match if exact { strategy.covered() } else { Covered::Samples } {
            Covered::Everything if lapses.weakly_bounded => {
                Coverage::WithinWeakLoads(self.cut.options.weak_bound)
            }
            Covered::Everything if lapses.bounded => Coverage::WithinLoopBounds,
            Covered::Everything => Coverage::Complete,
            Covered::Within(Bound::Preemptions(most)) => Coverage::WithinPreemptions(most),
            Covered::Within(Bound::Rounds(most)) => Coverage::WithinRounds(most),
            Covered::Within(Bound::Delays(most)) => Coverage::WithinWeakLoads(most),
            Covered::Pairs => Coverage::Pairs,
            Covered::Samples => Coverage::Partial,
        })
    }

    /// Runs the execution that the strategy has begun, proves what it shows, and learns from it.
    fn execute(
        &mut self,
        strategy: &mut FollowUp,
        lapses: &mut Lapses,
        limits: Limits,
        context: &mut AnalysisContext,
    ) -> ControlFlow<()> {
        self.monitor.begin();
        self.known.limits = Some(limits);
        let (ending, events, report) = self.run(strategy, None);
        self.known.limits = None;
        let execution = Execution {
            ending,
            replay: self.replay,
            events: &events,
            assumed_timeouts: &report.assumptions.timeout_threads,
        };
        let mut flow = self.monitor.end(&execution);
        let (ending, counts) = (execution.ending, !strategy.is_repeat());
        flow = if flow.is_break() { flow } else { self.monitor.settle(&mut self.replay.guest) };
        lapses.inexact |=
            ending == Ending::Abandoned || report.has_unchecked_bytes || report.late || report.outgrown;
        lapses.bounded |= report.bounded;
        lapses.weakly_bounded |= report.weakly_bounded;
        self.must_divide = report.outgrown && self.cut.extent.is_divisible;
        if counts {
            self.count(&ending, &report, context);
            search_of(context).distinct += u64::from(!strategy.is_on_detour());
        }

        let mut shared = std::mem::take(&mut self.known.history.lessons.shared);
        shared.retain(|site| !self.known.places.spot(*site).shared);
        let order = &self.known.history.order;
        strategy.end(order);
        let reveals = report.learnt || !shared.is_empty();
        // The other executions cannot follow an opening to its end.
        let choices = (reveals || self.cut.extent.opening.is_some())
            .then(|| order.steps.iter().map(Step::choice).collect());
        self.proving.earn(report.effort);
        if counts && self.prove_all(report.sightings, limits, context).is_break() {
            flow = ControlFlow::Break(());
        }
        self.known.history.lessons.shared.clear();
        if let Some(choices) = choices {
            shared.iter().for_each(|site| self.known.places.share(&mut self.replay.guest, *site));
            strategy.repair(choices, shared);
            *lapses = Lapses::default();
            search_of(context).distinct = 0;
            search_of(context).repairs += u64::from(reveals);
        }
        flow
    }

    fn count(&self, ending: &Ending, report: &RunReport, context: &mut AnalysisContext) {
        context.stats.executions += 1;
        context.stats.abandoned += u64::from(*ending == Ending::Abandoned);
        context.stats.accesses += report.accesses;
        let search = search_of(context);
        search.unanswered.extend(report.unanswered.iter().map(Call::to_string));
        search.steps += self.known.history.order.steps.len() as u64;
    }

    /// Tallies come at counts that do not depend on timing, so that the parent can add up what several
    /// workers had done at one count.
    fn tell_progress(&self, limits: Limits, context: &mut AnalysisContext) {
        let executions = context.stats.executions;
        if self.cut.options.share.is_some()
            && executions.is_multiple_of((executions / 16).next_power_of_two().min(512))
        {
            context.send(AnalysisEvent::Tally(context.stats.clone()));
        }
        let time = || limits.began.elapsed().div_duration_f64(self.cut.options.budget);
        let most = self.cut.options.max_executions.unwrap_or(u64::MAX);
        context.report_progress("searching schedules", || time().max(executions as f64 / most as f64));
    }
}

pub(super) fn search_of(context: &mut AnalysisContext) -> &mut Search {
    context.stats.search.get_or_insert_default()
}
