//! The descriptor table. Recorded calls are matched by open file description, not by descriptor number, so
//! a new schedule can allocate the numbers in another order.

use std::os::fd::RawFd;
use std::time::Duration;

use racewit_format::{Answer, Object, Role};
use racewit_guest::Call;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use syscalls::Sysno;

/// Identifies an open file description, a queue or a file, in the recording and in every new schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub(crate) u64);

impl ObjectId {
    const INHERITED_FLAG: u64 = 1 << 62;
    const HASHED_FLAG: u64 = 1 << 63;

    /// The object at `position` among those that the input with `input_index` created. One message carries
    /// at most 253 descriptors (`SCM_MAX_FD`), so `position` fits in 8 bits.
    pub(crate) fn from_input(input_index: u64, position: usize) -> ObjectId {
        ObjectId(input_index << 8 | position as u64 & 0xff)
    }

    pub(crate) fn from_hash(hash: u64) -> ObjectId {
        ObjectId(hash | Self::HASHED_FLAG)
    }

    fn from_inherited_number(number: RawFd) -> ObjectId {
        ObjectId(u64::from(number as u32) | Self::INHERITED_FLAG)
    }

    pub(crate) fn is_inherited(self) -> bool {
        self.0 >> 62 == 1
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct OpenFile {
    pub id: ObjectId,
    /// Hash of the last component of the path that opened the file.
    pub name: u64,
    /// The flags of `open`.
    pub flags: i32,
}

impl OpenFile {
    pub fn is_write_only(&self) -> bool {
        self.flags & libc::O_ACCMODE == libc::O_WRONLY
    }

    pub fn is_writable(&self) -> bool {
        self.flags & libc::O_ACCMODE != libc::O_RDONLY && self.flags & libc::O_PATH == 0
    }

    /// Whether each `write` extends the file. The model clears `O_TRUNC` once the offset has been moved.
    pub fn is_append_only(&self) -> bool {
        self.is_write_only() && self.flags & (libc::O_APPEND | libc::O_TRUNC) != 0
    }
}

/// The queues that a description reads and writes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ChannelEnd {
    pub input: Option<ObjectId>,
    pub output: Option<ObjectId>,
}

impl ChannelEnd {
    pub fn get_queues(self) -> impl Iterator<Item = ObjectId> {
        self.input.into_iter().chain(self.output)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DescriptionKind {
    /// Any object that the other variants do not cover.
    Unlisted,
    /// A socket or a FIFO with an unknown peer.
    Stream,
    /// A file of `/proc` or `/dev/fd`, which shows the state of the process itself.
    ProcessFile,
    /// Standard output or standard error.
    Console,
    /// A device that carries no data between its users, such as `/dev/null`.
    Inert {
        is_random: bool,
    },
    File(OpenFile),
    Timer,
    /// A listening socket to which this process has not connected.
    Listener,
    /// A connection that a `Listener` accepted.
    Client,
    Channel(ChannelEnd),
    Epoll,
}

#[derive(Clone, Copy)]
pub(crate) struct Description {
    pub id: ObjectId,
    pub kind: DescriptionKind,
    /// The object as the recorder identified it.
    pub object: Object,
    pub is_non_blocking: bool,
    /// `SO_RCVTIMEO`, if it is set.
    pub receive_timeout: Option<Duration>,
    pub is_stream_socket: bool,
    /// Whether the peer can be any socket of this process.
    pub can_be_local: bool,
    /// How many descriptor numbers refer to the description.
    pub reference_count: u32,
}

impl Description {
    pub fn new(id: ObjectId, kind: DescriptionKind) -> Description {
        Description {
            id,
            kind,
            object: Object::None,
            is_non_blocking: false,
            receive_timeout: None,
            is_stream_socket: false,
            can_be_local: false,
            reference_count: 1,
        }
    }

    fn from_inherited_number(number: RawFd) -> Description {
        let id = ObjectId::from_inherited_number(number);
        match number {
            1 | 2 => Description {
                object: Object::Standard(number as u8),
                ..Description::new(id, DescriptionKind::Console)
            },
            _ => Description::new(id, DescriptionKind::Unlisted),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct DescriptorTable {
    /// `None` for a closed number. A number without an entry is in the state that the process inherited.
    numbers: FxHashMap<RawFd, Option<ObjectId>>,
    descriptions: FxHashMap<ObjectId, Description>,
}

impl DescriptorTable {
    /// Returns `None` if `number` is known to be closed.
    pub fn get(&self, number: RawFd) -> Option<Description> {
        match self.numbers.get(&number) {
            Some(id) => id.map(|id| self.descriptions[&id]),
            None => (number >= 0).then(|| Description::from_inherited_number(number)),
        }
    }

    pub fn get_by_id(&self, id: ObjectId) -> Option<&Description> {
        self.descriptions.get(&id)
    }

    pub fn get_mut(&mut self, number: RawFd) -> Option<&mut Description> {
        let description = self.get(number)?;
        self.numbers.insert(number, Some(description.id));
        Some(self.descriptions.entry(description.id).or_insert(description))
    }

    pub fn get_mut_by_id(&mut self, id: ObjectId) -> Option<&mut Description> {
        self.descriptions.get_mut(&id)
    }

    pub fn has_inherited_state(&self, number: RawFd) -> bool {
        !self.numbers.contains_key(&number)
    }

    pub fn get_descriptions(&self) -> impl Iterator<Item = &Description> {
        self.descriptions.values()
    }

    /// Returns the open numbers from `first` to `last` that the table has an entry for, in ascending order.
    pub fn get_open_numbers(&self, first: u32, last: u32) -> Vec<RawFd> {
        let open = self.numbers.iter().filter(|(_, id)| id.is_some()).map(|(number, _)| *number);
        let mut numbers: Vec<RawFd> =
            open.filter(|number| (first..=last).contains(&(*number as u32))).collect();
        numbers.sort_unstable();
        numbers
    }

    /// `number` must be closed or have no entry.
    pub fn insert(&mut self, number: RawFd, description: Description) {
        self.numbers.insert(number, Some(description.id));
        self.descriptions.insert(description.id, description);
    }

    /// Makes `new_number`, which must be closed or have no entry, refer to the description of `number`.
    pub fn duplicate(&mut self, number: RawFd, new_number: RawFd) {
        if let Some(description) = self.get_mut(number) {
            description.reference_count += 1;
            let id = description.id;
            self.numbers.insert(new_number, Some(id));
        }
    }

    /// Closes `number`, and returns its description if that was the last reference.
    pub fn close(&mut self, number: RawFd) -> Option<Description> {
        let id = self.numbers.insert(number, None).flatten()?;
        let description = self.descriptions.get_mut(&id)?;
        description.reference_count -= 1;
        if description.reference_count == 0 { self.descriptions.remove(&id) } else { None }
    }
}

/// Returns the descriptor numbers that `call` has created or replaced.
pub fn get_created_descriptors(call: &Call, answer: &Answer) -> SmallVec<[RawFd; 2]> {
    use Sysno::*;
    let result = smallvec![answer.result as RawFd];
    match call.system_number() {
        _ if answer.result < 0 => SmallVec::new(),
        Some(pipe | pipe2 | socketpair) => {
            answer.outputs.iter().flat_map(|output| parse_numbers(output)).collect()
        }
        Some(accept | accept4) => result,
        // With a descriptor as its first argument, `signalfd` only changes the mask.
        Some(signalfd | signalfd4) if call.arguments[0] as RawFd >= 0 => SmallVec::new(),
        Some(ioctl) if u64::from(call.arguments[1] as u32) == libc::TIOCGPTPEER => result,
        Some(recvmsg) => parse_received_descriptors(answer).unwrap_or_default(),
        _ if matches!(call.role(), Role::Create | Role::Duplicate | Role::Open { .. }) => result,
        _ => SmallVec::new(),
    }
}

fn parse_numbers(bytes: &[u8]) -> impl Iterator<Item = RawFd> {
    bytes.as_chunks().0.iter().map(|bytes| RawFd::from_le_bytes(*bytes))
}

/// Parses the `SCM_RIGHTS` messages of `recvmsg`. Its first output is the `msghdr`, and its last is the
/// control buffer if `msg_controllen` is not 0.
fn parse_received_descriptors(answer: &Answer) -> Option<SmallVec<[RawFd; 2]>> {
    const CONTROL_LENGTH_OFFSET: usize = 40;
    const HEADER_SIZE: usize = size_of::<libc::cmsghdr>();
    let control_length =
        usize::from_le_bytes(*answer.outputs.first()?.get(CONTROL_LENGTH_OFFSET..)?.first_chunk()?);
    let control = answer.outputs.last()?;
    let mut remaining = &control[..control_length.min(control.len())];
    let mut numbers = SmallVec::new();
    while let Some((length, rest)) = remaining.split_first_chunk() {
        let length = usize::from_le_bytes(*length);
        let Some(data) = remaining.get(HEADER_SIZE..length) else { break };
        if parse_numbers(&rest[..8]).eq([libc::SOL_SOCKET, libc::SCM_RIGHTS]) {
            numbers.extend(parse_numbers(data));
        }
        remaining = remaining.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    Some(numbers)
}
