//! The JSON API.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use clap::ValueEnum;
use racewit_report::Format;
use serde::{Deserialize, Serialize};
use tokio_util::io::ReaderStream;

use super::query::{self, given};
use super::{Shared, blocking, read};
use crate::daemon::Daemon;
use crate::digest::Digest;
use crate::scheduler::Running;
use crate::store::{Acceptance, Detail, Entry, Listing, Night, Queue, States, Store, TraceEntry};
use crate::{Error, Result, Time, job};

const NIGHTS: usize = 21;

#[derive(Serialize)]
pub struct Status {
    pub findings: States,
    pub queue: Queue,
    pub running: Vec<Running>,
    pub troubles: Vec<String>,
    pub nights: Vec<Night>,
}

impl Status {
    pub fn of(store: &Store, daemon: &Daemon) -> Result<Status> {
        let running = daemon.board().describe();
        let (queue, findings, nights) = (store.queue()?, store.states()?, store.nights(NIGHTS)?);
        Ok(Status { findings, queue, running, troubles: daemon.troubles(), nights })
    }
}

pub async fn status(State(daemon): Shared) -> Result<Json<Status>> {
    read(daemon, Status::of).await.map(Json)
}

pub async fn findings(State(daemon): Shared, Query(query): Query<query::Findings>) -> Result<Json<Listing>> {
    read(daemon, move |store, _| store.list(&query.filter()?)).await.map(Json)
}

pub async fn finding(State(daemon): Shared, Path(id): Path<String>) -> Result<Json<Detail>> {
    read(daemon, move |store, _| store.detail(&id)).await.map(Json)
}

pub async fn occurrences(
    State(daemon): Shared,
    Path(id): Path<String>,
    Query(query): Query<query::Traces>,
) -> Result<Json<Vec<TraceEntry>>> {
    read(daemon, move |store, _| store.occurrences(&id, query.before, query.limit())).await.map(Json)
}

pub async fn traces(
    State(daemon): Shared,
    Query(query): Query<query::Traces>,
) -> Result<Json<Vec<TraceEntry>>> {
    read(daemon, move |store, _| store.traces(query.status, query.before, query.limit())).await.map(Json)
}

pub async fn witness(State(daemon): Shared, Path(id): Path<String>) -> Result<impl IntoResponse> {
    let entry = read(daemon.clone(), move |store, _| store.find(&id)).await?;
    download(&daemon, job::witness_names(&entry.finding).0).await
}

pub async fn effect_witness(State(daemon): Shared, Path(id): Path<String>) -> Result<impl IntoResponse> {
    let Entry { finding, .. } = read(daemon.clone(), move |store, _| store.find(&id)).await?;
    let lacking = || Error::Unknown(format!("{} with a witness of its effect", finding.id));
    download(&daemon, job::witness_names(&finding).1.ok_or_else(lacking)?).await
}

async fn download(daemon: &Daemon, name: String) -> Result<Response> {
    let path = daemon.folder().witnesses().join(&name);
    let file = tokio::fs::File::open(&path).await.map_err(Error::at(&path))?;
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_LENGTH, file.metadata().await?.len().to_string()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
    ];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 1 << 17))).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Accepting {
    note: String,
    bug: String,
    expires: String,
}

pub async fn accept(
    State(daemon): Shared,
    Path(id): Path<String>,
    Json(form): Json<Accepting>,
) -> Result<Json<Entry>> {
    let expires =
        given(&form.expires).map(|text| Time::parse_future(&text)).transpose().map_err(Error::Usage)?;
    let acceptance = Acceptance { note: given(&form.note), bug: given(&form.bug), expires };
    blocking(move || daemon.store().accept(&id, &acceptance)).await.map(Json)
}

pub async fn reopen(State(daemon): Shared, Path(id): Path<String>) -> Result<Json<Entry>> {
    blocking(move || daemon.store().reopen(&id)).await.map(Json)
}

#[derive(Deserialize)]
pub struct Digesting {
    since: Option<String>,
    format: Option<String>,
}

pub async fn digest(State(daemon): Shared, Query(query): Query<Digesting>) -> Result<impl IntoResponse> {
    let since = Time::parse_past(query.since.as_deref().unwrap_or("24h")).map_err(Error::Usage)?;
    let format = Format::from_str(query.format.as_deref().unwrap_or("json"), false).map_err(Error::Usage)?;
    let kind = match format {
        Format::Json | Format::Sarif => "application/json",
        _ => "text/plain; charset=utf-8",
    };
    let text = read(daemon, move |store, _| Ok(Digest::new(store, since)?.render(format, false))).await?;
    Ok(([(CONTENT_TYPE, kind)], text))
}
