//! The recorder's main loop.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use bytes::Bytes;
use racewit_format::{Ending, Event, Launch, Object, Outcome, Start, StreamId, ThreadId};
use racewit_guest::{Guest, Journal, Notice, SignalInfo, Sink, Stop, Unsupported};
use racewit_machine::{Exit, Trap, host};
use zerocopy::IntoBytes;

use crate::clock::ClockReader;
use crate::delays::DelayInjector;
use crate::destination::Destination;
use crate::log::Log;
use crate::outside::{Outside, Replacement};
use crate::program::Program;
use crate::signals::Mirror;
use crate::stall::StallMonitor;
use crate::turns::Turns;
use crate::{Options, deadline};

/// racewit's exit status for a failure of its own.
const FAILED: u8 = 125;
/// A thread that polls a clock lets the recorder look for signals, results and timeouts after this many
/// reads, which take about 10 µs.
const MAX_CLOCK_READS_PER_RUN: u32 = 64;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("racewit cannot go on recording: {0}")]
    Host(#[from] io::Error),
}

/// The recording of one process image.
pub struct Session {
    pub guest: Guest,
    pub journal: Journal<Log>,
    pub outside: Outside,
    pub turns: Turns,
    pub stream: StreamId,
    pub children: Vec<StreamId>,
    /// The threads that only the process's ancestors had.
    pub inherited_threads: u32,
    /// Only the first process may put an earlier trace back.
    pub destination: Option<Destination>,
    /// The program that an `execve` is about to put in this one's place.
    pub replacement: Option<Replacement>,
    pub stall_monitor: StallMonitor,
    delays: DelayInjector,
    clock: ClockReader,
    mirror: Mirror,
    warned: bool,
}

pub fn new_stream() -> StreamId {
    StreamId(u64::from_le_bytes(crate::outside::random()))
}

impl Session {
    pub fn new(
        guest: Guest,
        launch: Launch,
        program: Program,
        trace: File,
        destination: Destination,
        options: Options,
    ) -> io::Result<Session> {
        let outside = Outside::new(trace)?;
        let log = Log::new(outside.descriptors.trace(), options)?;
        log.options.deadline.map(deadline::start_timers).transpose()?;
        let session = Session::begin(guest, launch, &program, new_stream(), log, outside, Some(destination));
        // Readers take the first stream for the program's, so no child may get ahead of it.
        session.journal.sink.await_first_start();
        Ok(session)
    }

    fn begin(
        mut guest: Guest,
        launch: Launch,
        program: &Program,
        stream: StreamId,
        mut log: Log,
        mut outside: Outside,
        destination: Option<Destination>,
    ) -> Session {
        outside.identity.set_program(&launch, program);
        log.start(stream, Start::Exec(Box::new(launch)));
        program.files().for_each(|file| log.store(file));
        let seed = log.options.seed.unwrap_or_else(|| u64::from_le_bytes(crate::outside::random()));
        let mut random = fastrand::Rng::with_seed(seed);
        Session {
            delays: DelayInjector::new(&log.options.delay_addresses, random.fork(), &mut guest.machine),
            guest,
            journal: Journal::new(log, ThreadId::MAIN),
            outside,
            turns: Turns::new(random),
            stream,
            children: Vec::new(),
            inherited_threads: 0,
            destination,
            replacement: None,
            clock: ClockReader::default(),
            mirror: Mirror::new(),
            stall_monitor: StallMonitor::default(),
            warned: false,
        }
    }

    pub fn run(mut self) -> ! {
        loop {
            if let Err(failure) = self.advance() {
                self.finish(Outcome::Failed(failure.to_string()));
            } else if let Some(outcome) = self.guest.process.ended.clone() {
                self.finish(outcome);
            } else if self.is_past_deadline() {
                let outcome = if self.is_stalled() { Outcome::Deadlocked } else { Outcome::TimedOut };
                self.finish(outcome);
            } else if let Some(replacement) = self.replacement.take() {
                let held: Vec<_> = self.guest.process.pending_for(self.journal.current()).copied().collect();
                self = self.replace(replacement);
                if let Err(failure) = held.into_iter().try_for_each(|info| self.raise(info)) {
                    self.finish(Outcome::Failed(failure.to_string()));
                }
            }
        }
    }

