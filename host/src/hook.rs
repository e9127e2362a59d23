//! The operator's policy hook: a URL that is asked about each action that the built-in rules allow.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    config::HookConfig,
    failure::{Failure, Result},
    outbound::HTTP,
};

const MAX_ANSWER_BYTES: u64 = 64 << 10;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Status {
    Accept,
    Reject,
    ApprovalRequired,
}

#[derive(Deserialize)]
struct Answer {
    status: Status,
    message: Option<String>,
}

/// Asks the hook, if there is one. It gives the hook's reason if a person must approve, and any failure refuses.
pub fn ask(hook: &HookConfig, request: &Value) -> Result<Option<String>> {
    let Some(url) = &hook.url else { return Ok(None) };
    let failed = |why: String| {
        Failure::refused("policy_hook", format!("the policy hook {why}, so nothing ran"))
            .hint("tell the operator")
    };
    // The library's messages may quote the URL, which can hold a secret.
    let unreachable = |error| match error {
        ureq::Error::Timeout(_) => failed(format!("did not answer within {} ms", hook.timeout.as_millis())),
        ureq::Error::Io(cause) => failed(format!("cannot be reached ({})", cause.kind())),
        _ => failed("cannot be reached, or its answer cannot be read".into()),
    };
    let mut post =
        HTTP.post(url).config().timeout_global(Some(hook.timeout)).build().content_type("application/json");
    if let Some(secret) = &hook.secret {
        post = post.header("Authorization", format!("Bearer {secret}"));
    }
    let mut response = post.send(request.to_string()).map_err(unreachable)?;
    if !response.status().is_success() {
        return Err(failed(format!("answered with status {}", response.status().as_u16())));
    }
    let body =
        response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec().map_err(unreachable)?;
    let answer = serde_json::from_slice::<serde_json::Map<_, _>>(&body)
        .and_then(|object| Answer::deserialize(Value::from(object)));
    match answer.map_err(|_| failed("gave none of accept, reject and approval_required".into()))? {
        Answer { status: Status::Accept, .. } => Ok(None),
        Answer { status: Status::Reject, message } => Err(Failure::refused(
            "policy_hook",
            message.unwrap_or_else(|| "the policy hook rejected this".into()),
        )),
        Answer { message, .. } => {
            Ok(Some(message.unwrap_or_else(|| "the policy hook asks for approval".into())))
        }
    }
}
