//! Runs the tasks of one process: replays to each branch point, runs its schedules, and rolls them back.

use std::time::{Duration, Instant};

use racewit_detector::Moment;
use racewit_format::StreamId;
use racewit_guest::Checkpoint;
use racewit_kernel::RecordedInputs;
use racewit_machine::Observe;
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::Library;
use racewit_replay::{Error, ProgressSink};

use super::queue::{Budget, TaskQueue};
use super::races::RaceTable;
use super::schedule::{
    self, Blocker, MIN_DETOUR_LENGTH, Schedule, ScheduleLimits, ScheduleResult, Strategy, TargetOutcome,
    Termination, Window,
};
use super::tasks::{InstanceId, Task, TaskPlanner};
use super::unordered;
use crate::context::AnalysisContext;
use crate::detect::RaceCandidate;
use crate::executor::RecordingSummary;
use crate::race::CandidateInstance;

/// The undo log is kept on the way to a branch point that is at most this many branches ahead.
const MAX_LOGGED_DISTANCE: u64 = 200_000;
/// The cost of saving and restoring a page, in branches.
const PAGE_COST: u64 = 256;
/// The instances of a process share this many branches for the detours of their mandatory schedules, under a second.
const TOTAL_DETOUR_LENGTH: u64 = 1 << 26;
/// The spin loops of a random walk or a sweep end early, since it postpones many times and gives no reasons.
const RANDOM_DETOUR_LENGTH: u64 = 1 << 12;
const MAX_RANDOM_WALKS: u64 = 192;
/// Covers the locks and unlocks of four critical sections.
const MAX_LATER_REVERSALS: u32 = 8;
/// A task first reads the recorded results of its time slices, up to the maximum, and of a few more for a detour. It
/// reads this many times more whenever a schedule needs more. Most end early, with the second thread blocked.
const MAX_INITIAL_LOOKAHEAD: u64 = 512;
const MAX_CONTINUED_LOOKAHEAD: u64 = 1 << 15;
const EXTRA_LOOKAHEAD: u64 = 32;
const LOOKAHEAD_FACTOR: u64 = 8;

pub struct Confirmer<'a> {
    library: &'a Library,
    stream: StreamId,
    summary: &'a RecordingSummary,
    planner: TaskPlanner<'a>,
    queue: TaskQueue,
    budget: Budget,
    pub races: RaceTable<'a>,
    detour_length: u64,
}

/// A checkpoint in the recording from which schedules start, and the recorded results that follow it.
struct BranchPoint {
    checkpoint: Checkpoint,
    inputs: RecordedInputs,
    /// The number of time slices that `inputs` covers.
    lookahead: u64,
}

fn read_inputs(replay: &Replay<'_>, lookahead: u64) -> RecordedInputs {
    RecordedInputs::new(replay.remaining(), replay.current, lookahead, &replay.world)
}

impl<'a> Confirmer<'a> {
    pub fn new(
        library: &'a Library,
        stream: StreamId,
        candidates: &'a [RaceCandidate],
        summary: &'a RecordingSummary,
        budget: Duration,
        context: &'a mut AnalysisContext,
    ) -> Self {
        let mut races = RaceTable::new(candidates, summary, context);
        let planner =
            TaskPlanner { instances: races.instances.iter().map(|lead| &lead.instance).collect(), summary };
        let mut tasks = planner.plan_tasks();
        tasks.extend(planner.plan_sweeps(races.select_sweep_targets()));
        tasks.iter().for_each(|task| races.add_pending_task(task));
        Confirmer {
            library,
            stream,
            summary,
            detour_length: (TOTAL_DETOUR_LENGTH / planner.instances.len().max(1) as u64)
                .max(MIN_DETOUR_LENGTH),
            planner,
            queue: TaskQueue::new(tasks, summary.branch_count),
            budget: Budget::new(budget, Instant::now()),
            races,
        }
    }

    pub fn get_remaining_budget(&self) -> Duration {
        self.budget.get_remaining(Instant::now())
    }

