//! `dump`.

use std::io;
use std::path::PathBuf;

use clap::Args;
use racewit_report::printable;
use racewit_worker::{Job, Line, Message};

use crate::arguments::PlainFormat;
use crate::failure::{Failure, Status};
use crate::{terminal, worker};

#[derive(Args)]
pub struct Dump {
    file: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: PlainFormat,
}

pub fn dump(options: &Dump) -> Result<Status, Failure> {
    let mut gaps = Vec::new();
    worker::run(Job::Dump, &options.file, |message| {
        let text = match (message, options.format) {
            (Message::Process(program), PlainFormat::Text) => format!("process {}\n", printable(&program)),
            (Message::Process(program), PlainFormat::Json) => {
                format!("{}\n", serde_json::json!({ "process": program }))
            }
            (Message::Lines(lines), PlainFormat::Text) => lines.iter().map(as_text).collect(),
            (Message::Lines(lines), PlainFormat::Json) => {
                lines.iter().map(|line| format!("{}\n", serde_json::json!(line))).collect()
            }
            (Message::Gap(gap), _) => {
                gaps.push(gap);
                return Ok(());
            }
            _ => return Ok(()),
        };
        terminal::write(io::stdout(), text.as_bytes())
    })?;
    Ok(terminal::warn_of(&gaps))
}

fn as_text(line: &Line) -> String {
    let size = line.size.map(|size| size.to_string()).unwrap_or_default();
    let text = format!(
        "T{:<3} {:<9} {size:>4} {}  {{{}}}  {}",
        line.thread,
        line.event,
        line.object,
        line.locks.join(", "),
        line.place
    );
    format!("{}\n", printable(text.trim_end()))
}
