//! What cannot be recorded or read gets one line that names the cause.

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED, NOT_EXECUTABLE, NOT_FOUND};
use racewit_tests::{Folder, racewit_binary};

use crate::{recorded_counter, with_counter};

const ELF_MACHINE_OFFSET: usize = 18;
const MACHINE_AARCH64: u8 = 183;

#[track_caller]
fn refuses(folder: &Folder, program: &str, status: i32, cause: &str) {
    for command in ["record", "run"] {
        folder
            .racewit(&[command, program])
            .exits(status)
            .complains_of(&[program.trim_start_matches("./"), cause]);
        assert!(!folder.path("trace.bin").exists());
    }
}

#[test]
fn missing_program() {
    refuses(&Folder::default(), "./absent", NOT_FOUND, "check the path");
    refuses(&Folder::default(), "absent-from-the-path", NOT_FOUND, "on PATH");
}

#[test]
fn program_without_execute_permission() {
    let folder = with_counter();
    folder.write("plain", folder.read("app"));
    refuses(&folder, "./plain", NOT_EXECUTABLE, "permission");
}

#[test]
fn program_that_is_not_elf() {
    let folder = Folder::default();
    folder.write_executable("windows", b"MZ\x90\0".repeat(64));
    refuses(&folder, "./windows", NOT_EXECUTABLE, "ELF");
}

#[test]
fn program_that_is_cut_short() {
    let folder = with_counter();
    folder.write_executable("stump", &folder.read("app")[..100]);
    refuses(&folder, "./stump", NOT_EXECUTABLE, "ELF");
}

#[test]
fn program_for_32_bits() {
    let folder = Folder::default();
    folder.write("old.s", ".globl _start\n_start: mov $1, %eax; int $0x80\n");
    folder.run("gcc", &["-m32", "-nostdlib", "-static", "old.s", "-o", "old"]).exits(0);
    refuses(&folder, "./old", NOT_EXECUTABLE, "32-bit");
}

#[test]
fn program_for_another_architecture() {
    let folder = with_counter();
    let mut image = folder.read("app");
    image[ELF_MACHINE_OFFSET] = MACHINE_AARCH64;
    folder.write_executable("foreign", image);
    refuses(&folder, "./foreign", NOT_EXECUTABLE, "x86-64");
}

#[test]
fn file_that_is_no_trace() {
    let folder = with_counter();
    folder.write("empty", "");
    for command in ["detect", "confirm", "replay", "dump"] {
        for file in ["app", "counter.c", "empty"] {
            folder.racewit(&[command, file]).exits(BAD_INPUT).complains_of(&[file, "trace"]);
        }
        folder.racewit(&[command, "absent"]).exits(BAD_INPUT).complains_of(&["absent"]);
    }
}

#[test]
fn bad_usage() {
    let folder = recorded_counter("locked");
    for arguments in [&[][..], &["record"], &["frobnicate"], &["confirm", "trace.bin", "--budget", "soon"]] {
        assert_ne!(folder.racewit(arguments).exits(BAD_INPUT).stderr, "");
    }
}

#[test]
fn failed_record_keeps_the_earlier_trace() {
    let folder = recorded_counter("locked");
    let earlier = folder.read("trace.bin");
    folder.write_executable("garbage", [0; 64]);
    folder.racewit(&["record", "./absent"]).exits(NOT_FOUND);
    folder.racewit(&["record", "./garbage"]).exits(NOT_EXECUTABLE);
    assert!(folder.read("trace.bin") == earlier);
}

#[test]
fn trace_from_a_pipe() {
    let script = ["-c", "cat trace.bin 2>&- | \"$0\" confirm /dev/stdin", racewit_binary().to_str().unwrap()];
    recorded_counter("locked").run("sh", &script).exits(BAD_INPUT).complains_of(&["save it to a file"]);
}

#[test]
fn witness_that_is_cut_short() {
    let folder = recorded_counter("racy");
    let whole = folder.read(folder.confirm(&[]).exits(CONFIRMED).report().only(Verdict::Confirmed).witness());
    folder.write("half", &whole[..whole.len() / 2]);
    for command in ["replay", "show"] {
        folder.racewit(&[command, "half"]).exits(BAD_INPUT).complains_of(&["witness", "fetch it again"]);
    }
}

#[test]
fn folder_without_a_daemon() {
    let submitted = recorded_counter("locked").racewit(&["submit", "trace.bin", "--dir", "races"]);
    submitted.exits(BAD_INPUT).complains_of(&["start `racewit daemon --dir", "races`"]);
}

/// The lines of a help page's section.
fn section<'p>(page: &'p str, heading: &str) -> impl Iterator<Item = &'p str> {
    let lines = page.lines().skip_while(move |line| *line != format!("{heading}:")).skip(1);
    lines.take_while(|line| !line.is_empty()).map(str::trim)
}

#[test]
fn help_explains_every_argument_and_its_examples_are_good_usage() {
    let folder = Folder::default();
    let mut pending = vec![String::new()];
    while let Some(command) = pending.pop() {
        let arguments: Vec<&str> = command.split_whitespace().chain(["-h"]).collect();
        let page = folder.racewit(&arguments).exits(0).stdout;
        for line in section(&page, "Arguments").chain(section(&page, "Options")) {
            let words = line.split_once("  ").map(|(_, words)| words.trim_start());
            assert!(words.is_some_and(|words| !words.starts_with('[')), "{command}: {line}");
        }
        assert!(section(&page, "Examples").count() > 0, "{page}");
        for example in section(&page, "Examples") {
            // Asking for help last has the rest parsed, and starts no daemon.
            let words = example.split(' ').skip(1).take_while(|word| !["|", ">"].contains(word));
            let tried = folder.racewit(&words.chain(["--help"]).collect::<Vec<_>>());
            assert!(!tried.stderr.contains("try '--help'"), "{tried}");
        }
        let inner = section(&page, "Commands").filter_map(|line| line.split(' ').next());
        pending.extend(inner.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
    }
}
