//! The symbol tables, by address.

use std::cmp::Reverse;

use bytes::Bytes;
use object::{Object, ObjectSymbol, elf};

use super::Elf;

pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// Global and not weak. Inline functions and templates are weak.
    pub strong: bool,
    name: Bytes,
}

impl Symbol {
    pub fn name(&self) -> &str {
        str::from_utf8(&self.name).unwrap_or_default()
    }
}

/// `.symtab` and `.dynsym` together, with one name for each address.
#[derive(Default)]
pub struct SymbolTable {
    functions: Vec<Symbol>,
    objects: Vec<Symbol>,
}

impl SymbolTable {
    /// Reads the symbols of a binary and of its debug file.
    pub fn read<'a>(files: impl IntoIterator<Item = &'a Bytes>) -> SymbolTable {
        let mut table = SymbolTable::default();
        for bytes in files {
            let Some(file) = super::parse(bytes) else { continue };
            for (symbol, name) in defined(&file) {
                let list = match symbol.elf_symbol().st_type() {
                    elf::STT_FUNC | elf::STT_GNU_IFUNC => &mut table.functions,
                    elf::STT_OBJECT if symbol.size() > 0 => &mut table.objects,
                    _ => continue,
                };
                list.push(Symbol {
                    address: symbol.address(),
                    size: symbol.size(),
                    strong: symbol.is_global() && !symbol.is_weak(),
                    name: bytes.slice_ref(name.as_bytes()),
                });
            }
        }
        for list in [&mut table.functions, &mut table.objects] {
            // Of several aliases, the public one has the fewest underscores: `malloc`, `__libc_malloc`.
            let underscores = |symbol: &Symbol| symbol.name.iter().take_while(|&&byte| byte == b'_').count();
            list.sort_by_cached_key(|each| {
                (each.address, Reverse(each.size), underscores(each), each.name.len())
            });
            list.dedup_by_key(|symbol| symbol.address);
        }
        table
    }

    /// In order of address.
    pub fn functions(&self) -> &[Symbol] {
        &self.functions
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        covering(&self.functions, address)
    }

    pub fn object_at(&self, address: u64) -> Option<&Symbol> {
        covering(&self.objects, address)
    }
}

/// Visits the name and address of every defined function, and whether it is an IFUNC resolver.
pub fn for_each_function(file: &Elf, mut visit: impl FnMut(&str, u64, bool)) {
    for (symbol, name) in defined(file) {
        let kind = symbol.elf_symbol().st_type();
        if kind == elf::STT_FUNC || kind == elf::STT_GNU_IFUNC {
            visit(name, symbol.address(), kind == elf::STT_GNU_IFUNC);
        }
    }
}

type ElfSymbol<'data, 'file> = object::read::elf::ElfSymbol64<'data, 'file, object::LittleEndian>;

/// The defined symbols, with their names less any version.
fn defined<'data, 'file>(
    file: &'file Elf<'data>,
) -> impl Iterator<Item = (ElfSymbol<'data, 'file>, &'data str)> {
    file.symbols().chain(file.dynamic_symbols()).filter_map(|symbol| {
        symbol.section_index()?;
        let name = symbol.name().ok()?.split('@').next().filter(|name| !name.is_empty())?;
        Some((symbol, name))
    })
}

fn covering(symbols: &[Symbol], address: u64) -> Option<&Symbol> {
    let symbol = symbols[..symbols.partition_point(|symbol| symbol.address <= address)].last()?;
    (address - symbol.address < symbol.size.max(1)).then_some(symbol)
}
