//! Who gets an answer.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use racewit_tests::daemon::Daemon;
use racewit_tests::{Folder, Running, racewit_binary, status};

use crate::{only, with_finding};

#[test]
fn every_route_with_data_needs_the_token() {
    let folder = Folder::default();
    let (daemon, id) = with_finding(&folder, &["--allow-host", "races.example"]);
    let finding = format!("/api/findings/{id}");
    let reads = ["/", "/traces", "/metrics", "/api/findings", "/api/traces", "/api/status", "/api/digest"];
    let more = [
        format!("/findings/{id}"),
        format!("{finding}/witness"),
        format!("{finding}/occurrences"),
        finding.clone(),
    ];
    let writes = ["/api/traces".into(), format!("{finding}/accept"), format!("{finding}/reopen")];
    let reads = reads.into_iter().map(String::from).chain(more).inspect(|path| _ = daemon.get(path));
    let wrong = format!("{}0", daemon.bearer());
    for (method, path) in reads.map(|path| ("GET", path)).chain(writes.map(|path| ("POST", path))) {
        for header in [("accept", "text/html"), ("authorization", "Bearer "), ("authorization", &wrong)] {
            let reply = daemon.send(method, &path, &[header, ("content-type", "application/json")], b"{}");
            assert_eq!(reply.status, 401, "{path}");
            assert!(!reply.text().contains("billing") && !reply.text().contains(&id), "{path}");
        }
    }
    assert_eq!(only(&daemon)["state"], "new");
    assert_eq!(daemon.send("GET", "/healthz", &[], &[]).text(), "ok\n");
    assert!(daemon.get("/metrics").text().contains("racewit_findings{state=\"new\"} 1\n"));

    // These go to the daemon's own port, whatever they name.
    let status_with = |header| {
        daemon.send("GET", "/api/status", &[("authorization", &daemon.bearer()), header], &[]).status
    };
    let refused = [
        ("host", "other.example"),
        ("origin", "http://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ];
    assert_eq!(refused.map(status_with), [403; 4]);
    assert_eq!(
        [("host", "localhost:80"), ("host", "races.example"), ("origin", &daemon.url)].map(status_with),
        [200; 3]
    );

    for name in ["", "token", "racewit.db", "racewit.db-wal", "traces", &format!("witnesses/{id}.witness")] {
        assert_eq!(
            folder.path(&format!("state/{name}")).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{name}"
        );
    }
    let submit = || folder.racewit(&["submit", "first.trace", "--url", &daemon.url, "--token-file", "saved"]);
    folder.write("saved", "0123456789abcdef");
    submit().exits(status::BAD_INPUT).complains_of(&["token", "wrong"]);
    folder.write("saved", format!("\u{feff}{}\r\n\r\n", daemon.token));
    submit().exits(0);
}

#[test]
fn submit_sends_nothing_to_the_port_of_a_daemon_that_has_stopped() {
    let folder = Folder::default();
    let (daemon, _) = with_finding(&folder, &[]);
    daemon.end(Signal::SIGTERM).exits(0);
    let successor = TcpListener::bind("127.0.0.1:0").unwrap();
    folder.write("state/url", format!("http://{}/", successor.local_addr().unwrap()));

    let mut command = folder.command(racewit_binary());
    command.args(["submit", "first.trace", "--dir", "state", "--retry", "5m"]);
    let mut sender =
        Running::start(command.env("RACEWIT_URL", format!("http://{}/", successor.local_addr().unwrap())));
    sender.await_error("the daemon has stopped");
    let _daemon = Daemon::start(&folder, &[]);
    assert!(sender.finish().exits(0).stdout.contains("has it already"));
    successor.set_nonblocking(true).unwrap();
    assert_eq!(successor.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
