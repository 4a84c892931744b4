//! Makes the process describe itself as the program, where the kernel would describe racewit.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use racewit_format::{Addr, Launch, ThreadId};
use racewit_guest::calls::{self, Role};
use racewit_guest::{Call, Guest, Process};
use racewit_machine::host::Request;
use rustc_hash::FxHashMap;
use syscalls::Sysno;

use super::Reply;
use super::maps::MappedFiles;
use crate::program::Program;

const NAME_SIZE: usize = 16;

#[derive(Default)]
pub struct Identity {
    executable: Vec<u8>,
    arguments: Vec<u8>,
    environment: Vec<u8>,
    /// The names of threads other than the first, whose name is the process's.
    names: FxHashMap<ThreadId, Vec<u8>>,
    pub files: MappedFiles,
}

/// For a path under the process's own folder in `/proc`, the rest of it, and the thread that it is about.
fn own_entry<'p>(path: &'p [u8], process: &Process) -> Option<(&'p str, Option<ThreadId>)> {
    let (owner, entry) = str::from_utf8(path.strip_prefix(b"/proc/")?).ok()?.split_once('/')?;
    if !matches!(owner, "self" | "thread-self") && owner.parse() != Ok(process.pid) {
        return None;
    }
    let task = entry.strip_prefix("task/").and_then(|rest| {
        let (tid, entry) = rest.split_once('/').unwrap_or((rest, ""));
        Some((entry, Some(process.with_tid(tid.parse().ok()?)?)))
    });
    task.or(Some((entry, None)))
}

impl Identity {
    pub fn set_program(&mut self, launch: &Launch, program: &Program) {
        let joined = |strings: &[Vec<u8>]| {
            strings.iter().flat_map(|string| string.iter().copied().chain([0])).collect()
        };
        *self = Identity {
            executable: program.executable.path.as_os_str().as_bytes().to_vec(),
            arguments: joined(&launch.arguments),
            environment: joined(&launch.environment),
            ..Identity::default()
        };
        program.files().for_each(|file| self.files.add(file));
        let name = launch.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let mut request = Request::new(libc::SYS_prctl, [libc::PR_SET_NAME as u64, 0, 0, 0, 0, 0]);
        request.arguments[1] = request.attach([name, &[0]].concat()).1;
        request.execute();
    }

    pub fn forget(&mut self, thread: ThreadId) {
        self.names.remove(&thread);
    }

    /// The path to give the kernel in place of the guest's, if they differ.
    pub fn real_path(&self, path: &[u8], process: &Process) -> Option<Vec<u8>> {
        match own_entry(path, process)? {
            ("exe", _) => Some(self.executable.clone()),
            (entry, Some(_)) => Some(format!("/proc/self/task/{}/{entry}", process.pid).into_bytes()),
            _ => None,
        }
    }

    pub(super) fn reply(
        &mut self,
        number: Sysno,
        call: &Call,
        guest: &Guest,
        thread: ThreadId,
    ) -> Option<Reply> {
        let (memory, process) = (guest.memory(), &guest.process);
        if number == Sysno::prctl && thread != ThreadId::MAIN {
            return match call.arguments[0] as i32 {
                libc::PR_SET_NAME => {
                    let mut name =
                        calls::string(memory, Addr(call.arguments[1]), NAME_SIZE as u64 - 1).ok()?.to_vec();
                    name.resize(NAME_SIZE, 0);
                    self.names.insert(thread, name);
                    Some((0, None))
                }
                libc::PR_GET_NAME => Some((0, Some(self.names.get(&thread)?.clone()))),
                _ => None,
            };
        }
        let (index, path) = call.path(memory)?;
        let contents = match (own_entry(path, process)?, call.role()) {
            (("exe", _), _) if matches!(number, Sysno::readlink | Sysno::readlinkat) => {
                let length = self.executable.len().min(call.arguments[index + 2] as usize);
                return Some((length as i64, Some(self.executable[..length].to_vec())));
            }
            (("cmdline", _), Role::Open { .. }) => &self.arguments,
            (("environ", _), Role::Open { .. }) => &self.environment,
            (("maps", _), Role::Open { .. }) => &self.files.list(guest),
            (("auxv", _), Role::Open { .. }) => {
                memory.slice(process.auxiliary.start, process.auxiliary.end - process.auxiliary.start).ok()?
            }
            // Writing it must not rename the process.
            (("comm", Some(other)), Role::Open { .. }) if other != ThreadId::MAIN => &[
                self.names
                    .get(&other)
                    .and_then(|name| name.split(|&byte| byte == 0).next())
                    .unwrap_or_default(),
                b"\n",
            ]
            .concat(),
            _ => return None,
        };
        let mut file = File::from(memfd_create(c"proc", MFdFlags::MFD_CLOEXEC).ok()?);
        file.write_all(contents).and_then(|()| file.rewind()).ok()?;
        Some((file.into_raw_fd().into(), None))
    }
}
