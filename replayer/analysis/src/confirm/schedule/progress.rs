//! Decides when a thread has run far enough that it will not come to its access.
//!
//! A thread that neither blocks nor exits is either spinning or on another path. It may run to the branch count
//! that it had at the end of the recorded window, as far again, and a detour; and it may spin twice as often as it
//! yielded there, and a share of the detour. So a schedule costs about twice its window, whatever the program does.

use racewit_machine::Cpu;

/// The cost of one spin, in branches: an exit, a scheduling decision and often a system call.
const SPIN_COST: u64 = 200;
/// A loop that does not yield uses one spin for this many branches, so it ends well before a detour would.
const BRANCHES_PER_SPIN: u64 = 32;
/// The spins that a thread gets to notice a change once it has used all of its own.
const RETRY_SPIN_COUNT: u64 = 4;
/// A spin loop is recognised if it has at most this many stops.
const HISTORY_LENGTH: usize = 16;

/// What a thread did in the recorded window.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordedProgress {
    pub start_count: u64,
    pub end_count: u64,
    pub yield_count: u64,
}

#[derive(Clone, Debug)]
pub struct ThreadProgress {
    recorded_end_count: u64,
    max_count: u64,
    spin_allowance: u64,
    remaining_spins: u64,
    /// The spins since the thread last made progress, or another thread ran.
    pub consecutive_spins: u32,
    register_hashes: [u32; HISTORY_LENGTH],
    stop_count: usize,
}

/// Hashes the general registers and the program counter. Unlike in [`Cpu::checksum`], the terms are independent.
pub fn hash_registers(cpu: &Cpu) -> u32 {
    let factors = (0..).map(|index: u64| (2 * index + 3).pow(5).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let terms = cpu.general.iter().zip(factors).map(|(value, factor)| value.wrapping_mul(factor));
    (terms.fold(cpu.pc.0 << 32, u64::wrapping_add) >> 32) as u32
}

impl ThreadProgress {
    /// `detour_length` is in branches.
    pub fn new(recorded: RecordedProgress, detour_length: u64) -> Self {
        let end_count = recorded.end_count.max(recorded.start_count);
        let spin_allowance = 2 * recorded.yield_count + detour_length / SPIN_COST;
        ThreadProgress {
            recorded_end_count: end_count,
            max_count: (2 * end_count - recorded.start_count).saturating_add(detour_length),
            spin_allowance,
            remaining_spins: spin_allowance,
            consecutive_spins: 0,
            register_hashes: [0; HISTORY_LENGTH],
            stop_count: 0,
        }
    }

    /// Returns whether a thread whose branch count is `count` may run.
    pub fn has_allowance(&self, count: u64) -> bool {
        self.remaining_spins > 0 && count < self.max_count
    }

    pub fn is_spinning(&self) -> bool {
        self.remaining_spins == 0
    }

    /// Returns whether a thread whose branch count is `count` has not got as far as in the recorded window.
    pub fn is_behind_recording(&self, count: u64) -> bool {
        count < self.recorded_end_count
    }

    /// Accounts for a yield, a clock reading, or a wait that has expired.
    pub fn add_yield(&mut self) {
        self.remaining_spins = self.remaining_spins.saturating_sub(1);
        self.consecutive_spins += 1;
    }

    /// Accounts for a run of `branch_count` branches that ended at `count` with these registers.
    pub fn add_run(&mut self, register_hash: u32, branch_count: u64, count: u64) {
        let is_repeated = self.register_hashes.contains(&register_hash);
        self.register_hashes[self.stop_count % HISTORY_LENGTH] = register_hash;
        self.stop_count += 1;
        if !is_repeated {
            return;
        }
        self.consecutive_spins += 1;
        // A loop whose counter is in memory has repeating registers too, so it only counts as spinning once the
        // thread has run further than it did in the recording.
        if !self.is_behind_recording(count) {
            self.remaining_spins = self.remaining_spins.saturating_sub(1 + branch_count / BRANCHES_PER_SPIN);
            self.max_count = self.max_count.saturating_add(branch_count);
        }
    }

    /// Lets a spinning thread check once more whether its condition has changed.
    pub fn allow_retry(&mut self) {
        self.allow_spins(RETRY_SPIN_COUNT);
    }

    pub fn allow_spins(&mut self, spin_count: u64) {
        self.remaining_spins = self.remaining_spins.max(spin_count);
    }

    pub fn reset_spins(&mut self) {
        self.remaining_spins = self.spin_allowance;
    }

    /// Stops the thread at `max_count` branches, if not before.
    pub fn limit(&mut self, max_count: u64) {
        self.max_count = self.max_count.min(max_count);
    }

    /// Lets a thread at `count` run at least `branch_count` more branches.
    pub fn extend(&mut self, count: u64, branch_count: u64) {
        self.max_count = self.max_count.max(count.saturating_add(branch_count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDED: RecordedProgress =
        RecordedProgress { start_count: 1000, end_count: 5000, yield_count: 3 };

    #[test]
    fn thread_may_run_twice_its_recorded_distance_and_a_detour() {
        let progress = ThreadProgress::new(RECORDED, 400);
        assert!(progress.has_allowance(9399) && !progress.has_allowance(9400));
        assert!(!progress.is_spinning());
    }

    #[test]
    fn thread_may_yield_twice_as_often_as_recorded() {
        let mut progress = ThreadProgress::new(RECORDED, 2 * SPIN_COST);
        (0..7).for_each(|_| progress.add_yield());
        assert!(progress.has_allowance(1000));
        progress.add_yield();
        assert!(progress.is_spinning() && !progress.has_allowance(1000));
        progress.allow_retry();
        assert!(progress.has_allowance(1000));
    }

    #[test]
    fn repeating_registers_are_no_spin_within_the_recorded_distance() {
        let mut progress = ThreadProgress::new(RECORDED, 0);
        (1000..5000).for_each(|count| progress.add_run(7, 1, count));
        assert!(!progress.is_spinning());
        (5000..5006).for_each(|count| progress.add_run(7, 1, count));
        assert!(progress.is_spinning());
    }
}
