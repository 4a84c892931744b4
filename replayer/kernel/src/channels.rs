//! Exact models of pipes, socket pairs, local connections and event descriptors whose ends are all in this
//! process, after pipe(7), unix(7) and eventfd(2). A channel stops being exact at the first call that the
//! model does not cover, and at the first recorded result that contradicts it.

use std::collections::VecDeque;

use bytes::Bytes;
use libc::{EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLRDHUP, EPOLLRDNORM, EPOLLWRNORM};
use racewit_format::{Addr, Answer, Role};
use racewit_guest::Errno;
use racewit_guest::calls::Flow;
use rustc_hash::FxHashMap;
use syscalls::Sysno;

use crate::accesses::{get_sent_length, sent_bytes};
use crate::buffer_capacity::{BufferCapacity, BufferKind};
use crate::descriptors::{ChannelEnd, ObjectId};
use crate::request::Request;

/// A write that would raise an event descriptor's counter above this value blocks.
const MAX_COUNTER: u64 = u64::MAX - 1;
pub(crate) const READABLE: i32 = EPOLLIN | EPOLLRDNORM;
pub(crate) const WRITABLE: i32 = EPOLLOUT | EPOLLWRNORM;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    Bytes,
    /// `SOCK_SEQPACKET` reports the end of the file, and `SOCK_DGRAM` does not.
    Messages {
        has_end: bool,
    },
    /// An event descriptor. `total` is the sum of all values written.
    Counter {
        value: u64,
        total: u64,
        is_semaphore: bool,
    },
}

/// One direction of a channel.
#[derive(Clone)]
pub(crate) struct Queue {
    framing: Framing,
    bytes: VecDeque<u8>,
    capacity: BufferCapacity,
    is_writer_closed: bool,
    is_reader_closed: bool,
    /// How many events have woken an edge-triggered reader, and how many a writer.
    input_edge_count: u64,
    output_edge_count: u64,
    /// Whether `bytes` is what the kernel holds.
    is_tracked: bool,
    /// False for a local connection until it has been accepted.
    pub is_established: bool,
}

impl Queue {
    pub fn new(kind: BufferKind, framing: Framing) -> Queue {
        Queue {
            framing,
            bytes: VecDeque::new(),
            capacity: BufferCapacity::new(kind),
            is_writer_closed: false,
            is_reader_closed: false,
            input_edge_count: 0,
            output_edge_count: 0,
            is_tracked: true,
            is_established: true,
        }
    }

    pub fn new_unestablished(kind: BufferKind) -> Queue {
        Queue { is_established: false, ..Queue::new(kind, Framing::Bytes) }
    }

    fn is_socket(&self) -> bool {
        self.capacity.kind() != BufferKind::Pipe
    }

    fn has_data(&self) -> bool {
        !self.bytes.is_empty() || matches!(self.framing, Framing::Counter { value: 1.., .. })
    }

    fn is_writable(&self) -> bool {
        self.capacity.is_writable() && !matches!(self.framing, Framing::Counter { value: MAX_COUNTER.., .. })
    }

    fn reports_end(&self) -> bool {
        self.is_writer_closed && self.framing != Framing::Messages { has_end: false }
    }

    /// Whether a read can return `data` in the present state.
    fn can_return(&self, data: &[u8]) -> bool {
        match self.framing {
            Framing::Counter { value, .. } => parse_counter(data).is_some_and(|count| count <= value),
            _ if data.is_empty() => !self.has_data() && self.reports_end(),
            _ => self.bytes.iter().take(data.len()).eq(data),
        }
    }

    fn remove_data(&mut self, data: &[u8]) {
        let was_writable = self.is_writable();
        let length = match &mut self.framing {
            Framing::Counter { value, .. } => {
                *value = value.saturating_sub(parse_counter(data).unwrap_or(0));
                0
            }
            Framing::Messages { .. } => self.capacity.get_first_length() as usize,
            Framing::Bytes => data.len(),
        };
        self.bytes.drain(..length.min(self.bytes.len()));
        self.capacity.remove_bytes(length as u64);
        self.output_edge_count += u64::from(!was_writable && self.is_writable());
    }

