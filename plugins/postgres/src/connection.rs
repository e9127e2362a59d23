//! Runs statements.

use std::{net::SocketAddr, sync::Arc};

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    Oid,
    message::{backend::Message, frontend},
};
use sqldock_plugin_api::{
    Blocking, Cancel, Cell, Connection, Error, ErrorKind, Finding, Info, Level, Mode, Outcome, Result,
    Routine, Rows, Schema, Selection, Sink, Statement, Table, TableQuery, Target, log,
};

use tokio_postgres::{CancelToken, types::Type};

use crate::{
    catalog,
    connect::{Server, Settings},
    values::{self, Form},
    wire::{Wire, engine_error},
};

/// Words that show a plan could run in parallel, which a row limit on the portal would prevent.
const PARALLEL_WORDS: [&str; 12] = [
    "where", "group", "order", "join", "distinct", "count", "sum", "avg", "min", "max", "stddev", "variance",
];

pub struct Session {
    // Declared first, so that the socket closes before its runtime goes.
    link: Link,
    runtime: Blocking,
}

struct Link {
    wire: Wire,
    server: Arc<(Server, CancelToken)>,
    /// What must be set for each statement so that text is read and written as the host expects.
    /// Nothing is set for the session, which a transaction pooler would hand to others.
    settings: Vec<&'static str>,
    /// A time limit of the account's own, which is never raised.
    own_timeout_ms: Option<u64>,
    /// Whether the account has its own limit on an idle transaction.
    limits_idling: bool,
    /// Whether the server sees this very socket. Through a pooler, a prepared statement would be lost or shared.
    is_direct: bool,
    /// hypopg's schema, and the index that the next read is to suppose.
    trial: Option<(String, String)>,
    in_transaction: bool,
    broken: bool,
}

impl Session {
    /// Connects to the first server that answers and is of the kind that is wanted.
    pub fn open(target: &Target) -> Result<Self> {
        let (settings, mut failure) = (Settings::of(target)?, None);
        for (wanted, server) in settings
            .wanted
            .iter()
            .flat_map(|wanted| settings.servers.iter().map(move |server| (wanted, server)))
        {
            match Self::on(&settings, server) {
                Ok(mut session) => {
                    if wanted.is_empty()
                        || Rows::read(&mut session, &format!("SELECT WHERE {wanted}"), &[])?.rows.len() == 1
                    {
                        session.runtime.settle();
                        return Ok(session);
                    }
                }
                Err(error) => failure = Some(error),
            }
        }
        Err(failure
            .unwrap_or_else(|| Error::new(ErrorKind::Connection, "no server fits `target_session_attrs`")))
    }

    fn on(settings: &Settings, server: &Server) -> Result<Self> {
        let runtime = Blocking::new()?;
        let (socket, token, own_address) = runtime.block_on(settings.sign_in(server))?;
        runtime.limit_opening(server.timeout);
        let link = Link {
            wire: Wire::new(socket),
            server: Arc::new((server.clone(), token)),
            settings: Vec::new(),
            own_timeout_ms: None,
            limits_idling: false,
            is_direct: false,
            trial: None,
            in_transaction: false,
            broken: false,
        };
        let mut session = Self { link, runtime };
        let sql = "SELECT current_setting('extra_float_digits')::int < 1, current_setting('bytea_output') <> 'hex', \
                   (extract(epoch FROM current_setting('statement_timeout')::interval) * 1000)::bigint, \
                   current_setting('idle_in_transaction_session_timeout') <> '0', \
                   CASE WHEN current_setting('plan_cache_mode', true) IS NOT NULL THEN inet_client_addr() END, inet_client_port(), \
                   current_setting('standard_conforming_strings')::bool";
        for row in Rows::read(&mut session, sql, &[])? {
            session.link.settings.extend(row.flag(0).then_some("extra_float_digits = 3"));
            session.link.settings.extend(row.flag(1).then_some("bytea_output = hex"));
            session.link.own_timeout_ms = row.count(2).filter(|&limit| limit > 0);
            session.link.limits_idling = row.flag(3);

            let seen = row
                .str(4)
                .parse()
                .ok()
                .zip(row.str(5).parse().ok())
                .map(|(ip, port)| SocketAddr::new(ip, port));
            session.link.is_direct = seen.is_some() && seen == own_address;
            session.link.wire.conforming = session.link.is_direct && row.flag(6);
        }
        Ok(session)
    }

