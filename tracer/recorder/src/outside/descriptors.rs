//! What the guest's descriptors refer to, and the ones that it must not see.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{fstat, major, minor};
use nix::sys::statfs::{FsType, fstatfs};
use racewit_format::{Answer, Object};
use racewit_guest::Call;
use racewit_guest::calls::{Argument, Role};
use racewit_machine::host::{self, Request};
use rustc_hash::FxHashMap;
use syscalls::Sysno;

pub struct Descriptors {
    /// The trace, and then the pipe to a parent that waits in `vfork`.
    hidden: Vec<RawFd>,
    /// What descriptors 0 to 2 were when recording began.
    standard: [Object; 3],
    objects: FxHashMap<RawFd, Object>,
}

pub fn close(number: RawFd) {
    Request::new(libc::SYS_close, [number as u64, 0, 0, 0, 0, 0]).execute();
}

/// Duplicates a descriptor to a number that few programs reach.
fn out_of_the_way(number: RawFd) -> io::Result<RawFd> {
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0.min(1024) as RawFd;
    let descriptor = host::descriptor(number).ok_or(io::ErrorKind::InvalidInput)?;
    let moved = (3..limit).rev().find_map(|lowest| fcntl(descriptor, FcntlArg::F_DUPFD_CLOEXEC(lowest)).ok());
    moved.ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
}

/// A POSIX message queue calls itself a regular file with no blocks, but it makes its callers wait.
fn is_message_queue(number: RawFd) -> bool {
    const MQUEUE_MAGIC: FsType = FsType(0x1980_0202);
    let system = host::descriptor(number).and_then(|descriptor| fstatfs(descriptor).ok());
    system.is_some_and(|system| system.filesystem_type() == MQUEUE_MAGIC)
}

fn identify(number: RawFd) -> Object {
    let Some(status) = host::descriptor(number).and_then(|descriptor| fstat(descriptor).ok()) else {
        return Object::None;
    };
    let inode = status.st_ino ^ status.st_dev << 40;
    match status.st_mode & libc::S_IFMT {
        libc::S_IFREG if status.st_blocks == 0 && is_message_queue(number) => Object::Stream(inode),
        libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK => Object::File(inode),
        // null, zero, full, random and urandom
        libc::S_IFCHR if major(status.st_rdev) == 1 && (3..=9).contains(&minor(status.st_rdev)) => {
            Object::Inert
        }
        libc::S_IFCHR | libc::S_IFIFO | libc::S_IFSOCK => Object::Stream(inode),
        // Event, timer, signal and epoll descriptors all share one inode.
        _ => Object::Stream(!(number as u64)),
    }
}

impl Descriptors {
    pub fn new(trace: File) -> io::Result<Descriptors> {
        let hidden = vec![out_of_the_way(trace.as_raw_fd())?];
        Ok(Descriptors { hidden, standard: [0, 1, 2].map(identify), objects: FxHashMap::default() })
    }

    pub fn trace(&self) -> RawFd {
        self.hidden[0]
    }

    pub fn duplicate_trace(&self) -> io::Result<File> {
        Ok(host::descriptor(self.trace()).ok_or(io::ErrorKind::InvalidInput)?.try_clone_to_owned()?.into())
    }

    /// Closes the trace, and returns a new descriptor for it that does not share the recording's lock.
    pub fn reopen_trace(&mut self) -> io::Result<File> {
        let reopened = File::open(format!("/proc/self/fd/{}", self.trace()));
        close(self.trace());
        reopened
    }

    /// Replaces the pipe to a waiting parent, and returns the old one.
    pub fn set_parent_pipe(&mut self, pipe: Option<OwnedFd>) -> io::Result<Option<RawFd>> {
        let old = self.hidden.drain(1..).next();
        if let Some(pipe) = pipe {
            self.hidden.push(out_of_the_way(pipe.as_raw_fd()).unwrap_or_else(|_| pipe.into_raw_fd()));
        }
        Ok(old)
    }

    pub fn object(&mut self, number: RawFd) -> Object {
        if let Some(object) = self.objects.get(&number) {
            return *object;
        }
        let object = identify(number);
        // Several of the three may be one terminal, and `/dev/null` is opened for other ends too.
        let others: &[RawFd] = if object == Object::Inert { &[] } else { &[1, 2, 0] };
        let standard = [number]
            .iter()
            .chain(others)
            .copied()
            .find(|&which| self.standard.get(which as usize) == Some(&object));
        match object {
            Object::None => object,
            _ => *self
                .objects
                .entry(number)
                .or_insert(standard.map_or(object, |which| Object::Standard(which as u8))),
        }
    }

