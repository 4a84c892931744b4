//! Which threads wait for ever, and which of them for each other.

use std::hash::Hash;

use racewit_format::ThreadId;
use racewit_guest::Guest;
use rustc_hash::FxHashSet;

pub fn waits_for_ever(guest: &Guest, thread: ThreadId) -> bool {
    guest.process.is_in_untimed_futex_wait(thread)
}

/// Each waiter comes with those that it waits for. What is left once both ends of every chain are gone
/// lies on a cycle, or between two.
pub fn cycles<T: Copy + Eq + Hash>(mut waits: Vec<(T, Vec<T>)>) -> Vec<T> {
    loop {
        let waiting: FxHashSet<T> = waits.iter().map(|(waiter, _)| *waiter).collect();
        let awaited: FxHashSet<T> = waits.iter().flat_map(|(_, holders)| holders).copied().collect();
        waits.retain(|(waiter, holders)| {
            awaited.contains(waiter) && holders.iter().any(|holder| waiting.contains(holder))
        });
        if waits.len() == waiting.len() {
            return waits.into_iter().map(|(waiter, _)| waiter).collect();
        }
    }
}

#[test]
fn chains_into_and_out_of_a_cycle_are_no_part_of_it() {
    let waits = vec![(0, vec![1]), (1, vec![2]), (2, vec![3]), (3, vec![2, 4]), (4, vec![5])];
    assert_eq!(cycles(waits), [2, 3]);
    assert_eq!(cycles(vec![(0, vec![0]), (1, vec![0])]), [0]);
    assert_eq!(cycles(vec![(0, vec![1]), (1, vec![2])]), [0; 0]);
}
