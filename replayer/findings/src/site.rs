//! Places in the source, named so that they can be found again in a later build.

use serde::{Deserialize, Serialize};

/// The statement that an access is blamed on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// The source file's name, with as many folders as tell it from its namesakes. Without debug
    /// info, the module's name.
    pub file: String,
    pub function: String,
    #[serde(flatten)]
    pub spot: Spot,
}

/// Where in its function a site is, by the best means at hand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "kebab-case")]
pub enum Spot {
    Text {
        /// The tokens that its line holds of the statement.
        text: String,
        /// How many statements of the function before it read the same.
        twins: u32,
        /// How many do in all.
        copies: u32,
        /// How many of the tokens are a condition that the access depends on.
        guard: usize,
    },
    /// There is no source, so it is so many lines below the function's first.
    Line { below: i64 },
    /// There is no debug info.
    #[default]
    Function,
}

/// The source around an access.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub first_line: u32,
    pub lines: Vec<String>,
}

/// `Pool::take` for `Pool<int>::take`: the instances of a template share their source.
pub fn without_arguments(function: &str) -> String {
    let (mut name, mut depth) = (String::new(), 0_u32);
    for character in function.chars() {
        match character {
            // In `<T as Trait>::f` and `operator<<`, no arguments open.
            '<' if depth > 0 || name.ends_with(char::is_alphanumeric) && !name.ends_with("operator") => {
                depth += 1
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    name
}
