//! A finding's life: new, accepted, fixed and regressed, as `triage` and the webhook tell it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use nix::sys::signal::Signal;
use racewit_tests::daemon::{Daemon, Service, Variant, eventually};
use racewit_tests::{Build, Fixture, Folder, status};
use serde_json::Value;

use crate::{only, submit, text, triage, with_finding};

/// Answers one request to a mock webhook with `status`, and gives its body.
fn hear(listener: &TcpListener, status: u16) -> Value {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    eventually("the webhook is called", || {
        listener.accept().map(|(stream, _)| accepted = Some(stream)).is_ok()
    });
    let mut stream = BufReader::new(accepted.unwrap());
    let head: Vec<String> =
        (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let body = serde_json::from_reader((&mut stream).take(length.parse().unwrap())).unwrap();
    write!(stream.get_mut(), "HTTP/1.1 {status} Mock\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        .unwrap();
    body
}

#[test]
fn a_race_is_fixed_only_by_a_later_build_that_reaches_it() {
    let (folder, webhook) = (Folder::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let daemon =
        Daemon::start(&folder, &["--webhook", &format!("http://{}/hook", webhook.local_addr().unwrap())]);
    let service = Service::racy(&folder, "billing");
    let state_after = |trace: &str| {
        submit(&folder, &[trace]).exits(0);
        let finding = only(&daemon);
        (text(&finding, "state").to_owned(), finding["count"].as_u64().unwrap())
    };
    let state_of_build = |variant, number| {
        service.build(variant, number);
        for trace in ["1.trace", "2.trace", "3.trace"] {
            service.record(trace, "busy");
        }
        submit(&folder, &["1.trace", "2.trace"]).exits(0);
        state_after("3.trace")
    };
    service.record("late.trace", "busy");
    service.record("first.trace", "busy");
    assert_eq!(state_after("first.trace"), ("new".into(), 1));
    let refused = hear(&webhook, 500);
    assert_eq!(hear(&webhook, 200)["delivery"], refused["delivery"]);
    assert_eq!(refused["event"], "new");

    let id = text(&refused["finding"], "id");
    triage(&folder, &["accept", id, "--note", "soon"]).exits(0);
    assert_eq!(state_of_build(Variant::Skipped, 1), ("accepted".into(), 1));
    assert_eq!(state_of_build(Variant::Guarded, 2), ("fixed".into(), 1));
    triage(&folder, &["accept", id]).exits(status::BAD_INPUT).complains_of(&["is fixed"]);
    assert_eq!(state_after("late.trace"), ("fixed".into(), 2));
    assert!(triage(&folder, &["digest"]).exits(0).stdout.contains("Fixed\n"));

    assert_eq!(state_of_build(Variant::Racy, 3), ("regressed".into(), 5));
    assert_eq!(hear(&webhook, 200)["event"], "regressed");
    triage(&folder, &["digest"]).exits(status::CONFIRMED);
}

#[test]
fn a_calm_run_of_the_same_build_neither_counts_nor_fixes() {
    let folder = Folder::default();
    let (daemon, _) = with_finding(&folder, &[]);
    let service = Service { folder: &folder, name: "billing".into(), hidden: false };
    service.build(Variant::Racy, 1);
    service.record("state/inbox/calm.trace", "calm");
    let finding = only(&daemon);
    assert_eq!((text(&finding, "state"), &finding["count"], daemon.queue("done")), ("new", &1.into(), 2));
}

#[test]
fn a_fix_needs_three_quiet_traces_which_may_be_of_successive_builds() {
    let folder = Folder::default();
    let (daemon, _) = with_finding(&folder, &[]);
    let service = Service { folder: &folder, name: "billing".into(), hidden: false };
    let state_after = |mode| {
        service.record("state/inbox/job=soak/next.trace", mode);
        text(&only(&daemon), "state").to_owned()
    };
    assert_eq!(state_after("calm"), "new");
    service.build(Variant::Guarded, 1);
    assert_eq!(["busy", "busy"].map(state_after), ["new", "new"]);
    service.build(Variant::Guarded, 2);
    assert_eq!(state_after("busy"), "fixed");
}

#[test]
fn a_rebuild_without_its_source_fixes_nothing() {
    let fixture = Fixture::load("example.c");
    let directory = Folder::with_app(&fixture, Build::Gcc(0));
    let daemon = Daemon::start(&directory, &[]);
    directory.record(&[]).exits(0);
    submit(&directory, &["trace.bin", "--label", "commit=a"]).exits(0);
    only(&daemon);
    directory.compile(&fixture, Build::Gcc(2), &["-o", "app"]);
    directory.remove(&fixture.name);
    for _ in 0..3 {
        directory.record(&[]).exits(0);
        submit(&directory, &["trace.bin", "--label", "commit=b"]).exits(0);
    }
    assert_eq!(text(&only(&daemon), "state"), "new");
}

#[test]
fn a_race_that_only_the_directed_search_finds_in_a_rebuild_is_counted_and_not_fixed() {
    let fixture = Fixture::load("scenarios/overlapping_registration.c");
    let directory = Folder::with_app(&fixture, Build::Gcc(0));
    let daemon = Daemon::start(&directory, &[]);
    eventually("a recording shows the race", || {
        directory.racewit(&["record", "-o", "state/inbox/", "./app", "5000"]).exits(0);
        !daemon.drain().is_empty()
    });
    directory.compile(&fixture, Build::Gcc(2), &["-o", "app"]);
    for _ in 0..3 {
        directory.racewit(&["record", "-o", "state/inbox/", "./app", "200000"]).exits(0);
    }
    let finding = only(&daemon);
    assert_eq!(text(&finding, "state"), "new");
    assert!(finding["count"].as_u64() >= Some(2), "{finding}");
}

#[test]
fn a_race_that_lives_on_in_an_edited_line_is_not_fixed() {
    let folder = Folder::default();
    let (daemon, _) = with_finding(&folder, &[]);
    let source = String::from_utf8(folder.read("billing.c")).unwrap().replace("+= 2", "+= 3");
    folder.compile(&Fixture { name: "billing.c".into(), source }, Build::Gcc(0), &["-o", "billing"]);
    folder.racewit(&["record", "-o", "state/inbox/edited.trace", "./billing"]).exits(0);
    let findings = daemon.drain();
    assert_eq!(findings.iter().map(|finding| text(finding, "state")).collect::<Vec<_>>(), ["new", "new"]);
}

#[test]
fn a_race_with_a_witness_is_counted_without_a_search() {
    let folder = Folder::default();
    let daemon = Daemon::start(&folder, &[]);
    let service = Service::racy(&folder, "billing");
    service.record("1.trace", "busy");
    submit(&folder, &["1.trace"]).exits(0);
    only(&daemon);
    daemon.end(Signal::SIGTERM).exits(0);

    // With no budget nothing can be proven. A byte more makes the same run another file.
    let daemon = Daemon::start(&folder, &["--budget", "0"]);
    folder.write("2.trace", [folder.read("1.trace"), vec![0]].concat());
    Service::racy(&folder, "cache").record("3.trace", "busy");
    submit(&folder, &["2.trace", "3.trace"]).exits(0);
    assert_eq!(only(&daemon)["count"], 2);
    let digest = triage(&folder, &["digest"]).exits(status::CONFIRMED).stdout;
    assert!(digest.contains("`3.trace`: 1 undecided"), "{digest}");
}

#[test]
fn triage_accepts_until_the_expiry_and_reports_in_every_format() {
    let folder = Folder::default();
    let (daemon, id) = with_finding(&folder, &[]);
    for format in ["text", "json", "markdown", "html", "sarif", "junit"] {
        let digest =
            triage(&folder, &["digest", "--wait", "1m", "--format", format]).exits(status::CONFIRMED);
        for output in [digest, triage(&folder, &["show", &id, "--format", format]).exits(0)] {
            assert!(output.stdout.contains("billing_total"), "{output}");
        }
    }
    triage(&folder, &["accept", &id, "--note", "a\x1b[2Jb", "--bug", "https://bugs.example/1"]).exits(0);
    assert!(triage(&folder, &["digest"]).exits(0).stdout.contains(r"a\u{1b}[2Jb"));
    triage(&folder, &["digest", "--since", "2999-01-01"]).exits(status::UNDECIDED);
    triage(&folder, &["accept", &id, "--note", "ask Émile"]).exits(0);
    let is_found = |words| triage(&folder, &["list", "--search", words]).exits(0).stdout.contains(&id);
    assert_eq!(["Émile BILLING", "émile", "Émile ledger"].map(is_found), [true, true, false]);
    assert!(triage(&folder, &["reopen", &id]).exits(0).stdout.contains(" new "));

    assert!(triage(&folder, &["accept", &id, "--expires", "3s"]).exits(0).stdout.contains(&id));
    daemon.end(Signal::SIGTERM).exits(0);
    eventually("the acceptance expires", || {
        triage(&folder, &["list", "--state", "new"]).stdout.contains(&id)
    });
    let listing: Value =
        serde_json::from_str(&triage(&folder, &["list", "--format", "json"]).stdout).unwrap();
    assert_eq!(
        (&listing["findings"][0]["count"], text(&listing["findings"][0], "state")),
        (&1.into(), "new")
    );

    triage(&folder, &["accept", &id, "--expires", "2001-01-01"]).exits(status::BAD_INPUT);
    triage(&folder, &["show", "0"]).exits(status::BAD_INPUT).complains_of(&["no finding 0"]);
    triage(&Folder::default(), &["list"]).exits(status::BAD_INPUT).complains_of(&["no database"]);
}

#[test]
fn the_witness_of_an_effect_is_kept_too() {
    let folder = Folder::with_app(&Fixture::load("effects/pointer_cleared.c"), Build::Gcc(0));
    let daemon = Daemon::start(&folder, &[]);
    folder.racewit(&["record", "-o", "state/inbox/1.trace", "./app"]).exits(0);
    let finding = only(&daemon);
    assert_eq!(daemon.json("/api/findings?effect=crash")["total"], 1);
    let download = daemon.get(&format!("/api/findings/{}/effect-witness", text(&finding, "id")));
    let path = text(&finding["consequences"][0], "witness");
    assert!(download.body == folder.read(path));
    folder.racewit(&["replay", path]).exits(0);
}

#[test]
fn idle_time_finds_what_no_run_showed() {
    let folder = Folder::with_app(&Fixture::load("scenarios/crash_in_rare_order.c"), Build::Gcc(0));
    let daemon = Daemon::start(&folder, &["--explore", "1m"]);
    folder.racewit(&["record", "-o", "state/inbox/1.trace", "./app"]).exits(0);
    eventually("exploring finds the crash", || !daemon.findings().is_empty());
    let finding = only(&daemon);
    assert_eq!((text(&finding, "kind"), &finding["count"]), ("crash", &1.into()));
    folder.racewit(&["replay", text(&finding, "witness")]).exits(0);
}

#[test]
fn another_build_of_a_commit_that_races_fixes_nothing() {
    let folder = Folder::default();
    let daemon = Daemon::start(&folder, &[]);
    let service = Service::racy(&folder, "billing");
    let state_at = |commit| {
        service.record("next.trace", "busy");
        submit(&folder, &["next.trace", "--label", commit]).exits(0);
        text(&only(&daemon), "state").to_owned()
    };
    assert_eq!(state_at("commit=1"), "new");
    service.build(Variant::Guarded, 1);
    assert_eq!(["commit=1"; 3].map(state_at), ["new"; 3]);
    assert_eq!(["commit=2"; 3].map(state_at), ["new", "new", "fixed"]);
}

#[test]
fn a_suppression_accepts_a_race_for_as_long_as_it_is_given() {
    let (folder, flags) = (Folder::default(), ["--suppressions", "known.supp"]);
    folder.write("known.supp", "race:billing.c\n");
    let (daemon, id) = with_finding(&folder, &flags);
    assert!(triage(&folder, &["digest"]).exits(0).stdout.contains("suppressed by `race:billing.c`"));
    triage(&folder, &["reopen", &id]).exits(status::BAD_INPUT).complains_of(&["--suppressions"]);
    daemon.end(Signal::SIGTERM).exits(0);
    for (flags, state) in [(&[][..], "new"), (&flags, "accepted")] {
        let daemon = Daemon::start(&folder, flags);
        assert_eq!(text(&only(&daemon), "state"), state);
        daemon.end(Signal::SIGTERM).exits(0);
    }
}
