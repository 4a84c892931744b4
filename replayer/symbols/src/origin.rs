//! Whose code and data is whose: the user's, or a runtime library's.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;

use racewit_format::{Addr, MARK_SECTION};
use rangemap::RangeMap;

use crate::elf::{self, Elf, Symbol};
use crate::{AddressSpace, Module, demangle};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    User,
    Runtime,
    /// A runtime whose business is synchronisation: OpenMP's, libatomic or liburcu.
    SyncLibrary,
}

const RUNTIME_LIBRARIES: &str = "ld libc libm libmvec libdl librt libutil libpthread libresolv libanl \
    libBrokenLocale libthread_db libc_malloc_debug libstdc++ libc++ libc++abi libgcc_s libunwind \
    libjemalloc libmimalloc libtcmalloc linux-vdso";
const RUNTIME_FAMILIES: &str = "ld-linux ld-musl libnss_ libtcmalloc_ libmimalloc- libunwind-";
const SYNC_LIBRARIES: &str = "libatomic libgomp libomp libomp5 libiomp5";

/// Beginnings of symbols that only the C and C++ runtimes define.
const RUNTIME_SYMBOLS: &str = "__libc_ _IO_ _dl_ _nl_ __cxa_ __gxx_ _Unwind_ __pthread_ __assert_ __errno_ \
    __stack_chk_ _ZNSt _ZNKSt _ZSt _ZNSo _ZNSi _ZNSs _ZN10__cxxabiv1 _ZNK10__cxxabiv1 _ZN9__gnu_cxx _Znw _Zna \
    _ZdlPv _ZdaPv _ZTVSt _ZTVNSt";
const OPENMP_SYMBOLS: &str = "GOMP_ gomp_ GOACC_ goacc_ __kmp";

/// The C library's variables whose names are not reserved.
const RUNTIME_VARIABLES: &str = "stdin stdout stderr environ optind optarg opterr optopt tzname timezone \
    daylight signgam program_invocation_name program_invocation_short_name main_arena mp_ list_all_lock \
    free_list free_list_lock list_lock narenas tcache_key global_max_fast";

/// Where the compilation units of a runtime come from, when its static archive has debug info.
const RUNTIME_SOURCES: &str = "/libgcc/ /libstdc++-v3/ /libgomp/ /libatomic/ /glibc- /sysdeps/ /musl- \
    /libcxx/src/ /libcxxabi/ /libunwind/src/";

/// Whether this is the C, C++ or OpenMP runtime, or a well-known allocator.
pub fn is_runtime_library(path: &Path, elf: &[u8]) -> bool {
    elf::parse(elf).is_some_and(|file| library_origin(path, &file) != Origin::User)
}

fn library_origin(path: &Path, file: &Elf) -> Origin {
    let name = elf::soname(file).or_else(|| path.file_name()?.to_str().filter(|name| name.contains(".so")));
    let stem = name.and_then(|name| name.split('.').next()).unwrap_or_default();
    // Python wheels rename the copy they carry, as in `libgomp-a34b3233`.
    if is_listed(SYNC_LIBRARIES, stem) || has_prefix("libgomp- liburcu", stem) {
        Origin::SyncLibrary
    } else if is_listed(RUNTIME_LIBRARIES, stem) || has_prefix(RUNTIME_FAMILIES, stem) {
        Origin::Runtime
    } else {
        Origin::User
    }
}

/// Whether `name` is one of the words of `list`.
pub(crate) fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|word| word == name)
}

pub(crate) fn has_prefix(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|prefix| name.starts_with(prefix))
}

pub(crate) struct Ownership {
    whole: Origin,
    is_loader: bool,
    plt: Vec<Range<u64>>,
    marks: Option<Range<u64>>,
    /// Present in a static binary, where the runtime's code lies among the user's.
    mixed: Option<OnceCell<StaticLayout>>,
}

impl Ownership {
    pub fn new(path: &Path, file: &Elf) -> Ownership {
        Ownership {
            whole: library_origin(path, file),
            is_loader: elf::soname(file).is_some_and(|name| name.starts_with("ld-linux")),
            plt: elf::section_ranges(file, |name| name.starts_with(".plt") || name == ".iplt"),
            marks: elf::section_ranges(file, |name| name == MARK_SECTION).pop(),
            mixed: elf::is_static(file).then(OnceCell::new),
        }
    }

    pub fn is_library(&self) -> bool {
        self.whole != Origin::User
    }

    fn is_mark_stub(&self, pc: u64) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.contains(&pc))
    }

    pub fn is_stub(&self, pc: u64) -> bool {
        self.plt.iter().any(|stubs| stubs.contains(&pc))
    }
}

struct StaticLayout {
    /// The code that is not the user's.
    runtime: RangeMap<u64, Origin>,
    user_has_lines: bool,
}

