//! One executable or shared library. Addresses here are the file's own, before any load bias.

use std::cell::{OnceCell, RefCell};
use std::hash::Hash;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use object::{Architecture, Object, ObjectSymbol};
use racewit_findings::Frame;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::dwarf::DebugInfo;
use crate::elf::{self, Elf, Segment, SymbolTable};
use crate::origin::Ownership;
use crate::source::Sources;
use crate::unwind::CallFrames;
use crate::{Atomicity, Files, LockStep};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a 64-bit ELF file: {source}", path.display())]
    NotElf { path: PathBuf, source: object::Error },
    #[error("{} is not a loadable x86-64 file", path.display())]
    NotLoadable { path: PathBuf },
}

pub struct Module {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Bytes,
    pub(crate) segments: Vec<Segment>,
    pub(crate) got: Vec<Range<u64>>,
    pub(crate) ownership: Ownership,
    pub(crate) sources: Sources,
    pub(crate) frames: Memo<u64, Vec<Frame>>,
    pub(crate) atomicities: Memo<(u64, bool), Atomicity>,
    pub(crate) lock_steps: Memo<u64, Option<LockStep>>,
    pub(crate) has_rust: OnceCell<bool>,
    files: Rc<dyn Files>,
    debug_file: OnceCell<Option<(PathBuf, Bytes)>>,
    symbols: OnceCell<SymbolTable>,
    linked_names: OnceCell<FxHashSet<String>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    call_frames: OnceCell<Option<CallFrames>>,
}

impl Module {
    /// Reads only the headers.
    pub fn parse(path: &Path, elf: Bytes, files: Rc<dyn Files>) -> Result<Module, Error> {
        let file = Elf::parse(&*elf).map_err(|source| Error::NotElf { path: path.to_owned(), source })?;
        let segments = elf::segments(&file);
        if file.architecture() != Architecture::X86_64 || segments.is_empty() {
            return Err(Error::NotLoadable { path: path.to_owned() });
        }
        Ok(Module {
            path: path.to_owned(),
            segments,
            got: elf::section_ranges(&file, |name| name.starts_with(".got")),
            ownership: Ownership::new(path, &file),
            sources: Sources::new(files.clone()),
            frames: Memo::default(),
            atomicities: Memo::default(),
            lock_steps: Memo::default(),
            has_rust: OnceCell::new(),
            files,
            debug_file: OnceCell::new(),
            symbols: OnceCell::new(),
            linked_names: OnceCell::new(),
            debug_info: OnceCell::new(),
            call_frames: OnceCell::new(),
            bytes: elf,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The binary and, if it has one, its separate debug file.
    pub(crate) fn elf_files(&self) -> impl Iterator<Item = &Bytes> {
        [&self.bytes].into_iter().chain(self.debug_file().map(|(_, bytes)| bytes))
    }

    pub(crate) fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| SymbolTable::read(self.elf_files()))
    }

    /// A runtime library's DWARF is large and says nothing that a report needs, so it stays unread.
    pub(crate) fn debug_info(&self) -> Option<&DebugInfo> {
        let load = || {
            let (path, bytes) =
                self.debug_file().map_or((&self.path, &self.bytes), |(path, bytes)| (path, bytes));
            DebugInfo::load(&self.path, path, bytes, self.files.clone())
        };
        self.debug_info.get_or_init(|| (!self.ownership.is_library()).then(load)?).as_ref()
    }

    pub(crate) fn call_frames(&self) -> Option<&CallFrames> {
        self.call_frames.get_or_init(|| CallFrames::new(self)).as_ref()
    }

    /// Whether the module defines or imports a symbol of this name.
    pub(crate) fn links(&self, name: &str) -> bool {
        let names = self.linked_names.get_or_init(|| {
            let files: Vec<_> = self.elf_files().filter_map(|bytes| elf::parse(bytes)).collect();
            let symbols = files.iter().flat_map(|file| file.symbols().chain(file.dynamic_symbols()));
            symbols
                .filter_map(|symbol| symbol.name().ok()?.split(['@', '.']).next().map(str::to_owned))
                .collect()
        });
        names.contains(name)
    }

    /// The bytes from `address` to the end of its segment.
    pub(crate) fn contents(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        let start = segment.in_file.start.checked_add(address - segment.addresses.start)?;
        self.bytes.get(start as usize..segment.in_file.end as usize)
    }

    fn debug_file(&self) -> Option<&(PathBuf, Bytes)> {
        let find = || {
            let file = elf::parse(&self.bytes)?;
            let wanted = !self.ownership.is_library() && !elf::has_dwarf(&file);
            wanted.then(|| elf::debug_file(&self.path, &file, &*self.files))?
        };
        self.debug_file.get_or_init(find).as_ref()
    }
}

/// Remembers the results of a computation, which may itself consult the memo.
pub(crate) struct Memo<K, V>(RefCell<FxHashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Memo(RefCell::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn get(&self, key: K, compute: impl FnOnce() -> V) -> V {
        if let Some(known) = self.0.borrow().get(&key) {
            return known.clone();
        }
        let value = compute();
        self.0.borrow_mut().insert(key, value.clone());
        value
    }
}
