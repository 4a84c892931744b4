//! When a search ends, unless it does so by itself.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use racewit_machine::host::signals;

use super::Options;
use crate::context::AnalysisContext;

#[derive(Clone, Copy)]
pub struct Limits {
    pub began: Instant,
    pub deadline: Instant,
    /// That of the whole search, of which this may be a part.
    last_deadline: Instant,
    /// For the context's count.
    executions: u64,
}

impl Limits {
    /// They start now.
    pub fn of(options: &Options) -> Limits {
        let began = Instant::now();
        let (deadline, executions) = (began + options.budget, options.max_executions.unwrap_or(u64::MAX));
        Limits { began, deadline, last_deadline: deadline, executions }
    }

    /// Whether time is up, or the user has had enough.
    pub fn is_over(&self) -> bool {
        Instant::now() >= self.deadline || signals::PENDING.load(Relaxed)
    }

    /// The same for the whole search.
    pub fn is_all_over(&self) -> bool {
        Limits { deadline: self.last_deadline, ..*self }.is_over()
    }

    pub fn executions_left(&self, context: &AnalysisContext) -> u64 {
        self.executions.saturating_sub(context.stats.executions)
    }

    /// This much time does not count.
    pub fn postpone(&mut self, by: Duration) {
        self.deadline += by;
        self.last_deadline += by;
    }

    /// The first of `count` equal parts of what is left.
    pub fn part(self, count: u64, context: &AnalysisContext) -> Limits {
        let now = Instant::now();
        Limits {
            deadline: now + self.deadline.saturating_duration_since(now) / count as u32,
            executions: context.stats.executions + self.executions_left(context).div_ceil(count),
            ..self
        }
    }
}
