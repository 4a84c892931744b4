//! `submit`.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use racewit_daemon::client::{Client, Receipt};
use racewit_daemon::{Error, Folder, Label, Labels, read_line};
use racewit_report::printable;

use crate::arguments::{PlainFormat, budget};
use crate::failure::{Failure, Status};
use crate::terminal;

#[derive(Args)]
pub struct Submit {
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The daemon's address, such as http://127.0.0.1:7466 [default: RACEWIT_URL]
    #[arg(long)]
    url: Option<String>,
    /// The file with the daemon's token [default: the token in RACEWIT_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Take the address and the token from the folder of a daemon on this machine
    #[arg(long, conflicts_with_all = ["url", "token_file"])]
    dir: Option<PathBuf>,
    /// Such as job=soak or commit=3fa9c2d; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// How long to keep trying while the daemon is away or has no room
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = budget)]
    retry: Duration,
    #[arg(long, value_enum, default_value = "text")]
    format: PlainFormat,
}

impl Submit {
    fn client(&self) -> Result<Client, Error> {
        if let Some(dir) = &self.dir {
            return Client::local(Folder::new(dir)?, self.retry);
        }
        let variable = |name, advice: &str| std::env::var(name).map_err(|_| Error::Usage(advice.into()));
        let url = match &self.url {
            Some(url) => url.clone(),
            None => variable("RACEWIT_URL", "name the daemon with --dir, with --url or in RACEWIT_URL")?,
        };
        let token = match &self.token_file {
            Some(file) => read_line(file)?,
            None => {
                variable("RACEWIT_TOKEN", "give the daemon's token with --token-file or in RACEWIT_TOKEN")?
            }
        };
        Client::remote(&url, &token, self.retry)
    }
}

/// One bad trace does not keep the others back.
pub fn submit(options: &Submit) -> Result<Status, Failure> {
    let (client, labels) = (options.client()?, Labels::new(options.label.clone())?);
    let mut status = Status::CLEAN;
    for trace in &options.traces {
        let receipt = match client.submit(trace, &labels) {
            Err(error @ (Error::Usage(_) | Error::File(..))) => {
                terminal::tell(&error.to_string());
                status = Status::BAD_INPUT;
                continue;
            }
            receipt => receipt?,
        };
        let words = match &receipt {
            Receipt::Queued => "queued".into(),
            Receipt::Duplicate => "the daemon has it already".into(),
            Receipt::SetAside { reason } => {
                status = Status::BAD_INPUT;
                format!("set aside: {reason}")
            }
        };
        let mut object = serde_json::json!(receipt);
        object["trace"] = trace.to_string_lossy().into();
        let line = match options.format {
            PlainFormat::Text => format!("{}\n", printable(&format!("{}: {words}", trace.display()))),
            PlainFormat::Json => format!("{object}\n"),
        };
        terminal::write(io::stdout(), line.as_bytes())?;
    }
    Ok(status)
}
