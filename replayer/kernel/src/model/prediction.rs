//! Computes the results that follow from the model's state alone, without a recorded result.

use std::os::fd::RawFd;

use bytes::Bytes;
use racewit_format::{Addr, Answer, Role};
use racewit_guest::calls::{self, Callee, Instruction};
use syscalls::Sysno;

use super::KernelModel;
use crate::accesses::get_sent_length;
use crate::channels::Prediction;
use crate::descriptors::{Description, DescriptionKind, ObjectId};
use crate::request::Request;

impl KernelModel {
    /// Predicts the calls on exactly modelled state. These never wait for a recorded call.
    pub(crate) fn predict(&self, request: &Request) -> Prediction {
        let call = request.call;
        let description = call.descriptor().map(|number| self.descriptors.get(number));
        let answer = match (call.callee, description) {
            (Callee::Instruction(Instruction::SleepRemainder), _) => {
                Some(request.build_answer(call.arguments[1] as i64))
            }
            (Callee::Instruction(_), _) => None,
            (_, Some(None)) => (!self.has_untracked_descriptors).then(|| request.build_error(libc::EBADF)),
            _ if !request.can_load_inputs() => {
                self.faults_on_input(request).then(|| request.build_error(libc::EFAULT))
            }
            (_, Some(Some(Description { kind: DescriptionKind::Channel(end), is_non_blocking, .. })))
                if matches!(call.role(), Role::Input | Role::Output) && self.channels.is_exact(end) =>
            {
                return self.channels.predict_transfer(end, is_non_blocking, request);
            }
            (Callee::System(number), Some(Some(description))) => {
                self.predict_descriptor_call(number, description, request)
            }
            (Callee::System(Sysno::prctl), None) => self.predict_thread_name_call(request),
            _ => None,
        };
        answer
            .filter(|answer| request.can_store_outputs(answer))
            .map_or(Prediction::Unknown, Prediction::Result)
    }

    /// Whether the kernel is certain to read the call's unreadable input, and to have no effect before that.
    fn faults_on_input(&self, request: &Request) -> bool {
        let call = request.call;
        let has_unreadable_start = || request.memory().get::<u8>(Addr(call.arguments[1])).is_err();
        match self.get_descriptions_of(call).next().map(|description| description.kind) {
            _ if matches!(call.role(), Role::Lookup | Role::Rename | Role::Open { .. }) => true,
            Some(DescriptionKind::File(_) | DescriptionKind::Channel(_)) => {
                call.system_number() == Some(Sysno::write) && has_unreadable_start()
            }
            _ => false,
        }
    }

    fn predict_thread_name_call(&self, request: &Request) -> Option<Answer> {
        let [option, address, ..] = request.call.arguments;
        let mut answer = request.build_answer(0);
        match option as i32 {
            libc::PR_SET_NAME => _ = calls::string(request.memory(), Addr(address), 15).ok()?,
            libc::PR_GET_NAME => {
                answer.outputs.push(Bytes::copy_from_slice(self.thread_names.get(&request.thread)?))
            }
            _ => return None,
        }
        Some(answer)
    }

    fn predict_descriptor_call(
        &self,
        number: Sysno,
        description: Description,
        request: &Request,
    ) -> Option<Answer> {
        let second = request.call.arguments[1];
        let mut answer = Answer { object: description.object, ..request.build_answer(0) };
        match (number, description.kind) {
            (Sysno::epoll_ctl, _) => return self.predict_epoll_control(description.id, request),
            (Sysno::shutdown, DescriptionKind::Channel(end))
                if self.channels.is_exact(end) && self.channels.covers_shutdown(end, second as i32) => {}
            (Sysno::close, DescriptionKind::Channel(end))
                if self.channels.is_exact(end) && !self.channels.resets_on_close(end) => {}
            (Sysno::ioctl, DescriptionKind::Channel(end))
                if self.channels.is_exact(end) && u64::from(second as u32) == libc::FIONREAD =>
            {
                answer
                    .outputs
                    .push(Bytes::copy_from_slice(&self.channels.get_readable_length(end)?.to_le_bytes()));
            }
            _ => return None,
        }
        Some(answer)
    }

