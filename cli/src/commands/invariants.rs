//! `invariants`.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use racewit_analysis::explore::{Options, StrategyName};
use racewit_analysis::invariants::Request;
use racewit_invariants::{Check, Excuse, Report, Scope};
use racewit_report::invariants::{Document, Saved, text};
use racewit_worker::{Job, Message};
use tempfile::NamedTempFile;

use crate::arguments::{PlainFormat, Searching, Stopping, budget};
use crate::draft::Draft;
use crate::failure::{Failure, Status};
use crate::proofs::Witnesses;
use crate::{inquiry, terminal, worker};

#[derive(Args)]
pub struct Invariants {
    trace: PathBuf,
    /// Sample only this function; `*` is any text, and the flag may be repeated
    #[arg(long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// Also sample around each block of this many source lines
    #[arg(long, value_name = "N", alias = "block-size")]
    block_lines: Option<NonZeroU32>,
    /// Compare the two orders of this race, in place of passing and failing runs
    #[arg(long, value_name = "ID")]
    finding: Option<String>,
    /// Try no other schedule
    #[arg(long, conflicts_with_all = ["finding", "strategy", "max_executions"])]
    recorded_only: bool,
    /// Write the invariants to a file, as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Check the invariants in a saved file; exits 66 if one is broken
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
    /// Write the samples for Daikon, to PREFIX.decls and PREFIX.dtrace
    #[arg(long, value_name = "PREFIX")]
    daikon: Option<PathBuf>,
    /// Write a witness of each race, crash and deadlock that the search meets to this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    stopping: Stopping,
    /// The most time to spend on trying schedules, such as 60s or 5m
    #[arg(long, default_value = "60s", value_parser = budget)]
    budget: Duration,
    #[command(flatten)]
    searching: Searching,
    #[arg(long, value_enum, default_value = "text")]
    format: PlainFormat,
}

pub fn invariants(arguments: &Invariants) -> Result<Status, Failure> {
    let Invariants { trace, output, .. } = arguments;
    let saved =
        arguments.check.as_ref().map(|path| Saved::load(path).map_err(Failure::of_file(path))).transpose()?;
    let claims_file = saved.as_ref().map(hand_over).transpose().map_err(Failure::internal)?;
    let request =
        arguments.request(saved.map(|saved| saved.scope).unwrap_or_default(), claims_file.as_ref())?;
    let draft = |path: PathBuf| Draft::new(path, trace);
    let save = arguments.save.clone().map(draft).transpose()?;
    let with_ending = |ending| {
        arguments.daikon.as_ref().map(|prefix| draft(prefix.with_added_extension(ending))).transpose()
    };
    let mut export = with_ending("decls")?.zip(with_ending("dtrace")?);

    let witnesses =
        Witnesses { folder: output.clone().unwrap_or("witnesses".into()), ..Witnesses::default() };

    worker::outlive_interrupt()?;
    let (mut report, scope) = (Report::default(), request.scope.clone());
    let gathered = inquiry::gather_from(&[trace], &witnesses, |listen| {
        worker::run(Job::Invariants(request), trace, |message| {
            match (message, &mut export) {
                (Message::Invariants(inferred), _) => report = *inferred,
                (Message::Daikon { decls, dtrace }, Some(files)) => {
                    files.0.add(&decls).and(files.1.add(&dtrace))?
                }
                (other, _) => listen(other),
            }
            Ok(())
        })
    })?;
    let witnesses = gathered.findings.into_iter().filter_map(|finding| finding.witness).collect();
    let document = Document {
        version: gathered.version,
        report,
        scope,
        stats: gathered.stats,
        gaps: gathered.gaps,
        witnesses,
    };
    export.into_iter().try_for_each(|(decls, dtrace)| decls.keep().and(dtrace.keep()))?;
    save.into_iter()
        .try_for_each(|mut file| file.add(&racewit_report::json(&document)).and_then(|()| file.keep()))?;
    let shown = match arguments.format {
        PlainFormat::Text => text(&document, terminal::wants_colour(&io::stdout())),
        PlainFormat::Json => racewit_report::json(&document),
    };
    terminal::write(io::stdout(), shown.as_bytes())?;
    Ok(status(&document))
}

impl Invariants {
    /// A check samples where its file was sampled, unless flags say otherwise.
    fn request(&self, saved: Scope, claims_file: Option<&NamedTempFile>) -> Result<Request, Failure> {
        let options = self.searching.options(StrategyName::Hapset, self.budget)?;
        let max_executions = if self.recorded_only { Some(1) } else { options.max_executions };
        Ok(Request {
            scope: Scope {
                functions: if self.functions.is_empty() { saved.functions } else { self.functions.clone() },
                block_lines: self.block_lines.or(saved.block_lines),
            },
            options: Options { max_executions, stop_on: self.stopping.kinds(), ..options },
            challenges: self.searching.strategy.is_none(),
            finding: self.finding.as_ref().map(|id| id.to_lowercase()),
            wants_findings: self.output.is_some() || !self.stopping.kinds().is_empty(),
            exports: self.daikon.is_some(),
            claims_file: claims_file.map(|file| file.path().to_owned()),
            claims: None,
        })
    }
}

/// A worker's arguments have no room for a large file's invariants, and the user's path may be a pipe.
fn hand_over(saved: &Saved) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(&serde_json::to_vec(&saved.points)?)?;
    Ok(file)
}

/// A later run need not reach every point, but a check must understand its invariants and try some.
fn status(Document { report, gaps, .. }: &Document) -> Status {
    let is_open = |check: &Check| {
        check.held == 0 || check.unchecked.iter().any(|each| each.reason == Excuse::NotUnderstood)
    };
    match &report.check {
        Some(check) if !check.violations.is_empty() => Status::CONFIRMED,
        check if !gaps.is_empty() || check.as_ref().is_some_and(is_open) => Status::UNDECIDED,
        _ => Status::CLEAN,
    }
}
