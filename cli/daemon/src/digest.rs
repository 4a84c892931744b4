//! The morning's digest: what is new, what came back and what is fixed.

use maud::{DOCTYPE, PreEscaped, html};
use racewit_findings::Report;
use racewit_report::words::count;
use racewit_report::{Format, markdown, printable};
use serde::Serialize;

use crate::store::{Entry, Filter, Queue, State, Store, TraceEntry, TraceStatus};
use crate::{Result, Time, words};

/// The most traces that are named with their troubles. The rest are counted.
const MOST_TROUBLES: usize = 20;

#[derive(Serialize)]
pub struct Digest {
    version: u32,
    since: Time,
    /// All but those that were fixed earlier.
    findings: Vec<Entry>,
    /// How many traces have been checked since.
    checked: u64,
    /// Those since then that were set aside or not checked in full.
    troubled: Vec<TraceEntry>,
    queue: Queue,
}

struct Section {
    heading: &'static str,
    lines: Vec<String>,
}

impl Digest {
    pub fn new(store: &Store, since: Time) -> Result<Digest> {
        let queue = store.queue()?;
        store.at_one_moment(|| {
            let mut findings = store.list(&Filter::default())?.findings;
            findings.retain(|entry| entry.state != State::Fixed || entry.changed >= since);
            let (checked, troubled) = (store.checked_since(since)?, store.troubled_since(since)?);
            Ok(Digest { version: racewit_findings::VERSION, since, findings, checked, troubled, queue })
        })
    }

    /// The findings, and a gap for whatever has gone unchecked.
    pub fn report(&self) -> Report {
        Report { gaps: self.gaps(), ..words::report(&self.findings) }
    }

    pub fn render(&self, format: Format, colour: bool) -> String {
        let (headline, sections) = (self.headline(), self.sections());
        let news = self.findings.iter().filter(|entry| self.is_news(entry)).map(|entry| &entry.finding);
        match format {
            Format::Json => racewit_report::json(self),
            Format::Sarif | Format::Junit => racewit_report::render(&self.report(), format, false),
            Format::Text => {
                let sections = sections.iter().map(|Section { heading, lines }| {
                    let lines: String = lines.iter().map(|line| format!("  {}\n", printable(line))).collect();
                    format!("{heading}\n{lines}")
                });
                let reports = news.map(|finding| racewit_report::text::finding(finding, colour));
                Vec::from_iter([format!("{headline}\n")].into_iter().chain(sections).chain(reports))
                    .join("\n")
            }
            Format::Markdown => {
                let sections = sections.iter().map(|Section { heading, lines }| {
                    format!("**{heading}**\n\n{}", markdown::list("-", lines))
                });
                let parts = [format!("# {headline}\n")].into_iter().chain(sections);
                Vec::from_iter(parts.chain(news.map(markdown::finding))).join("\n")
            }
            Format::Html => html! {
                (DOCTYPE)
                html lang="en" {
                    (racewit_report::html::head(&headline))
                    body.racewit.page {
                        h2 { (headline) }
                        @for Section { heading, lines } in &sections {
                            h3 { (heading) }
                            ul { @for line in lines { li { (racewit_report::html::sentence(line)) } } }
                        }
                        @for finding in news { (PreEscaped(racewit_report::html::finding(finding))) }
                    }
                }
            }
            .into_string(),
        }
    }

    fn is_news(&self, entry: &Entry) -> bool {
        State::OPEN.contains(&entry.state) && entry.changed >= self.since
    }

    fn headline(&self) -> String {
        let recent = |state| {
            self.findings.iter().filter(|entry| entry.state == state && entry.changed >= self.since).count()
        };
        format!(
            "racewit: {} new, {} regressed and {} fixed in {} since {}",
            recent(State::New),
            recent(State::Regressed),
            recent(State::Fixed),
            count(self.checked, "trace"),
            self.since
        )
    }

    fn sections(&self) -> Vec<Section> {
        let heading_of = |entry: &Entry| match entry.state {
            State::Regressed if self.is_news(entry) => "Regressed",
            State::New if self.is_news(entry) => "New",
            State::Regressed | State::New => "Still open",
            State::Fixed => "Fixed",
            State::Accepted => "Accepted",
        };
        let findings = ["Regressed", "New", "Fixed", "Still open", "Accepted"].map(|heading| {
            let entries = self.findings.iter().filter(|entry| heading_of(entry) == heading);
            Section { heading, lines: entries.map(words::line).collect() }
        });
        let sections = findings.into_iter().chain([Section { heading: "Not checked", lines: self.gaps() }]);
        sections.filter(|section| !section.lines.is_empty()).collect()
    }

    fn gaps(&self) -> Vec<String> {
        let troubles = self.troubled.iter().take(MOST_TROUBLES).map(|trace| {
            let fate = if trace.status == TraceStatus::SetAside { " is set aside" } else { "" };
            format!("`{}`{fate}: {}", trace.name, trace.reason.as_deref().unwrap_or_default())
        });
        let (more, waiting) =
            (self.troubled.len().saturating_sub(MOST_TROUBLES), self.queue.inbox + self.queue.queued);
        let counts = [
            (more > 0).then(|| format!("and {more} more; see `racewit triage traces`")),
            (waiting > 0).then(|| format!("{} still waiting", count(waiting, "trace"))),
            (waiting == 0 && self.checked == 0)
                .then(|| format!("no trace has been checked since {}", self.since)),
        ];
        troubles.chain(counts.into_iter().flatten()).collect()
    }
}
