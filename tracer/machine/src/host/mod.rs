//! The host's kernel, for what the standard library and nix do not offer safely.

mod file;
mod request;
mod seal;
mod shared;
pub mod signals;

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, RawFd};

pub(crate) use file::is_lent;
pub use file::{FileMap, map_file};
pub use request::{NOT_STARTED, Request};
pub use seal::{Requests, seal};
pub use shared::SharedMapping;

/// Returns the child's pid in the parent, and `None` in the child, where only this thread goes on.
/// The child must not touch a lock that another thread may have held.
pub fn fork() -> io::Result<Option<u32>> {
    // SAFETY: glibc keeps its allocator usable in the child, and a lock left held only blocks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        pid => Ok(Some(pid as u32)),
    }
}

/// Ends the process at once, running no destructor and flushing nothing.
pub fn exit(status: u8) -> ! {
    // SAFETY: it does not return.
    unsafe { libc::_exit(status.into()) }
}

/// One of the guest's descriptors, for the length of one call. It may turn out not to be open.
pub fn descriptor(number: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: the guest's descriptors belong to no Rust value, so none can be closed by surprise.
    (number >= 0).then(|| unsafe { BorrowedFd::borrow_raw(number) })
}

/// Gives this thread a descriptor table of its own, which holds only `keep`.
pub fn isolate_descriptors(keep: RawFd) -> io::Result<File> {
    // SAFETY: the first call makes the table private, so other threads lose nothing; this thread
    // owns no other descriptor, and is the sole owner of its copy of `keep`.
    unsafe {
        let close = |first: RawFd, last: RawFd| {
            libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE)
        };
        if close(keep + 1, RawFd::MAX) != 0 || close(0, keep - 1) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(File::from_raw_fd(keep))
    }
}

pub fn timestamp() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}
