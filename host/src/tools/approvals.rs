//! The tools for held commands. They run, list and cancel; none can approve.

use sqldock_plugin_api::Cell;

use super::{Argument, Context, Kind, Needs, Tool, catalog::listing_page};
use crate::{approvals::not_usable, failure::Result};

const ID: Argument = Argument::required("id", Kind::Text);

pub const APPROVAL_RUN: Tool = Tool {
    name: "approval_run",
    description: "Run a held command that the user has approved. It runs once.",
    needs: Needs::Approvals { read_only: false },
    arguments: &[ID],
    handler: |context| run_held(context, context.arguments.needed("id")),
};

pub fn run_held(context: &Context<'_>, id: &str) -> Result<String> {
    let principal = context.call.record().principal.clone();
    let (held, arguments) = context.service.approvals.get(id, Some(&principal))?;
    if held.status != "approved" {
        return Err(not_usable(&held));
    }
    // It passes every rule again, as they stand now.
    super::find(&held.tool, &context.service.tools)?.run(context.service, context.call, arguments, Some(id))
}

pub const APPROVALS_LIST: Tool = Tool {
    name: "approvals_list",
    description: "List your held commands.",
    needs: Needs::Approvals { read_only: true },
    arguments: &[],
    handler: |context| {
        let principal = context.call.record().principal.clone();
        let open = context.service.approvals.open(Some(&principal))?;
        let rows = open.iter().map(|held| {
            [
                Cell::text(&held.id),
                Cell::text(&held.status),
                Cell::Int(held.seconds_left),
                Cell::text(&held.prompt),
            ]
        });
        let page = listing_page(
            context,
            None,
            "approvals",
            ["id", "status", "seconds_left", "command"],
            &rows.collect::<Vec<_>>(),
        );
        context.reply(page, &[], "cancel some")
    },
};

pub const APPROVAL_CANCEL: Tool = Tool {
    name: "approval_cancel",
    description: "Withdraw a held command.",
    needs: Needs::Approvals { read_only: false },
    arguments: &[ID],
    handler: |context| {
        let principal = context.call.record().principal.clone();
        let held = context.service.approvals.cancel(context.arguments.needed("id"), &principal)?;
        context.record_reply(
            None,
            &[("id", Cell::text(&held.id)), ("status", Cell::text("cancelled"))],
            "it will not run",
        )
    },
};
