//! The user's source text, read lexically: enough to see what a line and column point at.

mod agreement;
mod conditions;
mod context;
mod declarations;
mod directives;
mod file;
mod includes;
mod lexer;
mod macros;
mod outline;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agreement::Agreement;
pub use context::Context;
pub use file::SourceFile;
pub use includes::{Include, includes, list_search_directories};
pub use lexer::{Kind, Token, arguments, partner};
pub use outline::{Outline, Statement};

use crate::dwarf::Unit;
use crate::module::Memo;
use crate::origin::is_listed;
use crate::{Files, Module, paths};

/// The source files of one module.
pub struct Sources {
    files: Rc<dyn Files>,
    opened: Memo<PathBuf, Option<Rc<SourceFile>>>,
    agreements: Memo<(usize, usize, PathBuf), Rc<Agreement>>,
    contexts: Memo<(usize, usize), Rc<Context>>,
}

impl Sources {
    pub fn new(files: Rc<dyn Files>) -> Sources {
        Sources { files, opened: Memo::default(), agreements: Memo::default(), contexts: Memo::default() }
    }

    /// Returns the stored file at `path`, which may differ from the compiled one.
    pub fn file(&self, path: &Path) -> Option<Rc<SourceFile>> {
        let open = || self.files.read(path).map(|bytes| Rc::new(SourceFile::new(&bytes)));
        if paths::is_storable(path) { self.opened.get(path.to_owned(), open) } else { None }
    }

    /// Compares the stored file at `path` with the code that `lines` describes and `unit` declares. Nothing
    /// disagrees with a missing file.
    pub fn compare(&self, lines: &Unit, unit: &Unit, path: &Path) -> Rc<Agreement> {
        let measure = || self.file(path).map(|file| Agreement::measure(&file, path, lines, unit));
        self.agreements
            .get((lines.id(), unit.id(), path.to_owned()), || Rc::new(measure().unwrap_or_default()))
    }

    /// For code that `lines` describes and `unit` declares.
    pub fn context(&self, lines: &Unit, unit: &Unit) -> Rc<Context> {
        self.contexts.get((lines.id(), unit.id()), || Rc::new(Context::new(self, lines, unit)))
    }
}

impl Module {
    /// Whether the stored file at `path` disagrees with the first unit that was compiled from it.
    pub fn is_source_stale(&self, path: &Path) -> bool {
        let units = self.sources.file(path).and_then(|_| self.debug_info()?.find_units_by_source(path));
        units.is_some_and(|(lines, unit)| self.sources.compare(&lines, &unit, path).is_stale())
    }

    /// Returns the stored file at `path`, unless it is stale.
    pub(crate) fn find_source(&self, path: &Path) -> Option<Rc<SourceFile>> {
        self.sources.file(path).filter(|_| !self.is_source_stale(path))
    }
}

/// Whether this is a type of `<stdatomic.h>`.
pub fn is_atomic_typedef(name: &str) -> bool {
    const TYPES: &str = "bool char schar uchar short ushort int uint long ulong llong ullong flag";
    let is_sized = |rest: &str| {
        let stems = ["int", "uint", "char", "wchar", "size", "ptrdiff"];
        rest.ends_with("_t") && stems.iter().any(|stem| rest.starts_with(stem))
    };
    name.strip_prefix("atomic_").is_some_and(|rest| is_listed(TYPES, rest) || is_sized(rest))
}

/// Whether this is an atomic operation of the compiler or of `<stdatomic.h>`.
pub fn is_atomic_builtin(name: &str) -> bool {
    const PREFIXES: [&str; 4] = ["__atomic_", "__sync_", "__c11_atomic_", "__scoped_atomic_"];
    const STANDARD: &str = "init load store exchange compare_exchange_strong compare_exchange_weak fetch_add \
        fetch_sub fetch_or fetch_xor fetch_and flag_test flag_test_and_set flag_clear";
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name
            .strip_prefix("atomic_")
            .is_some_and(|rest| is_listed(STANDARD, rest.trim_end_matches("_explicit")))
}

/// Whether this is an operation that GLib, liburcu or Concurrency Kit documents as atomic. Their definitions can be
/// `volatile` accesses.
pub fn is_library_atomic_operation(name: &str) -> bool {
    const PREFIXES: [&str; 5] = ["g_atomic_int_", "g_atomic_pointer_", "g_once_init_", "uatomic_", "ck_pr_"];
    const NAMES: &str = "g_once rcu_set_pointer";
    takes_lvalue(name) || is_listed(NAMES, name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether this is an atomic operation of liburcu whose first argument is the object, and not its address.
pub fn takes_lvalue(name: &str) -> bool {
    is_listed(
        "CMM_LOAD_SHARED CMM_STORE_SHARED rcu_dereference rcu_assign_pointer",
        name.strip_prefix('_').unwrap_or(name),
    )
}

/// Whether the token at `index` is a name after a type, as in `int x` and `static struct node *x`. `get_token`
/// returns the kind and the text of a token.
pub fn follows_type<'a>(get_token: &dyn Fn(usize) -> Option<(Kind, &'a str)>, index: usize) -> bool {
    let get_word =
        |index: usize| get_token(index).filter(|(kind, _)| *kind == Kind::Word).map(|(_, text)| text);
    let is_specifier = |word: &str| {
        matches!(word, "const" | "volatile")
            || !is_keyword(word) && !is_listed("new delete not and or co_await co_return", word)
    };
    let is_declarator = |index: &usize| get_token(*index).is_some_and(|(_, text)| matches!(text, "*" | "&"));
    let Some(type_index) = (0..index).rev().find(|index| !is_declarator(index)) else { return false };
    // `a * x` is a declaration only at the start of a statement, or after another specifier.
    let starts_declaration = || {
        let before = type_index.checked_sub(1).and_then(get_token);
        before.is_none_or(|(kind, text)| {
            matches!(text, ";" | "{" | "}") || kind == Kind::Word && is_specifier(text)
        })
    };
    get_word(index).is_some()
        && get_word(type_index).is_some_and(is_specifier)
        && (type_index + 1 == index || starts_declaration())
}

/// The keywords that can stand before a parenthesis or at the start of a statement.
pub fn is_keyword(word: &str) -> bool {
    const KEYWORDS: &str = "if else for while do switch case default return goto break continue sizeof \
        typeof __typeof __typeof__ decltype alignas _Alignas alignof _Alignof __attribute__ __extension__ \
        catch throw noexcept const volatile static_cast reinterpret_cast const_cast match unsafe let";
    is_listed(KEYWORDS, word)
}

pub fn looks_like_macro(word: &str) -> bool {
    word.len() > 2 && !word.contains(|letter: char| letter.is_ascii_lowercase())
}

/// The extent of the chain of fields and subscripts, such as `a->b[i].c`, of which the word at `index`
/// is a link, up to that word and its subscripts.
pub fn chain(tokens: &[Token], index: usize) -> Range<usize> {
    let mut start = index;
    while start >= 2 && tokens[start - 1].is_any(&[".", "->", "::"]) {
        start -= 2;
        while tokens[start].is_any(&[")", "]"]) {
            let Some(open) = partner(tokens, start) else { break };
            let continues =
                |before: &Token| before.is_any(&[")", "]"]) || before.is_word() && !is_keyword(&before.text);
            start = open;
            if open == 0 || !continues(&tokens[open - 1]) {
                break;
            }
            start -= 1;
        }
    }
    let mut end = index + 1;
    while let Some(close) = tokens.get(end).filter(|next| next.is("[")).and_then(|_| partner(tokens, end)) {
        end = close + 1;
    }
    start..end
}
