//! The identity of files and paths, and the conditions under which operations on files commute.

use std::hash::BuildHasher;

use bytes::Bytes;
use racewit_format::{Answer, Object};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use syscalls::Sysno;

use crate::descriptors::{DescriptionKind, DescriptorTable, ObjectId};
use crate::request::Request;

const STAT_SIZE_OFFSET: usize = std::mem::offset_of!(libc::stat, st_size);

/// Returns a hash of each component of `path`. Directories are ignored, so equal names conflict.
pub(crate) fn hash_components(path: &[u8]) -> impl DoubleEndedIterator<Item = u64> {
    let components = path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    components.map(|name| FxBuildHasher.hash_one(name))
}

pub(crate) fn hash_file_name(path: &[u8]) -> u64 {
    hash_components(path).next_back().unwrap_or(0)
}

/// Whether `path` can show the state of this process or of its kernel objects.
pub(crate) fn is_process_path(path: &[u8]) -> bool {
    let starts_with_any =
        |prefixes: &[&str]| prefixes.iter().any(|prefix| path.starts_with(prefix.as_bytes()));
    starts_with_any(&["/proc", "/dev/fd", "/dev/std", "/dev/mqueue", "/dev/pts"])
        && !starts_with_any(&["/proc/sys/vm/", "/proc/cpuinfo", "/proc/meminfo"])
}

/// Returns the flags of `open`, `openat` or `creat`.
pub(crate) fn get_open_flags(request: &Request) -> Option<i32> {
    match request.call.system_number()? {
        Sysno::open => Some(request.call.arguments[1] as i32),
        Sysno::openat => Some(request.call.arguments[2] as i32),
        Sysno::creat => Some(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC),
        _ => None,
    }
}

/// The fields of `struct stat` or `struct statx` that decide what the result depends on.
pub(crate) struct FileStatus {
    /// As in [`Object::File`].
    pub inode: u64,
    pub file_type: u32,
    pub link_count: u32,
}

impl FileStatus {
    /// Parses the result of a call of the `stat` family.
    pub fn parse(number: Sysno, answer: &Answer) -> Option<FileStatus> {
        let output = answer.outputs.first().filter(|_| answer.result == 0)?;
        let long = |offset: usize| Some(u64::from_le_bytes(*output.get(offset..)?.first_chunk()?));
        let int = |offset: usize| long(offset).map(|value| value as u32);
        let (device, inode, link_count, mode) = match number {
            Sysno::statx => (libc::makedev(int(136)?, int(140)?), long(32)?, int(16)?, int(28)?),
            Sysno::stat | Sysno::lstat | Sysno::fstat | Sysno::newfstatat => {
                (long(0)?, long(8)?, int(16)?, int(24)?)
            }
            _ => return None,
        };
        Some(FileStatus { inode: inode ^ device << 40, file_type: mode & libc::S_IFMT, link_count })
    }
}

#[derive(Clone, Default)]
pub(crate) struct Files {
    /// For each inode that the process has opened with `O_CREAT`: the file's id, and the hash of its name.
    created: FxHashMap<u64, (ObjectId, u64)>,
    /// The files that are mapped as shared memory, or have had a failed or short write.
    unlisted: FxHashSet<ObjectId>,
    /// The files on which the process has used a lock, which `close` can release.
    locked: FxHashSet<ObjectId>,
    /// Whether inotify, `F_NOTIFY` or a lease can report operations on files.
    pub is_watched: bool,
    /// Whether the process has created a link, or has entered `/proc`.
    pub has_path_aliases: bool,
    /// Whether the process has set `RLIMIT_FSIZE`.
    pub has_size_limit: bool,
}

impl Files {
    pub fn get_id(&self, inode: u64) -> ObjectId {
        self.created.get(&inode).map_or(ObjectId::from_hash(inode), |(id, _)| *id)
    }

    /// Returns the id of the file that `request` has opened. File systems reuse the inode of a deleted file
    /// at once, so an inode that is created again under another name gets a new id.
    pub fn identify_opened_file(
        &self,
        request: &Request,
        answer: &Answer,
        descriptors: &DescriptorTable,
    ) -> Option<ObjectId> {
        let Object::File(inode) = answer.object else { return None };
        let (id, name) = (self.get_id(inode), hash_file_name(request.get_paths().next()?));
        let is_open = || {
            let mut kinds = descriptors.get_descriptions().map(|description| description.kind);
            kinds.any(|kind| matches!(kind, DescriptionKind::File(file) if file.id == id))
        };
        let is_reused = get_open_flags(request).is_some_and(|flags| flags & libc::O_CREAT != 0)
            && self.created.get(&inode).is_some_and(|(_, old_name)| *old_name != name)
            && !self.has_path_aliases
            && !is_open();
        Some(if is_reused { ObjectId::from_hash(FxBuildHasher.hash_one((id, name))) } else { id })
    }

    pub fn add_created_file(&mut self, inode: u64, id: ObjectId, name: u64) {
        self.created.insert(inode, (id, name));
    }

    /// Whether the commutation list applies to the operations on the file `id`.
    pub fn is_listed(&self, id: ObjectId) -> bool {
        !self.is_watched && !self.unlisted.contains(&id)
    }

    pub fn mark_unlisted(&mut self, id: ObjectId) {
        self.unlisted.insert(id);
    }

    pub fn is_locked(&self, id: ObjectId) -> bool {
        self.locked.contains(&id)
    }

    pub fn mark_locked(&mut self, id: ObjectId) {
        self.locked.insert(id);
    }
}

/// Adds `length` to the file size in the successful `answer` to `lseek`, `fstat` or `newfstatat`.
pub(crate) fn add_to_size(answer: &mut Answer, length: i64) {
    let Some(output) = answer.outputs.first_mut() else {
        answer.result = answer.result.saturating_add(length);
        return;
    };
    let mut status = output.to_vec();
    if let Some(size) = status.get_mut(STAT_SIZE_OFFSET..).and_then(|rest| rest.first_chunk_mut()) {
        *size = i64::from_le_bytes(*size).saturating_add(length).to_le_bytes();
    }
    *output = Bytes::from(status);
}
