//! The detector's state, its epochs, and the events other than accesses.

use std::collections::BTreeMap;
use std::ops::Range;

use racewit_format::{Addr, ThreadId};

use crate::cache::{CacheContext, ContextId, ShadowCache, get_plane_set};
use crate::classes::ClassTable;
use crate::conflicts::Checker;
use crate::epochs::{Epoch, EpochId, Stamp};
use crate::locks::Locksets;
use crate::memory_orders::apply_fence;
use crate::objects::GlobalResolver;
use crate::record::Record;
use crate::shadow::{GRANULE, Shadow};
use crate::site_counters::SiteState;
use crate::{AccessKind, Candidate, HotSiteThresholds, Moment, Ordering, SiteId, Sync};

pub struct Detector {
    pub(crate) shadow: Shadow,
    pub(crate) cache: ShadowCache,
    pub(crate) checker: Checker,
    /// The part of a record that the current epoch's accesses share, once an access has needed it.
    pub(crate) epoch: Option<Record>,
    /// The epoch ends with the current window, in which the thread's clock has advanced.
    pub(crate) is_epoch_outdated: bool,
    /// No other thread has run since this epoch began.
    pub(crate) first_epoch_of_turn: EpochId,
    /// Of the current epoch.
    pub(crate) context: ContextId,
    pub(crate) narrow_cell_count: usize,
}

impl Detector {
    pub fn new(cache: ShadowCache, thresholds: HotSiteThresholds) -> Detector {
        Detector {
            shadow: Shadow::new(),
            cache,
            checker: Checker::new(thresholds),
            epoch: None,
            is_epoch_outdated: false,
            first_epoch_of_turn: EpochId(1),
            context: ContextId::NONE,
            narrow_cell_count: 0,
        }
    }

    /// Sets the function that returns the bytes of the global variable that contains an address.
    pub fn set_global_resolver(&mut self, resolver: GlobalResolver) {
        self.checker.objects.global_resolver = Some(resolver);
    }

    /// Says that the events that follow happen within `window`.
    #[inline]
    pub fn set_window(&mut self, window: Range<Moment>) {
        self.checker.window = window;
        self.end_outdated_epoch();
    }

    #[inline]
    fn end_outdated_epoch(&mut self) {
        if std::mem::take(&mut self.is_epoch_outdated) {
            self.epoch = None;
        }
    }

    /// Starts a thread's turn.
    pub fn switch_thread(&mut self, thread: ThreadId) {
        self.checker.threads.switch_to(thread);
        self.first_epoch_of_turn = self.checker.epochs.get_next_id();
        self.epoch = None;
    }

    /// Drops the candidates so far, and ignores any later one whose first access precedes `moment`.
    pub fn discard_candidates_before(&mut self, moment: Moment) {
        (self.checker.classes, self.checker.report_start) = (ClassTable::default(), moment);
    }

    /// Returns the candidates by pair of sites, the earlier access first. `locate_site` gives the code address
    /// that an [`crate::Edge`] reports for an access site.
    pub fn collect_candidates(
        &self,
        locate_site: impl Fn(SiteId) -> Addr,
    ) -> BTreeMap<(SiteId, SiteId), Candidate> {
        self.checker.classes.collect_candidates(locate_site)
    }

    /// Returns whether the site's plain accesses need not be passed to [`Detector::check_access`] if they hit in
    /// the cache.
    #[inline(always)]
    pub fn is_site_cached(&self, site: SiteId) -> bool {
        self.checker.site_counters.get_state(site) == SiteState::Hot
    }

    pub fn get_cache(&self) -> &ShadowCache {
        &self.cache
    }

    /// Returns the context for the current thread's next accesses. It is valid for one window of plain accesses,
    /// whose misses may be checked after all of its hits.
    #[inline]
    pub fn get_cache_context(&mut self) -> CacheContext {
        self.end_outdated_epoch();
        let epoch = self.get_epoch();
        CacheContext { cell: ShadowCache::encode_cell(self.context, epoch), plane_set: get_plane_set(epoch) }
    }

    #[inline(always)]
    pub(crate) fn get_epoch(&mut self) -> Record {
        self.epoch.unwrap_or_else(|| self.begin_epoch())
    }

    #[inline(never)]
    fn begin_epoch(&mut self) -> Record {
        if self.checker.epochs.is_collection_due() {
            self.collect_epochs();
        }
        let Checker { threads, epochs, window, marked_access, stamp, .. } = &mut self.checker;
        threads.advance_time();
        let thread = &threads.current;
        *stamp = Stamp {
            time: thread.now.time,
            slot: thread.now.slot,
            locks: epochs.locksets.intern(thread.held.iter()),
        };
        let epoch = Epoch {
            thread: thread.id,
            start: window.start,
            stretch: thread.stretch,
            locked_since: thread.held.since(),
            clock: thread.clock.clone(),
            is_marked: marked_access.is_some_and(|kind| kind.writes),
        };
        self.context = self.cache.find_context(stamp.slot, stamp.locks);
        *self.epoch.insert(Record::for_epoch(
            epochs.add_epoch(*stamp, epoch),
            stamp.slot,
            stamp.locks != Locksets::EMPTY,
        ))
    }

    /// Ends the current epoch, and frees the epochs that no access refers to. The detector does this by itself
    /// whenever it is due.
    #[cold]
    pub fn collect_epochs(&mut self) {
        if self.cache.are_contexts_exhausted() {
            self.evict_all_cells();
        }
        self.checker.epochs.collect_unused(&mut self.shadow, &mut self.cache);
        self.checker.clear_reported_pairs();
        self.first_epoch_of_turn = self.checker.epochs.get_next_id();
        self.epoch = None;
    }

    /// `site` is the user's call or instruction that causes `event`.
    pub fn apply_event(&mut self, event: &Sync, site: Option<Addr>) {
        match *event {
            Sync::Marked { kind, ref bytes, ordering } => {
                self.check_marked_access(kind, bytes.clone(), ordering)
            }
            Sync::Fence(ordering) => {
                apply_fence(&mut self.checker.threads.current, site.into(), ordering);
                self.epoch = None;
            }
            Sync::Allocate(ref block) => {
                self.checker.objects.insert_block(block, site);
                self.clear_range(block.range.clone());
                self.split_small_block(&block.range);
            }
            Sync::Extend(ref range) => {
                if let Some(old_end) = self.checker.objects.extend_block(range) {
                    self.clear_range(old_end.align_up(GRANULE).min(range.end)..range.end);
                }
            }
            Sync::Free(start, site) => self.free_block(start, site),
            Sync::Renew(ref range) => {
                self.checker.objects.remove_blocks(range.clone());
                self.clear_range(range.clone());
            }
            _ if self.checker.threads.apply_event(event, site.into()) => self.epoch = None,
            _ => {}
        }
    }

    fn check_marked_access(&mut self, kind: AccessKind, bytes: Range<Addr>, ordering: Ordering) {
        let Checker { sequences, threads, marked_access, .. } = &mut self.checker;
        if kind.reads && sequences.apply_read(&mut threads.current, kind.site, bytes.start, ordering)
            || kind.writes
        {
            self.epoch = None;
        }
        *marked_access = Some(kind);
        self.check_access(kind, bytes.start, bytes.end - bytes.start);
        self.checker.marked_access = None;
        if kind.writes {
            self.checker.sequences.apply_write(&self.checker.threads.current, kind, bytes.start, ordering);
        }
    }
}
