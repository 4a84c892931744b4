//! A damaged trace is used as far as it is sound, and never reads as "no races".

use fastrand::Rng;
use nix::sys::signal::Signal;
use racewit_tests::Folder;
use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED, UNDECIDED, killed_by};

use crate::{recorded_counter, with_counter};

const SEEDS: u64 = 24;

/// Mapped files fill the middle of a trace, so two places in three are near its header or its events.
fn place(seed: u64, length: usize) -> usize {
    let mut rng = Rng::with_seed(seed);
    let near = rng.usize(..length.min(1 << (2 + seed % 10)));
    match seed % 3 {
        0 => near,
        1 => length - 1 - near,
        _ => rng.usize(..length),
    }
}

fn truncate(bytes: &[u8], seed: u64) -> Vec<u8> {
    bytes[..place(seed, bytes.len())].to_vec()
}

fn corrupt(bytes: &[u8], seed: u64) -> Vec<u8> {
    let mut damaged = bytes.to_vec();
    damaged[place(seed, bytes.len())] ^= Rng::with_seed(seed).u8(1..);
    damaged
}

fn never_reads_as_clean(damage: fn(&[u8], u64) -> Vec<u8>) {
    let folder = recorded_counter("locked");
    folder.confirm(&[]).exits(0);
    let sound = folder.read("trace.bin");
    for seed in 0..SEEDS {
        let name = format!("seed-{seed}.bin");
        folder.write(&name, damage(&sound, seed));
        let outcome = folder.racewit(&["confirm", &name]).exits_with_one_of(&[BAD_INPUT, UNDECIDED]);
        assert!(!outcome.stdout.contains("no races"), "{outcome}");
        for command in ["replay", "detect", "dump"] {
            folder.racewit(&[command, &name]).exits_with_one_of(&[0, BAD_INPUT, UNDECIDED]);
        }
        folder.remove(&name);
    }
}

#[test]
fn truncated_trace() {
    never_reads_as_clean(truncate);
}

#[test]
fn corrupted_trace() {
    never_reads_as_clean(corrupt);
}

#[test]
fn damaged_witness() {
    let folder = recorded_counter("racy");
    let sound = folder.read(folder.confirm(&[]).report().only(Verdict::Confirmed).witness());
    for seed in 0..SEEDS {
        let name = format!("seed-{seed}.witness");
        folder.write(&name, if seed % 2 == 0 { truncate(&sound, seed) } else { corrupt(&sound, seed) });
        // Damage past the race need not stop the witness from reproducing it.
        folder.racewit(&["replay", &name]).exits_with_one_of(&[0, BAD_INPUT, UNDECIDED]);
        folder.remove(&name);
    }
}

fn killed_recording(mode: &str, then: &str) -> Folder {
    let folder = with_counter();
    let mut recorder = folder.start_racewit(&["record", "./app", mode, then]);
    recorder.await_output("ready");
    recorder.signal_group(Signal::SIGKILL);
    recorder.finish().exits(killed_by(Signal::SIGKILL));
    folder
}

#[test]
fn killed_recorder_never_reads_as_clean() {
    killed_recording("locked", "wait").confirm(&[]).exits_with_one_of(&[BAD_INPUT, UNDECIDED]);
}

#[test]
fn killed_recorder_keeps_all_but_its_last_second() {
    let report = killed_recording("racy", "linger").confirm(&[]).exits(CONFIRMED).report();
    assert!(!report.gaps.is_empty(), "{report:#?}");
}
