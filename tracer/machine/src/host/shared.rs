//! Memory that other processes can change at any moment.

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

/// The real pages behind a guest's shared mapping. The guest sees only a private view of them.
pub struct SharedMapping {
    start: *mut u8,
    length: usize,
    writable: bool,
}

/// Runs `$body` with `$cell` as the atomic integer `$int` of `$size` bytes at `$pointer`.
macro_rules! with_atomic {
    ($pointer:expr, $size:expr, |$cell:ident: $int:ident| $body:expr) => {
        with_atomic!(@sizes $pointer, $size, $cell, $int, $body, 8 AtomicU64 u64, 4 AtomicU32 u32, 2 AtomicU16 u16, 1 AtomicU8 u8)
    };
    (@sizes $pointer:expr, $size:expr, $cell:ident, $int:ident, $body:expr, $($bytes:literal $atomic:ident $type:ty),*) => {
        match $size {
            $($bytes => {
                type $int = $type;
                // SAFETY: callers pass an aligned pointer to that many bytes of the mapping.
                let $cell = unsafe { $atomic::from_ptr($pointer.cast()) };
                $body
            })*
            _ => unreachable!(),
        }
    };
}

impl SharedMapping {
    /// Maps a file, or anonymous memory for a descriptor of -1.
    pub fn new(descriptor: RawFd, offset: u64, length: u64, writable: bool) -> io::Result<SharedMapping> {
        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        let flags =
            libc::MAP_SHARED | libc::MAP_NORESERVE | if descriptor < 0 { libc::MAP_ANONYMOUS } else { 0 };
        let length = length as usize;
        // SAFETY: the kernel picks a free place.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), length, protection, flags, descriptor, offset as i64)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(SharedMapping { start: start.cast(), length, writable }),
        }
    }

    /// Attaches a System V segment, and returns its length too.
    pub fn attach(id: i32, writable: bool) -> io::Result<(SharedMapping, u64)> {
        // SAFETY: zeros are a valid `shmid_ds`. The kernel picks a free place, which `munmap` detaches.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            if libc::shmctl(id, libc::IPC_STAT, &raw mut status) != 0 {
                return Err(io::Error::last_os_error());
            }
            let length = status.shm_segsz.next_multiple_of(crate::PAGE as usize);
            match libc::shmat(id, std::ptr::null(), if writable { 0 } else { libc::SHM_RDONLY }) {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => Ok((SharedMapping { start: start.cast(), length, writable }, length as u64)),
            }
        }
    }

    /// Makes the mapping at least `length` bytes long.
    pub fn grow(&mut self, length: u64) -> io::Result<()> {
        let length = self.length.max(length as usize);
        // SAFETY: the mapping is ours, and nothing borrows it.
        match unsafe { libc::mremap(self.start.cast(), self.length, length, libc::MREMAP_MAYMOVE) } {
            libc::MAP_FAILED => return Err(io::Error::last_os_error()),
            start => (self.start, self.length) = (start.cast(), length),
        }
        Ok(())
    }

    /// False where an access would raise `SIGBUS`, as past the end of a file. Kernels before 5.14 cannot tell.
    pub fn is_backed(&self, offset: u64) -> bool {
        let page = self.start.wrapping_add((offset - offset % crate::PAGE) as usize);
        // SAFETY: this changes no contents.
        let failed = unsafe { libc::madvise(page.cast(), 1, libc::MADV_POPULATE_READ) } != 0;
        !failed || io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
    }

    /// The host address of a byte, for a system call.
    pub fn address(&self, offset: u64) -> u64 {
        self.start as u64 + offset
    }

    /// Cuts a range into the largest aligned words, so that no word is torn.
    fn words(&self, offset: u64, length: usize) -> impl Iterator<Item = (*mut u8, std::ops::Range<usize>)> {
        assert!((offset as usize).checked_add(length).is_some_and(|end| end <= self.length));
        let (start, mut done) = (self.start.wrapping_add(offset as usize), 0);
        std::iter::from_fn(move || {
            let pointer = start.wrapping_add(done);
            let size =
                [8, 4, 2, 1].into_iter().find(|size| pointer.addr() % size == 0 && done + size <= length)?;
            done += size;
            Some((pointer, done - size..done))
        })
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) {
        for (pointer, part) in self.words(offset, into.len()) {
            with_atomic!(pointer, part.len(), |cell: Int| into[part]
                .copy_from_slice(&Int::to_le_bytes(cell.load(SeqCst))));
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        for (pointer, part) in self.words(offset, bytes.len()).filter(|_| self.writable) {
            with_atomic!(pointer, part.len(), |cell: Int| cell.store(word(&bytes[part]) as Int, SeqCst));
        }
    }

    /// Replaces `old` by `new` if the memory still holds it. This is atomic for one aligned word.
    pub fn exchange(&self, offset: u64, old: &[u8], new: &[u8]) -> bool {
        self.words(offset, old.len()).filter(|_| self.writable).all(|(pointer, part)| {
            let (old, new) = (word(&old[part.clone()]), word(&new[part.clone()]));
            with_atomic!(pointer, part.len(), |cell: Int| cell
                .compare_exchange(old as Int, new as Int, SeqCst, SeqCst)
                .is_ok())
        })
    }
}

fn word(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte))
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}
