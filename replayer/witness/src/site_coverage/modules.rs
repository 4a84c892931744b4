//! Compares the programs and libraries of a witness with those of a trace, by their contents.

use racewit_machine::PAGE;
use racewit_replay::trace_files::{Library, path_of};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModuleDigest {
    size: u64,
    /// `None` for a page of zeros, which is how a witness stores the pages that it omits.
    page_hashes: Vec<Option<u64>>,
}

impl ModuleDigest {
    fn from_contents(contents: &[u8]) -> ModuleDigest {
        let hash_page =
            |page: &[u8]| page.iter().any(|byte| *byte != 0).then(|| twox_hash::XxHash64::oneshot(0, page));
        ModuleDigest {
            size: contents.len() as u64,
            page_hashes: contents.chunks(PAGE as usize).map(hash_page).collect(),
        }
    }

    /// Returns whether this module, which may be a witness's, equals `original` in every page that it has.
    pub fn is_copy_of(&self, original: &ModuleDigest) -> bool {
        let mut pages = self.page_hashes.iter().zip(&original.page_hashes);
        self.size == original.size && pages.all(|(own, original)| own.is_none() || own == original)
    }
}

/// Returns the digests of the mapped ELF files, except for runtime libraries, whose updates fix no program.
pub(super) fn compute_module_digests(library: &Library) -> Vec<ModuleDigest> {
    let trace = library.trace();
    let files = trace.files().filter(|(id, info)| !info.companion && trace.code_checksums(*id).is_some());
    let digests = files.filter_map(|(id, info)| {
        let contents = library.file(id).ok()?.contents;
        let is_runtime = racewit_symbols::is_runtime_library(path_of(info), &contents);
        (!is_runtime).then(|| ModuleDigest::from_contents(&contents))
    });
    digests.collect()
}

#[test]
fn omitted_pages_match_any_contents_and_others_must_be_equal() {
    let digest = |pages: &[u8]| {
        let contents: Vec<u8> = pages.iter().flat_map(|byte| [*byte; PAGE as usize]).collect();
        ModuleDigest::from_contents(&contents)
    };
    let originals: [&[u8]; 4] = [&[1, 2, 3], &[1, 0, 3], &[1, 2, 4], &[1, 2, 3, 0]];
    assert_eq!(
        originals.map(|pages| digest(&[1, 0, 3]).is_copy_of(&digest(pages))),
        [true, true, false, false]
    );
}
