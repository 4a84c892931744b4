//! The assertions seen so far, for each new one to be checked against.

use std::collections::{HashMap, VecDeque};

use super::blocks::Predicate;
use super::{Assertion, Difference, Key, PredicateFailure};

/// Of the different assertions with one key, the first half of this many are kept, and the latest half.
const MOST_ALIKE: usize = 128;
const MOST_BYTES: usize = 512 << 20;

/// Each assertion comes with its `Source`, which is the latest execution that made it.
pub struct Archive<Source> {
    kept: HashMap<Key, VecDeque<(Assertion, Source)>>,
    size: usize,
}

impl<Source> Default for Archive<Source> {
    fn default() -> Self {
        Archive { kept: HashMap::new(), size: 0 }
    }
}

impl<Source: Clone> Archive<Source> {
    /// Keeps the assertion, and gives the latest one that it contradicts among those that pass `counts`.
    pub fn add(
        &mut self,
        assertion: &Assertion,
        source: Source,
        counts: impl Fn(&Source) -> bool,
        predicate: &mut Predicate<'_>,
    ) -> Result<Option<(Difference, Source)>, PredicateFailure> {
        let alike = self.kept.get(&assertion.key).into_iter().flatten();
        let mut found = None;
        // One that was seen before has been checked against all the others.
        if !alike.clone().any(|(earlier, source)| earlier.is_same(assertion) && counts(source)) {
            for (earlier, source) in alike.rev().filter(|(_, source)| counts(source)) {
                found = assertion.against(earlier, predicate)?.map(|difference| (difference, source.clone()));
                if found.is_some() {
                    break;
                }
            }
        }
        self.keep(assertion.clone(), source, counts);
        Ok(found)
    }

    /// Puts it in the place of an equal one that passes `replaces`.
    fn keep(&mut self, assertion: Assertion, source: Source, replaces: impl Fn(&Source) -> bool) {
        let has_room = !self.is_full();
        if !has_room && !self.kept.contains_key(&assertion.key) {
            return;
        }
        let alike = self.kept.entry(assertion.key.clone()).or_default();
        if let Some(same) =
            alike.iter_mut().find(|(earlier, source)| earlier.is_same(&assertion) && replaces(source))
        {
            *same = (assertion, source);
        } else if has_room {
            self.size += assertion.size();
            alike.push_back((assertion, source));
            if alike.len() > MOST_ALIKE {
                self.size -= alike.remove(MOST_ALIKE / 2).map_or(0, |(dropped, _)| dropped.size());
            }
        }
    }

    /// Whether new assertions go unkept.
    pub fn is_full(&self) -> bool {
        self.size > MOST_BYTES
    }
}
