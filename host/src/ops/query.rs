//! Runs a read.

use std::time::Duration;

use sqldock_plugin_api::{Cell, Mode, Outcome, RunOptions, Sink};
use sqldock_policy::{Access, Approved, Judged};

use crate::{
    call::Call,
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
        let outcome = run(link, &approved, params, RunOptions { mode: Mode::Read, ..options }, &mut sink);
        Ok((sink, outcome.map_err(|error| Failure::of_statement(error, &approved))?))
    })
}

/// Runs an approved statement, and gives its sink only what the data rules let through.
pub fn run(
    link: &mut Link<'_>,
    approved: &Approved<'_>,
    params: &[Cell<'_>],
    mut options: RunOptions,
    sink: &mut dyn Sink,
) -> sqldock_plugin_api::Result<Outcome> {
    // Rows that are filtered out would count towards the engine's limit.
    options.row_limit.take_if(|_| approved.row_filter().is_some());
    link.session.run(approved, params, options, &mut Screened { approved, sink })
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
