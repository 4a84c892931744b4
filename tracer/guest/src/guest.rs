//! Runs a process's threads, one at a time.

use std::ops::Range;

use racewit_format::{Addr, Answer, FileId, Launch, ThreadId};
use racewit_machine::{Cpu, Exit, Fault, Machine, Memory, OuterLog, Reg, Trap};

use crate::calls::Instruction;
use crate::loader::{self, LoadError};
use crate::{Call, Process, State, StoredFile, Unsupported};

/// Why [`Guest::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The thread has run some way, or has entered a signal handler.
    Paused,
    Probe,
    /// The thread has made a system call that the model answered. It may be waiting or gone now.
    Modelled,
    /// The thread is spinning, by `pause` or `sched_yield`.
    Yielded,
    /// The thread needs an answer from outside.
    Calling,
}

/// Something that the model did, for whoever observes the run.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Spawned(ThreadId),
    Exited(ThreadId),
    /// The kernel has written this futex word for the thread that is exiting.
    Released(Addr),
    /// The live thread has ended a thread's wait, or sent it a signal.
    Woke {
        thread: ThreadId,
        signalled: bool,
    },
    /// A modelled call has observed or changed state through which one thread can wait for another.
    Used {
        state: ProcessState,
        writes: bool,
    },
    /// The memory is new, or has lost its contents.
    Renewed(Range<Addr>),
    Unmapped(Range<Addr>),
    Moved {
        from: Range<Addr>,
        to: Range<Addr>,
    },
    /// Code from a file, at this offset in it.
    MappedCode {
        at: Addr,
        file: FileId,
        offset: u64,
    },
}

/// State that the threads of a process share, and that the model holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProcessState {
    /// Which addresses are mapped, and with which protection.
    MemoryMap,
    SignalActions,
    /// Which threads exist.
    Threads,
}

pub struct Guest {
    pub machine: Machine,
    pub process: Process,
    /// The driver drains these.
    pub notices: Vec<Notice>,
    /// The thread whose registers the machine holds.
    pub(crate) live: ThreadId,
}

/// A state to roll back to.
pub struct Checkpoint {
    process: Process,
    live: ThreadId,
}

impl Guest {
    pub fn launch(
        launch: &Launch,
        executable: &StoredFile,
        interpreter: Option<&StoredFile>,
    ) -> Result<Guest, LoadError> {
        let process = Process::new(launch.pid, launch.credentials[0]);
        let mut guest =
            Guest { machine: Machine::new()?, process, notices: Vec::new(), live: ThreadId::MAIN };
        loader::load(&mut guest, launch, executable, interpreter)?;
        Ok(guest)
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.machine.memory
    }

    /// A thread's general registers and position. The last thread to run keeps them after its exit.
    #[inline]
    pub fn cpu(&self, thread: ThreadId) -> &Cpu {
        let other = (thread != self.live).then(|| self.process.thread(thread)).flatten();
        other.map_or(self.machine.cpu(), |other| &other.cpu)
    }

    pub fn cpu_mut(&mut self, thread: ThreadId) -> &mut Cpu {
        if thread == self.live { self.machine.cpu_mut() } else { &mut self.process.thread_mut(thread).cpu }
    }

    /// Puts a living thread's registers in the machine.
    pub fn switch_to(&mut self, thread: ThreadId) {
        if thread != self.live {
            self.save_live();
            self.live = thread;
            self.machine.load_cpu(&self.process.thread_mut(thread).cpu);
        }
    }

    pub(crate) fn save_live(&mut self) {
        if let Some(thread) = self.process.threads.get_mut(&self.live) {
            thread.cpu = self.machine.save_cpu();
        }
    }

    /// Runs a runnable thread for at most `budget` counted transfers, which must not be 0.
    pub fn run(&mut self, thread: ThreadId, budget: u64) -> Result<Stop, Unsupported> {
        self.run_with(thread, |guest| guest.machine.run(budget))
    }

    /// Like [`Guest::run`] for the live thread, if nothing has been done since it stopped at a probe.
    #[inline(always)]
    pub fn run_on(&mut self, budget: u64) -> Result<Stop, Unsupported> {
        match self.machine.run(budget) {
            Exit::Probe => Ok(Stop::Probe),
            exit => self.handle(exit),
        }
    }

    /// Runs one instruction of a runnable thread.
    pub fn step(&mut self, thread: ThreadId) -> Result<Stop, Unsupported> {
        self.run_with(thread, |guest| guest.machine.step())
    }

