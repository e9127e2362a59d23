//! Requests to the REST API, with its documented retries, and its errors.

use std::time::Duration;

use reqwest::{Client, StatusCode};
use serde_json::Value;
use sqldock_plugin_api::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    credentials::Signer,
    settings::{Settings, bad, is_loopback},
};

/// The pause before each further try, which is shortened by chance so that callers spread out.
const PAUSES_MS: [u64; 5] = [250, 500, 1_000, 2_000, 4_000];
const PASSING_REASONS: [&str; 4] = ["rateLimitExceeded", "backendError", "internalError", "badGateway"];

pub type Query<'q> = [(&'q str, String)];

pub struct Api {
    pub settings: Settings,
    /// Cancelled by the host, after which the connection starts nothing new.
    pub stop: CancellationToken,
    client: Client,
    signer: Signer,
}

impl Api {
    pub fn new(settings: Settings) -> Result<Self> {
        let mut client = Client::builder()
            .user_agent(concat!("sqldock/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(60));
        if is_loopback(&settings.endpoint) {
            client = client.no_proxy();
        }
        let client = client.build().map_err(bad)?;
        Ok(Self { signer: settings.credentials.signer()?, settings, stop: CancellationToken::new(), client })
    }

    /// A GET of a path under `projects`, which the host can stop.
    pub async fn get(&self, path: &[&str], query: &Query<'_>) -> Result<Value> {
        self.stop.run_until_cancelled(self.send(path, query, None)).await.unwrap_or_else(|| Err(stopped()))
    }

    /// Every item under `key`, through all of a list's pages.
    pub async fn list(&self, path: &[&str], key: &str) -> Result<Vec<Value>> {
        let (mut items, mut query) = (Vec::new(), vec![("maxResults", "1000".to_owned())]);
        loop {
            let mut page = self.get(path, &query).await?;
            items.append(page.get_mut(key).and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()));
            let Some(token) = page["nextPageToken"].as_str().filter(|token| !token.is_empty()) else {
                return Ok(items);
            };
            query.splice(1.., [("pageToken", token.to_owned())]);
        }
    }

    /// A POST if there is a body. Each request that the driver makes is safe to repeat.
    pub async fn send(&self, path: &[&str], query: &Query<'_>, body: Option<&Value>) -> Result<Value> {
        let mut attempt = 0;
        loop {
            match self.try_once(path, query, body).await {
                Err(error) if error.kind == ErrorKind::Connection && self.pause(attempt).await => {
                    attempt += 1
                }
                // An earlier try may have arrived, before the token ran out.
                Err(mut error) if attempt > 0 && error.kind == ErrorKind::Settings => {
                    error.kind = ErrorKind::Connection;
                    return Err(error);
                }
                done => return done,
            }
        }
    }

    /// Waits after a failed attempt, and says whether to make another.
    pub async fn pause(&self, attempt: usize) -> bool {
        let Some(&longest) = PAUSES_MS.get(attempt) else { return false };
        let pause = tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest)));
        self.stop.run_until_cancelled(pause).await.is_some()
    }

    async fn try_once(&self, path: &[&str], query: &Query<'_>, body: Option<&Value>) -> Result<Value> {
        let mut url = self.settings.endpoint.clone();
        let prefix: &[_] = if url.path().contains("/bigquery/v2") { &[] } else { &["bigquery", "v2"] };
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(prefix).push("projects").extend(path);
        }
        let request = body
            .map_or_else(|| self.client.get(url.clone()), |body| self.client.post(url.clone()).json(body));
        let request =
            request.query(&[("prettyPrint", "false")]).query(query).headers(self.signer.headers().await?);
        let response = request.send().await.map_err(unreachable)?;
        let (status, bytes) = (response.status(), response.bytes().await.map_err(unreachable)?);
        match serde_json::from_slice::<Value>(&bytes) {
            Ok(answer) if status.is_success() && answer.is_object() => Ok(answer),
            answer => Err(refusal(status, &answer.unwrap_or_default())),
        }
    }
}

pub fn stopped() -> Error {
    Error::new(ErrorKind::Interrupted, "the job was stopped")
}

fn unreachable(error: reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Error::new(ErrorKind::Connection, format!("BigQuery cannot be reached: {cause}"))
}

/// A proxy's answer may be anything, so only the status is sure to be there.
fn refusal(status: StatusCode, answer: &Value) -> Error {
    let first = &answer["error"]["errors"][0];
    let mut error = engine_error(first);
    if let Some(message) = answer["error"]["message"].as_str().filter(|_| error.message.is_empty()) {
        error.message = message.to_owned();
    } else if error.message.is_empty() {
        error.message = format!("the answer, with status {status}, is not BigQuery's");
    }
    match status.as_u16() {
        401 => {
            (error.kind, error.hint) =
                (ErrorKind::Settings, Some("the credentials are wrong or have expired".into()))
        }
        429 | 500 | 502..=504 if error.code.is_none() => error.kind = ErrorKind::Connection,
        _ => {}
    }
    error
}

/// An error that is worth another try has the kind `Connection`.
pub fn engine_error(error: &Value) -> Error {
    let (reason, message) = (error["reason"].as_str(), error["message"].as_str().unwrap_or_default());
    let kind = match reason.unwrap_or_default() {
        "bytesBilledLimitExceeded" => return too_costly(message),
        reason if PASSING_REASONS.contains(&reason) => ErrorKind::Connection,
        "stopped" | "timeout" => ErrorKind::Interrupted,
        "notFound" => ErrorKind::UnknownName,
        _ if ["Unrecognized name", "Function not found", "Name "]
            .iter()
            .any(|start| message.starts_with(start)) =>
        {
            ErrorKind::UnknownName
        }
        _ if message.starts_with("Syntax error") => ErrorKind::Syntax,
        _ => ErrorKind::Statement,
    };
    let mut failure = Error::new(kind, message);
    failure.code = reason.map(str::to_owned);
    failure
}

pub fn too_costly(message: &str) -> Error {
    let mut error = Error::new(ErrorKind::Cost, message)
        .with_hint("select fewer columns, or filter on the partition; LIMIT saves nothing");
    error.code = Some("max_bytes_billed".into());
    error
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The API writes 64-bit numbers as strings.
pub fn count(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// The API leaves an empty list out.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
