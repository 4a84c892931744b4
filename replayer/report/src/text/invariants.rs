//! Likely invariants, point by point.

use std::collections::HashSet;

use anstyle::{AnsiColor, Style};

use racewit_invariants::{Check, Excuse, Group, Place, PointReport, Report};

use super::page::Page;
use crate::invariants::Document;
use crate::summary;
use crate::words::{count, file_name, list};

/// The most variables that are named as missing at one point.
const MOST_MISSING: usize = 6;

/// With a check, only what it found is shown.
pub fn text(Document { report, stats, gaps, witnesses, .. }: &Document, colour: bool) -> String {
    let mut page = Page::new(colour);
    let (tint, outcome) = match &report.check {
        Some(check) => checked(&mut page, check),
        None => inferred(&mut page, report),
    };
    page.verbatim("");
    page.styled(tint.on_default().bold(), &format!("racewit: {outcome}"));
    gaps.iter().for_each(|gap| page.styled(AnsiColor::Yellow.on_default(), &format!("  not checked: {gap}")));
    let searched = summary::searched(stats).filter(|_| stats.executions > 1);
    let groups =
        report.groups.iter().map(|Group { name, runs }| format!("{} {name}", count(*runs, "schedule")));
    let groups = report
        .groups
        .iter()
        .all(|group| group.runs > 0)
        .then(|| format!("compared {}", list(&groups.collect::<Vec<_>>())));
    let facts = [searched.or_else(|| Some("sampled the recorded run alone".into())), groups];
    let witnesses = witnesses.iter().map(|witness| format!("witness: {witness}"));
    facts
        .into_iter()
        .flatten()
        .chain(witnesses)
        .for_each(|fact| page.styled(Style::new(), &format!("  {fact}")));
    page.finish().trim_start_matches('\n').to_owned()
}

fn title(place: &Place) -> String {
    let source =
        place.file.as_deref().zip(place.line).map(|(file, line)| format!(" ({}:{line})", file_name(file)));
    format!("{}, {}{}", place.function, place.at, source.unwrap_or_default())
}

fn inferred(page: &mut Page, report: &Report) -> (AnsiColor, String) {
    let (mut invariants, mut differences) = (report.everywhere.len() as u64, 0);
    let everywhere: HashSet<&String> = report.everywhere.iter().collect();
    if !everywhere.is_empty() {
        page.heading("wherever these globals were sampled");
        report.everywhere.iter().for_each(|invariant| page.item(invariant));
    }
    for PointReport { place, invariants: held, comparison, missing, .. } in &report.points {
        let held: Vec<&String> = held.iter().filter(|invariant| !everywhere.contains(invariant)).collect();
        let only = comparison.as_ref().map(|comparison| comparison.lists()).unwrap_or_default();
        if held.is_empty() && missing.is_empty() && only.iter().all(|list| list.is_empty()) {
            continue;
        }
        page.heading(&title(place));
        held.iter().for_each(|invariant| page.item(invariant));
        for (group, list) in report.groups.iter().zip(only).filter(|(_, list)| !list.is_empty()) {
            page.aside(&format!("only {}:", group.name));
            page.nested(|page| list.iter().for_each(|invariant| page.item(invariant)));
            differences += list.len() as u64;
        }
        if !missing.is_empty() {
            let mut names = missing[..missing.len().min(MOST_MISSING)].to_vec();
            names.extend(
                (missing.len() > MOST_MISSING).then(|| format!("{} more", missing.len() - MOST_MISSING)),
            );
            page.aside(&format!("missing: {}", list(&names)));
        }
        invariants += held.len() as u64;
    }
    let mut outcome = format!(
        "{} at {}",
        count(invariants, "likely invariant"),
        count(report.points.len() as u64, "point")
    );
    if differences > 0 {
        outcome += &format!(", and {} between the two groups of runs", count(differences, "difference"));
    }
    (AnsiColor::Green, outcome)
}

fn checked(page: &mut Page, Check { held, violations, unchecked }: &Check) -> (AnsiColor, String) {
    for violation in violations {
        page.heading(&title(&violation.place));
        page.item(&format!("broken: {}", violation.invariant));
        page.aside(&format!(
            "by {}, first with {}",
            count(violation.samples, "sample"),
            list(&violation.values)
        ));
    }
    for same in unchecked.chunk_by(|a, b| (&a.place, &a.reason) == (&b.place, &b.reason)) {
        page.heading(&title(&same[0].place));
        page.aside(match same[0].reason {
            Excuse::NotReached => "not checked, because no run reached this point:",
            Excuse::NotUnderstood => "not understood as an invariant over the variables at this point:",
            Excuse::NoValues => "not checked, because no sample had the values:",
        });
        page.nested(|page| same.iter().for_each(|each| page.item(&each.invariant)));
    }
    let outcome = format!(
        "{} broken, {held} held, {} not checked",
        count(violations.len() as u64, "invariant"),
        unchecked.len()
    );
    match (violations.is_empty(), unchecked.is_empty()) {
        (false, _) => (AnsiColor::BrightRed, outcome),
        (true, false) => (AnsiColor::Yellow, outcome),
        (true, true) => (AnsiColor::Green, outcome),
    }
}
