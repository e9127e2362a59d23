//! `sql_explain`: a statement's plan, or what it would cost.

use serde_json::{Value, json};
use sqldock_plugin_api::{Capability, Cell, Estimate, Mode, Rows, Sink, bytes_in_words};
use sqldock_policy::{Access, Form, Judged};

use super::{Argument, CONNECTION, Context, Kind, Needs, Tool, query::SQL};
use crate::{
    config::Format,
    database::Database,
    failure::{Failure, Result},
    gate::Action,
    ops::{
        Params, query,
        write::{self, Write},
    },
    render::{Page, fit},
};

pub const SQL_EXPLAIN: Tool = Tool {
    name: "sql_explain",
    description: "Show a statement's plan without running it.",
    needs: Needs::Nothing,
    arguments: &[SQL, Argument::optional("params", Kind::Values), CONNECTION],
    handler: explain,
};

fn explain(context: &Context<'_>) -> Result<String> {
    let (call, database) = (context.call, context.database()?);
    let (style, dialect) = (context.style(Some(database), usize::MAX), &database.policy.dialect);
    // Judged alone first, so that it cannot start with an option that runs it.
    let statement = query::judge(call, database, context.arguments.needed("sql"), Access::ReadWrite)?;
    if statement.form != Form::Data {
        return Err(Failure::arguments("only a query or a change to rows has a plan")
            .hint("leave out EXPLAIN; sql_query runs it as written"));
    }
    let params = &*context.params(database)?;
    if database.has(Capability::Estimates) {
        query::pass(
            &context.gate,
            database,
            &Action { statement: Some(&statement), kind: Some("explain"), params, ..Action::default() },
        )?;
        let estimate = database.read(call, |link| {
            let approved = link.guard().approve(&statement)?;
            query::estimate(link, &approved, &Params::new(params).cells())
        })?;
        return estimate_reply(context, database, &estimate, &statement, None);
    }
    let prefix =
        dialect.explain_json.as_ref().filter(|_| style.format == Format::Json).unwrap_or(&dialect.explain);
    if prefix.is_empty() {
        return Err(sqldock_plugin_api::Error::unsupported("plans").into());
    }
    let sql = format!("{prefix} {}", statement.sql());
    let judged = query::judge(call, database, &sql, Access::ReadWrite)?;
    let mut plan = Rows::default();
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

/// With `dry_run`, a note on the write that was asked for.
pub fn estimate_reply(
    context: &Context<'_>,
    database: &Database,
    estimate: &Estimate,
    judged: &Judged<'_>,
    dry_run: Option<&str>,
) -> Result<String> {
    let style = context.style(Some(database), usize::MAX);
    // A view's tables may be closed ones.
    let tables: Vec<_> = match database.policy.rules.is_empty() {
        true => estimate.tables.iter().map(ToString::to_string).collect(),
        false => judged.table_names(),
    };
    let bytes = estimate.bytes.map(bytes_in_words);
    if style.format == Format::Json {
        let columns =
            estimate.columns.iter().map(|column| json!({"name": column.name, "type": column.type_name}));
        let mut document = json!({
        "connection": database.name, "statement_class": judged.needs.class(), "statement_type": estimate.statement_type,
        "total_bytes_processed": estimate.bytes, "total_bytes_processed_human": bytes, "max_bytes_billed": estimate.max_bytes,
        "referenced_tables": tables, "columns": columns.collect::<Value>(),
        });
        if let Some(note) = dry_run {
            (document["dry_run"], document["note"]) = (true.into(), note.into());
        }
        return Ok(fit(document, &style.budget));
    }
    let mut page = Page::new(style, None);
    page.columns(&["statement_type", "bytes", "tables"]);
    let exact = estimate.bytes.map_or(Cell::Null, |bytes| Cell::Int(bytes as i64));
    page.row(&[Cell::text(&estimate.statement_type), exact, Cell::text(&tables.join(", "))]);
    page.note(bytes.map_or("the engine gives no estimate".into(), |bytes| format!("it would read {bytes}")));
    if let Some(limit) = estimate.max_bytes.filter(|limit| estimate.bytes > Some(*limit)) {
        page.note(format!("that is over the limit of {}", bytes_in_words(limit)));
    }
    dry_run.into_iter().for_each(|note| page.note(note));
    context.reply(page, &[], "")
}
