//! Plays a trace through, one process after another, and checks that each ends as it did.

use racewit_format::{Outcome, Stream};
use racewit_replay::Error;
use racewit_replay::replay::{Forks, Replay, Step};
use racewit_replay::trace_files::Library;

use crate::protocol::send_program_output;

#[derive(Default)]
pub struct Playback {
    forks: Forks,
}

impl Playback {
    pub fn play(&mut self, library: &Library, stream: &Stream) -> Result<(), Error> {
        let mut replay = Replay::start(library, stream.id, self.forks.take(stream.id).as_deref())?;
        replay.forget_world();
        loop {
            match replay.step()? {
                Step::Ended => break,
                _ if replay.in_ancestor() => {}
                Step::Forking(child)
                    if !self.forks.is_full() && library.trace().stream(child).is_ok_and(Stream::is_whole) =>
                {
                    self.forks.keep(&mut replay, child)
                }
                step => send_program_output(&replay, &step),
            }
        }
        match stream.ending.as_ref().map(|ending| &ending.outcome) {
            Some(outcome @ (Outcome::Exited(_) | Outcome::Killed(_) | Outcome::Crashed(_)))
                if replay.guest.process.ended.as_ref() != Some(outcome) =>
            {
                Err(Error::Diverged(format!(
                    "{} ends with {:?}, not {outcome:?}",
                    replay.program, replay.guest.process.ended
                )))
            }
            _ => Ok(()),
        }
    }
}
