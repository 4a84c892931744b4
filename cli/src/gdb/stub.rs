//! gdb's remote protocol, on top of a worker's requests and replies.

use std::io;
use std::os::unix::net::UnixStream;

use gdbstub::common::{Signal, Tid};
use gdbstub::conn::ConnectionExt;
use gdbstub::stub::MultiThreadStopReason as StopReason;
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::target::ext::auxv::{Auxv, AuxvOps};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::base::reverse_exec::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::libraries::{LibrariesSvr4, LibrariesSvr4Ops};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};
use racewit_format::{Addr, ThreadId};
use racewit_worker::debugging::{Cause, Halt, Order, Reply, Request, Watchpoint};

use super::arch::{Amd64, Packet};
use super::debuggee::Debuggee;
use crate::failure::Failure;

pub struct Stub {
    pub debuggee: Debuggee,
    order: Order,
    /// The thread that gdb has just asked to continue.
    named: Option<ThreadId>,
}

fn tid(thread: ThreadId) -> Tid {
    Tid::MIN.saturating_add(thread.index())
}

fn thread(tid: Tid) -> ThreadId {
    ThreadId((tid.get() - 1) as u32)
}

fn copy(bytes: &[u8], offset: u64, length: usize, into: &mut [u8]) -> usize {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let length = length.min(rest.len()).min(into.len());
    into[..length].copy_from_slice(&rest[..length]);
    length
}

/// gdb has numbers of its own for signals, and these are those that a program can die of by its fault.
fn signal(number: u8) -> Signal {
    match i32::from(number) {
        nix::libc::SIGBUS => Signal::SIGBUS,
        nix::libc::SIGSYS => Signal::SIGSYS,
        1..=6 | 8 | 9 | 11 | 13..=15 => Signal(number),
        _ => Signal::UNKNOWN,
    }
}

fn stop_reason(halt: &Halt) -> StopReason<u64> {
    let tid = tid(halt.thread);
    let signalled = |signal| StopReason::SignalWithThread { tid, signal };
    let edge = |pos| StopReason::ReplayLog { tid: Some(tid), pos };
    match &halt.cause {
        Cause::Stepped => signalled(Signal::SIGTRAP),
        Cause::Breakpoint => StopReason::SwBreak(tid),
        Cause::Watchpoint(Watchpoint { range, reads, writes }) => {
            let kind = match (reads, writes) {
                (true, true) => WatchKind::ReadWrite,
                (true, false) => WatchKind::Read,
                _ => WatchKind::Write,
            };
            StopReason::Watch { tid, kind, addr: range.start.0 }
        }
        Cause::Mark => signalled(Signal::SIGZERO),
        Cause::Interrupted => signalled(Signal::SIGINT),
        Cause::Signal(number) => signalled(signal(*number)),
        Cause::Beginning => edge(ReplayLogPosition::Begin),
        Cause::End | Cause::Lacking => edge(ReplayLogPosition::End),
    }
}

impl BlockingEventLoop for Stub {
    type Target = Stub;
    type Connection = UnixStream;
    type StopReason = StopReason<u64>;

    fn wait_for_stop_reason(
        stub: &mut Stub,
        gdb: &mut UnixStream,
    ) -> Result<Event<StopReason<u64>>, WaitForStopReasonError<Failure, io::Error>> {
        match stub.debuggee.await_halt(Some(gdb)).map_err(WaitForStopReasonError::Target)? {
            Some(halt) => Ok(Event::TargetStopped(stop_reason(halt))),
            None => gdb.read().map(Event::IncomingData).map_err(WaitForStopReasonError::Connection),
        }
    }

    fn on_interrupt(stub: &mut Stub) -> Result<Option<StopReason<u64>>, Failure> {
        stub.debuggee.interrupt();
        Ok(None)
    }
}

impl Stub {
    pub fn new(debuggee: Debuggee) -> Stub {
        Stub { debuggee, order: Order::default(), named: None }
    }

    fn go(&mut self, backwards: bool) -> Result<(), Failure> {
        self.debuggee.send(&Request::Go(Order { backwards, ..self.order.clone() }))
    }

    fn watchpoint(start: u64, length: u64, kind: WatchKind) -> Watchpoint {
        let range = Addr(start)..Addr(start.saturating_add(length));
        Watchpoint { range, reads: kind != WatchKind::Write, writes: kind != WatchKind::Read }
    }
}

impl Target for Stub {
    type Arch = Amd64;
    type Error = Failure;

