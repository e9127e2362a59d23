//! The DuckDB driver for sqldock. It only reads: a database file, and the Parquet and CSV files in some folders.

mod dialect;
mod engine;
mod files;

use std::sync::Arc;

use dialect::dialect;
use engine::Engine;
use files::{File, Folders};
use sqldock_plugin_api::*;

export_driver!(DuckDb);

#[derive(Default)]
struct DuckDb;

impl Driver for DuckDb {
    fn manifest(&self) -> Manifest {
        Manifest {
            name: "duckdb".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: words("duckdb"),
            file_extensions: words("duckdb ddb"),
            options: words("folders"),
            default_url: Some("duckdb://".into()),
            capabilities: vec![Capability::DataRules],
            dialect: dialect(),
            enforcement: "only a query is prepared, and no file outside the named folders can be opened"
                .into(),
            manual: "Placeholders are $1, $2. Each Parquet or CSV file is a table in the schema temp.".into(),
            ..Manifest::default()
        }
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        let mut address = Address::of(target)?;
        let folders = Folders::named(&address.take(&["folders"]).unwrap_or_default())?;
        address.finish()?;
        if !address.hosts.is_empty() {
            return Err(Error::new(
                ErrorKind::Settings,
                "expected duckdb:///absolute/path, or duckdb://?folders=/absolute/path",
            ));
        }
        let mut settings = vec![
            ("autoinstall_known_extensions", "false"),
            ("autoload_known_extensions", "false"),
            ("temp_directory", ""),
        ];
        let path = address.database.map(|path| if cfg!(windows) { path } else { format!("/{path}") });
        settings.extend(path.as_ref().map(|_| ("access_mode", "READ_ONLY")));
        let (engine, files, dialect) =
            (Engine::open(path.as_deref().unwrap_or(":memory:"), &settings)?, folders.files()?, dialect());
        let command = |sql: &str| engine.prepare(sql)?.run(&[], |_| false);
        folders.confinement(&dialect).iter().try_for_each(|sql| command(sql))?;
        for file in &files {
            // One bad file must not close the others.
            if let Err(error) = command(&file.view(&dialect)) {
                log(
                    Level::Warn,
                    &format!(
                        "the file `{}` is no table: {} error",
                        file.table,
                        error.code.as_deref().unwrap_or("an")
                    ),
                );
            }
        }
        Ok(Box::new(Session { engine, folders, files }))
    }
}

struct Session {
    engine: Arc<Engine>,
    folders: Folders,
    files: Vec<File>,
}

/// Makes a cell of a value's text.
fn form(type_name: &str) -> for<'a> fn(&'a [u8]) -> Cell<'a> {
    match type_name {
        "BOOLEAN" => |text| Cell::Bool(text == b"true"),
        "BLOB" => |bytes| Cell::bytes(bytes),
        _ if matches!(family(type_name), Family::Integer) || ["FLOAT", "DOUBLE"].contains(&type_name) => {
            |digits| Cell::number(digits)
        }
        _ => |text| Cell::text(text),
    }
}

fn family(type_name: &str) -> Family {
    match type_name {
        "VARCHAR" => Family::Text,
        "BLOB" => Family::Bytes,
        _ if type_name.ends_with("INT") || type_name.ends_with("INTEGER") => Family::Integer,
        _ => Family::Other,
    }
}

