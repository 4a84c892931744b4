//! Turns the steps of a replay into the events that analyses want: accesses, locks and lifetimes.

mod calls;
mod hooks;
mod kernel;
mod log;
mod marked;
mod screen;
mod sites;
mod summaries;

use std::ops::Range;
use std::rc::Rc;

use racewit_detector::{AccessKind, HeldLocks, Link, Lock, Moment, SiteId, Sync};
use racewit_format::{Addr, ThreadId};
use racewit_guest::Stop;
use racewit_guest::calls::SYSCALL_LENGTH;
use racewit_machine::{Machine, Observe, Probe};
use racewit_symbols::{AddressSpace, LockStep, Origin};
use rustc_hash::{FxHashMap, FxHashSet};

pub use hooks::{Hook, Size, Text};
pub use kernel::kernel_object_name;
pub use screen::Screen;
pub use sites::{Action, Author, Lookout, Site, Sites};

use crate::Error;
use crate::replay::{Replay, Step};
use calls::{Barrier, Hooked, Mute, OpenCall, Return};
use log::LogReader;

/// Past this many, every word counts as one.
const MOST_SYNC_WORDS: usize = 1 << 20;

/// From when a listener hears of accesses, which cost most of the time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    Never,
    /// From [`Observer::start_watching`] on.
    OnRequest,
    /// From the start of the second thread, except for those that the machine checks inline.
    WhatCanRace,
    Always,
}

pub trait Listener {
    const WATCH: Watch;
    const ACCESSES: bool = !matches!(Self::WATCH, Watch::Never);

    /// The events that follow happen at `now`, or on the way there if the thread `ran`.
    fn advance(&mut self, _now: Moment, _ran: bool) {}
    fn switch(&mut self, _thread: ThreadId) {}
    fn access(&mut self, _kind: AccessKind, _start: Addr, _length: u64) {}
    /// Is given the addresses in the access log before its entries are reported.
    fn prefetch_accesses(&self, _addresses: impl Iterator<Item = Addr>) {}
    /// Like [`Listener::access`], for an entry of the access log. Returns whether an inline check would now leave
    /// the access out of the log.
    fn check_logged_access(&mut self, kind: AccessKind, start: Addr, length: u64) -> bool {
        self.access(kind, start, length);
        false
    }
    /// Returns the argument of [`Machine::check_inline`], if `site` is to be checked in translated code.
    fn get_inline_site_bits(&self, _site: SiteId) -> Option<u64> {
        None
    }
    /// Is called before the guest runs on. If `ignores_accesses`, no inline check may succeed.
    fn prepare_inline_checks(&mut self, _machine: &mut Machine, _ignores_accesses: bool) {}
    fn sync(&mut self, event: Sync);
    /// Like [`Listener::sync`], with the user's call or instruction that causes `event`.
    fn sync_at(&mut self, event: Sync, _site: Option<Addr>) {
        self.sync(event);
    }
    /// Is called whenever a module has been added to `space`.
    fn update_modules(&mut self, _space: &AddressSpace) {}
}

/// Collects the synchronisation events.
impl Listener for Vec<Sync> {
    const WATCH: Watch = Watch::Never;

    fn sync(&mut self, event: Sync) {
        self.push(event);
    }
}

#[derive(Clone, Default)]
struct ThreadState {
    /// The hooked calls that it is in, innermost last.
    calls: Vec<OpenCall>,
    /// The last call that the user's code made.
    caller: Option<Addr>,
    held: HeldLocks,

    /// Since its last turn, another thread has woken it, or a signal has come from outside.
    woken: bool,
    signalled: bool,
    /// It may still be in a hooked call that began before the snapshot, such as a wait for a lock.
    /// Nothing tells what that call follows, so it is taken to follow everything.
    unsettled: bool,
}

impl ThreadState {
    /// The user's code runs, so a call that needed no probe at its return is over.
    #[inline(always)]
    fn end_leaf_call(&mut self) {
        if self.mute() == Mute::Leaf {
            self.calls.truncate(self.calls.len() - 1);
        }
    }
    #[inline]
    fn mute(&self) -> Mute {
        self.calls.last().map_or(Mute::Nothing, |call| call.mute)
    }
}

/// What is known of an address that has a probe.
#[derive(Clone, Copy, Default)]
struct Place {
    hooked: Option<Hooked>,
    /// If the instruction accesses memory in a way that the log leaves out: whose it is, and the
    /// step of a Rust lock that it makes.
    accessor: Option<(Author, Option<LockStep>)>,
    /// For the compare-and-swap of an unoptimised Rust build, whose caller tells whether it takes a lock: the offset
    /// of the return address from the stack pointer.
    return_offset: Option<u64>,
}

