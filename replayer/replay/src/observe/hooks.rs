//! The well-known functions, and the memory that a call to one is about to access.

use racewit_format::Addr;
use racewit_machine::{Access, Cpu, Extent, Memory, span};
use racewit_symbols::{LockStep, Origin, rust_lock_function};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::instrumented_atomics::Stub;

/// Unless a variant says otherwise, the first argument is the object and 0 means success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Hook {
    Lock {
        shared: bool,
    },
    Unlock,
    /// Rust's locks return nothing, or whether a try succeeded.
    RustLock {
        shared: bool,
        tries: bool,
    },
    /// The second argument is the mutex.
    Wait,
    Signal,
    Post,
    Take,
    BarrierInit,
    Barrier,
    /// Starts or ends the life of a lock or its like.
    Reset,
    Create,
    Join,
    Allocate(Size),
    /// `posix_memalign`.
    AllocateInto,
    Reallocate,
    Free,
    UsableSize,
    /// Touches only the allocator's own memory.
    Housekeeping,
    Text(Text),
    /// An atomic operation in a build by `racewit cc`.
    Mark(Stub),
}

/// Where an allocating function takes its size from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Size {
    First,
    Second,
    Product,
}

/// The `mem*` and `str*` functions, whose code reads past the bytes that they are defined to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Text {
    Copy,
    Set,
    /// `wmemset`, which may share the code of `memset`.
    SetWide,
    /// `bounded` functions take a length as their last argument.
    Compare {
        bounded: bool,
        string: bool,
        folds_case: bool,
    },
    Find {
        bounded: bool,
        string: bool,
    },
    /// Reads all of one string, or of two.
    Scan {
        bounded: bool,
    },
    ScanBoth,
    /// Reads as many bytes as its third argument says.
    ScanBlock,
    /// Reads the first string up to a byte that is, or is not, in the second.
    Span {
        accepts: bool,
    },
    CopyString {
        bounded: bool,
        appends: bool,
    },
    /// Works on `wchar_t` strings: reads one or two, or copies the second to the first.
    Wide {
        both: bool,
        copies: bool,
    },
}

pub type Accesses = SmallVec<[Access; 2]>;

impl Hook {
    pub fn for_symbol(name: &str, origin: impl FnOnce() -> Origin) -> Option<Hook> {
        // An unlock is known by its locked instruction, wherever that is.
        let rust = |(step, tries)| match step {
            LockStep::Lock | LockStep::WriteLock => Some(Hook::RustLock { shared: false, tries }),
            LockStep::ReadLock => Some(Hook::RustLock { shared: true, tries }),
            _ => None,
        };
        // A program's own function of the same name is just more of its code, unless it allocates.
        let in_runtime =
            synchronisation(name).or_else(|| text(name).map(Hook::Text)).or_else(|| operator(name));
        in_runtime
            .filter(|_| origin() != Origin::User)
            .or_else(|| allocation(name))
            .or_else(|| rust_lock_function(name).and_then(rust))
    }

    #[inline]
    pub fn is_allocator(self) -> bool {
        use Hook::*;
        matches!(self, Allocate(_) | AllocateInto | Reallocate | Free | UsableSize | Housekeeping)
    }

    /// The block that a call has allocated.
    #[inline]
    pub fn allocated(
        self,
        [first, second, third]: [u64; 3],
        result: u64,
        memory: &Memory,
    ) -> Option<std::ops::Range<Addr>> {
        let (start, size) = match self {
            Hook::Allocate(Size::First) => (result, first),
            Hook::Allocate(Size::Second) | Hook::Reallocate => (result, second),
            Hook::Allocate(Size::Product) => (result, first.saturating_mul(second)),
            Hook::AllocateInto if result as i32 == 0 => (memory.get(Addr(first)).ok()?, third),
            _ => return None,
        };
        (start != 0).then(|| racewit_machine::span(Addr(start), size))
    }

