//! Makes two witnesses of a difference, each ending where its execution gives the value, and finds
//! where their schedules part.

use std::ffi::OsString;

use racewit_format::{Addr, Answer, Event, Outcome, Position, Role, Segment, StreamId, ThreadId};
use racewit_guest::Guest;
use racewit_replay::Error;
use racewit_replay::deadlock::waits_for_ever;
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::Library;
use serde::{Deserialize, Serialize};

use super::{Difference, Sign, Spot};
use crate::witness::{Claim, Proof};

/// An execution: so many of a stream's recorded events, and then others.
#[derive(Clone)]
pub struct Schedule {
    pub trace: usize,
    pub stream: StreamId,
    segment: Option<Segment>,
    /// The thread whose turn it is where the two meet, or at the start if there are no others.
    thread: ThreadId,
    recorded: u64,
    events: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultClaim {
    pub difference: Difference,
    /// Which of the two executions the witness is.
    pub side: usize,
    pub traces: Option<[String; 2]>,
    pub parting: Parting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Parting {
    /// The first execution's event with this index gives the turn to a thread, which the second does not.
    At {
        event: u64,
        next: [ThreadId; 2],
    },
    /// With this event, the first execution sees an older value than the second does.
    Stale {
        event: u64,
    },
    OneRun,
    TwoTraces,
}

impl ResultClaim {
    /// Whether a replay shows it, which has stopped at the mark of a thread or else at its end.
    pub fn is_shown(&self, guest: &Guest, marked: Option<ThreadId>) -> bool {
        match self.difference.signs.get(self.side) {
            Some(Sign::Bytes(spot, bytes)) => {
                let mut found = vec![0; bytes.len()];
                marked == Some(spot.thread)
                    && (bytes.is_empty() || guest.memory().read(spot.address, &mut found).is_ok())
                    && found == *bytes
            }
            Some(Sign::End(Outcome::Deadlocked)) => {
                guest.process.threads().any(|(thread, _)| waits_for_ever(guest, thread))
            }
            Some(Sign::End(outcome)) => guest.process.ended.as_ref() == Some(outcome),
            None => false,
        }
    }
}

impl Schedule {
    /// `replay` stands at its start.
    pub fn recorded(trace: usize, replay: &Replay<'_>) -> Schedule {
        Schedule { trace, recorded: u64::MAX, ..Schedule::from_cut(replay, Vec::new()) }
    }

    /// `replay` has replayed up to the cut.
    pub fn from_cut(replay: &Replay<'_>, events: Vec<Event>) -> Schedule {
        let Replay { stream, segment, current: thread, .. } = *replay;
        Schedule { trace: 0, stream, segment, thread, recorded: replay.done(), events }
    }

    pub fn proof(self, claim: Claim) -> Proof {
        let insertions =
            if self.recorded == u64::MAX { Vec::new() } else { vec![(self.recorded, self.events)] };
        Proof { trace: self.trace, ..Proof::new(self.stream, self.segment, insertions, claim) }
    }

    /// All of its events, each with the thread whose turn it is when it comes. That is unknown in the
    /// first turn after a snapshot.
    fn walk<'s>(
        &'s self,
        library: &'s Library,
    ) -> Result<impl Iterator<Item = (ThreadId, Event)> + 's, Error> {
        let (_, mut recorded) = library.trace().events(self.stream, self.segment)?;
        let recorded =
            std::iter::from_fn(move || recorded.read().ok().flatten()).take(self.recorded as usize);
        let mut current = if self.recorded == u64::MAX { self.thread } else { ThreadId::MAIN };
        Ok((0..).zip(recorded.chain(self.events.iter().cloned())).map(move |(index, event)| {
            let before = if index == self.recorded { self.thread } else { current };
            current = if let Event::Run { thread, .. } = event { thread } else { before };
            (before, event)
        }))
    }

