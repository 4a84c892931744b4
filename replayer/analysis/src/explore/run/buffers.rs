//! x86's store buffers (Sewell et al., 2010). A store to shared memory waits in its thread's buffer, and
//! the buffer is an actor of its own, whose op writes the oldest store to memory.
//!
//! Memory shows the running thread's view: its stores are put in before it runs and taken out after, so
//! every kind of code reads its own stores. The journal has each such write, so a witness needs no model.

use bytes::Bytes;
use racewit_format::Addr;
use racewit_search::{Actor, Nature, Op, SiteId, StepId, Touch};
use smallvec::smallvec;

use super::Run;
use super::thread::{Action, Status};

/// Stands for a buffer among the children of its thread.
const BUFFER: u32 = u32::MAX;

pub struct Buffered {
    address: Addr,
    /// While the thread runs, what its store hides. Otherwise, what it has stored.
    bytes: Bytes,
    site: SiteId,
    step: StepId,
}

impl Run<'_, '_> {
    /// Changes memory behind the program's back, and returns what was there.
    pub(super) fn exchange(&mut self, address: Addr, bytes: Bytes) -> Bytes {
        let guest = &mut self.replay.guest;
        let Ok(before) = guest.memory().slice(address, bytes.len() as u64).map(Bytes::copy_from_slice) else {
            return bytes;
        };
        if before != bytes {
            self.executor.store_memory(guest, address, bytes);
        }
        before
    }

    fn exchange_all(&mut self, actor: Actor, order: impl Iterator<Item = usize>) {
        for index in order {
            let Buffered { address, bytes, .. } = &self.thread(actor).buffer[index];
            let (address, bytes) = (*address, bytes.clone());
            self.thread(actor).buffer[index].bytes = self.exchange(address, bytes);
        }
    }

    pub(super) fn show_buffer(&mut self, actor: Actor) {
        let length = self.thread(actor).buffer.len();
        self.exchange_all(actor, 0..length);
    }

    pub(super) fn hide_buffer(&mut self, actor: Actor) {
        let length = self.thread(actor).buffer.len();
        if self.replay.guest.process.ended.is_none() {
            self.exchange_all(actor, (0..length).rev());
        }
    }

    /// The live thread is about to make the store that is the op of `step`.
    pub(super) fn buffer_store(&mut self, actor: Actor, step: StepId) {
        let Some(range) = self.thread(actor).accesses.first().map(|access| access.range.clone()) else {
            return;
        };
        let Ok(hidden) = self.replay.guest.memory().slice(range.start, range.end - range.start) else {
            return;
        };
        let (bytes, site) = (Bytes::copy_from_slice(hidden), self.known.history.order.steps[step].op.site);
        let thread = self.thread(actor);
        thread.buffer.push_back(Buffered { address: range.start, bytes, site, step });
        thread.unfenced = true;
        thread.spin.reset();
        if thread.buffer.len() == 1 {
            let buffer = self.actor(Some(actor), BUFFER);
            self.offer_flush(buffer, actor);
        }
    }

    fn offer_flush(&mut self, buffer: Actor, owner: Actor) {
        if let Some(&Buffered { address, ref bytes, site, step }) = self.thread(owner).buffer.front() {
            let touches = smallvec![Touch::write(address, bytes.len() as u64)];
            self.pend(buffer, Op { site, touches, nature: Nature::Flush, gate: None }, Action::Nothing);
            self.thread(buffer).status = Status::Buffer(owner);
            self.known.history.follow(buffer, step);
        }
    }

    pub(super) fn flush(&mut self, buffer: Actor, owner: Actor) {
        let Some(Buffered { address, bytes, .. }) = self.thread(owner).buffer.pop_front() else { return };
        let op = std::mem::take(&mut self.thread(buffer).op);
        let word = super::word_at(self.replay.guest.memory(), &self.onces, &op);
        let step = self.known.history.step(buffer, op, word, false);
        (self.thread(owner).last_flush, self.thread(buffer).last_step) = (Some(step), Some(step));
        if self.exchange(address, bytes.clone()) != bytes {
            *self.versions.entry(address).or_default() += 1;
            self.changes += 1;
        }
        self.offer_flush(buffer, owner);
    }

    /// Makes the thread wait for its buffer to drain, if it has stored since it last did.
    pub(super) fn must_fence(&mut self, actor: Actor) -> bool {
        let unfenced = self.thread(actor).unfenced;
        if unfenced {
            self.pend(actor, Op { nature: Nature::Wait, ..Op::default() }, Action::Fence);
        }
        unfenced
    }
}
