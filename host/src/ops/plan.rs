//! What must be known of a write before it runs, and the cap on the rows that it may change.

use std::collections::BTreeSet;

use sqldock_plugin_api::{Capability, Cell, Name, Outcome, Rows, Sink, TableKind, TableQuery};
use sqldock_policy::{Access, Approved, Form, Judged, Reached};

use super::transaction::Transaction;
use crate::{
    database::{Database, Link},
    failure::{Failure, Result},
    render::counted,
};

/// Where a cascade is measured by counting rows, larger tables would take too long.
const MAX_COUNTED_ROWS: u64 = 2_000_000;

/// A statement that has passed the data rules.
pub struct Plan<'s> {
    pub judged: &'s Judged<'s>,
    pub approved: Approved<'s>,
    /// Why a rollback cannot be relied on, if it cannot.
    pub no_rollback: Option<String>,
    pub destructive: Option<&'static str>,
    cap: Option<u64>,
    /// Measures what the statement's own count leaves out: cascades, and changes inside WITH.
    tally: Option<Approved<'static>>,
}

/// What a statement did.
#[derive(Default)]
pub struct Applied {
    pub outcome: Outcome,
    /// Its own rows, and those that it changed through foreign keys.
    pub changed: u64,
}

impl<'s> Plan<'s> {
    pub fn new(link: &mut Link<'_>, database: &Database, judged: &'s Judged<'s>) -> Result<Self> {
        let approved = link.guard().approve(judged)?;
        let reached = link.guard().reach(judged)?;
        let dialect = &database.policy.dialect;
        let cap = database.max_affected_rows.filter(|_| judged.changes.iter().any(|change| change.capped));

        let by_counting = dialect.changed_rows.is_none();
        let measured: Vec<_> = reached.iter().filter(|reached| reached.deletes || !by_counting).collect();
        let inside_with = judged.changes.len() > 1 || judged.command == "SELECT";
        let needed = judged.changes.iter().any(|change| change.capped)
            && (inside_with || measured.iter().any(|reached| reached.by_cascade));
        let too_large = by_counting
            && measured.iter().any(|reached| reached.table.estimated_rows > Some(MAX_COUNTED_ROWS));
        let tables = measured.iter().flat_map(|reached| {
            reached.table.descendants.iter().map(|child| &child.name).chain([&reached.table.name])
        });
        let tables: Vec<Name> = tables.cloned().collect::<BTreeSet<_>>().into_iter().collect();
        Ok(Self {
            no_rollback: no_rollback(link, database, judged, &reached)?,
            destructive: judged.destructive.or((needed && too_large && cap.is_some())
                .then_some("a cascade into tables too large to measure")),
            tally: (needed && !too_large && !tables.is_empty()).then(|| Approved::tally(dialect, &tables)),
            judged,
            approved,
            cap,
        })
    }

    /// Runs the statement. If it passes the cap this fails, and the caller must roll back.
    pub fn apply(
        &self,
        transaction: &mut Transaction<'_>,
        database: &Database,
        params: &[Cell<'_>],
        sink: &mut dyn Sink,
    ) -> Result<Applied> {
        if self.cap.is_some() && self.no_rollback.is_some() {
            self.check_cap(self.count_matches(transaction, database, params)?, 0)?;
        }
        let tally = |transaction: &mut Transaction<'_>| {
            self.tally.as_ref().map_or(Ok(0), |query| number(transaction, query, &[]))
        };
        let before = tally(transaction)?;
        let mut outcome = transaction.run(&self.approved, params, sink)?;
        let measured = u64::try_from(tally(transaction)? - before).unwrap_or(0);
        // Engines count a query's rows, or a plan's lines, as if they were changed.
        outcome.affected_rows.take_if(|_| ["SELECT", "EXPLAIN", "SHOW"].contains(&self.judged.command));
        let own = outcome.affected_rows.unwrap_or(0);
        self.check_cap(own, measured)?;
        Ok(Applied { outcome, changed: own.max(measured) })
    }

    fn check_cap(&self, own: u64, measured: u64) -> Result<()> {
        let Some(cap) = self.cap.filter(|cap| own.max(measured) > *cap) else { return Ok(()) };
        let through =
            if own <= cap { ", counting what it changes through foreign keys, triggers or WITH" } else { "" };
        let message = format!(
            "the statement changes {}{through}, and the limit is {cap}",
            counted(own.max(measured), "row")
        );
        Err(Failure::refused("max_affected_rows", message)
            .hint("narrow the WHERE clause, or have the operator raise the limit"))
    }

    /// Where nothing can be undone, the rows are counted beforehand.
    pub fn count_matches(
        &self,
        transaction: &mut Transaction<'_>,
        database: &Database,
        params: &[Cell<'_>],
    ) -> Result<u64> {
        let Some((sql, skipped)) = self.judged.count_of_matches() else {
            let message = format!(
                "the limit cannot be enforced, since {}",
                self.no_rollback.as_deref().unwrap_or_default()
            );
            return Err(Failure::refused("max_affected_rows", message)
                .hint("use a plain UPDATE or DELETE of one table"));
        };
        let query = transaction.link.guard().approve(&database.policy.judge(&sql, Access::Admin)?)?;
        Ok(number(transaction, &query, params.get(skipped..).unwrap_or_default())?.unsigned_abs())
    }
}

/// The one number that a query gives.
pub fn number(transaction: &mut Transaction<'_>, query: &Approved<'_>, params: &[Cell<'_>]) -> Result<i64> {
    let mut rows = Rows::default();
    transaction.run(query, params, &mut rows)?;
    rows.rows
        .first()
        .and_then(|row| row.str(0).parse().ok())
        .ok_or_else(|| Failure::host("the engine gave no count"))
}

fn no_rollback(
    link: &mut Link<'_>,
    database: &Database,
    judged: &Judged<'_>,
    reached: &[Reached],
) -> Result<Option<String>> {
    let all_undone = database.manifest()?.has(Capability::TransactionalDdl);
    if judged.irreversible || judged.outside_transaction() {
        return Ok(Some(format!("this {} can act outside a transaction", judged.command)));
    }
    if !all_undone && judged.needs == Access::Admin && !matches!(judged.form, Form::Plan(_)) {
        return Ok(Some(format!("{} commits at once on this engine", judged.command)));
    }
    if let Some(reached) = reached.iter().find(|reached| reached.table.no_rollback) {
        return Ok(Some(format!("the table `{}` has no transactions", reached.table.name.name)));
    }
    // A view, a trigger or a function may write to any table.
    let indirect = reached.is_empty()
        || reached
            .iter()
            .any(|reached| reached.table.kind == TableKind::View || !reached.table.triggers.is_empty());
    if all_undone || !indirect {
        return Ok(None);
    }
    let schema = Some(reached.first().map(|reached| reached.table.name.schema.clone()).unwrap_or_default());
    let tables =
        sqldock_policy::Catalog::tables(&mut link.session, &TableQuery { schema, ..TableQuery::default() })?;
    let definitions = reached.iter().flat_map(|reached| {
        reached.table.triggers.iter().map(|trigger| &trigger.definition).chain(&reached.table.definition)
    });
    let text = definitions.map(|text| text.to_lowercase()).collect::<Vec<_>>().join(" ");
    let may_reach =
        |name: &Name| reached.is_empty() || text.contains("call") || text.contains(&name.name.to_lowercase());
    Ok(tables
        .iter()
        .any(|table| table.no_rollback && may_reach(&table.name))
        .then(|| "it may reach a table that has no transactions".into()))
}
