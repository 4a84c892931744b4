//! Finds the atomic operations in a stretch of C or C++ whose macros are expanded.

use std::ops::Range;

use crate::source::{
    Kind, Token, arguments, chain, is_atomic_builtin, is_atomic_typedef, is_library_atomic_operation,
    partner, takes_lvalue,
};

pub const ASSIGNMENTS: [&str; 13] =
    ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"];

/// The accesses without a `lock` prefix that an operation can compile to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accesses {
    Load,
    Store,
    /// A read-modify-write, which loads first if it becomes a compare-and-swap loop.
    Update,
    Any,
}

pub struct Operation {
    pub accesses: Accesses,
    /// The bytes of the source to which a compiler may attribute it.
    pub span: Range<u32>,
    /// The tokens that say what it acts on.
    pub object: Range<usize>,
    pub form: Form,
    /// The name of a call of `<stdatomic.h>`, which is not reserved.
    pub name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The first argument is the object if `takes_lvalue`, and otherwise its address.
    Call { takes_lvalue: bool },
    /// An `_Atomic` object in ordinary syntax, named by the token at `name_index`.
    Object { name_index: usize, certainty: Certainty },
    /// A cast to an atomic type, or a statement under an OpenMP directive.
    Cast,
    /// Inline assembly, or a macro with a variable of atomic type.
    Opaque,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Certain,
    /// Other objects of the same name are plain.
    Possible,
}

impl Operation {
    fn new(accesses: Accesses, span: Range<u32>, object: Range<usize>, form: Form) -> Operation {
        Operation { accesses, span, object, form, name: None }
    }

    /// Whether it is not spelled as a call, so that its position may be that of any operator nearby.
    pub fn is_implicit(&self) -> bool {
        matches!(self.form, Form::Object { .. } | Form::Cast)
    }
}

/// `classify_name` tells whether the word at some index names an object of atomic type, and `is_alias` whether
/// a word is the user's name for such a type.
pub fn operations(
    tokens: &[Token],
    classify_name: &dyn Fn(usize) -> Option<Certainty>,
    is_alias: &dyn Fn(&str) -> bool,
) -> Vec<Operation> {
    let operation = |(index, token): (usize, &Token)| match token.kind {
        Kind::Word if token.is_any(&["asm", "__asm", "__asm__"]) => assembly(tokens, index),
        Kind::Word if token.is("_Atomic") || is_atomic_typedef(&token.text) => typed(tokens, index),
        Kind::Word
            if is_alias(&token.text)
                && let Some(typed) = typed(tokens, index) =>
        {
            Some(typed)
        }
        Kind::Word => call(tokens, index).or_else(|| implicit(tokens, index, classify_name(index)?)),
        Kind::Pragma | Kind::Literal => directive(tokens, index),
        _ => None,
    };
    tokens.iter().enumerate().filter_map(operation).collect()
}

/// What a function or macro of this name does, if it is an atomic operation.
fn accesses_of(name: &str) -> Option<Accesses> {
    let is_operation = is_atomic_builtin(name) || is_library_atomic_operation(name);
    let name = name.to_ascii_lowercase();
    let has = |parts: &str| parts.split_ascii_whitespace().any(|part| name.contains(part));
    if !is_operation || has("fence synchronize lock_free compare_exchange compare_and") {
        None
    } else if has("load _get _read dereference") {
        Some(Accesses::Load)
    } else if has("store _set clear release assign exchange swap atomic_init") {
        // clang turns an exchange whose result is unused into a store.
        Some(Accesses::Store)
    } else if has("fetch") {
        Some(Accesses::Update)
    } else {
        Some(Accesses::Any)
    }
}

fn call(tokens: &[Token], name: usize) -> Option<Operation> {
    // Parentheses around a name keep a macro of that name from expanding.
    let is_wrapped = name > 0 && tokens[name - 1].is("(") && tokens.get(name + 1)?.is(")");
    let open = name + 1 + usize::from(is_wrapped);
    let accesses = tokens.get(open)?.is("(").then(|| accesses_of(&tokens[name].text))??;
    let given = arguments(tokens, open).map(|(all, _)| all).unwrap_or_default();
    // clang turns an update that changes nothing into a load.
    let is_idle = given.get(1).is_some_and(|operand| match &tokens[operand.clone()] {
        [zero] => zero.text.trim_end_matches(['u', 'U', 'l', 'L']) == "0",
        [sign, _] => sign.is_any(&["~", "-"]) && tokens[name].text.contains("and"),
        _ => false,
    });
    Some(Operation {
        accesses: if accesses == Accesses::Update && is_idle { Accesses::Load } else { accesses },
        span: tokens[name - usize::from(is_wrapped)].span.start..tokens[open - 1].span.end,
        object: given.into_iter().next().unwrap_or(name..tokens.len()),
        form: Form::Call { takes_lvalue: takes_lvalue(&tokens[name].text) },
        name: Some(tokens[name].text.to_string()).filter(|name| name.starts_with("atomic_")),
    })
}