    fn predict_epoll_control(&self, epoll_id: ObjectId, request: &Request) -> Option<Answer> {
        use DescriptionKind::*;
        let [_, operation, number, event, ..] = request.call.arguments;
        let epoll = self.get_epoll(epoll_id)?;
        let Some(target) = self.descriptors.get(number as RawFd) else {
            return (!self.has_untracked_descriptors).then(|| request.build_error(libc::EBADF));
        };
        let is_registered = epoll.contains(target.id, number as RawFd);
        if !is_registered && !matches!(target.kind, Channel(_) | Client | Listener | Timer | Stream) {
            return None;
        }
        let has_plain_events = || {
            request
                .memory()
                .get::<[i32; 3]>(Addr(event))
                .is_ok_and(|[events, ..]| events & libc::EPOLLEXCLUSIVE == 0)
        };
        Some(match (operation as i32, is_registered) {
            (libc::EPOLL_CTL_ADD | libc::EPOLL_CTL_MOD, _) if !has_plain_events() => return None,
            (libc::EPOLL_CTL_ADD, true) => request.build_error(libc::EEXIST),
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, false) => request.build_error(libc::ENOENT),
            (libc::EPOLL_CTL_ADD | libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, _) => request.build_answer(0),
            _ => return None,
        })
    }

    /// Returns a result that the kernel can give in any state, for a call whose recorded result is missing or
    /// out of order. A new descriptor has the number 0, which the caller replaces.
    pub(crate) fn synthesize(&self, request: &Request, random: &mut fastrand::Rng) -> Option<Answer> {
        use Sysno::*;
        let call = request.call;
        let [first, second, third, ..] = call.arguments;
        let description = call.descriptor().and_then(|number| self.descriptors.get(number));
        let mut answer = Answer {
            object: description.map(|description| description.object).unwrap_or_default(),
            ..request.build_answer(0)
        };
        let mut fill_randomly = |length: u64, answer: &mut Answer| {
            // A request of at most 256 bytes is never cut short, and a longer one can be.
            let mut bytes = vec![0; length.min(1 << 20) as usize];
            random.fill(&mut bytes);
            answer.result = bytes.len() as i64;
            answer.outputs.push(bytes.into());
        };
        let has_only_flags = |flags: u64, allowed: i32| flags as i32 & !(libc::O_CLOEXEC | allowed) == 0;
        let Callee::System(number) = call.callee else {
            return (call.callee == Callee::Instruction(Instruction::Random))
                .then(|| request.build_answer(random.i64(..)));
        };
        match (number, description.map(|description| description.kind)) {
            _ if !request.can_load_inputs() => return None,
            (getrandom, _) if third as u32 <= libc::GRND_INSECURE | libc::GRND_NONBLOCK => {
                fill_randomly(second, &mut answer)
            }
            (read, Some(DescriptionKind::Inert { is_random: true })) => fill_randomly(third, &mut answer),
            (write | writev, Some(DescriptionKind::Console)) => {
                answer.result = get_sent_length(call, request.memory()) as i64
            }
            (write | writev | pwrite64 | pwritev, Some(DescriptionKind::File(file)))
                if file.is_writable()
                    && self.files.is_listed(file.id)
                    && !self.files.has_size_limit
                    && (matches!(number, write | writev) || call.arguments[3] as i64 >= 0) =>
            {
                answer.result = get_sent_length(call, request.memory()) as i64
            }
            (close | dup, Some(_))
                if first as RawFd <= libc::STDERR_FILENO
                    || !self.descriptors.has_inherited_state(first as RawFd) => {}
            (eventfd | epoll_create, _) => {}
            (eventfd2, _) if has_only_flags(second, libc::EFD_NONBLOCK | libc::EFD_SEMAPHORE) => {}
            (epoll_create1, _) if has_only_flags(first, 0) => {}
            (pipe | pipe2, _) if number == pipe || has_only_flags(second, libc::O_NONBLOCK) => {
                answer.outputs.push(Bytes::from_static(&[0; 8]))
            }
            _ => return None,
        }
        request.can_store_outputs(&answer).then_some(answer)
    }
}