    /// Runs `work`, and notes whether the connection came through it.
    fn drive<T>(&mut self, work: impl AsyncFnOnce(&mut Link) -> Result<T>) -> Result<T> {
        let link = &mut self.link;
        let working = async {
            link.wire.outgoing.clear();
            link.wire.settle().await.map_err(|mut error| {
                error.kind = ErrorKind::Connection;
                error.not_run = true;
                error
            })?;
            work(link).await
        };
        let result = self.runtime.finish(working).flatten();
        // A statement that could not be queued leaves the count of owed answers wrong.
        link.broken |= !link.wire.outgoing.is_empty()
            || result.as_ref().is_err_and(|error| error.kind == ErrorKind::Connection);
        if result.is_err() {
            link.wire.kept.clear();
        }
        link.wire.shrink();
        result
    }

    /// Runs several reads of the driver's own, each with its parameters, in one round trip. Planning one that is
    /// about a single table takes longer than running it, so with `keep_plans` the next table is spared that.
    pub fn read_each(&mut self, reads: &[(String, Vec<&str>)], keep_plans: bool) -> Result<Vec<Rows>> {
        self.drive(async |link| {
            let alone = !link.in_transaction;
            if alone {
                link.wire.command("BEGIN READ ONLY")?;
            }
            link.queue_settings("LOCAL", None, true)?;
            let keeps = keep_plans && alone && link.is_direct;
            if keeps {
                link.wire.command("SET LOCAL plan_cache_mode = force_generic_plan")?;
            }
            for (sql, params) in reads {
                let params: Vec<_> = params.iter().map(Cell::text).collect();
                if keeps { link.wire.bind_kept(sql, &params) } else { link.wire.bind(sql, &params) }?;
                frontend::describe(b'P', "", &mut link.wire.outgoing)?;
                frontend::execute("", 0, &mut link.wire.outgoing)?;
            }
            link.wire.sync();
            // The driver's own reads leave nothing in the session to discard.
            if alone {
                link.wire.script("ROLLBACK")?;
            }
            link.wire.send().await?;
            let mut results = EachResult::default();
            link.receive(&Statement::default(), &mut results).await?;
            Ok(results.0)
        })
    }

    /// Names that the driver does not know are looked up, if the connection still can.
    fn type_names(&mut self, types: &[Oid]) -> Vec<String> {
        let mut name = |oid: &Oid| match Type::from_oid(*oid) {
            Some(known) => Some(known.name().to_owned()),
            None if self.link.broken => None,
            None => Rows::read(self, "SELECT $1::oid::regtype::text", &[&oid.to_string()])
                .ok()?
                .rows
                .first()?
                .optional(0),
        };
        types.iter().map(|oid| name(oid).unwrap_or_else(|| format!("oid {oid}"))).collect()
    }

    fn end(&mut self, verb: &str) -> Result<()> {
        self.drive(async |link| {
            // COMMIT would roll an aborted transaction back, and report no error.
            if verb == "COMMIT" && link.wire.status == b'E' {
                return Err(Error::new(ErrorKind::Statement, "the transaction was aborted"));
            }
            link.in_transaction = false;
            link.wire.script(verb)?;
            link.wire.script("DISCARD ALL")?;
            link.wire.kept.clear();
            link.wire.send().await?;
            link.wire.finish_group().await
        })
    }
}

/// Keeps the results of several statements apart.
#[derive(Default)]
struct EachResult(Vec<Rows>);

impl Sink for EachResult {
    fn columns(&mut self, _: &[&str]) {
        self.0.push(Rows::default());
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        self.0.last_mut().is_some_and(|rows| rows.row(cells))
    }
}

impl Link {
    fn queue_clean_up(&mut self, roll_back: bool) -> Result<()> {
        if roll_back {
            self.wire.command("ROLLBACK")?;
        }
        self.wire.command("DISCARD ALL")?;
        self.wire.kept.clear();
        self.wire.sync();
        Ok(())
    }

