mod common;

use common::{frame, libc, race, report};
use insta::assert_snapshot;
use racewit_findings::{Access, Finding, Frame, Kind, Location, Op, ProgramEnd, Report, Verdict};
use racewit_report::{Format, render};

fn text(findings: Vec<Finding>) -> String {
    render(&report(findings), Format::Text, false)
}

#[test]
fn confirmed_race() {
    assert_snapshot!(text(vec![race()]));
}

#[test]
fn free_against_use_through_a_library() {
    let mut finding = race();
    finding.variable = Some("job->name".into());
    let allocated_at = vec![libc("malloc"), frame("new_job", 9, "")];
    finding.location = Some(Location::Heap { size: 48, offset: 16, thread: 0, allocated_at });
    finding.accesses[0].frees = true;
    finding.accesses[0].stack = vec![libc("free"), frame("retire", 14, "    free(job); // last use")];
    finding.accesses[1].stack = ["strlen", "put", "format", "vfprintf", "printf"].map(libc).into();
    finding.accesses[1].stack.push(frame("show", 20, "    printf(\"%s\", job->name);"));
    finding.assumptions = vec!["T0's wait on `ready` times out".into()];
    assert_snapshot!(racewit_report::text::finding(&finding, false));
}

#[test]
fn crash_and_deadlock() {
    let at = |op, thread, line, source| Access {
        op,
        thread,
        stack: vec![frame("pay", line, source)],
        ..Access::default()
    };
    let waiting = |thread, held: &str, wanted: &str| Access {
        locks: vec![held.into()],
        waits_for: Some(format!("the mutex `{wanted}`")),
        ..at(Op::Wait, thread, 7, "    lock(to);")
    };
    let confirmed = Finding { id: "00c0ffee".into(), verdict: Verdict::Confirmed, ..Finding::default() };
    let deadlock = Finding {
        kind: Kind::Deadlock,
        accesses: vec![waiting(1, "a", "b"), waiting(2, "b", "a")],
        ..confirmed.clone()
    };
    let crash = Finding {
        kind: Kind::Crash,
        description: Some("SIGSEGV at address 0x0".into()),
        accesses: vec![at(Op::Crash, 0, 12, "    return *balance;")],
        ..confirmed
    };
    let ended =
        Report { program: Some(ProgramEnd::Signal("SIGSEGV".into())), ..report(vec![deadlock, crash]) };
    assert_snapshot!(render(&ended, Format::Text, false));
}

#[test]
fn undecided_without_debug_info() {
    let mut finding = Finding { verdict: Verdict::Undecided, reason: Some("build with -g".into()), ..race() };
    let bare = Frame { module: "/opt/app".into(), offset: 0x11c9, ..Frame::default() };
    finding.accesses[0].stack = vec![Frame { function: Some("configure".into()), ..bare.clone() }];
    finding.accesses[1].stack = vec![bare, Frame { offset: 0x7000, ..Frame::default() }];
    assert_snapshot!(text(vec![finding]));
}

#[test]
fn candidate_is_compact() {
    let finding = Finding { verdict: Verdict::Candidate, witness: None, recorded_order: None, ..race() };
    assert_snapshot!(text(vec![finding]));
}

#[test]
fn clean_run_says_what_was_checked() {
    let ordered_by = Some(racewit_findings::OrderKind::Lock);
    assert_snapshot!(text(vec![Finding { verdict: Verdict::Ordered, ordered_by, ..race() }]));
}

#[test]
fn suppressed_findings_are_only_counted() {
    let shown = text(vec![Finding { suppressed: true, ..race() }]);
    assert!(shown.contains("1 suppressed finding"), "{shown}");
    assert!(!shown.contains("timeout_ms") && !shown.contains("no races"), "{shown}");
}

#[test]
fn gaps_never_read_as_no_races() {
    let shown = render(
        &Report { gaps: vec!["the trace is cut short".into()], ..report(vec![]) },
        Format::Text,
        false,
    );
    assert!(
        shown.starts_with("racewit: inconclusive") && shown.contains("the trace is cut short"),
        "{shown}"
    );
    assert!(!shown.contains("no races"), "{shown}");
}

#[test]
fn deep_stacks_are_cut() {
    let mut finding = race();
    finding.accesses[0].stack = vec![frame("descend", 3, "descend();"); 1024];
    assert!(racewit_report::text::finding(&finding, false).contains("... 1,000 more frames"));
}

#[test]
fn replay_command_is_one_shell_word() {
    for (path, word) in [("my dir/a", "'my dir/a'"), ("-o/a", "./-o/a"), ("a\n'b", r"$'a\n\'b'")] {
        let shown = racewit_report::text::finding(&Finding { witness: Some(path.into()), ..race() }, false);
        assert!(shown.ends_with(&format!("racewit replay {word}\n")), "{shown}");
    }
}

#[test]
fn colour_only_on_request() {
    assert!(render(&report(vec![race()]), Format::Text, true).contains('\x1b'));
    assert!(!text(vec![race()]).contains('\x1b'));
}

#[test]
fn program_text_cannot_steer_the_terminal() {
    const HOSTILE: &str = "é\x1b[2J\r\u{9b}\u{202e}";
    fn poison(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => text.insert_str(0, HOSTILE),
            serde_json::Value::Array(items) => items.iter_mut().for_each(poison),
            serde_json::Value::Object(fields) => fields
                .iter_mut()
                .filter(|(name, _)| !["kind", "verdict", "evidence", "op"].contains(&name.as_str()))
                .for_each(|(_, field)| poison(field)),
            _ => {}
        }
    }
    let plain = Report {
        gaps: vec!["cut".into()],
        unused_suppressions: vec!["race:x".into()],
        ..report(vec![race()])
    };
    let mut value = serde_json::to_value(plain).unwrap();
    poison(&mut value);
    let hostile: Report = serde_json::from_value(value).unwrap();

    for shown in [render(&hostile, Format::Text, false), render(&hostile, Format::Json, false)] {
        assert!(!shown.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
    assert_eq!(serde_json::from_str::<Report>(&render(&hostile, Format::Json, false)).unwrap(), hostile);
    assert_eq!(racewit_report::printable(HOSTILE), r"é\u{1b}[2J\r\u{9b}\u{202e}");
}

#[test]
fn odd_source_lines_and_columns_render() {
    let long = format!("{0} timeout_ms {0}", "漢\u{301}".repeat(500));
    for source in ["", " ", "// x", " // x", "\u{a0}é", "\t\ttimeout_ms\t", &long] {
        for (line, column) in [(0, 0), (1, 2), (u32::MAX, u32::MAX)] {
            let mut finding = race();
            finding.accesses[0].stack = vec![Frame { column: Some(column), ..frame("f", line, source) }];
            assert!(racewit_report::text::finding(&finding, false).contains("(1) T1 writes 8 bytes"));
        }
    }
}
