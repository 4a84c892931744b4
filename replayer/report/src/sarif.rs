//! The report as a SARIF 2.1.0 log. A finding's timeline is a code flow, with a thread flow for each thread.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use racewit_findings::{Act, Event, Finding, Frame, Kind, Report, Verdict, blamed};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::summary::Summary;
use crate::{lanes, markdown, printable, story};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const RESERVED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// Runaway recursion would make a log that no viewer takes.
const MOST_FRAMES: usize = 100;

#[derive(Serialize)]
pub(crate) struct Log<'r> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    version: &'static str,
    runs: [Run<'r>; 1],
}

#[derive(Serialize)]
struct Run<'r> {
    tool: Value,
    invocations: Value,
    #[serde(serialize_with = "one_at_a_time")]
    results: Vec<&'r Finding>,
}

/// A result takes ten times the memory as a value that it takes as text.
fn one_at_a_time<S: Serializer>(findings: &[&Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().copied().map(result))
}

impl Log<'_> {
    pub fn of(report: &Report) -> Log<'_> {
        let results: Vec<&Finding> =
            report.findings.iter().filter(|found| found.verdict != Verdict::Ordered).collect();
        let kinds: BTreeSet<Kind> = results.iter().map(|found| found.kind).collect();
        let tool = json!({"driver": {
            "name": "racewit",
            "semanticVersion": env!("CARGO_PKG_VERSION"),
            "rules": array(kinds, rule),
        }});
        let Summary { outcome, gaps, facts, .. } = Summary::of(report);
        let notes = [outcome].into_iter().chain(facts).map(|fact| ("note", fact));
        let notifications = gaps.into_iter().map(|gap| ("warning", gap)).chain(notes);
        let invocations = json!([{
            "executionSuccessful": true,
            "toolExecutionNotifications":
                array(notifications, |(level, text)| json!({"level": level, "message": message(&text)})),
        }]);
        Log { schema: SCHEMA, version: "2.1.0", runs: [Run { tool, invocations, results }] }
    }
}

fn rule(kind: Kind) -> Value {
    let (name, meaning) = match kind {
        Kind::DataRace => {
            ("Data race", "Two threads access the same memory with nothing to order them, and one writes.")
        }
        Kind::Deadlock => ("Deadlock", "Threads wait for each other for ever."),
        Kind::Nondeterminism => {
            ("Nondeterminism", "Two executions that should agree give different results.")
        }
        Kind::Crash => ("Crash", "A thread faults, aborts or fails an assertion."),
    };
    json!({
        "id": story::spelling(kind),
        "shortDescription": {"text": name},
        "fullDescription": {"text": meaning},
        "help": {"text": format!("{meaning} `racewit replay WITNESS` shows it again, and `racewit verify` checks a fix.")},
        "defaultConfiguration": {"level": "error"},
    })
}

