//! Lists the memory accesses in C or C++ whose macros are expanded, with their types and field offsets.
//!
//! This parses only unary and postfix expressions, and skips every other token, so it accepts any text. It misses
//! the accesses that C++ makes implicitly, such as those through a lambda's captures.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::lvalue::{Lvalue, find_member, follow_reference};
use super::{ASSIGNMENTS, Site};
use crate::dwarf::{Member, Shape, Type};
use crate::origin::is_listed;
use crate::source::{Kind, Token, is_keyword, partner};

/// Limit on nested parentheses and prefix operators, which bounds the parser's stack.
const MAX_DEPTH: usize = 100;

const TYPE_KEYWORDS: &str = "void char short int long signed unsigned float double bool _Bool const volatile \
    __volatile__ struct union enum _Atomic typeof __typeof __typeof__ decltype";

pub struct MemoryAccess {
    pub lvalue: Lvalue,
    pub reads: bool,
    pub writes: bool,
}

enum Operand {
    Object(Lvalue),
    Address(Lvalue),
    /// Any other value, with its type if that is known.
    Value(Option<Type>),
}

#[derive(Default)]
pub struct Expressions {
    pub accesses: Vec<MemoryAccess>,
    /// The type of each variable and member, by the index of its name.
    pub types: FxHashMap<usize, Type>,
}

impl Expressions {
    /// Returns the accessed objects whose expressions hold the token at `index`, innermost first.
    pub fn list_objects(&self, index: usize) -> Vec<&Lvalue> {
        self.accesses
            .iter()
            .map(|access| &access.lvalue)
            .filter(|lvalue| lvalue.tokens.contains(&index))
            .collect()
    }

    /// Returns the atomic object that the name at `index` leads to. If no type shows `_Atomic`, that is the named
    /// object itself, unless it is a pointer, which could be atomic or point to an atomic object.
    pub fn find_atomic_object(&self, index: usize) -> Option<&Lvalue> {
        let objects = self.list_objects(index);
        let is_scalar =
            |lvalue: &&Lvalue| matches!(lvalue.value_type.as_ref().map(Type::shape), Some(Shape::Scalar));
        objects
            .iter()
            .copied()
            .find(|lvalue| lvalue.is_atomic())
            .or(objects.first().copied().filter(is_scalar))
    }
}

impl Site<'_> {
    pub(super) fn parse_expressions(&self, tokens: &[Token]) -> Expressions {
        let mut parser = Parser { site: self, tokens, index: 0, depth: 0, result: Expressions::default() };
        parser.parse_sequence(tokens.len());
        parser.result
    }

    /// Returns the object that `tokens[range]` designates or, unless `is_lvalue`, points to.
    pub(super) fn parse_target(
        &self,
        tokens: &[Token],
        range: Range<usize>,
        is_lvalue: bool,
    ) -> Option<Lvalue> {
        let mut parser =
            Parser { site: self, tokens, index: range.start, depth: 0, result: Expressions::default() };
        match parser.parse_sequence(range.end)? {
            Operand::Object(lvalue) if is_lvalue => Some(lvalue),
            operand => (!is_lvalue).then(|| parser.dereference(operand, range.start)),
        }
    }
}

/// Whether `word` is followed by parentheses whose contents are not evaluated.
pub fn is_unevaluated_operator(word: &str) -> bool {
    const OPERATORS: &str = "sizeof typeof __typeof __typeof__ decltype alignof _Alignof __alignof__ offsetof \
        __attribute__ __builtin_constant_p __builtin_offsetof __builtin_types_compatible_p _Static_assert static_assert";
    is_listed(OPERATORS, word)
}

struct Parser<'a> {
    site: &'a Site<'a>,
    tokens: &'a [Token<'a>],
    index: usize,
    depth: usize,
    result: Expressions,
}

