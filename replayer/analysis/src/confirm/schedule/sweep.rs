//! The schedule that tests every execution of its targets' sites, at any address.
//!
//! The detector keeps few instances of a class, although one of thousands can race: a consumer that reads one slot
//! too far still acquires the semaphore that orders all the others. Here the first thread is postponed at each of
//! its accesses in turn, so the other threads are always as far ahead as it lets them be.

use std::ops::Range;

use racewit_format::{Addr, ThreadId};
use racewit_guest::Stop;
use racewit_machine::WINDOW;
use racewit_replay::observe::Lookout;
use racewit_replay::replay::Replay;
use rustc_hash::FxHashMap;

use super::{RaceHandler, Schedule, Termination};

type TargetsByPc = FxHashMap<Addr, Vec<usize>>;

impl Schedule<'_> {
    pub(super) fn run_sweep(
        &mut self,
        replay: &mut Replay<'_>,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        let first_thread = self.targets[0].instance.first.thread;
        let mut targets_by_pc = [TargetsByPc::default(), TargetsByPc::default()];
        for (target, lead) in self.targets.iter().enumerate() {
            for (by_pc, site) in targets_by_pc.iter_mut().zip(lead.sites) {
                by_pc.entry(site.pc).or_default().push(target);
            }
        }
        let any_address = Lookout::new(WINDOW, None);
        while self.open_count > 0 {
            self.threads.prefer_thread(first_thread);
            replay.guest.machine.watch(WINDOW);
            let (thread, pc) = self.run_to_probe(replay)?;
            let Some(targets) = targets_by_pc[0].get(&pc).filter(|_| thread == first_thread) else {
                continue;
            };
            let get_access = |target: &usize| {
                any_address.access(&mut replay.guest, thread, &self.targets[*target].sites[0])
            };
            let Some(access) = targets.iter().filter(|target| self.is_open(**target)).find_map(get_access)
            else {
                continue;
            };
            if !replay.library.overlooks(&replay.space, &replay.guest, thread) {
                self.threads.postponed.push(first_thread);
                self.threads.prefer_thread(self.targets[targets[0]].instance.second.thread);
                self.threads.renew_allowances(&replay.guest);
                self.watch_bytes(replay, (pc, access.range), &targets_by_pc[1], handler)?;
                self.threads.postponed.clear();
            }
        }
        Ok(())
    }

    /// Runs the other threads until none can, while the first is postponed at `first_pc` before it accesses `bytes`.
    fn watch_bytes(
        &mut self,
        replay: &mut Replay<'_>,
        (first_pc, bytes): (Addr, Range<Addr>),
        targets_by_pc: &TargetsByPc,
        handler: &mut RaceHandler<'_>,
    ) -> Result<(), Termination> {
        let first_thread = self.targets[0].instance.first.thread;
        replay.guest.machine.watch(bytes.clone());
        loop {
            let (thread, pc) = match self.run_to_probe(replay) {
                Err(Termination::Quiescent) => return Ok(()),
                result => result?,
            };
            for &target in targets_by_pc.get(&pc).into_iter().flatten() {
                if self.is_open(target)
                    && self.targets[target].sites[0].pc == first_pc
                    && !replay.library.overlooks(&replay.space, &replay.guest, thread)
                {
                    self.watcher.set_bytes(target, bytes.clone());
                    self.try_report_race(replay, target, [first_thread, thread], 1, handler);
                    replay.guest.machine.watch(bytes.clone());
                }
            }
        }
    }

    /// Returns the next thread that stops at a probe, and where.
    fn run_to_probe(&mut self, replay: &mut Replay<'_>) -> Result<(ThreadId, Addr), Termination> {
        loop {
            self.check_limits()?;
            let (thread, length) = self.threads.pick_thread(replay, &mut ()).ok_or(Termination::Quiescent)?;
            let stop = self.threads.run_thread(&mut replay.guest, thread, length);
            if stop.ok_or(Termination::Quiescent)? == Stop::Probe {
                return Ok((thread, replay.guest.cpu(thread).pc));
            }
        }
    }
}
