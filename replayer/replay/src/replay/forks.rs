//! The state of parents at their forks, so that a child need not replay its ancestors.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use racewit_format::{Start, Stream, StreamId};

use super::{Landmark, Replay, Step};
use crate::Error;
use crate::trace_files::Library;

/// The most memory held for children that are still to be replayed.
const MOST_HELD: usize = 1 << 30;
/// A snapshot does not tell which heap blocks there are, so this many of a parent's children with
/// threads are checked with all of their past. For all of them, that would take quadratic time.
const WITH_WHOLE_PAST: usize = 16;

#[derive(Default)]
pub struct Forks {
    /// With the bytes that each takes.
    children: HashMap<StreamId, (Rc<Landmark>, usize)>,
    held: usize,
}

impl Forks {
    pub fn is_full(&self) -> bool {
        self.held >= MOST_HELD
    }

    /// `parent` is about to fork `child`.
    pub fn keep(&mut self, parent: &mut Replay<'_>, child: StreamId) {
        let (landmark, size) = parent.landmark_for_child();
        self.take(child);
        self.held += size;
        self.children.insert(child, (Rc::new(landmark), size));
    }

    pub fn take(&mut self, child: StreamId) -> Option<Rc<Landmark>> {
        let (landmark, size) = self.children.remove(&child)?;
        self.held -= size;
        Some(landmark)
    }

    fn get(&self, child: StreamId) -> Option<Rc<Landmark>> {
        self.children.get(&child).map(|(landmark, _)| landmark.clone())
    }
}

/// Where a late one of many children starts, if the library's job can do without its ancestors' past.
/// One replay of the parent serves the next siblings too.
pub(super) fn shortcut(library: &Library, child: StreamId) -> Result<Option<Rc<Landmark>>, Error> {
    let trace = library.trace();
    let (Some(forks), &Start::Fork { parent }, 0) =
        (&library.forks, &trace.stream(child)?.start, trace.dropped())
    else {
        return Ok(None);
    };
    if let Some(landmark) = forks.borrow().get(child) {
        return Ok(Some(landmark));
    }
    let is_sibling = |stream: &&Stream| {
        matches!(stream.start, Start::Fork { parent: own } if own == parent)
            && stream.ending.as_ref().is_none_or(|ending| ending.threads > 1)
    };
    let place = trace.streams().iter().take_while(|stream| stream.id != child).count();
    let (earlier, later) = trace.streams().split_at(place);
    if !is_sibling(&&later[0]) || earlier.iter().filter(is_sibling).count() < WITH_WHOLE_PAST {
        return Ok(None);
    }
    let mut wanted: HashSet<StreamId> = later.iter().filter(is_sibling).map(|stream| stream.id).collect();
    let mut replay = Replay::new(library, parent)?;
    let mut forks = forks.borrow_mut();
    earlier.iter().for_each(|stream| _ = forks.take(stream.id));
    while wanted.contains(&child) || !wanted.is_empty() && !forks.is_full() {
        match replay.step() {
            Ok(Step::Forking(next)) if wanted.remove(&next) && (next == child || !forks.is_full()) => {
                forks.keep(&mut replay, next)
            }
            // A replay of the child's whole past comes upon the same, if it matters.
            Ok(Step::Ended) | Err(_) => break,
            Ok(_) => {}
        }
    }
    Ok(forks.get(child))
}
