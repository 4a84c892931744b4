//! Checks guest memory against a naive twin under random steps. The seed is fixed; `PROPTEST_CASES`
//! lengthens the search.

mod pair;
mod steps;
mod twin;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use racewit_format::Addr;
use racewit_machine::{Machine, Memory, Protection, Region, Sharing, span};

use pair::Pair;
use steps::{PAGES, Step};

fn main() -> ExitCode {
    // With one thread, the trial runs on the main one, as a machine must.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(
        &arguments,
        vec![
            Trial::test("memory_agrees_with_its_twin", agrees),
            Trial::test("a_large_wiped_range_comes_back_every_time", large_range_comes_back),
        ],
    )
    .exit_code()
}

fn agrees() -> Result<(), Failed> {
    let config = Config { failure_persistence: None, max_shrink_iters: 10_000, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    Ok(runner.run(&steps::steps(), |steps| {
        let mut pair = Pair::new();
        steps.iter().try_for_each(|step| pair.take(step))?;
        // Inaccessible pages have contents too.
        pair.take(&Step::Protect(0..PAGES, Protection::DATA))?;
        pair.compare_changes()
    })?)
}

/// The twin's window is too small for pages to be moved aside whole.
fn large_range_comes_back() -> Result<(), Failed> {
    let memory = &mut Machine::new()?.memory;
    let range = span(Addr(1 << 32), 1 << 23);
    let places = [range.start, range.start + (1 << 22), range.end - 8];
    memory.map(range.clone(), Region::new(Protection::DATA, Sharing::Private, None));
    places.iter().for_each(|place| memory.put(*place, &place.0).unwrap());
    memory.checkpoint();
    for wipe in [Memory::discard, Memory::unmap, Memory::discard] {
        memory.put(places[1], &1_u64).unwrap();
        wipe(memory, range.clone());
        assert_eq!(memory.get::<u64>(places[0]).unwrap_or(0), 0);
        memory.put(places[2], &2_u64).ok();
        memory.rollback();
        assert_eq!(places.map(|place| memory.get(place)), places.map(|place| Ok(place.0)));
    }
    Ok(())
}
