//! What the sender says of a trace, such as its job and commit.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const LONGEST: usize = 255;
const MOST: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    key: String,
    value: String,
}

impl FromStr for Label {
    type Err = Error;

    fn from_str(text: &str) -> Result<Label> {
        match text.split_once('=') {
            _ if text.len() > LONGEST => Err(Error::Usage(format!("a label holds at most {LONGEST} bytes"))),
            Some((key, value)) if !key.is_empty() => Ok(Label { key: key.into(), value: value.into() }),
            _ => Err(Error::Usage(format!("the label {text:?} is not KEY=VALUE"))),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.key, self.value)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    /// Of two labels with one key, the later one holds.
    pub fn new(labels: impl IntoIterator<Item = Label>) -> Result<Labels> {
        let labels = Labels(labels.into_iter().map(|Label { key, value }| (key, value)).collect());
        match labels.0.len() {
            ..=MOST => Ok(labels),
            _ => Err(Error::Usage(format!("a trace takes at most {MOST} labels"))),
        }
    }

    /// Tells apart two builds whose files are the same.
    pub(crate) fn commit(&self) -> &str {
        self.0.get("commit").map_or("", String::as_str)
    }

    /// Each as `KEY=VALUE`.
    pub fn iter(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(key, value)| format!("{key}={value}"))
    }
}
