//! Reads the catalog.

use std::collections::{BTreeSet, HashMap};

use sqldock_plugin_api::{
    Column, Connection, Constraint, ConstraintKind, Detail, Family, Index, Info, Name, Result, Routine, Row,
    Rows, Schema, Table, TableKind, TableQuery, Trigger,
};

use crate::{connection::Session, dialect::HARMLESS_BUILT_INS, relatives};

/// Joins a list inside one cell. Names with this control character in them are not supported.
const SEPARATOR: char = '\u{1f}';
const IS_SYSTEM: &str = "(n.nspname ~ '^pg_' OR n.nspname = 'information_schema')";

pub fn tables(db: &mut Session, query: &TableQuery) -> Result<Vec<Table>> {
    let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let named = query.named.as_ref().map(|name| match name.schema.as_str() {
        "" => quote(&name.name),
        schema => format!("{}.{}", quote(schema), quote(&name.name)),
    });
    // ILIKE folds only ASCII in the catalog's collation, so the host alone applies other patterns.
    let [table_like, column_like] =
        [&query.table_like, &query.column_like].map(|like| like.as_deref().filter(|like| like.is_ascii()));
    let (condition, params) = match &named {
        Some(name) => {
            ("c.oid = to_regclass($1) AND c.relkind NOT IN ('i', 'I', 'c')".to_owned(), vec![name.as_str()])
        }
        None => listing_condition(query.schema.as_deref(), table_like, column_like),
    };
    let definitions = if named.is_some() {
        "CASE WHEN c.relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid, true) END, \
         CASE WHEN c.relrowsecurity THEN array_to_string(ARRAY(SELECT pg_get_expr(polqual, polrelid, true) \
           FROM pg_policy WHERE polrelid = c.oid), chr(31)) END"
    } else {
        "NULL, NULL"
    };
    let relations = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace";
    let summary = format!(
        "SELECT c.oid, n.nspname, c.relname, CASE WHEN {IS_SYSTEM} THEN 't' ELSE c.relkind END, d.description, \
           CASE WHEN c.relkind <> 'v' THEN c.reltuples::bigint END, \
           nullif(c.relpages, 0) * current_setting('block_size')::bigint, \
           c.relhassubclass OR c.relkind = 'p' OR c.oid IN (SELECT inhrelid FROM pg_inherits), {definitions} \
         FROM {relations} \
         LEFT JOIN pg_description d ON d.objoid = c.oid AND d.classoid = 'pg_class'::regclass AND d.objsubid = 0 \
         WHERE {condition} ORDER BY c.oid"
    );
    let mut reads = vec![(summary, params.clone())];
    if query.detail >= Detail::Columns {
        let columns = match (&named, column_like) {
            (Some(_), _) => "a.attrelid = to_regclass($1)".to_owned(),
            (None, None) => format!("a.attrelid IN (SELECT c.oid FROM {relations} WHERE {condition})"),
            (None, Some(_)) => format!(
                "a.attname ILIKE ${} AND a.attrelid IN (SELECT c.oid FROM {relations} WHERE {condition})",
                params.len()
            ),
        };
        reads.push((format!("{COLUMNS} AND {columns} ORDER BY a.attrelid, a.attnum"), params.clone()));
    }
    if query.detail == Detail::Full && named.is_some() {
        reads.extend(
            [constraints_sql(), INDEXES_AND_TRIGGERS.to_owned()]
                .map(|sql| (sql.replace("$1", "to_regclass($1)"), params.clone())),
        );
    }
    let mut results = db.read_each(&reads, named.is_some())?.into_iter();
    let mut next = || results.next().unwrap_or_default();
    let rows = next().rows;
    let mut found = Found {
        oids: rows.iter().map(|row| row.count(0)).collect(),
        tables: rows.iter().map(table).collect(),
    };
    add_columns(db, &mut found, next())?;
    if let Some(table) = found.tables.first_mut() {
        add_constraints(table, next());
        add_indexes_and_triggers(table, next());
    }
    let related: Vec<_> = rows.iter().filter(|row| row.flag(7)).map(|row| row.str(0)).collect();
    if !related.is_empty() {
        for row in relatives::read(db, &related, query.detail)? {
            found.of(&row).into_iter().for_each(|table| relatives::add(table, &row));
        }
    }
    Ok(found.tables)
}

