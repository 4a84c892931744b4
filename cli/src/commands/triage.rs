//! `triage`, which works on the daemon's folder whether the daemon runs or not.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use racewit_daemon::digest::Digest;
use racewit_daemon::store::{Acceptance, Entry, Filter, Sort, State, Store, TraceStatus};
use racewit_daemon::{Folder, Label, Time, words};
use racewit_findings::Report;
use racewit_report::{Format, json, render};

use crate::arguments::{PlainFormat, budget};
use crate::failure::{Failure, Status};
use crate::terminal;

#[derive(Args)]
pub struct Triage {
    /// The daemon's folder
    #[arg(long, global = true, env = "RACEWIT_DIR")]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the findings, the most urgent first
    List {
        /// Only those in these states
        #[arg(long, value_enum, value_delimiter = ',')]
        state: Vec<State>,
        /// Words that all occur among a finding's names, files and note
        #[arg(long, value_name = "WORDS")]
        search: Option<String>,
        /// Only those seen in a trace with this label
        #[arg(long, value_name = "KEY=VALUE")]
        label: Option<Label>,
        /// The order of the list
        #[arg(long, value_enum, default_value = "urgency")]
        sort: Sort,
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Show a finding, with its builds and occurrences; as Markdown, the text for a bug report
    Show {
        id: String,
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Mark a finding as known, so that it fails no digest
    Accept {
        id: String,
        /// Why it can wait
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        /// A link to its bug report
        #[arg(long, value_name = "URL")]
        bug: Option<String>,
        /// When it opens again: a length such as 30d, or a date
        #[arg(long, value_name = "WHEN", value_parser = Time::parse_future)]
        expires: Option<Time>,
    },
    /// Take back an acceptance
    Reopen { id: String },
    /// Say what is new, what came back and what is fixed; exits 66 while a finding is new or regressed
    Digest {
        /// A length such as 24h, or a date
        #[arg(long, value_name = "WHEN", default_value = "24h", value_parser = Time::parse_past)]
        since: Time,
        /// First wait up to this long for the daemon to check the traces that it has
        #[arg(long, value_name = "TIME", default_value = "0", value_parser = budget)]
        wait: Duration,
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// List the newest traces, and why any was set aside
    Traces {
        /// Only those with this status
        #[arg(long, value_enum)]
        status: Option<TraceStatus>,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
        #[arg(long, value_enum, default_value = "text")]
        format: PlainFormat,
    },
}

pub fn triage(Triage { dir, action }: Triage) -> Result<Status, Failure> {
    let dir = dir.ok_or_else(|| Failure::new(Status::BAD_INPUT, "name the daemon's folder with --dir"))?;
    let mut store = Store::open(&Folder::new(&dir)?)?;
    let (colour, mut status) = (terminal::wants_colour(&io::stdout()), Status::CLEAN);
    let text = match action {
        Action::List { state: states, search, label, sort, format } => {
            let (search, label) = (search.unwrap_or_default(), label.map(|label| label.to_string()));
            let listing = store.list(&Filter { states, search, label, sort, ..Filter::default() })?;
            match format {
                Format::Text => words::findings_table(&listing.findings),
                Format::Json => json(&listing),
                _ => render(&words::report(&listing.findings), format, colour),
            }
        }
        Action::Show { id, format } => {
            let detail = store.detail(&id)?;
            match format {
                Format::Text => words::detail_text(&detail, colour),
                Format::Json => json(&detail),
                Format::Markdown => words::bug_text(&detail.entry),
                _ => {
                    let finding = racewit_findings::Finding { suppressed: false, ..detail.entry.finding };
                    render(&Report { findings: vec![finding], ..Report::default() }, format, colour)
                }
            }
        }
        Action::Accept { id, note, bug, expires } => {
            row(store.accept(&id, &Acceptance { note, bug, expires })?)
        }
        Action::Reopen { id } => row(store.reopen(&id)?),
        Action::Digest { since, wait, format } => {
            store.await_drained(wait)?;
            let digest = Digest::new(&store, since)?;
            status = Status::of(&digest.report());
            digest.render(format, colour)
        }
        Action::Traces { status, limit, format } => {
            let traces = store.traces(status, None, limit.into())?;
            if format == PlainFormat::Json { json(&traces) } else { words::traces_table(&traces) }
        }
    };
    terminal::write(io::stdout(), text.as_bytes()).map(|()| status)
}

fn row(entry: Entry) -> String {
    words::findings_table(&[entry])
}
