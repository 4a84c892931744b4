//! Signal actions, masks and queues, after signal(7).

use racewit_format::{Addr, Outcome, ThreadId};
use racewit_machine::Fault;
pub use racewit_machine::host::signals::bit as signal_bit;
use syscalls::Sysno;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{DONE, Handled, INVALID, Reply, futex};
use crate::calls::Instruction;
use crate::{Call, Errno, Guest, Notice, Reason, State, Thread};

const UNBLOCKABLE: u64 = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1);
const FIRST_QUEUED: i32 = 32;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    pub const IGNORE: Action = Action { handler: 1, flags: 0, restorer: 0, mask: 0 };

    pub fn is_handler(&self) -> bool {
        self.handler > 1
    }

    pub fn is_ignore(&self) -> bool {
        self.handler == 1
    }

    pub(super) fn has(&self, flag: i32) -> bool {
        self.flags as i32 & flag != 0
    }
}

/// `stack_t`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AlternateStack {
    pub start: u64,
    pub flags: u64,
    pub size: u64,
}

/// `siginfo_t`.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: i32,
    errno: i32,
    pub code: i32,
    padding: i32,
    /// The address of a fault, or the sender's pid and uid.
    pub detail: u64,
    rest: [u64; 13],
}

impl SignalInfo {
    pub fn from_bytes(bytes: &[u8]) -> Option<SignalInfo> {
        SignalInfo::read_from_bytes(bytes).ok().filter(|info| (1..=64).contains(&info.signal))
    }

    pub fn new(signal: i32, code: i32, detail: u64) -> SignalInfo {
        SignalInfo { signal, code, detail, ..SignalInfo::new_zeroed() }
    }

