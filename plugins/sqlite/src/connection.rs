//! Runs statements.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use rusqlite::config::DbConfig;
use rusqlite::{ErrorCode, limits::Limit, types::ValueRef};
use sqldock_plugin_api::{
    Cancel, Cell, Connection, Error, ErrorKind, Info, Mode, Outcome, Result, Rows, Schema, Selection, Sink,
    Statement, Table, TableQuery,
};

use crate::{
    catalog,
    open::{Flags, file_identity},
};

/// Past this many, a statement plainly writes its strings in double quotes.
const MAX_QUOTED_STRINGS: usize = 50;

pub struct Session {
    pub db: rusqlite::Connection,
    pub flags: Arc<Flags>,
    pub path: PathBuf,
    pub identity: Option<u64>,
    /// Set once it may hold a setting or a temporary table, which only closing clears.
    pub spent: bool,
}

impl Session {
    /// Runs `work` with writing allowed, and makes the session read-only again.
    fn writing<T>(&mut self, work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T>) -> Result<T> {
        if !self.flags.writing.swap(true, Relaxed) {
            self.db.execute_batch("PRAGMA query_only = 0").map_err(engine_error)?;
        }
        let result = work(&self.db).map_err(engine_error);
        if self.db.is_autocommit() {
            self.spent |= self.db.execute_batch("PRAGMA query_only = 1").is_err()
                || self.db.query_row("SELECT count(*) > 0 FROM temp.sqlite_master", [], |row| row.get(0))
                    != Ok(false);
            self.flags.writing.store(false, Relaxed);
        }
        result
    }

    fn write(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let alone = self.db.is_autocommit();
        let opens_with = |word: &str| {
            statement.sql.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        self.spent |= opens_with("PRAGMA");
        self.writing(|db| {
            db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, i32::from(alone && opens_with("VACUUM")))?;
            let (changes, last_id) = (db.total_changes(), db.last_insert_rowid());
            let outcome = execute(db, statement, sink);
            db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
            let mut outcome = outcome?;
            // Both counters keep their value through a statement that does not set them.
            outcome.affected_rows = Some(if db.total_changes() == changes { 0 } else { db.changes() });
            outcome.insert_id =
                u64::try_from(db.last_insert_rowid()).ok().filter(|_| db.last_insert_rowid() != last_id);
            Ok(outcome)
        })
    }
}

impl Connection for Session {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        match statement.options.mode {
            Mode::Read => execute(&self.db, statement, sink).map_err(engine_error),
            Mode::Write => self.write(statement, sink),
        }
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        let (flags, handle) = (self.flags.clone(), self.db.get_interrupt_handle());
        Box::new(move || {
            flags.cancelled.store(true, Relaxed);
            handle.interrupt();
        })
    }

    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        catalog::tables(self, query)
    }

    fn is_usable(&mut self) -> bool {
        !self.spent && self.db.is_autocommit() && file_identity(&self.path) == self.identity
    }

    fn schemas(&mut self) -> Result<Vec<Schema>> {
        Ok(vec![Schema { name: "main".into(), ..Schema::default() }])
    }

    fn info(&mut self) -> Result<Info> {
        let sql = "SELECT sqlite_version() AS version, ?1 AS database, journal_mode, encoding, \
                   page_count * page_size AS database_bytes \
                   FROM pragma_journal_mode, pragma_encoding, pragma_page_count, pragma_page_size";
        let path = self.path.display().to_string();
        let read_only = self.db.is_readonly("main").map_err(engine_error)?;
        let privilege = if read_only { "read the file" } else { "read and write the file" };
        let facts = Rows::read(self, sql, &[&path])?.into_facts();
        Ok(Info { facts, privileges: vec![privilege.into()], ..Info::default() })
    }

    fn begin(&mut self) -> Result<()> {
        self.writing(|db| db.execute_batch("BEGIN IMMEDIATE"))
    }

    fn commit(&mut self) -> Result<()> {
        self.writing(|db| db.execute_batch("COMMIT"))
    }

    fn rollback(&mut self) -> Result<()> {
        // Some errors have rolled back already.
        self.writing(|db| if db.is_autocommit() { Ok(()) } else { db.execute_batch("ROLLBACK") })
    }

    fn load(&mut self, load: &Selection, cells: &[Cell<'_>]) -> Result<()> {
        let dialect = crate::dialect::dialect();
        let columns: Vec<_> = load.columns.iter().map(|column| dialect.quote(column)).collect();
        let (table, marks) = (dialect.quote_table(&load.table), vec!["?"; columns.len()]);
        // OR ABORT overrides a table's own ON CONFLICT, which would drop or replace rows unseen.
        let sql =
            format!("INSERT OR ABORT INTO {table} ({}) VALUES ({})", columns.join(", "), marks.join(", "));
        self.writing(|db| {
            let mut insert = with_quoted_strings(db, &sql, false, || db.prepare_cached(&sql))?;
            cells.chunks(columns.len().max(1)).try_for_each(|row| {
                bind(&mut insert, row)?;
                insert.raw_execute().map(drop)
            })
        })
    }
}

