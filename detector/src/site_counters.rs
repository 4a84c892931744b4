//! Counts the accesses of each site, to tell which sites are *hot*.
//!
//! Every access of every site is checked. A hot site's accesses may be checked against the
//! [`crate::ShadowCache`], and may subsume those of other hot sites. Other sites are kept apart wherever threads
//! share memory, so that each pair of statements is reported.

use crate::SiteId;

#[derive(Clone, Copy, Debug)]
pub struct HotSiteThresholds {
    /// No site is hot before the run has had this many accesses.
    pub run_access_count: u32,
    pub site_access_count: u32,
}

impl HotSiteThresholds {
    /// Two million accesses take about 20 ms without the cache. 512 take about as long as translating a
    /// site's code again.
    pub const DEFAULT: HotSiteThresholds =
        HotSiteThresholds { run_access_count: 1 << 21, site_access_count: 512 };
}

/// A site whose accesses are misaligned more often than this, in percent, is not cached. Accesses of 4 bytes at
/// random addresses reach 75, and vectors over an array of 4-byte elements 50.
const MAX_MISALIGNED_PERCENTAGE: u32 = 60;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SiteState {
    #[default]
    Cold,
    Hot,
    /// Hot, but its accesses would seldom hit in the cache.
    HotMisaligned,
}

pub struct SiteCounters {
    /// The thresholds, with the run's accesses so far subtracted.
    remaining: HotSiteThresholds,
    /// By site: all accesses while it was cold, and the misaligned ones.
    counts: Vec<(u32, u32)>,
    states: Vec<SiteState>,
}

impl SiteCounters {
    pub fn new(thresholds: HotSiteThresholds) -> SiteCounters {
        SiteCounters { remaining: thresholds, counts: Vec::new(), states: Vec::new() }
    }

    #[inline(always)]
    pub fn get_state(&self, site: SiteId) -> SiteState {
        self.states.get(site.0 as usize).copied().unwrap_or_default()
    }

    #[inline(always)]
    pub fn is_hot(&self, site: SiteId) -> bool {
        self.get_state(site) != SiteState::Cold
    }

    /// Counts an access of a cold site.
    pub fn count_access(&mut self, site: SiteId, is_misaligned: bool) {
        let index = site.0 as usize;
        if index >= self.counts.len() {
            self.counts.resize(2 * index + 1, (0, 0));
            self.states.resize(2 * index + 1, SiteState::Cold);
        }
        let (count, misaligned_count) = &mut self.counts[index];
        *count += 1;
        *misaligned_count += u32::from(is_misaligned);
        self.remaining.run_access_count = self.remaining.run_access_count.saturating_sub(1);
        if self.remaining.run_access_count == 0 && *count >= self.remaining.site_access_count {
            let is_misaligned = *misaligned_count * 100 / *count > MAX_MISALIGNED_PERCENTAGE;
            self.states[index] = if is_misaligned { SiteState::HotMisaligned } else { SiteState::Hot };
        }
    }
}
