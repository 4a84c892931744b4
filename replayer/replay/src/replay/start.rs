//! Where a replay can start, and where it can go back to.

use bytes::Bytes;
use racewit_detector::Moment;
use racewit_format::{Addr, Event, FileId, Segment, StreamId, ThreadId};
use racewit_guest::{Checkpoint, Guest};
use racewit_kernel::KernelModel;
use racewit_machine::{OuterLog, Probe};
use racewit_symbols::AddressSpace;
use rustc_hash::FxHashMap;

use super::{Course, Replay, forks};
use crate::Error;
use crate::trace_files::{Library, path_of};

/// A snapshot, with what a replay knew as it passed.
pub struct Landmark {
    pub segment: Segment,
    pub moment: Moment,
    pub(super) world: KernelModel,
    /// The snapshot, unless the trace has it.
    pub(super) snapshot: Vec<Event>,
    /// At a fork, the number of the ancestors' events. A replay from there counts on from it.
    pub(super) inherited: Option<u64>,
}

impl Landmark {
    /// For a replay that has no use for what came before.
    pub fn unseen(segment: Segment) -> Landmark {
        Landmark {
            segment,
            moment: Moment::default(),
            world: KernelModel::default(),
            snapshot: Vec::new(),
            inherited: None,
        }
    }
}

/// A place that a replay can go back to, for as long as the guest makes no other checkpoint.
pub struct Bookmark<'l> {
    checkpoint: Checkpoint,
    progress: Progress<'l>,
    pub moment: Moment,
}

/// The way back from a part of a replay that is to leave no trace.
pub struct Excursion<'l> {
    nest: (Checkpoint, OuterLog),
    probes: FxHashMap<Addr, Probe>,
    progress: Progress<'l>,
    moment: Moment,
    steered_from: u64,
}

/// What changes as a replay goes on, besides the guest and the time.
#[derive(Clone)]
struct Progress<'l> {
    space: AddressSpace,
    world: KernelModel,
    current: ThreadId,
    events: Course<'l>,
    next: Option<Event>,
}

impl<'l> Replay<'l> {
    /// Starts as early as the trace allows.
    pub fn new(library: &'l Library, stream: StreamId) -> Result<Replay<'l>, Error> {
        Replay::start(library, stream, None)
    }

    /// Starts at a snapshot that an earlier replay has passed, or else as early as possible.
    pub fn start(
        library: &'l Library,
        stream: StreamId,
        landmark: Option<&Landmark>,
    ) -> Result<Replay<'l>, Error> {
        let shortcut = if landmark.is_none() { forks::shortcut(library, stream)? } else { None };
        let landmark = landmark.or(shortcut.as_deref());
        let inherited = landmark.and_then(|landmark| landmark.inherited);
        let segment = landmark.map(|landmark| landmark.segment);
        let (launch, mut events) = library.trace().events(stream, segment)?;
        let mut held = landmark.iter().flat_map(|landmark| &landmark.snapshot).cloned();
        let mut read = || held.next().map_or_else(|| events.read(), |event| Ok(Some(event)));
        let mut next = read()?;
        let restored = matches!(next, Some(Event::Snapshot { .. } | Event::Excerpt { .. }));
        let withheld =
            if let Some(Event::Excerpt { withheld, .. }) = &next { Some(withheld.clone()) } else { None };
        let (guest, current) =
            if let Some(Event::Snapshot { files, state } | Event::Excerpt { files, state, .. }) = &next {
                let (mut guest, current) = Guest::from_snapshot(state, contents(library, files)?)?;
                next = read()?;
                while let Some(Event::Pages(address, pages)) = &next {
                    guest.restore_pages(*address, pages)?;
                    next = read()?;
                }
                (guest, current)
            } else {
                let interpreter = launch.interpreter.map(|id| library.file(id)).transpose()?;
                (
                    Guest::launch(launch, &library.file(launch.executable)?, interpreter.as_ref())?,
                    ThreadId::MAIN,
                )
            };
        let Moment { turn, time, .. } = landmark.map(|landmark| landmark.moment).unwrap_or_default();
        let mut replay = Replay {
            program: path_of(library.trace().file_info(launch.executable)?).to_string_lossy().into(),
            library,
            stream,
            guest,
            space: AddressSpace::default(),
            world: landmark.map(|landmark| landmark.world.clone()).unwrap_or_default(),
            current,
            notices: Vec::new(),
            excerpted: withheld.is_some(),
            withheld,
            follows_world: true,
            steered_from: u64::MAX,
            segment: segment.filter(|_| inherited.is_none()),
            restored,
            landmarks: Vec::new(),
            events: Course::new(events, inherited.unwrap_or(0)),
            next,
            turn,
            time,
        };
        // The model of `Landmark::unseen` has not counted the inputs before it.
        let has_counted_inputs = landmark.is_none_or(|landmark| landmark.world.has_followed_inputs());
        let has_threads =
            library.trace().stream(stream)?.ending.as_ref().is_none_or(|ending| ending.threads > 1);
        replay.world.detach_call_log();
        if has_counted_inputs && has_threads {
            replay.world.attach_call_log(&library.get_call_log(stream));
        }
        replay.steer_from(library.steered_from.unwrap_or(u64::MAX));
        Ok(replay)
    }

