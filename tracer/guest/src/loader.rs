//! Loads a program as `execve` does: its segments, its dynamic linker and its first stack.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use racewit_format::{Addr, Launch, MARK_SECTION};
use racewit_machine::{Cpu, PAGE, Protection, Reg, Region, Sharing, WINDOW, span};

use crate::kernel::mapping::{GENERAL, HEAP, IMAGES, in_window};
use crate::{Action, Guest, StoredFile, Thread, signal_bit};

pub const STACK_SIZES: Range<u64> = 1 << 20..1 << 30;
/// AddressSanitizer contains LeakSanitizer, so it comes first.
const SANITIZERS: [(&[u8], &str); 4] = [
    (b"__tsan_init", "ThreadSanitizer"),
    (b"__asan_init", "AddressSanitizer"),
    (b"__msan_init", "MemorySanitizer"),
    (b"__lsan_init", "LeakSanitizer"),
];

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("not an ELF program or a #! script; name the built program, or the interpreter first")]
    NotElf,
    #[error("a 32-bit program, and racewit runs only x86-64 programs; build it with -m64")]
    Narrow,
    #[error("built for another architecture (ELF machine {0}), and racewit runs only x86-64 programs")]
    Foreign(String),
    #[error("a damaged ELF file, or one that is not a program; link it again, and name the result")]
    Malformed,
    #[error("built with {0}, which racewit has no need of; build it again with -g and without -fsanitize")]
    Sanitized(&'static str),
    #[error(transparent)]
    Machine(#[from] racewit_machine::Error),
}

impl From<object::Error> for LoadError {
    fn from(_: object::Error) -> LoadError {
        LoadError::Malformed
    }
}

impl From<racewit_machine::BadAddress> for LoadError {
    fn from(_: racewit_machine::BadAddress) -> LoadError {
        LoadError::Malformed
    }
}

pub struct Image<'f> {
    bytes: &'f [u8],
    header: &'f FileHeader64<LE>,
    segments: &'f [ProgramHeader64<LE>],
}

