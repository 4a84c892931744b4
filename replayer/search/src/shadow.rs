//! Remembers, for each eight bytes, the accesses of one execution that a later one could conflict with.

use std::ops::Range;

use racewit_format::Addr;
use rustc_hash::FxHashMap;

use crate::order::Snapshot;
use crate::{Actor, SiteId, Touch};

const WORDS: u64 = 512;
/// Ends a list. Entry 0 is never used.
const END: u32 = 0;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub actor: Actor,
    /// The first of the actor's steps that does not precede the access.
    pub number: u32,
    pub past: Snapshot,
    pub site: SiteId,
    /// The step whose op made the access, if one did.
    pub step: Option<u32>,
    pub writes: bool,
    bytes: u8,
    next: u32,
}

impl Entry {
    pub fn new(actor: Actor, number: u32, past: Snapshot, site: SiteId, step: Option<u32>) -> Entry {
        Entry { actor, number, past, site, step, ..Entry::default() }
    }

    /// Whether whatever conflicts with `older` conflicts with this too, and follows `older` through it.
    fn replaces(&self, older: &Entry) -> bool {
        (self.step.is_some() || older.step.is_none())
            && (self.writes || !older.writes && older.actor == self.actor)
    }
}

#[derive(Default)]
pub struct Shadow {
    numbers: FxHashMap<u64, usize>,
    /// The last page that was looked up.
    recent: Option<(u64, usize)>,
    /// The first entry of each word. Pages beyond those in `numbers` are blank, and kept for reuse.
    pages: Vec<[u32; WORDS as usize]>,
    entries: Vec<Entry>,
    unused: Vec<u32>,
}

/// The bytes of word `word` that lie in `range`.
fn bytes_of(word: u64, range: &Range<Addr>) -> u8 {
    let (from, to) = (range.start.0.saturating_sub(8 * word), (range.end.0 - 8 * word).min(8));
    ((1_u16 << to) - (1 << from)) as u8
}

impl Shadow {
    pub fn clear(&mut self) {
        self.pages[..self.numbers.len()].fill([END; WORDS as usize]);
        self.numbers.clear();
        self.entries.clear();
        self.unused.clear();
        self.recent = None;
    }

    fn page(&mut self, page: u64) -> usize {
        if let Some((_, index)) = self.recent.filter(|(recent, _)| *recent == page) {
            return index;
        }
        let next = self.numbers.len();
        let index = *self.numbers.entry(page).or_insert(next);
        if index == self.pages.len() {
            self.pages.push([END; WORDS as usize]);
        }
        self.recent = Some((page, index));
        index
    }

    /// Notes an access, and shows `meet` each earlier one of the same bytes.
    pub fn add(&mut self, touch: Touch, entry: Entry, mut meet: impl FnMut(&Entry)) {
        let range = touch.start..touch.end();
        for word in range.start.0 / 8..range.end.0.div_ceil(8) {
            let mut entry = Entry { writes: touch.writes, bytes: bytes_of(word, &range), ..entry };
            let page = self.page(word / WORDS);
            entry.next = self.sift(page, word, entry.bytes, |older| {
                meet(older);
                entry.replaces(older)
            });
            let index = self.unused.pop().unwrap_or_else(|| {
                self.entries.resize(self.entries.len().max(1) + 1, entry);
                self.entries.len() as u32 - 1
            });
            self.entries[index as usize] = entry;
            self.pages[page][(word % WORDS) as usize] = index;
        }
    }

    /// Forgets the accesses within `range`, and shows each to `meet`.
    pub fn remove(&mut self, range: &Range<Addr>, mut meet: impl FnMut(&Entry)) {
        let words = range.start.0 / 8..range.end.0.div_ceil(8);
        let pages = words.start / WORDS..words.end.div_ceil(WORDS);
        let mut known: smallvec::SmallVec<[(u64, usize); 4]> =
            if pages.end - pages.start < self.numbers.len() as u64 {
                pages.filter_map(|page| Some((page, *self.numbers.get(&page)?))).collect()
            } else {
                self.numbers
                    .iter()
                    .map(|(page, index)| (*page, *index))
                    .filter(|(page, _)| pages.contains(page))
                    .collect()
            };
        known.sort_unstable();
        for (page, index) in known {
            for word in words.start.max(page * WORDS)..words.end.min((page + 1) * WORDS) {
                if self.pages[index][(word % WORDS) as usize] != END {
                    self.sift(index, word, bytes_of(word, range), |older| {
                        meet(older);
                        true
                    });
                }
            }
        }
    }

    /// Takes `bytes` from the word's entries that have any of them and that `drops` says so of. Returns
    /// the first entry that is left.
    fn sift(&mut self, page: usize, word: u64, bytes: u8, mut drops: impl FnMut(&Entry) -> bool) -> u32 {
        let first = &mut self.pages[page][(word % WORDS) as usize];
        let (mut before, mut index) = (END, *first);
        while index != END {
            let entry = &mut self.entries[index as usize];
            if entry.bytes & bytes != 0 && drops(entry) {
                entry.bytes &= !bytes;
            }
            let next = entry.next;
            if entry.bytes != 0 {
                before = index;
            } else {
                self.unused.push(index);
                *(if before == END { &mut *first } else { &mut self.entries[before as usize].next }) = next;
            }
            index = next;
        }
        *first
    }
}
