//! Handles a stall: a state in which every thread is in a futex wait that has no timeout.
//!
//! A stall is either a deadlock or an idle process that waits for a signal, and the futex words do not
//! tell them apart. The recorder therefore ends a stalled process only if no signal handler can run, and a
//! replay of its trace shows a cycle of lock waits and joins. The replay knows the holder of every lock,
//! also of Rust's locks and of read locks, which store none.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use racewit_format::{Outcome, StreamId};
use racewit_machine::host;

use crate::session::Session;
use crate::signals::has_outside_handler;

/// A process that is signalled this soon after it stalls needs no replay.
const REPLAY_DELAY: Duration = Duration::from_millis(100);
/// A shorter stall is an ordinary wait for a signal, and is not reported.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
const REPLAY_THREAD_STACK_SIZE: usize = 1 << 20;

/// The waits before each attempt to replay. A forked child's replay fails until its ancestors have written
/// their events, which each does four times a second.
const REPLAY_RETRY_DELAYS: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(300), Duration::from_secs(1), Duration::from_secs(4)];

/// Returns whether the stream, as far as the trace file holds it, ends in a cycle of lock waits and joins,
/// or `None` if it cannot be replayed.
pub type WaitCycleCheck = fn(File, StreamId) -> Option<bool>;

#[derive(Default)]
pub struct StallMonitor {
    stall: Option<Stall>,
    has_printed_notice: bool,
}

struct Stall {
    start_time: Instant,
    cycle_check: CycleCheck,
}

enum CycleCheck {
    NotStarted,
    Running(Receiver<bool>),
    /// There is no cycle, or a signal handler can end the stall.
    Negative,
}

impl StallMonitor {
    /// Records that a thread runs, which ends any stall.
    pub fn clear_stall(&mut self) {
        self.stall = None;
    }
}

impl Session {
    pub(crate) fn is_stalled(&self) -> bool {
        let process = &self.guest.process;
        process.threads().all(|(thread, _)| process.is_in_untimed_futex_wait(thread))
    }

    /// Takes the next step for a stalled process, and returns the longest time to sleep before the
    /// following one. `None` means until a signal or the result of the replay arrives.
    pub(crate) fn handle_stall(&mut self) -> Option<Duration> {
        let mut stall = self.stall_monitor.stall.take().unwrap_or_else(|| Stall {
            start_time: Instant::now(),
            cycle_check: match has_outside_handler(&self.guest.process) {
                true => CycleCheck::Negative,
                false => CycleCheck::NotStarted,
            },
        });
        let elapsed = stall.start_time.elapsed();
        let mut sleep_time = Some(Duration::ZERO);
        match &stall.cycle_check {
            CycleCheck::NotStarted if elapsed < REPLAY_DELAY => sleep_time = Some(REPLAY_DELAY - elapsed),
            CycleCheck::NotStarted => {
                stall.cycle_check = self.start_cycle_check().map_or(CycleCheck::Negative, CycleCheck::Running)
            }
            CycleCheck::Running(result) => match result.try_recv() {
                Ok(true) => self.guest.process.ended = Some(Outcome::Deadlocked),
                Err(TryRecvError::Empty) => sleep_time = None,
                Ok(false) | Err(TryRecvError::Disconnected) => stall.cycle_check = CycleCheck::Negative,
            },
            CycleCheck::Negative => {
                sleep_time = NOTICE_DELAY.checked_sub(elapsed);
                if sleep_time.is_none()
                    && !std::mem::replace(&mut self.stall_monitor.has_printed_notice, true)
                {
                    let pid = self.guest.process.pid;
                    self.print_notice(format_args!(
                        "every thread of process {pid} is waiting with no timeout; it waits as it would natively, \
                         and with --timeout this is reported as a deadlock"
                    ));
                }
            }
        }
        self.stall_monitor.stall = Some(stall);
        sleep_time
    }

    /// Runs the check on another thread, so that signals still reach the guest.
    fn start_cycle_check(&mut self) -> io::Result<Receiver<bool>> {
        let trace = self.outside.descriptors.duplicate_trace()?;
        let (has_wait_cycle, stream) = (self.journal.sink.options.has_wait_cycle, self.stream);
        let flushed = self.journal.sink.flush();
        let (sender, result) = crossbeam_channel::bounded(1);
        host::signals::spawn(REPLAY_THREAD_STACK_SIZE, move || {
            let replay_after = |delay| {
                std::thread::sleep(delay);
                has_wait_cycle(trace.try_clone().ok()?, stream)
            };
            let has_cycle =
                flushed.recv().ok().and_then(|()| REPLAY_RETRY_DELAYS.into_iter().find_map(replay_after));
            sender.send(has_cycle == Some(true)).ok();
            host::signals::ring();
        })?;
        Ok(result)
    }
}
