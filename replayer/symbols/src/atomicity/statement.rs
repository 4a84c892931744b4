//! Judges an access in the user's C or C++ by the statement at its line and column.
//!
//! gcc and clang give an atomic operation the position of its builtin, or of the outermost macro around
//! it. gcc also gives that position to plain loads of its arguments, and gives the load of a variable
//! the position of the operator that uses it.

use std::ops::Range;

use iced_x86::Mnemonic;

use super::attribution::overlaps;
use super::expressions::Expressions;
use super::operations::{Accesses, Form, Operation, openmp_atomic, operations};
use super::unresolved::Usage;
use super::{Atomicity, Doubt, Site, StaticLocation};
use crate::dwarf::Position;
use crate::source::{Kind, SourceFile, Token, arguments, is_keyword};

const UNRESOLVED: Atomicity = Atomicity::Unknown(Doubt::UnresolvedMacro);

/// The statement at an access's position, before its macros are expanded.
struct Statement<'a> {
    file: &'a SourceFile,
    position: &'a Position,
    /// The token at the position, if that has a column.
    pointed: Option<Token<'a>>,
    bytes: Range<u32>,
    /// The bytes whose code may have the position.
    reach: Range<u32>,
}

impl Site<'_> {
    /// Gives nothing if the position points at no statement.
    pub(super) fn judge_statement(&self, file: &SourceFile, at: &Position) -> Option<Atomicity> {
        let pointed = file.token_at(at.line, at.column);
        let covered = pointed.map(|index| index..index + 1).or_else(|| file.tokens_on(at.line))?;
        if covered.clone().all(|index| matches!(file.word(index), "{" | "}")) {
            return None;
        }
        if let Some(index) = pointed.filter(|&index| file.defines_function(index)) {
            return self.classify_function_name(file, at, index);
        }
        let first = file.code()[covered.start].token(file.text());
        if first.kind == Kind::Pragma && first.text.contains("reduction") {
            return Some(Atomicity::Atomic);
        }
        let indices =
            file.statement(covered.start).start..file.statement(covered.end - 1).end.max(covered.end);
        let written = file.tokens(atomic_block(file, indices.start).unwrap_or(indices));
        let bytes = written.first()?.span.start..written.last()?.span.end;
        let pointed = pointed.map(|_| first);
        let reach = pointed.as_ref().map_or(bytes.clone(), |token| reach(token, &written));
        let statement = Statement { file, position: at, pointed, bytes, reach };
        let atomicity = match self.context.expand_separately(file, &written) {
            Some(expansions) => self.classify_alternatives(&statement, &expansions),
            None => match self.context.expand_merged(file, &written) {
                Some(tokens) if self.classify_expansion(&statement, &tokens) == Some(Atomicity::Plain) => {
                    Atomicity::Plain
                }
                _ => UNRESOLVED,
            },
        };
        let is_edited = atomicity == Atomicity::Plain && self.has_replaced_builtin(&statement, &written);
        Some(if is_edited { Atomicity::Unknown(Doubt::StaleSource) } else { atomicity })
    }

    /// Detects an edit that put a variable where an atomic builtin was, and so moved no position. gcc gives a plain access
    /// the position of its operator: that of `=` in `ready = 1`, and in C that of `!` in `!ready`.
    fn has_replaced_builtin(&self, statement: &Statement, written: &[Token]) -> bool {
        let is_pointed =
            |token: &Token| statement.pointed.as_ref().is_some_and(|pointed| pointed.span == token.span);
        let Some(index) = written.iter().position(is_pointed).filter(|_| !self.unit.is_from_llvm()) else {
            return false;
        };
        let is_macro = || {
            self.context
                .expand_merged(statement.file, &written[index..=index])
                .is_none_or(|tokens| !matches!(&tokens[..], [token] if token.text == written[index].text))
        };
        if self.find_variable(&written[index].text).is_none()
            || written[index..].iter().any(|token| token.is("("))
            || is_macro()
        {
            return false;
        }
        if !self.writes {
            return !self.unit.is_cpp() && index > 0 && written[index - 1].is_any(&["!", "=", "==", "!="]);
        }
        let Some(assignment) = written.iter().find(|token| token.is("=")).filter(|_| index == 0) else {
            return false;
        };
        let (line, column) = (
            statement.position.line,
            statement.position.column + assignment.span.start - written[0].span.start,
        );
        let is_on_line =
            statement.file.line(line).is_some_and(|bytes| (assignment.span.start as usize) < bytes.end);
        is_on_line && !self.lines.list_positions(&statement.position.file).contains(&(line, column))
    }

    /// gcc gives the position of a function's name to some loads of `_Atomic` objects, and to all the code of a function
    /// that is identical to another. The latter has no addresses in its debug entry.
    fn classify_function_name(
        &self,
        file: &SourceFile,
        position: &Position,
        index: usize,
    ) -> Option<Atomicity> {
        let body = file.through_block(index)?;
        if self.calls[0].function.is_none() && self.is_body_plain(file, body.clone()) {
            return Some(Atomicity::Plain);
        }
        // The body accounts for every instruction only if it has nothing inlined.
        let written = file.tokens(body.clone().find(|&index| file.word(index) == "{")?..body.end);
        let bytes = written.first()?.span.start..written.last()?.span.end;
        let statement = Statement { file, position, pointed: None, bytes: bytes.clone(), reach: bytes };
        let expansions = self.context.expand_separately(file, &written)?;
        let calls_function = expansions
            .iter()
            .flatten()
            .any(|token| self.context.functions_named(&token.text).next().is_some());
        let atomicity = (!calls_function && !self.unit.is_cpp())
            .then(|| self.classify_alternatives(&statement, &expansions));
        atomicity.filter(|atomicity| *atomicity == Atomicity::Atomic)
    }

    /// The compiler saw one of `expansions`, so all those that can explain the instruction must agree.
    fn classify_alternatives(&self, statement: &Statement, expansions: &[Vec<Token>]) -> Atomicity {
        let mut classes: Vec<_> =
            expansions.iter().filter_map(|tokens| self.classify_expansion(statement, tokens)).collect();
        classes.dedup();
        match classes[..] {
            [] => Atomicity::Plain,
            [class] => class,
            _ => UNRESOLVED,
        }
    }

    /// Returns `None` if `tokens` have no atomic operation, unresolved name or other access at the position.
    fn classify_expansion(&self, statement: &Statement, tokens: &[Token]) -> Option<Atomicity> {
        let expressions = self.parse_expressions(tokens);
        let found = self.find_operations(tokens, &expressions);
        let is_displaced = |operation: &Operation| {
            statement.pointed.as_ref().is_some_and(|token| self.may_stand_for(token, operation))
        };
        let mut meant: Vec<&Operation> = found.iter().collect();
        meant.retain(|operation| overlaps(&operation.span, &statement.reach) || is_displaced(operation));

        let atomicity = if meant.is_empty() || self.names_other_static(tokens, &found) {
            Atomicity::Plain
        } else if meant.iter().any(|operation| is_displaced(operation)) {
            let candidates =
                self.collect_candidates(tokens, &expressions, &Vec::from_iter(&found), &statement.bytes);
            self.attribute_instruction(candidates, &|position| statement.contains(position))
        } else {
            let candidates = self.collect_candidates(tokens, &expressions, &meant, &statement.reach);
            self.attribute_instruction(candidates, &|position| position == statement.position)
        };
        if atomicity != Atomicity::Plain {
            return Some(atomicity);
        }
        if self.may_be_unresolved_macro(statement, tokens) {
            return Some(UNRESOLVED);
        }
        let mut accesses = expressions
            .accesses
            .iter()
            .filter(|access| if self.writes { access.writes } else { access.reads });
        let is_anchored = statement.pointed.as_ref().is_some_and(Token::is_word);
        let is_explained =
            accesses.any(|access| overlaps(&tokens[access.lvalue.tokens.start].span, &statement.reach));
        (is_explained || !is_anchored).then_some(Atomicity::Plain)
    }

    /// Returns the atomic operations in `tokens` that could have become this instruction.
    pub(super) fn find_operations(&self, tokens: &[Token], expressions: &Expressions) -> Vec<Operation> {
        let is_alias = |word: &str| self.context.aliases_c_atomic(word, self.unit.is_cpp());
        let mut found =
            operations(tokens, &|index| self.classify_name(tokens, expressions, index), &is_alias);
        let operands: Vec<_> = found
            .iter()
            .filter(|each| matches!(each.form, Form::Call { .. }))
            .map(|call| call.object.clone())
            .collect();
        found.retain(|operation| match operation.form {
            // A function of the user's may have the name of a standard operation.
            Form::Call { .. } => operation
                .name
                .as_deref()
                .is_none_or(|name| self.context.functions_named(name).next().is_none()),
            // A pointer to an atomic object is not atomic itself, and neither is an operand's address.
            Form::Object { name_index, .. } => match &expressions.list_objects(name_index)[..] {
                [] => !operands.iter().any(|operand| operand.contains(&name_index)),
                objects => {
                    !self.has_atomic_types()
                        || objects.iter().any(|each| each.value_type.is_none() || each.is_atomic())
                }
            },
            Form::Cast | Form::Opaque => true,
        });
        found.retain(|operation| self.could_be(operation.accesses));
        found
    }

    /// Whether an unresolved name could be a macro that made this access.
    fn may_be_unresolved_macro(&self, statement: &Statement, tokens: &[Token]) -> bool {
        let pointed = statement.pointed.as_ref();
        let is_pointed = |index: &usize| pointed.is_some_and(|token| token.span == tokens[*index].span);
        let extent = if pointed.is_none_or(|token| self.is_plain_anchor(token)) {
            &statement.reach
        } else {
            &statement.bytes
        };
        let min_usage = if self.writes { Usage::Subexpression } else { Usage::Operand };
        let mut unresolved = self.list_unresolved_names(tokens).into_iter();
        // An object-like macro's expansion has the span of its name, so only a lone token is the name itself.
        let pointed_indices: Vec<usize> = (0..tokens.len()).filter(is_pointed).collect();
        matches!(pointed_indices[..], [index] if self.is_unresolved(tokens, index))
            || unresolved.any(|(index, usage)| usage >= min_usage && overlaps(&tokens[index].span, extent))
    }

    /// Whether an operation that makes these accesses could have become this instruction.
    pub(super) fn could_be(&self, accesses: Accesses) -> bool {
        match accesses {
            Accesses::Load => !self.writes,
            // clang makes one instruction of a relaxed load, some arithmetic and a relaxed store.
            Accesses::Store => self.writes || self.is_read_modify_write(),
            Accesses::Update => !self.writes && !self.module.leads_to_single_update(self.pc),
            Accesses::Any => true,
        }
    }

    /// Whether the operation may bear the position of this token, although it lies elsewhere in the
    /// statement. Only clang's loads of named objects are exact where `_Atomic` is implicit.
    fn may_stand_for(&self, token: &Token, operation: &Operation) -> bool {
        let is_exact =
            || token.is_word() && self.instruction.mnemonic() == Mnemonic::Mov && self.unit.is_from_llvm();
        !self.is_plain_anchor(token) || operation.is_implicit() && !self.writes && !is_exact()
    }

    /// Whether compilers give this token's position only to the accesses of its own expression. Keywords
    /// and punctuation stand for whole conditions and statements.
    fn is_plain_anchor(&self, token: &Token) -> bool {
        match token.kind {
            Kind::Word => !is_keyword(&token.text),
            Kind::Symbol if token.is("=") => self.writes,
            Kind::Symbol => !token.is_any(&["(", ")", ",", ";", "!", "?", ":", "&&", "||"]),
            _ => false,
        }
    }

    /// Whether the instruction addresses a static variable that the statement uses, but not as the object
    /// of an atomic operation.
    fn names_other_static(&self, tokens: &[Token], found: &[Operation]) -> bool {
        let Some(StaticLocation { name, is_pointer, .. }) = &self.static_location else { return false };
        let is_variable = |&index: &usize| {
            tokens[index].is(name) && (index == 0 || !tokens[index - 1].is_any(&[".", "->"]))
        };
        let mut uses = (0..tokens.len()).filter(is_variable).peekable();
        let is_object = |index: usize| {
            let only_points = tokens.get(index + 1).is_some_and(|next| next.is("->")) && *is_pointer;
            !only_points && found.iter().any(|operation| operation.object.contains(&index))
        };
        uses.peek().is_some() && !uses.any(is_object)
    }
}