    /// Returns [`Error::Interrupted`] if the budget runs out.
    pub fn run_tasks(&mut self) -> Result<(), Error> {
        while let tasks @ [_, ..] = &self.queue.take_pass()[..] {
            let mut finished_count = 0;
            if let Err(error) = self.run_pass(tasks, &mut finished_count) {
                let unfinished = tasks[finished_count..].iter().chain(self.queue.get_tasks());
                unfinished.for_each(|task| self.races.add_skipped_task(task));
                return Err(error);
            }
        }
        for id in 0..self.races.instances.len() {
            if self.races.needs_recorded_witness(id) {
                self.check_budget()?;
                let classification =
                    unordered::show(self.library, self.stream, self.summary, self.races.instances[id])?;
                self.races.add_recorded_witness(id, classification);
            }
        }
        Ok(())
    }

    fn check_budget(&self) -> Result<(), Error> {
        if self.get_remaining_budget().is_zero() { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn run_pass(&mut self, tasks: &[Task], finished_count: &mut usize) -> Result<(), Error> {
        // The replay, and the number of seek points before the one at which it started.
        let mut current = None;
        for (index, task) in tasks.iter().enumerate() {
            *finished_count = index;
            let mut task = task.clone();
            task.targets.retain(|id| self.races.is_open(*id));
            if task.targets.is_empty() {
                continue;
            }
            self.check_budget()?;
            if task.strategy == Strategy::Postpone
                && let own = self.planner.plan_postponement(task.targets.clone())
                && own.branch_point != task.branch_point
            {
                // The instance at the branch point is closed, and the others begin before it.
                self.queue.push_task(Task { depth: task.depth, ..own });
                continue;
            }
            let start = Instant::now();
            let replay = self.seek(&mut current, task.branch_point)?;
            self.budget.exclude_interval(start, Instant::now());
            self.races.context.report_progress("trying schedules", || index as f64 / tasks.len() as f64);
            self.run_task(replay, task)?;
        }
        Ok(())
    }

    fn seek<'r>(
        &self,
        current: &'r mut Option<(Replay<'a>, usize)>,
        moment: Moment,
    ) -> Result<&'r mut Replay<'a>, Error> {
        let seek_points = self.summary.get_seek_points_before(moment);
        // A process holds one machine at a time.
        current.take_if(|(_, seek_point_count)| *seek_point_count != seek_points.len());
        let (replay, _) = match current {
            Some(current) => current,
            None => {
                let mut replay = Replay::start(self.library, self.stream, seek_points.last())?;
                replay.guest.machine.observe(Observe { atomics: true, accesses: false });
                current.insert((replay, seek_points.len()))
            }
        };
        if moment.time > replay.now().time + MAX_LOGGED_DISTANCE {
            replay.guest.machine.memory.commit();
        }
        replay.guest.machine.pass_atomics(true);
        replay.seek(moment)?;
        Ok(replay)
    }

    fn run_task(&mut self, replay: &mut Replay<'_>, task: Task) -> Result<(), Error> {
        let last_slice =
            task.targets.iter().map(|id| self.planner.instances[*id].seen.turn).max().unwrap_or(0);
        let lookahead =
            last_slice.saturating_sub(replay.now().turn).min(MAX_INITIAL_LOOKAHEAD) + EXTRA_LOOKAHEAD;
        let inputs = read_inputs(replay, lookahead);
        let mut branch = BranchPoint { checkpoint: replay.guest.checkpoint(), inputs, lookahead };
        if let Strategy::Random { .. } = task.strategy {
            return self.run_search(replay, &mut branch, task);
        }
        if task.strategy == Strategy::Sweep {
            return self.run_schedule(replay, &mut branch, &task, task.search_cost).map(drop);
        }
        let (pass_limit, task_limit) = (self.queue.get_cost_limit(&task), self.planner.get_max_cost(&task));
        let mut result = self.run_schedule(replay, &mut branch, &task, pass_limit.min(task_limit))?;
        if task_limit <= pass_limit {
            result.outcomes.iter_mut().for_each(TargetOutcome::accept_cost_limit);
        }
        let is_race = |(id, outcome): (&InstanceId, &TargetOutcome)| {
            (matches!(outcome, TargetOutcome::Settled) && self.races.has_witness(*id)).then_some(*id)
        };
        let raced = task.targets.iter().zip(&result.outcomes).rev().find_map(is_race);
        self.apply_outcomes(replay, &task, result.outcomes);
        let open = (0..self.races.instances.len()).filter(|id| self.races.is_open(*id));
        if let Some(raced) = raced
            && let Some(chain) = self.planner.plan_chain(raced, task.branch_point, open)
        {
            // The chain first repeats what this schedule did.
            self.run_schedule(replay, &mut branch, &chain, pass_limit.max(2 * result.cost))?;
        }
        if task.search_cost > result.cost {
            self.run_later_reversals(replay, &mut branch, task)?;
        }
        Ok(())
    }

