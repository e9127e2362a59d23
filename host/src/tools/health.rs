//! `db_health`: what is slow, blocked or wasteful on a server.

use sqldock_plugin_api::{Capability, Cell};

use super::{
    Argument, CONNECTION, Kind, Needs, Tool,
    catalog::{OFFSET, listing, optional},
};
use crate::{failure::Failure, ops::catalog, spelling::advice};

pub const DB_HEALTH: Tool = Tool {
    name: "db_health",
    description: "Report slow statements, blocking locks, index faults, bloat and connection pressure.",
    needs: Needs::Picked(Capability::Health),
    arguments: &[Argument::optional("check", Kind::Text).help("Only this one"), OFFSET, CONNECTION],
    handler: |context| {
        let database = context.cleared_database("health", &[])?;
        let mut findings = catalog::health(context.call, database)?;
        if let Some(check) = context.arguments.text("check") {
            let hint = advice(
                check,
                findings
                    .iter()
                    .map(|finding| finding.check.as_str())
                    .collect::<std::collections::BTreeSet<_>>(),
            );
            findings.retain(|finding| finding.check.contains(check));
            if findings.is_empty() {
                return Err(Failure::arguments(format!("nothing comes under `{check}`")).hint(hint));
            }
        }
        let tables: Vec<_> =
            findings.iter().map(|finding| finding.table.as_ref().map(ToString::to_string)).collect();
        let rows = findings.iter().zip(&tables).map(|(finding, table)| {
            [
                Cell::text(&finding.check),
                optional(table),
                Cell::text(&finding.text),
                optional(&finding.statement),
            ]
        });
        listing(
            context,
            Some(database),
            "findings",
            ["check", "table", "finding", "statement"],
            rows.collect(),
        )
    },
};
