//! The relations of a FROM clause.

use std::sync::Arc;

use sqldock_plugin_api::{Folding, Name};
use sqlparser::ast::{JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor, TableWithJoins};

use super::{FUNCTION, Use, Walker, unsupported};
use crate::{
    approved::Edit,
    guard::{
        Result,
        scope::{self, Columns, Source},
    },
    names::loose,
    sql::{Chain, token_of},
};

impl Walker<'_, '_> {
    /// Adds each relation of a join to the scope. `strict` ones will not be spliced.
    pub(super) fn joins(&mut self, relations: &TableWithJoins, strict: bool) -> Result<()> {
        self.join_group(relations, strict, false)
    }

    fn join_group(&mut self, relations: &TableWithJoins, strict: bool, nested: bool) -> Result<()> {
        // Some engines join from the left across commas too, so all earlier sources count.
        let first = if nested { self.scope().sources.len() } else { 0 };
        self.factor(&relations.relation, strict)?;
        for join in &relations.joins {
            let left = self.scope().sources.len();
            self.factor(&join.relation, strict)?;
            let Some(constraint) = constraint_of(&join.join_operator) else {
                return Err(unsupported("this kind of join"));
            };
            let sources = self.scope().sources.clone();
            match constraint {
                JoinConstraint::Natural => {
                    self.refuse_strict(&sources, "a NATURAL join")?;
                    let sides = [scope::joined(&sources[first..left]), scope::joined(&sources[left..])];
                    self.check_natural(&sides[0], &sides[1])?;
                    self.check_natural(&sides[1], &sides[0])?;
                }
                // These names can only mean columns of the two sides.
                JoinConstraint::Using(names) if !self.walked.uses.iter().any(|used| used.strict) => {
                    let both = scope::joined(&sources[first..]);
                    for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
                        both.refuse_hidden(&self.define(name))?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A natural join must not lose a hidden column from its condition.
    fn check_natural(&mut self, side: &Columns, other: &Columns) -> Result<()> {
        let names = || other.visible.iter().chain(other.hidden.iter().map(|(name, _)| name));
        names().try_for_each(|name| side.refuse_hidden(name))?;
        if other.open {
            side.hidden.iter().try_for_each(|(name, _)| side.refuse_hidden(name))?;
        }
        self.doubts.extend(names().filter(|_| side.open).cloned());
        Ok(())
    }

    pub(super) fn factor(&mut self, factor: &TableFactor, strict: bool) -> Result<()> {
        let (source, alias) = match factor {
            TableFactor::Table { name, alias, args, version: None, json_path: None, .. } => {
                let chain = self.chain_of(name)?;
                let alias_token = alias.as_ref().and_then(|alias| token_of(&alias.name));
                let source = match args {
                    Some(_) => self.table_function(chain, alias.is_some())?,
                    None if let Some(items) = self.field_join(chain, alias.is_some())? => items,
                    None => match self.cte(chain, alias.is_some())? {
                        Some(source) => source,
                        None => self.table(chain, alias_token, strict)?,
                    },
                };
                (source, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let siblings = if *lateral { Vec::new() } else { std::mem::take(&mut self.scope().sources) };
                let columns = Arc::new(self.query(subquery)?);
                self.scope().sources.extend(siblings);
                (Source { name: String::new(), columns, used: None }, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let first = self.scope().sources.len();
                self.join_group(table_with_joins, strict, true)?;
                if alias.is_none() {
                    return Ok(());
                }
                let inner = self.scope().sources.split_off(first);
                self.refuse_strict(&inner, "an alias for a join")?;
                let columns = Arc::new(scope::joined(&inner));
                // Its ON clauses are visited later, and need the inner names.
                self.scope().sources.extend(inner);
                (Source { name: String::new(), columns, used: None }, alias)
            }
            TableFactor::Function { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::TableFunction { alias, .. } => {
                (Source { name: FUNCTION.into(), columns: Columns::unknown(), used: None }, alias)
            }
            _ => return Err(unsupported("this kind of relation")),
        };
        self.add_source(source, alias.as_ref())
    }

    pub(super) fn add_source(&mut self, mut source: Source, alias: Option<&TableAlias>) -> Result<()> {
        if let Some(alias) = alias {
            if !alias.columns.is_empty() {
                self.refuse_strict(std::slice::from_ref(&source), "a list of column aliases")?;
            }
            source.name = self.define(&alias.name);
            source.columns = self.renamed(source.columns, alias);
        }
        if source.used.is_none_or(|used| {
            !self.walked.uses[used].strict || !self.walked.uses[used].verdict.needs_splice()
        }) {
            self.walked.other_sources.insert(source.name.clone());
        }
        self.source_names.push((
            source.name.clone(),
            source.used.filter(|_| alias.is_none_or(|alias| alias.columns.is_empty())),
        ));
        self.scope().sources.push(source);
        Ok(())
    }

    /// The tokens of a name in the tree. One that the adapter made up is an empty chain's stand-in.
    pub(super) fn chain_of(&mut self, name: &ObjectName) -> Result<Chain> {
        let first = name.0.first().and_then(|part| part.as_ident());
        let chain = match first.map(|ident| (token_of(ident), ident.value.as_str())) {
            Some((None, "rows_from")) => Some(Chain { first: self.tokens.len(), last: self.tokens.len() }),
            Some((Some(at), _)) => {
                self.tokens.chain(at).filter(|chain| chain.parts().count() == name.0.len())
            }
            _ => None,
        };
        let chain = chain.ok_or_else(|| unsupported("this way of naming a table"))?;
        self.walked.definitions.extend(chain.parts());
        Ok(chain)
    }

    /// An array of an earlier source, as in `FROM t, t.items`. It runs inside UNNEST, where it cannot be
    /// taken for a table.
    fn field_join(&mut self, chain: Chain, aliased: bool) -> Result<Option<Source>> {
        let tokens = self.tokens;
        let owner = scope::find(&self.scopes, &tokens.loose(chain.first));
        let Some(owner) = owner.filter(|_| tokens.dialect.field_joins && chain.last > chain.first) else {
            return Ok(None);
        };
        owner.columns.refuse_hidden(&tokens.loose(chain.first + 2))?;
        if self.definition && self.guard.lookup(&tokens.table_name(chain))?.is_some() {
            return Err(unsupported("an array that is named like a table"));
        }
        // It names a column, which the rules for an unspliced table must see.
        self.walked.arrays.insert(chain.first);
        let alias = if aliased { String::new() } else { format!(" AS {}", tokens.text(chain.last)) };
        let path = chain.first..chain.end();
        self.walked
            .edits
            .push(Edit { text: format!("UNNEST({}){alias}", tokens.source(path.clone())), tokens: path });
        Ok(Some(Source { name: tokens.loose(chain.last), columns: Columns::unknown(), used: None }))
    }

    fn cte(&mut self, chain: Chain, aliased: bool) -> Result<Option<Source>> {
        let tokens = self.tokens;
        let name = tokens.name(chain.last);
        let same = |cte: &&scope::Cte| match tokens.dialect.folding {
            Folding::Insensitive => cte.name.eq_ignore_ascii_case(&name),
            _ => cte.name == name,
        };
        let mut ctes = self.scopes.iter().rev().flat_map(|scope| &scope.ctes);
        let Some(cte) = ctes.find(same).filter(|_| chain.qualifier().is_none()) else { return Ok(None) };
        if let Some(fresh) = &cte.renamed {
            let bare = aliased || tokens.follows(chain.first, &["TABLE", "IN"]);
            let text = if bare { fresh.clone() } else { format!("{fresh} AS {}", tokens.text(chain.last)) };
            self.walked.edits.push(Edit { tokens: chain.first..chain.end(), text });
        }
        Ok(Some(Source { name: loose(&name), columns: cte.columns.clone(), used: None }))
    }

    pub(super) fn table(&mut self, chain: Chain, alias: Option<usize>, strict: bool) -> Result<Source> {
        let name = self.tokens.table_name(chain);
        let found = if self.definition { self.guard.lookup(&name)? } else { self.guard.resolve(&name)? };
        let Some(table) = found
            .filter(|_| !self.tokens.is(chain.first, "DUAL") || !self.tokens.dialect.lexicon.digit_names)
        else {
            return match self.tokens.is(chain.first, "DUAL") && name.schema.is_empty() {
                true => Ok(Source { name: String::new(), columns: Arc::default(), used: None }),
                false => Err(self.guard.unknown(&name)),
            };
        };
        let verdict = self.guard.open(&table)?;
        let source = Source {
            name: loose(&name.name),
            columns: verdict.columns.clone(),
            used: Some(self.walked.uses.len()),
        };
        self.walked.uses.push(Use { chain, alias, verdict, strict });
        Ok(source)
    }

    /// A name with arguments. It is a function, which is judged with the other calls, unless the
    /// dialect also lets a table or a pragma take them.
    fn table_function(&mut self, chain: Chain, aliased: bool) -> Result<Source> {
        let tokens = self.tokens;
        let source = Source { name: FUNCTION.into(), columns: Columns::unknown(), used: None };
        if !tokens.dialect.in_table {
            return Ok(source);
        }
        if let Some(table) = self.guard.lookup(&tokens.table_name(chain))? {
            if self.guard.open(&table)?.needs_splice() {
                return Err(unsupported("a guarded table with arguments"));
            }
            self.not_calls.insert(chain.last);
        } else if let Some(pragma) = tokens.loose(chain.last).strip_prefix("pragma_") {
            // With no other table in reach, a name in double quotes can only be a string.
            let alone = self.scopes.iter().all(|scope| scope.sources.is_empty())
                && tokens
                    .chains()
                    .filter(|name| tokens.follows(name.first, &["JOIN", ","]) && name.first > chain.last)
                    .count()
                    == 0;
            let quoted = (alone && tokens.text(chain.end() + 1).starts_with('"'))
                .then(|| tokens.name(chain.end() + 1));
            let literal =
                tokens.string(chain.end() + 1).or(quoted).filter(|_| tokens.is(chain.end() + 2, ")"));
            let table = literal.map(|table| Name::new("", table));
            if let Some(condition) = self.guard.pragma_function(pragma, table.as_ref())? {
                if self.definition || tokens.follows(chain.first, &["IN"]) {
                    return Err(unsupported("this pragma"));
                }
                let call = chain.first..chain.end() + 3;
                let fence = &tokens.dialect.fence;
                let alias = if aliased { String::new() } else { format!(" AS {}", tokens.text(chain.last)) };
                let text = format!(
                    "(SELECT * FROM {} WHERE {condition} {fence}){alias}",
                    tokens.source(call.clone())
                );
                self.walked.edits.push(Edit { tokens: call, text });
            }
            self.not_calls.insert(chain.last);
        }
        Ok(source)
    }
}

fn constraint_of(operator: &JoinOperator) -> Option<&JoinConstraint> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)
        | CrossJoin(on) | StraightJoin(on) => Some(on),
        _ => None,
    }
}
