//! The stored files that went into one compilation unit, and the macro definitions in effect in them.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::conditions::Compiler;
use super::declarations::{self, Declared};
use super::macros::Macro;
use super::{
    SourceFile, Sources, is_atomic_builtin, is_atomic_typedef, is_library_atomic_operation,
    list_search_directories,
};
use crate::dwarf::Unit;
use crate::module::Memo;
use crate::paths;

pub(super) struct IncludedFile {
    pub file: Rc<SourceFile>,
    /// False if only an `#include` under an undecided condition names the file.
    pub is_certain: bool,
    /// Neither an installed header nor a vendored copy of a library whose operations are known by name.
    is_user_file: bool,
}

#[derive(Default)]
pub struct Context {
    pub(super) files: Vec<IncludedFile>,
    pub(super) compiler: Compiler,
    /// The definitions that the compiler recorded under `-g3`.
    recorded_macros: Option<SourceFile>,
    /// Whether a branch was taken, by the address of its file and its index.
    branch_results: Memo<(usize, Option<usize>), Option<bool>>,
    c_atomics: OnceCell<Declared>,
    library_atomics: OnceCell<Declared>,
}

/// The definitions of one macro that may be in effect at an invocation.
#[derive(Default)]
pub(super) struct Definitions<'a> {
    /// Each with the text of its file. No two are equal.
    pub alternatives: Vec<(&'a Macro, &'a str)>,
    /// The name may also have kept its builtin meaning, or a definition from the command line.
    pub may_be_overridden: bool,
    /// Every definition depends on an undecided condition.
    pub is_uncertain: bool,
}

impl Context {
    /// Collects the files of the code that `lines` describes and `unit` declares. Stale files are left out.
    pub(super) fn new(sources: &Sources, lines: &Unit, unit: &Unit) -> Context {
        let initial = Context { compiler: Compiler::from_unit(unit), ..Context::default() };
        // The first pass finds the configuration headers, whose macros decide conditional includes in the second.
        let mut context = initial.collect_files(sources, lines, unit).collect_files(sources, lines, unit);
        let recorded: String =
            unit.macro_definitions().iter().flat_map(|text| ["#define ", text, "\n"]).collect();
        context.recorded_macros = (!recorded.is_empty()).then(|| SourceFile::new(recorded.as_bytes()));
        context
    }

    /// Follows includes from the files of the line tables. `self` evaluates their conditions.
    fn collect_files(&self, sources: &Sources, lines: &Unit, unit: &Unit) -> Context {
        let directories = list_search_directories(lines.files());
        let listed = lines.files().iter().chain(unit.files());
        let mut pending: Vec<(PathBuf, bool)> = listed.map(|path| (path.to_path_buf(), true)).collect();
        let mut indices: FxHashMap<PathBuf, usize> = FxHashMap::default();
        let mut files: Vec<IncludedFile> = Vec::new();
        while let Some((path, is_certain)) = pending.pop() {
            let Some(file) = sources.file(&path) else { continue };
            match indices.get(&path) {
                Some(&index) if is_certain && !files[index].is_certain => files[index].is_certain = true,
                Some(_) => continue,
                None if sources.compare(lines, unit, &path).is_stale() => continue,
                None => {
                    indices.insert(path.clone(), files.len());
                    files.push(IncludedFile {
                        file: file.clone(),
                        is_certain,
                        is_user_file: is_user_file(&path),
                    });
                }
            }
            for (include, branch) in file.directives().list_includes() {
                let is_taken = self.is_branch_taken(&file, *branch);
                let header =
                    include.candidates(&path, &directories).find(|path| sources.file(path).is_some());
                let header = header.filter(|_| is_taken != Some(false));
                pending.extend(header.map(|header| (header, is_certain && is_taken.is_some())));
            }
        }
        Context { files, compiler: self.compiler.clone(), ..Context::default() }
    }

    fn is_branch_taken(&self, file: &SourceFile, branch: Option<usize>) -> Option<bool> {
        self.branch_results
            .get((std::ptr::from_ref(file).addr(), branch), || self.evaluate_branch(file, branch))
    }

