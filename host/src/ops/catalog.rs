//! Reads the catalog, within the data rules.

use std::collections::BTreeSet;

use sqldock_plugin_api::{Detail, ErrorKind, Info, Name, Schema, Table, TableQuery};
use sqldock_policy::{Redacted, Rule};

use crate::{
    call::Call,
    database::{Database, Link},
    failure::{Failure, Result},
    spelling::nearest,
};

/// A name to look for: any part of it, or a `LIKE` pattern if it holds `%` or `*`. Case never counts.
pub struct Search(String);

impl Search {
    pub fn new(pattern: &str) -> Self {
        let pattern = pattern.trim().to_lowercase().replace('\\', "\\\\").replace('*', "%");
        Self(if pattern.contains('%') { pattern } else { format!("%{}%", pattern.replace('_', "\\_")) })
    }

    fn finds(&self, name: &str) -> bool {
        let (name, pattern): (Vec<_>, Vec<_>) =
            (name.to_lowercase().chars().collect(), self.0.chars().collect());
        let (mut at, mut next, mut last_run) = (0, 0, None);
        while at < name.len() {
            match &pattern[next..] {
                ['%', ..] => (next, last_run) = (next + 1, Some((at, next + 1))),
                ['\\', wanted, ..] if *wanted == name[at] => (at, next) = (at + 1, next + 2),
                [wanted, ..] if *wanted != '\\' && ['_', name[at]].contains(wanted) => {
                    (at, next) = (at + 1, next + 1)
                }
                // The last `%` takes one more character.
                _ => match &mut last_run {
                    Some((start, after)) => {
                        *start += 1;
                        (at, next) = (*start, *after);
                    }
                    None => return false,
                },
            }
        }
        pattern[next..].iter().all(|rest| *rest == '%')
    }
}

/// The schema to look in when the caller names none.
fn scope(database: &Database, schema: Option<&str>) -> Result<Option<String>> {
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
fn listed(link: &mut Link<'_>, query: &TableQuery) -> Result<Vec<Table>> {
    let mut tables = link.guard().list(query)?;
    let parents: BTreeSet<_> =
        tables.iter().filter(|table| !table.descendants.is_empty()).map(|table| table.name.clone()).collect();
    tables.retain(|table| {
        !table.ancestors.iter().any(|parent| parent.partition && parents.contains(&parent.name))
    });
    tables.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

pub fn tables(
    call: &Call,
    database: &Database,
    schema: Option<&str>,
    search: Option<&Search>,
    sizes: bool,
) -> Result<Vec<Table>> {
    let query = TableQuery {
        schema: scope(database, schema)?,
        table_like: search.map(|search| search.0.clone()),
        sizes,
        ..TableQuery::default()
    };
    let mut tables = database.read(call, |link| listed(link, &query))?;
    tables.retain(|table| search.is_none_or(|search| search.finds(&table.name.name)));
    Ok(tables)
}

/// Every visible table, with its columns.
pub fn with_columns(call: &Call, database: &Database, schema: Option<&str>) -> Result<Vec<Table>> {
    let query =
        TableQuery { schema: scope(database, schema)?, detail: Detail::Columns, ..TableQuery::default() };
    database.read(call, |link| listed(link, &query))
}

/// The tables that have a column that `search` finds, each with only those columns.
pub fn columns(
    call: &Call,
    database: &Database,
    schema: Option<&str>,
    search: &Search,
) -> Result<Vec<Table>> {
    let query = TableQuery {
        schema: scope(database, schema)?,
        column_like: Some(search.0.clone()),
        detail: Detail::Columns,
        ..TableQuery::default()
    };
    let mut tables = database.read(call, |link| listed(link, &query))?;
    tables.iter_mut().for_each(|table| {
        let found = table
            .columns
            .iter()
            .flat_map(|column| column.with_fields())
            .filter(|column| search.finds(&column.name));
        table.columns = found.cloned().collect();
    });
    Ok(tables)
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
    let failure = match link.guard().describe(&readings, detail).map_err(Failure::from) {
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
    Err(with_nearest(failure, readings.last().map_or(name, |name| &name.name), &all))
}

/// Replaces a failure's hint with the tables whose names are nearest to `name`, if any are near.
fn with_nearest(mut failure: Failure, name: &str, all: &[Table]) -> Failure {
    let near = nearest(name, all.iter().map(|table| table.name.name.as_str()), 5);
    let near: Vec<_> = near
        .iter()
        .flat_map(|near| all.iter().filter(move |table| table.name.name == *near))
        .take(5)
        .map(|table| table.name.to_string())
        .collect();
    if near.is_empty() {
        return failure;
    }
    failure.notes.retain(|(label, _)| *label != "Hint");
    failure.hint(format!("the nearest tables are {}", near.join(", ")))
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

#[cfg(test)]
mod tests {
    use super::Search;

    #[test]
    fn a_search_is_a_substring_unless_it_has_a_wildcard() {
        let cases = [
            ("r_i", "User_Id", true),
            ("r_i", "userxid", false),
            ("%r_i_", "userxid", true),
            ("us*", "bus", false),
            ("É", "café", true),
            ("a\\", "a\\b", true),
        ];
        for (pattern, name, found) in cases {
            assert_eq!(Search::new(pattern).finds(name), found, "{pattern} {name}");
        }
    }
}
