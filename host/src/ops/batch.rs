//! Runs one write many times, each with its own parameters.

use serde_json::Value;
use sqldock_policy::{Access, Form, Judged};

use super::{
    Params, Scope, Totals,
    plan::Plan,
    scoped::Scoped,
    write::{Discard, preview},
};
use crate::{
    database::Database,
    failure::{Failure, Result},
    gate::{Action, Gate},
};

/// Each of `sets` is an array of values.
pub fn run(
    gate: &Gate<'_>,
    database: &Database,
    judged: &Judged<'_>,
    sets: &[Value],
    scope: Scope,
) -> Result<Totals> {
    let call = gate.call;
    if judged.form != Form::Data || judged.changes.is_empty() || judged.needs == Access::Admin {
        return Err(
            Failure::arguments("a batch takes one INSERT, UPDATE, DELETE or MERGE").hint("use sql_execute")
        );
    }
    let params: Vec<_> =
        sets.iter().map(|set| Params::new(set.as_array().map_or(&[], Vec::as_slice))).collect();
    let cells: Vec<_> = params.iter().map(Params::cells).collect();
    let Some(first) = cells.first() else { return Err(Failure::arguments("`params_list` is empty")) };
    if let Some(odd) = cells.iter().position(|set| set.len() != first.len()) {
        return Err(Failure::arguments(format!(
            "row {} has {} values, and row 1 has {}; nothing ran",
            odd + 1,
            cells[odd].len(),
            first.len()
        )));
    }
    let plan = database.read(call, |link| Plan::new(link, database, judged))?;
    scope.check(&plan)?;
    let preview = || preview(call, database, &plan, &cells);
    let action = Action {
        statement: Some(judged),
        params: sets,
        is_batch: true,
        commits: true,
        destructive: plan.destructive,
        preview: Some(&preview),
        ..Action::default()
    };
    gate.pass(database, &action)?;

    let mut scoped = Scoped::start(gate, database, scope)?;
    let result = cells.iter().try_for_each(|params| {
        let row = scoped.done + 1;
        let applied = scoped
            .transaction
            .reopen()
            .and_then(|()| plan.apply(&mut scoped.transaction, database, params, &mut Discard));
        let applied =
            applied.map_err(|failure| failure.note("Failed", format!("row {row} of {}", cells.len())))?;
        call.advance(row, Some(cells.len() as u64));
        scoped.altered += applied.outcome.altered_rows.unwrap_or(0);
        scoped.ran(1, applied.outcome.affected_rows.unwrap_or(0))
    });
    scoped.finish(result)
}
