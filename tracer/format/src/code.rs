//! Identifies the code that a trace holds, without unpacking it.

use crate::{FileId, Trace};

impl Trace {
    /// The checksums of a stored file's pieces, if it is a whole ELF file. Equal files have equal ones.
    pub fn code_checksums(&self, id: FileId) -> Option<Vec<u32>> {
        let (pieces, mut head) = (self.pieces(id).ok()?, Vec::new());
        pieces.first()?.read_into(self.handle(), &mut head).ok()?;
        let checksums = pieces.iter().map(|piece| piece.header.payload_checksum.get());
        head.starts_with(b"\x7fELF").then(|| checksums.collect())
    }
}
