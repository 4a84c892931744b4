//! The commutation list: which calls are independent of which. A call that no rule here covers depends on
//! every call with an effect, so an omission can hide a race but cannot confirm a false one.
//!
//! | Calls | Ordered with |
//! |---|---|
//! | clocks, random bytes, constants | nothing |
//! | writes to the console | nothing |
//! | exact channels, timers | calls on the same object |
//! | reads, writes and names of files | calls on the same file or name; unlisted calls |
//! | connections from clients | calls on the same connection; unlisted calls |
//! | new descriptors, `epoll_ctl`, thread names | nothing, since the model computes their state |

mod descriptors;
mod files;

use std::os::fd::RawFd;

use racewit_format::{Addr, Answer, Object, Role};
use racewit_guest::calls::{Argument, Callee, Instruction};
use racewit_guest::{Errno, SignalInfo};
use syscalls::Sysno;

use crate::call_digest::hash_stored_operands;
use crate::dependencies::DependencyKind::{Append, Follow, Read, Sequence, Update};
use crate::dependencies::Resource::*;
use crate::dependencies::{Assumption, Dependencies};
use crate::descriptors::{ChannelEnd, Description, DescriptionKind, get_created_descriptors};
use crate::files::is_process_path;
use crate::model::{KernelModel, get_flag_access};
use crate::request::Request;

struct Classifier<'a> {
    model: &'a KernelModel,
    request: &'a Request<'a>,
    /// `None` while the call is in progress.
    answer: Option<&'a Answer>,
    dependencies: Dependencies,
}

/// Returns the dependencies of `request` in the state of `model` before the call. `answer` is `None` while
/// the call is in progress.
pub(crate) fn get_dependencies(
    model: &KernelModel,
    request: &Request,
    answer: Option<&Answer>,
) -> Dependencies {
    let mut classifier = Classifier { model, request, answer, dependencies: Dependencies::default() };
    if classifier.add_listed_call().is_none() {
        classifier.dependencies = Dependencies::default();
        classifier.add_unlisted_call();
    }
    classifier.add_descriptor_changes();
    classifier.dependencies.is_timed |=
        classifier.has_failed_with(libc::EAGAIN) && model.get_receive_timeout(request.call).is_some();
    classifier.dependencies
}

/// Returns the dependencies of a signal from outside the process.
pub(crate) fn get_signal_dependencies(info: &SignalInfo) -> Dependencies {
    let mut dependencies = Dependencies::default();
    dependencies.is_timed = true;
    let is_interval_timer = matches!(info.signal, libc::SIGALRM | libc::SIGVTALRM | libc::SIGPROF);
    if info.code == libc::SI_TIMER || info.code == libc::SI_KERNEL && is_interval_timer {
        dependencies.add(Read, [ProcessSettings]);
    } else {
        dependencies.add(Follow, [Kernel, AllNames, AllDataFiles, AllConnections]);
        dependencies.add(Follow, (info.signal == libc::SIGPIPE).then_some(AllQueues));
        dependencies.add(Sequence, [AllLogFiles, Console]);
    }
    dependencies
}

/// Adds what the readiness of `description` depends on.
pub(crate) fn add_readiness_dependencies(
    model: &KernelModel,
    description: &Description,
    dependencies: &mut Dependencies,
) {
    match description.kind {
        DescriptionKind::Client | DescriptionKind::Listener => {
            dependencies.add(Read, [Connection(description.id)]);
            add_client_causes(model, description, dependencies);
        }
        DescriptionKind::Timer if !model.has_relatives => {
            dependencies.add(Read, [Timer(description.id)]);
            dependencies.is_timed = true;
        }
        DescriptionKind::Channel(end) if model.channels.is_exact(end) => add_queue_reads(end, dependencies),
        _ => {
            dependencies.add(Read, [Kernel]);
            add_unlisted_causes(model, dependencies);
            add_description_reads(model, description, dependencies);
        }
    }
}

