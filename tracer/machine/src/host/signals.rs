//! The host's signals. They are queued for the thread that runs the guest; no other thread takes any.
//!
//! The kernel is called directly, since glibc hides the two signals that the guest's own glibc uses.

use std::arch::naked_asm;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use super::request::{self, Request};
use crate::fault;

pub const INFO_SIZE: usize = 128;
/// Interrupts a helper thread's call. glibc only ever sends it within a process.
pub const INTERRUPT: i32 = 33;
const QUEUE_LENGTH: usize = 1024;

/// The start of each `siginfo_t`; the kernel leaves the rest zero.
static QUEUE: [[AtomicU64; 6]; QUEUE_LENGTH] = [const { [const { AtomicU64::new(0) }; 6] }; QUEUE_LENGTH];
static ADDED: AtomicUsize = AtomicUsize::new(0);
static TAKEN: AtomicUsize = AtomicUsize::new(0);
/// Set while the queue may hold a signal.
pub static PENDING: AtomicBool = AtomicBool::new(false);
/// 0 while nothing has rung, 1 once something has, and 2 while the guest's thread sleeps.
static BELL: AtomicU32 = AtomicU32::new(0);
static INHERITED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignore,
    Queue,
}

pub fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Runs before Rust's runtime, which ignores SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_INHERITED: extern "C" fn() = {
    extern "C" fn remember() {
        let ignored = (1..=64).filter(|&signal| sigaction(signal, None) == libc::SIG_IGN).map(bit).sum();
        INHERITED[0].store(ignored, SeqCst);
        INHERITED[1].store(sigprocmask(libc::SIG_BLOCK, 0), SeqCst);
    }
    remember
};

/// The signals that were ignored, and those that were blocked, when this process started.
pub fn inherited() -> (u64, u64) {
    std::hint::black_box(&REMEMBER_INHERITED);
    (INHERITED[0].load(SeqCst), INHERITED[1].load(SeqCst))
}

#[unsafe(naked)]
extern "C" fn restorer() {
    naked_asm!("mov eax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

/// Returns the old handler.
fn sigaction(signal: i32, new: Option<(usize, u64)>) -> usize {
    const SA_RESTORER: u64 = 0x400_0000;
    let new =
        new.map(|(handler, flags)| [handler as u64, flags | SA_RESTORER, restorer as *const () as u64, !0]);
    let mut old = [0_u64; 4];
    // SAFETY: both arrays have the layout of the kernel's `struct sigaction`, and handlers come
    // from this crate.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new.as_ref(), &raw mut old, 8) };
    old[0] as usize
}

fn sigprocmask(how: i32, set: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both pointers are to 8-byte sets.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const set, &raw mut old, 8) };
    old
}

const HANDLER_FLAGS: u64 = (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64;

pub(crate) fn set_handler(signal: i32, handler: usize) {
    sigaction(signal, Some((handler, HANDLER_FLAGS)));
}

fn reserved() -> u64 {
    fault::SIGNALS.map(bit).iter().sum::<u64>() | bit(INTERRUPT)
}

/// `flags` are those that change what the kernel sends: `SA_NOCLDSTOP` and `SA_NOCLDWAIT`.
pub fn dispose(signal: i32, disposition: Disposition, flags: u64) {
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
        Disposition::Queue => on_signal as *const () as usize,
    };
    if reserved() & bit(signal) == 0 {
        sigaction(signal, Some((handler, flags | HANDLER_FLAGS)));
    }
}

pub fn set_mask(blocked: u64) {
    sigprocmask(libc::SIG_SETMASK, blocked & !reserved());
}

pub(crate) fn use_alternate_stack() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, SeqCst) {
        let stack = vec![0_u8; 1 << 18].leak();
        let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        // SAFETY: the stack is never freed.
        unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    }
}

extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, frame: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes both pointers, to memory that only this handler uses.
    let (info, registers) = unsafe { (&*info, &mut (*frame).uc_mcontext.gregs) };
    if signal != INTERRUPT {
        enqueue(info);
    }
    request::cancel_if_starting(&mut registers[libc::REG_RIP as usize]);
}

