//! What the kernel knows of a process, apart from its memory.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use racewit_format::{Addr, FileId, Outcome, ThreadId};
use racewit_machine::Cpu;
use rustc_hash::FxHashMap;

use crate::Call;
use crate::kernel::signals::{Action, AlternateStack, SignalInfo};

#[derive(Clone)]
pub struct Process {
    pub pid: u32,
    pub(crate) uid: u32,
    pub(crate) threads: BTreeMap<ThreadId, Box<Thread>>,
    pub(crate) runnable: Vec<ThreadId>,
    /// How many threads there have been.
    pub created: u32,
    pub actions: [Action; 64],
    /// Rises whenever an action or a mask changes.
    pub signal_changes: u64,
    /// Signals for the process that every thread blocks.
    pub(crate) pending: Vec<SignalInfo>,
    /// The signals that a `signalfd` may read, which the real kernel has to hold.
    pub(crate) signalfd_signals: u64,
    /// The POSIX timers whose signal is for one thread, which the real kernel does not know.
    pub(crate) timer_targets: BTreeMap<u32, ThreadId>,
    /// The signals of such timers.
    pub aimed_signals: u64,
    /// Where System V segments are attached, and their lengths.
    pub(crate) segments: BTreeMap<Addr, u64>,
    /// The code that has been mapped from files, with its offset in each.
    pub(crate) code: BTreeMap<Addr, (FileId, u64)>,
    pub(crate) futexes: FxHashMap<Addr, VecDeque<ThreadId>>,
    pub(crate) waits: u64,
    /// The memory that `brk` has handed out.
    pub heap: Range<Addr>,
    pub stack: Range<Addr>,
    /// The auxiliary vector, as `/proc/self/auxv` gives it.
    pub auxiliary: Range<Addr>,
    pub ended: Option<Outcome>,
    /// The signal that ended the process, and the thread that it was for.
    pub fatal: Option<(ThreadId, SignalInfo)>,
}

