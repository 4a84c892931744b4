//! Receives a trace as the body of a request, which goes to the disk as it comes.

use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use indicatif::DecimalBytes;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Shared, blocking, refusal};
use crate::intake::{Origin, Receipt};
use crate::{Error, Labels, Result, Time};

/// A sender that is silent for this long has gone.
const SILENCE: Duration = Duration::from_secs(120);
const LONGEST_NAME: usize = 255;

pub async fn receive(
    State(daemon): Shared,
    Query(query): Query<Vec<(String, String)>>,
    body: Body,
) -> Result<Response> {
    let Some(size) = body.size_hint().exact() else {
        return Ok(refusal(StatusCode::LENGTH_REQUIRED, "an upload needs a Content-Length"));
    };
    if size > daemon.settings.max_upload {
        let limit = DecimalBytes(daemon.settings.max_upload);
        let reason =
            format!("the daemon takes at most {limit}; raise its --max-upload, or record with --max-size");
        return Ok(refusal(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    let origin = origin(query)?;
    let pieces = stream::try_unfold(body.into_data_stream(), async |mut pieces| {
        let piece =
            tokio::time::timeout(SILENCE, pieces.next()).await?.transpose().map_err(io::Error::other)?;
        io::Result::Ok(piece.map(|piece| (piece, pieces)))
    });
    let bytes = SyncIoBridge::new(StreamReader::new(Box::pin(pieces)));
    let receipt = blocking(move || daemon.admit(bytes, size, origin)).await?;
    let status = match receipt {
        Receipt::Queued => StatusCode::ACCEPTED,
        Receipt::Duplicate => StatusCode::OK,
        Receipt::SetAside { .. } => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Ok((status, Json(receipt)).into_response())
}

fn origin(query: Vec<(String, String)>) -> Result<Origin> {
    let (mut name, mut recorded, mut labels) = ("upload".to_owned(), Time::now(), Vec::new());
    for (key, value) in query {
        match key.as_str() {
            "name" => name = value.chars().take(LONGEST_NAME).collect(),
            "recorded" => recorded = Time::parse_past(&value).map_err(Error::Usage)?,
            "label" => labels.push(value.parse()?),
            _ => {
                return Err(Error::Usage(format!(
                    "an upload takes name, recorded and label, but not {key:?}"
                )));
            }
        }
    }
    Ok(Origin { name, labels: Labels::new(labels)?, recorded })
}
