//! The state store: sqldock's own tables, in a database that is reached through a driver like any other.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use sqldock_plugin_api::{Cell, Mode, Row, Rows};
use sqldock_policy::Access;

use crate::{
    audit::{Record, private_file},
    call::Call,
    config::{Budget, StateConfig},
    database::Database,
    failure::{Failure, Result},
    ops::{query, transaction::Transaction},
    pool::PoolLimits,
    supervisor::supervise_in_background,
};

/// Each entry takes the tables from one version to the next. A released entry never changes.
const MIGRATIONS: &[&[&str]] = &[&[
    "CREATE TABLE sqldock_approvals (id text PRIMARY KEY, principal text NOT NULL, fingerprint text NOT NULL, \
     connection text NOT NULL, tool text NOT NULL, arguments text NOT NULL, prompt text NOT NULL, \
     status text NOT NULL, decided_by text, created_at bigint NOT NULL, expires_at bigint NOT NULL, \
     about text NOT NULL)",
    "CREATE INDEX sqldock_approvals_by_principal ON sqldock_approvals (principal, expires_at)",
    "CREATE TABLE sqldock_secrets (hash text PRIMARY KEY, family text NOT NULL, data text NOT NULL, \
     used bigint NOT NULL, expires_at bigint NOT NULL)",
    "CREATE INDEX sqldock_secrets_by_family ON sqldock_secrets (family)",
    "CREATE INDEX sqldock_secrets_by_expiry ON sqldock_secrets (expires_at)",
    "CREATE TABLE sqldock_usage (principal text, day bigint, bytes bigint NOT NULL, PRIMARY KEY (principal, day))",
]];

pub struct Store {
    database: Option<Database>,
    file: Option<PathBuf>,
    budget: Budget,
    ready: AtomicBool,
}

/// Seconds since 1970, which is how the store keeps time.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Random hex digits, two for each byte.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random)
        .map_err(|error| Failure::host(format!("there is no source of randomness: {error}")))?;
    Ok(hex::encode(random))
}

impl Store {
    /// Nothing is opened or made until the store is used.
    pub fn new(config: StateConfig, budget: Budget) -> Self {
        let database = config.connection.map(|connection| Database::new(connection, PoolLimits::default()));
        Self { database, file: config.file, budget, ready: AtomicBool::new(false) }
    }

    /// Runs a query, with `?` for each parameter.
    pub fn rows(&self, sql: &str, params: &[Cell<'_>]) -> Result<Vec<Row>> {
        self.with_tables(|database, call| {
            let sql = placed(database, sql);
            let judged = database.policy.judge(&sql, Access::ReadOnly)?;
            Ok(query::read(call, database, &judged, params, query::options(call, Mode::Read), Rows::default)?
                .0
                .rows)
        })
    }

    /// Runs and commits a change, and gives the number of rows that it matched. A conditional UPDATE is
    /// how one of several racing processes wins.
    pub fn change(&self, sql: &str, params: &[Cell<'_>]) -> Result<u64> {
        self.with_tables(|database, call| {
            let mut transaction = Transaction::begin(call, database, true)?;
            let affected = own(&mut transaction, database, sql, params)?.1;
            transaction.commit().map(|()| affected)
        })
    }

    fn with_tables<T>(&self, work: impl FnOnce(&Database, &Call) -> Result<T>) -> Result<T> {
        let call = Arc::new(Call::new(self.budget, Record::default()));
        // The caller's own time limit does not reach the store's connection.
        let (_working, ended) = tokio::sync::oneshot::channel::<()>();
        supervise_in_background(call.clone(), Box::pin(async { ended.await.ok().map(Ok) }));
        let attempt = || {
            let database = self
                .database
                .as_ref()
                .ok_or_else(|| Failure::host("there is no home folder to keep it in"))?;
            if !self.ready.load(Ordering::Acquire) {
                self.make_file().map_err(|error| Failure::host(error.to_string()))?;
                // Two processes may both find the tables missing, and one of them then fails.
                migrate(database, &call).or_else(|_| migrate(database, &call))?;
                self.ready.store(true, Ordering::Release);
            }
            work(database, &call)
        };
        attempt().map_err(|failure| {
            Failure::host(format!("the state store cannot be used: {}", failure.message))
                .hint("the operator can set DB_STATE_URL")
        })
    }

    fn make_file(&self) -> std::io::Result<()> {
        let Some(file) = self.file.as_ref().filter(|file| !file.exists()) else { return Ok(()) };
        file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        private_file().append(true).create(true).open(file).map(drop)
    }
}

fn placed(database: &Database, sql: &str) -> String {
    let part = |(index, text): (usize, &str)| {
        if index == 0 { text.to_owned() } else { database.policy.dialect.placeholder(index) + text }
    };
    sql.split('?').enumerate().map(part).collect()
}

fn own(
    transaction: &mut Transaction<'_>,
    database: &Database,
    sql: &str,
    params: &[Cell<'_>],
) -> Result<(Rows, u64)> {
    let (sql, mut rows) = (placed(database, sql), Rows::default());
    let approved = transaction.link.guard().approve(&database.policy.judge(&sql, Access::Admin)?)?;
    let outcome = transaction.run(&approved, params, &mut rows)?;
    Ok((rows, outcome.affected_rows.unwrap_or(0)))
}

fn migrate(database: &Database, call: &Call) -> Result<()> {
    let mut transaction = Transaction::begin(call, database, true)?;
    let mut run =
        |sql: &str, params: &[Cell<'_>]| own(&mut transaction, database, sql, params).map(|(rows, _)| rows);
    run("CREATE TABLE IF NOT EXISTS sqldock_schema (version bigint PRIMARY KEY)", &[])?;
    let version = run("SELECT max(version) FROM sqldock_schema", &[])?
        .rows
        .first()
        .and_then(|row| row.count(0))
        .unwrap_or(0) as usize;
    let newer = || {
        Failure::host(format!(
            "it has version {version}, from a newer sqldock, and this one knows {}",
            MIGRATIONS.len()
        ))
    };
    for (step, statements) in (version as i64 + 1..).zip(MIGRATIONS.get(version..).ok_or_else(newer)?) {
        run("INSERT INTO sqldock_schema VALUES (?)", &[Cell::Int(step)])?;
        statements.iter().try_for_each(|sql| run(sql, &[]).map(drop))?;
    }
    transaction.commit()
}