    fn add_data(&mut self, data: &[u8]) {
        self.input_edge_count += 1;
        if let Framing::Counter { value, total, .. } = &mut self.framing {
            let count = parse_counter(data).unwrap_or(0);
            (*value, *total) = (value.saturating_add(count), total.saturating_add(count));
        } else {
            self.bytes.extend(data);
            self.capacity.add_bytes(data.len() as u64);
        }
    }
}

fn parse_counter(data: &[u8]) -> Option<u64> {
    data.try_into().ok().map(u64::from_le_bytes)
}

/// The model's result for a call.
pub(crate) enum Prediction {
    Result(Answer),
    /// The call blocks in the object with this description.
    Blocked(&'static str),
    Unknown,
}

#[derive(Clone, Default)]
pub(crate) struct Channels {
    queues: FxHashMap<ObjectId, Queue>,
}

impl Channels {
    pub fn get_or_insert(&mut self, id: ObjectId, queue: Queue) -> &mut Queue {
        self.queues.entry(id).or_insert(queue)
    }

    fn get(&self, id: Option<ObjectId>) -> Option<&Queue> {
        self.queues.get(&id?)
    }

    pub fn is_exact(&self, end: ChannelEnd) -> bool {
        end.get_queues()
            .all(|id| self.get(Some(id)).is_some_and(|queue| queue.is_tracked && queue.is_established))
    }

    pub fn is_tracked(&self, end: ChannelEnd) -> bool {
        end.get_queues().all(|id| self.get(Some(id)).is_some_and(|queue| queue.is_tracked))
    }

    pub fn is_counter(&self, end: ChannelEnd) -> bool {
        self.get(end.input).is_some_and(|queue| matches!(queue.framing, Framing::Counter { .. }))
    }

    /// Whether a write of `length` bytes may succeed only because of an earlier read.
    pub fn can_be_full(&self, end: ChannelEnd, length: u64) -> bool {
        self.get(end.output).is_some_and(|queue| match queue.framing {
            Framing::Counter { total, .. } => total >= MAX_COUNTER,
            _ => queue.capacity.can_be_full(length),
        })
    }

    pub fn stop_tracking(&mut self, ids: impl Iterator<Item = ObjectId>) {
        for id in ids {
            self.queues.entry(id).and_modify(|queue| {
                let is_established = queue.is_established;
                *queue = Queue {
                    is_tracked: false,
                    is_established,
                    ..Queue::new(queue.capacity.kind(), queue.framing)
                }
            });
        }
    }

    pub fn stop_tracking_all(&mut self) {
        self.stop_tracking(self.queues.keys().copied().collect::<Vec<_>>().into_iter());
    }

    /// Returns the `MSG_` flags of `request` if it is a read or a write that the model covers.
    fn get_transfer_flags(&self, end: ChannelEnd, request: &Request) -> Option<i32> {
        use Sysno::*;
        let arguments = request.call.arguments;
        let queue = self.get(if request.call.role() == Role::Input { end.input } else { end.output })?;
        let has_only_data = || {
            let header = request.memory().get::<[u64; 6]>(Addr(arguments[1]));
            header.is_ok_and(|[name, .., control_length]| name == 0 && control_length == 0)
        };
        let flags = match request.call.system_number()? {
            read | readv | write | writev => 0,
            recvfrom | sendto if queue.is_socket() && arguments[4] == 0 => arguments[3] as i32,
            sendmsg if queue.is_socket() && has_only_data() => arguments[2] as i32,
            _ => return None,
        };
        (flags & !(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) == 0).then_some(flags)
    }

    /// Whether `request` is a read or a write that the model covers, and `answer` agrees with the model.
    pub fn covers_transfer(&self, end: ChannelEnd, request: &Request, answer: Option<&Answer>) -> bool {
        if self.get_transfer_flags(end, request).is_none() {
            return false;
        }
        let Some(answer) = answer else { return true };
        match request.call.role() {
            _ if answer.result < 0 => answer.result != Errno(libc::ECONNRESET).result(),
            Role::Input => {
                self.get(end.input).is_some_and(|queue| queue.can_return(&answer.outputs.concat()))
            }
            // An empty message has no entry in `BufferCapacity`.
            _ => {
                answer.result > 0 || self.get(end.output).is_some_and(|queue| queue.framing == Framing::Bytes)
            }
        }
    }

