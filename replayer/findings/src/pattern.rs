//! A suppression's pattern matches anywhere in a name. `*` is any text, a leading `^` is the start
//! and `$` is the end.

use serde::{Deserialize, Serialize};

use crate::Frame;

/// The patterns of the suppressions that excuse a race by any frame of a stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pardons(pub Vec<Pattern>);

impl Pardons {
    pub fn cover(&self, stack: &[Frame]) -> bool {
        self.0.iter().any(|pattern| stack.iter().any(|frame| pattern.matches_frame(frame)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    text: String,
    /// The pattern for a function name, where it differs by leaving out parameter lists.
    bare: Option<String>,
}

impl Pattern {
    pub fn new(text: &str) -> Pattern {
        // Parameters alone, as in `*(int)`, would leave a pattern that matches every function.
        let bare = without_parameters(text).filter(|bare| bare.contains(char::is_alphanumeric));
        Pattern { text: text.to_owned(), bare }
    }

    pub fn matches(&self, name: &str) -> bool {
        matches(&self.text, name)
    }

    /// ThreadSanitizer's C++ names have parameter lists and ours do not, so overloads match alike.
    pub fn matches_symbol(&self, name: &str) -> bool {
        self.matches(name) || self.bare.as_deref().is_some_and(|bare| matches(bare, name))
    }

    pub fn matches_frame(&self, frame: &Frame) -> bool {
        frame.function.as_deref().is_some_and(|function| self.matches_symbol(function))
            || frame.file.as_deref().is_some_and(|file| self.matches(file))
            || self.matches(&frame.module)
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    if name.is_empty() {
        return false;
    }
    let (pattern, at_start) = pattern.strip_prefix('^').map_or((pattern, false), |rest| (rest, true));
    let (pattern, at_end) = pattern.split_once('$').map_or((pattern, false), |(before, _)| (before, true));
    if at_start && at_end && !pattern.contains('*') {
        return pattern == name;
    }

    let mut pieces = pattern.split('*');
    let prefix = if at_start { pieces.next() } else { None };
    let suffix = if at_end { pieces.next_back() } else { None };
    name.strip_prefix(prefix.unwrap_or(""))
        .and_then(|rest| rest.strip_suffix(suffix.unwrap_or("")))
        .and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
}

/// `Pool::take(int) const` gives `Pool::take$`, and `take(int)::calls` gives `take::calls`.
fn without_parameters(pattern: &str) -> Option<String> {
    let open = parameter_list(pattern)?;
    let (name, list) = pattern.split_at(open);
    let mut depth = 0;
    let close = list.find(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0
    });
    let after = close.map_or("", |close| list[close + 1..].trim_start_matches(" const"));
    Some(if after.starts_with("::") {
        name.to_owned() + &without_parameters(after).unwrap_or_else(|| after.to_owned())
    } else {
        format!("{name}$")
    })
}

/// The first parenthesis that is not part of a name or of a template argument.
fn parameter_list(pattern: &str) -> Option<usize> {
    pattern.match_indices('(').map(|(open, _)| open).find(|&open| {
        let (before, after) = pattern.split_at(open);
        let scope = before.split("operator").next().unwrap_or(before);
        let in_template = scope.matches('<').count() > scope.matches('>').count();
        !in_template && !before.ends_with("operator") && !after.starts_with("(anonymous")
    })
}
