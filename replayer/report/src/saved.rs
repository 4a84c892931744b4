//! Reads the files that users hand in, however an editor or a shell has saved them.

use std::path::Path;
use std::{fs, io};

use racewit_findings::VERSION;
use serde::de::{DeserializeOwned, Error};
use serde_json::Value;

/// UTF-8, or what a byte order mark says, with every line ending in `\n`.
pub fn text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&fs::read(path)?).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// JSON documents, one after another. One of another version is refused before its fields are read.
pub(crate) fn documents<T: DeserializeOwned>(text: &str) -> serde_json::Result<Vec<T>> {
    #[derive(serde::Deserialize)]
    struct Head {
        /// SARIF's is a string.
        version: Option<Value>,
    }
    for head in serde_json::Deserializer::from_str(text).into_iter::<Head>() {
        if let Some(version) = head?.version.and_then(|it| it.as_u64()).filter(|it| *it != u64::from(VERSION))
        {
            return Err(Error::custom(format_args!(
                "it has version {version} and this racewit reads version {VERSION}, so use the release that wrote it"
            )));
        }
    }
    serde_json::Deserializer::from_str(text).into_iter().collect()
}
