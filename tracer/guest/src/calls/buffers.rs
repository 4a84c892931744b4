//! The memory that a call reads and writes, as a tree of buffers.

use racewit_format::Addr;
use racewit_machine::Memory;
use smallvec::SmallVec;

use super::table::{Argument, Length};
use super::{Call, PATH_MAX};
use crate::Errno;

/// The kernel's limits on one transfer, and on one array of `iovec`s or messages.
const MOST_BYTES: u64 = 0x7fff_f000;
const MOST_VECTORS: u64 = 1024;
const MESSAGE_SIZE: u64 = 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The kernel only reads it.
    In,
    /// The kernel may read it and may change any part of it.
    Update,
    /// The kernel fills as many elements of this size as the call returns. Several such buffers are
    /// filled in turn.
    Fill(u64),
}

/// Where the kernel finds a buffer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    Argument(usize),
    /// In an earlier buffer, at this offset.
    Field(usize, usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub start: Addr,
    pub length: u64,
    pub flow: Flow,
    pub pointer: Pointer,
    /// It holds what the call sends or receives, and not a description of that.
    pub payload: bool,
}

/// An answer has one output for each buffer that is not [`Flow::In`], in this order.
pub type Buffers = SmallVec<[Buffer; 4]>;

struct Collector<'m> {
    memory: &'m Memory,
    buffers: Buffers,
}

impl Call {
    pub fn buffers(&self, memory: &Memory) -> Result<Buffers, Errno> {
        let mut all = Collector { memory, buffers: Buffers::new() };
        for (index, (kind, value)) in self.described().enumerate().filter(|(_, (_, value))| *value != 0) {
            let (start, pointer) = (Addr(value), Pointer::Argument(index));
            let count = || self.arguments[index + 1] & 0xffff_ffff;
            match kind {
                Argument::Path => {
                    all.add(start, memory.string_length(start, PATH_MAX)? + 1, Flow::In, pointer)
                }
                Argument::In(length) => all.add(start, self.length(length, memory)?, Flow::In, pointer),
                Argument::Update(length) => {
                    all.add(start, self.length(length, memory)?, Flow::Update, pointer)
                }
                Argument::Fill(size) => {
                    all.payload(start, count_of(self.arguments[index + 1], size), Flow::Fill(size), pointer)
                }
                Argument::Send => {
                    all.payload(start, self.arguments[index + 1].min(MOST_BYTES), Flow::In, pointer)
                }
                Argument::Vectors(flow) => all.vectors(start, count(), flow, pointer)?,
                Argument::Message(flow) => all.messages(start, MESSAGE_SIZE, 1, flow, pointer)?,
                Argument::Messages(flow) => {
                    all.messages(start, MESSAGE_SIZE + 8, count().min(MOST_VECTORS), flow, pointer)?
                }
                Argument::Interfaces => {
                    let [length, list] = memory.get::<[u64; 2]>(start)?;
                    all.add(start, 16, Flow::Update, pointer);
                    all.add(
                        Addr(list),
                        length & 0x7fff_ffff,
                        Flow::Update,
                        Pointer::Field(all.buffers.len() - 1, 8),
                    );
                }
                _ => {}
            }
        }
        Ok(all.buffers)
    }

    fn length(&self, length: Length, memory: &Memory) -> Result<u64, Errno> {
        Ok(match length {
            Length::Fixed(bytes) => bytes.into(),
            Length::Count(index, size) => count_of(self.arguments[index], size),
            Length::Behind(index) => match self.arguments[index] {
                0 => 0,
                address => memory.get::<i32>(Addr(address))?.max(0) as u64,
            },
            Length::Bits => (self.arguments[0] & 0x7fff_ffff).div_ceil(64) * 8,
            Length::Request => self.arguments[1] >> 16 & 0x3fff,
            Length::Headed(index) => count_of(self.arguments[index], 1) + 8,
        })
    }
}

/// Some counts are an `int` with anything in the upper half, and others a `size_t`.
fn count_of(count: u64, size: u64) -> u64 {
    let count = if size == 1 { count } else { count & 0x7fff_ffff };
    count.saturating_mul(size).min(MOST_BYTES)
}

impl Collector<'_> {
    fn add(&mut self, start: Addr, length: u64, flow: Flow, pointer: Pointer) {
        if !start.is_null() {
            self.buffers.push(Buffer {
                start,
                length: length.min(MOST_BYTES),
                flow,
                pointer,
                payload: false,
            });
        }
    }

    fn payload(&mut self, start: Addr, length: u64, flow: Flow, pointer: Pointer) {
        if !start.is_null() {
            self.buffers.push(Buffer { start, length: length.min(MOST_BYTES), flow, pointer, payload: true });
        }
    }

    fn vectors(&mut self, start: Addr, count: u64, flow: Flow, pointer: Pointer) -> Result<(), Errno> {
        if count > MOST_VECTORS {
            return Err(Errno(libc::EINVAL));
        }
        let parent = self.buffers.len();
        self.add(start, 16 * count, Flow::In, pointer);
        for offset in (0..16 * count).step_by(16) {
            let [base, length] = self.memory.get::<[u64; 2]>(start + offset)?;
            self.payload(Addr(base), length, flow, Pointer::Field(parent, offset as usize));
        }
        Ok(())
    }

    /// An array of `msghdr`, or of `mmsghdr`, into which the kernel writes lengths even when sending.
    fn messages(
        &mut self,
        start: Addr,
        size: u64,
        count: u64,
        flow: Flow,
        pointer: Pointer,
    ) -> Result<(), Errno> {
        let parent = self.buffers.len();
        let described = if flow == Flow::In { Flow::In } else { Flow::Update };
        self.add(start, size * count, if size == MESSAGE_SIZE { described } else { Flow::Update }, pointer);
        for offset in (0..size * count).step_by(size as usize) {
            let [name, name_length, vectors, count, control, control_length] =
                self.memory.get::<[u64; 6]>(start + offset)?;
            let field = |within: usize| Pointer::Field(parent, offset as usize + within);
            self.add(Addr(name), name_length & 0x7fff_ffff, described, field(0));
            self.vectors(Addr(vectors), count, flow, field(16))?;
            self.add(Addr(control), control_length, described, field(32));
        }
        Ok(())
    }
}
