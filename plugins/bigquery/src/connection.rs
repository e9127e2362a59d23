//! Runs statements. A transaction lives in a BigQuery session of its own, which ends with it.

use serde_json::Value;
use sqldock_plugin_api::{
    Blocking, Cancel, Cell, Connection, Error, ErrorKind, Estimate, Info, Mode, Outcome, Result, Rows,
    RunOptions, Schema, Selection, Sink, Statement, Table, TableQuery, Target,
};

use crate::{
    api::{Api, text},
    catalog,
    jobs::{Checked, in_session, new_id},
    load, params,
    settings::Settings,
};

#[derive(Default)]
enum Transaction {
    #[default]
    None,
    /// It starts with its first statement, since a session must be where the tables are.
    Wanted,
    Open {
        session: String,
        location: Option<String>,
    },
}

pub struct Session {
    api: Api,
    runtime: Blocking,
    transaction: Transaction,
    /// The statement that the host has just asked about, as it was then sent.
    checked: Option<(Value, Checked)>,
}

impl Session {
    pub fn open(target: &Target) -> Result<Self> {
        let runtime = Blocking::new()?;
        let api = runtime.block_on(async { Api::new(Settings::of(target)?) })?;
        Ok(Self { api, runtime, transaction: Transaction::None, checked: None })
    }

    fn check(&mut self, statement: &Statement<'_>) -> Result<(Value, Checked)> {
        let (api, given) = (&self.api, params::bind(self.api.query(statement.sql), statement.params)?);
        if let Some(checked) = self.checked.take().filter(|(known, _)| *known == given) {
            return Ok(checked);
        }
        let checked = self.runtime.block_on(async {
            api.check(params::type_nulls(api, given.clone()).await, api.settings.location.as_deref()).await
        });
        Ok((given, checked?))
    }

    /// Ends the session, which rolls back whatever it has not committed.
    fn end_session(&mut self, wait: bool) {
        let Transaction::Open { session, location } = std::mem::take(&mut self.transaction) else { return };
        let (api, location) = (&self.api, location.as_deref());
        let abort = in_session(api.query("CALL BQ.ABORT_SESSION()"), Some(&session));
        // If this fails, the session expires by itself, and commits nothing.
        let _ = self.runtime.block_on(async {
            match wait && !api.stop.is_cancelled() {
                true => api.finish(abort, location, None, &[]).await.map(drop),
                false => api.insert(&new_id(), abort, location, None).await.map(drop),
            }
        });
    }
}

impl Connection for Session {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let (_, checked) = self.check(statement)?;
        checked.permit(statement.options.mode)?;
        if matches!(self.transaction, Transaction::Wanted) {
            let mut begin = self.api.query("BEGIN TRANSACTION");
            begin["createSession"] = true.into();
            let job =
                self.runtime.block_on(self.api.finish(begin, checked.location.as_deref(), None, &[]))?;
            let session = text(&job.statistics["sessionInfo"]["sessionId"]).to_owned();
            if session.is_empty() {
                return Err(Error::new(
                    ErrorKind::Statement,
                    "BigQuery opened no session for the transaction",
                ));
            }
            self.transaction = Transaction::Open { session, location: checked.location.clone() };
        }
        let session = if let Transaction::Open { session, .. } = &self.transaction {
            Some(session.as_str())
        } else {
            None
        };
        self.runtime.block_on(self.api.run(&checked, session, statement.options, sink))
    }

    fn estimate(&mut self, statement: &Statement<'_>) -> Result<Estimate> {
        self.checked = None;
        let checked = self.check(statement)?;
        Ok(self.checked.insert(checked).1.estimate.clone())
    }

    /// The thread that waits for a job cancels it, since only that knows when the job exists.
    fn canceller(&self) -> Box<dyn Cancel> {
        let stop = self.api.stop.clone();
        Box::new(move || stop.cancel())
    }

    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        self.runtime.block_on(catalog::tables(&self.api, query))
    }

    fn is_usable(&mut self) -> bool {
        self.checked = None;
        matches!(self.transaction, Transaction::None)
    }

    fn schemas(&mut self) -> Result<Vec<Schema>> {
        self.runtime.block_on(catalog::schemas(&self.api))
    }

    fn info(&mut self) -> Result<Info> {
        self.runtime.block_on(catalog::info(&self.api))
    }

    fn sample(&mut self, of: &Selection, limit: u64, sink: &mut dyn Sink) -> Result<Outcome> {
        self.runtime.block_on(catalog::sample(&self.api, of, limit, sink))
    }

    fn begin(&mut self) -> Result<()> {
        self.transaction = Transaction::Wanted;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let committed = match &self.transaction {
            Transaction::Open { session, location } => {
                let commit = in_session(self.api.query("COMMIT TRANSACTION"), Some(session));
                self.runtime.block_on(self.api.finish(commit, location.as_deref(), None, &[])).map(drop)
            }
            _ => Ok(()),
        };
        self.end_session(committed.is_err());
        committed
    }

    fn rollback(&mut self) -> Result<()> {
        self.end_session(true);
        Ok(())
    }

    /// A load job would be faster, but cannot be part of a transaction.
    fn load(&mut self, into: &Selection, cells: &[Cell<'_>]) -> Result<()> {
        let table = self.runtime.block_on(catalog::existing(&self.api, &into.table))?;
        let options = RunOptions { mode: Mode::Write, ..RunOptions::default() };
        load::inserts(into, &table["schema"]["fields"], cells)?.iter().try_for_each(|sql| {
            self.run(&Statement { sql, params: &[], options }, &mut Rows::default()).map(drop)
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end_session(false);
    }
}
