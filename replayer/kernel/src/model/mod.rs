//! The state of the kernel objects of one process, as far as the calls so far determine it. Cloning a model
//! is cheap: each part is copied when it is first changed.

mod creation;
mod prediction;
mod transitions;

use std::cell::RefCell;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

use racewit_format::{Answer, Role, ThreadId};
use racewit_guest::{Call, Guest, SignalInfo, Timeout};
use rustc_hash::FxHashMap;
use syscalls::Sysno;

use crate::call_log::{CallLog, SharedCallLog};
use crate::channels::Channels;
use crate::clocks::{Clocks, get_default_reading};
use crate::commutation::{get_dependencies, get_descriptor_arguments, get_signal_dependencies};
use crate::connections::{Connections, SocketAddress};
use crate::dependencies::Dependencies;
use crate::descriptors::{Description, DescriptionKind, DescriptorTable, ObjectId};
use crate::epoll::Epoll;
use crate::files::{FileStatus, Files};
use crate::polling::{PollCall, ReadinessSource};
use crate::request::Request;

/// The length of a thread's name with its terminator (`TASK_COMM_LEN`).
const THREAD_NAME_SIZE: usize = 16;

#[derive(Clone, Default)]
pub struct KernelModel {
    pub(crate) descriptors: Rc<DescriptorTable>,
    pub(crate) channels: Rc<Channels>,
    /// An epoll instance without an entry has an interest list that the model does not know.
    pub(crate) epolls: Rc<FxHashMap<ObjectId, Rc<Epoll>>>,
    connections: Rc<Connections>,
    pub(crate) files: Rc<Files>,
    /// How many bytes have been appended to each file and to each description of the console. For a description of a
    /// file, the file's value when the offset last moved to its end.
    pub(crate) appended_lengths: Rc<FxHashMap<ObjectId, i64>>,
    pub(crate) thread_names: Rc<FxHashMap<ThreadId, [u8; THREAD_NAME_SIZE]>>,
    pub(crate) clocks: Clocks,
    /// Whether another process shares descriptions with this one, through `fork` or `SCM_RIGHTS`.
    pub(crate) has_relatives: bool,
    /// Whether the scheduling parameters of some thread have been changed.
    pub(crate) has_thread_settings: bool,
    /// Whether a call may have created a descriptor that `descriptors` lacks.
    pub(crate) has_untracked_descriptors: bool,
    /// `RLIMIT_NOFILE`, if the process has set it.
    pub(crate) descriptor_limit: Option<u64>,

    /// How many answers and signals of the recording the model has followed.
    pub(crate) input_count: u64,
    pub(crate) call_log: Option<Rc<RefCell<CallLog>>>,
    last_dependencies: Dependencies,
}

/// The ids that a call gives to the objects that it creates.
#[derive(Clone, Copy)]
pub(crate) struct CreatedIds {
    pub input_index: u64,
    pub file: Option<ObjectId>,
}

impl KernelModel {
    /// Makes the model append to `log` whenever it follows an input that `log` does not have yet. All models
    /// that share `log` must count the inputs of one recording from the same start.
    pub fn attach_call_log(&mut self, log: &SharedCallLog) {
        log.0.borrow_mut().set_start(self.input_count);
        self.call_log = Some(log.0.clone());
    }

    /// Must be called before the model follows an input that is not the recording's next one.
    pub fn detach_call_log(&mut self) {
        self.call_log = None;
    }

    pub fn has_followed_inputs(&self) -> bool {
        self.input_count > 0
    }

    fn extend_call_log(&self, append: impl FnOnce(&mut CallLog)) {
        if let Some(log) = self.call_log.as_ref().filter(|log| log.borrow().is_next_input(self.input_count)) {
            append(&mut log.borrow_mut());
        }
    }

    /// Notes that the call of `thread`, if it is in one, stays in progress while something else happens.
    pub fn follow_pending_call(&mut self, guest: &Guest, thread: ThreadId) {
        if let Some(request) = Request::new(guest, thread) {
            self.extend_call_log(|log| log.add_pending_call(self, &request));
        }
    }

