//! The tools that write, to a database or to a file.

use serde_json::{Value, json};
use sqldock_policy::{Access, Form, Judged};

use crate::{
    database::Database,
    failure::{Failure, Result},
    files::{Conventions, Source},
    ops::{
        self, Scope, Totals,
        export::Export,
        write::{self, Discard, Write},
    },
    tools::{Context, files::folder, query::select_all},
};

/// Judges the call's SQL, which must be what `fits` accepts.
fn judge<'a>(
    context: &'a Context<'_>,
    database: &'a Database,
    expected: &str,
    fits: fn(&Judged<'_>) -> bool,
) -> Result<Judged<'a>> {
    let judged = Some(write::judge(context.call, database, context.arguments.needed("sql"))?).filter(fits);
    judged.ok_or_else(|| Failure::refused("access", format!("{} takes only {expected}", context.gate.tool)))
}

fn judge_change<'a>(context: &'a Context<'_>, database: &'a Database) -> Result<Judged<'a>> {
    judge(context, database, "INSERT, UPDATE, DELETE and REPLACE", |judged| {
        judged.form == Form::Data && judged.needs == Access::ReadWrite && judged.command != "SELECT"
    })
}

/// Runs a statement, and answers with the fields of mysql2's result header.
fn header(context: &Context<'_>, database: &Database, judged: &Judged<'_>) -> Result<String> {
    let write = Write { judged, params: &context.params(database)?, dry_run: false, column_types: false };
    let outcome = write::execute(&context.gate, database, &write, &mut Discard)?.outcome;
    let [affected, id, warnings] =
        [outcome.affected_rows, outcome.insert_id, outcome.warnings].map(Option::unwrap_or_default);
    let info = outcome
        .altered_rows
        .map(|altered| format!("Rows matched: {affected}  Changed: {altered}  Warnings: {warnings}"));
    let id = if id <= 1 << 53 { Value::from(id) } else { id.to_string().into() };
    let header = json!({
    "fieldCount": 0, "affectedRows": affected, "insertId": id, "info": info.unwrap_or_default(), "serverStatus": 2,
    "warningStatus": warnings, "changedRows": outcome.altered_rows.unwrap_or(0),
    });
    Ok(header.to_string())
}

pub fn execute(context: &Context<'_>) -> Result<String> {
    let database = context.database()?;
    header(context, database, &judge_change(context, database)?)
}

pub fn change_schema(context: &Context<'_>) -> Result<String> {
    let database = context.database()?;
    let fits = |judged: &Judged<'_>| match (judged.command, judged.object()) {
        ("CREATE", Some("TABLE")) => !judged.has_query(),
        ("CREATE" | "DROP", object) => object.is_some(),
        ("ALTER" | "RENAME", object) => object == Some("TABLE"),
        _ => false,
    };
    let expected = "changes to tables, views, indexes and triggers, and no CREATE TABLE ... AS SELECT";
    header(context, database, &judge(context, database, expected, fits)?)
}

fn totals_reply(context: &Context<'_>, mut reply: Value, totals: &Totals) -> String {
    let size = context.service.batches.size as u64;
    let fields = json!({
    "batches": totals.rows.div_ceil(size), "batchSize": size, "transaction": context.arguments.text("transaction").unwrap_or("all"),
    "affectedRows": totals.affected_rows, "changedRows": totals.altered_rows, "logPath": totals.log,
    });
    fields.as_object().into_iter().flatten().for_each(|(name, value)| reply[name] = value.clone());
    reply.to_string()
}

pub fn batch(context: &Context<'_>) -> Result<String> {
    let (database, arguments) = (context.database()?, &context.arguments);
    let (judged, scope) = (judge_change(context, database)?, Scope::named(arguments.text("transaction")));
    let totals = ops::batch::run(&context.gate, database, &judged, arguments.items("paramsList"), scope)?;
    Ok(totals_reply(context, json!({"totalRows": totals.rows}), &totals))
}

pub fn import(context: &Context<'_>) -> Result<String> {
    let (table, path) = (context.arguments.needed("tableName"), context.arguments.needed("filePath"));
    let source = Source { folder: folder(context)?, path, conventions: Conventions::default() };
    let scope = Scope::named(context.arguments.text("transaction"));
    let totals = ops::import::run(&context.gate, context.database()?, table, None, &source, scope)?;
    Ok(totals_reply(
        context,
        json!({"tableName": table, "filePath": path, "importedRows": totals.rows}),
        &totals,
    ))
}

pub fn export(context: &Context<'_>) -> Result<String> {
    let (database, table, path) =
        (context.database()?, context.arguments.needed("tableName"), context.arguments.needed("filePath"));
    let (destination, (sql, found)) =
        (folder(context)?.destination(path, false)?, select_all(context, database, table)?);
    let judged = ops::query::judge(context.call, database, &sql, Access::ReadOnly)?;
    let export = Export {
        judged: &judged,
        params: &[],
        columns: &found.table.columns,
        tables: &[table],
        destination: &destination,
    };
    let exported = ops::export::run(&context.gate, database, &export)?;
    Ok(json!({"tableName": table, "filePath": path, "exportedRows": exported.rows, "columns": exported.columns}).to_string())
}
