//! A witness is small, and holds nothing that its finding does not need.

use std::os::unix::fs::PermissionsExt;

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED};
use racewit_tests::{Build, Fixture, Folder, Running, racewit_binary};
use serde_json::Value;

use crate::recorded_example;

const ENVIRONMENT: &str = "ENVQZKXJWVPLMRTGHBDYFCNSAUOEIXZQ";
const FILE: &str = "FILEWJQZXKVBPMHGTRDYNCLSOAUIEQWZ";
const ARGUMENT: &str = "argkzwqvjxlhpmbtrgcydnfuasieoxqj";
/// The program makes this from its argument.
const HEAP: &str = "ARGKZWQVJXLHPMBTRGCYDNFUASIEOXQJ";
const MAPPED: &str = "MAPXQJZKWVBHPMGRTYDCNLSAOUEIZQXW";
const UNREAD: &str = "UNRZWQXJKVPBMGHRTDYCLNSOUAIEWXQZ";

/// Every payload, as `docs/trace-format.md` frames them.
fn decompressed(file: &[u8]) -> Vec<u8> {
    let (mut rest, mut plain) = (&file[12..], Vec::new());
    while let Some((header, after)) = rest.split_at_checked(36) {
        let payload;
        (payload, rest) = after.split_at(u32::from_le_bytes(header[20..24].try_into().unwrap()) as usize);
        std::io::copy(&mut zstd::Decoder::new(payload).unwrap().single_frame(), &mut plain).unwrap();
    }
    plain
}

/// The secrets of which the file has six bytes in a row.
fn leaked(file: &[u8]) -> Vec<&'static str> {
    let plain = decompressed(file);
    let leaks =
        |secret: &&str| secret.as_bytes().windows(6).any(|part| memchr::memmem::find(&plain, part).is_some());
    [ENVIRONMENT, FILE, ARGUMENT, HEAP, MAPPED, UNREAD].into_iter().filter(leaks).collect()
}

fn recorded_secrets(build: Build) -> Folder {
    let folder = Folder::with_app(&Fixture::load("scenarios/secrets.c"), build);
    folder.write("early", format!("{FILE}\n").repeat(50));
    folder.write("table", format!("1{MAPPED}"));
    folder.write("requests", format!("2{UNREAD}"));
    let mut record = folder.command(racewit_binary());
    record.args(["record", "./app", ARGUMENT]).env("SECRET_TOKEN", ENVIRONMENT);
    assert!(Running::start(&mut record).finish().exits(0).stdout.contains(HEAP));
    folder
}

#[test]
fn no_secret_reaches_a_witness_or_a_report() {
    for build in [Build::Gcc(0), Build::Gcc(2), Build::Clang(2)] {
        let folder = recorded_secrets(build);
        let report = folder.confirm(&[]).exits(CONFIRMED).report();
        let witness = report.only(Verdict::Confirmed).witness();
        assert_eq!(leaked(&folder.read(witness)), [""; 0], "{build:?}");
        let shown = folder.racewit(&["show", witness]).exits(0);
        assert!(shown.stdout.contains("1 × read (1 B)"), "the witness has the thread's past\n{shown}");
        for format in ["text", "markdown", "html"] {
            let page = folder.racewit(&["confirm", "trace.bin", "--format", format]).exits(CONFIRMED).stdout;
            assert!(
                [ENVIRONMENT, FILE, ARGUMENT, HEAP, MAPPED, UNREAD]
                    .iter()
                    .all(|secret| !page.contains(secret))
            );
        }
    }
}

#[test]
fn keep_all_keeps_everything_and_show_says_so() {
    let folder = recorded_secrets(Build::Gcc(0));
    let report = folder.confirm(&["--keep-all"]).exits(CONFIRMED).report();
    let witness = report.only(Verdict::Confirmed).witness();
    assert_eq!(leaked(&folder.read(witness)), [ENVIRONMENT, FILE, ARGUMENT, MAPPED, UNREAD]);
    let shown = folder.racewit(&["show", "--strings", witness]).exits(0);
    for part in ["keep it private", "SECRET_TOKEN", ARGUMENT, FILE] {
        assert!(shown.stdout.contains(part), "expected {part:?}\n{shown}");
    }
}

#[test]
fn show_has_the_report_and_lists_the_contents() {
    let folder = recorded_example();
    let confirmed: Value = serde_json::from_str(&folder.confirm(&[]).exits(CONFIRMED).stdout).unwrap();
    let witness = confirmed["findings"][0]["witness"].as_str().unwrap();
    let shown = folder.racewit(&["show", witness]).exits(0);
    for part in ["data race on `config.timeout_ms`", "T1 was started by T0", "environment  none", "libc.so.6"]
    {
        assert!(shown.stdout.contains(part), "expected {part:?}\n{shown}");
    }
    let shown: Value =
        serde_json::from_str(&folder.racewit(&["show", witness, "--format", "json"]).stdout).unwrap();
    assert_eq!(shown["findings"][0], confirmed["findings"][0]);
    assert_eq!(shown["contents"]["whole_run"], false);
    folder.racewit(&["show", "trace.bin"]).exits(BAD_INPUT).complains_of(&["not a witness"]);

    let metadata = |name: &str| folder.path(name).metadata().unwrap();
    assert!(metadata(witness).len() < 500_000);
    assert_eq!([witness, "trace.bin"].map(|name| metadata(name).permissions().mode() & 0o777), [0o600; 2]);
    assert_eq!(std::fs::read_dir(folder.path("witnesses")).unwrap().count(), 1, "a draft is left");
}
