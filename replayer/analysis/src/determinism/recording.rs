//! The results of a recorded run.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use racewit_format::{Addr, Answer, Object, Outcome, Role, Stream};
use racewit_guest::{Notice, Stop};
use racewit_machine::Probe;
use racewit_replay::Error;
use racewit_replay::ProgressSink;
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::Library;
use racewit_witness::output::{Results, note_entries};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Comparison, Schedule, Source};
use crate::context::AnalysisContext;

/// A hash of a process's place in its trace, its command line and all that it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Setting(u64);

pub struct Recording {
    pub source: Source,
    pub results: Results,
    pub is_annotated: bool,
}

/// Collects the results of a replay.
#[derive(Default)]
pub struct Collector {
    pub results: Results,
    pub notes: Vec<Addr>,
}

impl Collector {
    pub fn follow(&mut self, replay: &mut Replay<'_>, step: &Step) {
        let Replay { guest, space, current, notices, .. } = replay;
        for notice in notices {
            let Notice::MappedCode { at, .. } = notice else { continue };
            for entry in note_entries(space, *at) {
                guest.machine.set_probe(entry, Some(Probe::Always));
                self.notes.push(entry);
            }
        }
        match step {
            Step::Ran(Stop::Probe) if self.notes.contains(&guest.cpu(*current).pc) => {
                self.results.noted(guest, *current)
            }
            Step::Answered(call, answer) => self.results.answered(guest, *current, call, answer, false),
            _ => {}
        }
    }
}

/// Checksums of what is read from each object, so that neither the sizes of reads nor their order
/// among objects counts.
#[derive(Default)]
struct InputResolver {
    streams: FxHashMap<Object, crc32fast::Hasher>,
    sum: u64,
}

impl InputResolver {
    fn add(&mut self, piece: impl Hash) {
        self.sum = self.sum.wrapping_add(FxBuildHasher.hash_one(piece));
    }

    fn follow(&mut self, replay: &Replay<'_>, answer: &Answer) {
        let is_own = answer.descriptor.is_some_and(|number| replay.world.is_exact_channel(number));
        if answer.role == Role::Input && !is_own && answer.object != Object::Inert {
            let checksum = self.streams.entry(answer.object).or_default();
            answer.outputs.iter().for_each(|bytes| checksum.update(bytes));
        }
        if let Some(file) = answer.file.filter(|file| replay.library.module(*file).is_none()) {
            self.add(replay.library.file(file).map(|file| crc32fast::hash(&file.contents)).ok());
        }
    }

    fn finish(mut self) -> Setting {
        std::mem::take(&mut self.streams).into_values().for_each(|checksum| self.add(checksum.finalize()));
        Setting(self.sum)
    }
}

impl Recording {
    /// Replays a stream, and hands its assertions to `comparison`.
    pub(super) fn of(
        library: &Library,
        trace: usize,
        stream: &Stream,
        comparison: &mut Comparison,
        context: &mut AnalysisContext,
    ) -> Result<Recording, Error> {
        let mut replay = Replay::new(library, stream.id)?;
        let (mut collector, mut inputs) = (Collector::default(), InputResolver::default());
        let place = library.trace().streams().iter().position(|other| other.id == stream.id);
        inputs.add((place, library.trace().events(stream.id, None)?.0.arguments.get(1..)));
        // What was dropped is unknown, and so is not the same as in any other trace.
        inputs.add(replay.restored.then_some(trace));
        let schedule = Schedule::recorded(trace, &replay);
        loop {
            let step = match replay.step() {
                // The report has a gap for the damage.
                Ok(Step::Ended) | Err(Error::Trace(_)) => break,
                step => step?,
            };
            collector.follow(&mut replay, &step);
            if let Step::Answered(_, answer) = &step {
                inputs.follow(&replay, answer);
                context.report_progress("reading the recorded results", || replay.fraction());
            }
            if replay.in_ancestor() {
                collector.results.assertions.clear();
            }
        }
        let mut results = collector.results;
        results.ending = match stream.ending.as_ref().map(|ending| &ending.outcome) {
            Some(Outcome::Deadlocked) => Some(Outcome::Deadlocked),
            _ => replay.guest.process.ended.clone().filter(|outcome| !matches!(outcome, Outcome::Killed(_))),
        };
        let (source, is_annotated) =
            (Source { setting: inputs.finish(), schedule: Rc::new(schedule) }, results.asserts());
        comparison.take_assertions(&mut results, &source, &mut replay.guest);
        Ok(Recording { source, results, is_annotated })
    }
}