fn add_queue_reads(end: ChannelEnd, dependencies: &mut Dependencies) {
    dependencies.add(Read, end.get_queues().flat_map(|queue| [QueueHead(queue), QueueTail(queue)]));
}

/// Adds what can cause a request from a client.
fn add_client_causes(model: &KernelModel, description: &Description, dependencies: &mut Dependencies) {
    // A child shares a listener, and can connect to it once a log file says that the server is ready.
    let is_shared = model.has_relatives && description.kind == DescriptionKind::Listener;
    dependencies.add(Sequence, is_shared.then_some(AllLogFiles));
    dependencies.add(Follow, [Kernel]);
    dependencies.add(Follow, [AllNames, AllDataFiles].into_iter().filter(|_| model.has_relatives));
    dependencies.assume(Assumption::IndependentClients);
}

/// Adds the effects of listed calls that any unlisted call can observe.
fn add_unlisted_causes(model: &KernelModel, dependencies: &mut Dependencies) {
    dependencies.add(Read, [AllNames, AllDataFiles]);
    dependencies.add(Read, model.has_relatives.then_some(AllLogFiles));
    dependencies.add(Follow, [AllConnections]);
    dependencies.assume(Assumption::PassiveLogs);
    (dependencies.is_timed, dependencies.observes_pending_inputs) = (true, true);
}

/// Adds the state that only `/proc` and a few calls show.
fn add_process_state_reads(dependencies: &mut Dependencies) {
    dependencies.add(Read, [AllLogFiles, AllQueues, AllDescriptors, ThreadSettings]);
    dependencies.add(Sequence, [Console]);
}

/// Adds the state of listed objects that an unlisted call can observe through `description`.
fn add_description_reads(model: &KernelModel, description: &Description, dependencies: &mut Dependencies) {
    let id = description.id;
    // A listener only has connections that are not accepted yet, and no call on those is listed.
    dependencies.add(Read, (description.can_be_local && !model.is_listening(id)).then_some(AllQueues));
    match description.kind {
        DescriptionKind::File(file) => {
            dependencies.add(Read, [File(file.id), Offset(id), Flags(id), AllLogFiles])
        }
        DescriptionKind::Channel(end) => {
            add_queue_reads(end, dependencies);
            dependencies.add(Read, [Flags(id)]);
        }
        DescriptionKind::Client | DescriptionKind::Listener => dependencies.add(Read, [Connection(id)]),
        DescriptionKind::Timer => dependencies.add(Read, [Timer(id)]),
        DescriptionKind::ProcessFile | DescriptionKind::Epoll => add_process_state_reads(dependencies),
        DescriptionKind::Console => dependencies.add(Read, [Console]),
        // Whoever started the process can read its console.
        _ if id.is_inherited() => dependencies.add(Sequence, [Console]),
        _ => {}
    }
}

