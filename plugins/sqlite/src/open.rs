//! Opens a database file, with the engine's own safeguards in place.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rusqlite::{
    ErrorCode, OpenFlags,
    config::DbConfig,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
};
use sqldock_plugin_api::{Error, ErrorKind, Result, Target};

use crate::{
    connection::{Session, engine_error},
    dialect::{ADMIN_FUNCTIONS, INSPECTING_PRAGMAS, READING_PRAGMAS},
};

/// SQLite runs inside the host, so one value must not take all its memory.
const MAX_VALUE_BYTES: i32 = 256 << 20;
const LOCK_POLL: Duration = Duration::from_millis(5);
/// Ten seconds of waiting for another process's lock.
const LOCK_POLLS: i32 = 2_000;

/// What SQLite's callbacks and the canceller share with the session.
#[derive(Default)]
pub struct Flags {
    /// Never cleared, so a cancel that comes just before a statement still stops it.
    pub cancelled: AtomicBool,
    pub writing: AtomicBool,
}

pub fn open(target: &Target) -> Result<Session> {
    let (path, read_only) = parse_url(&target.url)?;
    let cannot_open = |why: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Connection, format!("cannot open `{}`: {why}", path.display()))
    };
    if std::fs::metadata(&path).map_err(|error| cannot_open(&error))?.is_dir() {
        return Err(cannot_open(&"it is a folder"));
    }
    let access = match target.writable && !read_only {
        true => OpenFlags::SQLITE_OPEN_READ_WRITE,
        false => OpenFlags::SQLITE_OPEN_READ_ONLY,
    };
    let identity = file_identity(&path);
    let flags = Arc::new(Flags::default());
    let open = |name: &Path, mode| {
        let mut db = rusqlite::Connection::open_with_flags(name, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        guard(&mut db, &flags).map(|()| db)
    };
    let (db, spent) = match open(&path, access) {
        // In a read-only folder SQLite cannot make the side files of WAL mode. With none there, nobody is writing
        // and the file is whole. That may change, so such a session serves one call.
        Err(error)
            if matches!(error.sqlite_error_code(), Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly))
                && !["-wal", "-journal"]
                    .iter()
                    .any(|side| Path::new(&format!("{}{side}", path.display())).exists()) =>
        {
            let uri = format!(
                "file:{}?immutable=1",
                utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC)
            );
            (open(Path::new(&uri), OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI), true)
        }
        opened => (opened, false),
    };
    Ok(Session { db: db.map_err(|error| cannot_open(&engine_error(error)))?, flags, path, identity, spent })
}

fn guard(db: &mut rusqlite::Connection, flags: &Arc<Flags>) -> rusqlite::Result<()> {
    let shared = flags.clone();
    db.busy_handler(Some(move |polls| {
        std::thread::sleep(LOCK_POLL);
        polls < LOCK_POLLS && !shared.cancelled.load(Relaxed)
    }))?;
    let shared = flags.clone();
    db.progress_handler(10_000, Some(move || shared.cancelled.load(Relaxed)))?;
    // This stops VACUUM INTO too, which a read-only handle does not.
    db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    // Otherwise a misspelt name in double quotes is a string, and a condition on it holds for every row.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    // Reading the header is what shows that a file is no database.
    db.execute_batch("PRAGMA query_only = 1; PRAGMA foreign_keys = 1")?;
    db.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
    let shared = flags.clone();
    db.authorizer(Some(move |context: AuthContext<'_>| match permits(&context.action, &shared) {
        true => Authorization::Allow,
        false => Authorization::Deny,
    }))
}

/// Stops what `query_only` lets through. Writes are left to that, since virtual tables prepare them
/// even when they only read.
fn permits(action: &AuthAction<'_>, flags: &Flags) -> bool {
    let listed = |list: &str, name: &str| list.split(' ').any(|entry| entry.eq_ignore_ascii_case(name));
    match action {
        AuthAction::Function { function_name } => !listed(ADMIN_FUNCTIONS, function_name),
        // A plain VACUUM attaches a nameless temporary file.
        AuthAction::Attach { filename } => filename.is_empty() && flags.writing.load(Relaxed),
        AuthAction::Pragma { pragma_name, pragma_value } => {
            listed(INSPECTING_PRAGMAS, pragma_name)
                || (pragma_value.is_none() && listed(READING_PRAGMAS, pragma_name))
                || flags.writing.load(Relaxed)
        }
        AuthAction::Transaction { .. } | AuthAction::Savepoint { .. } | AuthAction::Detach { .. } => {
            flags.writing.load(Relaxed)
        }
        _ => true,
    }
}

/// The file's path, and whether the URL itself asks for read-only.
fn parse_url(url: &str) -> Result<(PathBuf, bool)> {
    let bad =
        |message: String| Error::new(ErrorKind::Settings, message).with_hint("write sqlite:///absolute/path");
    let rest = url.split_once(':').map_or(url, |(_, rest)| rest);
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (path, keys) = rest.split_once('?').unwrap_or((rest, ""));
    if let Some(key) = keys.split('&').find(|key| !["", "mode=ro", "mode=rw"].contains(key)) {
        return Err(bad(format!(
            "the URL has an unknown setting `{}`",
            key.split('=').next().unwrap_or_default()
        )));
    }
    if path.is_empty() || path.ends_with(":memory:") {
        return Err(bad("the URL must name a file".into()));
    }
    let path = percent_decode_str(path).decode_utf8_lossy();
    // `sqlite:///C:/data.db` has a slash before its drive.
    let path = if cfg!(windows) { path.trim_start_matches('/') } else { &path };
    Ok((std::path::absolute(path)?, keys.contains("mode=ro")))
}

/// Tells a file from one that has replaced it, which an open handle would never see.
#[cfg(unix)]
pub fn file_identity(path: &Path) -> Option<u64> {
    std::fs::metadata(path).ok().map(|file| std::os::unix::fs::MetadataExt::ino(&file))
}

/// Elsewhere an open file cannot be replaced.
#[cfg(not(unix))]
pub fn file_identity(_: &Path) -> Option<u64> {
    None
}
