//! Each script in `fixtures/software/` drives real programs. It must give its native result under
//! `record`, and replay exactly. `RACEWIT_RECORDINGS` says how many times, and the default is once.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use racewit_tests::{Fixture, Folder, Outcome, Running, racewit_binary};

/// Debian's programs, and none that was installed over them.
const PATH: &str = "/usr/bin:/usr/sbin";

fn main() -> ExitCode {
    let recordings = std::env::var("RACEWIT_RECORDINGS")
        .map_or(1, |count| count.parse().expect("RACEWIT_RECORDINGS is a number"));
    let scripts = Fixture::all_in("software").into_iter();
    let trials = scripts.map(|script| {
        Trial::test(script.name.clone(), move || {
            check(&script, recordings);
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

fn check(script: &Fixture, recordings: u32) {
    let built = script.directive("crate").map(test_binary);
    let run = |folder: &Folder, mut command: Command| -> Outcome {
        folder.write("script.sh", &script.source);
        command.arg("script.sh").arg(free_port().to_string()).args(&built);
        Running::start(command.env_clear().env("PATH", PATH)).finish().exits(0)
    };
    let folder = Folder::default();
    let native = run(&folder, folder.command("sh"));
    for _ in 0..recordings {
        let folder = Folder::default();
        let mut record = folder.command(racewit_binary());
        record.args(["record", "-o", "trace.bin", "--", "sh"]);
        let recorded = run(&folder, record);
        assert_eq!((&recorded.stdout, &recorded.stderr), (&native.stdout, &native.stderr));
        let replayed = folder.racewit(&["replay", "trace.bin"]).exits(0);
        assert_eq!(replayed.stdout, native.stdout, "the output of `replay` differs");
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).unwrap().port()
}

/// Builds the tests of a crate in `fixtures/software/`.
fn test_binary(name: &str) -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/software").join(name);
    let build = escargot::CargoBuild::new()
        .manifest_path(manifest.join("Cargo.toml"))
        .target_dir(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name))
        .args(["--locked", "--tests"]);
    let messages = build.exec().unwrap().map(Result::unwrap).collect::<Vec<_>>();
    let executable = messages.iter().find_map(|message| {
        let message: serde_json::Value = message.decode_custom().ok()?;
        message["executable"].as_str().map(PathBuf::from)
    });
    executable.expect("the crate has tests")
}
