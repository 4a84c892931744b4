//! Answers the guest's calls from the real kernel and processor.

mod blocking;
mod descriptors;
mod files;
mod identity;
mod maps;
mod marshal;
mod processes;
mod processor;
mod shared;

use std::fs::File;
use std::io;

use bytes::Bytes;
use racewit_format::{Answer, Object, ThreadId};
use racewit_guest::calls::{Callee, Instruction, Role};
use racewit_guest::{Call, Errno, SignalInfo, StoredFile};
use racewit_machine::host::{self, NOT_STARTED, Request};
use rustc_hash::FxHashMap;
use syscalls::Sysno;

pub use marshal::is_private;
pub use processes::Replacement;
pub use processor::{cpu_vendor, random};

use crate::helpers::Helpers;
use crate::session::{Failure, Session};
use blocking::Blocking;
use descriptors::Descriptors;
use identity::Identity;
use marshal::Layout;
use shared::SharedMemory;

pub struct Outside {
    pub descriptors: Descriptors,
    pub helpers: Helpers,
    pub identity: Identity,
    pub shared: SharedMemory,
    /// The calls that helpers are in.
    pending: FxHashMap<ThreadId, (Answer, Layout)>,
    /// The POSIX timers, which `execve` deletes.
    timers: Vec<u32>,
}

impl Outside {
    pub fn new(trace: File) -> io::Result<Outside> {
        Ok(Outside {
            descriptors: Descriptors::new(trace)?,
            helpers: Helpers::new(),
            identity: Identity::default(),
            shared: SharedMemory::default(),
            pending: FxHashMap::default(),
            timers: Vec::new(),
        })
    }
}

/// A call's result and outputs, when racewit gives them itself.
type Reply = (i64, Option<Vec<u8>>);

impl Session {
    /// Answers the thread's call, or hands it to a helper.
    pub fn start_call(&mut self, thread: ThreadId) -> Result<(), Failure> {
        let call = *self.guest.process.call(thread).expect("the thread is in a call");
        self.journal.switch(&mut self.guest, thread);
        let mut answer = self.guest.blank_answer(thread);
        answer.object =
            call.descriptor().map_or(Object::None, |number| self.outside.descriptors.object(number));
        let (result, output) = match (call.callee, call.role()) {
            (Callee::Instruction(Instruction::SharedAccess), _) => return self.access_shared(&call, answer),
            (Callee::Instruction(Instruction::SleepRemainder), _) => {
                (self.turns.left_for(thread).unwrap_or_default().as_nanos() as i64, None)
            }
            (Callee::Instruction(instruction), _) => processor::execute(instruction, &call),
            _ if self.outside.descriptors.names_hidden(&call) => (Errno(libc::EBADF).result(), None),
            (_, Role::Fork) => return self.fork(&call, answer),
            (_, Role::Exec) => match self.prepare_exec(&call)? {
                Some(errno) => (errno.result(), None),
                None => return Ok(()),
            },
            (Callee::System(Sysno::mmap), _) => return self.map_file(&call, answer),
            (Callee::System(Sysno::shmat), _) => return self.attach_segment(&call, answer),
            (Callee::System(number), _) => match self.reply(number, &call, answer.object)? {
                Some(reply) => reply,
                None => return self.pass_on(&call, answer),
            },
        };
        answer.outputs.extend(output.map(Bytes::from));
        self.answer(Answer { result, ..answer }, None)
    }

    /// The calls that the kernel would answer wrongly for the guest, or slowly.
    fn reply(&mut self, number: Sysno, call: &Call, object: Object) -> io::Result<Option<Reply>> {
        Ok(match number {
            Sysno::close_range => Some((self.outside.descriptors.close_range(call), None)),
            Sysno::dup2 | Sysno::dup3 => {
                self.outside.descriptors.vacate(call.arguments[1] as i32).map(|()| None)?
            }
            // Callers fall back on `write`, which lets a replay show what was written.
            Sysno::copy_file_range
                if matches!(
                    self.outside.descriptors.object(call.arguments[2] as i32),
                    Object::Standard(_)
                ) =>
            {
                Some((Errno(libc::EXDEV).result(), None))
            }
            _ if object != Object::None => None,
            _ => self.outside.identity.reply(number, call, &self.guest, self.journal.current()),
        })
    }

