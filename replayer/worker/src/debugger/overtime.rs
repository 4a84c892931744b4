//! Runs a witness's threads on past its end, in any order, for as long as it holds what they need.
//! That is how either access can be made to go first.

use std::sync::atomic::Ordering::Relaxed;

use racewit_format::{Addr, ThreadId};
use racewit_machine::Access;
use racewit_machine::host::signals;
use racewit_replay::Error;

use super::protocol::Order;
use super::timeline::Timeline;
use super::travel::Hit;

/// About a second's worth, after which a thread is taken to be spinning.
const MOST_MOVES: usize = 200_000;

struct Move {
    thread: ThreadId,
    pc: Addr,
    accesses: Vec<Access>,
}

/// The instructions run since the end, where the timeline has its bookmark.
#[derive(Default)]
pub struct Overtime(Vec<Move>);

impl Overtime {
    pub fn is_under_way(&self) -> bool {
        !self.0.is_empty()
    }

    /// Unless the order names a thread, those of the `cast` take turns.
    pub fn forwards(
        &mut self,
        timeline: &mut Timeline<'_>,
        order: &Order,
        cast: &[ThreadId],
    ) -> Result<Option<Hit>, Error> {
        if self.0.is_empty() {
            timeline.bookmark();
        }
        let mut threads: Vec<ThreadId> =
            order.only.or(order.step).map_or(cast.to_vec(), |thread| vec![thread]);
        if self.0.last().is_some_and(|last| threads.first() == Some(&last.thread)) {
            threads.rotate_left(1);
        }
        while let Some(&thread) = threads.first().filter(|_| self.0.len() < MOST_MOVES) {
            if signals::PENDING.load(Relaxed) {
                return Err(Error::Interrupted);
            }
            let guest = &timeline.replay().guest;
            let hit =
                order.before(thread, guest.cpu(thread).pc).filter(|_| guest.process.is_runnable(thread));
            if hit.is_some() {
                return Ok(hit);
            }
            let Some(made) = make(timeline, thread) else {
                threads.remove(0);
                continue;
            };
            let hit = order.after(thread, &made.accesses);
            self.0.push(made);
            if hit.is_some() {
                return Ok(hit);
            }
            threads.rotate_left(1);
        }
        Ok(None)
    }

    /// `None` leaves the timeline at the end of the witness.
    pub fn backwards(&mut self, timeline: &mut Timeline<'_>, order: &Order) -> Option<Hit> {
        let hit = std::iter::from_fn(|| self.0.pop()).find_map(|Move { thread, pc, accesses }| {
            order.after(thread, &accesses).or_else(|| order.before(thread, pc))
        });
        timeline.return_to_bookmark();
        self.0.iter().for_each(|made| _ = make(timeline, made.thread));
        hit
    }
}

/// Runs one instruction of the thread, if it can run and the witness holds all that it reads.
fn make(timeline: &mut Timeline<'_>, thread: ThreadId) -> Option<Move> {
    let guest = &mut timeline.replay_mut().guest;
    guest.process.is_runnable(thread).then(|| guest.switch_to(thread))?;
    let uses = guest.machine.uses();
    let mut read =
        uses.accesses.iter().filter(|access| access.reads).map(|access| &access.range).chain([&uses.code]);
    if read.any(|range| timeline.withheld.overlaps(range)) {
        return None;
    }
    let guest = &mut timeline.replay_mut().guest;
    guest.step(thread).ok()?;
    guest.notices.clear();
    let notes = guest.memory().take_notes();
    for access in
        uses.accesses.iter().chain(&notes).filter(|access| access.writes && !access.range.is_empty())
    {
        timeline.withheld.remove(access.range.clone());
    }
    Some(Move { thread, pc: uses.code.start, accesses: uses.accesses.to_vec() })
}
