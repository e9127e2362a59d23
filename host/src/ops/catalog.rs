//! Reads the catalog, within the data rules.

use std::collections::BTreeSet;

use sqldock_plugin_api::{
    Detail, Dialect, ErrorKind, Finding, Folding, Info, Name, Schema, Table, TableQuery,
};
use sqldock_policy::{Redacted, Rule};

use crate::{
    call::Call,
    database::{Database, Link},
    failure::{Failure, Result},
    spelling::nearest,
};

/// The schema to look in when the caller names none.
pub(super) fn scope(database: &Database, schema: Option<&str>) -> Result<Option<String>> {
    let own_only = database.manifest()?.schemas_are_databases && database.policy.rules.schemas.is_empty();
    if let Some(schema) =
        schema.filter(|schema| !schema.is_empty() && !database.policy.rules.allows_schema(schema))
    {
        let message = format!("`{schema}` is outside the allowed schemas");
        return Err(
            Failure::refused(Rule::Schemas.name(), message).hint("schemas_list shows the allowed ones")
        );
    }
    Ok(schema.map(str::to_owned).or(own_only.then(String::new)))
}

/// The visible tables in order, without partitions, which their parents stand for.
pub(super) fn listed(link: &mut Link<'_>, query: &TableQuery) -> Result<Vec<Table>> {
    let mut tables = link.guard().list(query)?;
    let parents: BTreeSet<_> =
        tables.iter().filter(|table| !table.descendants.is_empty()).map(|table| table.name.clone()).collect();
    tables.retain(|table| {
        !table.ancestors.iter().any(|parent| parent.partition && parents.contains(&parent.name))
    });
    tables.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

pub fn tables(call: &Call, database: &Database, schema: Option<&str>, sizes: bool) -> Result<Vec<Table>> {
    let query = TableQuery { schema: scope(database, schema)?, sizes, ..TableQuery::default() };
    database.read(call, |link| listed(link, &query))
}

/// Every visible table, with its columns.
pub fn with_columns(call: &Call, database: &Database, schema: Option<&str>) -> Result<Vec<Table>> {
    let query =
        TableQuery { schema: scope(database, schema)?, detail: Detail::Columns, ..TableQuery::default() };
    database.read(call, |link| listed(link, &query))
}

pub fn schemas(call: &Call, database: &Database) -> Result<Vec<Schema>> {
    let mut schemas = database.read(call, |link| match link.session.schemas() {
        Err(error) if error.kind == ErrorKind::Unsupported => {
            let names: BTreeSet<_> =
                listed(link, &TableQuery::default())?.into_iter().map(|table| table.name.schema).collect();
            Ok(names.into_iter().map(|name| Schema { name, ..Schema::default() }).collect())
        }
        found => Ok(found?),
    })?;
    schemas.retain(|schema| database.policy.rules.allows_schema(&schema.name));
    schemas.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(schemas)
}

/// The table that a person means by `name`, to be read. One that differs only in case or schema will do if
/// there is no other.
pub fn find(
    link: &mut Link<'_>,
    database: &Database,
    name: &str,
    schema: Option<&str>,
    detail: Detail,
) -> Result<Redacted> {
    let readings = database.policy.readings(name, schema);
    let mut failure = match link.guard().describe(&readings, detail).map_err(Failure::from) {
        Err(failure) if failure.is_unknown_name() => failure,
        found => return found,
    };
    let query = TableQuery { schema: scope(database, None)?, ..TableQuery::default() };
    let all = listed(link, &query)?;
    let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
    let meant = |table: &&Table| {
        readings.iter().any(|Name { schema, name }| {
            same(name, &table.name.name) && (schema.is_empty() || same(schema, &table.name.schema))
        })
    };
    if let [only] = all.iter().filter(meant).collect::<Vec<_>>()[..] {
        return Ok(link.guard().describe(std::slice::from_ref(&only.name), detail)?);
    }

    if let Some(near) = nearest_tables(database, readings.last().map_or(name, |name| &name.name), &all) {
        failure.notes.retain(|(label, _)| *label != "Hint");
        failure = failure.hint(near);
    }
    Err(failure)
}

/// A name as it can be pasted into SQL, with no more quotes than that takes.
pub(super) fn spelled(dialect: &Dialect, parts: &[&str]) -> String {
    let is_plain = |c: char| {
        c == '_'
            || c.is_ascii_digit()
            || c.is_ascii_lowercase()
            || (c.is_ascii_uppercase() && dialect.folding != Folding::Lower)
    };
    let part =
        |part: &&str| match part.chars().all(is_plain) && !part.starts_with(|c: char| c.is_ascii_digit()) {
            true => part.to_string(),
            false => dialect.quote(part),
        };
    parts.iter().map(part).collect::<Vec<_>>().join(".")
}

/// The tables whose names are nearest to `name`, in words, if any are near.
pub(super) fn nearest_tables(database: &Database, name: &str, all: &[Table]) -> Option<String> {
    let near = nearest(name, all.iter().map(|table| table.name.name.as_str()), 5);
    let tables = near.iter().flat_map(|near| all.iter().filter(move |table| table.name.name == *near));
    let near: Vec<_> = tables
        .take(5)
        .map(|table| spelled(&database.policy.dialect, &[&table.name.schema, &table.name.name]))
        .collect();
    (!near.is_empty()).then(|| format!("the nearest tables are {}", near.join(", ")))
}

/// The server's health, without what would tell of guarded things.
pub fn health(call: &Call, database: &Database) -> Result<Vec<Finding>> {
    database.read(call, |link| {
        let mut findings = link.session.health()?;
        if database.policy.rules.is_empty() {
            return Ok(findings);
        }
        let checks: BTreeSet<_> = findings.iter().map(|finding| finding.check.clone()).collect();
        findings.retain_mut(|finding| {
            finding.statement = None;
            // An index is often named after its columns.
            let is_open = |found: Redacted| found.hidden_columns == 0 || !finding.check.contains("index");
            finding.table.iter().all(|table| {
                link.guard().describe(std::slice::from_ref(table), Detail::Columns).is_ok_and(is_open)
            })
        });
        for check in checks {
            if findings.iter().all(|finding| finding.check != check) {
                findings.push(Finding { check, text: "nothing to show".into(), ..Finding::default() });
            }
        }
        Ok(findings)
    })
}

/// Facts about the server, and the rules that match nothing. Privileges on closed tables are left out.
pub fn info(call: &Call, database: &Database) -> Result<(Info, Vec<(Rule, String)>)> {
    database.read(call, |link| {
        let mut info = link.session.info()?;
        let rules = &database.policy.rules;
        if !rules.is_empty() {
            let visible: BTreeSet<_> =
                link.guard().list(&TableQuery::default())?.into_iter().map(|table| table.name).collect();
            info.table_privileges.retain(|(table, _)| {
                visible.contains(table) || (table.name == "*" && rules.allows_schema(&table.schema))
            });
        }
        Ok((info, link.guard().unmatched()?))
    })
}
