//! What a witness and a debugger need to know of whole modules.

use std::ops::Range;

use object::read::elf::ProgramHeader;
use object::{LittleEndian, Object, ObjectSection};
use racewit_format::Addr;

use crate::{AddressSpace, Module, elf};

impl Module {
    /// The parts of the file that a debugger can do without: the code, constants and relocations of a
    /// module that has no debug info to explain them, or has very many.
    pub fn bulk(&self) -> Vec<Range<u64>> {
        const LARGE: usize = 16 << 20;
        let is_bulky = self.bytes.len() > LARGE || self.debug_info().is_none();
        let Some(file) = elf::parse(&self.bytes).filter(|_| is_bulky) else { return Vec::new() };
        let sections = [".text", ".rodata", ".rela.dyn"].map(|name| file.section_by_name(name)?.file_range());
        sections.into_iter().flatten().map(|(start, size)| start..start.saturating_add(size)).collect()
    }

    /// The address of the dynamic section, as the file gives it.
    pub fn dynamic_section(&self) -> Option<u64> {
        let headers = elf::parse(&self.bytes)?.elf_program_headers();
        let header = headers.iter().find(|header| header.p_type(LittleEndian) == object::elf::PT_DYNAMIC)?;
        Some(header.p_vaddr(LittleEndian))
    }
}

impl AddressSpace {
    /// The module that holds `address`, and its load bias.
    pub fn module_at(&self, address: Addr) -> Option<(&Module, u64)> {
        self.locate(address).map(|(module, own)| (module, address.0.wrapping_sub(own)))
    }
}
