//! The parts of an ELF file that need no debug info.

mod debug_files;
mod symbols;

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, elf};

pub use debug_files::{alt_file, debug_file, package_path};
pub use symbols::{Symbol, SymbolTable, for_each_function};

pub type Elf<'data> = ElfFile64<'data, LittleEndian>;

pub const PAGE: u64 = 4096;

/// Neither zlib nor zstd shrinks debug info by anything near this, so a larger claim is damage.
const MAX_COMPRESSION: u64 = 1024;

pub fn parse(bytes: &[u8]) -> Option<Elf<'_>> {
    Elf::parse(bytes).ok()
}

/// The contents of a section, decompressed.
pub fn section<'data>(file: &Elf<'data>, name: &str) -> Option<Cow<'data, [u8]>> {
    let data = file.section_by_name(name)?.compressed_data().ok()?;
    (data.uncompressed_size / MAX_COMPRESSION <= data.data.len() as u64).then(|| data.decompress().ok())?
}

/// The same, sharing `bytes`, from which `file` was parsed.
pub fn shared_section(bytes: &Bytes, file: &Elf, name: &str) -> Bytes {
    match section(file, name) {
        Some(Cow::Borrowed(slice)) => bytes.slice_ref(slice),
        Some(Cow::Owned(decompressed)) => decompressed.into(),
        None => Bytes::new(),
    }
}

/// The addresses of the sections whose names pass the test.
pub fn section_ranges(file: &Elf, wanted: impl Fn(&str) -> bool) -> Vec<Range<u64>> {
    file.sections()
        .filter(|section| section.name().is_ok_and(&wanted))
        .map(|section| section.address()..section.address().saturating_add(section.size()))
        .collect()
}

/// Returns the name of the symbol whose address the dynamic linker stores at `address`.
pub fn find_relocated_symbol<'data>(file: &Elf<'data>, address: u64) -> Option<&'data str> {
    let (_, relocation) = file.dynamic_relocations()?.find(|(offset, _)| *offset == address)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()
}

pub fn has_dwarf(file: &Elf) -> bool {
    file.section_by_name(".debug_info").and_then(|section| section.file_range()).is_some()
}

pub fn soname<'data>(file: &Elf<'data>) -> Option<&'data str> {
    let table = file.elf_dynamic_table().ok()?;
    let entry = table.iter().find(|entry| entry.tag == elf::DT_SONAME)?;
    str::from_utf8(table.string(entry).ok()?).ok()
}

/// Whether this is an executable with the C library linked in.
pub fn is_static(file: &Elf) -> bool {
    let needs_libraries =
        file.elf_dynamic_table().is_ok_and(|table| table.iter().any(|entry| entry.tag == elf::DT_NEEDED));
    let has_interpreter =
        file.elf_program_headers().iter().any(|header| header.p_type(LittleEndian) == elf::PT_INTERP);
    !needs_libraries && !has_interpreter && soname(file).is_none() && file.entry() != 0
}

/// A loadable segment.
pub struct Segment {
    pub addresses: Range<u64>,
    pub in_file: Range<u64>,
    pub executable: bool,
    pub writable: bool,
}

pub fn segments(file: &Elf) -> Vec<Segment> {
    let span = |start: u64, size: u64| start..start.saturating_add(size);
    file.elf_program_headers()
        .iter()
        .filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD)
        .map(|header| Segment {
            addresses: span(header.p_vaddr(LittleEndian), header.p_memsz(LittleEndian)),
            in_file: span(header.p_offset(LittleEndian), header.p_filesz(LittleEndian)),
            executable: header.p_flags(LittleEndian).contains(elf::PF_X),
            writable: header.p_flags(LittleEndian).contains(elf::PF_W),
        })
        .collect()
}
