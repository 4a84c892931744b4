//! Feeds events to the detector as the machine does: accesses of hot sites check the cache, and the misses are
//! reported when the slice ends.

use std::cell::Cell;
use std::ops::Range;

use racewit_detector::{
    AccessKind, CacheContext, Detector, HotSiteThresholds, Instance, Moment, Plane, ShadowCache, Sync,
};
use racewit_format::{Addr, Position};

use crate::script::{Event, MEMORY};

pub const ALWAYS_HOT: HotSiteThresholds = HotSiteThresholds { run_access_count: 0, site_access_count: 0 };

pub struct Detection {
    pub instances: Vec<Instance>,
    pub inline_hit_count: u64,
}

/// The time of an event is its index.
pub fn get_moment(time: usize) -> Moment {
    let time = time as u64;
    Moment { turn: 0, position: Position { count: time, pc: Addr::NULL }, time }
}

fn create_cache() -> ShadowCache {
    thread_local!(static PLANES: Vec<Plane> = (0..32).map(|_| &*vec![Cell::new(0); MEMORY.end.0 as usize].leak()).collect());
    let mut planes = PLANES.with(Vec::clone);
    ShadowCache::new(|access_size| {
        let plane = &planes.pop().expect("there are enough planes")[..(MEMORY.end.0 / access_size) as usize];
        plane[(MEMORY.start.0 / access_size) as usize..].iter().for_each(|cell| cell.set(0));
        plane
    })
}

/// Does what translated code does. Returns whether the access hit.
fn check_inline(detector: &Detector, context: CacheContext, kind: AccessKind, bytes: &Range<Addr>) -> bool {
    let (length, cell_size) = (bytes.end - bytes.start, (bytes.end - bytes.start).min(8));
    if !detector.is_site_cached(kind.site)
        || !length.is_power_of_two()
        || length > 32
        || !bytes.start.0.is_multiple_of(cell_size)
    {
        return false;
    }
    let plane = detector.get_cache().get_planes(context.plane_set)[cell_size.ilog2() as usize]
        [usize::from(kind.writes)];
    let cells = &plane[(bytes.start.0 / cell_size) as usize..(bytes.end.0 / cell_size) as usize];
    let is_hit = cells.iter().all(|cell| cell.get() as u16 == context.cell as u16);
    if is_hit {
        cells.iter().for_each(|cell| cell.set(context.cell + ShadowCache::encode_site(kind.site)));
    }
    is_hit
}

pub fn run_detector(events: &[Event], thresholds: HotSiteThresholds) -> Detection {
    let mut detector = Detector::new(create_cache(), thresholds);
    let is_plain = |event: &Event| matches!(event, Event::Access(kind, _) if !kind.atomic);
    let (mut time, mut inline_hit_count) = (0, 0);
    for slice in events.chunk_by(|a, b| is_plain(a) && is_plain(b)).flat_map(|run| run.chunks(3)) {
        detector.set_window(get_moment(time)..get_moment(time));
        let context = detector.get_cache_context();
        let is_logged = |event: &&Event| !matches!(event, Event::Access(kind, bytes) if !kind.atomic && check_inline(&detector, context, *kind, bytes));
        let logged: Vec<&Event> = slice.iter().filter(is_logged).collect();
        inline_hit_count += (slice.len() - logged.len()) as u64;
        detector.set_window(get_moment(time)..get_moment(time + slice.len()));
        time += slice.len();
        for event in logged {
            match event {
                Event::Switch(thread) => detector.switch_thread(*thread),
                Event::Access(kind, bytes) => {
                    _ = detector.check_access(*kind, bytes.start, bytes.end - bytes.start)
                }
                Event::Sync(sync) => detector.apply_event(sync, get_sync_site(sync)),
                Event::CollectEpochs => detector.collect_epochs(),
            }
        }
    }
    let candidates = detector.collect_candidates(|site| Addr(site.0.into()));
    let instances = candidates.values().flat_map(|candidate| candidate.instances().cloned()).collect();
    Detection { instances, inline_hit_count }
}

/// Each lock has its own site, and each other link its own kind.
fn get_sync_site(event: &Sync) -> Option<Addr> {
    match *event {
        Sync::Lock { lock, .. } => Some(lock.address),
        Sync::Unlock(address) => Some(address),
        _ => None,
    }
}
