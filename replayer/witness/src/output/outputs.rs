//! What a process writes: each stream as a sequence of bytes, and each file by offset, so that neither
//! the sizes of the writes nor, with `pwrite`, their order counts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use racewit_format::{Answer, Object, Outcome, Role, ThreadId};
use racewit_guest::{Call, Guest};
use racewit_kernel::sent_ranges;
use racewit_machine::Access;
use syscalls::Sysno;

use super::value::spell_text;
use super::{Difference, Sign, Spot};

/// The most bytes of one execution's output that are kept.
const MOST_BYTES: u64 = 256 << 20;
const SIGN_LENGTH: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sink {
    Standard(u8),
    File(String),
    /// One that was open before the part of the run that is seen, or a peer.
    Descriptor(i32),
}

impl fmt::Display for Sink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Sink::Standard(2) => write!(formatter, "standard error"),
            Sink::Standard(_) => write!(formatter, "standard output"),
            Sink::File(path) => write!(formatter, "the file `{path}`"),
            Sink::Descriptor(number) => write!(formatter, "what is written to descriptor {number}"),
        }
    }
}

#[derive(Clone, Default)]
struct Contents {
    /// The end of the furthest write.
    end: u64,
    /// The lines that were written before `bytes`.
    earlier_lines: usize,
    /// The offset of `bytes`, in which holes are zero.
    start: u64,
    bytes: Vec<u8>,
    writes: Vec<(Range<u64>, Spot)>,
    /// Some write was not at the end, or was cut off, so a byte may yet change.
    rewritten: bool,
}

#[derive(Clone, Default)]
pub struct Outputs {
    sinks: Vec<(Sink, Contents)>,
    indices: BTreeMap<Sink, usize>,
    /// Each file's path, by its number.
    paths: BTreeMap<u64, String>,
    /// Where the next write through each descriptor goes, unless that is the end.
    cursors: BTreeMap<i32, u64>,
    kept: u64,
    /// Nothing is known of what was written before, so offsets mean nothing to the user.
    pub is_midway: bool,
}

fn lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

impl Outputs {
    pub fn sequel(&self) -> Outputs {
        let emptied = |(sink, all): &(Sink, Contents)| {
            // Any part of a file may yet be written again.
            if !matches!(sink, Sink::Standard(_)) {
                return (sink.clone(), all.clone());
            }
            let earlier_lines = all.earlier_lines + lines(&all.bytes);
            let (end, rewritten) = (all.end, all.rewritten);
            (sink.clone(), Contents { end, start: end, earlier_lines, rewritten, ..Contents::default() })
        };
        Outputs {
            sinks: self.sinks.iter().map(emptied).collect(),
            indices: self.indices.clone(),
            paths: self.paths.clone(),
            cursors: self.cursors.clone(),
            kept: 0,
            is_midway: self.is_midway,
        }
    }

    pub fn standard_error(&self) -> Option<&[u8]> {
        Some(&self.sinks[*self.indices.get(&Sink::Standard(2))?].1.bytes)
    }

    pub fn overflowed(&self) -> bool {
        self.kept > MOST_BYTES
    }

    pub fn answered(
        &mut self,
        guest: &Guest,
        thread: ThreadId,
        call: &Call,
        answer: &Answer,
        to_peers: bool,
    ) {
        let Ok(result) = u64::try_from(answer.result) else { return };
        let (number, system) = (answer.descriptor.unwrap_or(-1), call.system_number());
        let sink = match (answer.role, answer.object) {
            (Role::Open { .. }, Object::File(file)) => return self.open(guest, call, file, result as i32),
            (Role::Close, _) => {
                self.cursors.remove(&number);
                return;
            }
            (_, Object::File(file)) if system == Some(Sysno::ftruncate) => {
                return self.truncate(file, call.arguments[1]);
            }
            (_, Object::File(_)) if system == Some(Sysno::lseek) => {
                return self.cursors.get_mut(&number).into_iter().for_each(|cursor| *cursor = result);
            }
            (Role::Input, Object::File(_)) if matches!(system, Some(Sysno::read | Sysno::readv)) => {
                return self.cursors.get_mut(&number).into_iter().for_each(|cursor| *cursor += result);
            }
            (Role::Output, Object::Standard(number)) => Sink::Standard(number),
            (Role::Output, Object::File(file)) => {
                self.paths.get(&file).map_or(Sink::Descriptor(number), |path| Sink::File(path.clone()))
            }
            (Role::Output, Object::Stream(_)) if to_peers => Sink::Descriptor(number),
            _ => return,
        };
        let index = *self.indices.entry(sink.clone()).or_insert(self.sinks.len());
        self.sinks.extend((index == self.sinks.len()).then(|| (sink, Contents::default())));
        let contents = &mut self.sinks[index].1;
        let positioned = matches!(system, Some(Sysno::pwrite64 | Sysno::pwritev | Sysno::pwritev2));
        let mut offset = match (call.arguments[3], self.cursors.get_mut(&number)) {
            (offset, _) if positioned && offset != u64::MAX => offset,
            (_, Some(cursor)) => std::mem::replace(cursor, cursor.saturating_add(result)),
            (_, None) => contents.end,
        };
        let end = offset.saturating_add(result);
        for Access { range, .. } in sent_ranges(call, guest.memory()) {
            let at = offset..end.min(offset.saturating_add(range.end - range.start));
            offset = at.end;
            if !at.is_empty() {
                self.kept = self.kept.saturating_add(contents.growth(&at));
                if self.kept <= MOST_BYTES {
                    contents.write(guest, at, Spot::of(guest, thread, range.start, true));
                }
            }
        }
    }