/// Whether a text in double quotes is plainly meant as a string: it is no word, or stands where a value would.
fn is_value(sql: &str, quoted: &str) -> bool {
    let leads = ["=", "<", ">", "||", "LIKE", "GLOB", "IN (", "IN(", "THEN", "ELSE", "_INFO(", "_LIST("];
    let before = sql.split(quoted).next().unwrap_or_default().trim_end().to_uppercase();
    quoted.trim_matches('"').contains(|c: char| !c.is_alphanumeric() && c != '_')
        || leads.iter().any(|lead| before.ends_with(lead))
}

/// Older views and triggers write strings in double quotes. Of a caller's own text, only a read may.
fn with_quoted_strings<T>(
    db: &rusqlite::Connection,
    sql: &str,
    reading: bool,
    prepare: impl Fn() -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    let allow = |on| db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, on);
    // Switching it off makes a statement prepare itself anew, so that waits for the next one.
    if db.db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML)? {
        allow(false)?;
    }
    prepare().or_else(|mut error| {
        // Once they are allowed, all pass. So each is judged first, with those before it out of the way.
        let mut rest = sql.to_owned();
        for _ in 0..MAX_QUOTED_STRINGS {
            match quoted_name(&error) {
                Some(name) if !rest.contains(&name) => break,
                Some(name) if reading && is_value(sql, &name) => rest = rest.replace(&name, "''"),
                None if rest != sql => break,
                _ => return Err(error),
            }
            let Err(next) = db.prepare(&rest) else { break };
            error = next;
        }
        allow(true).and_then(|_| prepare())
    })
}

fn quoted_name(error: &rusqlite::Error) -> Option<String> {
    Some(
        error
            .to_string()
            .split_once(" - should this be a string")?
            .0
            .split_once("no such column: ")?
            .1
            .to_owned(),
    )
}

fn execute(
    db: &rusqlite::Connection,
    statement: &Statement<'_>,
    sink: &mut dyn Sink,
) -> rusqlite::Result<Outcome> {
    let reading = statement.options.mode == Mode::Read;
    let mut prepared = with_quoted_strings(db, statement.sql, reading, || db.prepare(statement.sql))?;
    // `PRAGMA journal_mode` counts as a write even when it only reports; it returns a row.
    if reading && !prepared.readonly() && prepared.column_count() == 0 {
        return Err(rusqlite::Error::InvalidQuery);
    }
    bind(&mut prepared, statement.params)?;
    let mut outcome = Outcome::default();
    if statement.options.column_types {
        outcome.column_types =
            prepared.columns().map(|column| column.decl_type().unwrap_or_default().to_owned()).collect();
    }
    let width = prepared.column_count();
    let mut rows = prepared.raw_query();
    let mut named = width == 0;
    let mut wanted = true;
    // The first step prepares again if the schema has changed, so names are read after it.
    while let Some(row) = rows.next()? {
        let prepared: &rusqlite::Statement<'_> = row.as_ref();
        if !std::mem::replace(&mut named, true) {
            sink.columns(&prepared.column_names().collect::<Vec<_>>());
        }
        let width = prepared.column_count();
        let mut cells = Vec::with_capacity(width);
        for index in 0..width {
            cells.push(cell(row.get_ref(index)?));
        }
        wanted = wanted && sink.row(&cells);
        if reading && !wanted {
            break;
        }
    }
    drop(rows);
    if !named {
        sink.columns(&prepared.column_names().collect::<Vec<_>>());
    }
    Ok(outcome)
}

