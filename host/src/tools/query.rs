//! The tools that run a read: `sql_query`, `sql_explain` and `table_sample`.

use serde_json::{Value, json};
use sqldock_plugin_api::{Cell, Column, Detail, Mode, Rows, RunOptions, Sink};
use sqldock_policy::{Access, Form};

use super::{Argument, CONNECTION, Context, Kind, Needs, SCHEMA, Tool};
use crate::{
    config::Format,
    database::Database,
    failure::{Failure, Result},
    gate::Action,
    ops::{
        Params, catalog, query,
        write::{self, Write},
    },
    render::{Page, fit},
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
        let max_rows = context.arguments.count("max_rows").unwrap_or(usize::MAX);
        read(context, context.database()?, context.arguments.needed("sql"), max_rows)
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
        let sql = format!(
            "{} LIMIT {}",
            select_all(context, database)?.0,
            limit.min(context.call.budget.max_rows + 1)
        );
        read(context, database, &sql, usize::MAX)
    },
};

pub const SQL_EXPLAIN: Tool = Tool {
    name: "sql_explain",
    description: "Show a statement's plan without running it.",
    needs: Needs::Nothing,
    arguments: &[SQL, Argument::optional("params", Kind::Values), CONNECTION],
    handler: explain,
};

/// A query for every readable column of the call's `table`, and those columns.
pub fn select_all(context: &Context<'_>, database: &Database) -> Result<(String, Vec<Column>)> {
    let (name, schema) = (context.arguments.needed("table"), context.arguments.text("schema"));
    let mut table = database
        .read(context.call, |link| catalog::find(link, database, name, schema, Detail::Columns))?
        .table;
    let dialect = &database.policy.dialect;
    table.columns.retain(|column| !column.unreadable && !column.invisible);
    let names: Vec<_> = table.columns.iter().map(|column| dialect.quote(&column.name)).collect();
    let list = if names.is_empty() { "*".to_owned() } else { names.join(", ") };
    Ok((format!("SELECT {list} FROM {}", dialect.quote_table(&table.name)), table.columns))
}

fn read(context: &Context<'_>, database: &Database, sql: &str, max_rows: usize) -> Result<String> {
    let (call, style) = (context.call, context.style(Some(database), max_rows));
    let judged = query::judge(call, database, sql, Access::ReadOnly)?;
    query::pass(
        &context.gate,
        database,
        &Action { statement: Some(&judged), params: context.arguments.items("params"), ..Action::default() },
    )?;
    let options = RunOptions {
        // One more than fits shows whether there are more.
        row_limit: Some(style.budget.max_rows as u64 + 1),
        column_types: style.format == Format::Json,
        ..query::options(call, Mode::Read)
    };
    let params = Params::new(context.arguments.items("params"));
    let (mut page, outcome) =
        query::read(call, database, &judged, &params.cells(), options, || Page::new(style, None))?;
    page.field("statement_class", judged.needs.class());
    page.field("duration_ms", call.started.elapsed().as_millis() as u64);
    context.reply(page, &outcome.column_types, "narrow the query, or page with ORDER BY and OFFSET")
}

fn explain(context: &Context<'_>) -> Result<String> {
    let (call, database) = (context.call, context.database()?);
    let (style, dialect) = (context.style(Some(database), usize::MAX), &database.policy.dialect);
    // Judged alone first, so that it cannot start with an option that runs it.
    let statement = query::judge(call, database, context.arguments.needed("sql"), Access::ReadWrite)?;
    if statement.form != Form::Data {
        return Err(Failure::arguments("only a query or a change to rows has a plan")
            .hint("leave out EXPLAIN; sql_query runs it as written"));
    }
    let prefix =
        dialect.explain_json.as_ref().filter(|_| style.format == Format::Json).unwrap_or(&dialect.explain);
    if prefix.is_empty() {
        return Err(sqldock_plugin_api::Error::unsupported("plans").into());
    }
    let sql = format!("{prefix} {}", statement.sql());
    let judged = query::judge(call, database, &sql, Access::ReadWrite)?;
    let (params, mut plan) = (context.arguments.items("params"), Rows::default());
    if judged.needs == Access::ReadOnly {
        query::pass(
            &context.gate,
            database,
            &Action { statement: Some(&judged), kind: Some("explain"), params, ..Action::default() },
        )?;
        plan = query::read(
            call,
            database,
            &judged,
            &Params::new(params).cells(),
            query::options(call, Mode::Read),
            Rows::default,
        )?
        .0;
    } else {
        // Some engines plan a write only in a session that could make it.
        write::execute(
            &context.gate,
            database,
            &Write { judged: &judged, params, dry_run: true, column_types: false },
            &mut plan,
        )?;
    }

    if style.format == Format::Json {
        let fields = |row: &sqldock_plugin_api::Row| {
            plan.columns.iter().cloned().zip(row.0.iter().cloned().map(Value::from)).collect::<Value>()
        };
        let document = plan
            .rows
            .first()
            .filter(|row| row.0.len() == 1)
            .and_then(|row| serde_json::from_str(row.str(0)).ok());
        let plan = document.unwrap_or_else(|| plan.rows.iter().map(fields).collect::<Value>());
        return Ok(fit(
            json!({"connection": database.name, "statement_class": statement.needs.class(), "plan": plan}),
            &style.budget,
        ));
    }
    let mut page = Page::new(style, None);
    page.columns(&plan.columns.iter().map(String::as_str).collect::<Vec<_>>());
    for row in &plan.rows {
        match &row.0[..] {
            // A plan that comes as one text reads better a line to a row.
            [Some(text)] => text.lines().for_each(|line| _ = page.row(&[Cell::text(line)])),
            cells => {
                _ = page.row(
                    &cells
                        .iter()
                        .map(|cell| cell.as_ref().map_or(Cell::Null, Cell::text))
                        .collect::<Vec<_>>(),
                )
            }
        }
    }
    context.reply(page, &[], "explain a part of the statement")
}