    /// Makes a runnable thread the live one, lets `run` run the machine, and handles the exit that it returns.
    /// A signal that is due is delivered instead.
    pub fn run_with(
        &mut self,
        thread: ThreadId,
        run: impl FnOnce(&mut Guest) -> Exit,
    ) -> Result<Stop, Unsupported> {
        debug_assert!(self.process.is_runnable(thread));
        self.switch_to(thread);
        if self.deliver_signal() {
            return Ok(Stop::Paused);
        }
        let exit = run(self);
        self.handle(exit)
    }

    pub(crate) fn handle(&mut self, exit: Exit) -> Result<Stop, Unsupported> {
        let cpu = self.machine.cpu();
        let (instruction, arguments) = match exit {
            Exit::Paused => return Ok(Stop::Paused),
            Exit::Probe => return Ok(Stop::Probe),
            Exit::Trap(Trap::Pause) => return Ok(Stop::Yielded),
            Exit::Trap(Trap::Syscall) => return self.system_call(),
            Exit::Trap(Trap::Unsupported(mnemonic)) => {
                return Err(Unsupported(format!("the {mnemonic:?} instruction that ends at {}", cpu.pc)));
            }
            Exit::Fault(fault) => {
                self.fault(fault);
                return Ok(Stop::Paused);
            }
            Exit::Trap(Trap::Breakpoint) => {
                self.fault(Fault {
                    signal: libc::SIGTRAP,
                    code: libc::SI_KERNEL,
                    address: Addr::NULL,
                    error: 0,
                });
                return Ok(Stop::Paused);
            }
            Exit::Trap(Trap::Cpuid) => {
                (Instruction::Cpuid, [cpu[Reg::Rax], cpu[Reg::Rcx]].map(|r| r & 0xffff_ffff))
            }
            Exit::Trap(Trap::Timestamp { with_cpu }) => (Instruction::Timestamp, [with_cpu.into(), 0]),
            Exit::Trap(Trap::Random { register, size }) => {
                (Instruction::Random, [register.into(), size.into()])
            }
            Exit::Shared(address) => (Instruction::SharedAccess, [address.0, 0]),
        };
        self.process.set_state(self.live, State::Calling(Call::instruction(instruction, arguments)));
        Ok(Stop::Calling)
    }

    /// Ends a thread's call. `file` is what `answer.file` names.
    pub fn answer(
        &mut self,
        thread: ThreadId,
        answer: &Answer,
        file: Option<&StoredFile>,
    ) -> Result<(), Unsupported> {
        let call = *self.process.call(thread).expect("the thread is in a call");
        self.switch_to(thread);
        self.process.set_state(thread, State::Runnable);
        self.complete(&call, answer, file)
    }

    /// An answer to the thread's call that says what was asked, and where.
    pub fn blank_answer(&self, thread: ThreadId) -> Answer {
        self.create_answer(thread, self.process.call(thread).expect("the thread is in a call"))
    }

    /// The same for a `call` that the thread's registers ask for.
    #[inline]
    pub fn create_answer(&self, thread: ThreadId, call: &Call) -> Answer {
        let cpu = self.cpu(thread);
        let (count, checksum) = (cpu.count, cpu.checksum());
        let (role, descriptor) = (call.role(), call.descriptor());
        Answer {
            call: call.number(),
            key: call.key(self.memory()),
            role,
            descriptor,
            count,
            checksum,
            ..Answer::default()
        }
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        self.save_live();
        self.machine.memory.checkpoint();
        Checkpoint { process: self.process.clone(), live: self.live }
    }

    pub fn rollback(&mut self, checkpoint: &Checkpoint) {
        self.machine.memory.rollback();
        self.process.clone_from(&checkpoint.process);
        self.live = checkpoint.live;
        if let Some(thread) = self.process.thread(self.live) {
            self.machine.load_cpu(&thread.cpu);
        }
        self.notices.clear();
    }

    /// Makes a checkpoint that leaves the present one valid once [`Guest::unnest`] has been called.
    pub fn nest(&mut self) -> (Checkpoint, OuterLog) {
        self.save_live();
        (Checkpoint { process: self.process.clone(), live: self.live }, self.machine.memory.nest())
    }

    /// Goes back to the inner checkpoint for the last time.
    pub fn unnest(&mut self, (checkpoint, outer): (Checkpoint, OuterLog)) {
        self.rollback(&checkpoint);
        self.machine.memory.unnest(outer);
    }

    /// Goes back to the checkpoint for the last time.
    pub fn restore(&mut self, checkpoint: Checkpoint) {
        self.rollback(&checkpoint);
        self.machine.memory.commit();
    }
}
