//! Answers `clock_gettime`, `gettimeofday` and `time` from the host's vDSO, without leaving the time slice.
//!
//! The guest has no vDSO, so each clock read is a system call. This path writes the same event and leaves
//! the same state as the general one, which a replay takes, but skips the thread's change of state, the
//! marshalling and the scheduler.

use bytes::BytesMut;
use nix::time::{ClockId, clock_gettime};
use racewit_format::{Addr, Answer, ThreadId};
use racewit_guest::Guest;
use racewit_machine::Reg;
use syscalls::Sysno;
use zerocopy::IntoBytes;

use crate::outside::is_private;

/// The outputs of consecutive answers share an allocation of this many bytes.
const OUTPUT_POOL_SIZE: usize = 4096;

#[derive(Default)]
pub struct ClockReader {
    output_pool: BytesMut,
}

impl ClockReader {
    /// Completes the system call at which the live thread `thread` has trapped, if it is a clock read that
    /// succeeds and writes only private memory. Returns the answer for the trace.
    pub fn try_complete_call(&mut self, guest: &mut Guest, thread: ThreadId) -> Option<Answer> {
        let cpu = guest.machine.cpu();
        let (first, second) = (cpu[Reg::Rdi], cpu[Reg::Rsi]);
        let (result, address, words, word_count) = match Sysno::new(cpu[Reg::Rax] as u32 as usize)? {
            Sysno::clock_gettime if second != 0 => (0, second, read_clock(first as i32)?, 2),
            Sysno::gettimeofday if first != 0 && second == 0 => {
                let [seconds, nanoseconds] = read_clock(libc::CLOCK_REALTIME)?;
                (0, first, [seconds, nanoseconds / 1000], 2)
            }
            Sysno::time => {
                let time = read_clock(libc::CLOCK_REALTIME_COARSE)?;
                (time[0], first, time, usize::from(first != 0))
            }
            _ => return None,
        };
        let output = words[..word_count].as_bytes();
        if !is_private(guest.memory(), Addr(address), output.len() as u64) {
            return None;
        }
        guest.clobber_system_call_registers();
        let mut answer = Answer { result, ..guest.create_answer(thread, &guest.requested_call(thread)?) };
        guest.machine.memory.put(Addr(address), output).ok()?;
        guest.machine.cpu_mut()[Reg::Rax] = result as u64;
        if !output.is_empty() {
            if self.output_pool.capacity() < output.len() {
                self.output_pool.reserve(OUTPUT_POOL_SIZE);
            }
            self.output_pool.extend_from_slice(output);
            answer.outputs.push(self.output_pool.split().freeze());
        }
        Some(answer)
    }
}

/// Returns the seconds and nanoseconds of the clock `id`.
fn read_clock(id: i32) -> Option<[i64; 2]> {
    const PER_THREAD: i32 = 4;
    // A thread's processor time is that of the kernel thread that runs them all.
    let id = if id < 0 && id & PER_THREAD != 0 { libc::CLOCK_THREAD_CPUTIME_ID } else { id };
    clock_gettime(ClockId::from_raw(id)).ok().map(|time| [time.tv_sec(), time.tv_nsec()])
}
