//! INSERT, UPDATE, DELETE and MERGE. Their targets cannot be spliced, so those are strict uses.

use sqldock_plugin_api::TableKind;
use sqlparser::ast::{
    FromTable, Insert, SelectItem, Statement, TableFactor, TableObject, TableWithJoins, UpdateTableFromKind,
};

use super::{Use, Walker, unsupported};
use crate::{
    Rule,
    guard::{Result, relations::ASK_FOR_TRUST, scope::Columns},
    sql::token_of,
};

impl Walker<'_, '_> {
    /// Walks a write in a scope of its own, and gives the columns that it returns.
    pub(super) fn write(&mut self, write: &Statement) -> Result<Columns> {
        let returning: &Option<Vec<SelectItem>> = match write {
            Statement::Insert(insert) => {
                self.insert(insert)?;
                &insert.returning
            }
            Statement::Update(update) => {
                self.targets(std::slice::from_ref(&update.table))?;
                if let Some(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) =
                    &update.from
                {
                    from.iter().try_for_each(|relations| self.joins(relations, false))?;
                }
                &update.returning
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                let using = delete.using.as_deref().unwrap_or_default();
                // In some dialects these are the targets, and the FROM list only picks among them.
                match self.tokens.dialect.lexicon.digit_names && !using.is_empty() {
                    true => {
                        using.iter().try_for_each(|relations| self.joins(relations, true))?;
                        from.iter().try_for_each(|picked| self.picked(picked))?;
                    }
                    false => {
                        self.targets(from)?;
                        using.iter().try_for_each(|relations| self.joins(relations, true))?;
                    }
                }
                for picked in &delete.tables {
                    self.chain_of(picked)?;
                }
                &delete.returning
            }
            Statement::Merge(merge) => {
                self.target(&merge.table)?;
                let target = self.scope().sources.clone();
                self.refuse_strict(&target, "MERGE")?;
                self.factor(&merge.source, false)?;
                &None
            }
            _ => return Err(unsupported("this statement")),
        };
        let columns = self.projection(returning.as_deref().unwrap_or_default(), false)?;
        self.expressions(write)?;
        Ok(columns)
    }

    fn insert(&mut self, insert: &Insert) -> Result<()> {
        let TableObject::TableName(name) = &insert.table else { return Err(unsupported("this target")) };
        if let Some(rows) = &insert.source {
            self.query(rows)?;
        }
        let chain = self.chain_of(name)?;
        self.not_calls.insert(chain.last);
        let alias = insert.table_alias.as_ref().map(|alias| &alias.alias);
        let mut source = self.table(chain, alias.and_then(token_of), true)?;
        if let Some(alias) = alias {
            source.name = self.define(alias);
        }
        self.add_source(source, None)?;
        let target = self.scope().sources.clone();
        if insert.columns.is_empty() && insert.source.is_some() {
            self.refuse_strict(&target, "an INSERT with no list of columns")?;
        }
        self.refuse_views()
    }

    fn targets(&mut self, relations: &[TableWithJoins]) -> Result<()> {
        for relations in relations {
            match relations.joins.is_empty() {
                true => self.target(&relations.relation)?,
                false => self.joins(relations, true)?,
            }
        }
        self.refuse_views()
    }

    /// A name that picks a target among the relations in scope, perhaps by its alias.
    fn picked(&mut self, picked: &TableWithJoins) -> Result<()> {
        if let TableFactor::Table { name, .. } = &picked.relation {
            let chain = self.chain_of(name)?;
            let is_alias = |used: &Use| {
                used.alias.is_some_and(|alias| self.tokens.name(alias) == self.tokens.name(chain.last))
            };
            if chain.first == chain.last && picked.joins.is_empty() && self.walked.uses.iter().any(is_alias) {
                self.walked.cte_names.push(self.tokens.loose(chain.last));
                return self.refuse_views();
            }
        }
        self.targets(std::slice::from_ref(picked))
    }

    /// A target is the table even where a WITH query has its name.
    fn target(&mut self, factor: &TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else {
            return Err(unsupported("this target"));
        };
        let chain = self.chain_of(name)?;
        let source = self.table(chain, alias.as_ref().and_then(|alias| token_of(&alias.name)), true)?;
        self.add_source(source, alias.as_ref())?;
        self.refuse_views()
    }

    /// A write through a view lands in tables, and follows keys, that were not judged for it.
    fn refuse_views(&mut self) -> Result<()> {
        let sources = self.scope().sources.clone();
        let mut tables = sources
            .iter()
            .filter_map(|source| self.walked.uses.get(source.used?))
            .map(|used| &used.verdict.table);
        let writable = |kind| matches!(kind, TableKind::Table | TableKind::Partitioned | TableKind::Virtual);
        match tables.find(|table| !writable(table.kind) && !self.guard.policy.rules.trusts(&table.name)) {
            Some(view) => {
                let message =
                    format!("`{}` is not a table, and a write through it cannot be judged", view.name.name);
                Err(Rule::DataRules.refuse(message, ASK_FOR_TRUST.replace("read", "write to")).into())
            }
            None => Ok(()),
        }
    }
}
