//! From source to code: where the instructions of a file's statements begin.

use std::path::Path;
use std::rc::Rc;

use racewit_format::Addr;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::AddressSpace;
use crate::demangle::demangle;
use crate::dwarf::Position;
use crate::space::Loaded;

#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub pc: Addr,
    pub line: u32,
    pub column: u32,
    /// gcc leaves its line on an instruction that it hoists out of a branch, but not this mark.
    pub is_certain: bool,
}

impl AddressSpace {
    /// For each wanted file of the module at `within`, its starts by line. Inlined calls count.
    pub fn starts(&self, within: Addr, wanted: impl Fn(&Path) -> bool) -> FxHashMap<Rc<Path>, Vec<Start>> {
        let mut files: FxHashMap<Rc<Path>, Vec<Start>> = FxHashMap::default();
        let Some(Loaded { module, bias }) = self.loaded_at(within) else { return files };
        let Some(info) = module.debug_info() else { return files };
        let mut seen = FxHashSet::default();
        for (_, unit) in info.code_ranges().filter(|(_, unit)| seen.insert(unit.id())) {
            let paths: FxHashSet<&Rc<Path>> = unit.files().iter().filter(|path| wanted(path)).collect();
            if paths.is_empty() {
                continue;
            }
            let is_from_llvm = info.is_from_llvm(&unit);
            let calls =
                info.inlined_call_starts(&unit).into_iter().map(|(pc, position)| (pc, position, false));
            for (pc, Position { file, line, column }, is_statement) in unit.rows().chain(calls) {
                if paths.contains(&file) {
                    let is_certain = is_statement || is_from_llvm;
                    files.entry(file).or_default().push(Start {
                        pc: Addr(pc) + *bias,
                        line,
                        column,
                        is_certain,
                    });
                }
            }
        }
        files.values_mut().for_each(|starts| starts.sort_by_key(|start| start.line));
        files
    }

    /// The entries of the functions whose demangled symbol is wanted, in the module at `within`.
    pub fn entries(&self, within: Addr, wanted: impl Fn(&str) -> bool) -> Vec<Addr> {
        let mut entries = Vec::new();
        self.for_each_function(within, &mut |name, entry, _| {
            entries.extend(wanted(&demangle(name)).then_some(entry))
        });
        entries
    }
}
