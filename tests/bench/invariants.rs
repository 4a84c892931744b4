//! How many of the invariants that `racewit invariants` reports by default are false, and how long it takes.
//!
//! Each is checked by a complete `dpor` search, or by 100,000 random schedules where 20,000 of `dpor`'s do
//! not finish it. Arguments select programs by name, and `--optimised` builds them at `-O2`.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use racewit_tests::invariants::Invariants;
use racewit_tests::status::CONFIRMED;
use racewit_tests::{Build, Fixture, Folder};

/// The schedules of one check, and the number of random checks.
const SCHEDULES: &str = "20000";
const SEEDS: u32 = 5;

/// The seconds of processor time that all commands so far have taken.
fn processor_time() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("the arguments are valid");
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn check(folder: &Folder, strategy: &str, seed: u32) -> Invariants {
    let options = ["--check", "saved.json", "--strategy", strategy, "--seed", &seed.to_string()];
    let limits = ["--max-executions", SCHEDULES, "--budget", "110s"];
    folder.infer(&[&options[..], &limits].concat()).exits_with_one_of(&[0, CONFIRMED]).invariants()
}

fn main() {
    let (flags, names): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let build = Build::Gcc(if flags.iter().any(|flag| flag == "--optimised") { 2 } else { 0 });
    let mut fixtures = Fixture::all_in("invariants/schedules");
    fixtures.retain(|fixture| names.is_empty() || names.iter().any(|name| fixture.name.contains(name)));
    racewit_tests::racewit_binary();

    println!(
        "| Program | Invariants | Schedules | Seconds | Checked by | False |\n|---|---|---|---|---|---|"
    );
    let (mut seconds, mut reported, mut broken) = (0.0, 0, Vec::new());
    for fixture in &fixtures {
        let folder = Folder::with_app(fixture, build);
        folder.record(&[]);
        let before = processor_time();
        let found = folder.infer(&["--save", "saved.json"]).exits(0).invariants();
        let time = processor_time() - before;
        let count: usize = found.points.iter().map(|point| point.invariants.len()).sum();

        let mut checks = vec![check(&folder, "dpor", 0)];
        let is_complete = checks[0].stats.search.as_ref().is_some_and(|search| search.coverage == "complete");
        checks.extend((1..=SEEDS).filter(|_| !is_complete).map(|seed| check(&folder, "random", seed)));
        let method = if is_complete { "complete `dpor`" } else { "random" };
        let schedules: u64 =
            checks[usize::from(!is_complete)..].iter().map(|checked| checked.stats.executions).sum();
        let method = format!("{method}, {schedules}");
        let violations =
            checks.into_iter().filter_map(|checked| checked.check).flat_map(|check| check.violations);
        let mut own: Vec<String> = violations
            .map(|each| format!("{}: {} {}: {}", fixture.name, each.function, each.at, each.invariant))
            .collect();
        own.sort();
        own.dedup();
        println!(
            "| {} | {count} | {} | {time:.2} | {method} | {} |",
            fixture.name,
            found.stats.executions,
            own.len()
        );
        (seconds, reported) = (seconds + time, reported + count);
        broken.append(&mut own);
    }
    println!("\n{} of {reported} false; {:.2} s a program", broken.len(), seconds / fixtures.len() as f64);
    broken.iter().for_each(|line| println!("{line}"));
}
