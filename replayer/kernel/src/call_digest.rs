//! Computes a digest of all that a call passes to the kernel: its scalar arguments, the descriptions behind
//! its descriptors, its paths and its input bytes. Two calls with one digest are interchangeable.
//!
//! The digest is not stored in traces, whose `Answer::key` covers fewer arguments. It misses the values of
//! `semctl(SETALL)` after the first, since their number is not among the arguments.

use std::hash::{Hash, Hasher};
use std::os::fd::RawFd;

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpAccess};
use racewit_format::{Addr, Role};
use racewit_guest::calls::{self, Argument, Callee, Flow, Instruction, Pointer};
use racewit_machine::{WINDOW, span};
use rustc_hash::FxHasher;
use syscalls::Sysno;

use crate::descriptors::DescriptionKind;
use crate::files::is_process_path;
use crate::model::KernelModel;
use crate::request::{PATH_MAX, Request};

/// An input that `racewit_guest::calls` passes to the kernel without describing it as one.
#[derive(Clone, Copy)]
enum ExtraInput {
    /// The argument with this index is an `int`.
    Int(usize),
    Long(usize),
    /// The argument with this index points to this many bytes.
    Bytes(usize, u64),
}

#[rustfmt::skip]
fn get_extra_inputs(number: Sysno, arguments: &[u64; 6]) -> smallvec::SmallVec<[ExtraInput; 3]> {
    use ExtraInput::*;
    use Sysno::*;
    let [first, second, third, fourth, ..] = *arguments;
    let has_mode = |flags: u64| flags as i32 & libc::O_CREAT != 0 || flags as i32 & libc::O_TMPFILE == libc::O_TMPFILE;
    let inputs: &[ExtraInput] = match number {
        open if has_mode(second) => &[Int(2)],
        openat if has_mode(third) => &[Int(3)],
        mq_open if has_mode(second) => &[Int(2), Bytes(3, 24)],
        creat | mkdir | chmod | msgget => &[Int(1)],
        truncate => &[Long(1)],
        mknod | chown | lchown | semget => &[Int(1), Int(2)],
        unlinkat | mkdirat | fchmodat | dup3 | inotify_add_watch | getrandom | setpriority | ioprio_set => &[Int(2)],
        fchmodat2 | mknodat => &[Int(2), Int(3)],
        fchownat => &[Int(2), Int(3), Int(4)],
        faccessat2 | signalfd4 => &[Int(3)],
        renameat2 | linkat => &[Int(4)],
        fallocate => &[Long(2), Long(3)],
        utime | setrlimit | mq_notify => &[Bytes(1, 16)],
        utimes => &[Bytes(1, 32)],
        utimensat => &[Bytes(2, 32), Int(3)],
        futimesat | rt_sigqueueinfo | pidfd_send_signal => &[Bytes(2, 32)],
        rt_tgsigqueueinfo => &[Bytes(3, 32)],
        setxattr | lsetxattr | fsetxattr => &[Bytes(2, fourth), Int(4)],
        sched_setaffinity => &[Bytes(2, second & 0xffff_ffff)],
        sched_setparam => &[Bytes(1, 4)],
        sched_setscheduler => &[Int(1), Bytes(2, 4)],
        sched_setattr => &[Bytes(1, 48)],
        setgroups => &[Bytes(1, 4 * (first & 0xffff_ffff))],
        capget | capset => &[Bytes(0, 8)],
        adjtimex => &[Bytes(0, 4)],
        clock_adjtime => &[Bytes(1, 4)],
        semtimedop => &[Bytes(3, 16)],
        timer_create => &[Bytes(1, 16)],
        sendfile => &[Bytes(2, 8)],
        splice | copy_file_range => &[Bytes(1, 8), Bytes(3, 8)],
        futex if matches!(second as i32 & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAKE_BITSET) => &[Int(5)],
        // `IPC_SET` reads the owner and the mode from `ipc_perm`.
        semctl if third as i32 == libc::IPC_SET => &[Bytes(3, 24)],
        shmctl | msgctl if second as i32 == libc::IPC_SET => &[Bytes(2, 24)],
        semctl if third as i32 == libc::SETVAL => &[Int(3)],
        semctl if third as i32 == libc::SETALL => &[Bytes(3, 2)],
        prctl => match first as i32 {
            libc::PR_SET_TIMERSLACK | libc::PR_SET_THP_DISABLE | libc::PR_SET_PTRACER => &[Long(1)],
            libc::PR_MCE_KILL | libc::PR_CAP_AMBIENT | libc::PR_SET_SPECULATION_CTRL => &[Long(1), Long(2)],
            _ => &[],
        },
        ioctl => match u64::from(second as u32) {
            libc::TCSETS | libc::TCSETSW | libc::TCSETSF => &[Bytes(2, 36)],
            libc::TIOCSWINSZ => &[Bytes(2, 8)],
            libc::FICLONERANGE => &[Bytes(2, 32)],
            libc::TIOCSCTTY | libc::TCFLSH | libc::TCSBRK | libc::TCSBRKP | libc::TCXONC | libc::TIOCGPTPEER | libc::FICLONE => &[Int(2)],
            libc::SIOCGIFNAME => &[Bytes(2, 20)],
            // The other requests for a network interface begin with its name.
            libc::SIOCGIFFLAGS..=libc::SIOCGIFMAP => &[Bytes(2, 16)],
            // `_IOWR` requests encode the size of a structure that the kernel both reads and writes.
            request if request >> 30 == 3 => &[Bytes(2, request >> 16 & 0x3fff)],
            _ => &[],
        },
        _ => &[],
    };
    inputs.into()
}