    /// `backslashes` says whether the statement may have any, which it takes a setting to read as the host does.
    fn queue_settings(&mut self, scope: &str, timeout_ms: Option<u64>, backslashes: bool) -> Result<()> {
        // A failed transaction takes nothing but a rollback.
        if self.in_transaction && self.wire.status == b'E' {
            return Ok(());
        }
        let timeout = timeout_ms.filter(|&ours| self.own_timeout_ms.is_none_or(|own| ours < own));
        let timeout = timeout.map(|limit| format!("statement_timeout = {}", limit.min(i32::MAX as u64)));
        // If the network stalls, the server would otherwise keep the transaction's locks.
        let idle = timeout_ms.filter(|_| self.in_transaction && !self.limits_idling);
        let idle =
            idle.map(|limit| format!("idle_in_transaction_session_timeout = {}", limit.min(i32::MAX as u64)));
        let strings = (backslashes || !self.wire.conforming).then_some("standard_conforming_strings = on");
        let mut settings =
            self.settings.iter().copied().chain(strings).chain(timeout.as_deref()).chain(idle.as_deref());
        settings.try_for_each(|setting| self.wire.command(&format!("SET {scope} {setting}")))
    }

    async fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<(Outcome, Vec<Oid>)> {
        let options = statement.options;
        let (reading, alone) = (options.mode == Mode::Read, !self.in_transaction);
        if reading && alone {
            self.wire.command("BEGIN READ ONLY")?;
        }
        let scope = if reading || !alone { "LOCAL" } else { "SESSION" };
        self.queue_settings(scope, options.timeout_ms, !reading || statement.sql.contains('\\'))?;
        // A read is in one group with its BEGIN, so that it is skipped if that fails. VACUUM and its
        // like must be first in theirs.
        if !reading && alone {
            self.wire.sync();
        }
        let mut words = statement.sql.split(|c: char| !c.is_ascii_alphabetic());
        let parallel = words.any(|word| PARALLEL_WORDS.iter().any(|known| known.eq_ignore_ascii_case(word)));
        let limit =
            options.row_limit.filter(|_| reading && !parallel).and_then(|limit| i32::try_from(limit).ok());
        let trial = self.trial.take().filter(|_| reading && alone);
        if let Some((schema, index)) = &trial {
            self.wire.bind(
                &format!("SELECT FROM {schema}.hypopg_create_index($1) OFFSET 1"),
                &[Cell::text(index)],
            )?;
            frontend::execute("", 0, &mut self.wire.outgoing)?;
        }
        self.wire.bind(statement.sql, statement.params)?;
        frontend::describe(b'P', "", &mut self.wire.outgoing)?;
        frontend::execute("", limit.unwrap_or(0), &mut self.wire.outgoing)?;
        // Each group's answer is a packet, which costs both sides more than the clean-up does.
        let one_group = reading && alone && trial.is_none();
        if !one_group {
            self.wire.sync();
        }
        if let Some((schema, _)) = &trial {
            // It outlives a rollback and DISCARD. The chain keeps a pooler from changing servers before it is gone.
            self.wire.command("ROLLBACK AND CHAIN")?;
            self.wire.command(&format!("SELECT {schema}.hypopg_reset()"))?;
        }
        if alone {
            self.queue_clean_up(reading)?;
        }
        // All goes in one write, so that a pooler keeps the settings, the statement and the clean-up on one server.
        self.wire.send().await?;
        if !reading
            && alone
            && let Err(mut error) = self.wire.finish_group().await
        {
            error.kind = ErrorKind::Connection;
            return Err(error);
        }
        let received = self.receive(statement, sink).await;
        // After an error the server skips the rest of a group.
        if one_group
            && !self.broken
            && received.as_ref().is_err_and(|error| error.kind != ErrorKind::Connection)
        {
            self.queue_clean_up(true)?;
            self.broken = self.wire.send().await.is_err();
            // A pooler closes a server that its client leaves before the answer has come.
            self.broken |= !self.is_direct && self.wire.settle().await.is_err();
        }
        received
    }

