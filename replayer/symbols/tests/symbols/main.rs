//! Builds the programs in `tests/programs` with gcc, clang and rustc, and asks about them.

mod atomicity;
mod debug_files;
mod demangling;
mod naming;
mod program;
mod snapshot;