struct Digest<'a> {
    hasher: FxHasher,
    model: &'a KernelModel,
    request: &'a Request<'a>,
}

pub(crate) fn compute_digest(model: &KernelModel, request: &Request) -> u64 {
    let mut digest = Digest { hasher: FxHasher::default(), model, request };
    digest.add(request.call.number());
    digest.add_scalar_arguments();
    match request.call.callee {
        Callee::System(number) => digest.add_system_call_inputs(number),
        Callee::Instruction(Instruction::SharedAccess) => digest.add(hash_stored_operands(request)),
        Callee::Instruction(_) => {}
    }
    if is_thread_specific(model, request) {
        digest.add(request.thread);
    }
    digest.hasher.finish()
}

impl Digest<'_> {
    fn add(&mut self, value: impl Hash) {
        value.hash(&mut self.hasher);
    }

    fn add_bytes(&mut self, address: Addr, length: u64) {
        let memory = self.request.memory();
        match memory.slice(address, length) {
            Ok(bytes) => self.add(bytes),
            // Shared memory can only be copied.
            Err(_) if memory.all(span(address, length), |region| region.protection.readable()) => {
                let mut bytes = vec![0; length as usize];
                memory.read(address, &mut bytes).ok();
                self.add(bytes);
            }
            Err(_) => self.add(libc::EFAULT),
        }
    }

    fn add_descriptor(&mut self, number: u64) {
        let id = self.model.descriptors.get(number as RawFd).map(|description| description.id);
        self.add(id.ok_or(number as RawFd));
    }

    fn add_scalar_arguments(&mut self) {
        let Request { guest, call, .. } = *self.request;
        let is_query = call.role() == Role::Query;
        for (index, (kind, value)) in call.described().enumerate() {
            match kind {
                Argument::Fd | Argument::Directory => self.add_descriptor(value),
                Argument::Int if (call.system_number(), index) == (Some(Sysno::epoll_ctl), 2) => {
                    self.add_descriptor(value)
                }
                // All threads have the same scheduling parameters until one is changed.
                Argument::Tid if is_query && !self.model.has_thread_settings => {
                    self.add(if guest.process.with_tid(value as u32).is_some() { 0 } else { value as u32 })
                }
                Argument::Int | Argument::Tid => self.add(value as u32),
                Argument::Long => self.add(value),
                Argument::Path => self.add(calls::string(guest.memory(), Addr(value), PATH_MAX).ok()),
                Argument::In(_) | Argument::Update(_) | Argument::Fill(_) => self.add(value == 0),
                _ => {}
            }
        }
    }

    fn add_system_call_inputs(&mut self, number: Sysno) {
        use Sysno::*;
        let Request { guest, call, .. } = *self.request;
        let [first, second, third, ..] = call.arguments;
        for input in get_extra_inputs(number, &call.arguments) {
            match input {
                ExtraInput::Int(index) => self.add(call.arguments[index] as u32),
                ExtraInput::Long(index) => self.add(call.arguments[index]),
                ExtraInput::Bytes(index, length) => self.add_bytes(Addr(call.arguments[index]), length),
            }
        }
        match number {
            // Timeouts do not change a result that the recording has.
            futex | mq_timedreceive | epoll_pwait2 => {}
            mq_timedsend => self.add_bytes(Addr(second), third),
            bind | connect => self.add_socket_address(Addr(second), third & 0xffff_ffff),
            // `struct flock` has 4 bytes of padding after `l_whence`, and ends with an output.
            fcntl if is_lock_command(second as i32) => {
                self.add_bytes(Addr(third), 4);
                self.add_bytes(Addr(third) + 8, 16);
            }
            // The close-on-exec flag belongs to the number.
            fcntl if matches!(second as i32, libc::F_GETFD | libc::F_SETFD) => {
                let description = self.model.descriptors.get(first as RawFd);
                self.add(
                    description
                        .is_some_and(|description| description.reference_count > 1)
                        .then_some(first as RawFd),
                );
            }
            // The offset of a file in append mode is 0 until it first moves to the end.
            lseek if third as i32 == libc::SEEK_CUR => {
                let description = self
                    .model
                    .descriptors
                    .get(first as RawFd)
                    .filter(|description| matches!(description.kind, DescriptionKind::File(_)));
                self.add(
                    description
                        .is_some_and(|description| self.model.appended_lengths.contains_key(&description.id)),
                );
            }
            dup2 | dup3 => self.add_descriptor(second),
            close_range => {
                let numbers = self.model.descriptors.get_open_numbers(first as u32, second as u32);
                numbers.into_iter().for_each(|number| self.add_descriptor(number as u64));
            }
            poll | ppoll | select | pselect6 => {}
            _ => self.add_buffers(number),
        }
        // The guest maps memory without a recorded call.
        if self.request.get_paths().any(|path| is_process_path(path) && path.ends_with(b"maps")) {
            guest.memory().regions(WINDOW).for_each(|(range, region)| self.add((range, region.protection.0)));
        }
    }

    fn add_buffers(&mut self, number: Sysno) {
        let Ok(buffers) = self.request.call.buffers(self.request.memory()) else {
            return self.add(libc::EFAULT);
        };
        for (index, buffer) in buffers.iter().enumerate() {
            let holds_pointers = buffers
                .iter()
                .any(|other| matches!(other.pointer, Pointer::Field(parent, _) if parent == index));
            match (buffer.flow, buffer.pointer) {
                _ if holds_pointers => {}
                (Flow::In, Pointer::Argument(4)) if number == Sysno::sendto => {
                    self.add_socket_address(buffer.start, buffer.length)
                }
                (Flow::In, _) => self.add_bytes(buffer.start, buffer.length),
                _ => self.add(buffer.length),
            }
        }
    }

    /// Omits the bytes that the kernel ignores, which programs often leave uninitialised.
    fn add_socket_address(&mut self, address: Addr, length: u64) {
        let bytes = self.request.memory().slice(address, length).unwrap_or_default();
        let family = bytes.first_chunk().map(|family| i32::from(u16::from_le_bytes(*family)));
        let significant_length = match (family, bytes.get(2..)) {
            (Some(libc::AF_INET), _) => 8,
            (Some(libc::AF_UNIX), Some(path @ [1..=u8::MAX, ..])) => {
                2 + path.iter().take_while(|byte| **byte != 0).count()
            }
            _ => bytes.len(),
        };
        self.add(&bytes[..significant_length.min(bytes.len())]);
    }
}