#[derive(Clone, Default)]
pub struct Thread {
    /// Out of date while the thread is the machine's live one.
    pub(crate) cpu: Cpu,
    /// The id that the guest sees.
    pub tid: u32,
    pub state: State,
    pub mask: u64,
    /// The mask to go back to after a call such as `ppoll`.
    pub(crate) saved_mask: Option<u64>,
    pub(crate) pending: Vec<SignalInfo>,
    pub(crate) alternate_stack: AlternateStack,
    /// The interrupted call, if a handler with `SA_RESTART` restarts it.
    pub(crate) restartable: Option<u64>,
    /// AVX-512 state by the address of the signal frame that it belongs to.
    pub(crate) interrupted: Vec<(Addr, Cpu)>,
    pub(crate) clear_tid: Addr,
    pub(crate) robust_list: Addr,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Runnable,
    /// Needs an answer from outside.
    Calling(Call),
    Waiting(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    pub reason: Reason,
    pub timeout: Option<Timeout>,
    /// Tells one wait from the next.
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Futex {
        address: Addr,
        bits: u32,
    },
    /// A priority-inheriting lock, which the kernel hands over.
    Lock {
        address: Addr,
    },
    /// `remaining` is where an interrupted sleep says what was left, or null.
    Sleep {
        remaining: Addr,
    },
    /// `sigtimedwait`, or with an empty set `pause` and `sigsuspend`.
    Signals {
        set: u64,
        info: Addr,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeout {
    pub clock: i32,
    pub absolute: bool,
    pub time: Duration,
}

impl Process {
    pub(crate) fn new(pid: u32, uid: u32) -> Process {
        Process {
            pid,
            uid,
            threads: BTreeMap::new(),
            runnable: Vec::new(),
            created: 0,
            actions: [Action::default(); 64],
            signal_changes: 0,
            pending: Vec::new(),
            signalfd_signals: 0,
            timer_targets: BTreeMap::new(),
            aimed_signals: 0,
            segments: BTreeMap::new(),
            code: BTreeMap::new(),
            futexes: FxHashMap::default(),
            waits: 0,
            heap: Range::default(),
            stack: Range::default(),
            auxiliary: Range::default(),
            ended: None,
            fatal: None,
        }
    }

    /// `None` once the thread has exited.
    pub fn thread(&self, id: ThreadId) -> Option<&Thread> {
        self.threads.get(&id).map(|thread| &**thread)
    }

    pub(crate) fn thread_mut(&mut self, id: ThreadId) -> &mut Thread {
        self.threads.get_mut(&id).expect("the thread is alive")
    }

    pub fn threads(&self) -> impl ExactSizeIterator<Item = (ThreadId, &Thread)> {
        self.threads.iter().map(|(id, thread)| (*id, &**thread))
    }

    /// In the order in which they became so.
    pub fn runnable(&self) -> &[ThreadId] {
        &self.runnable
    }

    pub fn is_runnable(&self, id: ThreadId) -> bool {
        self.ended.is_none() && self.thread(id).is_some_and(|thread| thread.state == State::Runnable)
    }

    /// The call that the thread needs an answer to.
    pub fn call(&self, id: ThreadId) -> Option<&Call> {
        match &self.thread(id)?.state {
            State::Calling(call) => Some(call),
            _ => None,
        }
    }

    pub fn wait(&self, id: ThreadId) -> Option<&Wait> {
        match &self.thread(id)?.state {
            State::Waiting(wait) => Some(wait),
            _ => None,
        }
    }

    /// Returns whether only another thread or a signal can end the wait of thread `id`.
    pub fn is_in_untimed_futex_wait(&self, id: ThreadId) -> bool {
        let wait = self.wait(id).filter(|wait| wait.timeout.is_none());
        wait.is_some_and(|wait| matches!(wait.reason, Reason::Futex { .. } | Reason::Lock { .. }))
    }

    /// The signals that wait for the thread or for the whole process.
    pub fn pending_for(&self, id: ThreadId) -> impl Iterator<Item = &SignalInfo> {
        self.thread(id).into_iter().flat_map(|thread| &thread.pending).chain(&self.pending)
    }

    pub fn with_tid(&self, tid: u32) -> Option<ThreadId> {
        self.threads().find(|(_, thread)| thread.tid == tid).map(|(id, _)| id)
    }

    pub(crate) fn add_thread(&mut self, thread: Thread) -> ThreadId {
        /// Above every real id, and within the 30 bits of a futex's owner field.
        const FIRST_TID: u32 = 1 << 22;
        let id = ThreadId(self.created);
        // Spreading by pid keeps ids apart in a lock that processes share.
        let own = FIRST_TID + self.pid.wrapping_mul(4099).wrapping_add(id.0) % ((1 << 30) - FIRST_TID);
        let tid = if id == ThreadId::MAIN { self.pid } else { own };
        self.threads.insert(id, Box::new(Thread { tid, ..thread }));
        self.runnable.push(id);
        self.created += 1;
        self.signal_changes += 1;
        id
    }

    pub(crate) fn set_state(&mut self, id: ThreadId, state: State) {
        let becomes_runnable = state == State::Runnable;
        match std::mem::replace(&mut self.thread_mut(id).state, state) {
            State::Runnable => self.runnable.retain(|other| *other != id),
            State::Waiting(Wait {
                reason: Reason::Futex { address, .. } | Reason::Lock { address }, ..
            }) => {
                if let Some(queue) = self.futexes.get_mut(&address) {
                    queue.iter().position(|other| *other == id).map(|index| queue.remove(index));
                    if queue.is_empty() {
                        self.futexes.remove(&address);
                    }
                }
            }
            _ => {}
        }
        if becomes_runnable {
            self.runnable.push(id);
        }
    }

    pub(crate) fn start_wait(&mut self, id: ThreadId, reason: Reason, timeout: Option<Timeout>) {
        self.waits += 1;
        self.resume_wait(id, Wait { reason, timeout, serial: self.waits });
    }

    pub(crate) fn resume_wait(&mut self, id: ThreadId, wait: Wait) {
        self.set_state(id, State::Waiting(wait));
        if let Reason::Futex { address, .. } | Reason::Lock { address } = wait.reason {
            self.futexes.entry(address).or_default().push_back(id);
        }
    }
}
