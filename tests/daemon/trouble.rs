//! Limits, signals, a full disk, and folders that are not the daemon's to use.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;
use racewit_tests::daemon::{Daemon, Service, eventually};
use racewit_tests::{Build, Fixture, Folder, Running, racewit_binary, status};

use crate::{only, submit, text, with_finding};

/// Has a trace that is quick to record and takes long to check.
fn with_slow_trace() -> Folder {
    let source = "#include <pthread.h>
        static void *spin(void *cell) { for (long i = 0; i < 200000000; i++) ((volatile long *)cell)[i * i % 512] = i; return 0; }
        int main(void) { static long cells[512]; pthread_t t; pthread_create(&t, 0, spin, cells); spin(cells); pthread_join(t, 0); }";
    let folder = Folder::with_app(&Fixture { name: "slow.c".into(), source: source.into() }, Build::Gcc(2));
    folder.record(&[]).exits(0);
    folder
}

#[test]
fn jobs_obey_their_limits_and_die_with_the_daemon() {
    let folder = with_slow_trace();
    for (limit, value) in [("--job-memory", "1M"), ("--job-time", "1ms")] {
        let daemon = Daemon::start(&folder, &[limit, value]);
        // Sending a trace that was set aside has it tried again.
        assert!(submit(&folder, &["trace.bin"]).exits(0).stdout.contains("queued"));
        daemon.drain();
        let traces = daemon.json("/api/traces?status=set-aside");
        assert!(text(&traces[0], "reason").contains(limit), "{traces}");
        daemon.end(Signal::SIGTERM).exits(0);
    }
    for (signal, ending) in [(Signal::SIGKILL, status::killed_by(Signal::SIGKILL)), (Signal::SIGTERM, 0)] {
        let daemon = Daemon::start(&folder, &[]);
        submit(&folder, &["trace.bin"]).exits(0);
        eventually("the job starts", || !daemon.process.children().is_empty());
        let group = daemon.process.children()[0];
        assert_eq!(daemon.queue("queued"), 1);
        daemon.end(signal).exits(ending);
        eventually("the job's processes are gone", || {
            let mut stats =
                procfs::process::all_processes().unwrap().flatten().filter_map(|process| process.stat().ok());
            !stats.any(|stat| stat.pgrp == group && stat.state != 'Z')
        });
    }
}

#[test]
fn a_full_disk_loses_nothing() {
    // The daemon gets a small disk in a mount namespace of its own, which the test sees through /proc.
    let folder = Folder::default();
    fs::create_dir(folder.path("disk")).unwrap();
    let script = r#"mount -t tmpfs -o size=64m small disk && cd disk && exec "$0" "$@""#;
    let mut command = folder.command("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]).arg(racewit_binary());
    let process = Running::start(command.args(Daemon::command(&folder, &[]).get_args()));
    symlink(format!("/proc/{}/cwd/state", process.id()), folder.path("state")).unwrap();
    let daemon = Daemon::adopt(&folder, process);

    let service = Service::racy(&folder, "billing");
    let names = ["0.trace", "1.trace", "2.trace", "3.trace"];
    names.iter().for_each(|name| service.record(name, "busy"));
    fs::copy(folder.path(names[0]), folder.path("state/inbox/.hidden")).unwrap();
    submit(&folder, &names[1..3]).exits(0);
    let mut filler = File::create(folder.path("state/filler")).unwrap();
    std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
    fs::rename(folder.path("state/inbox/.hidden"), folder.path("state/inbox/0.trace")).unwrap();
    submit(&folder, &[names[3], "--retry", "0"]).exits(125).complains_of(&["disk", "is full"]);
    eventually("the health check fails", || daemon.send("GET", "/healthz", &[], &[]).status == 503);

    filler.set_len(0).unwrap();
    submit(&folder, &names[3..]).exits(0);
    assert_eq!((&only(&daemon)["count"], daemon.queue("set_aside")), (&4.into(), 0));
    eventually("the health check passes", || daemon.send("GET", "/healthz", &[], &[]).status == 200);
}

#[test]
fn a_folder_that_is_not_its_own_is_refused() {
    let folder = Folder::default();
    let start =
        |folder: &Folder| Running::start(&mut Daemon::command(folder, &[])).finish().exits(status::BAD_INPUT);
    let (daemon, _) = with_finding(&folder, &[]);
    start(&folder).complains_of(&["another daemon"]);
    let token = daemon.token.clone();
    assert!(!daemon.end(Signal::SIGTERM).exits(0).stderr.contains(&token));

    folder.run("sqlite3", &["state/racewit.db", "PRAGMA user_version = 99"]).exits(0);
    start(&folder).complains_of(&["version 99", "upgrade"]);

    let other = Folder::default();
    fs::create_dir_all(other.path("state/scratch")).unwrap();
    other.write("state/scratch/thesis", "mine");
    start(&other).complains_of(&["scratch", "not a daemon's"]);
    assert_eq!(other.read("state/scratch/thesis"), b"mine");
}
