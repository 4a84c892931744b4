//! Recognises the operations of Rust's standard locks, which call no library and so cannot be hooked
//! like those of pthreads.

use racewit_format::Addr;

use crate::{AddressSpace, Module, demangle, elf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockStep {
    Lock,
    Unlock,
    ReadLock,
    ReadUnlock,
    WriteLock,
    WriteUnlock,
}

#[derive(Clone, Copy)]
enum Lock {
    Mutex,
    RwLock,
}

/// The step that an out-of-line function performs on its first argument, by its mangled symbol, and
/// whether it is a `try_` variant, which returns its success in `al`.
pub fn rust_lock_function(symbol: &str) -> Option<(LockStep, bool)> {
    if !symbol.contains("futex") {
        return None;
    }
    // For example `std::sys::sync::mutex::futex::Mutex::lock`.
    let name = demangle::rust(symbol)?;
    let (owner, method) = name.rsplit_once("::")?;
    let lock = match owner.strip_prefix("std::sys::")?.rsplit("::").next()? {
        "Mutex" => Lock::Mutex,
        "RwLock" => Lock::RwLock,
        _ => return None,
    };
    Some((step(lock, method)?, method.starts_with("try_")))
}

fn step(lock: Lock, method: &str) -> Option<LockStep> {
    Some(match (lock, method) {
        (Lock::Mutex, "lock" | "lock_contended" | "try_lock") => LockStep::Lock,
        (Lock::Mutex, "unlock") => LockStep::Unlock,
        (Lock::RwLock, "read" | "read_contended" | "try_read") => LockStep::ReadLock,
        (Lock::RwLock, "write" | "write_contended" | "try_write") => LockStep::WriteLock,
        (Lock::RwLock, "read_unlock") => LockStep::ReadUnlock,
        (Lock::RwLock, "write_unlock") => LockStep::WriteUnlock,
        _ => return None,
    })
}

impl AddressSpace {
    /// The lock operation of which the locked instruction at `pc` is the inlined fast path. Within an
    /// out-of-line function there is none: [`rust_lock_function`] accounts for those.
    pub fn rust_lock_step(&self, pc: Addr) -> Option<LockStep> {
        let (module, pc) = self.locate(pc).filter(|(module, _)| module.has_rust())?;
        module.lock_steps.get(pc, || module.lock_step(pc))
    }
}

impl Module {
    fn has_rust(&self) -> bool {
        *self.has_rust.get_or_init(|| {
            let signed_by_rustc = || {
                let comment = elf::section(&elf::parse(&self.bytes)?, ".comment")?;
                Some(comment.split(|&byte| byte == 0).any(|tool| tool.starts_with(b"rustc")))
            };
            let has_rust_symbols =
                || self.symbols().functions().iter().any(|each| demangle::is_rust(each.name()));
            !self.ownership.is_library() && signed_by_rustc().unwrap_or_else(has_rust_symbols)
        })
    }

    fn lock_step(&self, pc: u64) -> Option<LockStep> {
        if self.symbols().function_at(pc).is_some_and(|symbol| rust_lock_function(symbol.name()).is_some()) {
            return None;
        }
        // The innermost of the lock's own methods decides, so that the wake-up which follows an unlock is
        // not taken for a second one. Files identify them, as line tables alone carry no qualified names.
        let calls = self.calls(pc);
        let (lock, call) = calls.iter().find_map(|call| {
            let file = &call.position.as_ref()?.file;
            let lock = [("sync/mutex/futex.rs", Lock::Mutex), ("sync/rwlock/futex.rs", Lock::RwLock)]
                .into_iter()
                .find(|(name, _)| file.ends_with(name) && crate::paths::is_system(file))?;
            Some((lock.1, call))
        })?;
        step(lock, &call.function.as_ref()?.name()?)
    }
}