    fn base_ops(&mut self) -> BaseOps<'_, Amd64, Failure> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_auxv(&mut self) -> Option<AuxvOps<'_, Self>> {
        Some(self)
    }

    fn support_libraries_svr4(&mut self) -> Option<LibrariesSvr4Ops<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Stub {
    fn read_registers(&mut self, into: &mut Packet, tid: Tid) -> TargetResult<(), Self> {
        match self.debuggee.ask(&Request::Registers(thread(tid))).map_err(TargetError::Fatal)? {
            Reply::Registers(registers) => *into = Packet::from(&*registers),
            _ => return Err(TargetError::NonFatal),
        }
        Ok(())
    }

    fn read_addrs(&mut self, start: u64, into: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        let range = Addr(start)..Addr(start.saturating_add(into.len() as u64));
        match self.debuggee.ask(&Request::Read(range)).map_err(TargetError::Fatal)? {
            Reply::Bytes(bytes) if !bytes.is_empty() => Ok(copy(&bytes, 0, usize::MAX, into)),
            _ => Err(TargetError::NonFatal),
        }
    }

    fn write_registers(&mut self, _: &Packet, _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn write_addrs(&mut self, _: u64, _: &[u8], _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<(), Failure> {
        self.debuggee.halt.threads.iter().for_each(|(thread, _)| list(tid(*thread)));
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }

    fn support_thread_extra_info(&mut self) -> Option<ThreadExtraInfoOps<'_, Self>> {
        Some(self)
    }
}

impl ThreadExtraInfo for Stub {
    fn thread_extra_info(&self, tid: Tid, into: &mut [u8]) -> Result<usize, Failure> {
        let mut threads = self.debuggee.halt.threads.iter();
        let doing = threads.find(|(id, _)| *id == thread(tid)).map_or("", |(_, doing)| doing);
        let text = format!("{} {}", thread(tid), racewit_report::printable(doing));
        Ok(copy(text.trim_end().as_bytes(), 0, usize::MAX, into))
    }
}

/// A replay takes no signal from a debugger.
impl MultiThreadResume for Stub {
    fn resume(&mut self) -> Result<(), Failure> {
        self.go(false)
    }

    fn clear_resume_actions(&mut self) -> Result<(), Failure> {
        (self.order.step, self.order.only, self.named) = (None, None, None);
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, _: Option<Signal>) -> Result<(), Failure> {
        self.named = Some(thread(tid));
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }

    fn support_reverse_step(&mut self) -> Option<ReverseStepOps<'_, Tid, Self>> {
        Some(self)
    }

    fn support_reverse_cont(&mut self) -> Option<ReverseContOps<'_, Tid, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Stub {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Result<(), Failure> {
        self.order.step = Some(thread(tid));
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Stub {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Failure> {
        self.order.only = self.order.step.or(self.named);
        Ok(())
    }
}

impl ReverseStep<Tid> for Stub {
    fn reverse_step(&mut self, tid: Tid) -> Result<(), Failure> {
        (self.order.step, self.order.only) = (Some(thread(tid)), Some(thread(tid)));
        self.go(true)
    }
}

impl ReverseCont<Tid> for Stub {
    fn reverse_cont(&mut self) -> Result<(), Failure> {
        self.clear_resume_actions()?;
        self.go(true)
    }
}

impl Breakpoints for Stub {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Stub {
    fn add_sw_breakpoint(&mut self, pc: u64, _: usize) -> TargetResult<bool, Self> {
        self.order.breakpoints.push(Addr(pc));
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, pc: u64, _: usize) -> TargetResult<bool, Self> {
        self.order.breakpoints.retain(|other| other.0 != pc);
        Ok(true)
    }
}

impl HwWatchpoint for Stub {
    fn add_hw_watchpoint(&mut self, start: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        self.order.watchpoints.push(Stub::watchpoint(start, length, kind));
        Ok(true)
    }

    fn remove_hw_watchpoint(&mut self, start: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        self.order.watchpoints.retain(|other| *other != Stub::watchpoint(start, length, kind));
        Ok(true)
    }
}

impl Auxv for Stub {
    fn get_auxv(&self, offset: u64, length: usize, into: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy(&self.debuggee.layout.auxiliary, offset, length, into))
    }
}

impl LibrariesSvr4 for Stub {
    fn get_libraries_svr4(&self, offset: u64, length: usize, into: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy(self.debuggee.libraries().as_bytes(), offset, length, into))
    }
}
