//! Delays threads at chosen instructions, so that other threads run while one is at a site of a race
//! (delay injection, as in DataCollider: Erickson et al., OSDI 2010).
//!
//! A trace can switch threads only at a counted branch, so a delay starts at the first one after the
//! instruction. A window that closes before that branch is not widened.

use std::time::{Duration, Instant};

use racewit_format::{Addr, ThreadId};
use racewit_machine::{Machine, Probe};

/// A delay is a power of two of milliseconds up to this exponent. 64 ms outlasts the sleeps with which
/// tests usually space their threads.
const MAX_DELAY_EXPONENT: u32 = 6;
/// The sum of one process's delays, which is far below the usual timeouts of a test.
const MAX_TOTAL_DELAY: Duration = Duration::from_millis(128);
/// Each probe hit costs about 100 ns, so this bounds their cost to about 0.1 s.
const MAX_HIT_COUNT: u64 = 1 << 20;

pub struct DelayInjector {
    addresses: Vec<Addr>,
    random: fastrand::Rng,
    hit_count: u64,
    remaining_delay: Duration,
    /// The delayed thread, and the end of its delay.
    delay: Option<(ThreadId, Instant)>,
}

impl DelayInjector {
    pub fn new(addresses: &[Addr], random: fastrand::Rng, machine: &mut Machine) -> DelayInjector {
        addresses.iter().for_each(|address| machine.set_probe(*address, Some(Probe::Always)));
        let addresses = addresses.to_vec();
        DelayInjector { addresses, random, hit_count: 0, remaining_delay: MAX_TOTAL_DELAY, delay: None }
    }

    /// Decides whether `thread`, which has stopped at one of the addresses, is delayed. The probability of
    /// hit `n` is `1 / (n + 1)`, which spreads the delays over every order of magnitude of `n`.
    pub fn try_start_delay(&mut self, thread: ThreadId, machine: &mut Machine) -> bool {
        self.hit_count += 1;
        if self.remaining_delay.is_zero() || self.hit_count > MAX_HIT_COUNT {
            self.addresses.drain(..).for_each(|address| machine.set_probe(address, None));
            return false;
        }
        if self.delay.is_some() || self.random.u64(..=self.hit_count) != 0 {
            return false;
        }
        let duration = Duration::from_millis(1 << self.random.u32(..=MAX_DELAY_EXPONENT));
        self.remaining_delay = self.remaining_delay.saturating_sub(duration);
        self.delay = Some((thread, Instant::now() + duration));
        true
    }

    /// Returns the delayed thread and the rest of its delay.
    pub fn get_delay(&mut self) -> Option<(ThreadId, Duration)> {
        let (thread, end_time) = self.delay?;
        let remaining = end_time.checked_duration_since(Instant::now());
        self.delay = remaining.and(self.delay);
        Some((thread, remaining?))
    }
}
