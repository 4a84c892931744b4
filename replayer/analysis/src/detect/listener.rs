//! Passes the observer's events to the detector, and the detector's context to translated code.

use racewit_detector::{AccessKind, Detector, HotSiteThresholds, Moment, ShadowCache, SiteId, Sync};
use racewit_format::{Addr, ThreadId};
use racewit_machine::Machine;
use racewit_replay::observe::{Listener, Watch};
use racewit_symbols::AddressSpace;

pub struct DetectorListener {
    pub detector: Detector,
    last_moment: Moment,
    /// The index of the planes that the machine has.
    plane_set: Option<usize>,
}

impl DetectorListener {
    /// A thread can have one at a time.
    pub fn new() -> DetectorListener {
        let cache = ShadowCache::new(racewit_machine::allocate_plane);
        let detector = Detector::new(cache, HotSiteThresholds::DEFAULT);
        DetectorListener { detector, last_moment: Moment::default(), plane_set: None }
    }
}

impl Drop for DetectorListener {
    fn drop(&mut self) {
        racewit_machine::release_planes();
    }
}

impl Listener for DetectorListener {
    const WATCH: Watch = Watch::WhatCanRace;

    #[inline(always)]
    fn advance(&mut self, now: Moment, ran: bool) {
        self.detector.set_window(if ran { self.last_moment } else { now }..now);
        self.last_moment = now;
    }

    fn switch(&mut self, thread: ThreadId) {
        self.detector.switch_thread(thread);
    }

    fn access(&mut self, kind: AccessKind, start: Addr, length: u64) {
        self.detector.check_access(kind, start, length);
    }

    #[inline(always)]
    fn prefetch_accesses(&self, addresses: impl Iterator<Item = Addr>) {
        self.detector.prefetch_records(addresses);
    }

    #[inline(always)]
    fn check_logged_access(&mut self, kind: AccessKind, start: Addr, length: u64) -> bool {
        self.detector.check_access(kind, start, length)
    }

    fn get_inline_site_bits(&self, site: SiteId) -> Option<u64> {
        self.detector.is_site_cached(site).then(|| ShadowCache::encode_site(site))
    }

    #[inline]
    fn prepare_inline_checks(&mut self, machine: &mut Machine, ignores_accesses: bool) {
        if ignores_accesses {
            return machine.set_cell_value(ShadowCache::UNMATCHED_CELL);
        }
        let context = self.detector.get_cache_context();
        machine.set_cell_value(context.cell);
        if self.plane_set.replace(context.plane_set) != self.plane_set {
            machine.set_planes(self.detector.get_cache().get_planes(context.plane_set));
        }
    }

    fn sync(&mut self, event: Sync) {
        self.sync_at(event, None);
    }

    #[inline]
    fn sync_at(&mut self, event: Sync, site: Option<Addr>) {
        self.detector.apply_event(&event, site);
    }

    fn update_modules(&mut self, space: &AddressSpace) {
        let space = space.clone();
        self.detector.set_global_resolver(Box::new(move |address| space.find_object_range(address)));
    }
}
