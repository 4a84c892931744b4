//! Finds the names that the source declares with an atomic type.
//!
//! DWARF 4 cannot say that a type is `_Atomic`, and a variable that is optimised away has no type at all.

use rustc_hash::FxHashSet;

use super::lexer::{Kind, nesting};
use super::{SourceFile, is_keyword};

/// How many typedefs and macros may lie between `_Atomic` and a variable.
const MAX_ALIASES: usize = 4;
/// In tokens.
const MAX_DECLARATION: usize = 200;

pub struct Declared {
    /// The variables and fields whose type is atomic.
    pub names: FxHashSet<String>,
    /// The typedefs and macros that stand for such a type.
    pub aliases: FxHashSet<String>,
}

/// A type is atomic if it involves a word that `is_atomic`, or an alias of one.
pub fn atomic_names<'a>(
    files: impl Iterator<Item = &'a SourceFile> + Clone,
    is_atomic: impl Fn(&str) -> bool,
) -> Declared {
    let mut aliases: FxHashSet<String> = FxHashSet::default();
    let mut names = FxHashSet::default();
    for _ in 0..=MAX_ALIASES {
        let mut found: Vec<String> = Vec::new();
        let is_type = |word: &str| is_atomic(word) || aliases.contains(word);
        let mentions =
            |text: &str| text.contains("tomic") || aliases.iter().any(|alias| text.contains(alias));
        for file in files.clone().filter(|file| mentions(file.text())) {
            for definition in file.definitions() {
                let mut words = definition.iter().map(|lexeme| lexeme.text(file.text()));
                if words.clone().skip(1).any(is_type) {
                    found.extend(words.next().map(str::to_owned));
                }
            }
            for index in (0..file.code().len()).filter(|&index| is_type(file.word(index))) {
                let first = file.statement(index).start;
                match file.word(first) {
                    "typedef" => found.extend(declarators(file, index)),
                    "using" | "type" => found.push(file.word(first + 1).to_owned()),
                    _ => names.extend(declarators(file, index)),
                }
            }
        }
        let known = aliases.len();
        aliases.extend(found);
        if aliases.len() == known {
            break;
        }
    }
    Declared { names, aliases }
}

/// The names that are declared after the type word at `start`.
fn declarators(file: &SourceFile, start: usize) -> Vec<String> {
    let is_word = |index: usize| file.code().get(index).is_some_and(|lexeme| lexeme.kind == Kind::Word);
    let mut names = Vec::new();
    let mut depth = 0;
    let mut named = false;
    for index in start + 1..start + MAX_DECLARATION {
        let (word, next) = (file.word(index), file.word(index + 1));
        let starts_parameter = || is_word(index + 1) && (is_word(index + 2) || file.word(index + 2) == "*");
        if depth == 0 {
            match word {
                "" | ";" | ")" | "}" => break,
                "," if starts_parameter() => break,
                "," => named = false,
                _ if named || !is_word(index) || is_keyword(word) => {}
                _ if matches!(next, ";" | "," | "=" | "[" | ")" | "{" | "(" | "__attribute__")
                    || is_attribute(next) =>
                {
                    names.push(word.to_owned());
                    named = true;
                }
                _ => {}
            }
            // The body of a function that returns the type.
            if word == "{" && file.word(index - 1) == ")" {
                break;
            }
        }
        depth += nesting(word);
    }
    names
}

/// A macro such as `CACHE_ALIGNED` after a name.
fn is_attribute(word: &str) -> bool {
    word.to_ascii_uppercase().contains("ALIGN") && (word.starts_with('_') || super::looks_like_macro(word))
}
