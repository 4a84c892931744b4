//! Expands macros by name.
//!
//! Where the conditions around a macro's definitions are undecided, the macro has several alternatives. Text is
//! then expanded once for each combination of them, or with all of them in a row. The result is only searched,
//! and need not be valid code.

use std::ops::Range;

use super::lexer::{Kind, Lexeme, Token, arguments};
use super::{Context, SourceFile};

/// Combinations of alternatives to expand: six macros with two alternatives each.
const MAX_COMBINATION_COUNT: usize = 64;
const MAX_DEPTH: usize = 48;
/// Pasting can double a name at every level.
const MAX_NAME: usize = 256;
/// Tokens that one expansion may produce, counting every level. Recursive macros multiply quickly.
const BUDGET: usize = 400_000;

pub struct Macro {
    /// Absent for an object-like macro. A variadic parameter comes last.
    parameters: Option<Vec<String>>,
    body: Vec<Lexeme>,
    /// The byte offset of the definition in its file.
    pub offset: u32,
    /// The index of the conditional branch that holds the definition.
    pub branch: Option<usize>,
}

impl Macro {
    /// `definition` starts at the name.
    pub fn new(definition: &[Lexeme], source: &str, branch: Option<usize>) -> Macro {
        let offset = definition[0].start;
        let takes_arguments =
            matches!(definition, [name, open, ..] if open.text(source) == "(" && open.start == name.end);
        let close =
            definition.iter().position(|lexeme| lexeme.text(source) == ")").filter(|_| takes_arguments);
        let Some(close) = close else {
            return Macro { parameters: None, body: definition[1..].to_vec(), offset, branch };
        };
        let name = |parameter: &[Lexeme]| Some(parameter.first()?.text(source).replace("...", "__VA_ARGS__"));
        let parameters =
            definition[2..close].split(|lexeme| lexeme.text(source) == ",").filter_map(name).collect();
        Macro { parameters: Some(parameters), body: definition[close + 1..].to_vec(), offset, branch }
    }

    pub fn get_body_tokens<'a>(&self, source: &'a str) -> Vec<Token<'a>> {
        self.body.iter().map(|lexeme| lexeme.token(source)).collect()
    }

    pub fn is_equal(&self, source: &str, other: &Macro, other_source: &str) -> bool {
        let other_words = other.body.iter().map(|lexeme| lexeme.text(other_source));
        self.parameters == other.parameters
            && self.body.iter().map(|lexeme| lexeme.text(source)).eq(other_words)
    }

    /// Whether this definition of `name` in `file` is code, as opposed to a constant, under `#ifndef name`.
    pub fn is_overridable_default(&self, name: &str, file: &SourceFile) -> bool {
        let mut conditions =
            file.directives().list_enclosing(self.branch).flat_map(|branch| &branch.condition);
        (self.parameters.is_some() || self.body.iter().any(|lexeme| lexeme.kind == Kind::Word))
            && conditions.any(|lexeme| lexeme.text(file.text()) == name)
    }

    fn ignores_arguments(&self, source: &str) -> bool {
        let is_used = |parameter: &String| self.body.iter().any(|lexeme| lexeme.text(source) == parameter);
        self.parameters.as_ref().is_some_and(|parameters| !parameters.iter().any(is_used))
    }

    fn substitute<'a>(
        &self,
        source: &'a str,
        tokens: &[Token<'a>],
        given: &[Range<usize>],
    ) -> Vec<Token<'a>> {
        let parameters = self.parameters.as_deref().unwrap_or_default();
        let mut result: Vec<Token> = Vec::new();
        let mut pasting = false;
        for lexeme in &self.body {
            let token = [lexeme.token(source)];
            if token[0].is("##") {
                pasting = true;
                continue;
            }
            let mut replacement = match parameters.iter().position(|parameter| token[0].is(parameter)) {
                None => &token[..],
                Some(index) => match (given.get(index), given.last()) {
                    (Some(own), Some(last)) if index + 1 == parameters.len() => &tokens[own.start..last.end],
                    (own, _) => &tokens[own.cloned().unwrap_or_default()],
                },
            };
            if let Some(operator) = result.last_mut().filter(|last| last.is("#")) {
                let words: Vec<&str> = replacement.iter().take(MAX_NAME).map(|token| &*token.text).collect();
                let text: String = words.join(" ").chars().take(MAX_NAME).collect();
                (operator.kind, operator.text) = (Kind::Literal, format!("\"{text}\"").into());
                continue;
            }
            if let (true, Some(left), [right, rest @ ..]) = (pasting, result.last_mut(), replacement)
                && left.kind != Kind::Symbol
                && left.text.len() < MAX_NAME
                && right.kind != Kind::Symbol
            {
                left.text.to_mut().push_str(&right.text);
                replacement = rest;
            }
            pasting = false;
            result.extend_from_slice(replacement);
            if result.len() > BUDGET {
                break;
            }
        }
        result
    }
}

