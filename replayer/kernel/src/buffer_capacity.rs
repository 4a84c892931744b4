//! Computes how many bytes a pipe or a socket accepts before its writer blocks, after Linux's `pipe_write`
//! and `unix_stream_sendmsg`. The result is exact for a pipe and a lower bound for a socket.

use std::collections::VecDeque;

const PAGE_SIZE: u64 = 4096;
/// The default size of a pipe, in bytes.
const PIPE_SIZE: u64 = 16 * PAGE_SIZE;
/// The default of `net.core.wmem_default`, in bytes.
const UNIX_SEND_BUFFER_SIZE: u64 = 212_992;
/// Half the default of `net.ipv4.tcp_rmem`, in bytes, which is the initial receive window.
const TCP_WINDOW_SIZE: u64 = 65_536;
/// An upper bound of what the kernel charges a socket for a write of any length, in bytes.
const WRITE_OVERHEAD: u64 = 1280;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BufferKind {
    Pipe,
    UnixSocket,
    TcpSocket,
}

/// A page of a pipe, or one write to a socket. It is charged until its last byte is read.
#[derive(Clone, Copy)]
struct BufferEntry {
    length: u64,
    unread_length: u64,
}

#[derive(Clone)]
pub(crate) struct BufferCapacity {
    kind: BufferKind,
    entries: VecDeque<BufferEntry>,
    /// The charge for `entries`, in bytes.
    used_size: u64,
    /// The largest possible charge for all writes so far if nothing had been read, in bytes.
    cumulative_size: u64,
}

impl BufferCapacity {
    pub fn new(kind: BufferKind) -> BufferCapacity {
        BufferCapacity { kind, entries: VecDeque::new(), used_size: 0, cumulative_size: 0 }
    }

    pub fn kind(&self) -> BufferKind {
        self.kind
    }

    fn get_size(&self) -> u64 {
        match self.kind {
            BufferKind::Pipe => PIPE_SIZE,
            BufferKind::UnixSocket => UNIX_SEND_BUFFER_SIZE,
            BufferKind::TcpSocket => TCP_WINDOW_SIZE,
        }
    }

    /// The charge for new entries of `length` bytes. A socket rounds up to a power of two or to pages.
    fn compute_charge(&self, length: u64) -> u64 {
        match self.kind {
            BufferKind::Pipe => length.div_ceil(PAGE_SIZE).saturating_mul(PAGE_SIZE),
            _ => length.saturating_add(length.min(length / 4 + PAGE_SIZE) + WRITE_OVERHEAD),
        }
    }

    /// Any two consecutive pages of a pipe hold more than `PAGE_SIZE` bytes.
    fn compute_max_charge(&self, length: u64) -> u64 {
        match self.kind {
            BufferKind::Pipe => length.saturating_mul(2),
            _ => self.compute_charge(length),
        }
    }

    /// A pipe appends `length % PAGE_SIZE` bytes of a write to its last page, if they all fit there.
    fn compute_merged_length(&self, length: u64) -> u64 {
        let remainder = length % PAGE_SIZE;
        let fits = self.entries.back().is_some_and(|last| last.length + remainder <= PAGE_SIZE);
        if self.kind == BufferKind::Pipe && fits { remainder } else { 0 }
    }

    pub fn can_accept(&self, length: u64) -> bool {
        let charge = self.compute_charge(length - self.compute_merged_length(length));
        self.used_size.saturating_add(charge) <= self.get_size()
    }

    /// Whether `poll` is certain to report `POLLOUT`.
    pub fn is_writable(&self) -> bool {
        match self.kind {
            BufferKind::Pipe => self.used_size < self.get_size(),
            _ => 4 * self.used_size <= self.get_size(),
        }
    }

    /// Whether, after `length` more bytes, some order of the reads leaves the buffer unwritable.
    pub fn can_be_full(&self, length: u64) -> bool {
        let size = self.cumulative_size.saturating_add(self.compute_max_charge(length));
        match self.kind {
            BufferKind::Pipe => size >= self.get_size() - 2 * PAGE_SIZE,
            _ => size > self.get_size() / 4,
        }
    }

    /// The unread length of the oldest entry, which is the next message of a datagram socket.
    pub fn get_first_length(&self) -> u64 {
        self.entries.front().map_or(0, |entry| entry.unread_length)
    }

    pub fn add_bytes(&mut self, length: u64) {
        self.cumulative_size = self.cumulative_size.saturating_add(self.compute_max_charge(length));
        let merged_length = self.compute_merged_length(length);
        if let Some(last) = self.entries.back_mut() {
            last.length += merged_length;
            last.unread_length += merged_length;
        }
        let mut remaining = length - merged_length;
        while remaining > 0 {
            let length = if self.kind == BufferKind::Pipe { remaining.min(PAGE_SIZE) } else { remaining };
            self.entries.push_back(BufferEntry { length, unread_length: length });
            self.used_size += self.compute_charge(length);
            remaining -= length;
        }
    }

    pub fn remove_bytes(&mut self, mut length: u64) {
        while let Some(first) = self.entries.front_mut() {
            if first.unread_length > length {
                first.unread_length -= length;
                break;
            }
            let entry = *first;
            length -= entry.unread_length;
            self.used_size -= self.compute_charge(entry.length);
            self.entries.pop_front();
        }
    }
}

#[test]
fn pipe_page_is_charged_until_its_last_byte_is_read() {
    let mut capacity = BufferCapacity::new(BufferKind::Pipe);
    capacity.add_bytes(PIPE_SIZE);
    capacity.remove_bytes(PAGE_SIZE - 1);
    assert!(!capacity.can_accept(1) && !capacity.is_writable());
    capacity.remove_bytes(1);
    assert!(capacity.can_accept(PAGE_SIZE) && !capacity.can_accept(PAGE_SIZE + 1) && capacity.is_writable());
}

#[test]
fn pipe_write_of_more_than_half_a_page_is_charged_a_page() {
    let mut capacity = BufferCapacity::new(BufferKind::Pipe);
    (0..PIPE_SIZE / PAGE_SIZE).for_each(|_| capacity.add_bytes(PAGE_SIZE / 2 + 1));
    assert!(capacity.can_accept(PAGE_SIZE / 2 - 1) && !capacity.can_accept(PAGE_SIZE / 2));
    assert!(capacity.can_be_full(0));
}
