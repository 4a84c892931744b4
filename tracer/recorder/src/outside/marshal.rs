//! Points the kernel at scratch buffers, so that guest memory changes only at a recorded moment.

use bytes::Bytes;
use racewit_format::Addr;
use racewit_guest::calls::{Argument, Buffer, Flow, Pointer};
use racewit_guest::{Call, Errno, Guest};
use racewit_machine::host::Request;
use racewit_machine::{Memory, PAGE, Sharing, span};
use smallvec::SmallVec;
use syscalls::Sysno;

use super::Outside;
use super::shared::SharedMemory;

/// `O_DIRECT` needs buffers aligned to at least this, so a scratch buffer keeps such alignment.
const SECTOR: u64 = 512;

/// The buffers that the kernel may write, in the order of an answer's outputs.
pub struct Layout(SmallVec<[Scratch; 2]>);

struct Scratch {
    start: Addr,
    flow: Flow,
    /// Its index in the request.
    index: usize,
    /// Unused bytes at the start of the request's buffer.
    padding: usize,
    /// For [`Flow::Update`]: what the guest had there, and where racewit changed that.
    original: Vec<u8>,
    patched: SmallVec<[std::ops::Range<usize>; 3]>,
}

impl Outside {
    pub(super) fn marshal(&self, call: &Call, guest: &Guest) -> Result<(Request, Layout), Errno> {
        let memory = guest.memory();
        let mut request = Request::new(call.number(), call.arguments);
        let buffers = call.buffers(memory)?;
        let mut layout = Layout(SmallVec::new());
        let mut attached: SmallVec<[usize; 4]> = SmallVec::new();
        for (position, buffer) in buffers.iter().enumerate() {
            let is_parent = || matches!(buffers.get(position + 1), Some(Buffer { pointer: Pointer::Field(parent, _), .. }) if *parent == position);
            if !self.shared.is_backed(buffer.start, buffer.length) {
                return Err(Errno(libc::EFAULT));
            }
            let mut contents = match buffer.flow {
                Flow::In if !is_parent() && !self.shared.overlaps(buffer.start, buffer.length) => {
                    attached.push(usize::MAX);
                    continue;
                }
                Flow::Fill(_) => vec![0; writable_length(memory, buffer)? as usize],
                Flow::In | Flow::Update => self.shared.read(memory, buffer.start, buffer.length)?,
            };
            if let (Flow::Fill(size), Pointer::Argument(index)) = (buffer.flow, buffer.pointer) {
                request.arguments[index + 1] = request.arguments[index + 1].min(contents.len() as u64 / size);
            }
            let original = if buffer.flow == Flow::Update { contents.clone() } else { Vec::new() };
            let mut padding = 0;
            if buffer.payload
                && buffer.flow != Flow::Update
                && (buffer.start.0 | buffer.length).is_multiple_of(SECTOR)
            {
                (contents, padding) = page_aligned(contents, buffer.flow);
            }
            let (index, address) = request.attach(contents);
            let address = address + padding as u64;
            attached.push(index);
            match buffer.pointer {
                Pointer::Argument(argument) => request.arguments[argument] = address,
                Pointer::Field(parent, offset) => {
                    layout.patch(&mut request, attached[parent], offset, &address.to_le_bytes())
                }
            }
            if buffer.flow != Flow::In {
                layout.0.push(Scratch {
                    start: buffer.start,
                    flow: buffer.flow,
                    index,
                    padding,
                    original,
                    patched: SmallVec::new(),
                });
            }
        }
        self.translate(call, guest, &mut request, &mut layout);
        Ok((request, layout))
    }