    /// Whether what it does to its own object counts as atomic.
    pub fn is_atomic(self) -> bool {
        !matches!(
            self,
            Hook::Text(_) | Hook::Create | Hook::Reset | Hook::BarrierInit | Hook::Free | Hook::Reallocate
        )
    }

    #[inline]
    pub fn only_reads_object(self) -> bool {
        use Hook::*;
        matches!(self, Lock { .. } | Unlock | Wait | Signal | Post | Take | Barrier)
    }

    /// What a call is about to access, apart from a block that it frees.
    pub fn accesses(self, cpu: &Cpu, memory: &Memory) -> Accesses {
        use Hook::*;
        let object = Addr(cpu.argument(0));
        let mut accesses = match self {
            Text(text) => text.accesses(cpu, memory).unwrap_or_default(),
            _ if self.only_reads_object() => smallvec![Access::read(object, 1)],
            Mark(stub) => stub.decode(cpu, memory).resolved(memory).access().into_iter().collect(),
            Create => smallvec![Access::write(object, 8)],
            Reset | BarrierInit => smallvec![Access::write(object, 1)],
            _ => Accesses::new(),
        };
        accesses.retain(|access| !access.range.is_empty());
        accesses
    }
}

fn synchronisation(name: &str) -> Option<Hook> {
    let (kind, operation) =
        name.strip_prefix("pthread_").unwrap_or(name).split_once('_').unwrap_or(("", name));
    let pthread = name.starts_with("pthread_");
    Some(match (kind, operation) {
        ("sem", "getvalue" | "wait" | "trywait" | "timedwait" | "clockwait") => Hook::Take,
        ("sem", "post") => Hook::Post,
        ("sem", "init" | "destroy") => Hook::Reset,
        _ if !pthread => return None,
        ("mutex" | "spin", "lock" | "trylock" | "timedlock" | "clocklock") => Hook::Lock { shared: false },
        ("rwlock", "wrlock" | "trywrlock" | "timedwrlock" | "clockwrlock") => Hook::Lock { shared: false },
        ("rwlock", "rdlock" | "tryrdlock" | "timedrdlock" | "clockrdlock") => Hook::Lock { shared: true },
        ("mutex" | "spin" | "rwlock", "unlock") => Hook::Unlock,
        ("cond", "wait" | "timedwait" | "clockwait") => Hook::Wait,
        ("cond", "signal" | "broadcast") => Hook::Signal,
        ("barrier", "wait") => Hook::Barrier,
        ("barrier", "init") => Hook::BarrierInit,
        // glibc's `pthread_spin_init` is another name for its unlock.
        ("mutex" | "rwlock" | "cond", "init") | ("mutex" | "rwlock" | "cond" | "barrier", "destroy") => {
            Hook::Reset
        }
        (_, "pthread_create") => Hook::Create,
        // A join that can fail or time out orders only the schedules in which it succeeds, so it is left to the edge
        // through the word that the kernel clears.
        (_, "pthread_join") => Hook::Join,
        _ => return None,
    })
}

fn allocation(name: &str) -> Option<Hook> {
    if let Some(name) = name.strip_prefix("mi_") {
        return match name.strip_suffix("_aligned").unwrap_or(name) {
            "malloc" | "zalloc" | "malloc_small" | "new" => Some(Hook::Allocate(Size::First)),
            "usable_size" => Some(Hook::UsableSize),
            "free_size" => Some(Hook::Free),
            name => allocation(name),
        };
    }
    let name = ["_rjem_", "je_", "tc_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    Some(match name {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => Hook::Allocate(Size::First),
        "memalign" | "aligned_alloc" => Hook::Allocate(Size::Second),
        "calloc" => Hook::Allocate(Size::Product),
        "posix_memalign" => Hook::AllocateInto,
        "realloc" | "rallocx" => Hook::Reallocate,
        "free" | "dallocx" | "sdallocx" | "free_sized" => Hook::Free,
        "malloc_usable_size" => Hook::UsableSize,
        "malloc_trim" | "mallinfo" | "mallinfo2" | "mallctl" => Hook::Housekeeping,
        _ => return None,
    })
}

