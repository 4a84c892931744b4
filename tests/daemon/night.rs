//! Whole nights, through the deaths of the daemon, a worker and the NATS server.

use nix::sys::signal::Signal;
use racewit_tests::daemon::{Daemon, Nats, Night, Service, crowd, eventually};
use racewit_tests::{Folder, status};

use crate::{only, text, triage, with_finding};

#[test]
fn a_night_comes_out_right_through_kills() {
    let folder = Folder::default();
    let night = Night::record(&folder, 6, 54);
    let daemon = night.endure(&folder, 6, 1);
    night.check(&folder, &daemon);

    let digest = triage(&folder, &["digest"]).exits(status::CONFIRMED).stdout;
    assert!(digest.starts_with("racewit: 3 new, 1 regressed and 1 fixed in 54 traces"), "{digest}");
    let by_commit = |commit| daemon.json(&format!("/api/findings?label=commit%3D{commit}"))["total"].clone();
    assert_eq!(["c0", "c1", "c2"].map(by_commit), [4, 1, 3]);
}

#[test]
fn remote_workers_lose_and_double_nothing() {
    let folder = Folder::default();
    Nats::survive(&folder, &Night::record(&folder, 3, 27));
}

#[test]
fn jobs_outlive_a_nats_server_that_loses_its_disk() {
    let folder = Folder::default();
    let nats = Nats::start(&folder);
    let daemon = Daemon::start(&folder, &["--nats", &nats.url()]);
    Service::racy(&folder, "billing").record("state/inbox/1.trace", "busy");
    eventually("the job is out", || daemon.json("/api/status")["running"][0].is_object());

    let other = Folder::default();
    let mut intruder = Daemon::start(&other, &["--nats", &nats.url()]);
    intruder.process.await_error("belongs to another daemon");
    assert!(!intruder.end(Signal::SIGTERM).exits(0).stderr.contains("p%40ss"));

    let nats = nats.restart(|| std::fs::remove_dir_all(folder.path("nats")).unwrap());
    let _worker = nats.worker();
    assert_eq!(only(&daemon)["count"], 1);
}

#[test]
fn a_crowded_database_is_paged_and_searched() {
    let folder = Folder::default();
    let (daemon, id) = with_finding(&folder, &[]);
    daemon.end(Signal::SIGTERM).exits(0);
    crowd(&folder, 120, 200, 10);
    let daemon = Daemon::start(&folder, &[]);

    let ids = |query: &str| -> Vec<String> {
        let listing = daemon.json(&format!("/api/findings?{query}"));
        listing["findings"].as_array().unwrap().iter().map(|finding| text(finding, "id").into()).collect()
    };
    assert_eq!([ids("offset=0"), ids("offset=50"), ids("offset=100")].concat(), ids("limit=120"));
    assert_eq!((ids("limit=1"), ids("state=fixed").len()), (vec![id.clone()], 40));
    assert_eq!(ids("q=BILLING_total+copy17."), ["00000011"]);
    let older = daemon.json(&format!("/api/findings/{id}/occurrences?before=150&limit=2"));
    assert_eq!([&older[0]["number"], &older[1]["number"]], [149, 148]);
    assert!(daemon.get("/?offset=100").text().contains("101–120 of 120 findings"));
}
