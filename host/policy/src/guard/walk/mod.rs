//! Walks a statement's tree, and finds every relation that it uses.
//!
//! Queries and FROM clauses are followed by hand, since order gives scope. Everything else goes
//! through sqlparser's visitor, so no clause that holds a subquery can be forgotten.

mod expressions;
mod from;
mod writes;

use std::{collections::HashSet, sync::Arc};

use sqlparser::ast::{
    Expr, Ident, OrderBy, OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    Statement, TableAlias, With,
};

use super::{
    Guard, Result, partitions,
    relations::Verdict,
    scope::{self, Columns, Cte, Scope},
    strict,
};
use crate::{
    Denial, Rule,
    approved::Edit,
    names::loose,
    sql::{Chain, Tokens, token_of, with_tree},
};

/// Stands for the name of a function's result that has no alias, which is the engine's to choose.
const FUNCTION: &str = "(function)";

/// One place where a statement names a relation of the catalog.
pub(super) struct Use {
    pub chain: Chain,
    pub alias: Option<usize>,
    pub verdict: Arc<Verdict>,
    /// Whether it stays as it is, so that the statement must keep away from its guarded columns.
    pub strict: bool,
}

#[derive(Default)]
pub(super) struct Walked {
    pub uses: Vec<Use>,
    /// Tokens that name a relation or give a name, and so refer to no column.
    pub definitions: HashSet<usize>,
    /// Those of them that start the path of an array instead.
    pub arrays: HashSet<usize>,
    /// The loose name of every source that is not a strict use.
    pub other_sources: HashSet<String>,
    /// The name of each WITH query as it will run, and of each alias that stands in a table's place.
    pub cte_names: Vec<String>,
    /// Repairs for what the splice would break.
    pub edits: Vec<Edit>,
}

impl Walked {
    /// Whether it rests on something that was trusted and not judged.
    pub fn is_opaque(&self) -> bool {
        self.uses.iter().any(|used| used.verdict.opaque)
    }

    /// Each relation that it uses, and those behind them.
    pub fn relations(&self) -> impl Iterator<Item = &sqldock_plugin_api::Name> {
        self.uses.iter().flat_map(|used| used.verdict.reads.iter().chain([&used.verdict.table.name]))
    }
}

struct Walker<'w, 'g> {
    guard: &'w mut Guard<'g>,
    tokens: &'w Tokens<'w>,
    /// Whether this is a view's definition, which cannot be edited.
    definition: bool,
    scopes: Vec<Scope>,
    walked: Walked,
    /// Queries that have been walked by hand, and that the visitor must pass over.
    done: HashSet<*const Query>,
    /// Names after a dot, which in some dialects can call a function.
    fields: Vec<usize>,
    /// The name of each source, and its use if it is a table whose columns keep their own names.
    source_names: Vec<(String, Option<usize>)>,
    /// The last token of each name that is a column of a result by itself.
    whole_columns: HashSet<usize>,
    /// Names that may mean a hidden column of any table in the statement.
    doubts: Vec<String>,
    /// Names before a parenthesis that are no function.
    not_calls: HashSet<usize>,
}

impl Guard<'_> {
    /// Resolves and judges everything that the statement at token `start` reads or calls.
    pub(super) fn walk(&mut self, tokens: &Tokens<'_>, start: usize, definition: bool) -> Result<Walked> {
        // The parser may take any of these for something that reads no table.
        let is_odd_query = |at: usize| {
            let opens = (tokens.is(at, "FROM") && !tokens.follows(at.wrapping_sub(1), &["TRIM"]))
                || tokens.dialect.subquery_words.iter().any(|word| tokens.is(at, word));
            (opens && tokens.follows(at, &["("]))
                || (tokens.dialect.field_joins
                    && tokens.kind(at) == crate::sql::Kind::Operator
                    && tokens.text(at).contains("|>"))
        };
        if let Some(at) = (0..tokens.len()).find(|at| is_odd_query(*at)) {
            return Err(unsupported(&format!("`{}` at {}", tokens.text(at), tokens.place(at))));
        }
        let mut walker = Walker {
            guard: self,
            tokens,
            definition,
            scopes: Vec::new(),
            walked: Walked::default(),
            done: HashSet::new(),
            fields: Vec::new(),
            source_names: Vec::new(),
            whole_columns: HashSet::new(),
            doubts: Vec::new(),
            not_calls: HashSet::new(),
        };
        with_tree(tokens, start, |tree| walker.statement(tree))??;
        let fields = walker.possible_calls();
        let Walker { walked, doubts, not_calls, .. } = walker;
        if tokens.tables_after_from().iter().any(|table| !walked.definitions.contains(table)) {
            return Err(unsupported("this FROM clause"));
        }
        for used in &walked.uses {
            doubts.iter().try_for_each(|name| used.verdict.columns.refuse_hidden(name))?;
        }
        partitions::check(tokens, &walked)?;
        strict::check(tokens, &walked)?;
        self.check_calls(tokens, &not_calls, &fields, &[])?;
        Ok(walked)
    }
}