impl Classifier<'_> {
    fn get_result(&self) -> i64 {
        self.answer.map_or(0, |answer| answer.result)
    }

    fn has_failed_with(&self, errno: i32) -> bool {
        self.get_result() == Errno(errno).result()
    }

    fn add_unlisted_call(&mut self) {
        let Request { call, .. } = *self.request;
        let writes = !self.is_observation();
        self.dependencies.add(if writes { Update } else { Read }, [Kernel]);
        add_unlisted_causes(self.model, &mut self.dependencies);
        let [first, last, ..] = call.arguments;
        let is_range = call.system_number() == Some(Sysno::close_range);
        let range = if is_range {
            self.model.descriptors.get_open_numbers(first as u32, last as u32)
        } else {
            Vec::new()
        };
        let closed = range.into_iter().filter_map(|number| self.model.descriptors.get(number));
        // These calls do not observe what has been written to the console.
        let uses_only_flags = call.role() == Role::Close || get_flag_access(call).is_some();
        let is_observed =
            |description: &Description| !uses_only_flags || description.kind != DescriptionKind::Console;
        for description in self.model.get_descriptions_of(call).chain(closed).filter(is_observed) {
            add_description_reads(self.model, &description, &mut self.dependencies);
            match description.kind {
                DescriptionKind::Client | DescriptionKind::Listener if writes => {
                    self.dependencies.add(Update, [Connection(description.id)])
                }
                DescriptionKind::Timer if writes => self.dependencies.add(Update, [Timer(description.id)]),
                // A channel stays exact after some unlisted calls, such as a `dup2` that closes one end.
                DescriptionKind::Channel(end) if writes && self.model.channels.is_tracked(end) => {
                    self.dependencies
                        .add(Update, end.get_queues().flat_map(|queue| [QueueHead(queue), QueueTail(queue)]));
                    self.dependencies.add(Append, [AllQueues]);
                }
                _ => {}
            }
        }
        let object = self.answer.map_or(Object::None, |answer| answer.object);
        if self.request.get_paths().next().is_some() || matches!(object, Object::File(_)) {
            self.dependencies.add(Read, [AllLogFiles]);
        }
        self.dependencies
            .add(Sequence, (matches!(object, Object::Standard(_)) && !uses_only_flags).then_some(Console));
        if self.observes_descriptor_table() {
            add_process_state_reads(&mut self.dependencies);
        }
        self.dependencies.add(Update, self.can_change_settings().then_some(ProcessSettings));
    }

    fn can_change_settings(&self) -> bool {
        use Sysno::*;
        let call = self.request.call;
        let is_communication = matches!(
            call.system_number(),
            None | Some(
                futex
                    | msync
                    | kill
                    | tkill
                    | tgkill
                    | rt_sigqueueinfo
                    | rt_tgsigqueueinfo
                    | semget
                    | semctl
                    | msgget
                    | msgctl
                    | shmget
                    | shmat
                    | shmctl
            )
        );
        call.role() == Role::Process && !is_communication && !self.is_observation()
    }

    /// Whether the unlisted call changes nothing.
    fn is_observation(&self) -> bool {
        let call = self.request.call;
        match call.callee {
            Callee::Instruction(_) => hash_stored_operands(self.request).is_none(),
            Callee::System(_) if self.has_failed_with(libc::EBADF) || self.has_failed_with(libc::EFAULT) => {
                true
            }
            Callee::System(Sysno::getsockopt | Sysno::mmap) => false,
            Callee::System(
                Sysno::getitimer | Sysno::timer_gettime | Sysno::rt_sigpending | Sysno::getppid,
            ) => true,
            Callee::System(_) => matches!(call.role(), Role::Lookup | Role::Inspect | Role::Poll),
        }
    }

    /// Whether the result depends on descriptor numbers other than those of the `Argument::Fd` arguments.
    fn observes_descriptor_table(&self) -> bool {
        let call = self.request.call;
        let has_number_in_argument = match call.system_number() {
            Some(Sysno::pidfd_getfd) => true,
            Some(Sysno::waitid) => call.arguments[0] as u32 == libc::P_PIDFD,
            Some(Sysno::ioctl) => {
                matches!(u64::from(call.arguments[1] as u32), libc::FICLONE | libc::FICLONERANGE)
            }
            Some(Sysno::sendmsg) => self.has_control_messages(),
            _ => call.role() == Role::Poll,
        };
        has_number_in_argument
            || self.request.get_paths().any(is_process_path)
            || self.has_failed_with(libc::EMFILE)
            || self.has_failed_with(libc::EBADF)
    }

    fn has_control_messages(&self) -> bool {
        let control_length =
            Addr(self.request.call.arguments[1]) + std::mem::offset_of!(libc::msghdr, msg_controllen) as u64;
        self.request.memory().get::<u64>(control_length) != Ok(0)
    }

    fn add_descriptor_changes(&mut self) {
        let Some(answer) = self.answer else { return };
        let call = self.request.call;
        let closed = call.descriptor().filter(|_| call.role() == Role::Close);
        for number in get_created_descriptors(call, answer).into_iter().chain(closed) {
            self.dependencies.add(Append, [AllDescriptors]);
            self.dependencies.add(if closed.is_some() { Append } else { Update }, [DescriptorNumber(number)]);
        }
    }

    /// Returns `None` if the call is not listed.
    fn add_listed_call(&mut self) -> Option<()> {
        let call = self.request.call;
        if [libc::EMFILE, libc::EBADF, libc::EFAULT].into_iter().any(|errno| self.has_failed_with(errno)) {
            return None;
        }
        let number = match call.callee {
            Callee::Instruction(Instruction::SharedAccess) => return None,
            Callee::Instruction(_) => return Some(()),
            Callee::System(number) => number,
        };
        match call.role() {
            Role::Clock => Some(()),
            Role::Query => self.add_query(number),
            Role::Create => {
                self.dependencies.add(Sequence, self.model.descriptor_limit.map(|_| ProcessSettings));
                let is_private = !matches!(
                    number,
                    Sysno::pidfd_open | Sysno::pidfd_getfd | Sysno::signalfd | Sysno::signalfd4
                );
                (is_private && self.get_result() >= 0).then_some(())
            }
            Role::Duplicate => (!matches!(number, Sysno::dup2 | Sysno::dup3)).then_some(()),
            Role::Lookup | Role::Rename | Role::Open { .. } => self.add_path_call(number),
            Role::Close | Role::Inspect | Role::Control | Role::Input | Role::Output => {
                self.add_descriptor_call(number, self.model.descriptors.get(call.descriptor()?)?)
            }
            _ => None,
        }
    }

    fn add_query(&mut self, number: Sysno) -> Option<()> {
        use Sysno::*;
        let Request { call, guest, .. } = *self.request;
        let first = call.arguments[0] as i32;
        let mut tids = call.described().filter(|(kind, _)| *kind == Argument::Tid).map(|(_, tid)| tid as u32);
        if tids.any(|tid| tid != 0 && guest.process.with_tid(tid).is_none()) {
            return None;
        }
        match number {
            getrandom
            | uname
            | getcpu
            | clock_getres
            | sched_get_priority_max
            | sched_get_priority_min
            | sysinfo
            | times => {}
            getrusage if first != libc::RUSAGE_CHILDREN => {}
            prctl
                if first == libc::PR_GET_NAME
                    && self.model.thread_names.contains_key(&self.request.thread) => {}
            prctl if first == libc::PR_SET_NAME => self.dependencies.add(Append, [AllDescriptors]),
            getuid | geteuid | getgid | getegid | getresuid | getresgid | getgroups | getpgrp | getrlimit
            | prlimit64 | capget => self.dependencies.add(Read, [ProcessSettings]),
            _ if changes_thread_settings(self.request) => self.dependencies.add(Append, [ThreadSettings]),
            sched_getaffinity
            | sched_getscheduler
            | sched_getparam
            | sched_getattr
            | sched_rr_get_interval
            | getpriority
            | ioprio_get => self.dependencies.add(Read, [ThreadSettings]),
            _ => return None,
        }
        Some(())
    }
}

pub(crate) fn changes_thread_settings(request: &Request) -> bool {
    use Sysno::*;
    matches!(
        request.call.system_number(),
        Some(
            sched_setaffinity
                | sched_setparam
                | sched_setscheduler
                | sched_setattr
                | setpriority
                | ioprio_set
        )
    )
}

/// Returns the descriptor numbers among the arguments of `call`.
pub(crate) fn get_descriptor_arguments(call: &racewit_guest::Call) -> impl Iterator<Item = RawFd> + use<> {
    let replaced =
        matches!(call.system_number(), Some(Sysno::dup2 | Sysno::dup3)).then_some(call.arguments[1]);
    let arguments = call.described().filter(|(kind, _)| matches!(kind, Argument::Fd | Argument::Directory));
    arguments.map(|(_, number)| number).chain(replaced).map(|number| number as RawFd)
}
