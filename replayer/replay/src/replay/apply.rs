//! Making an event take effect, once the guest has been checked against it.

use racewit_format::{Answer, Event};
use racewit_guest::SignalInfo;

use super::start::contents;
use super::{Landmark, Replay, Step};
use crate::Error;

impl Replay<'_> {
    pub(super) fn apply(&mut self, event: Event) -> Result<Step, Error> {
        let process = &self.guest.process;
        Ok(match event {
            Event::Pause { checksum, .. } if checksum != self.checksum() => {
                return Err(self.diverged("its registers differ"));
            }
            Event::Run { thread, .. } if process.thread(thread).is_some() => {
                self.world.follow_pending_call(&self.guest, self.current);
                self.guest.switch_to(thread);
                self.turn += 1;
                Step::Switched(std::mem::replace(&mut self.current, thread))
            }
            Event::Answer(answer) => return self.answer(answer),
            Event::Timeout(thread) if process.wait(thread).is_some() => {
                self.guest.time_out(thread);
                Step::TimedOut(thread)
            }
            Event::Signal(bytes) => {
                let info =
                    SignalInfo::from_bytes(&bytes).ok_or_else(|| self.diverged("a signal is malformed"))?;
                self.world.follow_pending_call(&self.guest, self.current);
                self.world.follow_signal(info);
                self.guest.raise(info, self.current).map_or(Step::Passed, Step::Signalled)
            }
            Event::Forked { pid } if process.call(self.current).is_some() => {
                self.guest.become_child(self.current, pid);
                self.world.follow_fork_child();
                Step::Passed
            }
            Event::Mark(thread) if process.thread(thread).is_some() => Step::Marked(thread),
            Event::Snapshot { .. } => {
                let landmark = |segment| Landmark {
                    segment,
                    moment: self.now(),
                    world: self.world.clone(),
                    snapshot: Vec::new(),
                    inherited: None,
                };
                self.landmarks.extend(self.events.recorded.segment().map(landmark));
                Step::Passed
            }
            Event::Store(address, bytes) if self.guest.machine.memory.put(address, &bytes[..]).is_ok() => {
                Step::Stored(racewit_machine::span(address, bytes.len() as u64))
            }
            Event::Excerpt { files, state, withheld } if self.excerpted => {
                self.current = self.guest.load_snapshot(&state, contents(self.library, &files)?)?;
                (self.withheld, self.turn) = (Some(withheld), self.turn + 1);
                self.next = self.events.read()?;
                while let Some(Event::Pages(address, pages)) = &self.next {
                    self.guest.restore_pages(*address, pages)?;
                    self.next = self.events.read()?;
                }
                Step::Passed
            }
            Event::Fork { child } => Step::Forking(child),
            Event::Pause { .. } | Event::End { .. } | Event::Pages(..) => Step::Passed,
            event => return Err(self.diverged(&format!("{:.200} does not apply", format!("{event:?}")))),
        })
    }

    fn answer(&mut self, answer: Answer) -> Result<Step, Error> {
        let call = *self.guest.process.call(self.current).expect("the thread has run up to its call");
        let asked = self.guest.blank_answer(self.current);
        if (asked.call, asked.key, asked.count, if self.excerpted { self.checksum() } else { asked.checksum })
            != (answer.call, answer.key, answer.count, answer.checksum)
        {
            let expected = format!("call {} after {} transfers", answer.call, answer.count);
            return Err(self.diverged(&format!(
                "it calls {call}, and the recording has {expected}, or other registers"
            )));
        }
        let file = answer.file.map(|id| self.library.file(id)).transpose()?;
        if self.follows_world {
            self.world.follow_answer(&self.guest, self.current, &answer);
        }
        self.guest.answer(self.current, &answer, file.as_ref())?;
        Ok(Step::Answered(call, answer))
    }

    fn checksum(&self) -> u32 {
        let cpu = self.guest.cpu(self.current);
        if self.excerpted { cpu.preserved_checksum() } else { cpu.checksum() }
    }

    pub(super) fn diverged(&self, how: &str) -> Error {
        let position = self.now().position;
        let frame = &self.space.frames(position.pc)[0];
        let place = frame.function.as_deref().unwrap_or(&frame.module);
        Error::Diverged(format!(
            "{} of {} is at {position}, in {place}, and {how}",
            self.current, self.program
        ))
    }
}
