//! Drops a trace's oldest segments, in place.
//!
//! Chunks only move towards the start of the file, in order, so a recorder that is killed halfway
//! leaves each chunk that is kept in one place or the other.

use std::collections::{HashMap, HashSet};

use std::os::unix::fs::FileExt;

use crate::chunk::{self, Chunk, FILE_HEADER_SIZE, Kind};
use crate::{Error, Outcome, Start, StreamId, Trace};

/// Shrinks the file to about `size` bytes, as far as its snapshots allow, and returns how many bytes
/// of events it dropped. Nothing else may write the file meanwhile, it must not be in append mode,
/// and `trace` is of no use afterwards.
pub fn trim(trace: &Trace, size: u64) -> Result<u64, Error> {
    let file = trace.handle();
    let mut chunks = Vec::new();
    chunk::scan(file, FILE_HEADER_SIZE, |chunk| chunks.push(chunk))?;
    let length = |chunk: &Chunk| chunk.end() - chunk.offset;
    let holds_events = |chunk: &&Chunk| matches!(chunk.header.kind(), Some(Kind::Events | Kind::Segment));
    let mut excess = chunks.iter().map(length).sum::<u64>().saturating_sub(size);
    let mut oldest_kept = chunks.iter().filter(holds_events);
    let horizon =
        oldest_kept.find(|chunk| excess.checked_sub(length(chunk)).map(|rest| excess = rest).is_none());
    let plan = Plan::new(trace, horizon.map_or(u64::MAX, |chunk| chunk.offset));

    let (mut end, mut dropped) = (FILE_HEADER_SIZE, 0);
    for chunk in &chunks {
        if plan.keeps(chunk) {
            if chunk.offset != end {
                let mut bytes = vec![0; length(chunk) as usize];
                file.read_exact_at(&mut bytes, chunk.offset)?;
                file.write_all_at(&bytes, end)?;
            }
            end += length(chunk);
        } else if holds_events(&chunk) {
            dropped += length(chunk);
        }
    }
    file.set_len(end)?;
    Ok(dropped)
}

struct Plan {
    /// The offset from which each stream's events are kept.
    events_from: HashMap<StreamId, u64>,
    /// The streams whose start and ending are kept.
    named: HashSet<StreamId>,
}

impl Plan {
    fn new(trace: &Trace, horizon: u64) -> Plan {
        let mut plan = Plan { events_from: HashMap::new(), named: HashSet::new() };
        let parent_of = |id| match trace.stream(id).ok()?.start {
            Start::Fork { parent } => Some(parent),
            Start::Exec(_) => None,
        };
        // A parent's start comes before its child's.
        for stream in trace.streams() {
            let segments =
                stream.chunks.iter().filter(|chunk| chunk.opens_segment()).map(|chunk| chunk.offset);
            let parent_from =
                parent_of(stream.id).map_or(Some(0), |parent| plan.events_from.get(&parent).copied());
            let whole = stream.first == 0 && parent_from.is_some_and(|from| from <= stream.offset);
            let from =
                match segments.clone().find(|offset| *offset >= horizon).or(segments.clone().next_back()) {
                    _ if whole && stream.offset >= horizon => 0,
                    _ if stream.ending.is_some()
                        && stream.chunks.last().is_none_or(|last| last.offset < horizon)
                        && !has_living_fork(trace, stream.id) =>
                    {
                        continue;
                    }
                    Some(segment) => segment,
                    None if whole => 0,
                    None => u64::MAX,
                };
            plan.events_from.insert(stream.id, from);
            let lineage = std::iter::successors(Some(stream.id), |id| parent_of(*id));
            plan.named.extend(lineage.take(trace.streams().len()));
        }
        // The first process's chain of execs says how the program ended.
        let next = |id: &StreamId| match trace.stream(*id).ok()?.ending.as_ref()?.outcome {
            Outcome::Exec(next) => Some(next),
            _ => None,
        };
        plan.named
            .extend(std::iter::successors(Some(trace.streams()[0].id), next).take(trace.streams().len()));
        plan
    }

    fn keeps(&self, chunk: &Chunk) -> bool {
        let stream = StreamId(chunk.header.owner.get());
        match chunk.header.kind() {
            Some(Kind::Events | Kind::Segment) => {
                self.events_from.get(&stream).is_some_and(|from| chunk.offset >= *from)
            }
            Some(Kind::Start | Kind::Ending) => self.named.contains(&stream),
            _ => true,
        }
    }
}

/// Whether a running process, with no snapshot yet, needs this stream to get to its fork. A program
/// that daemonises leaves one.
fn has_living_fork(trace: &Trace, id: StreamId) -> bool {
    let mut parents = vec![id];
    while let Some(parent) = parents.pop().and_then(|id| trace.stream(id).ok()) {
        let children = parent
            .ending
            .iter()
            .flat_map(|ending| &ending.children)
            .filter_map(|child| trace.stream(*child).ok());
        for child in children.filter(|child| child.start == Start::Fork { parent: parent.id }) {
            if child.ending.is_none() && !child.chunks.iter().any(Chunk::opens_segment) {
                return true;
            }
            parents.push(child.id);
        }
    }
    false
}
