//! Who may ask. The token travels only in a header. A cookie would be sent to every other server on
//! this machine, whatever its port.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{Shared, pages, refusal};

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Keeps out other sites' pages, and those that have pointed their own name at this machine.
pub async fn check_origin(State(daemon): Shared, request: Request, next: Next) -> Response {
    let host = text(&request, header::HOST).unwrap_or_default();
    let is_ours = |authority: Authority| {
        let name = authority.host();
        let mut names = daemon.settings.hosts.iter().map(String::as_str).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|own| own.eq_ignore_ascii_case(name))
    };
    let is_same =
        |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host));
    let mut response = if !host.parse().is_ok_and(is_ours) {
        refusal(
            StatusCode::FORBIDDEN,
            "the daemon does not answer to this host name; start it with --allow-host",
        )
    } else if !text(&request, header::ORIGIN).is_none_or(is_same) {
        refusal(StatusCode::FORBIDDEN, "requests from another site are refused")
    } else {
        next.run(request).await
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A browser is refused with a page that holds no data, whose script asks again with the token.
pub async fn require_token(State(daemon): Shared, request: Request, next: Next) -> Response {
    let credentials = text(&request, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let token =
        credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    if token.is_some_and(|token| token.trim().as_bytes().ct_eq(daemon.token.as_bytes()).into()) {
        return next.run(request).await;
    }
    let body = match text(&request, header::ACCEPT).is_some_and(|kinds| kinds.contains("text/html")) {
        true => pages::locked().into_response(),
        false => refusal(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; it is the file `token` in the daemon's folder",
        ),
    };
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
}
