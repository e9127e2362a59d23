//! MCP over Streamable HTTP. No revision gets a session, so any replica can answer any request.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes},
    http::{Method, Request, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use rmcp::model::{CallToolRequestMethod, JsonRpcVersion2_0, RequestId};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde::Deserialize;
use serde_json::{Map, Value};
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
    // Made for each request, since even the server's instructions depend on the caller.
    let handler = Handler { service, principal, _place: Some(Arc::new(place)) };
    if let Some(call) = plain_call(&parts, &body) {
        return answer_directly(handler, call, stopping).await;
    }
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(usize::MAX)
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_cancellation_token(stopping.clone());
    let server = StreamableHttpService::new(
        move || Ok(handler.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    server.handle(Request::from_parts(parts, Body::from(body))).await.map(Body::new)
}

/// A tool call of a revision before 2026, with nothing but a name and arguments.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainCall {
    #[serde(rename = "jsonrpc")]
    _version: JsonRpcVersion2_0,
    #[serde(rename = "method")]
    _method: CallToolRequestMethod,
    id: RequestId,
    #[serde(deserialize_with = "from_object")]
    params: PlainParams,
}

struct PlainParams {
    name: String,
    arguments: Map<String, Value>,
}

fn from_object<'de, D: serde::Deserializer<'de>>(from: D) -> Result<PlainParams, D::Error> {
    let mut fields = Map::deserialize(from)?;
    match (fields.remove("name"), fields.remove("arguments").unwrap_or_else(|| Map::new().into())) {
        (Some(Value::String(name)), Value::Object(arguments)) if fields.is_empty() => {
            Ok(PlainParams { name, arguments })
        }
        _ => Err(serde::de::Error::custom("not a plain call")),
    }
}

/// rmcp starts and ends a whole session for each request, which costs more than a key lookup does. The commonest
/// request has nothing to negotiate, ask or report, so it goes without. Any other, valid or not, is rmcp's.
fn plain_call(parts: &Parts, body: &[u8]) -> Option<PlainCall> {
    let has = |name: &str, values: &[&str]| {
        let mut given = parts.headers.get_all(name).iter();
        given.next().is_some_and(|first| values.iter().any(|value| first == value)) && given.next().is_none()
    };
    // serde would read a struct from an array too.
    let is_plain = parts.method == Method::POST
        && body.starts_with(b"{")
        && has("accept", &["application/json, text/event-stream"])
        && has("content-type", &["application/json"])
        && has("mcp-protocol-version", &["2025-03-26", "2025-06-18", "2025-11-25"])
        && parts.headers.keys().filter(|name| name.as_str().starts_with("mcp-")).count() == 1;
    is_plain.then(|| serde_json::from_slice(body).ok()).flatten()
}

async fn answer_directly(handler: Handler, call: PlainCall, stopping: &CancellationToken) -> Response {
    // The call is a task of its own, so that it is cancelled and audited if its client goes.
    let cancel = stopping.child_token();
    let _on_leaving = cancel.clone().drop_guard();
    let answer = tokio::spawn(async move {
        let request = handler.request(&call.params.name, call.params.arguments);
        handler.service.worded(handler.service.call(request, cancel.cancelled()).await)
    });
    let Ok(worded) = answer.await else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let (is_error, Ok(text) | Err(text)) = (worded.is_err(), worded);
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":{},"result":{{"content":[{{"type":"text","text":{}}}],"isError":{is_error}}}}}"#,
        call.id.into_json_value(),
        Value::from(text),
    );
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// The tool that a request's body calls, if it calls one.
pub fn called_tool(body: &[u8]) -> Option<String> {
    let request: serde_json::Value = serde_json::from_slice(body).ok()?;
    request["params"]["name"].as_str().filter(|_| request["method"] == "tools/call").map(str::to_owned)
}