#[derive(Clone)]
pub struct Observer<L> {
    pub listener: L,
    pub sites: Sites,
    pub accesses: u64,
    pub sync_operations: u64,
    pub screen: Option<Rc<Screen>>,
    /// The thread stands at an access that the screen covers.
    screened: Option<Addr>,
    /// Whether accesses are being reported. Those before the second thread starts cannot race.
    watching: bool,
    /// Whether `racewit cc` linked any module.
    has_marks: bool,
    unsettled_threads: usize,
    thread: ThreadState,
    current: ThreadId,
    others: FxHashMap<ThreadId, ThreadState>,
    hooks: FxHashMap<Addr, Hooked>,
    /// Covers the modules, so that unmapping mere data need not search the hooks.
    code: Range<Addr>,
    log: LogReader,
    places: FxHashMap<Addr, Place>,
    returns: FxHashMap<Addr, Return>,

    live_blocks: FxHashSet<Addr>,
    barriers: FxHashMap<Addr, Barrier>,
    /// The words on which a runtime library has used a locked instruction.
    sync_words: FxHashSet<Addr>,
    /// Threads by their `pthread_t`, which is their FS base.
    handles: FxHashMap<u64, ThreadId>,
    last: Moment,
    /// The user's instruction whose synchronisation is being reported.
    sync_instruction: Option<Addr>,
}

impl<L: Listener> Observer<L> {
    pub fn new(replay: &mut Replay<'_>, listener: L) -> Observer<L> {
        replay.guest.machine.observe(Observe { atomics: true, accesses: L::WATCH == Watch::Always });
        let unsettled = || ThreadState { unsettled: replay.restored, ..ThreadState::default() };
        let threads = replay.guest.process.threads().map(|(id, _)| id);
        Observer {
            listener,
            unsettled_threads: if replay.restored { threads.len() } else { 0 },
            watching: L::WATCH == Watch::Always,
            has_marks: false,
            sites: Sites::default(),
            accesses: 0,
            sync_operations: 0,
            screen: None,
            screened: None,
            thread: unsettled(),
            current: ThreadId::MAIN,
            others: threads.filter(|id| *id != ThreadId::MAIN).map(|id| (id, unsettled())).collect(),
            hooks: FxHashMap::default(),
            code: Range::default(),
            log: LogReader::default(),
            places: FxHashMap::default(),
            returns: FxHashMap::default(),

            live_blocks: FxHashSet::default(),
            barriers: FxHashMap::default(),
            sync_words: FxHashSet::default(),
            handles: FxHashMap::default(),
            last: Moment::default(),
            sync_instruction: None,
        }
    }

    /// From now on the listener does not hear of the accesses that `screen` covers.
    pub fn put_behind(&mut self, screen: Rc<Screen>, replay: &mut Replay<'_>) {
        screen.sites.iter().for_each(|pc| replay.guest.machine.set_probe(*pc, Some(Probe::Always)));
        self.screen = Some(screen);
    }

    #[cold]
    fn screened_site(&self, screen: &Screen, replay: &Replay<'_>, step: &Step) -> Option<Addr> {
        let pc = replay.guest.cpu(self.current).pc;
        let site = if matches!(step, Step::Ran(Stop::Calling)) { pc - SYSCALL_LENGTH } else { pc };
        let stands_at_one =
            screen.sites.contains(&site) && replay.guest.process.thread(self.current).is_some();
        (stands_at_one && screen.covers(&replay.space, &replay.guest, self.current)).then_some(site)
    }

    fn state(&self, thread: ThreadId) -> Option<&ThreadState> {
        if thread == self.current { Some(&self.thread) } else { self.others.get(&thread) }
    }

    pub fn locks(&self, thread: ThreadId) -> impl Iterator<Item = Lock> {
        self.state(thread).into_iter().flat_map(|state| state.held.iter())
    }

    /// The hooked call that the thread is in, and its first two arguments.
    pub fn open_call(&self, thread: ThreadId) -> Option<(Hook, [u64; 2])> {
        let call = self.state(thread)?.calls.last().filter(|call| !call.resolves)?;
        Some((call.hook, [call.arguments[0], call.arguments[1]]))
    }

    pub fn thread_of_handle(&self, handle: u64) -> Option<ThreadId> {
        self.handles.get(&handle).copied()
    }

