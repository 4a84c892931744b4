//! The call that a thread is in, together with the guest state that its arguments point to.

use racewit_format::{Addr, Answer, ThreadId};
use racewit_guest::calls::{self, Argument, Flow};
use racewit_guest::{Call, Errno, Guest};
use racewit_machine::{Memory, span};

pub(crate) const PATH_MAX: u64 = libc::PATH_MAX as u64;

#[derive(Clone, Copy)]
pub(crate) struct Request<'g> {
    pub guest: &'g Guest,
    pub thread: ThreadId,
    pub call: &'g Call,
}

impl<'g> Request<'g> {
    /// Returns `None` if `thread` is not in a call.
    pub fn new(guest: &'g Guest, thread: ThreadId) -> Option<Request<'g>> {
        Some(Request { guest, thread, call: guest.process.call(thread)? })
    }

    pub fn memory(&self) -> &'g Memory {
        self.guest.memory()
    }

    pub fn build_answer(&self, result: i64) -> Answer {
        Answer { result, ..self.guest.blank_answer(self.thread) }
    }

    pub fn build_error(&self, errno: i32) -> Answer {
        self.build_answer(Errno(errno).result())
    }

    /// Returns the path arguments. An unreadable path is empty.
    pub fn get_paths(&self) -> impl Iterator<Item = &'g [u8]> + use<'g> {
        let memory = self.memory();
        let addresses = self.call.described().filter(|(kind, _)| *kind == Argument::Path);
        addresses.map(move |(_, address)| calls::string(memory, Addr(address), PATH_MAX).unwrap_or_default())
    }

    /// Whether all memory that the kernel reads for the call is readable.
    pub fn can_load_inputs(&self) -> bool {
        self.call.buffers(self.memory()).is_ok_and(|buffers| {
            let mut inputs = buffers.iter().filter(|buffer| buffer.flow == Flow::In && buffer.length > 0);
            inputs.all(|buffer| {
                self.memory().all(span(buffer.start, buffer.length), |region| region.protection.readable())
            })
        })
    }

    /// Whether the kernel can read and write all buffers of the call.
    pub fn can_access_buffers(&self) -> bool {
        let buffers = self.call.buffers(self.memory()).unwrap_or_default();
        let mut outputs = buffers.iter().filter(|buffer| buffer.flow != Flow::In && buffer.length > 0);
        self.can_load_inputs()
            && outputs.all(|buffer| {
                self.memory().all(span(buffer.start, buffer.length), |region| region.protection.writable())
            })
    }

    /// Whether the kernel can write the start of the call's first output buffer, so that a short result is possible.
    pub fn can_store_first_byte(&self) -> bool {
        let buffers = self.call.buffers(self.memory()).unwrap_or_default();
        let first = buffers.iter().find(|buffer| buffer.flow != Flow::In);
        first.is_none_or(|buffer| {
            self.memory().all(span(buffer.start, 1), |region| region.protection.writable())
        })
    }

    /// Whether all memory that the outputs of `answer` go to is writable.
    pub fn can_store_outputs(&self, answer: &Answer) -> bool {
        let buffers = self.call.buffers(self.memory()).unwrap_or_default();
        let mut outputs = buffers.iter().filter(|buffer| buffer.flow != Flow::In).zip(&answer.outputs);
        outputs.all(|(buffer, output)| {
            output.is_empty()
                || self
                    .memory()
                    .all(span(buffer.start, output.len() as u64), |region| region.protection.writable())
        })
    }
}
