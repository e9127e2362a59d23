//! The traits that a driver implements.

use crate::{
    Cell, Error, Estimate, Finding, Info, Manifest, Outcome, Result, Routine, Schema, Selection, Sink,
    Statement, Table, TableQuery, Target,
};

/// One engine. The host makes a single instance at start-up.
pub trait Driver: Send + Sync {
    /// Describes the driver. It runs at every start-up, so it must be quick and do no I/O.
    fn manifest(&self) -> Manifest;

    /// Opens one connection. The host pools them.
    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>>;
}

/// One session with the engine, used by one thread at a time.
pub trait Connection: Send {
    /// Runs a statement, and sends its rows to `sink` until that says stop.
    ///
    /// The engine itself must enforce [`Mode`](crate::Mode), whatever the text says. Outside a
    /// transaction the statement must leave no state that the next one can see.
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome>;

    /// Makes the object through which another thread stops this connection's statement.
    fn canceller(&self) -> Box<dyn Cancel>;

    /// Reads the catalog. Data rules rest on this being true.
    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>>;

    /// Whether the connection can run another statement. The host asks before each reuse, and drops
    /// one that cannot. It should not cost a round trip.
    fn is_usable(&mut self) -> bool {
        true
    }

    /// Lists the schemas. Without it, the host lists those that hold a table.
    fn schemas(&mut self) -> Result<Vec<Schema>> {
        Err(Error::unsupported("listing schemas"))
    }

    /// Describes the server and the account.
    fn info(&mut self) -> Result<Info> {
        Ok(Info::default())
    }

    /// Finds every routine, in any schema, that a function or operator of one of these names could
    /// run. Needed by an engine that has stored functions.
    fn routines(&mut self, _names: &[String]) -> Result<Vec<Routine>> {
        Ok(Vec::new())
    }

    /// Opens a writable transaction. Needed for [`Capability::Write`](crate::Capability::Write).
    fn begin(&mut self) -> Result<()> {
        Err(Error::unsupported("transactions"))
    }

    /// Commits the transaction. An error of kind `Connection` means that the outcome is unknown.
    fn commit(&mut self) -> Result<()> {
        Err(Error::unsupported("transactions"))
    }

    /// Rolls the transaction back. It fails if any change could not be undone.
    fn rollback(&mut self) -> Result<()> {
        Err(Error::unsupported("transactions"))
    }

    /// Inserts rows by the engine's fastest path, inside a transaction. `cells` holds the rows end
    /// to end. Needed for [`Capability::BulkLoad`](crate::Capability::BulkLoad).
    fn load(&mut self, _load: &Selection, _cells: &[Cell<'_>]) -> Result<()> {
        Err(Error::unsupported("bulk loading"))
    }

    /// Asks the engine about a statement without running it. With
    /// [`Capability::Estimates`](crate::Capability::Estimates) the host calls this before each `run`.
    fn estimate(&mut self, _statement: &Statement<'_>) -> Result<Estimate> {
        Err(Error::unsupported("estimates"))
    }

    /// Gives a table's first `limit` rows more cheaply than a query would. Needed for
    /// [`Capability::Sample`](crate::Capability::Sample).
    fn sample(&mut self, _of: &Selection, _limit: u64, _sink: &mut dyn Sink) -> Result<Outcome> {
        Err(Error::unsupported("samples"))
    }

    /// Checks the server, worst findings first. Needed for [`Capability::Health`](crate::Capability::Health). Since 1.1.
    fn health(&mut self) -> Result<Vec<Finding>> {
        Err(Error::unsupported("health checks"))
    }

    /// Has the next `run`, and only that, plan as if this index existed. Needed for
    /// [`Capability::TrialIndexes`](crate::Capability::TrialIndexes). Since 1.1.
    fn suppose_index(&mut self, _on: &Selection) -> Result<()> {
        Err(Error::unsupported("trying an index"))
    }
}

/// Stops whatever its connection is running.
pub trait Cancel: Send + Sync {
    /// Asks the engine to stop. The host may call it several times, also when nothing runs, and
    /// never reuses the connection afterwards.
    fn cancel(&self);
}

impl<F: Fn() + Send + Sync> Cancel for F {
    fn cancel(&self) {
        self();
    }
}
