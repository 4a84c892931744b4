//! The running daemon: what its threads share, and how they start and stop.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::scheduler::{self, Board};
use crate::store::Store;
use crate::{Error, Folder, Result, Settings, inbox, log, nats, web, webhook};

/// How long requests under way may delay the exit. An upload that is cut off is sent again.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

/// Locks are taken in the order of the fields.
pub struct Daemon {
    pub settings: Settings,
    pub token: String,
    pub stop: CancellationToken,
    /// The one connection that writes. Files under its care are moved only while it is held.
    store: Mutex<Store>,
    /// Notified, under the store's lock, when there may be something new to do.
    news: Condvar,
    board: Mutex<Board>,
    /// What each part of the daemon is failing at just now.
    troubles: Mutex<BTreeMap<&'static str, String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Daemon {
    pub fn folder(&self) -> &Folder {
        &self.settings.folder
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        lock(&self.store)
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        lock(&self.board)
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn wake(&self) {
        self.news.notify_all();
    }

    /// Gives up the store until there is news, or for a second.
    pub fn await_news(&self, store: MutexGuard<'_, Store>) {
        drop(self.news.wait_timeout(store, Duration::from_secs(1)));
    }

    /// Sleeps, and says whether the daemon goes on.
    pub fn pause(&self, time: Duration) -> bool {
        drop(self.news.wait_timeout_while(self.store(), time, |_| !self.is_stopping()));
        !self.is_stopping()
    }

    /// Notes how a part of the daemon fares, and logs a trouble once.
    pub fn report(&self, part: &'static str, trouble: Option<impl ToString>) {
        let mut troubles = lock(&self.troubles);
        match trouble.map(|trouble| trouble.to_string()) {
            Some(trouble) if troubles.get(part) != Some(&trouble) => {
                log(&trouble);
                troubles.insert(part, trouble);
            }
            Some(_) => {}
            None => _ = troubles.remove(part),
        }
    }

    pub fn troubles(&self) -> Vec<String> {
        lock(&self.troubles).values().cloned().collect()
    }
}

/// A runtime, and a token that SIGTERM and SIGINT cancel.
pub fn runtime() -> Result<(tokio::runtime::Runtime, CancellationToken)> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (runtime.block_on(async { signal(kind) })?, stop.clone());
        runtime.spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok((runtime, stop))
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(settings: Settings) -> Result<()> {
    let _lock = settings.folder.take()?;
    let (runtime, stop) = runtime()?;
    let store = Store::create(&settings.folder, settings.suppressions.clone())?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind(settings.listen)).map_err(|error| {
        Error::Usage(format!("cannot listen on {}: {error}; pick another --listen", settings.listen))
    })?;
    let url = format!("http://{}/", listener.local_addr()?);
    let daemon = Arc::new(Daemon {
        token: settings.folder.token()?,
        settings,
        stop,
        store: Mutex::new(store),
        news: Condvar::new(),
        board: Mutex::default(),
        troubles: Mutex::default(),
    });
    let published = daemon.folder().publish_url(&url);
    daemon.report("url", published.as_ref().err());
    let server = axum::serve(listener, web::router(daemon.clone()));
    let server = server.with_graceful_shutdown(daemon.stop.clone().cancelled_owned());
    let server = runtime.spawn(server.into_future());
    announce(&daemon, &url);

    std::thread::scope(|scope| {
        scope.spawn(|| inbox::watch(&daemon));
        scope.spawn(|| webhook::announce(&daemon));
        for _ in 0..daemon.settings.limits.jobs {
            scope.spawn(|| scheduler::work(&daemon));
        }
        if let Some(address) = &daemon.settings.nats {
            scope.spawn(|| {
                runtime.block_on(daemon.stop.run_until_cancelled(nats::dispatch(&daemon, address)))
            });
        }
        runtime.block_on(daemon.stop.cancelled());
        drop(published);
        let _store = daemon.store();
        daemon.wake();
    });
    runtime.block_on(async { tokio::time::timeout(LAST_REQUESTS, server).await.ok() });
    runtime.shutdown_background();
    log("stopped");
    Ok(())
}

/// The token is shown on a terminal only, since logs are read by many.
fn announce(daemon: &Daemon, url: &str) {
    match std::io::stderr().is_terminal() {
        true => log(format_args!("listening on {url}#token={}", daemon.token)),
        false => log(format_args!(
            "listening on {url} with the token in {}",
            daemon.folder().token_file().display()
        )),
    }
    log(format_args!("taking up traces from {}", daemon.folder().inbox().display()));
}
