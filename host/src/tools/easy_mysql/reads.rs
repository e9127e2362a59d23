//! The tools that read.

use serde_json::{Map, Value, json};
use sqldock_plugin_api::{Cell, Detail, Sink, Table, TableKind};
use sqldock_policy::{Access, Form};

use crate::{
    config::Format,
    database::Database,
    failure::{Failure, Result},
    gate::Action,
    ops::{catalog, query},
    render::{Page, Style, fit},
    tools::{
        Context,
        catalog::optional,
        query::{fetch, read},
    },
};

fn style<'a>(context: &Context<'a>) -> Style<'a> {
    Style { format: Format::Objects, ..context.style(None, usize::MAX) }
}

/// Runs a statement of the tool's own, which has passed the gate as a whole.
fn own(context: &Context<'_>, database: &Database, sql: &str) -> Result<String> {
    let judged = query::judge(context.call, database, sql, Access::ReadOnly)?;
    fetch(context, database, &judged, &[], style(context), None)
}

fn objects<const N: usize>(
    context: &Context<'_>,
    names: [&str; N],
    rows: &[[Cell<'_>; N]],
) -> Result<String> {
    let mut page = Page::new(style(context), None);
    page.columns(&names);
    let _ = rows.iter().all(|row| page.row(row));
    context.reply(page, &[], "query information_schema for the rest")
}

fn in_full(
    context: &Context<'_>,
    database: &Database,
    wanted: impl Fn(&Table) -> bool,
) -> Result<Vec<Table>> {
    let listed = catalog::tables(context.call, database, Some(""), false)?;
    database.read(context.call, |link| {
        listed
            .iter()
            .filter(|table| wanted(table))
            .map(|table| Ok(link.guard().describe(std::slice::from_ref(&table.name), Detail::Full)?.table))
            .collect()
    })
}

fn quoted(database: &Database, table: &str) -> String {
    database.policy.dialect.quote_table(&database.policy.readings(table, None).swap_remove(0))
}

pub fn query(context: &Context<'_>) -> Result<String> {
    read(context, context.database()?, context.arguments.needed("sql"), &[], style(context), None)
}

pub fn explain(context: &Context<'_>) -> Result<String> {
    let database = context.database()?;
    let statement = query::judge(context.call, database, context.arguments.needed("sql"), Access::ReadOnly)?;
    if statement.form != Form::Data {
        return Err(Failure::arguments("explain_query takes one SELECT"));
    }
    query::pass(
        &context.gate,
        database,
        &Action { statement: Some(&statement), kind: Some("explain"), ..Action::default() },
    )?;
    own(context, database, &format!("EXPLAIN {}", statement.sql()))
}

pub fn tables(context: &Context<'_>) -> Result<String> {
    let tables = catalog::tables(context.call, context.cleared_database("schema", &[])?, Some(""), false)?;
    let rows = tables.iter().filter(|table| table.kind != TableKind::View).map(|table| {
        let rows = table.estimated_rows.map_or(Cell::Null, |rows| Cell::Int(rows as i64));
        [Cell::text(&table.name.name), rows, Cell::text(table.comment.as_deref().unwrap_or_default())]
    });
    objects(context, ["TABLE_NAME", "TABLE_ROWS", "TABLE_COMMENT"], &rows.collect::<Vec<_>>())
}

pub fn views(context: &Context<'_>) -> Result<String> {
    let views =
        in_full(context, context.cleared_database("schema", &[])?, |table| table.kind == TableKind::View)?;
    let rows: Vec<_> =
        views.iter().map(|view| [Cell::text(&view.name.name), optional(&view.definition)]).collect();
    objects(context, ["TABLE_NAME", "VIEW_DEFINITION"], &rows)
}

pub fn columns(context: &Context<'_>) -> Result<String> {
    let tables: Vec<_> = context.arguments.items("tables").iter().filter_map(Value::as_str).collect();
    let (database, mut described) = (context.cleared_database("schema", &tables)?, Map::new());
    for table in tables {
        let rows = own(context, database, &format!("DESCRIBE {}", quoted(database, table)))?;
        described.insert(table.to_owned(), serde_json::from_str(&rows).unwrap_or_default());
    }
    Ok(fit(described.into(), &context.call.budget))
}

pub fn indexes(context: &Context<'_>) -> Result<String> {
    let table = context.arguments.needed("table");
    let database = context.cleared_database("schema", &[table])?;
    own(context, database, &format!("SHOW INDEX FROM {}", quoted(database, table)))
}

pub fn triggers(context: &Context<'_>) -> Result<String> {
    let database = context.cleared_database("schema", &[])?;
    if database.policy.rules.is_empty() {
        return own(context, database, "SHOW TRIGGERS");
    }
    // A trigger's text may name what is guarded, so each is judged with its table.
    let tables = in_full(context, database, |table| table.kind == TableKind::Table)?;
    let rows = tables
        .iter()
        .flat_map(|table| table.triggers.iter().map(move |trigger| (table, trigger)))
        .map(|(table, trigger)| {
            let (head, statement) = trigger.definition.split_once(" FOR EACH ROW ").unwrap_or_default();
            let (timing, event) = head.split_once(' ').unwrap_or_default();
            [&trigger.name, event, &table.name.name, statement, timing].map(Cell::text)
        });
    objects(context, ["Trigger", "Event", "Table", "Statement", "Timing"], &rows.collect::<Vec<_>>())
}

/// SHOW GRANTS itself can hold a password's hash, and the names of closed tables.
pub fn privileges(context: &Context<'_>) -> Result<String> {
    let database = context.cleared_database("privileges", &[])?;
    let (info, dialect) = (catalog::info(context.call, database)?.0, &database.policy.dialect);
    let user = info.facts.iter().find(|(name, _)| name == "user").map_or("", |(_, user)| user);
    let grantee = user
        .rsplit_once('@')
        .map(|(name, host)| format!("{}@{}", dialect.quote(name), dialect.quote(host)))
        .unwrap_or_default();
    let on_tables = info
        .table_privileges
        .iter()
        .map(|(table, rights)| format!("{rights} ON {}", dialect.quote_table(table).replace("`*`", "*")));
    let grants = info
        .privileges
        .iter()
        .cloned()
        .chain(on_tables)
        .map(|grant| json!({format!("Grants for {user}"): format!("GRANT {grant} TO {grantee}")}));
    Ok(fit(
        json!({"currentUser": [{"user": user}], "grants": grants.collect::<Value>()}),
        &context.call.budget,
    ))
}
