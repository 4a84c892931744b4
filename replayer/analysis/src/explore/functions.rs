//! What the well-known functions amount to in a schedule. A call into the C library is one step, so its
//! own bookkeeping adds no executions.
//!
//! The gates follow glibc's and Rust's layouts. A wrong one costs only executions: a thread that is let
//! through too early blocks for real, and one that is held back is let go when no other can run.

use racewit_replay::instrumented_atomics::Stub;
use racewit_replay::observe::Hook;
use racewit_search::Gate;
use racewit_symbols::Origin;

pub const UNLOCKED: Gate = Gate::AllClear(!0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// It changes the object that is its first argument.
    Sync(Hook, Option<Gate>),
    /// It accesses memory as the user's own code would.
    Memory(Hook),
    Allocator(Hook),
    Create,
    Join,
    /// A critical section on its first argument.
    Once,
    /// The C library's `syscall`, through which Rust and C++ reach their futexes.
    Syscall,
    /// It writes to a stream.
    Output,
    /// It changes state that the C library keeps for the program.
    Stateful,
    Exit,
    /// The thread has failed, and is about to say so.
    Failure,
    /// A Rust panic starts to unwind.
    Panic,
    /// An atomic operation with its memory order.
    Mark(Stub),
}

impl Function {
    pub fn for_symbol(name: &str, origin: impl Fn() -> Origin) -> Option<Function> {
        Some(match Hook::for_symbol(name, &origin) {
            Some(hook) if hook.is_allocator() => Function::Allocator(hook),
            Some(hook @ (Hook::Text(_) | Hook::Reset | Hook::BarrierInit)) => Function::Memory(hook),
            Some(Hook::Create) => Function::Create,
            Some(Hook::Join) => Function::Join,
            Some(hook @ Hook::RustLock { shared, tries }) => {
                // A writer sets all of the lower 30 bits.
                Function::Sync(
                    hook,
                    (!tries).then_some(if shared { Gate::AllClear(1 << 29) } else { UNLOCKED }),
                )
            }
            Some(hook) => Function::Sync(hook, gate(name)),
            None if name == "rust_panic" || name.ends_with("10rust_panic") => Function::Panic,
            None if name.ends_with("rust_begin_unwind") => Function::Failure,
            None => unhooked(name).filter(|_| origin() != Origin::User)?,
        })
    }
}

fn gate(name: &str) -> Option<Gate> {
    const WRITE_PHASE: u32 = 1;
    const WRITE_LOCKED: u32 = 2;
    Some(match name {
        "pthread_mutex_lock" => UNLOCKED,
        "pthread_spin_lock" | "sem_wait" => Gate::Positive,
        "pthread_rwlock_rdlock" => Gate::AllClear(WRITE_LOCKED),
        "pthread_rwlock_wrlock" => Gate::AllClear(!WRITE_PHASE),
        _ => return None,
    })
}

fn unhooked(name: &str) -> Option<Function> {
    Some(match name {
        "pthread_once" => Function::Once,
        "__cxa_guard_acquire" | "__cxa_guard_release" | "__cxa_guard_abort" => {
            Function::Sync(Hook::Signal, None)
        }
        "syscall" => Function::Syscall,
        "_exit" => Function::Exit,
        "abort" | "__assert_fail" | "_ZSt9terminatev" => Function::Failure,
        "rand" | "random" | "srand" | "srandom" | "drand48" | "lrand48" | "mrand48" | "strtok" => {
            Function::Stateful
        }
        "printf" | "fprintf" | "vprintf" | "vfprintf" | "puts" | "fputs" | "putchar" | "putc" | "fputc"
        | "fwrite" | "fflush" | "perror" | "__printf_chk" | "__fprintf_chk" | "__vprintf_chk"
        | "__vfprintf_chk" => Function::Output,
        _ => return None,
    })
}