    /// Replaces what means one thing to the guest and another to the kernel.
    fn translate(&self, call: &Call, guest: &Guest, request: &mut Request, layout: &mut Layout) {
        const SIGEV_NOTIFY: usize = 12;
        let process = &guest.process;
        for (index, (kind, value)) in call.described().enumerate() {
            match kind {
                Argument::Mask | Argument::MaskPair => request.arguments[index] = 0,
                Argument::Tid if value != 0 && process.with_tid(value as u32).is_some() => {
                    request.arguments[index] = process.pid.into();
                }
                _ => {}
            }
        }
        if let Some((index, path)) = call.path(guest.memory())
            && let Some(mut path) = self.identity.real_path(path, process)
        {
            path.push(0);
            request.arguments[index] = request.attach(path).1;
        }
        let [first, second, third, ..] = call.arguments;
        match call.system_number() {
            Some(Sysno::futex | Sysno::msync) => request.arguments[0] = self.shared.host_address(Addr(first)),
            // A helper can read a signalfd only for signals to the whole process.
            Some(Sysno::tgkill)
                if first == process.pid.into()
                    && process.threads().len() > 1
                    && process.with_tid(second as u32).is_some() =>
            {
                (request.number, request.arguments[1]) = (libc::SYS_kill as u64, third);
            }
            // The kernel knows no guest thread, so the model picks the one that gets the signal.
            Some(Sysno::timer_create)
                if second != 0 && request.buffer(0)[SIGEV_NOTIFY] == libc::SIGEV_THREAD_ID as u8 =>
            {
                layout.patch(request, 0, SIGEV_NOTIFY, &[libc::SIGEV_SIGNAL as u8]);
            }
            _ => {}
        }
    }
}

/// The buffer again, starting at a page boundary after the returned number of bytes.
fn page_aligned(contents: Vec<u8>, flow: Flow) -> (Vec<u8>, usize) {
    let mut padded = vec![0; contents.len() + PAGE as usize];
    let padding = padded.as_ptr().addr().wrapping_neg() % PAGE as usize;
    padded.truncate(padding + contents.len());
    if flow == Flow::In {
        padded[padding..].copy_from_slice(&contents);
    }
    (padded, padding)
}

/// Programs pass counts larger than their buffer when they know that less will come.
fn writable_length(memory: &Memory, buffer: &Buffer) -> Result<u64, Errno> {
    let mut end = buffer.start;
    while end - buffer.start < buffer.length {
        match memory.region(end) {
            Some((extent, region)) if region.protection.writable() => end = extent.end,
            _ if end > buffer.start && matches!(buffer.pointer, Pointer::Argument(_)) => break,
            _ => return Err(Errno(libc::EFAULT)),
        }
    }
    Ok(buffer.length.min(end - buffer.start))
}

impl Layout {
    fn patch(&mut self, request: &mut Request, index: usize, offset: usize, bytes: &[u8]) {
        let place = offset..offset + bytes.len();
        request.buffer(index)[place.clone()].copy_from_slice(bytes);
        if let Some(scratch) = self.0.iter_mut().find(|scratch| scratch.index == index) {
            scratch.patched.push(place);
        }
    }

    /// What the kernel has written, which also goes to any shared memory that it was meant for.
    pub fn outputs(self, request: Request, result: i64, shared: &SharedMemory) -> SmallVec<[Bytes; 1]> {
        let mut buffers = request.into_buffers();
        let mut elements = result.max(0) as usize;
        let outputs = self.0.into_iter().map(|scratch| {
            let mut bytes = std::mem::take(&mut buffers[scratch.index]);
            for place in scratch.patched {
                bytes[place.clone()].copy_from_slice(&scratch.original[place]);
            }
            if let Flow::Fill(size) = scratch.flow {
                bytes.truncate(elements.saturating_mul(size as usize).saturating_add(scratch.padding));
                elements -= (bytes.len() - scratch.padding) / size as usize;
            } else if result < 0 && bytes == scratch.original {
                bytes.clear();
            } else if bytes.len() > 256 {
                // Small structures are kept whole, so that another schedule can be given them too.
                bytes.truncate(
                    bytes
                        .iter()
                        .zip(&scratch.original)
                        .rposition(|(new, old)| new != old)
                        .map_or(0, |last| last + 1)
                        .max(256),
                );
            }
            let bytes = Bytes::from(bytes).slice(scratch.padding..);
            shared.write(scratch.start, &bytes);
            bytes
        });
        outputs.collect()
    }
}

pub fn is_private(memory: &Memory, start: Addr, length: u64) -> bool {
    memory
        .all(span(start, length), |region| region.protection.writable() && region.sharing != Sharing::Shared)
}
