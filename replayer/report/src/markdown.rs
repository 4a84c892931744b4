//! The report as GitHub-flavoured Markdown, to paste into a tracker. Whatever could be taken for
//! markup, a link or a mention stands in a code span.

use std::fmt::Write;

use racewit_findings::{Finding, Report, blamed};

use crate::lanes::{self, Chart, Row};
use crate::printable::{printable, printable_with_tabs};
use crate::stack;
use crate::story::{self, Span};
use crate::summary::Summary;

pub(crate) fn report(report: &Report) -> String {
    let Summary { outcome, gaps, facts, .. } = Summary::of(report);
    let head = format!("# racewit: {}\n\n{}", inline(&outcome), list("-", gaps.iter().chain(&facts)));
    let findings = story::open_findings(report).into_iter().map(finding);
    [head].into_iter().chain(findings).collect::<Vec<_>>().join("\n")
}

/// One finding, whatever its verdict, under a heading of the second level.
pub fn finding(finding: &Finding) -> String {
    let mut parts =
        vec![format!("## {} ({})\n", inline(&story::title(finding)), code(&printable(&finding.id)))];
    for (index, access) in finding.accesses.iter().enumerate().take(story::MOST_SOURCE_LINES) {
        let frame = blamed(&access.stack);
        let place = frame.map(|frame| format!(", in {}", code(&printable(&stack::describe(frame)))));
        parts.push(format!(
            "{}{}\n",
            inline(&story::label(finding, index, access)),
            place.unwrap_or_default()
        ));
        let source = frame.and_then(|frame| frame.source.as_deref()).filter(|source| !source.is_empty());
        parts.extend(source.map(|source| block([printable_with_tabs(source.trim())])));
    }
    parts.push(list("-", &story::notes(finding)));
    if story::has_details(finding) {
        parts.extend(details(finding));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn details(finding: &Finding) -> Vec<String> {
    let mut parts = Vec::new();
    if !finding.schedule.is_empty() {
        parts.push(format!("The schedule that shows it:\n\n{}", list("1.", &finding.schedule)));
    }
    if !finding.assumptions.is_empty() {
        parts.push(format!("Unlike the recorded run, it assumes:\n\n{}", list("-", &finding.assumptions)));
    }
    let charts: Vec<String> = lanes::charts(finding).iter().map(|chart| table(finding, chart)).collect();
    parts.extend((!charts.is_empty()).then(|| folded("Timeline", &charts.join("\n"))));

    let stacks = stack::sections(finding).into_iter().flat_map(|section| {
        let indent = if section.nested { "    " } else { "" };
        let frames = section.lines.into_iter().map(move |line| format!("{indent}    {}", line.text));
        [format!("{indent}{}:", section.heading)].into_iter().chain(frames)
    });
    parts.push(folded("Stacks", &block(stacks.map(|line| printable(&line).into_owned()))));
    parts.extend(
        story::replay_command(finding).map(|command| format!("To replay it:\n\n{}", block([command]))),
    );
    parts.extend(
        crate::effect::replays(finding)
            .map(|(heading, command)| format!("{heading}\n\n{}", block([command]))),
    );
    parts
}

fn table(finding: &Finding, chart: &Chart<'_>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut text = format!("{}:\n\n", chart.title());
    text += &line(chart.threads.iter().map(|thread| format!("T{thread}")).collect());
    text += &line(vec!["---".to_owned(); chart.threads.len()]);
    for row in &chart.rows {
        let cells: Vec<String> = match row {
            Row::Order(sentence) => vec![sentence.clone()],
            Row::Cells(cells) => cells
                .iter()
                .map(|cell| cell.event.map(|event| lanes::phrase(finding, event)).unwrap_or_default())
                .collect(),
        };
        text += &line(cells.iter().map(|cell| inline(cell).replace('|', "\\|")).collect());
    }
    chart.conclusion.inspect(|conclusion| _ = write!(text, "\n{conclusion}\n"));
    text
}

fn folded(summary: &str, body: &str) -> String {
    format!("<details><summary>{summary}</summary>\n\n{body}\n</details>\n")
}

/// A list of sentences, each after `marker`.
pub fn list<'s>(marker: &str, items: impl IntoIterator<Item = &'s String>) -> String {
    items.into_iter().map(|item| format!("{marker} {}\n", inline(item))).collect()
}

/// A sentence in which nothing can be taken for markup.
pub fn inline(sentence: &str) -> String {
    let is_plain = |word: &str| {
        word.chars().all(|character| character.is_alphanumeric() || ",.;:'()-/+…".contains(character))
            && !word.contains("://")
            && !word.contains("www.")
    };
    let mut text = String::new();
    let mut put = |piece: &str, is_code: bool| {
        // Two code spans that touch would read as one.
        text.extend((is_code && text.ends_with('`')).then_some(' '));
        text += &if is_code { code(piece) } else { piece.to_owned() };
    };
    for span in story::spans(sentence) {
        match span {
            Span::Name(name) => put(&name, true),
            Span::Prose(prose) => {
                for piece in prose.split_inclusive(' ') {
                    let word = piece.trim_end_matches([' ', ',', '.']);
                    put(word, !is_plain(word));
                    put(&piece[word.len()..], false);
                }
            }
        }
    }
    text
}

/// More backticks than `text` has in a row.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn code(text: &str) -> String {
    let (fence, padding) = (fence(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn block(lines: impl IntoIterator<Item = String>) -> String {
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    let fence = fence(&text, 3);
    format!("{fence}\n{text}{fence}\n")
}
