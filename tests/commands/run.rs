//! `run` ends with 66, else the program's failure, else `confirm`'s status.

use nix::sys::signal::Signal;
use racewit_tests::report::{Report, Verdict};
use racewit_tests::status::{CONFIRMED, NOT_FOUND, UNDECIDED, killed_by};
use racewit_tests::{Build, Fixture, Folder, racewit_binary};

use crate::{counter, with_counter};

#[test]
fn statuses() {
    let folder = with_counter();
    for (mode, ending, status) in
        [("locked", "0", 0), ("locked", "5", 5), ("racy", "0", CONFIRMED), ("racy", "5", CONFIRMED)]
    {
        folder.racewit(&["run", "./app", mode, ending]).exits(status);
    }
}

#[test]
fn the_programs_failure_outranks_an_undecided_finding() {
    let folder = Folder::default();
    folder.compile(&counter(), Build::Gcc(0), &["-g0", "-o", "app"]);
    folder.racewit(&["run", "./app", "racy", "0"]).exits(UNDECIDED);
    folder.racewit(&["run", "./app", "racy", "5"]).exits(5);
}

#[test]
fn a_crash_is_a_finding() {
    let outcome = with_counter().racewit(&["run", "./app"]).exits(CONFIRMED);
    assert!(outcome.stderr.contains("SIGABRT"), "{outcome}");
}

#[test]
fn standard_output_is_left_to_the_program() {
    let outcome = with_counter().racewit(&["run", "--", "./app", "racy", "5"]).exits(CONFIRMED);
    assert_eq!(outcome.stdout, "ready\n");
    assert!(
        outcome.stderr.contains("data race on `counter`") && outcome.stderr.contains("status 5"),
        "{outcome}"
    );
}

#[test]
fn report_goes_to_the_named_file() {
    let folder = with_counter();
    let outcome = folder
        .racewit(&["run", "--report", "out.json", "--format", "json", "./app", "racy", "0"])
        .exits(CONFIRMED);
    assert!(outcome.stdout == "ready\n" && !outcome.stderr.contains("\"findings\""), "{outcome}");
    let report: Report = serde_json::from_slice(&folder.read("out.json")).unwrap();
    folder.racewit(&["replay", report.only(Verdict::Confirmed).witness()]).exits(0);
}

#[test]
fn earlier_report_stays_until_there_is_a_new_one() {
    let (folder, earlier) = (with_counter(), "earlier\n".repeat(1000));
    folder.write("out.json", &earlier);
    folder.racewit(&["run", "--report", "out.json", "./absent"]).exits(NOT_FOUND);
    assert!(folder.read("out.json") == earlier.as_bytes());
    folder.racewit(&["run", "--report", "out.json", "--format", "json", "./app", "locked", "0"]).exits(0);
    serde_json::from_slice::<Report>(&folder.read("out.json")).unwrap();
}

#[test]
fn every_process_of_a_script_is_checked() {
    let folder = with_counter();
    folder.write_executable("soak.sh", "#!/bin/sh\n./app locked 0\n./app racy 0\n./app racy 0\ntrue\n");
    let outcome = folder.racewit(&["run", "./soak.sh"]).exits(CONFIRMED);
    assert!(outcome.stderr.contains("1 data race confirmed"), "{outcome}");
}

#[test]
fn no_trace_is_left_behind_when_the_report_has_no_reader() {
    let folder = with_counter();
    std::fs::create_dir(folder.path("scratch")).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command(racewit_binary());
    command.args(["run", "./app", "racy", "0"]).env("TMPDIR", folder.path("scratch"));
    assert_eq!(command.stderr(writer).output().unwrap().status.code(), Some(killed_by(Signal::SIGPIPE)));
    assert_eq!(std::fs::read_dir(folder.path("scratch")).unwrap().count(), 0);
}

#[test]
fn no_privilege_is_needed() {
    let folder = Folder::with_app(&Fixture::load("example.c"), Build::Gcc(2));
    folder.compile(&Fixture::load("scenarios/confined.c"), Build::Gcc(2), &["-o", "confined"]);
    let confined = |arguments: &[&str]| folder.run("./confined", arguments);
    confined(&["/usr/bin/setarch", "-R", "true"]).exits(killed_by(Signal::SIGSYS));

    let racewit = racewit_binary().to_str().unwrap();
    confined(&[racewit, "run", "--format", "json", "--report", "report.json", "./app"]).exits(CONFIRMED);
    let report: Report = serde_json::from_slice(&folder.read("report.json")).unwrap();
    confined(&[racewit, "replay", report.only(Verdict::Confirmed).witness()]).exits(0);
}

/// So many suspects are divided between two workers.
#[test]
fn each_of_many_races_is_confirmed_and_each_of_many_handovers_is_not() {
    const EACH: usize = 20;
    let lines =
        |line: &dyn Fn(usize) -> String| String::from_iter((0..EACH).map(|number| line(number) + "\n"));
    let source = format!(
        "#include <pthread.h>\n#include <semaphore.h>\nsem_t ready;\n{}\
         void *first(void *unused) {{\n{}return unused;\n}}\n\
         int main(void) {{\npthread_t thread;\nsem_init(&ready, 0, 0);\npthread_create(&thread, 0, first, 0);\n{}\
         return pthread_join(thread, 0);\n}}\n",
        lines(&|n| format!("long handed_{n}, racy_{n};")),
        lines(&|n| format!("handed_{n} = 1;\nsem_post(&ready);\nracy_{n} = 1;")),
        lines(&|n| format!("sem_wait(&ready);\nhanded_{n} = 2;\nracy_{n} = 2;")),
    );
    let folder = Folder::default();
    folder.write("app.c", source);
    folder.run("gcc", &["-g", "-pthread", "app.c", "-o", "app"]).exits(0);
    folder.record(&[]).exits(0);
    let report = folder.confirm(&["--no-effects"]).exits(CONFIRMED).report();
    for (verdict, prefix) in [(Verdict::Confirmed, "racy_"), (Verdict::Ordered, "handed_")] {
        let findings = report.with_verdict(verdict);
        assert_eq!(findings.len(), EACH, "{report:#?}");
        assert!(
            findings
                .iter()
                .all(|finding| finding.variable.as_ref().is_some_and(|name| name.starts_with(prefix)))
        );
    }
}