    /// The current thread's last call from the user's code.
    pub fn caller(&self) -> Option<Addr> {
        self.thread.caller
    }

    /// Makes and follows a step, and those after it up to one that does not end at a probe. Returns the last of
    /// them, or `None` at the end.
    pub fn lead(&mut self, replay: &mut Replay<'_>) -> Result<Option<Step>, Error> {
        let mut step = replay.step()?;
        if matches!(step, Step::Ended) {
            return Ok(None);
        }
        self.follow(replay, &step);
        while matches!(step, Step::Ran(Stop::Probe))
            && let Some(stop) = replay.run_on()?
        {
            step = Step::Ran(stop);
            self.follow(replay, &step);
        }
        Ok(Some(step))
    }

    /// Takes in the step that `replay` has just made.
    pub fn follow(&mut self, replay: &mut Replay<'_>, step: &Step) {
        let now = replay.now();
        if let Step::Ran(_) = step {
            self.listener.advance(now, true);
            self.leave_abandoned_calls(replay);
            if self.watching {
                self.read_log(replay);
            }
        }
        self.listener.advance(now, false);
        self.last = now;
        if let Some(screen) = &self.screen {
            self.screened = self.screened_site(screen, replay, step);
        }
        match step {
            Step::Ran(Stop::Probe) => self.probe(replay),
            Step::Ran(Stop::Calling) => self.begin_call(replay),
            Step::Answered(call, answer) => self.end_call(replay, call, answer),
            Step::Signalled(thread) => self.signalled(*thread),
            _ => {}
        }
        if !replay.notices.is_empty() {
            self.notices(replay);
        }
        if self.current != replay.current {
            if self.unsettled_threads > 0 {
                self.emit_sync(Sync::Release(Link::Lifetime));
            }
            let state =
                std::mem::replace(&mut self.thread, self.others.remove(&replay.current).unwrap_or_default());
            if replay.guest.process.thread(self.current).is_some() {
                self.others.insert(self.current, state);
            }
            self.current = replay.current;
            self.listener.switch(self.current);
            if self.thread.unsettled {
                self.emit_sync(Sync::Acquire(Link::Lifetime));
            }
            self.resumed();
        }
        if L::WATCH == Watch::WhatCanRace && self.watching {
            self.listener
                .prepare_inline_checks(&mut replay.guest.machine, self.thread.mute() == Mute::Everything);
            self.log.adjust_slice(&mut replay.guest.machine, step);
        }
    }

    fn probe(&mut self, replay: &mut Replay<'_>) {
        let pc = replay.guest.machine.cpu().pc;
        self.leave_call(replay);
        let known = self.places.get(&pc).copied();
        let place = known.unwrap_or_else(|| {
            let instruction = replay.guest.machine.instruction();
            let accesses = racewit_machine::synchronises(&instruction)
                || racewit_machine::has_computed_accesses(&instruction);
            let accessor =
                (accesses && !replay.space.is_mark_stub(pc)).then(|| match replay.space.origin(pc) {
                    Origin::User => (Author::User, replay.space.rust_lock_step(pc)),
                    origin => (origin.into(), None),
                });
            let is_outlined = instruction.mnemonic() == iced_x86::Mnemonic::Cmpxchg
                && accessor == Some((Author::User, None))
                && replay.space.frames(pc).iter().all(|frame| {
                    frame.system && frame.file.as_ref().is_some_and(|file| file.ends_with("atomic.rs"))
                });
            let stack =
                is_outlined.then(|| crate::trace_files::unwind(&replay.space, &replay.guest, self.current));
            Place {
                return_offset: stack
                    .and_then(|stack| stack.return_places().next())
                    .map(|slot| slot - replay.guest.machine.cpu().stack_pointer()),
                hooked: self.hooks.get(&pc).copied().filter(|hooked| hooked.extent().is_none()),
                accessor,
            }
        });
        if known.is_none() {
            self.places.insert(pc, place);
        }
        if let Some(hooked) = place.hooked {
            self.enter_call(replay, hooked);
        }
        let Some((author, step)) = place.accessor else { return };
        let mute = self.thread.mute();
        if mute == Mute::Everything || author != Author::User && mute != Mute::Nothing {
            return;
        }
        let step = step.or_else(|| {
            let slot = replay.guest.machine.cpu().stack_pointer() + place.return_offset?;
            replay.space.rust_lock_step(Addr(replay.guest.memory().get(slot).ok()?) - 1)
        });
        let effects = replay.guest.machine.effects();
        self.sync_instruction = (author == Author::User).then_some(pc);
        self.sync_operations += u64::from(effects.synchronises && step.is_none());
        self.fence_unmarked(effects.synchronises, author);
        for access in effects.accesses {
            let (action, address) =
                (Action::Instruction { locked: effects.synchronises }, access.range.start);
            let writes = access.writes && !effects.fails;
            let takes = matches!(step, Some(LockStep::Lock | LockStep::ReadLock | LockStep::WriteLock));
            // Compilers merge the code that unlocks and lose its line, so the lock's address tells.
            if writes && effects.synchronises && !takes && !self.takes_rust_lock() && self.holds(address) {
                self.unlock(address);
            }
            if effects.synchronises && author == Author::Runtime && self.sync_words.len() < MOST_SYNC_WORDS {
                self.sync_words.insert(address.align_down(8));
            }
            self.access(pc, action, author, racewit_machine::Access { writes, ..access });
            self.fence_unmarked(effects.synchronises, author);
            if takes && writes {
                self.lock(Lock { address, shared: step == Some(LockStep::ReadLock) }, self.last);
            }
        }
        self.sync_instruction = None;
    }

