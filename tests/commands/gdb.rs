//! `replay --gdb`, with the real gdb.

use racewit_tests::report::Verdict;
use racewit_tests::status::CONFIRMED;
use racewit_tests::{Build, Fixture, Folder, Outcome, Running, racewit_binary};

fn ledger() -> Fixture {
    Fixture::load("scenarios/ledger.c")
}

/// The number and text of a marked line, as gdb prints them.
fn line(mark: &str, index: usize) -> String {
    let number = ledger().lines_marked(mark)[index];
    format!("{number}\t{}", ledger().source.lines().nth(number as usize - 1).unwrap())
}

/// A folder that has the trace and the first witness of a fixture, and nothing else of it.
fn mailed(fixture: &Fixture, flags: &[&str], options: &[&str]) -> Folder {
    let (home, elsewhere) = (Folder::default(), Folder::default());
    home.compile(fixture, Build::Gcc(0), &[flags, &["-o", "app"]].concat());
    home.record(&[]);
    let report = home.confirm(options).exits(CONFIRMED).report();
    elsewhere.write("trace.bin", home.read("trace.bin"));
    elsewhere.write("mailed.witness", home.read(report.with_verdict(Verdict::Confirmed)[0].witness()));
    elsewhere
}

/// Runs each command, and finds each of its texts, in order, in what gdb then prints.
#[track_caller]
fn session(folder: &Folder, file: &str, script: &[(&str, &[&str])]) -> Outcome {
    let mut arguments = vec!["replay", file, "--gdb", "--", "-nx", "-batch"];
    script.iter().for_each(|(command, _)| arguments.extend(["-ex", "echo \\n@@\\n", "-ex", command]));
    let outcome = folder.racewit(&arguments).exits(0);
    let answers: Vec<&str> = outcome.stdout.split("\n@@\n").skip(1).collect();
    assert_eq!(answers.len(), script.len(), "{outcome}");
    for ((command, texts), mut answer) in script.iter().zip(answers) {
        for text in *texts {
            answer = answer.split_once(text).unwrap_or_else(|| panic!("{command}: no {text:?}\n{outcome}")).1;
        }
    }
    outcome
}

#[test]
fn a_witness_opens_at_both_accesses_and_runs_both_ways() {
    for (flags, options) in [(&[][..], &[][..]), (&["-static"], &[]), (&[], &["--keep-all"])] {
        let outcome = session(
            &mailed(&ledger(), flags, options),
            "mailed.witness",
            &[
                ("info threads", &["(T0)", "main", "(T1)", "teller"]),
                ("thread 1", &[&line("RACE", 1)]),
                ("print *books", &["{balance = 5, limit = 1000}"]),
                ("thread 2", &[&line("RACE", 0)]),
                ("backtrace", &["#0", "teller", "#1"]),
                ("info locals", &["amount = 70", "fee = 7"]),
                ("watch last_fee", &[]),
                ("reverse-continue", &["Old value = 7", "New value = 0", &line("FEE", 0)]),
                ("backtrace", &["fee_for (amount=70)", "teller"]),
                ("delete", &[]),
                ("reverse-finish", &[&line("CALL", 0)]),
                ("step", &[&line("FEE", 0)]),
                ("finish", &["Value returned is $2 = 7"]),
                ("next", &[&line("RACE", 0)]),
                ("break fee_for", &[]),
                ("reverse-continue", &["Breakpoint 2, fee_for (amount=70)"]),
                ("delete", &[]),
                ("continue", &["No more reverse-execution history"]),
                // Past the end, either access can go first.
                ("thread 2", &[]),
                ("next", &[&line("AFTER", 0)]),
                ("print books->balance", &["= 63"]),
                ("watch -location books->balance", &[]),
                ("continue", &["Old value = 63", "New value = 9"]),
                ("reverse-continue", &["Old value = 9", "New value = 63"]),
                ("reverse-continue", &["Old value = 63", "New value = 5"]),
            ],
        );
        assert!(outcome.stderr.contains("data race on") && !outcome.stderr.contains("warning"), "{outcome}");
    }
}

#[test]
fn a_trace_opens_at_its_entry_and_runs_both_ways() {
    session(
        &mailed(&ledger(), &[], &[]),
        "trace.bin",
        &[
            ("break teller", &[]),
            ("continue", &["Breakpoint 1, teller"]),
            ("watch last_fee", &[]),
            ("continue", &["Old value = 0", "New value = 7"]),
            ("delete", &[]),
            ("continue", &["No more reverse-execution history"]),
            (&format!("break ledger.c:{}", ledger().lines_marked("CLOSE")[0]), &[]),
            ("reverse-continue", &[&line("CLOSE", 0)]),
            ("print last_fee", &["= 7"]),
            ("break main", &[]),
            ("reverse-continue", &["Breakpoint 4, main"]),
            ("next 2", &[&line("OPEN", 0)]),
            ("print ledger", &["{balance = 5, limit = 1000}"]),
            ("reverse-next", &["books = &ledger;"]),
            ("print last_fee", &["= 0"]),
        ],
    );
}

#[test]
fn accesses_far_apart_are_one_reverse_continue_apart() {
    let (fixture, folder) = (Fixture::load("scenarios/far_apart.c"), Folder::default());
    folder.write(&fixture.name, &fixture.source);
    folder.racewit(&["cc", "gcc", "-g", "-pthread", &fixture.name, "-o", "app"]).exits(0);
    folder.record(&[]).exits(0);
    let report = folder.confirm(&[]).exits(CONFIRMED).report();
    let finding = report.only(Verdict::Confirmed);
    assert_eq!(finding.evidence.as_deref(), Some("unordered"));
    session(
        &folder,
        finding.witness(),
        &[
            ("frame", &["+ data; // RACE"]),
            ("print rounds", &["= 200000"]),
            ("reverse-continue", &["data = 1; // RACE"]),
            ("print data", &["= 0"]),
            ("continue", &["+ data; // RACE"]),
            ("print data", &["= 1"]),
        ],
    );
}

#[test]
fn a_crash_opens_where_it_happened() {
    let fixture = Fixture::load("verdicts/worker_always_follows_null.c");
    session(
        &mailed(&fixture, &[], &[]),
        "mailed.witness",
        &[
            ("thread", &["Current thread is 2"]),
            ("reverse-step", &[]),
            ("continue", &["SIGSEGV"]),
            ("backtrace", &["worker_always_follows_null.c"]),
        ],
    );
}

#[test]
fn gdb_runs_no_script_that_a_witness_carries() {
    let mut fixture = ledger();
    fixture.source += r#"
__asm__(".pushsection .debug_gdb_scripts, \"MS\", @progbits, 1\n.byte 4\n"
        ".asciz \"inlined\\nopen('ran', 'w')\\n\"\n.popsection");
"#;
    let folder = mailed(&fixture, &[], &[]);
    folder.write(".gdbinit", "set auto-load safe-path /\n");
    let gdb =
        |command: &mut std::process::Command| Running::start(command.env("HOME", folder.path(""))).finish();
    gdb(folder.command(racewit_binary()).args(["replay", "mailed.witness", "--gdb", "--", "-batch"]))
        .exits(0);
    assert!(!folder.path("ran").exists());

    folder.compile(&fixture, Build::Gcc(0), &["-o", "app"]);
    gdb(folder.command("gdb").args(["-batch", "app"]));
    assert!(folder.path("ran").exists(), "gdb on its own runs the script");
}
