//! sqldock as an HTTP server on loopback, and requests that show exactly what it answered.

use std::{process::Command, sync::LazyLock};

use serde_json::{Value, json};
use ureq::{Agent, http};

use super::{Client, Reply, eventually};

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    Agent::config_builder()
        .max_redirects(0)
        .http_status_as_error(false)
        .proxy(None)
        .max_idle_connections(0)
        .build()
        .into()
});

pub struct Web {
    pub server: Client,
    /// Its origin.
    pub url: String,
}

pub struct Answer {
    pub status: u16,
    pub body: String,
    headers: http::HeaderMap,
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{}: {}", self.status, self.body))
    }

    /// A parameter of the URL that it redirects to.
    #[track_caller]
    pub fn redirected(&self, key: &str) -> String {
        let url = url::Url::parse(self.header("location"))
            .unwrap_or_else(|_| panic!("{}: {}", self.status, self.body));
        url.query_pairs()
            .find(|(name, _)| name == key)
            .unwrap_or_else(|| panic!("no {key} in {url}"))
            .1
            .into()
    }
}

/// A GET, or a POST if there is a body.
pub fn fetch(url: &str, headers: &[(&str, &str)], body: Option<&str>) -> Answer {
    let request = http::Request::builder().uri(url).method(if body.is_some() { "POST" } else { "GET" });
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let (parts, mut body) = AGENT.run(request.body(body.unwrap_or_default()).unwrap()).unwrap().into_parts();
    Answer { status: parts.status.as_u16(), headers: parts.headers, body: body.read_to_string().unwrap() }
}

pub fn encoded(fields: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

/// Requests to an origin.
pub trait Site {
    fn origin(&self) -> &str;

    fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        fetch(&format!("{}{path}", self.origin()), headers, None)
    }

    fn submit(&self, path: &str, headers: &[(&str, &str)], fields: &[(&str, &str)]) -> Answer {
        let headers = [headers, &[("content-type", "application/x-www-form-urlencoded")]].concat();
        fetch(&format!("{}{path}", self.origin()), &headers, Some(&encoded(fields)))
    }

    fn request(&self, token: &str, method: &str, params: &Value) -> Answer {
        let headers = [
            ("authorization", &*format!("Bearer {token}")),
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            ("mcp-protocol-version", "2025-11-25"),
        ];
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        fetch(&format!("{}/mcp", self.origin()), &headers, Some(&body))
    }

    fn list_tools(&self, token: &str) -> Answer {
        self.request(token, "tools/list", &json!({}))
    }

    fn call(&self, token: &str, tool: &str, arguments: Value) -> Reply {
        Reply::of(&self.request(token, "tools/call", &json!({"name": tool, "arguments": arguments})).json())
    }

    fn query(&self, token: &str, sql: &str) -> Reply {
        self.call(token, "sql_query", json!({"sql": sql}))
    }
}

impl Site for String {
    fn origin(&self) -> &str {
        self
    }
}

impl Site for Web {
    fn origin(&self) -> &str {
        &self.url
    }
}

impl Web {
    pub fn start(command: &mut Command) -> Self {
        let mut server = Client::spawn(command.args(["--http", "127.0.0.1:0"]));
        eventually("the server listens", || {
            server.stderr().contains("/mcp\n") || server.process.try_wait().unwrap().is_some()
        });
        let stderr = server.stderr();
        let url = stderr.split_once("serving MCP at ").and_then(|(_, rest)| rest.split("/mcp").next());
        Self { url: url.unwrap_or_else(|| panic!("{stderr}")).to_owned(), server }
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.server.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

/// A port on loopback that nothing was using a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Serves JSON on loopback, as `answer` gives it for the server's origin and a request's first line and body.
pub fn mock(answer: impl Fn(&str, &str) -> Value + Send + 'static) -> String {
    mock_with_status(move |origin, request| (200, answer(origin, request)))
}

/// With the status 0, the connection is closed with no answer.
pub fn mock_with_status(mut answer: impl FnMut(&str, &str) -> (u16, Value) + Send + 'static) -> String {
    use std::io::{BufRead, BufReader, Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let own = origin.clone();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().take(5_000).map(Result::unwrap) {
            let mut reader = BufReader::new(&socket);
            let head: Vec<_> =
                (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head
                .iter()
                .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut request = head.join("\n");
            reader.take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
            let (status, body) = answer(&own, &request);
            let body = body.to_string();
            if status > 0 {
                // The client may have stopped waiting.
                let _ = write!(
                    socket,
                    "HTTP/1.1 {status} X\r\nmetadata-flavor: Google\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        }
    });
    origin
}
