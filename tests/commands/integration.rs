//! racewit under test runners and in a shell, as docs/integration.md says to use it.

use std::fs;
use std::process::Command;

use racewit_tests::report::{Report, Verdict};
use racewit_tests::status::{BAD_INPUT, CONFIRMED};
use racewit_tests::{Build, Fixture, Folder, Outcome, Running, racewit_binary};

use crate::{counter, recorded_counter, recorded_example, with_counter};

const GUIDE: &str = include_str!("../../docs/integration.md");

/// The code block of the guide that holds `part`.
fn block_with(part: &str) -> &'static str {
    let block = GUIDE.split("```").skip(1).step_by(2).find(|block| block.contains(part));
    block.unwrap().split_once('\n').unwrap().1
}

/// A script that finds racewit on its path.
fn script(folder: &Folder, text: &str) -> Command {
    let mut command = folder.command("bash");
    let path = format!("{}:{}", racewit_binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    command.args(["-c", text]).env("PATH", path).env("CARGO_TARGET_DIR", folder.path("target"));
    command
}

#[track_caller]
fn shell(folder: &Folder, text: &str) -> Outcome {
    Running::start(&mut script(folder, text)).finish()
}

fn files_in(folder: &Folder, name: &str) -> usize {
    fs::read_dir(folder.path(name)).unwrap().count()
}

#[test]
fn cargo_job_fails_on_a_new_race_only() {
    let folder = Folder::default();
    folder.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[[test]]\nname = 'counts'\npath = 'counts.rs'\n",
    );
    folder.write("counts.rs", Fixture::load("scenarios/counts.rs").source);
    folder.write("known-races", "");
    let plain = shell(&folder, block_with("RUNNER=\"racewit run\"")).exits(CONFIRMED);
    assert!(plain.stdout.contains("2 passed") && plain.stderr.contains("data race on `"), "{plain}");

    let job = block_with("racewit.sarif ||");
    shell(&folder, job).exits(1);
    assert!(String::from_utf8(folder.read("racewit.sarif")).unwrap().contains("\"level\": \"error\""));
    folder.write("known-races", folder.read("racewit.sarif"));
    fs::remove_dir_all(folder.path("reports")).unwrap();
    shell(&folder, job).exits(0);
}

#[test]
fn ctest_runs_many_at_once() {
    let folder = Folder::default();
    folder.write("counter.c", counter().source);
    let test = |(index, mode)| {
        block_with("add_test")
            .replace("NAME app", &format!("NAME {mode}{index}"))
            .replace(">)", &format!("> {mode} 0)"))
    };
    let tests: String = ["racy", "locked"].repeat(3).into_iter().enumerate().map(test).collect();
    let project = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nenable_testing()\nadd_executable(app counter.c)";
    folder.write("CMakeLists.txt", format!("{project}\n{tests}"));
    let outcome =
        shell(&folder, "cmake -DCMAKE_BUILD_TYPE=Debug . && make && ctest -j6 --output-on-failure").exits(8);
    assert!(outcome.stdout.contains("3 tests failed out of 6"), "{outcome}");
    assert_eq!(outcome.stdout.matches("data race on `counter`").count(), 3, "{outcome}");

    assert_eq!((files_in(&folder, "reports"), files_in(&folder, "witnesses")), (6, 1));
    let merged = folder.racewit(&["report", "reports", "--format", "json"]).exits(CONFIRMED).report();
    folder.racewit(&["replay", merged.only(Verdict::Confirmed).witness()]).exits(0);
}

#[test]
fn recordings_share_a_folder() {
    let folder = with_counter();
    let runs = ["racy", "locked", "racy"]
        .map(|mode| folder.start_racewit(&["record", "-o", "traces/", "./app", mode, "0"]));
    runs.into_iter().for_each(|run| _ = run.finish().exits(0));
    let traces = fs::read_dir(folder.path("traces")).unwrap().map(|entry| entry.unwrap().path());
    let mut statuses: Vec<i32> =
        traces.map(|trace| folder.racewit(&["confirm", trace.to_str().unwrap()]).status).collect();
    statuses.sort();
    assert_eq!(statuses, [0, CONFIRMED, CONFIRMED]);
}

#[test]
fn report_refuses_what_is_none() {
    let folder = Folder::default();
    fs::create_dir(folder.path("reports")).unwrap();
    folder.write("empty.json", "\n");
    folder.write("page.html", "<html>");
    for (name, advice) in [
        ("reports", "--report"),
        ("empty.json", "--report"),
        ("page.html", "--format json"),
        ("absent", "No such"),
    ] {
        folder.racewit(&["report", name]).exits(BAD_INPUT).complains_of(&[name, advice]);
    }
}

#[test]
fn odd_paths_work_and_the_printed_command_replays() {
    let folder = Folder::default();
    let fixture = Fixture { name: "é x'.c".into(), ..Fixture::load("example.c") };
    folder.compile(&fixture, Build::Gcc(2), &["-o", "my app é"]);
    let arguments =
        ["run", "--output=-o $ü'", "--trace", "t é/", "--format", "json", "--report", "r é", "./my app é"];
    folder.racewit(&arguments).exits(CONFIRMED);
    let report: Report = serde_json::from_slice(&folder.read("r é")).unwrap();
    assert!(fixture.is_marked_race(report.only(Verdict::Confirmed)), "{report:#?}");
    shell(&folder, "eval \"$(racewit report 'r é' | grep 'racewit replay')\"").exits(0);
}

#[test]
fn closed_pipe_ends_a_command_quietly() {
    let folder = recorded_counter("racy");
    for command in ["confirm trace.bin", "dump trace.bin", "replay trace.bin", "completions bash", "manual"] {
        let text = format!("exec 3> >(true); wait $!; racewit {command} >&3");
        assert_eq!(shell(&folder, &text).exits(141).stderr, "", "{command}");
    }
    shell(&folder, "exec 3> >(true); wait $!; racewit confirm absent 2>&3").exits(BAD_INPUT);
    shell(&folder, "racewit confirm trace.bin > /dev/full").exits(BAD_INPUT).complains_of(&["No space"]);
}

#[test]
fn terminal_has_colour_unless_no_color_is_set() {
    let folder = recorded_example();
    for (variable, coloured) in [("NO_COLOR=", true), ("NO_COLOR=1", false)] {
        let text =
            format!("TERM=xterm {variable} script -qec 'racewit confirm trace.bin 2>/dev/null' /dev/null");
        assert_eq!(shell(&folder, &text).exits(CONFIRMED).stdout.contains('\x1b'), coloured, "{variable}");
    }
}

#[test]
fn completions_and_man_pages_are_usable() {
    let folder = Folder::default();
    let complete = "source <(racewit completions bash); COMP_WORDS=(racewit confirm --format s) COMP_CWORD=3
        _racewit racewit s --format; echo ${COMPREPLY[@]}";
    assert_eq!(shell(&folder, complete).exits(0).stdout, "sarif\n");
    folder.racewit(&["manual", "man1"]).exits(0);
    let page = shell(&folder, "MANWIDTH=200 man -l man1/racewit-verify.1").exits(0);
    assert!(page.stdout.contains("--budget") && page.stdout.contains("racewit verify witnesses/"), "{page}");
    assert!(!folder.path("man1/racewit-sealed.1").exists());
}
