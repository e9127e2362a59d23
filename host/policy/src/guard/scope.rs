//! Which names are in reach where.
//!
//! A spliced table simply lacks its hidden columns, so this protects no value. It is for refusing a
//! hidden name that the engine would silently bind to something else.

use std::sync::Arc;

use crate::{Refusal, Rule};

const MAX_COLUMNS: usize = 4_096;

/// A relation's column names, in their loose form.
#[derive(Clone, Debug, Default)]
pub(super) struct Columns {
    pub visible: Vec<String>,
    /// What it would also have without the rules, each with its table's name.
    pub hidden: Vec<(String, String)>,
    /// Whether it may have others, which cannot be known.
    pub open: bool,
}

impl Columns {
    pub fn unknown() -> Arc<Self> {
        Arc::new(Self { open: true, ..Self::default() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.visible.iter().any(|visible| visible == name)
    }

    pub fn refuse_hidden(&self, name: &str) -> Result<(), Refusal> {
        match self.hidden.iter().find(|(hidden, _)| hidden == name) {
            Some((column, table)) => Err(Rule::HiddenColumns.refuse(
                format!("the column `{column}` of `{table}` is hidden"),
                "`*` and table_describe give the visible columns; qualify the name if you mean another table's",
            )),
            None => Ok(()),
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.visible.extend(other.visible.iter().cloned());
        self.hidden.extend(other.hidden.iter().cloned());
        self.open |= other.open;
        self.hidden.sort();
        self.hidden.dedup();
        // Stars over self-joins double the list at each level. No real result is this wide.
        if self.visible.len() > MAX_COLUMNS {
            self.visible.sort();
            self.visible.dedup();
        }
    }
}

/// One relation of a FROM clause.
#[derive(Clone)]
pub(super) struct Source {
    /// The loose name that qualifies its columns.
    pub name: String,
    pub columns: Arc<Columns>,
    /// Its index among the statement's uses, if it is in the catalog.
    pub used: Option<usize>,
}

/// One query of a WITH list.
pub(super) struct Cte {
    pub name: String,
    pub columns: Arc<Columns>,
    /// Its new name, if a relation has the old one.
    pub renamed: Option<String>,
}

#[derive(Default)]
pub(super) struct Scope {
    pub sources: Vec<Source>,
    pub ctes: Vec<Cte>,
}

/// The columns of several sources together.
pub(super) fn joined<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Columns {
    sources.into_iter().fold(Columns::default(), |mut all, source| {
        all.extend(&source.columns);
        all
    })
}

/// The nearest source that `qualifier` names.
pub(super) fn find<'a>(scopes: &'a [Scope], qualifier: &str) -> Option<&'a Source> {
    scopes.iter().rev().flat_map(|scope| &scope.sources).find(|source| source.name == qualifier)
}

/// Whether a source whose columns are not all known is nearer than any that has the column.
pub(super) fn in_doubt(scopes: &[Scope], column: &str) -> bool {
    let nearer = scopes
        .iter()
        .rev()
        .take_while(|scope| !scope.sources.iter().any(|source| source.columns.has(column)));
    nearer.flat_map(|scope| &scope.sources).any(|source| source.columns.open)
}

/// The nearest source that is known to have the column. A hidden one that is as near is refused.
pub(super) fn bind<'a>(scopes: &'a [Scope], column: &str) -> Result<Option<&'a Source>, Refusal> {
    for scope in scopes.iter().rev() {
        for source in scope.sources.iter().filter(|source| !source.columns.has(column)) {
            source.columns.refuse_hidden(column)?;
        }
        if let Some(source) = scope.sources.iter().find(|source| source.columns.has(column)) {
            return Ok(Some(source));
        }
    }
    Ok(None)
}
