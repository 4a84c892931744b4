//! The memory map. racewit picks every address, so they repeat whatever the host's ASLR does.

use std::ops::Range;

use bytes::Bytes;
use racewit_format::{Addr, FileId};
use racewit_machine::{Backing, PAGE, Protection, Region, Sharing, WINDOW, span};

use super::{DONE, Handled, INVALID, Reply};
use crate::loader::STACK_SIZES;
use crate::{Errno, Guest, Notice};

/// Programs and libraries lie below 2 GB, where translated code reaches them with 32-bit operands.
pub const IMAGES: Range<Addr> = Addr(0x1000_0000)..Addr(0x7fff_0000);
pub const HEAP: Range<Addr> = Addr(1 << 35)..Addr(1 << 36);
/// Everything else but the main stack, which ends the window.
pub const GENERAL: Range<Addr> = HEAP.end..Addr(WINDOW.end.0 - (1 << 32));

const NO_MEMORY: Errno = Errno(libc::ENOMEM);

/// A file, or part of one, as the trace holds it.
#[derive(Clone)]
pub struct StoredFile {
    pub id: FileId,
    /// The offset in the original file of the first byte.
    pub start: u64,
    pub contents: Bytes,
}

/// The result in the answer to a successful `mmap` of a descriptor.
#[derive(Clone, Copy)]
pub enum MappedAs {
    /// A copy of the answer's file, or zeros if it has none.
    Private = 0,
    Shared = 1,
    /// A shared mapping of `/dev/zero`.
    SharedZeros = 2,
}

fn pages(start: Addr, length: u64) -> Result<Range<Addr>, Errno> {
    let length = length.checked_next_multiple_of(PAGE).ok_or(NO_MEMORY)?;
    if start.0.is_multiple_of(PAGE) { Ok(span(start, length)) } else { Err(INVALID) }
}

impl Guest {
    pub(super) fn brk(&mut self, wanted: Addr) -> Handled {
        let heap = self.process.heap.clone();
        let (old, new) = (heap.end.align_up(PAGE), wanted.align_up(PAGE));
        if (heap.start..HEAP.end).contains(&wanted) && (new <= old || self.is_free(&(old..new))) {
            if new > old {
                self.map(old..new, Region::new(Protection::DATA, Sharing::Private, None));
            } else if new < old {
                self.unmap(new..old);
            }
            self.process.heap.end = wanted;
        }
        Ok(Reply::Value(self.process.heap.end.0))
    }

    fn is_free(&self, range: &Range<Addr>) -> bool {
        in_window(range) && self.memory().regions(range.clone()).next().is_none()
    }

    pub(crate) fn map(&mut self, range: Range<Addr>, region: Region) {
        self.machine.memory.map(range.clone(), region);
        self.notices.push(Notice::Renewed(range));
    }

    fn unmap(&mut self, range: Range<Addr>) {
        self.machine.memory.unmap(range.clone());
        self.notices.push(Notice::Unmapped(range));
    }

    pub(crate) fn map_stored(
        &mut self,
        range: Range<Addr>,
        protection: Protection,
        file: &StoredFile,
        offset: u64,
    ) {
        let backing = Backing {
            file: file.id,
            contents: file.contents.clone(),
            base: range.start - offset + file.start,
        };
        self.map(range.clone(), Region::new(protection, Sharing::Private, Some(backing)));
        if protection.executable() {
            self.process.code.extract_if(range.clone(), |_, _| true).count();
            self.process.code.insert(range.start, (file.id, offset));
            self.notices.push(Notice::MappedCode { at: range.start, file: file.id, offset });
        }
    }

    fn place(&self, [hint, length, _, flags, ..]: [u64; 6]) -> Result<Range<Addr>, Errno> {
        let has = |flag: i32| flags as i32 & flag != 0;
        if length == 0 || !has(libc::MAP_SHARED | libc::MAP_PRIVATE) {
            return Err(INVALID);
        }
        if has(libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) {
            return match pages(Addr(hint), length)? {
                range if !in_window(&range) => Err(NO_MEMORY),
                range if has(libc::MAP_FIXED_NOREPLACE) && !self.is_free(&range) => Err(Errno(libc::EEXIST)),
                range => Ok(range),
            };
        }
        let hinted = pages(Addr(hint).align_down(PAGE), length)?;
        if self.is_free(&hinted) {
            return Ok(hinted);
        }
        let length = length.next_multiple_of(PAGE);
        // The dynamic linker marks the images that it loads with MAP_DENYWRITE.
        let low = has(libc::MAP_32BIT | libc::MAP_DENYWRITE)
            .then(|| self.memory().find_free(length, IMAGES))
            .flatten();
        let anywhere = || (!has(libc::MAP_32BIT)).then(|| self.memory().find_free(length, GENERAL)).flatten();
        low.or_else(anywhere).map(|start| span(start, length)).ok_or(NO_MEMORY)
    }

