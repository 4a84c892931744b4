//! Which module lies where in a guest.

use std::ops::Range;
use std::rc::Rc;

use racewit_format::Addr;
use rangemap::RangeMap;

use crate::Module;
use crate::elf::{self, PAGE};

#[derive(Clone, Default)]
pub struct AddressSpace {
    modules: Rc<RangeMap<Addr, Loaded>>,
}

#[derive(Clone)]
pub(crate) struct Loaded {
    pub module: Rc<Module>,
    pub bias: u64,
}

impl PartialEq for Loaded {
    fn eq(&self, other: &Loaded) -> bool {
        Rc::ptr_eq(&self.module, &other.module) && self.bias == other.bias
    }
}

impl Eq for Loaded {}

impl AddressSpace {
    /// The guest mapped `module` executable, with file offset `offset` at `at`. Covers all the module's
    /// segments, replaces whatever overlapped them, and returns the load bias.
    pub fn add(&mut self, module: Rc<Module>, at: Addr, offset: u64) -> Option<u64> {
        // Segments can share a page of the file, and it is the executable one that was mapped.
        let segment = (module.segments.iter())
            .filter(|segment| (segment.in_file.start & !(PAGE - 1)..segment.in_file.end).contains(&offset))
            .min_by_key(|segment| !segment.executable)?;
        let linked_at = segment.addresses.start.wrapping_sub(segment.in_file.start).wrapping_add(offset);
        let bias = at.0.wrapping_sub(linked_at);
        let modules = Rc::make_mut(&mut self.modules);
        for segment in &module.segments {
            let start = (Addr(segment.addresses.start) + bias).align_down(PAGE);
            let end = (Addr(segment.addresses.end) + bias).align_up(PAGE);
            if start < end {
                modules.insert(start..end, Loaded { module: module.clone(), bias });
            }
        }
        Some(bias)
    }

    /// Visits every function that the module at `within` defines: its name, without a version and not
    /// demangled, its address, and whether that is an IFUNC resolver. One that is in both `.symtab` and
    /// `.dynsym` is visited twice.
    pub fn for_each_function(&self, within: Addr, visit: &mut dyn FnMut(&str, Addr, bool)) {
        let Some(Loaded { module, bias }) = self.modules.get(&within) else { return };
        for file in module.elf_files().filter_map(|bytes| elf::parse(bytes)) {
            elf::for_each_function(&file, |name, address, resolver| {
                visit(name, Addr(address) + *bias, resolver)
            });
        }
    }

    /// Returns the bytes of the data symbol that contains `address`.
    pub fn find_object_range(&self, address: Addr) -> Option<Range<Addr>> {
        let Loaded { module, bias } = self.modules.get(&address)?;
        let symbol = module.symbols().object_at(address.0.wrapping_sub(*bias))?;
        let start = Addr(symbol.address) + *bias;
        Some(start..start + symbol.size)
    }

    pub fn holds(&self, address: Addr) -> bool {
        self.modules.contains_key(&address)
    }

    pub(crate) fn loaded(&self) -> impl Iterator<Item = &Loaded> {
        self.modules.iter().map(|(_, loaded)| loaded)
    }

    pub(crate) fn loaded_at(&self, address: Addr) -> Option<&Loaded> {
        self.modules.get(&address)
    }

    /// The module that holds `address`, and the address as its file gives it.
    pub(crate) fn locate(&self, address: Addr) -> Option<(&Module, u64)> {
        self.modules.get(&address).map(|loaded| (&*loaded.module, address.0.wrapping_sub(loaded.bias)))
    }
}
