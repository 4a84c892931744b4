//! `dpor` on seeded C programs, against every interleaving of their statements.
//!
//! `RACEWIT_SEEDS=200` tries that many.

use std::collections::BTreeSet;

use racewit_tests::{Build, Fixture, Folder};

use crate::{crash_lines, explore, search};

/// The first two cells are atomic variables, and the others mutexes.
#[derive(Clone, Copy)]
enum Statement {
    Load(usize),
    Store(usize),
    /// Stores only if the thread's sum is odd.
    StoreIfOdd(usize),
    Add(usize),
    Lock(usize),
    Unlock(usize),
}

#[derive(Clone)]
struct State {
    cells: [u64; 4],
    /// Each thread's position and sum.
    threads: Vec<(usize, u64)>,
    /// For each cell: its writes in order, each with the reads that follow it. That is the class.
    accesses: [Vec<BTreeSet<(usize, usize)>>; 4],
}

fn generate(seed: u64) -> Vec<Vec<Statement>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let threads = rng.usize(2..=3);
    let thread = |_| {
        let kinds =
            [Statement::Load, Statement::Load, Statement::Store, Statement::StoreIfOdd, Statement::Add];
        let mut code: Vec<Statement> =
            (0..6 / threads).map(|_| kinds[rng.usize(..5)](rng.usize(..2))).collect();
        if rng.bool() {
            let mutex = rng.usize(2..4);
            code.insert(rng.usize(..code.len()), Statement::Lock(mutex));
            code.push(Statement::Unlock(mutex));
        }
        code
    };
    (0..threads).map(thread).collect()
}

fn brute_force(program: &[Vec<Statement>], state: State, ends: &mut Vec<State>) {
    let mut finished = true;
    for (thread, code) in program.iter().enumerate() {
        let (position, sum) = state.threads[thread];
        let Some(&statement) = code.get(position) else { continue };
        finished = false;
        let (cell, read, written) = match statement {
            Statement::Lock(cell) if state.cells[cell] == 1 => continue,
            Statement::Lock(cell) => (Some(cell), 0, Some(1)),
            Statement::Unlock(cell) => (Some(cell), 0, Some(0)),
            Statement::Load(cell) => (Some(cell), state.cells[cell], None),
            Statement::StoreIfOdd(_) if sum % 2 == 0 => (None, 0, None),
            Statement::Store(cell) | Statement::StoreIfOdd(cell) => (Some(cell), 0, Some(thread as u64 + 1)),
            Statement::Add(cell) => (Some(cell), state.cells[cell], Some(state.cells[cell] + 1)),
        };
        let mut next = state.clone();
        next.threads[thread] = (position + 1, 3 * sum + read);
        if let (Some(cell), Some(value)) = (cell, written) {
            next.cells[cell] = value;
            next.accesses[cell].push(BTreeSet::new());
        }
        cell.map(|cell| next.accesses[cell].last_mut().unwrap().insert((thread, position)));
        brute_force(program, next, ends);
    }
    ends.extend(finished.then_some(state));
}

/// The program aborts at a line of its own for each of `wanted`, and at another for any outcome not in `all`.
fn source(program: &[Vec<Statement>], all: &BTreeSet<u64>, wanted: &[u64]) -> Fixture {
    let mut text = "#include <pthread.h>\n#include <stdlib.h>\nstatic _Atomic long cell[2];\nstatic pthread_mutex_t mutex[4];\n".to_owned();
    let mut main =
        format!("int main(void) {{\npthread_t threads[{}];\nlong outcome = 0;\nvoid *sum;\n", program.len());
    for (thread, code) in program.iter().enumerate() {
        text += &format!("static void *thread{thread}(void *arg) {{\nlong sum = 0, read;\n");
        for statement in code {
            let statement = match statement {
                Statement::Load(cell) => format!("read = cell[{cell}]"),
                Statement::Store(cell) => format!("cell[{cell}] = {thread} + 1"),
                Statement::StoreIfOdd(cell) => format!("if (sum % 2) cell[{cell}] = {thread} + 1"),
                Statement::Add(cell) => format!("read = cell[{cell}]++"),
                Statement::Lock(cell) => format!("pthread_mutex_lock(&mutex[{cell}])"),
                Statement::Unlock(cell) => format!("pthread_mutex_unlock(&mutex[{cell}])"),
            };
            text += &format!("read = 0; {statement}; sum = 3 * sum + read;\n");
        }
        text += "return (void *)sum;\n}\n";
        main += &format!("pthread_create(&threads[{thread}], 0, thread{thread}, 0);\n");
    }
    main += &format!(
        "for (int i = 0; i < {}; i++) pthread_join(threads[i], &sum), outcome = 4096 * outcome + (long)sum;\nswitch (outcome) {{\n",
        program.len()
    );
    for outcome in all {
        main += &format!(
            "case {outcome}: {}\n",
            if wanted.contains(outcome) { "abort(); // WANTED" } else { "return 0;" }
        );
    }
    Fixture { name: "generated.c".into(), source: text + &main + "default: abort();\n}\n}\n" }
}

#[test]
fn dpor_runs_each_class_once_and_reaches_the_same_outcomes() {
    for seed in 0..std::env::var("RACEWIT_SEEDS").map_or(8, |count| count.parse().unwrap()) {
        let (program, mut ends) = (generate(seed), Vec::new());
        let accesses = std::array::from_fn(|_| vec![BTreeSet::new()]);
        brute_force(
            &program,
            State { cells: [0; 4], threads: vec![(0, 0); program.len()], accesses },
            &mut ends,
        );
        let classes: BTreeSet<_> = ends.iter().map(|end| &end.accesses).collect();
        let outcome = |end: &State| end.threads.iter().fold(0, |outcome, (_, sum)| 4096 * outcome + sum);
        let outcomes: BTreeSet<u64> = ends.iter().map(outcome).collect();
        // Each finding costs a witness, so only a few outcomes are asked for by name.
        let wanted: Vec<u64> = outcomes.iter().copied().step_by(outcomes.len().div_ceil(3)).collect();

        let fixture = source(&program, &outcomes, &wanted);
        let folder = Folder::with_app(&fixture, if seed % 2 == 0 { Build::Gcc(0) } else { Build::Clang(0) });
        folder.record(&[]);
        let found = explore(&folder, &["--strategy", "dpor"]);
        assert_eq!(crash_lines(&found, &fixture), fixture.lines_marked("WANTED"), "seed {seed}");
        let search = search(&found);
        assert_eq!(
            (&search["coverage"], &search["distinct"]),
            (&"complete".into(), &classes.len().into()),
            "seed {seed}"
        );
    }
}