    pub(super) fn mmap(&mut self, arguments: [u64; 6]) -> Handled {
        let flags = arguments[3] as i32;
        let range = self.place(arguments)?;
        if flags & libc::MAP_ANONYMOUS == 0 {
            return Ok(Reply::Outside);
        }
        // Few machines set huge pages aside, so programs fall back on ordinary ones.
        if flags & libc::MAP_HUGETLB != 0 {
            return Err(NO_MEMORY);
        }
        let sharing = if flags & libc::MAP_SHARED != 0 { Sharing::UntilFork } else { Sharing::Private };
        self.map(range.clone(), Region::new(protection(arguments[2]), sharing, None));
        Ok(Reply::Value(range.start.0))
    }

    pub(super) fn map_file(
        &mut self,
        arguments: [u64; 6],
        how: i64,
        file: Option<&StoredFile>,
    ) -> Result<Addr, Errno> {
        let (range, protection) = (self.place(arguments)?, protection(arguments[2]));
        let sharing = match how {
            _ if how == MappedAs::Shared as i64 => Sharing::Shared,
            _ if how == MappedAs::SharedZeros as i64 => Sharing::UntilFork,
            _ => Sharing::Private,
        };
        match file {
            Some(file) => self.map_stored(range.clone(), protection, file, arguments[5]),
            None => self.map(range.clone(), Region::new(protection, sharing, None)),
        }
        Ok(range.start)
    }

    /// Completes `shmat` of a segment of `length` bytes.
    pub(super) fn attach_segment(
        &mut self,
        [_, at, flags, ..]: [u64; 6],
        length: u64,
    ) -> Result<Addr, Errno> {
        const SHM_EXEC: i32 = 0o100000;
        let has = |flag: i32| flags as i32 & flag != 0;
        let at = if has(libc::SHM_RND) { Addr(at).align_down(PAGE).0 } else { at };
        let placement = match at {
            0 => 0,
            _ if has(libc::SHM_REMAP) => libc::MAP_FIXED,
            _ => libc::MAP_FIXED_NOREPLACE,
        };
        let range =
            self.place([at, length, 0, (libc::MAP_SHARED | placement) as u64, 0, 0]).map_err(|_| INVALID)?;
        let protection = Protection(1 | u8::from(!has(libc::SHM_RDONLY)) << 1 | u8::from(has(SHM_EXEC)) << 2);
        self.map(range.clone(), Region::new(protection, Sharing::Shared, None));
        self.process.segments.insert(range.start, length);
        Ok(range.start)
    }

    pub(super) fn detach_segment(&mut self, start: Addr) -> Handled {
        let length = self.process.segments.remove(&start).ok_or(INVALID)?;
        self.munmap(start, length)
    }

    /// Lets the main stack reach a raised `RLIMIT_STACK`, as compilers ask.
    pub(super) fn grow_stack(&mut self, limit: u64) {
        let stack = self.process.stack.clone();
        let added = (stack.end - limit.min(STACK_SIZES.end)).align_up(PAGE)..stack.start;
        if let Some((_, region)) = self.memory().region(stack.end - 1).filter(|_| self.is_free(&added)) {
            let region = Region::new(region.protection, Sharing::Private, None);
            self.process.stack.start = added.start;
            self.map(added, region);
        }
    }

    pub(super) fn munmap(&mut self, start: Addr, length: u64) -> Handled {
        let range = pages(start, length).ok().filter(|range| !range.is_empty()).ok_or(INVALID)?;
        self.unmap(range);
        DONE
    }

