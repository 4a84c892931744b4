//! Random operations on a few pages.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;
use racewit_machine::{PAGE, Protection};

pub const PAGES: u64 = 6;

/// Ranges are of page numbers, and `at` counts bytes from the first page.
#[derive(Clone, Debug)]
pub enum Step {
    /// A file has this many bytes, and the mapping starts at its second page.
    Map {
        pages: Range<u64>,
        protection: Protection,
        file: Option<u64>,
    },
    Unmap(Range<u64>),
    Protect(Range<u64>, Protection),
    Discard(Range<u64>),
    Relocate {
        from: Range<u64>,
        to: u64,
    },
    /// Writes [`routine`] of the value.
    Write {
        by: Writer,
        at: u64,
        value: u8,
    },
    /// The guest's `rep stosb`.
    Fill {
        at: u64,
        length: u64,
        value: u8,
    },
    /// The guest reads eight bytes.
    Load(u64),
    /// The guest runs the routine at the start of this page, if there is one.
    Call(u64),
    /// Writes many pages elsewhere, after which an undo log may save pages in batches.
    Scatter,
    Checkpoint,
    ExpectRepeats,
    Rollback,
    Commit,
    /// Makes a checkpoint within the present one, or goes back to it for the last time.
    Nest,
}

#[derive(Clone, Copy, Debug)]
pub enum Writer {
    Guest,
    Put,
    Overwrite,
}

/// `mov eax, value; syscall; nop`. Written data is code too, so that a stale translation shows.
pub fn routine(value: u8) -> [u8; 8] {
    [0xb8, value, 0, 0, 0, 0x0f, 0x05, 0x90]
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pages = || (0..PAGES, 1..=PAGES).prop_map(|(first, count)| first..PAGES.min(first + count));
    let protection = || select(&[3, 3, 3, 3, 0, 7, 7, 7, 5, 1, 0]).prop_map(Protection);
    let at = || {
        let offset = prop_oneof![3 => Just(0), 1 => PAGE - 8..PAGE, 1 => 0..PAGE];
        (0..PAGES, offset).prop_map(|(page, offset)| page * PAGE + offset)
    };
    let map = || {
        (pages(), protection(), prop::option::weighted(0.3, 0..5 * PAGE))
            .prop_map(|(pages, protection, file)| Step::Map { pages, protection, file })
    };
    let writer = select(&[Writer::Guest, Writer::Guest, Writer::Put, Writer::Overwrite]);
    let step = prop_oneof![
        6 => map(),
        2 => pages().prop_map(Step::Unmap),
        5 => (pages(), protection()).prop_map(|(pages, protection)| Step::Protect(pages, protection)),
        3 => pages().prop_map(Step::Discard),
        6 => (pages(), 0..PAGES).prop_map(|(from, to)| Step::Relocate { from, to }),
        20 => (writer, at(), any::<u8>()).prop_map(|(by, at, value)| Step::Write { by, at, value }),
        3 => (at(), 1..3 * PAGE, any::<u8>()).prop_map(|(at, length, value)| Step::Fill { at, length, value }),
        3 => at().prop_map(Step::Load),
        12 => (0..PAGES).prop_map(Step::Call),
        1 => Just(Step::Scatter),
        4 => Just(Step::Checkpoint),
        4 => Just(Step::ExpectRepeats),
        5 => Just(Step::Rollback),
        1 => Just(Step::Commit),
        4 => Just(Step::Nest),
    ];
    prop::collection::vec(step, 0..80)
}
