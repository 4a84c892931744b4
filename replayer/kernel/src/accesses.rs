//! Maps a system call to the memory accesses that it stands for: to its buffers, and to its descriptors.

use std::ops::Range;
use std::os::fd::RawFd;

use racewit_format::{Addr, Answer, Role};
use racewit_guest::Call;
use racewit_guest::calls::Flow;
use racewit_machine::{Access, Memory, WINDOW, span};
use syscalls::Sysno;

/// Each descriptor number is represented by this many of the bytes below the guest's lowest address.
const DESCRIPTOR_SIZE: u64 = 8;

/// Returns the buffers with the data that `call` sends.
pub fn sent_ranges(call: &Call, memory: &Memory) -> impl Iterator<Item = Access> + use<> {
    let buffers = call.buffers(memory).unwrap_or_default().into_iter();
    buffers
        .filter(|buffer| buffer.payload && buffer.flow == Flow::In)
        .map(|buffer| Access::read(buffer.start, buffer.length))
}

pub(crate) fn get_sent_length(call: &Call, memory: &Memory) -> u64 {
    sent_ranges(call, memory).map(|access| access.range.end - access.range.start).fold(0, u64::saturating_add)
}

/// Returns at most `max_length` bytes of the data that `call` sends.
pub fn sent_bytes(call: &Call, memory: &Memory, max_length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Access { range, .. } in sent_ranges(call, memory) {
        let start = bytes.len();
        bytes.resize(start + ((range.end - range.start) as usize).min(max_length - start), 0);
        memory.read(range.start, &mut bytes[start..]).ok();
    }
    bytes
}

/// Returns the buffers with the data that `call` sends, and its path argument.
pub fn read_ranges(call: &Call, memory: &Memory) -> impl Iterator<Item = Access> + use<> {
    let path = call
        .path(memory)
        .map(|(index, path)| Access::read(Addr(call.arguments[index]), path.len() as u64 + 1));
    (call.role() == Role::Output).then(|| sent_ranges(call, memory)).into_iter().flatten().chain(path)
}

/// Returns the buffers that `answer` fills with data or with a structure.
pub fn received_ranges(call: &Call, answer: &Answer, memory: &Memory) -> Vec<Access> {
    // These calls also take structures that they only read.
    let is_irregular = matches!(
        call.system_number(),
        None | Some(Sysno::ioctl | Sysno::fcntl | Sysno::prctl | Sysno::capget)
    );
    let fills_all =
        matches!(answer.role, Role::Lookup | Role::Inspect | Role::Create | Role::Clock | Role::Query);
    if answer.result < 0 || is_irregular || !fills_all && answer.role != Role::Input {
        return Vec::new();
    }
    let buffers = call.buffers(memory).unwrap_or_default();
    let filled = buffers.iter().filter(|buffer| buffer.flow != Flow::In).zip(&answer.outputs);
    let data = filled.filter(|(buffer, output)| (fills_all || buffer.payload) && !output.is_empty());
    data.map(|(buffer, output)| Access::write(buffer.start, output.len() as u64)).collect()
}

/// Returns the bytes that represent descriptor `number`, unless it is too high to have any.
pub fn descriptor_bytes(number: RawFd) -> Option<Range<Addr>> {
    let start = Addr(u64::try_from(number).ok()? * DESCRIPTOR_SIZE);
    (start < WINDOW.start).then(|| span(start, DESCRIPTOR_SIZE))
}

/// Returns the descriptor number that the byte at `address` represents, if any.
pub fn descriptor_at(address: Addr) -> Option<RawFd> {
    (address < WINDOW.start).then_some((address.0 / DESCRIPTOR_SIZE) as RawFd)
}

/// Returns the accesses of `call` to its descriptors. `close` is a write, since the number can then be
/// reused. `dup2` only reads its target, which stays valid throughout.
pub fn descriptor_uses(call: &Call) -> impl Iterator<Item = Access> + use<> {
    let replaced =
        matches!(call.system_number(), Some(Sysno::dup2 | Sysno::dup3)).then_some(call.arguments[1] as RawFd);
    let is_close = call.role() == Role::Close;
    let ranges = call.descriptor().into_iter().chain(replaced).filter_map(descriptor_bytes);
    ranges.map(move |range| Access { range, reads: !is_close, writes: is_close })
}
