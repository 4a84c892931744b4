//! Applies the result of a call to the model, in a replay and in a new schedule alike.

use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

use racewit_format::{Addr, Answer, Object, Role};
use racewit_guest::calls;
use racewit_guest::{Call, Errno};
use syscalls::Sysno;

use super::{CreatedIds, KernelModel, THREAD_NAME_SIZE, get_flag_access};
use crate::accesses::get_sent_length;
use crate::call_digest::is_lock_command;
use crate::commutation::changes_thread_settings;
use crate::connections::SocketAddress;
use crate::descriptors::{ChannelEnd, Description, DescriptionKind, ObjectId, OpenFile};
use crate::epoll::Interest;
use crate::files::is_process_path;
use crate::request::Request;

impl KernelModel {
    pub(crate) fn apply_answer(&mut self, request: &Request, answer: &Answer, ids: CreatedIds) {
        let call = request.call;
        if call.role() == Role::Clock {
            return self.clocks.apply_reading(call, answer);
        }
        let Some(number) = call.system_number() else { return };
        let description = call.descriptor().and_then(|number| self.identify_descriptor(number, answer));
        for argument in self.get_descriptions_of(call).collect::<smallvec::SmallVec<[_; 2]>>() {
            match argument.kind {
                DescriptionKind::Channel(end) => self.apply_channel_call(end, request, answer),
                DescriptionKind::File(file) => self.apply_file_call(file, request, answer),
                DescriptionKind::Console if call.role() == Role::Output => {
                    self.add_appended_length(argument.id, answer.result)
                }
                _ => {}
            }
        }
        if let Some(description) = description {
            self.apply_descriptor_call(number, description, request, answer);
        }
        if answer.result >= 0 {
            self.apply_process_call(number, request);
            self.apply_creation(number, request, answer, ids);
        }
    }

    /// Updates the description of `number` with what the recorder knew of it, and returns it.
    fn identify_descriptor(&mut self, number: RawFd, answer: &Answer) -> Option<Description> {
        let mut description = self.descriptors.get(number)?;
        let has_written = answer.role == Role::Output && answer.result > 0;
        let kind = match (description.kind, answer.object) {
            (DescriptionKind::Unlisted | DescriptionKind::ProcessFile, Object::Standard(1 | 2))
                if has_written =>
            {
                DescriptionKind::Console
            }
            (DescriptionKind::Unlisted, Object::Inert) => DescriptionKind::Inert { is_random: false },
            (DescriptionKind::Unlisted, Object::File(inode)) if description.id.is_inherited() => {
                DescriptionKind::File(OpenFile {
                    id: self.files.get_id(inode),
                    name: 0,
                    flags: libc::O_RDONLY,
                })
            }
            (DescriptionKind::File(file), _) if has_written && !file.is_writable() => {
                DescriptionKind::File(OpenFile { flags: libc::O_RDWR, ..file })
            }
            (kind, _) => kind,
        };
        if answer.object != Object::None && (kind, answer.object) != (description.kind, description.object) {
            (description.kind, description.object) = (kind, answer.object);
            *Rc::make_mut(&mut self.descriptors).get_mut(number)? = description;
        }
        Some(description)
    }

    pub(super) fn update_description(&mut self, number: RawFd, update: impl FnOnce(&mut Description)) {
        Rc::make_mut(&mut self.descriptors).get_mut(number).map(update);
    }

    pub(super) fn share_descriptions(&mut self) {
        self.has_relatives = true;
        Rc::make_mut(&mut self.channels).stop_tracking_all();
    }

    fn apply_channel_call(&mut self, end: ChannelEnd, request: &Request, answer: &Answer) {
        let call = request.call;
        let has_effect = answer.result >= 0 || answer.result == Errno(libc::ECONNRESET).result();
        if !has_effect || !self.channels.is_tracked(end) || get_flag_access(call).is_some() {
            return;
        }
        match call.role() {
            Role::Inspect | Role::Close | Role::Duplicate => {}
            Role::Input | Role::Output if self.channels.covers_transfer(end, request, Some(answer)) => {
                Rc::make_mut(&mut self.channels).apply_transfer(end, request, answer)
            }
            _ if call.system_number() == Some(Sysno::shutdown)
                && self.channels.covers_shutdown(end, call.arguments[1] as i32) =>
            {
                Rc::make_mut(&mut self.channels).apply_shutdown(end, call.arguments[1] as i32)
            }
            // A repeated `connect` only asks whether the connection is established.
            _ if call.system_number() == Some(Sysno::connect) && !self.channels.is_exact(end) => {}
            _ => Rc::make_mut(&mut self.channels).stop_tracking(end.get_queues()),
        }
    }

