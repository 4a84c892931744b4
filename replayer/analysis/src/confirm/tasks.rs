//! Plans the schedules that test the instances of candidates.
//!
//! Every instance has mandatory tasks, without which it is never `ordered`: a postponement and, if the first thread
//! holds locks, a reversal from before it took them. Instances whose first accesses lie between the same two
//! synchronisation operations of one thread share their tasks, since whatever the second thread waits for comes
//! after all of them. The other tasks start earlier, and look for races that need a change before the first access.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use racewit_detector::{Instance, Moment};
use racewit_format::ThreadId;

use super::schedule::{MIN_DETOUR_LENGTH, Strategy};
use crate::executor::RecordingSummary;

/// An early reversal delays the first thread this many branches before its last synchronisation. That covers a few
/// lock operations, and the acquisition of a lock that the detector does not know.
const REVERSAL_DISTANCE: u64 = 256;
/// The ratio of the distances of one instance's reversals.
const REVERSAL_DISTANCE_FACTOR: u64 = 16;
/// A reversal runs each thread about once, and the first thread once more for each access that the second reaches.
const OPTIONAL_COST_FACTOR: u64 = 3;
/// The branches within a call that takes a contended lock.
const MAX_LOCK_CALL_LENGTH: u64 = 16;
/// Random walks start at multiples of this many branches, and test the instances that begin within two of them.
const SEARCH_WINDOW_LENGTH: u64 = 1 << 18;
/// The cost of all random walks of a process, and also of all its later reversals, in branches: about 0.1 s.
const SEARCH_COST: u64 = 1 << 23;
/// The most windows that share that cost, so that each gets a few walks.
const MAX_SEARCH_WINDOWS: usize = 16;
/// The cost of all sweeps of a process, in branches. It covers about 100,000 accesses.
const SWEEP_COST: u64 = 1 << 24;
const MAX_SWEEPS: usize = 4;
/// An instance joins a chain if its accesses are this many branches apart, which costs more than its probes do.
const MIN_CHAIN_DISTANCE: u64 = 1 << 16;
const MAX_CHAIN_LENGTH: usize = 1024;

/// The index of an instance among those of all candidates.
pub type InstanceId = usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub strategy: Strategy,
    pub branch_point: Moment,
    /// Sorted by their first access.
    pub targets: Vec<InstanceId>,
    pub is_mandatory: bool,
    /// What the sweep, the random walks or the later reversals of the task may cost, in branches.
    pub search_cost: u64,
    /// How often the task has been cut off by the cost limit of its pass.
    pub depth: u32,
}

impl Task {
    fn new(strategy: Strategy, branch_point: Moment, targets: Vec<InstanceId>, is_mandatory: bool) -> Task {
        Task { strategy, branch_point, targets, is_mandatory, search_cost: 0, depth: 0 }
    }
}

pub struct TaskPlanner<'a> {
    pub instances: Vec<&'a Instance>,
    pub summary: &'a RecordingSummary,
}

