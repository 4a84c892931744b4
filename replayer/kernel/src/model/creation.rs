//! Applies the calls that create descriptions and connections to the model.

use std::os::fd::RawFd;
use std::rc::Rc;

use racewit_format::{Answer, Object, Role};
use racewit_guest::Errno;
use syscalls::Sysno;

use super::{CreatedIds, KernelModel};
use crate::buffer_capacity::BufferKind;
use crate::channels::{Framing, Queue};
use crate::connections::{LocalConnection, SocketAddress};
use crate::descriptors::{
    ChannelEnd, Description, DescriptionKind, ObjectId, OpenFile, get_created_descriptors,
};
use crate::files::{get_open_flags, hash_file_name, is_process_path};
use crate::request::Request;

/// The bits of a socket's type that are not flags (`SOCK_TYPE_MASK`).
const SOCKET_TYPE_MASK: i32 = 0xf;

impl KernelModel {
    /// Ends the independence of the connections to the listener `id`.
    fn mark_local_listener(&mut self, id: ObjectId) {
        if let Some(listener) = Rc::make_mut(&mut self.descriptors).get_mut_by_id(id) {
            (listener.kind, listener.can_be_local) = (DescriptionKind::Unlisted, true);
        }
    }

    /// Creates the queues of `connection` unless its other end has, and returns the kind of this end.
    fn add_local_connection(&mut self, connection: LocalConnection, is_accepted: bool) -> DescriptionKind {
        let channels = Rc::make_mut(&mut self.channels);
        for id in connection.end.get_queues() {
            let queue = channels.get_or_insert(id, Queue::new_unestablished(connection.buffer_kind));
            queue.is_established |= is_accepted;
        }
        if self.connections.has_unlisted_options {
            channels.stop_tracking(connection.end.get_queues());
        }
        DescriptionKind::Channel(connection.end)
    }

    pub(super) fn apply_connect(&mut self, socket: Description, request: &Request, answer: &Answer) {
        let Some(destination) = SocketAddress::from_request(request) else { return };
        let listeners = self.connections.find_listeners(&destination);
        if listeners.is_empty() {
            return;
        }
        listeners.iter().for_each(|listener| self.mark_local_listener(*listener));
        let is_connecting = answer.result == 0 || answer.result == Errno(libc::EINPROGRESS).result();
        let connection = match listeners[..] {
            [listener]
                if is_connecting && socket.is_stream_socket && socket.kind == DescriptionKind::Stream =>
            {
                Rc::make_mut(&mut self.connections).add_connect(listener, &destination)
            }
            _ => None,
        };
        let kind = connection.map_or(socket.kind, |connection| self.add_local_connection(connection, false));
        self.update_description(request.call.arguments[0] as RawFd, |socket| {
            (socket.kind, socket.can_be_local) = (kind, true)
        });
    }

    fn build_accepted_description(&mut self, id: ObjectId, request: &Request) -> Option<Description> {
        let number = request.call.descriptor()?;
        let listener = self.descriptors.get(number)?;
        let pending_connects = self.connections.find_pending_connects(listener.id, request);
        // A TCP connection inherits the options of its listener, and a Unix connection does not.
        let receive_timeout =
            listener.receive_timeout.filter(|_| self.connections.is_internet_socket(listener.id));
        if !listener.can_be_local && pending_connects.is_empty() {
            self.update_description(number, |listener| listener.kind = DescriptionKind::Listener);
            return Some(Description { receive_timeout, ..Description::new(id, DescriptionKind::Client) });
        }
        self.mark_local_listener(listener.id);
        let connections = Rc::make_mut(&mut self.connections);
        let connection = listener
            .is_stream_socket
            .then(|| connections.add_accept(listener.id, &pending_connects))
            .flatten();
        let kind = connection
            .map_or(DescriptionKind::Stream, |connection| self.add_local_connection(connection, true));
        Some(Description { can_be_local: true, receive_timeout, ..Description::new(id, kind) })
    }

    fn get_opened_kind(
        &mut self,
        request: &Request,
        answer: &Answer,
        file: Option<ObjectId>,
    ) -> DescriptionKind {
        let path = request.get_paths().next().unwrap_or_default();
        let mut directories = self.get_descriptions_of(request.call);
        let is_in_process_directory =
            directories.any(|directory| directory.kind == DescriptionKind::ProcessFile);
        drop(directories);
        if is_process_path(path) || is_in_process_directory {
            self.stop_tracking_reopened_channels(path, is_in_process_directory);
            return DescriptionKind::ProcessFile;
        }
        match (answer.object, get_open_flags(request).zip(file)) {
            (Object::File(inode), Some((flags, id))) if flags & libc::O_DIRECT == 0 => {
                let name = hash_file_name(path);
                if flags & libc::O_CREAT != 0 {
                    Rc::make_mut(&mut self.files).add_created_file(inode, id, name);
                }
                DescriptionKind::File(OpenFile { id, name, flags })
            }
            (Object::Inert, _) => DescriptionKind::Inert { is_random: path.ends_with(b"random") },
            (Object::Stream(_), _) if request.call.system_number() != Some(Sysno::mq_open) => {
                DescriptionKind::Stream
            }
            _ => DescriptionKind::Unlisted,
        }
    }

