//! The names and subqueries in expressions, and the repairs that some of them need.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, GroupByExpr, Ident, Query, Select, SelectItem, TableFactor, Visit, Visitor, visit_expressions,
};

use super::{FUNCTION, Use, Walker, unsupported};
use crate::{
    Denial, Rule,
    approved::Edit,
    guard::{Result, relations::Treatment, scope},
    names::loose,
    sql::{Chain, Kind, token_of},
};

/// Types that have no equality, and so cannot be added to a GROUP BY.
const UNGROUPABLE: &[&str] =
    &["json", "json[]", "xml", "point", "polygon", "path", "line", "lseg", "box", "circle"];

struct Names<'v, 'w, 'g> {
    walker: &'v mut Walker<'w, 'g>,
    /// How many subqueries deep the visitor is. Their insides are the walker's.
    depth: usize,
}

fn flow(result: Result<()>) -> ControlFlow<Denial> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Visitor for Names<'_, '_, '_> {
    type Break = Denial;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Denial> {
        self.depth += 1;
        let new = self.depth == 1 && !self.walker.done.contains(&std::ptr::from_ref(query));
        flow(if new { self.walker.query(query).map(drop) } else { Ok(()) })
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Denial> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Denial> {
        let TableFactor::Table { name, args: None, .. } = factor else { return ControlFlow::Continue(()) };
        let first = name.0.first().and_then(|part| token_of(part.as_ident()?));
        let walked = first.is_some_and(|at| self.walker.walked.definitions.contains(&at));
        flow(if walked || self.depth > 0 { Ok(()) } else { Err(unsupported("a table in this place")) })
    }

    fn pre_visit_ident(&mut self, ident: &Ident) -> ControlFlow<Denial> {
        flow(token_of(ident).filter(|_| self.depth == 0).map_or(Ok(()), |at| self.walker.reference(at)))
    }
}

impl Walker<'_, '_> {
    /// Walks every subquery and name in a part of the tree, in the current scope.
    pub(super) fn expressions(&mut self, node: &impl Visit) -> Result<()> {
        node.visit(&mut Names { walker: self, depth: 0 }).break_value().map_or(Ok(()), Err)
    }

    fn reference(&mut self, at: usize) -> Result<()> {
        let tokens = self.tokens;
        let starts = !tokens.follows(at, &[".", "::", "AS", "WINDOW", "OVER"])
            && !self.walked.definitions.contains(&at);
        let Some(chain) = tokens.chain(at).filter(|chain| starts && !tokens.is(chain.end(), "(")) else {
            return Ok(());
        };
        // In `address.city` or `u.address.city`, the column is not the last name.
        if tokens.dialect.field_joins && chain.last > chain.first {
            match scope::find(&self.scopes, &tokens.loose(at)) {
                Some(source) => source.columns.refuse_hidden(&tokens.loose(at + 2))?,
                None => _ = scope::bind(&self.scopes, &tokens.loose(at))?,
            }
        }
        let star = tokens.is(chain.end(), ".");
        let (qualifier, column) = if star {
            (Some(chain.last), String::new())
        } else {
            (chain.qualifier(), tokens.loose(chain.last))
        };
        let source = match qualifier {
            Some(qualifier) => scope::find(&self.scopes, &tokens.loose(qualifier)),
            None => scope::bind(&self.scopes, &column)?,
        };
        let known = source.is_some_and(|source| source.columns.has(&column));
        let source = source.cloned();
        match qualifier.filter(|_| !star) {
            Some(qualifier) => {
                // Aliases that differ only in case may be different sources.
                let name = tokens.loose(qualifier);
                let nearest = self
                    .scopes
                    .iter()
                    .rev()
                    .find(|scope| scope.sources.iter().any(|source| source.name == name));
                let mut named = nearest
                    .iter()
                    .flat_map(|scope| &scope.sources)
                    .filter(|source| source.name == name && !source.columns.has(&column));
                named.try_for_each(|source| source.columns.refuse_hidden(&column))?;
                self.fields.extend(tokens.dialect.field_calls.then_some(chain.last));
            }
            None if scope::in_doubt(&self.scopes, &column) || (!known && tokens.kind(at) == Kind::Quoted) => {
                self.doubts.push(column.clone())
            }
            None => {}
        }
        // A subquery has no schema, so `shop.users.name` must lose its front.
        let spliced = source.as_ref().and_then(|source| self.spliced(source)).is_some();
        if let Some(qualifier) =
            qualifier.filter(|qualifier| spliced && *qualifier > chain.first && !tokens.dialect.field_joins)
        {
            self.walked.edits.push(Edit { tokens: chain.first..qualifier, text: String::new() });
        }
        if !known && tokens.dialect.row_id_names.contains(&column) {
            self.repair_row_id(chain, source)?;
        }
        Ok(())
    }

