//! `invariants`.

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED, UNDECIDED};
use racewit_tests::{Build, Fixture, Folder};

const ATOMIC: &str = "balance == orig(balance) - 100";

fn account() -> Fixture {
    Fixture::load("invariants/schedules/account.c")
}

/// A run in which one withdrawal follows the other.
fn recorded_account(build: Build) -> Folder {
    let folder = Folder::with_app(&account(), build);
    folder.record(&["late"]).exits(0);
    folder
}

#[test]
fn other_schedules_drop_what_the_recorded_run_suggests() {
    for build in [Build::Gcc(0), Build::Gcc(2), Build::Clang(2)] {
        let folder = recorded_account(build);
        let alone = folder.infer(&["--recorded-only"]).exits(0).invariants();
        assert!(alone.at("withdraw", "exit").has(ATOMIC) && alone.stats.executions == 1, "{alone:#?}");

        let explored = folder.infer(&[]).exits(0).invariants();
        let exit = explored.at("withdraw", "exit");
        assert!(!exit.has(ATOMIC) && exit.has("balance < orig(balance)"), "{exit:#?}");
        assert_eq!(exit.failing_only, ["balance == 300"]);
        assert_eq!(explored.at("setBalance", "entry").passing_only, ["bal == balance - 100"]);
    }
}

#[test]
fn text_shows_one_function_and_what_sets_failing_runs_apart() {
    let text =
        recorded_account(Build::Gcc(0)).racewit(&["invariants", "trace.bin", "--function", "with*"]).exits(0);
    assert!(text.stdout.contains("only in failing runs:\n          balance == 300"), "{text}");
    assert!(
        text.stdout.contains("withdraw, exit (account.c:") && !text.stdout.contains("setBalance"),
        "{text}"
    );
}

#[test]
fn blocks_have_the_locals_that_have_been_assigned() {
    let found = recorded_account(Build::Gcc(0)).infer(&["--block-lines", "1"]).exits(0).invariants();
    let at = |function, text: &str| {
        let line = account().source.lines().position(|line| line.trim() == text).unwrap() + 1;
        found.at(function, &format!("lines {line}-{line}"))
    };
    let subtraction = at("withdraw", "int newBal = bal - 100;");
    assert!(subtraction.has("bal == newBal + 100"), "{subtraction:#?}");
    // `bal` is declared by then, and holds whatever was on the stack.
    let lock = at("getBalance", "pthread_mutex_lock(&lock);");
    assert!(
        lock.invariants.iter().all(|invariant| !invariant.split(' ').any(|word| word == "bal")),
        "{lock:#?}"
    );
}

#[test]
fn a_value_that_was_optimised_out_is_missing() {
    let source = "volatile int sink;
        static __attribute__((noinline)) int work(int used, int unused) { sink = used; return 7; }
        int main(void) { for (int i = 0; i < 9; i++) work(sink + 1, sink); }";
    for build in [Build::Gcc(2), Build::Clang(2)] {
        let folder = Folder::with_app(&Fixture { name: "dead.c".into(), source: source.into() }, build);
        folder.record(&[]).exits(0);
        let found = folder.infer(&[]).exits(0).invariants();
        let exit = found.at("work", "exit");
        assert_eq!(exit.missing, ["return", "unused"], "{exit:#?}");
        assert!(exit.has("sink == orig(used)"), "{exit:#?}");
    }
}

#[test]
fn saved_invariants_are_checked_against_another_build() {
    let folder = recorded_account(Build::Gcc(0));
    folder.infer(&["--recorded-only", "--save", "alone.json"]).exits(0);
    folder.infer(&["--save", "explored.json"]).exits(0);
    let moved = Fixture { source: format!("\n\n{}", account().source), ..account() };
    folder.compile(&moved, Build::Clang(0), &["-o", "app"]);
    folder.record(&["late"]).exits(0);

    let kept = folder.infer(&["--check", "explored.json", "--strategy", "dpor"]).exits(0).invariants();
    assert!(kept.check.unwrap().held > 10);
    let broken = folder.infer(&["--check", "alone.json"]).exits(CONFIRMED).invariants().check.unwrap();
    let violation =
        broken.violations.iter().find(|each| each.function == "withdraw" && each.invariant == ATOMIC);
    assert_eq!(violation.unwrap().values, ["balance = 200", "orig(balance) = 400"]);
}

#[test]
fn overloads_keep_their_own_invariants_in_a_check() {
    let source = "int pick(int x) { return 1; }\nint pick(long x) { return 2; }
        int main() { for (int i = 0; i < 9; i++) pick(i), pick(1L); }";
    let folder =
        Folder::with_app(&Fixture { name: "twins.cpp".into(), source: source.into() }, Build::Gcc(0));
    folder.record(&[]).exits(0);
    assert!(
        folder.infer(&["--save", "saved.json"]).exits(0).invariants().at("pick", "exit").has("return == 1")
    );
    assert_eq!(folder.infer(&["--check", "saved.json"]).exits(0).invariants().check.unwrap().held, 4);
}

