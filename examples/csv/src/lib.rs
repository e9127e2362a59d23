//! A sqldock driver: `csv:///folder` serves each UTF-8 CSV file in the folder as a table, through SQLite.

use std::path::{Path, PathBuf};

use rusqlite::{hooks::*, limits::Limit, types::ValueRef};
use sqldock_plugin_api::*;

export_driver!(Engine);

#[derive(Default)]
pub struct Engine;

impl Driver for Engine {
    fn manifest(&self) -> Manifest {
        let mut lexicon = Lexicon { variable_sigils: "@:$#".into(), ..Lexicon::default() };
        (lexicon.single_quoted_names, lexicon.backtick_names, lexicon.bracket_names) = (true, true, true);
        // Under data rules, only these functions can be called.
        let safe_functions = words("abs avg coalesce count date length lower max min round strftime substr sum upper");
        Manifest {
            name: "csv".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: words("csv"),
            capabilities: vec![Capability::DataRules],
            dialect: Dialect {
                grammar: "sqlite".into(),
                lexicon,
                safe_functions,
                in_table: true,
                ctes_see_all: true,
                ..Dialect::default()
            },
            enforcement: "queries run on a read-only copy in memory".into(),
            manual: "SQLite's SQL. Each file is a table, and an empty cell is NULL.".into(),
            ..Manifest::default()
        }
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        let folder = PathBuf::from(target.url.trim_start_matches("csv://"));
        let (mut db, files) = (rusqlite::Connection::open_in_memory().map_err(failed)?, files_in(&folder)?);
        let named = |path: &Path| load(&db, path).map_err(|why| failed(format!("{}: {why}", path.display())));
        let tables = files.iter().map(|(path, _)| named(path)).collect::<Result<_>>()?;
        // The engine must refuse a write by itself, whatever the host has let through.
        db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0).map_err(failed)?;
        db.authorizer(Some(only_reads)).map_err(failed)?;
        Ok(Box::new(Session { db, folder, files, tables }))
    }
}

struct Session {
    db: rusqlite::Connection,
    folder: PathBuf,
    files: Files,
    tables: Vec<Table>,
}

impl Connection for Session {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let mut prepared = self.db.prepare(statement.sql).map_err(failed)?;
        sink.columns(&prepared.column_names().collect::<Vec<_>>());
        let params = statement.params.iter().map(|param| match *param {
            Cell::Null => ValueRef::Null,
            Cell::Bool(value) => ValueRef::Integer(value.into()),
            Cell::Int(value) => ValueRef::Integer(value),
            Cell::Float(value) => ValueRef::Real(value),
            Cell::Number(digits) => ValueRef::Real(String::from_utf8_lossy(&digits).parse().unwrap_or(f64::NAN)),
            Cell::Text(text) | Cell::Json(text) | Cell::Bytes(text) => ValueRef::Text(text.as_slice()),
        });
        let width = prepared.column_count();
        let mut rows = prepared.query(rusqlite::params_from_iter(params)).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            let cells = (0..width).map(|index| match row.get_ref_unwrap(index) {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(value) => Cell::Int(value),
                ValueRef::Real(value) => Cell::Float(value),
                ValueRef::Text(text) => Cell::text(text),
                ValueRef::Blob(bytes) => Cell::bytes(bytes),
            });
            if !sink.row(&cells.collect::<Vec<_>>()) {
                break;
            }
        }
        Ok(Outcome::default())
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        let handle = self.db.get_interrupt_handle();
        Box::new(move || handle.interrupt())
    }

    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        Ok(query.pick(self.tables.clone()))
    }

    /// Once a file changes, the host drops this copy and connects again.
    fn is_usable(&mut self) -> bool {
        files_in(&self.folder).is_ok_and(|files| files == self.files)
    }
}

type Files = Vec<(PathBuf, Option<std::time::SystemTime>)>;

fn files_in(folder: &Path) -> Result<Files> {
    let paths = std::fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv")));
    Ok(paths.map(|path| (path.clone(), path.metadata().and_then(|about| about.modified()).ok())).collect())
}

fn load(db: &rusqlite::Connection, path: &Path) -> Result<Table, Box<dyn std::error::Error>> {
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::Headers).from_path(path)?;
    let (header, records) = (reader.headers()?.clone(), reader.records().collect::<Result<Vec<_>, _>>()?);
    // A code such as 0150, or more digits than a double holds, makes its column text.
    let is_number = |cell: &str| {
        cell.is_empty()
            || (cell.len() <= 15
                && cell.parse::<f64>().is_ok_and(f64::is_finite)
                && !matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]))
    };
    let column = |(index, name): (usize, &str)| {
        let (type_name, family) =
            if records.iter().all(|record| is_number(&record[index])) { ("NUMERIC", Family::Fraction) } else { ("TEXT", Family::Text) };
        Column { name: name.into(), type_name: type_name.into(), family, ..Column::default() }
    };
    let columns: Vec<_> = header.iter().enumerate().map(column).collect();
    let (name, sql) = (Name::new("main", path.file_stem().unwrap_or_default().to_string_lossy()), Dialect::default());
    let declared: Vec<_> = columns.iter().map(|column| format!("{} {}", sql.quote(&column.name), column.type_name)).collect();
    db.execute_batch(&format!("CREATE TABLE {} ({})", sql.quote_table(&name), declared.join(", ")))?;
    let mut insert =
        db.prepare(&format!("INSERT INTO {} VALUES ({})", sql.quote_table(&name), vec!["nullif(?, '')"; columns.len()].join(", ")))?;
    records.iter().try_for_each(|record| insert.execute(rusqlite::params_from_iter(record)).map(drop))?;
    Ok(Table { name, columns, ..Table::default() })
}

fn only_reads(asked: AuthContext<'_>) -> Authorization {
    use AuthAction::*;
    if matches!(asked.action, Select | Read { .. } | Function { .. } | Recursive) { Authorization::Allow } else { Authorization::Deny }
}

fn failed(why: impl ToString) -> Error {
    Error::new(ErrorKind::Statement, why)
}