    async fn receive(
        &mut self,
        statement: &Statement<'_>,
        sink: &mut dyn Sink,
    ) -> Result<(Outcome, Vec<Oid>)> {
        let (mut outcome, mut types, mut forms) = (Outcome::default(), Vec::new(), Vec::new());
        let mode = statement.options.mode;
        let (mut wanted, mut rolled_back) = (true, false);
        loop {
            match self.wire.next().await? {
                Message::RowDescription(description) => {
                    let fields: Vec<_> = description.fields().collect()?;
                    sink.columns(&fields.iter().map(|field| field.name()).collect::<Vec<_>>());
                    types = fields.iter().map(|field| field.type_oid()).collect();
                    forms = types.iter().copied().map(Form::of).collect();
                }
                Message::DataRow(row) if wanted => {
                    wanted = values::deliver(&row, &forms, sink)?;
                    if !wanted && mode == Mode::Read {
                        if !self.wire.ends_soon().await {
                            self.broken = true;
                            stop(&self.server).await;
                        }
                        return Ok((outcome, types));
                    }
                }
                Message::CommandComplete(done) if mode != Mode::Read => {
                    outcome.affected_rows =
                        done.tag()?.rsplit(' ').next().and_then(|count| count.parse().ok());
                }
                Message::CommandComplete(done) => rolled_back = done.tag()? == "ROLLBACK",
                // The read is whole, and only its clean-up has failed.
                Message::ErrorResponse(_) if rolled_back => {
                    self.broken = true;
                    return Ok((outcome, types));
                }
                Message::ErrorResponse(body) => {
                    self.broken |= self.wire.finish_group().await.is_err();
                    return Err(engine_error(&body, statement.sql));
                }
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                    self.broken = true;
                    return Err(Error::unsupported("COPY to or from the client"));
                }
                Message::ReadyForQuery(_) => return Ok((outcome, types)),
                _ => {}
            }
        }
    }
}

/// `"schema"."table" ("a", "b")`.
fn with_columns(selection: &Selection) -> String {
    let dialect = crate::dialect::dialect();
    let columns: Vec<_> = selection.columns.iter().map(|column| dialect.quote(column)).collect();
    format!("{} ({})", dialect.quote_table(&selection.table), columns.join(", "))
}

async fn stop((server, token): &(Server, CancelToken)) {
    if let Err(error) = server.cancel(token).await {
        log(Level::Warn, &format!("could not cancel a statement: {error}"));
    }
}

impl Connection for Session {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let (mut outcome, types) = self.drive(async |link| link.run(statement, sink).await)?;
        if statement.options.column_types {
            outcome.column_types = self.type_names(&types);
        }
        Ok(outcome)
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        let server = self.link.server.clone();
        self.runtime.canceller(async move || stop(&server).await)
    }

    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        catalog::tables(self, query)
    }

    fn is_usable(&mut self) -> bool {
        !self.link.broken && !self.link.in_transaction
    }

    fn schemas(&mut self) -> Result<Vec<Schema>> {
        catalog::schemas(self)
    }

    fn info(&mut self) -> Result<Info> {
        catalog::info(self)
    }

    fn routines(&mut self, names: &[String]) -> Result<Vec<Routine>> {
        catalog::routines(self, names)
    }

    fn health(&mut self) -> Result<Vec<Finding>> {
        Finding::of_script(self, include_str!("health.sql"))
    }

    fn suppose_index(&mut self, on: &Selection) -> Result<()> {
        let found = Rows::read(
            self,
            "SELECT extnamespace::regnamespace FROM pg_catalog.pg_extension WHERE extname = 'hypopg'",
            &[],
        )?;
        let schema = found.rows.first().map(|row| row.text(0)).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "trying an index needs the extension hypopg")
                .with_hint("an administrator can run CREATE EXTENSION hypopg")
        })?;
        self.link.trial = Some((schema, format!("CREATE INDEX ON {}", with_columns(on))));
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        self.drive(async |link| {
            link.in_transaction = true;
            link.wire.script("BEGIN")?;
            link.wire.send().await?;
            link.wire.finish_group().await
        })
    }

    fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        self.end("ROLLBACK")
    }

    fn load(&mut self, load: &Selection, cells: &[Cell<'_>]) -> Result<()> {
        let sql = format!("COPY {} FROM STDIN", with_columns(load));
        let mut data = BytesMut::new();
        values::write_copy(cells, load.columns.len(), &mut data);
        self.drive(async |link| {
            // If the COPY fails to start, the server ignores the data that follows it.
            link.wire.script(&sql)?;
            frontend::CopyData::new(data)?.write(&mut link.wire.outgoing);
            frontend::copy_done(&mut link.wire.outgoing);
            link.wire.send().await?;
            link.wire.finish_group().await
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A goodbye keeps "unexpected EOF" out of the server's log. It must not wait.
        frontend::terminate(&mut self.link.wire.outgoing);
        let goodbye = async { tokio::time::timeout(std::time::Duration::ZERO, self.link.wire.send()).await };
        let _ = self.runtime.block_on(goodbye);
    }
}
