//! The tools that tell of connections: `connections_list` and `connection_info`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sqldock_plugin_api::{Cell, Info, Sink};

use super::{
    CONNECTION, Context, Needs, Tool,
    catalog::{listing_page, optional},
};
use crate::{
    config::Format,
    database::Database,
    failure::Result,
    ops::catalog,
    render::{Page, counted, fit},
};

/// With more tables than this under one set of rights, they are counted and not named.
const MAX_NAMED_TABLES: usize = 20;

pub const CONNECTIONS_LIST: Tool = Tool {
    name: "connections_list",
    description: "List the connections.",
    needs: Needs::Nothing,
    arguments: &[],
    handler: list,
};

pub const CONNECTION_INFO: Tool = Tool {
    name: "connection_info",
    description: "Test a connection and show its version, user and privileges.",
    needs: Needs::Nothing,
    arguments: &[CONNECTION],
    handler: info,
};

/// Which kinds of data rule are in force. The patterns themselves would name what they hide.
pub fn rules_in_force(database: &Database) -> Option<String> {
    let kinds: Vec<_> = database
        .policy
        .rules
        .in_force()
        .iter()
        .map(|(rule, patterns)| format!("{} ({})", rule.name(), patterns.len()))
        .collect();
    (!kinds.is_empty()).then(|| kinds.join(", "))
}

fn list(context: &Context<'_>) -> Result<String> {
    let (databases, budget) = (&context.service.databases, context.call.budget);
    let policies: Vec<_> = databases.iter().map(|database| rules_in_force(database)).collect();
    let rows = databases.iter().zip(&policies).map(|(database, policy)| {
        let status = database.status();
        let [name, engine, access, status] =
            [&database.name, &database.engine, database.policy.access.name(), status].map(Cell::text);
        [name, engine, access, status, optional(policy), optional(&database.description)]
    });
    let names = ["name", "engine", "access", "status", "policy", "description"];
    let mut page = listing_page(context, None, "connections", names, &rows.collect::<Vec<_>>());
    let (default, timeout_ms) = (&context.service.database(None)?.name, budget.timeout.as_millis() as u64);
    page.note(format!(
        "default {default}; limits: {}, {} bytes, {timeout_ms} ms",
        counted(budget.max_rows, "row"),
        budget.max_result_bytes
    ));
    page.field("default_connection", default.as_str());
    page.field("max_rows", budget.max_rows);
    page.field("max_result_bytes", budget.max_result_bytes);
    page.field("statement_timeout_ms", timeout_ms);
    context.reply(page, &[], "the operator can raise the limit")
}

fn privileges(info: &Info) -> Vec<String> {
    let mut by_rights = BTreeMap::<_, Vec<_>>::new();
    for (table, rights) in &info.table_privileges {
        by_rights.entry(rights).or_default().push(table.to_string());
    }
    let on_tables = by_rights.into_iter().map(|(rights, tables)| match tables.len() {
        ..=MAX_NAMED_TABLES => format!("{rights} ON {}", tables.join(", ")),
        many => format!("{rights} ON {many} tables"),
    });
    info.privileges.iter().cloned().chain(on_tables).collect()
}

fn info(context: &Context<'_>) -> Result<String> {
    let database = context.cleared_database("privileges", &[])?;
    let (info, unmatched) = catalog::info(context.call, database)?;
    let warnings: Vec<_> = unmatched
        .iter()
        .map(|(rule, pattern)| {
            format!("`{pattern}` in {} matches nothing; tell the operator, as it may be a typo", rule.name())
        })
        .collect();
    let own = [
        ("connection", Some(database.name.clone())),
        ("engine", Some(database.engine.clone())),
        ("access", Some(database.policy.access.name().to_owned())),
        ("policy", rules_in_force(database)),
        (
            "enforcement",
            Some(format!("each statement is judged first; {}", database.manifest()?.enforcement)),
        ),
    ];
    let own = own.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?)));
    let facts = own.chain(info.facts.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let (privileges, mut style) = (privileges(&info), context.style(Some(database), usize::MAX));

    if style.format == Format::Json {
        let typed = |value: &str| value.parse::<bool>().map_or_else(|_| Value::from(value), Value::from);
        let mut document: Value = facts.map(|(name, value)| (name, typed(value))).collect();
        (document["privileges"], document["warnings"]) = (json!(privileges), json!(warnings));
        return Ok(fit(document, &style.budget));
    }
    // These are the fields of one answer, so only the byte budget cuts them.
    style.budget.max_rows = usize::MAX;
    let mut page = Page::new(style, Some("facts"));
    page.columns(&["name", "value"]);
    let lists = [("warning", &warnings), ("privilege", &privileges)];
    let lists =
        lists.into_iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value.as_str())));
    let _ = facts.chain(lists).all(|(name, value)| page.row(&[Cell::text(name), Cell::text(value)]));
    context.reply(page, &[], "the operator can raise the limit")
}