    fn open(&mut self, guest: &Guest, call: &Call, file: u64, number: i32) {
        let Some((index, path)) = call.path(guest.memory()) else { return };
        self.paths.insert(file, String::from_utf8_lossy(path).into());
        let flags = match call.system_number() {
            Some(Sysno::open | Sysno::openat) => call.arguments[index + 1] as i32,
            Some(Sysno::creat) => libc::O_TRUNC,
            _ => 0,
        };
        if flags & libc::O_TRUNC != 0 {
            self.truncate(file, 0);
        }
        match flags & libc::O_APPEND != 0 {
            true => self.cursors.remove(&number),
            false => self.cursors.insert(number, 0),
        };
    }

    fn truncate(&mut self, file: u64, length: u64) {
        if let Some(index) =
            self.paths.get(&file).and_then(|path| self.indices.get(&Sink::File(path.clone())))
        {
            self.sinks[*index].1.truncate(length);
        }
    }

    /// An execution with no ending may have had more to write.
    pub fn against(&self, other: &Outputs, endings: [Option<&Outcome>; 2]) -> Vec<Difference> {
        let endings =
            [(self, endings[0]), (other, endings[1])].map(|(all, end)| end.filter(|_| !all.overflowed()));
        let both = [self, other]
            .map(|all| all.sinks.iter().map(|(sink, contents)| (sink, contents)).collect::<BTreeMap<_, _>>());
        let (sinks, nothing) =
            (both.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>(), Contents::default());
        let compare = |sink: &&Sink| {
            difference(sink, both.each_ref().map(|all| all.get(sink).copied().unwrap_or(&nothing)), endings)
        };
        let placed = |found: Difference| {
            if self.is_midway { Difference { detail: String::new(), ..found } } else { found }
        };
        sinks.into_iter().filter_map(compare).map(placed).collect()
    }
}

fn difference(sink: &Sink, sides: [&Contents; 2], endings: [Option<&Outcome>; 2]) -> Option<Difference> {
    let [one, other] = sides;
    if sides.iter().any(|side| side.rewritten) && endings.contains(&None) {
        return None;
    }
    let common = one.start.max(other.start)..one.end.min(other.end);
    let (ours, theirs) = (one.slice(&common), other.slice(&common));
    let unequal = (ours != theirs).then(|| ours.iter().zip(theirs).position(|(a, b)| a != b)).flatten();
    let is_short = |side: usize| sides[side].end < sides[1 - side].end && endings[side].is_some();
    let offset = unequal
        .map(|index| common.start + index as u64)
        .or((is_short(0) || is_short(1)).then_some(common.end))?;
    let sign = |side: usize| sides[side].sign(offset).or_else(|| endings[side].cloned().map(Sign::End));
    let before = one.slice(&(0..offset));
    let detail = match one.rewritten || before.contains(&0) {
        true => format!("at byte {offset}"),
        false => format!("at line {}", 1 + one.earlier_lines + lines(before)),
    };
    let spell = |side: &Contents| match spell_text(&side.bytes, offset.saturating_sub(side.start) as usize) {
        text if offset < side.end => text,
        text if text == "\"\"" => "nothing more".into(),
        text => format!("{text} and nothing more"),
    };
    Some(Difference {
        subject: sink.to_string(),
        variable: None,
        detail,
        values: sides.map(spell),
        signs: [sign(0)?, sign(1)?],
    })
}

impl Contents {
    fn span_with(&self, at: &Range<u64>) -> Range<u64> {
        match self.bytes.len() as u64 {
            0 => at.clone(),
            length => self.start.min(at.start)..(self.start + length).max(at.end),
        }
    }

    fn growth(&self, at: &Range<u64>) -> u64 {
        let span = self.span_with(at);
        span.end - span.start - self.bytes.len() as u64 + size_of::<(Range<u64>, Spot)>() as u64
    }

    fn write(&mut self, guest: &Guest, at: Range<u64>, spot: Spot) {
        let span = self.span_with(&at);
        if !self.bytes.is_empty() {
            self.bytes.splice(..0, std::iter::repeat_n(0, (self.start - span.start) as usize));
        }
        self.bytes.resize((span.end - span.start) as usize, 0);
        (self.start, self.rewritten) = (span.start, self.rewritten || at.start != self.end);
        self.end = self.end.max(at.end);
        let into = &mut self.bytes[(at.start - span.start) as usize..(at.end - span.start) as usize];
        guest.memory().read(spot.address, into).ok();
        self.writes.push((at, spot));
    }

    fn truncate(&mut self, length: u64) {
        if length < self.end {
            self.bytes.truncate(length.saturating_sub(self.start) as usize);
            self.writes.retain_mut(|(at, _)| {
                at.end = at.end.min(length);
                !at.is_empty()
            });
            (self.end, self.rewritten) = (length, true);
        }
    }

    /// What it holds of `range`.
    fn slice(&self, range: &Range<u64>) -> &[u8] {
        let index = |offset: u64| (offset.saturating_sub(self.start) as usize).min(self.bytes.len());
        self.bytes.get(index(range.start)..index(range.end)).unwrap_or_default()
    }

    /// The last write of the byte at `offset`. Only that byte is sure to be as that write left it.
    fn sign(&self, offset: u64) -> Option<Sign> {
        let (at, spot) = self.writes.iter().rfind(|(at, _)| at.contains(&offset))?;
        let end = at.end.min(offset + if self.rewritten { 1 } else { SIGN_LENGTH });
        let spot = Spot { address: spot.address + (offset - at.start), ..*spot };
        Some(Sign::Bytes(spot, self.slice(&(offset..end)).to_vec()))
    }
}
