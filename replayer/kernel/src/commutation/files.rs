//! The commutation rules for regular files and directories. Operations commute if they name different files
//! and no component of one path is the name that the other changes.

use racewit_format::{Object, Role};
use syscalls::Sysno;

use super::Classifier;
use crate::dependencies::Assumption;
use crate::dependencies::DependencyKind::{Append, Follow, Read, Update};
use crate::dependencies::Resource::*;
use crate::descriptors::{DescriptionKind, ObjectId, OpenFile};
use crate::files::{FileStatus, get_open_flags, hash_components, hash_file_name, is_process_path};
use crate::model::{FlagAccess, get_flag_access};

impl Classifier<'_> {
    /// Adds what can make another process change a file.
    fn add_file_causes(&mut self) {
        self.dependencies.add(Read, [Kernel]);
        if self.model.has_relatives {
            self.dependencies.add(Follow, [AllNames, AllDataFiles, AllLogFiles, AllConnections]);
            self.dependencies.observes_pending_inputs = true;
        }
        self.dependencies.assume(Assumption::IndependentFiles);
    }

    /// Adds what the successful result of a call of the `stat` family depends on.
    fn add_status(&mut self, number: Sysno) -> Option<()> {
        let Some(status) = FileStatus::parse(number, self.answer?) else { return Some(()) };
        if !matches!(status.file_type, libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK) {
            return None;
        }
        self.dependencies.add(Read, [File(self.model.files.get_id(status.inode))]);
        let has_one_name = status.file_type != libc::S_IFDIR && status.link_count == 1;
        self.dependencies.add(Read, (!has_one_name).then_some(AllNames));
        Some(())
    }

    pub(super) fn add_path_call(&mut self, number: Sysno) -> Option<()> {
        use Sysno::*;
        let (files, request, answer) = (&self.model.files, self.request, self.answer?);
        let has_unlisted_directory = self
            .model
            .get_descriptions_of(request.call)
            .any(|directory| !matches!(directory.kind, DescriptionKind::File(_)));
        if files.is_watched
            || files.has_path_aliases
            || has_unlisted_directory
            || request.get_paths().any(is_process_path)
        {
            return None;
        }
        let open_flags = get_open_flags(request);
        let changes_name = match (number, open_flags) {
            (
                stat | lstat | newfstatat | statx | access | faccessat | faccessat2 | readlink | readlinkat,
                _,
            ) => false,
            (unlink | mkdir | mkdirat | rename | renameat | renameat2, _) => true,
            (unlinkat, _) if request.call.arguments[2] as i32 & libc::AT_REMOVEDIR == 0 => true,
            (_, Some(flags)) if answer.result < 0 || matches!(answer.object, Object::File(_)) => {
                flags & (libc::O_CREAT | libc::O_TRUNC) != 0
            }
            (_, Some(_)) if answer.object == Object::Inert => return Some(()),
            _ => return None,
        };
        // These errors come from the other end of a FIFO, a lease, a running program or a directory's entries.
        if [libc::ENXIO, libc::EAGAIN, libc::ETXTBSY, libc::ENOTEMPTY, libc::ENOSPC]
            .into_iter()
            .any(|errno| self.has_failed_with(errno))
        {
            return None;
        }
        self.add_file_causes();
        self.add_status(number)?;
        for directory in self.model.get_descriptions_of(request.call) {
            if let DescriptionKind::File(file) = directory.kind {
                self.dependencies.add(Read, [Name(file.name)]);
            }
        }
        self.dependencies.add(Read, request.get_paths().flat_map(hash_components).map(Name));
        if changes_name && answer.result >= 0 {
            self.dependencies.add(Update, request.get_paths().map(hash_file_name).map(Name));
            self.dependencies.add(Append, [AllNames, AllOutputs]);
        }
        if let Some(flags) = open_flags
            && let Some(id) = files.identify_opened_file(request, answer, &self.model.descriptors)
        {
            if !files.is_listed(id) {
                return None;
            }
            match flags & libc::O_ACCMODE {
                _ if flags & libc::O_TRUNC != 0 => self.dependencies.add(Update, [File(id), FileBase(id)]),
                _ if changes_name => self.dependencies.add(Append, [File(id)]),
                libc::O_WRONLY => {}
                _ => self.dependencies.add(Read, [File(id)]),
            }
        }
        Some(())
    }

    pub(super) fn add_file_call(
        &mut self,
        number: Sysno,
        description: ObjectId,
        file: OpenFile,
    ) -> Option<()> {
        use Sysno::*;
        let (files, call) = (&self.model.files, self.request.call);
        // The recorder gives the file behind the console another object.
        if !files.is_listed(file.id)
            || self.answer.is_some_and(|answer| matches!(answer.object, Object::Standard(_)))
        {
            return None;
        }
        let contents = if file.is_write_only() { AllLogFiles } else { AllDataFiles };
        match number {
            write | writev | pwrite64 | pwritev if !files.has_size_limit && self.is_complete_write() => {
                self.dependencies
                    .add(Append, matches!(number, write | writev).then_some(Offset(description)));
                let is_appending = file.is_append_only() && matches!(number, write | writev);
                self.dependencies.add(Append, [File(file.id), contents, AllOutputs]);
                self.dependencies
                    .add(Append, [if is_appending { AppendedLengths } else { FileBase(file.id) }]);
                return Some(());
            }
            _ if self
                .answer
                .is_some_and(|answer| self.model.get_appended_length(self.request, answer).is_some()) =>
            {
                let has_one_name =
                    FileStatus::parse(number, self.answer?).is_none_or(|status| status.link_count == 1);
                self.dependencies.add(Read, [Kernel, FileBase(file.id), AppendedLengths]);
                if self.model.has_relatives {
                    self.add_file_causes();
                }
                self.dependencies.add(
                    Read,
                    (number != lseek).then_some(if has_one_name { Name(file.name) } else { AllNames }),
                );
                return Some(());
            }
            close if !files.is_locked(file.id) => {
                self.dependencies
                    .add(Append, (self.model.has_relatives && file.is_writable()).then_some(contents));
                return Some(());
            }
            // With `O_APPEND`, `F_SETFL` changes what a write does.
            _ if call.role() == Role::Control
                && number == fcntl
                && call.arguments[1] as i32 == libc::F_SETFL =>
            {
                return None;
            }
            newfstatat if !self.request.get_paths().all(<[u8]>::is_empty) => return None,
            fstat | newfstatat => {
                self.add_status(number)?;
                self.dependencies.add(Read, [Name(file.name)]);
            }
            _ if let Some(flag_access) = get_flag_access(call) => {
                self.dependencies
                    .add(if flag_access == FlagAccess::Get { Read } else { Update }, [Flags(description)]);
                self.dependencies.add(Follow, [Kernel]);
                if self.model.has_relatives && matches!(number, fcntl | ioctl) {
                    self.add_file_causes();
                }
                return Some(());
            }
            read | readv => {
                // A read at the end of the file does not move the offset.
                self.dependencies
                    .add(if self.answer?.result == 0 { Read } else { Update }, [Offset(description)]);
                self.dependencies.add(Read, [File(file.id)]);
            }
            lseek => {
                let uses_size = !matches!(call.arguments[2] as i32, libc::SEEK_SET | libc::SEEK_CUR)
                    || file.flags & libc::O_APPEND != 0;
                self.dependencies.add(Update, [Offset(description)]);
                self.dependencies.add(Read, uses_size.then_some(File(file.id)));
            }
            getdents | getdents64 => {
                self.dependencies.add(Update, [Offset(description)]);
                self.dependencies.add(Read, [AllNames]);
            }
            pread64 | preadv => self.dependencies.add(Read, [File(file.id)]),
            mmap if call.arguments[3] as i32 & libc::MAP_SHARED == 0 => {
                self.dependencies.add(Read, [File(file.id)])
            }
            _ => return None,
        }
        self.add_file_causes();
        Some(())
    }
}
