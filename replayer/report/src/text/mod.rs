//! The report for a terminal.

mod details;
mod headline;
pub(crate) mod invariants;
mod page;

use anstyle::{AnsiColor, Style};
use racewit_findings::{Finding, Report};

use crate::story;
use crate::summary::{Summary, Tone};
use page::Page;

/// The findings that need attention, then a summary that accounts for all of them.
pub(crate) fn report(report: &Report, colour: bool) -> String {
    let findings = story::open_findings(report).into_iter().map(|found| finding(found, colour));
    findings.chain([summary(report, colour)]).collect::<Vec<_>>().join("\n")
}

/// One finding, whatever its verdict, ending in a newline.
pub fn finding(finding: &Finding, colour: bool) -> String {
    let mut page = Page::new(colour);
    page.verbatim(&headline::render(finding, colour));
    if story::has_details(finding) {
        details::write(&mut page, finding);
    }
    page.finish()
}

pub(crate) fn summary(report: &Report, colour: bool) -> String {
    let Summary { tone, outcome, gaps, facts } = Summary::of(report);
    let tint = match tone {
        Tone::Bad => AnsiColor::BrightRed,
        Tone::Doubtful => AnsiColor::Yellow,
        Tone::Good => AnsiColor::Green,
    };
    let mut page = Page::new(colour);
    page.styled(tint.on_default().bold(), &format!("racewit: {outcome}"));
    gaps.iter().for_each(|gap| page.styled(AnsiColor::Yellow.on_default(), &format!("  {gap}")));
    facts.iter().for_each(|fact| page.styled(Style::new(), &format!("  {fact}")));
    page.finish()
}
