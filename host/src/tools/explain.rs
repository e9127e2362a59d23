//! `sql_explain`: a statement's plan, or what it would cost.

use serde_json::{Value, json};
use sqldock_plugin_api::{
    Capability, Cell, Detail, Error, ErrorKind, Estimate, Mode, Row, Rows, Selection, Sink, bytes_in_words,
};
use sqldock_policy::{Access, Form, Judged};

use super::{Argument, CONNECTION, Context, Kind, Needs, Tool, query::SQL};
use crate::{
    config::Format,
    database::Database,
    failure::{Failure, Result},
    gate::Action,
    ops::{
        Params, catalog, explain, query,
        write::{self, Write},
    },
    render::{Page, Style, counted, fit},
    spelling::advice,
};

pub const SQL_EXPLAIN: Tool = Tool {
    name: "sql_explain",
    description: "Show a statement's plan. measure runs a read.",
    needs: Needs::Nothing,
    arguments: &[
        SQL,
        Argument::optional("params", Kind::Values),
        Argument::optional("measure", Kind::Flag),
        Argument::optional("json", Kind::Flag),
        Argument::optional("index", Kind::Text).help("Try one: table(a, b)"),
        CONNECTION,
    ],
    handler: explain,
};

fn explain(context: &Context<'_>) -> Result<String> {
    let (call, database, arguments) = (context.call, context.database()?, &context.arguments);
    let (mut style, dialect) = (context.style(Some(database), usize::MAX), &database.policy.dialect);
    let (measure, params) = (arguments.flag("measure") == Some(true), &*context.params(database)?);
    if arguments.flag("json") == Some(true) {
        style.format = Format::Json;
    }
    // Judged alone first, so that it cannot start with an option that runs it.
    let statement = query::judge(call, database, arguments.needed("sql"), Access::ReadWrite)?;
    if statement.form != Form::Data {
        return Err(Failure::arguments("only a query or a change to rows has a plan")
            .hint("leave out EXPLAIN; sql_query runs it as written"));
    }
    let index = arguments.text("index").map(|index| trial_index(context, database, index)).transpose()?;
    if (measure || index.is_some()) && statement.needs > Access::ReadOnly {
        return Err(Failure::arguments("`measure` and `index` are for reads")
            .hint("sql_execute with dry_run tries a write"));
    }
    if measure && (index.is_some() || database.has(Capability::Estimates)) {
        return Err(Failure::arguments(
            "this plan cannot be measured: its index is not built, or its engine charges for a run",
        ));
    }
    if database.has(Capability::Estimates) {
        pass(context, database, &statement, params)?;
        let estimate = database.read(call, |link| {
            let approved = link.guard().approve(&statement)?;
            query::estimate(link, &approved, &Params::new(params).cells())
        })?;
        return estimate_reply(context, database, style, &estimate, &statement, None);
    }
    let plan_with = |prefix: &String| {
        plan(context, database, &format!("{prefix} {}", statement.sql()), params, index.as_ref())
    };
    let mut planned = Err(Error::unsupported("plans").into());
    let plain =
        dialect.explain_json.as_ref().filter(|_| style.format == Format::Json).unwrap_or(&dialect.explain);
    let by_engine = measure && !dialect.explain_measured.is_empty();
    for prefix in if by_engine { &dialect.explain_measured[..] } else { std::slice::from_ref(plain) }
        .iter()
        .filter(|prefix| !prefix.is_empty())
    {
        planned = plan_with(prefix).map_err(|failure| failure.without_lead(prefix.len() + 1));
        if !planned.as_ref().is_err_and(|failure| failure.is_kind(ErrorKind::Syntax)) {
            break;
        }
    }
    let plan = planned?;
    let measured =
        (measure && !by_engine).then(|| timed(context, database, &statement, params)).transpose()?;
    if style.format == Format::Json {
        let fields = |row: &Row| {
            plan.columns.iter().cloned().zip(row.0.iter().cloned().map(Value::from)).collect::<Value>()
        };
        let document = plan
            .rows
            .first()
            .filter(|row| row.0.len() == 1)
            .and_then(|row| serde_json::from_str(row.str(0)).ok());
        let mut plan = document.unwrap_or_else(|| plan.rows.iter().map(fields).collect::<Value>());
        // MySQL repeats the statement here, with the values that it read while it planned.
        plan.as_object_mut().map(|fields| fields.remove("query"));
        let mut document =
            json!({"connection": database.name, "statement_class": statement.needs.class(), "plan": plan});
        measured.into_iter().for_each(|measured| document["measured"] = measured.into());
        return Ok(fit(document, &style.budget));
    }
    style.budget.max_rows = usize::MAX;
    let mut page = Page::new(style, None);
    page.columns(&["plan"]);
    let _ = explain::compact(&plan, dialect).iter().all(|line| page.row(&[Cell::text(line)]));
    measured.into_iter().for_each(|measured| page.note(measured));
    context.reply(page, &[], "explain a part of the statement")
}

