//! How far the executions from one cut go.

use racewit_format::{Outcome, Stream};

/// A run of up to this many transfers is searched whole, which takes a few tenths of a second each time.
pub const LONGEST_WHOLE: u64 = 20_000_000;
/// The transfers of one stretch of a longer run.
pub const STRETCH: u64 = 300_000;
/// What a schedule may need beyond the recording's length, for a path that the recording did not take.
const DETOUR: u64 = 2_000_000;
/// The turns of the recording whose answers a stretch may use.
const TURNS_AHEAD: u64 = 2000;

#[derive(Clone, Copy)]
pub struct Extent {
    /// How many transfers of the recording it stands for.
    pub length: u64,
    /// The most transfers of one execution.
    pub horizon: u64,
    /// The same for a first execution that is to go further, and show the races on its way.
    pub opening: Option<u64>,
    /// The turns of the recording whose answers they may use.
    pub turns: u64,
    /// Those turns hold the end of the process.
    pub reaches_end: bool,
    /// The search gives up if its first execution has too many steps, since stretches can take its place.
    pub is_divisible: bool,
}

impl Extent {
    /// The rest of the stream, which has `length` transfers.
    pub fn whole(stream: &Stream, length: u64) -> Extent {
        let outcome = stream.ending.as_ref().map(|ending| &ending.outcome);
        Extent {
            length,
            horizon: 4 * length + DETOUR,
            opening: None,
            turns: u64::MAX,
            reaches_end: outcome.is_some_and(|end| {
                !matches!(end, Outcome::Killed(_) | Outcome::Failed(_) | Outcome::TimedOut)
            }),
            is_divisible: false,
        }
    }

    /// The first execution may go on for `opening` transfers, as far as a whole one would.
    pub fn stretch(opening: Option<u64>) -> Extent {
        let opening = opening.map(|length| length.min(LONGEST_WHOLE)).filter(|length| *length > STRETCH);
        let turns = TURNS_AHEAD * opening.map_or(1, |length| length.div_ceil(STRETCH));
        Extent {
            length: opening.unwrap_or(STRETCH),
            horizon: STRETCH,
            opening,
            turns,
            reaches_end: false,
            is_divisible: false,
        }
    }
}
