//! The twin: every page's bytes in a map. A checkpoint is a copy of it.

use std::collections::BTreeMap;
use std::ops::Range;

use racewit_machine::{PAGE, Protection};

#[derive(Clone)]
pub struct Page {
    pub protection: Protection,
    pub bytes: Vec<u8>,
    /// What a discard brings back.
    pub initial: Vec<u8>,
}

/// By page number.
#[derive(Clone, Default)]
pub struct Twin(pub BTreeMap<u64, Page>);

impl Twin {
    pub fn map(&mut self, pages: Range<u64>, protection: Protection, contents: &[u8]) {
        let mut chunks = contents.chunks(PAGE as usize);
        for number in pages {
            let mut bytes = chunks.next().unwrap_or_default().to_vec();
            bytes.resize(PAGE as usize, 0);
            self.0.insert(number, Page { protection, initial: bytes.clone(), bytes });
        }
    }

    pub fn each(&mut self, pages: Range<u64>, change: impl Fn(&mut Page)) {
        self.0.range_mut(pages).for_each(|(_, page)| change(page));
    }

    /// Whether all the bytes are mapped, with a protection that passes `test`.
    pub fn allows(&self, at: u64, length: u64, test: impl Fn(Protection) -> bool) -> bool {
        (at / PAGE..(at + length).div_ceil(PAGE))
            .all(|number| self.0.get(&number).is_some_and(|page| test(page.protection)))
    }

    pub fn write(&mut self, at: u64, bytes: &[u8]) {
        for (at, &byte) in (at..).zip(bytes) {
            self.0.get_mut(&(at / PAGE)).unwrap().bytes[(at % PAGE) as usize] = byte;
        }
    }

    pub fn word(&self, at: u64) -> [u8; 8] {
        [0, 1, 2, 3, 4, 5, 6, 7]
            .map(|offset| at + offset)
            .map(|at| self.0[&(at / PAGE)].bytes[(at % PAGE) as usize])
    }
}
