//! The web page and the JSON API.

mod api;
mod guard;
mod metrics;
mod pages;
mod query;
mod upload;

use std::io::ErrorKind;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::json;

use crate::daemon::Daemon;
use crate::store::Store;
use crate::{Error, Result};

type Shared = State<Arc<Daemon>>;

pub fn router(daemon: Arc<Daemon>) -> Router {
    let private = Router::new()
        .route("/", get(pages::findings))
        .route("/findings/{id}", get(pages::finding))
        .route("/traces", get(pages::traces))
        .route("/api/findings", get(api::findings))
        .route("/api/findings/{id}", get(api::finding))
        .route("/api/findings/{id}/occurrences", get(api::occurrences))
        .route("/api/findings/{id}/witness", get(api::witness))
        .route("/api/findings/{id}/effect-witness", get(api::effect_witness))
        .route("/api/findings/{id}/accept", post(api::accept))
        .route("/api/findings/{id}/reopen", post(api::reopen))
        .route("/api/traces", get(api::traces).post(upload::receive))
        .route("/api/digest", get(api::digest))
        .route("/api/status", get(api::status))
        .route("/metrics", get(metrics::prometheus))
        .fallback(async || refusal(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(middleware::from_fn_with_state(daemon.clone(), guard::require_token));
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/healthz", get(metrics::health))
        .route("/assets/page.js", asset("text/javascript", include_str!("page.js")))
        .route("/assets/page.css", asset("text/css", include_str!("page.css")))
        .route("/assets/report.css", asset("text/css", racewit_report::html::STYLESHEET))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .merge(private)
        .layer(middleware::from_fn_with_state(daemon.clone(), guard::check_origin))
        .with_state(daemon)
}

/// Runs what may block on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?
}

/// A request reads through its own connection, so that it never waits for a write.
async fn read<T: Send + 'static>(
    daemon: Arc<Daemon>,
    work: impl FnOnce(&Store, &Daemon) -> Result<T> + Send + 'static,
) -> Result<T> {
    blocking(move || work(&Store::open(daemon.folder())?, &daemon)).await
}

fn refusal(status: StatusCode, reason: impl ToString) -> Response {
    (status, Json(json!({ "error": reason.to_string() }))).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Error::Usage(_) => StatusCode::BAD_REQUEST,
            Error::Unknown(_) => StatusCode::NOT_FOUND,
            Error::NotNow(_) => StatusCode::INSUFFICIENT_STORAGE,
            Error::Io(error) if error.kind() == ErrorKind::StorageFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        refusal(status, self)
    }
}
