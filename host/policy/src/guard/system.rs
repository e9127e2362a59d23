//! Catalog relations under the data rules: their rows about guarded things are left out.

use std::collections::{BTreeMap, BTreeSet};

use sqldock_plugin_api::{Detail, Dialect, SystemRelation, Table, TableQuery};

use super::{Guard, Result, relations::Treatment};
use crate::names::loose;

const WITHHELD: &str = "(withheld by the data rules)";
/// With more guarded names than this, every definition is withheld.
const MAX_WITHHELD_NAMES: usize = 100;

/// What may be seen of a whole database.
#[derive(Default)]
struct Census {
    /// Visible tables by schema.
    tables: BTreeMap<String, Vec<String>>,
    /// By schema and column, the tables in which that column must not be listed.
    columns: BTreeMap<(String, String), Vec<String>>,
    /// The names of closed tables and guarded columns.
    secret_names: BTreeSet<String>,
}

pub(super) fn one_of(dialect: &Dialect, value: &str, names: &[String]) -> String {
    let literals: Vec<_> = names.iter().map(|name| dialect.literal(name)).collect();
    if literals.is_empty() { "1 = 0".into() } else { format!("{value} IN ({})", literals.join(", ")) }
}

impl Census {
    fn table_is_visible(&self, dialect: &Dialect, schema: &str, table: &str) -> String {
        let term = |(name, tables): (&String, &Vec<String>)| {
            format!("({schema} = {} AND {})", dialect.literal(name), one_of(dialect, table, tables))
        };
        format!("({})", self.tables.iter().map(term).chain(["1 = 0".into()]).collect::<Vec<_>>().join(" OR "))
    }

    fn definition(&self, dialect: &Dialect, column: &str) -> String {
        // The longest plain run of a name is found however the name is quoted.
        let plain = |name: &String| {
            name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .max_by_key(|run| run.len())
                .unwrap_or_default()
                .to_owned()
        };
        let tests = self
            .secret_names
            .iter()
            .map(|name| format!("lower(t.{column}) LIKE {}", dialect.literal(&format!("%{}%", plain(name)))));
        let secret = match self.secret_names.len() {
            ..=MAX_WITHHELD_NAMES => tests.chain(["1 = 0".into()]).collect::<Vec<_>>().join(" OR "),
            _ => "1 = 1".into(),
        };
        format!("CASE WHEN {secret} THEN '{WITHHELD}' ELSE t.{column} END AS {column}")
    }
}

impl Guard<'_> {
    /// The select list of a system relation's subquery, and what follows its FROM clause.
    pub(super) fn system_view(&mut self, system: &SystemRelation, table: &Table) -> Result<(String, String)> {
        let dialect = &self.policy.dialect;
        let with_columns =
            self.policy.rules.has_column_rules() && (system.column.is_some() || system.definition.is_some());
        let is_filtered = system.schema.is_some() || system.other_table.is_some();
        let census = if is_filtered { self.census(with_columns)? } else { Census::default() };
        let names = match system.columns.is_empty() {
            true => table.columns.iter().map(|column| column.name.clone()).collect(),
            false => system.columns.clone(),
        };
        let column = |name: &String| match system
            .definition
            .as_ref()
            .is_some_and(|text| text.eq_ignore_ascii_case(name))
        {
            true => census.definition(dialect, &dialect.quote(name)),
            false => match (dialect.quote(name), system.shown_if.iter().find(|(column, _)| column == name)) {
                (name, Some((_, condition))) => format!("CASE WHEN {condition} THEN t.{name} END AS {name}"),
                (name, None) => format!("t.{name}"),
            },
        };
        let columns = names.iter().map(column).collect::<Vec<_>>().join(", ");

        if !is_filtered {
            return Ok((columns, String::new()));
        }
        let mut conditions = Vec::from_iter(system.schema.as_ref().map(|schema| match &system.table {
            Some(table) => census.table_is_visible(dialect, schema, table),
            None => one_of(dialect, schema, &census.tables.keys().cloned().collect::<Vec<_>>()),
        }));
        if let Some((schema, table)) = &system.other_table {
            conditions
                .push(format!("({table} IS NULL OR {})", census.table_is_visible(dialect, schema, table)));
        }
        if let (Some(schema), Some(table), Some(column)) = (&system.schema, &system.table, &system.column) {
            conditions.extend(census.columns.iter().map(|((in_schema, name), tables)| {
                let (in_schema, name) = (dialect.literal(in_schema), dialect.literal(name));
                format!(
                    "NOT ({schema} = {in_schema} AND {column} = {name} AND {})",
                    one_of(dialect, table, tables)
                )
            }));
        }
        // Without the fence, the caller's conditions could run on the rows that are left out.
        Ok((columns, format!(" WHERE {} {}", conditions.join(" AND "), dialect.fence)))
    }

    fn census(&mut self, with_columns: bool) -> Result<Census> {
        let detail = if with_columns { Detail::Columns } else { Detail::Summary };
        let mut census = Census::default();
        for table in self.catalog.tables(&TableQuery { detail, ..TableQuery::default() })? {
            let name = table.name.clone();
            let Some(verdict) = self.screen(table)? else {
                // Elsewhere a closed schema's tables are named with it.
                let closed_schema = !self.policy.rules.allows_schema(&name.schema);
                census.secret_names.insert(loose(if closed_schema { &name.schema } else { &name.name }));
                continue;
            };
            for (column, treatment) in verdict.guarded() {
                census.secret_names.insert(loose(&column.name));
                if treatment == Treatment::Hidden || column.default.is_some() {
                    census
                        .columns
                        .entry((name.schema.clone(), column.name.clone()))
                        .or_default()
                        .push(name.name.clone());
                }
            }
            census.tables.entry(name.schema).or_default().push(name.name);
        }
        Ok(census)
    }
}
