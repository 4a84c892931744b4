//! The calls that a guest makes to the outside, described once for recorder and replayer alike.

mod buffers;
mod irregular;
mod table;

use std::fmt;
use std::os::fd::RawFd;

use racewit_format::Addr;
use racewit_machine::Memory;
use syscalls::Sysno;

pub use buffers::{Buffer, Buffers, Flow, Pointer};
pub(crate) use irregular::declined;
pub use racewit_format::Role;
pub use table::Argument;

use crate::{Errno, Unsupported};

/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;
const PATH_MAX: u64 = 4096;

/// An input that reaches the guest other than by a system call. The numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Cpuid = 1000,
    Timestamp = 1001,
    Random = 1002,
    /// What was left of a sleep that a signal interrupted.
    SleepRemainder = 1003,
    /// An access to memory that another process shares.
    SharedAccess = 1004,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    System(Sysno),
    Instruction(Instruction),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub callee: Callee,
    pub arguments: [u64; 6],
    role: Role,
    kinds: &'static [Argument],
}

pub struct CloneArguments {
    pub flags: u64,
    pub stack: Addr,
    pub parent_tid: Addr,
    pub child_tid: Addr,
    pub tls: u64,
}

impl From<[u64; 6]> for CloneArguments {
    fn from([flags, stack, parent_tid, child_tid, tls, _]: [u64; 6]) -> CloneArguments {
        CloneArguments {
            flags,
            stack: Addr(stack),
            parent_tid: Addr(parent_tid),
            child_tid: Addr(child_tid),
            tls,
        }
    }
}

impl CloneArguments {
    pub fn has(&self, flag: i32) -> bool {
        self.flags as i32 & flag != 0
    }
}

impl Call {
    pub(crate) fn system(number: Sysno, arguments: [u64; 6]) -> Call {
        let (role, kinds) = table::describe(number, &arguments);
        Call { callee: Callee::System(number), arguments, role, kinds }
    }

    pub(crate) fn instruction(instruction: Instruction, [first, second]: [u64; 2]) -> Call {
        let (role, kinds): (_, &[_]) = match instruction {
            Instruction::Cpuid => (Role::Query, &[Argument::Int, Argument::Int]),
            Instruction::Timestamp => (Role::Clock, &[]),
            Instruction::Random | Instruction::SleepRemainder => (Role::Query, &[]),
            Instruction::SharedAccess => (Role::Process, &[Argument::Long]),
        };
        Call { callee: Callee::Instruction(instruction), arguments: [first, second, 0, 0, 0, 0], role, kinds }
    }

    pub(crate) fn check_supported(&self) -> Result<(), Unsupported> {
        let [first, second, ..] = self.arguments;
        Err(Unsupported(match self.system_number() {
            _ if self.role != Role::Unsupported => return Ok(()),
            Some(Sysno::futex) => {
                format!("futex operation {second:#x} on memory that another process shares")
            }
            Some(Sysno::ioctl | Sysno::fcntl | Sysno::shmctl | Sysno::msgctl) => {
                format!("the system call {self} with request {second:#x}")
            }
            Some(Sysno::unshare | Sysno::setns) => {
                format!("the system call {self}; make the namespace first, and run racewit inside it")
            }
            Some(Sysno::clone) => format!("the system call {self} with the flags {first:#x}"),
            _ => format!("the system call {self}"),
        }))
    }

    pub fn system_number(&self) -> Option<Sysno> {
        match self.callee {
            Callee::System(number) => Some(number),
            Callee::Instruction(_) => None,
        }
    }

    /// As [`racewit_format::Answer::call`] has it.
    pub fn number(&self) -> u16 {
        match self.callee {
            Callee::System(number) => number.id() as u16,
            Callee::Instruction(instruction) => instruction as u16,
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// The arguments with their kinds.
    pub fn described(&self) -> impl Iterator<Item = (Argument, u64)> + use<> {
        self.kinds.iter().copied().zip(self.arguments)
    }

    /// The descriptor that the call is about.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.described().find(|(kind, _)| *kind == Argument::Fd).map(|(_, value)| value as RawFd)
    }

    /// The first path among the arguments, and its index.
    pub fn path<'m>(&self, memory: &'m Memory) -> Option<(usize, &'m [u8])> {
        let index = self.kinds.iter().position(|kind| *kind == Argument::Path)?;
        Some((index, string(memory, Addr(self.arguments[index]), PATH_MAX).ok()?))
    }

    /// A hash of what is asked: the scalar arguments and the paths, but no address. It is part of
    /// the trace format.
    pub fn key(&self, memory: &Memory) -> u32 {
        let mix = |hash: u64, value: u64| (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let values = self.described().map(|(kind, value)| match kind {
            Argument::Int | Argument::Fd | Argument::Directory | Argument::Tid => value & 0xffff_ffff,
            Argument::Long => value,
            Argument::Path => {
                crc32fast::hash(string(memory, Addr(value), PATH_MAX).unwrap_or_default()).into()
            }
            Argument::In(_) | Argument::Update(_) | Argument::Fill(_) => u64::from(value == 0),
            _ => 0,
        });
        (values.fold(self.number().into(), mix) >> 32) as u32
    }

    /// Whether a handler with `SA_RESTART` restarts the call, as signal(7) lists them.
    pub fn restarts(&self) -> bool {
        use Sysno::*;
        match self.system_number() {
            Some(msgrcv | msgsnd | semop | semtimedop) => false,
            Some(futex) => self.arguments[3] == 0,
            _ => self.role != Role::Poll,
        }
    }

    /// The signal mask that holds for the length of the call.
    pub(crate) fn temporary_mask(&self, memory: &Memory) -> Result<Option<u64>, Errno> {
        let address =
            match self.described().find(|(kind, _)| matches!(kind, Argument::Mask | Argument::MaskPair)) {
                Some((Argument::MaskPair, pair @ 1..)) => memory.get(Addr(pair))?,
                Some((_, address)) => address,
                None => 0,
            };
        Ok((address != 0).then(|| memory.get(Addr(address))).transpose()?)
    }

    /// For `fork`, `vfork` and `clone`.
    pub fn clone_arguments(&self) -> CloneArguments {
        CloneArguments::from(match self.system_number() {
            Some(Sysno::clone) => self.arguments,
            Some(Sysno::vfork) => {
                [(libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD) as u64, 0, 0, 0, 0, 0]
            }
            _ => [libc::SIGCHLD as u64, 0, 0, 0, 0, 0],
        })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.callee {
            Callee::System(number) => f.write_str(number.name()),
            Callee::Instruction(instruction) => write!(f, "{instruction:?}"),
        }
    }
}

/// The bytes before the NUL at `address`, at most `limit` of them.
pub fn string(memory: &Memory, address: Addr, limit: u64) -> Result<&[u8], Errno> {
    Ok(memory.slice(address, memory.string_length(address, limit)?)?)
}
