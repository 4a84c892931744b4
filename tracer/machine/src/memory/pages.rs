//! The host's memory calls, confined to the guest's window.

use std::ops::Range;

use racewit_format::Addr;

use super::{PAGE, Protection, WINDOW, span};

fn raw(range: &Range<Addr>) -> (*mut libc::c_void, usize) {
    assert!(WINDOW.start <= range.start && range.start <= range.end && range.end <= WINDOW.end);
    (range.start.0 as *mut _, (range.end - range.start) as usize)
}

/// Guest addresses must repeat, so a failure cannot be handed to the guest.
fn check(succeeded: bool) {
    assert!(
        succeeded,
        "the kernel refused memory for the program ({}); check `ulimit -v` and vm.max_map_count",
        std::io::Error::last_os_error()
    );
}

/// Maps zero pages.
pub fn fresh(range: &Range<Addr>, writable: bool) {
    let (start, length) = raw(range);
    let protection = if writable { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    // SAFETY: the window holds nothing of the host's.
    check(unsafe { libc::mmap(start, length, protection, flags, -1, 0) } == start);
}

/// Faults in writable pages all at once. Kernels before 5.14 decline, which only costs time.
pub fn populate(range: &Range<Addr>) {
    let (start, length) = raw(range);
    // SAFETY: this changes no contents.
    unsafe { libc::madvise(start, length, libc::MADV_POPULATE_WRITE) };
}

/// Maps the file's own pages at `to`, if `contents` are lent. Kernels before 5.13 decline.
pub fn borrow(contents: &[u8], to: Addr) -> bool {
    let (target, length) = raw(&span(to, (contents.len() as u64).next_multiple_of(PAGE)));
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
    // SAFETY: the source is a file's unwritten mapping, which stays and reads the same afterwards. The
    // target lies in the window.
    crate::host::is_lent(contents)
        && unsafe { libc::mremap(contents.as_ptr().cast_mut().cast(), length, length, flags, target) }
            == target
}

pub fn unmap(range: &Range<Addr>) {
    let (start, length) = raw(range);
    // SAFETY: the window holds nothing of the host's.
    check(unsafe { libc::munmap(start, length) } == 0);
}

pub fn discard(range: &Range<Addr>) {
    let (start, length) = raw(range);
    // SAFETY: the window holds nothing of the host's.
    check(unsafe { libc::madvise(start, length, libc::MADV_DONTNEED) } == 0);
}

/// Guest pages are never executable in the host: only their translations run.
pub fn protect(range: &Range<Addr>, protection: Protection) {
    let (start, length) = raw(range);
    let read = if protection.readable() { libc::PROT_READ } else { 0 };
    let write = if protection.writable() { libc::PROT_WRITE } else { 0 };
    // SAFETY: the window holds nothing of the host's.
    check(unsafe { libc::mprotect(start, length, read | write) } == 0);
}

/// # Safety
/// The range must be readable, and stay unchanged while the slice is in use.
pub unsafe fn bytes<'a>(range: &Range<Addr>) -> &'a [u8] {
    let (start, length) = raw(range);
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start.cast(), length) }
}

/// # Safety
/// The range must be writable and not borrowed.
pub unsafe fn write(address: Addr, bytes: &[u8]) {
    let (start, length) = raw(&span(address, bytes.len() as u64));
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), start.cast(), length) };
}

/// # Safety
/// The range must be writable and not borrowed.
pub unsafe fn clear(range: &Range<Addr>) {
    let (start, length) = raw(range);
    // SAFETY: the caller's promise.
    unsafe { start.cast::<u8>().write_bytes(0, length) };
}

pub fn is_zero(page: &[u8]) -> bool {
    page == [0; PAGE as usize]
}

/// Moves pages to `to`, and unmaps `from`.
///
/// # Safety
/// `from` must be readable and not borrowed.
pub unsafe fn relocate(from: &Range<Addr>, to: Addr) {
    let (start, length) = raw(from);
    let target = span(to, length as u64);
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: both ranges lie in the window.
    if unsafe { libc::mremap(start, length, length, flags, raw(&target).0) } != libc::MAP_FAILED {
        return;
    }
    // The kernel moves only one of its own mappings at a time, and we do not know their borders.
    fresh(&target, true);
    // SAFETY: the caller's promise for `from`; the target was just mapped writable.
    unsafe {
        for (index, page) in (0..).zip(bytes(from).chunks(PAGE as usize)).filter(|(_, page)| !is_zero(page)) {
            write(to + index * PAGE, page);
        }
    }
    unmap(from);
}

/// Pages that have been moved out of the window, untouched.
pub struct Parked {
    pub home: Range<Addr>,
    start: *mut libc::c_void,
}

impl Parked {
    /// Leaves zero pages behind. It fails for a range of more than one of the kernel's mappings.
    ///
    /// # Safety
    /// The range must not be borrowed.
    pub unsafe fn new(home: &Range<Addr>) -> Option<Parked> {
        let (start, length) = raw(home);
        // SAFETY: the range lies in the window, and the kernel picks a free place for it.
        let start = unsafe {
            libc::mremap(start, length, length, libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP, 0_usize)
        };
        (start != libc::MAP_FAILED).then(|| Parked { home: home.clone(), start })
    }

    /// # Safety
    /// The range must not be borrowed.
    pub unsafe fn bring_home(self) {
        let (home, length) = raw(&self.home);
        // SAFETY: the pages are ours, and their home lies in the window.
        check(
            unsafe {
                libc::mremap(self.start, length, length, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, home)
            } == home,
        );
        std::mem::forget(self);
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.start, raw(&self.home).1) };
    }
}
