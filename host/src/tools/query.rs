//! The tools that run a read: `sql_query` and `table_sample`.

use serde_json::Value;
use sqldock_plugin_api::{Capability, Cell, Detail, Family, Mode, RunOptions, Selection, Sink, TableKind};
use sqldock_policy::{Access, Form, Judged, Redacted};

use super::{Argument, CONNECTION, Context, Kind, Needs, SCHEMA, Tool, catalog::optional};
use crate::{
    config::Format,
    database::Database,
    failure::Result,
    gate::Action,
    ops::{Params, catalog, profile::Profile, query},
    render::{Page, Style, counted},
};

pub const SQL: Argument = Argument::required("sql", Kind::Sql);
pub const PARAMS: Argument = Argument::optional("params", Kind::Values)
    .help("Values for $1 or ?. Send numbers, booleans and null unquoted");
pub const MAX_ROWS: Argument = Argument::optional("max_rows", Kind::Count(1));
const DEFAULT_SAMPLE_ROWS: usize = 10;
const PROFILED_ROWS: usize = 10_000;

pub const SQL_QUERY: Tool = Tool {
    name: "sql_query",
    description: "Run one read-only SQL statement.",
    needs: Needs::Nothing,
    arguments: &[
        SQL,
        PARAMS,
        MAX_ROWS,
        Argument::optional("keep", Kind::Flag).help("For result_page"),
        CONNECTION,
    ],
    handler: |context| {
        let database = context.database()?;
        let style = context.style(Some(database), context.arguments.count("max_rows").unwrap_or(usize::MAX));
        let params = context.params(database)?;
        match context.arguments.flag("keep") {
            Some(true) => super::kept::keep(context, database, &params, style),
            _ => read(context, database, context.arguments.needed("sql"), &params, style, None),
        }
    },
};

pub const TABLE_SAMPLE: Tool = Tool {
    name: "table_sample",
    description: "Show a table's first rows, or profile its columns' NULLs, range and common values.",
    needs: Needs::Nothing,
    arguments: &[
        Argument::required("table", Kind::Text),
        SCHEMA,
        Argument::optional("limit", Kind::Count(1)),
        Argument::optional("profile", Kind::Flag),
        CONNECTION,
    ],
    handler: sample,
};

fn sample(context: &Context<'_>) -> Result<String> {
    let (call, database, limit) = (context.call, context.database()?, context.arguments.count("limit"));
    let profiles = context.arguments.flag("profile") == Some(true);
    let limit = match profiles {
        true => limit.unwrap_or(PROFILED_ROWS).min(PROFILED_ROWS * 10),
        // One row past the budget shows that the budget is what cut the sample.
        false => limit.unwrap_or(DEFAULT_SAMPLE_ROWS).min(call.budget.max_rows + 1),
    } as u64;
    let (sql, Redacted { table, masked_columns, .. }) =
        select_all(context, database, context.arguments.needed("table"))?;
    let direct = database.has(Capability::Sample)
        && masked_columns.is_empty()
        && table.descendants.is_empty()
        && table.kind == TableKind::Table;
    let selection = Selection {
        table: table.name.clone(),
        columns: table.columns.iter().map(|column| column.name.clone()).collect(),
    };
    let sql = format!("{sql} LIMIT {limit}");
    let mut judged = cleared(context, database, &sql, &[])?;
    judged.is_bounded = table.kind == TableKind::Table;
    if !profiles {
        return fetch(
            context,
            database,
            &judged,
            &[],
            context.style(Some(database), usize::MAX),
            direct.then_some((&selection, limit)),
        );
    }
    let (profile, _) = match direct {
        true => query::sample(call, database, &judged, &selection, limit, Profile::default)?,
        false => {
            query::read(call, database, &judged, &[], query::options(call, Mode::Read), Profile::default)?
        }
    };
    let mut style = context.style(Some(database), usize::MAX);
    style.budget.max_rows = usize::MAX;
    let mut page = Page::new(style, Some("columns"));
    page.columns(&["column", "type", "nulls", "distinct", "min", "max", "common"]);
    for (values, column) in profile.columns.iter().zip(&table.columns) {
        let ([min, max], common) =
            (values.range(matches!(column.family, Family::Integer | Family::Fraction)), values.common());
        // Rounding must not make a few NULLs look like none, or most like all.
        let share = (values.nulls * 100).div_ceil(profile.rows.max(1)).min(if values.distinct() > 0 {
            99
        } else {
            100
        });
        let (nulls, distinct) = (format!("{share}%"), Cell::Int(values.distinct() as i64));
        page.row(&[
            Cell::text(&values.name),
            Cell::text(&column.type_name),
            Cell::text(&nulls),
            distinct,
            optional(&min),
            optional(&max),
            optional(&common),
        ]);
    }
    page.note(format!("from the first {}", counted(profile.rows, "row")));
    page.field("sampled_rows", profile.rows);
    context.reply(page, &[], "query the other columns")
}

/// Judges a read, and takes it through the gate.
pub fn cleared<'s>(
    context: &Context<'_>,
    database: &'s Database,
    sql: &'s str,
    params: &[Value],
) -> Result<Judged<'s>> {
    let judged = query::judge(context.call, database, sql, Access::ReadOnly)?;
    query::pass(&context.gate, database, &Action { statement: Some(&judged), params, ..Action::default() })?;
    Ok(judged)
}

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
    fetch(context, database, &cleared(context, database, sql, params)?, params, style, sample)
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
        // One more than fits shows whether there are more. A plan would show the limit as the query's own.
        row_limit: (!matches!(judged.form, Form::Plan(_))).then_some(style.budget.max_rows as u64 + 1),
        column_types: style.format == Format::Json,
        ..query::options(call, Mode::Read)
    };
    let new_page = || Page::new(style, None);
    let (mut page, outcome) = match sample {
        Some((of, limit)) => query::sample(call, database, judged, of, limit, new_page)?,
        None => query::read(call, database, judged, &Params::new(params).cells(), options, new_page)?,
    };
    // Such an engine compares a text with a computed number without converting it, and finds nothing.
    let is_quoted_number = |param: &Value| param.as_str().is_some_and(|text| text.parse::<f64>().is_ok());
    if params.iter().any(is_quoted_number) && database.manifest()?.loose_types {
        page.note("a quoted number is bound as text; to compare it as a number, send it unquoted");
    }
    page.field("statement_class", judged.needs.class());
    context.result(page, &outcome, "narrow the query, or page with ORDER BY and OFFSET")
}
