//! Asks the person behind a client to approve a held command.
//!
//! With `initialize`, the server sends a request and waits. In the stateless revision it answers
//! "input required", and the client repeats the call with the person's answer.

use std::time::Duration;

use rmcp::{
    RoleServer,
    model::{
        CallToolRequestParams, ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult,
        ElicitationAction, InputRequest, InputRequiredResult, ProtocolVersion,
    },
    service::RequestContext,
};
use serde_json::json;

const KEY: &str = "approve";

/// How a client can be asked.
#[derive(PartialEq)]
pub enum Way {
    Not,
    ByRequest,
    ByResult,
}

pub fn way(context: &RequestContext<RoleServer>) -> Way {
    // A client that names no mode has forms.
    let elicitation = context.client_capabilities().and_then(|capabilities| capabilities.elicitation.clone());
    match elicitation.filter(|modes| modes.form.is_some() || modes.url.is_none()) {
        None => Way::Not,
        Some(_)
            if context
                .protocol_version()
                .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str()) =>
        {
            Way::ByResult
        }
        Some(_) => Way::ByRequest,
    }
}

/// The form has a field that must be set, since some clients accept an empty form by themselves.
fn question(prompt: &str) -> Option<ElicitRequest> {
    let schema = json!({"type": "object", "properties": {KEY: {"type": "boolean", "title": "Run this command"}}, "required": [KEY]});
    let message = format!("The assistant wants to run this:\n\n{prompt}");
    Some(ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema: serde_json::from_value(schema).ok()?,
    }))
}

/// None if the person closed the form without answering.
fn verdict(answer: &ElicitResult) -> Option<bool> {
    match answer.action {
        ElicitationAction::Accept => answer.content.as_ref()?.get(KEY)?.as_bool(),
        ElicitationAction::Decline => Some(false),
        _ => None,
    }
}

pub async fn by_request(
    context: &RequestContext<RoleServer>,
    prompt: &str,
    patience: Duration,
) -> Option<bool> {
    let asked = tokio::time::timeout(patience, context.peer.send_request(question(prompt)?.into()));
    match context.ct.run_until_cancelled(asked).await? {
        Ok(Ok(ClientResult::ElicitResult(answer))) => verdict(&answer),
        _ => None,
    }
}

/// The state is only the command's id. The store knows whose it is, and that it is used once.
pub fn by_result(id: &str, prompt: &str) -> Option<InputRequiredResult> {
    Some(InputRequiredResult::new(
        Some([(KEY.to_owned(), InputRequest::Elicitation(question(prompt)?))].into()),
        Some(id.to_owned()),
    ))
}

/// The id and the answer that a repeated call brings.
pub fn answer_in(params: &CallToolRequestParams) -> Option<(String, Option<bool>)> {
    let answer = params
        .input_responses
        .as_ref()
        .and_then(|responses| serde_json::from_value(responses.get(KEY)?.clone()).ok());
    Some((params.request_state.clone()?, answer.as_ref().and_then(verdict)))
}
