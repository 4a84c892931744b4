//! The daemon's side: offers jobs as fast as workers take them, and collects the results.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{self, RetentionPolicy, Stream};
use async_nats::jetstream::{Context, object_store};

use super::{
    Address, Answer, CONSUMER, Files, Offer, RELEASE, RETRY_INTERVAL, Result, SILENCE, publish, receive,
};
use crate::daemon::Daemon;
use crate::job::{self, Outcome};
use crate::scheduler::Assignment;

/// Jobs that lie ready for a worker. Few, so that each knows of the races proven just before it.
const READY: u64 = 2;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Files that nobody has removed go after this long.
const FILE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

struct Dispatcher<'d> {
    daemon: &'d Daemon,
    address: &'d Address,
    /// The jobs that are out, by ticket.
    out: HashMap<String, Assignment<'d>>,
}

struct Link {
    context: Context,
    jobs: Stream,
    results: Stream,
    /// The workers' consumer, which is only looked at here.
    takers: PullConsumer,
    answers: PullConsumer,
    files: Files,
}

pub async fn dispatch(daemon: &Daemon, address: &Address) {
    let mut dispatcher = Dispatcher { daemon, address, out: HashMap::new() };
    loop {
        let Err(error) = dispatcher.serve().await;
        daemon.report("nats", Some(address.describe(&error)));
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

impl Dispatcher<'_> {
    async fn serve(&mut self) -> Result<std::convert::Infallible> {
        let mut link = self.link().await?;
        loop {
            for _ in link.takers.info().await?.num_pending..READY {
                self.offer(&link).await?;
            }
            match receive(&link.answers, POLL_INTERVAL).await? {
                Some(message) => {
                    if let Ok(answer) = serde_json::from_slice(&message.payload) {
                        self.collect(&link, answer).await?;
                    }
                    message.double_ack().await?;
                }
                // A job leaves its queue only after its result has joined the other.
                None if !self.out.is_empty()
                    && link.jobs.info().await?.state.messages == 0
                    && link.results.info().await?.state.messages == 0 =>
                {
                    self.out.clear();
                }
                None => {}
            }
            self.daemon.report("nats", None::<String>);
        }
    }

    async fn link(&self) -> Result<Link> {
        let context = self.address.connect().await?;
        let owner = format!("racewit daemon {}", self.daemon.store().identity()?);
        let (jobs, takers) = queue(&context, self.address.jobs(), &owner).await?;
        let (results, answers) = queue(&context, self.address.results(), &owner).await?;
        let bucket = self.address.name.clone();
        let config = object_store::Config { bucket, max_age: FILE_LIFETIME, ..Default::default() };
        let files = Files(context.create_object_store(config).await?);
        // Whatever is there belongs to tickets that an earlier run of this daemon had out.
        if self.out.is_empty() {
            jobs.purge().await?;
            results.purge().await?;
            context.get_stream(format!("OBJ_{}", self.address.name)).await?.purge().await?;
        }
        Ok(Link { context, jobs, results, takers, answers, files })
    }

    async fn offer(&mut self, link: &Link) -> Result<()> {
        let Some(job) = self.daemon.assign(&mut self.daemon.store())? else { return Ok(()) };
        let (ticket, trace) = (crate::random_name(), self.daemon.folder().traces().join(&job.trace.digest));
        let sent = async {
            link.files.put_file(&format!("{ticket}/trace"), &trace).await?;
            link.files.put_value(&format!("{ticket}/task"), &job.task).await?;
            let offer = Offer { ticket: ticket.clone(), release: RELEASE.into() };
            publish(&link.context, self.address.jobs(), &offer).await
        };
        if let Err(error) = sent.await {
            // The server may have no room for this trace, so the others get their turn first.
            job.rest();
            return Err(error);
        }
        self.out.insert(ticket, job);
        Ok(())
    }

    async fn collect(&mut self, link: &Link, Answer { ticket, attempt }: Answer) -> Result<()> {
        let mut names = vec![format!("{attempt}/outcome")];
        // If the files cannot be had, dropping the job puts it back in the queue.
        if let Some(job) = self.out.remove(&ticket) {
            let outcome: Outcome = link.files.get_value(&names[0]).await?;
            let workspace = self.daemon.workspace()?;
            let witnesses = workspace.path().join(job::WITNESSES);
            std::fs::create_dir(&witnesses)?;
            for file in outcome.witness_names() {
                let name = format!("{attempt}/{file}");
                link.files.get_file(&name, &witnesses.join(file)).await?;
                names.push(name);
            }
            job.finish(&outcome, workspace.path());
            names.extend([format!("{ticket}/trace"), format!("{ticket}/task")]);
        }
        for name in names {
            link.files.discard(&name).await;
        }
        Ok(())
    }
}

async fn queue(context: &Context, name: String, owner: &str) -> Result<(Stream, PullConsumer)> {
    let config = stream::Config {
        name: name.clone(),
        description: Some(owner.into()),
        retention: RetentionPolicy::WorkQueue,
        ..Default::default()
    };
    let stream = context.get_or_create_stream(config).await;
    let stream = stream.map_err(|error| format!("{error}; the server needs --jetstream"))?;
    if stream.cached_info().config.description.as_deref() != Some(owner) {
        return Err(format!("the stream {name} belongs to another daemon; pick another --nats-name").into());
    }
    let config =
        pull::Config { durable_name: Some(CONSUMER.into()), ack_wait: SILENCE, ..Default::default() };
    let consumer = stream.get_or_create_consumer(CONSUMER, config).await?;
    Ok((stream, consumer))
}
