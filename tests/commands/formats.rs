//! Every format, for every kind of finding, read by the programs that will read it.

use std::path::PathBuf;
use std::sync::LazyLock;

use racewit_tests::status::CONFIRMED;
use racewit_tests::{Browser, Build, Fixture, Folder, Running, racewit_binary};
use serde_json::{Value, json};

use crate::{recorded_counter, recorded_example};

const KINDS: [&str; 3] = ["data-race", "crash", "deadlock"];
const SECRET: &str = "hunter2-c0ffee";
const MARKUP: &str = "</script><img src=x onerror=alert(1)> ``` ]]> {0}";
const FILE: &str = "a <b>&amp;é [x](y) @you `*`|.cpp";

/// The JSON report of each kind.
static REPORTS: LazyLock<[String; 3]> = LazyLock::new(|| {
    let folder = Folder::with_app(&Fixture::load("scenarios/awkward_names.cpp"), Build::Gcc(0));
    KINDS.map(|kind| {
        let mut command = folder.command(racewit_binary());
        Running::start(command.args(["record", "./app", kind, SECRET]).env("TOKEN", SECRET)).finish();
        folder.confirm(&[]).exits(CONFIRMED).stdout
    })
});

static NONDETERMINISM: LazyLock<String> = LazyLock::new(|| {
    let folder = Folder::with_app(&Fixture::load("scenarios/writers.c"), Build::Gcc(0));
    folder.record(&["print"]).exits(0);
    folder.racewit(&["determinism", "trace.bin", "--format", "json"]).exits(CONFIRMED).stdout
});

/// A folder whose file `report` has a finding of each kind.
fn rendered(format: &str) -> Folder {
    let folder = Folder::default();
    folder.write("all.json", REPORTS.concat() + &NONDETERMINISM);
    folder
        .write("report", folder.racewit(&["report", "all.json", "--format", format]).exits(CONFIRMED).stdout);
    folder
}

fn open(browser: &Browser, folder: &Folder, page: impl AsRef<[u8]>) {
    folder.write("page.html", page);
    browser.open(&format!("file://{}", folder.path("page.html").display()));
}

/// The schema that the `serde-sarif` crate ships.
fn sarif_schema() -> PathBuf {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let arguments = ["metadata", "--format-version=1", "--manifest-path", manifest];
    let metadata: Value =
        serde_json::from_str(&Folder::default().run(env!("CARGO"), &arguments).exits(0).stdout).unwrap();
    let package =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "serde-sarif");
    PathBuf::from(package.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("src/schema.json")
}

#[test]
fn no_format_holds_input_or_control_characters() {
    for format in ["text", "json", "markdown", "html", "sarif", "junit"] {
        let report = String::from_utf8(rendered(format).read("report")).unwrap();
        assert!(
            report.contains("standard output differs, depending") && !report.contains(SECRET),
            "{report}"
        );
        assert!(!report.contains(|character: char| character.is_control() && character != '\n'), "{report}");
    }
}

#[test]
fn sarif_is_valid_and_has_thread_flows() {
    let (folder, schema) = (rendered("sarif"), sarif_schema());
    let validate = |name| folder.run("/usr/bin/jsonschema", &["-i", name, schema.to_str().unwrap()]);
    validate("report").exits(0);
    for (name, other, command) in
        [("clean", recorded_counter("locked"), "confirm"), ("candidates", recorded_example(), "detect")]
    {
        folder.write(name, other.racewit(&[command, "trace.bin", "--format", "sarif"]).exits(0).stdout);
        validate(name).exits(0);
    }

    let mut log: Value = serde_json::from_slice(&folder.read("report")).unwrap();
    let results = log["runs"][0]["results"].as_array().unwrap();
    for kind in KINDS {
        let result = results.iter().find(|result| result["ruleId"] == kind).unwrap();
        let flows = result["codeFlows"][0]["threadFlows"].as_array().unwrap();
        let last = flows[0]["locations"].as_array().unwrap().last().unwrap();
        let place = &last["location"]["physicalLocation"];
        assert!(
            place["artifactLocation"]["uri"].as_str().unwrap().ends_with("/awkward_names.cpp"),
            "{result:#}"
        );
        assert_eq!(last["importance"], "essential");
        assert!(kind != "data-race" || flows.len() == 2 && place["region"]["startLine"] == 37, "{result:#}");
    }
    assert!(results.iter().any(|result| result["ruleId"] == "nondeterminism"));
    assert!(log.to_string().contains("/a%20%3Cb%3E%26amp%3B%C3%A9"), "{log:#}");

    log["runs"][0]["results"][0]["level"] = "dire".into();
    folder.write("broken", log.to_string());
    validate("broken").exits(1);
}

