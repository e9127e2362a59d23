//! The data rules as an operator writes them.

use sqldock_plugin_api::{Column, Name};

use crate::{
    Rule,
    names::{glob_matches, loose},
};

/// A name that may be qualified and may hold `*`. Case never counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    parts: Vec<String>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let unquote = |part: &str| loose(part.trim().trim_matches(['"', '`', '[', ']']));
        Self { text: text.to_owned(), parts: text.split('.').map(unquote).collect() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn parts(&self) -> &[String] {
        &self.parts
    }

    /// Whether it fits the end of a path such as schema, table, column.
    pub(crate) fn fits(&self, path: &[&str]) -> bool {
        // A name may hold dots itself, so the path is also tried split at each of them.
        let whole: Vec<_> = path.iter().map(|part| loose(part)).collect();
        let fits = |path: &[&str]| {
            let tail = path.len().checked_sub(self.parts.len()).map(|start| &path[start..]);
            tail.is_some_and(|tail| {
                self.parts.iter().zip(tail).all(|(part, name)| glob_matches(part, '*', name))
            })
        };
        fits(&whole.iter().map(String::as_str).collect::<Vec<_>>())
            || (self.parts.len() > 1
                && fits(&whole.iter().flat_map(|part| part.split('.')).collect::<Vec<_>>()))
    }

    pub(crate) fn fits_table(&self, table: &Name) -> bool {
        self.fits(&[&table.schema, &table.name])
    }

    /// A quick test that needs no table, which spares trying each of a thousand partitions.
    pub(crate) fn may_fit_column(&self, column: &Column) -> bool {
        !column.fields.is_empty()
            || column.name.contains('.')
            || self.parts.last().is_some_and(|last| glob_matches(last, '*', &loose(&column.name)))
    }

    /// A rule on a field holds for the whole column that has it.
    pub(crate) fn fits_column(&self, table: &Name, column: &Column) -> bool {
        let fits_field = |field: &Column| {
            self.fits(
                &[table.schema.as_str(), &table.name]
                    .into_iter()
                    .chain(field.name.split('.'))
                    .collect::<Vec<_>>(),
            )
        };
        self.fits(&[&table.schema, &table.name, &column.name]) || column.fields.iter().any(fits_field)
    }
}

/// What stands in for a masked column's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// Nothing of the value.
    Redact,
    /// Its last four characters.
    Last4,
    /// An address's domain.
    Email,
}

/// One connection's data rules.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Each source of settings may give a list, and a schema must be on all of them.
    pub schemas: Vec<Vec<Pattern>>,
    /// Likewise.
    pub allow_tables: Vec<Vec<Pattern>>,
    pub deny_tables: Vec<Pattern>,
    pub hidden_columns: Vec<Pattern>,
    pub masked_columns: Vec<(Pattern, Mask)>,
    /// Views, functions and other things that the operator vouches for. It restricts nothing.
    pub trusted: Vec<Pattern>,
}

impl Rules {
    /// Makes another set of rules hold as well.
    pub fn add(&mut self, other: &Self) {
        let Self { schemas, allow_tables, deny_tables, hidden_columns, masked_columns, trusted } =
            other.clone();
        self.schemas.extend(schemas);
        self.allow_tables.extend(allow_tables);
        self.deny_tables.extend(deny_tables);
        self.hidden_columns.extend(hidden_columns);
        self.masked_columns.extend(masked_columns);
        self.trusted.extend(trusted);
    }

    /// Each kind of rule that is in force, with its patterns.
    pub fn in_force(&self) -> Vec<(Rule, Vec<&Pattern>)> {
        let kinds = [
            (Rule::Schemas, self.schemas.iter().flatten().collect::<Vec<_>>()),
            (Rule::AllowTables, self.allow_tables.iter().flatten().collect()),
            (Rule::DenyTables, self.deny_tables.iter().collect()),
            (Rule::HiddenColumns, self.hidden_columns.iter().collect()),
            (Rule::MaskedColumns, self.masked_columns.iter().map(|(pattern, _)| pattern).collect()),
        ];
        kinds.into_iter().filter(|(_, patterns)| !patterns.is_empty()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.schemas.is_empty()
            && self.allow_tables.is_empty()
            && self.deny_tables.is_empty()
            && !self.has_column_rules()
    }

    pub(crate) fn has_column_rules(&self) -> bool {
        !self.hidden_columns.is_empty() || !self.masked_columns.is_empty()
    }

    pub fn allows_schema(&self, schema: &str) -> bool {
        self.schemas.iter().all(|list| list.iter().any(|pattern| pattern.fits(&[schema])))
    }

    pub(crate) fn denies(&self, table: &Name) -> bool {
        self.deny_tables.iter().any(|pattern| pattern.fits_table(table))
    }

    pub(crate) fn trusts(&self, name: &Name) -> bool {
        self.trusted.iter().any(|pattern| pattern.fits_table(name))
    }
}