impl Statement<'_> {
    fn contains(&self, position: &Position) -> bool {
        let index = self
            .file
            .token_at(position.line, position.column)
            .filter(|_| position.file == self.position.file);
        position == self.position
            || index.is_some_and(|index| self.bytes.contains(&self.file.code()[index].start))
    }
}

/// The bytes whose code may bear the position of `token`. What looks like a call may be a macro of the
/// system's, such as `assert`, so that includes its arguments.
fn reach(token: &Token, statement: &[Token]) -> Range<u32> {
    let name = statement.iter().position(|each| each.span == token.span).filter(|_| token.is_word());
    let close = name.and_then(|name| arguments(statement, name + 1)).map(|(_, close)| &statement[close]);
    token.span.start..close.unwrap_or(token).span.end
}

/// The block of an `omp atomic capture`, with its pragma, if the statement at `start` is one of its two.
fn atomic_block(file: &SourceFile, start: usize) -> Option<Range<usize>> {
    let before = start.checked_sub(1)?;
    let open = if file.word(before) == ";" { file.statement(before).start.checked_sub(1)? } else { before };
    let pragma = open.checked_sub(1).filter(|_| file.word(open) == "{")?;
    openmp_atomic(file.word(pragma)).and_then(|_| file.through_block(pragma))
}