/// A condition on `c` and `n`, and its parameters. The pattern for columns is the last of them.
fn listing_condition<'q>(
    schema: Option<&'q str>,
    table_like: Option<&'q str>,
    column_like: Option<&'q str>,
) -> (String, Vec<&'q str>) {
    let mut condition = String::from("c.relkind IN ('r', 'p', 'v', 'm', 'f')");
    match schema {
        None => condition += &format!(" AND NOT {IS_SYSTEM}"),
        Some("") => condition += " AND n.nspname = current_schema()",
        Some(_) => {}
    }
    let tests = [
        ("n.nspname = ?", schema.filter(|schema| !schema.is_empty())),
        ("c.relname ILIKE ?", table_like),
        ("c.oid IN (SELECT attrelid FROM pg_attribute WHERE attname ILIKE ?)", column_like),
    ];
    let mut params = Vec::new();
    for (test, value) in tests.into_iter().filter_map(|(test, value)| Some((test, value?))) {
        params.push(value);
        condition += &format!(" AND {}", test.replace('?', &format!("${}", params.len())));
    }
    (condition, params)
}

/// Tables in the order of their OIDs.
struct Found {
    oids: Vec<Option<u64>>,
    tables: Vec<Table>,
}

impl Found {
    /// The table whose OID is the row's first cell.
    fn of(&mut self, row: &Row) -> Option<&mut Table> {
        self.tables.get_mut(self.oids.binary_search(&row.count(0)).ok()?)
    }
}

pub fn kind(code: &str) -> TableKind {
    match code {
        "r" => TableKind::Table,
        "p" => TableKind::Partitioned,
        "v" => TableKind::View,
        "m" => TableKind::MaterializedView,
        "S" => TableKind::Sequence,
        "t" => TableKind::System,
        _ => TableKind::Foreign,
    }
}

fn table(row: &Row) -> Table {
    Table {
        name: Name::new(row.str(1), row.str(2)),
        kind: kind(row.str(3)),
        no_rollback: row.str(3) == "f",
        comment: row.optional(4),
        row_policies: list(row.str(9)),
        estimated_rows: row.count(5),
        total_bytes: row.count(6),
        definition: row.optional(8).map(|query| query.trim().trim_end_matches(';').to_owned()),
        ..Table::default()
    }
}

const COLUMNS: &str = "SELECT a.attrelid, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull, \
                 CASE WHEN a.atthasdef THEN (SELECT pg_get_expr(adbin, adrelid, true) FROM pg_attrdef \
                   WHERE adrelid = a.attrelid AND adnum = a.attnum) END, \
                 a.attgenerated <> '', a.attidentity <> '', \
                 (SELECT description FROM pg_description \
                   WHERE objoid = a.attrelid AND classoid = 'pg_class'::regclass AND objsubid = a.attnum), \
                 NOT has_column_privilege(a.attrelid, a.attnum, 'SELECT'), \
                 (SELECT a.attnum = ANY (indkey[:indnkeyatts - 1]) FROM pg_index WHERE indrelid = a.attrelid AND indisprimary), \
                 (SELECT CASE WHEN typcategory = 'S' THEN 'text' WHEN typtype = 'd' THEN typbasetype::regtype::text \
                   ELSE oid::regtype::text END FROM pg_type WHERE oid = a.atttypid), \
    CASE WHEN a.atttypid >= 16384 THEN (SELECT oid FROM pg_type \
      WHERE oid = a.atttypid AND (typtype IN ('c', 'd') OR typelem <> 0)) END \
    FROM pg_attribute a \
               WHERE a.attnum > 0 AND NOT a.attisdropped";

