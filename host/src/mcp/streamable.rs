//! MCP over Streamable HTTP. No revision gets a session, so any replica can answer any request.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes},
    http::{Request, request::Parts},
    response::Response,
};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::handler::Handler;
use crate::service::Service;

/// Answers one request of a known caller. Its host, origin and size have been checked.
pub async fn answer_http(
    service: Arc<Service>,
    principal: String,
    place: OwnedSemaphorePermit,
    stopping: &CancellationToken,
    (parts, body): (Parts, Bytes),
) -> Response {
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(usize::MAX)
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_cancellation_token(stopping.clone());
    // Made for each request, since even the server's instructions depend on the caller.
    let handler = Handler { service, principal, _place: Some(Arc::new(place)) };
    let server = StreamableHttpService::new(
        move || Ok(handler.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    server.handle(Request::from_parts(parts, Body::from(body))).await.map(Body::new)
}

/// The tool that a request's body calls, if it calls one.
pub fn called_tool(body: &[u8]) -> Option<String> {
    let request: serde_json::Value = serde_json::from_slice(body).ok()?;
    request["params"]["name"].as_str().filter(|_| request["method"] == "tools/call").map(str::to_owned)
}