impl Parser<'_> {
    /// Parses the tokens before `end`. If they are a single operand, returns it without recording an access to it.
    fn parse_sequence(&mut self, end: usize) -> Option<Operand> {
        let start = self.index;
        let mut follows_operand = false;
        while self.index < end {
            let first = self.index;
            let token = &self.tokens[first];
            if token.is_any(&["if", "while", "for", "switch"]) {
                self.index += 1;
                self.parse_brackets();
                follows_operand = false;
                continue;
            }
            let is_binary = follows_operand && token.is_any(&["*", "&"]);
            let operand = if is_binary { None } else { self.parse_unary(end) };
            follows_operand = operand.is_some();
            let Some(operand) = operand else {
                self.index = self.index.max(first + 1);
                continue;
            };
            if first == start && self.index == end {
                return Some(operand);
            }
            let assignment = self.tokens[..end].get(self.index).filter(|next| next.is_any(&ASSIGNMENTS));
            self.record_access(
                operand,
                assignment.is_none_or(|operator| !operator.is("=")),
                assignment.is_some(),
            );
        }
        None
    }

    /// Parses the brackets at `index` and reads their contents.
    fn parse_brackets(&mut self) {
        if let Some(operand) = self.parse_bracketed_operand() {
            self.record_access(operand, true, false);
        }
    }

    fn parse_bracketed_operand(&mut self) -> Option<Operand> {
        let close = partner(self.tokens, self.index).filter(|close| *close > self.index)?;
        self.index += 1;
        let operand = self.parse_nested(|parser| parser.parse_sequence(close));
        self.index = close + 1;
        operand
    }

    /// Returns the value of `operand`. An array is not accessed, and gives the address of its first element.
    fn record_access(&mut self, operand: Operand, reads: bool, writes: bool) -> Operand {
        let Operand::Object(lvalue) = operand else { return operand };
        if let Some(Shape::Array { element, lengths }) = lvalue.value_type.as_ref().map(Type::shape) {
            // The elements of an array of several dimensions have no type of their own in DWARF.
            return Operand::Address(Lvalue {
                value_type: (lengths.len() <= 1).then_some(element),
                ..lvalue
            });
        }
        let value_type = lvalue.value_type.clone();
        self.result.accesses.push(MemoryAccess { lvalue, reads, writes });
        Operand::Value(value_type)
    }

    /// Returns the object that `pointer` points to. Its expression starts at token `start`.
    fn dereference(&mut self, pointer: Operand, start: usize) -> Lvalue {
        let tokens = start..self.index;
        let value_type = match self.record_access(pointer, true, false) {
            Operand::Address(lvalue) | Operand::Object(lvalue) => return Lvalue { tokens, ..lvalue },
            Operand::Value(pointer_type) => match pointer_type.as_ref().map(Type::shape) {
                Some(Shape::Pointer { target, .. }) => target,
                _ => None,
            },
        };
        Lvalue { tokens, value_type, offset: Some(0), ..Lvalue::default() }
    }

    fn parse_nested(&mut self, parse: impl FnOnce(&mut Self) -> Option<Operand>) -> Option<Operand> {
        self.depth += 1;
        let operand = (self.depth < MAX_DEPTH).then(|| parse(self));
        self.depth -= 1;
        operand?
    }

    fn parse_unary(&mut self, end: usize) -> Option<Operand> {
        (self.index < end).then(|| self.parse_nested(|parser| parser.parse_prefixed(end)))?
    }

    fn parse_prefixed(&mut self, end: usize) -> Option<Operand> {
        let (tokens, start) = (self.tokens, self.index);
        let token = &tokens[start];
        if token.is_any(&["*", "&", "++", "--", "__extension__"]) {
            self.index += 1;
            return Some(match (&*token.text, self.parse_unary(end)?) {
                ("*", pointer) => Operand::Object(self.dereference(pointer, start)),
                ("&", Operand::Object(lvalue)) => Operand::Address(lvalue),
                ("++" | "--", operand) => self.record_access(operand, true, true),
                (_, operand) => operand,
            });
        }
        if let Some(close) = self.find_cast_end(start) {
            self.index = close + 1;
            let operand = self.parse_unary(end)?;
            let value_type = self.find_pointee_type(&tokens[start + 1..close]);
            return Some(match self.record_access(operand, true, false) {
                Operand::Address(lvalue) => Operand::Address(Lvalue { value_type, ..lvalue }),
                _ if value_type.is_some() => {
                    Operand::Address(Lvalue { value_type, offset: Some(0), ..Lvalue::default() })
                }
                _ => Operand::Value(None),
            });
        }
        let primary = if token.is("(") {
            partner(tokens, start)?;
            self.parse_bracketed_operand().unwrap_or(Operand::Value(None))
        } else if is_unevaluated_operator(&token.text) {
            self.index = partner(tokens, start + 1).filter(|close| *close > start).unwrap_or(start) + 1;
            return Some(Operand::Value(None));
        } else if token.kind == Kind::Literal || is_listed(TYPE_KEYWORDS, &token.text) {
            self.index += 1;
            return Some(Operand::Value(None));
        } else if token.is_word() && !is_keyword(&token.text) {
            self.index += 1;
            Operand::Object(self.resolve_name(start))
        } else {
            return None;
        };
        Some(self.parse_postfix(primary, start, end))
    }

    /// Returns the index of the closing parenthesis if a cast starts at `open`.
    fn find_cast_end(&self, open: usize) -> Option<usize> {
        let close = self.tokens[open].is("(").then(|| partner(self.tokens, open))??;
        let (inside, next) = (&self.tokens[open + 1..close], self.tokens.get(close + 1)?);
        let is_cast = match inside {
            [name] if name.is_word() && next.is_word() => true,
            [name] if name.is_word() && self.site.find_variable(&name.text).is_none() && next.is("(") => {
                name.text.ends_with("_t") || is_listed(TYPE_KEYWORDS, &name.text)
            }
            _ => inside.last()?.is("*") || is_listed(TYPE_KEYWORDS, &inside[0].text),
        };
        is_cast.then_some(close)
    }

    /// Returns `T` if `type_name` is `T *` for a typedef or a record `T`.
    fn find_pointee_type(&self, type_name: &[Token]) -> Option<Type> {
        let [specifiers @ .., name, star] = type_name else { return None };
        let is_simple = star.is("*")
            && specifiers.iter().all(|each| each.is_any(&["const", "volatile", "struct", "union"]));
        is_simple.then(|| self.site.unit.find_type(&name.text))?
    }

    fn resolve_name(&mut self, index: usize) -> Lvalue {
        let name = &self.tokens[index].text;
        let mut lvalue = Lvalue {
            tokens: index..index + 1,
            variable: Some(name.to_string()),
            offset: Some(0),
            ..Lvalue::default()
        };
        if let Some(variable) = self.site.find_variable(name) {
            lvalue.value_type = variable.declared_type();
        } else if let Some(this) = self.site.find_variable("this") {
            let object = self.dereference(Operand::Value(this.declared_type()), index);
            if object.value_type.as_ref().is_some_and(|class| find_member(class, name).is_some()) {
                return self.select_member(object, index);
            }
        }
        self.result.types.extend(lvalue.value_type.clone().map(|value_type| (index, value_type)));
        follow_reference(lvalue)
    }

    fn parse_postfix(&mut self, mut operand: Operand, start: usize, end: usize) -> Operand {
        let tokens = &self.tokens[..end];
        while let Some(token) = tokens.get(self.index) {
            let has_name = tokens.get(self.index + 1).is_some_and(Token::is_word);
            let is_closed = || partner(tokens, self.index).is_some();
            operand = match (&*token.text, operand) {
                ("->", pointer) if has_name => {
                    let record = self.dereference(pointer, start);
                    self.index += 2;
                    Operand::Object(self.select_member(record, self.index - 1))
                }
                (".", Operand::Object(record)) if has_name => {
                    self.index += 2;
                    Operand::Object(
                        self.select_member(Lvalue { tokens: start..start, ..record }, self.index - 1),
                    )
                }
                ("." | "::", _) if has_name => {
                    self.index += 2;
                    let lvalue = Lvalue { tokens: start..self.index, ..Lvalue::default() };
                    let variable = token.is("::").then(|| tokens[self.index - 1].text.to_string());
                    Operand::Object(Lvalue { offset: variable.is_some().then_some(0), variable, ..lvalue })
                }
                ("[", pointer) if is_closed() => Operand::Object(self.parse_subscript(pointer, start)),
                ("(", callee) if is_closed() => {
                    // Only a function pointer has a type here.
                    if matches!(&callee, Operand::Object(lvalue) if lvalue.value_type.is_some()) {
                        self.record_access(callee, true, false);
                    }
                    self.parse_brackets();
                    Operand::Value(None)
                }
                ("++" | "--", operand) => {
                    self.index += 1;
                    self.record_access(operand, true, true)
                }
                (_, operand) => return operand,
            };
        }
        operand
    }

    fn parse_subscript(&mut self, pointer: Operand, start: usize) -> Lvalue {
        let mut element = self.dereference(pointer, start);
        let open = self.index;
        self.parse_brackets();
        let constant = self.tokens[open + 1].text.parse::<u64>().ok().filter(|_| self.index == open + 3);
        match constant {
            Some(index) => {
                element.offset = (|| element.offset?.checked_add(index.checked_mul(element.size()?)?))()
            }
            None => element.has_computed_subscript = true,
        }
        Lvalue { tokens: start..self.index, ..element }
    }

    /// Returns the member of `record` that the token at `index` names. If the record's type is unknown, all the
    /// members of that name in the unit must agree.
    fn select_member(&mut self, record: Lvalue, index: usize) -> Lvalue {
        let name = &self.tokens[index].text;
        let typed = record.value_type.as_ref().and_then(|record| find_member(record, name));
        let member = typed.or_else(|| {
            let members = self.site.unit.find_members(name);
            let get_layout = |member: &Member| (member.offset, member.of.identity(), member.of.is_c_atomic());
            let first = members.first()?;
            members.iter().all(|member| get_layout(member) == get_layout(first)).then(|| first.clone())
        });
        self.result.types.extend(member.as_ref().map(|member| (index, member.of.clone())));
        follow_reference(Lvalue {
            tokens: record.tokens.start..index + 1,
            variable: record.variable,
            has_computed_subscript: record.has_computed_subscript,
            field: Some(name.to_string()),
            offset: member.as_ref().and_then(|member| record.offset?.checked_add(member.offset)),
            value_type: member.map(|member| member.of),
        })
    }
}
