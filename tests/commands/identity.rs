//! Ids, and the baselines that rely on them.

use std::collections::BTreeMap;
use std::fs;

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED, UNDECIDED};
use racewit_tests::{Build, Fixture, Folder};

use crate::{recorded_counter, recorded_example};

/// Six races whose statements are alike: in two files of one name, in two functions of each, and on one line.
fn ids_by_variable(compiler: &str, level: &str, edit: impl Fn(&str) -> String) -> BTreeMap<String, String> {
    const UNIT: &str = "int UNIT(first), UNIT(second), UNIT(third);
#define count UNIT(first)
static void one(void) {
    count++;
}
#undef count
#define count UNIT(second)
static void two(void) {
    count++; UNIT(third)++;
}
void UNIT(run)(void) { one(); two(); }
";
    const MAIN: &str = "#include <pthread.h>
void a_run(void), b_run(void);
static void *both(void *arg) { a_run(); b_run(); return arg; }
int main(void) { pthread_t thread; pthread_create(&thread, 0, both, 0); both(0); pthread_join(thread, 0); }
";
    let folder = Folder::default();
    folder.write("main.c", MAIN);
    for unit in ["a", "b"] {
        fs::create_dir(folder.path(unit)).unwrap();
        folder.write(&format!("{unit}/util.c"), format!("#define UNIT(name) {unit}_##name\n{}", edit(UNIT)));
    }
    folder.run(compiler, &["-g", level, "-pthread", "main.c", "a/util.c", "b/util.c", "-o", "app"]).exits(0);
    folder.record(&[]).exits(0);
    let report = folder.confirm(&[]).exits(CONFIRMED).report();
    report
        .with_verdict(Verdict::Confirmed)
        .into_iter()
        .map(|it| (it.variable.clone().unwrap(), it.id.clone()))
        .collect()
}

#[test]
fn like_races_have_different_ids_that_survive_edits() {
    let original = ids_by_variable("gcc", "-O0", str::to_owned);
    assert_eq!(original.len(), 6, "{original:?}");
    let restyled =
        |source: &str| source.replace("count++;", "count ++ ; /* counted */").replace('\n', "\r\n\r\n");
    assert_eq!(ids_by_variable("gcc", "-O2", restyled), original);
    let twin_above =
        |source: &str| format!("static int count;\nvoid UNIT(idle)(void) {{\n    count++;\n}}\n{source}");
    assert_eq!(ids_by_variable("clang-19", "-O2", twin_above), original);
}

/// Baselines hold ids, so these must stay as release 0.1.0 computed them. `stored.rs` pins those of the other kinds.
#[test]
fn ids_are_those_of_the_first_release() {
    let ids = ids_by_variable("gcc", "-O0", str::to_owned);
    let expected =
        ["2f8d47cb50fc", "6946192b50fa", "e4130b1e9a53", "8046a60ecd27", "f198ad2c54a0", "53c8fb43480b"];
    assert_eq!(Vec::from_iter(ids.values()), expected);

    const SOURCE: &str = "#include <pthread.h>
int total;
template <class T> struct Counter {
    static void *increment(void *argument) { total++; return argument; }
};
int main() {
    pthread_t thread;
    pthread_create(&thread, 0, Counter<long>::increment, 0);
    total = 5;
    pthread_join(thread, 0);
}
";
    // A site is a statement, or a line if the source is missing, or a function if the debug info is.
    let ids = [("-g", true), ("-g", false), ("-g0", false)].map(|(debug_flag, has_source)| {
        let directory = Folder::default();
        directory.write("app.cpp", SOURCE);
        directory.run("g++", &[debug_flag, "-pthread", "app.cpp", "-o", "app"]).exits(0);
        if !has_source {
            directory.remove("app.cpp");
        }
        directory.record(&[]).exits(0);
        let report = directory.confirm(&[]).exits(if has_source { CONFIRMED } else { UNDECIDED }).report();
        report.only(if has_source { Verdict::Confirmed } else { Verdict::Undecided }).id.clone()
    });
    assert_eq!(ids, ["5064c31b2cef", "87fb23d2b965", "4854864abb9e"]);
}

#[test]
fn source_counts_by_its_contents_and_not_its_date() {
    let fixture = Fixture::load("example.c");
    for build in [Build::Gcc(2), Build::Clang(2)] {
        let directory = Folder::with_app(&fixture, build);
        directory.run("touch", &["-d", "tomorrow", &fixture.name]).exits(0);
        directory.record(&[]).exits(0);
        directory.confirm(&[]).exits(CONFIRMED);

        directory.write(&fixture.name, format!("// Copyright\n{}", fixture.source));
        directory.run("touch", &["-d", "2001-01-01", &fixture.name]).exits(0);
        directory.record(&[]).exits(0);
        let outcome = directory.confirm(&[]).exits(UNDECIDED);
        assert!(!outcome.stdout.contains("\"source\":"), "{outcome}");
        assert!(outcome.report().only(Verdict::Undecided).reason.as_ref().unwrap().contains("has changed"));
    }
}

#[test]
fn baseline_excuses_known_findings_only() {
    let (old, new) = (recorded_example(), recorded_counter("racy"));
    let id = old.confirm(&[]).report().only(Verdict::Confirmed).id.clone();
    let saved = |format| old.racewit(&["confirm", "trace.bin", "--format", format]).exits(CONFIRMED).stdout;
    let list = format!("# known\n\n  {id}  the timeout # since May\n");
    for baseline in [saved("json"), saved("sarif"), list] {
        for text in [baseline.clone(), format!("\u{feff}{}\r\n", baseline.replace('\n', "\r\n"))] {
            old.write("known", &text);
            let known = old.racewit(&["confirm", "trace.bin", "--baseline", "known"]).exits(0);
            assert!(known.stdout.contains("no new findings"), "{known}");
        }
        new.write("known", baseline);
        new.confirm(&["--baseline", "known"]).exits(CONFIRMED);
    }
    assert!(old.confirm(&["--baseline", "known"]).exits(0).report().only(Verdict::Confirmed).suppressed);
}

#[test]
fn finding_that_was_only_a_candidate_is_new() {
    let folder = recorded_example();
    folder.write("known", folder.racewit(&["detect", "trace.bin", "--format", "json"]).exits(0).stdout);
    folder.confirm(&["--baseline", "known"]).exits(CONFIRMED);
}

#[test]
fn bad_baseline_is_refused() {
    let folder = recorded_example();
    folder.confirm(&["--baseline", "absent"]).exits(BAD_INPUT).complains_of(&["absent", "--format json"]);
    for (text, cause) in [("{\"findings\": [", "EOF"), ("{}", "findings"), ("\nrace:main\n", "known:2")] {
        folder.write("known", text);
        folder.confirm(&["--baseline", "known"]).exits(BAD_INPUT).complains_of(&[cause]);
    }
}
