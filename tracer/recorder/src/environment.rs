//! Keeps the variables that steer the program's dynamic linker and allocator away from racewit's.
//!
//! A preloaded library would otherwise run inside the recorder, where its threads would take the
//! program's signals and its wrappers would change what is recorded.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;

use racewit_machine::host::signals::{self, Disposition};

const STEERING: [&[u8]; 3] = [b"LD_", b"MALLOC_", b"GLIBC_TUNABLES="];
/// Goes before the name of such a variable while racewit holds it.
const PREFIX: &[u8] = b"RACEWIT_GUEST_";

fn entries() -> impl Iterator<Item = Vec<u8>> {
    std::env::vars_os().map(|(name, value)| [name.into_vec(), value.into_vec()].join(&b'='))
}

/// Whether a variable, given as `NAME=VALUE`, would change racewit's own process.
fn steers(entry: &[u8]) -> bool {
    STEERING.iter().any(|start| entry.starts_with(start))
}

/// Starts racewit again with such variables renamed, if there are any. If that fails, it goes on.
pub fn shield() {
    if !entries().any(|entry| steers(&entry)) {
        return;
    }
    let renamed = entries().map(|entry| if steers(&entry) { [PREFIX, &entry].concat() } else { entry });
    let environment: Vec<_> = renamed.filter_map(|entry| CString::new(entry).ok()).collect();
    let arguments = std::env::args_os().map(OsString::into_vec);
    let arguments: Vec<_> = arguments.filter_map(|argument| CString::new(argument).ok()).collect();
    // Rust's runtime has ignored it, which the program must not inherit.
    if signals::inherited().0 & signals::bit(libc::SIGPIPE) == 0 {
        signals::dispose(libc::SIGPIPE, Disposition::Default, 0);
    }
    nix::unistd::execve(c"/proc/self/exe", &arguments, &environment).ok();
}

/// The environment as the user gave it.
pub fn for_program() -> Vec<Vec<u8>> {
    entries()
        .map(|entry| entry.strip_prefix(PREFIX).filter(|rest| steers(rest)).unwrap_or(&entry).to_vec())
        .collect()
}
