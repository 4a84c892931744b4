//! The events that a replay takes: a trace's, with a proof's own put in among them.

use std::rc::Rc;

use racewit_format::{Error, Event, Events};

/// Events to put in after so many recorded ones. The course ends with the last of them; if there are
/// none, it ends where the recording does.
pub type Insertions = Vec<(u64, Vec<Event>)>;

#[derive(Clone)]
pub struct Course<'t> {
    pub recorded: Events<'t>,
    /// A recorded event that has been read and put back.
    returned: Option<Event>,
    insertions: Rc<Insertions>,
    /// The insertion that is next, and how many of its events have been taken.
    next: (usize, usize),
    inserted: u64,
    /// The events before the first of `recorded` that count all the same.
    skipped: u64,
}

impl<'t> Course<'t> {
    pub fn new(recorded: Events<'t>, skipped: u64) -> Course<'t> {
        Course { recorded, returned: None, insertions: Rc::default(), next: (0, 0), inserted: 0, skipped }
    }

    /// Leaves the recording as `insertions` say. `unused` is the last event read, if it is yet to come.
    pub fn branch(&mut self, insertions: &Insertions, unused: Option<Event>) {
        (self.insertions, self.returned) = (Rc::new(insertions.clone()), unused);
    }

    /// How many events have been returned.
    pub fn consumed(&self) -> u64 {
        self.skipped + self.recorded.consumed() - u64::from(self.returned.is_some()) + self.inserted
    }

    #[inline]
    pub fn read(&mut self) -> Result<Option<Event>, Error> {
        while !self.insertions.is_empty() {
            let (insertion, taken) = self.next;
            let Some((index, events)) = self.insertions.get(insertion) else { return Ok(None) };
            if self.consumed() - self.inserted < *index {
                break;
            }
            if let Some(event) = events.get(taken) {
                (self.next.1, self.inserted) = (taken + 1, self.inserted + 1);
                return Ok(Some(event.clone()));
            }
            self.next = (insertion + 1, 0);
        }
        self.returned.take().map_or_else(|| self.recorded.read(), |event| Ok(Some(event)))
    }
}
