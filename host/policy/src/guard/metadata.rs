//! The catalog as the metadata tools may show it.

use std::sync::Arc;

use sqldock_plugin_api::{Column, Constraint, Detail, Name, Table, TableKind, TableQuery};

use super::{
    Guard, Result,
    relations::{Treatment, Verdict},
};
use crate::{Denial, Pattern, Rule, names::loose};

/// A table without what the data rules keep back.
#[derive(Debug, Default)]
pub struct Redacted {
    pub table: Table,
    pub hidden_columns: usize,
    pub masked_columns: Vec<String>,
    /// How many keys, indexes, triggers and definitions were left out.
    pub withheld: usize,
}

/// Whether a judgement passed. A catalog that fails is still an error.
pub(super) fn passed<T>(judgement: Result<T>) -> Result<Option<T>> {
    match judgement {
        Ok(value) => Ok(Some(value)),
        Err(Denial::Refused(_)) => Ok(None),
        Err(failure) => Err(failure),
    }
}

impl Guard<'_> {
    /// The table under the first of these names that is one, in full detail if asked.
    pub fn describe(&mut self, readings: &[Name], detail: Detail) -> Result<Redacted> {
        for name in readings {
            if self.policy.rules.is_empty() {
                if let Some(table) = self.fetch(name, detail)? {
                    return Ok(Redacted { table, ..Redacted::default() });
                }
            } else if let Some(table) = self.resolve(name)? {
                let verdict = self.open(&table)?;
                return if detail == Detail::Full {
                    self.redact(&verdict)
                } else {
                    Ok(without_columns(&verdict, (*table).clone()))
                };
            }
        }
        Err(self.unknown(&readings.last().cloned().unwrap_or_default()))
    }

    /// The visible tables that a query finds, with their visible columns.
    pub fn list(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        let found = self.catalog.tables(query)?;
        if self.policy.rules.is_empty() {
            return Ok(found);
        }
        let mut visible = Vec::new();
        for table in found {
            if let Some(verdict) = self.screen(table.clone())? {
                visible.push(without_columns(&verdict, table).table);
            }
        }
        Ok(visible)
    }

    /// Judges a table from a listing, and asks for more of it only when the verdict needs that.
    pub(super) fn screen(&mut self, table: Table) -> Result<Option<Arc<Verdict>>> {
        let plain = matches!(table.kind, TableKind::Table | TableKind::Partitioned);
        let stands_alone = |column: &Column| {
            column.generated.is_none() && column.default.as_ref().is_none_or(|sql| !sql.contains('`'))
        };
        if plain && table.columns.iter().all(stands_alone) {
            return passed(self.judge_for_reading(&Arc::new(table)).map(Arc::new));
        }
        if !self.policy.rules.allows_schema(&table.name.schema) {
            return Ok(None);
        }
        match self.lookup(&table.name) {
            Ok(Some(table)) => passed(self.open(&table)),
            // A view that is broken must not spoil the listing.
            Err(Denial::Catalog(error))
                if !plain && error.kind == sqldock_plugin_api::ErrorKind::UnknownName =>
            {
                Ok(None)
            }
            other => other.map(|_| None),
        }
    }

    pub(super) fn redact(&mut self, verdict: &Verdict) -> Result<Redacted> {
        let name = &verdict.table.name;
        let full = self.fetch(name, Detail::Full)?.ok_or_else(|| self.unknown(name))?;
        let mut redacted = without_columns(verdict, full);
        let table = &mut redacted.table;
        let count = |table: &Table| {
            table.constraints.len()
                + table.referenced_by.len()
                + table.indexes.len()
                + table.triggers.len()
                + table.facts.len()
                + usize::from(table.definition.is_some())
        };
        let before = count(table);
        table.indexes.retain(|index| !verdict.is_named_in(&index.definition, self));
        table.facts.retain(|(_, value)| !verdict.is_named_in(value, self));
        table.definition.take_if(|_| verdict.opaque || verdict.needs_splice());
        for (keys, inbound) in [(&mut table.constraints, false), (&mut table.referenced_by, true)] {
            for key in std::mem::take(keys) {
                keys.extend(self.key_is_visible(verdict, &key, inbound)?.then_some(key));
            }
        }
        for trigger in std::mem::take(&mut table.triggers) {
            let harmless = !verdict.is_named_in(&trigger.definition, self)
                && passed(self.check_body(&trigger.definition, std::slice::from_ref(&name.schema)))?
                    .is_some();
            self.bodies.clear();
            table.triggers.extend(harmless.then_some(trigger));
        }
        redacted.withheld = before - count(table);
        Ok(redacted)
    }

    fn key_is_visible(&mut self, verdict: &Verdict, key: &Constraint, inbound: bool) -> Result<bool> {
        let visible = |verdict: &Verdict, columns: &[String]| {
            columns.iter().all(|column| verdict.columns.has(&loose(column)))
        };
        let (own, others) = if inbound {
            (&key.referenced_columns, &key.columns)
        } else {
            (&key.columns, &key.referenced_columns)
        };
        if !visible(verdict, own) || key.definition.as_ref().is_some_and(|sql| verdict.is_named_in(sql, self))
        {
            return Ok(false);
        }
        let Some(other) = &key.other else { return Ok(true) };
        let Some(other) = self.lookup(other)? else { return Ok(false) };
        Ok(passed(self.open(&other))?.is_some_and(|other| visible(&other, others)))
    }

    /// The rules that match nothing in the database, which are probably typos.
    pub fn unmatched(&mut self) -> Result<Vec<(Rule, String)>> {
        let mut unmatched = Vec::new();
        for (rule, patterns) in self.policy.rules.in_force() {
            for pattern in patterns {
                if !self.matches_something(rule, pattern)? {
                    unmatched.push((rule, pattern.as_str().to_owned()));
                }
            }
        }
        Ok(unmatched)
    }

    fn matches_something(&mut self, rule: Rule, pattern: &Pattern) -> Result<bool> {
        // A pattern's parts have lost their accents, so only a plain one can narrow the search.
        let mut likes = pattern
            .parts()
            .iter()
            .rev()
            .filter(|_| pattern.as_str().is_ascii())
            .map(|part| part.replace('\\', "\\\\").replace('*', "%"));
        let mut query = TableQuery::default();
        let on_columns = matches!(rule, Rule::HiddenColumns | Rule::MaskedColumns);
        if on_columns {
            (query.column_like, query.detail) = (likes.next(), Detail::Columns);
        }
        query.table_like = likes.next().filter(|_| rule != Rule::Schemas);
        Ok(self.catalog.tables(&query)?.iter().any(|table| match rule {
            Rule::Schemas => pattern.fits(&[&table.name.schema]),
            _ if on_columns => table.columns.iter().any(|column| pattern.fits_column(&table.name, column)),
            _ => pattern.fits_table(&table.name),
        }))
    }
}

/// Drops the hidden columns of a copy of the verdict's table, and any column that was not judged.
fn without_columns(verdict: &Verdict, mut table: Table) -> Redacted {
    let (before, mut masked_columns) = (table.columns.len(), Vec::new());
    table.columns.retain_mut(|column| match verdict.each().find(|(judged, _)| judged.name == column.name) {
        Some((_, Treatment::Shown)) => true,
        Some((_, Treatment::Masked(_))) => {
            (column.default, column.generated) = (None, None);
            masked_columns.push(column.name.clone());
            true
        }
        _ => false,
    });
    Redacted { hidden_columns: before - table.columns.len(), masked_columns, table, withheld: 0 }
}
