//! The health check, and metrics in Prometheus's text format.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::api::Status;
use super::{Shared, read};
use crate::Result;

/// Needs no token, and so gives no reason.
pub async fn health(State(daemon): Shared) -> (StatusCode, &'static str) {
    match read(daemon, |_, daemon| Ok(daemon.troubles().is_empty())).await {
        Ok(true) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "in trouble; see /api/status or the log\n"),
    }
}

pub async fn prometheus(State(daemon): Shared) -> Result<impl IntoResponse> {
    let Status { findings, queue, running, troubles, .. } = read(daemon, Status::of).await?;
    let states = [
        (r#"{state="regressed"}"#, findings.regressed),
        (r#"{state="new"}"#, findings.new),
        (r#"{state="accepted"}"#, findings.accepted),
        (r#"{state="fixed"}"#, findings.fixed),
    ];
    let waiting = [(r#"{place="inbox"}"#, queue.inbox), (r#"{place="queue"}"#, queue.queued)];
    let text = [
        family("findings", "Findings in each state.", &states),
        family("traces_waiting", "Traces that are still to be checked.", &waiting),
        family("traces_checked_total", "Traces that have been checked.", &[("", queue.done)]),
        family("traces_set_aside", "Traces that could not be checked.", &[("", queue.set_aside)]),
        family("traces_stored_bytes", "What counts against the quota.", &[("", queue.stored_bytes)]),
        family("jobs_running", "Jobs under way, here or on workers.", &[("", running.len() as u64)]),
        family("troubles", "Parts of the daemon that are failing.", &[("", troubles.len() as u64)]),
    ];
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text.concat()))
}

fn family(name: &str, help: &str, samples: &[(&str, u64)]) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples: String =
        samples.iter().map(|(labels, value)| format!("racewit_{name}{labels} {value}\n")).collect();
    format!("# HELP racewit_{name} {help}\n# TYPE racewit_{name} {kind}\n{samples}")
}
