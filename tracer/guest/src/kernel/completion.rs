//! The start and the end of a call to the outside.

use racewit_format::{Addr, Answer, ThreadId};
use racewit_machine::{Reg, USER_FLAGS, host::NOT_STARTED};
use syscalls::Sysno;

use super::{Handled, Reply};
use crate::calls::{Callee, Flow, Instruction, Role, SYSCALL_LENGTH};
use crate::{Call, Errno, Guest, StoredFile, Unsupported, signal_bit};

impl Guest {
    pub(super) fn begin_outside(&mut self, call: &Call) -> Handled {
        if let Some(mask) = call.temporary_mask(self.memory())? {
            self.set_temporary_mask(mask);
            if self.has_deliverable_signal(self.live) {
                return Err(Errno(libc::EINTR));
            }
        }
        Ok(Reply::Outside)
    }

    pub(crate) fn complete(
        &mut self,
        call: &Call,
        answer: &Answer,
        file: Option<&StoredFile>,
    ) -> Result<(), Unsupported> {
        let number = match call.callee {
            Callee::System(number) => number,
            Callee::Instruction(Instruction::SharedAccess) => {
                return self.access_shared(Addr(call.arguments[0]), answer);
            }
            Callee::Instruction(instruction) => {
                self.complete_instruction(instruction, call, answer);
                return Ok(());
            }
        };
        let mut result = answer.result;
        // Read first, since the old limit may be written over the new one.
        if let Some(limit) = self.new_stack_limit(call).filter(|_| result == 0) {
            self.grow_stack(limit);
        }
        if call.role() == Role::Fork {
            self.complete_fork(call, answer);
        } else if answer.outputs.iter().any(|output| !output.is_empty()) {
            let buffers = call.buffers(self.memory()).unwrap_or_default();
            for (buffer, output) in
                buffers.iter().filter(|buffer| buffer.flow != Flow::In).zip(&answer.outputs)
            {
                // Another thread may have unmapped the buffer during the call.
                self.machine.memory.put(buffer.start, &output[..]).ok();
            }
        }
        match number {
            Sysno::mmap if result >= 0 => {
                result =
                    self.map_file(call.arguments, result, file).map_or_else(Errno::result, |at| at.0 as i64);
            }
            Sysno::shmat if result >= 0 => {
                result = self
                    .attach_segment(call.arguments, result as u64)
                    .map_or_else(Errno::result, |at| at.0 as i64);
            }
            Sysno::timer_create if result == 0 => {
                self.aim_timer(Addr(call.arguments[1]), Addr(call.arguments[2]))
            }
            Sysno::signalfd | Sysno::signalfd4 => {
                self.process.signalfd_signals |=
                    self.memory().get::<u64>(Addr(call.arguments[1])).unwrap_or(0);
            }
            Sysno::rt_sigpending => self.add_pending(Addr(call.arguments[0])),
            _ => {}
        }
        let interrupted = result == Errno(libc::EINTR).result();
        self.machine.cpu_mut()[Reg::Rax] = result as u64;
        if result == NOT_STARTED && self.thread().saved_mask.is_some() {
            self.machine.cpu_mut()[Reg::Rax] = Errno(libc::EINTR).result() as u64;
        } else if result == NOT_STARTED {
            self.restart(self.live, number.id() as u64);
        } else if !interrupted {
            self.restore_mask();
        } else if call.restarts() {
            self.thread().restartable = Some(number.id() as u64);
        }
        Ok(())
    }

    fn new_stack_limit(&self, call: &Call) -> Option<u64> {
        let (resource, limits) = match (call.system_number()?, call.arguments) {
            (Sysno::setrlimit, [resource, limits, ..]) => (resource, limits),
            (Sysno::prlimit64, [pid, resource, limits, ..])
                if [0, self.process.pid].contains(&(pid as u32)) =>
            {
                (resource, limits)
            }
            _ => return None,
        };
        (resource as u32 == libc::RLIMIT_STACK).then(|| self.memory().get(Addr(limits)).ok())?
    }

    /// Notes the thread, if any, that a new timer's `sigevent` names.
    fn aim_timer(&mut self, event: Addr, id: Addr) {
        let Ok(id) = self.memory().get::<u32>(id) else { return };
        let target = match self.memory().get::<[i32; 5]>(event) {
            Ok([.., signal @ 1..=64, libc::SIGEV_THREAD_ID, tid]) => {
                self.process.aimed_signals |= signal_bit(signal);
                self.process.signal_changes += 1;
                self.process.with_tid(tid as u32)
            }
            _ => None,
        };
        self.process.timer_targets.remove(&id);
        self.process.timer_targets.extend(target.map(|thread| (id, thread)));
    }

    fn complete_instruction(&mut self, instruction: Instruction, call: &Call, answer: &Answer) {
        let value = answer.result as u64;
        let cpu = self.machine.cpu_mut();
        match instruction {
            Instruction::Cpuid => {
                let words = answer.outputs.iter().flat_map(|output| output.as_chunks().0);
                for (register, word) in [Reg::Rax, Reg::Rbx, Reg::Rcx, Reg::Rdx].into_iter().zip(words) {
                    cpu[register] = u32::from_le_bytes(*word).into();
                }
            }
            Instruction::Timestamp => {
                (cpu[Reg::Rax], cpu[Reg::Rdx]) = (value & 0xffff_ffff, value >> 32);
                if call.arguments[0] != 0 {
                    cpu[Reg::Rcx] = 0;
                }
            }
            Instruction::Random => {
                const STATUS_FLAGS: u64 = USER_FLAGS & 0x8ff;
                let register = &mut cpu.general[call.arguments[0] as usize];
                *register = match call.arguments[1] {
                    2 => *register & !0xffff | value & 0xffff,
                    4 => value & 0xffff_ffff,
                    _ => value,
                };
                cpu.flags = cpu.flags & !STATUS_FLAGS | 1;
            }
            Instruction::SleepRemainder => {
                cpu[Reg::Rax] = Errno(libc::EINTR).result() as u64;
                let time = [value / 1_000_000_000, value % 1_000_000_000];
                self.machine.memory.put(Addr(call.arguments[0]), &time).ok();
            }
            Instruction::SharedAccess => unreachable!("it has a completion of its own"),
        }
    }

    /// Makes the thread issue its system call again. Going back counts as a transfer.
    pub(super) fn restart(&mut self, thread: ThreadId, number: u64) {
        let cpu = self.cpu_mut(thread);
        (cpu[Reg::Rax], cpu.pc, cpu.count) = (number, cpu.pc - SYSCALL_LENGTH, cpu.count + 1);
    }
}
