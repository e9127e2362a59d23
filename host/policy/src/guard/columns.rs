//! Decides what is shown of each column of a table.

use std::collections::BTreeSet;

use sqldock_plugin_api::{Column, Table};

use super::{
    Guard, Result,
    metadata::passed,
    relations::{Treatment, mentions},
};
use crate::{Mask, names::loose, sql::Tokens};

/// The loose names of a table's hidden and masked columns.
pub(super) fn guarded_names(table: &Table, treatments: &[Treatment]) -> Vec<String> {
    let guarded =
        table.columns.iter().zip(treatments).filter(|(_, treatment)| **treatment != Treatment::Shown);
    guarded.map(|(column, _)| loose(&column.name)).collect()
}

impl Guard<'_> {
    /// A rule on a table's column also holds in the tables that share its rows.
    fn by_name(&self, table: &Table, column: &Column) -> Treatment {
        let rules = &self.policy.rules;
        let names = || {
            table
                .ancestors
                .iter()
                .chain(&table.descendants)
                .map(|relative| &relative.name)
                .chain([&table.name])
        };
        let fits = |pattern: &crate::Pattern| {
            pattern.may_fit_column(column) && names().any(|name| pattern.fits_column(name, column))
        };
        if rules.hidden_columns.iter().any(fits) {
            return Treatment::Hidden;
        }
        let masks = rules.masked_columns.iter().filter(|(pattern, _)| fits(pattern)).map(|(_, mask)| *mask);
        masks.reduce(|a, b| if a == b { a } else { Mask::Redact }).map_or(Treatment::Shown, |mask| {
            Treatment::Masked(if column.fields.is_empty() { mask } else { Mask::Redact })
        })
    }

    /// The same for a column that is known only by its name, such as a child's own.
    pub(super) fn by_bare_name(&self, table: &Table, name: &str) -> Treatment {
        self.by_name(table, &Column { name: name.into(), ..Column::default() })
    }

    pub(super) fn treatments(&mut self, table: &Table) -> Result<Vec<Treatment>> {
        let mut treatments: Vec<_> = table.columns.iter().map(|column| self.by_name(table, column)).collect();
        for (column, treatment) in table.columns.iter().zip(&mut treatments) {
            for held in &column.row_types {
                if let Some(held) = self.lookup(held)?
                    && passed(self.apart(|guard| guard.open(&held)).0)?.is_none_or(|held| held.needs_splice())
                {
                    *treatment = Treatment::Hidden;
                }
            }
        }
        let below: BTreeSet<_> = table.descendants.iter().flat_map(|child| &child.generated).collect();
        // A child may compute a column from one that only it has.
        let reads_guarded = |sql: &str| {
            let Ok(tokens) = Tokens::new(sql, &self.policy.dialect) else { return true };
            let mut names = tokens
                .chains()
                .filter(|chain| !tokens.is(chain.end(), "("))
                .map(|chain| tokens.name(chain.last));
            names.any(|name| self.by_bare_name(table, &name) != Treatment::Shown)
        };
        // What is generated from a guarded column is hidden, and so on from that.
        loop {
            let guarded = guarded_names(table, &treatments);
            // Where a default can name other columns, the catalog puts them in backticks.
            let copies = |sql: &String| sql.split('`').skip(1).any(|name| guarded.contains(&loose(name)));
            let derived = |(column, treatment): (&Column, &Treatment)| {
                !matches!(treatment, Treatment::Hidden | Treatment::Masked(Mask::Redact))
                    && (column
                        .generated
                        .as_ref()
                        .is_some_and(|sql| !guarded.is_empty() && mentions(self, sql, &guarded))
                        || column.default.as_ref().is_some_and(copies)
                        || below.iter().any(|(name, sql)| *name == column.name && reads_guarded(sql)))
            };
            match table.columns.iter().zip(&treatments).position(derived) {
                Some(index) => treatments[index] = Treatment::Hidden,
                None => return Ok(treatments),
            }
        }
    }
}
