//! Tables that a guarded column divides. Which part holds a row tells of that column, so such a table may be
//! read only as a whole.

use std::sync::Arc;

use sqldock_plugin_api::{Name, Relative, Table, TableKind};

use super::{
    Guard, Result,
    relations::Treatment,
    walk::{Use, Walked},
};
use crate::{Refusal, Rule, names::loose, sql::Tokens};

/// The rule on the first guarded one of a table's columns. A name that it lacks may be guarded further down.
fn rule_on(table: &Table, treatments: &[Treatment], key: &[String]) -> Option<Rule> {
    key.iter().find_map(|name| {
        let at = table.columns.iter().position(|column| loose(&column.name) == loose(name));
        at.map_or(Some(Rule::DataRules), |at| treatments[at].rule())
    })
}

/// The same for its own partition key. If the driver does not say what that is, it may be any column.
fn rule_on_own_key(table: &Table, treatments: &[Treatment]) -> Option<Rule> {
    match table.partition_columns.is_empty() && table.kind == TableKind::Partitioned {
        true => treatments.iter().find_map(|treatment| treatment.rule()),
        false => rule_on(table, treatments, &table.partition_columns),
    }
}

impl Guard<'_> {
    /// The rule on a column that divides this table, at any level.
    pub(super) fn divided_by(&self, table: &Table, treatments: &[Treatment]) -> Option<Rule> {
        if !self.policy.rules.has_column_rules() {
            return None;
        }
        let below = |child: &Relative| rule_on(table, treatments, &child.partition_columns);
        rule_on_own_key(table, treatments).or_else(|| table.descendants.iter().find_map(below))
    }

    /// Refuses a partition or child whose rows were chosen by a guarded column.
    pub(super) fn check_part(&mut self, table: &Table) -> Result<()> {
        let rules = &self.policy.rules;
        if !rules.has_column_rules() || rules.trusts(&table.name) {
            return Ok(());
        }
        for whole in
            table.ancestors.iter().filter(|whole| whole.partition || !whole.partition_columns.is_empty())
        {
            if let Some(rule) = self.rule_on_key_of(&whole.name)? {
                let message = format!("a guarded column decides which rows are in `{}`", table.name.name);
                let hint = format!(
                    "read `{}`, or have the operator list this part under `trusted`",
                    whole.name.name
                );
                return Err(rule.refuse(message, hint).into());
            }
        }
        Ok(())
    }

    /// It is judged as the whole sees it, since a rule on one part also gives away what is in the others.
    fn rule_on_key_of(&mut self, whole: &Name) -> Result<Option<Rule>> {
        if let Some(known) = self.memory.keys.get(whole) {
            return Ok(known);
        }
        let found = self.lookup(whole)?;
        let judge = |table: Arc<Table>| rule_on_own_key(&table, &self.treatments(&table));
        let rule = found.map_or(Some(Rule::DataRules), judge);
        Ok(self.memory.keys.put(whole.clone(), rule))
    }
}

/// Refuses the forms that pick some of a divided table's rows, or ask where a row is.
pub(super) fn check(tokens: &Tokens<'_>, walked: &Walked) -> std::result::Result<(), Refusal> {
    for Use { chain, alias, verdict, strict } in &walked.uses {
        let refuse = |rule: Option<Rule>, form: &str| {
            let message =
                format!("{form} would tell of a guarded column that divides `{}`", verdict.table.name.name);
            rule.map_or(Ok(()), |rule| Err(rule.refuse(message, "leave it out, and use the whole table")))
        };
        let divided = verdict.divided.filter(|_| verdict.table.definition.is_none());
        let mut ends = alias.iter().map(|alias| alias + 1).chain([chain.end()]);
        if ends.any(|at| tokens.phrase(at, "PARTITION (").is_some()) {
            // The driver has not said what these partitions go by.
            let unknown = verdict.guarded().find_map(|(_, treatment)| treatment.rule());
            refuse(divided.or(unknown.filter(|_| verdict.table.partition_columns.is_empty())), "PARTITION")?;
        }
        let start = chain.first - usize::from(tokens.follows(chain.first, &["("]));
        if tokens.dialect.only_tables && tokens.follows(start, &["ONLY"]) {
            refuse(divided, "ONLY")?;
        }
        // A subquery in its place has no such columns.
        if divided.is_some()
            && (*strict || !verdict.needs_splice())
            && let Some(name) = place_name(tokens)
        {
            refuse(divided, &format!("`{name}`"))?;
        }
    }
    Ok(())
}

/// A name in some SQL that tells where a row is kept.
pub(super) fn place_name(tokens: &Tokens<'_>) -> Option<String> {
    let mut names = (0..tokens.len()).filter(|at| tokens.is_name(*at)).map(|at| tokens.loose(at));
    names.find(|name| tokens.dialect.row_place_names.contains(name))
}
