//! Indexes a trace, and reads it as far as it is sound.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use crate::chunk::{self, Chunk, FILE_HEADER_SIZE, Kind, MAGIC};
use crate::{Ending, Error, FileId, FileInfo, Outcome, Start, StreamId, VERSION};

/// One process image.
pub struct Stream {
    pub id: StreamId,
    pub start: Start,
    /// Absent if the stream is cut short.
    pub ending: Option<Ending>,
    /// Event chunks, without a hole.
    pub(crate) chunks: Vec<Chunk>,
    /// The number of the first of them. Those before it have been dropped.
    pub(crate) first: u32,
    /// Where its start lies in the file.
    pub(crate) offset: u64,
}

impl Stream {
    /// Whether a size cap has dropped all that it could be replayed from.
    pub fn is_dropped(&self) -> bool {
        self.first > 0 && self.chunks.is_empty()
    }

    /// Whether it still has its first events.
    pub fn is_whole(&self) -> bool {
        self.first == 0
    }

    /// The size of the stream's own events, once decompressed.
    pub fn size(&self) -> u64 {
        self.chunks.iter().map(Chunk::plain_size).sum()
    }
}

pub struct Trace {
    file: File,
    /// In the order in which they began.
    streams: Vec<Stream>,
    by_id: HashMap<StreamId, usize>,
    files: BTreeMap<FileId, FileInfo>,
    pieces: BTreeMap<(FileId, u32), Chunk>,
    claim: Option<Chunk>,
    damage: Option<u64>,
    dropped: u64,
}

impl Trace {
    pub fn open(file: File) -> Result<Trace, Error> {
        let mut header = [0; FILE_HEADER_SIZE as usize];
        match file.read_exact_at(&mut header, 0) {
            Ok(()) if header.starts_with(&MAGIC) => {}
            Err(error) if error.kind() == ErrorKind::NotSeekable => return Err(Error::Pipe),
            _ => return Err(Error::NotATrace),
        }
        let [.., a, b, c, d] = header;
        match u32::from_le_bytes([a, b, c, d]) {
            VERSION => {}
            other => return Err(Error::Version(other)),
        }
        let mut chunks = Vec::new();
        let (_, damage) = chunk::scan(&file, FILE_HEADER_SIZE, |chunk| chunks.push(chunk))?;
        let mut trace = Trace {
            file,
            streams: Vec::new(),
            by_id: HashMap::new(),
            files: BTreeMap::new(),
            pieces: BTreeMap::new(),
            claim: None,
            damage,
            dropped: 0,
        };
        for note in chunks.iter().filter(|chunk| chunk.header.kind() == Some(Kind::Dropped)) {
            match note.decode(&trace.file) {
                Ok(bytes) => trace.dropped = trace.dropped.saturating_add(bytes),
                Err(_) => trace.damage = trace.damage.or(Some(note.offset)),
            }
        }
        for chunk in chunks {
            if trace.index(chunk).is_err() {
                trace.damage.get_or_insert(chunk.offset);
            }
        }
        if trace.streams.is_empty() {
            return Err(Error::Damaged("no process is left in it".into()));
        }
        Ok(trace)
    }

    fn index(&mut self, chunk: Chunk) -> Result<(), Error> {
        let (owner, sequence) = (chunk.header.owner.get(), chunk.header.sequence.get());
        let id = StreamId(owner);
        match chunk.header.kind() {
            Some(Kind::FilePiece) => {
                self.pieces.insert((FileId(owner), sequence), chunk);
            }
            Some(Kind::FileInfo) => {
                self.files.insert(FileId(owner), chunk.decode(&self.file)?);
            }
            Some(Kind::Start) if self.by_id.contains_key(&id) => return Err(chunk.damaged()),
            Some(Kind::Start) => {
                let start = chunk.decode(&self.file)?;
                self.by_id.insert(id, self.streams.len());
                self.streams.push(Stream {
                    id,
                    start,
                    ending: None,
                    chunks: Vec::new(),
                    first: 0,
                    offset: chunk.offset,
                });
            }
            Some(kind @ (Kind::Events | Kind::Segment | Kind::Ending)) => {
                let stream = self.by_id.get(&id).map(|&index| &mut self.streams[index]);
                let stream =
                    stream.filter(|stream| stream.ending.is_none()).ok_or_else(|| chunk.damaged())?;
                // What is left of a stream whose beginning was dropped is of use from a snapshot on.
                if stream.chunks.is_empty() && sequence > 0 && (self.dropped > 0 || kind == Kind::Segment) {
                    stream.first = sequence;
                    if kind == Kind::Events {
                        return Ok(());
                    }
                    if self.dropped == 0 {
                        self.damage.get_or_insert(chunk.offset);
                    }
                }
                match kind {
                    _ if stream.first as usize + stream.chunks.len() != sequence as usize => {
                        return Err(chunk.damaged());
                    }
                    Kind::Ending => stream.ending = Some(chunk.decode(&self.file)?),
                    _ => stream.chunks.push(chunk),
                }
            }
            Some(Kind::Claim) => self.claim = Some(chunk),
            Some(Kind::Dropped) | None => {}
        }
        Ok(())
    }