    /// Returns the definitions of `name` for an invocation at byte `offset` of `file`. An atomic operation of
    /// the compiler or of a known library has none, unless the user's own files define it.
    pub(super) fn find_definitions(&self, name: &str, file: &SourceFile, offset: u32) -> Definitions<'_> {
        let is_undefined_between = |holder: &SourceFile, offsets: Range<u32>| {
            let mut undefinitions = holder.directives().find_undefinitions(name).iter();
            undefinitions.any(|each| {
                offsets.contains(&each.offset) && self.is_branch_taken(holder, each.branch) == Some(true)
            })
        };
        let mut written = Definitions::default();
        let (mut has_user_definition, mut has_certain_definition) = (false, false);
        for included in &self.files {
            let holder = &*included.file;
            let is_invoking_file = std::ptr::eq(holder, file);
            let end = if is_invoking_file { offset } else { u32::MAX };
            for definition in holder.directives().find_definitions(name) {
                let is_taken = self.is_branch_taken(holder, definition.branch);
                let is_replaced = is_undefined_between(holder, definition.offset..end)
                    || !is_invoking_file && is_redefined_before(file, name, offset, &is_undefined_between);
                if definition.offset >= end || is_taken == Some(false) || is_replaced {
                    continue;
                }
                has_user_definition |= included.is_user_file;
                has_certain_definition |= included.is_certain && is_taken.is_some();
                written.may_be_overridden |= definition.is_overridable_default(name, holder);
                written.add(definition, holder.text());
            }
        }
        let is_builtin = is_atomic_builtin(name);
        let recorded_definitions = self.recorded_macros.iter().flat_map(|file| {
            file.directives().find_definitions(name).iter().map(|definition| (definition, file.text()))
        });
        let mut recorded = Definitions::default();
        recorded_definitions.for_each(|(definition, source)| recorded.add(definition, source));
        let wraps_builtin = |(definition, source): &(&Macro, &str)| {
            definition.get_body_tokens(source).iter().any(|token| is_atomic_builtin(&token.text))
        };
        let is_standard = is_builtin && recorded.alternatives.iter().all(wraps_builtin);
        if (is_standard || is_library_atomic_operation(name)) && !has_user_definition {
            return Definitions::default();
        }
        written.may_be_overridden = (written.may_be_overridden || is_builtin) && !has_certain_definition;
        written.is_uncertain = !has_certain_definition;
        if !self.has_all_macros() {
            return written;
        }
        // The compiler's list has every definition that the name ever had, so the source selects among several.
        let is_selected =
            recorded.alternatives.len() > 1 && written.alternatives.len() == 1 && has_certain_definition;
        if is_selected { written } else { recorded }
    }

    /// Whether the compiler recorded its macros, so that any other name is not one.
    pub fn has_all_macros(&self) -> bool {
        self.recorded_macros.is_some()
    }

    fn list_files(&self) -> impl Iterator<Item = &SourceFile> + Clone {
        self.files.iter().map(|included| &*included.file)
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.list_files().any(|file| file.text().contains(text))
    }

    pub fn functions_named(&self, name: &str) -> impl Iterator<Item = (&SourceFile, Range<usize>)> {
        self.list_files().flat_map(move |file| file.functions_named(name).map(move |tokens| (file, tokens)))
    }

    /// Whether the text of some file declares a function, if `is_call`, or else anything, called `name`.
    pub fn declares(&self, name: &str, is_call: bool) -> bool {
        self.list_files()
            .any(|file| file.declared_names().get(name).is_some_and(|is_function| *is_function || !is_call))
    }

    /// Whether some variable or field of this name is `_Atomic`. In C++ the typedefs of `<stdatomic.h>`
    /// name library classes instead.
    pub fn declares_c_atomic(&self, name: &str, is_cpp: bool) -> bool {
        self.c_atomics(is_cpp).names.contains(name)
    }

    /// Whether a typedef of this name stands for an `_Atomic` type, or a pointer to one.
    pub fn aliases_c_atomic(&self, name: &str, is_cpp: bool) -> bool {
        self.c_atomics(is_cpp).aliases.contains(name)
    }

    fn c_atomics(&self, is_cpp: bool) -> &Declared {
        let is_atomic = |word: &str| word == "_Atomic" || !is_cpp && is_atomic_typedef(word);
        self.c_atomics.get_or_init(|| declarations::atomic_names(self.list_files(), is_atomic))
    }

    /// Whether some variable or field of this name is a `std::atomic`.
    pub fn declares_library_atomic(&self, name: &str) -> bool {
        let is_atomic = |word: &str| word == "atomic" || word == "atomic_ref" || is_atomic_typedef(word);
        let declared =
            self.library_atomics.get_or_init(|| declarations::atomic_names(self.list_files(), is_atomic));
        declared.names.contains(name)
    }
}

impl<'a> Definitions<'a> {
    fn add(&mut self, definition: &'a Macro, source: &'a str) {
        if !self.alternatives.iter().any(|(other, text)| definition.is_equal(source, other, text)) {
            self.alternatives.push((definition, source));
        }
    }
}

/// Whether `file` undefines `name` and defines it again before `offset`, which replaces a header's definition.
fn is_redefined_before(
    file: &SourceFile,
    name: &str,
    offset: u32,
    is_undefined_between: &dyn Fn(&SourceFile, Range<u32>) -> bool,
) -> bool {
    let last = file.directives().find_definitions(name).iter().rfind(|definition| definition.offset < offset);
    last.is_some_and(|last| {
        is_undefined_between(file, 0..last.offset) && !is_undefined_between(file, last.offset..offset)
    })
}

fn is_user_file(path: &Path) -> bool {
    let is_vendored = |part: &std::ffi::OsStr| ["urcu", "glib", "ck_pr.h"].iter().any(|name| part == *name);
    !paths::is_system(path) && !path.iter().any(is_vendored)
}
