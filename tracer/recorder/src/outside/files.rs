//! Mappings of descriptors. The guest gets a copy of what the trace stores, so the two cannot differ.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::fstat;
use nix::sys::uio::pread;
use racewit_format::{Addr, Answer, Object};
use racewit_guest::loader::Image;
use racewit_guest::{Call, MappedAs, Unsupported};
use racewit_machine::host::{self, FileMap, Request, SharedMapping};
use racewit_machine::{PAGE, Reg, span};

use crate::log::CapturedFile;
use crate::session::{Failure, Session};

/// Copying a library of this size would cost more than most programs take to start, so the guest maps
/// the file itself. Rewriting it in place would wreck the program without racewit too.
const LARGE_LIBRARY: i64 = 4 << 20;

enum Mapping {
    Copy(CapturedFile),
    Shared(SharedMapping),
    Zeros(MappedAs),
}

impl Session {
    pub(super) fn map_file(&mut self, call: &Call, answer: Answer) -> Result<(), Failure> {
        match open_mapping(call, answer.object) {
            Err(error) => self.answer(failed(answer, &error), None),
            Ok(Mapping::Zeros(how)) => self.answer(Answer { result: how as i64, ..answer }, None),
            Ok(Mapping::Copy(file)) => {
                if call.arguments[3] as i32 & libc::MAP_DENYWRITE != 0
                    && call.arguments[5] == 0
                    && let Ok(Err(error)) =
                        Image::parse(&file.stored.contents).map(|image| image.refuse_sanitizers())
                {
                    return Err(Unsupported(format!("{:?}: it is {error}", file.path)).into());
                }
                self.journal.sink.store(&file);
                self.outside.identity.files.add(&file);
                self.answer(
                    Answer { result: MappedAs::Private as i64, file: Some(file.stored.id), ..answer },
                    Some(&file.stored),
                )
            }
            Ok(Mapping::Shared(mapping)) => {
                let length = call.arguments[1].next_multiple_of(PAGE);
                self.share(Answer { result: MappedAs::Shared as i64, ..answer }, mapping, length)
            }
        }
    }

    /// The answer to `shmat` is the segment's length, since the model picks the address.
    pub(super) fn attach_segment(&mut self, call: &Call, answer: Answer) -> Result<(), Failure> {
        let [id, _, flags, ..] = call.arguments;
        match SharedMapping::attach(id as i32, flags as i32 & libc::SHM_RDONLY == 0) {
            Ok((mapping, length)) => self.share(Answer { result: length as i64, ..answer }, mapping, length),
            Err(error) => self.answer(failed(answer, &error), None),
        }
    }

    fn share(&mut self, answer: Answer, mapping: SharedMapping, length: u64) -> Result<(), Failure> {
        self.answer(answer, None)?;
        let start = self.guest.cpu(self.journal.current())[Reg::Rax];
        if start as i64 > 0 {
            self.outside.shared.add(span(Addr(start), length), mapping);
        }
        Ok(())
    }
}

fn failed(answer: Answer, error: &io::Error) -> Answer {
    Answer { result: -i64::from(error.raw_os_error().unwrap_or(libc::ENOMEM)), ..answer }
}

fn open_mapping(call: &Call, object: Object) -> io::Result<Mapping> {
    let [_, length, protection, flags, number, offset] = call.arguments;
    let length = length.next_multiple_of(PAGE);
    let descriptor = host::descriptor(number as i32).ok_or(io::Error::from_raw_os_error(libc::EBADF))?;
    let shared = flags as i32 & libc::MAP_SHARED != 0;
    let read_write = fcntl(descriptor, FcntlArg::F_GETFL)? & libc::O_ACCMODE == libc::O_RDWR;
    // A real mapping fails where the guest's should.
    let writes = shared && protection as i32 & libc::PROT_WRITE != 0;
    let map = |writable| SharedMapping::new(descriptor.as_raw_fd(), offset, length, writable);
    let real = map(shared && read_write || writes).or_else(|_| map(writes))?;
    if object == Object::Inert {
        return Ok(Mapping::Zeros(if shared { MappedAs::SharedZeros } else { MappedAs::Private }));
    }
    let status = fstat(descriptor)?;
    if status.st_mode & libc::S_IFMT != libc::S_IFREG
        || shared && (read_write || is_being_written(descriptor))
    {
        return Ok(Mapping::Shared(real));
    }
    let path = std::fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).unwrap_or_default();
    let mut magic = [0; 4];
    if !read_write && pread(descriptor, &mut magic, 0) == Ok(4) && magic == *b"\x7fELF" {
        let file = CapturedFile::whole(descriptor, path)?;
        file.map.iter().filter(|_| status.st_size >= LARGE_LIBRARY).for_each(FileMap::lend);
        return Ok(Mapping::Copy(file));
    }
    let mut contents = vec![0; length.min((status.st_size as u64).saturating_sub(offset)) as usize];
    let mut done = 0;
    while let count @ 1.. = pread(descriptor, &mut contents[done..], (offset + done as u64) as i64)? {
        done += count;
    }
    Ok(Mapping::Copy(CapturedFile::part(contents.into(), offset, path)))
}

/// The kernel refuses a read lease on a file that anyone has open or mapped for writing.
fn is_being_written(descriptor: BorrowedFd<'_>) -> bool {
    const F_SETSIG: i32 = 10;
    const F_GETSIG: i32 = 11;
    let control = |command: i32, argument: i32| {
        Request::new(
            libc::SYS_fcntl,
            [descriptor.as_raw_fd() as u64, command as u64, argument as u64, 0, 0, 0],
        )
        .execute()
    };
    // The program's own lease must stay.
    if control(libc::F_GETLEASE, 0) != libc::F_UNLCK.into() {
        return false;
    }
    // A writer that comes during the lease would otherwise kill the program with SIGIO.
    let signal = control(F_GETSIG, 0);
    control(F_SETSIG, host::signals::INTERRUPT);
    let result = control(libc::F_SETLEASE, libc::F_RDLCK);
    control(libc::F_SETLEASE, libc::F_UNLCK);
    control(F_SETSIG, signal as i32);
    result == -i64::from(libc::EAGAIN)
}
