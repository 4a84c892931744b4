//! What a trace says. The order of fields and variants is part of the format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Addr, FileId, Position, StreamId, ThreadId};

/// How a stream begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Start {
    /// A program is loaded into an empty address space.
    Exec(Box<Launch>),
    /// The state is the parent's, at its [`Event::Fork`] for this stream.
    Fork { parent: StreamId },
}

/// Everything that the kernel gives a new program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub executable: FileId,
    /// The dynamic linker, unless the program is static.
    pub interpreter: Option<FileId>,
    /// The path as it was given to `execve`.
    pub path: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
    pub pid: u32,
    /// The real and effective user id, then the real and effective group id.
    pub credentials: [u32; 4],
    /// The bytes behind `AT_RANDOM`.
    pub random: [u8; 16],
    pub stack_size: u64,
    /// Signal sets, with signal 1 in the lowest bit.
    pub ignored_signals: u64,
    pub blocked_signals: u64,
    /// A few instructions, such as `rcpps`, give other results on another vendor's processors.
    pub cpu_vendor: String,
}

/// One step of a process. The order of a stream's events is always a valid order of execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// `thread` becomes the current thread.
    Run { thread: ThreadId, after: Waits },
    /// The current thread runs until it stands at `position`, with this checksum of its registers.
    Pause { position: Position, checksum: u32 },
    /// The current thread runs until it needs something from outside, and gets this.
    Answer(Answer),
    /// The timed wait of a thread runs out.
    Timeout(ThreadId),
    /// A signal arrives from outside, with its `siginfo_t`.
    Signal(Bytes),
    /// The current thread's pending call forks the process, and `child` goes on from here.
    Fork { child: StreamId },
    /// This process is the child of that fork.
    Forked { pid: u32 },
    /// The current thread runs until the process ends, at no more than `count` transfers.
    End { count: u64 },
    /// In a witness: the thread stands at an access that the finding is about.
    Mark(ThreadId),
    /// The state of the process, from which a replay can start, and the files that it maps. A replay
    /// that is under way passes it by.
    Snapshot { files: Vec<FileId>, state: Bytes },
    /// Memory of the snapshot before it.
    Pages(Addr, Bytes),
    /// In a witness under a weak memory model: memory changes here, as a store becomes visible or hidden.
    Store(Addr, Bytes),
    /// In a witness: a snapshot that lacks the `withheld` memory, and takes the place of whatever state
    /// a replay has. After it, checksums cover only the registers that a call preserves.
    Excerpt { files: Vec<FileId>, state: Bytes, withheld: Vec<std::ops::Range<Addr>> },
}

/// What a run of one thread has to wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Waits {
    /// The run before it in the stream.
    Previous,
    /// Only these threads to reach these counts, as a parallel recorder would say.
    Only(Vec<(ThreadId, u64)>),
}

/// The outside's reply to a system call, or to an instruction such as `rdtsc`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The system call's number; instructions have numbers above all of those.
    pub call: u16,
    /// A hash of the question: the call's scalar arguments and paths.
    pub key: u32,
    /// The thread's count of transfers at the call, and the checksum of its registers.
    pub count: u64,
    pub checksum: u32,
    pub role: Role,
    /// The descriptor that the call is about, and what that refers to, or what the call has opened.
    pub descriptor: Option<i32>,
    pub object: Object,
    pub result: i64,
    /// The bytes written to each of the call's output buffers, in order.
    pub outputs: SmallVec<[Bytes; 1]>,
    /// The file that `mmap` mapped.
    pub file: Option<FileId>,
}

/// What a call does to the world, which says what it may block on and what it is ordered with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Asks something that no other call of the process changes, or whose order does not matter.
    #[default]
    Query,
    Clock,
    /// Changes the process's own settings, or deals with other processes.
    Process,
    /// The same, and it may block.
    Await,
    /// Reads the file tree by path.
    Lookup,
    /// Changes the file tree.
    Rename,
    /// Opens a path: a lookup, and a change if it may create or truncate.
    Open {
        creates: bool,
    },
    /// Makes descriptors that refer to new objects.
    Create,
    Duplicate,
    Close,
    /// Asks about a descriptor's object.
    Inspect,
    /// Changes a descriptor's object.
    Control,
    /// The same, and it may block.
    Negotiate,
    /// Takes data or a connection from a descriptor.
    Input,
    /// Gives data to a descriptor.
    Output,
    Poll,
    Fork,
    Exec,
    /// Never stored: recording stops at such a call.
    Unsupported,
}

/// A kernel object. The numbers only tell objects apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Object {
    #[default]
    None,
    /// What the first program had as descriptor 0, 1 or 2.
    Standard(u8),
    /// A regular file or a directory.
    File(u64),
    /// A pipe, socket or terminal, or a descriptor with no inode of its own.
    Stream(u64),
    /// A device that carries nothing from one caller to another, such as `/dev/urandom`.
    Inert,
}

/// The last chunk of a stream that was recorded to its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    /// How many threads ran in this stream.
    pub threads: u32,
    /// The streams that fork and exec started from this one.
    pub children: Vec<StreamId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(u8),
    /// Ended by a signal that is no fault of the program's, such as `SIGTERM`.
    Killed(u8),
    /// Ended by a fault or by `abort`.
    Crashed(u8),
    /// Every thread was in a futex wait with no timeout, and either some of them waited for each other's
    /// locks or exits, or the recording's timeout expired.
    Deadlocked,
    /// Replaced by another program.
    Exec(StreamId),
    /// Recording could not go on, for this reason.
    Failed(String),
    /// A witness stops here.
    Shown,
    /// The recording's timeout expired while a thread could still continue.
    TimedOut,
}

/// Follows the last piece of a stored file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileInfo {
    pub path: Vec<u8>,
    /// The offset in the original file at which the stored bytes begin.
    pub start: u64,
    pub length: u64,
    /// When the original was last changed, in seconds since 1970.
    pub modified: i64,
    /// The file was not mapped: it holds the debug info or source of one that was.
    pub companion: bool,
}