#[test]
fn junit_has_a_failure_for_each_finding() {
    let folder = rendered("junit");
    let query =
        |path: &str| folder.run("xmllint", &["--xpath", path, "report"]).exits(0).stdout.trim().to_owned();
    assert_eq!(query("concat(//testsuite/@tests, count(//testcase), //testsuite/@failures)"), "554");
    for kind in KINDS {
        assert_eq!(query(&format!("count(//failure[@type='{kind}'])")), "1");
    }
    let race = query("string(//failure[@type='data-race'])");
    assert!(race.contains("Tag::operator<") && race.contains(FILE) && race.contains(MARKUP), "{race}");
}

#[test]
fn names_stay_text_in_html_and_markdown() {
    let (browser, markdown) = (Browser::start(), rendered("markdown"));
    let converted =
        markdown.run("cmark-gfm", &["--unsafe", "-e", "table", "-e", "autolink", "report"]).exits(0);
    for page in [rendered("html").read("report"), format!("<meta charset=utf-8>{}", converted.stdout).into()]
    {
        open(&browser, &markdown, page);
        let text = &browser.texts("body")[0];
        for part in
            ["Tag::operator<", MARKUP, FILE, "takes tag.first", "SIGABRT", "waits for the lock tag.first"]
        {
            assert!(text.contains(part), "expected {part:?} in {text}");
        }
        assert_eq!(browser.texts("h2").len(), KINDS.len() + 1);
        assert_eq!(browser.texts("script, img, b, em, a:not([href^='#'])"), [""; 0]);
        assert_eq!(browser.eval("return performance.getEntriesByType('resource').length"), 0);
    }
}

#[test]
fn page_shows_the_recorded_order_beside_the_witness() {
    let (browser, folder) = (Browser::start(), recorded_example());
    let mut report: Value = serde_json::from_str(&folder.confirm(&[]).exits(CONFIRMED).stdout).unwrap();
    let show = |report: &Value| {
        folder.write("report.json", report.to_string());
        open(&browser, &folder, folder.racewit(&["report", "report.json", "--format", "html"]).stdout);
    };
    show(&report);
    assert_eq!(browser.texts(".blamed mark"), ["config.timeout_ms"; 2]);
    let meeting = browser.texts(".witness tr:last-child .access");
    assert!(
        meeting.len() == 2 && meeting[0].contains("writes") && meeting[1].contains("reads"),
        "{meeting:?}"
    );
    assert_eq!(browser.texts(".recorded tr:has(.access)").len(), 2);
    assert!(browser.texts(".witness .held")[0].starts_with("is preempted"));

    // Which locks lie between the accesses depends on the recording.
    let lock = |event, name| json!({"thread": 1, "event": event, "lock": name});
    report["findings"][0]["timeline"] = json!({
        "recorded": [{"thread": 1, "event": "ordered", "through": "the lock `a`"}],
        "witness": [lock("lock", "a"), lock("lock", "b"), lock("unlock", "a"), {"thread": 0, "event": "exit"}],
    });
    show(&report);
    assert!(browser.texts(".recorded .order")[0].ends_with("through the lock a"));
    assert_eq!(browser.texts("td:has(.rail.lock-0)"), ["takes a", "takes b", "releases a"]);
    assert_eq!(browser.texts("td:has(.rail.lock-1.depth-1)"), ["takes b", "releases a", ""]);

    let tops = "return [...document.querySelectorAll('figure')].map(figure => figure.offsetTop)";
    assert!(matches!(browser.eval(tops).as_array().unwrap().as_slice(), [left, right] if left == right));
    let paper = |dark| {
        browser.prefer_dark(dark);
        browser.eval("return getComputedStyle(document.body).backgroundColor")
    };
    assert_eq!([paper(false), paper(true)], [json!("rgb(255, 255, 255)"), json!("rgb(20, 23, 28)")]);
}

#[test]
fn timeline_of_a_long_run_is_short() {
    let fixture = Fixture::load("verdicts/hidden_after_thousands_of_locks.cpp");
    let folder = Folder::with_app(&fixture, Build::Gcc(2));
    folder.record(&[]).exits(0);
    let report: Value = serde_json::from_str(&folder.confirm(&[]).exits(CONFIRMED).stdout).unwrap();
    let events = report["findings"][0]["timeline"]["witness"].as_array().unwrap();
    assert!(events.len() < 40 && events.iter().any(|event| event["event"] == "held"), "{events:#?}");
}

#[test]
fn timeline_shows_the_lock_that_an_access_holds() {
    let report: Value = serde_json::from_str(&REPORTS[0]).unwrap();
    let timeline = &report["findings"][0]["timeline"];
    let locks = |order: &str| -> Vec<&Value> {
        timeline[order].as_array().unwrap().iter().filter(|event| event["event"] == "lock").collect()
    };
    assert!(matches!(locks("recorded")[..], [lock] if lock["lock"] == "tag.first"), "{timeline:#}");
    assert!(
        matches!(locks("witness")[..], [lock] if lock["lock"] == "tag.first" && lock["at"]["line"] == 27),
        "{timeline:#}"
    );
}