    /// Applies a successful transfer for which `covers_transfer` holds.
    pub fn apply_transfer(&mut self, end: ChannelEnd, request: &Request, answer: &Answer) {
        let is_input = request.call.role() == Role::Input;
        let id = if is_input { end.input } else { end.output };
        match id.and_then(|id| self.queues.get_mut(&id)).filter(|_| answer.result > 0) {
            Some(queue) if is_input => queue.remove_data(&answer.outputs.concat()),
            Some(queue) => {
                queue.add_data(&sent_bytes(request.call, request.memory(), answer.result as usize))
            }
            None => {}
        }
    }

    /// Whether `shutdown` of `end` has the effect that `apply_shutdown` gives it. TCP goes on receiving
    /// after `SHUT_RD`.
    pub fn covers_shutdown(&self, end: ChannelEnd, direction: i32) -> bool {
        self.get(end.output).is_some_and(|queue| match queue.capacity.kind() {
            BufferKind::Pipe => false,
            BufferKind::UnixSocket => {
                queue.framing == Framing::Bytes && (0..=libc::SHUT_RDWR).contains(&direction)
            }
            BufferKind::TcpSocket => {
                direction == libc::SHUT_WR && !queue.is_reader_closed && !queue.is_writer_closed
            }
        })
    }

    pub fn apply_shutdown(&mut self, end: ChannelEnd, direction: i32) {
        let input = end.input.filter(|_| direction != libc::SHUT_WR);
        let output = end.output.filter(|_| direction != libc::SHUT_RD);
        for id in input.into_iter().chain(output) {
            self.queues.entry(id).and_modify(|queue| {
                (queue.is_writer_closed, queue.input_edge_count) = (true, queue.input_edge_count + 1)
            });
        }
    }

    /// Whether closing `end` discards unread data of a connection, which gives the peer `ECONNRESET`.
    pub fn resets_on_close(&self, end: ChannelEnd) -> bool {
        self.get(end.input).is_some_and(|queue| {
            queue.is_socket() && queue.has_data() && queue.framing != Framing::Messages { has_end: false }
        })
    }

    /// Applies the close of the last reference to `end`.
    pub fn apply_close(&mut self, end: ChannelEnd, is_peer_open: bool) {
        if self.resets_on_close(end) {
            self.stop_tracking(end.get_queues());
        }
        if let Some(queue) = end.input.and_then(|id| self.queues.get_mut(&id)) {
            (queue.is_reader_closed, queue.output_edge_count) = (true, queue.output_edge_count + 1);
        }
        if let Some(queue) = end.output.and_then(|id| self.queues.get_mut(&id)) {
            (queue.is_writer_closed, queue.input_edge_count) = (true, queue.input_edge_count + 1);
        }
        for id in end.get_queues().filter(|_| !is_peer_open) {
            if self.queues.get(&id).is_some_and(|queue| queue.is_established) {
                self.queues.remove(&id);
            }
        }
    }

    /// Returns the result of `FIONREAD`.
    pub fn get_readable_length(&self, end: ChannelEnd) -> Option<i32> {
        let queue = self.get(end.input)?;
        match queue.framing {
            Framing::Bytes => Some(queue.bytes.len() as i32),
            Framing::Messages { has_end: false } => Some(queue.capacity.get_first_length() as i32),
            _ => None,
        }
    }

    /// Returns the `poll` events of an exact channel, unless those in `event_mask` are uncertain.
    pub fn get_ready_events(&self, end: ChannelEnd, event_mask: i32) -> Option<i32> {
        let (input, output) = (self.get(end.input), self.get(end.output));
        let is_writable = output.is_some_and(Queue::is_writable);
        let is_socket = output.is_some_and(Queue::is_socket);
        if is_socket && !is_writable && event_mask & WRITABLE != 0 {
            return None;
        }
        let select = |condition: bool, events: i32| if condition { events } else { 0 };
        let has_ended = input.is_some_and(Queue::reports_end);
        let closed_events = match output {
            // A TCP socket does not learn that its peer has stopped reading.
            Some(output) if is_socket => {
                let is_refused = output.is_reader_closed && output.capacity.kind() == BufferKind::UnixSocket;
                select(has_ended, READABLE | EPOLLRDHUP)
                    | select(has_ended && (is_refused || output.is_writer_closed), EPOLLHUP)
            }
            _ => {
                select(has_ended, EPOLLHUP)
                    | select(output.is_some_and(|queue| queue.is_reader_closed), EPOLLERR)
            }
        };
        Some(
            select(input.is_some_and(Queue::has_data), READABLE)
                | select(is_writable, WRITABLE)
                | closed_events,
        )
    }