    /// Repeats the reversal `task` with the first thread delayed at each of its last synchronisation operations.
    fn run_later_reversals(
        &mut self,
        replay: &mut Replay<'_>,
        branch: &mut BranchPoint,
        mut task: Task,
    ) -> Result<(), Error> {
        // The first schedule only counts those operations.
        let (mut prefix_stop_count, mut remaining_cost) = (u32::MAX, task.search_cost);
        for _ in 0..=MAX_LATER_REVERSALS {
            task.strategy = Strategy::Reverse { prefix_stop_count };
            task.targets.retain(|id| self.races.is_open(*id));
            if task.targets.is_empty() || remaining_cost == 0 || prefix_stop_count == 0 {
                break;
            }
            let result = self.run_schedule(replay, branch, &task, remaining_cost)?;
            remaining_cost = remaining_cost.saturating_sub(result.cost);
            prefix_stop_count = result.prefix_stop_count.min(prefix_stop_count - 1);
        }
        Ok(())
    }

    fn run_search(
        &mut self,
        replay: &mut Replay<'_>,
        branch: &mut BranchPoint,
        mut task: Task,
    ) -> Result<(), Error> {
        let targets: Vec<&CandidateInstance> =
            task.targets.iter().map(|id| self.races.instances[*id]).collect();
        let mut remaining_cost = task.search_cost;
        for seed in 0..MAX_RANDOM_WALKS {
            task.strategy = Strategy::Random { seed };
            task.targets.retain(|id| self.races.is_open(*id));
            if task.targets.is_empty() || remaining_cost == 0 {
                break;
            }
            let result =
                self.run_schedule(replay, branch, &task, remaining_cost.min(task.search_cost / 4))?;
            remaining_cost = remaining_cost.saturating_sub(result.cost);
        }
        schedule::remove_probes(&mut replay.guest, &targets);
        Ok(())
    }