    /// What kind of object stands behind a standard descriptor.
    pub fn underlying(&self, object: Object) -> Object {
        if let Object::Standard(which) = object { self.standard[usize::from(which)] } else { object }
    }

    pub fn names_hidden(&self, call: &Call) -> bool {
        call.described().any(|(kind, value)| {
            matches!(kind, Argument::Fd | Argument::Directory) && self.hidden.contains(&(value as RawFd))
        })
    }

    /// Moves a hidden descriptor away from a number that the guest wants.
    pub fn vacate(&mut self, wanted: RawFd) -> io::Result<()> {
        for number in self.hidden.iter_mut().filter(|number| **number == wanted) {
            close(std::mem::replace(number, out_of_the_way(wanted)?));
        }
        Ok(())
    }

    pub fn close_range(&mut self, call: &Call) -> i64 {
        let [mut first, last, flags] = [0, 1, 2].map(|index| call.arguments[index] & 0xffff_ffff);
        // The helper threads must go on sharing the table.
        let flags = flags & !u64::from(libc::CLOSE_RANGE_UNSHARE);
        let close =
            |first, last| Request::new(libc::SYS_close_range, [first, last, flags, 0, 0, 0]).execute();
        self.objects.clear();
        let mut kept: Vec<u64> =
            self.hidden.iter().map(|&number| number as u64).filter(|n| (first..=last).contains(n)).collect();
        kept.sort_unstable();
        for &number in &kept {
            close(std::mem::replace(&mut first, number + 1), number - 1);
        }
        if first > last && !kept.is_empty() { 0 } else { close(first, last) }
    }

    pub fn close_on_exec(&mut self) {
        self.objects.clear();
        let listed = std::fs::read_dir("/proc/self/fd").map(|entries| {
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect::<Vec<RawFd>>()
        });
        for number in listed.unwrap_or_else(|_| (0..1024).collect()) {
            let flags =
                host::descriptor(number).and_then(|descriptor| fcntl(descriptor, FcntlArg::F_GETFD).ok());
            if flags.is_some_and(|flags| flags & libc::FD_CLOEXEC != 0) && !self.hidden.contains(&number) {
                close(number);
            }
        }
    }

    /// Keeps up with a call that has been made.
    pub fn follow(&mut self, call: &Call, answer: &mut Answer) {
        match (call.role(), call.system_number()) {
            (Role::Close, _) => _ = self.objects.remove(&(call.arguments[0] as RawFd)),
            (Role::Duplicate, _) => _ = self.objects.remove(&(answer.result as RawFd)),
            (Role::Open { .. }, _) if answer.result >= 0 => answer.object = identify(answer.result as RawFd),
            (_, Some(Sysno::getdents64)) if answer.result > 0 => {
                self.hide_entries(call.arguments[0] as RawFd, answer)
            }
            _ => {}
        }
    }

    /// Takes the hidden descriptors out of a listing of `/proc/self/fd`.
    fn hide_entries(&self, directory: RawFd, answer: &mut Answer) {
        const NAME: usize = 19;
        let mut rest = &answer.outputs[0][..];
        let entries =
            std::iter::from_fn(|| rest.split_off(..u16::from_le_bytes([*rest.get(16)?, rest[17]]).into()));
        let number = |entry: &[u8]| {
            std::ffi::CStr::from_bytes_until_nul(&entry[NAME..]).ok()?.to_str().ok()?.parse().ok()
        };
        let (hidden, shown): (Vec<_>, Vec<_>) =
            entries.partition(|entry| number(entry).is_some_and(|n| self.hidden.contains(&n)));
        let own = || {
            std::fs::read_link(format!("/proc/self/fd/{directory}"))
                .is_ok_and(|path| path == std::path::Path::new(&format!("/proc/{}/fd", std::process::id())))
        };
        if !hidden.is_empty() && own() {
            answer.outputs[0] = shown.concat().into();
            answer.result = answer.outputs[0].len() as i64;
        }
    }
}
