//! Tables that a guarded column divides. Which part holds a row tells of that column, so such a table may be
//! read only as a whole.

use std::collections::BTreeSet;

use sqldock_plugin_api::{Constraint, Name, Table, TableKind};

use super::{
    Guard, Reached, Result,
    relations::Treatment,
    walk::{Use, Walked},
};
use crate::{Denial, Refusal, Rule, names::loose, sql::Tokens};

/// With more tables than this pointing at one, they are not looked up, and no constraint is named.
const MAX_REFERRERS: usize = 32;

impl Guard<'_> {
    /// The rule on the first guarded one of these columns, which the table or its children have.
    fn rule_on(&self, table: &Table, treatments: &[Treatment], key: &[String]) -> Option<Rule> {
        key.iter().find_map(|name| {
            let at = table.columns.iter().position(|column| loose(&column.name) == loose(name));
            at.map_or_else(|| self.by_bare_name(table, name), |at| treatments[at]).rule()
        })
    }

    /// The same for its own partition key. If the driver does not say what that is, it may be any column.
    fn rule_on_own_key(&self, table: &Table, treatments: &[Treatment]) -> Option<Rule> {
        match table.partition_columns.is_empty() && table.kind == TableKind::Partitioned {
            true => treatments.iter().find_map(|treatment| treatment.rule()),
            false => self.rule_on(table, treatments, &table.partition_columns),
        }
    }

    /// The rule on a column that divides this table, at any level.
    pub(super) fn divided_by(&self, table: &Table, treatments: &[Treatment]) -> Option<Rule> {
        let keys: BTreeSet<_> = table.descendants.iter().map(|child| &child.partition_columns).collect();
        self.rule_on_own_key(table, treatments)
            .or_else(|| keys.into_iter().find_map(|key| self.rule_on(table, treatments, key)))
    }

    /// Notes if a key that points at these rows is a closed partition's own, so that its failure would name that.
    pub(super) fn check_referrers(&mut self, reached: &Reached) -> Result<()> {
        let could_fail = |key: &&Constraint| reached.effect.disturbs(key);
        let keys = reached.table.referenced_by.iter().filter(could_fail);
        let others: BTreeSet<_> = keys.filter_map(|key| key.other.as_ref()).collect();
        if others.len() > MAX_REFERRERS {
            self.beneath.divided.get_or_insert(Rule::DataRules);
        }
        for other in others {
            if self.beneath.divided.is_none()
                && let Some(other) = self.lookup(other)?
            {
                match self.check_part(&other) {
                    Err(Denial::Refused(refusal)) => self.beneath.divided = Some(refusal.rule),
                    checked => checked?,
                }
            }
        }
        Ok(())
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
        let mut rule = Some(Rule::DataRules);
        if let Some(table) = self.lookup(whole)? {
            let treatments = self.treatments(&table)?;
            rule = self.rule_on_own_key(&table, &treatments);
        }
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
        let divided = verdict.beneath.divided.filter(|_| verdict.table.definition.is_none());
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