impl StaticLayout {
    fn new(module: &Module) -> StaticLayout {
        let functions = module.symbols().functions();
        let span = |symbol: &Symbol| symbol.address..symbol.address.saturating_add(symbol.size.max(1));
        let described: Vec<_> = (module.debug_info().into_iter())
            .flat_map(|info| info.code_ranges())
            .filter(|(_, unit)| {
                let path = unit.path();
                !RUNTIME_SOURCES.split_ascii_whitespace().any(|part| path.to_string_lossy().contains(part))
            })
            .map(|(range, _)| range)
            .collect();

        // The linker places the startup files, the user's objects and then the archives, in that order.
        // Cold and startup code of all three comes before them, and is told apart by name.
        let start =
            functions.iter().find(|symbol| symbol.name() == "_start").map_or(0, |symbol| symbol.address);
        let is_reserved = |name| has_prefix(RUNTIME_SYMBOLS, name) || has_prefix(OPENMP_SYMBOLS, name);
        let archives = (functions.iter())
            .find(|symbol| {
                symbol.address > start && symbol.strong && is_reserved(symbol.name()) && !is_startup(symbol)
            })
            .map_or(u64::MAX, |symbol| symbol.address);

        let mut runtime = RangeMap::new();
        let user_has_lines = !described.is_empty();
        if user_has_lines {
            runtime.insert(0..u64::MAX, Origin::Runtime);
        } else if archives < u64::MAX {
            runtime.insert(archives..u64::MAX, Origin::Runtime);
        }
        for symbol in functions {
            let name = symbol.name();
            if demangle::is_rust(name) || name == "main" {
                runtime.remove(span(symbol));
            } else if name == "_start" || symbol.address < start && is_reserved(name) {
                runtime.insert(span(symbol), Origin::Runtime);
            }
        }
        let mut openmp = functions
            .iter()
            .filter(|symbol| symbol.address >= archives && has_prefix(OPENMP_SYMBOLS, symbol.name()));
        if let Some(first) = openmp.next() {
            runtime.insert(first.address..span(openmp.next_back().unwrap_or(first)).end, Origin::SyncLibrary);
        }
        for range in described {
            runtime.remove(range);
        }
        StaticLayout { runtime, user_has_lines }
    }
}

/// Functions of the startup files, and the operators that a program may replace with its own.
fn is_startup(symbol: &Symbol) -> bool {
    has_prefix("_dl_relocate_static_pie _Znw _Zna _ZdlPv _ZdaPv", symbol.name())
}

impl Module {
    pub(crate) fn origin(&self, pc: u64) -> Origin {
        if self.ownership.is_stub(pc) || self.ownership.is_mark_stub(pc) {
            return Origin::Runtime;
        }
        match self.static_layout() {
            Some(layout) => layout.runtime.get(&pc).copied().unwrap_or(Origin::User),
            None => self.ownership.whole,
        }
    }

    /// Whether the variable of this symbol is a runtime's. `described` says that DWARF knows of it.
    pub(crate) fn is_runtime_data(&self, symbol: &str, described: bool) -> bool {
        let reserved = || {
            has_prefix(RUNTIME_SYMBOLS, symbol)
                || has_prefix(OPENMP_SYMBOLS, symbol)
                || has_prefix(".gomp_critical_user_ __gcov __llvm_gcov __llvm_prf __prof", symbol)
                || is_listed(RUNTIME_VARIABLES, symbol.trim_start_matches('_'))
        };
        let linked_in = |layout: &StaticLayout| {
            let is_users = demangle::is_rust(symbol) || symbol.starts_with("_ZGV");
            !is_users && (layout.user_has_lines || symbol.starts_with('_') && !symbol.starts_with("_Z"))
        };
        self.ownership.is_library()
            || !described && (reserved() || self.static_layout().is_some_and(linked_in))
    }

    fn static_layout(&self) -> Option<&StaticLayout> {
        let layout = self.ownership.mixed.as_ref().filter(|_| !self.ownership.is_library())?;
        Some(layout.get_or_init(|| StaticLayout::new(self)))
    }
}

impl AddressSpace {
    /// Whether this is the code of glibc's dynamic linker.
    pub fn is_loader(&self, pc: Addr) -> bool {
        self.locate(pc).is_some_and(|(module, _)| module.ownership.is_loader)
    }

    /// Whether the code is in a procedure linkage table.
    pub fn is_stub(&self, pc: Addr) -> bool {
        self.locate(pc).is_some_and(|(module, pc)| module.ownership.is_stub(pc))
    }

    /// Where the [`MARK_SECTION`] of the module at `within` lies, and its contents.
    pub fn mark_stubs(&self, within: Addr) -> Option<(Addr, &[u8])> {
        let (module, linked_at) = self.locate(within)?;
        let marks = module.ownership.marks.as_ref()?;
        let code = module.contents(marks.start)?.get(..(marks.end - marks.start) as usize)?;
        Some((within + marks.start.wrapping_sub(linked_at), code))
    }

    pub fn is_mark_stub(&self, pc: Addr) -> bool {
        self.locate(pc).is_some_and(|(module, pc)| module.ownership.is_mark_stub(pc))
    }

    /// Whose code this is. Code outside any module was generated by the user's program.
    pub fn origin(&self, pc: Addr) -> Origin {
        self.locate(pc).map_or(Origin::User, |(module, pc)| module.origin(pc))
    }
}
