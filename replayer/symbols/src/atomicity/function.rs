//! Judges an access that has no line, as when clang merges two branches' stores into one. It is plain if
//! nothing in the whole function could have made it atomically.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::unresolved::Usage;
use super::{Site, library};
use crate::dwarf::{Call, Die};
use crate::origin::is_listed;
use crate::paths;
use crate::source::{SourceFile, Token, is_keyword};

/// A callee leaves no trace in the debug info only if all its code was merged, so it is tiny. In tokens.
const MAX_VANISHED: usize = 120;
/// How many functions to read before giving up.
const MAX_FUNCTIONS: usize = 400;

const ATOMIC_METHODS: &str = "load store exchange swap clear_flag test fetch_update use_count strong_count";

impl Site<'_> {
    pub(super) fn function_is_plain(&self, call: &Call) -> bool {
        let Some(function) = &call.function else { return false };
        let mut origins = FxHashSet::default();
        let mut functions = function.inlined_calls();
        functions.push(function.clone());
        functions
            .retain(|each| each.origins().last().is_some_and(|origin| origins.insert(origin.identity())));
        let mut followed = FxHashSet::default();
        functions.len() <= MAX_FUNCTIONS
            && functions.iter().all(|each| self.is_plain(each, &mut followed) == Some(true))
    }

    /// Whether the function at the tokens `body` of `file` is plain, when no debug entry lists what was inlined into it.
    pub(super) fn is_body_plain(&self, file: &SourceFile, body: Range<usize>) -> bool {
        self.text_is_plain(file, body, usize::MAX, &mut FxHashSet::default()) == Some(true)
    }

    fn is_plain(&self, function: &Die, followed: &mut FxHashSet<String>) -> Option<bool> {
        let defined = function.definition(&self.lines)?;
        let file = self.module.sources.file(&defined.file);
        if file.is_none() && paths::is_toolchain(&defined.file) {
            let accesses = library::accesses_of(&defined.file, &function.name()?);
            return Some(!accesses.is_some_and(|accesses| self.could_be(accesses)));
        }
        let file = file.filter(|_| !self.is_source_stale(&defined))?;
        let body = file.through_block(file.tokens_on(defined.line)?.start)?;
        self.text_is_plain(&file, body, MAX_VANISHED, followed)
    }

    fn text_is_plain(
        &self,
        file: &SourceFile,
        body: Range<usize>,
        max_callee_length: usize,
        followed: &mut FxHashSet<String>,
    ) -> Option<bool> {
        let tokens = self.context.expand_merged(file, &file.tokens(body))?;
        let is_cpp = self.unit.is_cpp();
        let min_usage = if self.writes { Usage::Statement } else { Usage::Operand };
        if !self.find_operations(&tokens, &self.parse_expressions(&tokens)).is_empty()
            || self.list_unresolved_names(&tokens).iter().any(|(_, usage)| *usage >= min_usage)
        {
            return Some(false);
        }
        if self.unit.is_rust() && hides_code(&tokens) {
            return Some(false);
        }
        let has_classes = is_cpp || self.unit.is_rust();
        for (index, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_word()) {
            if has_classes && self.uses_library_atomic(&tokens, index) {
                return Some(false);
            }
            if !tokens.get(index + 1).is_some_and(|next| next.is("("))
                || !followed.insert(token.text.to_string())
            {
                continue;
            }
            for (file, body) in
                self.context.functions_named(&token.text).filter(|(_, body)| body.len() <= max_callee_length)
            {
                if followed.len() > MAX_FUNCTIONS
                    || !self.text_is_plain(file, body, max_callee_length, followed)?
                {
                    return Some(false);
                }
            }
        }
        Some(true)
    }

    fn uses_library_atomic(&self, tokens: &[Token], index: usize) -> bool {
        let name = &tokens[index].text;
        let is_method = index > 0 && tokens[index - 1].is_any(&[".", "->", "::"]);
        is_method && is_listed(ATOMIC_METHODS, name)
            || name.to_ascii_lowercase().contains("atomic")
            || name.starts_with("memory_order")
            || is_listed("Relaxed Acquire Release SeqCst", name)
            || self.unit.is_cpp() && self.context.declares_library_atomic(name)
    }
}

/// Whether Rust code lies in a macro or calls one of the user's. Those are not expanded.
fn hides_code(tokens: &[Token]) -> bool {
    const STANDARD: &str = "assert assert_eq assert_ne debug_assert debug_assert_eq eprintln format matches \
        panic print println unreachable vec write writeln";
    tokens.windows(2).any(|pair| {
        let name = &pair[0].text;
        name.starts_with('$')
            || pair[0].is_word() && pair[1].is("!") && !is_keyword(name) && !is_listed(STANDARD, name)
    })
}