    fn holds(&self, address: Addr) -> bool {
        self.thread.held.iter().any(|lock| lock.address == address)
    }

    fn takes_rust_lock(&self) -> bool {
        self.thread.calls.last().is_some_and(|call| matches!(call.hook, Hook::RustLock { .. }))
    }

    /// Whether a runtime library synchronises through the word at `address`.
    pub fn is_sync_word(&self, address: Addr) -> bool {
        self.sync_words.len() == MOST_SYNC_WORDS || self.sync_words.contains(&address.align_down(8))
    }

    fn access(&mut self, pc: Addr, action: Action, author: Author, access: racewit_machine::Access) {
        if self.watching && access.range.end <= racewit_machine::WINDOW.end {
            let caller = self.thread.caller.filter(|_| author != Author::User);
            let kind =
                self.sites.kind(Site { pc, action, writes: access.writes, author, caller }, access.reads);
            self.report(kind, access.range.start, access.range.end - access.range.start);
        }
    }

    #[inline(always)]
    fn report(&mut self, kind: AccessKind, start: Addr, length: u64) {
        self.accesses += 1;
        if self.screened.is_none() {
            self.listener.access(kind, start, length);
        }
    }

    fn sync(&mut self, event: Sync) {
        self.sync_operations += 1;
        self.emit_sync(event);
    }

    /// Reports `event` without counting it as an operation of the program.
    fn emit_sync(&mut self, event: Sync) {
        self.listener.sync_at(event, self.sync_instruction.or(self.thread.caller));
    }

    fn lock(&mut self, lock: Lock, asked: Moment) {
        self.thread.held.add(lock, asked);
        self.sync(Sync::Lock { lock, asked });
    }

    fn unlock(&mut self, address: Addr) {
        self.thread.held.remove(address);
        self.sync(Sync::Unlock(address));
    }

    fn add_hook(&mut self, replay: &mut Replay<'_>, entry: Addr, hooked: Hooked) {
        // Before a snapshot, the resolver may have run already.
        if hooked.resolves
            && replay.restored
            && L::ACCESSES
            && let Some(resolved) = replay.guest.evaluate(entry)
        {
            self.add_hook(replay, Addr(resolved), Hooked { resolves: false, ..hooked });
        }
        let hooked = *self.hooks.entry(entry).or_insert(hooked);
        self.places.remove(&entry);
        if self.watching
            || hooked.resolves && L::ACCESSES
            || !matches!(hooked.hook, Hook::Text(_) | Hook::Mark(_))
        {
            Self::instrument(&mut replay.guest.machine, entry, hooked);
        }
    }

    fn instrument(machine: &mut Machine, entry: Addr, hooked: Hooked) {
        if let Some(extent) = hooked.extent() {
            return machine.summarise(entry, extent);
        }
        machine.set_probe(entry, Some(Probe::Always));
        if hooked.is_silent() && L::ACCESSES {
            machine.silence(entry);
        }
    }

    pub fn start_watching(&mut self, replay: &mut Replay<'_>) {
        if L::ACCESSES && !std::mem::replace(&mut self.watching, true) {
            let machine = &mut replay.guest.machine;
            machine.observe(Observe { atomics: true, accesses: true });
            self.hooks.iter().for_each(|(entry, hooked)| Self::instrument(machine, *entry, *hooked));
        }
    }
}
