//! A transaction that always knows, and says, what became of it. Nothing in it is ever tried twice.

use sqldock_plugin_api::{Cell, ErrorKind, Mode, Outcome, RunOptions, Sink};
use sqldock_policy::Approved;

use super::query;
use crate::{
    call::Call,
    database::{Database, Link},
    failure::{Cause, Failure, Result},
};

pub const CHECK_FIRST: &str = "look at the data before trying again, or it may be written twice";

/// If it is dropped while open, its connection is closed, which rolls it back.
pub struct Transaction<'c> {
    pub link: Link<'c>,
    call: &'c Call,
    open: bool,
    /// Whether results need their column types.
    pub column_types: bool,
}

impl<'c> Transaction<'c> {
    /// Without `explicit` none is opened, for a statement that the engine refuses inside one.
    pub fn begin(call: &'c Call, database: &'c Database, explicit: bool) -> Result<Self> {
        let attempt = || {
            let mut transaction = Self { link: database.link(call)?, call, open: false, column_types: false };
            if explicit { transaction.reopen().map(|()| transaction) } else { Ok(transaction) }
        };
        // A pooled connection may have died unseen. Nothing has been written yet, so another will do.
        attempt().or_else(|failure| {
            match failure.is_kind(ErrorKind::Connection) && database.pool()?.status() != "unreachable" {
                true => {
                    database.pool()?.close_idle(true);
                    attempt()
                }
                false => Err(failure),
            }
        })
    }

    /// Opens the next transaction on the same connection, unless one is open.
    pub fn reopen(&mut self) -> Result<()> {
        if !self.open {
            self.link
                .session
                .begin()
                .map_err(|error| self.call.check().err().unwrap_or_else(|| error.into()))?;
            self.open = true;
        }
        Ok(())
    }

    pub fn run(
        &mut self,
        statement: &Approved<'_>,
        params: &[Cell<'_>],
        sink: &mut dyn Sink,
    ) -> Result<Outcome> {
        let options =
            RunOptions { column_types: self.column_types, ..query::options(self.call, Mode::Write) };
        let outcome = query::run(&mut self.link, statement, params, options, sink);
        // Some statements end quietly, half done, when they are cancelled.
        self.call.check()?;
        outcome
    }

    /// If this fails with any other cause than `Unknown`, nothing was committed.
    pub fn commit(&mut self) -> Result<()> {
        if !self.open {
            return Ok(());
        }
        self.call.check()?;
        let Err(error) = self.link.session.commit() else {
            self.open = false;
            return Ok(());
        };
        let lost = matches!(error.kind, ErrorKind::Connection | ErrorKind::Interrupted | ErrorKind::Internal)
            && !error.not_run;
        match lost {
            true => Err(Failure::new(
                Cause::Unknown,
                "the connection failed during COMMIT, so the change may or may not be committed",
            )
            .hint(CHECK_FIRST)),
            false => Err(self.link.screened(error).into()),
        }
    }

    /// Returns whether everything was undone. A connection that has failed has rolled back by itself.
    pub fn rollback(&mut self) -> bool {
        !std::mem::take(&mut self.open)
            || !self.link.session.rollback().is_err_and(|error| error.kind == ErrorKind::Statement)
    }
}