    pub(crate) fn handle(&self) -> &File {
        &self.file
    }

    /// How many bytes of the oldest events a size cap has dropped.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Never empty. The first is the program that `record` started.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    pub fn stream(&self, id: StreamId) -> Result<&Stream, Error> {
        let index = self.by_id.get(&id).ok_or_else(|| Error::Damaged("a process is missing".into()))?;
        Ok(&self.streams[*index])
    }

    /// How the first process ended, after any number of execs.
    pub fn outcome(&self) -> Option<&Outcome> {
        let mut stream = &self.streams[0];
        for _ in &self.streams {
            match &stream.ending.as_ref()?.outcome {
                Outcome::Exec(next) => stream = self.stream(*next).ok()?,
                outcome => return Some(outcome),
            }
        }
        None
    }

    pub fn files(&self) -> impl Iterator<Item = (FileId, &FileInfo)> {
        self.files.iter().map(|(id, info)| (*id, info))
    }

    pub fn file_info(&self, id: FileId) -> Result<&FileInfo, Error> {
        self.files.get(&id).ok_or_else(missing_file)
    }

    pub(crate) fn pieces(&self, id: FileId) -> Result<Vec<Chunk>, Error> {
        let pieces: Vec<Chunk> =
            self.pieces.range((id, 0)..=(id, u32::MAX)).map(|(_, chunk)| *chunk).collect();
        let whole = pieces.iter().map(Chunk::plain_size).sum::<u64>() == self.file_info(id)?.length;
        if whole { Ok(pieces) } else { Err(missing_file()) }
    }

    pub fn contents(&self, id: FileId) -> Result<Bytes, Error> {
        let mut contents = Vec::new();
        for piece in self.pieces(id)? {
            piece.read_into(&self.file, &mut contents)?;
        }
        Ok(contents.into())
    }

    /// The bytes that a stored file takes in the trace.
    pub fn stored_size(&self, id: FileId) -> Result<u64, Error> {
        Ok(self.pieces(id)?.iter().map(|piece| piece.end() - piece.offset).sum())
    }

    pub fn has_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// What a witness claims to show, or `None` for a trace.
    pub fn claim(&self) -> Result<Option<Vec<u8>>, Error> {
        let mut claim = Vec::new();
        self.claim.map(|chunk| chunk.read_into(&self.file, &mut claim).map(|()| claim)).transpose()
    }

    /// Checks every checksum, and says in what ways the trace falls short of the whole run.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        let chunks = self.streams.iter().flat_map(|stream| &stream.chunks).chain(self.pieces.values());
        let corrupt = chunks.filter(|chunk| chunk.stored(&self.file).is_err()).map(|chunk| chunk.offset);
        if let Some(offset) = corrupt.chain(self.damage).min() {
            gaps.push(format!("the trace is damaged or cut short at byte {offset}"));
        }
        let is_orphan = |stream: &Stream| match &stream.start {
            Start::Fork { parent } => !self.by_id.contains_key(parent),
            Start::Exec(_) => false,
        };
        if self.streams.iter().any(is_orphan) {
            gaps.push("the trace has lost the parent of a process".into());
        }
        let mut unfinished = 0;
        for stream in &self.streams {
            let Some(ending) = &stream.ending else {
                unfinished += 1;
                continue;
            };
            unfinished += ending
                .children
                .iter()
                .filter(|child| self.dropped == 0 && !self.by_id.contains_key(child))
                .count();
            if let Outcome::Failed(reason) = &ending.outcome {
                gaps.push(format!("recording stopped early: {reason}"));
            }
        }
        let mut endings = self.streams.iter().filter_map(|stream| stream.ending.as_ref());
        if endings.any(|ending| ending.outcome == Outcome::TimedOut) {
            gaps.push("the rest of the run, because --timeout ended it".into());
        }
        match unfinished {
            0 => {}
            1 => gaps.push("the trace is cut short: one process was killed or is still running".into()),
            _ => gaps.push(format!(
                "the trace is cut short: {unfinished} processes were killed or are still running"
            )),
        }
        gaps
    }
}

fn missing_file() -> Error {
    Error::Damaged("a stored file is missing".into())
}
