//! Tells the calls that may block from those that cannot. Only a helper may block while another
//! guest thread could run, and handing a call to one costs some 20 µs, so a quick try comes first.

use nix::fcntl::{AtFlags, FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstatat;
use racewit_format::Object;
use racewit_guest::calls::{Argument, Role};
use racewit_guest::{Call, Errno};
use racewit_machine::Memory;
use racewit_machine::host::{self, Request};
use syscalls::Sysno::{self, *};

pub enum Blocking {
    Never,
    /// It may block, and the process has no other thread to hold up.
    Alone,
    Maybe,
}

pub fn classify(call: &Call, object: Object, memory: &Memory, alone: bool) -> Blocking {
    let may_block = match call.role() {
        Role::Await | Role::Negotiate | Role::Poll => true,
        Role::Input | Role::Output => !matches!(object, Object::File(_) | Object::Inert),
        Role::Open { .. } => alone || opens_fifo(call, memory),
        _ => false,
    };
    match (may_block, alone) {
        (false, _) => Blocking::Never,
        (true, true) => Blocking::Alone,
        (true, false) => Blocking::Maybe,
    }
}

fn opens_fifo(call: &Call, memory: &Memory) -> bool {
    let Some((index, path)) = call.path(memory) else { return false };
    let directory = host::descriptor(if index == 1 { call.arguments[0] as i32 } else { -1 });
    let status = fstatat(directory.unwrap_or(nix::fcntl::AT_FDCWD), path, AtFlags::empty());
    status.is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO)
}

fn flags_index(number: Sysno) -> Option<usize> {
    match number {
        recvmsg | sendmsg => Some(2),
        recvfrom | sendto | recvmmsg | sendmmsg => Some(3),
        _ => None,
    }
}

pub fn message_flags(call: &Call) -> i32 {
    call.system_number().and_then(flags_index).map_or(0, |index| call.arguments[index] as i32)
}

/// Makes the call if that takes no waiting. Otherwise the request is spoilt.
pub fn attempt(call: &Call, request: &mut Request) -> Option<i64> {
    let number = call.system_number()?;
    if call.role() == Role::Poll {
        return attempt_poll(number, call, request);
    }
    if matches!((number, call.arguments), (wait4, [_, _, flags, ..]) | (waitid, [_, _, _, flags, ..]) if flags as i32 & libc::WNOHANG != 0)
    {
        return Some(request.execute());
    }
    let one_descriptor =
        call.described().filter(|(kind, _)| *kind == Argument::Fd).count() == 1 || number == sendfile;
    let descriptor = host::descriptor(call.descriptor()?)
        .filter(|_| one_descriptor && !matches!(number, flock | Sysno::fcntl))?;
    let non_blocking = fcntl(descriptor, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0);
    if non_blocking || message_flags(call) & libc::MSG_DONTWAIT != 0 {
        return Some(request.execute());
    }
    let [_, buffer, length, ..] = request.arguments;
    match number {
        // A descriptor that polls as writable takes this much at once.
        write | sendto if length <= libc::PIPE_BUF as u64 => {
            let ready = poll(&mut [PollFd::new(descriptor, PollFlags::POLLOUT)], PollTimeout::ZERO);
            return (ready == Ok(1)).then(|| request.execute());
        }
        // Polling would not do for input, which another reader may take first.
        recvfrom | recvmsg if message_flags(call) & libc::MSG_WAITALL == 0 => {
            request.arguments[flags_index(number)?] |= libc::MSG_DONTWAIT as u64;
        }
        read => {
            let vector = request.attach([buffer, length].map(u64::to_le_bytes).concat()).1;
            request.number = libc::SYS_preadv2 as u64;
            request.arguments[1..].copy_from_slice(&[vector, 1, u64::MAX, 0, libc::RWF_NOWAIT as u64]);
        }
        _ => return None,
    }
    Some(request.execute())
        .filter(|&result| ![libc::EAGAIN, libc::EOPNOTSUPP].map(|e| Errno(e).result()).contains(&result))
}

fn attempt_poll(number: Sysno, call: &Call, request: &mut Request) -> Option<i64> {
    let (index, in_milliseconds) = match number {
        Sysno::poll => (2, true),
        epoll_wait | epoll_pwait => (3, true),
        ppoll => (2, false),
        epoll_pwait2 => (3, false),
        _ => (4, false),
    };
    request.arguments[index] = if in_milliseconds { 0 } else { request.attach(vec![0; 16]).1 };
    Some(request.execute())
        .filter(|&result| result != 0 || in_milliseconds && call.arguments[index] as i32 == 0)
}
