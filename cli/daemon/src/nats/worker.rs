//! A remote worker: takes jobs, runs them as the daemon would, and sends back the results.

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{AckKind, Context, Message};
use tokio_util::sync::CancellationToken;

use super::{
    Address, Answer, CONSUMER, Files, Offer, RELEASE, RETRY_INTERVAL, Result, SILENCE, publish, receive,
};
use crate::job::{self, Outcome};
use crate::{Limits, daemon, log, runner};

/// A job that has been delivered more often may be what kills its workers.
const MOST_DELIVERIES: i64 = 5;

/// Runs until SIGTERM or SIGINT.
pub fn work(address: &Address, limits: Limits) -> crate::Result<()> {
    let (runtime, stop) = daemon::runtime()?;
    let said = RefCell::default();
    let slot = || Slot { address, limits, stop: &stop, said: &said }.run();
    runtime.block_on(futures_util::future::join_all(std::iter::repeat_with(slot).take(limits.jobs)));
    log("stopped");
    Ok(())
}

/// Runs one job at a time.
struct Slot<'w> {
    address: &'w Address,
    limits: Limits,
    stop: &'w CancellationToken,
    /// The last line on how the connection fares, which is the same for every slot.
    said: &'w RefCell<String>,
}

struct Link {
    context: Context,
    jobs: PullConsumer,
    files: Files,
}

impl Slot<'_> {
    async fn run(self) {
        while let Err(error) = self.serve().await {
            self.say(format!("{}; trying again", self.address.describe(&error)));
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    fn say(&self, line: String) {
        if self.said.replace(line.clone()) != line {
            log(line);
        }
    }

    async fn serve(&self) -> Result<()> {
        let Some(link) = self.stop.run_until_cancelled(self.link()).await.transpose()? else { return Ok(()) };
        self.say("waiting for jobs".into());
        while let Some(message) = self.stop.run_until_cancelled(receive(&link.jobs, SILENCE / 3)).await {
            let Some(message) = message? else {
                // A server that has lost its streams leaves a request for messages unanswered.
                link.jobs.get_info().await?;
                continue;
            };
            tokio::select! {
                done = self.take(&link, &message) => done?,
                () = keep_alive(&message) => {}
                () = self.stop.cancelled() => {
                    tokio::time::timeout(RETRY_INTERVAL, message.double_ack_with(AckKind::Nak(None))).await.ok();
                }
            }
        }
        Ok(())
    }

    async fn link(&self) -> Result<Link> {
        let context = self.address.connect().await?;
        let jobs = context.get_consumer_from_stream(CONSUMER, self.address.jobs()).await;
        let jobs =
            jobs.map_err(|error| format!("{error}; start a daemon with this --nats and --nats-name"))?;
        Ok(Link { files: Files(context.get_object_store(&self.address.name).await?), context, jobs })
    }

    async fn take(&self, link: &Link, message: &Message) -> Result<()> {
        let Ok(Offer { ticket, release }) = serde_json::from_slice(&message.payload) else {
            return message.ack_with(AckKind::Term).await;
        };
        let workspace = tempfile::Builder::new().prefix("racewit-job-").permissions(private()).tempdir()?;
        let outcome = if release != RELEASE {
            Outcome::Postponed(format!("a worker runs racewit {RELEASE}, and the daemon {release}"))
        } else if message.info()?.delivered > MOST_DELIVERIES {
            Outcome::Failed("its workers keep dying".into())
        } else {
            let outcome = self.attempt(link, &ticket, workspace.path()).await;
            outcome.unwrap_or_else(|error| {
                Outcome::Postponed(format!("a worker could not fetch its job: {error}"))
            })
        };
        let attempt = crate::random_name();
        for file in outcome.witness_names() {
            let witness = workspace.path().join(job::WITNESSES).join(&file);
            link.files.put_file(&format!("{attempt}/{file}"), &witness).await?;
        }
        link.files.put_value(&format!("{attempt}/outcome"), &outcome).await?;
        publish(&link.context, self.address.results(), &Answer { ticket, attempt }).await?;
        tokio::time::timeout(SILENCE, message.double_ack()).await??;
        if let Outcome::Postponed(reason) = outcome {
            log(reason);
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        Ok(())
    }

    async fn attempt(&self, link: &Link, ticket: &str, workspace: &Path) -> Result<Outcome> {
        let task = link.files.get_value(&format!("{ticket}/task")).await?;
        let (trace, workspace, limits) = (workspace.join("trace"), workspace.to_owned(), self.limits);
        link.files.get_file(&format!("{ticket}/trace"), &trace).await?;
        log(format_args!("running job {ticket}"));
        let stop = self.stop.clone();
        let run = move || runner::run(&task, &trace, &workspace, limits, || stop.is_cancelled());
        match tokio::task::spawn_blocking(run).await? {
            Some(outcome) if !self.stop.is_cancelled() => Ok(outcome),
            _ => Ok(Outcome::Postponed("a worker has stopped".into())),
        }
    }
}

fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

/// Tells the server again and again that the job is still being worked on.
async fn keep_alive(message: &Message) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        message.ack_with(AckKind::Progress).await.ok();
    }
}
