//! Searches on from the meeting of one race, with either access first.

use std::cell::OnceCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use racewit_findings::blamed;
use racewit_format::{Addr, Event, StreamId, ThreadId};
use racewit_guest::{Stop, Unsupported};
use racewit_kernel::RecordedInputs;
use racewit_machine::Probe;
use racewit_replay::Error;
use racewit_replay::observe::{Action, Observer, Site};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::{Library, unwind};
use racewit_witness::witness::{Claim, Proof};

use super::survey::Allocations;
use super::{Cut, Execution, Extent, LONGEST_WHOLE, Limits, Monitor, Options, Stage, stage};
use crate::confirm;
use crate::context::{AnalysisContext, Sought};
use crate::detect;
use crate::executor::{Executor, RecordingSummary};

/// A call such as `memcpy` or `free` is over within this many transfers.
const LONGEST_CALL: u64 = 1 << 24;

/// A schedule at whose end two threads stand at the accesses of a race.
pub struct Meeting {
    proof: Proof,
    sides: [(ThreadId, Site); 2],
    summary: RecordingSummary,
}

/// Wants findings until the one that is sought has turned up.
struct Seeker<'a>(&'a OnceCell<Proof>);

impl Monitor for Seeker<'_> {
    fn wants_findings(&self) -> bool {
        true
    }

    fn end(&mut self, _: &Execution<'_>) -> ControlFlow<()> {
        if self.0.get().is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Meeting {
    /// Finds the race as `confirm` does, or else as `explore` does.
    pub fn find(
        library: &Library,
        id: &str,
        options: &Options,
        context: &mut AnalysisContext,
    ) -> Result<Meeting, Error> {
        let mut options = options.clone();
        let confirmed = seek(id, context, |found, context| {
            for stream in library.trace().streams().iter().filter(|stream| super::has_threads(stream)) {
                if found.get().is_none() {
                    let mut detection = detect::detect(library, stream.id, context)?;
                    detection.narrow_to(id);
                    let budget = &mut options.budget;
                    confirm::confirm(
                        library,
                        stream.id,
                        detection.suspects,
                        &detection.summary,
                        budget,
                        context,
                    )?;
                }
            }
            Ok(())
        })?;
        match confirmed {
            Some(proof) => Meeting::of(library, id, proof),
            None => {
                Meeting::search(library, id, &options, context)?.ok_or_else(|| Error::NoSuchRace(id.into()))
            }
        }
    }

    /// Finds the race as `explore` does.
    pub fn search(
        library: &Library,
        id: &str,
        options: &Options,
        context: &mut AnalysisContext,
    ) -> Result<Option<Meeting>, Error> {
        let Options { budget, memory_model, weak_bound, seed, .. } = *options;
        let options = Options { budget, memory_model, weak_bound, seed, ..Options::default() };
        let proof = seek(id, context, |found, context| {
            super::explore(library, &options, &mut Seeker(found), context)
        })?;
        proof.map(|proof| Meeting::of(library, id, proof)).transpose()
    }

    fn of(library: &Library, id: &str, proof: Proof) -> Result<Meeting, Error> {
        match (&proof.claim, proof.insertions.len()) {
            (Claim::Race(race), 1) => Ok(Meeting {
                sides: race.sides,
                summary: RecordingSummary::from_stream(library, proof.stream)?,
                proof,
            }),
            _ => Err(Error::Unsuitable(format!(
                "the recorded inputs run out before the accesses of {id} meet, so its other order cannot be run"
            ))),
        }
    }

    pub fn stream(&self) -> StreamId {
        self.proof.stream
    }

    /// Makes the accesses of one or both `sides`, each 0 or 1, and searches the schedules from there. The monitor
    /// is told of the way to the meeting as if it were recorded. Returns a name for the order.
    pub fn explore(
        &self,
        library: &Library,
        sides: &[usize],
        options: &Options,
        monitor: &mut dyn Monitor,
        context: &mut AnalysisContext,
    ) -> Result<String, Error> {
        let mut replay = self.start(library)?;
        let mut observer = Observer::new(&mut replay, Allocations::default());
        monitor.replaying(&mut replay);
        let mut watch = |replay: &mut Replay<'_>, step: &Step| {
            monitor.recorded(replay, step);
            observer.follow(replay, step);
        };
        let (index, events) = &self.proof.insertions[0];
        while replay.done() < *index {
            let step = replay.step()?;
            if let Step::Ended = step {
                return Err(Error::Diverged("the recording ends before the race".into()));
            }
            watch(&mut replay, &step);
        }

        let left = self.summary.branch_count.saturating_sub(replay.now().time);
        let whole = left <= LONGEST_WHOLE && self.proof.segment.is_none();
        let turns = events.iter().filter(|event| matches!(event, Event::Run { .. })).count() as u64;
        let stream = library.trace().stream(self.proof.stream)?;
        let extent = if whole { Extent::whole(stream, left) } else { Extent::stretch(None) };
        let ahead = extent.turns.saturating_add(turns);
        let future = RecordedInputs::new(replay.remaining(), replay.current, ahead, &replay.world);
        let events = events.iter().filter(|event| !matches!(event, Event::Mark(_))).cloned().collect();
        let mut executor = Executor::from_events(&mut replay, &future, &self.summary, events, &mut watch)?;

        let (thread, site) = self.sides[sides[0]];
        let name = order_name(&replay, thread, &site);
        for (thread, site) in sides.iter().map(|side| self.sides[*side]) {
            if replay.guest.process.ended.is_none() {
                executor.switch_thread(&mut replay.guest, thread);
                let from = std::mem::replace(&mut replay.current, thread);
                watch(&mut replay, &Step::Switched(from));
                make_access(&mut replay, &site, &mut executor, &mut watch)?;
            }
        }

        let cut = Cut::new(options, &self.summary, executor, extent, observer.listener.0);
        let limits = Limits::of(options);
        let covered = Stage::new(&mut replay, cut, monitor).search(limits, context).continue_value();
        super::set_coverage(context, covered.filter(|_| whole).unwrap_or_default());
        stage::search_of(context).stopped = covered.is_none();
        Ok(name)
    }

    /// A proof counts events from the start of its segment.
    fn start<'l>(&self, library: &'l Library) -> Result<Replay<'l>, Error> {
        let mut replay = Replay::new(library, self.proof.stream)?;
        let Some(segment) = self.proof.segment else { return Ok(replay) };
        let landmark = loop {
            if let Some(landmark) = replay.landmarks.pop().filter(|landmark| landmark.segment == segment) {
                break landmark;
            } else if let Step::Ended = replay.step()? {
                return Err(Error::Diverged("the recording ends before the race".into()));
            }
        };
        // A process holds one machine at a time.
        drop(replay);
        Replay::start(library, self.proof.stream, Some(&landmark))
    }
}