    fn pass_on(&mut self, call: &Call, answer: Answer) -> Result<(), Failure> {
        let thread = self.journal.current();
        loop {
            let (mut request, layout) = match self.outside.marshal(call, &self.guest) {
                Ok(marshalled) => marshalled,
                Err(errno) => return self.answer(Answer { result: errno.result(), ..answer }, None),
            };
            let alone = self.guest.process.threads().len() == 1;
            let object = self.outside.descriptors.underlying(answer.object);
            let result = match blocking::classify(call, object, self.guest.memory(), alone) {
                Blocking::Never => request.execute(),
                Blocking::Alone => {
                    self.journal.pause(&self.guest);
                    // The call may have brought a signal mask of its own.
                    if self.take_signals()? {
                        NOT_STARTED
                    } else {
                        request.execute_unless(&host::signals::PENDING)
                    }
                }
                Blocking::Maybe => match blocking::attempt(call, &mut request) {
                    Some(result) => result,
                    None => {
                        let (request, layout) =
                            self.outside.marshal(call, &self.guest).unwrap_or((request, layout));
                        self.outside.pending.insert(thread, (answer, layout));
                        return Ok(self.outside.helpers.start(thread, request)?);
                    }
                },
            };
            if is_interruption(result) {
                self.take_signals()?;
                if self.guest.process.ended.is_some() || self.is_past_deadline() {
                    return Ok(());
                }
                self.journal.switch(&mut self.guest, thread);
                if !self.guest.has_deliverable_signal(thread) {
                    continue;
                }
            }
            return self.conclude(call, Answer { result, ..answer }, request, layout);
        }
    }

    /// Takes in what a helper has brought back.
    pub fn finish_call(&mut self, thread: ThreadId, request: Request, result: i64) -> Result<(), Failure> {
        let (answer, layout) = self.outside.pending.remove(&thread).expect("the helper had a call");
        let call = *self.guest.process.call(thread).expect("the thread is in a call");
        self.journal.switch(&mut self.guest, thread);
        if is_interruption(result) && !self.guest.has_deliverable_signal(thread) {
            return self.pass_on(&call, answer);
        }
        self.conclude(&call, Answer { result, ..answer }, request, layout)?;
        // The kernel has sent the signal to the helper, which blocks it.
        if result == Errno(libc::EPIPE).result() && blocking::message_flags(&call) & libc::MSG_NOSIGNAL == 0 {
            self.raise(SignalInfo::new(libc::SIGPIPE, libc::SI_USER, self.guest.process.pid.into()))?;
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        call: &Call,
        mut answer: Answer,
        request: Request,
        layout: Layout,
    ) -> Result<(), Failure> {
        answer.outputs = layout.outputs(request, answer.result, &self.outside.shared);
        self.outside.descriptors.follow(call, &mut answer);
        if let (Some(Sysno::timer_create), 0, Some(id)) =
            (call.system_number(), answer.result, answer.outputs.last())
        {
            self.outside.timers.push(id.iter().rev().fold(0, |id, &byte| id << 8 | u32::from(byte)));
        }
        if call.system_number().is_some_and(changes_credentials) {
            self.outside.helpers.retire_idle();
        }
        self.answer(answer, None)
    }

    fn answer(&mut self, answer: Answer, file: Option<&StoredFile>) -> Result<(), Failure> {
        Ok(self.journal.answer(&mut self.guest, answer, file)?)
    }
}

/// Credentials belong to a kernel thread, so helpers that began before such a call have stale ones.
fn changes_credentials(number: Sysno) -> bool {
    use Sysno::*;
    matches!(
        number,
        setuid
            | setgid
            | setreuid
            | setregid
            | setresuid
            | setresgid
            | setfsuid
            | setfsgid
            | setgroups
            | capset
    )
}

fn is_interruption(result: i64) -> bool {
    result == NOT_STARTED || result == Errno(libc::EINTR).result()
}
