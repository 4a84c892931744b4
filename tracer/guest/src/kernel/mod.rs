//! The modelled part of the kernel. Each call is made by the live thread.

mod completion;
mod frame;
mod futex;
pub mod mapping;
mod shared;
pub mod signals;
mod threads;

use racewit_format::{Addr, Outcome, ThreadId};
use racewit_machine::Reg;
use syscalls::Sysno;

use crate::{Call, Errno, Guest, Notice, ProcessState, State, Stop, Unsupported, calls};

/// How the model deals with a call.
pub(crate) enum Reply {
    Value(u64),
    /// The thread is waiting or gone, or its registers are set already.
    Nothing,
    /// Only the outside can tell.
    Outside,
}

const ARGUMENTS: [Reg; 6] = [Reg::Rdi, Reg::Rsi, Reg::Rdx, Reg::R10, Reg::R8, Reg::R9];

pub(crate) type Handled = Result<Reply, Errno>;
pub(crate) const DONE: Handled = Ok(Reply::Value(0));
pub(crate) const INVALID: Errno = Errno(libc::EINVAL);

/// Returns the notice for a modelled call whose result can depend on another thread's call, or the reverse.
fn describe_state_use(
    number: Sysno,
    [_, second, _, flags, ..]: [u64; 6],
    handled: &Handled,
) -> Option<Notice> {
    use Sysno::*;
    let is_fixed = flags as i32 & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0;
    let (state, writes) = match number {
        rt_sigaction => (ProcessState::SignalActions, second != 0),
        exit => (ProcessState::Threads, true),
        // A signal to a thread that has exited goes to the real kernel.
        tkill | tgkill | rt_tgsigqueueinfo if matches!(handled, Ok(Reply::Outside)) => {
            (ProcessState::Threads, false)
        }
        mmap if is_fixed => (ProcessState::MemoryMap, handled.is_ok()),
        munmap | mprotect | mremap | shmdt => (ProcessState::MemoryMap, handled.is_ok()),
        msync | mincore | madvise => (ProcessState::MemoryMap, false),
        _ => return None,
    };
    Some(Notice::Used { state, writes })
}

impl Guest {
    /// The system call that a thread's registers ask for.
    pub fn requested_call(&self, thread: ThreadId) -> Option<Call> {
        let cpu = self.cpu(thread);
        Some(Call::system(
            Sysno::new(cpu[Reg::Rax] as u32 as usize)?,
            ARGUMENTS.map(|register| cpu[register]),
        ))
    }

    /// Sets the two registers that `syscall` overwrites. Real flags would differ from one translation to the next.
    #[inline]
    pub fn clobber_system_call_registers(&mut self) {
        let cpu = self.machine.cpu_mut();
        (cpu[Reg::Rcx], cpu[Reg::R11]) = (cpu.pc.0, 0x246);
    }

    pub(crate) fn system_call(&mut self) -> Result<Stop, Unsupported> {
        self.clobber_system_call_registers();
        let cpu = self.machine.cpu_mut();
        let arguments = ARGUMENTS.map(|register| cpu[register]);
        let Some(number) = Sysno::new(cpu[Reg::Rax] as u32 as usize) else {
            cpu[Reg::Rax] = Errno(libc::ENOSYS).result() as u64;
            return Ok(Stop::Modelled);
        };
        let call = Call::system(number, arguments);
        let handled = match self.model(number, arguments) {
            Ok(Reply::Outside) => {
                call.check_supported()?;
                self.begin_outside(&call)
            }
            handled => handled,
        };
        self.notices.extend(describe_state_use(number, arguments, &handled));
        match handled {
            Ok(Reply::Outside) => {
                self.process.set_state(self.live, State::Calling(call));
                return Ok(Stop::Calling);
            }
            Ok(Reply::Nothing) => {}
            Ok(Reply::Value(value)) => self.machine.cpu_mut()[Reg::Rax] = value,
            Err(errno) => self.machine.cpu_mut()[Reg::Rax] = errno.result() as u64,
        }
        Ok(if number == Sysno::sched_yield { Stop::Yielded } else { Stop::Modelled })
    }

    fn model(&mut self, number: Sysno, arguments: [u64; 6]) -> Handled {
        use Sysno::*;
        let [a, b, c, d, e, _] = arguments;
        match number {
            futex => self.futex(arguments),
            nanosleep => self.sleep(libc::CLOCK_MONOTONIC, false, Addr(a), Addr(b)),
            clock_nanosleep => self.sleep(a as i32, b as i32 & libc::TIMER_ABSTIME != 0, Addr(c), Addr(d)),
            sched_yield | mlock | mlock2 | munlock | mlockall | munlockall => DONE,
            // With one thread running at a time, every barrier is in force already.
            membarrier => Ok(Reply::Value(if a as i32 == 0 { 0x7f } else { 0 })),

            brk => self.brk(Addr(a)),
            mmap => self.mmap(arguments),
            munmap => self.munmap(Addr(a), b),
            mprotect => self.mprotect(Addr(a), b, c),
            mremap => self.mremap(Addr(a), b, c, d as i32, Addr(e)),
            madvise => self.madvise(Addr(a), b, c as i32),
            mincore => self.mincore(Addr(a), b, Addr(c)),
            msync => self.msync(Addr(a), b),
            shmdt => self.detach_segment(Addr(a)),

            clone => self.clone_thread(arguments),
            exit => self.exit_thread(a as u8),
            exit_group => {
                self.process.ended = Some(Outcome::Exited(a as u8));
                Ok(Reply::Nothing)
            }
            getpid => Ok(Reply::Value(self.process.pid.into())),
            gettid => Ok(Reply::Value(self.thread().tid.into())),
            set_tid_address => {
                self.thread().clear_tid = Addr(a);
                Ok(Reply::Value(self.thread().tid.into()))
            }
            set_robust_list => {
                self.thread().robust_list = Addr(a);
                DONE
            }
            get_robust_list => self.get_robust_list(Addr(b), Addr(c)),
            arch_prctl => self.arch_prctl(a as i32, b),

            rt_sigaction => self.sigaction(a as i32, Addr(b), Addr(c)),
            rt_sigprocmask => self.sigprocmask(a as i32, Addr(b), Addr(c)),
            rt_sigreturn => self.sigreturn(),
            rt_sigsuspend => self.suspend(Some(Addr(a))),
            pause => self.suspend(None),
            rt_sigtimedwait => self.sigtimedwait(Addr(a), Addr(b), Addr(c)),
            sigaltstack => self.sigaltstack(Addr(a), Addr(b)),
            tkill => self.kill_thread(self.process.pid, a as u32, b as i32, None),
            tgkill => self.kill_thread(a as u32, b as u32, c as i32, None),
            rt_tgsigqueueinfo => self.kill_thread(a as u32, b as u32, c as i32, Some(Addr(d))),
            _ => calls::declined(number, arguments).map_or(Ok(Reply::Outside), |errno| Err(Errno(errno))),
        }
    }

    fn thread(&mut self) -> &mut crate::Thread {
        self.process.thread_mut(self.live)
    }

    /// Ends a thread's wait with this result.
    fn wake(&mut self, thread: ThreadId, result: i64) {
        self.process.set_state(thread, State::Runnable);
        self.cpu_mut(thread)[Reg::Rax] = result as u64;
    }
}