    fn apply_file_call(&mut self, file: OpenFile, request: &Request, answer: &Answer) {
        let call = request.call;
        let [_, command, _, flags, ..] = call.arguments.map(|argument| argument as i32);
        match call.system_number() {
            Some(Sysno::mmap) if flags & libc::MAP_SHARED != 0 => {
                Rc::make_mut(&mut self.files).mark_unlisted(file.id)
            }
            Some(Sysno::flock) => Rc::make_mut(&mut self.files).mark_locked(file.id),
            Some(Sysno::fcntl) if is_lock_command(command) => {
                Rc::make_mut(&mut self.files).mark_locked(file.id)
            }
            Some(Sysno::fcntl) if command == libc::F_SETFL && file.is_writable() => {
                Rc::make_mut(&mut self.files).mark_unlisted(file.id)
            }
            Some(Sysno::lseek) if file.flags & libc::O_APPEND != 0 && answer.result >= 0 => {
                match (call.arguments[1], call.arguments[2] as i32) {
                    (0, libc::SEEK_CUR) => {}
                    (0, libc::SEEK_END) => self.append_to_file(file.id, call, 0),
                    _ => Rc::make_mut(&mut self.files).mark_unlisted(file.id),
                }
            }
            Some(Sysno::lseek)
                if file.flags & libc::O_TRUNC != 0
                    && (call.arguments[1], call.arguments[2] as i32) != (0, libc::SEEK_CUR) =>
            {
                let kind = DescriptionKind::File(OpenFile { flags: file.flags & !libc::O_TRUNC, ..file });
                self.update_description(call.arguments[0] as RawFd, |description| description.kind = kind)
            }
            _ if call.role() != Role::Output => {}
            _ if answer.result != get_sent_length(call, request.memory()) as i64 => {
                Rc::make_mut(&mut self.files).mark_unlisted(file.id)
            }
            Some(Sysno::write | Sysno::writev) if file.is_append_only() => {
                self.append_to_file(file.id, call, answer.result)
            }
            _ => {}
        }
    }

    /// Extends the file `id` by `length` bytes, and moves the offset of the descriptor of `call` to its end.
    fn append_to_file(&mut self, id: ObjectId, call: &Call, length: i64) {
        self.add_appended_length(id, length);
        let (total, description) = (self.appended_lengths[&id], self.get_descriptions_of(call).next());
        Rc::make_mut(&mut self.appended_lengths)
            .extend(description.map(|description| (description.id, total)));
    }

    fn add_appended_length(&mut self, id: ObjectId, length: i64) {
        let total = Rc::make_mut(&mut self.appended_lengths).entry(id).or_default();
        *total = total.saturating_add(length.max(0));
    }

    fn apply_descriptor_call(
        &mut self,
        number: Sysno,
        description: Description,
        request: &Request,
        answer: &Answer,
    ) {
        let [descriptor, command, value, ..] = request.call.arguments.map(|argument| argument as i32);
        let id = description.id;
        match number {
            // Linux releases the number even if `close` fails.
            Sysno::close => self.close_descriptor(descriptor),
            Sysno::connect => self.apply_connect(description, request, answer),
            _ if answer.result < 0 => {}
            Sysno::epoll_ctl => self.apply_epoll_control(id, request),
            _ if request.call.role() == Role::Poll => self.apply_epoll_events(id, answer),
            Sysno::fcntl if command == libc::F_SETFL => self.update_description(descriptor, |description| {
                description.is_non_blocking = value & libc::O_NONBLOCK != 0
            }),
            Sysno::ioctl if command as u64 == libc::FIONBIO => {
                let is_non_blocking = request.memory().get::<i32>(Addr(request.call.arguments[2])) != Ok(0);
                self.update_description(descriptor, |description| {
                    description.is_non_blocking = is_non_blocking
                })
            }
            Sysno::setsockopt if (command, value) == (libc::SOL_SOCKET, libc::SO_RCVTIMEO) => {
                // A zero `timeval` means no timeout, and a negative one that the call does not wait.
                let time = request.memory().get::<[i64; 2]>(Addr(request.call.arguments[3])).ok();
                let timeout = time.filter(|time| *time != [0, 0]).map(|[seconds, microseconds]| {
                    u64::try_from(seconds).map_or(Duration::ZERO, |seconds| {
                        Duration::from_secs(seconds) + Duration::from_micros(microseconds as u64)
                    })
                });
                self.update_description(descriptor, |description| description.receive_timeout = timeout)
            }
            Sysno::setsockopt
                if get_flag_access(request.call).is_none() && description.kind != DescriptionKind::Client =>
            {
                Rc::make_mut(&mut self.connections).has_unlisted_options = true
            }
            Sysno::bind if let Some(address) = SocketAddress::from_request(request) => {
                Rc::make_mut(&mut self.connections).set_address(id, address)
            }
            Sysno::getsockname
                if self.connections.has_address(id)
                    && let Some(address @ SocketAddress::Internet(..)) =
                        answer.outputs.first().and_then(|output| SocketAddress::parse(output)) =>
            {
                Rc::make_mut(&mut self.connections).set_address(id, address)
            }
            Sysno::listen if !description.can_be_local => {
                Rc::make_mut(&mut self.connections).mark_listening(id);
                self.update_description(descriptor, |description| {
                    description.kind = DescriptionKind::Listener
                });
            }
            _ => {}
        }
    }

