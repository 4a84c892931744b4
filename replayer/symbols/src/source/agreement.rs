//! Tests whether a source file is the one that was compiled.
//!
//! The line table's MD5 decides where the compiler wrote one, as clang does for DWARF 5. Otherwise every position
//! in the line table must be the start of a token, and every declaration must be on its line. That misses an edit
//! which moves no such token, and any edit of a header that the debug info does not name.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::{Kind, SourceFile, is_keyword};
use crate::dwarf::{Declaration, Unit};
use crate::paths;

/// One position in this many may disagree, so that a compiler's rare wrong position does not discard a large file.
/// An inserted or deleted line makes most of the positions after it disagree.
const POSITIONS_PER_TOLERATED_MISMATCH: usize = 200;
/// A tolerated mismatch still discards the lines within this distance.
const MISMATCH_RADIUS: u32 = 10;

#[derive(Default)]
pub struct Agreement {
    has_wrong_checksum: bool,
    position_count: usize,
    /// The line of each position that disagrees.
    mismatched_lines: Vec<u32>,
}

impl Agreement {
    /// Compares `file`, read from `path`, with the line table of `lines` and the declarations of `unit`.
    pub(super) fn measure(file: &SourceFile, path: &Path, lines: &Unit, unit: &Unit) -> Agreement {
        if let Some(expected) = lines.find_checksum(path) {
            return Agreement { has_wrong_checksum: file.checksum() != expected, ..Agreement::default() };
        }
        let positions = lines.list_positions(path);
        let declarations: Vec<_> = unit.names().list_declarations(path, lines, unit).collect();
        let mut mismatched_lines: Vec<u32> = Vec::new();
        if paths::is_rust(path) {
            mismatched_lines
                .extend(positions.iter().map(|(line, _)| *line).filter(|line| !has_rust_code(file, *line)));
            mismatched_lines.extend(list_moved_rust_functions(file, &declarations));
        } else {
            let misplaced = positions.iter().filter(|(line, column)| !is_token_start(file, *line, *column));
            mismatched_lines.extend(misplaced.map(|(line, _)| *line));
            let moved = declarations.iter().filter(|declaration| !has_declaration(file, declaration, unit));
            mismatched_lines.extend(moved.map(|declaration| declaration.line));
        }
        Agreement {
            has_wrong_checksum: false,
            position_count: positions.len() + declarations.len(),
            mismatched_lines,
        }
    }

    pub fn is_stale(&self) -> bool {
        self.has_wrong_checksum
            || self.mismatched_lines.len() > self.position_count / POSITIONS_PER_TOLERATED_MISMATCH
    }

    pub fn is_stale_at(&self, line: u32) -> bool {
        self.is_stale() || self.mismatched_lines.iter().any(|other| other.abs_diff(line) <= MISMATCH_RADIUS)
    }
}

/// A `column` of 0 stands for any column. Directives have positions too, for example OpenMP's pragmas.
fn is_token_start(file: &SourceFile, line: u32, column: u32) -> bool {
    let Some(bytes) = file.line(line) else { return false };
    let text = &file.text()[bytes.clone()];
    // The lexer drops identifiers that are not ASCII, and compilers disagree on the width of a byte order mark.
    if file.is_in_directive(&bytes) || !text.is_ascii() {
        return true;
    }
    if column == 0 {
        return file.tokens_on(line).is_some();
    }
    file.token_at(line, column).is_some_and(|index| {
        let token = file.code()[index];
        // clang attributes the body of a defaulted function to the last character of `default`.
        token.kind == Kind::Symbol
            || token.start as usize == bytes.start + column as usize - 1
            || file.word(index) == "default"
    })
}

/// A name that a macro declares is absent from its line. The position is then the macro's, whose name is neither a
/// keyword nor declared in the debug info.
fn has_declaration(file: &SourceFile, declaration: &Declaration, unit: &Unit) -> bool {
    let Some(bytes) = file.line(declaration.line) else { return false };
    if file.is_in_directive(&bytes) || contains_word(&file.text()[bytes], &declaration.name) {
        return true;
    }
    let may_be_macro = |index: usize| {
        let word = file.word(index);
        let is_defined_here = !file.directives().find_definitions(word).is_empty();
        file.code()[index].kind == Kind::Word
            && (is_defined_here || !is_keyword(word) && !unit.names().contains(word))
    };
    match declaration.column {
        0 => file.tokens_on(declaration.line).is_some_and(|mut indices| indices.any(may_be_macro)),
        column => {
            is_token_start(file, declaration.line, column)
                && file.token_at(declaration.line, column).is_some_and(may_be_macro)
        }
    }
}

fn contains_word(text: &str, word: &str) -> bool {
    text.split(|character: char| !character.is_alphanumeric() && !"_$".contains(character))
        .any(|each| each == word)
}

/// rustc's columns count characters, and the lexer knows Rust only roughly, so only lines are compared.
fn has_rust_code(file: &SourceFile, line: u32) -> bool {
    let text = file.line(line).map_or("", |bytes| file.text()[bytes].trim());
    // Generated functions, such as `main` of a test harness, are attributed to the first line.
    line == 1 || !text.is_empty() && !text.starts_with("//")
}

/// Returns the lines of the functions that `file` defines with `fn`, but on none of the lines that the debug info
/// gives for that name. Macros and derives declare functions whose names are not on their lines.
fn list_moved_rust_functions(file: &SourceFile, declarations: &[&Declaration]) -> Vec<u32> {
    let is_explained = |declaration: &&&Declaration| {
        let text = file.line(declaration.line).map_or("", |bytes| &file.text()[bytes]);
        contains_word(text, &declaration.name) || text.contains(['#', '!', '$'])
    };
    let functions =
        || declarations.iter().filter(|declaration| declaration.is_function && declaration.line > 1);
    let explained: FxHashSet<&str> =
        functions().filter(is_explained).map(|function| &*function.name).collect();
    let is_moved = |function: &&&Declaration| {
        !explained.contains(&*function.name) && file.functions_named(&function.name).next().is_some()
    };
    functions().filter(is_moved).map(|function| function.line).collect()
}