    /// Returns how many events have woken an edge-triggered poller of `end`.
    pub fn get_edge_count(&self, end: ChannelEnd) -> u64 {
        self.get(end.input).map_or(0, |queue| queue.input_edge_count)
            + self.get(end.output).map_or(0, |queue| queue.output_edge_count)
    }

    /// Predicts a read or a write of an exact channel.
    pub fn predict_transfer(&self, end: ChannelEnd, is_non_blocking: bool, request: &Request) -> Prediction {
        let prediction = self.get_transfer_flags(end, request).and_then(|flags| {
            match request.call.role() {
                Role::Input => predict_read(self.get(end.input)?, request),
                _ => predict_write(self.get(end.output)?, request, flags),
            }
            .map(|prediction| match prediction {
                Prediction::Blocked(_) if is_non_blocking || flags & libc::MSG_DONTWAIT != 0 => {
                    Prediction::Result(request.build_error(libc::EAGAIN))
                }
                prediction => prediction,
            })
        });
        prediction.unwrap_or(Prediction::Unknown)
    }
}

fn predict_read(queue: &Queue, request: &Request) -> Option<Prediction> {
    let buffers = request.call.buffers(request.memory()).ok()?;
    let buffers = buffers.iter().filter(|buffer| buffer.flow != Flow::In);
    let min_length = if matches!(queue.framing, Framing::Counter { .. }) { 8 } else { 1 };
    if buffers.clone().map(|buffer| buffer.length).sum::<u64>() < min_length {
        return None;
    }
    let (counter_bytes, length) = match queue.framing {
        _ if !queue.has_data() && queue.reports_end() => {
            return Some(Prediction::Result(request.build_answer(0)));
        }
        Framing::Counter { value: 0, .. } => {
            return Some(Prediction::Blocked("an event descriptor with the value 0"));
        }
        _ if !queue.has_data() => {
            return Some(Prediction::Blocked(if queue.is_socket() {
                "an empty socket"
            } else {
                "an empty pipe"
            }));
        }
        Framing::Counter { value, is_semaphore, .. } => {
            (Some(if is_semaphore { 1 } else { value }.to_le_bytes()), 8)
        }
        Framing::Messages { .. } => (None, queue.capacity.get_first_length() as usize),
        Framing::Bytes => (None, queue.bytes.len()),
    };
    let mut data = counter_bytes.iter().flatten().chain(&queue.bytes).copied().take(length);
    let mut answer = request.build_answer(0);
    answer.outputs =
        buffers.map(|buffer| Bytes::from_iter(data.by_ref().take(buffer.length as usize))).collect();
    answer.result = answer.outputs.iter().map(|output| output.len() as i64).sum();
    request.can_store_outputs(&answer).then_some(Prediction::Result(answer))
}

fn predict_write(queue: &Queue, request: &Request, flags: i32) -> Option<Prediction> {
    let length = get_sent_length(request.call, request.memory());
    let success = Prediction::Result(request.build_answer(length as i64));
    match queue.framing {
        _ if length == 0 => None,
        _ if queue.is_reader_closed || queue.is_writer_closed => {
            let is_silent = flags & libc::MSG_NOSIGNAL != 0
                || request.guest.process.actions[libc::SIGPIPE as usize - 1].is_ignore();
            let fails = queue.framing == Framing::Bytes && queue.capacity.kind() != BufferKind::TcpSocket;
            (is_silent && fails).then(|| Prediction::Result(request.build_error(libc::EPIPE)))
        }
        Framing::Counter { value, .. } => {
            let count = parse_counter(&sent_bytes(request.call, request.memory(), 9))
                .filter(|count| *count <= MAX_COUNTER)?;
            let fits = value.checked_add(count).is_some_and(|sum| sum <= MAX_COUNTER);
            Some(if fits { success } else { Prediction::Blocked("a full event descriptor") })
        }
        _ if queue.capacity.can_accept(length) => Some(success),
        // A longer write to a pipe can complete in part, and a socket's capacity is only a lower bound.
        _ => (!queue.is_socket() && length <= libc::PIPE_BUF as u64)
            .then_some(Prediction::Blocked("a full pipe")),
    }
}
