//! Appends chunks to a trace.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};

use serde::Serialize;
use zerocopy::IntoBytes;

use crate::chunk::{self, FILE_HEADER_SIZE, Header, Kind, MAGIC, MOST_EXPANSION};
use crate::{Ending, Error, Event, FileId, FileInfo, Start, StreamId, Trace, VERSION};

/// Stored files are cut into pieces, so that no chunk needs much memory.
const PIECE_SIZE: usize = 1 << 20;
/// zstd's fastest ordinary level keeps up with a program that reads at disk speed.
const LEVEL: i32 = 1;
/// A large library would take longer to store than its program to run. This level is twice as fast.
const LARGE_FILE: usize = 16 << 20;
const HASTY_LEVEL: i32 = -4;

/// Encoded events that are waiting to become a chunk.
#[derive(Default)]
pub struct EventBuffer {
    bytes: Vec<u8>,
    opens_segment: bool,
}

impl EventBuffer {
    /// Large enough to compress well, and small enough to stay in cache.
    const FULL: usize = 1 << 19;

    pub fn push(&mut self, event: &Event) {
        self.opens_segment |= self.is_empty() && matches!(event, Event::Snapshot { .. });
        self.bytes = postcard::to_extend(event, std::mem::take(&mut self.bytes))
            .expect("extending a vector cannot fail");
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// In bytes, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= Self::FULL
    }
}

pub struct Writer<W = File> {
    file: W,
    compressor: zstd::bulk::Compressor<'static>,
    /// The stream being written, and the number of its next chunk.
    stream: StreamId,
    sequence: u32,
    /// The files stored before byte `scanned`, by any process.
    stored: HashSet<FileId>,
    scanned: u64,
    written: u64,
    events_written: u64,
}

impl Writer {
    /// Whether this or another process has stored the file already.
    pub fn has_file(&mut self, id: FileId) -> io::Result<bool> {
        if !self.stored.contains(&id) {
            (self.scanned, _) = chunk::scan(&self.file, self.scanned, |chunk| {
                if chunk.header.kind() == Some(Kind::FileInfo) {
                    self.stored.insert(FileId(chunk.header.owner.get()));
                }
            })?;
        }
        Ok(self.stored.contains(&id))
    }
}

impl<W: Write> Writer<W> {
    /// Writes the header to an empty file.
    pub fn create(mut file: W) -> io::Result<Writer<W>> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Writer::append(file)
    }

    /// Joins a file that other processes may be appending to. It must be open for reading too.
    pub fn append(file: W) -> io::Result<Writer<W>> {
        let compressor = zstd::bulk::Compressor::new(LEVEL)?;
        let stored = HashSet::new();
        Ok(Writer {
            file,
            compressor,
            stream: StreamId(0),
            sequence: 0,
            stored,
            scanned: FILE_HEADER_SIZE,
            written: 0,
            events_written: 0,
        })
    }

    pub fn start(&mut self, stream: StreamId, start: &Start) -> io::Result<()> {
        (self.stream, self.sequence) = (stream, 0);
        self.value(Kind::Start, stream.0, 0, start)
    }

    pub fn events(&mut self, events: &EventBuffer) -> io::Result<()> {
        let (kind, before) = (if events.opens_segment { Kind::Segment } else { Kind::Events }, self.written);
        self.chunk(kind, self.stream.0, self.sequence, &events.bytes)?;
        self.events_written += self.written - before;
        self.sequence += 1;
        Ok(())
    }

    /// The bytes that this writer's events have taken in the file.
    pub fn events_written(&self) -> u64 {
        self.events_written
    }

    pub fn note_dropped(&mut self, bytes: u64) -> io::Result<()> {
        self.value(Kind::Dropped, 0, 0, &bytes)
    }

    pub fn end(&mut self, ending: &Ending) -> io::Result<()> {
        self.value(Kind::Ending, self.stream.0, self.sequence, ending)
    }

    /// Makes the file a witness of `claim`.
    pub fn claim(&mut self, claim: &[u8]) -> io::Result<()> {
        self.chunk(Kind::Claim, self.stream.0, 0, claim)
    }

    pub fn file(&mut self, id: FileId, info: &FileInfo, contents: &[u8]) -> io::Result<()> {
        self.file_in_pieces(id, info, contents, || ())
    }

    /// Calls `between` each time that it has done with a piece of `contents`.
    pub fn file_in_pieces(
        &mut self,
        id: FileId,
        info: &FileInfo,
        contents: &[u8],
        between: impl Fn(),
    ) -> io::Result<()> {
        self.compressor.set_compression_level(if contents.len() < LARGE_FILE {
            LEVEL
        } else {
            HASTY_LEVEL
        })?;
        for (sequence, piece) in (0..).zip(contents.chunks(PIECE_SIZE)) {
            self.chunk(Kind::FilePiece, id.0, sequence, piece)?;
            between();
        }
        self.compressor.set_compression_level(LEVEL)?;
        self.stored.insert(id);
        self.value(Kind::FileInfo, id.0, 0, info)
    }

    /// Copies a stored file from another trace, without compressing it again.
    pub fn copy_file(&mut self, from: &Trace, id: FileId) -> Result<(), Error> {
        if self.stored.insert(id) {
            for piece in from.pieces(id)? {
                self.framed(&piece.header, &piece.stored(from.handle())?)?;
            }
            self.value(Kind::FileInfo, id.0, 0, from.file_info(id)?)?;
        }
        Ok(())
    }

    fn value(&mut self, kind: Kind, owner: u64, sequence: u32, value: &impl Serialize) -> io::Result<()> {
        self.chunk(kind, owner, sequence, &postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    fn chunk(&mut self, kind: Kind, owner: u64, sequence: u32, plain: &[u8]) -> io::Result<()> {
        let mut stored = self.compressor.compress(plain)?;
        stored.resize(stored.len().max(plain.len().div_ceil(MOST_EXPANSION)), 0);
        self.framed(&Header::new(kind, owner, sequence, plain.len(), &stored)?, &stored)
    }

    fn framed(&mut self, header: &Header, stored: &[u8]) -> io::Result<()> {
        self.written += (chunk::HEADER_SIZE + stored.len()) as u64;
        self.file.write_all(&[header.as_bytes(), stored].concat())
    }
}