    /// Runs a schedule of `task`, with as much look-ahead as it needs, and reports its races.
    fn run_schedule(
        &mut self,
        replay: &mut Replay<'_>,
        branch: &mut BranchPoint,
        task: &Task,
        max_cost: u64,
    ) -> Result<ScheduleResult, Error> {
        let targets: Vec<&CandidateInstance> =
            task.targets.iter().map(|id| self.races.instances[*id]).collect();
        let last_slice = targets.iter().map(|target| target.instance.seen.turn).max().unwrap_or(0);
        let last_slice =
            if task.strategy == Strategy::Sweep { self.summary.get_last_slice_index() } else { last_slice };
        let is_random = matches!(task.strategy, Strategy::Random { .. });
        let detour_length = match task.is_mandatory {
            true => self.detour_length,
            false if is_random || task.strategy == Strategy::Sweep => RANDOM_DETOUR_LENGTH,
            false => MIN_DETOUR_LENGTH,
        };
        let window =
            Window { slices: replay.now().turn..last_slice.max(replay.now().turn) + 1, detour_length };
        if matches!(task.strategy, Strategy::Chain | Strategy::Sweep) {
            branch.lookahead += (window.slices.end - window.slices.start).min(MAX_CONTINUED_LOOKAHEAD);
            branch.inputs = read_inputs(replay, branch.lookahead);
        }
        loop {
            let limits =
                ScheduleLimits { window: window.clone(), max_cost, deadline: self.budget.get_deadline() };
            let schedule = Schedule::new(replay, &branch.inputs, self.summary, &targets, limits.clone());
            let mut result = schedule.run(replay, task.strategy, &mut |replay, target, race| {
                let start = Instant::now();
                self.races.add_race(replay, task.targets[target], race, branch.lookahead);
                self.budget.exclude_interval(start, Instant::now());
                (0..targets.len()).filter(|target| !self.races.is_open(task.targets[*target])).collect()
            });
            result.cost += PAGE_COST * replay.guest.memory().pages_to_restore();
            replay.guest.rollback(&branch.checkpoint);
            self.races.context.stats.executions += 1;
            // A random walk keeps its probes for the next, which saves translating their code again.
            let has_new_race = self.races.has_unreported_race();
            if !is_random || has_new_race {
                schedule::remove_probes(&mut replay.guest, &targets);
            }
            if has_new_race {
                let start = Instant::now();
                self.races.report_races(
                    replay,
                    (&branch.checkpoint, &branch.inputs, branch.lookahead),
                    task.strategy,
                    limits,
                );
                self.budget.exclude_interval(start, Instant::now());
            }
            let has_ended_by = |termination: Termination| {
                result
                    .outcomes
                    .iter()
                    .any(|outcome| matches!(outcome, TargetOutcome::Unfinished(own) if *own == termination))
            };
            if has_ended_by(Termination::Deadline) {
                return Err(Error::Interrupted);
            }
            if !has_ended_by(Termination::Lookahead) || branch.lookahead > self.summary.get_slice_count() {
                return Ok(result);
            }
            branch.lookahead *= LOOKAHEAD_FACTOR;
            branch.inputs = read_inputs(replay, branch.lookahead);
        }
    }

    /// Stores what a schedule of `task` has shown, and queues the tasks that follow from it.
    fn apply_outcomes(&mut self, replay: &Replay<'_>, task: &Task, outcomes: Vec<TargetOutcome>) {
        let (mut cut_off, mut next_tasks, mut is_abandoned) = (Vec::new(), Vec::new(), false);
        for (&id, outcome) in task.targets.iter().zip(outcomes) {
            let needs_reversals =
                task.strategy == Strategy::Postpone && self.planner.instances[id].ordered_by.is_none();
            if let TargetOutcome::Blocked(Blocker { second_count: Some(count), .. }) = outcome {
                next_tasks.extend(self.planner.plan_interleaving(id, task.branch_point, count));
            }
            match outcome {
                _ if !self.races.is_open(id) => continue,
                TargetOutcome::Unfinished(Termination::CostLimit) => {
                    cut_off.push(id);
                    continue;
                }
                _ if !task.is_mandatory => continue,
                TargetOutcome::Blocked(blocker) => self.races.add_blocker(&replay.space, id, &blocker),
                TargetOutcome::NeedsOwnSchedule if task.strategy == Strategy::Postpone => {
                    next_tasks.push(self.planner.plan_postponement(vec![id]))
                }
                TargetOutcome::NeedsOwnSchedule => {
                    next_tasks.push(Task { targets: vec![id], ..task.clone() })
                }
                TargetOutcome::Unfinished(Termination::Abandoned(cause)) => {
                    self.races.add_failure(id, cause);
                    is_abandoned = true;
                }
                TargetOutcome::Settled | TargetOutcome::Unfinished(_) => {
                    self.races.add_failure(id, "it needs more recorded input than fits in memory".into());
                    is_abandoned = true;
                }
            }
            self.races.instance_states[id].pending_task_count -= 1;
            if needs_reversals {
                next_tasks.extend(self.planner.plan_reversals(&[id]));
            }
        }
        self.races.context.stats.abandoned += u64::from(is_abandoned);
        for next_task in next_tasks {
            self.races.add_pending_task(&next_task);
            self.queue.push_task(next_task);
        }
        if !cut_off.is_empty() {
            self.queue.deepen_task(Task { targets: cut_off, ..task.clone() });
        }
    }
}
