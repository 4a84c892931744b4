//! The commutation rules for calls on a descriptor, by the kind of its description.

use racewit_format::{Object, Role};
use syscalls::Sysno;

use super::{Classifier, add_client_causes, add_queue_reads};
use crate::accesses::get_sent_length;
use crate::dependencies::DependencyKind::{Append, Follow, Read, Update};
use crate::dependencies::Resource::*;
use crate::descriptors::{ChannelEnd, Description, DescriptionKind};
use crate::model::{FlagAccess, get_flag_access};
use crate::request::Request;

impl Classifier<'_> {
    pub(super) fn add_descriptor_call(&mut self, number: Sysno, description: Description) -> Option<()> {
        let Request { call, .. } = *self.request;
        let id = description.id;
        match description.kind {
            DescriptionKind::File(file) => return self.add_file_call(number, id, file),
            _ if number == Sysno::close
                && description.reference_count > 1
                && !matches!(description.object, Object::File(_)) => {}
            DescriptionKind::Console => self.add_console_call(number)?,
            DescriptionKind::Client | DescriptionKind::Listener => {
                let passes_descriptors =
                    matches!(number, Sysno::sendmsg | Sysno::recvmsg) && self.has_control_messages();
                if passes_descriptors
                    || number == Sysno::mmap
                    || self.model.has_pending_connect(id, self.request)
                {
                    return None;
                }
                let is_observation = self.is_observation();
                self.dependencies.add(if is_observation { Read } else { Update }, [Connection(id)]);
                self.dependencies.add(Append, (!is_observation).then_some(AllConnections));
                self.dependencies
                    .add(Append, matches!(call.role(), Role::Output | Role::Close).then_some(AllOutputs));
                add_client_causes(self.model, &description, &mut self.dependencies);
            }
            DescriptionKind::Timer if !self.model.has_relatives => {
                self.dependencies.add(Update, [Timer(id)]);
                self.dependencies.is_timed = true;
            }
            DescriptionKind::Channel(end) if self.model.channels.is_exact(end) => {
                self.add_channel_call(number, &description, end)?
            }
            DescriptionKind::Epoll if number == Sysno::epoll_ctl && self.model.get_epoll(id).is_some() => {
                self.dependencies.add(Update, [EpollInterests(id)]);
                self.dependencies.add(Append, [AllDescriptors]);
            }
            DescriptionKind::Inert { .. } if matches!(call.role(), Role::Input | Role::Output) => {}
            DescriptionKind::Inert { .. } | DescriptionKind::Epoll if number == Sysno::close => {}
            DescriptionKind::Inert { .. } | DescriptionKind::Epoll => self.add_flag_call(&description)?,
            _ => return None,
        }
        Some(())
    }

    fn add_flag_call(&mut self, description: &Description) -> Option<()> {
        // A child shares the description. An exact channel is never shared.
        if self.model.has_relatives && !matches!(description.kind, DescriptionKind::Channel(_)) {
            return None;
        }
        let kind = if get_flag_access(self.request.call)? == FlagAccess::Get { Read } else { Update };
        self.dependencies.add(kind, [Flags(description.id)]);
        Some(())
    }

    /// Whether the call has sent all of its data.
    pub(super) fn is_complete_write(&self) -> bool {
        let length = get_sent_length(self.request.call, self.request.memory());
        self.answer.is_none_or(|answer| answer.result == length as i64)
    }

    fn add_console_call(&mut self, number: Sysno) -> Option<()> {
        let call = self.request.call;
        match call.role() {
            Role::Output if self.is_complete_write() => {
                self.dependencies.add(Append, [Console, AppendedLengths, AllOutputs])
            }
            Role::Control
                if number == Sysno::lseek
                    && (call.arguments[1], call.arguments[2] as i32) == (0, libc::SEEK_CUR) =>
            {
                self.dependencies.add(Read, (self.get_result() >= 0).then_some(AppendedLengths));
            }
            // The C library asks these before its first output, in whichever thread that is.
            Role::Inspect
                if matches!(number, Sysno::fstat | Sysno::newfstatat)
                    && self.request.get_paths().all(<[u8]>::is_empty) =>
            {
                let has_size = self.model.get_appended_length(self.request, self.answer?).is_some();
                self.dependencies.add(Read, has_size.then_some(AppendedLengths));
            }
            Role::Inspect
                if number == Sysno::ioctl && u64::from(call.arguments[1] as u32) == libc::TCGETS =>
            {
                self.dependencies.add(Follow, (self.get_result() == 0).then_some(Kernel));
            }
            _ => return None,
        }
        Some(())
    }

    fn add_channel_call(&mut self, number: Sysno, description: &Description, end: ChannelEnd) -> Option<()> {
        let Request { call, .. } = *self.request;
        let channels = &self.model.channels;
        match call.role() {
            Role::Input | Role::Output if !channels.covers_transfer(end, self.request, self.answer) => {
                return None;
            }
            Role::Input => {
                self.dependencies.add(Update, end.input.map(QueueHead));
                self.dependencies.add(Read, end.input.map(QueueTail));
            }
            Role::Output => {
                let length = get_sent_length(call, self.request.memory());
                let observes_reader = self.get_result() < 0 || channels.can_be_full(end, length);
                self.dependencies
                    .add(if observes_reader { Update } else { Append }, end.output.map(QueueTail));
                self.dependencies.add(Read, end.output.map(QueueHead).filter(|_| observes_reader));
            }
            Role::Close if channels.resets_on_close(end) => return None,
            Role::Control
                if number == Sysno::shutdown && !channels.covers_shutdown(end, call.arguments[1] as i32) =>
            {
                return None;
            }
            _ if matches!(number, Sysno::close | Sysno::shutdown) => {
                self.dependencies
                    .add(Append, end.input.map(QueueHead).into_iter().chain(end.output.map(QueueTail)));
                let stops_input = number == Sysno::shutdown && call.arguments[1] as i32 != libc::SHUT_WR;
                self.dependencies.add(Append, end.input.map(QueueTail).filter(|_| stops_input));
            }
            _ if number == Sysno::ioctl && u64::from(call.arguments[1] as u32) == libc::FIONREAD => {
                add_queue_reads(end, &mut self.dependencies);
                return Some(());
            }
            _ => return self.add_flag_call(description),
        }
        self.dependencies.add(Read, self.has_failed_with(libc::EAGAIN).then_some(Flags(description.id)));
        self.dependencies.add(Append, [AllQueues]);
        Some(())
    }
}
