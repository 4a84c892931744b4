//! Turns addresses into the frames of a report.

use racewit_findings::Frame;
use racewit_format::Addr;

use crate::demangle::demangle;
use crate::dwarf::Call;
use crate::{AddressSpace, Module, Origin, Stack, paths};

impl AddressSpace {
    /// The frames at `pc`, innermost first, and at least one. For a return address, pass the address
    /// before it.
    pub fn frames(&self, pc: Addr) -> Vec<Frame> {
        match self.locate(pc) {
            Some((module, pc)) => module.frames.get(pc, || module.describe(pc)),
            None => vec![Frame { offset: pc.0, ..Frame::default() }],
        }
    }

    pub fn symbolize(&self, stack: &Stack) -> Vec<Frame> {
        stack.pcs().into_iter().flat_map(|pc| self.frames(pc)).collect()
    }
}

impl Module {
    /// The calls at `pc`, innermost first.
    pub(crate) fn calls(&self, pc: u64) -> Vec<Call> {
        self.debug_info().map(|info| info.calls(pc)).unwrap_or_default()
    }

    fn describe(&self, pc: u64) -> Vec<Frame> {
        let symbol = || self.symbols().function_at(pc).map(|symbol| demangle(symbol.name()));
        let bare = Frame {
            module: self.path.to_string_lossy().into_owned(),
            offset: pc,
            system: self.origin(pc) != Origin::User,
            ..Frame::default()
        };
        let calls = self.calls(pc);
        if calls.is_empty() {
            let function = symbol();
            let system = bare.system || function.as_deref().is_some_and(is_library_function);
            return vec![Frame { function, system, ..bare }];
        }
        let frame = |(depth, call): (usize, &Call)| {
            let inlined = depth + 1 < calls.len();
            let name = call.function.as_ref().and_then(|function| function.qualified_name());
            let function = name.map(|name| outlined_from(&name)).or_else(|| symbol().filter(|_| !inlined));
            let position = call.position.as_ref();
            Frame {
                function,
                file: position.map(|at| at.file.to_string_lossy().into_owned()),
                line: position.map(|at| at.line).filter(|&line| line != 0),
                column: position.map(|at| at.column).filter(|&column| column != 0),
                function_line: call
                    .function
                    .as_ref()
                    .and_then(|function| function.declared_line()?.try_into().ok()),
                inlined,
                system: bare.system || position.is_some_and(|at| paths::is_system(&at.file)),
                source: position.and_then(|at| self.find_source(&at.file)?.line_text(at.line)),
                ..bare.clone()
            }
        };
        calls.iter().enumerate().map(frame).collect()
    }
}

/// The function that an OpenMP region was written in: `main` for `main._omp_fn.0`.
fn outlined_from(name: &str) -> String {
    let end =
        ["._omp_fn", ".omp_outlined"].iter().find_map(|suffix| name.find(suffix)).filter(|&end| end > 0);
    end.map_or_else(|| name.to_owned(), |end| demangle(&name[..end]))
}

fn is_library_function(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    name == "_start"
        || ["std::", "core::", "alloc::", "__gnu_cxx::"].iter().any(|prefix| name.starts_with(prefix))
}
