//! Many rows under a transaction scope: when to commit, and exactly what was committed when one fails.

use std::path::PathBuf;

use serde_json::json;

use super::{
    batch_log::BatchLog,
    plan::Plan,
    transaction::{CHECK_FIRST, Transaction},
};
use crate::{
    call::Call,
    database::Database,
    failure::{Cause, Failure, Result},
    gate::Gate,
};

/// How many rows share a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    Batch,
    /// Also `none`: a statement outside a transaction commits by itself, and so has one of its own.
    Each,
}

impl Scope {
    pub const NAMES: &[&str] = &["all", "batch", "each", "none"];

    pub fn named(name: Option<&str>) -> Self {
        match name {
            None | Some("all") => Self::All,
            Some("batch") => Self::Batch,
            Some(_) => Self::Each,
        }
    }

    /// The rows in each transaction.
    pub fn rows(self, batch_size: usize) -> u64 {
        match self {
            Self::All => u64::MAX,
            Self::Batch => batch_size as u64,
            Self::Each => 1,
        }
    }

    /// Refuses a scope that promises a rollback which cannot be had.
    pub(super) fn check(self, plan: &Plan<'_>) -> Result<()> {
        match plan.no_rollback.as_ref().filter(|_| self != Self::Each) {
            Some(why) => Err(Failure::refused(
                "transaction",
                format!("a failure could not be rolled back, since {why}"),
            )
            .hint("pass transaction=none to accept that")),
            None => Ok(()),
        }
    }
}

/// A run that has ended well.
pub struct Totals {
    pub rows: u64,
    pub affected_rows: u64,
    pub altered_rows: u64,
    pub transactions: u64,
    pub log: PathBuf,
}

pub(super) struct Scoped<'c> {
    pub transaction: Transaction<'c>,
    call: &'c Call,
    log: BatchLog,
    per_transaction: u64,
    /// Rows that have run, and the first so many of them that are committed.
    pub done: u64,
    committed: u64,
    affected: u64,
    pub altered: u64,
    transactions: u64,
}

/// Rows `first` to `last` in words, or nothing if there are none.
fn rows_between(first: u64, last: u64) -> Option<String> {
    (first <= last)
        .then(|| if first == last { format!("row {first}") } else { format!("rows {first} to {last}") })
}

impl<'c> Scoped<'c> {
    pub fn start(gate: &Gate<'c>, database: &'c Database, scope: Scope) -> Result<Self> {
        let batches = &gate.service.batches;
        let log = BatchLog::create(batches.log_dir.as_deref(), gate.tool, &database.name)?;
        let transaction = Transaction::begin(gate.call, database, true)?;
        Ok(Self {
            transaction,
            call: gate.call,
            log,
            per_transaction: scope.rows(batches.size),
            done: 0,
            committed: 0,
            affected: 0,
            altered: 0,
            transactions: 0,
        })
    }

    /// Notes that the next `rows` rows have run, and commits if that fills a transaction.
    pub fn ran(&mut self, rows: u64, affected: u64) -> Result<()> {
        let (first, last) = (self.done + 1, self.done + rows);
        let line = if rows == 1 {
            json!({"row": last, "affected_rows": affected})
        } else {
            json!({"rows": [first, last], "affected_rows": affected})
        };
        (self.done, self.affected) = (last, self.affected + affected);
        self.log.record(&line, false)?;
        if self.done - self.committed >= self.per_transaction { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        let rows = [self.committed + 1, self.done];
        // If the process dies now, this line without the next one shows which rows are in doubt.
        self.log.record(&json!({"committing": rows}), true)?;
        self.call.put_at_stake(format!("{}; {CHECK_FIRST}", self.account(true)));
        self.transaction.commit()?;
        (self.committed, self.transactions) = (self.done, self.transactions + 1);
        self.call.record().affected_rows = Some(self.affected);
        self.call.put_at_stake(self.account(false));
        self.log.record(&json!({"committed": rows}), true)
    }

    fn account(&self, in_doubt: bool) -> String {
        let committed = rows_between(1, self.committed)
            .map_or("nothing was committed".into(), |rows| format!("{rows} committed"));
        let fate = if in_doubt { "may or may not be committed" } else { "rolled back" };
        let uncommitted = rows_between(self.committed + 1, self.done)
            .map(|rows| format!("; {rows} {fate}"))
            .unwrap_or_default();
        if in_doubt && self.committed == 0 {
            uncommitted.trim_start_matches("; ").to_owned()
        } else {
            committed + &uncommitted
        }
    }

    /// Commits the rest if `result` is good. If not, it rolls back and says what stands.
    pub fn finish(mut self, result: Result<()>) -> Result<Totals> {
        let result = result.and_then(|()| if self.done > self.committed { self.commit() } else { Ok(()) });
        let undone = self.transaction.rollback();
        let Err(failure) = result else {
            self.call.record().rows = Some(self.done);
            return Ok(Totals {
                rows: self.done,
                affected_rows: self.affected,
                altered_rows: self.altered,
                transactions: self.transactions,
                log: self.log.path,
            });
        };
        let remains =
            if undone { "" } else { "; what the failed row changed in tables without transactions remains" };
        let account = self.account(failure.cause == Cause::Unknown) + remains;
        let _ = self.log.record(
            &json!({"failed_after_row": self.done, "error": failure.summary(), "outcome": account}),
            true,
        );
        Err(failure
            .note("Outcome", format!("{account}; no later row ran"))
            .note("Log", self.log.path.display().to_string()))
    }
}
