mod common;

use std::path::{Path, PathBuf};

use common::{frame, libc, race, report};
use racewit_findings::{Finding, Frame, Kind, Verdict};
use racewit_report::suppressions::{Error, Suppressions, path_from_tsan_options};

fn load(text: &str) -> Result<Suppressions, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tsan.supp");
    std::fs::write(&path, text).unwrap();
    Suppressions::load(&path)
}

fn suppresses(rule: &str, finding: Finding) -> bool {
    let mut report = report(vec![finding]);
    load(rule).unwrap().apply(&mut report);
    report.findings[0].suppressed
}

fn race_in(stack: Vec<Frame>) -> Finding {
    let mut finding = race();
    finding.accesses[0].stack = stack;
    finding
}

#[test]
fn race_names_functions_files_modules_and_globals() {
    for pattern in
        ["dial", "^configure$", "con*ure", "^set_*out$", "src/*.c", "net.c$", "/opt/app", "^timeout_ms$", "*"]
    {
        assert!(suppresses(&format!("race:{pattern}"), race()), "{pattern}");
    }
    for pattern in ["^ial", "dia$", "^dia$", "ure*con", "^dial*dial$", "Dial", "d?al", "calls_lock", " dial"]
    {
        assert!(!suppresses(&format!("race:{pattern}"), race()), "{pattern}");
    }
}

#[test]
fn thread_origins_are_not_consulted() {
    assert!(!suppresses("race:launch", race()));
}

#[test]
fn race_top_sees_only_innermost_frames() {
    assert!(suppresses("race_top:set_timeout", race()));
    assert!(suppresses("race_top:dial", race()));
    assert!(!suppresses("race_top:configure", race()));
    assert!(!suppresses("race_top:timeout_ms", race()));
}

#[test]
fn types_keep_to_their_kind_of_finding() {
    for name in ["race", "race_top", "deadlock", "mutex", "thread", "signal"] {
        let rule = format!("{name}:dial");
        assert_eq!(suppresses(&rule, race()), name.starts_with("race"), "{rule}");
        assert_eq!(
            suppresses(&rule, Finding { kind: Kind::Deadlock, ..race() }),
            name == "deadlock",
            "{rule}"
        );
        assert!(!suppresses(&rule, Finding { kind: Kind::Crash, ..race() }), "{rule}");
    }
}

#[test]
fn called_from_lib_spares_callbacks() {
    let library = Frame { module: "/lib/libzmq.so.5".into(), ..frame("zmq_send", 1, "") };
    let rule = "called_from_lib:libzmq.so";
    assert!(suppresses(rule, race_in(vec![library.clone()])));
    assert!(suppresses(rule, race_in(vec![libc("memcpy"), library.clone()])));
    assert!(!suppresses(rule, race_in(vec![frame("on_message", 1, ""), library])));
}

#[test]
fn parameter_lists_in_patterns_are_understood() {
    for (pattern, function, expected) in [
        ("Pool::take(int)", "db::Pool::take", true),
        ("^db::Pool::take(void (*)(int)) const$", "db::Pool::take", true),
        ("Pool::take(", "db::Pool::take", true),
        ("Pool::take(*)", "db::Pool::take_all", false),
        ("(anonymous namespace)::tick()", "(anonymous namespace)::tick", true),
        ("Task::operator()(int)", "Task::operator()", true),
        ("Task::operator<(Task const&)", "Task::operator<", true),
        ("Slot<void (int)>::fire(int)", "Slot<void (int)>::fire", true),
        ("run(int)::Local::step()", "run::Local::step", true),
        ("*(int)", "db::Pool::take", false),
    ] {
        assert_eq!(
            suppresses(&format!("race:{pattern}"), race_in(vec![frame(function, 1, "")])),
            expected,
            "{pattern}"
        );
    }
}

#[test]
fn unused_lines_are_listed() {
    let suppressions =
        load("# known\r\n\r\n \t\r\n  race:dial \r\nrace:configure\nrace:gone\nmutex:dial").unwrap();
    let mut racy = report(vec![race()]);
    suppressions.apply(&mut racy);
    assert_eq!(racy.unused_suppressions, ["race:gone", "mutex:dial"]);

    let mut fixed = report(vec![Finding { verdict: Verdict::Ordered, ..race() }]);
    suppressions.apply(&mut fixed);
    assert_eq!(fixed.unused_suppressions.len(), 4);
}

#[test]
fn errors_name_the_file_and_line() {
    for bad in ["races:dial", "dial", "race :dial"] {
        let message = load(&format!("race:a\n\n{bad}\n")).unwrap_err().to_string();
        assert!(message.contains(&format!("tsan.supp:3: `{bad}`")), "{message}");
    }
    let message = Suppressions::load(Path::new("missing.supp")).unwrap_err().to_string();
    assert!(message.contains("missing.supp") && message.contains("No such file"), "{message}");
}

#[test]
fn tsan_options_are_split_as_tsan_splits_them() {
    for (options, path) in [
        ("suppressions=a.supp", Some("a.supp")),
        ("verbosity=1:suppressions=a,history_size=7", Some("a")),
        (" suppressions=a\tsuppressions=b=c\n", Some("b=c")),
        ("suppressions='my dir/a:b' x=1", Some("my dir/a:b")),
        ("log_path=\"x suppressions=a\"", None),
        ("print_suppressions=1", None),
        ("suppressions=a suppressions=", None),
        ("stray suppressions=a", Some("a")),
        ("", None),
    ] {
        assert_eq!(path_from_tsan_options(options), path.map(PathBuf::from), "{options}");
    }
}