impl Session {
    /// The name and type of each column of a query.
    fn describe(&self, sql: &str, params: &[Cell<'_>]) -> Result<Vec<(String, String)>> {
        let mut columns = Vec::new();
        let text = |cell: Option<&[u8]>| String::from_utf8_lossy(cell.unwrap_or_default()).into_owned();
        self.engine.prepare(&format!("DESCRIBE FROM ({sql}\n)"))?.run(params, |row| {
            columns.push((text(row[0]), text(row[1])));
            true
        })?;
        Ok(columns)
    }
}

impl Connection for Session {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let Statement { sql, params, .. } = *statement;
        // DuckDB takes these for spaces, and the host for letters, so the two would read different statements.
        if sql.contains(|c: char| {
            !c.is_ascii()
                && (c.is_whitespace()
                    || matches!(c, '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'))
        }) {
            return Err(Error::new(ErrorKind::Syntax, "the statement holds an unusual space")
                .with_hint("send such text in `params`"));
        }
        let explained = sql
            .split_once(char::is_whitespace)
            .filter(|(verb, _)| verb.eq_ignore_ascii_case("EXPLAIN"))
            .map(|(_, rest)| rest.trim_start());
        let query = explained.map_or(sql, |rest| {
            rest.get(..8).filter(|word| word.eq_ignore_ascii_case("ANALYZE ")).map_or(rest, |_| &rest[8..])
        });
        if !self.engine.prepare(query)?.is_query() {
            return Err(Error::new(ErrorKind::ReadOnly, "the statement is no query"));
        }
        // DuckDB spells each value itself.
        let (columns, sql) = match explained {
            Some(_) => {
                (vec![("kind".into(), "VARCHAR".into()), ("plan".into(), "VARCHAR".into())], sql.to_owned())
            }
            None => {
                let columns = self.describe(sql, params)?;
                let cast = |(place, (_, kind)): (usize, &(String, String))| {
                    if kind == "BLOB" { format!("#{place}") } else { format!("#{place}::VARCHAR") }
                };
                let list = (1..).zip(&columns).map(cast).collect::<Vec<_>>().join(", ");
                (columns, format!("SELECT {list} FROM ({sql}\n)"))
            }
        };
        let (names, column_types): (Vec<_>, Vec<_>) =
            columns.into_iter().skip(usize::from(explained.is_some())).unzip();
        sink.columns(&names.iter().map(String::as_str).collect::<Vec<_>>());
        let forms: Vec<_> = column_types.iter().map(|name| form(name)).collect();
        self.engine.prepare(&sql)?.run(params, |row| {
            let cells = row[row.len() - forms.len()..]
                .iter()
                .zip(&forms)
                .map(|(cell, form)| cell.map_or(Cell::Null, form));
            sink.row(&cells.collect::<Vec<_>>())
        })?;
        Ok(Outcome { column_types, ..Outcome::default() })
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        let engine = self.engine.clone();
        Box::new(move || engine.interrupt())
    }

    /// A view of the database's own comes with no definition, so under data rules it must be `trusted`: DuckDB has
    /// ways to read a column without naming it.
    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        // A temporary name is found first.
        let sql = "SELECT if(database_name = 'temp', 'temp', schema_name) AS own, table_name, column_name, data_type, NOT is_nullable, comment, \
            table_oid IN (SELECT table_oid FROM duckdb_tables()) OR database_name = 'temp', column_default \
            FROM duckdb_columns() WHERE NOT internal AND lower(table_name) LIKE $1 ESCAPE '\\' \
            ORDER BY own = 'temp', own = 'main', table_oid, column_index";
        let rows = Rows::read(self, sql, &[query.table_like.as_deref().unwrap_or("%")])?.rows;
        let table = |rows: &[Row]| Table {
            name: Name::new(rows[0].str(0), rows[0].str(1)),
            kind: if rows[0].flag(6) { TableKind::Table } else { TableKind::View },
            columns: rows
                .iter()
                .map(|row| Column {
                    name: row.text(2),
                    type_name: row.text(3),
                    family: family(row.str(3)),
                    not_null: row.flag(4),
                    comment: row.optional(5),
                    // The catalog does not tell a default from a generated column's expression.
                    generated: row.optional(7),
                    ..Column::default()
                })
                .collect(),
            ..Table::default()
        };
        let mut found = query.pick(rows.chunk_by(|a, b| a.0[..2] == b.0[..2]).map(table));
        if query.named.as_ref().is_some_and(|name| name.schema.is_empty()) {
            found.retain(|table| [files::SCHEMA, "main"].contains(&table.name.schema.as_str()));
        }
        Ok(found)
    }

    /// A macro can take a built-in function's name. Its text is not judged, for the same reason as a view's.
    fn routines(&mut self, names: &[String]) -> Result<Vec<Routine>> {
        let macros = Rows::read(
            self,
            "SELECT DISTINCT schema_name, function_name FROM duckdb_functions() WHERE NOT internal",
            &[],
        )?
        .rows;
        let of_name = |asked: &String| {
            let same = macros.iter().filter(|row| row.str(1).eq_ignore_ascii_case(asked));
            same.map(|row| Routine {
                asked: asked.clone(),
                name: Name::new(row.str(0), row.str(1)),
                needs_schema: row.str(0) != "main",
                ..Routine::default()
            })
            .collect::<Vec<_>>()
        };
        Ok(names.iter().flat_map(of_name).collect())
    }

    fn is_usable(&mut self) -> bool {
        self.folders.files().is_ok_and(|files| files == self.files)
    }

    fn info(&mut self) -> Result<Info> {
        let facts = Rows::read(
            self,
            "SELECT version() AS version, current_setting('allowed_directories') AS folders",
            &[],
        )?
        .into_facts();
        Ok(Info { facts, privileges: vec!["read".into()], ..Info::default() })
    }
}
