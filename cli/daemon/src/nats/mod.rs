//! Carries jobs to other machines through NATS JetStream.
//!
//! Two work queues hold small messages, jobs and results, and an object store holds the files. A
//! worker acknowledges a job only after its result is stored, so a job whose worker dies is delivered
//! again. Nothing here is the truth: the daemon takes the first result for each ticket that it has
//! out, and hands out anew whatever NATS has lost.

mod dispatch;
mod worker;

use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::object_store::ObjectStore;
use async_nats::jetstream::{self, Message};
use async_nats::{ConnectOptions, ServerAddr};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) use dispatch::dispatch;
pub use worker::work;

/// A job is delivered again if its worker is silent for this long.
const SILENCE: Duration = Duration::from_secs(6);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The name of each queue's one consumer, which all its readers share.
const CONSUMER: &str = "racewit";

type Result<T> = std::result::Result<T, async_nats::Error>;

/// A server, and the name under which one daemon and its workers meet there.
#[derive(Clone)]
pub struct Address {
    server: ServerAddr,
    name: String,
}

impl Address {
    pub fn new(url: &str, name: &str) -> crate::Result<Address> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(crate::Error::Usage("--nats-name takes letters, digits, - and _".into()));
        }
        let unfit = |_| crate::Error::Usage("--nats takes a URL such as nats://127.0.0.1:4222".into());
        Ok(Address { server: url.parse().map_err(unfit)?, name: name.into() })
    }

    /// The name of the stream, and its subject.
    fn jobs(&self) -> String {
        format!("{}-jobs", self.name)
    }

    fn results(&self) -> String {
        format!("{}-results", self.name)
    }

    /// The client connects again by itself whenever the connection is lost.
    async fn connect(&self) -> Result<jetstream::Context> {
        let decoded =
            |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match (self.server.username(), self.server.password()) {
            (Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(decoded(user), decoded(password))
            }
            (Some(token), None) => ConnectOptions::with_token(decoded(token)),
            _ => ConnectOptions::new(),
        };
        let unreachable = |error| format!("{error}; check the URL and its password");
        Ok(jetstream::new(options.name("racewit").connect(&self.server).await.map_err(unreachable)?))
    }

    fn describe(&self, error: &async_nats::Error) -> String {
        format!("NATS at {}:{}: {error}", self.server.host(), self.server.port())
    }
}

/// A job's message. Its files are the objects `TICKET/trace` and `TICKET/task`.
#[derive(Serialize, Deserialize)]
struct Offer {
    ticket: String,
    /// Only the same release is sure to agree on tasks, traces and ids.
    release: String,
}

/// A result's message. Its files are the objects `ATTEMPT/outcome` and one beside it for each witness.
#[derive(Serialize, Deserialize)]
struct Answer {
    ticket: String,
    /// Two workers can be at one job, and must not mix their files.
    attempt: String,
}

const RELEASE: &str = env!("CARGO_PKG_VERSION");

struct Files(ObjectStore);

impl Files {
    async fn put_file(&self, name: &str, path: &Path) -> Result<()> {
        self.0.put(name, &mut tokio::fs::File::open(path).await?).await?;
        Ok(())
    }

    async fn put_value(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.0.put(name, &mut &serde_json::to_vec(value)?[..]).await?;
        Ok(())
    }

    async fn get_file(&self, name: &str, path: &Path) -> Result<()> {
        let mut options = tokio::fs::File::options();
        self.get(name, options.write(true).create_new(true).mode(0o600).open(path).await?).await
    }

    async fn get_value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let mut bytes = Vec::new();
        self.get(name, &mut bytes).await?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// A read would otherwise wait for ever for a server that has gone away.
    async fn get(&self, name: &str, mut to: impl AsyncWrite + Unpin) -> Result<()> {
        let (mut object, mut buffer) = (self.0.get(name).await?, vec![0; 1 << 17]);
        while let count @ 1.. = tokio::time::timeout(2 * SILENCE, object.read(&mut buffer)).await?? {
            to.write_all(&buffer[..count]).await?;
        }
        Ok(to.flush().await?)
    }

    /// What this misses expires by itself.
    async fn discard(&self, name: &str) {
        self.0.delete(name).await.ok();
    }
}

/// Waits for one message, for about `patience`.
async fn receive(consumer: &PullConsumer, patience: Duration) -> Result<Option<Message>> {
    let batch = async {
        consumer.batch().max_messages(1).expires(patience).messages().await?.next().await.transpose()
    };
    tokio::time::timeout(patience + SILENCE, batch).await?
}

async fn publish(context: &jetstream::Context, subject: String, message: &impl Serialize) -> Result<()> {
    context.publish(subject, serde_json::to_vec(message)?.into()).await?.await?;
    Ok(())
}