/// For each of some types, the relations whose rows it holds at any depth, and its default.
const TYPES: &str = "WITH RECURSIVE parts (own, part) AS ( \
      SELECT oid, oid FROM unnest($1::oid[]) oid \
      UNION SELECT p.own, inner_type FROM parts p JOIN pg_type t ON t.oid = p.part, \
        unnest(ARRAY[t.typelem, t.typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid)) inner_type \
      WHERE inner_type >= 16384) \
    SELECT p.own, (SELECT n.nspname || chr(31) || c.relname FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid \
        JOIN pg_namespace n ON n.oid = c.relnamespace WHERE t.oid = p.part AND c.relkind <> 'c'), \
      (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = p.own) \
    FROM parts p";

fn add_columns(db: &mut dyn Connection, found: &mut Found, rows: Rows) -> Result<()> {
    let own_types = BTreeSet::from_iter(rows.rows.iter().filter_map(|row| row.optional(11)));
    let mut types: HashMap<String, Vec<Row>> = HashMap::new();
    if !own_types.is_empty() {
        for row in Rows::read(db, TYPES, &[&format!("{{{}}}", Vec::from_iter(own_types).join(","))])? {
            types.entry(row.text(0)).or_default().push(row);
        }
    }
    for row in rows {
        let own_type = || types.get(row.str(11)).into_iter().flatten();
        let Some(table) = found.of(&row) else { continue };
        table.columns.push(Column {
            name: row.text(1),
            type_name: row.text(2),
            family: match row.str(10) {
                "text" => Family::Text,
                "smallint" | "integer" | "bigint" => Family::Integer,
                "numeric" | "real" | "double precision" => Family::Fraction,
                "boolean" => Family::Boolean,
                "date" => Family::Date,
                "timestamp without time zone" | "timestamp with time zone" => Family::Timestamp,
                "bytea" => Family::Bytes,
                _ => Family::Other,
            },
            not_null: row.flag(3),
            default: row.optional(4).or_else(|| own_type().next()?.optional(2)).filter(|_| !row.flag(5)),
            generated: row.flag(5).then(|| row.text(4)),
            identity: row.flag(6),
            comment: row.optional(7),
            unreadable: row.flag(8),
            primary_key: row.flag(9),
            row_types: own_type().filter_map(|held| name_in(held.str(1))).collect(),
            ..Column::default()
        });
    }
    Ok(())
}