    /// Follows the recorded `answer` to the call of `thread`, before the guest receives it.
    pub fn follow_answer(&mut self, guest: &Guest, thread: ThreadId, answer: &Answer) {
        let Some(request) = Request::new(guest, thread) else { return };
        let file = self.files.identify_opened_file(&request, answer, &self.descriptors);
        let ids = CreatedIds { input_index: self.input_count, file };
        let poll = PollCall::decode(self, &request);
        let ready = poll.as_ref().and_then(|poll| poll.parse_ready_watches(answer));
        let is_ambiguous_poll = poll.is_some() && ready.is_none();
        self.last_dependencies = match poll.zip(ready) {
            Some((poll, ready)) => {
                self.extend_call_log(|log| log.add_poll(self, &request, answer, &poll, &ready));
                let watches = poll.watches.iter().filter(|watch| watch.source != ReadinessSource::Client);
                poll.get_dependencies(watches.chain(ready.iter().map(|(watch, _)| watch)))
            }
            None => {
                let dependencies = get_dependencies(self, &request, Some(answer));
                self.extend_call_log(|log| log.add_call(self, &request, answer, &dependencies, file));
                dependencies
            }
        };
        if is_ambiguous_poll
            && let Some(description) =
                request.call.descriptor().and_then(|number| self.descriptors.get(number))
        {
            Rc::make_mut(&mut self.epolls).remove(&description.id);
        }
        self.apply_answer(&request, answer, ids);
        if request.call.role() == Role::Clock {
            self.extend_call_log(|log| log.add_clock_reading(self, request.call));
        }
        self.count_input();
    }

    /// Follows a recorded signal from outside the process.
    pub fn follow_signal(&mut self, info: SignalInfo) {
        self.last_dependencies = get_signal_dependencies(&info);
        self.extend_call_log(|log| log.add_signal(self, info, &self.last_dependencies));
        self.count_input();
    }

    fn count_input(&mut self) {
        self.extend_call_log(CallLog::count_input);
        self.input_count += 1;
    }

    /// Follows the start of the child of a `fork`.
    pub fn follow_fork_child(&mut self) {
        self.extend_call_log(CallLog::cancel_pending_calls);
        self.share_descriptions();
    }

    /// Notes that the recording has no more inputs.
    pub fn follow_end(&mut self) {
        self.extend_call_log(CallLog::mark_complete);
    }

    /// Returns the dependencies of the last answer or signal that the model has followed.
    pub fn get_last_dependencies(&self) -> &Dependencies {
        &self.last_dependencies
    }

    /// Returns the dependencies of the call that `thread` is in, as far as they are known before its result.
    pub fn get_pending_dependencies(&self, guest: &Guest, thread: ThreadId) -> Dependencies {
        let request = Request::new(guest, thread).filter(|request| request.call.role() != Role::Poll);
        request.map(|request| get_dependencies(self, &request, None)).unwrap_or_default()
    }

    /// Returns the virtual time until `timeout` expires. A relative timeout starts now.
    pub fn get_remaining_time(&self, timeout: Timeout) -> Duration {
        self.clocks.get_remaining_time(timeout, get_default_reading)
    }

    /// Advances the virtual time until `timeout` expires.
    pub fn expire_timeout(&mut self, timeout: Timeout) {
        self.clocks.expire_timeout(timeout);
    }

    /// Whether `number` refers to a channel within the process that the model follows exactly.
    pub fn is_exact_channel(&self, number: RawFd) -> bool {
        let kind = self.descriptors.get(number).map(|description| description.kind);
        matches!(kind, Some(DescriptionKind::Channel(end)) if self.channels.is_exact(end))
    }

    /// If the result of `request` has the size or the offset of a file that its descriptor only appends to, returns the bytes appended
    /// so far. The C library asks for both whenever it opens a stream, so loggers need it in any order of their writes.
    pub(crate) fn get_appended_length(&self, request: &Request, answer: &Answer) -> Option<i64> {
        let (number, [_, offset, whence, ..]) = (request.call.system_number()?, request.call.arguments);
        let description = self.descriptors.get(request.call.descriptor()?)?;
        let (id, has_append_flag) = match description.kind {
            DescriptionKind::File(file) if file.is_append_only() => {
                (file.id, file.flags & libc::O_APPEND != 0)
            }
            DescriptionKind::Console => (description.id, false),
            _ => return None,
        };
        if number == Sysno::lseek && (offset, whence as i32) == (0, libc::SEEK_CUR) {
            return (answer.result >= 0)
                .then(|| self.appended_lengths.get(&description.id).copied().unwrap_or(0));
        }
        let has_size = match number {
            Sysno::lseek => {
                has_append_flag && (offset, whence as i32) == (0, libc::SEEK_END) && answer.result >= 0
            }
            Sysno::fstat | Sysno::newfstatat if request.get_paths().all(<[u8]>::is_empty) => {
                FileStatus::parse(number, answer).is_some_and(|status| status.file_type == libc::S_IFREG)
            }
            _ => false,
        };
        has_size.then(|| self.appended_lengths.get(&id).copied().unwrap_or(0))
    }