impl Context {
    /// Expands `tokens` of `file` with all the alternatives of each macro in a row.
    ///
    /// Every token of an expansion takes the span of the outermost invocation, which is where compilers put its
    /// code. Returns `None` if the expansion exceeds `BUDGET` or `MAX_DEPTH`.
    pub fn expand_merged<'a>(&'a self, file: &'a SourceFile, tokens: &[Token<'a>]) -> Option<Vec<Token<'a>>> {
        Expansion::new(self, file, None).run(tokens)
    }

    /// Expands `tokens` of `file` once for each combination of alternatives. Returns `None` if there are more
    /// than `MAX_COMBINATION_COUNT`, or if one expansion fails.
    pub fn expand_separately<'a>(
        &'a self,
        file: &'a SourceFile,
        tokens: &[Token<'a>],
    ) -> Option<Vec<Vec<Token<'a>>>> {
        let mut expansions = Vec::new();
        let mut choices: Vec<Choice> = Vec::new();
        while expansions.len() < MAX_COMBINATION_COUNT {
            let mut expansion = Expansion::new(self, file, Some(choices));
            expansions.push(expansion.run(tokens)?);
            // Depth-first search: advance the last choice that has another alternative.
            choices = expansion.choices?;
            while choices.pop_if(|choice| choice.index + 1 == choice.alternative_count).is_some() {}
            let Some(last) = choices.last_mut() else { return Some(expansions) };
            last.index += 1;
        }
        None
    }
}

/// The alternative that one expansion uses for the macro `name`.
struct Choice {
    name: String,
    index: usize,
    alternative_count: usize,
}

struct Expansion<'a> {
    context: &'a Context,
    file: &'a SourceFile,
    /// The byte offset in `file` of the outermost invocation.
    offset: u32,
    /// In order of first use. `None` if all alternatives are expanded in a row.
    choices: Option<Vec<Choice>>,
    active: Vec<String>,
    budget: usize,
}

impl<'a> Expansion<'a> {
    fn new(context: &'a Context, file: &'a SourceFile, choices: Option<Vec<Choice>>) -> Self {
        Expansion { context, file, offset: 0, choices, active: Vec::new(), budget: BUDGET }
    }

    fn run(&mut self, tokens: &[Token<'a>]) -> Option<Vec<Token<'a>>> {
        self.budget = self.budget.checked_sub(tokens.len() + 1).filter(|_| self.active.len() < MAX_DEPTH)?;
        let mut result = Vec::new();
        let mut index = 0;
        while let Some(token) = tokens.get(index) {
            if self.active.is_empty() {
                self.offset = token.span.start;
            }
            match self.invoke(tokens, index)? {
                Some((expanded, last)) => {
                    let span = token.span.start..tokens[last].span.end;
                    result.extend(expanded.into_iter().map(|token| Token { span: span.clone(), ..token }));
                    index = last;
                }
                None => result.push(token.clone()),
            }
            index += 1;
        }
        Some(result)
    }

    /// Returns the alternatives to expand for the macro `name`. `None` stands for an unknown definition.
    fn select_alternatives(&mut self, name: &str, has_arguments: bool) -> Vec<Option<(&'a Macro, &'a str)>> {
        let mut definitions = self.context.find_definitions(name, self.file, self.offset);
        definitions.alternatives.retain(|(definition, _)| definition.parameters.is_none() || has_arguments);
        let mut alternatives: Vec<_> = definitions.alternatives.into_iter().map(Some).collect();
        // A branch that was not taken may define a function away.
        let drops_arguments = |(definition, source): &(&Macro, &str)| definition.ignores_arguments(source);
        let may_be_function = definitions.is_uncertain && alternatives.iter().flatten().all(drops_arguments);
        if (definitions.may_be_overridden || may_be_function) && !alternatives.is_empty() {
            alternatives.push(None);
        }
        let Some(choices) = self.choices.as_mut().filter(|_| alternatives.len() > 1) else {
            return alternatives;
        };
        if !choices.iter().any(|choice| choice.name == name) {
            choices.push(Choice { name: name.to_owned(), index: 0, alternative_count: alternatives.len() });
        }
        let index = choices.iter().find(|choice| choice.name == name).map_or(0, |choice| choice.index);
        vec![alternatives[index % alternatives.len()]]
    }

    /// The expansion of the macro invoked at `index`, if one is, and the last token that it consumes.
    fn invoke(&mut self, tokens: &[Token<'a>], index: usize) -> Option<Option<(Vec<Token<'a>>, usize)>> {
        let name = &tokens[index];
        if !name.is_word() || self.active.iter().any(|active| name.is(active)) {
            return Some(None);
        }
        let alternatives =
            self.select_alternatives(&name.text, tokens.get(index + 1).is_some_and(|next| next.is("(")));
        if alternatives.is_empty() {
            return Some(None);
        }
        // An object-like macro that ends in a name, or an unknown definition, may consume the arguments.
        let takes_call = alternatives.iter().any(|alternative| {
            alternative.is_none_or(|(definition, _)| {
                definition.parameters.is_some()
                    || definition.body.last().is_some_and(|last| last.kind == Kind::Word)
            })
        });
        let last = arguments(tokens, index + 1).filter(|_| takes_call).map_or(index, |(_, close)| close);

        // Arguments are expanded first, so that a macro may appear in its own arguments.
        self.active.push(String::new());
        let call = self.run(&tokens[index + 1..=last])?;
        self.active.pop();
        let given = arguments(&call, 0).map(|(given, _)| given).unwrap_or_default();

        let mut result = Vec::new();
        self.active.push(name.text.clone().into_owned());
        for alternative in alternatives {
            if !result.is_empty() {
                result.push(Token { kind: Kind::Symbol, text: ";".into(), span: name.span.clone() });
            }
            let Some((definition, source)) = alternative else {
                result.push(name.clone());
                result.extend_from_slice(&call);
                continue;
            };
            let mut body = definition.substitute(source, &call, &given);
            if definition.parameters.is_none() {
                body.extend_from_slice(&call);
            }
            result.extend(self.run(&body)?);
        }
        self.active.pop();
        Some(Some((result, last)))
    }
}