impl TaskPlanner<'_> {
    /// Returns the tasks for all instances. Reversals of unordered ones follow only if their postponement fails.
    pub fn plan_tasks(&self) -> Vec<Task> {
        let mut tasks = Vec::new();
        for group in self.group_instances() {
            if self.instances[group[0]].ordered_by.is_some() {
                tasks.extend(self.plan_reversals(&group));
            }
            tasks.push(self.plan_postponement(group));
        }
        let is_early_reversal = |task: &&mut Task| !task.is_mandatory;
        let reversal_count = tasks.iter_mut().filter(is_early_reversal).count() as u64;
        tasks
            .iter_mut()
            .filter(is_early_reversal)
            .for_each(|task| task.search_cost = SEARCH_COST / reversal_count);
        tasks.extend(self.plan_distant_reversals());
        tasks.extend(self.plan_searches());
        tasks
    }

    /// Divides the instances into those that can share a postponement. An unordered instance is likely to be a race,
    /// which needs a schedule that stops at its own first access, so it shares with none.
    fn group_instances(&self) -> Vec<Vec<InstanceId>> {
        let get_segment =
            |id: InstanceId| (self.instances[id].first.thread, self.instances[id].first.stretch);
        let mut ids: Vec<InstanceId> = (0..self.instances.len()).collect();
        ids.sort_by_key(|id| (get_segment(*id), self.instances[*id].first.after));
        let unordered = ids.extract_if(.., |id| self.instances[*id].ordered_by.is_none());
        let mut groups: Vec<Vec<InstanceId>> = unordered.map(|id| vec![id]).collect();
        // The segment of the last group, and the earliest of its second accesses.
        let mut open_group = None;
        for id in ids {
            let Instance { first, second, .. } = self.instances[id];
            match (&mut open_group, groups.last_mut()) {
                // The branch point is at the last first access, and must precede every second access.
                (Some((segment, end)), Some(group)) if *segment == get_segment(id) && first.after < *end => {
                    *end = second.after.min(*end);
                    group.push(id);
                }
                _ => {
                    open_group = Some((get_segment(id), second.after));
                    groups.push(vec![id]);
                }
            }
        }
        groups
    }

    /// Returns the most that a schedule of `task` may cost. A mandatory one has no such bound. Any other gets a
    /// multiple of what the recording took from its branch point to its last access.
    pub fn get_max_cost(&self, task: &Task) -> u64 {
        let end_time = task.targets.iter().map(|id| self.instances[*id].seen.time).max().unwrap_or(0);
        let length = end_time.saturating_sub(task.branch_point.time) + MIN_DETOUR_LENGTH;
        if task.is_mandatory { u64::MAX } else { OPTIONAL_COST_FACTOR * length }
    }

    pub fn plan_postponement(&self, targets: Vec<InstanceId>) -> Task {
        let last = self.instances[targets[targets.len() - 1]];
        Task::new(Strategy::Postpone, last.first.after, targets, true)
    }

    pub fn plan_reversals(&self, targets: &[InstanceId]) -> Vec<Task> {
        let instance = self.instances[targets[0]];
        let (lock_start, early_start) = (instance.first.locked_since, self.find_early_start(instance));
        let plan = |start, is_mandatory| {
            Task::new(Strategy::Reverse { prefix_stop_count: 0 }, start, targets.to_vec(), is_mandatory)
        };
        lock_start.map(|start| plan(start, true)).into_iter().chain([plan(early_start, false)]).collect()
    }

    /// Returns reversals that delay the first thread ever further before its access, for a lock that the detector
    /// does not know or a flag that was set long before. The cheapest are taken, up to about one replay.
    fn plan_distant_reversals(&self) -> Vec<Task> {
        let mut targets_by_start: BTreeMap<(Moment, ThreadId), Vec<InstanceId>> = BTreeMap::new();
        for (id, instance) in
            self.instances.iter().enumerate().filter(|(_, instance)| instance.ordered_by.is_some())
        {
            let (thread, count) = (instance.first.thread, instance.first.after.position.count);
            let mut previous_start = self.find_early_start(instance);
            let distances = std::iter::successors(Some(REVERSAL_DISTANCE), |distance| {
                (*distance <= count).then(|| distance * REVERSAL_DISTANCE_FACTOR)
            });
            for distance in distances.skip(1) {
                // Instances that are close to each other get the same start.
                let start =
                    self.summary.find_thread_moment(thread, (count / distance).saturating_sub(1) * distance);
                if start < previous_start {
                    targets_by_start.entry((start, thread)).or_default().push(id);
                    previous_start = start;
                }
            }
        }
        let plan = |((start, _), mut targets): ((Moment, ThreadId), Vec<InstanceId>)| {
            targets.sort_by_key(|id| self.instances[*id].first.after);
            let end_time = targets.iter().map(|id| self.instances[*id].seen.time).max().unwrap_or(start.time);
            let cost = end_time - start.time + MIN_DETOUR_LENGTH;
            (cost, Task::new(Strategy::Reverse { prefix_stop_count: 0 }, start, targets, false))
        };
        let mut tasks: Vec<(u64, Task)> = targets_by_start.into_iter().map(plan).collect();
        tasks.sort_by_key(|(cost, _)| *cost);
        // The last task may exceed the cost, so that a short program's reversal from its start is among them.
        let mut total_cost = 0;
        let is_affordable = |(cost, _): &(u64, Task)| {
            total_cost += cost;
            total_cost - cost < 2 * SEARCH_COST + self.summary.branch_count
        };
        tasks.into_iter().take_while(is_affordable).map(|(_, task)| task).collect()
    }

    /// Returns the task for an instance whose first thread could not get to its access in a reversal from
    /// `branch_point`, while the second was at its own with `second_count` branches, if the second holds locks there.
    pub fn plan_interleaving(&self, id: InstanceId, branch_point: Moment, second_count: u64) -> Option<Task> {
        let Instance { second, seen, .. } = self.instances[id];
        let section_length = seen.position.count.saturating_sub(second.locked_since?.position.count);
        let start_count = second_count.saturating_sub(section_length + MAX_LOCK_CALL_LENGTH);
        Some(Task::new(Strategy::Interleave { start_count }, branch_point, vec![id], false))
    }

    fn find_early_start(&self, Instance { first, .. }: &Instance) -> Moment {
        let count =
            first.locked_since.unwrap_or(first.after).position.count.saturating_sub(REVERSAL_DISTANCE);
        self.summary.find_thread_moment(first.thread, count).min(first.after)
    }

    /// Returns the task that continues from a race of `raced`, which was found from `branch_point`, to the later
    /// instances among `open` that have the same threads and are costly to reach one at a time.
    pub fn plan_chain(
        &self,
        raced: InstanceId,
        branch_point: Moment,
        open: impl Iterator<Item = InstanceId>,
    ) -> Option<Task> {
        let get_threads = |instance: &Instance| (instance.first.thread, instance.second.thread);
        let raced = Some(self.instances[raced]).filter(|raced| raced.distance() >= MIN_CHAIN_DISTANCE)?;
        let follows = |id: &InstanceId| {
            let instance = self.instances[*id];
            get_threads(instance) == get_threads(raced)
                && instance.distance() >= MIN_CHAIN_DISTANCE
                && (branch_point..raced.second.after).contains(&instance.first.after)
        };
        let mut targets: Vec<InstanceId> = open.filter(follows).collect();
        targets.sort_by_key(|id| (self.instances[*id].first.after, self.instances[*id].seen));
        targets.truncate(MAX_CHAIN_LENGTH);
        (targets.len() > 1).then(|| Task::new(Strategy::Chain, branch_point, targets, false))
    }

    /// Returns a sweep for each of the threads that make the most first accesses. `candidates` has one instance for
    /// each first thread and pair of sites that a sweep can test.
    pub fn plan_sweeps(&self, candidates: impl Iterator<Item = InstanceId>) -> Vec<Task> {
        let mut targets_by_thread: BTreeMap<ThreadId, Vec<InstanceId>> = BTreeMap::new();
        candidates
            .for_each(|id| targets_by_thread.entry(self.instances[id].first.thread).or_default().push(id));
        let mut groups = Vec::from_iter(targets_by_thread);
        groups.sort_by_key(|(_, targets)| Reverse(targets.len()));
        groups.truncate(MAX_SWEEPS);
        let search_cost = SWEEP_COST / groups.len().max(1) as u64;
        let plan = |(thread, targets): (ThreadId, Vec<InstanceId>)| {
            let first_count = targets.iter().map(|id| self.instances[*id].first.after.position.count).min();
            let start = self
                .summary
                .find_thread_moment(thread, first_count.unwrap_or(0).saturating_sub(SEARCH_WINDOW_LENGTH));
            Task { search_cost, ..Task::new(Strategy::Sweep, start, targets, false) }
        };
        groups.into_iter().map(plan).collect()
    }

    fn plan_searches(&self) -> Vec<Task> {
        let start_time = self.summary.first_spawn.unwrap_or_default().time;
        let mut windows: BTreeMap<u64, Vec<InstanceId>> = BTreeMap::new();
        for (id, instance) in self.instances.iter().enumerate() {
            if instance.distance() <= 4 * SEARCH_WINDOW_LENGTH {
                let index = instance.first.after.time.saturating_sub(start_time) / SEARCH_WINDOW_LENGTH;
                windows.entry(index.saturating_sub(1)).or_default().push(id);
            }
        }
        let search_cost = SEARCH_COST / windows.len().clamp(1, MAX_SEARCH_WINDOWS) as u64;
        let plan = |(index, targets): (u64, _)| {
            let branch_point = self.summary.find_moment(start_time + index * SEARCH_WINDOW_LENGTH);
            Task { search_cost, ..Task::new(Strategy::Random { seed: 0 }, branch_point, targets, false) }
        };
        windows.into_iter().take(MAX_SEARCH_WINDOWS).map(plan).collect()
    }
}

