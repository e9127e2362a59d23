//! Runs statements.
//!
//! Everything goes through the text protocol, where the server spells each value. mysql_async cannot
//! turn multiple statements off, so text that holds a semicolon runs through `PREPARE`, which takes
//! exactly one. So does text with parameters.

use std::{
    fmt::Display,
    io::Write,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use mysql_async::{Conn, Opts, QueryResult, TextProtocol, prelude::Queryable};
use sqldock_plugin_api::{
    Blocking, Cancel, Cell, Connection, Error, ErrorKind, Finding, Info, Level, Mode, Outcome, Result,
    Routine, Rows, RunOptions, Schema, Selection, Sink, Statement, Table, TableQuery, Target, log,
};

use crate::{
    catalog,
    connect::{CONNECT_TIMEOUT, connect, sign_in},
    values::{self, engine_error, placed, write_literal},
};

/// Modes that change how text splits into tokens, and the modes that bring those along.
const LEXICAL_MODES: [&str; 8] =
    ["ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "ANSI", "ORACLE", "MSSQL", "DB2", "MAXDB", "POSTGRESQL"];
/// The server refuses these in `PREPARE`, and their bodies hold semicolons.
const NOT_PREPARABLE: u16 = 1295;

/// By default the server cuts `GROUP_CONCAT` at 1,024 bytes, and only warns.
const MAX_CONCAT_BYTES: usize = 64 << 20;

/// What tells one server from another behind the same address.
const SERVER: &str = "CONCAT(@@hostname, ':', @@port, ':', @@server_id)";

type Resetting = Pin<Box<dyn Future<Output = Option<Conn>> + Send>>;

enum State {
    Ready(Conn),
    /// A reset has been sent. The server works on it while the host replies.
    Resetting(Resetting),
    Lost,
}

#[derive(Clone, Copy)]
enum Left {
    /// Only the driver's own reads ran.
    Clean,
    /// It must be reset before another caller has it.
    Used,
    Unusable,
}

/// The server takes longer for each row of a longer INSERT.
const CELLS_PER_INSERT: usize = 2_000;

/// What another connection needs to stop this one's statement.
struct Address {
    opts: Opts,
    id: u32,
    opened: Instant,
    server: Option<String>,
}

pub struct Session {
    // Declared first, so that the socket closes before its runtime goes.
    state: State,
    runtime: Blocking,
    address: Arc<Address>,
    pub mariadb: bool,
    /// Whether the server takes table names in any case.
    pub folds_tables: bool,
    sql_mode: String,
    in_transaction: bool,
    /// Whether the server has been told to end this transaction if it stalls.
    idling_limited: bool,
    /// The driver's own statements that are prepared on it, until the next reset.
    pub prepared: bool,
}

impl Session {
    pub fn open(target: &Target) -> Result<Self> {
        let mut runtime = Blocking::new()?;
        let mut conn = runtime.block_on(connect(target))?;
        runtime.limit_opening(CONNECT_TIMEOUT);
        let facts = runtime.finish(conn.query_first(format!(
            "SELECT @@version, @@sql_mode, @@lower_case_table_names, CONNECTION_ID(), {SERVER}"
        )))?;
        runtime.settle();
        let (version, modes, folds_tables, own_id, server): (String, String, u8, u64, Option<String>) =
            facts.map_err(engine_error)?.unwrap_or_default();
        // A proxy that numbers sessions itself also takes KILL itself.
        let server = server.filter(|_| own_id == u64::from(conn.id()));
        let modes: Vec<_> = modes.split(',').filter(|mode| !LEXICAL_MODES.contains(mode)).collect();
        Ok(Self {
            address: Arc::new(Address {
                opts: conn.opts().clone(),
                id: conn.id(),
                opened: Instant::now(),
                server,
            }),

            idling_limited: false,
            state: State::Ready(conn),
            runtime,
            mariadb: version.contains("MariaDB"),
            folds_tables: folds_tables != 0,
            sql_mode: modes.join(","),
            in_transaction: false,
            prepared: false,
        })
    }

    pub fn database(&self) -> &str {
        self.address.opts.db_name().unwrap_or_default()
    }

    /// The statement that goes before each other one. If it fails, the server skips what follows.
    fn preamble(&self, options: RunOptions) -> Vec<u8> {
        let (modes, rows, limit) =
            (&self.sql_mode, options.row_limit.unwrap_or(u64::MAX), options.timeout_ms.unwrap_or(0));
        let (read_only, time_limit, limit): (_, _, &dyn Display) = match self.mariadb {
            true => ("tx_read_only", "max_statement_time", &(limit as f64 / 1e3)),
            false => ("transaction_read_only", "max_execution_time", &limit),
        };
        // Without strict mode, the server cuts or zeroes a value that does not fit, and only warns.
        let (value, strict) = match options.mode {
            Mode::Read => ("1", ""),
            _ if modes.is_empty() => ("DEFAULT", "STRICT_ALL_TABLES"),
            _ => ("DEFAULT", ",STRICT_ALL_TABLES"),
        };
        // With room for a short statement after it.
        let mut text = Vec::with_capacity(512);
        let _ = write!(
            text,
            "SET NAMES utf8mb4, SESSION autocommit = 1, sql_mode = '{modes}{strict}', {read_only} = {value}, \
             sql_select_limit = {rows}, group_concat_max_len = {MAX_CONCAT_BYTES}, {time_limit} = {limit};"
        );
        text
    }

    /// Lends the connection to `work`, which also says what state it leaves it in.
    fn drive<T>(&mut self, work: impl AsyncFnOnce(&mut Conn) -> mysql_async::Result<(T, Left)>) -> Result<T> {
        let state = std::mem::replace(&mut self.state, State::Lost);
        let working = async {
            let mut conn = match state {
                State::Ready(conn) => conn,
                State::Resetting(reset) => reset.await?,
                State::Lost => return None,
            };
            let result = work(&mut conn).await.map_err(engine_error);
            Some((conn, result))
        };
        let Some((conn, result)) = self.runtime.finish(working)? else {
            let mut error = Error::new(ErrorKind::Connection, "the server closed the connection");
            error.not_run = true;
            return Err(error);
        };
        let left = match &result {
            Ok((_, left)) => *left,
            Err(error) if error.kind == ErrorKind::Connection => Left::Unusable,
            Err(_) => Left::Used,
        };
        // Dropped here, outside the runtime, a connection closes without reading its pending rows.
        self.state = match left {
            Left::Unusable => State::Lost,
            Left::Used if !self.in_transaction => self.start_reset(conn),
            _ => State::Ready(conn),
        };
        result.map(|(value, _)| value)
    }

    fn start_reset(&mut self, mut conn: Conn) -> State {
        self.prepared = false;
        let mut reset: Resetting = Box::pin(async move { conn.reset().await.ok()?.then_some(conn) });
        let _inside = self.runtime.enter();
        match reset.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => State::Resetting(reset),
            Poll::Ready(conn) => conn.map_or(State::Lost, State::Ready),
        }
    }

    /// Runs several reads of the driver's own in one round trip.
    pub fn read_each(&mut self, reads: &[String]) -> Result<Vec<Rows>> {
        if reads.is_empty() {
            return Ok(Vec::new());
        }
        let mut text = if self.in_transaction { Vec::new() } else { self.preamble(RunOptions::default()) };
        text.extend(reads.join(";").bytes());
        self.drive(async |conn| {
            let mut results = conn.query_iter(text).await?;
            let mut all: Vec<_> = reads.iter().map(|_| Rows::default()).collect();
            for rows in &mut all {
                skip_to_rows(&mut results).await?;
                deliver(&mut results, rows, false).await?;
            }
            Ok((all, Left::Clean))
        })
    }

    pub fn read_all<const N: usize>(&mut self, reads: [String; N]) -> Result<[Rows; N]> {
        let mut all = self.read_each(&reads)?.into_iter();
        Ok(reads.map(|_| all.next().unwrap_or_default()))
    }

    fn execute(&mut self, text: Vec<u8>, options: RunOptions, sink: &mut dyn Sink) -> Result<Outcome> {
        let address = self.address.clone();
        self.drive(async |conn| {
            let mut results = conn.query_iter(text).await?;
            let mut outcome = Outcome::default();
            skip_to_rows(&mut results).await?;
            if options.column_types {
                outcome.column_types = results.columns_ref().iter().map(values::type_name).collect();
            }
            let Some(rows) = deliver(&mut results, sink, options.mode == Mode::Read).await? else {
                // The protocol has no way to stop rows that an explicit LIMIT asked for.
                let ended = matches!(
                    tokio::time::timeout(Duration::from_millis(3), results.drop_result()).await,
                    Ok(Ok(()))
                );
                if !ended {
                    kill(&address).await;
                }
                return Ok((outcome, if ended { Left::Used } else { Left::Unusable }));
            };
            results.drop_result().await?;
            if options.mode != Mode::Read {
                // With RETURNING, the server sends no count.
                outcome.affected_rows = Some(conn.affected_rows().max(rows));
                outcome.insert_id = conn.last_insert_id();
                outcome.altered_rows = conn
                    .info()
                    .split("Changed: ")
                    .nth(1)
                    .and_then(|rest| rest.split(' ').next()?.parse().ok());
                outcome.warnings = Some(conn.get_warnings().into());
            }
            Ok((outcome, Left::Used))
        })
    }

    fn command(&mut self, text: Vec<u8>) -> Result<u16> {
        self.drive(async |conn| conn.query_drop(text).await.map(|()| (conn.get_warnings(), Left::Used)))
    }
}

type Results<'a> = QueryResult<'a, 'static, TextProtocol>;

/// Passes the results that have no columns.
async fn skip_to_rows(results: &mut Results<'_>) -> mysql_async::Result<()> {
    while results.columns_ref().is_empty() && !results.is_empty() {
        results.next().await?;
    }
    Ok(())
}

/// Gives the current result to the sink, and counts its rows unless the sink stopped it.
async fn deliver(
    results: &mut Results<'_>,
    sink: &mut dyn Sink,
    may_stop: bool,
) -> mysql_async::Result<Option<u64>> {
    let columns = results.columns_ref();
    let forms: Vec<_> = columns.iter().map(values::form).collect();
    if !columns.is_empty() {
        let names: Vec<_> = columns.iter().map(|column| column.name_str()).collect();
        sink.columns(&names.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    }
    let (mut wanted, mut rows) = (true, 0);
    while let Some(row) = results.next().await? {
        let cells: Vec<_> =
            forms.iter().enumerate().map(|(index, form)| values::cell(row.as_ref(index), *form)).collect();
        wanted = wanted && sink.row(&cells);
        if may_stop && !wanted {
            return Ok(None);
        }
        rows += 1;
    }
    Ok(Some(rows))
}

async fn kill(Address { opts, id, opened, server }: &Address) {
    let killed = async {
        let (mut conn, age) = (sign_in(opts.clone(), false).await?, opened.elapsed().as_secs());
        // After a restart, or on another server, the number is someone else's.
        let reached: Option<String> = conn.query_first(format!("SELECT {SERVER}")).await.unwrap_or_default();
        let uptime: Option<(String, u64)> =
            conn.query_first("SHOW GLOBAL STATUS LIKE 'Uptime'").await.unwrap_or_default();
        if uptime.is_some_and(|(_, seconds)| seconds + 1 < age) || (server.is_some() && reached != *server) {
            return conn.disconnect().await.map_err(engine_error);
        }
        // It fails if the connection has gone already.
        let _ = conn.query_drop(format!("KILL QUERY {id}")).await;
        conn.disconnect().await.map_err(engine_error)
    };
    if let Err(error) = killed.await {
        log(Level::Warn, &format!("could not cancel a statement: {error}"));
    }
}

/// A text that ends in the offset of UTC, without that.
fn in_utc<'c>(cell: &Cell<'c>) -> Option<Cell<'c>> {
    let Cell::Text(text) = cell else { return None };
    text.as_slice().strip_suffix(b"+00:00").map(Cell::text)
}

