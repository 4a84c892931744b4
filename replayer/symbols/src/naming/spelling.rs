//! The last resort for a name: the expression at the line and column of the access.

use iced_x86::{InstructionInfoFactory, OpAccess};

use crate::Module;
use crate::atomicity::ASSIGNMENTS;
use crate::dwarf::Position;
use crate::source::{SourceFile, Token, arguments, chain, is_keyword, looks_like_macro, partner};

const MAX_LENGTH: usize = 80;

impl Module {
    /// What the source calls the memory that the instruction at `pc` accesses, where the column leaves no
    /// doubt.
    pub(super) fn spelled_access(&self, pc: u64, at: &Position) -> Option<String> {
        let instruction = self.instruction(pc)?;
        let mut factory = InstructionInfoFactory::new();
        let writes =
            factory.info(&instruction).used_memory().iter().any(|used| used.access() != OpAccess::Read);
        let file = self.find_source(&at.file)?;
        let (tokens, index) = statement_at(&file, at)?;
        let word =
            |index: usize| tokens.get(index).filter(|token| token.is_word() && !is_keyword(&token.text));
        let token = &tokens[index];
        let range = if token.is_any(&ASSIGNMENTS) && (writes || !token.is("=")) {
            let after = || whole_chain(&tokens, index + 1).filter(|_| token.is_any(&["++", "--"]));
            let operand = ending_at(&tokens, index.wrapping_sub(1)).or_else(after)?;
            let dereferences = operand.start > 0 && tokens[operand.start - 1].is("*");
            // `*p++` changes `p`, but `*p = 0` does not.
            operand.start - usize::from(dereferences && !token.is_any(&["++", "--"]))..operand.end
        } else if crate::paths::is_rust(&at.file) {
            // rustc points at the start of the place, or of the assignment to it.
            let place = whole_chain(&tokens, index + usize::from(token.is("*")))?;
            let assigned = tokens.get(place.end).is_some_and(|next| next.is_any(&ASSIGNMENTS));
            (assigned == writes || assigned && !tokens[place.end].is("=")).then_some(index..place.end)?
        } else if writes {
            return None;
        } else if token.is_any(&["->", "."]) {
            word(index + 1).map(|_| chain(&tokens, index + 1))?
        } else if token.is("[") {
            ending_at(&tokens, partner(&tokens, index)?)?
        } else if index > 0 && tokens[index - 1].is_any(&["->", "."]) {
            word(index).map(|_| chain(&tokens, index).start..index + 1)?
        } else {
            // clang points at the array of a subscript, and at the star of a dereference.
            let place = whole_chain(&tokens, index + usize::from(token.is("*")))?;
            let is_prefix =
                index == 0 || !(tokens[index - 1].is_word() || tokens[index - 1].is_any(&[")", "]"]));
            let is_subscript = token.is_word() && place == chain(&tokens, index) && place.len() > 1;
            (token.is("*") && is_prefix || is_subscript).then_some(index..place.end)?
        };
        if tokens.get(range.end).is_some_and(|next| next.is("(")) {
            return None;
        }
        text(&file, &tokens[range])
    }

    /// The first argument of the pthreads or C11 call at this position, less its `&`.
    pub(super) fn spelled_lock(&self, at: &Position) -> Option<String> {
        let file = self.find_source(&at.file)?;
        let (tokens, index) = statement_at(&file, at)?;
        let name = index.checked_sub(usize::from(tokens[index].is("(")))?;
        let families = ["pthread_mutex_", "pthread_rwlock_", "pthread_spin_", "mtx_", "sem_"];
        families.iter().find(|family| tokens[name].text.starts_with(**family))?;
        let argument = &tokens[arguments(&tokens, name + 1)?.0.into_iter().next()?];
        match argument {
            [first, rest @ ..] if first.is("&") => text(&file, rest),
            _ => Some(format!("*{}", text(&file, argument)?)),
        }
    }
}

fn statement_at<'a>(file: &'a SourceFile, at: &Position) -> Option<(Vec<Token<'a>>, usize)> {
    let index = file.token_at(at.line, at.column)?;
    let statement = Some(file.statement(index)).filter(|statement| statement.contains(&index))?;
    Some((file.tokens(statement.clone()), index - statement.start))
}

/// The chain of fields and subscripts whose last token is `last`.
fn ending_at(tokens: &[Token], last: usize) -> Option<std::ops::Range<usize>> {
    let mut word = last;
    while tokens.get(word)?.is("]") {
        word = partner(tokens, word)?.checked_sub(1)?;
    }
    let start = tokens[word].is_word().then(|| chain(tokens, word).start)?;
    // After a type, the name is being declared, and the access is to something else.
    let is_declared =
        start > 0 && tokens[start - 1].is_word() && !tokens[start - 1].is_any(&["else", "return"]);
    (!is_declared && !is_keyword(&tokens[word].text)).then_some(start..last + 1)
}

/// The longest chain that starts with the word at `first`.
fn whole_chain(tokens: &[Token], first: usize) -> Option<std::ops::Range<usize>> {
    let is_name = |token: &Token| token.is_word() && !is_keyword(&token.text);
    let mut end = tokens.get(first).filter(|token| is_name(token)).map(|_| chain(tokens, first).end)?;
    while tokens.get(end).is_some_and(|link| link.is_any(&[".", "->"])) && end + 1 < tokens.len() {
        end = chain(tokens, end + 1).end;
    }
    Some(first..end)
}

fn text(file: &SourceFile, tokens: &[Token]) -> Option<String> {
    if matches!(tokens, [only] if looks_like_macro(&only.text)) {
        return None;
    }
    let written = file.text().get(tokens.first()?.span.start as usize..tokens.last()?.span.end as usize)?;
    Some(written.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|text| text.len() <= MAX_LENGTH)
}
