//! A night of traces from several programs and three builds, and what the daemon must make of it.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::Daemon;
use crate::{Build, Fixture, Folder, Running, status};

/// A build of `scenarios/service.c`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    Racy,
    Guarded,
    /// The race is still in the code, but no run gets to it.
    Skipped,
}

/// One program, made from `scenarios/service.c`.
pub struct Service<'f> {
    pub folder: &'f Folder,
    pub name: String,
    /// An unrelated lock orders the race in the recorded runs.
    pub hidden: bool,
}

impl<'f> Service<'f> {
    /// With its first build.
    pub fn racy(folder: &'f Folder, name: &str) -> Service<'f> {
        let service = Service { folder, name: name.into(), hidden: false };
        service.build(Variant::Racy, 0);
        service
    }

    /// The builds are dated by their `number`, since several can be made within a second.
    pub fn build(&self, variant: Variant, number: u64) {
        let source = Fixture::load("scenarios/service.c").source.replace("NAME", &self.name);
        let mut flags = vec!["-o", &self.name];
        flags.extend(self.hidden.then_some("-DHIDDEN"));
        flags.extend((variant == Variant::Guarded).then_some("-DGUARDED"));
        flags.extend((variant == Variant::Skipped).then_some("-DSKIPPED"));
        self.folder.compile(&Fixture { name: format!("{}.c", self.name), source }, Build::Gcc(0), &flags);
        let date = SystemTime::now() + Duration::from_secs(10 * number);
        File::open(self.folder.path(&self.name)).unwrap().set_modified(date).unwrap();
    }

    /// `mode` is `busy` or `calm`.
    #[track_caller]
    pub fn record(&self, trace: &str, mode: &str) {
        fs::create_dir_all(self.folder.path(trace).parent().unwrap()).unwrap();
        self.folder.racewit(&["record", "-o", trace, &format!("./{}", self.name), mode]).exits(0);
    }
}

const PROGRAMS: [&str; 10] = [
    "billing", "cache", "search", "mailer", "gateway", "ledger", "indexer", "uploader", "session", "metrics",
];

/// Three builds, and the state in which they leave the race.
const HISTORIES: [([Variant; 3], Option<&str>); 6] = {
    use Variant::*;
    [
        ([Racy, Racy, Racy], Some("new")),
        ([Racy, Guarded, Guarded], Some("fixed")),
        ([Racy, Guarded, Racy], Some("regressed")),
        ([Racy, Skipped, Skipped], Some("new")),
        ([Guarded, Guarded, Guarded], None),
        ([Guarded, Guarded, Racy], Some("new")),
    ]
};

pub struct Night {
    /// Paths within `night/`, in the order of their recording.
    pub traces: Vec<String>,
    /// Each finding's variable, state and count.
    expected: Vec<(String, String, u64)>,
}

impl Night {
    /// Shares the traces evenly among the builds, each of which needs three. Every third run is calm.
    pub fn record(folder: &Folder, programs: usize, traces: usize) -> Night {
        let mut night = Night { traces: Vec::new(), expected: Vec::new() };
        for (index, name) in PROGRAMS.into_iter().take(programs).enumerate() {
            let service = Service { folder, name: name.into(), hidden: index % 2 == 1 };
            let ((variants, state), mut count) = (HISTORIES[index % HISTORIES.len()], 0);
            for (number, variant) in variants.into_iter().enumerate() {
                service.build(variant, number as u64);
                for run in 0..(traces + 3 * index + number) / (3 * programs) {
                    let (trace, is_calm) =
                        (format!("job=soak/commit=c{number}/{name}-{run}.trace"), run % 3 == 1);
                    service.record(&format!("night/{trace}"), if is_calm { "calm" } else { "busy" });
                    count += u64::from(variant == Variant::Racy && !is_calm);
                    night.traces.push(trace);
                }
            }
            night.expected.extend(state.map(|state| (format!("{name}_total"), state.into(), count)));
        }
        night.expected.sort();
        night
    }

    /// Puts the traces in the inbox, with their folders.
    pub fn deliver<'t>(folder: &Folder, traces: impl IntoIterator<Item = &'t String>) {
        for trace in traces {
            let target = folder.path(&format!("state/inbox/{trace}"));
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            if !target.exists() {
                fs::hard_link(folder.path(&format!("night/{trace}")), target).unwrap();
            }
        }
    }

    /// The daemon has exactly the right findings, states and counts, and each witness replays.
    #[track_caller]
    pub fn check(&self, folder: &Folder, daemon: &Daemon) {
        let findings = daemon.drain();
        let text = |finding: &Value, field: &str| finding[field].as_str().unwrap().to_owned();
        let summary =
            |found: &Value| (text(found, "variable"), text(found, "state"), found["count"].as_u64().unwrap());
        let mut found: Vec<_> = findings.iter().map(summary).collect();
        found.sort();
        assert_eq!(found, self.expected, "{}", daemon.process.errors());
        assert_eq!((daemon.queue("done"), daemon.queue("set_aside")), (self.traces.len() as u64, 0));
        for finding in &findings {
            folder.racewit(&["replay", &text(finding, "witness")]).exits(0);
        }
    }

    /// Delivers the traces out of order and some twice, and kills the daemon `kills` times meanwhile:
    /// as it starts, as it takes traces in, or as it checks them. Gives the last daemon.
    pub fn endure(&self, folder: &Folder, kills: usize, seed: u64) -> Daemon {
        let (mut random, mut traces) = (fastrand::Rng::with_seed(seed), self.traces.clone());
        random.shuffle(&mut traces);
        let share = traces.len() / kills;
        for round in 0..kills {
            Night::deliver(folder, &traces[(round * share).saturating_sub(2)..(round + 1) * share]);
            let mut process = Running::start(&mut Daemon::command(folder, &[]));
            // However slow the machine, two kills in three find it at work.
            if round % 3 > 0 {
                let daemon = Daemon::adopt(folder, process);
                daemon.await_checked(random.usize(round * share..(round + 1) * share));
                process = daemon.process;
            }
            std::thread::sleep(Duration::from_millis(random.u64(..if round % 3 > 0 { 100 } else { 700 })));
            process.signal(Signal::SIGKILL);
            process.finish().exits(status::killed_by(Signal::SIGKILL));
        }
        Night::deliver(folder, &traces[kills * share..]);
        Daemon::start(folder, &[])
    }
}
