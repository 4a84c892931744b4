//! Reads the machine's access log.

use std::mem::take;
use std::ops::Range;

use racewit_detector::{AccessKind, SiteId};
use racewit_format::Addr;
use racewit_guest::Stop;
use racewit_machine::{LogEntry, LogSite, Machine};

use super::calls::Mute;
use super::summaries::Callers;
use super::{Action, Author, Listener, Observer, Site, Sites};
use crate::replay::{Replay, Step};

/// The fewest branches between two readings of the log. A reading costs about as much as this many entries.
const MIN_SLICE_BRANCHES: u64 = 32;
/// A thread that has synchronised or allocated may go on to new memory. Slices then start from this many branches,
/// which costs three readings until they are back at their longest.
const MAX_SLICE_BRANCHES_AFTER_PROBE: u64 = 256;
/// The processor overlaps the cache misses of fewer entries by itself.
const MIN_PREFETCHED_ENTRY_COUNT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// An ordinary access by the user's code.
    Plain,
    ThreadLocal,
    Call,
    Library,
    LibraryCall,
    Summary,
}

/// What every entry of a site needs, in a quarter of a cache line.
#[derive(Clone, Copy)]
struct Hot {
    kind: AccessKind,
    size: u16,
    /// Its entries so far. Each time that this wraps, the listener is asked whether to check the site inline.
    entry_count: u8,
    class: Class,
}

/// A library's access is told apart by its caller, and `Hot::kind` is for this one.
#[derive(Clone)]
struct Cold {
    site: LogSite,
    author: Author,
    caller: Option<Option<Addr>>,
}

#[derive(Clone, Default)]
pub struct LogReader {
    hot: Vec<Hot>,
    cold: Vec<Cold>,

    pub(super) callers: Callers,
    to_check_inline: Vec<(LogSite, u64)>,
    /// The linker's stubs. Every call to a library reads one's slot, which only the dynamic linker writes.
    to_silence: Vec<Addr>,
    /// The user's accesses in this slice, and those that an inline check would have left out, had the log been read
    /// sooner.
    access_count: u64,
    late_access_count: u64,
    /// The entries that have needed the shadow since the last long slice began. Calls and cache hits do not.
    pub(super) miss_count: usize,
    slice: u64,
}

fn kind_of(sites: &mut Sites, site: LogSite, author: Author, caller: Option<Addr>) -> AccessKind {
    let action = Action::Instruction { locked: false };
    sites.kind(Site { pc: site.pc, action, writes: site.writes, author, caller }, site.reads)
}

impl LogReader {
    /// Keeps slices short while the log has many entries, since reading it soon lets later accesses pass their
    /// inline checks, and lengthens them otherwise.
    #[inline]
    pub fn adjust_slice(&mut self, machine: &mut Machine, step: &Step) {
        let (access_count, late_count) = (take(&mut self.access_count), take(&mut self.late_access_count));
        let slice = match step {
            Step::Switched(_) => 0,
            _ if late_count > MIN_SLICE_BRANCHES => self.slice / 4,
            Step::Ran(Stop::Paused) if access_count < MIN_SLICE_BRANCHES => 2 * self.slice,
            Step::Ran(Stop::Probe) if self.slice > MAX_SLICE_BRANCHES_AFTER_PROBE => {
                MAX_SLICE_BRANCHES_AFTER_PROBE
            }
            _ => return,
        };
        self.slice = machine.set_slice(slice.max(MIN_SLICE_BRANCHES));
    }

    pub fn forget_callers(&mut self, code: &Range<Addr>) {
        self.callers.retain(|(_, return_address), _| !code.contains(return_address));
    }

    fn add(&mut self, site: LogSite, author: Author, sites: &mut Sites) {
        let class = match (author == Author::User, site.size) {
            _ if site.summary => Class::Summary,
            (true, 0) => Class::Call,
            (true, _) if site.thread_local => Class::ThreadLocal,
            (true, _) => Class::Plain,
            (false, 0) => Class::LibraryCall,
            (false, _) => Class::Library,
        };
        let kind = match class {
            Class::Plain | Class::ThreadLocal => kind_of(sites, site, author, None),
            _ => AccessKind { site: SiteId(0), reads: false, writes: false, atomic: false },
        };
        self.hot.push(Hot { kind, size: site.size, entry_count: 0, class });
        self.cold.push(Cold { site, author, caller: None });
    }
}