/// Appends the statements that prepare and run `statement`.
fn write_prepared(statement: &Statement<'_>, text: &mut Vec<u8>) {
    text.extend(b"SET @sqldock = ");
    write_literal(&Cell::text(statement.sql), text);
    let variables: Vec<_> = (0..statement.params.len()).map(|index| format!("@sqldock{index}")).collect();
    for (index, (variable, param)) in variables.iter().zip(statement.params).enumerate() {
        // One long SET overruns the server's stack.
        text.extend(format!("{} {variable} = ", if index % 500 == 499 { "; SET" } else { "," }).bytes());
        write_literal(param, text);
    }
    text.extend(b"; PREPARE sqldock FROM @sqldock; EXECUTE sqldock");
    if !variables.is_empty() {
        text.extend(format!(" USING {}", variables.join(", ")).bytes());
    }
}

impl Connection for Session {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let options = statement.options;
        let preamble = match options.timeout_ms {
            _ if !self.in_transaction => self.preamble(options),
            // If the network stalls, the server would otherwise keep the transaction's locks for hours.
            Some(limit) if !std::mem::replace(&mut self.idling_limited, true) => {
                format!("SET SESSION wait_timeout = {};", limit.div_ceil(1_000)).into()
            }
            _ => Vec::new(),
        };
        let direct = |mut text: Vec<u8>| {
            text.extend(statement.sql.bytes());
            text
        };
        if statement.params.is_empty() && !statement.sql.contains(';') {
            return self
                .execute(direct(preamble), options, sink)
                .map_err(|error| placed(error, statement.sql));
        }
        let mut text = preamble.clone();
        write_prepared(statement, &mut text);
        match self.execute(text, options, sink) {
            // It did not run, and the server has parsed it as one statement.
            Err(error)
                if error.code == Some(NOT_PREPARABLE.to_string())
                    && options.mode == Mode::Write
                    && statement.params.is_empty()
                    && statement.sql.get(..6).is_some_and(|verb| verb.eq_ignore_ascii_case("CREATE")) =>
            {
                self.execute(direct(preamble), options, sink)
            }
            other => other.map_err(|error| placed(error, statement.sql)),
        }
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        let address = self.address.clone();
        self.runtime.canceller(async move || kill(&address).await)
    }

    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        catalog::tables(self, query)
    }

    fn is_usable(&mut self) -> bool {
        !matches!(self.state, State::Lost) && !self.in_transaction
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

    fn begin(&mut self) -> Result<()> {
        let mut text = self.preamble(RunOptions { mode: Mode::Write, ..RunOptions::default() });
        // With autocommit off, what follows a deadlock's rollback does not commit by itself.
        text.extend(b"SET autocommit = 0; START TRANSACTION");
        (self.in_transaction, self.idling_limited) = (true, false);
        self.command(text).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.command(b"COMMIT".into()).map(drop)
    }

    fn rollback(&mut self) -> Result<()> {
        self.in_transaction = false;
        match self.command(b"ROLLBACK".into())? {
            0 => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Statement,
                "changes to a table without transactions could not be undone",
            )),
        }
    }

    /// LOAD DATA LOCAL is off on most servers, and turns errors into warnings. One long INSERT is
    /// nearly as fast.
    fn load(&mut self, load: &Selection, cells: &[Cell<'_>]) -> Result<()> {
        let dialect = crate::dialect::dialect();
        let columns: Vec<_> = load.columns.iter().map(|column| dialect.quote(column)).collect();
        let head =
            format!("INSERT INTO {} ({}) VALUES ", dialect.quote_table(&load.table), columns.join(", "));
        let width = columns.len().max(1);
        // MariaDB takes no offset in a time, so it is asked to convert one.
        let mut types = Vec::new();
        if self.mariadb && cells.iter().any(|cell| in_utc(cell).is_some()) {
            let sql =
                format!("SELECT {} FROM {} LIMIT 0", columns.join(", "), dialect.quote_table(&load.table));
            let options = RunOptions { column_types: true, ..RunOptions::default() };
            types = self.execute(sql.into_bytes(), options, &mut Rows::default())?.column_types;
        }
        let is_time =
            |index: usize| types.get(index).is_some_and(|name| name == "timestamp" || name == "datetime");
        cells.chunks(CELLS_PER_INSERT.next_multiple_of(width)).try_for_each(|rows| {
            let mut text = head.clone().into_bytes();
            for row in rows.chunks(width) {
                for (index, cell) in row.iter().enumerate() {
                    text.push(if index == 0 { b'(' } else { b',' });
                    match in_utc(cell).filter(|_| is_time(index)) {
                        Some(time) => {
                            text.extend(b"CONVERT_TZ(");
                            write_literal(&time, &mut text);
                            text.extend(b", '+00:00', @@time_zone)");
                        }
                        None => write_literal(cell, &mut text),
                    }
                }
                text.extend(b"),");
            }
            text.pop();
            self.command(text).map(drop)
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A goodbye keeps "aborted connection" out of the server's log. It must not wait long.
        let state = std::mem::replace(&mut self.state, State::Lost);
        let goodbye = async {
            match state {
                State::Ready(conn) => conn.disconnect().await.ok(),
                State::Resetting(reset) => reset.await?.disconnect().await.ok(),
                State::Lost => None,
            }
        };
        let _ =
            self.runtime.block_on(async { tokio::time::timeout(Duration::from_millis(20), goodbye).await });
    }
}
