//! `show`.

use std::fmt::Write;
use std::io;
use std::path::PathBuf;

use racewit_findings::{Finding, Report};
use racewit_report::{Format, printable, text};
use racewit_worker::{Contents, Job, Message};

use crate::failure::{Failure, Status};
use crate::limits::Limits;
use crate::terminal;
use crate::worker::Worker;

#[derive(clap::Args)]
pub struct Show {
    pub witness: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
    /// Also list the readable text in the witness's memory and inputs
    #[arg(long)]
    pub strings: bool,
    #[command(flatten)]
    pub limits: Limits,
}

pub fn show(options: &Show) -> Result<Status, Failure> {
    let (mut report, mut contents) = (Report::default(), Contents::default());
    Worker::open(Job::Show, &options.witness, options.limits)?.finish(|message| {
        match message {
            Message::Finding(finding) => report
                .findings
                .push(Finding { witness: Some(options.witness.to_string_lossy().into()), ..finding }),
            Message::Contents(held) => contents = held,
            Message::Gap(gap) => report.gaps.push(gap),
            _ => {}
        }
        Ok(())
    })?;
    if !options.strings {
        contents.text.clear();
    }
    let colour = terminal::wants_colour(&io::stdout());
    let page = match options.format {
        Format::Text => {
            let findings = report.findings.iter().map(|finding| text::finding(finding, colour) + "\n");
            findings.collect::<String>() + &list(&contents)
        }
        Format::Json => {
            let mut document = serde_json::json!(report);
            document["contents"] = serde_json::json!(contents);
            racewit_report::json(&document)
        }
        format => racewit_report::render(&report, format, colour),
    };
    terminal::write(io::stdout(), page.as_bytes())?;
    Ok(terminal::warn_of(&report.gaps))
}

fn list(contents: &Contents) -> String {
    let size = |bytes: u64| indicatif::DecimalBytes(bytes).to_string();
    let files = |companion: bool| {
        let files = contents.files.iter().filter(|file| file.companion == companion);
        files.map(|file| format!("{} ({})", file.path, size(file.stored_bytes))).collect()
    };
    let inputs = contents
        .inputs
        .iter()
        .map(|input| format!("{} × {} ({})", input.count, input.call, size(input.bytes)));
    let memory = match contents.whole_run {
        true => "all that the run computed".into(),
        false => {
            format!("{}, read by the replay or shown as stacks and variables", size(contents.memory_bytes))
        }
    };
    let mut sections: Vec<(&str, Vec<String>)> = vec![
        ("arguments", contents.arguments.clone()),
        ("environment", contents.environment.clone()),
        ("memory", vec![memory]),
        ("inputs", inputs.collect()),
        ("switches", vec![contents.switches.to_string()]),
        ("code", files(false)),
        ("source", files(true)),
    ];
    sections.extend((!contents.text.is_empty()).then(|| ("text", contents.text.iter().cloned().collect())));
    let mut page = String::from(match contents.whole_run {
        true => "This witness holds the whole run up to the finding, so keep it private:\n",
        false => "This witness holds only what its finding needs:\n",
    });
    for (mut title, lines) in sections {
        for line in if lines.is_empty() { vec!["none".into()] } else { lines } {
            writeln!(page, "  {:<12} {}", std::mem::take(&mut title), printable(&line)).ok();
        }
    }
    page
}
