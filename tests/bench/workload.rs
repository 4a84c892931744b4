//! The programs in `fixtures/bench/`: how each is built and started.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use crate::memcached;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/bench");
pub const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench");

pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    /// Run only on request, so that tuning cannot fit itself to it.
    pub held_out: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// C or C++ that takes the scale as its argument.
    Compute,
    /// The same, with text on standard input.
    Filter,
    /// Stable Rust has no ThreadSanitizer.
    Rust,
    /// memcached, which has real races.
    Server,
    /// The installed clang.
    Compiler,
    Empty,
}

const fn workload(name: &'static str, kind: Kind) -> Workload {
    Workload { name, kind, held_out: false }
}

pub const TRUE: Workload = workload("true", Kind::Empty);
pub const MEMCACHED: Workload = workload("memcached", Kind::Server);
pub const WORKLOADS: [&Workload; 12] = [
    &workload("zstd", Kind::Filter),
    &workload("sqlite", Kind::Compute),
    &workload("stencil", Kind::Compute),
    &workload("kv", Kind::Compute),
    &workload("threads", Kind::Compute),
    &workload("rays", Kind::Compute),
    &workload("sort", Kind::Compute),
    &workload("rust", Kind::Rust),
    &MEMCACHED,
    &workload("clang", Kind::Compiler),
    &Workload { held_out: true, ..workload("held-out-1", Kind::Compute) },
    &Workload { held_out: true, ..workload("held-out-2", Kind::Compute) },
];

#[derive(Clone, Copy)]
pub enum Build {
    Native,
    Tsan,
}

impl Workload {
    pub fn has_tsan_build(&self) -> bool {
        matches!(self.kind, Kind::Compute | Kind::Filter | Kind::Server)
    }

    pub fn is_race_free(&self) -> bool {
        self.kind != Kind::Server
    }

    pub fn is_cpu_bound(&self) -> bool {
        self.kind != Kind::Server
    }

    /// Whether a greater scale means more of the same work in the same memory.
    pub fn is_steady(&self) -> bool {
        self.kind != Kind::Compiler
    }

    fn target(&self, build: Build) -> String {
        match build {
            Build::Native => format!("native/{}", self.name),
            Build::Tsan => format!("tsan/{}", self.name),
        }
    }

    pub fn input(&self) -> Option<PathBuf> {
        (self.kind == Kind::Filter).then(|| Path::new(CACHE).join("text.txt"))
    }

    /// Builds what is missing or out of date.
    pub fn prepare(&self, build: Build) -> Result<()> {
        fs::create_dir_all(CACHE)?;
        if matches!(self.kind, Kind::Compiler | Kind::Empty) {
            return Ok(());
        }
        let status = Command::new("make")
            .args(["--silent", "--directory", CACHE, "--file"])
            .arg(Path::new(SOURCES).join("Makefile"))
            .arg(self.target(build))
            .args(self.input().as_deref().and_then(Path::file_name))
            .stdout(io::stderr())
            .status()
            .context("cannot start make")?;
        ensure!(status.success(), "cannot build {}; see fixtures/bench/README.md", self.target(build));
        Ok(())
    }

    pub fn command(&self, build: Build, scale: u32) -> Vec<OsString> {
        let program = Path::new(CACHE).join(self.target(build)).into();
        match self.kind {
            Kind::Compute | Kind::Filter | Kind::Rust => vec![program, scale.to_string().into()],
            Kind::Server => [program].into_iter().chain(memcached::ARGUMENTS.map(Into::into)).collect(),
            Kind::Compiler => {
                let size = format!("-DSCALE={}", scale.div_ceil(2));
                let source = format!("{SOURCES}/clang-input.cc");
                ["clang++-19", "-O2", "-S", "-o", "-", &size, &source].map(Into::into).into()
            }
            Kind::Empty => vec!["/bin/true".into()],
        }
    }
}