fn unsupported(what: &str) -> Denial {
    Rule::DataRules
        .refuse(format!("{what} cannot be judged under the data rules"), "say the same in a plainer way")
        .into()
}

/// The name that engines give an expression's column, if it is a column's.
fn result_name(mut expr: &Expr) -> Option<String> {
    while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } = expr
    {
        expr = inner;
    }
    match expr {
        Expr::Identifier(name) => Some(loose(&name.value)),
        Expr::CompoundIdentifier(names) => names.last().map(|name| loose(&name.value)),
        _ => None,
    }
}

impl Walker<'_, '_> {
    fn statement(&mut self, statement: &Statement) -> Result<Columns> {
        match statement {
            Statement::Query(query) => self.query(query),
            _ if self.definition => Err(unsupported("a write")),
            write => self.scoped(|walker| walker.write(write)),
        }
    }

    fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(Scope::default());
        let result = stacker::maybe_grow(256 << 10, 2 << 20, || work(self));
        self.scopes.pop();
        result
    }

    fn scope(&mut self) -> &mut Scope {
        if self.scopes.is_empty() {
            self.scopes.push(Scope::default());
        }
        let last = self.scopes.len() - 1;
        &mut self.scopes[last]
    }

    /// Notes that `ident` gives a name, and returns its loose form.
    fn define(&mut self, ident: &Ident) -> String {
        self.walked.definitions.extend(token_of(ident));
        self.not_calls.extend(token_of(ident));
        loose(&ident.value)
    }

    /// A relation's columns under an alias that may rename the first of them.
    fn renamed(&mut self, columns: Arc<Columns>, alias: &TableAlias) -> Arc<Columns> {
        if alias.columns.is_empty() {
            return columns;
        }
        let mut visible: Vec<_> = alias.columns.iter().map(|column| self.define(&column.name)).collect();
        visible.extend(columns.visible.iter().skip(visible.len()).cloned());
        Arc::new(Columns { visible, ..(*columns).clone() })
    }

    /// Walks a query, and gives the columns of its result.
    fn query(&mut self, query: &Query) -> Result<Columns> {
        self.done.insert(query);
        if !query.pipe_operators.is_empty() || query.settings.is_some() {
            return Err(unsupported("a pipe operator"));
        }
        self.scoped(|walker| {
            if let Some(with) = &query.with {
                walker.with(with)?;
            }
            let columns = match &*query.body {
                SetExpr::Select(select) => {
                    walker.scoped(|walker| walker.select(select, query.order_by.as_ref()))?
                }
                body => {
                    let columns = walker.set(body)?;
                    walker.order_by(query.order_by.as_ref(), &columns)?;
                    columns
                }
            };
            walker.expressions(&query.limit_clause)?;
            walker.expressions(&query.fetch)?;
            Ok(columns)
        })
    }

    fn with(&mut self, with: &With) -> Result<()> {
        let mut ctes = Vec::new();
        for cte in &with.cte_tables {
            self.define(&cte.alias.name);
            let at = token_of(&cte.alias.name).ok_or_else(|| unsupported("this WITH query's name"))?;
            let name = self.tokens.name(at).into_owned();
            // Engines differ on where such a name means the table. With a fresh name, a mistake
            // about that fails instead of reading the table.
            let mut renamed = None;
            if let Some(table) = self.guard.lookup(&sqldock_plugin_api::Name::new("", &name))? {
                if !self.definition {
                    let fresh = renamed.insert(format!("sqldock_with_{at}"));
                    self.walked.edits.push(Edit { tokens: at..at + 1, text: fresh.clone() });
                } else if self.guard.open(&table)?.needs_splice() {
                    return Err(unsupported("a WITH query that is named like a guarded table"));
                }
            }
            self.walked.cte_names.push(loose(renamed.as_ref().unwrap_or(&name)));
            ctes.push(Cte { name, columns: self.renamed(Columns::unknown(), &cte.alias), renamed });
        }
        if with.recursive || self.tokens.dialect.ctes_see_all {
            self.scope().ctes = std::mem::take(&mut ctes);
        }
        let mut later = ctes.into_iter();
        for (index, cte) in with.cte_tables.iter().enumerate() {
            let columns = Arc::new(self.query(&cte.query)?);
            let columns = self.renamed(columns, &cte.alias);
            self.scope().ctes.extend(later.next());
            self.scope().ctes[index].columns = columns;
        }
        Ok(())
    }

    fn set(&mut self, mut body: &SetExpr) -> Result<Columns> {
        // A long chain of unions leans left, so that side is followed without recursion.
        while let SetExpr::SetOperation { left, right, .. } = body {
            self.set(right)?;
            body = left;
        }
        match body {
            SetExpr::Select(select) => self.scoped(|walker| walker.select(select, None)),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.expressions(values).map(|()| Columns::default()),
            SetExpr::Insert(write)
            | SetExpr::Update(write)
            | SetExpr::Delete(write)
            | SetExpr::Merge(write) => self.statement(write),
            _ => Err(unsupported("this form of query")),
        }
    }

    fn select(&mut self, select: &Select, order_by: Option<&OrderBy>) -> Result<Columns> {
        for relations in &select.from {
            self.joins(relations, self.definition)?;
        }
        let first = select.select_token.0.span.start.column as usize;
        let only_counted = self.tokens.is(first.wrapping_sub(3), "EXISTS")
            && !self.tokens.level(first).any(|at| {
                self.tokens.is_any(at, &["UNION", "EXCEPT", "INTERSECT", "DISTINCT", "ORDER", "GROUP"])
            });
        let mut columns = self.projection(&select.projection, only_counted)?;
        columns.open |= self
            .tokens
            .level(first)
            .any(|at| self.tokens.follows(at, &[")"]) && self.tokens.phrase(at, ". *").is_some());
        self.expressions(select)?;
        self.order_by(order_by, &columns)?;
        self.repair_grouping(select);
        Ok(columns)
    }

    /// With `only_counted`, as under EXISTS, a star reads nothing.
    fn projection(&mut self, items: &[SelectItem], only_counted: bool) -> Result<Columns> {
        let mut columns = Columns::default();
        for item in items {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => columns.visible.push(self.define(alias)),
                SelectItem::UnnamedExpr(expr) => {
                    columns.visible.extend(result_name(expr));
                    self.whole_columns.extend(match expr {
                        Expr::Identifier(name) => token_of(name),
                        Expr::CompoundIdentifier(names) => names.last().and_then(token_of),
                        _ => None,
                    });
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    let qualifier =
                        name.0.last().and_then(|part| part.as_ident()).map(|ident| loose(&ident.value));
                    columns
                        .extend(&scope::joined(qualifier.and_then(|name| scope::find(&self.scopes, &name))));
                }
                SelectItem::Wildcard(_) => {
                    let sources = self.scope().sources.clone();
                    if !only_counted {
                        self.refuse_strict(&sources, "`*`")?;
                    }
                    columns.extend(&scope::joined(&sources));
                }
                _ => {}
            }
        }
        Ok(columns)
    }

    /// A bare name in ORDER BY means a column of the result, if that has one.
    fn order_by(&mut self, order_by: Option<&OrderBy>, result: &Columns) -> Result<()> {
        let Some(OrderBy { kind: OrderByKind::Expressions(terms), interpolate: None }) = order_by else {
            return order_by.map_or(Ok(()), |order_by| self.expressions(order_by));
        };
        let names_result = |term: &&sqlparser::ast::OrderByExpr| matches!(&term.expr, Expr::Identifier(name) if result.has(&loose(&name.value)));
        terms.iter().filter(|term| !names_result(term)).try_for_each(|term| self.expressions(term))
    }

    /// Refuses a form that would read all columns of a relation that stays unspliced.
    fn refuse_strict(&self, sources: &[scope::Source], form: &str) -> Result<()> {
        let mut uses = sources.iter().filter_map(|source| self.walked.uses.get(source.used?));
        match uses.find(|used| used.strict && used.verdict.needs_splice()) {
            Some(used) => Err(strict::refusal(&used.verdict, form).into()),
            None => Ok(()),
        }
    }
}
