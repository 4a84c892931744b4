//! Runs x86-64 code inside this process under a dynamic binary translator, and holds all of
//! racewit's `unsafe` code. It knows nothing of Linux processes or of races.
//!
//! # Ground rules
//!
//! - **One kernel thread** runs all guest code. A guest thread is a [`Cpu`] value.
//! - **Registers.** Guest registers, RSP included, live in the host's while translated code runs.
//!   It may borrow a few, and clobber flags that are dead; the state is exact at every exit.
//! - **Thread-locals.** FS stays the host's. The guest's FS prefix is translated to GS.
//! - **The stack** holds the guest's return addresses. No host address is ever left in guest
//!   memory, even below RSP, since a program may read what it never wrote.
//! - **Allocation.** Translated code calls no Rust. It exits, which costs a few nanoseconds.
//! - **Signals** run on an alternate stack. A fault in translated code becomes an exit; any other
//!   signal is only queued.

mod arena;
mod cache;
mod cpu;
mod effects;
mod fault;
pub mod host;
mod machine;
mod memory;
mod shadow;
mod translate;
mod vector_accesses;

pub use cpu::{Cpu, LEGACY_SIZE, Reg, USER_FLAGS, XSAVE_SIZE};
pub use effects::{Access, Effects, has_computed_accesses, synchronises};
pub use fault::Fault;
pub use machine::{Exit, Machine, RegisterSet, Uses};
pub use memory::nest::OuterLog;
pub use memory::{Backing, BadAddress, Memory, PAGE, Protection, Region, Sharing, WINDOW, overlap, span};
pub use shadow::{Plane, allocate_plane, release_planes};
pub use translate::{Extent, LogEntry, LogSite, Observe, Probe, Trap};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("racewit needs a processor with AVX and FSGSBASE, and Linux 5.9 or later")]
    OldHost,
    #[error("cannot map memory for translated code: {0}")]
    Memory(std::io::Error),
    #[error("the kernel placed the translated code too far from thread-local storage")]
    Placement,
}