    /// The schedule up to the moment of `spot`, with a mark there.
    fn until(&self, library: &Library, spot: &Spot) -> Result<Schedule, Error> {
        let reaches = |(thread, event): (ThreadId, Event)| {
            thread == spot.thread
                && match event {
                    Event::Answer(answer) if spot.in_call => {
                        answer.count == spot.position.count && answer.role == Role::Output
                    }
                    Event::Pause { position, .. } => !spot.in_call && position >= spot.position,
                    Event::Answer(Answer { count, .. }) | Event::End { count } => {
                        !spot.in_call && count >= spot.position.count
                    }
                    _ => false,
                }
        };
        let lost = || Error::Diverged("a result's schedule does not reach it".into());
        let kept = self.walk(library)?.position(reaches).ok_or_else(lost)? as u64 + u64::from(spot.in_call);
        let pause = Event::Pause { position: spot.position, checksum: spot.checksum };
        let own = self.events.iter().take(kept.saturating_sub(self.recorded) as usize).cloned();
        let events = own.chain((!spot.in_call).then_some(pause)).chain([Event::Mark(spot.thread)]).collect();
        Ok(Schedule { recorded: self.recorded.min(kept), events, ..*self })
    }

    /// Each switch: how far the thread before it got, the index of its event, and the next thread.
    fn switches<'s>(&'s self, library: &'s Library) -> Result<impl Iterator<Item = Switch> + 's, Error> {
        let mut reached = Position::default();
        Ok((0..).zip(self.walk(library)?).filter_map(move |(event, (from, what))| {
            match what {
                Event::Pause { position, .. } => reached = position,
                Event::Answer(answer) => reached = Position { count: answer.count, pc: Addr(u64::MAX) },
                Event::Run { thread, .. } => {
                    return Some(Switch {
                        reached: std::mem::take(&mut reached),
                        event,
                        from,
                        to: Some(thread),
                    });
                }
                Event::Store(..) => return Some(Switch { reached, event, from, to: None }),
                _ => {}
            }
            None
        }))
    }
}

struct Switch {
    reached: Position,
    event: u64,
    from: ThreadId,
    /// `None` if memory changes instead.
    to: Option<ThreadId>,
}

/// Where they part, and whether it is the second that switches there.
fn parting(library: &Library, [one, other]: [&Schedule; 2]) -> Result<(Parting, bool), Error> {
    let (mut ours, mut theirs) = (one.switches(library)?, other.switches(library)?);
    let at = |Switch { event, from, to, .. }, next: Option<ThreadId>| match to {
        Some(to) => Parting::At { event, next: [to, next.unwrap_or(from)] },
        None => Parting::Stale { event },
    };
    Ok(loop {
        match (ours.next(), theirs.next()) {
            (Some(a), Some(b)) if a.reached == b.reached && a.to == b.to => {}
            (Some(a), Some(b)) if a.reached == b.reached && b.to.is_some() => break (at(a, b.to), false),
            (Some(a), Some(b)) if b.reached <= a.reached => break (at(b, None), true),
            (Some(a), _) => break (at(a, None), false),
            (None, Some(b)) => break (at(b, None), true),
            (None, None) => break (Parting::OneRun, false),
        }
    })
}

/// `names` are those of the traces, if there are several.
pub fn prove(
    libraries: &[Library],
    names: Option<&[OsString]>,
    mut difference: Difference,
    mut schedules: [&Schedule; 2],
) -> Result<Proof, Error> {
    let (parting, swap) = match schedules.map(|schedule| (schedule.trace, schedule.stream)) {
        [one, other] if one == other => parting(&libraries[one.0], schedules)?,
        _ => (Parting::TwoTraces, false),
    };
    if swap {
        schedules.reverse();
        difference.values.reverse();
        difference.signs.reverse();
    }
    let traces = names.map(|names| schedules.map(|schedule| names[schedule.trace].to_string_lossy().into()));
    let [first, second] = [0, 1].map(|side| {
        let schedule = match &difference.signs[side] {
            Sign::Bytes(spot, _) => schedules[side].until(&libraries[schedules[side].trace], spot)?,
            Sign::End(_) => schedules[side].clone(),
        };
        let claim = ResultClaim {
            difference: difference.clone(),
            side,
            traces: traces.clone(),
            parting: parting.clone(),
        };
        Ok::<_, Error>(schedule.proof(Claim::Result(Box::new(claim))))
    });
    Ok(Proof { second: Some(Box::new(second?)), ..first? })
}
