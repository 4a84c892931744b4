//! The events that lead to a stream's end: its ancestors' up to each fork, and then its own.

use std::rc::Rc;

use crate::{Error, Event, Launch, Start, Stream, StreamId, Trace};

/// A place in a stream at which a snapshot begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Segment(usize);

impl Segment {
    /// The first of a stream's own events, for a reader that has the state at its fork.
    pub const AFTER_FORK: Segment = Segment(0);
}

/// A cursor over events. Cloning it is cheap, so a search can look ahead.
#[derive(Clone)]
pub struct Events<'t> {
    trace: &'t Trace,
    /// The stream being read is last, and the one asked for is first.
    lineage: Vec<&'t Stream>,
    next_chunk: usize,
    plain: Rc<Vec<u8>>,
    offset: usize,
    consumed: u64,
}

impl Trace {
    /// The launch that the stream descends from by forks, and the events from there, or from the
    /// oldest snapshot that is left, or from the stream's own `segment`.
    pub fn events(&self, id: StreamId, segment: Option<Segment>) -> Result<(&Launch, Events<'_>), Error> {
        let mut lineage = Vec::new();
        let mut next = id;
        while lineage.len() < self.streams().len() {
            let stream = self.stream(next)?;
            lineage.push(stream);
            match &stream.start {
                Start::Fork { parent } => next = *parent,
                Start::Exec(launch) => {
                    let trimmed = lineage.iter().position(|stream| stream.first > 0);
                    lineage.truncate(segment.map(|_| 0).or(trimmed).map_or(usize::MAX, |oldest| oldest + 1));
                    let (plain, next_chunk) = (Rc::default(), segment.map_or(0, |segment| segment.0));
                    return Ok((
                        launch,
                        Events { trace: self, lineage, next_chunk, plain, offset: 0, consumed: 0 },
                    ));
                }
            }
        }
        Err(Error::Damaged("a process has no ancestor".into()))
    }
}

impl Events<'_> {
    /// Whether the cursor is still in an ancestor of the stream.
    pub fn in_ancestor(&self) -> bool {
        self.lineage.len() > 1
    }

    /// The segment that the snapshot just returned has opened, if that is the stream's own.
    pub fn segment(&self) -> Option<Segment> {
        let ([stream], Some(index)) = (&self.lineage[..], self.next_chunk.checked_sub(1)) else {
            return None;
        };
        stream.chunks.get(index)?.opens_segment().then_some(Segment(index))
    }

    /// How many events have been returned.
    pub fn consumed(&self) -> u64 {
        self.consumed
    }

    /// How much of the stream asked for lies behind the cursor, from 0 to 1.
    pub fn fraction(&self) -> f64 {
        let [stream] = self.lineage[..] else { return 0.0 };
        let unpacked: u64 = stream.chunks[..self.next_chunk].iter().map(|chunk| chunk.plain_size()).sum();
        (unpacked + self.offset as u64).saturating_sub(self.plain.len() as u64) as f64
            / stream.size().max(1) as f64
    }

    pub fn read(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let Some(stream) = self.lineage.last() else { return Ok(None) };
            if self.offset == self.plain.len() {
                let Some(chunk) = stream.chunks.get(self.next_chunk) else {
                    return match self.in_ancestor() {
                        true => Err(Error::Damaged("a parent process stops before its fork".into())),
                        false => Ok(None),
                    };
                };
                let mut plain = Vec::new();
                chunk.read_into(self.trace.handle(), &mut plain)?;
                (self.plain, self.offset) = (Rc::new(plain), 0);
                self.next_chunk += 1;
                continue;
            }
            let (event, rest) = postcard::take_from_bytes(&self.plain[self.offset..])
                .map_err(|_| stream.chunks[self.next_chunk - 1].damaged())?;
            self.offset = self.plain.len() - rest.len();
            match (&event, &self.lineage[..]) {
                (Event::Fork { child }, [.., next, _]) if next.id == *child => {
                    self.lineage.pop();
                    (self.next_chunk, self.offset) = (0, self.plain.len());
                }
                _ => {
                    self.consumed += 1;
                    return Ok(Some(event));
                }
            }
        }
    }
}