    /// The names after a dot that may call a function. One is surely a column only if every source that its
    /// qualifier could mean is a table that has exactly that column.
    pub(super) fn possible_calls(&self) -> Vec<usize> {
        let is_column = |at: &usize| {
            let (qualifier, name) = (self.tokens.loose(at - 2), self.tokens.name(*at));
            let has_it = |used: usize| {
                self.walked.uses[used].verdict.each().any(|(column, treatment)| {
                    column.name == name && treatment != Treatment::Hidden && !column.unreadable
                })
            };
            let mut meant = self
                .source_names
                .iter()
                .filter(|(source, _)| *source == qualifier || source == FUNCTION)
                .peekable();
            meant.peek().is_some() && meant.all(|(_, used)| used.is_some_and(has_it))
        };
        self.fields.iter().copied().filter(|at| !is_column(at)).collect()
    }

    fn spliced(&self, source: &scope::Source) -> Option<&Use> {
        self.walked.uses.get(source.used?).filter(|used| !used.strict && used.verdict.needs_splice())
    }

    /// A subquery has no row id, so the column that is the row id stands in for it.
    fn repair_row_id(&mut self, chain: Chain, source: Option<scope::Source>) -> Result<()> {
        let nearest = self.scopes.iter().rev().find(|scope| !scope.sources.is_empty());
        let mut tables =
            nearest.iter().flat_map(|scope| &scope.sources).filter(|source| source.used.is_some());
        let only = tables.next().filter(|_| tables.next().is_none());
        let Some(used) = source.as_ref().or(only).and_then(|source| self.spliced(source)) else {
            return Ok(());
        };
        let Some((key, _)) = used.verdict.each().find(|(column, treatment)| {
            column.identity && column.primary_key && *treatment != Treatment::Hidden
        }) else {
            let message = format!(
                "the row id of `{}` is not available, as it has guarded columns",
                used.verdict.table.name.name
            );
            return Err(Rule::HiddenColumns.refuse(message, "use its key columns").into());
        };
        let (tokens, mut text) = (self.tokens, self.tokens.dialect.quote(&key.name));
        // As a whole column of an inner query, it must keep its name.
        if self.scopes.len() > 2 && self.whole_columns.contains(&chain.last) {
            text += &format!(" AS {}", tokens.text(chain.last));
        }
        self.walked.edits.push(Edit { tokens: chain.last..chain.end(), text });
        Ok(())
    }

