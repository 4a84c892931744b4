//! What is said of a finding, in lists, terminals and trackers.

use std::path::Path;

use racewit_findings::{Finding, Report, blamed};
use racewit_report::words::{count, file_name};
use racewit_report::{markdown, printable, spelling, title};

use crate::job;
use crate::store::{BuildRecord, Detail, Entry, State, TraceEntry};

/// The findings that are not fixed. The accepted ones are suppressed.
pub fn report(entries: &[Entry]) -> Report {
    let unfixed = entries.iter().filter(|entry| entry.state != State::Fixed);
    Report { findings: unfixed.map(|entry| entry.finding.clone()).collect(), ..Report::default() }
}

/// The id, the title, the places, the program, the count and any remarks, on one line.
pub fn line(entry: &Entry) -> String {
    let Entry { finding, acceptance, .. } = entry;
    let remarks = [acceptance.note.clone(), acceptance.bug.clone(), suppressed_by(entry)];
    let remarks: String = remarks.into_iter().flatten().map(|remark| format!("; {remark}")).collect();
    format!(
        "`{}` {} at {} in `{}`, {}{remarks}",
        finding.id,
        title(finding),
        places(finding),
        file_name(&finding.program),
        count(entry.count, "trace"),
    )
}

pub fn suppressed_by(entry: &Entry) -> Option<String> {
    entry.suppression.as_ref().map(|line| format!("suppressed by `{line}`"))
}

/// Without the effect, for where that has a column of its own.
pub fn plain_title(finding: &Finding) -> String {
    title(&Finding { effect: None, ..finding.clone() })
}

/// `main.c:12, queue.c:30`
pub fn places(finding: &Finding) -> String {
    let frames = finding.accesses.iter().take(2).filter_map(|access| blamed(&access.stack));
    let mut places: Vec<String> = frames
        .map(|frame| match (&frame.file, frame.line) {
            (Some(file), Some(line)) => format!("{}:{line}", file_name(file)),
            _ => frame.function.clone().unwrap_or_else(|| file_name(&frame.module).into()),
        })
        .collect();
    places.dedup();
    places.join(", ")
}

/// A finding as Markdown to paste into a tracker. It names no path of the daemon's machine.
pub fn bug_text(entry: &Entry) -> String {
    let seen = format!(
        "Seen in {} of `{}`, first on {} and last on {}.",
        count(entry.count, "trace"),
        file_name(&entry.finding.program),
        entry.first_seen.date(),
        entry.last_seen.date()
    );
    let finding = job::relocated(&entry.finding, Path::new(""));
    format!("{}\n{}\n", markdown::finding(&finding), markdown::inline(&seen))
}

/// A finding for a person at a terminal, with what the daemon knows of it.
pub fn detail_text(detail: &Detail, colour: bool) -> String {
    let Entry { finding, state, first_seen, last_seen, acceptance, .. } = &detail.entry;
    let state = spelling(state);
    let mut lines = vec![format!(
        "{state}: {}, first {first_seen}, last {last_seen}",
        count(detail.entry.count, "trace")
    )];
    lines.extend(suppressed_by(&detail.entry));
    lines.extend(acceptance.note.iter().map(|note| format!("note: {note}")));
    lines.extend(acceptance.bug.iter().map(|bug| format!("bug: {bug}")));
    lines.extend(acceptance.expires.map(|time| format!("accepted until {time}")));
    lines.push("builds, newest first:".into());
    lines.extend(detail.builds.iter().map(|build| {
        format!("  {} {} {}: {}", build.built, build.program, build_name(build), build_verdict(build))
    }));
    lines.push("latest occurrences:".into());
    lines.extend(detail.occurrences.iter().map(|trace| {
        format!("  {} {} {}", trace.recorded, trace.name, Vec::from_iter(trace.labels.iter()).join(" "))
    }));
    let lines: String = lines.iter().map(|line| format!("{}\n", printable(line.trim_end()))).collect();
    format!("{}\n{lines}", racewit_report::text::finding(finding, colour))
}

/// Its commit, or else the digest of its code.
pub fn build_name(build: &BuildRecord) -> &str {
    if build.commit.is_empty() { &build.code[..8] } else { &build.commit }
}

pub fn build_verdict(build: &BuildRecord) -> String {
    let traces = count(build.traces.max(build.raced), "trace");
    match build.raced {
        0 if build.clean => format!("reached both sites, and none of {traces} raced"),
        0 => format!("quiet in {traces}, but not shown to reach both sites"),
        raced => format!("seen in {raced} of {traces}"),
    }
}

/// A row for each finding, under a row of headings.
pub fn findings_table(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        let finding = &entry.finding;
        let what = format!("{} at {}", plain_title(finding), places(finding));
        let (effect, program) =
            (finding.effect.map_or("-".into(), spelling), file_name(&finding.program).into());
        [
            finding.id.clone(),
            spelling(entry.state),
            entry.count.to_string(),
            entry.last_seen.date(),
            effect,
            program,
            what,
        ]
    };
    table(["ID", "STATE", "COUNT", "LAST SEEN", "EFFECT", "PROGRAM", "FINDING"], entries.iter().map(row))
}

pub fn traces_table(traces: &[TraceEntry]) -> String {
    let row = |trace: &TraceEntry| {
        let (labels, reason) =
            (Vec::from_iter(trace.labels.iter()).join(" "), trace.reason.clone().unwrap_or_default());
        [
            trace.recorded.to_string(),
            spelling(trace.status),
            trace.findings.to_string(),
            trace.name.clone(),
            labels,
            reason,
        ]
    };
    table(["RECORDED", "STATUS", "FINDINGS", "NAME", "LABELS", "REASON"], traces.iter().map(row))
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<[String; N]> = std::iter::once(headings.map(String::from)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    // One long name must not widen every row.
    let widths: [usize; N] = std::array::from_fn(|column| width(column).min(40));
    let padded = |row: &[String; N]| -> String {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect()
    };
    rows.iter().map(|row| format!("{}\n", padded(row).trim_end())).collect()
}
