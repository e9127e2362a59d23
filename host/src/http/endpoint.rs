//! `/mcp`, `/health` and `/metrics`.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use serde_json::json;

use super::{Server, callers, edge::Visit};
use crate::{activity, failure::Failure, mcp};

const BODY_LIMIT: Duration = Duration::from_secs(30);

/// A request that is turned away, in the form of an OAuth error.
pub struct Refusal {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    header: Option<(HeaderName, String)>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), header: None }
    }

    pub fn bad(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn too_many(code: &'static str, message: impl Into<String>, seconds: u64) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, code, message).with(header::RETRY_AFTER, seconds.to_string())
    }

    pub fn with(self, name: HeaderName, value: String) -> Self {
        Self { header: Some((name, value)), ..self }
    }
}

/// The cause is for the operator, and not for a stranger.
impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        tracing::error!("{}", failure.message);
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "temporarily_unavailable",
            "the server cannot do this now; its log says why",
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        activity::tracked().turned_away(self.code);
        (
            self.status,
            AppendHeaders(self.header),
            Json(json!({"error": self.code, "error_description": self.message})),
        )
            .into_response()
    }
}

pub async fn mcp(
    State(server): State<Arc<Server>>,
    Extension(visit): Extension<Visit>,
    request: Request,
) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let caller = callers::identify(&visit, &parts.headers).await?;
    let seat = caller.seat(&visit.site)?;
    let mut place = caller.admit(&visit.site, seat)?;

    let most = visit.site.config.max_body_bytes;
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            format!("a request may have {most} bytes (max_body_bytes)"),
        )
    };
    if hyper::body::Body::size_hint(&body).lower() > most as u64 {
        return Err(too_large());
    }
    let body = tokio::time::timeout(BODY_LIMIT, axum::body::to_bytes(body, most)).await;
    let body = body
        .map_err(|_| {
            Refusal::new(StatusCode::REQUEST_TIMEOUT, "body_too_slow", "the body did not arrive in time")
        })?
        .map_err(|_| too_large())?;

    if mcp::has_too_many_values(&body) {
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", mcp::TOO_MANY_VALUES));
    }
    callers::widen(&mut place, &visit.site, body.len())?;
    let service = if caller.may_write { &seat.full } else { &seat.read_only };
    let withheld = |name: String| {
        [&seat.full, service].map(|service| service.offers(service.unprefixed(&name))) == [true, false]
    };
    if seat.full.tools.len() > service.tools.len() && mcp::called_tool(&body).is_some_and(withheld) {
        return Err(callers::challenge(
            &visit,
            StatusCode::FORBIDDEN,
            "insufficient_scope",
            "this tool needs the scope db:write",
        ));
    }
    let headers = parts.headers.clone();
    // Dropping the answer stops the call, as when its client goes.
    tokio::select! {
    biased;
    answer = mcp::answer_http(service.clone(), caller.principal, place, &server.stopping, (parts, body)) => Ok(answer),
    refusal = shut_out(&server, visit.clone(), &headers) => Err(refusal),
    }
}

/// Completes if a reload takes away a caller's token or role.
async fn shut_out(server: &Server, mut visit: Visit, headers: &HeaderMap) -> Refusal {
    loop {
        visit.site.replaced.cancelled().await;
        visit.site = server.site();
        if let Err(refusal) =
            callers::identify(&visit, headers).await.and_then(|caller| caller.seat(&visit.site).map(drop))
        {
            return refusal;
        }
    }
}

pub async fn metrics(Extension(visit): Extension<Visit>, headers: HeaderMap) -> Result<Response, Refusal> {
    callers::identify(&visit, &headers).await?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        activity::tracked().metrics(),
    )
        .into_response())
}

pub async fn health() -> Response {
    Json(json!({"ok": true})).into_response()
}

pub async fn not_found() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "not_found", "MCP is served at /mcp")
}