pub(crate) fn is_lock_command(command: i32) -> bool {
    use libc::*;
    matches!(command, F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW)
}

/// Whether the result can depend on which thread makes the call.
fn is_thread_specific(model: &KernelModel, request: &Request) -> bool {
    use Sysno::*;
    let call = request.call;
    match call.system_number() {
        None => false,
        Some(getrusage) => call.arguments[0] as i32 == libc::RUSAGE_THREAD,
        Some(prctl | capget) => true,
        Some(
            kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo | futex | msync | umask | alarm
            | getitimer | setitimer | timer_settime | timer_gettime | timer_getoverrun | timer_delete
            | semget | semctl | msgget | msgctl | shmget | shmat | shmctl | setrlimit | prlimit64,
        ) => false,
        _ if call.role() == Role::Query => {
            model.has_thread_settings && call.described().any(|(kind, _)| kind == Argument::Tid)
        }
        _ => {
            call.role() == Role::Process
                || request.get_paths().any(|path| path.starts_with(b"/proc/thread-self"))
        }
    }
}

/// For an access to shared memory, hashes the instruction's address and the registers that it reads.
/// Returns `None` if the instruction writes no memory.
pub(crate) fn hash_stored_operands(request: &Request) -> Option<u64> {
    const MAX_INSTRUCTION_LENGTH: u64 = 15;
    let cpu = request.guest.cpu(request.thread);
    let code = request.memory().tail(cpu.pc, MAX_INSTRUCTION_LENGTH);
    let instruction = Decoder::with_ip(64, code, cpu.pc.0, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&instruction);
    let is_load = |access| matches!(access, OpAccess::Read | OpAccess::CondRead);
    if !instruction.is_invalid() && info.used_memory().iter().all(|used| is_load(used.access())) {
        return None;
    }
    let mut hasher = FxHasher::default();
    cpu.pc.hash(&mut hasher);
    for used in info.used_registers().iter().filter(|used| used.access() != OpAccess::Write) {
        let (index, size) = (used.register().full_register().number(), used.register().size());
        if used.register().is_gpr() {
            // `AH` to `DH` are the second byte.
            cpu.general[index].to_le_bytes()[..size.max(2)].hash(&mut hasher);
        } else if used.register().is_vector_register() {
            cpu.ymm.get(index).map(|bytes| &bytes[..size.min(bytes.len())]).hash(&mut hasher);
        }
    }
    Some(hasher.finish())
}