impl<'f> Image<'f> {
    pub fn parse(bytes: &'f [u8]) -> Result<Image<'f>, LoadError> {
        const ELFCLASS32: u8 = 1;
        const ELFDATA2MSB: u8 = 2;
        match bytes {
            [0x7f, b'E', b'L', b'F', ELFCLASS32, ..] => return Err(LoadError::Narrow),
            [0x7f, b'E', b'L', b'F', _, ELFDATA2MSB, ..] => {
                return Err(LoadError::Foreign("big-endian".into()));
            }
            [0x7f, b'E', b'L', b'F', ..] => {}
            _ => return Err(LoadError::NotElf),
        }
        let header = FileHeader64::<LE>::parse(bytes)?;
        if header.e_machine(LE) != elf::EM_X86_64 {
            return Err(LoadError::Foreign(format!("{:?}", header.e_machine(LE))));
        }
        let image = Image { bytes, header, segments: header.program_headers(LE, bytes)? };
        let sound = |segment: &ProgramHeader64<LE>| {
            segment.data(LE, bytes).is_ok()
                && segment.p_filesz(LE) <= segment.p_memsz(LE)
                && segment.p_vaddr(LE) % PAGE == segment.p_offset(LE) % PAGE
                && segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)) < WINDOW.end.0
        };
        let is_program =
            matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN) && image.loads().next().is_some();
        if is_program && image.loads().all(sound) { Ok(image) } else { Err(LoadError::Malformed) }
    }

    /// The path of the dynamic linker.
    pub fn interpreter(&self) -> Option<&'f [u8]> {
        self.segments.iter().find_map(|segment| segment.interpreter(LE, self.bytes).ok().flatten())
    }

    /// Sanitizers lay out the whole address space in their own way, and hide the program's accesses.
    pub fn refuse_sanitizers(&self) -> Result<(), LoadError> {
        let Ok(sections) = self.header.sections(LE, self.bytes) else { return Ok(()) };
        let tables = [elf::SHT_DYNSYM, elf::SHT_SYMTAB].map(|kind| sections.symbols(LE, self.bytes, kind));
        // `racewit cc` puts a stub in place of ThreadSanitizer's start.
        let stubs = sections
            .section_by_name(LE, MARK_SECTION.as_bytes())
            .map(|(_, section)| span(Addr(section.sh_addr.get(LE)), section.sh_size.get(LE)));
        let is_stub = |address| stubs.as_ref().is_some_and(|stubs| stubs.contains(&Addr(address)));
        for symbols in tables.iter().flatten() {
            // A weak reference only asks whether a sanitizer is there.
            let strong = symbols.iter().filter(|symbol| !symbol.is_weak() && !is_stub(symbol.st_value(LE)));
            let names = strong.filter_map(|symbol| symbol.name(LE, symbols.strings()).ok());
            let found = names.filter_map(|name| SANITIZERS.iter().position(|(entry, _)| *entry == name));
            if let Some(index) = found.min() {
                return Err(LoadError::Sanitized(SANITIZERS[index].1));
            }
        }
        Ok(())
    }

    fn loads(&self) -> impl Iterator<Item = &'f ProgramHeader64<LE>> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD && segment.p_memsz(LE) > 0)
    }

    /// Maps the segments, and returns what was added to their addresses.
    fn map(&self, guest: &mut Guest, file: &StoredFile) -> Result<Addr, LoadError> {
        let bias = match self.header.e_type(LE) {
            elf::ET_EXEC => Addr::NULL,
            _ => {
                let end = self.loads().map(|load| load.p_vaddr(LE) + load.p_memsz(LE)).max().unwrap_or(0);
                let alignments =
                    self.loads().map(|load| load.p_align(LE)).filter(|align| align.is_power_of_two());
                let alignment = alignments.max().unwrap_or(PAGE).clamp(PAGE, 1 << 30);
                let place = |zone| guest.memory().find_free(end + alignment, zone);
                place(IMAGES).or_else(|| place(GENERAL)).ok_or(LoadError::Malformed)?.align_up(alignment)
            }
        };
        for load in self.loads() {
            let flags = load.p_flags(LE);
            let bits = [elf::PF_R, elf::PF_W, elf::PF_X].map(|flag| u8::from(flags & flag == flag));
            let protection = Protection(bits[0] | bits[1] << 1 | bits[2] << 2);
            let start = bias + load.p_vaddr(LE);
            let (file_end, end) = (start + load.p_filesz(LE), (start + load.p_memsz(LE)).align_up(PAGE));
            if !in_window(&(start.align_down(PAGE)..end)) {
                return Err(LoadError::Malformed);
            }
            let mut zeros = start.align_down(PAGE)..end;
            if load.p_filesz(LE) > 0 {
                let offset = load.p_offset(LE) - start.0 % PAGE;
                guest.map_stored(zeros.start..file_end.align_up(PAGE), protection, file, offset);
                zeros.start = file_end.align_up(PAGE);
                if load.p_filesz(LE) < load.p_memsz(LE) && file_end < zeros.start {
                    guest.machine.memory.overwrite(file_end, &vec![0; (zeros.start - file_end) as usize])?;
                }
            }
            if !zeros.is_empty() {
                guest.map(zeros, Region::new(protection, Sharing::Private, None));
            }
        }
        Ok(bias)
    }

    fn program_headers(&self) -> u64 {
        let offset = self.header.e_phoff(LE);
        let holder = self.loads().find(|load| offset.wrapping_sub(load.p_offset(LE)) < load.p_filesz(LE));
        holder.map_or(0, |load| load.p_vaddr(LE) + (offset - load.p_offset(LE)))
    }

    fn wants_executable_stack(&self) -> bool {
        let executable = |segment: &ProgramHeader64<LE>| segment.p_flags(LE) & elf::PF_X == elf::PF_X;
        self.segments.iter().any(|segment| segment.p_type(LE) == elf::PT_GNU_STACK && executable(segment))
    }
}

