//! Runs one statement, or a script, in a transaction.

use serde_json::Value;
use sqldock_plugin_api::{Capability, Cell, Detail, ErrorKind, Sink, bytes_in_words};
use sqldock_policy::{Access, Form, Judged};

use super::{
    Params,
    plan::{Applied, Plan, number},
    query,
    transaction::{CHECK_FIRST, Transaction},
};
use crate::{
    call::Call,
    database::Database,
    failure::{Cause, Failure, Result},
    gate::{Action, Gate},
    render::counted,
};

/// Larger tables are previewed by their estimate.
const MAX_COUNTED_ROWS: u64 = 1_000_000;

pub struct Write<'a> {
    pub judged: &'a Judged<'a>,
    pub params: &'a [Value],
    pub dry_run: bool,
    pub column_types: bool,
}

/// A sink for rows that nobody wants.
pub struct Discard;

impl Sink for Discard {
    fn columns(&mut self, _: &[&str]) {}

    fn row(&mut self, _: &[Cell<'_>]) -> bool {
        false
    }
}

pub fn execute(
    gate: &Gate<'_>,
    database: &Database,
    write: &Write<'_>,
    sink: &mut dyn Sink,
) -> Result<Applied> {
    let (call, judged, params) = (gate.call, write.judged, Params::new(write.params));
    if !judged.parts.is_empty() && !write.params.is_empty() {
        return Err(
            Failure::arguments("a script takes no `params`").hint("send its statements one at a time")
        );
    }
    let dry_run = write.dry_run;
    call.record().dry_run = Some(dry_run);
    let plan = database.read(call, |link| Plan::new(link, database, judged))?;
    // Where running costs money, a dry run is the engine's estimate.
    let estimated = dry_run && database.has(Capability::Estimates);
    if let Some(why) = plan.no_rollback.as_ref().filter(|_| dry_run && !estimated) {
        return Err(Failure::refused("dry_run", format!("a rollback cannot be relied on, since {why}"))
            .hint("count the rows with sql_query instead"));
    }
    let preview = || preview(call, database, &plan, &[params.cells()]);
    let action = Action {
        statement: Some(judged),
        params: write.params,
        commits: !dry_run,
        destructive: plan.destructive,
        preview: Some(&preview),
        ..Action::default()
    };
    gate.pass(database, &action)?;
    if estimated {
        let estimate = database.read(call, |link| query::estimate(link, &plan.approved, &params.cells()))?;
        return Ok(Applied { estimate: Some(estimate), ..Applied::default() });
    }

    let mut transaction = Transaction::begin(call, database, !judged.outside_transaction())?;
    transaction.column_types = write.column_types;
    if plan.no_rollback.is_some() {
        call.put_at_stake(format!("the statement may or may not have taken effect; {CHECK_FIRST}"));
    }
    let done = apply(&mut transaction, call, database, &plan, &params.cells(), sink).and_then(|applied| {
        if !dry_run {
            call.put_at_stake(format!("the change may or may not be committed; {CHECK_FIRST}"));
            transaction.commit()?;
        }
        Ok(applied)
    });
    let undone = transaction.rollback();
    if judged.needs == Access::Admin {
        database.forget_catalog();
    }
    match done {
        Ok(_) if !undone => Err(Failure::new(
            Cause::Unknown,
            "the dry run changed a table that has no transactions, and that could not be undone",
        )),
        Ok(applied) => {
            call.record().affected_rows = applied.outcome.affected_rows;
            Ok(applied)
        }
        Err(failure) => Err(with_outcome(failure, &plan, undone)),
    }
}

/// Adds to a write's failure what became of the database.
fn with_outcome(mut failure: Failure, plan: &Plan<'_>, undone: bool) -> Failure {
    let broke_off =
        matches!(failure.cause, Cause::Timeout | Cause::Cancelled) || failure.is_kind(ErrorKind::Connection);
    match &plan.no_rollback {
        _ if failure.cause == Cause::Unknown => failure,
        Some(why) if broke_off => {
            failure.notes.retain(|(label, _)| *label != "Hint");
            Failure { cause: Cause::Unknown, ..failure }
                .note("Outcome", format!("it may have taken effect in whole or in part, since {why}"))
                .hint(CHECK_FIRST)
        }
        _ if !undone => failure
            .note("Outcome", "what it changed in tables without transactions remains")
            .hint(CHECK_FIRST),
        Some(_) => failure,
        None => failure.note("Outcome", "rolled back; nothing was changed"),
    }
}

/// Runs a plan's statement or, for a script, each of its statements. Only the last one's rows are wanted.
fn apply(
    transaction: &mut Transaction<'_>,
    call: &Call,
    database: &Database,
    plan: &Plan<'_>,
    params: &[Cell<'_>],
    sink: &mut dyn Sink,
) -> Result<Applied> {
    let parts = &plan.judged.parts;
    if parts.is_empty() {
        return plan.apply(transaction, database, params, sink);
    }
    let mut total = Applied::default();
    for (index, part) in parts.iter().enumerate() {
        call.renew();
        // Planned only now, since it may use a table that an earlier statement has made.
        let sink: &mut dyn Sink = if index + 1 == parts.len() { &mut *sink } else { &mut Discard };
        let applied = Plan::new(&mut transaction.link, database, part).and_then(|own| match part.form {
            _ if let Some(why) = own.destructive.filter(|_| plan.destructive.is_none()) => {
                Err(Failure::refused("approval", format!("this statement is destructive: {why}"))
                    .hint("send it on its own"))
            }
            Form::Plan(_) if !part.changes.is_empty() => {
                Err(Failure::arguments("the plan of a write cannot be part of a script"))
            }
            _ => own.apply(transaction, database, &[], sink),
        });
        let applied = applied
            .map_err(|failure| failure.note("Statement", format!("{} of {}", index + 1, parts.len())))?;
        let affected_rows = [total.outcome.affected_rows, applied.outcome.affected_rows]
            .into_iter()
            .flatten()
            .reduce(|a, b| a + b);
        total = Applied {
            changed: total.changed + applied.changed,
            outcome: sqldock_plugin_api::Outcome { affected_rows, ..applied.outcome },
            estimate: None,
        };
    }
    Ok(total)
}

/// What a write would change, in words, when run once for each set of parameters. A statement that would
/// fail does so here, before a person is troubled.
pub fn preview(call: &Call, database: &Database, plan: &Plan<'_>, sets: &[Vec<Cell<'_>>]) -> Result<String> {
    let judged = plan.judged;
    let statements =
        || if judged.parts.is_empty() { std::slice::from_ref(judged) } else { &judged.parts[..] }.iter();
    // Where running costs money, a write is not tried.
    let charged = database.has(Capability::Estimates);
    let tried = plan.no_rollback.is_none() && !charged;
    let mut transaction = Transaction::begin(call, database, !charged)?;
    let mut findings = Vec::new();
    // A change to the schema is not tried, as that would lock the table against everyone.
    for name in
        statements().filter(|statement| statement.destructive.is_some()).flat_map(Judged::emptied_tables)
    {
        let Ok(found) = transaction.link.guard().describe(&[name], Detail::Summary) else { continue };
        let rows = match found.table.estimated_rows.filter(|rows| *rows > MAX_COUNTED_ROWS) {
            Some(estimate) => format!("about {estimate} rows"),
            None => {
                let sql = format!(
                    "SELECT count(*) FROM {}",
                    database.policy.dialect.quote_table(&found.table.name)
                );
                let count =
                    transaction.link.guard().approve(&database.policy.judge(&sql, Access::ReadOnly)?)?;
                counted(number(&mut transaction, &count, &[])?, "row")
            }
        };
        findings.push(format!("{} has {rows}", found.table.name));
    }
    if statements().any(Judged::cascades) {
        findings.push("CASCADE also takes everything that depends on it, which is not counted".into());
    }
    let has_changes = statements().any(|statement| !statement.changes.is_empty());
    let changes_rows = has_changes && findings.is_empty();
    if has_changes && !changes_rows {
        findings.push("the rows that its other statements change are not counted".into());
    }
    if changes_rows && (tried || (judged.count_of_matches().is_some() && (!charged || sets.len() == 1))) {
        let total = sets.iter().try_fold(0, |total, params| {
            call.renew();
            let changed = match tried {
                false => plan.count_matches(&mut transaction, database, params)?,
                true => apply(&mut transaction, call, database, plan, params, &mut Discard)?.changed,
            };
            Ok(total + changed)
        });
        let undone = transaction.rollback();
        let total: u64 = total.map_err(|failure| with_outcome(failure, plan, undone))?;
        findings.push(format!("{} would change", counted(total, "row")));
        findings.extend(
            (!undone)
                .then(|| "this preview changed a table that has no transactions, and that remains".into()),
        );
    }
    if let Some(params) = sets.first().filter(|_| charged) {
        let bytes = query::estimate(&mut transaction.link, &plan.approved, params)?.bytes;
        findings.extend(bytes.map(|bytes| format!("each run would read {}", bytes_in_words(bytes))));
    }
    transaction.rollback();
    findings.extend(plan.no_rollback.iter().map(|why| format!("it cannot be undone, since {why}")));
    Ok(if findings.is_empty() { "no count of rows applies".into() } else { findings.join("; ") })
}

/// Judges SQL for a tool that writes.
pub fn judge<'s>(call: &Call, database: &'s Database, sql: &'s str) -> Result<Judged<'s>> {
    let judged = query::judge(call, database, sql, Access::Admin)?;
    // Even a query runs writable here, and could write through a function.
    if database.policy.access == Access::ReadOnly {
        return Err(Failure::refused("access", "this connection is read_only").hint("use sql_query"));
    }
    Ok(judged)
}
