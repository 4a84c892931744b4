//! Turns a fault in translated code into an exit.

use std::sync::atomic::Ordering;

use racewit_format::Addr;

use crate::arena::{BASE, CODE, Context, LOG, RawFault};
use crate::cache::FAULTED;
use crate::host::signals;

/// A synchronous signal, as the kernel would describe it to the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub signal: i32,
    pub code: i32,
    pub address: Addr,
    /// The processor's page-fault error code.
    pub error: u64,
}

pub const SEGV_MAPERR: i32 = 1;
pub const SEGV_ACCERR: i32 = 2;
pub const SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

pub fn install() {
    signals::use_alternate_stack();
    SIGNALS.into_iter().for_each(|signal| signals::set_handler(signal, handle as *const () as usize));
}

extern "C" fn handle(signal: i32, info: *mut libc::siginfo_t, frame: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes both pointers, to memory that only this handler uses.
    let (info, registers) = unsafe { (&*info, &mut (*frame).uc_mcontext.gregs) };
    let base = BASE.load(Ordering::Relaxed);
    let pc = registers[libc::REG_RIP as usize] as usize;
    if info.si_code <= 0 {
        signals::enqueue(info);
    } else if base != 0 && (base + CODE..base + LOG).contains(&pc) {
        // SAFETY: translated code is running, so the host holds no reference to the context.
        let (context, address) = unsafe { (&mut *(base as *mut Context), info.si_addr() as u64) };
        let error = registers[libc::REG_ERR as usize] as u64;
        context.fault = RawFault { signal, code: info.si_code, address, error };
        context.host_pc = pc as u64;
        context.exit = FAULTED;
        registers[libc::REG_RIP as usize] = context.leave_stub as i64;
    } else {
        const MESSAGE: &[u8] = b"racewit: internal error: a fault in racewit itself\n";
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            libc::write(2, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(125);
        }
    }
}