    fn apply_process_call(&mut self, number: Sysno, request: &Request) {
        use Sysno::*;
        let Request { call, guest, thread } = *request;
        let [first, second, third, ..] = call.arguments;
        self.has_thread_settings |= changes_thread_settings(request);
        self.has_untracked_descriptors |=
            number == recvmmsg || number == clone && first as i32 & libc::CLONE_PIDFD != 0;
        match number {
            _ if call.role() == Role::Fork => self.share_descriptions(),
            sendmsg if guest.memory().get::<[u64; 6]>(Addr(second)).is_ok_and(|header| header[5] != 0) => {
                self.share_descriptions()
            }
            pidfd_getfd => self.share_descriptions(),
            sendmmsg
                if (0..third & 0xffff_ffff)
                    .map_while(|index| {
                        guest
                            .memory()
                            .get::<[u64; 6]>(Addr(second) + index * size_of::<libc::mmsghdr>() as u64)
                            .ok()
                    })
                    .any(|header| header[5] != 0) =>
            {
                self.share_descriptions()
            }
            close_range if third as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 => {
                let numbers = self.descriptors.get_open_numbers(first as u32, second as u32);
                numbers.into_iter().for_each(|number| self.close_descriptor(number));
            }
            inotify_add_watch => Rc::make_mut(&mut self.files).is_watched = true,
            fcntl if matches!(second as i32, libc::F_NOTIFY | libc::F_SETLEASE) => {
                Rc::make_mut(&mut self.files).is_watched = true
            }
            link | linkat | symlink | symlinkat | chroot => {
                Rc::make_mut(&mut self.files).has_path_aliases = true
            }
            chdir if request.get_paths().any(is_process_path) => {
                Rc::make_mut(&mut self.files).has_path_aliases = true
            }
            setrlimit => self.apply_limit(first as u32, guest.memory().get(Addr(second)).ok()),
            prlimit64 if third != 0 => self.apply_limit(second as u32, guest.memory().get(Addr(third)).ok()),
            prctl if first as i32 == libc::PR_SET_NAME => {
                let given = calls::string(guest.memory(), Addr(second), THREAD_NAME_SIZE as u64 - 1)
                    .unwrap_or_default();
                let mut name = [0; THREAD_NAME_SIZE];
                name[..given.len()].copy_from_slice(given);
                Rc::make_mut(&mut self.thread_names).insert(thread, name);
            }
            // The write may go to the `comm` file of any thread.
            write
                if self
                    .get_descriptions_of(call)
                    .any(|description| description.kind == DescriptionKind::ProcessFile) =>
            {
                self.thread_names = Rc::default()
            }
            _ => {}
        }
    }

    fn apply_limit(&mut self, resource: u32, limit: Option<u64>) {
        match resource {
            libc::RLIMIT_NOFILE => self.descriptor_limit = limit,
            libc::RLIMIT_FSIZE => Rc::make_mut(&mut self.files).has_size_limit = true,
            _ => {}
        }
    }

    pub(super) fn close_descriptor(&mut self, number: RawFd) {
        let Some(Description { id, kind, .. }) = Rc::make_mut(&mut self.descriptors).close(number) else {
            return;
        };
        if self.epolls.iter().any(|(epoll_id, epoll)| *epoll_id == id || epoll.watches(id)) {
            let epolls = Rc::make_mut(&mut self.epolls);
            epolls.remove(&id);
            epolls
                .values_mut()
                .filter(|epoll| epoll.watches(id))
                .for_each(|epoll| Rc::make_mut(epoll).remove(id, None));
        }
        if self.appended_lengths.contains_key(&id) {
            Rc::make_mut(&mut self.appended_lengths).remove(&id);
        }
        if self.connections.has_address(id) {
            Rc::make_mut(&mut self.connections).remove(id);
        }
        if let DescriptionKind::Channel(end) = kind {
            let peer = DescriptionKind::Channel(ChannelEnd { input: end.output, output: end.input });
            let is_peer_open = self.descriptors.get_descriptions().any(|other| other.kind == peer);
            Rc::make_mut(&mut self.channels).apply_close(end, is_peer_open);
        }
    }

    fn apply_epoll_control(&mut self, epoll_id: ObjectId, request: &Request) {
        let [_, operation, number, event, ..] = request.call.arguments;
        let number = number as RawFd;
        // An inherited description needs an entry before an interest can refer to it.
        if self.descriptors.has_inherited_state(number) {
            self.update_description(number, |_| {});
        }
        let epolls = Rc::make_mut(&mut self.epolls);
        let Some((target, epoll)) =
            self.descriptors.get(number).zip(epolls.get_mut(&epoll_id).map(Rc::make_mut))
        else {
            return;
        };
        epoll.remove(target.id, Some(number));
        let memory = request.memory();
        if operation as i32 != libc::EPOLL_CTL_DEL
            && let (Ok(events), Ok(data)) = (memory.get(Addr(event)), memory.get(Addr(event) + 4))
        {
            let interest = Interest { id: target.id, number, events, data, reported_edge_count: None };
            if !epoll.insert(interest, target.kind == DescriptionKind::Client) {
                epolls.remove(&epoll_id);
            }
        }
    }
}