/// C++'s global `new` and `delete`, by their mangled names.
fn operator(name: &str) -> Option<Hook> {
    match name.get(..5)? {
        "_Znwm" | "_Znam" if !name.ends_with("Pv") => Some(Hook::Allocate(Size::First)),
        "_ZdlP" | "_ZdaP" if !name.ends_with("S_") => Some(Hook::Free),
        _ => None,
    }
}

fn text(name: &str) -> Option<Text> {
    let compare = |bounded, string, folds_case| Text::Compare { bounded, string, folds_case };
    Some(match name {
        "memcpy" | "memmove" | "mempcpy" => Text::Copy,
        "memset" => Text::Set,
        "wmemset" => Text::SetWide,
        "memcmp" | "bcmp" | "__memcmpeq" => compare(true, false, false),
        "strcmp" | "strncmp" => compare(name.contains('n'), true, false),
        "strcasecmp" | "strncasecmp" | "strcasecmp_l" | "strncasecmp_l" => {
            compare(name.contains('n'), true, true)
        }
        "memchr" | "rawmemchr" => Text::Find { bounded: name == "memchr", string: false },
        "strchr" | "strchrnul" => Text::Find { bounded: false, string: true },
        "strlen" | "strnlen" | "strrchr" => Text::Scan { bounded: name == "strnlen" },
        "memrchr" | "wmemchr" | "wmemcmp" => Text::ScanBlock,
        "strstr" => Text::ScanBoth,
        "strspn" | "strcspn" | "strpbrk" => Text::Span { accepts: name == "strspn" },
        "strcpy" | "stpcpy" | "strncpy" | "stpncpy" | "strcat" | "strncat" => {
            Text::CopyString { bounded: name.contains('n'), appends: name.ends_with("cat") }
        }
        "wcslen" | "wcsnlen" | "wcschr" | "wcsrchr" => Text::Wide { both: false, copies: false },
        "wcscmp" | "wcsncmp" | "wcscpy" => Text::Wide { both: true, copies: name == "wcscpy" },
        _ => return None,
    })
}

/// The bytes from `start` on, as far as they can be read.
fn bytes(memory: &Memory, start: Addr, limit: u64) -> impl Iterator<Item = u8> {
    let mut done = 0;
    let pieces = std::iter::from_fn(move || {
        let piece = memory.rest_of_page(start + done, limit - done);
        done += piece.len() as u64;
        (!piece.is_empty()).then_some(piece)
    });
    pieces.flatten().copied()
}

impl Text {
    /// For a function that the machine can summarise: how many bytes it accesses, each of the first two
    /// arguments that points to so many, and whether it writes them.
    pub fn blocks(self) -> Option<(Extent, &'static [(usize, bool)])> {
        let (one, both, copies) = (&[(0, false)], &[(0, false), (1, false)], &[(1, false), (0, true)]);
        Some(match self {
            Text::Copy => (Extent::Given, copies),
            Text::Set => (Extent::Given, &[(0, true)]),
            Text::Compare { string: false, .. } => (Extent::Given, both),
            Text::ScanBlock => (Extent::Given, one),
            Text::Compare { bounded, folds_case: false, .. } => (Extent::Common { bounded }, both),
            Text::Find { bounded, string } => (Extent::Sought { bounded, string }, one),
            Text::Scan { bounded } => (Extent::String { bounded }, one),
            Text::CopyString { bounded: false, appends: false } => (Extent::SecondString, copies),
            _ => return None,
        })
    }

