//! Detects the connections that the process makes to its own listening sockets.
//!
//! The n-th `connect` to a listener is paired with its n-th local `accept`. If a client in another process
//! connects in between, the pairing is wrong, and the first read that contradicts it ends the exact model.

use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use racewit_format::Addr;
use rustc_hash::{FxBuildHasher, FxHashMap};
use syscalls::Sysno;

use crate::buffer_capacity::BufferKind;
use crate::descriptors::{ChannelEnd, ObjectId};
use crate::request::Request;

#[derive(Clone, PartialEq)]
pub(crate) enum SocketAddress {
    Internet(IpAddr, u16),
    Unix(Vec<u8>),
}

impl SocketAddress {
    pub fn parse(bytes: &[u8]) -> Option<SocketAddress> {
        let (family, rest) = bytes.split_first_chunk()?;
        let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
        Some(match i32::from(u16::from_le_bytes(*family)) {
            libc::AF_INET => {
                SocketAddress::Internet(Ipv4Addr::from_octets(*rest.get(2..)?.first_chunk()?).into(), port()?)
            }
            libc::AF_INET6 => SocketAddress::Internet(
                Ipv6Addr::from_octets(*rest.get(6..)?.first_chunk()?).to_canonical(),
                port()?,
            ),
            libc::AF_UNIX if rest.first() == Some(&0) => SocketAddress::Unix(rest.to_vec()),
            libc::AF_UNIX => SocketAddress::Unix(rest.split(|byte| *byte == 0).next()?.to_vec()),
            _ => return None,
        })
    }

    /// Returns the address argument of `bind` or `connect`.
    pub fn from_request(request: &Request) -> Option<SocketAddress> {
        let [_, address, length, ..] = request.call.arguments;
        let length = u64::from(length as u32).min(size_of::<libc::sockaddr_storage>() as u64);
        SocketAddress::parse(request.memory().slice(Addr(address), length).ok()?)
    }

    /// Whether a connection to `destination` can reach a socket with this address. A host has many
    /// addresses and a file many paths, so only the port or the file name is compared.
    fn can_receive(&self, destination: &SocketAddress) -> bool {
        match (self, destination) {
            (SocketAddress::Internet(_, port), SocketAddress::Internet(_, other)) => port == other,
            (SocketAddress::Unix(path), SocketAddress::Unix(other)) => {
                path.rsplit(|byte| *byte == b'/').next() == other.rsplit(|byte| *byte == b'/').next()
            }
            _ => false,
        }
    }

    fn is_certain_to_receive(&self, destination: &SocketAddress) -> bool {
        match (self, destination) {
            (SocketAddress::Internet(host, _), SocketAddress::Internet(other, _)) => {
                self.can_receive(destination)
                    && other.is_loopback()
                    && (host == other || host.is_unspecified())
            }
            _ => self == destination,
        }
    }
}

#[derive(Clone)]
struct BoundSocket {
    address: SocketAddress,
    is_listening: bool,
    connect_count: u64,
    accept_count: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Connections {
    /// The stream sockets that have an address, by description.
    sockets: FxHashMap<ObjectId, BoundSocket>,
    /// Whether some socket has an option that changes its capacity or its blocking behaviour. Accepted
    /// sockets inherit options, so no later connection is exact.
    pub has_unlisted_options: bool,
}

/// One end of a connection within the process.
pub(crate) struct LocalConnection {
    pub end: ChannelEnd,
    pub buffer_kind: BufferKind,
}

impl Connections {
    pub fn has_address(&self, id: ObjectId) -> bool {
        self.sockets.contains_key(&id)
    }

    pub fn is_internet_socket(&self, id: ObjectId) -> bool {
        self.sockets.get(&id).is_some_and(|socket| matches!(socket.address, SocketAddress::Internet(..)))
    }

    pub fn is_listening(&self, id: ObjectId) -> bool {
        self.sockets.get(&id).is_some_and(|socket| socket.is_listening)
    }

    pub fn set_address(&mut self, id: ObjectId, address: SocketAddress) {
        let socket =
            BoundSocket { address: address.clone(), is_listening: false, connect_count: 0, accept_count: 0 };
        self.sockets.entry(id).or_insert(socket).address = address;
    }

    pub fn mark_listening(&mut self, id: ObjectId) {
        let address = SocketAddress::Internet(Ipv4Addr::UNSPECIFIED.into(), 0);
        let socket = BoundSocket { address, is_listening: true, connect_count: 0, accept_count: 0 };
        self.sockets.entry(id).or_insert(socket).is_listening = true;
    }

    pub fn remove(&mut self, id: ObjectId) {
        self.sockets.remove(&id);
    }

    /// Returns the listeners that a connection to `destination` can reach.
    pub fn find_listeners(&self, destination: &SocketAddress) -> Vec<ObjectId> {
        let listeners = self.sockets.iter().filter(|(_, socket)| socket.is_listening);
        listeners.filter(|(_, socket)| socket.address.can_receive(destination)).map(|(id, _)| *id).collect()
    }

    /// Returns the destinations of the `connect` calls in progress that can reach `listener`. `accept` can
    /// return before `connect` does.
    pub fn find_pending_connects(&self, listener: ObjectId, request: &Request) -> Vec<SocketAddress> {
        let Some(socket) = self.sockets.get(&listener) else { return Vec::new() };
        let requests =
            request.guest.process.threads().filter_map(|(thread, _)| Request::new(request.guest, thread));
        let connects = requests.filter(|other| other.call.system_number() == Some(Sysno::connect));
        let destinations = connects.filter_map(|other| SocketAddress::from_request(&other));
        destinations.filter(|destination| socket.address.can_receive(destination)).collect()
    }

    /// Counts a connection to `destination`, and returns its connecting end if it certainly reaches `listener`.
    pub fn add_connect(
        &mut self,
        listener: ObjectId,
        destination: &SocketAddress,
    ) -> Option<LocalConnection> {
        let socket = self
            .sockets
            .get_mut(&listener)
            .filter(|socket| socket.address.is_certain_to_receive(destination))?;
        socket.connect_count += 1;
        Some(build_connection(listener, socket, socket.connect_count, true))
    }

    /// Counts an accepted connection, and returns its accepting end if a local connection is waiting.
    pub fn add_accept(
        &mut self,
        listener: ObjectId,
        pending_connects: &[SocketAddress],
    ) -> Option<LocalConnection> {
        let socket = self.sockets.get_mut(&listener)?;
        let pending =
            pending_connects.iter().filter(|destination| socket.address.is_certain_to_receive(destination));
        if socket.accept_count >= socket.connect_count + pending.count() as u64 {
            return None;
        }
        socket.accept_count += 1;
        Some(build_connection(listener, socket, socket.accept_count, false))
    }
}

fn build_connection(
    listener: ObjectId,
    socket: &BoundSocket,
    ordinal: u64,
    is_connecting_end: bool,
) -> LocalConnection {
    let queue = |is_to_listener: bool| {
        Some(ObjectId::from_hash(FxBuildHasher.hash_one((listener, ordinal, is_to_listener))))
    };
    let is_unix = matches!(socket.address, SocketAddress::Unix(_));
    LocalConnection {
        end: ChannelEnd { input: queue(!is_connecting_end), output: queue(is_connecting_end) },
        buffer_kind: if is_unix { BufferKind::UnixSocket } else { BufferKind::TcpSocket },
    }
}
