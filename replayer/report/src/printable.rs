//! Keeps the program's text from steering the terminal or reordering what is shown.

use std::borrow::Cow;

/// `text` with control characters, line separators and bidirectional overrides spelled as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_hazard) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hazard(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

/// The same for a line of source or output, whose tabs stay.
pub fn printable_with_tabs(line: &str) -> String {
    line.split('\t').map(printable).collect::<Vec<_>>().join("\t")
}

/// JSON only has to escape characters below the space, but it too ends up on terminals.
pub(crate) fn escape_in_json(document: &str) -> String {
    let mut shown = String::with_capacity(document.len());
    for character in document.chars() {
        if character > ' ' && is_hazard(character) {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

pub(crate) fn is_hazard(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        // XML cannot hold these two.
        || matches!(character, '\u{fffe}' | '\u{ffff}')
}