    /// Opening a path such as `/dev/fd/3` gives a pipe another end.
    fn stop_tracking_reopened_channels(&mut self, path: &[u8], is_relative: bool) {
        let mut components = path.rsplit(|byte| *byte == b'/');
        let name = components.next().and_then(|name| str::from_utf8(name).ok()).unwrap_or_default();
        let number = match ["stdin", "stdout", "stderr"].iter().position(|standard| *standard == name) {
            Some(number) => Some(number as RawFd),
            None => name
                .parse()
                .ok()
                .filter(|_| components.next().map_or(is_relative, |directory| directory == b"fd")),
        };
        if let Some(DescriptionKind::Channel(end)) =
            number.and_then(|number| self.descriptors.get(number)).map(|description| description.kind)
        {
            Rc::make_mut(&mut self.channels).stop_tracking(end.get_queues());
        }
    }

    fn add_queue(&mut self, id: ObjectId, kind: BufferKind, framing: Framing) -> Option<ObjectId> {
        Rc::make_mut(&mut self.channels).get_or_insert(id, Queue::new(kind, framing));
        Some(id)
    }

    pub(super) fn apply_creation(
        &mut self,
        number: Sysno,
        request: &Request,
        answer: &Answer,
        ids: CreatedIds,
    ) {
        let call = request.call;
        for (position, new_number) in get_created_descriptors(call, answer).into_iter().enumerate() {
            if call.role() == Role::Duplicate && call.descriptor() == Some(new_number) {
                continue;
            }
            self.close_descriptor(new_number);
            match call.descriptor().filter(|_| call.role() == Role::Duplicate) {
                Some(original) => Rc::make_mut(&mut self.descriptors).duplicate(original, new_number),
                None => {
                    let description = self.build_description(number, position, request, answer, ids);
                    Rc::make_mut(&mut self.descriptors).insert(new_number, description);
                }
            }
        }
    }

    /// Builds the description at `position` among those that the call has created.
    fn build_description(
        &mut self,
        number: Sysno,
        position: usize,
        request: &Request,
        answer: &Answer,
        ids: CreatedIds,
    ) -> Description {
        use Sysno::*;
        let [first, second, _, fourth, ..] = request.call.arguments.map(|argument| argument as i32);
        let get_id = |position| ObjectId::from_input(ids.input_index, position);
        let id = get_id(position);
        let flags = match number {
            pipe2 | socketpair | socket | eventfd2 => second,
            accept4 => fourth,
            _ => 0,
        };
        let kind = match number {
            pipe | pipe2 if flags & libc::O_DIRECT == 0 => {
                let queue = self.add_queue(get_id(0), BufferKind::Pipe, Framing::Bytes);
                DescriptionKind::Channel(ChannelEnd {
                    input: queue.filter(|_| position == 0),
                    output: queue.filter(|_| position == 1),
                })
            }
            socketpair if first == libc::AF_UNIX => {
                let framing = match second & SOCKET_TYPE_MASK {
                    libc::SOCK_STREAM => Framing::Bytes,
                    socket_type => Framing::Messages { has_end: socket_type == libc::SOCK_SEQPACKET },
                };
                let [input, output] =
                    [id, get_id(position ^ 1)].map(|id| self.add_queue(id, BufferKind::UnixSocket, framing));
                DescriptionKind::Channel(ChannelEnd { input, output })
            }
            eventfd | eventfd2 => {
                let (value, is_semaphore) = (u64::from(first as u32), flags & libc::EFD_SEMAPHORE != 0);
                let queue = self.add_queue(
                    id,
                    BufferKind::Pipe,
                    Framing::Counter { value, total: value, is_semaphore },
                );
                DescriptionKind::Channel(ChannelEnd { input: queue, output: queue })
            }
            epoll_create | epoll_create1 => {
                Rc::make_mut(&mut self.epolls).insert(id, Rc::default());
                DescriptionKind::Epoll
            }
            timerfd_create => DescriptionKind::Timer,
            socket => DescriptionKind::Stream,
            accept | accept4 if let Some(description) = self.build_accepted_description(id, request) => {
                return Description { is_non_blocking: flags & libc::SOCK_NONBLOCK != 0, ..description };
            }
            _ if matches!(request.call.role(), Role::Open { .. }) => {
                return Description {
                    object: answer.object,
                    ..Description::new(id, self.get_opened_kind(request, answer, ids.file))
                };
            }
            _ => DescriptionKind::Unlisted,
        };
        Description {
            is_non_blocking: flags & libc::O_NONBLOCK != 0,
            is_stream_socket: number == socket && second & SOCKET_TYPE_MASK == libc::SOCK_STREAM,
            ..Description::new(id, kind)
        }
    }
}
