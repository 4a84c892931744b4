//! A running daemon on loopback, whose folder is `state` within a test's.

mod crowd;
mod nats;
mod night;

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;
use ureq::http::Request;

use crate::{Folder, Outcome, Running, racewit_binary};
pub use crowd::crowd;
pub use nats::Nats;
pub use night::{Night, Service, Variant};

/// Polls until `condition` holds. Only a hang should use up the time.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub struct Daemon {
    pub process: Running,
    /// Without a slash at the end.
    pub url: String,
    pub token: String,
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

impl Daemon {
    /// It explores only if `flags` say so.
    pub fn command(folder: &Folder, flags: &[&str]) -> Command {
        let mut command = folder.command(racewit_binary());
        command.args(["daemon", "--dir", "state", "--listen", "127.0.0.1:0"]).args(flags);
        if !flags.contains(&"--explore") {
            command.args(["--explore", "0"]);
        }
        command
    }

    #[track_caller]
    pub fn start(folder: &Folder, flags: &[&str]) -> Daemon {
        Daemon::adopt(folder, Running::start(&mut Daemon::command(folder, flags)))
    }

    /// Waits until the process listens.
    #[track_caller]
    pub fn adopt(folder: &Folder, mut process: Running) -> Daemon {
        process.await_error("taking up traces");
        let url =
            process.errors().split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned();
        let token = String::from_utf8(folder.read("state/token")).unwrap().trim().into();
        Daemon { process, url: url.trim_end_matches('/').into(), token }
    }

    /// Sends exactly these headers, and so no token unless they hold it.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent: ureq::Agent = config.timeout_global(Some(Duration::from_secs(120))).build().into();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = match method {
            "GET" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        }
        .unwrap_or_else(|error| panic!("{path}: {error}\n{}", self.process.errors()));
        let body = response.body_mut().with_config().limit(u64::MAX).read_to_vec().unwrap();
        Reply { status: response.status().as_u16(), body }
    }

    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        let reply = self.send("GET", path, &[("authorization", &self.bearer())], &[]);
        assert_eq!(reply.status, 200, "{path}: {}", reply.text());
        reply
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.get(path).body).unwrap()
    }

    /// One of the numbers that describe the queue.
    #[track_caller]
    pub fn queue(&self, field: &str) -> u64 {
        self.json("/api/status")["queue"][field].as_u64().unwrap()
    }

    pub fn is_drained(&self) -> bool {
        let queue = &self.json("/api/status")["queue"];
        ["inbox", "queued", "unsettled_builds"].iter().all(|field| queue[field] == 0)
    }

    /// Waits until it has checked so many traces, however long that takes while it gets on.
    #[track_caller]
    pub fn await_checked(&self, traces: usize) {
        while self.queue("done") < traces as u64 {
            assert!(!self.is_drained() || self.queue("done") >= traces as u64, "traces are lost");
            self.await_progress();
        }
    }

    #[track_caller]
    fn await_progress(&self) {
        let before = self.queue("done");
        eventually("the daemon gets on", || {
            std::thread::sleep(Duration::from_millis(100));
            self.queue("done") > before || self.is_drained()
        });
    }

    /// Waits until everything that it has been given is checked, and gives the findings.
    #[track_caller]
    pub fn drain(&self) -> Vec<Value> {
        while !self.is_drained() {
            self.await_progress();
        }
        self.findings()
    }

    #[track_caller]
    pub fn findings(&self) -> Vec<Value> {
        self.json("/api/findings?limit=1000")["findings"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn end(mut self, signal: Signal) -> Outcome {
        self.process.signal(signal);
        self.process.finish()
    }
}