#[test]
fn blocks_of_optimised_code_are_sampled() {
    let fixture = Fixture::load("invariants/values/values.c");
    let folder = Folder::with_app(&fixture, Build::Gcc(2));
    folder.record(&[]).exits(0);
    let found =
        folder.infer(&["--block-lines", "2", "--function", "changes_parameter"]).exits(0).invariants();
    let block = found.points.iter().find(|point| point.at.starts_with("lines"));
    assert!(block.is_some_and(|block| block.has("x == orig(x) + 10")), "{found:#?}");
}

#[test]
fn invariants_can_be_written_by_hand() {
    let folder = recorded_account(Build::Gcc(0));
    for (invariant, status) in
        [("balance >= 200", 0), ("balance > 200", CONFIRMED), ("balanse > 0", UNDECIDED)]
    {
        let point = format!(
            r#"{{"function": "withdraw", "at": "exit", "invariants": ["balance != 0", "{invariant}"]}}"#
        );
        folder.write("own.json", format!("\u{feff}{{\"points\":\r\n[{point}]}}\r\n"));
        folder.infer(&["--check", "own.json"]).exits(status);
    }
}

#[test]
fn a_finding_is_compared_in_both_orders() {
    let folder = Folder::with_app(&Fixture::load("scenarios/published_limit.c"), Build::Gcc(0));
    folder.record(&[]).exits(0);
    let id = folder.confirm(&[]).report().only(Verdict::Confirmed).id.clone();
    let found = folder.infer(&["--finding", &id]).exits(0).invariants();
    let exit = found.at("main", "exit");
    let mut orders = [&exit.first_order_only[..], &exit.second_order_only[..]].concat();
    orders.sort();
    assert_eq!(orders, ["kept == 10", "kept == 15"], "{exit:#?}");
    folder
        .infer(&["--finding", "00000000", "--budget", "5s"])
        .exits(BAD_INPUT)
        .complains_of(&["00000000", "confirm"]);
}

#[test]
fn a_failing_run_can_be_kept_as_a_witness() {
    let folder = recorded_account(Build::Gcc(0));
    let text = folder.racewit(&["invariants", "trace.bin", "-o", "kept"]).exits(0);
    let witness = text.stdout.lines().find_map(|line| line.trim().strip_prefix("witness: ")).unwrap();
    folder.racewit(&["replay", witness]).exits(0);
}

#[test]
fn each_record_of_an_export_has_the_variables_that_are_declared() {
    let folder = Folder::with_app(&Fixture::load("invariants/values/values.c"), Build::Gcc(0));
    folder.record(&[]).exits(0);
    folder.infer(&["--daikon", "out"]).exits(0);
    let [decls, dtrace] =
        ["out.decls", "out.dtrace"].map(|name| String::from_utf8(folder.read(name)).unwrap());
    for record in dtrace.split_terminator("\n\n").skip(1) {
        let lines: Vec<&str> = record.lines().collect();
        let declaration =
            decls.split("\n\n").find(|each| each.starts_with(&format!("ppt {}\n", lines[0]))).unwrap();
        let declared: Vec<&str> =
            declaration.lines().filter_map(|line| line.strip_prefix("variable ")).collect();
        assert_eq!(lines[3..].iter().copied().step_by(3).collect::<Vec<_>>(), declared);
    }
    assert_eq!(dtrace.matches("..scale():::EXIT0\n").count(), 12);
    assert!(dtrace.contains("\nx\n-30\n1\nreturn\n-89\n1\n") && dtrace.contains("\n[0 1 4]\n"), "{dtrace}");
}

#[test]
fn bad_input_is_refused_and_nothing_is_lost() {
    let folder = recorded_account(Build::Gcc(0));
    folder.write("old.json", "{");
    let refused =
        |options: &[&str], words: &[&str]| _ = folder.infer(options).exits(BAD_INPUT).complains_of(words);
    refused(&["--check", "old.json"], &["old.json", "--save"]);
    refused(&["--function", "deposit", "--save", "old.json"], &["deposit", "inlined"]);
    refused(&["--save", "trace.bin"], &["trace"]);
    refused(&["--save", "nowhere/new.json"], &["nowhere/new.json"]);
    assert_eq!(folder.read("old.json"), b"{");

    folder.compile(&account(), Build::Gcc(0), &["-o", "app", "-g0"]);
    folder.record(&["late"]).exits(0);
    refused(&[], &["-g"]);
}
