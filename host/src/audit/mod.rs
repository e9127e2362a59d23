//! The audit log: one JSON line for each call.

mod chain;

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use chain::Chain;
pub use chain::verify;
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sqldock_policy::Judged;

use crate::{approvals::Held, config::AuditLevel, failure::Failure};

const MAX_SQL_CHARS: usize = 4_000;
const MAX_ERROR_BYTES: usize = 1_000;

/// What is known of a call so far. Apart from `sql`, nothing here comes from the caller's own text.
#[derive(Clone, Default, Serialize)]
pub struct Record {
    pub principal: String,
    pub tool: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statement_class: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affected_rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncated: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_processed: Option<u64>,
    /// The id of the held command that it made or used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip)]
    pub sql: Option<String>,
}

impl Record {
    pub fn judged(&mut self, judged: &Judged<'_>) {
        (self.statement_class, self.command) = (Some(judged.needs.class()), Some(judged.command));
    }
}

#[derive(Serialize)]
struct Line<'a> {
    ts: String,
    event: &'static str,
    #[serde(flatten)]
    record: &'a Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    ok: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sql_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sql: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub struct Audit {
    level: AuditLevel,
    /// None for standard error.
    file: Option<Mutex<Chain>>,
}

impl Audit {
    pub fn open(level: AuditLevel, path: Option<&Path>) -> Result<Self, String> {
        let open = |path: &Path| {
            Chain::open(path)
                .map(Mutex::new)
                .map_err(|error| format!("cannot open the audit file {}: {error}", path.display()))
        };
        Ok(Self { level, file: path.filter(|_| level != AuditLevel::Off).map(open).transpose()? })
    }

    /// Whether the operator lets SQL be kept.
    pub fn holds_sql(&self) -> bool {
        self.level == AuditLevel::Sql
    }

    /// Records how a call ended.
    pub fn finished(&self, record: &Record, took: Duration, failure: Option<&Failure>) {
        let in_full = self.level == AuditLevel::Sql;
        let line = Line {
            ok: Some(failure.is_none()),
            duration_ms: Some(took.as_micros() as f64 / 1e3),
            rule: failure.and_then(Failure::rule),
            error: failure
                .map(|failure| if in_full { failure.text(MAX_ERROR_BYTES) } else { failure.summary() }),
            // The name that db-mcp's log filters look for.
            ..self.line("db_mcp.tool", record)
        };
        self.write_or_warn(&line);
    }

    /// Records that a write is about to run.
    pub fn intent(&self, record: &Record) -> io::Result<()> {
        self.write(&self.line("sqldock.intent", record), true)
    }

    /// Records a person's answer to a held command.
    pub fn decided(&self, held: &Held, approved: bool, by: &str) {
        let (connection, approval) = (Some(held.connection.clone()), Some(held.id.clone()));
        let record = Record {
            principal: by.to_owned(),
            tool: crate::tools::audit_name(&held.tool),
            connection,
            approval,
            ..Record::default()
        };
        self.write_or_warn(
            &self.line(if approved { "sqldock.approved" } else { "sqldock.rejected" }, &record),
        );
    }

    fn line<'a>(&self, event: &'static str, record: &'a Record) -> Line<'a> {
        Line {
            ts: format!("{:.3}", jiff::Timestamp::now()),
            event,
            record,
            ok: None,
            duration_ms: None,
            sql_sha256: record.sql.as_ref().map(|sql| hex::encode(Sha256::digest(sql))),
            sql: record
                .sql
                .as_ref()
                .filter(|_| self.level == AuditLevel::Sql)
                .map(|sql| format!("{sql:.MAX_SQL_CHARS$}")),
            rule: None,
            error: None,
        }
    }

    fn write_or_warn(&self, line: &Line<'_>) {
        if let Err(error) = self.write(line, false) {
            tracing::error!("cannot write the audit log: {error}");
        }
    }

    fn write(&self, line: &Line<'_>, durable: bool) -> io::Result<()> {
        if self.level == AuditLevel::Off {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(512);
        serde_json::to_writer(&mut bytes, line)?;
        if let Some(file) = &self.file {
            return file.lock().append(&bytes, durable);
        }
        bytes.push(b'\n');
        crate::stderr::Stderr.write_all(&bytes)
    }
}

/// Options for a file that, if it is made, only its owner can read.
pub fn private_file() -> std::fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}
