//! Whole files, mapped for reading.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

thread_local!(static LENT: RefCell<Vec<Weak<Mmap>>> = const { RefCell::new(Vec::new()) });

#[derive(Clone)]
pub struct FileMap(Arc<Mmap>);

impl AsRef<[u8]> for FileMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl FileMap {
    pub fn new(file: impl AsRawFd) -> io::Result<FileMap> {
        // SAFETY: the files mapped are programs and their debug info, which tools replace and do not
        // rewrite in place. Nothing relies on their contents for memory safety.
        Ok(FileMap(Arc::new(unsafe { MmapOptions::new().map_copy_read_only(file.as_raw_fd()) }?)))
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Takes the pages that have been read off the process's account.
    pub fn release(&self) {
        // SAFETY: nothing is ever written to the mapping, so the same bytes come back.
        unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
    }

    /// Lets this thread's guest share the file's pages where it would otherwise get a copy.
    pub fn lend(&self) {
        LENT.with_borrow_mut(|lent| {
            lent.retain(|map| map.strong_count() > 0);
            lent.push(Arc::downgrade(&self.0));
        });
    }
}

pub fn map_file(file: impl AsRawFd) -> io::Result<Bytes> {
    FileMap::new(file).map(|map| map.bytes())
}

/// Whether `bytes` lie in a file's mapping that has been lent.
pub(crate) fn is_lent(bytes: &[u8]) -> bool {
    let holds = |map: Arc<Mmap>| map.as_ptr_range().contains(&bytes.as_ptr());
    LENT.with_borrow(|lent| lent.iter().filter_map(Weak::upgrade).any(holds))
}
