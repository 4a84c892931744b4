//! Seeded damage to a trace: the reader never panics, never invents an event, and never returns
//! much more than the file holds. The framing here follows `docs/trace-format.md`, not the crate.

use std::fs::File;
use std::io::{Read, Seek, Write};

use fastrand::Rng;
use racewit_format::*;

const SEEDS: u64 = 2000;
const FILE_HEADER: usize = 12;
const CHUNK_HEADER: usize = 36;
const MOST_EXPANSION: usize = 256;
const STREAMS: [StreamId; 2] = [StreamId(1), StreamId(2)];

fn sample() -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    let mut writer = Writer::create(file.try_clone().unwrap()).unwrap();
    let launch = Launch {
        executable: FileId(7),
        interpreter: None,
        path: b"app".into(),
        arguments: vec![b"app".into()],
        environment: vec![b"A=1".into()],
        pid: 5,
        credentials: [0; 4],
        random: [3; 16],
        stack_size: 1 << 23,
        ignored_signals: 0,
        blocked_signals: 0,
        cpu_vendor: "vendor".into(),
    };
    let [parent, child] = STREAMS;
    let starts = [Start::Exec(launch.into()), Start::Fork { parent }];
    for (stream, start) in STREAMS.into_iter().zip(starts) {
        writer.start(stream, &start).unwrap();
        for count in 0..3 {
            let mut events = EventBuffer::default();
            let outputs = [vec![count as u8; 40].into()].into();
            events.push(&Event::Answer(Answer { count, outputs, ..Answer::default() }));
            events.push(&Event::Run { thread: ThreadId(1), after: Waits::Only(vec![(ThreadId(0), count)]) });
            if (stream, count) == (parent, 1) {
                events.push(&Event::Fork { child });
            }
            writer.events(&events).unwrap();
        }
        let children = if stream == parent { vec![child] } else { vec![] };
        writer.end(&Ending { outcome: Outcome::Exited(0), threads: 2, children }).unwrap();
        if stream == parent {
            let info =
                FileInfo { path: b"app".into(), start: 0, length: 20_000, modified: 0, companion: false };
            writer.file(FileId(7), &info, &[0; 20_000]).unwrap();
        }
    }
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    bytes
}

#[derive(Clone)]
struct Chunk {
    kind: u32,
    owner: u64,
    sequence: u32,
    plain: Vec<u8>,
}

impl Chunk {
    fn header(&self, stored_size: usize, plain_size: usize, checksum: u32) -> Vec<u8> {
        let mut header = [&b"\xffRWC"[..], &self.kind.to_le_bytes(), &self.owner.to_le_bytes()].concat();
        header.extend(
            [self.sequence, stored_size as u32, plain_size as u32, checksum].map(u32::to_le_bytes).concat(),
        );
        header.extend(crc32fast::hash(&header).to_le_bytes());
        header
    }

    fn frame(&self, plain_size: usize) -> Vec<u8> {
        let stored = zstd::bulk::compress(&self.plain, 1).unwrap();
        [self.header(stored.len(), plain_size, crc32fast::hash(&stored)), stored].concat()
    }
}

/// Each chunk, and its bytes in the file.
fn split(trace: &[u8]) -> Vec<(Chunk, &[u8])> {
    let mut rest = &trace[FILE_HEADER..];
    let mut chunks = Vec::new();
    while !rest.is_empty() {
        let word = |at: usize| u32::from_le_bytes(rest[at..at + 4].try_into().unwrap());
        let (kind, owner, sequence, length) = (word(4), word(8).into(), word(16), word(20) as usize);
        let framed = rest.split_off(..CHUNK_HEADER + length).unwrap();
        let mut plain = Vec::new();
        zstd::Decoder::new(&framed[CHUNK_HEADER..]).unwrap().single_frame().read_to_end(&mut plain).unwrap();
        chunks.push((Chunk { kind, owner, sequence, plain }, framed));
    }
    chunks
}

#[derive(Debug, PartialEq)]
struct Contents {
    events: [Vec<Event>; 2],
    file: Option<bytes::Bytes>,
    whole: bool,
}