    pub(crate) fn get_epoll(&self, id: ObjectId) -> Option<&Epoll> {
        self.epolls.get(&id).map(|epoll| &**epoll)
    }

    /// Returns the descriptions behind the open descriptors among the arguments of `call`.
    pub(crate) fn get_descriptions_of(&self, call: &Call) -> impl Iterator<Item = Description> {
        get_descriptor_arguments(call).filter_map(|number| self.descriptors.get(number))
    }

    /// Returns the `SO_RCVTIMEO` that applies to `call`, if it is a blocking receive or `accept`.
    pub(crate) fn get_receive_timeout(&self, call: &Call) -> Option<Duration> {
        let flags = match call.system_number()? {
            Sysno::read | Sysno::readv | Sysno::accept | Sysno::accept4 => 0,
            Sysno::recvfrom => call.arguments[3] as i32,
            Sysno::recvmsg => call.arguments[2] as i32,
            _ => return None,
        };
        let description = self.descriptors.get(call.descriptor()?)?;
        description
            .receive_timeout
            .filter(|_| !description.is_non_blocking && flags & libc::MSG_DONTWAIT == 0)
    }

    pub(crate) fn is_listening(&self, id: ObjectId) -> bool {
        self.connections.is_listening(id)
    }

    /// Whether `request` is a `connect` to an address on which this process is listening.
    pub(crate) fn is_local_connect(&self, request: &Request) -> bool {
        request.call.system_number() == Some(Sysno::connect)
            && SocketAddress::from_request(request)
                .is_some_and(|destination| !self.connections.find_listeners(&destination).is_empty())
    }

    /// Whether a thread is in a `connect` that can reach the listener `id`.
    pub(crate) fn has_pending_connect(&self, id: ObjectId, request: &Request) -> bool {
        !self.connections.find_pending_connects(id, request).is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FlagAccess {
    Get,
    Set,
}

/// Classifies the calls that use only properties of a description that no transfer changes, and that change
/// no transfer except through `O_NONBLOCK` or `SO_RCVTIMEO`.
pub(crate) fn get_flag_access(call: &Call) -> Option<FlagAccess> {
    use Sysno::*;
    let [_, second, third, ..] = call.arguments;
    let is_set = match call.system_number()? {
        fstat | newfstatat | getsockname | getpeername | getsockopt => false,
        fsync | fdatasync | fadvise64 | readahead | sync_file_range => false,
        fcntl => match second as i32 {
            libc::F_GETFL | libc::F_GETFD | libc::F_GETPIPE_SZ => false,
            libc::F_SETFD => true,
            libc::F_SETFL if third as i32 & (libc::O_ASYNC | libc::O_DIRECT) == 0 => true,
            _ => return None,
        },
        ioctl => match u64::from(second as u32) {
            libc::TCGETS | libc::TIOCGWINSZ => false,
            libc::FIONBIO | libc::FIOCLEX | libc::FIONCLEX => true,
            _ => return None,
        },
        setsockopt => match (second as i32, third as i32) {
            (
                libc::SOL_SOCKET,
                libc::SO_REUSEADDR | libc::SO_REUSEPORT | libc::SO_KEEPALIVE | libc::SO_RCVTIMEO,
            ) => true,
            (
                libc::IPPROTO_TCP,
                libc::TCP_NODELAY | libc::TCP_QUICKACK | libc::TCP_KEEPIDLE..=libc::TCP_KEEPCNT,
            ) => true,
            (libc::IPPROTO_IPV6, libc::IPV6_V6ONLY) => true,
            _ => return None,
        },
        _ => return None,
    };
    Some(if is_set { FlagAccess::Set } else { FlagAccess::Get })
}
