//! Reads the catalog, from `information_schema`.

use std::collections::HashMap;

use sqldock_plugin_api::{
    Cell, Column, Constraint, ConstraintKind, Detail, ErrorKind, Info, Name, Result, Routine, Row, Rows,
    Schema, Table, TableKind, TableQuery, Trigger,
};

use crate::{
    connection::Session,
    create_table::{self, family, names},
    values::write_literal,
};

const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];
const TABLES: &str = "SELECT table_schema, table_name, table_type, engine, table_comment, table_rows, \
                      data_length + index_length FROM information_schema.tables";
const COLUMNS: &str = "SELECT table_schema, table_name, column_name, column_type, data_type, is_nullable, \
    column_default, extra, column_comment, generation_expression, privileges, column_key, ordinal_position \
    FROM information_schema.columns";

fn literal(text: &str) -> String {
    let mut out = Vec::new();
    write_literal(&Cell::text(text), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn tables(session: &mut Session, query: &TableQuery) -> Result<Vec<Table>> {
    if let Some(name) = &query.named {
        return Ok(named(session, name, query.detail)?.into_iter().collect());
    }
    let schema =
        query.schema.as_deref().map(|schema| if schema.is_empty() { session.database() } else { schema });
    let mut filter = match schema.filter(|schema| !schema.is_empty()) {
        Some(schema) => format!("WHERE table_schema = {}", literal(schema)),
        None => format!("WHERE table_schema NOT IN ('{}')", SYSTEM_SCHEMAS.join("', '")),
    };
    // The catalog's character set lacks some characters, so the host alone applies such patterns.
    let like = |column: &str, pattern: &Option<String>| {
        let pattern = pattern.as_deref().filter(|pattern| pattern.is_ascii());
        pattern.map(|pattern| format!(" AND LOWER({column}) LIKE {}", literal(pattern))).unwrap_or_default()
    };
    filter += &like("table_name", &query.table_like);
    let tables = format!(
        "{} {filter}",
        if query.sizes { TABLES.to_owned() } else { TABLES.replace(", data_length + index_length", "") }
    );
    if query.detail == Detail::Summary {
        let [rows] = session.read_all([tables])?;
        return Ok(rows.rows.iter().map(table).collect());
    }
    let column_like = like("column_name", &query.column_like);
    let [rows, columns] = session.read_all([tables, format!("{COLUMNS} {filter}{column_like}")])?;
    Ok(with_columns(&rows, columns))
}

fn with_columns(rows: &Rows, mut columns: Rows) -> Vec<Table> {
    let mut tables: HashMap<_, _> =
        rows.rows.iter().map(table).map(|table| (table.name.clone(), table)).collect();
    columns.rows.sort_by_key(|row| row.count(12));
    for row in columns {
        if let Some(table) = tables.get_mut(&Name::new(row.str(0), row.str(1))) {
            table.columns.push(column(&row));
        }
    }
    tables.into_values().collect()
}

fn table(row: &Row) -> Table {
    let engine = row.str(3).to_ascii_uppercase();
    let kind = match (row.str(2), engine.as_str()) {
        _ if SYSTEM_SCHEMAS.contains(&row.str(0)) => TableKind::System,
        ("VIEW", _) => TableKind::View,
        ("SEQUENCE", _) => TableKind::Sequence,
        (_, "MRG_MYISAM" | "FEDERATED" | "CONNECT" | "SPIDER" | "OQGRAPH" | "SPHINX") => TableKind::Foreign,
        _ => TableKind::Table,
    };
    Table {
        name: Name::new(row.str(0), row.str(1)),
        kind,
        comment: row.optional(4).filter(|_| kind != TableKind::View),
        estimated_rows: row.count(5),
        total_bytes: row.count(6),
        no_rollback: !["", "INNODB", "ROCKSDB", "NDBCLUSTER", "TOKUDB"].contains(&engine.as_str()),
        ..Table::default()
    }
}

fn column(row: &Row) -> Column {
    let extra = row.str(7).to_ascii_lowercase();
    Column {
        name: row.text(2),
        type_name: row.text(3),
        family: family(row.str(3)),
        not_null: row.str(5) == "NO",
        // MariaDB spells the lack of a default as the word.
        default: row.0[6]
            .clone()
            .filter(|default| default != "NULL")
            .map(|default| if default.is_empty() { "''".into() } else { default }),
        identity: extra.contains("auto_increment"),
        invisible: extra.contains("invisible"),
        comment: row.optional(8),
        generated: row.optional(9).map(|sql| unescape(&sql)),
        unreadable: !row.str(10).contains("select"),
        primary_key: row.str(11) == "PRI",
        ..Column::default()
    }
}

/// MySQL's catalog escapes an expression's strings twice, as in `_utf8mb4\'x\'`.
fn unescape(sql: &str) -> String {
    match sql.find('\'') {
        Some(first) if sql[..first].ends_with('\\') => {
            sql.split("\\\\").map(|part| part.replace("\\'", "'")).collect::<Vec<_>>().join("\\")
        }
        _ => sql.to_owned(),
    }
}

fn only(name: &Name) -> String {
    format!("WHERE table_schema = {} AND table_name = {}", literal(&name.schema), literal(&name.name))
}

/// The table's own options do not always say that it is partitioned.
fn partition_levels(table: &Name) -> String {
    format!(
        "SELECT DISTINCT partition_method, partition_expression, subpartition_method, subpartition_expression \
         FROM information_schema.partitions {}",
        only(table)
    )
}

fn add_partition_columns(table: &mut Table, levels: &Rows) {
    let levels =
        levels.rows.iter().flat_map(|row| [0, 2].map(|at| (row.str(at), row.str(at + 1).to_lowercase())));
    let has_key = table.columns.iter().any(|column| column.primary_key);
    for (method, sql) in levels.filter(|(method, _)| !method.is_empty()) {
        let is_used = |column: &&Column| {
            let (name, mut words) =
                (column.name.to_lowercase(), sql.split(|c: char| !c.is_alphanumeric() && !"_$".contains(c)));
            match sql.is_empty() {
                _ if method == "SYSTEM_TIME" => column.generated.as_deref() == Some("ROW END"),
                // `KEY ()` means the primary key. Any other level that does not say may use any column.
                true => column.primary_key || !(method.ends_with("KEY") && has_key),
                false => sql.contains(&quote(&name)) || words.any(|word| word == name),
            }
        };
        table
            .partition_columns
            .extend(table.columns.iter().filter(is_used).map(|column| column.name.clone()));
        // Unless it is declared, the catalog does not list that column.
        table.partition_columns.extend((method == "SYSTEM_TIME").then(|| "row_end".to_owned()));
    }
}

fn named(session: &mut Session, name: &Name, detail: Detail) -> Result<Option<Table>> {
    let name = match if name.schema.is_empty() { session.database() } else { &name.schema } {
        own if own.eq_ignore_ascii_case("information_schema") => {
            Name::new("information_schema", name.name.to_uppercase())
        }
        schema => Name::new(schema, &name.name),
    };
    // No table's name has a character beyond the catalog's character set.
    if name.to_string().chars().any(|c| c > '\u{ffff}') {
        return Ok(None);
    }
    let filter = only(&name);
    if detail == Detail::Full
        && let Some(table) = in_full(session, &name)?
    {
        return Ok(Some(table));
    }
    let [rows, columns, levels] = session.read_all([
        format!("{TABLES} {filter}"),
        format!("{COLUMNS} {filter}"),
        partition_levels(&name),
    ])?;
    // Some of the catalog's comparisons ignore case where the server does not.
    let exact = !session.folds_tables;
    let Some(mut found) =
        with_columns(&rows, columns).into_iter().find(|found| !exact || found.name.name == name.name)
    else {
        return Ok(None);
    };
    if found.kind == TableKind::View {
        let [rows] =
            session.read_all([format!("SELECT view_definition FROM information_schema.views {filter}")])?;
        found.definition = rows.rows.first().and_then(|row| row.optional(0));
    }
    add_partition_columns(&mut found, &levels);
    Ok(Some(found))
}

/// All of a base table, in one round trip. It gives None for a view, a table that is not there, and one of
/// which the account has only some columns.
fn in_full(session: &mut Session, name: &Name) -> Result<Option<Table>> {
    // Planning these takes longer than running them, and tables are often described in a row.
    let reads = [
        format!("{TABLES} WHERE table_schema = ? AND table_name = ?"),
        "SELECT trigger_name, event_manipulation, action_timing, action_statement FROM information_schema.triggers \
         WHERE event_object_schema = ? AND event_object_table = ?".into(),
        // Naming the catalog lets MySQL use an index instead of reading every key.
        "SELECT constraint_schema, table_name, constraint_name, delete_rule, update_rule \
         FROM information_schema.referential_constraints WHERE unique_constraint_catalog = 'def' \
         AND unique_constraint_schema = ? AND referenced_table_name = ?".into(),
    ];
    let unprepared = reads.iter().enumerate().filter(|_| !session.prepared);
    let prepare: String = unprepared
        .map(|(index, sql)| format!("PREPARE catalog{index} FROM '{}';", sql.replace('\'', "''")))
        .collect();
    session.prepared = true;
    let (schema, table_name) = (literal(&name.schema), literal(&name.name));
    let show = format!("SHOW CREATE TABLE {}.{}", quote(&name.schema), quote(&name.name));
    let run = |index: usize| format!("EXECUTE catalog{index} USING @sqldock_schema, @sqldock_table");
    let read = session.read_all([
        format!("{prepare}SET @sqldock_schema = {schema}, @sqldock_table = {table_name}; {show}"),
        run(0),
        run(1),
        run(2),
    ]);
    let [create, rows, triggers, referrers] = match read {
        Err(error) if matches!(error.kind, ErrorKind::UnknownName | ErrorKind::Statement) => return Ok(None),
        read => read?,
    };
    let Some(mut found) = rows.rows.first().map(table).filter(|found| found.kind == TableKind::Table) else {
        return Ok(None);
    };
    let create = create.rows.first().map_or("", |row| row.str(1));
    create_table::read(create, &mut found);
    let trigger = |row: Row| Trigger {
        name: row.text(0),
        events: vec![row.text(1)],
        definition: format!("{} {} FOR EACH ROW {}", row.str(2), row.str(1), row.str(3)),
    };
    found.triggers = triggers.into_iter().map(trigger).collect();
    found.referenced_by = referring_keys(session, &referrers.rows)?;
    if create.contains("PARTITION BY") {
        let [levels] = session.read_all([partition_levels(name)])?;
        add_partition_columns(&mut found, &levels);
    }
    Ok(Some(found))
}

/// Adds their columns to keys. Asked for by the table that has the key, these come from an index.
fn referring_keys(session: &mut Session, keys: &[Row]) -> Result<Vec<Constraint>> {
    let columns_of = |key: &Row| {
        let [schema, table, name] = [0, 1, 2].map(|index| literal(key.str(index)));
        format!(
            "SELECT column_name, referenced_column_name FROM information_schema.key_column_usage \
             WHERE table_schema = {schema} AND table_name = {table} AND constraint_name = {name} \
             AND referenced_column_name IS NOT NULL ORDER BY ordinal_position"
        )
    };
    let columns = session.read_each(&keys.iter().map(columns_of).collect::<Vec<_>>())?;
    let constraint = |(key, columns): (&Row, Rows)| Constraint {
        name: key.text(2),
        kind: ConstraintKind::ForeignKey,
        other: Some(Name::new(key.str(0), key.str(1))),
        columns: columns.rows.iter().map(|row| row.text(0)).collect(),
        referenced_columns: columns.rows.iter().map(|row| row.text(1)).collect(),
        on_delete: Constraint::action(key.str(3)),
        on_update: Constraint::action(key.str(4)),
        definition: None,
    };
    Ok(keys.iter().zip(columns).map(constraint).collect())
}

pub fn schemas(session: &mut Session) -> Result<Vec<Schema>> {
    let [rows] = session.read_all(["SELECT schema_name FROM information_schema.schemata".to_owned()])?;
    let schema =
        |row: Row| Schema { name: row.text(0), system: SYSTEM_SCHEMAS.contains(&row.str(0)), comment: None };
    Ok(rows.into_iter().map(schema).collect())
}

pub fn info(session: &mut Session) -> Result<Info> {
    let [facts, cipher, grants] = session.read_all(
        [
            "SELECT VERSION() AS version, DATABASE() AS `database`, CURRENT_USER() AS user, \
             IF(@@read_only, 'true', 'false') AS server_read_only, @@version_comment AS distribution, \
             @@time_zone AS time_zone",
            "SHOW SESSION STATUS LIKE 'Ssl_cipher'",
            "SHOW GRANTS",
        ]
        .map(String::from),
    )?;
    let mut info = Info { facts: facts.into_facts(), ..Info::default() };
    info.facts.push(("tls".into(), cipher.into_iter().any(|row| row.optional(1).is_some()).to_string()));
    for row in grants {
        // What follows the grantee can hold a password's hash.
        let grant = row.str(0).split(" TO ").next().unwrap_or_default().trim_start_matches("GRANT ");
        match grant.rsplit_once(" ON ").map(|(rights, object)| (rights, names(object))) {
            Some((rights, names)) if names.len() == 2 => {
                let rights = rights.split(" (").next().unwrap_or_default();
                info.table_privileges.push((Name::new(&names[0], &names[1]), rights.to_owned()));
            }
            Some((rights, names)) if names.len() == 1 && grant.ends_with(".*") => {
                info.table_privileges.push((Name::new(&names[0], "*"), rights.to_owned()));
            }
            _ => info.privileges.push(grant.to_owned()),
        }
    }
    Ok(info)
}

pub fn routines(session: &mut Session, names: &[String]) -> Result<Vec<Routine>> {
    let mut found = Vec::new();
    // The server folds accents in a routine's name, and the catalog's comparison does the same.
    let names =
        names.iter().filter(|name| name.starts_with(|c: char| !c.is_ascii_punctuation() || "_$".contains(c)));
    let asked: Vec<_> = names.filter(|name| name.chars().all(|c| c <= '\u{ffff}')).collect();
    for names in asked.chunks(32) {
        let literals: Vec<_> = names.iter().map(|name| literal(name)).collect();
        let matches: Vec<_> = literals.iter().map(|name| format!("routine_name = {name}")).collect();
        let [rows] = session.read_all([format!(
            "SELECT routine_schema, routine_name, IF(routine_body = 'SQL', routine_definition, NULL), sql_mode, {} \
             FROM information_schema.routines WHERE routine_name IN ({})",
            matches.join(", "),
            literals.join(", ")
        )])?;
        for row in rows {
            let readable =
                !["ANSI_QUOTES", "NO_BACKSLASH_ESCAPES"].iter().any(|mode| row.str(3).contains(mode));
            let matching = names.iter().enumerate().filter(|(index, _)| row.flag(4 + index));
            found.extend(matching.map(|(_, asked)| Routine {
                asked: (*asked).clone(),
                name: Name::new(row.str(0), row.str(1)),
                needs_schema: !row.str(0).eq_ignore_ascii_case(session.database()),
                pure: false,
                body: row.optional(2).filter(|_| readable),
                search_path: vec![row.text(0)],
            }));
        }
    }
    Ok(found)
}