/// The hook sees a plan that runs its statement as the read that it is.
fn pass(context: &Context<'_>, database: &Database, judged: &Judged<'_>, params: &[Value]) -> Result<()> {
    let kind = if context.arguments.flag("measure") == Some(true) { "select" } else { "explain" };
    query::pass(
        &context.gate,
        database,
        &Action { statement: Some(judged), kind: Some(kind), params, ..Action::default() },
    )
}

fn plan(
    context: &Context<'_>,
    database: &Database,
    sql: &str,
    params: &[Value],
    index: Option<&Selection>,
) -> Result<Rows> {
    let (call, mut plan) = (context.call, Rows::default());
    let judged = query::judge(call, database, sql, Access::ReadWrite)?;
    if judged.needs > Access::ReadOnly {
        // Some engines plan a write only in a session that could make it.
        write::execute(
            &context.gate,
            database,
            &Write { judged: &judged, params, dry_run: true, column_types: false },
            &mut plan,
        )?;
        return Ok(plan);
    }
    pass(context, database, &judged, params)?;
    database.read(call, |link| {
        let (approved, mut plan) = (link.guard().approve(&judged)?, Rows::default());
        index.map(|index| link.session.suppose_index(index)).transpose()?;
        query::run(
            link,
            &approved,
            &Params::new(params).cells(),
            query::options(call, Mode::Read),
            &mut plan,
        )?;
        Ok(plan)
    })
}

/// Reads `table(a, b)`. Only visible columns can be named, and none of the caller's text reaches the engine.
fn trial_index(context: &Context<'_>, database: &Database, index: &str) -> Result<Selection> {
    if !database.has(Capability::TrialIndexes) {
        return Err(Error::unsupported("trying an index").into());
    }
    let (table, names) =
        index.trim().strip_suffix(')').and_then(|rest| rest.split_once('(')).ok_or_else(|| {
            Failure::arguments("`index` must be a table and its columns, as in orders(user_id, status)")
        })?;
    let table = database
        .read(context.call, |link| catalog::find(link, database, table.trim(), None, Detail::Columns))?
        .table;
    let known = || table.columns.iter().map(|column| column.name.as_str());
    let column = |name: &str| {
        let name = name.trim().trim_matches('"');
        let found = known()
            .find(|known| *known == name)
            .or_else(|| known().find(|known| known.eq_ignore_ascii_case(name)));
        found.map(str::to_owned).ok_or_else(|| {
            Failure::arguments(format!("{} has no column `{name}`", table.name)).hint(advice(name, known()))
        })
    };
    Ok(Selection { columns: names.split(',').map(column).collect::<Result<_>>()?, table: table.name })
}

#[derive(Default)]
struct Count(u64);

impl Sink for Count {
    fn columns(&mut self, _: &[&str]) {}

    fn row(&mut self, _: &[Cell<'_>]) -> bool {
        self.0 += 1;
        true
    }
}

/// Runs a read to its end, for an engine that does not measure plans.
fn timed(
    context: &Context<'_>,
    database: &Database,
    judged: &Judged<'_>,
    params: &[Value],
) -> Result<String> {
    let (call, started) = (context.call, std::time::Instant::now());
    let (Count(rows), _) = query::read(
        call,
        database,
        judged,
        &Params::new(params).cells(),
        query::options(call, Mode::Read),
        Count::default,
    )?;
    Ok(format!("it gave {} in {:.1} ms", counted(rows, "row"), started.elapsed().as_secs_f64() * 1e3))
}

/// With `dry_run`, a note on the write that was asked for.
pub fn estimate_reply(
    context: &Context<'_>,
    database: &Database,
    style: Style<'_>,
    estimate: &Estimate,
    judged: &Judged<'_>,
    dry_run: Option<&str>,
) -> Result<String> {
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
