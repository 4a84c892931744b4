//! Where debug info lives when it is not in the binary. The rules are gdb's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object::Object;
use path_clean::PathClean;

use super::Elf;
use crate::Files;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The separate debug file of the binary at `path`, by build id or else by debug link.
pub fn debug_file(path: &Path, file: &Elf, files: &dyn Files) -> Option<(PathBuf, Bytes)> {
    let by_id = file.build_id().ok().flatten().and_then(|id| with_build_id(build_id_path(id), id, files));
    by_id.or_else(|| {
        let (name, checksum) = file.gnu_debuglink().ok()??;
        let folder = path.parent()?;
        let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        [folder.to_owned(), folder.join(".debug"), mirrored].into_iter().find_map(|folder| {
            let candidate = folder.join(OsStr::from_bytes(name));
            let bytes = files.read(&candidate)?;
            (crc32fast::hash(&bytes) == checksum).then_some((candidate, bytes))
        })
    })
}

/// The file into which dwz moved what several debug files had in common.
pub fn alt_file(path: &Path, file: &Elf, files: &dyn Files) -> Option<(PathBuf, Bytes)> {
    let (name, id) = file.gnu_debugaltlink().ok()??;
    let named = path.parent()?.join(OsStr::from_bytes(name)).clean();
    with_build_id(named, id, files).or_else(|| with_build_id(build_id_path(id), id, files))
}

/// Where the package of a binary's split DWARF would be.
pub fn package_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".dwp");
    name.into()
}

fn build_id_path(id: &[u8]) -> PathBuf {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (folder, name) = hex.split_at(hex.len().min(2));
    format!("{DEBUG_ROOT}/.build-id/{folder}/{name}.debug").into()
}

fn with_build_id(path: PathBuf, id: &[u8], files: &dyn Files) -> Option<(PathBuf, Bytes)> {
    let bytes = files.read(&path)?;
    let matches = super::parse(&bytes)?.build_id().ok()?? == id;
    matches.then_some((path, bytes))
}
