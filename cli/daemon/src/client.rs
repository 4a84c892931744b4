//! Sends traces to a daemon.

use std::fs::{File, TryLockError};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

pub use crate::intake::Receipt;
use crate::{Error, Folder, Labels, Result, Time, log, read_line};

/// How long a connection may stand still. The daemon syncs a whole upload before it answers.
const STALL: Duration = Duration::from_secs(300);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Refuses what is no HTTP URL. The text is left out of the error, since it may hold a secret.
pub fn parse_url(text: &str) -> Result<Uri> {
    let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    text.parse().ok().filter(is_http).ok_or(Error::Usage("a URL starts with http:// or https://".into()))
}

/// A client for one URL, which follows no redirect and takes no proxy to this machine.
pub(crate) fn agent(url: &str) -> Result<Agent> {
    let uri = parse_url(url)?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback() || address.is_unspecified());
    #[expect(deprecated, reason = "NATS uses ring too, and the other provider takes minutes to build")]
    let provider = Arc::new(async_nats::rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
        .proxy(Proxy::try_from_env().filter(|_| !is_local))
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_await_100(Some(STALL))
        .timeout_per_read(Some(STALL))
        .timeout_per_write(Some(STALL));
    Ok(config.build().into())
}

enum Target {
    Remote {
        url: String,
        token: String,
    },
    /// A daemon on this machine may come back on another port, or with another token.
    Local(Folder),
}

pub struct Client {
    target: Target,
    /// How long to keep trying while the daemon is away or has no room.
    patience: Duration,
}

impl Client {
    pub fn remote(url: &str, token: &str, patience: Duration) -> Result<Client> {
        parse_url(url)?;
        Ok(Client { target: Target::Remote { url: url.into(), token: token.trim().into() }, patience })
    }

    pub fn local(folder: Folder, patience: Duration) -> Result<Client> {
        match folder.url() {
            Ok(_) | Err(Error::NotNow(_)) => Ok(Client { target: Target::Local(folder), patience }),
            Err(error) => Err(error),
        }
    }

    /// Sending is safe to repeat, since the daemon knows a trace by its bytes.
    pub fn submit(&self, path: &Path, labels: &Labels) -> Result<Receipt> {
        let (began, mut told) = (Instant::now(), false);
        loop {
            match self.send(path, labels) {
                Err(Error::NotNow(reason)) if began.elapsed() < self.patience => {
                    if !std::mem::replace(&mut told, true) {
                        log(format_args!(
                            "{reason}; trying again for {}",
                            humantime::format_duration(self.patience)
                        ));
                    }
                    std::thread::sleep(RETRY_INTERVAL);
                }
                result => return result,
            }
        }
    }

    fn send(&self, path: &Path, labels: &Labels) -> Result<Receipt> {
        let refuse = |reason: &str| Error::Usage(format!("{}: {reason}", path.display()));
        let metadata = path.metadata().map_err(Error::at(path))?;
        if !metadata.is_file() {
            return Err(refuse("not a plain file; name each trace"));
        }
        let file = File::open(path).map_err(Error::at(path))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::NotNow(format!("{} is still being recorded", path.display())));
        }
        file.unlock().ok();
        let (url, token) = match &self.target {
            Target::Remote { url, token } => (url.clone(), token.clone()),
            Target::Local(folder) => (folder.url()?, read_line(&folder.token_file())?),
        };
        let url = url.trim_end_matches('/');
        let request = agent(url)?
            .post(format!("{url}/api/traces"))
            .query("name", path.file_name().unwrap_or_default().to_string_lossy())
            .query("recorded", Time::from(metadata.modified()?).to_string())
            .query_pairs(labels.iter().map(|label| ("label", label)))
            .header("authorization", format!("Bearer {token}"))
            // A refusal then comes before the bytes are sent.
            .header("expect", "100-continue");
        let away = |error| Error::NotNow(format!("cannot reach the daemon at {url}: {error}"));
        let mut response = request.send(&file).map_err(away)?;
        let (status, body) = (response.status(), response.body_mut().read_to_vec().map_err(away)?);
        if let Ok(receipt) = serde_json::from_slice(&body) {
            return Ok(receipt);
        }
        let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let reason = answer["error"]
            .as_str()
            .map_or_else(|| format!("{url} answers {status}; check that a daemon is there"), Into::into);
        Err(if status.is_server_error() { Error::NotNow(reason) } else { refuse(&reason) })
    }
}
