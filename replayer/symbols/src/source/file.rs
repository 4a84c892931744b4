//! One source file.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::directives::Directives;
use super::is_keyword;
use super::lexer::{Kind, Lexed, Lexeme, Token, lex, nesting};

/// Generated code can be one line of megabytes.
const MAX_LINE: usize = 500;
/// How far a statement is followed each way, in tokens.
const MAX_STATEMENT: usize = 2000;
/// Enough for the parameters and member initialisers of any function, in tokens.
const MAX_SIGNATURE: usize = 400;

pub struct SourceFile {
    /// The original contents, if they are not valid UTF-8 and so differ from `text`.
    raw_bytes: Option<Box<[u8]>>,
    text: String,
    line_starts: OnceCell<Vec<usize>>,
    lexed: OnceCell<Lexed>,
    directives: OnceCell<Directives>,
    declared_names: OnceCell<FxHashMap<String, bool>>,
    functions: OnceCell<FxHashMap<String, Vec<usize>>>,
}

impl SourceFile {
    pub fn new(bytes: &[u8]) -> SourceFile {
        // Columns count bytes, so each invalid one is replaced by exactly one other.
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '?'));
        }
        SourceFile {
            raw_bytes: (text.as_bytes() != bytes).then(|| bytes.into()),
            text,
            line_starts: OnceCell::new(),
            lexed: OnceCell::new(),
            directives: OnceCell::new(),
            declared_names: OnceCell::new(),
            functions: OnceCell::new(),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes of a line, counted from 1, without its ending.
    pub fn line(&self, line: u32) -> Option<Range<usize>> {
        let starts = self.line_starts.get_or_init(|| {
            [0].into_iter().chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect()
        });
        let start = *starts.get((line as usize).checked_sub(1)?)?;
        Some(start..start + self.text[start..].lines().next()?.len())
    }

    pub fn line_text(&self, line: u32) -> Option<String> {
        Some(self.text[self.line(line)?].chars().take(MAX_LINE).collect())
    }

    /// Returns the MD5 of the file's contents.
    pub fn checksum(&self) -> [u8; 16] {
        md5::compute(self.raw_bytes.as_deref().unwrap_or(self.text.as_bytes())).0
    }

    pub fn directives(&self) -> &Directives {
        self.directives.get_or_init(|| Directives::parse(&self.lexed().directives, &self.text))
    }

    /// Whether the bytes of `line` overlap a directive, which may have continuation lines.
    pub fn is_in_directive(&self, line: &Range<usize>) -> bool {
        let directives = &self.lexed().directives;
        let preceding =
            &directives[..directives.partition_point(|tokens| (tokens[0].start as usize) < line.end)];
        preceding.last().and_then(|tokens| tokens.last()).is_some_and(|last| last.end as usize > line.start)
    }

    fn lexed(&self) -> &Lexed {
        self.lexed.get_or_init(|| lex(&self.text))
    }

    /// The tokens outside directives, by which the methods below count.
    pub fn code(&self) -> &[Lexeme] {
        &self.lexed().code
    }

    /// The text of a token, or nothing past the end.
    pub fn word(&self, index: usize) -> &str {
        self.code().get(index).map_or("", |lexeme| lexeme.text(&self.text))
    }

    pub fn tokens(&self, range: Range<usize>) -> Vec<Token<'_>> {
        self.code().get(range).unwrap_or_default().iter().map(|lexeme| lexeme.token(&self.text)).collect()
    }

    pub fn tokens_on(&self, line: u32) -> Option<Range<usize>> {
        let bytes = self.line(line)?;
        let first = self.code().partition_point(|lexeme| lexeme.end as usize <= bytes.start);
        let end = self.code().partition_point(|lexeme| (lexeme.start as usize) < bytes.end);
        (first < end).then_some(first..end)
    }

    pub fn token_at(&self, line: u32, column: u32) -> Option<usize> {
        let byte = self.line(line)?.nth((column as usize).checked_sub(1)?)?;
        let index = self.code().partition_point(|lexeme| lexeme.end as usize <= byte);
        (self.code().get(index)?.start as usize <= byte).then_some(index)
    }

    /// The tokens around `index` up to the nearest semicolons or braces outside parentheses, with a
    /// pragma that precedes them.
    pub fn statement(&self, index: usize) -> Range<usize> {
        let reach = |indices: &mut dyn Iterator<Item = usize>, opening: &str, closing: &str| {
            let mut depth = 0u32;
            let inside = |&index: &usize| {
                let word = self.word(index);
                depth = (depth + u32::from(word == opening)).saturating_sub(u32::from(word == closing));
                depth > 0 || !matches!(word, ";" | "{" | "}")
            };
            indices.take(MAX_STATEMENT).take_while(inside).count()
        };
        let before = reach(&mut (0..index).rev(), ")", "(");
        let after = reach(&mut (index..self.code().len()), "(", ")");
        index - before..index + after
    }

    /// The tokens from `start` to the end of the first block that opens outside parentheses.
    pub fn through_block(&self, start: usize) -> Option<Range<usize>> {
        let mut depth = 0;
        let end = (start..self.code().len()).find(|&index| {
            depth = (depth + nesting(self.word(index))).max(0);
            // Braces before a comma or another brace initialise a member, ahead of a constructor's body.
            depth == 0 && self.word(index) == "}" && !matches!(self.word(index + 1), "," | "{")
        })?;
        Some(start..end + 1)
    }

    /// The tokens after each `#define`, of which there is at least one.
    pub fn definitions(&self) -> impl Iterator<Item = &[Lexeme]> {
        let directives = self.lexed().directives.iter();
        directives
            .filter(|tokens| tokens.len() > 1 && tokens[0].text(&self.text) == "define")
            .map(|tokens| &tokens[1..])
    }

    /// Returns the names of parameters and those that follow a type, and for each whether it can be called.
    pub fn declared_names(&self) -> &FxHashMap<String, bool> {
        self.declared_names.get_or_init(|| {
            let mut names: FxHashMap<String, bool> = FxHashMap::default();
            let get_word =
                |index: usize| self.code().get(index).map(|lexeme| (lexeme.kind, self.word(index)));
            for index in (0..self.code().len()).filter(|&index| super::follows_type(&get_word, index)) {
                // The name of a class or an alias can be called as a constructor or a cast.
                let is_callable = self.word(index + 1) == "("
                    || matches!(self.word(index - 1), "struct" | "class" | "using");
                *names.entry(self.word(index).to_owned()).or_default() |= is_callable;
            }
            for function in (0..self.code().len()).filter(|&index| self.defines_function(index)) {
                let parameters =
                    (function + 2..self.code().len()).take_while(|&index| self.word(index) != "{");
                let is_name = |index: &usize| {
                    self.code()[*index].kind == Kind::Word && matches!(self.word(index + 1), "," | ")")
                };
                for index in parameters.take(MAX_SIGNATURE).filter(is_name) {
                    names.entry(self.word(index).to_owned()).or_default();
                }
            }
            names
        })
    }

    /// The tokens of each function of this name that the file defines.
    pub fn functions_named(&self, name: &str) -> impl Iterator<Item = Range<usize>> + use<'_> {
        let functions = self.functions.get_or_init(|| {
            let mut functions: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for index in (0..self.code().len()).filter(|&index| self.defines_function(index)) {
                functions.entry(self.word(index).to_owned()).or_default().push(index);
            }
            functions
        });
        functions.get(name).into_iter().flatten().filter_map(|&start| self.through_block(start))
    }

    pub fn defines_function(&self, name: usize) -> bool {
        if self.code()[name].kind != Kind::Word || is_keyword(self.word(name)) {
            return false;
        }
        if self.word(name.wrapping_sub(1)) == "fn" {
            return true;
        }
        let mut depth = 0;
        let closes = |&index: &usize| {
            depth += nesting(self.word(index));
            depth == 0
        };
        let close =
            (self.word(name + 1) == "(").then(|| (name + 1..name + MAX_SIGNATURE).find(closes)).flatten();
        close.is_some_and(|close| {
            matches!(self.word(close + 1), "{" | "const" | "noexcept" | "override" | "final")
        })
    }
}