fn result(finding: &Finding) -> Value {
    let labels =
        finding.accesses.iter().enumerate().map(|(index, access)| story::label(finding, index, access));
    let labels: Vec<String> = labels.collect();
    let sides = || finding.accesses.iter().zip(&labels);
    let places = || sides().map(|(access, label)| location(blamed(&access.stack), label));
    let sentences =
        [story::title(finding)].into_iter().chain(labels.iter().take(story::MOST_SOURCE_LINES).cloned());
    let sentences: Vec<String> = sentences.chain(story::notes(finding)).collect();
    let mut text = message(&(paragraph(&sentences) + "."));
    text["markdown"] = without_placeholders(&markdown::finding(finding)).into();

    let mut result = json!({
        "ruleId": story::spelling(finding.kind),
        "level": match finding.verdict {
            Verdict::Confirmed => "error",
            Verdict::Undecided => "warning",
            Verdict::Candidate | Verdict::Ordered => "note",
        },
        "message": text,
        "locations": array(places().take(1), |place| place),
        "relatedLocations": array(places().enumerate().skip(1), |(index, mut place)| {
            place["id"] = (index + 1).into();
            place
        }),
        "stacks": array(sides(), |(access, label)| json!({
            "message": message(label),
            "frames": array(access.stack.iter().take(MOST_FRAMES), |frame| json!({
                "location": location(Some(frame), frame.function.as_deref().unwrap_or("?")),
                "module": printable(&frame.module),
                "threadId": access.thread,
            })),
        })),
        "partialFingerprints": {"racewit/v1": finding.id},
        "suppressions": array(finding.suppressed.then(|| story::excuse(finding)), |why| {
            json!({"kind": "external", "justification": why})
        }),
        "properties": {"verdict": finding.verdict},
    });
    finding.effect.inspect(|effect| result["properties"]["effect"] = json!(effect));
    if let Some(timeline) = &finding.timeline {
        let flows = [("The witness", &timeline.witness), ("The recorded run", &timeline.recorded)];
        result["codeFlows"] = array(
            flows.into_iter().filter(|(_, events)| !events.is_empty()),
            |(name, events)| json!({"message": {"text": name}, "threadFlows": thread_flows(finding, events)}),
        );
    }
    if let Some(witness) = &finding.witness {
        result["attachments"] =
            json!([{"description": {"text": "The witness"}, "artifactLocation": {"uri": uri(witness)}}]);
    }
    result
}

fn paragraph(sentences: &[String]) -> String {
    sentences.iter().map(|sentence| sentence.trim_end_matches('.')).collect::<Vec<_>>().join(". ")
}

fn thread_flows(finding: &Finding, events: &[Event]) -> Value {
    let mut flows: BTreeMap<u32, Vec<Value>> = BTreeMap::new();
    for (order, event) in events.iter().enumerate() {
        let essential = matches!(event.act, Act::Access { .. } | Act::Held { .. });
        let frame = lanes::frame(finding, event);
        // Viewers list places, so a step without one would be an empty line.
        if essential || frame.is_some() {
            flows.entry(event.thread).or_default().push(json!({
                "location": location(frame, &format!("T{} {}", event.thread, lanes::phrase(finding, event))),
                "executionOrder": order,
                "importance": if essential { "essential" } else { "important" },
            }));
        }
    }
    array(flows, |(thread, steps)| json!({"id": format!("T{thread}"), "locations": steps}))
}

fn location(frame: Option<&Frame>, label: &str) -> Value {
    let mut location = json!({"message": message(label)});
    let Some(frame) = frame else { return location };
    if let Some(function) = &frame.function {
        location["logicalLocations"] =
            json!([{"fullyQualifiedName": printable(function), "kind": "function"}]);
    }
    location["physicalLocation"] = match (&frame.file, frame.line) {
        (Some(file), Some(line @ 1..)) => {
            let mut region = json!({"startLine": line});
            // Debug info counts bytes, and SARIF counts UTF-16 code units.
            let before = frame
                .source
                .as_ref()
                .zip(frame.column)
                .and_then(|(source, column)| source.get(..(column as usize).checked_sub(1)?));
            before.inspect(|before| region["startColumn"] = (before.encode_utf16().count() + 1).into());
            json!({"artifactLocation": {"uri": uri(file)}, "region": region})
        }
        _ if frame.module.is_empty() => json!({"address": {"absoluteAddress": frame.offset}}),
        _ => {
            json!({"artifactLocation": {"uri": uri(&frame.module)}, "address": {"relativeAddress": frame.offset}})
        }
    };
    location
}

fn uri(path: &str) -> String {
    format!(
        "{}{}",
        if path.starts_with('/') { "file://" } else { "" },
        utf8_percent_encode(path, RESERVED_IN_PATHS)
    )
}

/// Brackets would make links.
fn message(text: &str) -> Value {
    let text = printable(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({"text": without_placeholders(&text)})
}

fn without_placeholders(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

fn array<T>(items: impl IntoIterator<Item = T>, value: impl FnMut(T) -> Value) -> Value {
    items.into_iter().map(value).collect()
}
