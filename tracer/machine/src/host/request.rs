//! A system call made on the guest's behalf.

use std::arch::global_asm;
use std::sync::atomic::AtomicBool;

/// The result of a call that was cancelled before it began. It is the kernel's `ERESTARTNOINTR`.
pub const NOT_STARTED: i64 = -513;

/// A call with the buffers that the kernel may write.
///
/// The table of system calls is what makes this sound: each argument that the kernel writes through
/// must be the address of an attached buffer of the size that the call implies.
pub struct Request {
    pub number: u64,
    pub arguments: [u64; 6],
    buffers: Vec<Vec<u8>>,
}

impl Request {
    pub fn new(number: impl Into<i64>, arguments: [u64; 6]) -> Request {
        Request { number: number.into() as u64, arguments, buffers: Vec::new() }
    }

    /// Keeps `buffer` alive with the request, and returns its index and its address.
    pub fn attach(&mut self, mut buffer: Vec<u8>) -> (usize, u64) {
        let address = buffer.as_mut_ptr() as u64;
        self.buffers.push(buffer);
        (self.buffers.len() - 1, address)
    }

    pub fn buffer(&mut self, index: usize) -> &mut [u8] {
        &mut self.buffers[index]
    }

    pub fn into_buffers(self) -> Vec<Vec<u8>> {
        self.buffers
    }

    /// Makes the call, unless `cancel` is set. A signal between the test and the call cancels it
    /// too, so a thread never sleeps through the signal that was meant to wake it.
    pub fn execute_unless(&mut self, cancel: &AtomicBool) -> i64 {
        // SAFETY: see the type's contract.
        unsafe { racewit_syscall(cancel, self.number, &self.arguments) }
    }

    pub fn execute(&mut self) -> i64 {
        loop {
            match self.execute_unless(&AtomicBool::new(false)) {
                NOT_STARTED => {}
                result => return result,
            }
        }
    }
}

unsafe extern "sysv64" {
    fn racewit_syscall(cancel: &AtomicBool, number: u64, arguments: &[u64; 6]) -> i64;
    fn racewit_syscall_end();
    fn racewit_syscall_cancelled();
}

global_asm!(
    ".irp name, racewit_syscall, racewit_syscall_end, racewit_syscall_cancelled",
    ".globl \\name",
    ".hidden \\name",
    ".endr",
    "racewit_syscall:",
    "cmp byte ptr [rdi], 0",
    "jne racewit_syscall_cancelled",
    "mov rax, rsi",
    "mov rdi, [rdx]",
    "mov rsi, [rdx + 8]",
    "mov r10, [rdx + 24]",
    "mov r8, [rdx + 32]",
    "mov r9, [rdx + 40]",
    "mov rdx, [rdx + 16]",
    "syscall",
    "racewit_syscall_end:",
    "ret",
    "racewit_syscall_cancelled:",
    "mov rax, {not_started}",
    "ret",
    not_started = const NOT_STARTED,
);

/// For a signal handler: makes a call that is about to begin return [`NOT_STARTED`].
pub(super) fn cancel_if_starting(pc: &mut i64) {
    if (racewit_syscall as *const () as i64..racewit_syscall_end as *const () as i64).contains(pc) {
        *pc = racewit_syscall_cancelled as *const () as i64;
    }
}
