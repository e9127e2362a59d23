//! Reads the catalog, from `sqlite_master` and the pragmas.

use sqldock_plugin_api::{
    Column, Constraint, ConstraintKind, Detail, Family, Index, Name, Result, Row, Rows, Table, TableKind,
    TableQuery, Trigger,
};

use crate::{connection::Session, create_text};

const SCHEMA: &str = "main";
/// The endings of the tables in which the built-in virtual tables keep their data.
const SHADOWS: [&str; 11] =
    ["data", "idx", "content", "docsize", "config", "segments", "segdir", "stat", "node", "rowid", "parent"];

pub fn tables(session: &mut Session, query: &TableQuery) -> Result<Vec<Table>> {
    let schema = query.named.as_ref().map(|name| &name.schema).or(query.schema.as_ref());
    if schema.is_some_and(|schema| !schema.is_empty() && !schema.eq_ignore_ascii_case(SCHEMA)) {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for (mut table, sql) in find(session, query)? {
        if query.detail >= Detail::Columns {
            table.columns = match columns(session, &table, &sql) {
                Ok(columns) => columns,
                // A broken view or a missing module must not spoil a listing.
                Err(_) if query.named.is_none() && table.kind != TableKind::Table => continue,
                Err(error) => return Err(error),
            };
            table.definition = match table.kind {
                TableKind::View => create_text::view_query(&sql).map(str::to_owned),
                TableKind::Virtual => Some(sql.clone()),
                _ => None,
            };
        }
        if query.detail == Detail::Full {
            complete(session, &mut table, &sql)?;
        }
        found.push(table);
    }
    Ok(found)
}

/// The matching relations, each with its `CREATE` text if the query needs that.
fn find(session: &mut Session, query: &TableQuery) -> Result<Vec<(Table, String)>> {
    let (condition, wanted) = match &query.named {
        Some(name) => ("name = ?1 COLLATE NOCASE", name.name.as_str()),
        // LIKE folds only ASCII here, so the host alone applies other patterns.
        None => (
            "name LIKE ?1 ESCAPE '\\'",
            query.table_like.as_deref().filter(|like| like.is_ascii()).unwrap_or("%"),
        ),
    };
    if query.named.is_some()
        && ["sqlite_master", "sqlite_schema"].iter().any(|own| own.eq_ignore_ascii_case(wanted))
    {
        let name = Name::new(SCHEMA, "sqlite_master");
        return Ok(vec![(Table { name, kind: TableKind::System, ..Table::default() }, String::new())]);
    }
    let text = if query.detail == Detail::Summary { "NULL" } else { "sql" };
    let sql = format!(
        "SELECT name, type, rootpage = 0, {text} FROM sqlite_master WHERE {condition} AND type IN ('table', 'view')"
    );
    let mut found = Vec::new();
    for row in Rows::read(session, &sql, &[wanted])? {
        let kind = match (row.str(1), row.flag(2)) {
            ("view", _) => TableKind::View,
            (_, true) => TableKind::Virtual,
            _ if is_internal(session, row.str(0))? => TableKind::System,
            _ => TableKind::Table,
        };
        if kind != TableKind::System || query.named.is_some() {
            found
                .push((Table { name: Name::new(SCHEMA, row.str(0)), kind, ..Table::default() }, row.text(3)));
        }
    }
    Ok(found)
}

fn is_internal(session: &mut Session, name: &str) -> Result<bool> {
    if !name.rsplit_once('_').is_some_and(|(_, ending)| SHADOWS.contains(&ending)) {
        return Ok(name.starts_with("sqlite_"));
    }
    let kinds = Rows::read(session, "SELECT type FROM pragma_table_list(?1)", &[name])?;
    Ok(kinds.into_iter().any(|row| row.str(0) == "shadow"))
}

fn columns(session: &mut Session, table: &Table, create: &str) -> Result<Vec<Column>> {
    let sql = "SELECT name, type, \"notnull\", dflt_value, pk, hidden FROM pragma_table_xinfo(?1)";
    let rows = Rows::read(session, sql, &[&table.name.name])?.rows;
    let in_key = |row: &Row| row.count(4) > Some(0);
    // A primary key is the row id exactly when it needs no index of its own.
    let keyed_by_row_id = rows.iter().any(|row| in_key(row) && row.str(1).eq_ignore_ascii_case("integer"))
        && Rows::read(
            session,
            "SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk'",
            &[&table.name.name],
        )?
        .rows
        .is_empty();
    let column = |(position, row): (usize, &Row)| Column {
        name: row.text(0),
        type_name: row.text(1),
        family: family(row.str(1)),
        not_null: row.flag(2) || (in_key(row) && keyed_by_row_id),
        default: row.optional(3),
        primary_key: in_key(row),
        identity: in_key(row) && keyed_by_row_id,
        invisible: row.count(5) == Some(1),
        // If the expression is not found, the whole statement stands in: it names every column.
        generated: (row.count(5) > Some(1))
            .then(|| create_text::generated(create, position).unwrap_or(create).into()),
        ..Column::default()
    };
    Ok(rows.iter().enumerate().map(column).collect())
}

/// By the rules of type affinity, and then by the names that people give dates and booleans.
fn family(declared: &str) -> Family {
    let declared = declared.to_ascii_uppercase();
    let families = [
        ("INT", Family::Integer),
        ("CHAR CLOB TEXT", Family::Text),
        ("BLOB", Family::Bytes),
        ("REAL FLOA DOUB NUM DEC", Family::Fraction),
        ("BOOL", Family::Boolean),
        ("DATETIME TIMESTAMP", Family::Timestamp),
        ("DATE", Family::Date),
    ];
    let found = families.into_iter().find(|(parts, _)| parts.split(' ').any(|part| declared.contains(part)));
    found.map_or(Family::Other, |(_, family)| family)
}

fn complete(session: &mut Session, table: &mut Table, create: &str) -> Result<()> {
    let name = table.name.name.clone();
    let key = primary_key(session, &name)?;
    if !key.is_empty() {
        table.constraints.push(Constraint {
            kind: ConstraintKind::PrimaryKey,
            columns: key,
            ..Constraint::default()
        });
    }
    table.constraints.extend(foreign_keys(session, &name)?);
    table.constraints.extend(
        create_text::checks(create).into_iter().map(|check| Constraint {
            definition: Some(format!("CHECK ({check})")),
            ..Constraint::default()
        }),
    );

    // One pass over the catalog. A name with a quote in it may be spelled otherwise in a statement.
    let mentions = if name.contains(['"', '\'', '`']) {
        "%REFERENCES%".to_owned()
    } else {
        format!("%REFERENCES%{name}%")
    };
    let sql = "SELECT type, name, sql FROM sqlite_master \
               WHERE CASE type WHEN 'table' THEN sql LIKE ?2 ELSE tbl_name = ?1 COLLATE NOCASE END";
    let related = Rows::read(session, sql, &[&name, &mentions])?.rows;
    for row in &related {
        if row.str(0) == "trigger" {
            let (events, definition) = create_text::trigger(row.str(2));
            table.triggers.push(Trigger { name: row.text(1), events, definition: definition.into() });
        } else if row.str(0) == "table" {
            let points_here = |key: &Constraint| {
                key.other.as_ref().is_some_and(|other| other.name.eq_ignore_ascii_case(&name))
            };
            let keys = foreign_keys(session, row.str(1))?.into_iter().filter(points_here);
            table
                .referenced_by
                .extend(keys.map(|key| Constraint { other: Some(Name::new(SCHEMA, row.str(1))), ..key }));
        }
    }

    let sql = "SELECT l.name, l.\"unique\", l.origin, (SELECT group_concat('\"' || replace(name, '\"', '\"\"') || '\"', ', ') \
               FROM pragma_index_info(l.name)) FROM pragma_index_list(?1) l ORDER BY l.name";
    for row in Rows::read(session, sql, &[&name])? {
        let create = related.iter().find(|entry| entry.str(0) == "index" && entry.str(1) == row.str(0));
        let definition = (create.and_then(|entry| entry.optional(2))).map_or_else(
            || format!("({})", row.str(3)),
            |create| create_text::index_body(&create).to_owned(),
        );
        table.indexes.push(Index {
            name: row.text(0),
            unique: row.flag(1),
            primary: row.str(2) == "pk",
            definition,
        });
    }
    Ok(())
}

fn primary_key(session: &mut Session, table: &str) -> Result<Vec<String>> {
    let rows = Rows::read(session, "SELECT name FROM pragma_table_info(?1) WHERE pk ORDER BY pk", &[table])?;
    Ok(rows.into_iter().map(|row| row.text(0)).collect())
}

fn foreign_keys(session: &mut Session, table: &str) -> Result<Vec<Constraint>> {
    let sql = "SELECT id, \"table\", \"from\", \"to\", on_update, on_delete FROM pragma_foreign_key_list(?1) \
               ORDER BY id DESC, seq";
    let mut keys = Vec::new();
    for parts in Rows::read(session, sql, &[table])?.rows.chunk_by(|a, b| a.str(0) == b.str(0)) {
        let first = &parts[0];
        keys.push(Constraint {
            kind: ConstraintKind::ForeignKey,
            columns: parts.iter().map(|part| part.text(2)).collect(),
            other: Some(Name::new(SCHEMA, first.str(1))),
            referenced_columns: match first.optional(3) {
                Some(_) => parts.iter().map(|part| part.text(3)).collect(),
                None => primary_key(session, first.str(1))?,
            },
            on_update: Constraint::action(first.str(4)),
            on_delete: Constraint::action(first.str(5)),
            ..Constraint::default()
        });
    }
    Ok(keys)
}
