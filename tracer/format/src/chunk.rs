//! The framing of a file: its header, and the chunks after it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;

pub const MAGIC: [u8; 8] = *b"racewit\0";
pub const FILE_HEADER_SIZE: u64 = 12;
/// Opens every chunk, so that a reader finds its way back after a torn write.
pub const MARKER: [u8; 4] = *b"\xffRWC";
pub const HEADER_SIZE: usize = size_of::<Header>();
const _: () = assert!(HEADER_SIZE == 36);
/// A payload is at most this many times its stored size, so a small file cannot ask for much
/// memory. The writer pads the few payloads that compress better.
pub const MOST_EXPANSION: usize = 256;
/// A decoder's window is at most 8 MB, which is what RFC 8878 asks every decoder to support.
const WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    FilePiece = 1,
    FileInfo = 2,
    Start = 3,
    Events = 4,
    Ending = 5,
    Claim = 6,
    /// Events that open with a snapshot.
    Segment = 7,
    /// Says that a size cap has dropped this many bytes of events.
    Dropped = 8,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    marker: [u8; 4],
    kind: U32,
    /// The file or stream that the chunk belongs to.
    pub owner: U64,
    /// The chunk's place among its owner's.
    pub sequence: U32,
    stored_size: U32,
    plain_size: U32,
    pub payload_checksum: U32,
    header_checksum: U32,
}

impl Header {
    pub fn new(
        kind: Kind,
        owner: u64,
        sequence: u32,
        plain_size: usize,
        stored: &[u8],
    ) -> io::Result<Header> {
        let size = |size: usize| u32::try_from(size).map(U32::new).map_err(io::Error::other);
        let mut header = Header {
            marker: MARKER,
            kind: U32::new(kind as u32),
            owner: U64::new(owner),
            sequence: U32::new(sequence),
            stored_size: size(stored.len())?,
            plain_size: size(plain_size)?,
            payload_checksum: U32::new(crc32fast::hash(stored)),
            header_checksum: U32::ZERO,
        };
        header.header_checksum = U32::new(header.checksum());
        Ok(header)
    }

    fn checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..HEADER_SIZE - 4])
    }

    pub fn parse(bytes: &[u8]) -> Option<Header> {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let modest = header.plain_size.get() as usize <= header.stored_size.get() as usize * MOST_EXPANSION;
        (header.marker == MARKER && modest && header.header_checksum.get() == header.checksum())
            .then_some(header)
    }

    /// `None` for a kind that a later release added.
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        [FilePiece, FileInfo, Start, Events, Ending, Claim, Segment, Dropped]
            .into_iter()
            .find(|&kind| kind as u32 == self.kind.get())
    }
}

/// A chunk whose header is sound and which lies within the file.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub header: Header,
    pub offset: u64,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.offset + HEADER_SIZE as u64 + u64::from(self.header.stored_size.get())
    }

    pub fn opens_segment(&self) -> bool {
        self.header.kind() == Some(Kind::Segment)
    }

    pub fn plain_size(&self) -> u64 {
        self.header.plain_size.get().into()
    }

    /// The compressed payload, checked.
    pub fn stored(&self, file: &File) -> Result<Vec<u8>, Error> {
        let mut stored = vec![0; self.header.stored_size.get() as usize];
        file.read_exact_at(&mut stored, self.offset + HEADER_SIZE as u64)?;
        if crc32fast::hash(&stored) != self.header.payload_checksum.get() {
            return Err(self.damaged());
        }
        Ok(stored)
    }

    /// Appends the payload to `plain`, which grows only as real bytes arrive.
    pub fn read_into(&self, file: &File, plain: &mut Vec<u8>) -> Result<(), Error> {
        let stored = self.stored(file)?;
        plain.reserve(self.plain_size().min(1 << 24) as usize);
        let mut decoder = zstd::Decoder::with_buffer(&stored[..])?.single_frame();
        decoder.window_log_max(WINDOW_LOG)?;
        match decoder.take(self.plain_size()).read_to_end(plain) {
            Ok(size) if size as u64 == self.plain_size() => Ok(()),
            _ => Err(self.damaged()),
        }
    }

    pub fn decode<T: serde::de::DeserializeOwned>(&self, file: &File) -> Result<T, Error> {
        let mut plain = Vec::new();
        self.read_into(file, &mut plain)?;
        postcard::from_bytes(&plain).map_err(|_| self.damaged())
    }

    pub fn damaged(&self) -> Error {
        Error::Damaged(format!("the chunk at byte {} is corrupt", self.offset))
    }
}

/// Visits the chunks from `offset` on, skipping damage. No two of them overlap. Returns the end of
/// the last one, and the offset of the first damage.
pub fn scan(file: &File, mut offset: u64, mut visit: impl FnMut(Chunk)) -> io::Result<(u64, Option<u64>)> {
    let size = file.metadata()?.len();
    let chunk_at = |offset| {
        let mut bytes = [0; HEADER_SIZE];
        let header = file.read_exact_at(&mut bytes, offset).ok().and_then(|()| Header::parse(&bytes));
        header.map(|header| Chunk { header, offset }).filter(|chunk| chunk.end() <= size)
    };
    let (mut end, mut damage) = (offset, None);
    // No byte is checked twice, or nested headers would take quadratic time.
    let mut checked = offset;
    let mut current = chunk_at(offset);
    while offset < size {
        if let Some(chunk) = current {
            current = chunk_at(chunk.end());
            // A torn chunk claims bytes of the next one, so that no header follows it.
            let suspect = current.is_none() && chunk.end() < size && offset >= checked;
            if !suspect || chunk.stored(file).is_ok() {
                visit(chunk);
                (offset, end) = (chunk.end(), chunk.end());
                continue;
            }
            checked = chunk.end();
        }
        damage.get_or_insert(offset);
        offset = next_header(file, offset + 1, size)?;
        current = chunk_at(offset);
    }
    Ok((end, damage))
}

fn next_header(file: &File, mut offset: u64, size: u64) -> io::Result<u64> {
    let mut block = vec![0; 1 << 12];
    while offset + HEADER_SIZE as u64 <= size {
        let length = block.len().min((size - offset) as usize);
        file.read_exact_at(&mut block[..length], offset)?;
        if let Some(at) =
            block[..length].windows(HEADER_SIZE).position(|bytes| Header::parse(bytes).is_some())
        {
            return Ok(offset + at as u64);
        }
        offset += (length - HEADER_SIZE + 1) as u64;
    }
    Ok(size)
}
