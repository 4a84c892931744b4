//! Splits C and C++, and Rust well enough, into tokens. The code of every conditional branch counts.

use std::borrow::Cow;
use std::ops::Range;

use logos::{Lexer, Logos, Skip};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\f\v\u{feff}]+")]
#[logos(skip r"\\\r?\n")]
pub enum Kind {
    #[regex(r"[A-Za-z_$][A-Za-z0-9_$]*")]
    Word,
    #[regex(r"[0-9]([A-Za-z0-9_]|\.[0-9]|'[0-9][0-9])*")]
    #[regex(r#""([^"\\\n]|\\\r\n|\\[\s\S])*""#)]
    #[regex(r"'([^'\\\n]|\\[^\n][0-9a-fA-F]*)'")]
    #[regex(r#"(u8|[uUL])?R"[A-Za-z0-9_*=]*\("#, finish_raw_string)]
    Literal,
    #[regex(r"[!#%&()*+,\-./:;<=>?\[\]^{|}~]")]
    #[regex(r"->|\+\+|--|&&|\|\||::|##|\.\.\.|<<=|>>=|[-+*/%&|^!=<>]=")]
    Symbol,
    #[token("\n")]
    Newline,
    #[token("//", |lexer| skip_comment(lexer, "\n", 0))]
    #[token("/*", |lexer| skip_comment(lexer, "*/", 2))]
    Comment,
    /// A whole `#pragma omp` line.
    Pragma,
}

fn skip_comment(lexer: &mut Lexer<Kind>, end: &str, included: usize) -> Skip {
    let rest = lexer.remainder();
    lexer.bump(rest.find(end).map_or(rest.len(), |at| at + included));
    Skip
}

/// From the parenthesis of C++'s `R"end(...)end"`.
fn finish_raw_string(lexer: &mut Lexer<Kind>) {
    let delimiter =
        lexer.slice().trim_end_matches('(').split_once('"').map_or("", |(_, delimiter)| delimiter);
    let end = format!("){delimiter}\"");
    lexer.bump(lexer.remainder().find(&end).map_or(0, |at| at + end.len()));
}

/// A token as a file stores it.
#[derive(Clone, Copy)]
pub struct Lexeme {
    pub kind: Kind,
    pub start: u32,
    pub end: u32,
}

impl Lexeme {
    pub fn text(self, source: &str) -> &str {
        &source[self.start as usize..self.end as usize]
    }

    pub fn token(self, source: &str) -> Token<'_> {
        Token { kind: self.kind, text: self.text(source).into(), span: self.start..self.end }
    }
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: Cow<'a, str>,
    /// The token's bytes in its file, or those of the macro invocation that produced it.
    pub span: Range<u32>,
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text == text
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.contains(&&*self.text)
    }

    pub fn is_word(&self) -> bool {
        self.kind == Kind::Word
    }
}

#[derive(Default)]
pub struct Lexed {
    pub code: Vec<Lexeme>,
    /// The tokens after the `#` of each directive, of which there is at least one.
    pub directives: Vec<Vec<Lexeme>>,
}

pub fn lex(source: &str) -> Lexed {
    let mut lexed = Lexed::default();
    let mut line_start = 0;
    let lexemes = Kind::lexer(source).spanned().filter_map(|(kind, span)| {
        Some(Lexeme { kind: kind.ok()?, start: span.start.try_into().ok()?, end: span.end.try_into().ok()? })
    });
    for lexeme in lexemes.chain([Lexeme { kind: Kind::Newline, start: 0, end: 0 }]) {
        if lexeme.kind != Kind::Newline {
            lexed.code.push(lexeme);
            continue;
        }
        if lexed.code.get(line_start).is_some_and(|first| first.text(source) == "#") {
            let line = lexed.code.split_off(line_start);
            if [1, 2].map(|index| line.get(index).map(|word| word.text(source)))
                == [Some("pragma"), Some("omp")]
            {
                lexed.code.push(Lexeme {
                    kind: Kind::Pragma,
                    start: line[0].start,
                    end: line[line.len() - 1].end,
                });
            }
            lexed.directives.extend((line.len() > 1).then(|| line[1..].to_vec()));
        }
        line_start = lexed.code.len();
    }
    lexed
}

/// How a token changes the depth of brackets.
pub fn nesting(text: &str) -> i32 {
    match text {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// The index of the bracket that pairs with the one at `at`.
pub fn partner(tokens: &[Token], at: usize) -> Option<usize> {
    let mut depth = 0;
    let balances = |index: &usize| {
        depth += nesting(&tokens[*index].text);
        depth == 0
    };
    match nesting(&tokens.get(at)?.text) {
        1 => (at..tokens.len()).find(balances),
        -1 => (0..=at).rev().find(balances),
        _ => None,
    }
}

/// The arguments of the call whose parenthesis opens at `open`, and the index of the one that closes it.
pub fn arguments(tokens: &[Token], open: usize) -> Option<(Vec<Range<usize>>, usize)> {
    let close = tokens.get(open)?.is("(").then(|| partner(tokens, open))??;
    let mut arguments = Vec::new();
    let (mut start, mut depth) = (open + 1, 0);
    for (index, token) in tokens.iter().enumerate().take(close).skip(open + 1) {
        depth += nesting(&token.text);
        if depth == 0 && token.is(",") {
            arguments.push(start..index);
            start = index + 1;
        }
    }
    arguments.push(start..close);
    Some((arguments, close))
}
