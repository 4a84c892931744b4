//! Tells whether a run executed the sites of findings that another build showed. One replay answers
//! for all of them, with a probe wherever the code of a site begins.
//!
//! A site in a shared function says little unless it is reached as in the finding, so the calls on the
//! finding's stacks must be executed too, as far as the new build still has them. It is not checked that
//! one thread executes a call and then the site within it.

mod fate;
mod locate;
mod modules;

use racewit_findings::{Finding, Frame, Kind, Reach, Site, SiteReach, Standing, blamed};
use racewit_format::{Addr, Stream, StreamId, ThreadId};
use racewit_guest::{Notice, Stop};
use racewit_machine::Probe;
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::Library;
use racewit_replay::{Error, ProgressSink};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use fate::verify;
pub use modules::ModuleDigest;

use crate::finding_id;

/// After this many hits, a probe is removed until another thread runs.
const MAX_CONSECUTIVE_HITS: u32 = 2000;

/// As much of a finding as it takes to look for its sites.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CoverageQuery {
    is_race: bool,
    /// The last word of the variable's name.
    word: Option<String>,
    targets: Vec<Target>,
    /// The frames of the user's code that called the functions of the sites.
    callers: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Target {
    site: Site,
    /// The function as debug info names it, and how far below its first line the site was.
    symbol: String,
    below: u32,
    /// The whole stack is in runtime libraries, whose source nobody needs.
    is_system: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceCoverage {
    pub modules: Vec<ModuleDigest>,
    /// One for each query.
    pub findings: Vec<SiteCoverage>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SiteCoverage {
    pub reach: Reach,
    /// The processes with several threads that have the code of a site.
    pub processes: Vec<ProcessSites>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessSites {
    pub stream: StreamId,
    /// For each site, the addresses at which its code begins.
    pub site_addresses: Vec<Vec<Addr>>,
    /// The branch counts at which the first two threads first executed each site, in ascending order.
    pub visit_times: Vec<u64>,
}

impl SiteCoverage {
    /// Returns the distinct addresses of all sites in all processes.
    pub fn get_site_addresses(&self) -> Vec<Addr> {
        let addresses = self.processes.iter().flat_map(|process| process.site_addresses.concat());
        Vec::from_iter(std::collections::BTreeSet::from_iter(addresses))
    }
}

impl CoverageQuery {
    pub fn from_finding(finding: &Finding) -> CoverageQuery {
        let targets = finding.accesses.iter().map(|access| {
            let frame = blamed(&access.stack).cloned().unwrap_or_default();
            Target {
                site: access.site.clone().unwrap_or_default(),
                symbol: finding_id::without_arguments(&frame.function.unwrap_or_default()),
                below: frame
                    .line
                    .zip(frame.function_line)
                    .map_or(0, |(line, first)| line.saturating_sub(first)),
                is_system: frame.system,
            }
        });
        let callers = finding
            .accesses
            .iter()
            .flat_map(|access| access.stack.iter().filter(|frame| !frame.system).skip(1));
        CoverageQuery {
            is_race: finding.kind == Kind::DataRace,
            word: get_variable_word(finding),
            targets: targets.collect(),
            callers: callers.filter(|frame| frame.source.is_some()).cloned().collect(),
        }
    }
}

/// Returns `timeout_ms` for a finding on `config->timeout_ms[2]`.
fn get_variable_word(finding: &Finding) -> Option<String> {
    let mut words =
        finding.variable.as_ref()?.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.find(|word| word.starts_with(|letter: char| !letter.is_numeric())).map(str::to_owned)
}

/// The index of a query, and the index of one of its targets or, after those, of its callers.
type Key = (usize, usize);

/// The code of a target or caller in one process, and who has executed it.
#[derive(Clone, Default)]
struct Visits {
    standing: Standing,
    is_source_missing: bool,
    addresses: Vec<Addr>,
    /// The first two threads, each with the branch count of its first visit.
    threads: Vec<(ThreadId, u64)>,
}

#[derive(Default)]
struct ProbeState {
    sites: Vec<(Key, Standing)>,
    hit_count: u32,
}

struct ProcessCoverage<'q> {
    queries: &'q [CoverageQuery],
    visits: Vec<Vec<Visits>>,
    probes: FxHashMap<Addr, ProbeState>,
    suspended_probes: Vec<Addr>,
}

pub fn measure_coverage(
    library: &Library,
    queries: &[CoverageQuery],
    progress: &mut impl ProgressSink,
) -> Result<TraceCoverage, Error> {
    let mut findings = vec![SiteCoverage::default(); queries.len()];
    for stream in
        library.trace().streams().iter().filter(|stream| !stream.is_dropped() && !queries.is_empty())
    {
        let create_visits =
            |query: &CoverageQuery| vec![Visits::default(); query.targets.len() + query.callers.len()];
        let mut process = ProcessCoverage {
            queries,
            visits: queries.iter().map(create_visits).collect(),
            probes: FxHashMap::default(),
            suspended_probes: Vec::new(),
        };
        let result = process.replay(library, stream, progress);
        progress.tolerate_gap(result)?;
        for (index, coverage) in findings.iter_mut().enumerate() {
            process.add_to_coverage(index, stream, coverage);
        }
    }
    Ok(TraceCoverage { modules: modules::compute_module_digests(library), findings })
}

impl ProcessCoverage<'_> {
    fn replay(
        &mut self,
        library: &Library,
        stream: &Stream,
        progress: &mut impl ProgressSink,
    ) -> Result<(), Error> {
        let mut replay = Replay::new(library, stream.id)?;
        loop {
            match replay.step()? {
                Step::Ended => return Ok(()),
                Step::Ran(Stop::Probe) => self.record_hit(&mut replay),
                Step::Switched(_) => {
                    progress.report_progress("looking for the sites", || replay.fraction());
                    for pc in self.suspended_probes.drain(..) {
                        replay.guest.machine.set_probe(pc, Some(Probe::Always));
                    }
                }
                _ => {}
            }
            for notice in std::mem::take(&mut replay.notices) {
                match notice {
                    Notice::MappedCode { at, .. } => self.set_probes(&mut replay, at),
                    Notice::Unmapped(range) => self.probes.retain(|pc, _| !range.contains(pc)),
                    _ => {}
                }
            }
        }
    }

    /// Sets probes in the module at `module_address`.
    fn set_probes(&mut self, replay: &mut Replay<'_>, module_address: Addr) {
        for code in locate::find_site_code(replay, module_address, self.queries) {
            let visits = &mut self.visits[code.key.0][code.key.1];
            if code.standing < visits.standing {
                *visits = Visits { standing: code.standing, ..Visits::default() };
            }
            if code.standing == visits.standing {
                visits.is_source_missing |= !code.has_source;
                visits.addresses.extend(&code.addresses);
            }
            for pc in code.addresses {
                self.probes.entry(pc).or_default().sites.push((code.key, code.standing));
                replay.guest.machine.set_probe(pc, Some(Probe::Always));
            }
        }
    }

    fn record_hit(&mut self, replay: &mut Replay<'_>) {
        let pc = replay.guest.machine.cpu().pc;
        let probe = self.probes.entry(pc).or_default();
        probe.sites.retain(|&((query, site), standing)| {
            let visits = &mut self.visits[query][site];
            let counts = standing == visits.standing && visits.threads.len() < 2;
            if counts && visits.threads.iter().all(|(thread, _)| *thread != replay.current) {
                visits.threads.push((replay.current, replay.now().time));
            }
            counts
        });
        probe.hit_count += 1;
        if probe.sites.is_empty() || probe.hit_count.is_multiple_of(MAX_CONSECUTIVE_HITS) {
            replay.guest.machine.set_probe(pc, None);
            self.suspended_probes.extend((!probe.sites.is_empty()).then_some(pc));
        }
    }

    fn add_to_coverage(&self, query_index: usize, stream: &Stream, coverage: &mut SiteCoverage) {
        let query = &self.queries[query_index];
        let (sites, callers) = self.visits[query_index].split_at(query.targets.len());
        let has_reached_sites = match sites {
            [a, b] if query.is_race => {
                a.threads.iter().any(|(one, _)| b.threads.iter().any(|(other, _)| one != other))
            }
            sites => !sites.is_empty() && sites.iter().all(|visits| !visits.threads.is_empty()),
        };
        let missed_caller =
            callers.iter().position(|visits| !visits.addresses.is_empty() && visits.threads.is_empty());
        let reach = &mut coverage.reach;
        if has_reached_sites && !reach.reached {
            reach.reached = missed_caller.is_none();
            reach.missed_caller = missed_caller.map(|index| query.callers[index].clone());
        }
        reach.sites.resize(sites.len(), SiteReach::default());
        for ((site, visits), target) in reach.sites.iter_mut().zip(sites).zip(&query.targets) {
            site.standing = site.standing.min(visits.standing);
            site.ran |= !visits.threads.is_empty();
            site.source_missing |= visits.is_source_missing && !target.is_system;
        }
        let has_threads = stream.ending.as_ref().is_none_or(|ending| ending.threads > 1);
        if has_threads && sites.iter().any(|visits| !visits.addresses.is_empty()) {
            let mut visit_times: Vec<u64> =
                sites.iter().flat_map(|visits| &visits.threads).map(|(_, time)| *time).collect();
            visit_times.sort_unstable();
            let site_addresses = sites.iter().map(|visits| visits.addresses.clone()).collect();
            coverage.processes.push(ProcessSites { stream: stream.id, site_addresses, visit_times });
        }
    }
}