    /// Does the one thing that is due: takes in a signal, a result or a timeout, or runs a thread.
    fn advance(&mut self) -> Result<(), Failure> {
        if self.take_signals()? {
            return Ok(());
        }
        if let Some((thread, request, result)) = self.outside.helpers.finished() {
            self.turns.shorten();
            return self.finish_call(thread, request, result);
        }
        let deadline = self.turns.first_deadline(&self.guest.process);
        if let Some((thread, _)) = deadline.filter(|(_, left)| left.is_zero()) {
            self.journal.time_out(&mut self.guest, thread);
            self.turns.shorten();
            return Ok(());
        }
        let mut thread = self.journal.current();
        let (delayed, remaining_delay) = self.delays.get_delay().unzip();
        if self.turns.budget == 0 || !self.guest.process.is_runnable(thread) || delayed == Some(thread) {
            self.warn_of_failure();
            let Some(next) = self.turns.next(&self.guest.process, thread, delayed) else {
                self.idle(deadline.map(|(_, left)| left).into_iter().chain(remaining_delay).min());
                return Ok(());
            };
            thread = next;
            self.stall_monitor.clear_stall();
            self.journal.switch(&mut self.guest, thread);
        }
        if self.journal.sink.snapshot_is_due() {
            self.journal.pause(&self.guest);
            self.journal.sink.snapshot(&mut self.guest);
        }
        match self.run_time_slice(thread)? {
            Stop::Calling => self.start_call(thread)?,
            Stop::Modelled => self.turns.track(&self.guest.process, thread),
            Stop::Yielded => {
                self.turns.spun();
                if let Some(next) = self.turns.next(&self.guest.process, thread, delayed) {
                    self.journal.switch(&mut self.guest, next);
                }
            }
            Stop::Paused | Stop::Probe => {}
        }
        for notice in std::mem::take(&mut self.guest.notices) {
            self.outside.shared.follow(&notice, self.guest.memory())?;
            match notice {
                Notice::Woke { thread, .. } => self.attend_to(thread)?,
                Notice::Spawned(_) => self.turns.shorten(),
                Notice::Exited(thread) => self.outside.identity.forget(thread),
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs `thread` until its time slice ends or it makes a call other than a clock read. It never stops at
    /// a probe, because a replay could not pause there.
    fn run_time_slice(&mut self, thread: ThreadId) -> Result<Stop, Unsupported> {
        let mut end_count = self.guest.cpu(thread).count + self.turns.budget;
        let stop = self.guest.run_with(thread, |guest| {
            let mut clock_read_count = 0;
            loop {
                let exit = guest.machine.run(end_count.saturating_sub(guest.machine.cpu().count).max(1));
                match exit {
                    Exit::Probe => {
                        if guest.process.threads().len() > 1
                            && self.delays.try_start_delay(thread, &mut guest.machine)
                        {
                            end_count = guest.machine.cpu().count;
                        }
                    }
                    Exit::Trap(Trap::Syscall)
                        if let Some(answer) = self.clock.try_complete_call(guest, thread) =>
                    {
                        self.journal.sink.push(Event::Answer(answer));
                        clock_read_count += 1;
                        if clock_read_count == MAX_CLOCK_READS_PER_RUN
                            || guest.machine.cpu().count >= end_count
                        {
                            return Exit::Paused;
                        }
                    }
                    _ => return exit,
                }
            }
        })?;
        self.turns.budget = end_count.saturating_sub(self.guest.cpu(thread).count);
        Ok(stop)
    }

    pub fn is_past_deadline(&self) -> bool {
        self.journal.sink.options.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Prints a line on standard error, unless the guest has reused descriptor 2 for a file of its own.
    pub fn print_notice(&mut self, text: std::fmt::Arguments<'_>) {
        if matches!(self.outside.descriptors.object(libc::STDERR_FILENO), Object::Standard(_)) {
            io::stderr().write_all(format!("racewit: {text}\n").as_bytes()).ok();
        }
    }

    /// Hands the guest the signals that have arrived, and says whether there were any.
    pub fn take_signals(&mut self) -> Result<bool, Failure> {
        self.mirror.update(&self.guest.process);
        let mut any = false;
        while self.guest.process.ended.is_none()
            && let Some(info) = host::signals::take().and_then(|bytes| SignalInfo::from_bytes(&bytes))
        {
            self.raise(info)?;
            any = true;
        }
        Ok(any)
    }

    pub fn raise(&mut self, info: SignalInfo) -> Result<(), Failure> {
        self.journal.note(&self.guest, Event::Signal(Bytes::copy_from_slice(info.as_bytes())));
        self.guest.raise(info, self.journal.current()).map_or(Ok(()), |thread| self.attend_to(thread))
    }

    /// Sees to a thread that has been woken or sent a signal.
    fn attend_to(&mut self, thread: ThreadId) -> Result<(), Failure> {
        self.turns.shorten();
        let process = &self.guest.process;
        match process.call(thread) {
            _ if process.ended.is_some() => {}
            Some(call) if call.system_number().is_none() => self.start_call(thread)?,
            Some(_) if self.guest.has_deliverable_signal(thread) => {
                _ = self.outside.helpers.interrupt(thread)
            }
            _ => {}
        }
        Ok(())
    }

    fn idle(&mut self, timeout: Option<Duration>) {
        self.journal.pause(&self.guest);
        let timeout = if timeout.is_none() && self.is_stalled() { self.handle_stall() } else { timeout };
        host::signals::sleep(timeout);
    }

    fn warn_of_failure(&mut self) {
        if let Some(error) = self.journal.sink.failure().filter(|_| !self.warned) {
            warn_unrecorded(error);
            self.warned = true;
        }
    }

    fn end_stream(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Exited(_) | Outcome::Killed(_) | Outcome::Crashed(_) => {
                let count = self.guest.cpu(self.journal.current()).count;
                self.journal.sink.push(Event::End { count });
            }
            Outcome::Failed(_) => {}
            _ => self.journal.pause(&self.guest),
        }
        let children = std::mem::take(&mut self.children);
        self.journal.sink.end(Ending {
            outcome,
            threads: self.guest.process.created - self.inherited_threads,
            children,
        });
        self.outside.shared.abandon_locks(&mut self.guest);
    }

    fn replace(mut self, Replacement { program, environment }: Replacement) -> Session {
        let stream = new_stream();
        self.children.push(stream);
        self.end_stream(Outcome::Exec(stream));
        self.outside.prepare_for_exec(&self.guest);
        let process = &self.guest.process;
        let ignored =
            (0..).zip(&process.actions).map(|(bit, action)| u64::from(action.is_ignore()) << bit).sum();
        let blocked = process.thread(self.journal.current()).map_or(0, |thread| thread.mask);
        drop(self.guest);
        match program.launch(environment, ignored, blocked) {
            Ok((launch, guest)) => Session::begin(
                guest,
                launch,
                &program,
                stream,
                self.journal.sink,
                self.outside,
                self.destination,
            ),
            Err(error) => {
                eprintln!("racewit: cannot run {:?}: {error}", program.executable.path);
                self.journal.sink.close();
                host::exit(FAILED)
            }
        }
    }

    fn finish(mut self, outcome: Outcome) -> ! {
        host::signals::set_mask(!0);
        self.end_stream(outcome.clone());
        self.outside.release_parent(&self.guest);
        let (is_timed_out, pid) = (self.is_past_deadline(), self.guest.process.pid);
        match outcome {
            Outcome::Deadlocked if is_timed_out => self.print_notice(format_args!(
                "--timeout ended process {pid} while every thread was waiting; `racewit confirm` shows the deadlock"
            )),
            Outcome::Deadlocked => self.print_notice(format_args!(
                "process {pid} waits for ever in a cycle of locks or joins, so it was killed; `racewit confirm` shows the deadlock"
            )),
            Outcome::TimedOut if self.destination.is_some() => self.print_notice(format_args!(
                "--timeout ended the program; `racewit confirm` shows where its threads were"
            )),
            _ => {}
        }
        if let Some(error) = self.journal.sink.close().filter(|_| !self.warned) {
            warn_unrecorded(&error);
        }
        match outcome {
            Outcome::Exited(status) => host::exit(status),
            Outcome::Killed(signal) | Outcome::Crashed(signal) => host::signals::die(signal.into()),
            Outcome::Deadlocked | Outcome::TimedOut => {
                // The other processes end at the same deadline, and the trace is whole only once they have.
                if is_timed_out && self.destination.is_some() {
                    self.outside.descriptors.reopen_trace().map(deadline::wait_for_writers).ok();
                }
                host::signals::die(libc::SIGKILL)
            }
            Outcome::Failed(reason) => {
                let restored = self
                    .destination
                    .is_some_and(|destination| destination.restore_earlier().unwrap_or(false));
                eprintln!("{reason}{}", if restored { "; the earlier trace is kept" } else { "" });
                host::exit(FAILED)
            }
            Outcome::Exec(_) | Outcome::Shown => unreachable!("neither ends a process"),
        }
    }
}

fn warn_unrecorded(error: &dyn std::fmt::Display) {
    eprintln!("racewit: cannot write the trace: {error}; the rest of the run is not recorded");
}
