//! `fork`, `vfork` and `execve`.
//!
//! A fork forks the recorder, and the child begins a stream of its own. A `vfork` child runs on a
//! copy too, and sends back what it wrote when it exits or execs. An exec loads the new program in
//! place, so the trace stays open even after the program has given up its privileges.

use std::fs::File;
use std::io::{self, Read};

use bytes::Bytes;
use nix::fcntl::OFlag;
use nix::sys::resource::{Resource, getrlimit};
use racewit_format::{Addr, Answer, Event, Start};
use racewit_guest::{Call, Errno, Guest, Sink, Unsupported, calls};
use racewit_machine::Memory;
use racewit_machine::host::{self, Request};

use super::{Outside, descriptors};
use crate::helpers::Helpers;
use crate::program::Program;
use crate::session::{Failure, Session, new_stream};

/// The kernel's limit on one argument or environment string.
const STRING_LIMIT: u64 = 32 * 4096;

type Strings = Vec<Vec<u8>>;

pub struct Replacement {
    pub program: Program,
    pub environment: Strings,
}

impl Session {
    pub(super) fn fork(&mut self, call: &Call, answer: Answer) -> Result<(), Failure> {
        let clone = call.clone_arguments();
        let pipe = clone.has(libc::CLONE_VFORK).then(|| nix::unistd::pipe2(OFlag::O_CLOEXEC)).transpose();
        let pipe = pipe.map_err(io::Error::from)?;
        self.outside.shared.prepare_for_fork(self.guest.memory())?;
        let child = new_stream();
        // Signals that the parent has queued are not the child's.
        let forked = host::signals::blocked(|| {
            host::fork().inspect(|pid| while pid.is_none() && host::signals::take().is_some() {})
        });
        match forked {
            Err(error) => self.answer(
                Answer { result: -i64::from(error.raw_os_error().unwrap_or(libc::EAGAIN)), ..answer },
                None,
            ),
            Ok(Some(pid)) => {
                self.journal.note(&self.guest, Event::Fork { child });
                self.children.push(child);
                let mut written = Vec::new();
                if let Some((reader, writer)) = pipe {
                    drop(writer);
                    File::from(reader).read_to_end(&mut written)?;
                }
                let mut answer =
                    Answer { result: pid.into(), outputs: unframe(written.into()).collect(), ..answer };
                if clone.has(libc::CLONE_PIDFD) {
                    let number =
                        Request::new(libc::SYS_pidfd_open, [pid.into(), 0, 0, 0, 0, 0]).execute() as i32;
                    answer
                        .outputs
                        .push([&clone.parent_tid.0.to_le_bytes()[..], &number.to_le_bytes()].concat().into());
                }
                self.answer(answer, None)
            }
            Ok(None) => {
                let outside = &mut self.outside;
                std::mem::forget(std::mem::replace(&mut outside.helpers, Helpers::new()));
                outside.pending.clear();
                outside.timers.clear();
                let inherited = outside.descriptors.set_parent_pipe(pipe.map(|(_, writer)| writer))?;
                inherited.into_iter().for_each(descriptors::close);
                self.journal.sink.restart(outside.descriptors.trace())?;
                self.journal.sink.options.deadline.map(crate::deadline::start_timers).transpose()?;
                self.journal.sink.start(child, Start::Fork { parent: self.stream });
                (self.stream, self.children) = (child, Vec::new());
                self.inherited_threads = self.guest.process.created - 1;
                // Its mapping of the earlier trace goes with it.
                self.destination = None;
                self.journal.sink.push(Event::Forked { pid: std::process::id() });
                self.guest.become_child(self.journal.current(), std::process::id());
                match clone.has(libc::CLONE_VM) {
                    true => self.guest.machine.memory.checkpoint(),
                    false => self.guest.machine.memory.commit(),
                }
                Ok(())
            }
        }
    }

