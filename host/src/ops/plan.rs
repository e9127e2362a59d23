//! What must be known of a write before it runs, and the cap on the rows that it may change.

use std::collections::BTreeSet;

use sqldock_plugin_api::{Capability, Cell, Estimate, Name, Outcome, Rows, Sink, TableKind, TableQuery};
use sqldock_policy::{Access, Approved, Effect, Form, Judged, Reach, Reached, Route, Verb};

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
    /// Measures what the statement's own count leaves out: cascades, triggers, routines, and changes inside WITH.
    tally: Option<Approved<'static>>,
}

/// What a statement did.
#[derive(Default)]
pub struct Applied {
    pub outcome: Outcome,
    /// Its own rows, and those that it changed through foreign keys.
    pub changed: u64,
    /// Set if it did not run at all.
    pub estimate: Option<Estimate>,
}

impl<'s> Plan<'s> {
    pub fn new(link: &mut Link<'_>, database: &Database, judged: &'s Judged<'s>) -> Result<Self> {
        let approved = link.guard().approve(judged)?;
        let reach = link.guard().reach(judged)?;
        let dialect = &database.policy.dialect;
        let overwrites = |reached: &&Reached| reached.effect != Effect::Insert;
        let capped = judged.changes.iter().any(|change| change.verb != Verb::Insert)
            || (judged.command != "CALL"
                && reach.tables.iter().filter(overwrites).any(|reached| reached.route == Route::Routine));
        let cap = database.max_affected_rows.filter(|_| capped);

        // Counting rows shows what was deleted or set to NULL, but no other change.
        let by_counting = dialect.changed_rows.is_none();
        let (measured, unseen): (Vec<_>, Vec<_>) = (reach.tables.iter().filter(overwrites))
            .filter(|reached| reached.table.kind != TableKind::Virtual)
            .filter(|reached| reached.table.kind != TableKind::View)
            .partition(|reached| !by_counting || !matches!(reached.effect, Effect::Update(_)));
        let inside_with = judged.changes.len() > 1 || judged.command == "SELECT";
        let needed =
            capped && (inside_with || measured.iter().any(|reached| is_beyond_count(reached, &reach)));
        let too_large = by_counting
            && measured.iter().any(|reached| reached.table.estimated_rows > Some(MAX_COUNTED_ROWS));
        let moves_keys =
            judged.command == "UPDATE" && unseen.iter().any(|reached| reached.route == Route::ForeignKey);
        let unmeasured = ((needed && too_large).then_some("a cascade into tables too large to measure"))
            .or(moves_keys.then_some("a change of key, whose cascade this engine cannot count"));
        let tables = measured.iter().flat_map(|reached| {
            let nulled = match &reached.effect {
                Effect::SetNull(columns) if by_counting => columns.first(),
                _ => None,
            };
            let names =
                reached.table.descendants.iter().map(|child| &child.name).chain([&reached.table.name]);
            names.map(move |name| (name.clone(), nulled.cloned()))
        });
        let tables: Vec<_> = tables.collect::<BTreeSet<_>>().into_iter().collect();
        Ok(Self {
            no_rollback: no_rollback(link, database, judged, &reach)?,
            destructive: judged.destructive.or(reach.destructive).or(unmeasured.filter(|_| cap.is_some())),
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
        let verb = self.judged.changes.last().map(|change| change.verb);
        let may_add = matches!(verb, Some(Verb::Upsert | Verb::Replace)) && self.judged.command != "UPDATE";
        if self.cap.is_some()
            && self.no_rollback.is_some()
            && !(may_add && self.judged.lists_at_most(self.cap))
        {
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
        // What the triggers of a view do in its place is not in every engine's count.
        if outcome.affected_rows == Some(0) {
            outcome.affected_rows = Some(measured);
        }
        let own = outcome.affected_rows.unwrap_or(0);
        let overwritten = match verb {
            Some(Verb::Insert) => 0,
            _ if may_add && database.policy.dialect.overwrites_count_twice => own / 2,
            _ => own,
        };
        self.check_cap(overwritten, measured)?;
        Ok(Applied { outcome, changed: own.max(measured), estimate: None })
    }

    fn check_cap(&self, own: u64, measured: u64) -> Result<()> {
        let Some(cap) = self.cap.filter(|cap| own.max(measured) > *cap) else { return Ok(()) };
        let through = if own <= cap {
            ", counting what it changes through foreign keys, triggers, routines or WITH"
        } else {
            ""
        };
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

/// Whether the statement's own count leaves this table's rows out.
fn is_beyond_count(reached: &Reached, reach: &Reach) -> bool {
    let is_named = |other: &Reached| other.route == Route::Named && other.table.name == reached.table.name;
    match (reached.route, &reached.effect) {
        (Route::Named | Route::View, _) => false,
        // A trigger that stamps the row that fired it would make each row count twice.
        (Route::Trigger, Effect::Update(_)) => !reach.tables.iter().any(is_named),
        _ => true,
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
    reach: &Reach,
) -> Result<Option<String>> {
    let reached = &reach.tables;
    let all_undone = database.manifest()?.has(Capability::TransactionalDdl);
    if judged.irreversible || reach.irreversible || judged.outside_transaction() {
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
