//! Orders the tasks of one process by cost, with iterative deepening, and accounts for the time that they take.
//!
//! A replay only goes forward, so the queue is emptied in *passes*, each sorted by branch point. A schedule that
//! exceeds the cost limit of its pass returns to the queue with a higher one. So cheap tasks finish first, and no
//! task is given up while the budget lasts.

use std::time::{Duration, Instant};

use super::schedule::Strategy;
use super::tasks::Task;

/// The cost limit of the first pass, in branches, unless the recording is long: some tens of milliseconds.
const MIN_COST_LIMIT: u64 = 1 << 25;
/// The ratio of the cost limits of consecutive depths, and of the recording's length to the first. A schedule that is
/// cut off therefore wastes at most this fraction of its next run, and three depths cover any recording.
const DEEPENING_FACTOR: u64 = 16;
/// Up to this many branches, a replay takes so little time that each strategy gets a pass of its own. The simplest
/// strategy then finds a race first, and its witness departs least from the recording.
const MAX_SHORT_RECORDING_LENGTH: u64 = 1 << 24;

pub struct TaskQueue {
    tasks: Vec<Task>,
    recording_length: u64,
}

impl TaskQueue {
    /// `recording_length` is in branches.
    pub fn new(tasks: Vec<Task>, recording_length: u64) -> TaskQueue {
        TaskQueue { tasks, recording_length }
    }

    pub fn get_tasks(&self) -> &[Task] {
        &self.tasks
    }

    pub fn push_task(&mut self, task: Task) {
        self.tasks.push(task);
    }

    /// Queues a `task` that its cost limit has cut off.
    pub fn deepen_task(&mut self, task: Task) {
        self.tasks.push(Task { depth: task.depth + 1, ..task });
    }

    /// Returns the most that one schedule of `task` may cost, in branches.
    pub fn get_cost_limit(&self, task: &Task) -> u64 {
        let first_limit = MIN_COST_LIMIT.max(self.recording_length / DEEPENING_FACTOR);
        first_limit.saturating_mul(DEEPENING_FACTOR.saturating_pow(task.depth))
    }

    /// Removes the tasks of the next pass, in order of their branch points. It is empty only if the queue is.
    pub fn take_pass(&mut self) -> Vec<Task> {
        let get_rank = |task: &Task| match task.strategy {
            Strategy::Postpone => 0,
            Strategy::Reverse { .. } | Strategy::Interleave { .. } | Strategy::Chain => {
                1 + u32::from(!task.is_mandatory)
            }
            Strategy::Random { .. } | Strategy::Sweep => 3,
        };
        let is_short = self.recording_length <= MAX_SHORT_RECORDING_LENGTH;
        let get_pass = |task: &Task| (task.depth, if is_short { get_rank(task) } else { 0 });
        let next_pass = self.tasks.iter().map(get_pass).min();
        let mut tasks: Vec<Task> =
            self.tasks.extract_if(.., |task| Some(get_pass(task)) == next_pass).collect();
        tasks.sort_by_key(|task| (task.branch_point.turn, task.branch_point.position.count, get_rank(task)));
        tasks
    }
}

/// The time that schedules may take. Reading the trace and examining a race's effects are not charged.
pub struct Budget {
    deadline: Instant,
}

impl Budget {
    pub fn new(duration: Duration, now: Instant) -> Budget {
        // Adding a duration of centuries would overflow.
        Budget { deadline: now + duration.min(Duration::from_secs(u32::MAX.into())) }
    }

    pub fn get_deadline(&self) -> Instant {
        self.deadline
    }

    pub fn get_remaining(&self, now: Instant) -> Duration {
        self.deadline.saturating_duration_since(now)
    }

    /// Refunds the time from `start` to `end`.
    pub fn exclude_interval(&mut self, start: Instant, end: Instant) {
        self.deadline += end - start;
    }
}

#[cfg(test)]
mod tests {
    use racewit_detector::Moment;

    use super::*;

    fn make_task(strategy: Strategy, turn: u64) -> Task {
        let branch_point = Moment { turn, ..Moment::default() };
        Task {
            strategy,
            branch_point,
            targets: vec![turn as usize],
            is_mandatory: true,
            search_cost: 0,
            depth: 0,
        }
    }

    fn take_turns(queue: &mut TaskQueue) -> Vec<u64> {
        queue.take_pass().iter().map(|task| task.branch_point.turn).collect()
    }

    fn make_mixed_tasks() -> Vec<Task> {
        vec![
            make_task(Strategy::Postpone, 9),
            make_task(Strategy::Reverse { prefix_stop_count: 0 }, 2),
            make_task(Strategy::Postpone, 4),
        ]
    }

    #[test]
    fn short_recording_has_a_pass_for_each_strategy() {
        let mut queue = TaskQueue::new(make_mixed_tasks(), 1000);
        assert_eq!([(); 3].map(|()| take_turns(&mut queue)), [vec![4, 9], vec![2], vec![]]);
    }

    #[test]
    fn long_recording_is_replayed_once_for_all_strategies() {
        let mut queue = TaskQueue::new(make_mixed_tasks(), 1 << 30);
        assert_eq!([(); 2].map(|()| take_turns(&mut queue)), [vec![2, 4, 9], vec![]]);
    }

    #[test]
    fn task_that_is_cut_off_waits_for_cheaper_ones_and_is_never_dropped() {
        let mut queue = TaskQueue::new(vec![make_task(Strategy::Postpone, 1)], 1 << 30);
        let mut limits = Vec::new();
        while let [task] = &queue.take_pass()[..] {
            limits.push(queue.get_cost_limit(task));
            if queue.get_cost_limit(task) < 3 << 30 {
                queue.deepen_task(task.clone());
                queue.push_task(make_task(Strategy::Reverse { prefix_stop_count: 0 }, 7));
                assert_eq!(take_turns(&mut queue), [7]);
            }
        }
        assert_eq!(limits, [1 << 26, 1 << 30, 1 << 34]);
    }

    #[test]
    fn budget_is_charged_only_for_time_that_is_not_excluded() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut budget = Budget::new(10 * second, start);
        budget.exclude_interval(start + 2 * second, start + 30 * second);
        assert_eq!(budget.get_remaining(start + 33 * second), 5 * second);
        assert_eq!(budget.get_remaining(start + 60 * second), Duration::ZERO);
        assert!(!Budget::new(Duration::MAX, start).get_remaining(start).is_zero());
    }
}