fn cell(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(value) => Cell::Int(value),
        ValueRef::Real(f64::INFINITY) => Cell::number("Inf"),
        ValueRef::Real(f64::NEG_INFINITY) => Cell::number("-Inf"),
        ValueRef::Real(value) => Cell::Float(value),
        ValueRef::Text(text) => Cell::text(text),
        ValueRef::Blob(bytes) => Cell::bytes(bytes),
    }
}

fn bind(prepared: &mut rusqlite::Statement<'_>, params: &[Cell<'_>]) -> rusqlite::Result<()> {
    if params.len() != prepared.parameter_count() {
        return Err(rusqlite::Error::InvalidParameterCount(params.len(), prepared.parameter_count()));
    }
    params.iter().enumerate().try_for_each(|(index, param)| {
        let value = match *param {
            Cell::Null => ValueRef::Null,
            Cell::Bool(value) => ValueRef::Integer(value.into()),
            Cell::Int(value) => ValueRef::Integer(value),
            Cell::Float(value) => ValueRef::Real(value),
            Cell::Number(digits) => (str::from_utf8(&digits).ok().and_then(|digits| digits.parse().ok()))
                .map_or(ValueRef::Text(digits.as_slice()), ValueRef::Real),
            Cell::Text(text) | Cell::Json(text) => ValueRef::Text(text.as_slice()),
            Cell::Bytes(bytes) => ValueRef::Blob(bytes.as_slice()),
        };
        prepared.raw_bind_parameter(index + 1, value)
    })
}

pub fn engine_error(error: rusqlite::Error) -> Error {
    use rusqlite::Error::{InvalidParameterCount, InvalidQuery, SqlInputError, SqliteFailure};
    let (failure, message, position) = match error {
        SqliteFailure(failure, message) => (failure, message.unwrap_or_else(|| failure.to_string()), None),
        SqlInputError { error, msg, offset, .. } => (error, msg, usize::try_from(offset).ok()),
        InvalidQuery => return Error::new(ErrorKind::ReadOnly, "the statement writes"),
        InvalidParameterCount(given, needed) => {
            return Error::new(
                ErrorKind::Statement,
                format!("the statement takes {needed} parameters, not {given}"),
            );
        }
        other => return Error::new(ErrorKind::Statement, other),
    };
    let (kind, code) = match failure.code {
        ErrorCode::ReadOnly => (ErrorKind::ReadOnly, "SQLITE_READONLY"),
        ErrorCode::AuthorizationForStatementDenied => (ErrorKind::ReadOnly, "SQLITE_AUTH"),
        ErrorCode::OperationInterrupted => (ErrorKind::Interrupted, "SQLITE_INTERRUPT"),
        ErrorCode::NotADatabase => (ErrorKind::Connection, "SQLITE_NOTADB"),
        ErrorCode::DatabaseCorrupt => (ErrorKind::Statement, "SQLITE_CORRUPT"),
        ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked => (ErrorKind::Statement, "SQLITE_BUSY"),
        ErrorCode::ConstraintViolation => (ErrorKind::Statement, "SQLITE_CONSTRAINT"),
        ErrorCode::SystemIoFailure => (ErrorKind::Statement, "SQLITE_IOERR"),
        ErrorCode::DiskFull => (ErrorKind::Statement, "SQLITE_FULL"),
        ErrorCode::TypeMismatch => (ErrorKind::Statement, "SQLITE_MISMATCH"),
        _ if message.starts_with("no such ") => (ErrorKind::UnknownName, "SQLITE_ERROR"),
        _ if message.ends_with("syntax error") => (ErrorKind::Syntax, "SQLITE_ERROR"),
        _ => (ErrorKind::Statement, "SQLITE_ERROR"),
    };
    // Unlike a trigger's own message, these name columns and never values.
    let built_in = failure.code == ErrorCode::ConstraintViolation
        && failure.extended_code.get() != rusqlite::ffi::SQLITE_CONSTRAINT_TRIGGER;
    let mut error = Error::new(kind, &message);
    error.constraint = built_in.then(|| message.replace(" constraint failed", ""));
    error.code = Some(code.into());
    error.position = position;
    error
}
