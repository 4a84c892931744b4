//! A source file as a list of statements that keep their names when lines move.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::SourceFile;
use super::lexer::nesting;

/// Generated code can be one statement of megabytes.
const MOST_TOKENS: usize = 200;

/// What one line holds of a statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub line: u32,
    /// Counted from 1. The statements of a line cover all of it.
    pub columns: Range<u32>,
    /// The outermost function around it, as the source spells it, or nothing.
    pub function: String,
    /// Its tokens, with one space between them.
    pub text: String,
    /// How many statements before it have the same function and text.
    pub twins: u32,
    /// How many have them in all.
    pub copies: u32,
    /// The column of each token.
    starts: Vec<u32>,
}

impl Statement {
    fn key(&self) -> (String, String) {
        (self.function.clone(), self.text.clone())
    }

    /// How many tokens before `column` may run although what is at `column` does not: 4 for the
    /// assignment in `if (rare) x = 1;`.
    pub fn guard(&self, column: u32) -> usize {
        let tokens: Vec<&str> = self.text.split(' ').collect();
        let before = self.starts.partition_point(|&start| start <= column).saturating_sub(1);
        let (mut guard, mut depth, mut condition) = (0, 0, None);
        for (index, token) in tokens.iter().enumerate().take(before) {
            depth += nesting(token);
            match *token {
                "if" | "while" => condition = Some(depth),
                ")" if condition.take_if(|opened| *opened == depth).is_some() => guard = index + 1,
                "else" | "?" | "&&" | "||" | "{" => guard = index + 1,
                _ => {}
            }
        }
        guard
    }

    pub fn column_of(&self, word: &str) -> Option<u32> {
        self.text.split(' ').zip(&self.starts).find_map(|(token, column)| (token == word).then_some(*column))
    }

    /// The columns from its token of this index on.
    pub fn columns_after(&self, guard: usize) -> Range<u32> {
        self.starts.get(guard).filter(|_| guard > 0).map_or(self.columns.start, |start| *start)
            ..self.columns.end
    }
}

pub struct Outline {
    file: SourceFile,
    statements: Vec<Statement>,
    /// How often each function and text occur.
    counts: FxHashMap<(String, String), u32>,
}

impl Outline {
    pub fn new(bytes: &[u8]) -> Outline {
        let file = SourceFile::new(bytes);
        let mut statements: Vec<Statement> = Vec::new();
        let (mut function, mut function_end) = (String::new(), 0);
        let (mut line, mut line_start, mut read) = (1, 0, 0);
        let (mut parentheses, mut ended) = (0, false);
        for (index, lexeme) in file.code().iter().enumerate() {
            let start = lexeme.start as usize;
            for (at, _) in file.text()[read..start].match_indices('\n') {
                (line, line_start) = (line + 1, read + at + 1);
            }
            read = start;
            if index >= function_end {
                function.clear();
                if file.defines_function(index) {
                    function = qualified_name(&file, index);
                    function_end = end_of_function(&file, index);
                }
            }

            let (column, word) = ((start - line_start + 1) as u32, file.word(index));
            let before = statements.last_mut().filter(|statement| statement.line == line);
            if before.is_none() || ended && nesting(word) >= 0 {
                let from = before.map_or(1, |before| {
                    before.columns.end = column;
                    column
                });
                let (function, text, starts) = (String::new(), String::new(), Vec::new());
                statements.push(Statement {
                    line,
                    columns: from..u32::MAX,
                    function,
                    text,
                    twins: 0,
                    copies: 0,
                    starts,
                });
                parentheses = 0;
            }
            parentheses += i32::from(word == "(") - i32::from(word == ")");
            ended = word == ";" && parentheses <= 0 || ended && word == "}";

            let statement = statements.last_mut().expect("one was pushed above");
            if statement.function.is_empty() {
                statement.function.clone_from(&function);
            }
            // Braces come and go with the style, and with the lock that a fix puts around a statement.
            if statement.starts.len() < MOST_TOKENS && (word != "}" || statement.starts.is_empty()) {
                statement.text.extend((!statement.starts.is_empty()).then_some(' '));
                statement.text += &word.replace(' ', "\u{a0}");
                statement.starts.push(column);
            }
        }
        let mut counts: FxHashMap<(String, String), u32> = FxHashMap::default();
        for statement in &mut statements {
            let count = counts.entry(statement.key()).or_default();
            statement.twins = std::mem::replace(count, *count + 1);
        }
        for statement in &mut statements {
            statement.copies = counts[&statement.key()];
        }
        Outline { file, statements, counts }
    }

    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// Whether a function of the same name has a statement that reads the same.
    pub fn has_twin_of(&self, statement: &Statement) -> bool {
        self.counts.contains_key(&statement.key())
    }

    pub fn line_text(&self, line: u32) -> Option<String> {
        self.file.line_text(line)
    }

    /// Without a column, the line's first statement.
    pub fn at(&self, line: u32, column: Option<u32>) -> Option<&Statement> {
        let column = column.unwrap_or(1);
        let index =
            self.statements.partition_point(|other| (other.line, other.columns.end) <= (line, column));
        self.statements.get(index).filter(|statement| statement.line == line)
    }
}

/// `Pool::take` for the `take` of `int Pool::take() {`, and `TEST(Pool,Takes)` for a macro's block.
fn qualified_name(file: &SourceFile, name: usize) -> String {
    let mut tokens = name..name + 1;
    while tokens.start >= 2 && matches!(file.word(tokens.start - 1), "::" | "~") {
        tokens.start -= if file.word(tokens.start - 1) == "~" { 1 } else { 2 };
    }
    if super::looks_like_macro(file.word(name)) {
        tokens.end = (name..name + MOST_TOKENS).find(|&index| file.word(index) == ")").unwrap_or(name) + 1;
    }
    tokens.map(|index| file.word(index)).collect()
}

/// A brace in the first column ends a function too, since conditional compilation can unbalance them.
fn end_of_function(file: &SourceFile, name: usize) -> usize {
    let mut depth = 0;
    let ends = |&index: &usize| {
        let word = file.word(index);
        depth += nesting(word);
        let in_margin = || file.text()[..file.code()[index].start as usize].ends_with('\n');
        depth <= 0 && word == ";"
            || word == "}" && (depth <= 0 && !matches!(file.word(index + 1), "," | "{") || in_margin())
    };
    (name..file.code().len()).find(ends).map_or(file.code().len(), |last| last + 1)
}