/// Reads everything that can be read.
fn read(bytes: &[u8]) -> Option<Contents> {
    let mut file: File = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let trace = Trace::open(file).ok()?;
    let events_of = |id| {
        let Ok((_, mut events)) = trace.events(id, None) else { return Vec::new() };
        let next = || events.read().ok().flatten().inspect(|_| assert!(events.fraction() <= 1.0));
        std::iter::from_fn(next).collect()
    };
    let mut size: u64 = trace.streams().iter().map(Stream::size).sum();
    size +=
        trace.files().filter_map(|(id, _)| trace.contents(id).ok()).map(|all| all.len() as u64).sum::<u64>();
    size += trace.claim().ok().flatten().map_or(0, |claim| claim.len() as u64);
    assert!(size <= (bytes.len() * MOST_EXPANSION) as u64);
    trace.streams().iter().for_each(|stream| drop(events_of(stream.id)));
    let whole = trace.gaps().is_empty() && trace.outcome().is_some();
    Some(Contents { events: STREAMS.map(events_of), file: trace.contents(FileId(7)).ok(), whole })
}

fn assert_sound_part(damaged: &[u8], sound: &Contents, case: u64) {
    let Some(part) = read(damaged) else { return };
    assert!(!part.whole, "case {case} reads as whole");
    assert!(part.file.is_none() || part.file == sound.file, "case {case}");
    assert!(sound.events.iter().zip(&part.events).all(|(all, some)| all.starts_with(some)), "case {case}");
}

#[test]
fn every_truncation_gives_a_prefix() {
    let bytes = sample();
    let sound = read(&bytes).unwrap();
    assert!(sound.whole && sound.file.is_some());
    (0..bytes.len()).for_each(|length| assert_sound_part(&bytes[..length], &sound, length as u64));
}

#[test]
fn corruption_gives_a_prefix() {
    let bytes = sample();
    let sound = read(&bytes).unwrap();
    for seed in 0..SEEDS {
        let (mut rng, mut damaged) = (Rng::with_seed(seed), bytes.clone());
        let at = rng.usize(..bytes.len() - 8);
        match seed % 3 {
            0 => damaged[at] ^= rng.u8(1..),
            1 => drop(damaged.drain(at..at + rng.usize(1..8))),
            _ => damaged.insert(at, rng.u8(..)),
        }
        assert_sound_part(&damaged, &sound, seed);
    }
}

#[test]
fn torn_write_of_another_process_loses_nothing() {
    let bytes = sample();
    let (sound, chunks) = (read(&bytes).unwrap(), split(&bytes));
    let torn = chunks[1].1;
    for length in 1..torn.len() {
        let at = FILE_HEADER + chunks[0].1.len();
        let stranger = Chunk { owner: 99, ..chunks[1].0.clone() }.frame(chunks[1].0.plain.len());
        let part = read(&[&bytes[..at], &stranger[..length], &bytes[at..]].concat()).unwrap();
        assert!(!part.whole && part.events == sound.events, "torn after {length} bytes");
    }
}

#[test]
fn hostile_chunks_with_valid_checksums() {
    let bytes = sample();
    let chunks = split(&bytes);
    for seed in 0..SEEDS {
        let (mut rng, mut hostile) = (Rng::with_seed(seed), bytes[..FILE_HEADER].to_vec());
        for (chunk, framed) in &chunks {
            let mut chunk = chunk.clone();
            let at = rng.usize(..chunk.plain.len());
            match rng.u8(..30) {
                0 => chunk.kind = rng.u32(..8),
                1 => chunk.owner = rng.u64(..3),
                2 => chunk.sequence = rng.u32(..4),
                3 | 4 => chunk.plain[at] = rng.u8(..4),
                5 => chunk.plain[at] = rng.u8(..),
                // The varint of a huge length.
                6 => drop(chunk.plain.splice(at..at, [0xff; 8].into_iter().chain([0x7f]))),
                7 => chunk.plain.truncate(at),
                8 => chunk.plain.resize(1 << 20, 0),
                9 => hostile.extend(chunk.frame(rng.u32(..) as usize >> rng.u32(..32))),
                10 => hostile.extend(rng.choice(&chunks).unwrap().1),
                _ => {
                    hostile.extend(*framed);
                    continue;
                }
            }
            hostile.extend(chunk.frame(chunk.plain.len()));
        }
        read(&hostile);
    }
}

/// Checking each of these payloads would read 200 GB.
#[test]
fn nested_headers_are_not_all_checked() {
    const COUNT: usize = 100_000;
    let mut hostile = sample();
    for index in (0..COUNT).rev() {
        let chunk = Chunk { kind: 1, owner: 8, sequence: index as u32, plain: Vec::new() };
        hostile.extend(chunk.header(index * CHUNK_HEADER, 0, 1));
    }
    hostile.push(0);
    assert!(!read(&hostile).unwrap().whole);
}
