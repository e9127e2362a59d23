//! The tools that write: `sql_execute` and `sql_batch`.

use sqldock_plugin_api::{Cell, Sink};
use sqldock_policy::Form;

use super::{
    Argument, CONNECTION, Context, Kind, Needs, Tool,
    query::{MAX_ROWS, PARAMS, SQL},
};
use crate::{
    config::Format,
    database::Database,
    failure::Result,
    ops::{
        Scope, Totals, batch,
        write::{self, Write},
    },
    render::{Page, Style, counted},
};

pub const TRANSACTION: Argument = Argument::optional("transaction", Kind::Choice(Scope::NAMES))
    .help("Which rows commit together. Default all");

pub const SQL_EXECUTE: Tool = Tool {
    name: "sql_execute",
    description: "Run one statement that writes, in a transaction. dry_run shows what would change and rolls back.",
    needs: Needs::Writing,
    arguments: &[SQL, PARAMS, Argument::optional("dry_run", Kind::Flag), MAX_ROWS, CONNECTION],
    handler: execute,
};

pub const SQL_BATCH: Tool = Tool {
    name: "sql_batch",
    description: "Run one INSERT, UPDATE or DELETE once for each set of parameters. It stops at the first failure.",
    needs: Needs::Writing,
    arguments: &[SQL, Argument::required("params_list", Kind::ValueSets), TRANSACTION, CONNECTION],
    handler: |context| {
        let (database, arguments) = (context.database()?, &context.arguments);
        let judged = write::judge(context.call, database, arguments.needed("sql"))?;
        let totals = batch::run(
            &context.gate,
            database,
            &judged,
            arguments.items("params_list"),
            Scope::named(arguments.text("transaction")),
        )?;
        totals_reply(context, database, &totals)
    },
};

fn execute(context: &Context<'_>) -> Result<String> {
    let (database, arguments) = (context.database()?, &context.arguments);
    let style = context.style(Some(database), arguments.count("max_rows").unwrap_or(usize::MAX));
    apply(
        context,
        database,
        arguments.needed("sql"),
        &context.params(database)?,
        style,
        arguments.flag("dry_run") == Some(true),
    )
}

/// Runs a write, and words what it did.
pub fn apply<'a>(
    context: &Context<'a>,
    database: &'a Database,
    sql: &str,
    params: &[serde_json::Value],
    style: Style<'a>,
    dry_run: bool,
) -> Result<String> {
    let judged = write::judge(context.call, database, sql)?;
    // A plan is never kept, though making it may run its statement.
    let dry_run = dry_run || matches!(judged.form, Form::Plan(_));
    let write = Write { judged: &judged, params, dry_run, column_types: style.format == Format::Json };
    let mut page = Page::new(style, None);
    let applied = write::execute(&context.gate, database, &write, &mut page)?;

    let outcome = &applied.outcome;
    if let Some(estimate) = &applied.estimate {
        return super::explain::estimate_reply(
            context,
            database,
            style,
            estimate,
            &judged,
            Some("dry run: it was checked and did not run, so no rows are counted"),
        );
    }
    // The write stands by now, so rows that cannot be shown must not turn the reply into an error.
    if page.is_overfull() {
        page = Page::new(style, None);
        page.note("its rows are too wide to show");
    }
    if !page.has_columns() && style.format == Format::Tsv {
        page.columns(&["affected_rows"]);
        page.row(&[outcome.affected_rows.map_or(Cell::Null, |rows| Cell::Int(rows as i64))]);
    }
    let affected = outcome.affected_rows.filter(|_| !judged.changes.is_empty() || !judged.parts.is_empty());
    let (verb, ending) =
        if dry_run { ("would affect", "dry run, rolled back") } else { ("affected", "committed") };
    page.note(affected.map_or_else(
        || judged.command.to_owned(),
        |rows| format!("{} {verb} {}", judged.command, counted(rows, "row")),
    ));
    if applied.changed > affected.unwrap_or(0) && !judged.changes.is_empty() {
        page.note(format!("{} in all, with foreign keys or WITH", counted(applied.changed, "row")));
        page.field("changed_rows", applied.changed);
    }
    if let Some(id) = outcome.insert_id {
        page.note(format!("insert id {id}"));
        page.field("insert_id", id.to_string());
    }
    if !judged.parts.is_empty() {
        page.field("statements", judged.parts.len());
    }
    page.note(ending);
    page.field("statement_class", judged.needs.class());
    page.field("command", judged.command);
    page.field("affected_rows", outcome.affected_rows);
    page.field("dry_run", dry_run);
    page.field("rolled_back", dry_run);

    context.result(page, outcome, "the statement itself ran in full")
}

/// The reply to a batch or an import.
pub fn totals_reply(context: &Context<'_>, database: &Database, totals: &Totals) -> Result<String> {
    let [rows, affected, transactions] =
        [totals.rows, totals.affected_rows, totals.transactions].map(|count| Cell::Int(count as i64));
    let log = totals.log.display().to_string();
    let fields = [
        ("rows", rows),
        ("affected_rows", affected),
        ("transactions", transactions),
        ("log", Cell::text(&log)),
    ];
    context.record_reply(Some(database), &fields, &format!("{} committed", counted(totals.rows, "row")))
}