    fn mapped(&self, start: Addr, length: u64) -> Result<Range<Addr>, Errno> {
        let range = pages(start, length)?;
        if self.memory().all(range.clone(), |_| true) { Ok(range) } else { Err(NO_MEMORY) }
    }

    pub(super) fn mprotect(&mut self, start: Addr, length: u64, bits: u64) -> Handled {
        let mut range = self.mapped(start, length)?;
        if bits as i32 & libc::PROT_GROWSDOWN != 0 && self.process.stack.contains(&start) {
            range.start = self.process.stack.start;
        }
        if !range.is_empty() {
            self.machine.memory.update(range, |region| region.protection = protection(bits));
        }
        DONE
    }

    pub(super) fn mremap(
        &mut self,
        start: Addr,
        old_length: u64,
        length: u64,
        flags: i32,
        fixed: Addr,
    ) -> Handled {
        let (mut old, wanted) = (pages(start, old_length)?, pages(start, length)?);
        if old.is_empty() || wanted.is_empty() || flags & !(libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) != 0 {
            return Err(INVALID);
        }
        self.mapped(start, old_length).map_err(|_| Errno(libc::EFAULT))?;
        let length = wanted.end - start;
        // The trace holds no more of a file than was mapped. Callers fall back on a new `mmap`.
        let backing = self.memory().region(old.end - 1).and_then(|(_, region)| region.backing.as_ref());
        if backing.is_some_and(|backing| {
            wanted.end > old.end.max((backing.base + backing.contents.len() as u64).align_up(PAGE))
        }) {
            return Err(NO_MEMORY);
        }
        let new = match flags {
            _ if flags & libc::MREMAP_FIXED != 0 => {
                let new = pages(fixed, length)?;
                let apart = racewit_machine::overlap(&new, &old).is_none();
                Some(new).filter(|new| in_window(new) && apart).ok_or(INVALID)?
            }
            _ if wanted.end <= old.end || self.is_free(&(old.end..wanted.end)) => wanted.clone(),
            libc::MREMAP_MAYMOVE => span(self.memory().find_free(length, GENERAL).ok_or(NO_MEMORY)?, length),
            _ => return Err(NO_MEMORY),
        };
        if wanted.end < old.end {
            self.unmap(wanted.end..old.end);
            old.end = wanted.end;
        }
        if new.start != start {
            self.unmap(new.clone());
            self.machine.memory.relocate(old.clone(), new.start);
        }
        let kept_end = new.start + (old.end - start);
        if let Some((_, last)) = self.memory().region(kept_end - 1).filter(|_| kept_end < new.end) {
            self.map(kept_end..new.end, Region::new(last.protection, last.sharing, last.backing.clone()));
        }
        self.notices.push(Notice::Moved { from: old, to: new.clone() });
        Ok(Reply::Value(new.start.0))
    }

    pub(super) fn madvise(&mut self, start: Addr, length: u64, advice: i32) -> Handled {
        let range = self.mapped(start, length)?;
        match advice {
            _ if range.is_empty() => {}
            libc::MADV_DONTNEED | libc::MADV_FREE => {
                self.machine.memory.discard(range.clone());
                self.notices.push(Notice::Renewed(range));
            }
            // Hints, which change no contents.
            0..=3 | libc::MADV_DONTFORK..=libc::MADV_DODUMP | libc::MADV_COLD..=libc::MADV_POPULATE_WRITE => {
            }
            // Callers of the rest, such as MADV_WIPEONFORK, cope with a kernel that lacks them.
            _ => return Err(INVALID),
        }
        DONE
    }

    pub(super) fn mincore(&mut self, start: Addr, length: u64, vector: Addr) -> Handled {
        let range = self.mapped(start, length)?;
        self.machine.memory.put(vector, &vec![1_u8; ((range.end - start) / PAGE) as usize][..])?;
        DONE
    }

    pub(super) fn msync(&mut self, start: Addr, length: u64) -> Handled {
        let range = self.mapped(start, length)?;
        if self.memory().all(range, |region| region.sharing != Sharing::Shared) {
            DONE
        } else {
            Ok(Reply::Outside)
        }
    }
}

fn protection(bits: u64) -> Protection {
    Protection(bits as u8 & 7)
}

pub(crate) fn in_window(range: &Range<Addr>) -> bool {
    WINDOW.start <= range.start && range.start < range.end && range.end <= WINDOW.end
}
