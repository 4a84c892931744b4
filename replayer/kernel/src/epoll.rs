//! The interest list of an epoll instance, after epoll(7).

use std::os::fd::RawFd;

use rustc_hash::FxHashMap;

use crate::descriptors::ObjectId;

/// The size of `struct epoll_event`, which is packed: 4 bytes of events, then 8 of user data.
pub(crate) const EVENT_SIZE: usize = 12;

#[derive(Clone, Copy)]
pub(crate) struct Interest {
    pub id: ObjectId,
    pub number: RawFd,
    pub events: i32,
    pub data: u64,
    /// The edge count of the description when it was last reported.
    pub reported_edge_count: Option<u64>,
}

impl Interest {
    pub fn is_armed(&self) -> bool {
        self.events & libc::EPOLLONESHOT == 0 || self.reported_edge_count.is_none()
    }

    pub fn is_edge_triggered(&self) -> bool {
        self.events & libc::EPOLLET != 0
    }
}

#[derive(Clone, Default)]
pub(crate) struct Epoll {
    /// The interests in anything but clients, least recently reported first.
    pub interests: Vec<Interest>,
    /// The interests in clients, by user data. There can be thousands, so a replay never iterates over them.
    pub client_interests: FxHashMap<u64, Interest>,
    client_data: FxHashMap<ObjectId, u64>,
}

impl Epoll {
    pub fn contains(&self, id: ObjectId, number: RawFd) -> bool {
        let client = self.client_data.get(&id).and_then(|data| self.client_interests.get(data));
        client
            .into_iter()
            .chain(&self.interests)
            .any(|interest| (interest.id, interest.number) == (id, number))
    }

    pub fn watches(&self, id: ObjectId) -> bool {
        self.client_data.contains_key(&id) || self.interests.iter().any(|interest| interest.id == id)
    }

    /// Returns false if the events of `interest` could not be told from those of a client.
    pub fn insert(&mut self, interest: Interest, is_client: bool) -> bool {
        if self.client_interests.contains_key(&interest.data) {
            return false;
        }
        if !is_client || self.client_data.contains_key(&interest.id) {
            self.interests.push(interest);
            return true;
        }
        self.client_data.insert(interest.id, interest.data);
        self.client_interests.insert(interest.data, interest);
        self.interests.iter().all(|other| other.data != interest.data)
    }

    /// Removes the interest in `id` that was added as `number`, or with `None` all interests in `id`.
    pub fn remove(&mut self, id: ObjectId, number: Option<RawFd>) {
        let matches =
            |interest: &Interest| interest.id == id && number.is_none_or(|number| interest.number == number);
        self.interests.retain(|interest| !matches(interest));
        if let Some(&data) = self.client_data.get(&id)
            && self.client_interests.get(&data).is_some_and(matches)
        {
            self.client_data.remove(&id);
            self.client_interests.remove(&data);
        }
    }
}

/// Returns the events and the user data of each `struct epoll_event` in `bytes`.
pub(crate) fn parse_events(bytes: &[u8]) -> impl Iterator<Item = (i32, u64)> {
    bytes
        .as_chunks::<EVENT_SIZE>()
        .0
        .iter()
        .map(|&[a, b, c, d, data @ ..]| (i32::from_le_bytes([a, b, c, d]), u64::from_le_bytes(data)))
}
