//! A search that is directed at the sites of one finding, for `verify`.
//!
//! The first instruction of each site is a scheduling point, whose operation reads a marker address. The
//! strategy [`Postponing`] knows the sites by those markers. A long run is searched in windows that start
//! shortly before the recording executed a site.

use std::ops::Range;

use racewit_format::{Addr, StreamId, ThreadId};
use racewit_guest::Guest;
use racewit_replay::replay::Replay;
use racewit_search::Strategy;
use racewit_search::strategies::Postponing;
use racewit_symbols::AddressSpace;
use racewit_witness::site_coverage::ProcessSites;

use super::Monitor;
use super::extent::STRETCH;

pub struct DirectedSearch<'a> {
    processes: &'a [ProcessSites],
    /// The code addresses of each site in the process that is being searched.
    site_addresses: &'a [Vec<Addr>],
}

impl<'a> DirectedSearch<'a> {
    pub fn new(processes: &'a [ProcessSites]) -> DirectedSearch<'a> {
        DirectedSearch { processes, site_addresses: &[] }
    }

    fn find_process(&self, stream: StreamId) -> Option<&'a ProcessSites> {
        self.processes.iter().find(|process| process.stream == stream)
    }
}

/// The markers lie in the first pages, which Linux never maps.
fn get_marker(site_index: usize) -> Addr {
    Addr(8 * (site_index as u64 + 1))
}

impl Monitor for DirectedSearch<'_> {
    fn wants_findings(&self) -> bool {
        true
    }

    fn searches_process(&self, stream: StreamId) -> bool {
        self.find_process(stream).is_some()
    }

    fn get_window_starts(&self, stream: StreamId) -> Option<Vec<u64>> {
        let times = self.find_process(stream).into_iter().flat_map(|process| &process.visit_times);
        let mut starts: Vec<u64> = times.map(|time| time.saturating_sub(STRETCH / 4)).collect();
        starts.dedup_by(|later, earlier| *later - *earlier < STRETCH / 4);
        Some(starts)
    }

    fn stops(&mut self, replay: &Replay<'_>) -> Vec<Addr> {
        self.site_addresses = self.find_process(replay.stream).map_or(&[], |process| &process.site_addresses);
        self.site_addresses.concat()
    }

    fn create_strategy(&self, seed: u64) -> Option<Box<dyn Strategy>> {
        Some(Box::new(Postponing::new(seed, (0..self.site_addresses.len()).map(get_marker).collect())))
    }

    fn schedules_at_stops(&self) -> bool {
        true
    }

    fn reads(&mut self, guest: &Guest, _: &AddressSpace, thread: ThreadId, into: &mut Vec<Range<Addr>>) {
        let pc = guest.cpu(thread).pc;
        let site_index = self.site_addresses.iter().position(|addresses| addresses.contains(&pc));
        into.extend(site_index.map(get_marker).map(|marker| marker..marker + 1));
    }
}