#[cfg(test)]
mod tests {
    use racewit_detector::Link;
    use racewit_format::{Addr, Position};

    use super::*;

    const WRITER: ThreadId = ThreadId(1);

    /// A moment of the only time slice.
    fn make_moment(time: u64) -> Moment {
        Moment { turn: 0, position: Position { count: time, pc: Addr::NULL }, time }
    }

    fn make_instance(segment: u64, first_time: u64, second_time: u64, is_ordered: bool) -> Instance {
        let mut instance = Instance::between([WRITER, ThreadId(2)], Addr(8)..Addr(16), None);
        (instance.first.after, instance.first.stretch) = (make_moment(first_time), segment);
        (instance.second.after, instance.seen) = (make_moment(second_time), make_moment(second_time + 1));
        instance.ordered_by = is_ordered.then_some(Link::Lock(Addr(64)));
        instance
    }

    fn with_planner<T>(instances: &[Instance], test: impl FnOnce(TaskPlanner<'_>) -> T) -> T {
        let mut summary = RecordingSummary::default();
        summary.begin_slice(WRITER, make_moment(0));
        summary.begin_slice(ThreadId(2), make_moment(1 << 40));
        test(TaskPlanner { instances: instances.iter().collect(), summary: &summary })
    }

    fn get_targets(tasks: &[Task], strategy: Strategy) -> Vec<Vec<InstanceId>> {
        let mandatory = tasks.iter().filter(|task| task.is_mandatory && task.strategy == strategy);
        mandatory.map(|task| task.targets.clone()).collect()
    }

    #[test]
    fn instances_of_one_segment_share_a_postponement_at_the_last() {
        let instances = [(1, 20, 900), (1, 10, 800), (2, 30, 900)]
            .map(|(segment, first, second)| make_instance(segment, first, second, true));
        let tasks = with_planner(&instances, |planner| planner.plan_tasks());
        assert_eq!(get_targets(&tasks, Strategy::Postpone), [vec![1, 0], vec![2]]);
        assert!(
            tasks
                .iter()
                .any(|task| task.is_mandatory && task.targets == [1, 0] && task.branch_point.time == 20)
        );
    }

    #[test]
    fn instance_whose_second_access_precedes_the_branch_point_is_not_shared() {
        let instances = [make_instance(1, 10, 15, true), make_instance(1, 20, 900, true)];
        let tasks = with_planner(&instances, |planner| planner.plan_tasks());
        assert_eq!(get_targets(&tasks, Strategy::Postpone), [vec![0], vec![1]]);
    }

    #[test]
    fn every_instance_has_one_postponement_and_a_reversal_if_it_holds_a_lock() {
        let mut generator = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut make_random = |_| {
                let (segment, length) = (generator.u64(1..6), 1 << generator.u32(4..30));
                let first_time = segment * 1000 + generator.u64(..1000);
                let mut instance = make_instance(
                    segment,
                    first_time,
                    first_time + generator.u64(1..length),
                    generator.bool(),
                );
                instance.first.locked_since = (segment % 2 == 0).then(|| make_moment(segment * 1000));
                instance
            };
            let instances: Vec<Instance> = (0..40).map(&mut make_random).collect();
            let tasks = with_planner(&instances, |planner| planner.plan_tasks());
            for (id, instance) in instances.iter().enumerate() {
                let count_tasks = |strategy| {
                    get_targets(&tasks, strategy).iter().filter(|targets| targets.contains(&id)).count()
                };
                let needs_reversal = instance.ordered_by.is_some() && instance.first.locked_since.is_some();
                assert_eq!(
                    (
                        count_tasks(Strategy::Postpone),
                        count_tasks(Strategy::Reverse { prefix_stop_count: 0 })
                    ),
                    (1, needs_reversal.into())
                );
            }
        }
    }

    #[test]
    fn chain_has_the_later_distant_instances_in_order() {
        let instances = [(10, 1 << 20), (30, 3 << 20), (20, 2 << 20), (5, 1 << 20), (40, 50)]
            .map(|(first, second)| make_instance(first, first, second, true));
        let chain = with_planner(&instances, |planner| planner.plan_chain(0, make_moment(10), 1..5));
        assert_eq!(chain.map(|task| task.targets), Some(vec![2, 1]));
    }
}
