//! Checks the accesses that are no ops, and learns from them which sites have to be.

use racewit_format::{Addr, ThreadId};
use racewit_machine::{Access, WINDOW};
use racewit_search::{Actor, Rivalry, SiteId, Touch};
use smallvec::SmallVec;

use super::Run;
use super::thread::Action;
use crate::explore::Reduction;
use crate::explore::places::{Deed, Logged};
use crate::explore::spin;

/// Of a longer access, such as a large `memset`, only the start is compared with other threads'.
const LONGEST_TOUCH: u64 = 1 << 18;
/// A thread that writes more than this between two stops is not looked at for spinning.
const BUSY: usize = 64;

pub(super) fn touch(access: &Access) -> Touch {
    let length = (access.range.end - access.range.start).min(LONGEST_TOUCH);
    Touch { start: access.range.start.min(WINDOW.end), length, writes: access.writes }
}

impl Run<'_, '_> {
    pub(super) fn read_log(&mut self, actor: Actor) {
        let cpu = self.replay.guest.machine.cpu();
        let (fs_base, near) = (cpu.fs_base, spin::near_frames(cpu.stack_pointer()));
        let (entries, sites) = self.replay.guest.machine.take_log();
        let known = &mut *self.known;
        known.places.follow_log(&self.replay.space, sites);
        let thread = &mut known.threads[actor.index()];
        if entries.len() == 0 || thread.in_allocator() {
            return;
        }
        let mut touches = std::mem::take(&mut known.batch);
        let mut written: SmallVec<[Touch; 8]> = SmallVec::new();
        for entry in entries {
            let Some(Logged { site, access }) = known.places.logged[entry.site()] else { continue };
            thread.in_output = false;
            if access.size == 0 {
                thread.caller = access.pc;
                continue;
            }
            self.report.accesses += 1;
            let start = entry.address(if access.thread_local { fs_base } else { 0 });
            let touch = Touch { start, length: access.size.into(), writes: access.writes };
            let is_private = !thread.stack_escapes && thread.stack.contains(&start);
            if is_private && (!access.writes || start < near.end) || known.places.spot(site).shared {
                continue;
            }
            if access.writes && written.len() <= BUSY && !(thread.stack.start..near.end).contains(&start) {
                written.push(touch);
            }
            touches.extend((!is_private).then_some((site, touch)));
        }
        touches.drain(..).for_each(|(site, touch)| self.access(actor, site, touch, false));
        self.known.batch = touches;
        if written.len() > BUSY {
            return self.thread(actor).spin.reset();
        }
        for touch in written {
            let value = self.contents(&Touch { length: touch.length.min(8), ..touch });
            self.thread(actor).spin.wrote(touch.start, value.unwrap_or(0));
        }
    }

    fn access(&mut self, actor: Actor, site: SiteId, touch: Touch, frees: bool) {
        self.known.history.access(actor, site, touch, frees);
        let thread = self.thread(actor);
        if thread.stack.contains(&touch.start) {
            return;
        }
        // A lock counts as held only once the step that takes it is over.
        thread.wrote_under_lock |= touch.writes && (!thread.held.is_empty() || thread.action == Action::Lock);
        self.reach(actor, touch);
        let freed = self.heap.freed_at(&(touch.start..touch.end())).is_some();
        if (freed || !self.cut.options.uses(Reduction::ThreadLocal))
            && self.known.places.spot(site).deed != Deed::Sample
            && !self.known.history.lessons.shared.contains(&site)
        {
            self.known.history.lessons.shared.push(site);
        }
    }

    /// Notes accesses that are no op, unless their site is a scheduling point. Says whether it is.
    pub(super) fn is_shared(&mut self, actor: Actor, site: SiteId, accesses: &[Access], frees: bool) -> bool {
        self.report.has_unchecked_bytes |=
            !frees && accesses.iter().any(|access| access.range.end - access.range.start > LONGEST_TOUCH);
        let is_rival =
            |rivalry: &Rivalry| accesses.iter().any(|access| rivalry.is_made_by(actor, touch(access)));
        if self.known.places.spot(site).shared || self.awaited(actor, site).is_some_and(is_rival) {
            return !accesses.is_empty();
        }
        for access in accesses {
            self.access(actor, site, touch(access), frees);
            if access.writes && !self.thread(actor).stack.contains(&access.range.start) {
                self.thread(actor).spin.reset();
            }
        }
        false
    }

    /// A thread's accesses to its own stack are many, and go unchecked until another has been seen there.
    pub(super) fn reach(&mut self, actor: Actor, touch: Touch) {
        if touch.writes
            && self.cut.hashes_states
            && !self.known.threads[actor.index()].stack.contains(&touch.start)
        {
            self.unrooted.note(actor, touch, &self.cut.roots, &self.heap);
        }
        let page = touch.start.align_down(racewit_machine::PAGE);
        if touch.start < self.lowest_stack || std::mem::replace(&mut self.plain_page, page) == page {
            return;
        }
        for (owner, thread) in self.actors().zip(&self.known.threads) {
            if thread.is_alive() && !thread.stack_escapes && thread.stack.contains(&touch.start) {
                self.report.learnt |= owner != actor && self.known.escaping_stacks.insert(owner);
                self.plain_page = Addr::NULL;
            }
        }
    }

    /// Programs hand out their main thread's variables so often that this is assumed.
    pub(super) fn stack_escapes(&self, actor: Actor, id: ThreadId) -> bool {
        id == ThreadId::MAIN || self.known.escaping_stacks.contains(&actor)
    }
}
