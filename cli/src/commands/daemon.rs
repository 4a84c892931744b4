//! `daemon` and `worker`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use racewit_daemon::{Error, Folder, Limits, Settings, client, nats};
use racewit_report::suppressions::Suppressions;

use crate::arguments::{budget, size};
use crate::failure::{Failure, Status};

#[derive(Args)]
pub struct Daemon {
    /// The folder for the database, traces and witnesses; traces are taken up from DIR/inbox/
    #[arg(long)]
    dir: PathBuf,
    /// Where to serve the web page and the API; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7466", value_parser = address)]
    listen: SocketAddr,
    /// Answer to this host name too, such as that of a proxy in front
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The most time to spend on trying schedules for one trace
    #[arg(long, default_value = "60s", value_parser = budget)]
    budget: Duration,
    /// How long to explore each trace when there is nothing else to do; 0 for never
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = budget)]
    explore: Duration,
    /// How long a file in the inbox that is no whole trace must lie unchanged
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = budget)]
    settle: Duration,
    /// The most to keep of traces; checked ones are evicted, oldest first
    #[arg(long, value_name = "SIZE", default_value = "20G", value_parser = size)]
    quota: u64,
    /// The largest trace that may be uploaded
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = size)]
    max_upload: u64,
    /// A ThreadSanitizer suppression file; the findings that it matches count as accepted
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// POST each new or regressed race here, as JSON
    #[arg(long, value_name = "URL", env = "RACEWIT_WEBHOOK", hide_env_values = true)]
    webhook: Option<String>,
    /// Send jobs through this NATS server to `racewit worker`s
    #[arg(long, value_name = "URL", env = "RACEWIT_NATS", hide_env_values = true)]
    nats: Option<String>,
    #[command(flatten)]
    working: Working,
}

#[derive(Args)]
pub struct Worker {
    /// The NATS server that the daemon uses
    #[arg(long, value_name = "URL", env = "RACEWIT_NATS", hide_env_values = true)]
    nats: String,
    #[command(flatten)]
    working: Working,
}

#[derive(Args)]
struct Working {
    /// The name under which one daemon and its workers meet on the NATS server
    #[arg(long, value_name = "NAME", default_value = "racewit")]
    nats_name: String,
    /// How many jobs to run at once on this machine [default: one a core; none for a daemon with --nats]
    #[arg(long, value_name = "N")]
    jobs: Option<u8>,
    /// The most time for one job
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = budget)]
    job_time: Duration,
    /// The most memory for one job [default: half of the machine's, shared among the jobs]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    job_memory: Option<u64>,
}

impl Working {
    fn limits(&self, has_others: bool) -> Result<Limits, Error> {
        match self.jobs.or(has_others.then_some(0)) {
            Some(0) if !has_others => {
                Err(Error::Usage("with --jobs 0 nothing would check the traces".into()))
            }
            jobs => Limits::new(jobs.map(usize::from), self.job_time, self.job_memory),
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("localhost:").map_or(text.into(), |port| format!("127.0.0.1:{port}"));
    text.parse().map_err(|_| "give an address and a port, such as 127.0.0.1:7466 or [::1]:7466")
}

pub fn daemon(options: Daemon) -> Result<Status, Failure> {
    let Daemon { listen, budget, explore, settle, quota, max_upload, working, .. } = options;
    options.webhook.as_deref().map(client::parse_url).transpose()?;
    let suppressions = options.suppressions.as_deref().map(Suppressions::load).transpose();
    racewit_daemon::serve(Settings {
        folder: Folder::new(&options.dir)?,
        listen,
        hosts: options.allow_host,
        limits: working.limits(options.nats.is_some())?,
        budget,
        explore,
        settle,
        quota,
        max_upload,
        suppressions: suppressions
            .map_err(|error| Failure::new(Status::BAD_INPUT, error))?
            .unwrap_or_default(),
        webhook: options.webhook,
        nats: options.nats.map(|url| nats::Address::new(&url, &working.nats_name)).transpose()?,
    })?;
    Ok(Status::CLEAN)
}

pub fn worker(Worker { nats, working }: &Worker) -> Result<Status, Failure> {
    nats::work(&nats::Address::new(nats, &working.nats_name)?, working.limits(false)?)?;
    Ok(Status::CLEAN)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error {
            Error::Usage(_) | Error::Unknown(_) | Error::File(..) => Failure::new(Status::BAD_INPUT, error),
            _ => Failure::internal(error),
        }
    }
}