pub fn list(cell: &str) -> Vec<String> {
    cell.split(SEPARATOR).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

fn name_in(cell: &str) -> Option<Name> {
    cell.split_once(SEPARATOR).map(|(schema, name)| Name::new(schema, name))
}

/// An array of the schema, the name and any column. Subqueries for these would cost more to plan than to run.
fn address(relation: &str, column: &str) -> String {
    format!("(pg_identify_object_as_address('pg_class'::regclass, {relation}, {column})).object_names")
}

fn constraints_sql() -> String {
    let names = |table: &str, numbers: &str| {
        let name = address(table, "n");
        format!("array_to_string(ARRAY(SELECT {name}[3] FROM unnest({numbers}) n), chr(31))")
    };
    let other = address("CASE k.conrelid WHEN $1 THEN k.confrelid ELSE k.conrelid END", "0");
    // No index leads from a table to the keys that point at it, but one leads to their triggers.
    format!(
        "SELECT k.conname, k.contype, k.conrelid = $1, k.confrelid = $1, {}, {}, k.confdeltype, k.confupdtype, \
           pg_get_constraintdef(k.oid, true), \
           CASE k.contype WHEN 'f' THEN array_to_string({other}, chr(31)) END \
         FROM pg_constraint k \
         WHERE k.contype IN ('p', 'u', 'f', 'c', 'x') \
           AND (k.conrelid = $1 OR k.oid = ANY (ARRAY(SELECT tgconstraint FROM pg_trigger WHERE tgrelid = $1))) \
         AND (k.conparentid = 0 OR k.conrelid <> $1 OR (SELECT conrelid FROM pg_constraint WHERE oid = k.conparentid) <> $1) \
         ORDER BY k.contype <> 'p', k.conname",
        names("k.conrelid", "k.conkey"),
        names("k.confrelid", "k.confkey"),
    )
}

fn add_constraints(table: &mut Table, rows: Rows) {
    let action = |code: &str| {
        let actions = [("c", "CASCADE"), ("n", "SET NULL"), ("d", "SET DEFAULT")];
        actions.into_iter().find(|(known, _)| *known == code).map(|(_, words)| words.to_owned())
    };
    for row in rows {
        let kind = match row.str(1) {
            "p" => ConstraintKind::PrimaryKey,
            "u" => ConstraintKind::Unique,
            "f" => ConstraintKind::ForeignKey,
            _ => ConstraintKind::Check,
        };
        let constraint = Constraint {
            name: row.text(0),
            kind,
            columns: list(row.str(4)),
            referenced_columns: list(row.str(5)),
            on_delete: action(row.str(6)),
            on_update: action(row.str(7)),
            definition: row.optional(8).filter(|_| kind == ConstraintKind::Check),
            other: name_in(row.str(9)),
        };
        table.referenced_by.extend(row.flag(3).then(|| constraint.clone()));
        table.constraints.extend(row.flag(2).then_some(constraint));
    }
}

const INDEXES_AND_TRIGGERS: &str = "SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid), pg_get_indexdef(indexrelid, 0, true), \
                 NULL::int, indisunique, indisprimary FROM pg_index WHERE indrelid = $1 \
               UNION ALL SELECT tgname, pg_get_triggerdef(oid, true), tgtype, NULL, NULL FROM pg_trigger \
                 WHERE tgrelid = $1 AND NOT tgisinternal \
               UNION ALL SELECT rulename, pg_get_ruledef(oid, true), \
                 CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 ELSE 8 END, NULL, NULL FROM pg_rewrite \
                 WHERE ev_class = $1 AND ev_type <> '1' \
               ORDER BY 1";

fn add_indexes_and_triggers(table: &mut Table, rows: Rows) {
    for row in rows {
        let (name, text) = (row.text(0), row.str(1));
        match row.count(2) {
            None => {
                let definition = text.split_once(" USING ").map_or(text, |(_, rest)| rest).to_owned();
                table.indexes.push(Index { name, unique: row.flag(3), primary: row.flag(4), definition });
            }
            Some(bits) => {
                let events = [(4, "INSERT"), (16, "UPDATE"), (8, "DELETE")];
                let events =
                    events.iter().filter(|(bit, _)| bits & bit != 0).map(|(_, event)| (*event).to_owned());
                let definition =
                    text.strip_prefix(&format!("CREATE TRIGGER {name} ")).unwrap_or(text).to_owned();
                table.triggers.push(Trigger { name, events: events.collect(), definition });
            }
        }
    }
}

pub fn schemas(db: &mut dyn Connection) -> Result<Vec<Schema>> {
    let sql =
        format!("SELECT n.nspname, {IS_SYSTEM}, obj_description(n.oid, 'pg_namespace') FROM pg_namespace n");
    let schema = |row: Row| Schema { name: row.text(0), system: row.flag(1), comment: row.optional(2) };
    Ok(Rows::read(db, &sql, &[])?.into_iter().map(schema).collect())
}

pub fn info(db: &mut dyn Connection) -> Result<Info> {
    let sql = "SELECT current_setting('server_version') AS server_version, version(), current_database() AS database, \
                 current_user AS user, current_schema(), current_setting('is_superuser') = 'on' AS superuser, \
                 current_setting('default_transaction_read_only') = 'on' AS role_default_read_only, \
                 pg_is_in_recovery() AS replica, current_setting('TimeZone') AS time_zone, \
                 (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()) AS tls";
    let facts = Rows::read(db, sql, &[])?.into_facts();
    let sql = "SELECT unnest(array_remove(ARRAY[CASE WHEN rolsuper THEN 'SUPERUSER: all privileges' END, \
                 CASE WHEN rolcreaterole THEN 'CREATEROLE' END, CASE WHEN rolcreatedb THEN 'CREATEDB' END, \
                 CASE WHEN rolreplication THEN 'REPLICATION' END, CASE WHEN rolbypassrls THEN 'BYPASSRLS' END, \
                 CASE WHEN has_database_privilege(current_database(), 'CREATE') THEN 'CREATE on the database' END], NULL)) \
               FROM pg_roles WHERE rolname = current_user \
               UNION ALL SELECT 'member of ' || rolname FROM pg_roles \
               WHERE rolname <> current_user AND pg_has_role(oid, 'MEMBER') AND current_setting('is_superuser') = 'off'";
    let privileges = Rows::read(db, sql, &[])?.into_iter().map(|row| row.text(0)).collect();
    let sql = format!(
        "SELECT n.nspname, c.relname, (SELECT string_agg(p, ', ') \
           FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) p WHERE has_table_privilege(c.oid, p)) \
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
         WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND NOT {IS_SYSTEM} \
           AND current_setting('is_superuser') = 'off' ORDER BY 1, 2"
    );
    let granted = |row: Row| Some((Name::new(row.str(0), row.str(1)), row.optional(2)?));
    let table_privileges = Rows::read(db, &sql, &[])?.into_iter().filter_map(granted).collect();
    Ok(Info { facts, privileges, table_privileges })
}

pub fn routines(db: &mut dyn Connection, names: &[String]) -> Result<Vec<Routine>> {
    // A name reaches functions of its own, the functions behind an operator, and those behind a
    // user's aggregate. An immutable mark is believed on compiled code and on an extension's functions.
    let sql = "WITH asked (name) AS (SELECT unnest(string_to_array($1, chr(31)))::name), \
         called (name, oid) AS ( \
           SELECT a.name, p.oid FROM asked a JOIN pg_proc p ON p.proname = a.name \
           UNION SELECT a.name, o.oprcode FROM asked a JOIN pg_operator o ON o.oprname = a.name AND o.oid >= 16384), \
         reached (name, oid) AS ( \
           TABLE called UNION SELECT c.name, f FROM called c JOIN pg_aggregate g ON g.aggfnoid = c.oid AND c.oid >= 16384, \
             unnest(ARRAY[g.aggtransfn, g.aggfinalfn, g.aggcombinefn, g.aggmtransfn, g.aggminvtransfn, g.aggmfinalfn]::oid[]) f) \
         SELECT r.name, n.nspname, p.proname, \
           CASE WHEN p.prokind = 'a' THEN true \
             WHEN p.oid < 16384 THEN (p.provolatile = 'i' AND p.proname !~ '^_?pg_') OR p.proname ~ $2 \
             WHEN l.lanname = 'c' THEN p.provolatile = 'i' OR p.proname ~ $2 OR r.name <> p.proname \
             ELSE p.provolatile = 'i' AND ((l.lanname = 'internal' AND r.name <> p.proname) OR EXISTS (SELECT FROM pg_depend \
               WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')) END, \
           CASE WHEN p.oid >= 16384 AND l.lanname IN ('sql', 'plpgsql') THEN concat_ws(E'\\n;\\n', \
             CASE WHEN p.prosrc = '' THEN substring(pg_get_functiondef(p.oid) FROM E'\\n((BEGIN ATOMIC|RETURN ).*)') ELSE p.prosrc END, \
             pg_get_expr(p.proargdefaults, 0)) END, \
           (SELECT substring(setting FROM '^search_path=(.*)') FROM unnest(p.proconfig) setting WHERE setting ~ '^search_path='), \
           r.name = p.proname AND n.nspname <> ALL (current_schemas(true)) \
         FROM reached r JOIN pg_proc p ON p.oid = r.oid JOIN pg_namespace n ON n.oid = p.pronamespace \
         JOIN pg_language l ON l.oid = p.prolang";
    let routine = |row: Row| Routine {
        asked: row.text(0),
        name: Name::new(row.str(1), row.str(2)),
        needs_schema: row.flag(6),
        pure: row.flag(3),
        body: row.optional(4),
        search_path: row
            .str(5)
            .split_terminator(',')
            .map(|schema| schema.trim().trim_matches('"').to_owned())
            .collect(),
    };
    let names = names.join(&SEPARATOR.to_string());
    Ok(Rows::read(db, sql, &[&names, HARMLESS_BUILT_INS])?.into_iter().map(routine).collect())
}
