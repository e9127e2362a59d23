//! Runs a read.

use std::time::Duration;

use sqldock_plugin_api::{
    Capability, Cell, Class, ErrorKind, Estimate, Mode, Outcome, Rows, RunOptions, Selection, Sink,
};
use sqldock_policy::{Access, Approved, Judged};

use crate::{
    call::Call,
    cost,
    database::{Database, Link},
    failure::{Failure, Result},
    gate::{Action, Gate},
};

/// The engine's own time limit comes this much after the host's, in case the host is gone.
const BACKSTOP: Duration = Duration::from_secs(1);

/// Judges a caller's SQL, and notes it for the audit log whatever the verdict.
pub fn judge<'s>(call: &Call, database: &'s Database, sql: &'s str, ceiling: Access) -> Result<Judged<'s>> {
    call.record().sql.get_or_insert_with(|| sql.to_owned());
    // Without a driver the dialect is unknown.
    database.pool()?;
    let judged = database.policy.judge(sql, ceiling)?;
    call.record().judged(&judged);
    Ok(judged)
}

/// Takes a read through the gate, which sees only what the data rules allow.
pub fn pass(gate: &Gate<'_>, database: &Database, action: &Action<'_>) -> Result<()> {
    if !gate.watches_reads() {
        return Ok(());
    }
    if let Some(judged) = action.statement.filter(|_| !database.policy.rules.is_empty()) {
        database.read(gate.call, |link| Ok(link.guard().approve(judged).map(drop)?))?;
    }
    gate.pass(database, action)
}

/// How to run a statement of this call.
pub fn options(call: &Call, mode: Mode) -> RunOptions {
    RunOptions {
        mode,
        timeout_ms: u64::try_from((call.budget.timeout + BACKSTOP).as_millis()).ok(),
        ..RunOptions::default()
    }
}

/// Runs a read into a sink that `new_sink` makes, afresh for each attempt.
pub fn read<S: Sink>(
    call: &Call,
    database: &Database,
    judged: &Judged<'_>,
    params: &[Cell<'_>],
    options: RunOptions,
    mut new_sink: impl FnMut() -> S,
) -> Result<(S, Outcome)> {
    database.read(call, |link| {
        let approved = link.guard().approve(judged)?;
        let mut sink = new_sink();
        let outcome = run(link, &approved, params, RunOptions { mode: Mode::Read, ..options }, &mut sink)?;
        Ok((sink, outcome))
    })
}

/// Reads a table's first rows without a query, for which `judged` stands. No column of them may be masked.
pub fn sample<S: Sink>(
    call: &Call,
    database: &Database,
    judged: &Judged<'_>,
    of: &Selection,
    limit: u64,
    mut new_sink: impl FnMut() -> S,
) -> Result<(S, Outcome)> {
    database.read(call, |link| {
        let (approved, mut sink) = (link.guard().approve(judged)?, new_sink());
        let outcome = link.session.sample(&approved, of, limit, &mut sink)?;
        Ok((sink, outcome))
    })
}

/// What the engine says of a statement, if that agrees with what the policy has approved.
pub fn estimate(link: &mut Link<'_>, approved: &Approved<'_>, params: &[Cell<'_>]) -> Result<Estimate> {
    // Nothing has run, so the message quotes no data.
    let estimate =
        link.session.estimate(approved, params).map_err(|error| Failure::of_statement(error, approved))?;
    link.guard().confirm(approved, &estimate)?;
    Ok(estimate)
}

/// Runs an approved statement, and gives its sink only what the data rules let through.
pub fn run(
    link: &mut Link<'_>,
    approved: &Approved<'_>,
    params: &[Cell<'_>],
    mut options: RunOptions,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let call = link.session.call;
    let reservation = match link.session.has(Capability::Estimates) {
        // What the engine will not estimate may read up to the limit.
        true => estimate(link, approved, params).and_then(|estimate| {
            cost::reserve(
                call,
                estimate.bytes.or(estimate.max_bytes.filter(|_| estimate.class != Class::Admin)).unwrap_or(0),
            )
        })?,
        false => None,
    };
    check_cost(link, approved, params, options)?;
    // Rows that are filtered out would count towards the engine's limit.
    options.row_limit.take_if(|_| approved.row_filter().is_some());
    let outcome = link.session.run(approved, params, options, &mut Screened { approved, sink });
    if let Some(reservation) = reservation {
        reservation.settle(&outcome);
    }
    if let Ok(Outcome { bytes_processed: Some(bytes), .. }) = outcome {
        *call.record().bytes_processed.get_or_insert(0) += bytes;
    }
    outcome.map_err(|error| {
        // An error with a place in the text came before any row was read.
        let is_from_policy =
            approved.errors_can_tell() && error.kind == ErrorKind::Statement && error.position.is_none();
        Failure::of_statement(
            if options.mode == Mode::Write || is_from_policy { link.screened(error) } else { error },
            approved,
        )
    })
}

/// Refuses a read that the engine's planner expects to cost more than the connection allows.
fn check_cost(
    link: &mut Link<'_>,
    approved: &Approved<'_>,
    params: &[Cell<'_>],
    options: RunOptions,
) -> Result<()> {
    let Some((most, explain)) =
        link.max_cost.and_then(|most| Some((most, approved.plan(&link.policy.dialect)?)))
    else {
        return Ok(());
    };
    let (mut plan, options) =
        (Rows::default(), RunOptions { row_limit: None, column_types: false, ..options });
    link.session.run(&explain, params, options, &mut plan).map_err(|mut error| {
        error.position =
            error.position.map(|at| (at + approved.sql().len()).saturating_sub(explain.sql().len()));
        Failure::of_statement(error, approved)
    })?;
    let cost = super::explain::cost(&plan);
    if cost > most {
        return Err(Failure::refused(
            "max_cost",
            format!("the planner puts its cost at {cost:.0}, and the limit is {most}"),
        )
        .hint("sql_explain shows what it scans; filter on an indexed column"));
    }
    Ok(())
}

struct Screened<'a> {
    approved: &'a Approved<'a>,
    sink: &'a mut dyn Sink,
}

impl Sink for Screened<'_> {
    fn columns(&mut self, names: &[&str]) {
        self.sink.columns(&names.iter().map(|name| self.approved.header(name)).collect::<Vec<_>>());
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        self.approved.row_filter().is_some_and(|filter| !filter.keeps(cells)) || self.sink.row(cells)
    }
}