    /// Grouping by a table's primary key covers its other columns, but a subquery has no key. So the
    /// columns that the statement may use join the list, which changes no group.
    pub(super) fn repair_grouping(&mut self, select: &Select) {
        let tokens = self.tokens;
        let GroupByExpr::Expressions(terms, _) = &select.group_by else { return };
        if !tokens.dialect.groups_by_table_key {
            return;
        }
        let plain = terms.iter().flat_map(|term| {
            if let Expr::Tuple(inner) = term { &inner[..] } else { std::slice::from_ref(term) }
        });
        let grouped: Vec<_> = plain.filter_map(|term| self.grouped_column(term, select)).collect();
        // A column in a grouping set is NULL in its subtotals, and must stay so.
        let mut in_sets = Vec::new();
        for set in terms.iter().filter(|term| {
            matches!(term, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) | Expr::Function(_))
        }) {
            let _ = visit_expressions(set, |inner| {
                in_sets.extend(self.grouped_column(inner, select).filter(|_| !matches!(set, Expr::Function(call) if !["rollup", "cube"].contains(&loose(&call.name.to_string()).trim_matches('"')))));
                ControlFlow::<()>::Continue(())
            });
        }
        let by = (select.select_token.0.span.start.column as usize)
            .checked_sub(1)
            .and_then(|start| tokens.level(start).find_map(|at| tokens.phrase(at, "GROUP BY")));
        let Some(by) = by.map(|at| at + usize::from(tokens.is_any(at, &["DISTINCT", "ALL"]))) else { return };
        let mut text = String::new();
        for source in self.scopes.last().iter().flat_map(|scope| &scope.sources) {
            let Some(used) = self.spliced(source) else { continue };
            let is_among = |list: &[(Option<String>, String)], name: &str| {
                list.iter().any(|(qualifier, column)| {
                    *column == loose(name) && qualifier.as_ref().is_none_or(|name| *name == source.name)
                })
            };
            let is_grouped = |name: &str| is_among(&grouped, name);
            let mut key = used.verdict.each().filter(|(column, _)| column.primary_key).peekable();
            if key.peek().is_none()
                || !key.all(|(column, treatment)| treatment == Treatment::Shown && is_grouped(&column.name))
            {
                continue;
            }
            let starred =
                (0..tokens.len()).any(|at| tokens.is(at, "*") && tokens.follows(at, &[".", ",", "SELECT"]));
            let is_named = |name: &str| {
                starred || (0..tokens.len()).any(|at| tokens.is_name(at) && tokens.name(at) == name)
            };
            let others = used.verdict.table.columns.iter().filter(|column| {
                source.columns.has(&loose(&column.name))
                    && !column.primary_key
                    && !is_among(&in_sets, &column.name)
                    && !column.unreadable
                    && is_named(&column.name)
                    && !UNGROUPABLE.contains(&column.type_name.as_str())
            });
            for column in others {
                text += &format!(
                    "{}.{}, ",
                    tokens.text(used.alias.unwrap_or(used.chain.last)),
                    tokens.dialect.quote(&column.name)
                );
            }
        }
        if !text.is_empty() {
            self.walked.edits.push(Edit { tokens: by..by, text });
        }
    }

    /// The qualifier and column that a GROUP BY term comes to, through a position or an alias.
    fn grouped_column(&self, term: &Expr, select: &Select) -> Option<(Option<String>, String)> {
        let column = |expr: &Expr| match expr {
            Expr::Identifier(name) => Some((None, loose(&name.value))),
            Expr::CompoundIdentifier(names) => names
                .last_chunk()
                .map(|[qualifier, name]| (Some(loose(&qualifier.value)), loose(&name.value))),
            _ => None,
        };
        let item = match term {
            Expr::Nested(inner) => return self.grouped_column(inner, select),
            Expr::Value(position) => {
                let at = (position.span.start.column as usize).checked_sub(1)?;
                select.projection.get(self.tokens.text(at).parse::<usize>().ok()?.checked_sub(1)?)
            }
            // A column of a table wins over an alias of the same name.
            Expr::Identifier(name) if !matches!(scope::bind(&self.scopes, &loose(&name.value)), Ok(Some(_))) => {
                select.projection.iter().find(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value.eq_ignore_ascii_case(&name.value)))
            }
            _ => return column(term),
        };
        match item? {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => column(expr),
            _ => None,
        }
    }
}
