//! The vocabulary of the dependency relation between calls. The availability of recorded results and the
//! detector's happens-before edges both follow from it.

use std::os::fd::RawFd;

use smallvec::SmallVec;

use crate::descriptors::ObjectId;

/// A part of the kernel's state, or of the world outside the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// All state that an unlisted call can change.
    Kernel,
    /// Credentials, limits and interval timers.
    ProcessSettings,
    /// Affinities, priorities and scheduling policies.
    ThreadSettings,
    /// The directory entries whose name has this hash.
    Name(u64),
    File(ObjectId),
    /// The contents of a file apart from what has been appended.
    FileBase(ObjectId),
    /// The file offset of a description.
    Offset(ObjectId),
    /// The flags and options of a description.
    Flags(ObjectId),
    /// The reading side of a queue.
    QueueHead(ObjectId),
    /// The writing side of a queue.
    QueueTail(ObjectId),
    /// A listening socket, or a connection from a client.
    Connection(ObjectId),
    Timer(ObjectId),

    // Each of these is the union of many objects, so the order of its writes does not matter.
    AllNames,
    /// The contents written through descriptors that can also read.
    AllDataFiles,
    /// The contents written through write-only descriptors.
    AllLogFiles,
    AllConnections,
    AllQueues,
    /// Descriptor numbers, epoll interests and thread names, which `/proc` shows.
    AllDescriptors,
    Console,
    /// All that a listed call shows to other processes.
    AllOutputs,

    // The model computes these exactly, so they give happens-before edges and constrain no recorded result.
    DescriptorNumber(RawFd),
    EpollInterests(ObjectId),
    AppendedLengths,
}

impl Resource {
    /// All resources on which a signal from outside the process can depend.
    pub const SIGNAL_CAUSES: [Resource; 6] = [
        Resource::Kernel,
        Resource::AllNames,
        Resource::AllOutputs,
        Resource::AllLogFiles,
        Resource::AllConnections,
        Resource::AllQueues,
    ];

    pub(crate) fn is_computed(self) -> bool {
        matches!(
            self,
            Resource::DescriptorNumber(_) | Resource::EpollInterests(_) | Resource::AppendedLengths
        )
    }

    /// Whether writes in another order leave another state.
    pub(crate) fn is_order_sensitive(self) -> bool {
        use Resource::*;
        !matches!(
            self,
            AllNames
                | AllDataFiles
                | AllLogFiles
                | AllConnections
                | AllQueues
                | AllDescriptors
                | Console
                | AllOutputs
        )
    }
}

/// How a call uses a resource, which decides when its recorded result is available.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DependencyKind {
    /// After all earlier writes, and before any later or unrecorded one.
    Read,
    /// A `Read` and a write.
    Update,
    /// After all earlier writes, and before any unrecorded one. A later write does not invalidate the
    /// result, since the peer that would react to it can be slow.
    Follow,
    /// After all earlier writes, whatever they wrote.
    Sequence,
    /// At any time, but where `Follow` would not hold, the finding lists an assumption.
    Assume,
    /// A write whose result does not depend on the state.
    Append,
}

impl DependencyKind {
    pub fn writes(self) -> bool {
        matches!(self, DependencyKind::Update | DependencyKind::Append)
    }

    pub fn observes(self) -> bool {
        self != DependencyKind::Append
    }

    pub(crate) fn requires_earlier_writes(self) -> bool {
        self.observes() && self != DependencyKind::Assume
    }

    pub(crate) fn expires(self) -> bool {
        matches!(self, DependencyKind::Read | DependencyKind::Update)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    pub resource: Resource,
    pub kind: DependencyKind,
}

/// What a schedule assumes of other processes when it ignores a `DependencyKind::Assume`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assumption {
    IndependentClients,
    IndependentFiles,
    PassiveLogs,
}

impl Assumption {
    pub const ALL: [Assumption; 3] =
        [Assumption::IndependentClients, Assumption::IndependentFiles, Assumption::PassiveLogs];

    pub fn describe(self) -> &'static str {
        match self {
            Assumption::IndependentClients => {
                "the clients are independent: none sends a request in response to another connection, a file or the console"
            }
            Assumption::IndependentFiles => {
                "files with different names are independent: no link or other process connects one to the program's other output"
            }
            Assumption::PassiveLogs => "no other process reacts to the console or to a log file",
        }
    }
}

/// The dependencies of one call.
#[derive(Clone, Default)]
pub struct Dependencies {
    list: SmallVec<[Dependency; 12]>,
    pub(crate) assumption: Option<Assumption>,
    /// Whether the result can imply that time has passed.
    pub(crate) is_timed: bool,
    /// Whether a call in progress that only waits for input counts as a possible cause of the result.
    pub(crate) observes_pending_inputs: bool,
}

impl Dependencies {
    pub fn iter(&self) -> impl Iterator<Item = Dependency> {
        self.list.iter().copied()
    }

    pub(crate) fn add(&mut self, kind: DependencyKind, resources: impl IntoIterator<Item = Resource>) {
        for resource in resources {
            let dependency = Dependency { resource, kind };
            // The shared resources come first. A poll can add thousands of others, and duplicates are harmless.
            if !self.list.iter().take(2 * self.list.inline_size()).any(|other| *other == dependency) {
                self.list.push(dependency);
            }
        }
    }

    pub(crate) fn assume(&mut self, assumption: Assumption) {
        self.add(DependencyKind::Assume, [Resource::AllOutputs]);
        self.assumption.get_or_insert(assumption);
    }

    pub(crate) fn merge(&mut self, other: &Dependencies) {
        other.iter().for_each(|Dependency { resource, kind }| self.add(kind, [resource]));
        self.assumption = self.assumption.or(other.assumption);
        self.is_timed |= other.is_timed;
        self.observes_pending_inputs |= other.observes_pending_inputs;
    }
}
