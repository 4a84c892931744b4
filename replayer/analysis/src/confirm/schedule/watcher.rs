//! Tells when a thread is about to make one of the accesses that a schedule is testing.

use std::ops::Range;

use racewit_format::{Addr, Answer, ThreadId};
use racewit_guest::{Call, Guest};
use racewit_machine::{Probe, overlap};
use racewit_replay::observe::{Action, Author, Lookout, Site};
use racewit_replay::replay::Replay;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::executor::CallObserver;
use crate::race::CandidateInstance;
use crate::race::PendingAccess;

/// One of the two accesses of a target. `side` is 0 for the access that came first in the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetAccess {
    pub target: usize,
    pub side: usize,
}

/// A thread that is stopped before these accesses.
#[derive(Clone)]
pub struct Arrival {
    pub thread: ThreadId,
    pub accesses: SmallVec<[TargetAccess; 4]>,
}

/// The instruction of a site and, for an intercepted function, the user's call of it.
type SiteKey = (Addr, Option<Addr>);

fn get_site_key(site: &Site) -> SiteKey {
    (site.pc, site.caller.filter(|_| site.author == Author::Called && matches!(site.action, Action::Hook(_))))
}

#[derive(Clone)]
pub struct AccessWatcher<'a> {
    targets: &'a [&'a CandidateInstance],
    matchers: Vec<Lookout>,
    accesses_by_key: FxHashMap<SiteKey, Vec<TargetAccess>>,
    /// The number of target accesses at each instruction.
    access_counts: FxHashMap<Addr, usize>,
    /// The arrivals at accesses that a system call makes on its return, which have no probe.
    pub pending_arrivals: Vec<Arrival>,
}

/// Makes threads stop at the accesses of `targets`.
pub fn insert_probes(guest: &mut Guest, targets: &[&CandidateInstance]) {
    let mut probes: FxHashMap<Addr, Probe> = FxHashMap::default();
    guest.machine.watch(Default::default());
    for target in targets {
        for (site, probe) in target.sites.iter().filter_map(|site| Some((site, site.probe()?))) {
            guest.machine.extend_watch(site.pc, target.instance.bytes.clone());
            // Where two sites share an instruction, the probe that always fires is kept.
            if probe == Probe::Always || !probes.contains_key(&site.pc) {
                probes.insert(site.pc, probe);
            }
        }
    }
    probes.into_iter().for_each(|(pc, probe)| guest.machine.set_probe(pc, Some(probe)));
}

pub fn remove_probes(guest: &mut Guest, targets: &[&CandidateInstance]) {
    targets.iter().flat_map(|target| target.sites).for_each(|site| guest.machine.set_probe(site.pc, None));
}

impl<'a> AccessWatcher<'a> {
    pub fn new(targets: &'a [&'a CandidateInstance]) -> Self {
        let mut accesses_by_key: FxHashMap<SiteKey, Vec<TargetAccess>> = FxHashMap::default();
        let mut access_counts: FxHashMap<Addr, usize> = FxHashMap::default();
        for (target, lead) in targets.iter().enumerate() {
            for (side, site) in lead.sites.iter().enumerate() {
                accesses_by_key.entry(get_site_key(site)).or_default().push(TargetAccess { target, side });
                *access_counts.entry(site.pc).or_default() += 1;
            }
        }
        let matchers = targets.iter().map(|target| target.lookout()).collect();
        AccessWatcher { targets, matchers, accesses_by_key, access_counts, pending_arrivals: Vec::new() }
    }

    pub fn set_bytes(&mut self, target: usize, bytes: Range<Addr>) {
        self.matchers[target].bytes = bytes;
    }

    /// Stops reporting the accesses of `target`, and removes the probes that no other target needs.
    pub fn remove_target(&mut self, guest: &mut Guest, target: usize) {
        for site in self.targets[target].sites {
            if let Some(accesses) = self.accesses_by_key.get_mut(&get_site_key(&site)) {
                accesses.retain(|access| access.target != target);
                // A probe that always fires is the only kind that is costly to keep.
                let count = self.access_counts.entry(site.pc).or_insert(1);
                *count -= 1;
                if *count == 0 && site.probe() == Some(Probe::Always) {
                    guest.machine.set_probe(site.pc, None);
                }
            }
        }
    }

    /// Returns the accesses before which the live `thread` has stopped, at a probe or else after a call.
    pub fn find_arrival(
        &self,
        replay: &mut Replay<'_>,
        thread: ThreadId,
        is_at_probe: bool,
    ) -> Option<Arrival> {
        let cpu = replay.guest.cpu(thread);
        let caller = replay
            .guest
            .memory()
            .get(cpu.stack_pointer())
            .ok()
            .map(|address: u64| Addr(address.wrapping_sub(1)));
        let get_accesses = |key: SiteKey| self.accesses_by_key.get(&key).map_or(&[][..], Vec::as_slice);
        let candidates = [
            get_accesses((cpu.pc, None)),
            caller.map_or(&[][..], |caller| get_accesses((cpu.pc, Some(caller)))),
        ];
        let effects = (is_at_probe && candidates[0].len() > 2).then(|| replay.guest.machine.effects());
        let is_pending = |access: &TargetAccess| {
            let CandidateInstance { sites, instance, .. } = self.targets[access.target];
            let site = &sites[access.side];
            // This saves decoding the instruction once for each target.
            let misses_bytes = matches!(site.action, Action::Instruction { .. })
                && effects.as_ref().is_some_and(|effects| {
                    effects.accesses.iter().all(|access| overlap(&access.range, &instance.bytes).is_none())
                });
            site.probe().is_some() == is_at_probe
                && !misses_bytes
                && self.matchers[access.target].access(&mut replay.guest, thread, site).is_some()
        };
        let accesses: SmallVec<_> = candidates.into_iter().flatten().copied().filter(is_pending).collect();
        let is_relevant =
            !accesses.is_empty() && !replay.library.overlooks(&replay.space, &replay.guest, thread);
        is_relevant.then_some(Arrival { thread, accesses })
    }

    /// Returns the two accesses of `target`, if `threads[side]` is stopped before each side and they overlap.
    /// An operand can depend on memory, so both are evaluated now.
    pub fn find_conflict(
        &self,
        guest: &mut Guest,
        target: usize,
        threads: [ThreadId; 2],
        current: ThreadId,
    ) -> Option<[PendingAccess; 2]> {
        let [first, second] = [0, 1].map(|side| {
            guest.process.thread(threads[side])?;
            guest.switch_to(threads[side]);
            let access =
                self.matchers[target].access(guest, threads[side], &self.targets[target].sites[side])?;
            Some(PendingAccess { thread: threads[side], site: side, access })
        });
        guest.switch_to(current);
        Some([first?, second?])
            .filter(|[first, second]| overlap(&first.access.range, &second.access.range).is_some())
    }
}

impl CallObserver for AccessWatcher<'_> {
    fn observe_completion(
        &mut self,
        replay: &mut Replay<'_>,
        thread: ThreadId,
        call: &Call,
        answer: &Answer,
    ) {
        let Some(accesses) = self.accesses_by_key.get(&(replay.guest.cpu(thread).pc, None)) else { return };
        for access in accesses {
            self.matchers[access.target].answered(&replay.guest, thread, call, answer);
        }
        self.pending_arrivals.extend(self.find_arrival(replay, thread, false));
    }
}
