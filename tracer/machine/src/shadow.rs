//! The shadow planes against which translated code checks accesses, to leave them out of the log.
//!
//! A *plane* for one access size has an 8-byte *cell* for each multiple of that size in the guest's window. A
//! checked instruction compares the low 16 bits of its cell with those of the current *cell value*. If they are
//! equal, it stores that value, combined with the instruction's own bits, and logs nothing. Otherwise, or if its
//! address is not a multiple of its size, it logs the access. An access of 16 or 32 bytes uses 2 or 4 cells of
//! the plane for 8 bytes.

use std::cell::{Cell, RefCell};

use crate::memory::{PAGE, WINDOW};

pub type Plane = &'static [Cell<u64>];

/// The cells past the end of a plane that a 32-byte access at the end of the window reaches.
const OVERHANG_CELL_COUNT: usize = 3;
/// The distance, in cells, between the offsets of successive planes within a page. It is 11 cache lines, so that the
/// cells of one address fall into different cache sets, and into another than the address itself.
const STAGGER_CELL_COUNT: usize = 88;

thread_local! {
    /// The planes that have been mapped, which are never unmapped, with their access sizes and whether they are in use.
    static PLANES: RefCell<Vec<(Plane, u64, bool)>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn count_cells(access_size: u64) -> usize {
    (WINDOW.end.0 / access_size) as usize + OVERHANG_CELL_COUNT
}

/// Returns a zeroed plane, of which only the pages that are written take memory. It is empty if the kernel
/// refuses so much address space.
pub fn allocate_plane(access_size: u64) -> Plane {
    PLANES.with_borrow_mut(|planes| {
        if let Some((plane, _, is_used)) =
            planes.iter_mut().find(|(_, size, is_used)| *size == access_size && !is_used)
        {
            *is_used = true;
            return *plane;
        }
        let stagger = (planes.len() + 1) * STAGGER_CELL_COUNT % (PAGE as usize / 8);
        let cell_count = stagger + count_cells(access_size);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: this makes a fresh mapping that is never unmapped, and zero is a valid cell.
        let plane: Plane = unsafe {
            match libc::mmap(
                std::ptr::null_mut(),
                8 * cell_count,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            ) {
                libc::MAP_FAILED => return &[][..],
                start => {
                    // With huge pages, each sparse cell could take 2 MB.
                    libc::madvise(start, 8 * cell_count, libc::MADV_NOHUGEPAGE);
                    &std::slice::from_raw_parts(start.cast(), cell_count)[stagger..]
                }
            }
        };
        planes.push((plane, access_size, true));
        plane
    })
}

/// Zeroes all planes and returns their memory. [`allocate_plane`] then hands them out again.
pub fn release_planes() {
    PLANES.with_borrow_mut(|planes| {
        for (plane, _, is_used) in planes {
            let stagger_bytes = plane.as_ptr().addr() % PAGE as usize;
            // SAFETY: the range is the plane's own mapping. This zeroes cells, which a shared reference allows, and
            // no other thread can reach them.
            unsafe {
                let start = plane.as_ptr().byte_sub(stagger_bytes).cast_mut().cast();
                libc::madvise(start, stagger_bytes + size_of_val(*plane), libc::MADV_DONTNEED);
            }
            *is_used = false;
        }
    });
}
