//! Judges code of the standard libraries and other system headers by its frames, as their text is seldom
//! stored.

use std::path::Path;

use super::operations::Accesses;
use crate::demangle::stem;
use crate::dwarf::{Call, Position};
use crate::origin::is_listed;
use crate::paths;

/// Functions that use the compiler's atomic builtins outside the headers that are named for atomics.
const ATOMIC_FUNCTIONS: &str = "_M_get_use_count _M_add_ref_lock _M_add_ref_lock_nothrow _M_release_last_use \
    _M_weak_release _M_is_leaked _M_is_shared __libcpp_relaxed_load __libcpp_acquire_load \
    __libcpp_relaxed_store __is_single_threaded";

/// Functions in those headers that have exclusive access, or only construct.
const PLAIN_FUNCTIONS: &str = "atomic __atomic_base __atomic_float __atomic_ref atomic_ref __cxx_atomic_impl \
    __cxx_atomic_base_impl new default get_mut into_inner";

/// The atomic operation that the innermost frames perform, as far as they are the system's.
pub fn operation(calls: &[Call]) -> Option<Accesses> {
    let frames = calls.iter().map_while(|call| {
        let file =
            &call.position.as_ref().filter(|at| paths::is_system(&at.file) || is_rust_atomic(call, at))?.file;
        Some((file, call.function.as_ref().and_then(|function| function.name()).unwrap_or_default()))
    });
    frames.into_iter().find_map(|(file, name)| accesses_of(file, &name))
}

/// Recognises `core::sync::atomic` in a toolchain that was built in a directory with any name.
fn is_rust_atomic(call: &Call, position: &Position) -> bool {
    let get_name = || call.function.as_ref()?.qualified_name();
    position.file.ends_with("core/src/sync/atomic.rs")
        && get_name().is_none_or(|name| name.starts_with("core::") || !name.contains("::"))
}

/// What a function of the system's does atomically. gcc gives the load of a stored value the position of
/// the store, so the direction matters.
pub fn accesses_of(file: &Path, name: &str) -> Option<Accesses> {
    let name = stem(name);
    let path = file.to_string_lossy();
    // The file's name, or that of a directory such as `__atomic` or `boost/atomic/detail`.
    let is_atomic_file = file.iter().rev().take(3).any(|part| part.to_string_lossy().contains("atomic"));
    let is_atomic = if is_atomic_file || path.ends_with("/ck_pr.h") {
        !is_listed(PLAIN_FUNCTIONS, name)
    } else {
        is_listed(ATOMIC_FUNCTIONS, name)
            || name.contains("atomic_")
            || name == "_M_release" && path.ends_with("shared_ptr_base.h")
    };
    is_atomic.then(|| match name.rsplit('_').next() {
        Some("load") => Accesses::Load,
        Some("store") => Accesses::Store,
        _ => Accesses::Any,
    })
}
