//! Finds the binary under test.

use std::path::{self, Path, PathBuf};
use std::sync::LazyLock;

/// Cargo builds a binary only for the tests of its own package, so one found lying in the target
/// folder could be stale.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(named) = std::env::var_os("RACEWIT") {
        // Cargo runs tests in their package's folder, but is itself run from the workspace's.
        return path::absolute(workspace().join(named)).expect("RACEWIT is a path");
    }
    let build = escargot::CargoBuild::new()
        .manifest_path(workspace().join("Cargo.toml"))
        .arg("--workspace")
        .bin("racewit")
        // With a test among the targets, the libraries get the features that they have just been built with.
        .arg("--test=software")
        .current_release();
    // Cargo sets these for this package, and a build script that watches them would run again.
    let own = std::env::vars_os().map(|(name, _)| name);
    let own = own.filter(|name| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    });
    let build = own.fold(build, |build, name| build.env_remove(name));
    build.run().unwrap_or_else(|error| panic!("cannot build racewit: {error}")).path().to_owned()
});

pub fn racewit_binary() -> &'static Path {
    &BINARY
}

pub(crate) fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is inside the workspace")
}