    /// Where the child of the present fork can start, and the bytes that takes.
    pub(super) fn landmark_for_child(&mut self) -> (Landmark, usize) {
        let mut snapshot = Vec::new();
        self.guest.snapshot(&mut snapshot);
        let size = snapshot
            .iter()
            .map(|event| if let Event::Pages(_, pages) = event { pages.len() } else { 0 })
            .sum();
        (
            Landmark {
                segment: Segment::AFTER_FORK,
                moment: self.now(),
                world: self.world.clone(),
                snapshot,
                // The fork itself is no event of the child's.
                inherited: Some(self.done() - 1),
            },
            size,
        )
    }

    fn progress(&self) -> Progress<'l> {
        Progress {
            space: self.space.clone(),
            world: self.world.clone(),
            current: self.current,
            events: self.events.clone(),
            next: self.next.clone(),
        }
    }

    fn resume(&mut self, progress: Progress<'l>, moment: Moment) {
        Progress {
            space: self.space,
            world: self.world,
            current: self.current,
            events: self.events,
            next: self.next,
        } = progress;
        (self.turn, self.time) = (moment.turn, moment.time);
        self.notices.clear();
    }

    pub fn bookmark(&mut self) -> Bookmark<'l> {
        Bookmark { checkpoint: self.guest.checkpoint(), progress: self.progress(), moment: self.now() }
    }

    pub fn rewind(&mut self, to: &Bookmark<'l>) {
        self.guest.rollback(&to.checkpoint);
        self.resume(to.progress.clone(), to.moment);
    }

    /// Notes all that an excursion may change. Excursions nest, and must make no bookmark.
    pub fn depart(&mut self) -> Excursion<'l> {
        Excursion {
            nest: self.guest.nest(),
            probes: self.guest.machine.probes(),
            progress: self.progress(),
            moment: self.now(),
            steered_from: self.steered_from,
        }
    }

    pub fn come_back(&mut self, Excursion { nest, probes, progress, moment, steered_from }: Excursion<'l>) {
        self.guest.unnest(nest);
        for pc in self.guest.machine.probes().into_keys() {
            self.guest.machine.set_probe(pc, probes.get(&pc).copied());
        }
        self.resume(progress, moment);
        self.steered_from = steered_from;
    }

    /// Lets `go` replay on, and then undoes that.
    pub fn aside<T>(&mut self, go: impl FnOnce(&mut Self) -> T) -> T {
        let excursion = self.depart();
        let result = go(self);
        self.come_back(excursion);
        result
    }
}

/// Looks up the files that a snapshot maps.
pub(super) fn contents(
    library: &Library,
    files: &[FileId],
) -> Result<impl Fn(FileId) -> Option<Bytes>, Error> {
    let files = files.iter().map(|id| library.file(*id)).collect::<Result<Vec<_>, _>>()?;
    Ok(move |id| files.iter().find(|file| file.id == id).map(|file| file.contents.clone()))
}
