//! Finds the files on disk that a binary's debug info needs, so that a trace can hold them.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use gimli::{DwarfSections, EndianSlice, LittleEndian};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::dwarf::{file_paths, split_paths};
use crate::elf::{self, Elf};
use crate::source::{Include, includes, list_search_directories};
use crate::{Files, is_runtime_library, paths};

/// Twice the size of SQLite's amalgamation, the largest source file in common use.
const MAX_SOURCE: u64 = 20 << 20;
/// C and C++ sources decide verdicts, whereas Rust sources only illustrate them.
const C_BUDGET: u64 = 128 << 20;
const RUST_BUDGET: u64 = 16 << 20;

/// The existing files that the debug info of `elf`, found at `path`, needs: its separate debug file,
/// dwz file, split DWARF, the user's sources and the headers of installed libraries. A runtime library
/// needs none.
pub fn companions(path: &Path, elf: &[u8]) -> Vec<PathBuf> {
    let Some(binary) = elf::parse(elf).filter(|_| !is_runtime_library(path, elf)) else { return Vec::new() };
    let separate = (!elf::has_dwarf(&binary)).then(|| elf::debug_file(path, &binary, &Disk)).flatten();
    let (debug_path, debug_bytes) = separate.as_ref().map_or((path, elf), |(path, bytes)| (path, bytes));
    let Some(debug) = elf::parse(debug_bytes) else { return Vec::new() };
    let alt = elf::alt_file(debug_path, &debug, &Disk);
    let package = Some(elf::package_path(path)).filter(|package| package.is_file());

    let own_sections = sections(&debug);
    let alt_sections = alt.as_ref().and_then(|(_, bytes)| elf::parse(bytes)).map(|file| sections(&file));
    let dwarf =
        own_sections.borrow_with_sup(alt_sections.as_ref(), |data| EndianSlice::new(data, LittleEndian));

    let mut found: Vec<_> =
        separate.iter().chain(&alt).map(|(path, _)| path.clone()).chain(package.clone()).collect();
    let mut sources = SourceSet::default();
    for unit in dwarf.units().map_while(Result::ok).filter_map(|header| dwarf.unit(header).ok()) {
        let unit = unit.unit_ref(&dwarf);
        if package.is_none() {
            found.extend(split_paths(unit, path).into_iter().find(|split| split.is_file()));
        }
        sources.add_unit(file_paths(unit));
    }
    found.extend(sources.finish());
    found
}

fn sections<'data>(file: &Elf<'data>) -> DwarfSections<Cow<'data, [u8]>> {
    use gimli::SectionId::*;
    let Ok(sections) = DwarfSections::load(|id| {
        let needed = matches!(
            id,
            DebugAbbrev | DebugAddr | DebugInfo | DebugLine | DebugLineStr | DebugStr | DebugStrOffsets
        );
        Ok::<_, Infallible>(needed.then(|| elf::section(file, id.name())).flatten().unwrap_or_default())
    });
    sections
}

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> Option<Bytes> {
        path.is_file().then(|| fs::read(path).ok())?.map(Bytes::from)
    }
}

/// Whether `contents` is a header of glibc or of the kernel. Every program includes those, and they have no atomics.
fn is_platform_header(contents: &[u8]) -> bool {
    /// The licence notice is within this many bytes of the start.
    const NOTICE_LENGTH: usize = 1024;
    let notice = String::from_utf8_lossy(&contents[..contents.len().min(NOTICE_LENGTH)]);
    notice.contains("GNU C Library") || notice.contains("Linux-syscall-note")
}

#[derive(Default)]
struct SourceSet {
    /// The size of every path tried, if it is a regular file that is small enough.
    sizes: FxHashMap<PathBuf, Option<u64>>,
    seen: FxHashSet<PathBuf>,
    c: Vec<PathBuf>,
    c_bytes: u64,
    rust: Vec<PathBuf>,
}

impl SourceSet {
    /// Takes the files of one line table and the headers they include: the table leaves out a header
    /// that holds only macros.
    fn add_unit(&mut self, mut pending: Vec<PathBuf>) {
        pending.retain(|path| paths::is_storable(path));
        let folders = list_search_directories(&pending);
        while let Some(path) = pending.pop() {
            let Some(size) = self.size(&path).filter(|_| self.seen.insert(path.clone())) else { continue };
            if paths::is_rust(&path) {
                self.rust.push(path);
            } else if self.c_bytes + size <= C_BUDGET {
                let contents = fs::read(&path).unwrap_or_default();
                if paths::is_system(&path) && is_platform_header(&contents) {
                    continue;
                }
                self.c_bytes += size;
                for include in includes(&contents) {
                    pending.extend(self.resolve(&include, &path, &folders));
                }
                self.c.push(path);
            }
        }
    }

    fn resolve(&mut self, include: &Include, from: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
        include.candidates(from, folders).find(|candidate| self.size(candidate).is_some())
    }

    fn size(&mut self, path: &Path) -> Option<u64> {
        *self.sizes.entry(path.to_owned()).or_insert_with(|| {
            // The kernel's endless pseudo-files call themselves regular and empty.
            let metadata = fs::metadata(path).ok().filter(|metadata| metadata.is_file())?;
            Some(metadata.len()).filter(|size| (1..=MAX_SOURCE).contains(size))
        })
    }

    fn finish(mut self) -> Vec<PathBuf> {
        // The project's own crates come before its dependencies.
        self.rust.sort_by_key(|path| path.iter().any(|part| part == "registry"));
        let mut total = 0;
        self.c.extend(self.rust.into_iter().take_while(|path| {
            total += self.sizes[path].unwrap_or(0);
            total <= RUST_BUDGET
        }));
        self.c
    }
}
