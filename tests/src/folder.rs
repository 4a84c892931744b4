//! The empty folder in which a test builds, records and confirms.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::{Build, Fixture, Outcome, Running, racewit_binary};

/// Names the recorder's seed for every test. By default each directory has a random one.
const SEED_VARIABLE: &str = "RACEWIT_TEST_SEED";

pub struct Folder {
    directory: TempDir,
    /// The seed of the first call of [`Folder::record`]. Each later call adds 1.
    seed: u32,
    recording_count: AtomicU32,
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() && *self.recording_count.get_mut() > 0 {
            eprintln!("set {SEED_VARIABLE}={} to repeat the recorder's scheduling choices", self.seed);
        }
    }
}

impl Default for Folder {
    fn default() -> Folder {
        let seed =
            std::env::var(SEED_VARIABLE).map(|seed| seed.parse().expect("the seed is a 32-bit number"));
        Folder {
            directory: TempDir::with_prefix("racewit-test-").unwrap(),
            seed: seed.unwrap_or_else(|_| fastrand::u32(..)),
            recording_count: AtomicU32::new(0),
        }
    }
}

impl Folder {
    /// A folder that holds the fixture's source, and its build as `app`.
    #[track_caller]
    pub fn with_app(fixture: &Fixture, build: Build) -> Folder {
        let folder = Folder::default();
        folder.compile(fixture, build, &["-o", "app"]);
        folder
    }

    #[track_caller]
    pub fn compile(&self, fixture: &Fixture, build: Build, flags: &[&str]) {
        self.write(&fixture.name, &fixture.source);
        let mut words = fixture.compile_command(build);
        if fixture.directive("needs") == Some("marked-atomics") {
            words.splice(..0, [racewit_binary().to_string_lossy().into_owned(), "cc".into()]);
        }
        Running::start(self.command(&words[0]).args(&words[1..]).args(flags)).finish().exits(0);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Another process does the writing. A file that this one had open could not be executed for
    /// as long as a child that another test is starting holds the inherited descriptor.
    pub fn write_executable(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.write("draft", contents);
        self.run("install", &["draft", name]).exits(0);
        self.remove("draft");
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// A command that runs here, with no input and none of the variables that change a report.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).stdin(Stdio::null());
        command.env_remove("TSAN_OPTIONS").env_remove("CLICOLOR_FORCE");
        // Nor may a test reach a daemon, a webhook or a NATS server of the user's.
        for name in ["DIR", "NATS", "TOKEN", "URL", "WEBHOOK"] {
            command.env_remove(format!("RACEWIT_{name}"));
        }
        command
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> Outcome {
        Running::start(self.command(program).args(arguments)).finish()
    }

    pub fn start_racewit(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(racewit_binary()).args(arguments))
    }

    #[track_caller]
    pub fn racewit(&self, arguments: &[&str]) -> Outcome {
        self.start_racewit(arguments).finish()
    }

    /// Records `app` into `trace.bin`.
    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> Outcome {
        let seed = self.seed.wrapping_add(self.recording_count.fetch_add(1, Ordering::Relaxed)).to_string();
        self.racewit(&[&["record", "--seed", &seed, "-o", "trace.bin", "--", "./app"], arguments].concat())
    }

    /// Confirms `trace.bin`, with a report in JSON.
    #[track_caller]
    pub fn confirm(&self, options: &[&str]) -> Outcome {
        self.racewit(&[&["confirm", "trace.bin", "--format", "json"], options].concat())
    }
}
