//! Held commands.

use serde_json::{Value, json};

use crate::{
    approvals::Held,
    failure::Result,
    render::fit,
    tools::{Context, approvals::run_held},
};

fn summary(held: Held) -> Value {
    let mut summary = held.about;
    summary["approvalId"] = held.id.into();
    summary
}

/// For these tools a held command is no error.
pub fn held_reply(id: &str, mut about: Box<Value>, instructions: &str) -> String {
    about.as_object_mut().and_then(|fields| fields.remove("createdAt"));
    (about["status"], about["approvalId"], about["instructions"]) =
        ("approval_required".into(), id.into(), instructions.into());
    about.to_string()
}

pub fn run(context: &Context<'_>) -> Result<String> {
    let (service, id, principal) =
        (context.service, context.arguments.needed("approvalId"), context.call.record().principal.clone());
    if service.client_approves && service.approvals.get(id, Some(&principal))?.0.status == "pending" {
        service.decide(id, Some(&principal), true, &format!("{principal} (client)"))?;
    }
    run_held(context, id)
}

pub fn list(context: &Context<'_>) -> Result<String> {
    let principal = context.call.record().principal.clone();
    let open = context.service.approvals.open(Some(&principal))?;
    Ok(fit(open.into_iter().map(summary).collect(), &context.call.budget))
}

pub fn cancel(context: &Context<'_>) -> Result<String> {
    let principal = context.call.record().principal.clone();
    let held = context.service.approvals.cancel(context.arguments.needed("approvalId"), &principal)?;
    Ok(fit(json!({"cancelled": true, "approval": summary(held)}), &context.call.budget))
}
