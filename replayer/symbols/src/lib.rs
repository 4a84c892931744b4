//! What a program's files say about it: stacks, variable names and which accesses were atomic.
//!
//! Only [`companions`] touches the disk. Everything else reads through [`Files`], so that it can run
//! in a sealed process. Nothing is parsed before it is asked for, and damaged input yields less
//! detail, not an error.

mod atomicity;
mod companions;
mod demangle;
mod dwarf;
mod elf;
mod frames;
mod layout;
mod module;
mod naming;
mod origin;
mod paths;
mod rust_locks;
mod sampling;
mod source;
mod space;
mod starts;
mod unwind;

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use racewit_format::Addr;

pub use atomicity::{Atomicity, Doubt};
pub use companions::companions;
pub use module::{Error, Module};
pub use naming::{Global, Numeric, Variable};
pub use origin::{Origin, is_runtime_library};
pub use rust_locks::{LockStep, rust_lock_function};
pub use sampling::{Held, Image, Plan, Processor, Routine, StackRule};
pub use source::{Outline, Statement};
pub use space::AddressSpace;
pub use starts::Start;
pub use unwind::{Registers, Stack};

/// Files stored in the trace or mapped beforehand, by the paths that [`companions`] returned.
pub trait Files {
    fn read(&self, path: &Path) -> Option<Bytes>;
}

/// The memory of a stopped guest.
pub trait Memory {
    /// Fills `into`, or returns false if any of it is unmapped.
    fn read(&self, address: Addr, into: &mut [u8]) -> bool;

    /// The heap block that holds `address`, with the size that the program asked for. It tells how
    /// far an array reaches behind a pointer. Without it, glibc's chunk headers are consulted.
    fn block(&self, _address: Addr) -> Option<Range<Addr>> {
        None
    }
}

impl dyn Memory + '_ {
    /// A little-endian integer of up to eight bytes.
    fn integer(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(Addr(address), bytes.get_mut(..size)?).then(|| u64::from_le_bytes(bytes))
    }
}
