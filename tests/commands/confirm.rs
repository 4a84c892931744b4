//! What `confirm` says of the work that it has done, and of the work that it has not.

use racewit_tests::report::Verdict;
use racewit_tests::status::{CONFIRMED, UNDECIDED};
use racewit_tests::{Build, Fixture, Folder};

const PRELUDE: &str = "#include <fcntl.h>\n#include <pthread.h>\n#include <semaphore.h>\n#include <unistd.h>
pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
volatile long log_count, total;
sem_t ready;
void log_event(void) { pthread_mutex_lock(&log_lock); log_count++; pthread_mutex_unlock(&log_lock); }\n";

/// Records a program whose second thread runs `writer`, and whose main thread runs `reader`.
fn record_program(declarations: &str, writer: &str, reader: &str) -> Folder {
    let source = format!(
        "{PRELUDE}{declarations}\nvoid *run_writer(void *unused) {{\n{writer}\nreturn unused;\n}}\n\
         int main(void) {{\npthread_t thread;\nsem_init(&ready, 0, 0);\npthread_create(&thread, 0, run_writer, 0);\n\
         {reader}\nreturn pthread_join(thread, 0);\n}}\n"
    );
    let directory = Folder::with_app(&Fixture { name: "app.c".into(), source }, Build::Gcc(1));
    directory.record(&[]).exits(0);
    directory
}

/// Binds symbols eagerly, because lazy binding can add an edge through the dynamic linker.
fn record_hand_over() -> Folder {
    let declarations = "// flags: -Wl,-z,now\nlong value;";
    record_program(declarations, "value = 1;\nsem_post(&ready);", "sem_wait(&ready);\ntotal = value;")
}

#[test]
fn ordered_finding_names_its_edge() {
    let directory = record_hand_over();
    let report = directory.confirm(&[]).exits(0).report();
    let reason = report.only(Verdict::Ordered).reason.as_deref().unwrap();
    for part in ["T0 blocks on a semaphore in main", "`ready`", "released in run_writer"] {
        assert!(reason.contains(part), "{reason}");
    }
    assert!(report.stats.complete);
    let outcome = directory.racewit(&["confirm", "trace.bin"]).exits(0);
    assert!(outcome.stdout.contains("1 candidate ordered: 1 by a semaphore"), "{outcome}");
}

#[test]
fn candidate_without_a_schedule_is_undecided() {
    let report = record_hand_over().confirm(&["--budget", "1ns"]).exits(UNDECIDED).report();
    assert!(report.only(Verdict::Undecided).reason.as_deref().unwrap().contains("--budget"));
    assert!(!report.stats.complete);
}

#[test]
fn candidate_behind_an_unrecorded_call_is_undecided() {
    let reader =
        "while (!is_ready) usleep(1000);\nif (!is_set) total = open(\"missing\", O_RDONLY);\ntotal = value;";
    let writer = "is_ready = 1;\nvalue = 1;\nis_set = 1;";
    let directory = record_program("long value;\n_Atomic int is_ready, is_set;", writer, reader);
    // The race is confirmed only if a thread switch between the two stores has put the call into the recording.
    let report = directory.confirm(&[]).exits_with_one_of(&[UNDECIDED, CONFIRMED]).report();
    assert!(report.with_verdict(Verdict::Ordered).is_empty(), "{report:#?}");
}

#[test]
fn every_race_behind_a_long_computation_is_confirmed() {
    const RACE_COUNT: usize = 24;
    let repeat = |format: fn(usize) -> String| (0..RACE_COUNT).map(format).collect::<String>();
    let directory = record_program(
        &repeat(|index| format!("long value_{index};\n")),
        &repeat(|index| format!("value_{index} = 1; log_event();\n")),
        &format!(
            "usleep(50000);\n{}",
            repeat(|index| format!(
                "for (volatile int index = 0; index < 100000; index++) {{}}\nlog_event();\ntotal += value_{index};\n"
            ))
        ),
    );
    let report = directory.confirm(&["--no-effects"]).exits(CONFIRMED).report();
    assert_eq!(report.with_verdict(Verdict::Confirmed).len(), RACE_COUNT);
}
