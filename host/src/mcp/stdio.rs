//! MCP on standard input and output.
//!
//! rmcp's own transport passes over a line that is not JSON in silence, and lets calls run on for seconds
//! after the client has gone. This one answers every bad line, and stops the calls.

use std::{fs::File, io, sync::Arc, time::Duration};

use rmcp::{
    ErrorData, RoleServer, ServiceExt,
    model::{
        CallToolRequest, ClientJsonRpcMessage, JsonRpcMessage, JsonRpcRequest, RequestId,
        ServerJsonRpcMessage,
    },
    transport::Transport,
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    sync::{Mutex, Notify},
};
use tokio_util::sync::CancellationToken;

use super::{
    handler::Handler,
    pipes::{self, Input, Output},
};
use crate::service::Service;

const MAX_LINE_BYTES: usize = 16 << 20;
/// A script may close its end right after writing, so quick calls are still answered.
const CLOSING_GRACE: Duration = Duration::from_millis(50);

/// Serves one client until it goes, or `shutdown` completes.
pub async fn serve_stdio(
    service: Arc<Service>,
    stdout: File,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    let (input, output) = pipes::open(stdout)?;
    let (gone, stop) = (Arc::new(Notify::new()), CancellationToken::new());
    let writer = Arc::new(Writer { output: Mutex::new(output), gone: gone.clone() });
    let lines = Lines {
        input: BufReader::with_capacity(64 << 10, input),
        line: Vec::new(),
        too_long: false,
        writer,
        started: false,
    };
    let handler = Handler { service: service.clone(), principal: "stdio".into(), _place: None };
    let serving = async {
        match handler.serve_with_ct(lines, stop.clone()).await {
            Ok(running) => drop(running.waiting().await),
            Err(error) => tracing::debug!("the session did not start: {error}"),
        }
    };
    let watching = async {
        tokio::select! {
            () = gone.notified() => tokio::time::sleep(CLOSING_GRACE).await,
            () = shutdown => {}
        }
        stop.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = serving => {}
        () = watching => {}
        () = Service::keep_tidy(|| service.clone()) => {}
    }
    service.close_idle(true).await;
    Ok(())
}

struct Writer {
    output: Mutex<Output>,
    /// Told when either stream ends.
    gone: Arc<Notify>,
}

impl Writer {
    async fn send(self: Arc<Self>, message: impl serde::Serialize) -> io::Result<()> {
        let mut line = Vec::with_capacity(1024);
        serde_json::to_writer(&mut line, &message)?;
        drop(message);
        line.push(b'\n');
        let mut output = self.output.lock().await;
        let written = async {
            output.write_all(&line).await?;
            output.flush().await
        };
        written.await.inspect_err(|_| self.gone.notify_one())
    }
}

struct Lines {
    input: BufReader<Input>,
    /// Kept here, since `receive` is dropped whenever the service has something else to do.
    line: Vec<u8>,
    /// Whether the rest of an overlong line is being passed over.
    too_long: bool,
    writer: Arc<Writer>,
    /// Whether a request has come. rmcp ends a session that starts with a response.
    started: bool,
}

impl Lines {
    fn reject(&self, id: Option<RequestId>, error: ErrorData) {
        // JSON-RPC wants the id to be null when it is unknown, and rmcp would leave it out.
        tokio::spawn(
            self.writer.clone().send(serde_json::json!({"jsonrpc": "2.0", "id": id, "error": error})),
        );
    }

    fn parse(&self, line: &[u8]) -> Option<ClientJsonRpcMessage> {
        if super::has_too_many_values(line) {
            self.reject(leading_id(line), ErrorData::invalid_request(super::TOO_MANY_VALUES, None));
            return None;
        }
        // The general parser tries each kind of request in turn, and nearly all are tool calls.
        if let Ok(call) = serde_json::from_slice::<JsonRpcRequest<CallToolRequest>>(line) {
            return Some(JsonRpcMessage::request(call.request.into(), call.id));
        }
        let mut json = match serde_json::from_slice::<Value>(line) {
            Ok(json) => json,
            Err(error) => {
                self.reject(
                    leading_id(line),
                    ErrorData::parse_error(format!("the line is not JSON: {error}"), None),
                );
                return None;
            }
        };
        if let Some(params) = json.get_mut("params").and_then(Value::as_object_mut) {
            params.retain(|_, value| !value.is_null());
        }
        let (id, has_method) = (json.get("id").cloned(), json.get("method").is_some_and(Value::is_string));
        let message = serde_json::from_str(&json.to_string()).ok();
        // A notification is never answered, even a bad one.
        if message.is_none() && (id.is_some() || !has_method) {
            let message = "expected one JSON-RPC 2.0 request: an object with `jsonrpc`, `id`, `method`, and `params` as an object";
            self.reject(
                id.and_then(|id| serde_json::from_value(id).ok()),
                ErrorData::invalid_request(message, None),
            );
        }
        message
    }
}

/// The id of a request that cannot be parsed whole, if it comes before the fault.
fn leading_id(line: &[u8]) -> Option<RequestId> {
    let head = &line[..line.len().min(200)];
    let key = head.windows(5).position(|window| window == b"\"id\":")?;
    let at_top = head[..key].iter().filter(|byte| **byte == b'{').count() == 1;
    serde_json::Deserializer::from_slice(&head[key + 5..]).into_iter().next()?.ok().filter(|_| at_top)
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.writer.clone().send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let room = (MAX_LINE_BYTES + 1 - self.line.len()) as u64;
            let read = (&mut self.input).take(room).read_until(b'\n', &mut self.line).await.unwrap_or(0);
            if read == 0 && self.line.is_empty() {
                self.writer.gone.notify_one();
                return None;
            }
            let line = std::mem::take(&mut self.line);
            let unfinished = line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n");
            if std::mem::replace(&mut self.too_long, unfinished) {
                continue;
            }
            if unfinished {
                self.reject(
                    leading_id(&line),
                    ErrorData::invalid_request("the message is longer than the limit of 16 MiB", None),
                );
                continue;
            }
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let Some(message) = (!line.is_empty()).then(|| self.parse(line)).flatten() else { continue };
            self.started |= matches!(message, JsonRpcMessage::Request(_));
            if self.started {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
