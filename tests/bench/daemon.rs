//! The daemon at full size. A wrong finding, state or count fails the benchmark.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use racewit_tests::Folder;
use racewit_tests::daemon::{Daemon, Nats, Night, Service, crowd};

use crate::figures::{figure, median, print_table};

const PROGRAMS: usize = 10;
const TRACES: usize = 1000;
const KILLS: usize = 20;

pub fn run() {
    println!("## The daemon\n");
    print_table(&["10,000 findings and a million occurrences", "Median of 21", "Processor time"], crowded());
    let folder = Folder::default();
    eprintln!("recording {TRACES} traces");
    let night = Night::record(&folder, PROGRAMS, TRACES);
    print_table(&["1,000 traces, undisturbed", "Result"], undisturbed(&folder, &night));

    let timed = |name: &str, trial: &dyn Fn()| {
        std::fs::remove_dir_all(folder.path("state")).unwrap();
        let began = Instant::now();
        trial();
        println!("{name}: exact, in {}.\n", figure(Some(began.elapsed().as_secs_f64()), " s"));
    };
    let seed = fastrand::u64(..);
    eprintln!("killing with seed {seed}");
    timed("Through 20 SIGKILLs", &|| night.check(&folder, &night.endure(&folder, KILLS, seed)));
    timed("On two workers, with one and the NATS server killed", &|| Nats::survive(&folder, &night));
}

fn undisturbed(folder: &Folder, night: &Night) -> Vec<Vec<String>> {
    Night::deliver(folder, &night.traces);
    let (began, daemon) = (Instant::now(), Daemon::start(folder, &[]));
    let process = procfs::process::Process::new(daemon.process.id()).unwrap();
    let megabytes =
        || figure(process.status().unwrap().vmrss.map(|kibibytes| kibibytes as f64 * 1024e-6), " MB");
    let mut early = None;
    while !daemon.is_drained() {
        if daemon.queue("done") >= TRACES as u64 / 10 {
            early.get_or_insert_with(megabytes);
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    let (seconds, cost) = (began.elapsed().as_secs_f64(), processor_milliseconds(&daemon) / TRACES as f64);
    night.check(folder, &daemon);
    vec![
        vec![
            "Findings, states and counts".into(),
            format!("exact, at {}", figure(Some(TRACES as f64 / seconds), " traces a second")),
        ],
        vec!["Processor time for a trace, jobs included".into(), figure(Some(cost), " ms")],
        vec![
            "The daemon's memory after 100 and 1,000 traces".into(),
            format!("{}, {}", early.unwrap_or_default(), megabytes()),
        ],
    ]
}

fn crowded() -> Vec<Vec<String>> {
    let folder = Folder::default();
    Service::racy(&folder, "billing").record("state/inbox/job=soak/1.trace", "busy");
    let daemon = Daemon::start(&folder, &[]);
    let id = daemon.drain()[0]["id"].as_str().unwrap().to_owned();
    daemon.end(Signal::SIGTERM).exits(0);
    crowd(&folder, 10_000, 100_000, 91);
    let daemon = Daemon::start(&folder, &[]);
    let pages = [
        ("The list", "/".into()),
        ("Its last page, by count", "/?sort=count&offset=9950".into()),
        ("A search within a label", "/?q=billing+copy99&label=job%3Dsoak".into()),
        ("A finding with 100,000 occurrences", format!("/findings/{id}")),
    ];
    let row = |(name, path): (&str, String)| {
        let time = |_| {
            let began = Instant::now();
            daemon.get(&path);
            1e3 * began.elapsed().as_secs_f64()
        };
        let (before, wall) = (processor_milliseconds(&daemon), median((0..21).map(time)));
        let cost = (processor_milliseconds(&daemon) - before) / 21.0;
        vec![name.into(), figure(wall, " ms"), figure(Some(cost), " ms")]
    };
    pages.map(row).into()
}

/// Of the daemon and its finished jobs.
fn processor_milliseconds(daemon: &Daemon) -> f64 {
    let stat = procfs::process::Process::new(daemon.process.id()).unwrap().stat().unwrap();
    let ticks = (stat.utime + stat.stime) as f64 + (stat.cutime + stat.cstime) as f64;
    1e3 * ticks / procfs::ticks_per_second() as f64
}