    /// The process that sent the signal, unless the kernel did.
    pub fn sender(&self) -> Option<u32> {
        matches!(self.code, libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE).then_some(self.detail as u32)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DefaultAction {
    End,
    Ignore,
    Stop,
}

pub fn default_action(signal: i32) -> DefaultAction {
    match signal {
        libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH => DefaultAction::Ignore,
        libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => DefaultAction::Stop,
        _ => DefaultAction::End,
    }
}

impl Thread {
    /// The signals that the thread is in `sigtimedwait` for.
    pub fn awaited_signals(&self) -> u64 {
        match self.state {
            State::Waiting(crate::Wait { reason: Reason::Signals { set, .. }, .. }) => set,
            _ => 0,
        }
    }
}

impl Guest {
    pub(super) fn action(&self, signal: i32) -> Action {
        self.process.actions[signal as usize - 1]
    }

    pub(super) fn ignores(&self, signal: i32) -> bool {
        let action = self.action(signal);
        action.is_ignore() || !action.is_handler() && default_action(signal) != DefaultAction::End
    }

    /// Sends a signal to the process. Returns the thread that is to take it, if one can yet.
    /// `prefer` takes it if it can.
    pub fn raise(&mut self, info: SignalInfo, prefer: ThreadId) -> Option<ThreadId> {
        if info.code == libc::SI_TIMER
            && let Some(&thread) = self.process.timer_targets.get(&(info.detail as u32))
        {
            self.process.thread(thread)?;
            self.send(thread, info);
            return Some(thread);
        }
        let bit = signal_bit(info.signal);
        let awaiting = self.process.threads().find(|(_, thread)| thread.awaited_signals() & bit != 0);
        // The kernel aims SIGPIPE and SIGXFSZ at the thread that wrote, and others at the main thread.
        let own =
            self.process.thread(prefer).filter(|_| matches!(info.signal, libc::SIGPIPE | libc::SIGXFSZ));
        let open = self.process.threads().find(|(_, thread)| thread.mask & bit == 0);
        let target = own.map(|_| prefer).or(awaiting.or(open).map(|(id, _)| id));
        match target {
            Some(thread) => self.send(thread, info),
            None => enqueue(&mut self.process.pending, info),
        }
        target
    }

    fn send(&mut self, id: ThreadId, info: SignalInfo) {
        let (bit, ignored) = (signal_bit(info.signal), self.ignores(info.signal));
        let fatal = !ignored && !self.action(info.signal).is_handler();
        let thread = self.process.thread_mut(id);
        let wait = if let State::Waiting(wait) = thread.state { Some(wait) } else { None };
        if let Some(Reason::Signals { set, info: address }) = wait.map(|wait| wait.reason)
            && set & bit != 0
        {
            self.machine.memory.put(address, &info).ok();
            self.process.signal_changes += 1;
            return self.wake(id, info.signal.into());
        }
        if thread.mask & bit != 0 {
            return enqueue(&mut thread.pending, info);
        } else if fatal {
            return self.die(id, info);
        } else if ignored {
            return;
        }
        enqueue(&mut thread.pending, info);
        let Some(wait) = wait else { return };
        self.process.signal_changes += 1;
        self.wake(id, Errno(libc::EINTR).result());
        let futex = Sysno::futex.id() as u64;
        match wait.reason {
            Reason::Lock { .. } => self.restart(id, futex),
            Reason::Futex { .. } if wait.timeout.is_none() => {
                self.process.thread_mut(id).restartable = Some(futex)
            }
            Reason::Sleep { remaining } if !remaining.is_null() => {
                let whole =
                    wait.timeout.map_or(0, |timeout| timeout.time.as_nanos().min(i64::MAX as u128) as u64);
                let call = Call::instruction(Instruction::SleepRemainder, [remaining.0, whole]);
                self.process.set_state(id, State::Calling(call));
            }
            _ => {}
        }
    }

    pub(super) fn die(&mut self, thread: ThreadId, info: SignalInfo) {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let own = info.sender().is_none_or(|sender| sender == self.process.pid);
        let crash =
            own && matches!(info.signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGABRT | SIGTRAP | SIGSYS);
        self.process.ended = Some(if crash { Outcome::Crashed } else { Outcome::Killed }(info.signal as u8));
        self.process.fatal = Some((thread, info));
    }

    /// A fault cannot be blocked or ignored.
    pub(crate) fn fault(&mut self, fault: Fault) {
        let info = SignalInfo::new(fault.signal, fault.code, fault.address.0);
        if self.action(fault.signal).is_handler() && self.thread().mask & signal_bit(fault.signal) == 0 {
            self.enter_handler(info, Some(fault));
        } else {
            self.die(self.live, info);
        }
    }

    pub fn has_deliverable_signal(&self, id: ThreadId) -> bool {
        self.process.thread(id).is_some_and(|thread| {
            let mut pending = thread.pending.iter().chain(&self.process.pending);
            pending.any(|info| thread.mask & signal_bit(info.signal) == 0 && !self.ignores(info.signal))
        })
    }

    /// Takes the live thread's lowest pending signal in `set`.
    fn dequeue(&mut self, set: u64) -> Option<SignalInfo> {
        let thread = self.process.threads.get_mut(&self.live)?;
        [&mut thread.pending, &mut self.process.pending].into_iter().find_map(|queue| {
            let wanted = (0..queue.len()).filter(|&index| set & signal_bit(queue[index].signal) != 0);
            wanted.min_by_key(|&index| queue[index].signal).map(|index| queue.remove(index))
        })
    }

    /// Does what the kernel does on its way back to the live thread. True if the thread has moved.
    pub(crate) fn deliver_signal(&mut self) -> bool {
        let nothing_for_process = self.process.pending.is_empty();
        let thread = self.thread();
        if nothing_for_process
            && thread.pending.is_empty()
            && thread.saved_mask.is_none()
            && thread.restartable.is_none()
        {
            return false;
        }
        let (open, restartable) = (!thread.mask, thread.restartable.take());
        while let Some(info) = self.dequeue(open) {
            let action = self.action(info.signal);
            if action.is_handler() {
                if let Some(number) = restartable.filter(|_| action.has(libc::SA_RESTART)) {
                    self.restart(self.live, number);
                }
                self.enter_handler(info, None);
                return true;
            } else if !self.ignores(info.signal) {
                self.die(self.live, info);
                return true;
            }
        }
        self.restore_mask();
        false
    }

    pub(super) fn set_mask(&mut self, mask: u64) {
        self.thread().mask = mask & !UNBLOCKABLE;
        self.process.signal_changes += 1;
    }

    pub(super) fn set_temporary_mask(&mut self, mask: u64) {
        self.thread().saved_mask = Some(self.thread().mask);
        self.set_mask(mask);
    }

    pub(super) fn restore_mask(&mut self) {
        if let Some(mask) = self.thread().saved_mask.take() {
            self.set_mask(mask);
        }
    }

    /// Reads a new value unless `new` is null, after writing the old one unless `old` is.
    fn exchange<T: FromBytes + IntoBytes + Immutable>(
        &mut self,
        new: Addr,
        old: Addr,
        current: T,
    ) -> Result<Option<T>, Errno> {
        let new = (!new.is_null()).then(|| self.memory().get(new)).transpose()?;
        if !old.is_null() {
            self.machine.memory.put(old, &current)?;
        }
        Ok(new)
    }

    pub(super) fn sigaction(&mut self, signal: i32, new: Addr, old: Addr) -> Handled {
        if !(1..=64).contains(&signal) || !new.is_null() && signal_bit(signal) & UNBLOCKABLE != 0 {
            return Err(INVALID);
        }
        if let Some(action) = self.exchange(new, old, self.action(signal))? {
            self.process.actions[signal as usize - 1] = action;
            self.process.signal_changes += 1;
            if self.ignores(signal) {
                let queues = self.process.threads.values_mut().map(|thread| &mut thread.pending);
                queues
                    .chain([&mut self.process.pending])
                    .for_each(|queue| queue.retain(|info| info.signal != signal));
            }
        }
        DONE
    }

    pub(super) fn sigprocmask(&mut self, how: i32, new: Addr, old: Addr) -> Handled {
        let mask = self.thread().mask;
        match (self.exchange(new, old, mask)?, how) {
            (None, _) => {}
            (Some(set), libc::SIG_BLOCK) => self.set_mask(mask | set),
            (Some(set), libc::SIG_UNBLOCK) => self.set_mask(mask & !set),
            (Some(set), libc::SIG_SETMASK) => self.set_mask(set),
            _ => return Err(INVALID),
        }
        DONE
    }

    pub(super) fn sigaltstack(&mut self, new: Addr, old: Addr) -> Handled {
        let current = self.describe_alternate_stack();
        match self.exchange(new, old, current)? {
            None => {}
            Some(_) if current.flags as i32 & libc::SS_ONSTACK != 0 => return Err(Errno(libc::EPERM)),
            Some(stack) if stack.flags as i32 & libc::SS_DISABLE != 0 => {
                self.thread().alternate_stack = AlternateStack::default();
            }
            Some(stack) if stack.size < libc::MINSIGSTKSZ as u64 => return Err(Errno(libc::ENOMEM)),
            Some(stack) => self.thread().alternate_stack = stack,
        }
        DONE
    }

    /// Adds the signals that the model holds to the set that `sigpending` has written.
    pub(super) fn add_pending(&mut self, address: Addr) {
        let held = self.process.pending_for(self.live).fold(0, |set, info| set | signal_bit(info.signal));
        if let Ok(set) = self.memory().get::<u64>(address) {
            self.machine.memory.put(address, &(set | held)).ok();
        }
    }

    pub(super) fn suspend(&mut self, mask: Option<Addr>) -> Handled {
        if let Some(mask) = mask {
            self.set_temporary_mask(self.memory().get(mask)?);
        }
        if self.has_deliverable_signal(self.live) {
            return Err(Errno(libc::EINTR));
        }
        self.process.start_wait(self.live, Reason::Signals { set: 0, info: Addr::NULL }, None);
        Ok(Reply::Nothing)
    }

    pub(super) fn sigtimedwait(&mut self, set: Addr, info: Addr, time: Addr) -> Handled {
        let set = self.memory().get::<u64>(set)? & !UNBLOCKABLE;
        let timeout = futex::timeout(self.memory(), time, libc::CLOCK_MONOTONIC, false)?;
        if let Some(taken) = self.dequeue(set) {
            self.machine.memory.put(info, &taken).ok();
            return Ok(Reply::Value(taken.signal as u64));
        }
        self.process.signal_changes += 1;
        self.process.start_wait(self.live, Reason::Signals { set, info }, timeout);
        Ok(Reply::Nothing)
    }

    pub(super) fn kill_thread(&mut self, pid: u32, tid: u32, signal: i32, info: Option<Addr>) -> Handled {
        if !(0..=64).contains(&signal) {
            return Err(INVALID);
        }
        let stops =
            signal != 0 && default_action(signal) == DefaultAction::Stop && !self.action(signal).is_handler();
        let thread = match self.process.with_tid(tid) {
            Some(thread) if pid == self.process.pid && !stops => thread,
            _ => return Ok(Reply::Outside),
        };
        if signal != 0 {
            if self.process.thread_mut(thread).mask & self.process.signalfd_signals & signal_bit(signal) != 0
            {
                return Ok(Reply::Outside);
            }
            let sent =
                SignalInfo::new(signal, libc::SI_TKILL, u64::from(self.process.uid) << 32 | u64::from(pid));
            let info = info.map_or(Ok(sent), |address| self.memory().get(address))?;
            self.send(thread, SignalInfo { signal, ..info });
            self.notices.push(Notice::Woke { thread, signalled: true });
        }
        DONE
    }
}

/// A standard signal is pending at most once.
fn enqueue(queue: &mut Vec<SignalInfo>, info: SignalInfo) {
    if info.signal >= FIRST_QUEUED || queue.iter().all(|queued| queued.signal != info.signal) {
        queue.push(info);
    }
}
