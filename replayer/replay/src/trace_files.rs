//! The files that a trace holds, and the debug info in them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use racewit_format::{Addr, FileId, FileInfo, StreamId, Trace, Writer};
use racewit_guest::{Guest, StoredFile};
use racewit_kernel::SharedCallLog;
use racewit_machine::host;
pub use racewit_symbols::companions;
use racewit_symbols::{AddressSpace, Files, Module, Outline, Registers, Stack};

use crate::Error;
use crate::observe::Screen;
use crate::replay::Forks;

pub fn path_of(info: &FileInfo) -> &Path {
    Path::new(OsStr::from_bytes(&info.path))
}

struct Store {
    trace: Rc<Trace>,
    companions: HashMap<PathBuf, FileId>,
    /// Companions that the trace lacks and this machine has.
    found: HashMap<PathBuf, Bytes>,
    read: RefCell<HashMap<FileId, Bytes>>,
    /// The files of separate debug info that have been used.
    debug_files: RefCell<Vec<PathBuf>>,
}

impl Store {
    fn contents(&self, id: FileId) -> Result<Bytes, Error> {
        if let Some(contents) = self.read.borrow().get(&id) {
            return Ok(contents.clone());
        }
        let contents = self.trace.contents(id)?;
        // Mapped data is seldom mapped twice, and there can be any amount of it.
        if contents.starts_with(b"\x7fELF") || self.trace.file_info(id)?.companion {
            self.read.borrow_mut().insert(id, contents.clone());
        }
        Ok(contents)
    }
}

impl Files for Store {
    fn read(&self, path: &Path) -> Option<Bytes> {
        self.companions
            .get(path)
            .and_then(|id| self.contents(*id).ok())
            .or_else(|| self.found.get(path).cloned())
            .inspect(|file| {
                self.debug_files.borrow_mut().extend(file.starts_with(b"\x7fELF").then(|| path.into()))
            })
    }
}

pub struct Library {
    /// In a witness, the index of the first event that is not the recording's.
    pub steered_from: Option<u64>,
    /// Present if a child may start at its fork.
    pub forks: Option<RefCell<Forks>>,
    /// Present while suspects get a second look, in which the accesses that it covers do not count.
    pub screen: RefCell<Option<Rc<Screen>>>,
    /// The call log of the stream that was replayed last.
    call_log: RefCell<Option<(StreamId, SharedCallLog)>>,
    store: Rc<Store>,
    modules: RefCell<HashMap<FileId, Option<Rc<Module>>>>,
    outlines: RefCell<HashMap<PathBuf, Option<Rc<Outline>>>>,
}

impl Library {
    pub fn new(trace: Trace, steered_from: Option<u64>) -> Library {
        let companions = trace.files().filter(|(_, info)| info.companion);
        let companions = companions.map(|(id, info)| (path_of(info).into(), id)).collect();
        let store = Store {
            trace: Rc::new(trace),
            companions,
            found: HashMap::new(),
            read: RefCell::default(),
            debug_files: RefCell::default(),
        };
        Library {
            steered_from,
            forks: None,
            screen: RefCell::default(),
            call_log: RefCell::default(),
            store: Rc::new(store),
            modules: RefCell::default(),
            outlines: RefCell::default(),
        }
    }

    pub(crate) fn get_call_log(&self, stream: StreamId) -> SharedCallLog {
        let mut current = self.call_log.borrow_mut();
        current.take_if(|(id, _)| *id != stream);
        current.get_or_insert_with(|| (stream, SharedCallLog::default())).1.clone()
    }

    pub fn is_witness(&self) -> bool {
        self.steered_from.is_some()
    }

    /// Maps the debug info that was not there when the trace was recorded. This must precede sealing.
    pub fn find_companions(&mut self) {
        let Some(store) = Rc::get_mut(&mut self.store) else { return };
        let trace = Rc::clone(&store.trace);
        // Only ELF files have a time of last change.
        for (id, info) in trace.files().filter(|(_, info)| !info.companion && info.modified != 0) {
            let Ok(elf) = store.contents(id) else { continue };
            for path in companions(path_of(info), &elf) {
                if !store.companions.contains_key(&path)
                    && let Ok(contents) = File::open(&path).and_then(host::map_file)
                {
                    store.found.insert(path, contents);
                }
            }
        }
    }

    /// Whether the access that the thread stands at does not count.
    pub fn overlooks(&self, space: &AddressSpace, guest: &Guest, thread: racewit_format::ThreadId) -> bool {
        self.screen.borrow().as_ref().is_some_and(|screen| screen.covers(space, guest, thread))
    }

    pub fn trace(&self) -> &Trace {
        &self.store.trace
    }

    pub fn file(&self, id: FileId) -> Result<StoredFile, Error> {
        Ok(StoredFile { id, start: self.trace().file_info(id)?.start, contents: self.store.contents(id)? })
    }

    /// Returns `None` if the source at `path` is missing, or disagrees with the debug info of a parsed module.
    pub fn outline(&self, path: &Path) -> Option<Rc<Outline>> {
        let is_stale = || self.modules.borrow().values().flatten().any(|module| module.is_source_stale(path));
        let read =
            || self.store.read(path).filter(|_| !is_stale()).map(|source| Rc::new(Outline::new(&source)));
        self.outlines.borrow_mut().entry(path.to_owned()).or_insert_with(read).clone()
    }

    pub fn companion_paths(&self) -> impl Iterator<Item = &Path> {
        self.store.companions.keys().chain(self.store.found.keys()).map(PathBuf::as_path)
    }

    pub fn debug_files(&self) -> Vec<PathBuf> {
        self.store.debug_files.borrow().clone()
    }

    /// Copies a source or debug file to a witness, if there is one of that path.
    pub fn copy_companion(&self, path: &Path, to: &mut Writer<impl std::io::Write>) -> Result<(), Error> {
        if let Some(id) = self.store.companions.get(path) {
            to.copy_file(self.trace(), *id)?;
        } else if let Some(contents) = self.store.found.get(path) {
            let id = FileId(rustc_hash::FxBuildHasher.hash_one(path));
            let path = path.as_os_str().as_bytes().to_vec();
            let info =
                FileInfo { path, start: 0, length: contents.len() as u64, modified: 0, companion: true };
            to.file(id, &info, contents)?;
        }
        Ok(())
    }

    pub fn module(&self, id: FileId) -> Option<Rc<Module>> {
        let parse = || {
            let info = self.trace().file_info(id).ok().filter(|info| info.start == 0)?;
            Module::parse(path_of(info), self.store.contents(id).ok()?, self.store.clone()).ok().map(Rc::new)
        };
        self.modules.borrow_mut().entry(id).or_insert_with(parse).clone()
    }
}

/// A guest's memory as the debug info wants to read it, with a heap block whose size is known.
pub struct View<'g>(pub &'g Guest, pub Option<std::ops::Range<Addr>>);

impl racewit_symbols::Memory for View<'_> {
    fn read(&self, address: Addr, into: &mut [u8]) -> bool {
        self.0.memory().read(address, into).is_ok()
    }

    fn block(&self, address: Addr) -> Option<std::ops::Range<Addr>> {
        self.1.clone().filter(|block| block.contains(&address))
    }
}

pub fn unwind(space: &AddressSpace, guest: &Guest, thread: racewit_format::ThreadId) -> Stack {
    let cpu = guest.cpu(thread);
    space.unwind(&Registers { general: cpu.general, pc: cpu.pc, fs_base: cpu.fs_base }, &View(guest, None))
}
