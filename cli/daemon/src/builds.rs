//! Tells builds apart by the code that a trace holds.

use std::collections::{BTreeMap, BTreeSet};

use racewit_findings::{Finding, blamed};
use racewit_format::{Start, Trace};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

/// The executables and libraries of a trace: each one's name, and a digest of its contents.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Modules(BTreeMap<String, String>);

impl Modules {
    pub fn code(&self) -> String {
        digest(self.0.iter().flat_map(|(name, code)| [name, code]))
    }

    /// A digest of the host's modules alone, if they are all here.
    pub fn code_of(&self, host: &Host) -> Option<String> {
        let names = std::iter::once(&host.program).chain(&host.modules);
        names.map(|name| self.0.get(name)).collect::<Option<Vec<_>>>().map(digest)
    }
}

pub struct Build {
    /// The name of the program that `record` started.
    pub program: String,
    pub modules: Modules,
    /// When the newest module was written, in seconds since 1970.
    pub built: i64,
}

impl Build {
    pub fn of(trace: &Trace) -> Build {
        let mut versions: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        let mut built = 0;
        for (id, info) in trace.files().filter(|(_, info)| !info.companion) {
            if let Some(checksums) = trace.code_checksums(id) {
                let code = digest(checksums.into_iter().map(u32::to_le_bytes));
                versions.entry(module_name(&String::from_utf8_lossy(&info.path))).or_default().insert(code);
                built = built.max(info.modified);
            }
        }
        let program = match &trace.streams()[0].start {
            Start::Exec(launch) => module_name(&String::from_utf8_lossy(&launch.path)),
            Start::Fork { .. } => String::new(),
        };
        let modules = versions.into_iter().map(|(name, codes)| (name, digest(codes))).collect();
        Build { program, modules: Modules(modules), built }
    }
}

/// Where a race happened. A build can only have fixed it there by changing one of these files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Host {
    pub program: String,
    /// Those that hold the two accesses.
    modules: BTreeSet<String>,
}

impl Host {
    pub fn of(finding: &Finding) -> Host {
        let frames = finding.accesses.iter().filter_map(|access| blamed(&access.stack));
        let modules = frames.map(|frame| module_name(&frame.module)).filter(|name| !name.is_empty());
        Host { program: module_name(&finding.program), modules: modules.collect() }
    }
}

/// The file's name without what changes from build to build: a library's version, or Cargo's hash.
fn module_name(path: &str) -> String {
    let name = racewit_report::words::file_name(path);
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match (name.find(".so."), name.rsplit_once('-')) {
        (Some(suffix), _) => name[..suffix + ".so".len()].into(),
        (_, Some((stem, hash))) if is_hash(hash) => stem.into(),
        _ => name.into(),
    }
}

fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(part.as_ref());
        context.update(&[0]);
    }
    hex::encode(&context.finish().as_ref()[..8])
}
