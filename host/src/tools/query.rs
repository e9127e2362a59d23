//! The tools that run a read: `sql_query` and `table_sample`.

use serde_json::Value;
use sqldock_plugin_api::{Capability, Detail, Mode, RunOptions, Selection, TableKind};
use sqldock_policy::{Access, Judged, Redacted};

use super::{Argument, CONNECTION, Context, Kind, Needs, SCHEMA, Tool};
use crate::{
    config::Format,
    database::Database,
    failure::Result,
    gate::Action,
    ops::{Params, catalog, query},
    render::{Page, Style},
};

pub const SQL: Argument = Argument::required("sql", Kind::Sql);
pub const PARAMS: Argument = Argument::optional("params", Kind::Values)
    .help("Values for $1 or ?. Send numbers, booleans and null unquoted");
pub const MAX_ROWS: Argument = Argument::optional("max_rows", Kind::Count(1));
const DEFAULT_SAMPLE_ROWS: usize = 10;

pub const SQL_QUERY: Tool = Tool {
    name: "sql_query",
    description: "Run one read-only SQL statement.",
    needs: Needs::Nothing,
    arguments: &[SQL, PARAMS, MAX_ROWS, CONNECTION],
    handler: |context| {
        let database = context.database()?;
        let style = context.style(Some(database), context.arguments.count("max_rows").unwrap_or(usize::MAX));
        read(context, database, context.arguments.needed("sql"), &context.params(database)?, style, None)
    },
};

pub const TABLE_SAMPLE: Tool = Tool {
    name: "table_sample",
    description: "Show a table's first rows.",
    needs: Needs::Nothing,
    arguments: &[
        Argument::required("table", Kind::Text),
        SCHEMA,
        Argument::optional("limit", Kind::Count(1)),
        CONNECTION,
    ],
    handler: |context| {
        let (database, limit) =
            (context.database()?, context.arguments.count("limit").unwrap_or(DEFAULT_SAMPLE_ROWS));
        // One row past the budget shows that the budget is what cut the sample.
        let limit = limit.min(context.call.budget.max_rows + 1);
        let (sql, Redacted { table, masked_columns, .. }) =
            select_all(context, database, context.arguments.needed("table"))?;
        let direct = database.has(Capability::Sample)
            && masked_columns.is_empty()
            && table.descendants.is_empty()
            && table.kind == TableKind::Table;
        let selection = Selection {
            table: table.name,
            columns: table.columns.into_iter().map(|column| column.name).collect(),
        };
        read(
            context,
            database,
            &format!("{sql} LIMIT {limit}"),
            &[],
            context.style(Some(database), usize::MAX),
            direct.then_some((&selection, limit as u64)),
        )
    },
};

/// A query for every readable column of a table, and the table with only those columns.
pub fn select_all(context: &Context<'_>, database: &Database, name: &str) -> Result<(String, Redacted)> {
    let schema = context.arguments.text("schema");
    let mut found =
        database.read(context.call, |link| catalog::find(link, database, name, schema, Detail::Columns))?;
    let (table, dialect) = (&mut found.table, &database.policy.dialect);
    table.columns.retain(|column| !column.unreadable && !column.invisible);
    let names: Vec<_> = table.columns.iter().map(|column| dialect.quote(&column.name)).collect();
    let list = if names.is_empty() { "*".to_owned() } else { names.join(", ") };
    Ok((format!("SELECT {list} FROM {}", dialect.quote_table(&table.name)), found))
}

/// Runs a read into a page. With `sample`, the driver reads that many of those rows instead.
pub fn read(
    context: &Context<'_>,
    database: &Database,
    sql: &str,
    params: &[Value],
    style: Style<'_>,
    sample: Option<(&Selection, u64)>,
) -> Result<String> {
    let call = context.call;
    let judged = query::judge(call, database, sql, Access::ReadOnly)?;
    query::pass(&context.gate, database, &Action { statement: Some(&judged), params, ..Action::default() })?;
    fetch(context, database, &judged, params, style, sample)
}

/// The same, for a read that has passed the gate.
pub fn fetch(
    context: &Context<'_>,
    database: &Database,
    judged: &Judged<'_>,
    params: &[Value],
    style: Style<'_>,
    sample: Option<(&Selection, u64)>,
) -> Result<String> {
    let call = context.call;
    let options = RunOptions {
        // One more than fits shows whether there are more.
        row_limit: Some(style.budget.max_rows as u64 + 1),
        column_types: style.format == Format::Json,
        ..query::options(call, Mode::Read)
    };
    let new_page = || Page::new(style, None);
    let (mut page, outcome) = match sample {
        Some((of, limit)) => query::sample(call, database, judged, of, limit, new_page)?,
        None => query::read(call, database, judged, &Params::new(params).cells(), options, new_page)?,
    };
    page.field("statement_class", judged.needs.class());
    context.result(page, &outcome, "narrow the query, or page with ORDER BY and OFFSET")
}
