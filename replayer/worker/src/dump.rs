//! Lists a stream's lock and access events, one to a line.

use std::collections::BTreeMap;
use std::ops::Range;

use racewit_detector::{AccessKind, Block, HeldLocks, Link, Owner, Sync};
use racewit_findings::blamed;
use racewit_format::{Addr, StreamId, ThreadId};
use racewit_guest::Notice;
use racewit_replay::Error;
use racewit_replay::observe::{Author, Listener, Observer, Watch};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::Library;
use racewit_witness::describe;
use rustc_hash::FxHashMap;

use crate::protocol::Message;

const MOST_GLOBALS: usize = 1 << 16;
/// A message costs a wake-up of the parent.
const LINES_PER_MESSAGE: usize = 256;

/// One lock or access event.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Line {
    pub thread: u32,
    /// `read`, `write`, `lock`, `unlock`, `post`, `start`, and so on.
    pub event: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The variable, lock or thread.
    pub object: String,
    pub locks: Vec<String>,
    /// The file and line, or else the function.
    pub place: String,
}

enum Heard {
    Access(AccessKind, Range<Addr>),
    Sync(Sync),
}

struct EventList(Vec<Heard>);

impl Listener for EventList {
    const WATCH: Watch = Watch::Always;

    fn access(&mut self, kind: AccessKind, start: Addr, length: u64) {
        self.0.push(Heard::Access(kind, start..start + length));
    }

    fn sync(&mut self, event: Sync) {
        self.0.push(Heard::Sync(event));
    }
}

#[derive(Default)]
struct Names {
    /// Each block, and where it was allocated.
    blocks: BTreeMap<Addr, (Block, String)>,
    globals: FxHashMap<(Addr, u64), String>,
    places: FxHashMap<Addr, String>,
    held: FxHashMap<ThreadId, HeldLocks>,
}

impl Names {
    fn place(&mut self, replay: &Replay<'_>, pc: Option<Addr>) -> String {
        let Some(pc) = pc else { return String::new() };
        let name = || {
            let frames = replay.space.frames(pc);
            let frame = blamed(&frames).cloned().unwrap_or_default();
            frame
                .file
                .zip(frame.line)
                .map(|(file, line)| format!("{file}:{line}"))
                .or(frame.function)
                .unwrap_or_else(|| pc.to_string())
        };
        self.places.entry(pc).or_insert_with(name).clone()
    }

    fn object(&mut self, replay: &Replay<'_>, address: Addr, size: u64) -> String {
        match self
            .blocks
            .range(..=address)
            .next_back()
            .map(|(_, entry)| entry)
            .filter(|(block, _)| block.range.contains(&address))
        {
            Some((Block { owner: Owner::Stack(thread), .. }, _)) => format!("{address} (stack of {thread})"),
            Some((block, place)) => {
                format!("{address} (byte {} of the block from {place})", address - block.range.start)
            }
            None => {
                if self.globals.len() == MOST_GLOBALS {
                    self.globals.clear();
                }
                let name = || {
                    replay
                        .space
                        .global(address, size)
                        .map_or_else(|| address.to_string(), |global| global.name)
                };
                self.globals.entry((address, size)).or_insert_with(name).clone()
            }
        }
    }

    fn line(&mut self, replay: &Replay<'_>, observer: &Observer<EventList>, heard: Heard) -> Option<Line> {
        let thread = replay.current;
        let (mut pc, mut size) = (observer.caller(), None);
        let held = self.held.entry(thread).or_default().clone();
        let mut object = |address| self.object(replay, address, 0);
        let (event, object) = match heard {
            Heard::Access(kind, range) => {
                let site = observer.sites.get(kind.site);
                if site.author != Author::User && (site.author != Author::Called || site.is_atomic()) {
                    return None;
                }
                (pc, size) = (site.caller.or(Some(site.pc)), Some(range.end - range.start));
                let event = if kind.atomic {
                    "atomic"
                } else if kind.writes {
                    "write"
                } else {
                    "read"
                };
                (event, self.object(replay, range.start, range.end - range.start))
            }
            Heard::Sync(Sync::Lock { lock, asked }) => {
                let name = object(lock.address);
                self.held.entry(thread).or_default().add(lock, asked);
                (if lock.shared { "read-lock" } else { "lock" }, name)
            }
            Heard::Sync(Sync::Marked { kind, bytes, .. }) => {
                (pc, size) = (observer.sites.get(kind.site).caller, Some(bytes.end - bytes.start));
                ("atomic", self.object(replay, bytes.start, bytes.end - bytes.start))
            }
            Heard::Sync(Sync::Unlock(address)) => {
                let name = object(address);
                self.held.entry(thread).or_default().remove(address);
                ("unlock", name)
            }
            Heard::Sync(Sync::Release(Link::Condition(address))) => ("signal", object(address)),
            Heard::Sync(Sync::Acquire(Link::Condition(address))) => ("wake", object(address)),
            Heard::Sync(Sync::Release(Link::Semaphore(address))) => ("post", object(address)),
            Heard::Sync(Sync::Acquire(Link::Semaphore(address))) => ("take", object(address)),
            Heard::Sync(Sync::Release(Link::Barrier(address, _))) => ("barrier", object(address)),
            Heard::Sync(Sync::Free(address, _)) => ("free", object(address)),
            Heard::Sync(Sync::Spawn(child)) => ("start", child.to_string()),
            Heard::Sync(Sync::Join(other)) => ("join", other.to_string()),
            Heard::Sync(Sync::Exit(other)) => ("exit", other.to_string()),
            Heard::Sync(Sync::Allocate(block)) => {
                let place = self.place(replay, pc);
                self.blocks.extract_if(block.range.clone(), |_, _| true).count();
                self.blocks.insert(block.range.start, (block.clone(), place));
                size = (block.owner == Owner::User).then_some(block.range.end - block.range.start);
                size.map(|_| ("allocate", block.range.start.to_string()))?
            }
            Heard::Sync(_) => return None,
        };
        let locks = held
            .iter()
            .map(|lock| describe::lock_name(lock, Some(self.object(replay, lock.address, 0))))
            .collect();
        Some(Line {
            thread: thread.0,
            event: event.into(),
            size,
            object,
            locks,
            place: self.place(replay, pc),
        })
    }
}

pub fn dump(library: &Library, stream: StreamId) -> Result<(), Error> {
    let mut replay = Replay::new(library, stream)?;
    let mut observer = Observer::new(&mut replay, EventList(Vec::new()));
    let mut names = Names::default();
    Message::Process(replay.program.clone()).send();
    let mut lines = Vec::new();
    loop {
        let step = replay.step();
        let is_last = matches!(step, Ok(Step::Ended) | Err(_));
        if is_last || lines.len() >= LINES_PER_MESSAGE {
            Message::Lines(std::mem::take(&mut lines)).send();
        }
        if is_last {
            return step.map(drop);
        }
        observer.follow(&mut replay, &step?);
        if replay.notices.iter().any(|notice| matches!(notice, Notice::MappedCode { .. })) {
            names.globals.clear();
            names.places.clear();
        }
        let heard = std::mem::take(&mut observer.listener.0).into_iter();
        let new = heard.filter_map(|heard| names.line(&replay, &observer, heard));
        lines.extend(new.filter(|_| !replay.in_ancestor()));
    }
}
