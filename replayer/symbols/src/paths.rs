//! What the path of a source file says about it.

use std::path::Path;

use crate::origin::is_listed;

/// Whether the file is a system header or part of Rust's standard library.
pub fn is_system(path: &Path) -> bool {
    const SOURCE_EXTENSIONS: [&str; 4] = ["c", "cc", "cpp", "cxx"];
    if is_rust(path) {
        return is_rust_standard_library(path);
    }
    let text = path.to_string_lossy();
    let is_installed = text.starts_with("/usr/include/") || text.contains("/sysroot/usr/include/");
    let is_header =
        !path.extension().is_some_and(|extension| SOURCE_EXTENSIONS.iter().any(|each| extension == *each));
    let is_in_library_directory =
        ["/usr/lib/", "/usr/lib64/"].iter().any(|root| text.starts_with(root)) && text.contains("/include");
    is_installed
        || text.contains("<built-in>")
        || is_header && (is_in_library_directory || is_compiler_header(&text))
}

/// Whether `path` is in a toolchain's versioned directory, such as `include/c++/12` or `lib/clang/19/include`.
fn is_compiler_header(path: &str) -> bool {
    let starts_with_version =
        |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit()) || rest.starts_with("v1/");
    let follows = |marker: &str| path.split_once(marker).map(|(_, rest)| rest);
    // gcc's directory is `lib/gcc/TARGET/VERSION`.
    let gcc_version = follows("/lib/gcc/").and_then(|rest| Some(rest.split_once('/')?.1));
    let compiler_directories = [gcc_version, follows("/lib/clang/")];
    path.contains("/include/") && follows("/c++/").is_some_and(starts_with_version)
        || compiler_directories
            .into_iter()
            .flatten()
            .any(|rest| starts_with_version(rest) && rest.contains("/include"))
}

/// The library is at `/rustc/HASH/library`, in a directory such as `rustlib/src/rust` or `rustc-1.100.0-src`, or at a
/// relative path. A user's workspace may have a `library/core` of its own.
fn is_rust_standard_library(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let is_toolchain_root = |root: &str| {
        root.is_empty()
            || root
                .trim_end_matches('/')
                .rsplit('/')
                .next()
                .is_some_and(|name| name == "rust" || name.starts_with("rustc"))
    };
    let mut roots = ["library/core/src/", "library/alloc/src/", "library/std/src/"]
        .into_iter()
        .filter_map(|part| text.split_once(part));
    ["/rustc/", "/rust/deps/"].iter().any(|root| text.starts_with(root))
        || text.contains("/lib/rustlib/src/")
        || roots.any(|(root, _)| is_toolchain_root(root))
}

/// Whether the file belongs to the compiler, a standard library or the kernel. Traces do not hold those, and the
/// names of their functions tell which are atomic.
pub fn is_toolchain(path: &Path) -> bool {
    /// The C library's headers that define functions.
    const C_HEADERS: &str = "argp.h argz.h ctype.h inttypes.h math.h netdb.h pthread.h stdio.h stdlib.h string.h \
        strings.h unistd.h wchar.h";
    let is_c_library = |root: &Path| {
        let parts = path.strip_prefix(root).into_iter().flatten().find(|part| *part != "x86_64-linux-gnu");
        let first = parts.and_then(|part| part.to_str()).unwrap_or_default();
        is_listed(C_HEADERS, first) || is_listed("sys linux asm asm-generic", first)
    };
    is_system(path) && installed_in(path).is_none_or(is_c_library)
}

/// The `usr/include` that holds the file, if it is the header of an installed library. The C++ library's
/// are not: its frames tell what they do.
pub fn installed_in(path: &Path) -> Option<&Path> {
    let is_installed = is_system(path) && !path.iter().any(|part| part == "c++" || part == "bits");
    path.ancestors().find(|folder| folder.ends_with("usr/include")).filter(|_| is_installed)
}

/// Whether a trace may hold the file's text.
pub fn is_storable(path: &Path) -> bool {
    !is_system(path) || installed_in(path).is_some()
}

pub fn is_rust(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "rs")
}

pub fn is_assembly(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["s", "S", "asm"].iter().any(|known| extension == *known))
}

/// Whether the file is neither the system's nor part of a crate that Cargo has fetched.
pub fn is_users(path: &Path) -> bool {
    !is_system(path)
        && !["/registry/src/", "/git/checkouts/"].iter().any(|part| path.to_string_lossy().contains(part))
}