/// Inline assembly is outside the language's rules, unless it is only a barrier or a hint, or uses only registers.
fn assembly(tokens: &[Token], keyword: usize) -> Option<Operation> {
    let open = (keyword..tokens.len()).take(4).find(|&index| tokens[index].is("("))?;
    let close = arguments(tokens, open).map_or(tokens.len() - 1, |(_, close)| close);
    let inside = &tokens[open..=close];
    let has_operands = inside.iter().skip(1).any(|token| token.is("("));
    let is_empty = inside.get(1).is_some_and(|code| code.is("\"\""))
        && inside.get(2).is_some_and(|next| next.kind == Kind::Symbol);
    let is_hint =
        inside.iter().any(|token| ["pause", "fence", "nop"].iter().any(|hint| token.text.contains(hint)));
    let span = tokens[keyword].span.start..tokens[close].span.end;
    (!is_empty && if has_operands { accesses_memory(inside) } else { !is_hint })
        .then(|| Operation::new(Accesses::Any, span, open..close, Form::Opaque))
}

/// Whether extended assembly has a memory operand, or a template that addresses memory or is not a literal.
fn accesses_memory(tokens: &[Token]) -> bool {
    let colon = tokens.iter().position(|token| token.is_any(&[":", "::"])).unwrap_or(tokens.len());
    let (template, operands) = tokens.split_at(colon);
    let is_addressing = |token: &Token| {
        token.kind != Kind::Literal
            || ["(", "[", "%a", "%%fs", "%%gs", "stos", "movs", "lods"]
                .iter()
                .any(|part| token.text.contains(part))
    };
    let is_memory_constraint = |pair: &[Token]| {
        pair[0].kind == Kind::Literal && pair[1].is("(") && pair[0].text.contains(['m', 'o', 'g', 'V', 'X'])
    };
    template.iter().skip(1).any(is_addressing) || operands.windows(2).any(is_memory_constraint)
}

/// An `_Atomic` object used with ordinary syntax.
fn implicit(tokens: &[Token], name: usize, certainty: Certainty) -> Option<Operation> {
    let object = chain(tokens, name);
    let prefixes =
        tokens[..object.start].iter().rev().take_while(|token| token.is_any(&["*", "(", "++", "--"]));
    let first = object.start - prefixes.count();
    let closers = tokens[object.end..].iter().take_while(|token| token.is(")")).count();
    let assignment = tokens.get(object.end + closers).filter(|token| token.is_any(&ASSIGNMENTS));
    let takes_address =
        first > 0 && tokens[first - 1].is("&") && (first < 2 || tokens[first - 2].is_any(&["(", ",", "="]));
    if takes_address && !tokens.get(object.end).is_some_and(|next| next.is("->")) {
        return None;
    }
    let accesses = match assignment {
        None => Accesses::Load,
        Some(operator) if operator.is("=") => Accesses::Store,
        Some(_) => Accesses::Update,
    };
    let end = assignment.unwrap_or(&tokens[object.end - 1]).span.end;
    Some(Operation::new(
        accesses,
        tokens[first].span.start..end,
        object,
        Form::Object { name_index: name, certainty },
    ))
}

/// What the name of an atomic type gives away.
fn typed(tokens: &[Token], word: usize) -> Option<Operation> {
    cast(tokens, word).or_else(|| macro_variable(tokens, word))
}

/// A macro's own variable, such as a pointer to an atomic, of which the optimiser may leave no trace.
fn macro_variable(tokens: &[Token], word: usize) -> Option<Operation> {
    let span = tokens[word].span.clone();
    let expansion = tokens[word..].iter().take_while(|token| token.span == span);
    let object = word..word + expansion.clone().count();
    let is_used = expansion.skip_while(|token| !token.is(";")).any(|token| token.is_any(&["*", "["]));
    is_used.then_some(Operation::new(Accesses::Any, span, object, Form::Opaque))
}

/// `*(_Atomic int *)pointer` or `((_Atomic int *)pointer)[index]`, whose operand is taken to be the rest of
/// the statement.
fn cast(tokens: &[Token], word: usize) -> Option<Operation> {
    let encloses = |&open: &usize| tokens[open].is("(") && partner(tokens, open) > Some(word);
    let open = (0..word).rfind(encloses)?;
    let is_subscripted = |&outer: &usize| {
        let after = partner(tokens, outer).and_then(|close| tokens.get(close + 1));
        tokens[outer].is("(") && after.is_some_and(|next| next.is("["))
    };
    let star = tokens[..open].iter().rposition(|token| !token.is("(")).filter(|&star| tokens[star].is("*"));
    let star = star.or_else(|| open.checked_sub(1).filter(is_subscripted))?;
    let close = partner(tokens, open).filter(|&close| tokens[close - 1].is("*") || close - 1 == word)?;
    let accesses = match tokens[close..].iter().find(|token| token.is_any(&ASSIGNMENTS)) {
        None => Accesses::Load,
        Some(_) => Accesses::Any,
    };
    let span = tokens[star].span.start..tokens.last()?.span.end;
    Some(Operation::new(accesses, span, close..tokens.len(), Form::Cast))
}

/// `#pragma omp atomic`, or the same in a `_Pragma`, which governs the tokens after it.
fn directive(tokens: &[Token], index: usize) -> Option<Operation> {
    let accesses = openmp_atomic(&tokens[index].text)?;
    let span = tokens[index].span.start..tokens.last()?.span.end;
    Some(Operation::new(accesses, span, index..tokens.len(), Form::Cast))
}

pub fn openmp_atomic(directive: &str) -> Option<Accesses> {
    let words: Vec<_> = directive
        .split(|letter: char| !letter.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .collect();
    let clauses = words.strip_prefix(&["pragma"]).unwrap_or(&words).strip_prefix(&["omp", "atomic"])?;
    Some(if clauses.contains(&"read") {
        Accesses::Load
    } else if clauses.contains(&"write") {
        Accesses::Store
    } else {
        Accesses::Update
    })
}
