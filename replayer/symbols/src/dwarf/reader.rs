//! A gimli reader that shares the bytes of a mapped file.
//!
//! gimli's own owning reader asks for an unsafe trait that [`Bytes`] lacks, and its `Rc<[u8]>` form
//! would copy every section.

use std::borrow::Cow;
use std::rc::Rc;

use bytes::Bytes;
use gimli::{Error, LittleEndian, ReaderOffsetId, Result};

#[derive(Clone, Debug, Default)]
pub struct Reader {
    section: Rc<Bytes>,
    start: usize,
    end: usize,
}

impl Reader {
    pub fn new(section: Bytes) -> Reader {
        Reader { start: 0, end: section.len(), section: Rc::new(section) }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.section[self.start..self.end]
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    /// The position `len` bytes on.
    #[inline]
    fn after(&self, len: usize) -> Result<usize> {
        if len > self.end - self.start {
            return Err(Error::UnexpectedEof(gimli::Reader::offset_id(self)));
        }
        Ok(self.start + len)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        self.end = self.after(len)?;
        Ok(())
    }

    fn offset_from(&self, base: &Reader) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.bytes().as_ptr() as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        let offset = id.0.checked_sub(self.offset_id().0)? as usize;
        (offset <= self.len()).then_some(offset)
    }

    fn find(&self, byte: u8) -> Result<usize> {
        self.bytes().iter().position(|&each| each == byte).ok_or(Error::UnexpectedEof(self.offset_id()))
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<()> {
        self.start = self.after(len)?;
        Ok(())
    }

    fn split(&mut self, len: usize) -> Result<Reader> {
        let head = Reader { end: self.after(len)?, ..self.clone() };
        self.start = head.end;
        Ok(head)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        Ok(self.bytes().into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        str::from_utf8(self.bytes()).map(Cow::from).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(self.bytes()))
    }

    #[inline]
    fn read_slice(&mut self, into: &mut [u8]) -> Result<()> {
        let end = self.after(into.len())?;
        into.copy_from_slice(&self.section[self.start..end]);
        self.start = end;
        Ok(())
    }
}