    /// Readies the program that is to replace this one, or says why the call fails.
    pub(super) fn prepare_exec(&mut self, call: &Call) -> Result<Option<Errno>, Failure> {
        let (path, arguments, environment) = match self.exec_request(call) {
            Ok(request) => request,
            Err(errno) => return Ok(Some(errno)),
        };
        match Program::open(&path, arguments) {
            Ok(program) => self.replacement = Some(Replacement { program, environment }),
            Err(error) => {
                let unsupported =
                    || Unsupported(format!("{:?}: it is {error}", String::from_utf8_lossy(&path)));
                return Ok(Some(Errno(error.errno().ok_or_else(unsupported)?)));
            }
        }
        Ok(None)
    }

    /// The path, arguments and environment of an `execve` or `execveat`.
    fn exec_request(&self, call: &Call) -> Result<(Vec<u8>, Strings, Strings), Errno> {
        let memory = self.guest.memory();
        let (index, path) = call.path(memory).ok_or(Errno(libc::EFAULT))?;
        let path = match (index, call.arguments[0] as i32, call.arguments[4] as i32) {
            (0, ..) | (_, libc::AT_FDCWD, _) => path.to_vec(),
            _ if path.starts_with(b"/") => path.to_vec(),
            (_, folder, _) if !path.is_empty() => [format!("/dev/fd/{folder}/").as_bytes(), path].concat(),
            (_, file, flags) if flags & libc::AT_EMPTY_PATH != 0 => format!("/dev/fd/{file}").into_bytes(),
            _ => return Err(Errno(libc::ENOENT)),
        };
        let path = self.outside.identity.real_path(&path, &self.guest.process).unwrap_or(path);
        // The kernel gives the strings and their pointers a quarter of the stack, within these bounds.
        let stack = getrlimit(Resource::RLIMIT_STACK).map_or(u64::MAX, |(soft, _)| soft);
        let mut room = (stack / 4).clamp(STRING_LIMIT, 6 << 20);
        let arguments = strings(memory, Addr(call.arguments[index + 1]), &mut room)?;
        Ok((path, arguments, strings(memory, Addr(call.arguments[index + 2]), &mut room)?))
    }
}

impl Outside {
    pub fn prepare_for_exec(&mut self, guest: &Guest) {
        self.helpers.abandon_all();
        self.pending.clear();
        self.shared = Default::default();
        for timer in self.timers.drain(..) {
            Request::new(libc::SYS_timer_delete, [timer.into(), 0, 0, 0, 0, 0]).execute();
        }
        self.descriptors.close_on_exec();
        self.release_parent(guest);
    }

    /// Lets a parent in `vfork` go on, with what this process has written to their memory.
    pub fn release_parent(&mut self, guest: &Guest) {
        let Ok(Some(pipe)) = self.descriptors.set_parent_pipe(None) else { return };
        let frames = guest.memory().changes().into_iter().map(|(address, bytes)| {
            [&(8 + bytes.len() as u64).to_le_bytes(), &address.0.to_le_bytes(), &bytes[..]].concat()
        });
        let message: Vec<u8> = frames.flatten().collect();
        let mut rest = &message[..];
        host::signals::blocked(|| {
            while let Some(Ok(count @ 1..)) =
                host::descriptor(pipe).map(|pipe| nix::unistd::write(pipe, rest))
            {
                rest = &rest[count..];
            }
        });
        descriptors::close(pipe);
    }
}

/// Cuts a message into the frames that a length precedes.
fn unframe(mut message: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = u64::from_le_bytes(*message.first_chunk()?) as usize;
        (message.len() - 8 >= length).then(|| message.split_to(8 + length).slice(8..))
    })
}

/// The strings of a null-terminated array, whose size is taken from `room`.
fn strings(memory: &Memory, list: Addr, room: &mut u64) -> Result<Strings, Errno> {
    let mut strings = Vec::new();
    while !list.is_null()
        && let address @ 1.. = memory.get::<u64>(list + 8 * strings.len() as u64)?
    {
        let string = calls::string(memory, Addr(address), STRING_LIMIT)?;
        let length = string.len() as u64 + 1;
        *room = room.checked_sub(length + 8).filter(|_| length <= STRING_LIMIT).ok_or(Errno(libc::E2BIG))?;
        strings.push(string.to_vec());
    }
    Ok(strings)
}