    fn accesses(self, cpu: &Cpu, memory: &Memory) -> Option<Accesses> {
        let (first, second, third) = (Addr(cpu.argument(0)), Addr(cpu.argument(1)), cpu.argument(2));
        let limit = |bounded: bool, length: u64| if bounded { length } else { u64::MAX };
        let with_end = |start, limit: u64| {
            memory.string_length(start, limit).ok().map(|length| limit.min(length.saturating_add(1)))
        };
        let through = |found: Option<usize>, limit: u64| {
            found.map(|index| index as u64 + 1).or((limit != u64::MAX).then_some(limit))
        };
        let accesses: Accesses = match self {
            Text::Copy | Text::Set | Text::Compare { string: false, .. } | Text::ScanBlock => {
                let access = |&(index, writes): &(usize, bool)| Access {
                    writes,
                    reads: !writes,
                    range: span([first, second][index], third),
                };
                self.blocks()?.1.iter().map(access).collect()
            }
            Text::SetWide => smallvec![Access::write(first, third.saturating_mul(4))],
            Text::Compare { bounded, folds_case, .. } => {
                let limit = limit(bounded, third);
                let ends = |(a, b): (u8, u8)| {
                    a == 0 || if folds_case { !a.eq_ignore_ascii_case(&b) } else { a != b }
                };
                let length = through(
                    bytes(memory, first, limit).zip(bytes(memory, second, limit)).position(ends),
                    limit,
                )?;
                smallvec![Access::read(first, length), Access::read(second, length)]
            }
            Text::Find { bounded, string } => {
                let limit = limit(bounded, third);
                let found = bytes(memory, first, limit)
                    .position(|byte| byte == second.0 as u8 || string && byte == 0);
                smallvec![Access::read(first, through(found, limit)?)]
            }
            Text::Scan { bounded } => {
                smallvec![Access::read(first, with_end(first, limit(bounded, second.0))?)]
            }
            Text::ScanBoth => {
                let needle = memory.slice(second, with_end(second, u64::MAX)?).ok()?;
                let text = memory.slice(first, with_end(first, u64::MAX)?).ok()?;
                let found = memchr::memmem::find(text, &needle[..needle.len() - 1]);
                let length = found.map_or(text.len(), |index| index + needle.len() - 1);
                smallvec![Access::read(first, length as u64), Access::read(second, needle.len() as u64)]
            }
            Text::Span { accepts } => {
                let set = memory.slice(second, with_end(second, u64::MAX)?).ok()?;
                let found = bytes(memory, first, u64::MAX)
                    .position(|byte| byte == 0 || set.contains(&byte) != accepts);
                smallvec![
                    Access::read(first, through(found, u64::MAX)?),
                    Access::read(second, set.len() as u64)
                ]
            }
            Text::CopyString { bounded, appends: false } => {
                let length = with_end(second, limit(bounded, third))?;
                smallvec![
                    Access::read(second, length),
                    Access::write(first, if bounded { third } else { length })
                ]
            }
            Text::CopyString { bounded, appends: true } => {
                let (kept, limit) = (memory.string_length(first, u64::MAX).ok()?, limit(bounded, third));
                let added = memory.string_length(second, limit).ok()? + 1;
                smallvec![
                    Access::read(first, kept),
                    Access::read(second, added.min(limit)),
                    Access::write(first + kept, added)
                ]
            }
            // How far most of these read depends on more than is worth working out, so only a copy
            // counts for more than its first character.
            Text::Wide { copies: true, .. } => {
                let length =
                    4 * (1 + (0..).find(|index| memory.get::<u32>(second + 4 * index).unwrap_or(0) == 0)?);
                smallvec![Access::read(second, length), Access::write(first, length)]
            }
            Text::Wide { both, .. } => [first, second]
                .iter()
                .take(1 + usize::from(both))
                .map(|start| Access::read(*start, 4))
                .collect(),
        };
        // A call with a wild length is about to crash, and has no range to speak of.
        let sane = |access: &Access| {
            access.range.end - access.range.start <= 4096 || memory.all(access.range.clone(), |_| true)
        };
        accesses.iter().all(sane).then_some(accesses)
    }
}