pub(crate) fn enqueue(info: &libc::siginfo_t) {
    let added = ADDED.load(SeqCst);
    if added - TAKEN.load(SeqCst) < QUEUE_LENGTH {
        // SAFETY: a `siginfo_t` is 128 initialised bytes, aligned for `u64`.
        let words = unsafe { std::ptr::from_ref(info).cast::<[u64; 6]>().read() };
        QUEUE[added % QUEUE_LENGTH].iter().zip(words).for_each(|(slot, word)| slot.store(word, SeqCst));
        ADDED.store(added + 1, SeqCst);
    }
    PENDING.store(true, SeqCst);
}

/// The `siginfo_t` of the oldest queued signal.
pub fn take() -> Option<[u8; INFO_SIZE]> {
    if !PENDING.load(SeqCst) {
        return None;
    }
    PENDING.store(false, SeqCst);
    let taken = TAKEN.load(SeqCst);
    (taken < ADDED.load(SeqCst)).then(|| {
        let mut info = [0; INFO_SIZE];
        for (bytes, word) in info.chunks_mut(8).zip(&QUEUE[taken % QUEUE_LENGTH]) {
            bytes.copy_from_slice(&word.load(SeqCst).to_le_bytes());
        }
        TAKEN.store(taken + 1, SeqCst);
        PENDING.store(true, SeqCst);
        info
    })
}

/// Sleeps until a signal is queued, the bell has rung or the time is up.
pub fn sleep(timeout: Option<Duration>) {
    if BELL.compare_exchange(0, 2, SeqCst, SeqCst).is_ok() {
        let time = timeout.map(|time| [time.as_secs(), time.subsec_nanos().into()]);
        let time = time.as_ref().map_or(0, |time| time.as_ptr() as u64);
        bell_futex(libc::FUTEX_WAIT, 2, time).execute_unless(&PENDING);
    }
    BELL.store(0, SeqCst);
}

pub fn ring() {
    if BELL.swap(1, SeqCst) == 2 {
        bell_futex(libc::FUTEX_WAKE, 1, 0).execute();
    }
}

fn bell_futex(operation: i32, value: u64, time: u64) -> Request {
    let operation = (operation | libc::FUTEX_PRIVATE_FLAG) as u64;
    Request::new(libc::SYS_futex, [BELL.as_ptr() as u64, operation, value, time, 0, 0])
}

/// Runs `body` with every signal blocked.
pub fn blocked<T>(body: impl FnOnce() -> T) -> T {
    let mask = sigprocmask(libc::SIG_SETMASK, !0);
    let result = body();
    sigprocmask(libc::SIG_SETMASK, mask);
    result
}

/// Starts a thread that takes no signal but [`interrupt`].
pub fn spawn<T: Send + 'static>(
    stack: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    let thread = blocked(|| {
        std::thread::Builder::new().stack_size(stack).spawn(|| {
            sigprocmask(libc::SIG_SETMASK, !reserved());
            body()
        })
    });
    // glibc takes the signal for itself when it starts its first thread.
    set_handler(INTERRUPT, on_signal as *const () as usize);
    thread
}

/// Ends the call that the thread with this kernel id is in.
pub fn interrupt(thread: i32) {
    Request::new(libc::SYS_tgkill, [std::process::id().into(), thread as u64, INTERRUPT as u64, 0, 0, 0])
        .execute();
}

/// Ends the process by `signal`, with no core dump, since that would be racewit's.
pub fn die(signal: i32) -> ! {
    Request::new(libc::SYS_prctl, [libc::PR_SET_DUMPABLE as u64, 0, 0, 0, 0, 0]).execute();
    sigaction(signal, Some((libc::SIG_DFL, 0)));
    sigprocmask(libc::SIG_UNBLOCK, bit(signal));
    Request::new(libc::SYS_kill, [std::process::id().into(), signal as u64, 0, 0, 0, 0]).execute();
    super::exit(128 + signal as u8)
}
