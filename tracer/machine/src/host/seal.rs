//! The seccomp filter under which guests are replayed.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

/// From here on, every thread of the process can only manage its memory, read `traces`, talk to its
/// parent on standard output and error, and exit. Any other call fails with `EPERM`.
pub fn seal(traces: &[RawFd]) -> Result<(), seccompiler::Error> {
    use libc::*;
    let when = |index, operation, value| {
        SeccompRule::new(vec![SeccompCondition::new(index, SeccompCmpArgLen::Dword, operation, value)?])
    };
    let descriptor = |number: RawFd| when(0, SeccompCmpOp::Eq, number as u64);
    let anonymous = MAP_ANONYMOUS as u64;
    let free = [
        SYS_brk,
        SYS_munmap,
        SYS_mremap,
        SYS_mprotect,
        SYS_madvise,
        SYS_futex,
        SYS_sched_yield,
        SYS_clock_gettime,
        SYS_getrandom,
        SYS_rt_sigaction,
        SYS_rt_sigprocmask,
        SYS_rt_sigreturn,
        SYS_sigaltstack,
        SYS_restart_syscall,
        SYS_exit,
        SYS_exit_group,
    ];
    let mut rules: BTreeMap<_, _> = free.into_iter().map(|call| (call, Vec::new())).collect();
    rules.insert(SYS_mmap, vec![when(3, SeccompCmpOp::MaskedEq(anonymous), anonymous)?]);
    rules.insert(SYS_pread64, traces.iter().copied().map(descriptor).collect::<Result<_, _>>()?);
    rules.insert(SYS_read, vec![descriptor(STDOUT_FILENO)?]);
    rules.insert(SYS_write, vec![descriptor(STDOUT_FILENO)?, descriptor(STDERR_FILENO)?]);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Errno(EPERM as u32),
        SeccompAction::Allow,
        TargetArch::x86_64,
    )?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
}

/// Reads what the parent says to a sealed worker, whose standard output is a socket.
pub struct Requests;

impl std::io::Read for Requests {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        // SAFETY: the kernel writes no more than the slice's length.
        let read = unsafe { libc::read(libc::STDOUT_FILENO, into.as_mut_ptr().cast(), into.len()) };
        usize::try_from(read).map_err(|_| std::io::Error::last_os_error())
    }
}