/// The proof of this race, if `work` comes upon it. Nothing that it finds is reported.
fn seek(
    id: &str,
    context: &mut AnalysisContext,
    work: impl FnOnce(&OnceCell<Proof>, &mut AnalysisContext) -> Result<(), Error>,
) -> Result<Option<Proof>, Error> {
    let (found, stats) = (Rc::new(OnceCell::new()), context.stats.clone());
    context.sought = Some(Sought { id: id.into(), found: found.clone() });
    let result = work(&found, context);
    (context.sought, context.stats) = (None, stats);
    context.proven.clear();
    result.map(|()| found.get().cloned())
}

/// Runs the current thread through the instruction or the call at which it stands.
fn make_access(
    replay: &mut Replay<'_>,
    site: &Site,
    executor: &mut Executor<'_>,
    watch: &mut impl FnMut(&mut Replay<'_>, &Step),
) -> Result<(), Error> {
    let get_error = |executor: &Executor<'_>| Unsupported(executor.get_failure().unwrap_or_default().into());
    let thread = replay.current;
    let mut stop = match site.action {
        // The kernel has written the data already.
        Action::Receive => return Ok(()),
        Action::Hook(_) => Stop::Paused,
        _ => {
            // A single step passes over the probe that the thread stands at.
            watch(replay, &Step::Ran(Stop::Probe));
            executor.step_thread(&mut replay.guest, thread).ok_or_else(|| get_error(executor))?
        }
    };
    let cpu = replay.guest.cpu(thread);
    let (top, last) = (cpu.stack_pointer(), cpu.count + LONGEST_CALL);
    let back =
        replay.guest.memory().get(top).ok().map(Addr).filter(|_| matches!(site.action, Action::Hook(_)));
    back.inspect(|pc| replay.guest.machine.set_probe(*pc, Some(Probe::Always)));
    loop {
        executor.try_complete_call(replay, thread, &mut ());
        let (cpu, process) = (replay.guest.cpu(thread), &replay.guest.process);
        let within = back.is_some() && cpu.stack_pointer() <= top && cpu.count < last;
        if !within || !process.is_runnable(thread) || process.ended.is_some() {
            return Ok(());
        }
        if stop == Stop::Probe {
            watch(replay, &Step::Ran(stop));
        }
        stop = executor
            .run_thread(&mut replay.guest, thread, LONGEST_CALL)
            .ok_or_else(|| get_error(executor))?;
    }
}

/// `with T1's write at bank.c:12 first`.
fn order_name(replay: &Replay<'_>, thread: ThreadId, site: &Site) -> String {
    let frames = replay.space.symbolize(&unwind(&replay.space, &replay.guest, thread));
    let place = blamed(&frames)
        .and_then(|frame| Some(format!(" at {}:{}", frame.file.as_ref()?.rsplit('/').next()?, frame.line?)));
    let deed = if site.frees() {
        "free"
    } else if site.writes {
        "write"
    } else {
        "read"
    };
    format!("with {thread}'s {deed}{} first", place.unwrap_or_default())
}
