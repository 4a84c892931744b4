//! Writes down what a driver does with a guest, as the events that will replay it.

use racewit_format::{Answer, Event, Position, ThreadId, Waits};

use crate::{Guest, StoredFile, Unsupported};

pub trait Sink {
    fn push(&mut self, event: Event);
}

impl Sink for Vec<Event> {
    fn push(&mut self, event: Event) {
        Vec::push(self, event);
    }
}

#[derive(Clone)]
pub struct Journal<S> {
    pub sink: S,
    current: ThreadId,
    /// Where the events so far leave the current thread, if that is known.
    noted: Option<Position>,
}

impl<S: Sink> Journal<S> {
    pub fn new(sink: S, current: ThreadId) -> Journal<S> {
        Journal { sink, current, noted: None }
    }

    pub fn current(&self) -> ThreadId {
        self.current
    }

    /// Notes how far the current thread has run.
    pub fn pause(&mut self, guest: &Guest) {
        let cpu = guest.cpu(self.current);
        if self.noted.replace(cpu.position()) != self.noted {
            self.sink.push(Event::Pause { position: cpu.position(), checksum: cpu.checksum() });
        }
    }

    /// Notes something that happens where the current thread stands.
    pub fn note(&mut self, guest: &Guest, event: Event) {
        self.pause(guest);
        self.sink.push(event);
    }

    /// Makes `thread` the current one. This must precede running or answering it.
    pub fn switch(&mut self, guest: &mut Guest, thread: ThreadId) {
        if thread != self.current {
            self.note(guest, Event::Run { thread, after: Waits::Previous });
            guest.switch_to(thread);
            (self.current, self.noted) = (thread, Some(guest.cpu(thread).position()));
        }
    }

    /// Answers the current thread's call, and notes that.
    pub fn answer(
        &mut self,
        guest: &mut Guest,
        answer: Answer,
        file: Option<&StoredFile>,
    ) -> Result<(), Unsupported> {
        guest.answer(self.current, &answer, file)?;
        self.sink.push(Event::Answer(answer));
        self.noted = Some(guest.cpu(self.current).position());
        Ok(())
    }

    pub fn time_out(&mut self, guest: &mut Guest, thread: ThreadId) {
        self.note(guest, Event::Timeout(thread));
        guest.time_out(thread);
    }
}