pub(crate) fn load(
    guest: &mut Guest,
    launch: &Launch,
    executable: &StoredFile,
    interpreter: Option<&StoredFile>,
) -> Result<(), LoadError> {
    let image = Image::parse(&executable.contents)?;
    let bias = image.map(guest, executable)?;
    let entry = bias + image.header.e_entry(LE);
    let (base, pc) = match interpreter {
        Some(file) => {
            let linker = Image::parse(&file.contents)?;
            let base = linker.map(guest, file)?;
            (base, base + linker.header.e_entry(LE))
        }
        None => (Addr::NULL, entry),
    };

    let size = launch.stack_size.clamp(STACK_SIZES.start, STACK_SIZES.end).next_multiple_of(PAGE);
    let stack = span(WINDOW.end - (1 << 20) - size, size);
    let protection = if image.wants_executable_stack() { Protection(7) } else { Protection::DATA };
    guest.map(stack.clone(), Region::new(protection, Sharing::Private, None));

    let mut top = stack.end - 8;
    let mut push = |bytes: &[u8]| {
        top = top - (bytes.len() as u64 + 1);
        guest.machine.memory.put(top, bytes).map(|()| top.0)
    };
    let path = push(&launch.path)?;
    // The strings lie in order, end to end, which programs that set their title rely on.
    let mut strings =
        |list: &[Vec<u8>]| list.iter().rev().map(|string| push(string)).collect::<Result<Vec<_>, _>>();
    let (environment, arguments) = (strings(&launch.environment)?, strings(&launch.arguments)?);
    let (platform, random) = (push(b"x86_64")?, push(&launch.random)?);
    let [uid, euid, gid, egid] = launch.credentials.map(u64::from);
    let auxiliary = [
        (libc::AT_MINSIGSTKSZ, libc::MINSIGSTKSZ as u64),
        // The EDX of `cpuid` leaf 1 that every x86-64 processor has.
        (libc::AT_HWCAP, 0x078b_fbff),
        (libc::AT_PAGESZ, PAGE),
        (libc::AT_CLKTCK, 100),
        (libc::AT_PHDR, bias.0 + image.program_headers()),
        (libc::AT_PHENT, size_of::<ProgramHeader64<LE>>() as u64),
        (libc::AT_PHNUM, image.segments.len() as u64),
        (libc::AT_BASE, base.0),
        (libc::AT_FLAGS, 0),
        (libc::AT_ENTRY, entry.0),
        (libc::AT_UID, uid),
        (libc::AT_EUID, euid),
        (libc::AT_GID, gid),
        (libc::AT_EGID, egid),
        (libc::AT_SECURE, 0),
        (libc::AT_RANDOM, random),
        (libc::AT_HWCAP2, 0),
        (libc::AT_EXECFN, path),
        (libc::AT_PLATFORM, platform),
        (libc::AT_NULL, 0),
    ];
    let mut words = vec![arguments.len() as u64];
    for list in [arguments, environment] {
        words.extend(list.into_iter().rev().chain([0]));
    }
    let before_auxiliary = 8 * words.len() as u64;
    words.extend(auxiliary.into_iter().flat_map(|(kind, value)| [kind, value]));
    let pointer = (top - 8 * words.len() as u64).align_down(16);
    guest.machine.memory.put(pointer, &words[..])?;

    let mut cpu = Cpu::default();
    (cpu.pc, cpu[Reg::Rsp]) = (pc, pointer.0);
    guest.machine.load_cpu(&cpu);
    let process = &mut guest.process;
    (process.heap, process.stack) = (HEAP.start..HEAP.start, stack);
    process.auxiliary = pointer + before_auxiliary..pointer + 8 * words.len() as u64;
    for signal in (1..=64).filter(|&signal| launch.ignored_signals & signal_bit(signal) != 0) {
        process.actions[signal as usize - 1] = Action::IGNORE;
    }
    process.add_thread(Thread { mask: launch.blocked_signals, ..Thread::default() });
    Ok(())
}