impl<L: Listener> Observer<L> {
    pub(super) fn read_log(&mut self, replay: &mut Replay<'_>) {
        let fs_base = replay.guest.machine.cpu().fs_base;
        let (mut entries, log_sites, memory) = replay.guest.machine.take_log_beside_memory();
        // A site's probe ends a step, so its access is the first of the next.
        if let Some(pc) = self.screened.take()
            && let Some(site) = entries.clone().next().map(|entry| log_sites[entry.site()])
            && site.pc == pc
        {
            entries.nth(if site.summary { 3 } else { 0 });
        }
        if entries.len() == 0 || self.thread.mute() == Mute::Everything {
            return;
        }
        for &site in &log_sites[self.log.hot.len()..] {
            // A library's site of no size is passed over.
            let is_stub = replay.space.is_stub(site.pc);
            let size = if is_stub || self.is_left_to_marks(&replay.space, site.pc) { 0 } else { site.size };
            self.log.to_silence.extend(is_stub.then_some(site.pc));
            self.log.add(LogSite { size, ..site }, replay.space.origin(site.pc).into(), &mut self.sites);
        }

        // Prefetching costs about a quarter of what it saves on a miss.
        if entries.len() >= MIN_PREFETCHED_ENTRY_COUNT && take(&mut self.log.miss_count) >= entries.len() / 4
        {
            self.listener.prefetch_accesses(entries.clone().map(|entry| entry.address(0)));
        }
        while let Some(entry) = self.read_accesses(&mut entries, fs_base) {
            let mut argument = || entries.next().map_or(0, |word| word.0);
            let arguments = [argument(), argument(), argument()];
            let pc = log_sites[entry.site()].pc;
            self.summary(pc, entry.address(0), arguments, &replay.space, memory);
        }
        drop(entries);
        while let Some((site, site_bits)) = self.log.to_check_inline.pop() {
            // A screened access is dropped from the log, so it must be there.
            if !self.screen.as_ref().is_some_and(|screen| screen.sites.contains(&site.pc)) {
                replay.guest.machine.check_inline(site, site_bits);
            }
        }
        while let Some(pc) = self.log.to_silence.pop() {
            replay.guest.machine.silence(pc);
        }
    }

    /// Reads up to a summary, whose first entry it returns.
    #[inline(always)]
    fn read_accesses(
        &mut self,
        entries: &mut impl Iterator<Item = LogEntry>,

        fs_base: u64,
    ) -> Option<LogEntry> {
        let LogReader { hot, cold, to_check_inline, access_count, late_access_count, miss_count, .. } =
            &mut self.log;
        let mut mute = self.thread.mute();
        for entry in entries {
            let site = &mut hot[entry.site()];
            let mut address = entry.address(0);
            if site.class != Class::Plain || mute != Mute::Nothing {
                let cold = &mut cold[entry.site()];
                if mute == Mute::Leaf && cold.author == Author::User {
                    self.thread.end_leaf_call();
                    mute = self.thread.mute();
                }
                match site.class {
                    Class::Plain | Class::ThreadLocal => {}
                    Class::Library if mute == Mute::Nothing => {
                        if cold.caller.replace(self.thread.caller) != cold.caller {
                            site.kind = kind_of(&mut self.sites, cold.site, cold.author, self.thread.caller);
                        }
                    }
                    Class::Summary => return Some(entry),
                    Class::Call => {
                        self.thread.caller = Some(cold.site.pc);
                        continue;
                    }
                    Class::Library | Class::LibraryCall => continue,
                }
                address = entry.address(if cold.site.thread_local { fs_base } else { 0 });
            }
            self.accesses += 1;
            let is_late = self.listener.check_logged_access(site.kind, address, site.size.into());
            *miss_count += usize::from(!is_late);
            // A library's site depends on its caller, which translated code does not know.
            if site.class != Class::Library {
                *access_count += 1;
                *late_access_count += u64::from(is_late);
                site.entry_count = site.entry_count.wrapping_add(1);
                if site.entry_count == 0 {
                    let site_bits = self.listener.get_inline_site_bits(site.kind.site);
                    to_check_inline.extend(site_bits.map(|site_bits| (cold[entry.site()].site, site_bits)));
                }
            }
        }
        None
    }
}
