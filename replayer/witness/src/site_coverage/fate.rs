//! What a new build's report and reach say about an old finding.

use racewit_findings::{
    Access, Fate, Finding, Kind, Reach, Report, Site, Spot, Standing, Verdict, Verification,
};

use super::{CoverageQuery, Target, get_variable_word};
use crate::finding_id;

/// Returns `report` with only the findings that are or may be `old`, and with the verification by this one
/// trace. Its `Fate::Fixed` means that the trace passes, and several must.
pub fn verify(old: &Finding, mut report: Report, reach: Reach) -> Report {
    let query = CoverageQuery::from_finding(old);
    // Output or an ending that differs has no site of its own.
    let reach = match (old.kind, &old.variable) {
        (Kind::Nondeterminism, None) => {
            Reach { reached: report.stats.threads > report.stats.processes, ..Reach::default() }
        }
        _ => reach,
    };
    let (kept, others): (Vec<Finding>, Vec<Finding>) = report.findings.drain(..).partition(|new| {
        let is_old = new.id == old.id || succeeds(old, &query, &reach, new);
        match new.verdict {
            Verdict::Confirmed => is_old,
            Verdict::Undecided | Verdict::Candidate => is_old || may_be_at_sites(old, &query, &reach, new),
            Verdict::Ordered => false,
        }
    });
    let sourceless = query.targets.iter().zip(&reach.sites).find(|(_, site)| site.source_missing);
    let fate = if kept.iter().any(|new| new.verdict == Verdict::Confirmed) {
        Fate::StillThere
    } else if let Some((Target { site, .. }, _)) = sourceless {
        report.gaps.push(format!(
            "the site in {}, because its source is missing; build with -g, and keep the source where it was compiled",
            site.file
        ));
        Fate::Undecided
    } else if !kept.is_empty() || !report.gaps.is_empty() {
        Fate::Undecided
    } else if reach.reached {
        Fate::Fixed
    } else {
        report.gaps.extend(describe_misses(&query, &reach));
        Fate::NotReached
    };
    report.stats.complete &= report.gaps.is_empty();
    let other_findings = others.iter().filter(|other| other.verdict == Verdict::Confirmed).count();
    let verification = Some(Verification { id: old.id.clone(), fate, reach, other_findings, recordings: 0 });
    Report { findings: kept, verification, ..report }
}

/// Returns whether nothing rules out that the undecided finding `new` is `old`. A candidate may lack a site
/// and most of its stack, and without its source it has another id.
fn may_be_at_sites(old: &Finding, query: &CoverageQuery, reach: &Reach, new: &Finding) -> bool {
    let is_edited = reach.sites.iter().any(|site| site.standing != Standing::Unchanged);
    let may_be_at_site = |access: &Access| {
        let user_frames = || access.stack.iter().filter(|frame| !frame.system);
        let mut names =
            user_frames().map(|frame| frame.function.as_deref().map(finding_id::without_arguments));
        user_frames().next().is_none()
            || names
                .any(|name| name.is_none_or(|name| query.targets.iter().any(|target| target.symbol == name)))
    };
    let has_same_variable = query.word.is_some() && query.word == get_variable_word(new);
    new.kind == old.kind && (is_edited || has_same_variable || new.accesses.iter().all(may_be_at_site))
}

/// Whether `new` is `old` under another id, because a line of it was edited.
fn succeeds(old: &Finding, query: &CoverageQuery, reach: &Reach, new: &Finding) -> bool {
    let same_variable = query.word.is_some() && query.word == get_variable_word(new);
    let fits = |side: usize, access: &Access| {
        let (Target { site, symbol, .. }, Some(now)) = (&query.targets[side], &access.site) else {
            return false;
        };
        let passes_function = || {
            let mut names = access.stack.iter().filter_map(|frame| frame.function.as_deref());
            now.function == site.function || names.any(|name| finding_id::without_arguments(name) == *symbol)
        };
        match reach.sites.get(side).map(|site| site.standing).unwrap_or_default() {
            Standing::Unchanged => finding_id::name(now) == finding_id::name(site),
            Standing::Edited => {
                text(now) == text(site) || passes_function() && (same_variable || names(now, query))
            }
            Standing::Function => same_variable || passes_function(),
            Standing::Missing => same_variable,
        }
    };
    match &new.accesses[..] {
        // A search may stop at any difference, and so hide the old one.
        _ if (old.kind, new.kind) == (Kind::Nondeterminism, Kind::Nondeterminism) => true,
        _ if new.kind != old.kind || query.targets.is_empty() => false,
        [a, b] if old.kind == Kind::DataRace && query.targets.len() == 2 => {
            fits(0, a) && fits(1, b) || fits(0, b) && fits(1, a)
        }
        accesses => (0..query.targets.len()).all(|side| accesses.iter().any(|access| fits(side, access))),
    }
}

fn text(site: &Site) -> &str {
    if let Spot::Text { text, .. } = &site.spot { text } else { &site.function }
}

fn names(site: &Site, query: &CoverageQuery) -> bool {
    text(site).split(' ').any(|token| Some(token) == query.word.as_deref())
}

fn describe_misses(query: &CoverageQuery, reach: &Reach) -> Vec<String> {
    let unreached = query.targets.iter().zip(&reach.sites).filter(|(_, reach)| !reach.ran);
    let mut misses: Vec<String> = unreached
        .map(|(Target { site, symbol, .. }, reach)| match reach.standing {
            Standing::Missing => {
                format!(
                    "no code of {symbol} ({}) was loaded; is this the right program, built with -g?",
                    site.file
                )
            }
            _ => format!(
                "no thread ran the site in {symbol} ({}); give the program input that leads there",
                site.file
            ),
        })
        .collect();
    misses.dedup();
    if let Some(caller) = &reach.missed_caller {
        let location = crate::describe::place(std::slice::from_ref(caller));
        misses.push(format!(
            "no thread ran the call {location} that led to a site; give the program input that leads there"
        ));
    }
    if misses.is_empty() {
        misses.push("no two threads of one process ran the sites; let the program use more threads".into());
    }
    misses
}
